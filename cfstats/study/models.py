"""The parametric nuisance fits by name. Each is the very fit that the estimates use."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..errors import CfstatsError, listing, plural, suggest, warn
from ..fits.record import Solved
from ..fits.terms import describe
from ..inference.influence import Sandwich
from ..inference.links import LOGIT
from ..inference.stack import Stack
from ..nuisance.augment import OutcomeDesign
from ..nuisance.censoring import censoring_design, solved_censoring
from ..nuisance.observation import recording_model
from ..nuisance.outcome import OutcomeModels
from ..nuisance.propensity import BOTH, Nuisances
from ..sample.follow_up import FollowUp
from ..sample.outcome import Outcome
from ..sample.prepared import Prepared
from ..sample.sample import COHORT, TRIAL, arms_in
from ..sample.targets import ANALYSES

CERTAIN, OVERFLOW = 20, 700  # log odds


class UnknownModel(CfstatsError, KeyError):
    """A name that is not in `Study.models`."""

    __str__ = ValueError.__str__


class Models(Mapping[str, Any]):
    """A read-only mapping of name to statsmodels results. It fits a model when it is asked for."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self._makers = prepared, dict(_catalogue(prepared))

    def __getitem__(self, name: str) -> Any:
        prepared, sample, settings = self._prepared, self._prepared.sample, self._prepared.settings
        if name not in self:
            learned = " A model that a learner fits has no coefficients, and is not listed."
            raise UnknownModel(
                f"The study has no model {name!r}.{suggest(name, self)} Its models are "
                f"{listing(self, most=30) or 'none'}.{learned if settings.learners else ''}"
            )
        from ..fits.statsmodels_view import as_statsmodels

        sandwich = Sandwich(sample.units, sample.weights, 0.0)
        stack = Stack(sample.weights[None], sandwich, shared=prepared.cache)
        (role, ask), solved = self._makers[name], dict[str, Solved]()
        ask(Nuisances(prepared, stack, solved=solved))
        _note_separation(name, solved[role])
        if solved[role].penalty:
            warn(f"The model {name!r} has {solved[role].penalty}, which its summary does not show.")
        return as_statsmodels(solved[role], sample, sample.frame)

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __repr__(self) -> str:
        return f"Models({listing(self, most=30)})"


def _note_separation(name: str, fit: Solved) -> None:
    if fit.link is not LOGIT or fit.classes or fit.times is not None:
        return
    size, certain = np.abs(fit.coefficients @ fit.x), np.zeros_like(fit.rows)
    certain[fit.rows] = size > CERTAIN
    if not certain.any():
        return
    # A few rows that are left would lack some levels by chance, so those say nothing.
    others = fit.rows & ~certain if 2 * certain.sum() < len(size) else fit.rows
    y = np.where(fit.rows, fit.y, fit.y[fit.rows].mean())
    which = describe([fit.terms], certain, others, y)
    problem = (
        f"The model {name!r} gives a probability of 0 or 1 to "
        f"{plural(int(certain.sum()), 'row')} {which}."
    )
    if size.max() > OVERFLOW:
        raise CfstatsError(f"{problem} It has no finite coefficients. Merge or drop the term.")
    warn(f"{problem} Under separation, a coefficient and its standard error mean nothing.")


def _catalogue(
    prepared: Prepared,
) -> Iterator[tuple[str, tuple[str, Callable[[Nuisances], object]]]]:
    """The name of each model that the study can fit, its role, and how to ask for it."""
    sample, settings, plain = prepared.sample, prepared.settings, Nuisances.plain(prepared)
    both = bool(sample.sizes.all())
    prefix = {COHORT: "", TRIAL: "trial_" * both}
    follow_up = prepared.outcomes[0].follow_up
    if both and "trial" not in settings.learners:
        yield "trial", ("trial", Nuisances.trial)
    groups: dict[str, tuple[int, ...]] = {
        f"{prefix[source]}treatment": (source,) for source in BOTH if sample.sizes[source]
    }
    if both and settings.joint_propensity == "pooled":
        groups["pooled_treatment"] = BOTH
    for name, sources in groups.items():
        varies = np.count_nonzero(sample.counts[list(sources)].sum(axis=0)) > 1
        known = sources == (TRIAL,) and prepared.known_chances
        if varies and not known and "treatment" not in settings.learners:
            ask = partial(Nuisances.treatment, sources=sources, extra=sources == (COHORT,))
            yield name, ("treatment", ask)
    pooled = prepared.mentions_treatment(settings.outcome)
    for analysis in ("observational", "transport", "joint"):
        recorded = prepared.recorded[list(ANALYSES[analysis])]
        refused = analysis == "joint" and settings.extra_confounders is not None
        lacking = "outcome" in settings.learners or sample.dose is not None
        if refused or lacking or not recorded.any(axis=1).all():
            continue
        for arm in arms_in(prepared.recorded, ANALYSES[analysis])[: 1 if pooled else None]:
            which = f":{analysis}" * both + f":{sample.arms.levels[arm]}" * (not pooled)
            for name, role, outcome in _outcome_models(plain, analysis, arm):
                yield name.format(which), (role, partial(_outcome, analysis, arm, outcome))
    for source in BOTH:
        counts, recorded = sample.counts[source], prepared.recorded[source]
        if (counts - recorded)[recorded > 0].any():
            yield f"{prefix[source]}observed", ("observed", partial(recording_model, source=source))
        if (
            follow_up
            and sample.sizes[source]
            and censoring_design(plain, source, follow_up).has_terms
        ):
            make = partial(_censoring, source, follow_up)
            yield f"{prefix[source]}censoring", ("censoring", make)


def _models(nuisances: Nuisances, analysis: str, outcome: Outcome) -> OutcomeModels:
    prepared = nuisances.prepared
    design = OutcomeDesign(prepared, prepared.settings.outcome, analysis == "observational")
    return OutcomeModels(nuisances, analysis, outcome, design)


def _outcome_models(
    plain: Nuisances, analysis: str, arm: int
) -> Iterator[tuple[str, str, Outcome]]:
    """Each one's name round a gap, its role and its outcome. A Cox model serves every horizon."""
    outcomes = plain.prepared.outcomes
    if not (models := _models(plain, analysis, outcomes[-1])).by_hazards:
        for each in outcomes:
            yield "outcome{}" + (f":{each.horizon:g}" if outcomes[1:] else ""), "outcome", each
    elif models.design.under[arm].size > models.design.terms.design.has_intercept:
        for role, count in models.hazards.counts(arm).items():
            if count:
                yield role + "{}", role, outcomes[-1]


def _outcome(analysis: str, arm: int, outcome: Outcome, nuisances: Nuisances) -> None:
    _models(nuisances, analysis, outcome).rate(arm)


def _censoring(source: int, follow_up: FollowUp, nuisances: Nuisances) -> None:
    assert nuisances.solved is not None
    nuisances.solved["censoring"] = solved_censoring(nuisances, source, follow_up)
