"""The decision curve: net benefit at each threshold t,

    P(Y = 1, g >= t) - P(Y = 0, g >= t) t / (1 - t)

beside that of acting on everyone, which needs only the risk, and on nobody, which is zero.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import CfstatsError, as_list, check_fraction
from ...inference.dual import Quantity, plus
from .curves import TREAT_ALL, TREAT_NONE, Curve, Curves
from .metrics import AT_MOST_ONE, net_benefit
from .score import Score
from .tracing import Tracer

STEPS = 50
RANGES = np.array([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0])


def cases(score: Score) -> Quantity:
    return score.per_person(plus(score.cases))


def non_cases(score: Score) -> Quantity:
    return score.per_person(plus(score.non_cases))


def _thresholds(tracer: Tracer, given: Any) -> np.ndarray:
    """The user's, or round steps over a range that holds 99% of each model's predictions."""
    if given is not None:
        return np.sort([check_fraction("thresholds", t) for t in as_list(given)])
    top = max(np.quantile(tracer.met(r, tracer.prediction(r).values), 0.99) for r in tracer.rows)
    steps = np.linspace(0, RANGES[np.searchsorted(RANGES, top)], STEPS + 1)[1:].round(6)
    return steps[steps < 1]


def decision_curves(tracer: Tracer, thresholds: Any) -> Curves:
    tracer.require(binary=True, in_range=True)
    if any(row.what.model in (TREAT_ALL, TREAT_NONE) for row in tracer.rows):
        raise CfstatsError(f"{TREAT_ALL!r} and {TREAT_NONE!r} name the reference lines. Rename it.")
    cuts = _thresholds(tracer, thresholds)
    points, curves = {"threshold": cuts}, []
    rows = [[tracer.ask(row, net_benefit, cut) for cut in cuts] for row in tracer.rows]
    for row, (values, variance, dof) in zip(tracer.rows, tracer.points(rows), strict=True):
        labels = {"model": row.what.model, **row.labels}
        curves.append(Curve(labels, points, values, np.sqrt(variance), dof, AT_MOST_ONE))
    cells = list({row.cells: row for row in tracer.rows}.values())
    fits = tracer.fit([[tracer.ask(row, cases), tracer.ask(row, non_cases)] for row in cells])
    gradient, zero = np.array([np.ones(len(cuts)), -cuts / (1 - cuts)]), np.zeros(len(cuts))
    for row, fit in zip(cells, fits, strict=True):
        se = np.sqrt(np.einsum("pn,pn->n", gradient, fit.covariance @ gradient))
        for name, line in {
            TREAT_ALL: (fit.values @ gradient, se),
            TREAT_NONE: (zero, zero),
        }.items():
            labels = {"model": name, **row.labels} | {"model": name}
            curves.append(Curve(labels, points, line[0], line[1], fit.dof, AT_MOST_ONE))
    return tracer.finish("decision", ("Threshold", "Net benefit"), curves)
