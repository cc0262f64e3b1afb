"""A paragraph for a paper's methods section, from what was run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import series
from ..inference.estimates import Estimates
from ..study.engine import resampling_strata
from ..study.grid import Grid
from ..study.sample import COHORT, SOURCE_NAMES, TRIAL
from ..study.steps import Step
from ..study.targets import ANALYSES, is_single_arm
from . import assumptions as said
from .methods_models import describe_models
from .references import with_references
from .wording import Wording, capital, distinct, sentence

if TYPE_CHECKING:
    from .base import Results

ESTIMATORS = {
    "om": "standardization of an outcome model (Robins 1986)",
    "ipw": "inverse probability weighting{} (Robins et al. 2000)",
    "dr": "doubly robust augmented inverse probability weighting (Bang and Robins 2005)",
    "tmle": "targeted maximum likelihood (van der Laan and Rubin 2006)",
    "unadjusted": "an unadjusted analysis of each arm",
}
NO_ERRORS = "No standard errors or intervals were calculated"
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
    return with_references(" ".join(map(sentence, parts)))


def _question(results: Results) -> Iterator[str]:
    report = results.report
    if report.estimand.startswith("The "):
        yield f"We estimated the {report.estimand.removeprefix('The ')}"
    elif report.estimand:
        yield f"The estimand was as follows: {report.estimand}"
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


def _inference(results: Results, alpha: float) -> Iterator[str]:
    report, method = results.report, results.estimates.method
    known = np.isfinite(results.estimates.errors)
    if not known.any():
        yield "No standard errors were calculated" if said.inverted(results).any() else NO_ERRORS
        return
    words = said.errors(results)
    if report.grid is None or report.errors is not None or not said.estimators_of(results):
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
    wald = known & ~said.inverted(results)
    links = {s.link.name for s, has in zip(results.scales, wald, strict=True) if has}
    names = {
        "logit": "the logit scale for proportions",
        "log": "the log scale for ratios and other positive quantities",
        "identity": "the estimate's own scale" + " otherwise" * (len(links) > 1),
    }
    dof = np.unique(np.round(results.estimates.dof[wald], 1))
    reference = ""
    if np.isfinite(dof).any():
        count = f" with {dof[0]:g} degrees of freedom" if len(dof) == 1 else ""
        if type(results.estimates) is Estimates and results.cov_type == "corrected":
            count = " with Satterthwaite's degrees of freedom"
        reference = f", from the t distribution{count}"
    scales = series(words for link, words in names.items() if link in links)
    level = f"{100 * (1 - alpha):g}%"
    if wald.any():
        other = "" if wald[known].all() else ", except as described above"
        yield f"We report {level} Wald confidence intervals on {scales}{reference}{other}"
    else:
        yield f"We report {level} confidence intervals, each from the same method as its P value"
    if not (known | said.inverted(results)).all():
        yield "Estimates with no valid standard error are given without an interval"
    if results.at_bound.any():
        yield "Estimates that fell outside their possible range are reported at its bound"
