"""The targeting operator characteristic of a predicted benefit g:

    TOC(q) = E[benefit | among the share q that g puts first] - E[benefit]

signed so that it is positive where the ranking helps.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from ....errors import CfstatsError, as_list, check_number, check_product
from ....inference.dual import Quantity
from ....inference.intervals import DIFFERENCE
from ..benefit.contrast import BenefitScore
from ..score import Score
from .family import Curve, Curves
from .tracing import Tracer

STEPS = 20


def _height(share: float, score: Score) -> Quantity:
    return BenefitScore(score).targeting(lambda queue: queue.height(share), ("toc", share))


def _shares(given: object) -> np.ndarray:
    if given is None:
        return np.arange(1, STEPS + 1) / STEPS
    shares = np.unique([check_number("shares", each) for each in as_list(given, "shares=")])
    if not (shares[0] > 0 and shares[-1] <= 1):
        raise CfstatsError(f"shares={given!r} must each be above 0 and at most 1, as 0.2 is.")
    return shares


def toc_curves(tracer: Tracer, given: object) -> Curves:
    if not tracer.model.contrast:
        raise CfstatsError(
            "toc_curve() is for a model of benefit. Give Performance the two strategies whose "
            "difference it predicts, as in strategy=1, versus=0."
        )
    shares, curves = _shares(given), []
    check_product(estimates=len(tracer.rows) * len(shares))
    rows = [
        [tracer.ask(row, partial(_height, q), ranks=True) for q in shares] for row in tracer.rows
    ]
    for row, (values, variance, dof, _) in zip(tracer.rows, tracer.points(rows), strict=True):
        curves.append(
            Curve(row.labels, {"share": shares}, values, np.sqrt(variance), dof, DIFFERENCE)
        )
    change = "fall" if tracer.model.lower_is_better else "rise"
    what = "risk" if tracer.outcome.binary else "mean"
    axes = "Share treated, from the most predicted benefit", f"Extra {change} in {what} (TOC)"
    return Curves("TOC", axes, curves, tracer.said)
