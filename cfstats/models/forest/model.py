"""The causal forest. With e(X) = P(A = 1 | X) and m(X) = E[Y | X] fitted out of sample,

    Y - m(X) = tau(X) (A - e(X)) + noise

so the effect tau(x) is the slope of the centred outcome on the centred treatment, among the rows
that the forest weights as being like x (trees.py). The arms' means mu_a = m + (a - e) tau then
give doubly robust scores (scores.py), and so the average effect. Each row's own effect is
corrected for the trees' smoothing (correction.py).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...data.frames import check_column
from ...design import Formula
from ...errors import CfstatsError, as_list, check_count, check_product, require, strict
from ...inference.inversions import FEW
from ...inference.options import Options
from ...sample.effective import rarer_events
from ...sample.targets import as_asked
from ...study import Study
from ...study.study import check_study
from .correction import Correction
from .features import Features
from .fitting import Fitting, out_of_bag
from .results import CausalForestResults
from .scope import check_supported, one_source, own_target
from .scores import Scores


class CausalForest:
    """How the effect of a two-armed treatment varies with covariates, by honest random forests.

    Parameters
    ----------
    study : Study
        The outcome and the treatment are centred by the study's `learners`, or else by
        regression forests on all the covariates of its formulas.
    modifiers : str or list of str, optional
        What the effect may vary with: terms such as ``"age + C(stage)"``, or a list of columns.
        By default, every covariate of the outcome and treatment formulas.
    n_trees : int, default 2000
        Trees in the causal forest. Each regression forest has a quarter as many, and at least 50.
    min_leaf : int, default 5
        The fewest rows of each arm in a leaf, among those that choose the splits.
    target : {"all", "treated", "untreated", "overlap"}, optional
        Whom `params` averages over. By default, every row.
    analysis : {"observational", "trial"}, optional
        Which source to use. It must be named when the study has both.
    seed : int, optional
        By default the study's, or else 0. One seed gives one forest on any number of threads.
    n_jobs : int, optional
        Threads. By default, every core.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction + C(smoking)"
    >>> study = cf.Study(cf.datasets.coronary(), f"died ~ {x}", f"surgery ~ {x}")
    >>> forest = cf.CausalForest(study, n_trees=200, seed=1).fit()
    >>> forest.get_prediction().summary_frame().shape
    (1686, 4)
    """

    @strict
    def __init__(
        self,
        study: Study,
        *,
        modifiers: str | Sequence[str] | None = None,
        n_trees: int = 2000,
        min_leaf: int = 5,
        target: str | None = None,
        analysis: str | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.study = study
        self.whole = whole = as_asked(check_study(study, "CausalForest"), analysis, target)
        require("numba", "ml")
        check_supported(whole)
        self.n_trees = check_count("n_trees", n_trees, least=2)
        self.min_leaf = check_count("min_leaf", min_leaf)
        self.options = Options(seed=whole.settings.seed if seed is None else seed, n_jobs=n_jobs)
        self.analysis, self.source = one_source(whole, analysis)
        self.formulas = self._formulas(modifiers)
        named = self.formulas.get("modifiers")
        self.prepared = prepared = self.source.requiring(named.columns if named else ())
        check_product(n_trees=self.n_trees, rows=prepared.sample.count)
        self.target = own_target(whole, prepared, self.analysis, target)
        self.covariates = Features(self.formulas.values(), prepared)
        self.modifiers = Features([named], prepared) if named else self.covariates
        if not self.modifiers.variables:
            raise CfstatsError(
                "A CausalForest needs a covariate for the effect to vary with. Name some in the "
                "study's formulas or in modifiers=."
            )

    @property
    def events(self) -> list[float]:
        """In each arm, the rows with a 0/1 outcome's rarer value. Other outcomes have no limit."""
        outcome, arm = self.prepared.outcomes[0], self.prepared.sample.arm
        if not outcome.binary:
            return [np.inf, np.inf]
        return [rarer_events(outcome, outcome.seen & (arm == level)) for level in (0, 1)]

    def _formulas(self, modifiers: Any) -> dict[str, Formula]:
        settings, frame = self.source.settings, self.source.sample.data
        formulas = {"outcome": settings.outcome, "treatment": settings.treatment}
        if self.analysis == "trial" and isinstance(settings.trial_treatment, Formula):
            formulas["treatment"] = settings.trial_treatment
        if self.analysis == "observational" and settings.extra_confounders is not None:
            formulas = {role: f.plus(settings.extra_confounders) for role, f in formulas.items()}
        if modifiers is None:
            return formulas
        if isinstance(modifiers, str):
            named = Formula(modifiers, self.source.whole, "modifiers")
        else:
            names = [check_column(frame, name, "modifiers") for name in as_list(modifiers)]
            named = Formula.of_columns(names)
        if named.left:
            raise CfstatsError(f"modifiers={modifiers!r} takes no left side. Give only the terms.")
        settings.check_covariates(named.columns, "modifiers=")
        return formulas | {"modifiers": named}

    @strict
    def fit(
        self,
        cov_type: str = "corrected",
        *,
        n_boot: int = 500,
        seed: int | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> CausalForestResults:
        """Grow the forests, and estimate the average effect.

        Parameters
        ----------
        cov_type : {"corrected", "HC0", "HC3"}
            For averages and projections of the doubly robust scores.
        n_boot : int
            Accepted as by every model. The bootstrap is not valid for a forest, and is refused.
        seed, n_jobs : int, optional
            In place of the model's own.
        progress : bool, optional
            As in `TreatmentEffect.fit`.

        Returns
        -------
        CausalForestResults
        """
        seed = (self.options.seed or 0) if seed is None else seed
        n_jobs = self.options.n_jobs if n_jobs is None else n_jobs
        options = Options(cov_type, n_boot, seed, n_jobs, progress)
        if cov_type == "bootstrap":
            raise CfstatsError(
                'cov_type="bootstrap" is not valid for a CausalForest: a resample repeats rows, so '
                "its trees would not be honest. Leave cov_type out."
            )
        fitting = Fitting(self, options)
        arm, y = self.prepared.sample.arm, self.prepared.outcomes[0].values

        e = fitting.propensity()
        if mu := fitting.learned_means():
            m = (1 - e) * mu[0] + e * mu[1]
        else:
            m = fitting.regression("outcome", y, fitting.weights)
        forest = fitting.grow("effect", self.modifiers.x, y - m, a=arm - e, arm=arm)
        tau = out_of_bag(forest)
        mu = mu or [m - e * tau, m + (1 - e) * tau]
        for level in np.flatnonzero(np.equal(self.events, 0)):  # an outcome that never varies
            mu[level] = np.full(len(y), y[self.prepared.outcomes[0].seen & (arm == level)].max())

        scores = Scores(self.prepared, self.analysis, self.covariates, e, m, mu)
        x, units = self.modifiers.x, self.prepared.sample.units
        risk = np.average(y, weights=fitting.weights)
        unseen = np.where(np.less(self.events, FEW), risk * (1 - risk), 0)[arm]
        correction = Correction(
            x, forest.importance(), tau, arm - e, y - m, unseen, arm, fitting.weights, units
        )
        results = CausalForestResults(
            self, forest, tau, correction, scores, options, fitting.stack.notes
        )
        asked_for = {str(self.source.sample.exclusions): True}  # leaving out the other source
        return results.announce(self.study.prepared.notes | asked_for)
