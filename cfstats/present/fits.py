"""Sentences on the nuisance models that some estimates used, and on no others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..design import Formula
from ..errors import series
from ..estimators import assumptions as said
from ..estimators.grid import Grid
from ..ledger import Step
from ..nuisance.observation import censoring_design, observed_terms, recording_design
from ..nuisance.propensity import Nuisances
from ..results.fitted import Fitted
from ..sample.prepared import Prepared
from ..sample.sample import SOURCE_NAMES, TRIAL
from ..sample.targets import ANALYSES
from .labels import plain

if TYPE_CHECKING:
    from ..results.base import Results

REGRESSIONS = {"logit": "logistic", "identity": "linear", "log": "Poisson"}
# The metrics that need the mean outcome as well as a loss.
RELATIVE = ("scaled_brier", "r2")


def describe_models(results: Results) -> Iterator[str]:
    """The models for the outcome, the weights, missing outcomes and censoring."""
    grid, fitted = results.report.grid, Fitted(results)
    assert grid is not None
    prepared, nuisances = grid.prepared, Nuisances.plain(grid.prepared)
    nuisances.conditions = grid.conditions
    yield from _outcome(results, grid, fitted)
    yield from _weights(prepared, fitted)
    yield from _missing(results, fitted, nuisances)
    yield from _censoring(prepared, fitted, nuisances)
    if fitted.roles & prepared.settings.learners.keys():
        yield f"Learners were {said.learners(results.report)} (Chernozhukov et al. 2018)"


def _terms(prepared: Prepared, formula: Formula, extra: bool = False) -> str:
    more = prepared.settings.extra_confounders if extra else None
    if more is not None:
        return f"{formula.right} + {more.right}" if formula.columns else more.right
    return formula.right if formula.columns else "an intercept alone"


def _kind(prepared: Prepared, role: str, regression: str) -> str:
    learner = prepared.settings.learners.get(role)
    return (
        f"a {regression} regression" if learner is None else f"a {said.learner_name(learner)} fit"
    )


def _where(prepared: Prepared, sources: tuple[int, ...]) -> str:
    if not prepared.sample.sizes.all():
        return ""
    return " in both sources together" if len(sources) == 2 else f" in {SOURCE_NAMES[sources[0]]}"


def _outcome(results: Results, grid: Grid, fitted: Fitted) -> Iterator[str]:
    if not fitted.modelled:
        return
    prepared, settings = grid.prepared, grid.prepared.settings
    metrics = [
        (row.labels.get("metric"), row.what.metric.is_loss)
        for row in getattr(said.model_of(results), "rows", ())
        if hasattr(row.what, "metric")
    ]
    direct = getattr(said.model_of(results), "loss_model", None)
    if direct is not None:
        yield f"The expected loss was a linear regression of the loss on {_terms(prepared, direct)}"
        if all(is_loss and name not in RELATIVE for name, is_loss in metrics):
            return
    analyses = list(dict.fromkeys(cell.analysis for cell in fitted.modelled))
    kinds = []
    for outcome in dict.fromkeys(cell.outcome for cell in fitted.modelled):
        name = outcome.name if outcome.horizon is None else "the event by the horizon"
        name = "the time free of the event" if outcome.restricted else name
        kinds.append(f"{_kind(prepared, 'outcome', REGRESSIONS[outcome.link.name])} of {name}")
    how = "to all arms together" if grid.design(analyses[0]).pooled else "separately in each arm"
    how += ", for each analysis" * (len(analyses) > 1)
    offset = "" if settings.offset is None else f", with the offset {settings.offset.text}"
    yield (
        f"The outcome model was {series(kinds)} on {_terms(prepared, settings.outcome)}{offset}, "
        f"fitted {how}"
    )
    if settings.offset is not None:
        yield (
            "Person-time was learned from the same terms"
            if "outcome" in settings.learners
            else "Person-time had a log-linear model on the same terms"
        )
    if settings.extra_confounders is not None and "observational" in analyses:
        yield f"In the observational analysis it also had {settings.extra_confounders.right}"
    gains: dict[str, list[str]] = {}
    for analysis in analyses:
        gains.setdefault(series(grid.design(analysis).added), []).append(analysis)
    for added, where in gains.items():
        if added:
            only = f" in the {series(where)} analysis" * (len(gains) > 1)
            yield f"That model also gained {added}{only}, on which the estimates condition"
    if direct is None and not prepared.outcomes[0].binary and any(loss for _, loss in metrics):
        yield (
            "The expected loss was the loss implied by that model, plus a linear regression of "
            "the remainder on the same terms"
        )


def _weights(prepared: Prepared, fitted: Fitted) -> Iterator[str]:
    settings, sample, used = prepared.settings, prepared.sample, fitted.weights
    for sources, extra in used.treatments:
        own = settings.trial_treatment if sources == (TRIAL,) else None
        terms = _terms(prepared, own if isinstance(own, Formula) else settings.treatment, extra)
        many = (sample.counts[list(sources)].sum(axis=0) > 0).sum() > 2
        kind = _kind(prepared, "treatment", "multinomial logistic" if many else "logistic")
        yield (
            f"The probability of treatment{_where(prepared, sources)} came from {kind} of "
            f"{sample.arms.name} on {terms}"
        )
    if used.known and prepared.known_chances:
        known = [f"{p:.3g} for {sample.arms.label(a)}" for a, p in prepared.known_chances.items()]
        yield f"The trial's probabilities of treatment were taken as known: {series(known)}"
    if used.participation and settings.trial is not None:
        kind = _kind(prepared, "trial", "logistic")
        yield (
            f"The probability of being in the trial came from {kind} "
            f"of {settings.trial.left} on {_terms(prepared, settings.trial)}"
        )
    if used.calibrated and settings.target_means is not None:
        yield (
            f"The trial's rows were weighted to the published means of "
            f"{series(settings.target_means.means)} by entropy balancing (Hainmueller 2012)"
            + ("" if settings.target_n else ", with those means taken as exact")
        )
    if not (used.treatments or used.participation):
        return
    if settings.trim is not None:
        yield "Fitted probabilities were bounded to between {:g} and {:g}".format(*settings.trim)
    elif fitted.weighted:
        yield "Weights were not trimmed"


def _missing(results: Results, fitted: Fitted, nuisances: Nuisances) -> Iterator[str]:
    prepared, recorded = nuisances.prepared, nuisances.prepared.recorded
    steps = (note for note in results.report.notes if isinstance(note, Step))
    in_outcome_model = any("weighted for missing outcomes" in step for step in steps)
    lacking = ((prepared.sample.counts - recorded) * (recorded > 0)).sum(axis=1)
    sources = sorted({s for cell in fitted.cells for s in ANALYSES[cell.analysis] if lacking[s]})
    if not sources:
        return
    yield (
        f"The outcome was missing in {lacking[sources].sum():,} of the rows that could supply one; "
        + (
            "they stayed in the analysis, with outcomes taken to be missing at random"
            if fitted.supplying
            else "they were left out of each arm's mean"
        )
    )
    for source in sources:
        weighted = any(own == source for own, _ in fitted.weighted)
        if weighted or in_outcome_model:
            made = recording_design(nuisances, source)
            terms = _terms(prepared, made.terms.formula)
            if len(made.sets) > 1:
                terms += f", {_by_arm(made.sets)}"
            elif made.marked:
                terms += " and the treatment"
            model = f"a recorded outcome, from a logistic regression on {terms}"
            where = _where(prepared, (source,))
            if weighted:
                yield f"Weights{where} were divided by the probability of {model}"
            else:
                yield f"Rows{where} were weighted by the inverse of the probability of {model}"


def _by_arm(sets: list[list[int]]) -> str:
    return f"with coefficients for {'each arm' if len(sets[0]) == 1 else 'some arms apart'}"


def _censoring(prepared: Prepared, fitted: Fitted, nuisances: Nuisances) -> Iterator[str]:
    outcomes = {cell.outcome for cell in fitted.cells if cell.outcome.horizon is not None}
    models: dict[str, list[int]] = {}
    simpler = []
    for source in sorted({s for cell in fitted.cells for s in ANALYSES[cell.analysis]}):
        designs = {
            outcome.horizon or 0: design
            for outcome in sorted(outcomes, key=lambda each: each.horizon or 0)
            if (design := censoring_design(nuisances, source, outcome, True)) is not None
        }
        if not designs:
            continue
        formula = observed_terms(nuisances, source).formula
        few = [time for time, design in designs.items() if not design.size]
        model = f"a Cox model for censoring on {_terms(prepared, formula)}, stratified by arm"
        if len(sets := designs[max(designs)].sets) > 1:
            model += f" and {_by_arm(sets)}"
        if few == list(designs) or not fitted.supplying:
            model = "the reverse Kaplan-Meier curve of each arm"
        elif few:
            simpler.append(f"at time {series(map(plain, few))}{_where(prepared, (source,))}")
        models.setdefault(model, []).append(source)
    if not models:
        return
    each = [
        model + (" within each source" if len(s) == 2 else _where(prepared, (s[0],)))
        for model, s in models.items()
    ]
    yield (
        "Rows with a known outcome were weighted by the inverse of their probability of remaining "
        f"uncensored, from {series(each)}"
    )
    if any(cell.estimator == "unadjusted" for cell in fitted.cells) and fitted.supplying:
        simpler.append("for unadjusted estimates")
    if simpler and any("Cox" in model for model in models):
        yield f"The reverse Kaplan-Meier curve took the Cox model's place {series(simpler)}"
