"""Double machine learning for the partially linear model Y = theta A + g(X) + error.

With cross-fitted residuals u = Y - E[Y | X] and v = A - E[A | X],

    theta = sum(w v u) / sum(w v v)

Both models' errors enter only as a product, so the influence v (u - theta v) / sum(w v v) has no
nuisance term (Chernozhukov et al. 2018). Repeats give their median, and add their spread.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...errors import CfstatsError, listing, plural, strict
from ...estimators.few_clusters import for_both_arms
from ...fits.terms import Terms, describe
from ...inference.dual import value_of
from ...inference.estimates import Estimates, Method
from ...inference.influence import LEVERAGE, Sandwich, influence_of
from ...inference.intervals import DIFFERENCE, RISK_DIFFERENCE
from ...inference.links import IDENTITY, LOGIT, Link
from ...inference.options import Options
from ...inference.regression import Block, regress
from ...inference.stack import Stack
from ...nuisance.propensity import Nuisances
from ...results import Results
from ...study import Study
from ...study.study import check_study
from .few_events import NOTE, score_test
from .scope import check_features, choose_formulas, one_armed
from .wording import report

NO_VARIATION, LITTLE_VARIATION = 1e-6, 0.05  # shares of the treatment's variance left unexplained


def partial_out(stack: Stack, u: np.ndarray, v: np.ndarray, method: Method) -> Estimates:
    """Regress the outcome's residual `u` on the treatment's, `v`."""
    assert stack.sandwich is not None
    theta, units = stack.ratio(v * u, v * v), stack.sandwich.units
    influence = influence_of(theta, units.count)[None]
    return Estimates.from_influence(np.ravel(value_of(theta)), influence, units, method)


class DoubleML:
    """The effect of a binary treatment, or of one unit of a dose, by double machine learning.

    It uses the study's learners, folds and repeats. A model with no learner is a cross-fitted
    linear, logistic or Poisson regression. Both models get the covariates of both formulas, unless
    the study has ``augment=False``. When effects vary, the estimand is their average weighted by
    the treatment's conditional variance; for the average effect, or the effect on the treated, use
    `TreatmentEffect` on a study with ``learners=``.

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

    @strict
    def __init__(self, study: Study) -> None:
        self.study, prepared = study, check_study(study, "DoubleML")
        check_features(prepared)
        self.formulas, self._notes = choose_formulas(prepared)
        self._notes |= one_armed(prepared, prepared.terms(self.formulas["treatment"]))

    @strict
    def fit(
        self,
        cov_type: str = "corrected",
        *,
        n_boot: int = 500,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Results:
        """Estimate the effect.

        Parameters
        ----------
        cov_type : {"corrected", "HC0", "HC3"}
            The correction for each row's leverage in the last regression. The bootstrap is
            refused, and with it goes any use of `n_boot`.
        seed : int, optional
            Seeds the folds and the learners, in place of the study's seed.
        n_jobs, progress
            For the learners' folds, as in `TreatmentEffect.fit`.

        Returns
        -------
        Results
        """
        if Options(cov_type, n_boot, seed, n_jobs, progress).cov_type == "bootstrap":
            raise CfstatsError(
                'cov_type="bootstrap" is not valid for DoubleML: a resample repeats rows across '
                "folds. Leave cov_type out, for errors from the influence function."
            )
        prepared = (self.study if seed is None else self.study.replace(seed=seed)).prepared
        sample, outcome = prepared.sample, prepared.outcomes[0]
        a, link = (1.0 * sample.arm, LOGIT) if sample.dose is None else (sample.dose, IDENTITY)
        stack = Stack(
            sample.weights[None], Sandwich(sample.units, sample.weights, LEVERAGE[cov_type])
        )
        spread, repeats = np.sqrt(np.cov(a, aweights=sample.weights, ddof=0)), []
        suspects = listing(prepared.terms(self.formulas["treatment"]).blame(a))
        responses = {"outcome": (outcome.values, outcome.link), "treatment": (a, link)}
        for repeat in range(prepared.settings.repeats):
            nuisances = Nuisances(prepared, stack, repeat, n_jobs, progress)
            u, v = self._residuals(nuisances, responses)
            _check_variation(stack, v / spread, sample.arms.name, suspects)
            repeats.append(
                partial_out(stack, u / spread, v / spread, Method(cov_type, sample.token))
            )
        estimates = Estimates.over_repeats(repeats)
        if sample.dose is None:
            estimates, said = for_both_arms(prepared, estimates, "joint")  # of every row
            stack.notes.update(said)
        if (test := score_test(prepared, v, estimates)) is not None:
            estimates = replace(estimates, inversions=[test])
            stack.note(NOTE)
        words = report(prepared, self.formulas, prepared.notes | self._notes | stack.notes)
        labels, scale = [{"term": sample.arms.name}], DIFFERENCE
        if sample.dose is None:
            strategy = f"{sample.arms.levels[1]} vs {sample.arms.levels[0]}"
            labels = [{"measure": "difference", "strategy": strategy, "estimator": "dml"}]
            scale = RISK_DIFFERENCE if outcome.binary else DIFFERENCE
        results = Results(estimates, labels, [scale], words, self)
        return results.announce(self.study.prepared.notes)

    def _residuals(
        self, nuisances: Nuisances, responses: dict[str, tuple[np.ndarray, Link]]
    ) -> list[np.ndarray]:
        """y - E[y | X] for each response, from models that were fitted on the other folds."""
        prepared, fitted, models = nuisances.prepared, {}, {}
        for role, (y, link) in responses.items():
            terms, rows = prepared.terms(self.formulas[role]), np.ones(len(y), dtype=bool)
            if role not in prepared.settings.learners:
                fitted[role] = _cross_regress(nuisances, role, terms, y, link)
                continue
            binary = prepared.outcomes[0].binary if role == "outcome" else link is LOGIT
            classes = [0, 1] if binary else None
            models[role, terms, "partialled"] = nuisances.learning(
                role, terms.raw().T, y, rows, classes=classes
            )
        for (role, *_), learned in zip(models, nuisances.learned(models), strict=True):
            fitted[role] = learned[0, -1]
        return [y - fitted[role] for role, (y, _) in responses.items()]


def _cross_regress(
    nuisances: Nuisances, role: str, terms: Terms, y: np.ndarray, link: Link
) -> np.ndarray:
    folds, weights = nuisances.prepared.folds(nuisances.repeat), nuisances.stack.weights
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
        fitted[held] = link.inverse(fit.linear(terms.matrix))[0, held]
        if (unsupported := fit.unsupported(terms.matrix)) is not None:
            unlike |= unsupported[0] & held
    if unlike.any():
        nuisances.stack.warn(
            f"The {role} model predicts {plural(int(unlike.sum()), 'row')} "
            f"{describe([terms], unlike, ~unlike)} from folds that have none like them, so it "
            "cannot adjust for that. Merge rare levels, or use fewer terms."
        )
    return fitted


def _check_variation(stack: Stack, residual: np.ndarray, name: str, suspects: str) -> None:
    share = np.average(residual**2, weights=stack.weights[0])
    stack.refuse(
        not share > NO_VARIATION,
        f"The covariates predict {name!r} exactly, so nothing is left to show its effect. Remove "
        f"the terms that determine it, such as {suspects}.",
    )
    if share < LITTLE_VARIATION:
        stack.warn(
            f"The covariates explain over {1 - LITTLE_VARIATION:.0%} of the variance of {name!r}, "
            "so the estimate rests on little overlap and on the models' small errors. The "
            f"strongest: {suspects}."
        )
