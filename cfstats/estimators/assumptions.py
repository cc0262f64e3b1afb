"""For whom a result was estimated, from which rows, and what it rests on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import plural, series
from ..present.labels import capital, distinct, plain, sentence
from ..present.report import Report
from ..sample.sample import COHORT, TRIAL, Sample
from ..sample.targets import ANALYSES, has_no_design, is_single_arm
from .columns import ESTIMATORS
from .grid import Grid

if TYPE_CHECKING:
    from ..results.base import Results

SANDWICHES = {
    "corrected": "sandwich with a correction for leverage",
    "HC0": "sandwich (HC0)",
    "HC3": "sandwich with the one-step jackknife correction (HC3)",
}
RANDOMIZED = "exchangeability of the arms{} (as randomization would ensure)"
EXTERNAL = (
    "exchangeability of the single-arm trial and its external controls (no unmeasured "
    "confounding by who entered the trial, or by how outcomes were recorded)"
)


def model_of(results: Results) -> Any:
    """The model behind some results, or behind those that they were derived from."""
    source = getattr(getattr(results, "origin", None), "first", None)
    return results.model if results.model is not None or source is None else model_of(source)


def analyses_of(results: Results) -> list[str]:
    """The analyses behind the rows shown. A benchmark or a combination stands for two."""
    if (grid := results.report.grid) is None:
        return []
    found: list[str] = []
    for label in dict.fromkeys(row.get("analysis") for row in results.labels):
        named = [name for name in ANALYSES if name in str(label)]
        possible = [name for name in grid.analyses if grid.obstacle(name, []) is None]
        pair = [name for name in ("observational", "transport") if name in possible]
        found += named or (pair if len(pair) == 2 else possible)
    return list(dict.fromkeys(found))


def estimators_of(results: Results) -> list[str]:
    """The estimators of a grid that are behind the rows shown."""
    if (grid := results.report.grid) is None:
        return []
    shown = distinct(results.labels, "estimator") or grid.estimators
    return [name for name in ESTIMATORS if any(name in str(s).split() for s in shown)]


def _completeness(report: Report) -> str:
    """The words that narrow a population to its complete rows, if the user chose that."""
    prepared = report.prepared
    dropped = prepared is not None and prepared.settings.missing == "drop" and prepared.sample.gaps
    return ", among those with complete data" if dropped else ""


def estimand(results: Results) -> str:
    """What was estimated. It says who was left out, unless `population` does."""
    text = results.report.estimand
    if not text or population(results) or not (among := _completeness(results.report)):
        return text
    first, stop, rest = text.removesuffix(".").partition(". ")
    return first + among + stop + rest


def population(results: Results) -> str | None:
    """Whom the estimates describe."""
    if (grid := results.report.grid) is None or not (analyses := analyses_of(results)):
        return None
    if estimators_of(results) == ["unadjusted"]:
        return "the rows of each arm as they are, with no adjustment"
    targets = {grid.target_of(name).words: name for name in analyses}
    words = next(iter(targets))
    if len(targets) > 1:
        words = f"{grid.target.words} (for the trial analysis, {grid.target_of('trial').words})"
    return words + _completeness(results.report)


def rows_analysed(report: Report) -> str:
    """The count of rows, by source when there are two."""
    words = plural(report.nobs, "row")
    if (prepared := report.prepared) is None:
        return words
    sample = prepared.sample
    if sample.sizes.all() and report.nobs == sample.count:
        outside, inside = sample.sizes
        if is_single_arm(prepared):
            words += f" ({inside:,} in the single-arm trial, {outside:,} external controls)"
        else:
            words += f" ({outside:,} observational, {inside:,} trial)"
    if prepared.settings.weights is not None:
        words += f", weighted by {prepared.settings.weights}"
    if sample.completeness is not None and report.nobs == sample.count:
        words += f", standing for {len(sample.completeness.rows):,} with the incomplete rows"
    return words


def horizons(results: Results) -> str | None:
    """The times by which the outcome is counted."""
    prepared, times = results.report.prepared, distinct(results.labels, "horizon")
    if prepared is None or prepared.settings.horizon is None:
        return None
    return series(map(plain, times or prepared.settings.horizon))


def like_a_trial(sample: Sample) -> bool:
    """Whether the study is a lone trial, or has the treatment model of one."""
    settings = sample.settings
    unexplained = not settings.treatment.columns and settings.extra_confounders is None
    return not sample.sizes[COHORT] or (has_no_design(sample) and unexplained)


def exchangeable(sample: Sample) -> str:
    """What makes the arms of a study of one source comparable."""
    return RANDOMIZED.format("") if like_a_trial(sample) else "no unmeasured confounding"


def conditions(grid: Grid, analysis: str) -> list[str]:
    """What identifies the estimand in one analysis, besides consistency and positivity."""
    sample, sources, target = grid.prepared.sample, ANALYSES[analysis], grid.target_of(analysis)
    found = []
    if analysis == "joint" and is_single_arm(grid.prepared):
        return [EXTERNAL]
    # Within a source that has one arm, there is no choice of treatment to be confounded.
    chooses = np.count_nonzero(sample.counts, axis=1) > 1
    if not sample.sizes.all() and chooses.any():
        found.append(exchangeable(sample))
    if sample.sizes.all() and COHORT in sources and chooses[COHORT]:
        found.append("no unmeasured confounding in the observational study")
    if sample.sizes.all() and TRIAL in sources and chooses[TRIAL]:
        found.append(RANDOMIZED.format(" in the trial"))
    if target.is_published:
        found.append("exchangeability of the trial and the target, given the published terms")
    elif len({*sources, *target.sources}) == 2:
        found.append("exchangeability of the sources")
    return found


def assumptions(results: Results) -> list[str]:
    """Sentences on what the analyses shown assume."""
    report, analyses = results.report, analyses_of(results)
    clauses = [text[0].lower() + text[1:].removesuffix(".") for text in report.assumptions]
    own = [f"The analysis assumes that {'; that '.join(clauses)}."] if clauses else []
    if report.grid is None or not analyses:
        return own
    needs = {name: conditions(report.grid, name) for name in analyses}
    if estimators_of(results) == ["unadjusted"]:
        return own
    if distinct(results.labels, "delta"):
        own.append("That is at delta = 0; other values relax exchangeability.")
    if len(needs) == 1:
        listed = series(["consistency", "positivity", *needs[analyses[0]]])
        return [f"Given the covariates, the analysis assumes {listed}.", *own]
    found = ["Given the covariates, every analysis assumes consistency and positivity."]
    for name in (name for name in ANALYSES if name in needs):
        both = {*needs.get("observational", ()), *needs.get("transport", ())}
        if (
            name == "joint"
            and {"observational", "transport"} <= needs.keys()
            and both == {*needs[name]}
        ):
            found.append("The joint analysis assumes what both of those do.")
        elif needs[name]:
            found.append(f"The {name} analysis assumes {series(needs[name])}.")
    return [*found, *own]


def model_needs(results: Results) -> list[str]:
    """Sentences on what each estimator shown needs of its models."""
    estimators, prepared = estimators_of(results), results.report.prepared
    names = {"dr": "the doubly robust estimator", "tmle": "TMLE"}
    robust = [names[name] for name in estimators if name in names]
    needs = []
    if "om" in estimators:
        needs.append("the outcome-model estimator needs a correct outcome model")
    if "ipw" in estimators:
        needs.append("weighting needs correct models for the weights")
    if robust:
        either = "either" if len(needs) == 2 else "a correct outcome model or correct weights"
        if prepared is not None and prepared.settings.learners:
            either += ", and for valid intervals both, learned accurately enough"
        needs.append(f"{series(robust)} need{'s' * (len(robust) == 1)} {either}")
    found = [sentence("; ".join(needs))] if needs else []
    last = None if prepared is None else prepared.outcomes[-1]
    if needs and last is not None and (last.recorded & ~last.seen).any():
        found.append("Where rows are censored, the censoring model must be correct too.")
    if needs and prepared is not None and prepared.sample.completeness is not None:
        found.append("The model for being complete must be correct too.")
    if "unadjusted" in estimators:
        alone = prepared is not None and like_a_trial(prepared.sample)
        ignored = "the covariates" if alone else "confounding and the target population"
        found.append(f"Unadjusted estimates ignore {ignored}.")
    return [capital(text) for text in found]


def learners(report: Report) -> str | None:
    """The study's learners and how they were cross-fitted."""
    if report.prepared is None or not (settings := report.prepared.settings).learners:
        return None
    folds = settings.folds
    over = f"{folds} folds" if isinstance(folds, int) else f"the folds in {folds}"
    again = f", with the median of {settings.repeats} repeats" * (settings.repeats > 1)
    return f"cross-fitted over {over}{again}"


def learner_name(learner: object) -> str:
    steps = [step for _, step in getattr(learner, "steps", [(None, learner)])]
    return " then ".join(type(step).__name__ for step in steps)


def errors(results: Results) -> str:
    """How the standard errors were found."""
    method, report = results.estimates.method, results.report
    if report.errors is not None:
        words = report.errors
    elif method.cov_type == "bootstrap":
        words = "bootstrap"
        words += "" if method.n_boot is None else f" with {plural(method.n_boot, 'replicate')}"
        words += "" if method.seed is None else f" (seed {method.seed})"
    elif method.cov_type not in SANDWICHES:
        words = method.cov_type
    elif report.prepared is not None and report.prepared.settings.learners:
        words = f"influence function, by the {SANDWICHES[method.cov_type]}"
    else:
        words = "stacked " * (report.grid is not None) + SANDWICHES[method.cov_type]
    if method.clusters:
        column = None if report.prepared is None else report.prepared.settings.cluster
        words += f", over {plural(method.clusters, 'cluster')}"
        words += "" if column is None else f" of {column}"
    return words
