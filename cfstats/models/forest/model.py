"""The causal forest. With e(X) = P(A = 1 | X) and m(X) = E[Y | X] fitted out of sample,

    Y - m(X) = tau(X) (A - e(X)) + noise

so the effect tau(x) is the slope of the centred outcome on the centred treatment, among the rows
that the forest weights as being like x (trees.py). The arms' means mu_a = m + (a - e) tau then
give doubly robust scores (scores.py), and so the average effect. Each row's own effect is
corrected for the trees' smoothing (correction.py).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ... import marks
from ...data.frames import check_column
from ...data.records import Reason
from ...design import Formula
from ...errors import (
    CfstatsError,
    as_list,
    check_count,
    check_option,
    check_product,
    strict,
)
from ...estimators.assumptions import exchangeable
from ...estimators.cells import Estimand
from ...estimators.measures import MEASURES
from ...inference.estimates import Estimates
from ...inference.run import Found, Options
from ...ledger import Ledger, Note
from ...present.report import POINTS, Report
from ...sample.effective import rarer_events
from ...sample.features import COMMON
from ...sample.prepared import Prepared
from ...sample.sample import COHORT, SOURCE_NAMES, TRIAL
from ...sample.targets import ANALYSES, Target, as_asked, find_target, is_external_control, obstacle
from ...study import Study
from ..base import StudyModel
from .correction import Correction
from .features import Features
from .fitting import Fitting, out_of_bag
from .results import CausalForestResults
from .scores import Scores

if TYPE_CHECKING:
    from .trees import Forest

OWN = ("trial", "observational")  # the analyses that describe the source that they use
TRIMMED = (
    "In the doubly robust scores, probabilities of treatment were bounded to between {:g} and {:g}."
)


class CausalForest(StudyModel[CausalForestResults]):
    """How the effect of a two-armed treatment varies with covariates, by honest random forests.

    It has no bootstrap. A `seed` or `n_jobs` that is given to `fit` takes the place of its own.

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

    results_class = CausalForestResults
    forest: Forest
    effects: np.ndarray
    scores: Scores
    honours = COMMON | {"trial_treatment", "extra_confounders", "weights", "horizon", "cause"}
    honours |= {"learners", "trim", "missing outcomes", "incomplete rows"}
    cures: ClassVar[Mapping[str, str]] = {
        "dose": "It compares two arms. Use DoubleML, or cut it in two.",
        "many arms": "It compares two arms, so keep the rows of two of them.",
        "many horizons": "Choose one with study.replace(horizon=...).",
        "offset": "Make the rate itself the outcome, or use TailoredModel.",
        "target_means": "It describes its own rows. Use study.replace(target_means=None).",
        "repeats": "It takes one set of cross-fitted predictions. Use study.replace(repeats=1).",
    }
    no_bootstrap = "a CausalForest, whose trees must not meet a row twice. Leave cov_type out."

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
        self.whole = whole = as_asked(self.accept(study), analysis, target)
        self.n_trees = check_count("n_trees", n_trees, least=2)
        self.min_leaf = check_count("min_leaf", min_leaf)
        self.options = Options(seed=whole.settings.seed if seed is None else seed, n_jobs=n_jobs)
        self.analysis, self.source = _one_source(whole, analysis)
        self.formulas = self._formulas(modifiers)
        named = self.formulas.get("modifiers")
        prepared = self.work_on(self.source.requiring(named.columns if named else ()))
        check_product(n_trees=self.n_trees, rows=prepared.sample.count)
        self.target = self.own_target(target)
        self.covariates = Features(self.formulas.values(), prepared)
        self.modifiers = Features([named], prepared) if named else self.covariates
        if not self.modifiers.variables:
            raise CfstatsError(
                "A CausalForest needs a covariate for the effect to vary with. Name some in the "
                "study's formulas or in modifiers=."
            )
        labels = {"measure": "difference", "analysis": self.analysis, "estimator": "dr"}
        self.rows = [Estimand(labels, MEASURES["difference"].scale(prepared.outcomes[0]), (), None)]

    @property
    def events(self) -> list[float]:
        """In each arm, the rows with a 0/1 outcome's rarer value. Other outcomes have no limit."""
        outcome, arm = self.prepared.outcomes[0], self.prepared.sample.arm
        if not outcome.binary:
            return [np.inf, np.inf]
        return [rarer_events(outcome, outcome.seen & (arm == level)) for level in (0, 1)]

    def _formulas(self, modifiers: str | Sequence[str] | None) -> dict[str, Formula]:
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

    def own_target(self, name: str | None) -> Target:
        """The population that `name` means in the whole study, if the forest has its rows."""
        prepared, analysis = self.prepared, self.analysis
        target = find_target(prepared if name is None else self.whole, name)
        if target.sources != ANALYSES[analysis]:
            raise CfstatsError(
                f"target={name!r} is {target.words}, but this CausalForest has only the rows "
                f"of {SOURCE_NAMES[ANALYSES[analysis][0]]}. Leave target= out to describe those."
            )
        if problem := obstacle(prepared, analysis, target, {0, 1}):
            raise CfstatsError(problem)
        return target

    def results(self, options: Options) -> CausalForestResults:
        seed = (self.options.seed or 0) if options.seed is None else options.seed
        n_jobs = self.options.n_jobs if options.n_jobs is None else options.n_jobs
        return super().results(replace(options, seed=seed, n_jobs=n_jobs))

    def estimates(self, options: Options) -> Found:
        """Grow the forests, which this copy of the model keeps, and average their scores."""
        fitting = Fitting(self, options)
        arm, y = self.prepared.sample.arm, fitting.outcome

        e = fitting.propensity()
        if mu := fitting.learned_means():
            m = (1 - e) * mu[0] + e * mu[1]
        else:
            m = fitting.regression("outcome", y, fitting.weights)
        x, seed = self.modifiers.x, fitting.seeds["effect"]
        self.forest = forest = fitting.grow(x, y - m, arm - e, arm, seed=seed, n_trees=self.n_trees)
        self.effects = tau = out_of_bag(forest)
        mu = mu or [m - e * tau, m + (1 - e) * tau]
        for level in np.flatnonzero(np.equal(self.events, 0)):  # an outcome that never varies
            mu[level] = np.full(len(y), y[self.prepared.outcomes[0].seen & (arm == level)].max())

        self.scores = Scores(self.prepared, self.analysis, self.covariates, y, e, m, mu)
        self.correction = Correction(self, fitting.weights)
        self.options, self.grown = options, fitting.ledger
        return self.scores.averages(self.target, [1.0], options)

    @property
    def known(self) -> Ledger:
        return super().known | Ledger([Note(str(self.source.sample.exclusions))])  # as was asked

    @property
    def effect(self) -> str:
        """What the forest predicts, in words."""
        outcome, arms = self.prepared.outcomes[0], self.prepared.sample.arms
        when = "" if outcome.horizon is None else f" by {marks.time(outcome.horizon)}"
        return (
            f"difference in {'the risk of' if outcome.binary else 'mean'} {self.scope.outcome}"
            f"{when}, {arms.said(1)} versus {arms.said(0)}"
        )

    def describe(self, estimates: Estimates) -> Report:
        return self.report(f"The doubly robust average {self.effect}, in {self.target.words}")

    def report(self, estimand: str) -> Report:
        """The words for anything that is estimated from the forest."""
        prepared, names = self.prepared, list(dict.fromkeys(self.modifiers.variables))
        variables, read = marks.variables(names, ", ".join(names)), self.covariates.columns
        adjusted = marks.terms(([name] for name in read), ", ".join(map(str, read)), adjusted=True)
        trim = prepared.settings.trim
        return Report(
            f"Causal forest: effect of {self.scope.treatment} on {self.scope.outcome}",
            estimand + self.scope.among,
            prepared.sample.count,
            self.grown | self._cautions(),
            assumptions=(
                "There is no confounding, as randomization would ensure."
                if self.analysis == "trial"
                else f"There is {exchangeable(self.whole.sample)}, and every {marks.PERSON} has "
                "a chance of each arm.",
            ),
            design=(
                f"We grew a causal forest (Athey, Tibshirani and Wager 2019) of "
                f"{2 * len(self.forest.bags):,} honest trees on the centred outcome and treatment "
                f"(least leaf size {self.min_leaf}, seed {self.options.seed}), splitting on "
                f"{variables}.",
                f"We adjusted for {adjusted}.",
                "Each person's predicted effect was corrected for the trees' smoothing, by a "
                "shrunken regression of the centred outcome on the centred treatment times the "
                "modifiers and the trees' prediction.",
            ),
            method=() if trim is None else (TRIMMED.format(*trim),),
            question=estimand,
            shares={None: POINTS} if prepared.outcomes[0].binary else {},
        )

    def _cautions(self) -> Ledger:
        notes = Ledger()
        if np.mean([len(tree.nodes) == 1 for bag in self.forest.bags for tree in bag.trees]) > 0.5:
            notes.warn(
                "Most trees have no split, so the forest can show little variation in the effect. "
                f"A split needs {2 * self.min_leaf} rows of each arm in a quarter of the data, "
                "and a modifier that varies. Lower min_leaf, or use more rows."
            )
        sample = self.prepared.sample
        if sample.exclusions and not self.study.prepared.sample.excluded:
            asked_for = self.prepared is self.source
            notes.add(Note(sample.exclusions, warning=not asked_for))
        if set(self.covariates.columns) - set(self.modifiers.columns):
            notes.note(
                "Each prediction averages over the covariates that are not modifiers, and gives "
                "most weight to those whose treatment was least predictable."
            )
        return notes


def _one_source(prepared: Prepared, analysis: str | None) -> tuple[str, Prepared]:
    """The analysis, and the study less the rows of the other source."""
    sample = prepared.sample
    if analysis is None and not sample.sizes.all():
        analysis = "observational" if sample.sizes[COHORT] else "trial"
    if is_external_control(prepared) and not prepared.recorded[TRIAL].all():
        raise CfstatsError(
            "A CausalForest is grown on one source, and neither of these has both arms of "
            f"{sample.arms.name!r}. To compare the trial with its external controls, use "
            'study.replace(trial=None) and target="treated", with the trial formula\'s terms in '
            "the treatment formula."
        )
    if analysis is None or check_option("analysis", analysis, ANALYSES) in ("transport", "joint"):
        able = [f'analysis="{n}"' for n in OWN if prepared.recorded[ANALYSES[n][0]].all()]
        cure = f"Name {' or '.join(able)}." if able else "Neither has outcomes in both arms."
        raise CfstatsError(
            f"A CausalForest is grown on one source and describes it. {cure} To transport "
            "effects, use TailoredModel with versus=."
        )
    source = TRIAL if analysis == "trial" else COHORT
    if problem := obstacle(prepared, analysis, Target("all", "its own rows", (source,)), {0, 1}):
        raise CfstatsError(problem)
    cluster = sample.units.cluster
    for arm in (0, 1):
        if cluster is not None and not np.ptp(cluster[sample.among((source,), (arm,))]):
            raise CfstatsError(
                f"A CausalForest predicts each cluster from the others, and the rows with "
                f"{sample.arms.label(arm)} lie in 1 cluster of {prepared.settings.cluster!r}. Use "
                "TreatmentEffect."
            )
    other = Reason(f"in {SOURCE_NAMES[1 - source]}")
    return analysis, prepared.without({other: sample.source != source})
