"""A paragraph for a paper's methods section, from what was run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import metadata

import numpy as np

from .. import marks
from ..errors import plural, series
from ..inference.estimates import Estimates, Method
from ..inference.inversions import Imputed, OnScale, Recovered, Skewed
from ..sentences import sentence, uncapital
from ..tables.names import LabelMap
from .fits import describe_fits, learners
from .labels import Versus, Wording, distinct
from .references import with_references
from .report import Labels, Report, Reported

SANDWICHES = {
    "corrected": "sandwich with a correction for leverage",
    "HC0": "sandwich (HC0)",
    "HC3": "sandwich with the one-step jackknife correction (HC3)",
}
SIDES = ("first", "second")
NO_ERRORS = "No standard errors or intervals were calculated"
INVERTED = "Limits from a test were the values that it did not reject"
INTERVALS: dict[type, str] = {
    Recovered: "The limits of a contrast of events were recovered from those of its two parts and "
    "their correlation (Zou and Donner 2008), each part's being on the logit or log scale",
    Skewed: "The limits of a continuous outcome's mean allowed for skewness (Hall 1992)",
    Imputed: "With few events, Rubin's rules were applied to each limit separately",
}


@cache
def software() -> str:
    try:
        version = f", version {metadata.version('cfstats')}"
    except metadata.PackageNotFoundError:  # a copy of the source that was never installed
        version = ""
    return f"Analyses used the Python package cfstats{version}."


def paragraph(
    report: Report,
    rows: Sequence[Labels],
    inference: Iterable[str] = (NO_ERRORS,),
    labels: LabelMap | None = None,
    references: bool = True,
) -> str:
    """The paragraph, then a blank line and the `references` that it cites."""
    setting, wording = report.setting, Wording(report, labels)
    parts = [*_question(report, rows, wording), *setting.question]
    parts += [f"We analysed {report.rows}", *setting.events, *setting.exclusions]
    parts += _fitting(report)
    parts += [*report.rests_on, *inference, software()]
    told = (sentence(wording.tell(part, paper=True)) for part in wording.prose.list_once(parts))
    text = " ".join(told)
    return with_references(text) if references else text


def _fitting(report: Report) -> list[str]:
    """The sentences on the estimators and their models, apart for each side of a benchmark."""
    setting, parts = report.setting, list[str]()
    steps = [note.text for note in report.ledger if note.kind == "step"]
    if report.sides:
        for name, side in zip(SIDES, report.sides, strict=True):
            parts += [f"The {name} results were found as follows", *_fitting(side)]
        return [*parts, *report.method, *(step for step in steps if step not in parts)]
    parts += [*setting.approach, *report.design]
    parts += [*describe_fits(report.ledger.fits), *setting.weighting]
    if learners(report):
        parts.append(f"Learners were {setting.cross_fitting} (Chernozhukov et al. 2018)")
    return [*parts, *report.method, *steps]


def errors(report: Report, method: Method) -> str:
    """How the standard errors were found."""
    if report.sides:
        each = zip(SIDES, report.sides, strict=True)
        return "; ".join(f"for the {name} results, {errors(side, method)}" for name, side in each)
    if report.errors is not None:
        words = report.errors
    elif method.cov_type == "bootstrap":
        words = "bootstrap"
        words += "" if method.n_boot is None else f" with {plural(method.n_boot, 'replicate')}"
        words += "" if method.seed is None else f" (seed {method.seed})"
    elif report.setting.cross_fitting:
        words = f"influence function, by the {SANDWICHES[method.cov_type]}"
    else:
        words = ("stacked " if report.setting.approach else "") + SANDWICHES[method.cov_type]
    if method.clusters:
        words += f", over {plural(method.clusters, 'cluster')}"
        words += (
            ""
            if report.setting.cluster is None
            else f" of {marks.variable(report.setting.cluster)}"
        )
    return words


def _question(report: Report, labels: Sequence[Labels], wording: Wording) -> Iterator[str]:
    yield f"We estimated {uncapital(report.estimand)}"

    def listed(column: str, the: str = "") -> list[str]:
        values = distinct(labels, column)
        return [the + wording.within(column, v, wording.value(column, v)) for v in values]

    if (measures := listed("measure", "the ")) and distinct(labels, "measure") != ["mean"]:
        yield f"Results are given as {series(measures)}"
    each = distinct(labels, "strategy")
    if pairs := [v.parts for v in each if isinstance(v, Versus) and not v.is_difference]:
        said = (" with ".join(marks.strategy(part, str(part)) for part in pair) for pair in pairs)
        yield f"We compared {series(said)}"
    elif (strategies := listed("strategy")) and strategies != ["natural"]:  # the estimand says it
        yield f"Estimates were for {series(map(wording.names.inline, strategies))}"
    if thresholds := listed("threshold"):
        of_rule = "policy_value" in report.words.get("metric", ())
        what = "A rule needed a benefit above" if of_rule else "A prediction was positive from"
        yield f"{what} a threshold of {series(thresholds, 'or')}"
    if whom := report.setting.population:
        yield f"The estimates describe {whom}"
    if when := report.setting.assessed:
        yield f"The outcome was assessed at {when}"


def uncertainty(results: Reported, alpha: float) -> Iterator[str]:
    """The sentences on errors and intervals."""
    report, method = results.report, results.estimates.method
    if results.conf_int(alpha).isna().all(axis=None):
        yield NO_ERRORS
        return
    words = errors(report, method)
    if np.isnan(results.estimates.errors).all():
        yield "No standard errors are reported"
    elif report.sides or report.errors is not None:
        is_phrase = not report.sides and words.startswith(("for ", "by "))
        yield f"Standard errors{' were calculated' if is_phrase else ':'} {words}"
    elif not report.setting.approach:
        article = "a" if method.cov_type == "bootstrap" else "the"
        yield f"Standard errors came from {article} {words}"
    elif method.cov_type == "bootstrap":
        within = " within each source" if report.setting.by_source else ""
        yield (
            f"Standard errors came from a {words}, resampling "
            f"{'whole clusters' if method.clusters else marks.PEOPLE}{within} "
            "and refitting every nuisance model (Efron and Tibshirani 1993)"
        )
    elif report.setting.cross_fitting:
        yield f"Standard errors came from the {words}, with no term for fitting the learners"
    else:
        yield (
            f"Standard errors came from the {words}, which allows for the fitting of every "
            "nuisance model (Stefanski and Boos 2002)"
        )
    yield from (note.text for note in report.ledger if note.kind == "resampling")
    yield from _intervals(results, alpha)


def _intervals(results: Reported, alpha: float) -> Iterator[str]:
    estimates, has = results.estimates, results.conf_int(alpha).notna().any(axis=1).to_numpy()
    links, kinds = set[str](), dict[str, None]()
    for position in np.flatnonzero(has).tolist():
        own = estimates.inversions[position] if estimates.inversions else None
        if own is None or isinstance(own, OnScale):
            links.add(results.scales[position].link.name)
        else:
            kinds[INTERVALS.get(type(own), INVERTED)] = None
    own_scale = "the scale of the link" if results.report.ratios else "the estimate's own scale"
    names = {
        "logit": "the logit scale for proportions",
        "log": "the log scale for ratios and other positive quantities",
        "identity": own_scale + (" otherwise" if len(links) > 1 else ""),
    }
    level = f"{100 * (1 - alpha):g}%"
    if links:
        scales = series(words for link, words in names.items() if link in links)
        lead = "Except as follows, we" if kinds else "We"
        yield f"{lead} report {level} Wald confidence intervals on {scales}"
    elif kinds:
        yield f"We report {level} confidence intervals"
    yield from kinds
    dof = np.unique(np.round(estimates.dof[has & np.isfinite(estimates.errors)], 1))
    if np.isfinite(dof).any():
        count = f" with {dof[0]:g} degrees of freedom" if len(dof) == 1 else ""
        if type(estimates) is Estimates and estimates.method.cov_type == "corrected":
            count = " with Satterthwaite's degrees of freedom"
        yield f"Critical values came from the t distribution{count}"
    if not has.all():
        yield "Estimates with no valid standard error are given without an interval"
    if results.at_bound.any():
        yield "Estimates that fell outside their possible range are reported at its bound"
