"""Results pooled over imputed data sets. The arithmetic is in `rubin`."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np
import pandas as pd

from .. import marks
from ..data.records import Records
from ..errors import CfstatsError, NotOffered, check_poolable, strict
from ..estimators.cells import Cell
from ..estimators.scope import Scope
from ..inference.rubin import Pooled, barnard_rubin, rubin
from ..inference.run import Found
from ..ledger import Ledger, over_data_sets
from ..predictions.own import Specification
from ..present.report import Labels, Report
from ..study.balance import pool_diagnostics
from ..tables import Summarized, Table
from .base import Results
from .benchmarking import BenchmarkResults
from .comparisons import GridResults
from .curves import RiskCurve
from .derived import Tiltable, are_ratios, by_row
from .effects import EffectResults
from .handover.predicting import Errors
from .handover.rule import About, LinearRule, triangular
from .origin import Refit
from .regression import RegressionResults
from .sensitivity import SensitivityResults

R = TypeVar("R", bound=Results)


@dataclass(frozen=True, eq=False)
class Imputations(Generic[R]):
    """An `Origin`: the results from each data set, and any complete-data degrees of freedom."""

    parts: Sequence[R]
    dof: float | None

    @property
    def records(self) -> Records:
        return self.parts[0].origin.records

    @property
    def scope(self) -> Scope | None:
        return self.parts[0].origin.scope

    def cells(self, position: int) -> Sequence[Cell]:
        return self.parts[0].origin.cells(position)

    def refit(self, requests: Sequence[Refit], bounded: bool = True) -> Found:
        ratios = are_ratios(request.scale for request in requests)
        each = [part.origin.refit(requests) for part in self.parts]
        return rubin([estimates for estimates, _ in each], ratios, self.dof), each[0][1]


class PooledResults(Tiltable):
    """Results pooled by Rubin's rules.

    Attributes
    ----------
    fmi : Series
        The fraction of missing information of each estimate.
    dof : Series
        Barnard and Rubin's degrees of freedom.

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.datasets.coronary()
    >>> filled = [data.assign(age=data.age.mask(data.index < 99, age)) for age in (45, 55)]
    >>> studies = [cf.Study(d, "died ~ age", "surgery ~ age") for d in filled]  # as if imputed
    >>> pooled = cf.pool([cf.TreatmentEffect(study).fit() for study in studies])
    >>> bool(pooled.fmi.between(0, 1).all())
    True
    """

    estimates: Pooled

    @property
    def fmi(self) -> pd.Series:
        return self._series(self.estimates.missing_information)

    @property
    def dof(self) -> pd.Series:
        return self._series(self.estimates.dof)

    def findings(self, alpha: float) -> list[str]:
        shares = ["not known" if np.isnan(x) else f"{x:.2f}" for x in self.fmi]
        logs = ", and ratios on the log scale" if are_ratios(self.scales).any() else ""
        return [
            f"Pooled over {self.estimates.imputations} imputed data sets by Rubin's rules, with "
            f"Barnard-Rubin degrees of freedom{logs}. Fraction of missing information: "
            f"{by_row(self.labels, shares, '.fmi')}.",
            *super().findings(alpha),
        ]


class PooledGrid(PooledResults, GridResults):
    """Pooled results over analyses and estimators."""


class PooledEffects(PooledResults, EffectResults):
    """Pooled treatment effects."""


class PooledCurve(PooledResults, RiskCurve):
    """Pooled risks over time."""


class PooledBenchmark(PooledResults, BenchmarkResults):
    """Pooled benchmarks."""


class PooledRegression(PooledResults, RegressionResults):
    """Pooled coefficients. Each model predicts with its own terms, and those are pooled."""

    origin: Imputations[RegressionResults]

    @property
    def update(self) -> NoReturn:
        raise NotOffered("A pooled model has no update(). Save it, and update what cf.load gives.")

    @property
    def specification(self) -> Specification:
        return self.origin.parts[0].specification

    @cached_property
    def _rule(self) -> LinearRule:
        """The pooled coefficients, which are one model's only if the terms are alike."""
        rules, rows = (
            [part._rule for part in self.origin.parts],
            self.origin.parts[0]._own_rows().iloc[:50],
        )
        try:
            designs = [rule.recipe.design_on(rows) for rule in rules]
            alike = all(np.allclose(x, designs[0], 1e-12, 0, equal_nan=True) for x in designs)
        except ValueError:  # other columns, or beyond another data set's boundary knots
            alike = False
        if not alike:
            raise CfstatsError(
                "The terms have different knots, centres or scales in each data set, so the pooled "
                "model has no one equation. Write those numbers in the formula, as in "
                "rcs(age, [40, 55, 70]), and fit again."
            )
        fits = {}
        for horizon in rules[0].fits:
            coefficients, roots = zip(*(rule.fits[horizon] for rule in rules), strict=True)
            errors = _together(roots, np.array(coefficients))
            fits[horizon] = (
                np.mean(coefficients, axis=0),
                None if errors is None else triangular(errors),
            )
        return LinearRule(rules[0].recipe, fits, float(self.estimates.dof.min()), self._about)

    @property
    def _about(self) -> About:
        pooled = f"It is pooled over {len(self.origin.parts)} imputed data sets."
        return replace(self.origin.parts[0]._about, notes=[*self._steps, pooled])

    def _outlive_rows(self) -> dict[str, object]:
        return super()._outlive_rows() | {"parts": [p._without_data() for p in self.origin.parts]}

    def _own_rows(self) -> pd.DataFrame:
        raise CfstatsError(
            "Pooled results have no rows of their own, since each imputation has different "
            "ones. Give the rows to predict for in data=."
        )

    def _at_each_horizon(self, frame: pd.DataFrame) -> pd.DataFrame:
        first, *rest = (part._at_each_horizon(frame) for part in self.origin.parts)
        return (first + sum(each.to_numpy() for each in rest)) / (len(rest) + 1)

    def _errors(self, frame: pd.DataFrame, horizon: float | None) -> Errors:
        """Every model's errors, and then the spread between their predictions."""
        parts, m = self.origin.parts, len(self.origin.parts)
        linear = np.array([part._at_each_horizon(frame)[horizon] for part in parts])
        errors = _together([part._errors(frame, horizon)[0] for part in parts], linear)
        if errors is None:
            return None, np.inf
        squares = np.square(errors)
        share = squares[-m:].sum(axis=0) / np.maximum(squares.sum(axis=0), 1e-300)
        return errors, barnard_rubin(share, m, self.estimates.complete.min())


def _together(errors: Sequence[np.ndarray | None], values: np.ndarray) -> np.ndarray | None:
    """Rubin's covariance as independent errors, from each data set's errors and values."""
    known, m = [own for own in errors if own is not None], len(errors)
    between = (values - values.mean(axis=0)) * np.sqrt((1 + 1 / m) / (m - 1))
    return np.vstack([*(own / np.sqrt(m) for own in known), between]) if len(known) == m else None


# The pooled class of each kind of results. One that a model defines adds itself.
KINDS: dict[type, type[PooledResults]] = {
    BenchmarkResults: PooledBenchmark,
    EffectResults: PooledEffects,
    RiskCurve: PooledCurve,
    GridResults: PooledGrid,
    RegressionResults: PooledRegression,
    Results: PooledResults,
}


@strict
def pool(results: Iterable[Results | Summarized | Table], *, dof: float | None = None) -> Any:
    """Pool one analysis over imputed data sets, by Rubin's rules.

    Parameters
    ----------
    results : list of Results
        One from each data set, with the same labels. Ratios are pooled on the log scale.
        Each study's `balance()` or `table_one()` is pooled too, as a mean over the data sets.
    dof : float, optional
        The degrees of freedom had no data been missing, for Barnard and Rubin's formula. By
        default those of the results' own intervals.

    Returns
    -------
    Results
        With `fmi`, the fraction of missing information, and `dof`. Those of `Performance`,
        `TreatmentEffect` and the regression models keep their `benchmark`, `combine`, `e_value`,
        `test_interaction`, `sensitivity`, comparisons, curves and predictions. For anything else,
        such as `DiDResults.aggregate`, call it on each fit and pool the answers.

    Examples
    --------
    >>> import cfstats as cf
    >>> data = cf.datasets.coronary()
    >>> filled = [data.assign(age=data["age"].mask(data.index < 50, x)) for x in (45, 50, 55)]
    >>> studies = [cf.Study(each, "died ~ age", "surgery ~ age") for each in filled]
    >>> pooled = cf.pool([cf.TreatmentEffect(study).fit() for study in studies])
    >>> bool(pooled.fmi.between(0, 1).all())
    True
    """
    results = list(results) if isinstance(results, Iterable) else []
    if (diagnostic := pool_diagnostics(results)) is not None:
        return diagnostic
    parts = _checked(results)
    if dof is not None and not (isinstance(dof, numbers.Real) and float(dof) > 0):
        raise CfstatsError(f"dof={dof!r} must be a positive number, or None.")
    first = parts[0]
    if isinstance(first, SensitivityResults):
        untilted = [p.untilted for p in parts if isinstance(p, SensitivityResults)]
        return pool(untilted, dof=dof).sensitivity(*first.arguments)
    estimates = rubin([part.reported for part in parts], are_ratios(first.scales), dof)
    method = (
        f"Estimates from {len(parts)} imputed data sets were pooled by Rubin's rules (Rubin 1987), "
        "with Barnard-Rubin degrees of freedom (Barnard and Rubin 1999)"
    )
    cautions, methods = _cautions(parts), (*first.report.method, method)
    report = replace(
        first.report, ledger=pooled_ledger([p.report for p in parts]) | cautions, method=methods
    )
    kind = next(KINDS[plain] for plain in type(first).__mro__ if plain in KINDS)
    made = kind(estimates, first.labels, first.scales, report, Imputations(parts, dof))
    if isinstance(made, BenchmarkResults) and isinstance(first, BenchmarkResults):
        made.margin = first.margin
    cautions.announce()
    return made


def _checked(parts: list[Any]) -> list[Results]:
    if len(parts) < 2 or not all(isinstance(part, Results) for part in parts):
        raise CfstatsError(
            "pool() takes a list of two or more results with standard errors, one from fit() on "
            "each imputed data set."
        )
    if any(isinstance(part.estimates, Pooled) for part in parts):
        raise CfstatsError("Some of these results are pooled already. Pool the originals at once.")
    check_poolable("Results", list(map(_identity, parts)), "Run the same analysis on")
    return parts


def _identity(results: Results) -> dict[str, object]:
    """What must be the same for results to estimate the same things."""
    scope = results.origin.scope
    margin = results.margin if isinstance(results, BenchmarkResults) else None
    return {
        "labels": _labels(results),
        "kind": (type(results), results.scales),
        "title": results.report.title,
        "link": results.report.quantity,
        "target": scope and scope.targets,
        "outcome, target or method": results.report.question,
        "horizon or cause": scope and (scope.horizons, scope.prepared.settings.cause),
        "margin": np.asarray(margin).tolist(),
    }


def _labels(results: Results) -> list[Labels]:
    """Less the default deltas, which follow the outcome's SD and so vary between data sets."""
    if isinstance(results, SensitivityResults) and results.arguments[0] is None:
        return [labels for _, _, labels in results.curves]
    return results.labels


def pooled_ledger(parts: Sequence[Report]) -> Ledger:
    """The notes of every data set, with a count where only some have one."""
    ledger = over_data_sets([part.ledger for part in parts])
    if len(sizes := {part.nobs for part in parts}) > 1:
        ledger.note(
            f"From {min(sizes):,} to {max(sizes):,} {marks.PEOPLE} were analysed in each data set. "
            "The count shown is that of the first."
        )
    elif len({part.setting.followed for part in parts}) > 1:
        ledger.note("The counts in each arm are those of the first data set.")
    return ledger


def _cautions(parts: Sequence[Results]) -> Ledger:
    first, notes = parts[0], Ledger()
    if all(np.array_equal(part.estimates.values, first.estimates.values) for part in parts):
        notes.warn(
            "Every data set gave the same estimates, so the errors allow nothing for imputation. "
            "If values were imputed, draw them at random, and afresh for each data set."
        )
    if terms := [p.specification.terms for p in parts if isinstance(p, RegressionResults)]:
        rows = terms[0].frame.iloc[:50]
        try:
            designs = [own.design.matrix(rows) for own in terms]
            alike = all(np.allclose(x, designs[0], rtol=1e-8, atol=0) for x in designs)
        except CfstatsError:  # beyond another data set's boundary knots
            alike = False
        if not alike:
            notes.warn(
                "The terms have different knots, centres or scales in each data set, so the pooled "
                "coefficients mix different quantities. Predictions are not affected."
                + marks.advice(" To read the coefficients, write those numbers in the formula.")
            )
    return notes
