"""The models for an outcome's being recorded and uncensored, and their inverse weights."""

from __future__ import annotations

import numpy as np

from ..design import Formula
from ..inference.dual import Quantity, times
from ..inference.matrix import Matrix
from ..nuisance.categorical import Chances, fit_chances
from ..nuisance.censoring import Censoring, CensoringDesign, RiskSets, fit_censoring
from ..nuisance.terms import Terms
from .nuisances import Nuisances, as_rows
from .outcome import Outcome
from .outcome_design import extend, fingerprint, gains_of
from .sample import COHORT, SOURCE_NAMES, arms_in


def observed_terms(nuisances: Nuisances, source: int, default: Formula) -> Terms:
    given = nuisances.prepared.settings.observed
    if given is not None:
        return nuisances.prepared.terms(given)
    return nuisances.prepared.terms(default, extra=source == COHORT)


def recording_model(nuisances: Nuisances, source: int) -> Chances | None:
    """P(the outcome is recorded | A, X) in a source, or None if it always is."""
    prepared, sample = nuisances.prepared, nuisances.prepared.sample
    arms = arms_in(prepared.recorded, (source,))
    if all(prepared.recorded[source, a] == sample.counts[source, a] for a in arms):
        return None

    def fit() -> Chances:
        terms = observed_terms(nuisances, source, prepared.settings.treatment)
        design = terms.matrix
        if prepared.settings.observed is None and len(arms) > 1:
            design = Matrix(*design.parts, np.array([1.0 * (sample.arm == a) for a in arms[1:]]))
        rows, codes = as_rows(sample.among((source,), arms)), prepared.outcomes[0].recorded
        key = ("observed", source)
        return fit_chances(nuisances.stack, design, codes, [0, 1], rows, key=key, name="observed")

    return nuisances.memo(("observed", source), fit)


def unmissed(nuisances: Nuisances, sources: tuple[int, ...], rows: np.ndarray) -> Quantity:
    """1 / P(the outcome is recorded) on `rows`, and 1 elsewhere."""
    weight: Quantity = 1.0
    for source in sources:
        if (recorded := recording_model(nuisances, source)) is not None:
            inside = 1.0 * (rows & (nuisances.prepared.sample.source == source))
            weight = weight / (inside * recorded.of[1] + (1 - inside))
    return weight


def censoring_model(
    nuisances: Nuisances, source: int, outcome: Outcome, adjusted: bool
) -> Censoring | None:
    """The censoring model of a source, stratified by arm, or None if nobody is censored."""
    if outcome.horizon is None:
        return None
    _, gained, mark = censoring_terms(nuisances, source)
    own = bool(gained) if adjusted else nuisances.conditions.groups is not None
    key = ("censoring", source, outcome.horizon, adjusted, mark)
    keep = nuisances.conditions.designs if own else nuisances.prepared.remember
    design = keep(("design", key), lambda: censoring_design(nuisances, source, outcome, adjusted))
    if design is None:
        return None
    if adjusted and gained and not design.too_few:
        nuisances.stack.note(f"The censoring model gained {', '.join(gained)}.")
    if design.too_few:
        nuisances.stack.warn(
            f"Too few rows of {SOURCE_NAMES[source]} are censored before time "
            f"{outcome.horizon:g} to fit the censoring model's terms, so its weights there "
            "are the reverse Kaplan-Meier curve of each arm."
        )
    return nuisances.memo(key, lambda: fit_censoring(nuisances.stack, design, key=key))


def censoring_terms(nuisances: Nuisances, source: int) -> tuple[Matrix, list[str], bytes]:
    """The censoring model's design, the columns that it gained, and their fingerprint."""
    settings = nuisances.prepared.settings

    def make() -> tuple[Matrix, list[str], bytes]:
        terms, gains = observed_terms(nuisances, source, settings.outcome), []
        if settings.observed is None and settings.augment:
            new = (
                t
                for t in nuisances.conditions.terms
                if {*t.formula.columns} - {*terms.formula.columns}
            )
            gains = [gain for each in new for gain in gains_of(each)]
        (design,), added = extend(terms, [terms.matrix], [gain.values for gain in gains])
        return design, [gains[j].name for j in added], fingerprint([design])

    return nuisances.conditions.designs(("terms", source), make)


def censoring_design(
    nuisances: Nuisances, source: int, outcome: Outcome, adjusted: bool
) -> CensoringDesign | None:
    """The risk sets and terms of a source's censoring model, or None if nobody is censored."""
    sample, censored = nuisances.prepared.sample, outcome.recorded & ~outcome.seen
    assert outcome.time is not None
    # A crude risk is its own subgroup's Kaplan-Meier estimate. Each stratum lies in one arm.
    stratum = sample.arm.astype(np.intp)
    if not adjusted and nuisances.conditions.groups is not None:
        stratum += len(sample.arms) * nuisances.conditions.groups
    inside = sample.among((source,)) & outcome.recorded
    strata = {
        int(k): RiskSets(np.flatnonzero(inside & (stratum == k)), outcome.time, censored)
        for k in np.unique(stratum[inside & censored])
    }
    if not strata:
        return None
    return CensoringDesign(censoring_terms(nuisances, source)[0] if adjusted else None, strata)


def uncensored(
    nuisances: Nuisances,
    sources: tuple[int, ...],
    arms: tuple[int, ...],
    outcome: Outcome,
    adjusted: bool = True,
) -> Quantity:
    """1 / G on the rows of these sources and arms."""
    weight: Quantity = 1.0
    for source in sources:
        if (model := censoring_model(nuisances, source, outcome, adjusted)) is None:
            continue
        for stratum, exhausted in model.exhausted.items():
            arm = stratum % len(nuisances.prepared.sample.arms)
            some = "" if adjusted or nuisances.conditions.groups is None else "one subgroup of "
            nuisances.stack.refuse(
                exhausted & (arm in arms),
                f"horizon={outcome.horizon:g} is beyond the follow-up of everyone with "
                f"{nuisances.prepared.sample.arms.label(arm)} in {some}{SOURCE_NAMES[source]}. "
                "Choose an earlier horizon.",
            )
        weight = times(weight, model.weight)
    return weight
