"""A paragraph for a paper's methods section, from what was run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import plain, series
from ..estimators import assumptions as said
from ..estimators.grid import Grid
from ..inference.estimates import Estimates
from ..inference.inversions import Imputed, OnScale, Recovered, Skewed
from ..ledger import Step
from ..nuisance.passes import resampling_strata
from ..sample.sample import COHORT, SOURCE_NAMES, TRIAL
from ..sample.targets import ANALYSES, is_single_arm
from .fits import describe_models
from .labels import Wording, capital, distinct, sentence
from .references import with_references

if TYPE_CHECKING:
    from ..results.base import Results

ESTIMATORS = {
    "om": "standardization of an outcome model (Robins 1986)",
    "ipw": "inverse probability weighting{} (Robins et al. 2000)",
    "dr": "doubly robust augmented inverse probability weighting (Bang and Robins 2005)",
    "tmle": "targeted maximum likelihood (van der Laan and Rubin 2006)",
    "unadjusted": "an unadjusted analysis of each arm",
}
NO_ERRORS = "No standard errors or intervals were calculated"
INVERTED = "Limits from a test were the values that it did not reject"
INTERVALS: dict[type, str] = {
    Recovered: "The limits of a contrast of events were recovered from those of its two parts and "
    "their correlation (Zou and Donner 2008), each part's being on the logit or log scale",
    Skewed: "The limits of a continuous outcome's mean allowed for skewness (Hall 1992)",
    Imputed: "With few events, Rubin's rules were applied to each limit separately",
}
OUTCOMES_FROM = {
    (COHORT,): "the observational study",
    (TRIAL,): "the trial",
    (COHORT, TRIAL): "both sources",
}


def describe(results: Results, alpha: float) -> str:
    """The paragraph, then a blank line and the references that it cites."""
    return _paragraph(results, _inference(results, alpha))


def describe_without_errors(results: Any) -> str:
    """The same for a fit that has a `report`, `labels` and a `model`, but no estimates."""
    return _paragraph(results, [NO_ERRORS])


def _paragraph(results: Results, inference: Iterable[str]) -> str:
    report = results.report
    parts = [*_question(results), *_rows(results)]
    if report.grid is not None and said.estimators_of(results):
        parts += [*_analyses(results, report.grid), *describe_models(results)]
    parts += [*report.method, *(note for note in report.notes if isinstance(note, Step))]
    parts += [*said.assumptions(results), *said.model_needs(results)]
    parts += [*inference, "Analyses used the Python package cfstats."]
    return with_references(plain(" ".join(map(sentence, parts))))


def _question(results: Results) -> Iterator[str]:
    report = results.report
    if (estimand := said.estimand(results)).startswith("The "):
        yield f"We estimated the {estimand.removeprefix('The ')}"
    elif estimand:
        yield f"The estimand was as follows: {estimand}"
    wording = Wording(report)

    def listed(column: str, the: str = "") -> list[str]:
        values = distinct(results.labels, column)
        return [the + wording.within(column, v, wording.value(column, v)) for v in values]

    if (measures := listed("measure", "the ")) and distinct(results.labels, "measure") != ["mean"]:
        yield f"Results are given as {series(measures)}"
    if strategies := listed("strategy"):
        yield f"Estimates were for {series(strategies)}"
    if thresholds := listed("threshold"):
        yield f"A prediction was positive from a threshold of {series(thresholds, 'or')}"
    if whom := said.population(results):
        yield f"The estimates describe {whom}"
    if when := said.horizons(results):
        yield f"The outcome was assessed at time {when}"
    if report.prepared is not None and (cause := report.prepared.settings.cause) is not None:
        yield f"Any event other than {cause} was a competing event, and not censoring"
    if report.grid is not None and report.grid.by is not None:
        yield f"Estimates were made within each level of {report.grid.by}"


def _rows(results: Results) -> Iterator[str]:
    report = results.report
    yield f"We analysed {said.rows_analysed(report)}"
    if report.prepared is None:
        return
    yield from report.prepared.history
    if exclusions := report.prepared.sample.exclusions:
        yield f"We l{exclusions[1:]}" if exclusions.startswith("Left") else exclusions


def _analyses(results: Results, grid: Grid) -> Iterator[str]:
    analyses = said.analyses_of(results)
    if analyses == ["joint"] and is_single_arm(grid.prepared):
        yield "The patients of a single-arm trial were compared with external controls"
    elif grid.prepared.sample.sizes.all():
        uses = [
            f"the {a} analysis used outcomes from {OUTCOMES_FROM[ANALYSES[a]]}" for a in analyses
        ]
        cite = " (Voter et al. 2025)" * (analyses != ["trial"])
        yield capital(series(uses)) + cite
    elif grid.prepared.sample.sizes[TRIAL]:
        yield f"Outcomes came from {SOURCE_NAMES[TRIAL]}"
    weights = " with normalized weights" if grid.normalize else " with unnormalized weights"
    used = [ESTIMATORS[name].format(weights) for name in said.estimators_of(results)]
    yield f"Estimation was by {series(used)}"
    if grid.prepared.offset is not None:
        yield "A rate was the estimated events over the estimated person-time under one strategy"


def _inference(results: Results, alpha: float) -> Iterator[str]:
    report, method = results.report, results.estimates.method
    if results.conf_int(alpha).isna().all(axis=None):
        yield NO_ERRORS
        return
    words = said.errors(results)
    if np.isnan(results.estimates.errors).all():
        yield "No standard errors are reported"
    elif report.grid is None or report.errors is not None or not said.estimators_of(results):
        yield f"Standard errors: {words}"
    elif method.cov_type == "bootstrap":
        sample = report.grid.prepared.sample
        apart = len(set(resampling_strata(sample, report.grid.target.name == "all"))) > 1
        within = " within each source" if apart else ""
        yield (
            f"Standard errors came from a {words}, resampling "
            f"{'whole clusters' if method.clusters else 'rows'}{within} "
            "and refitting every nuisance model (Efron and Tibshirani 1993)"
        )
    elif method.cov_type not in said.SANDWICHES:
        yield f"Standard errors: {words}"
    elif report.grid.prepared.settings.learners:
        yield f"Standard errors came from the {words}, with no term for fitting the learners"
    else:
        yield (
            f"Standard errors came from the {words}, which allows for the fitting of every "
            "nuisance model (Stefanski and Boos 2002)"
        )
    yield from (note for note in report.notes if "bootstrap replicates failed" in note)
    yield from _intervals(results, alpha)


def _intervals(results: Results, alpha: float) -> Iterator[str]:
    estimates, has = results.estimates, results.conf_int(alpha).notna().any(axis=1).to_numpy()
    links, kinds = set[str](), dict[str, None]()
    for position in np.flatnonzero(has).tolist():
        own = estimates.inversions[position] if estimates.inversions else None
        if own is None or isinstance(own, OnScale):
            links.add(results.scales[position].link.name)
        else:
            kinds[INTERVALS.get(type(own), INVERTED)] = None
    names = {
        "logit": "the logit scale for proportions",
        "log": "the log scale for ratios and other positive quantities",
        "identity": "the estimate's own scale" + (" otherwise" if len(links) > 1 else ""),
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
        if type(estimates) is Estimates and results.cov_type == "corrected":
            count = " with Satterthwaite's degrees of freedom"
        yield f"Critical values came from the t distribution{count}"
    if not has.all():
        yield "Estimates with no valid standard error are given without an interval"
    if results.at_bound.any():
        yield "Estimates that fell outside their possible range are reported at its bound"
