"""Double machine learning for the partially linear model Y = theta A + g(X) + error.

With cross-fitted residuals u = Y - E[Y | X] and v = A - E[A | X],

    theta = sum(w v u) / sum(w v v)

Both models' errors enter only as a product, so the influence v (u - theta v) / sum(w v v) has no
nuisance term (Chernozhukov et al. 2018). Repeats give their median, and add their spread.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import ClassVar

import numpy as np

from ... import marks
from ...design import Formula
from ...errors import CfstatsError, listing, refuse_first, strict
from ...estimators.assumptions import exchangeable
from ...estimators.cells import Estimand
from ...estimators.few_clusters import for_both_arms
from ...estimators.measures import MEASURES
from ...fits.crossfit import CrossFit
from ...fits.learners import NamedLearner
from ...fits.record import record_of
from ...fits.terms import Terms, describe, levels_of
from ...inference.dual import Quantity, column_of
from ...inference.estimates import Estimates
from ...inference.intervals import DIFFERENCE
from ...inference.links import IDENTITY, LOGIT, Link
from ...inference.regression import Block, regress
from ...inference.run import Found, Options, run
from ...inference.stack import Stack
from ...ledger import Ledger, Note
from ...nuisance.passes import REPEATS_ROWS
from ...nuisance.propensity import Nuisances
from ...present.labels import Versus
from ...present.report import POINTS, Report
from ...results import Results
from ...sample.features import COMMON
from ...sample.prepared import Prepared
from ...sample.targets import is_external_control
from ...study import Study
from ..base import StudyModel
from .few_events import NOTE, score_test

INSTEAD = "Use TreatmentEffect on a study with learners=."
WEIGHTED = "If effects vary, this is a variance-weighted average of them, which counts most"
NO_TERM = "The errors have no term for fitting those models, whose own enter only as a product."
NO_VARIATION, LITTLE_VARIATION = 1e-6, 0.05  # shares of the treatment's variance left unexplained


class DoubleML(StudyModel[Results]):
    """The effect of a binary treatment, or of one unit of a dose, by double machine learning.

    It uses the study's learners, folds and repeats. A model with no learner is a cross-fitted
    linear, logistic or Poisson regression. Both models get the covariates of both formulas, unless
    the study has ``augment=False``. When effects vary, the estimand is their average weighted by
    the treatment's conditional variance; for the average effect, or the effect on the treated, use
    `TreatmentEffect` on a study with ``learners=``. It has no bootstrap, and the `seed` of `fit`
    seeds the folds and the learners in place of the study's.

    Parameters
    ----------
    study : Study
        One source, or a trial with external controls.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction + C(smoking)"
    >>> cohort = cf.datasets.coronary().query("randomized == 0")
    >>> cf.DoubleML(cf.Study(cohort, f"died ~ {x}", f"surgery ~ {x}")).fit().params.round(1)
    surgery   -0.1
    dtype: float64
    """

    results_class = Results
    honours = COMMON | {"weights", "learners", "repeats", "dose", "incomplete rows"}
    cures: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(["horizon", "target_means", "offset", "many arms"], INSTEAD),
        "extra_confounders": "Move those terms into the formulas.",
        "trim": "It never divides by a propensity, so remove it.",
        "trial_treatment": "It has one treatment model, so remove it.",
        "missing outcomes": "Remove those rows, impute them, or use TreatmentEffect.",
    }
    no_bootstrap = f"DoubleML: {REPEATS_ROWS}"

    @strict
    def __init__(self, study: Study) -> None:
        prepared = self.accept(study)
        sample, arms = prepared.sample, prepared.sample.arms
        varies = sample.counts.sum(axis=0).all() if sample.dose is None else np.ptp(sample.dose)
        problems = {
            "two sources, unless only the trial's rows are treated. Analyse one source, or leave "
            "trial= out and make the source a covariate.": (
                sample.sizes.all() and not is_external_control(prepared)
            ),
            f"one arm alone: {arms.name!r} never varies. Add the other arm's rows.": not varies,
        }
        refuse_first("DoubleML cannot use", problems)
        self.formulas, self._notes = _choose_formulas(prepared)
        self._notes |= _one_armed(prepared, prepared.terms(self.formulas["treatment"]))
        self.rows = [Estimand({"term": arms.name}, DIFFERENCE, (), None)]
        if sample.dose is None:
            versus, scale = Versus(arms.levels[::-1]), MEASURES["difference"].scale
            labels = {"measure": "difference", "strategy": versus, "estimator": "dml"}
            self.rows = [Estimand(labels, scale(prepared.outcomes[0]), (), None)]

    def estimates(self, options: Options) -> Found:
        if options.seed is not None:
            self.work_on(self.study.replace(seed=options.seed).prepared)
        prepared, sample, outcome = self.prepared, self.prepared.sample, self.prepared.outcomes[0]
        a, link = (1.0 * sample.arm, LOGIT) if sample.dose is None else (sample.dose, IDENTITY)
        spread = np.sqrt(np.cov(a, aweights=sample.weights, ddof=0))
        responses = {"outcome": (outcome.values, outcome.link), "treatment": (a, link)}
        left = np.empty(len(a))  # of the treatment, in the last repeat

        def suspects() -> str:
            blamed = prepared.terms(self.formulas["treatment"]).blame(a)
            return marks.columns(blamed, listing(blamed))

        def statistic(stack: Stack) -> Iterator[tuple[int, Quantity]]:
            u, left[:] = self._residuals(Nuisances(prepared, stack, options), responses)
            u, v = u / spread, left / spread
            _check_variation(stack, v, sample.arms.name, suspects)
            yield 0, stack.ratio(v * u, v * v)

        estimates, ledger = run(
            statistic, 1, sample.sampling, options, repeats=prepared.settings.repeats
        )
        estimates = replace(estimates, sizes=None)
        if sample.dose is None:
            estimates, said = for_both_arms(prepared, estimates, "joint")  # of every row
            ledger |= said
        if (test := score_test(prepared, left, estimates)) is not None:
            estimates = replace(estimates, inversions=[test])
            ledger.step(NOTE)
        return estimates, self._notes | ledger

    def describe(self, estimates: Estimates) -> Report:
        prepared = self.prepared
        s, sample, outcome = prepared.settings, prepared.sample, prepared.outcomes[0]
        name, of = self.scope.treatment, self.scope.outcome
        mean = f"{'risk of' if outcome.binary else 'mean'} {of}"
        if sample.dose is None:
            first, second = (marks.strategy(level) for level in sample.arms.levels[::-1])
            estimand = (
                f"The difference in {mean} between {first} and {second} in the "
                "overlap population: those who could have had either treatment"
            )
            varying = (
                "those whose propensity is near one half. For the average effect, or that on the "
                "treated, use TreatmentEffect."
            )
        else:
            estimand = (
                f"The change in {mean} for one more unit of {name}, averaged with each person "
                "weighted by the variance of the dose given their covariates"
            )
            varying = (
                "those whose dose the covariates predict least. A curved response gives an "
                "average slope."
            )
        assumptions = [
            f"There is {exchangeable(sample)}, and the treatment varies among like {marks.PEOPLE}.",
            "The models of the outcome and of the treatment are both close to the truth.",
        ]
        if sample.sizes.all():
            assumptions.append(
                "The trial and the external controls are exchangeable given the covariates."
            )
        how = f"by {prepared.folds(0).max() + 1}-fold cross-fitting"
        if any(isinstance(own, NamedLearner) and own.has_trees for own in s.learners.values()):
            how += ", or out of bag by a forest's trees"
        fitting = f"The outcome and the treatment were predicted from the covariates {how}" + (
            f", with the median of {s.repeats} repeats." if s.repeats > 1 else "."
        )
        return Report(
            f"Effect of {name} on {of}, by double machine learning",
            estimand + self.scope.among,
            sample.count,
            Ledger([Note(f"{WEIGHTED} {varying}")]),
            assumptions=tuple(assumptions),
            names=(str(sample.arms.name),),
            shares={None: POINTS} if outcome.binary else {},
            words={"estimator": {"dml": "Double machine learning"}},
            design=(
                "We fitted a partially linear model by double machine learning (Chernozhukov et "
                "al. 2018), regressing the outcome's residual on the treatment's.",
                fitting,
            ),
            method=() if s.learners.keys() & self.formulas else (NO_TERM,),
        )

    def _residuals(
        self, nuisances: Nuisances, responses: dict[str, tuple[np.ndarray, Link]]
    ) -> list[np.ndarray]:
        """y - E[y | X] for each response, from models that were fitted on the other folds."""
        prepared, fitted, models = nuisances.prepared, {}, dict[Hashable, CrossFit]()
        features = cache(Terms.features)  # one array, so that two lassos can share their sums
        for role, (y, link) in responses.items():
            terms, rows = prepared.terms(self.formulas[role]), np.ones(len(y), dtype=bool)
            name = self.scope.outcome if role == "outcome" else self.scope.treatment
            of = "dose" if role == "treatment" and link is IDENTITY else role
            learner = prepared.settings.learners.get(role)
            nuisances.record(record_of(of, link, str(name), terms.formula, learner))
            if learner is None:
                fitted[role] = _cross_regress(nuisances, role, terms, y, link)
                continue
            binary = prepared.outcomes[0].binary if role == "outcome" else link is LOGIT
            classes = [0, 1] if binary else None
            models[role, terms, "partialled"] = nuisances.learning(
                role, features(terms), y, rows, classes=classes
            )
        for model, learned in zip(models.values(), nuisances.learned(models), strict=True):
            fitted[model.name] = learned[0, -1]
        return [y - fitted[role] for role, (y, _) in responses.items()]


def _choose_formulas(prepared: Prepared) -> tuple[dict[str, Formula], Ledger]:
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
        notes.note(f"The outcome model leaves out the treatment: {own['outcome'].said()}.")
    if s.trial is not None and prepared.sample.sizes.all():  # the source decides the treatment
        own["treatment"] = s.treatment.plus(s.trial)
        if len(own["treatment"].terms) > len(s.treatment.terms):
            of = marks.instead("trial=", "the model for being in the trial")
            notes.gained("treatment model", f"the terms of {of}: {s.trial.said()}")
    if s.augment:
        both = {role: f.plus(own["outcome"]).plus(own["treatment"]) for role, f in own.items()}
        for role in own:
            if len(both[role].terms) > len(own[role].terms):
                notes.gained(f"{role} model", f"the other's terms: {both[role].said()}")
                own[role] = both[role]
    return own, notes


def _one_armed(prepared: Prepared, terms: Terms) -> Ledger:
    """A warning for each category with levels that one arm lacks."""
    sample, notes = prepared.sample, Ledger()
    for name, values in terms.categories.items() if sample.dose is None else ():
        for arm in (0, 1):
            if (lacking := ~values.isin(values[sample.arm == arm].unique())).any():
                notes.warn(
                    f"None of the {marks.people(int(lacking.sum()))} with "
                    f"{levels_of(name, values[lacking].unique())} has "
                    f"{sample.arms.said(arm)}, so the estimate says nothing of the effect there."
                )
    return notes


def _cross_regress(
    nuisances: Nuisances, role: str, terms: Terms, y: np.ndarray, link: Link
) -> np.ndarray:
    folds, weights = nuisances.prepared.folds(nuisances.stack.repeat), nuisances.stack.weights
    fitted, unlike = np.empty(len(y)), np.zeros(len(y), dtype=bool)
    suspects = listing(terms.blame(y))
    for fold in range(folds.max() + 1):
        held = folds == fold
        failure = (
            f"Outside fold {fold + 1}, the {role} model did not converge, as when {suspects} "
            f"predicts the {role} exactly. Use fewer terms."
        )
        fit = regress(
            Stack(weights * ~held), link, Block(terms.matrix, y), key=role, failure=failure
        )
        fitted[held] = link.inverse(column_of(fit.linear(terms.matrix)))[held]
        if (unsupported := fit.unsupported(terms.matrix)) is not None:
            unlike |= unsupported[0] & held
    if unlike.any():
        nuisances.stack.ledger.warn(
            f"The {role} model predicts {marks.people(int(unlike.sum()))} "
            f"{describe([terms], unlike, ~unlike)} from folds that have none like them, so it "
            "cannot adjust for that. Merge rare levels, or use fewer terms."
        )
    return fitted


def _check_variation(
    stack: Stack, residual: np.ndarray, name: Hashable, suspects: Callable[[], str]
) -> None:
    share = np.average(residual**2, weights=stack.weights[0])
    if share >= LITTLE_VARIATION:
        return
    stack.refuse(
        not share > NO_VARIATION,
        f"The covariates predict {name!r} exactly, so nothing is left to show its effect. Remove "
        f"the terms that determine it, such as {suspects()}.",
    )
    stack.ledger.warn(
        f"The covariates explain over {1 - LITTLE_VARIATION:.0%} of the variance of "
        f"{marks.variable(name, repr(name))}, "
        "so the estimate rests on little overlap and on the models' small errors. The "
        f"strongest: {suspects()}."
    )
