"""Results of treatment effects, and their E-values (VanderWeele and Ding 2017):

    E = RR + sqrt(RR (RR - 1))

for a risk ratio above 1, and the same of 1 / RR for one below. Other measures are first turned
into a risk ratio.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CfstatsError, as_list, listing
from ..estimators.cells import Estimand
from ..estimators.one_cluster import Permutation
from ..inference.contrasts import has_few
from ..inference.estimates import Estimates
from ..inference.intervals import RATIO, critical_value
from ..inference.links import LOG
from ..present.subgroups import Beside
from ..sample.targets import ANALYSES
from .at_times import one_side, prepared_of
from .base import Results
from .comparisons import GridResults
from .derived import spread
from .origin import Refit
from .over_time import OverTime, risks_beside
from .subgroups import with_context

LOG_RATIO_PER_SD = 0.91
WITH_E_VALUES = ("ratio", "odds_ratio", "difference", "rate_difference", "hazard_ratio")
RARE = 0.15  # the risk below which a hazard ratio stands for a risk ratio
OF_MEANS = "the ratio of the two means"
Converted = tuple[float, float, str]  # a risk ratio, its limit nearer 1, and how they were found


def e_value(ratio: float) -> float:
    """The E-value of a risk ratio.

    >>> float(e_value(3.9).round(2))
    7.26
    """
    with np.errstate(divide="ignore"):
        away = np.maximum(ratio, np.divide(1, ratio))
    return away + np.sqrt(away * (away - 1))


def bias_to_reach_zero(means: Estimates, critical: float) -> float:
    """The least B for which the interval of (the larger mean) - B (the smaller) includes zero."""
    order = np.argsort(means.values)
    (low, high), v = means.values[order], critical**2 * means.take(order).covariance
    # The root above 1 of (high - B low)^2 = v[1, 1] - 2 B v[0, 1] + B^2 v[0, 0].
    a, b, c = low**2 - v[0, 0], low * high - v[0, 1], high**2 - v[1, 1]
    return float(c / (b + np.sqrt(np.maximum(b * b - a * c, 0))))


def _ratio_row(row: Estimand[str]) -> Estimand[str]:
    return replace(row, what="ratio")


def _of_hazard_ratio(row: Any, rare: bool) -> Converted:
    ratios = np.array([row.estimate, np.clip(1, row.lower, row.upper)])
    if rare:
        return ratios[0], ratios[1], "the hazard ratio, for a rare outcome"
    with np.errstate(divide="ignore"):
        ratio, limit = (1 - 0.5 ** np.sqrt(ratios)) / (1 - 0.5 ** np.sqrt(1 / ratios))
    return ratio, limit, "(1 - 0.5^sqrt(HR)) / (1 - 0.5^sqrt(1 / HR)), for a common outcome"


def _of_odds_ratio(row: Any, rare: bool) -> Converted:
    limit = np.clip(1, row.lower, row.upper)
    if rare:
        return row.estimate, limit, "the odds ratio, for a rare outcome"
    how = "the square root of the odds ratio, for a common outcome"
    return np.sqrt(row.estimate), np.sqrt(limit), how


class WithEValues(Results):
    """Results whose origin can give the two means of each contrast."""

    def e_value(self, alpha: float = 0.05, *, rare: bool | None = None) -> pd.DataFrame:
        """How strong unmeasured confounding would have to be to explain each effect away.

        An E-value is the least risk ratio that a confounder would need with both the treatment
        and the outcome. It speaks to confounding alone: for a failure of transport, use
        `sensitivity`.

        Parameters
        ----------
        alpha : float, default 0.05
        rare : bool, optional
            By default an odds ratio has the E-value of the ratio of its two risks. To match
            software that has only the odds ratio, True takes it for the risk ratio, and False
            takes its square root. A hazard ratio is by default rare if both risks are below 15%.

        Returns
        -------
        DataFrame
            A row for each ratio or difference: its labels, estimate, lower and upper, then
            risk_ratio, e_value, e_value_limit (for the limit nearer the null, and 1 if the
            interval includes it) and the approximation that gave the risk ratio.
        """
        if rare is not None and not isinstance(rare, bool):
            raise CfstatsError(f"rare={rare!r} must be True, False or None.")
        frame = self.summary_frame(alpha).drop(columns=["se", "pvalue"])
        if (chosen := frame[frame["measure"].isin(WITH_E_VALUES)]).empty:
            raise CfstatsError(
                f"measure={listing(as_list(frame['measure']))} has no E-value. Fit one of "
                f"{listing(WITH_E_VALUES)}."
            )
        outcome = self.origin.cells(chosen.index[0])[0].outcome
        of_means = outcome.binary or outcome.link is LOG
        few, converted = has_few(self.estimates), {}
        for position, row in zip(chosen.index, chosen.itertuples(), strict=True):
            if row.measure == "ratio":
                if outcome.values.min() < 0:
                    raise CfstatsError(
                        "The outcome can be negative, so its ratio of means has no E-value. Use "
                        'measure="difference".'
                    )
                converted[position] = row.estimate, np.clip(1, row.lower, row.upper), "none"
            elif row.measure == "hazard_ratio":
                is_rare = risks_beside(self, position)[1].max() < RARE if rare is None else rare
                converted[position] = _of_hazard_ratio(row, is_rare)
            elif not of_means:
                converted[position] = self._of_standardized(position, row)
            elif row.measure == "odds_ratio" and rare is not None:
                converted[position] = _of_odds_ratio(row, rare)
        rest = [i for i in chosen.index if i not in converted]
        by_ratio = [i for i in rest if frame["measure"][i] == "odds_ratio" or few[i]]
        converted |= self._of_risks(by_ratio, alpha)
        converted |= self._of_differences([i for i in rest if i not in by_ratio], alpha)
        rows = []
        for position, row in zip(chosen.index, chosen.itertuples(), strict=True):
            ratio, limit, how = converted[position]
            includes = row.lower <= self.scales[position].null <= row.upper
            limit = 1.0 if includes else np.nan if np.isnan(row.lower) else limit
            rows.append((ratio, e_value(ratio), e_value(limit), how))
        columns = ["risk_ratio", "e_value", "e_value_limit", "approximation"]
        return chosen.reset_index(drop=True).join(pd.DataFrame(rows, columns=columns))

    def _of_standardized(self, position: int, row: Any) -> Converted:
        """By the SD among the rows of the subgroup that supply outcomes."""
        cells, sample = self.origin.cells(position), prepared_of(self, position).sample
        sources = tuple({source for cell in cells for source in ANALYSES[cell.analysis]})
        weights = sample.weights * sample.among(sources) * cells[0].group.indicator
        sd, limit = spread(cells[0].outcome, weights), np.clip(0, row.lower, row.upper)
        ratio, limit = np.exp(LOG_RATIO_PER_SD * np.array([row.estimate, limit]) / sd)
        return ratio, limit, f"exp(0.91 d), with d the difference over an SD of {sd:.4g}"

    def _of_risks(self, positions: list[int], alpha: float) -> dict[int, Converted]:
        """From the ratio of the same two means, and that ratio's own interval."""
        if not positions:
            return {}
        estimates = self.origin.refit([Refit(i, _ratio_row, RATIO) for i in positions])[0]
        labels = [self.labels[position] for position in positions]
        ratios = Results(estimates, labels, [RATIO] * len(positions), self.report, self.origin)
        limits = np.clip(1, *ratios.conf_int(alpha).to_numpy().T)
        return {
            position: (ratio, limit, OF_MEANS)
            for position, ratio, limit in zip(positions, ratios.params, limits, strict=True)
        }

    def _of_differences(self, positions: list[int], alpha: float) -> dict[int, Converted]:
        """From the two means, with the limit at which their difference's interval reaches zero."""
        if not positions:
            return {}
        scale = self.origin.cells(positions[0])[0].outcome.scale
        requests = [Refit(i, partial(one_side, side), scale) for i in positions for side in (0, 1)]
        means = self.origin.refit(requests)[0]
        found = {}
        for j, position in enumerate(positions):
            pair = means.take([2 * j, 2 * j + 1])
            critical = float(critical_value(alpha, self.estimates.dof[position]))
            with np.errstate(divide="ignore", invalid="ignore"):
                limit = np.maximum(bias_to_reach_zero(pair, critical), 1)
                found[position] = pair.values[0] / pair.values[1], limit, OF_MEANS
        return found


class EffectResults(GridResults, WithEValues, OverTime):
    """Results of `TreatmentEffect`.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> effect = cf.TreatmentEffect(study, measure="ratio", estimator="dr").fit()
    >>> bool(effect.e_value()["e_value"].item() > 1)
    True
    """

    @property
    def permutation_pvalue(self) -> float | None:
        """The p-value of the last contrast in which one cluster is a whole arm, if there is one.

        It comes from giving that arm to each cluster in turn.
        """
        tests = [own for own in self.estimates.inversions or () if isinstance(own, Permutation)]
        return tests[-1].pvalue(0.0) if tests else None

    def _with_context(self, beside: Beside) -> Beside:
        return with_context(beside, self)

    def _class_without_model(self) -> type[GridResults]:
        return EffectResults
