"""Sentences on the models that were fitted, from their records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .. import marks
from ..errors import series
from ..ledger import FitRecord
from .labels import grouped
from .report import Report

MODEL = "a {method} of {response} on {terms}"
# In the order of a paragraph. Any other role gets OTHER, and comes last.
SENTENCES = {
    "loss": "The expected loss was " + MODEL,
    "outcome": "",
    "competing": "Competing events had a {method} of their own, on the same terms",
    "later": "Going back from the horizon, each period had a {method} of the next period's "
    "prediction on the same terms",
    "person-time": "Person-time came from a {method} on the same terms",
    "remainder": "The expected loss was the loss implied by that model, plus a {method} of the "
    "remainder on the same terms",
    "treatment": "The probability of treatment{rows} came from " + MODEL + "{how}",
    "randomization": "The trial's probabilities of treatment were taken as known: {terms}",
    "trial": "The probability of being in the trial came from " + MODEL,
    "balancing": "The trial's {people} were weighted to the published means of {terms} by "
    "{method} (Hainmueller 2012)",
    "entropy": "The weights came from {method} (Hainmueller 2012), which gave each arm the target "
    "population's means of {terms}",
    "observed": "{people}{rows} were weighted by the inverse of the probability of {response}, "
    "from a {method} on {terms}{how}",
    "censoring": "",
    "numerator": "The weights were stabilized by the probability of {response}, given {terms}",
}
OTHER = "The {role} model{rows} was " + MODEL + "{how}"


def describe_fits(fits: Iterable[FitRecord]) -> Iterator[str]:
    """Each distinct model once."""
    for role, own in _by_role(fits).items():
        if role in ("outcome", "censoring"):
            yield from (_outcome if role == "outcome" else _censoring)(own)
            continue
        template = SENTENCES.get(role, OTHER)
        spaced = ({**vars(f), "rows": _led(" ", f.rows), "how": _led(", ", f.how)} for f in own)
        yield from dict.fromkeys(template.format(people=marks.PEOPLE, **words) for words in spaced)


def learners(report: Report) -> str:
    """Each learner that was used, with its roles."""
    fits = (fit for own in _by_role(report.ledger.fits).values() for fit in own if fit.learner)
    return series(
        f"{name} ({', '.join(dict.fromkeys(fit.role for fit in own))})"
        for name, own in grouped(fits, lambda fit: fit.learner).items()
    )


def _by_role(fits: Iterable[FitRecord]) -> dict[str, list[FitRecord]]:
    found = grouped(sorted(fits, key=lambda fit: fit.rows), lambda f: f.role)
    return {role: found[role] for role in (*SENTENCES, *found) if role in found}


def _led(lead: str, words: str) -> str:
    return lead + words if words else ""


def _outcome(fits: list[FitRecord]) -> Iterator[str]:
    def analyses(own: list[FitRecord]) -> str:
        named = series(sorted(fit.analysis for fit in own if fit.analysis))
        return f" in the {named} analysis" if named else ""

    models = grouped(fits, lambda fit: (fit.terms, fit.how))
    each = ", for each analysis" if len({fit.analysis for fit in fits}) > 1 else ""
    for (terms, how), own in models.items():
        where, each = (analyses(own), "") if len(models) > 1 else ("", each)
        kinds = series(f"a {fit.method} of {fit.response}" for fit in own)
        on = ", each on" if len({(fit.method, fit.response) for fit in own}) > 1 else " on"
        yield f"The outcome model{where} was {kinds}{on} {terms}{_led(', fitted ', how)}{each}"
    gains = grouped(fits, lambda fit: fit.gained)
    for added, own in gains.items():
        if added:
            only = analyses(own) if len(gains) > 1 else ""
            gained = marks.columns(added, series(added))
            which = "The outcome model" if only or len(models) == 1 else "Each outcome model"
            yield f"{which} also included {gained}{only}, on which the estimates condition"


def _censoring(fits: list[FitRecord]) -> Iterator[str]:
    phrases = []

    def fullest(fit: FitRecord) -> str:
        """Subgroup variables each have a fit, of which some may have too few cases for a part."""
        alike = (f.how for f in fits if (f.terms, f.rows) == (fit.terms, fit.rows))
        *shorter, how = sorted(set(alike), key=len)
        if not shorter or not all(map(how.startswith, shorter)):
            return fit.how
        return f"{how} where there were enough cases"

    for (method, terms, how), own in grouped(
        fits, lambda f: (f.method, f.terms, fullest(f))
    ).items():
        rows = {fit.rows for fit in own}
        where = " within each source" if len(rows) > 1 else _led(" ", rows.pop())
        phrases.append(f"{method}{_led(' on ', terms)}{_led(', ', how)}{where}")
    yield f"The probability of remaining uncensored came from {'; and from '.join(phrases)}"
