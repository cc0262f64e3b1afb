"""The terms that each of DoubleML's models gets."""

from __future__ import annotations

from ...design import Formula
from ...errors import CfstatsError, listing, plural
from ...fits.terms import Terms
from ...ledger import Ledger
from ...sample.prepared import Prepared


def choose_formulas(prepared: Prepared) -> tuple[dict[str, Formula], Ledger]:
    """Each model's terms, and notes on how they differ from those typed.

    A covariate that predicts the treatment but is in one model alone would bias theta.
    """
    s, notes = prepared.settings, Ledger()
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
                f"The outcome formula has {listing(sorted(lost, key=str))} only inside a function "
                "of the treatment, which DoubleML leaves out. Add it as a term of its own."
            )
        notes.note(f"The outcome model leaves out the treatment: {own['outcome'].right}.")
    if s.trial is not None and prepared.sample.sizes.all():  # the source decides the treatment
        own["treatment"] = s.treatment.plus(s.trial)
        if len(own["treatment"].terms) > len(s.treatment.terms):
            notes.note(f"The treatment model gained the terms of trial=: {s.trial.right}.")
    if s.augment:
        both = {role: f.plus(own["outcome"]).plus(own["treatment"]) for role, f in own.items()}
        for role in own:
            if len(both[role].terms) > len(own[role].terms):
                notes.note(f"The {role} model gained the other's terms: {both[role].right}.")
                own[role] = both[role]
    return own, notes


def one_armed(prepared: Prepared, terms: Terms) -> Ledger:
    """A warning for each category with levels that one arm lacks."""
    sample, notes = prepared.sample, Ledger()
    for name, values in terms.categories.items() if sample.dose is None else ():
        for arm in (0, 1):
            if (lacking := ~values.isin(values[sample.arm == arm].unique())).any():
                notes.warn(
                    f"None of the {plural(int(lacking.sum()), 'row')} with {name} = "
                    f"{listing(sorted(values[lacking].unique(), key=str))} has "
                    f"{sample.arms.label(arm)}, so the estimate says nothing of the effect there."
                )
    return notes
