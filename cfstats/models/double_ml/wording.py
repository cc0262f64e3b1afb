"""What the summary and the methods paragraph say of a DoubleML fit."""

from __future__ import annotations

from ...design import Formula
from ...estimators.assumptions import exchangeable, learner_name
from ...results import Report
from ...sample.prepared import Prepared


def report(prepared: Prepared, formulas: dict[str, Formula], notes: dict[str, bool]) -> Report:
    s, sample, outcome = prepared.settings, prepared.sample, prepared.outcomes[0]
    name, levels = sample.arms.name, sample.arms.levels
    mean = f"{'risk of' if outcome.binary else 'mean'} {outcome.name}"
    if sample.dose is None:
        estimand = (
            f"The difference in {mean} between {name} = {levels[1]} and {levels[0]} in the overlap "
            "population: those who could have had either treatment"
        )
        varying = (
            "If effects vary, this is a variance-weighted average of them, which counts most those "
            "whose propensity is near one half. For the average effect, or that on the treated, "
            "use TreatmentEffect."
        )
    else:
        estimand = (
            f"The change in {mean} for one more unit of {name}, averaged with each person "
            "weighted by the variance of the dose given their covariates"
        )
        varying = (
            "If effects vary, this is a variance-weighted average of them, which counts most those "
            "whose dose the covariates predict least. A curved response gives an average slope."
        )
    assumptions = [
        f"There is {exchangeable(sample)}, and the treatment varies among like rows.",
        "The models of the outcome and of the treatment are both close to the truth.",
    ]
    if sample.sizes.all():
        assumptions.append(
            "The trial and the external controls are exchangeable given the covariates."
        )
    by = {
        role: learner_name(s.learners[role]) if role in s.learners else "regression"
        for role in ("outcome", "treatment")
    }
    fitting = (
        f"The outcome ({by['outcome']}) and the treatment ({by['treatment']}) were predicted from "
        f"the covariates by {prepared.folds(0).max() + 1}-fold cross-fitting"
        + (f", with the median of {s.repeats} repeats." if s.repeats > 1 else ".")
    )
    return Report(
        f"Effect of {name} on {outcome.name}, by double machine learning",
        estimand,
        sample.count,
        {varying: False} | notes,
        prepared,
        assumptions=tuple(assumptions),
        names=(name,),
        method=(
            "We fitted a partially linear model by double machine learning (Chernozhukov et al. "
            "2018), regressing the outcome's residual on the treatment's.",
            fitting,
            *(
                f"The {role} model had the terms {formula.right}."
                for role, formula in formulas.items()
            ),
        ),
    )
