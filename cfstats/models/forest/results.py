"""What a fitted causal forest answers: effects for each row, and summaries of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...data.frames import freeze, missing_rows
from ...data.rows import complete_rows
from ...design import Formula
from ...errors import CfstatsError, check_count, listing, plural, strict, warn
from ...estimators.assumptions import exchangeable
from ...estimators.few_clusters import for_both_arms
from ...fits.terms import Terms
from ...inference.intervals import DIFFERENCE, RISK_DIFFERENCE
from ...inference.links import IDENTITY
from ...inference.options import Options
from ...ledger import Step
from ...nuisance.propensity import Nuisances
from ...results import Report, Results
from ...results.regression import Predictions
from ...sample.targets import Target
from . import heterogeneity, plots
from .correction import Correction
from .fitting import Fitting
from .heterogeneity import CalibrationResults, QuantileResults
from .scope import own_target
from .scores import Scores
from .trees import Forest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import CausalForest

LEAST_EVENTS = 5


@dataclass(frozen=True)
class BoundedPredictions(Predictions):
    """Predictions whose limits stay within the values that an effect can take."""

    bounds: tuple[float, float]

    def frame_at(self, critical: Any) -> pd.DataFrame:
        frame = super().frame_at(critical)
        return frame.assign(**{end: frame[end].clip(*self.bounds) for end in ("lower", "upper")})


class CausalForestResults(Results):
    """A fitted causal forest. `params` is the doubly robust average effect in its target.

    Attributes
    ----------
    effects : ndarray
        The trees' own out-of-bag effects, before the correction that `predict` makes.

    Examples
    --------
    >>> import cfstats as cf
    >>> x = "age + ejection_fraction + C(smoking)"
    >>> study = cf.Study(cf.datasets.coronary(), f"died ~ {x}", f"surgery ~ {x}")
    >>> forest = cf.CausalForest(study, n_trees=200).fit()
    >>> len(forest.params), len(forest.predict())
    (1, 1686)
    """

    def __init__(
        self,
        model: CausalForest,
        forest: Forest,
        effects: np.ndarray,
        correction: Correction,
        scores: Scores,
        options: Options,
        notes: Mapping[str, bool],
    ) -> None:
        self.model, self.forest, self.effects = model, forest, effects
        self.correction, self.scores, self.options = correction, scores, options
        outcome, arms = model.prepared.outcomes[0], model.prepared.sample.arms
        self._scale = RISK_DIFFERENCE if outcome.binary else DIFFERENCE
        when = "" if outcome.horizon is None else f" by time {outcome.horizon:g}"
        self._effect = (
            f"difference in {'the risk of' if outcome.binary else 'mean'} {outcome.name}{when}, "
            f"{arms.label(1)} versus {arms.label(0)}"
        )
        variables = ", ".join(dict.fromkeys(model.modifiers.variables))
        self._report = Report(
            f"Causal forest: effect of {arms.name} on {outcome.name}",
            "",
            model.prepared.sample.count,
            dict(notes) | self._cautions(),
            model.prepared,
            assumptions=(
                "There is no confounding, as randomization would ensure."
                if model.analysis == "trial"
                else f"There is {exchangeable(model.whole.sample)}, and every row has a chance of "
                "each arm.",
            ),
            method=(
                f"We grew a causal forest (Athey, Tibshirani and Wager 2019) of "
                f"{2 * len(forest.bags):,} honest trees on the centred outcome and treatment "
                f"(min_leaf={model.min_leaf}, seed={options.seed}), splitting on {variables}.",
                f"We adjusted for {', '.join(map(str, model.covariates.columns))}.",
                "Each person's predicted effect was corrected for the trees' smoothing, by a "
                "shrunken regression of the centred outcome on the centred treatment times the "
                "modifiers and the trees' prediction.",
                *(note for note in notes if not isinstance(note, Step)),
            ),
        )
        super().__init__(*self._average(model.target))

    def _cautions(self) -> dict[str, bool]:
        model, notes = self.model, {}
        if np.mean([len(tree.nodes) == 1 for bag in self.forest.bags for tree in bag.trees]) > 0.5:
            notes[
                "Most trees have no split, so the forest can show little variation in the effect. "
                f"A split needs {2 * model.min_leaf} rows of each arm in a quarter of the data, "
                "and a modifier that varies. Lower min_leaf, or use more rows."
            ] = True
        sample = model.prepared.sample
        if sample.exclusions and not model.study.prepared.sample.excluded:
            notes[sample.exclusions] = model.prepared is not model.source  # else it was asked for
        if set(model.covariates.columns) - set(model.modifiers.columns):
            notes[
                "Each prediction averages over the covariates that are not modifiers, and gives "
                "most weight to rows whose treatment was least predictable."
            ] = False
        return notes

    def _estimate(
        self, statistic: Callable[[Nuisances], Any], count: int, estimand: str, *notes: str
    ) -> tuple[Any, Report]:
        """Coefficients of the effect, whose errors need some events in each arm."""
        for arm, events in enumerate(self.model.events):
            if events < LEAST_EVENTS:
                raise CfstatsError(
                    f"The rarer value of {self.model.prepared.outcomes[0].name!r} occurs in "
                    f"{plural(int(events), 'row')} with "
                    f"{self.model.prepared.sample.arms.label(arm)}, too few to say how the effect "
                    "varies. Report the average effect."
                )
        estimates, found = self.scores.estimate(statistic, count, self.options)
        estimates, said = for_both_arms(self.model.prepared, estimates, self.model.analysis)
        return estimates, self._reporting(estimand, found | said, *notes)

    def _reporting(self, estimand: str, found: dict[str, bool], *notes: str) -> Report:
        found = found | self._report.notes | dict.fromkeys(notes, False)
        return replace(self._report, estimand=estimand, notes=found, question=estimand)

    def _average(self, target: Target) -> tuple[Any, ...]:
        words = f"Doubly robust average {self._effect}, in {target.words}."
        estimates, found = self.scores.averages(target, [1.0], self.options)
        report = self._reporting(words, found)
        labels = {"measure": "difference", "analysis": self.model.analysis, "estimator": "dr"}
        return estimates, [labels], [self._scale], report, self.model

    @strict
    def average_effect(self, target: str | None = None) -> Results:
        """The average effect in another population, from the same forest.

        Parameters
        ----------
        target : {"all", "treated", "untreated", "overlap"}, optional
            By default, every row.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> forest = cf.CausalForest(study, n_trees=100).fit()
        >>> len(forest.average_effect("treated").params)
        1
        """
        model = self.model
        found = own_target(model.whole, model.prepared, model.analysis, target)
        return Results(*self._average(found)).announce(self.report.notes)

    @strict
    def predict(self, data: Any = None) -> pd.Series:
        """The conditional effect for each row, which is NaN where one of its modifiers is missing.

        It is the trees' estimate, corrected for their pull towards the average.

        Parameters
        ----------
        data : DataFrame, optional
            New rows. By default the study's rows, each predicted out of bag: by the trees that
            drew neither it nor its cluster.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> forest = cf.CausalForest(study, n_trees=100).fit()
        >>> len(forest.predict(study.data.head(3)))
        3
        """
        index, (effects, _) = self._on(
            data, lambda x: [self.effects if x is None else self.forest.predict(x)]
        )
        return pd.Series(effects, index)

    @strict
    def get_prediction(self, data: Any = None) -> Predictions:
        """Conditional effects with pointwise errors. See `predict`.

        The errors are those of the trees, from their little bags, and of the correction. Coverage
        holds on average over people, and is lower beside a sharp step or at an extreme. A new
        row far outside the study's range of a modifier gets no error or interval.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> forest = cf.CausalForest(study, n_trees=100).fit()
        >>> forest.get_prediction().summary_frame().columns.tolist()
        ['estimate', 'se', 'lower', 'upper']
        """
        index, (effects, variances) = self._on(data, self.forest.predict_with_variance)
        given = self.estimates.given_dof  # where an arm lies in few clusters
        dof = self.estimates.method.dof if given is None else given[0]
        errors = np.sqrt(variances)
        return BoundedPredictions(effects, errors, IDENTITY, dof, index, self._scale.bounds)

    def _on(
        self, data: Any, trees: Callable[[np.ndarray | None], Sequence[np.ndarray]]
    ) -> tuple[pd.Index, np.ndarray]:
        """The index of the rows, and their corrected effects and variances."""

        def predict(x: np.ndarray | None) -> np.ndarray:
            effects, variances = self.correction.apply(x, *trees(x))
            return np.array([np.clip(effects, *self._scale.bounds), variances])

        if data is None:
            return self.model.prepared.sample.frame.index, predict(None)
        frame, features = freeze(data), self.model.modifiers
        rows = np.flatnonzero(complete_rows(frame, features.columns))
        values = np.full((2, len(frame)), np.nan)
        if len(rows):
            x = features.on(frame.iloc[rows])
            values[:, rows], (far, names) = predict(x), features.beyond(x)
            values[1, rows[far]] = np.nan
            if names:
                warn(
                    f"In {plural(int(far.sum()), 'row')}, {listing(names)} is far outside the "
                    "range that the forest was grown on. A forest cannot extrapolate, so such a "
                    "row has the effect at the edge of that range, and no interval."
                )
        return frame.index, values

    def importance(self) -> pd.Series:
        """Each variable's share of the splits near the root, largest first.

        Splits at depths 1 to 4 count, weighted by 1 / depth^2. This is no test: a variable with
        many values takes more splits by chance than one with few.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> forest = cf.CausalForest(study, n_trees=100).fit()
        >>> forest.importance().round(2).to_dict()
        {'age': 1.0}
        """
        shares = pd.Series(self.forest.importance(), self.model.modifiers.variables, dtype=float)
        shares = shares.groupby(level=0, sort=False).sum().rename("importance")
        return shares.sort_values(ascending=False, kind="stable")

    @strict
    def best_linear_projection(self, formula: str) -> Results:
        """The least-squares approximation to the conditional effect in the target, doubly robust.

        Parameters
        ----------
        formula : str
            The terms, as in ``"age + C(stage)"`` or ``"~ age"``.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> forest = cf.CausalForest(study, n_trees=100).fit()
        >>> forest.best_linear_projection("age").params.index.tolist()
        ['Intercept', 'age']
        """
        prepared, target = self.model.prepared, self.model.target
        frame, outcome = prepared.sample.frame, prepared.settings.outcome.left
        parsed = Formula(formula, prepared.whole, "best_linear_projection")
        if parsed.left not in (None, outcome):
            raise CfstatsError(f"The left side {parsed.left!r} is not the outcome. Leave it out.")
        prepared.settings.check_covariates(parsed.columns, "best_linear_projection")
        for column, rows in missing_rows(frame, parsed.columns).items():
            raise CfstatsError(
                f"{column!r} is missing in {plural(int(rows.sum()), 'row')} of the forest. Fill "
                "them, or name it in modifiers= so that the forest leaves them out."
            )
        terms, notes = Terms(parsed, frame), []
        if unknown := [c for c in parsed.columns if c not in self.model.covariates.columns]:
            notes.append(
                f"The forest did not adjust for {', '.join(map(str, unknown))}, so treatment is "
                "taken not to depend on that, given the covariates."
            )
        estimates, report = self._estimate(
            lambda nuisances: heterogeneity.projection(self.scores, nuisances, target, terms),
            len(terms.names),
            f"Best linear projection on {parsed.right} of the {self._effect}, in {target.words}.",
            *notes,
        )
        labels = [{"term": name} for name in terms.names]
        results = Results(estimates, labels, [DIFFERENCE] * len(labels), report, self.model)
        return results.announce(self.report.notes)

    def test_calibration(self) -> CalibrationResults:
        """Whether the trees' out-of-bag predictions have the right mean and the right spread.

        Each coefficient is 1 if so. A small p-value for "differential" is evidence that the
        effect varies, in the way that the forest says. The p-values are one-sided. The
        correction in `predict` is fitted to these same rows, so it is left out of the test.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> forest = cf.CausalForest(study, n_trees=100).fit()
        >>> forest.test_calibration().params.index.tolist()
        ['mean', 'differential']
        """
        estimates, report = self._estimate(
            lambda nuisances: heterogeneity.calibration(self.scores, nuisances, self.effects),
            2,
            f"Calibration of the trees' out-of-bag predictions of the {self._effect}.",
            "Both coefficients are 1 for calibrated predictions. A positive differential is "
            "evidence that the effect varies.",
        )
        labels = [{"term": "mean"}, {"term": "differential"}]
        report = replace(report, one_sided=True)
        results = CalibrationResults(estimates, labels, [DIFFERENCE] * 2, report, self.model)
        return results.announce(self.report.notes)

    @strict
    def effect_by_quantile(self, groups: int = 5) -> QuantileResults:
        """The doubly robust average effect in equal groups of the target, by predicted effect.

        So that the intervals are valid, the rows are cut into random quarters, and each is ranked
        by a new forest grown on those before it. The first quarter is in no group.

        Parameters
        ----------
        groups : int, default 5
            The first has the lowest predictions. For a harmful outcome, it is the one
            that is predicted to benefit most.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> forest = cf.CausalForest(study, n_trees=100).fit()
        >>> forest.effect_by_quantile(3).params.index.tolist()
        ['1 (lowest)', '2', '3 (highest)']
        """
        target, count = self.model.target, check_count("groups", groups, least=2)
        folds, effects = Fitting(self.model, self.options).in_sequence(self.scores)
        group, predicted = heterogeneity.quantiles(self.scores, target, folds, effects, count)
        inside = [1.0 * (group == g + 1) for g in range(count)]
        estimates, found = self.scores.averages(target, inside, self.options)
        report = self._reporting(
            f"Doubly robust {self._effect}, in {target.words}, by quantile of predicted effect.",
            found,
            "Each random quarter of the data is ranked by a forest grown on the quarters before "
            f"it, so {plural(int(np.sum(group == 0)), 'row')} served only to rank the others.",
        )
        names = ["1 (lowest)", *map(str, range(2, count)), f"{count} (highest)"]
        labels = [{"group": name} for name in names]
        results = QuantileResults(estimates, labels, [self._scale] * count, report, self.model)
        results.groups = self.model.prepared.sample.to_series(group, "group")
        results.predicted = pd.Series(predicted, names, name="predicted")
        return results.announce(self.report.notes)

    @strict
    def plot_effects(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        labels: Mapping[Any, Any] | None = None,
    ) -> Axes:
        """Every row's out-of-bag effect in order, with pointwise intervals and the average.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> forest = cf.CausalForest(study, n_trees=100).fit()
        >>> forest.plot_effects().get_ylabel()
        'Difference in risk of died'
        """
        return plots.sorted_effects(self, alpha, ax, labels)

    @strict
    def plot_importance(
        self, ax: Axes | None = None, *, most: int = 15, labels: Mapping[Any, Any] | None = None
    ) -> Axes:
        """Bars for the `most` important variables.

        Examples
        --------
        >>> import cfstats as cf
        >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
        >>> forest = cf.CausalForest(study, n_trees=100).fit()
        >>> len(forest.plot_importance().patches)
        1
        """
        return plots.importance(self.importance().head(check_count("most", most)), ax, labels)
