"""What a fitted causal forest answers: effects for each row, and summaries of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from ... import marks
from ...data.frames import freeze, missing_rows
from ...data.records import complete_rows
from ...data.removed import Removed, changed
from ...design import Formula
from ...errors import CfstatsError, check_count, listing, plural, warn
from ...estimators.few_clusters import for_both_arms
from ...fits.terms import Terms
from ...inference.dual import Quantity
from ...inference.intervals import DIFFERENCE, Scale
from ...inference.links import IDENTITY
from ...inference.run import Found
from ...ledger import Ledger, Note
from ...nuisance.propensity import Nuisances
from ...plotting import BELOW, GUIDE, axes, colour, finish, line_style, literal
from ...predictions.benefit import Grown
from ...present.coefficients import coefficients_of
from ...present.labels import Wording
from ...present.report import Labels
from ...results import Results
from ...results.handover.predicting import Predictions
from ...tables.names import LabelMap
from ..base import rough
from . import heterogeneity
from .fitting import Fitting
from .heterogeneity import CalibrationResults, QuantileResults, effect_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import CausalForest

R = TypeVar("R", bound=Results)
LEAST_EVENTS = 5
MOST_INTERVALS = 200  # in a plot


@dataclass(frozen=True)
class BoundedPredictions(Predictions):
    """Predictions whose limits stay within the values that an effect can take."""

    bounds: tuple[float, float]

    def frame_at(self, critical: np.ndarray | float) -> pd.DataFrame:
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

    model: CausalForest

    @property
    def effects(self) -> np.ndarray:
        return self.model.effects

    def as_benefit(self) -> Grown:
        """What `Performance` needs to score the forest as a model of benefit."""
        return Grown(self.model.prepared, self.model.modifiers.columns)

    def _outlive_rows(self) -> dict[str, object]:
        """The trees stay, with the means in their leaves, and so does each modifier's range."""
        model, gone, x = self.model, Removed(), self.model.modifiers.x
        _ = self._dof  # which is cached
        forest = changed(
            model.forest,
            x=np.empty((x.shape[1], 0)),
            bags=[changed(bag, drawn=gone) for bag in model.forest.bags],
            **dict.fromkeys(("arm", "terms", "weighed", "cluster", "eligible"), gone),
        )
        basis = changed(model.correction.basis, matrix=gone)
        correction = changed(model.correction, x=gone, units=gone, deviations=gone, basis=basis)
        modifiers = changed(
            model.modifiers, x=np.array([x.min(axis=0), x.max(axis=0)]), values=gone
        )
        return {"forest": forest, "correction": correction, "modifiers": modifiers}

    @cached_property
    def _dof(self) -> float:
        given = self.estimates.given_dof  # where an arm lies in few clusters
        return self.estimates.method.dof if given is None else given[0]

    def _derived(
        self,
        kind: type[R],
        found: Found,
        labels: Sequence[Labels],
        scale: Scale,
        estimand: str,
        *notes: str,
    ) -> R:
        model, report = self.model, self.model.report(estimand)
        ledger = model.ledger | found[1] | report.ledger | rough(found[0])
        report = replace(report, ledger=ledger | Ledger(map(Note, notes)))
        results = kind(found[0], labels, [scale] * len(labels), report, model)
        results.model = model
        return results.announce(self.report.ledger)

    def _estimate(self, statistic: Callable[[Nuisances], Sequence[Quantity]], count: int) -> Found:
        """Coefficients of the effect, whose errors need some events in each arm."""
        for arm, events in enumerate(self.model.events):
            if events < LEAST_EVENTS:
                raise CfstatsError(
                    f"The rarer value of {self.model.prepared.outcomes[0].name!r} occurs in "
                    f"{plural(int(events), 'row')} with "
                    f"{self.model.prepared.sample.arms.label(arm)}, too few to say how the effect "
                    "varies. Report the average effect."
                )
        estimates, found = self.model.scores.estimate(statistic, count, self.model.options)
        estimates, said = for_both_arms(self.model.prepared, estimates, self.model.analysis)
        return estimates, found | said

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
        model, found = self.model, self.model.own_target(target)
        average = model.scores.averages(found, [1.0], model.options)
        estimand = f"The doubly robust average {model.effect}, in {found.words}"
        return self._derived(Results, average, self.labels, self.scales[0], estimand)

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
        trees = self.model.forest.predict
        index, (effects, _) = self._on(data, lambda x: [self.effects if x is None else trees(x)])
        return pd.Series(effects, index)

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
        index, (effects, variances) = self._on(data, self.model.forest.predict_with_variance)
        errors, bounds = np.sqrt(variances), self.scales[0].bounds
        return BoundedPredictions(effects, errors, IDENTITY, self._dof, index, bounds)

    def _on(
        self, data: Any, trees: Callable[[np.ndarray | None], Sequence[np.ndarray]]
    ) -> tuple[pd.Index, np.ndarray]:
        """The index of the rows, and their corrected effects and variances."""

        def predict(x: np.ndarray | None) -> np.ndarray:
            effects, variances = self.model.correction.apply(x, *trees(x))
            return np.array([np.clip(effects, *self.scales[0].bounds), variances])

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
        model = self.model
        shares = pd.Series(model.forest.importance(), model.modifiers.variables, dtype=float)
        shares = shares.groupby(level=0, sort=False).sum().rename("importance")
        return shares.sort_values(ascending=False, kind="stable")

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
            which = marks.variables(unknown, ", ".join(map(str, unknown)))
            notes.append(
                f"The forest did not adjust for {which}, so treatment is "
                "taken not to depend on that, given the covariates."
            )
        statistic = partial(heterogeneity.projection, self.model.scores, target=target, terms=terms)
        results = self._derived(
            Results,
            self._estimate(statistic, len(terms.names)),
            [{"term": name} for name in terms.names],
            DIFFERENCE,
            f"The best linear projection on {parsed.said(False)} of the {self.model.effect}, in "
            f"{target.words}",
            *notes,
        )
        known = coefficients_of(terms.design, terms.frame)
        results.report = replace(results.report, coefficients=known)
        return results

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
        statistic = partial(heterogeneity.calibration, self.model.scores, effects=self.effects)
        results = self._derived(
            CalibrationResults,
            self._estimate(statistic, 2),
            [{"term": "mean"}, {"term": "differential"}],
            DIFFERENCE,
            f"The calibration of the trees' out-of-bag predictions of the {self.model.effect}",
            "Both coefficients are 1 for calibrated predictions. A positive differential is "
            "evidence that the effect varies.",
        )
        results.report = replace(results.report, one_sided=True, shares={})
        return results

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
        folds, effects = Fitting(self.model, self.model.options).in_sequence(self.model.scores)
        group, predicted = heterogeneity.quantiles(self.model.scores, target, folds, effects, count)
        inside = [1.0 * (group == g + 1) for g in range(count)]
        names = ["1 (lowest)", *map(str, range(2, count)), f"{count} (highest)"]
        results = self._derived(
            QuantileResults,
            self.model.scores.averages(target, inside, self.model.options),
            [{"group": name} for name in names],
            self.scales[0],
            f"The doubly robust {self.model.effect}, in {target.words}, by quantile of predicted "
            "effect",
            "Each random quarter of the data is ranked by a forest grown on the quarters before "
            f"it, so {marks.people(int(np.sum(group == 0)))} served only to rank the others.",
        )
        results._groups = self.model.prepared.sample.to_series(group, "group")
        results.predicted = pd.Series(predicted, names, name="predicted")
        return results

    def plot_effects(
        self, ax: Axes | None = None, *, alpha: float = 0.05, labels: LabelMap | None = None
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
        frame = self.get_prediction().summary_frame(alpha).sort_values("estimate")
        at = 100 * (np.arange(len(frame)) + 0.5) / len(frame)
        shown = np.unique(np.linspace(0, len(frame) - 1, MOST_INTERVALS).astype(int))
        limits = frame[["lower", "upper"]].to_numpy()[shown].T
        ax, label = axes(ax), f"{100 * (1 - alpha):g}% pointwise CI"
        ax.plot(at, frame["estimate"].to_numpy(), label="Effect", **line_style(0))
        ax.vlines(at[shown], *limits, color=colour(0), alpha=0.25, linewidth=0.7, label=label)
        ax.axhline(self.params.iloc[0], label="Average", **line_style(1))
        ax.axhline(0, **GUIDE)
        xlabel, ylabel = "Percentile of out-of-bag effect", effect_label(self, labels)
        return finish(ax, xlabel, ylabel, handlelength=1.4, handletextpad=0.4, **BELOW)

    def plot_importance(
        self, ax: Axes | None = None, *, most: int = 15, labels: LabelMap | None = None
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
        shares = self.importance().head(check_count("most", most))
        ax, at = axes(ax, height=0.8 + 0.2 * len(shares)), -np.arange(len(shares))
        ax.barh(at, shares.to_numpy(), color=colour(0), height=0.65)
        names = Wording(self.report, labels).names
        ax.set_yticks(at, [literal(names.term(name)) for name in shares.index])
        return finish(ax, "Share of splits, weighted by depth")
