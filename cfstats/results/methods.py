"""A paragraph for a paper's methods section, from what was run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..inference.estimates import Estimates
from ..study.engine import resampling_strata
from ..study.grid import Grid
from ..study.sample import COHORT, SOURCE_NAMES, TRIAL
from ..study.targets import ANALYSES
from . import assumptions as said
from .methods_models import describe_models
from .wording import Wording, capital, distinct, sentence, series

if TYPE_CHECKING:
    from .base import Results

# Each is listed when the paragraph cites it.
REFERENCES = {
    "Bang and Robins 2005": "Bang H, Robins JM. Doubly robust estimation in missing data and "
    "causal inference models. Biometrics. 2005;61:962-973.",
    "Chernozhukov et al. 2018": "Chernozhukov V, Chetverikov D, Demirer M, et al. Double/debiased "
    "machine learning for treatment and structural parameters. Econom J. 2018;21:C1-C68.",
    "Efron and Tibshirani 1993": "Efron B, Tibshirani RJ. An Introduction to the Bootstrap. New "
    "York: Chapman & Hall; 1993.",
    "Hainmueller 2012": "Hainmueller J. Entropy balancing for causal effects: a multivariate "
    "reweighting method to produce balanced samples in observational studies. Polit Anal. "
    "2012;20:25-46.",
    "Robins 1986": "Robins J. A new approach to causal inference in mortality studies with a "
    "sustained exposure period: application to control of the healthy worker survivor effect. "
    "Math Model. 1986;7:1393-1512.",
    "Robins et al. 2000": "Robins JM, Hernán MA, Brumback B. Marginal structural models and causal "
    "inference in epidemiology. Epidemiology. 2000;11:550-560.",
    "Stefanski and Boos 2002": "Stefanski LA, Boos DD. The calculus of M-estimation. Am Stat. "
    "2002;56:29-38.",
    "van der Laan and Rubin 2006": "van der Laan MJ, Rubin D. Targeted maximum likelihood "
    "learning. Int J Biostat. 2006;2(1):Article 11.",
    "Voter et al. 2025": "Voter SC, Dahabreh IJ, Boyer CB, Rahbar H, Kontos D, Steingrimsson JA. "
    "Counterfactual prediction from machine learning models: transportability and joint analysis "
    "for model development and evaluation using multi-source data. Diagn Progn Res. 2025.",
}
ESTIMATORS = {
    "om": "standardization of an outcome model (Robins 1986)",
    "ipw": "inverse probability weighting{} (Robins et al. 2000)",
    "dr": "doubly robust augmented inverse probability weighting (Bang and Robins 2005)",
    "tmle": "targeted maximum likelihood (van der Laan and Rubin 2006)",
    "unadjusted": "an unadjusted analysis of each arm",
}
LISTED = (
    ("measure", "measure", "measures"),
    ("strategy", "strategy or contrast", "strategies or contrasts"),
    ("threshold", "threshold for a positive prediction", "thresholds for a positive prediction"),
)
# How the notes begin that describe a step after the fit, for a report with no `method` of its own.
LATER_STEPS = ("Combined as ", "Pooled over ", "Unseen outcomes ")
OUTCOMES_FROM = {
    (COHORT,): "the observational study",
    (TRIAL,): "the trial",
    (COHORT, TRIAL): "both sources",
}


def describe(results: Results, alpha: float) -> str:
    """The paragraph, then a blank line and the references that it cites."""
    report = results.report
    parts = [*_question(results), *_rows(results)]
    if report.grid is not None and said.estimators_of(results):
        parts += [*_analyses(results, report.grid), *describe_models(results)]
    findings = results.findings(alpha) if hasattr(results, "findings") else []
    later = [note for note in (*findings, *report.notes) if note.startswith(LATER_STEPS)]
    parts += [*(report.method or later), *said.assumptions(results), *said.model_needs(results)]
    parts += [*_inference(results, alpha), "Analyses used the Python package cfstats."]
    text = " ".join(map(sentence, parts))
    cited = [entry for key, entry in REFERENCES.items() if key in text]
    return "\n".join([text, *(["", "References", *cited] if cited else [])])


def _question(results: Results) -> Iterator[str]:
    report = results.report
    if report.estimand.startswith("The "):
        yield f"We estimated the {report.estimand.removeprefix('The ')}"
    elif report.estimand:
        yield f"The estimand was as follows: {report.estimand}"
    wording = Wording(results)
    for column, one, many in LISTED:
        if values := distinct(results.labels, column):
            the = "the " * (column == "measure")
            words = series(
                the + wording.within(column, v, wording.value(column, v)) for v in values
            )
            yield f"The {one} was {words}" if len(values) == 1 else f"The {many} were {words}"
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
    if grid.prepared.sample.sizes.all():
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
        yield "No standard errors or intervals were calculated"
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
    links = {s.link.name for s, has in zip(results.scales, known, strict=True) if has}
    names = {
        "logit": "the logit scale for proportions",
        "log": "the log scale for ratios and other positive quantities",
        "identity": "the estimate's own scale" + " otherwise" * (len(links) > 1),
    }
    dof = np.unique(np.round(results.estimates.dof[known], 1))
    reference = ""
    if np.isfinite(dof).any():
        count = f" with {dof[0]:g} degrees of freedom" if len(dof) == 1 else ""
        if type(results.estimates) is Estimates and results.cov_type == "corrected":
            count = " with Satterthwaite's degrees of freedom"
        reference = f", from the t distribution{count}"
    scales = series(words for link, words in names.items() if link in links)
    yield f"We report {100 * (1 - alpha):g}% Wald confidence intervals on {scales}{reference}"
    if not known.all():
        yield "Estimates with no valid standard error are given without an interval"
    if results.at_bound.any():
        yield "Estimates that fell outside their possible range are reported at its bound"
