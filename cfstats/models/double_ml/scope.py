"""Which studies DoubleML can answer for, and the terms that each of its models gets."""

from __future__ import annotations

import numpy as np

from ...design import Formula
from ...errors import CfstatsError, listing, plural, refuse_first
from ...fits.terms import Terms
from ...sample.prepared import Prepared
from ...sample.targets import is_external_control


def check_features(prepared: Prepared) -> None:
    """Refuse, by name, whatever DoubleML cannot honour."""
    s, sample = prepared.settings, prepared.sample
    other = "Use TreatmentEffect on a study with learners=."
    lacking = {
        f"a censored outcome (horizon=). {other}": s.horizon is not None,
        f"target_means=. {other}": s.target_means is not None,
        f"offset=. {other}": s.offset is not None,
        "extra_confounders=. Move those terms into the formulas.": s.extra_confounders is not None,
        "trim=, since it never divides by a propensity. Remove it.": s.trim is not None,
        "trial_treatment=, since it has one treatment model. Remove it.": (
            s.trial_treatment is not None
        ),
        "two sources, unless only the trial's rows are treated. Analyse one source, or leave "
        "trial= out and make the source a covariate.": (
            sample.sizes.all() and not is_external_control(prepared)
        ),
        f"the {len(sample.arms)} arms of {sample.arms.name!r}: it takes two, or a dose with over "
        f"ten values. {other}": len(sample.arms) > 2,
        f"one arm alone: {sample.arms.name!r} never varies. Add the other arm's rows.": (
            not sample.counts.sum(axis=0).all() if sample.dose is None else not np.ptp(sample.dose)
        ),
        f"missing outcomes, of which there are {np.sum(~prepared.outcomes[0].seen):,}. Remove "
        "those rows, impute them, or use TreatmentEffect.": not prepared.outcomes[0].seen.all(),
    }
    refuse_first("DoubleML cannot use", lacking)


def choose_formulas(prepared: Prepared) -> tuple[dict[str, Formula], dict[str, bool]]:
    """Each model's terms, and notes on how they differ from those typed.

    A covariate that predicts the treatment but is in one model alone would bias theta.
    """
    s, notes = prepared.settings, {}
    own = {"outcome": s.outcome, "treatment": s.treatment}
    if prepared.mentions_treatment(s.outcome):
        kept = [f for f in s.outcome.factors if s.treatment_columns.isdisjoint(f.columns)]
        terms = [
            tuple(kept.index(s.outcome.factors[i]) for i in term if s.outcome.factors[i] in kept)
            for term in s.outcome.terms
        ]
        own["outcome"] = s.outcome.with_terms(kept, terms).plus(Formula("1", ()))
        if lost := set(s.outcome.columns) - {*s.treatment_columns, *own["outcome"].columns}:
            raise CfstatsError(
                f"The outcome formula has {listing(sorted(lost))} only inside a function of the "
                "treatment, which DoubleML leaves out. Add it as a term of its own."
            )
        notes[f"The outcome model leaves out the treatment: {own['outcome'].right}."] = False
    if s.trial is not None and prepared.sample.sizes.all():  # the source decides the treatment
        own["treatment"] = s.treatment.plus(s.trial)
        if len(own["treatment"].terms) > len(s.treatment.terms):
            notes[f"The treatment model gained the terms of trial=: {s.trial.right}."] = False
    if s.augment:
        both = {role: f.plus(own["outcome"]).plus(own["treatment"]) for role, f in own.items()}
        for role in own:
            if len(both[role].terms) > len(own[role].terms):
                notes[f"The {role} model gained the other's terms: {both[role].right}."] = False
                own[role] = both[role]
    return own, notes


def one_armed(prepared: Prepared, terms: Terms) -> dict[str, bool]:
    """A warning for each category with levels that one arm lacks."""
    sample, notes = prepared.sample, {}
    for name, values in terms.categories.items() if sample.dose is None else ():
        for arm in (0, 1):
            if (lacking := ~values.isin(values[sample.arm == arm].unique())).any():
                notes[
                    f"None of the {plural(int(lacking.sum()), 'row')} with {name} = "
                    f"{listing(sorted(values[lacking].unique(), key=str))} has "
                    f"{sample.arms.label(arm)}, so the estimate says nothing of the effect there."
                ] = True
    return notes
