"""What stands above and below a table of estimates."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from ..errors import CfstatsError, check_option, series
from ..inference.inversions import Recovered
from ..ledger import Ledger
from ..sentences import sentence
from .fits import learners
from .labels import QUANTITIES, Wording
from .methods import errors
from .prose import for_paper
from .report import LabelPath, Reported

Notes = bool | Literal["journal", "warnings"]
AT_BOUND = "* Held at the bound of its range."
ABBREVIATIONS = {
    "AUC": "area under the receiver operating characteristic curve",
    "AUTOC": "area under the targeting operator characteristic curve",
    "CI": "confidence interval",
    "df": "degrees of freedom",
    "IPW": "inverse probability weighting",
    "TMLE": "targeted maximum likelihood estimation",
}


def check_notes(notes: object) -> None:
    if isinstance(notes, str):
        check_option("notes", notes, ("journal", "warnings"))
    elif not isinstance(notes, bool | np.bool_):
        raise CfstatsError(f'notes={notes!r} must be True, False, "journal" or "warnings".')


def subtitle(results: Reported, wording: Wording, shared: LabelPath) -> list[str]:
    """What is true of every row, without which the numbers cannot be read."""
    when = results.report.setting.horizons
    told = (*QUANTITIES, "horizon") if when else QUANTITIES
    telling = wording.telling(pair for pair in shared if pair[0] not in told)
    labels = [sentence(f"{wording.header(c)}: {wording.value(c, v)}") for c, v in telling]
    on_rows = any("horizon" in row for row in results.labels) and "horizon" not in dict(shared)
    return labels + [wording.tell(f"Horizon: {when}.")] * (bool(when) and not on_rows)


def about(results: Reported, with_count: bool = True) -> list[list[str]]:
    """Paragraphs of marked sentences: what was estimated and for whom, and each arm's counts."""
    report = results.report
    whom, arms = report.setting.population, " ".join(map(str, report.setting.followed))
    first = [sentence(report.estimand), *[f"The estimates describe {whom}."] * bool(whom)]
    return [first, [f"Analysed: {report.rows}."] * with_count + [arms] * bool(arms)]


def inference(results: Reported, with_pvalues: bool) -> list[str]:
    """Marked sentences on the errors and the tests."""
    report = results.report
    found = [f"Standard errors: {sentence(errors(report, results.estimates.method))}"]
    if np.isnan(results.estimates.errors).all():
        found = ["No standard errors are available."]
    if any(isinstance(own, Recovered) for own in results.estimates.inversions or ()):
        found.append("A contrast's limits and P value come from the limits of its two parts.")
    tested = zip(results.scales, results.pvalues, strict=True)
    nulls = [f"{scale.null:g}" for scale, p in tested if scale.null is not None and not np.isnan(p)]
    if nulls and with_pvalues:
        which = " (the null value of each quantity)" if len(set(nulls)) > 1 else ""
        sides = "one-sided, for above" if report.one_sided else "two-sided, against"
        found.append(f"P values are {sides} {series(nulls, 'or')}{which}.")
    if learned := learners(report):
        found.append(f"Learners: {learned}, {report.setting.cross_fitting}.")
    return found


def ledger_notes(ledger: Ledger, wording: Wording, notes: Notes) -> list[str]:
    """The notes that were asked for, and then the warnings. A paper's methods have the steps."""
    found = []
    for note in sorted(ledger, key=lambda note: note.warning) if notes else ():
        if notes is True:
            text = wording.tell(f"{note.text} See {note.see}." if note.see else note.text)
        elif note.warning or (notes == "journal" and (note.kind != "step" or note.is_tally)):
            text = wording.tell(for_paper(note.text, note.warning), paper=True)
        else:
            continue
        found += ["Warning: " * (note.warning and notes != "journal") + text] if text else []
    return found


def footnotes(
    results: Reported,
    wording: Wording,
    notes: Notes,
    keys: Iterable[str] = (),
    alone: bool = True,
    with_pvalues: bool = True,
) -> Iterator[list[str]]:
    """Paragraphs of sentences. `keys` explain the cells. Results may not be `alone` in a table."""
    if notes is True or notes == "journal":
        whole = alone or bool(results.report.setting.rows)
        parts = [*about(results, whole), list(keys)]
        if notes is True:
            rests_on = results.report.rests_on
            parts.append(["Assumptions: " + " ".join(rests_on)] * bool(rests_on))
            parts.append(inference(results, with_pvalues and alone and not wording.exponentiate))
        yield from ([wording.tell(text, notes is not True) for text in p] for p in parts if p)
    yield from ([text] for text in ledger_notes(results.report.ledger, wording, notes))


def abbreviations(texts: Iterable[str]) -> list[str]:
    """A note that spells out those of our abbreviations that a table uses."""
    used = set(re.findall(r"\w+", " ".join(texts)))
    found = [f"{short}, {words}" for short, words in ABBREVIATIONS.items() if short in used]
    return ["; ".join(found) + "."] if found else []
