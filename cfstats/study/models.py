"""The parametric nuisance fits by name. Each is the very fit that the estimates use."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..errors import CfstatsError, listing, plural, suggest, warn
from ..fits.categorical import Chances
from ..fits.terms import Terms, describe
from ..inference.dual import column_of, plus, slopes_of
from ..inference.influence import Influence, Predictor, Sandwich
from ..inference.links import LOGIT, Link
from ..inference.stack import Stack
from ..nuisance.augment import OutcomeDesign, gains_of
from ..nuisance.observation import (
    censoring_design,
    censoring_model,
    predictors,
    recording_design,
    recording_model,
)
from ..nuisance.outcome import OutcomeModels
from ..nuisance.propensity import BOTH, Nuisances
from ..sample.outcome import Outcome
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, TRIAL, Sample, arms_in
from ..sample.targets import ANALYSES

CERTAIN, OVERFLOW = 20, 700  # log odds


class UnknownModel(CfstatsError, KeyError):
    """A name that is not in `Study.models`."""

    __str__ = ValueError.__str__


@dataclass
class Fitted:
    """A fit in the engine's own basis, with what it takes to show it in the user's terms."""

    name: str
    y: np.ndarray  # on every row of the study
    rows: np.ndarray
    terms: Terms
    x: np.ndarray  # the engine's design on `rows`
    coefficients: np.ndarray
    influence: Influence
    link: Link = LOGIT
    gained: dict[str, np.ndarray] = field(default_factory=dict)  # columns beyond the formula's
    mass: np.ndarray | None = None
    offset: np.ndarray | None = None
    classes: list[Any] | None = None  # of a multinomial model
    time: np.ndarray | None = None  # of a Cox model


class Models(Mapping[str, Any]):
    """A read-only mapping of name to statsmodels results. It fits a model when it is asked for."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self._makers = prepared, dict(_catalogue(prepared))

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            learned = " A model that a learner fits has no coefficients, and is not listed."
            raise UnknownModel(
                f"The study has no model {name!r}.{suggest(name, self)} Its models are "
                f"{listing(self, most=30) or 'none'}."
                + learned
                * bool(self._prepared.settings.learners)
            )
        from ..fits.statsmodels_view import as_statsmodels

        prepared, sample = self._prepared, self._prepared.sample
        sandwich = Sandwich(sample.units, sample.weights, 0.0)
        stack = Stack(sample.weights[None], sandwich, shared=prepared.cache)
        fitted = self._makers[name](Nuisances(prepared, stack))
        _note_separation(name, fitted)
        return as_statsmodels(fitted, sample)

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __repr__(self) -> str:
        return f"Models({listing(self, most=30)})"


def _note_separation(name: str, fit: Fitted) -> None:
    if fit.link is not LOGIT or fit.classes or fit.time is not None:
        return
    size, certain = np.abs(fit.coefficients @ fit.x), np.zeros_like(fit.rows)
    certain[fit.rows] = size > CERTAIN
    if not certain.any():
        return
    # A few rows that are left would lack some levels by chance, so those say nothing.
    others = fit.rows & ~certain if 2 * certain.sum() < len(size) else fit.rows
    which = describe(
        [fit.terms], certain, others, np.where(fit.rows, fit.y, fit.y[fit.rows].mean())
    )
    problem = (
        f"The model {name!r} gives a probability of 0 or 1 to "
        f"{plural(int(certain.sum()), 'row')} {which}."
    )
    if size.max() > OVERFLOW:
        raise CfstatsError(f"{problem} It has no finite coefficients. Merge or drop the term.")
    warn(f"{problem} Under separation, a coefficient and its standard error mean nothing.")


def _catalogue(prepared: Prepared) -> Iterator[tuple[str, Callable[[Nuisances], Fitted]]]:
    sample, settings, plain = prepared.sample, prepared.settings, Nuisances.plain(prepared)
    both = bool(sample.sizes.all())
    prefix = {COHORT: "", TRIAL: "trial_" * both}
    horizons = {o: f":{o.horizon:g}" if prepared.outcomes[1:] else "" for o in prepared.outcomes}
    if both and "trial" not in settings.learners:
        yield "trial", _trial
    groups: dict[str, tuple[int, ...]] = {
        f"{prefix[source]}treatment": (source,) for source in BOTH if sample.sizes[source]
    }
    if both and settings.joint_propensity == "pooled":
        groups["pooled_treatment"] = BOTH
    for name, sources in groups.items():
        varies = np.count_nonzero(sample.counts[list(sources)].sum(axis=0)) > 1
        known = sources == (TRIAL,) and prepared.known_chances
        if varies and not known and "treatment" not in settings.learners:
            yield name, partial(_treatment, sources=sources)
    pooled = prepared.mentions_treatment(settings.outcome)
    for analysis in ("observational", "transport", "joint"):
        recorded = prepared.recorded[list(ANALYSES[analysis])]
        refused = analysis == "joint" and settings.extra_confounders is not None
        lacking = "outcome" in settings.learners or sample.dose is not None
        if refused or lacking or not recorded.any(axis=1).all():
            continue
        for arm in arms_in(prepared.recorded, ANALYSES[analysis])[: 1 if pooled else None]:
            name = "outcome" + f":{analysis}" * both + f":{sample.arms.levels[arm]}" * (not pooled)
            for outcome, when in horizons.items():
                yield name + when, partial(_outcome, analysis=analysis, arm=arm, outcome=outcome)
    for source in BOTH:
        counts, recorded = sample.counts[source], prepared.recorded[source]
        if (counts - recorded)[recorded > 0].any():
            yield f"{prefix[source]}observed", partial(_observed, source=source)
        for outcome, when in horizons.items():
            design = outcome.horizon and censoring_design(plain, source, outcome, True)
            if design and design.size:
                make = partial(_censoring, source=source, outcome=outcome)
                yield f"{prefix[source]}censoring{when}", make


def _predictor(quantity: Any) -> Predictor:
    return next(source for source in slopes_of(quantity) if isinstance(source, Predictor))


def _of_chances(
    nuisances: Nuisances, chances: Chances, name: str, y: np.ndarray, rows: np.ndarray, terms: Terms
) -> Fitted:
    predictor, classes = _predictor(next(iter(chances.of.values()))), list(chances.of)
    x, y = predictor.design.take(np.flatnonzero(rows)), np.searchsorted(classes, y)
    assert chances.coefficients is not None
    fitted = Fitted(name, y, rows, terms, x, chances.coefficients, predictor.influence)
    if len(classes) > 2:
        fitted.classes = [nuisances.prepared.sample.arms.levels[c] for c in classes]
    return fitted


def _trial(nuisances: Nuisances) -> Fitted:
    prepared, sample = nuisances.prepared, nuisances.prepared.sample
    formula = prepared.settings.trial
    assert formula is not None
    name, rows, terms = str(formula.left), sample.among(BOTH), prepared.terms(formula)
    return _of_chances(nuisances, nuisances.trial(), name, sample.source, rows, terms)


def _treatment(nuisances: Nuisances, sources: tuple[int, ...]) -> Fitted:
    sample, extra = nuisances.prepared.sample, sources == (COHORT,)
    chances, terms = nuisances.treatment(sources, extra), nuisances.treatment_terms(sources, extra)
    name = sample.arms.name
    if len(chances.of) == 2 and not (sample.arms.yes_no and sample.arms.index(1) == 1):
        name = sample.arms.label(max(chances.of))
    return _of_chances(nuisances, chances, name, sample.arm, sample.among(sources), terms)


def _observed(nuisances: Nuisances, source: int) -> Fitted:
    prepared, sample = nuisances.prepared, nuisances.prepared.sample
    arms = arms_in(prepared.recorded, (source,))
    chances, y = recording_model(nuisances, source), 1 * prepared.outcomes[0].recorded
    assert chances is not None
    made, rows = recording_design(nuisances, source), sample.among((source,), arms)
    fitted = _of_chances(nuisances, chances, "observed", y, rows, made.terms)
    if made.sets:
        fitted.gained = _beyond_terms(nuisances, source, made.marked, made.sets)
    else:
        fitted.gained = _arm_columns(sample, made.marked)
    return fitted


def _arm_columns(sample: Sample, arms: list[int]) -> dict[str, np.ndarray]:
    return {f"{sample.arms.name}[T.{sample.arms.levels[a]}]": 1.0 * (sample.arm == a) for a in arms}


def _beyond_terms(
    nuisances: Nuisances, source: int, marked: list[int], sets: list[list[int]]
) -> dict[str, np.ndarray]:
    """What an observation model gained, its arms' intercepts, and how their slopes differ."""
    sample, used = nuisances.prepared.sample, predictors(nuisances, source)
    slopes = {gain.name: gain.under(0) for gain in (*gains_of(used.terms), *used.gained)}
    own = _arm_columns(sample, [arm for (arm,) in sets[1:]])
    return (
        {gain.name: gain.under(0) for gain in used.gained}
        | _arm_columns(sample, marked)
        | {f"{name}:{arm}": x * rows for arm, rows in own.items() for name, x in slopes.items()}
    )


def _outcome(nuisances: Nuisances, analysis: str, arm: int, outcome: Outcome) -> Fitted:
    prepared = nuisances.prepared
    design = OutcomeDesign(prepared, prepared.settings.outcome, analysis == "observational")
    models = OutcomeModels(nuisances, analysis, outcome, design)
    influence, arms = _predictor(models.rate(arm)).influence, models.fitted_with(arm, design)
    rows, mass = models.rows(arms), column_of(models.mass(arms))
    x = (design.fitted if design.pooled else design.under[arm]).take(np.flatnonzero(rows))
    coefficients = models.fits[design, arm].solution.coefficients[0]
    if models.is_penalized(arm):  # so each arm's intercept was shifted
        own = plus(column_of(models.rate(a)) * (prepared.sample.arm == a) for a in arms)
        linear = outcome.link.scale(np.clip(own[rows], 1e-15, outcome.link.bounds[1] - 1e-15))
        coefficients = np.linalg.lstsq(x.T, linear, rcond=None)[0]
    return Fitted(
        outcome.name,
        outcome.values,
        rows,
        design.terms,
        x,
        coefficients,
        influence,
        outcome.link,
        mass=mass if len(mass) > 1 else None,
        offset=prepared.offset,
        gained={gain.name: gain.as_treated(prepared.sample) for gain in design.gains[arm]},
    )


def _censoring(nuisances: Nuisances, source: int, outcome: Outcome) -> Fitted:
    prepared = nuisances.prepared
    model = censoring_model(nuisances, source, outcome, True)
    design = censoring_design(nuisances, source, outcome, True)
    assert model is not None and design is not None and outcome.time is not None
    positions = np.concatenate([sets.rows for sets in design.strata.values()])
    censored = outcome.recorded & ~outcome.seen
    return Fitted(
        "censored",
        1 * censored,
        np.bincount(positions, minlength=prepared.sample.count) > 0,
        predictors(nuisances, source).terms,
        np.hstack(list(design.xs.values()))[:, np.argsort(positions)],
        model.coefficients[0],
        _predictor(model.weight).influence,
        gained=_beyond_terms(nuisances, source, [], design.sets),
        # At a tie, events leave the risk set first.
        time=np.where(censored, outcome.time, np.nextafter(outcome.time, 0)),
    )
