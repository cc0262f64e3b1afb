"""The decision curve: net benefit at each threshold t,

    P(Y = 1, g >= t) - P(Y = 0, g >= t) t / (1 - t)

beside that of acting on everyone, which needs only the risk, and on nobody, which is zero.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....data.decimals import as_typed
from ....errors import CfstatsError, as_list, check_fraction, check_product
from ....inference.dual import Quantity
from ..metrics import benefit_at, net_benefit
from ..score import Score
from .family import TREAT_ALL, TREAT_NONE, Curve, Curves
from .tracing import Tracer

STEPS = 50
RANGES = np.array([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0])


def risk(score: Score) -> Quantity:
    return score.risk_among([np.ones(1)] * len(score.pieces), "rows")


def _thresholds(tracers: Sequence[Tracer], given: object) -> np.ndarray:
    """The user's, or round steps over a range that holds 99% of each model's predictions."""
    if given is not None:
        cuts = as_list(given, "thresholds=")
        return np.unique(as_typed([check_fraction("thresholds", t) for t in cuts]))
    top = max(np.quantile(t.met(r, t.prediction(r).values), 0.99) for t in tracers for r in t.rows)
    steps = np.linspace(0, RANGES[np.searchsorted(RANGES, top)], STEPS + 1)[1:].round(6)
    return steps[steps < 1]


def decision_curves(tracers: Sequence[Tracer], thresholds: object) -> list[Curves]:
    """Those of each data set, at the same thresholds."""
    for tracer in tracers:
        tracer.require(binary=True, in_range=True)
    cuts = _thresholds(tracers, thresholds)
    return [_decision_curves(tracer, cuts) for tracer in tracers]


def _decision_curves(tracer: Tracer, cuts: np.ndarray) -> Curves:
    if any(row.what.model in (TREAT_ALL, TREAT_NONE) for row in tracer.rows):
        raise CfstatsError(f"{TREAT_ALL!r} and {TREAT_NONE!r} name the reference lines. Rename it.")
    check_product(estimates=len(tracer.rows) * len(cuts))
    points, scale, curves = {"threshold": cuts}, benefit_at(cuts), []
    rows = [[tracer.ask(row, net_benefit, cut) for cut in cuts] for row in tracer.rows]
    cells = list({row.cells: row for row in tracer.rows}.values())
    found = list(tracer.points(rows + [[tracer.ask(row, risk)] for row in cells]))
    for row, (values, variance, dof, size) in zip(tracer.rows, found, strict=False):
        labels = {"model": row.what.model, **row.labels}
        curves.append(Curve(labels, points, values, np.sqrt(variance), dof, scale, size))
    zero = np.zeros(len(cuts))
    for row, own in zip(cells, found[len(rows) :], strict=True):
        value, variance, dof, size = own.ravel()
        everyone, nobody = (
            {"model": name, **row.labels} | {"model": name} for name in (TREAT_ALL, TREAT_NONE)
        )
        values, se = value / (1 - cuts), np.sqrt(variance) / (1 - cuts)
        curves.append(Curve(everyone, points, values - scale.odds, se, dof, scale, size))
        curves.append(Curve(nobody, points, zero, zero, dof, scale))
    return Curves("decision", ("Threshold", "Net benefit"), curves, tracer.said)
