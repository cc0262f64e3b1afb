"""Curves pooled over imputed data sets: Rubin's rules for the height at each x."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeVar

import numpy as np

from ....errors import CfstatsError
from ....inference.dual import Floats, Numbers
from ....inference.rubin import barnard_rubin
from ....ledger import Ledger
from ....present.labels import grouped
from ....present.report import Report
from ....results.pooling import pooled_ledger
from .calibrated import Calibrated
from .family import Curve, Curves

C = TypeVar("C", bound=Curves)
RATES = np.linspace(0, 1, 501)  # the false positive rates of a pooled ROC curve
FEW_POINTS = 20  # with no more, a calibration curve is a mean for each value of the prediction


def _read(curve: Curve, x: Floats, at: Floats) -> Curve:
    """The curve at other places, given its own on the same axis."""

    def read(values: Numbers) -> Floats:
        return np.interp(at, x, np.broadcast_to(values, x.shape))

    with np.errstate(divide="ignore"):  # these two can be infinite
        dof, size = (1 / read(np.divide(1, own)) for own in (curve.dof, curve.size))
    points = {name: read(values) for name, values in curve.points.items()}
    estimate, se, least = map(read, (curve.estimate, curve.se, curve.least))
    return replace(curve, points=points, estimate=estimate, se=se, dof=dof, size=size, least=least)


def _aligned(kind: str, parts: Sequence[Curve]) -> Sequence[Curve]:
    """Each data set's curve, at the same places."""
    xs = [part.x for part in parts]
    if all(np.array_equal(x, xs[0]) for x in xs):
        return parts
    if kind == "ROC":  # its origin is set apart from any points that lie straight above it
        rising = (np.r_[-1e-12, np.maximum.accumulate(np.clip(x[1:], 0, 1))] for x in xs)
        read = (_read(p, x, np.r_[-1e-12, RATES]) for p, x in zip(parts, rising, strict=True))
        rates = {"false_positive_rate": np.r_[0, RATES]}
        return [replace(curve, points={**curve.points, **rates}) for curve in read]
    if len(lengths := {len(x) for x in xs}) == 1 and len(xs[0]) <= FEW_POINTS:
        return parts
    low, high = max(x[0] for x in xs), min(x[-1] for x in xs)
    if low >= high:
        raise CfstatsError(
            "The predictions have no range in common over the data sets, so their curves cannot "
            "be pooled. Score the same model in each."
        )
    at = np.linspace(low, high, max(lengths))
    return [_read(part, part.x, at) for part in parts]


def _rubin(parts: Sequence[Curve], complete: float | None) -> Curve:
    first, m = parts[0], len(parts)

    def stacked(columns: Sequence[Numbers]) -> Floats:
        return np.array([np.broadcast_to(own, first.estimate.shape) for own in columns])

    def mean(columns: Sequence[Floats]) -> Floats:
        same = all(np.array_equal(own, columns[0]) for own in columns)
        return columns[0] if same else np.mean(columns, axis=0)

    between = (1 + 1 / m) * np.var([p.estimate - first.estimate for p in parts], axis=0, ddof=1)
    total = np.mean([np.square(p.se) for p in parts], axis=0) + between
    least = np.mean([np.square(np.maximum(p.se, p.least)) for p in parts], axis=0) + between
    share = np.divide(between, total, out=np.zeros(len(total)), where=total > 0)
    dof = np.median(stacked([p.dof for p in parts]), axis=0) if complete is None else complete
    return replace(
        first,
        points={name: mean([p.points[name] for p in parts]) for name in first.points},
        estimate=mean([p.estimate for p in parts]),
        se=np.sqrt(total),
        dof=barnard_rubin(share, m, dof),
        size=stacked([p.size for p in parts]).mean(axis=0),
        least=np.sqrt(least),
    )


def _grouped(parts: Sequence[Calibrated], complete: float | None) -> Curve | None:
    """The groups that have a point in every data set."""
    each = [part.grouped for part in parts if part.grouped]
    if len(each) < len(parts):
        return None
    if not len(common := reduce(np.intersect1d, (own.points["quantile"] for own in each))):
        return None
    pooled = _rubin([_read(own, own.points["quantile"], common) for own in each], complete)
    return replace(pooled, points={**pooled.points, "quantile": common})


def pool_curves(families: Sequence[C], complete: float | None, report: Report) -> C:
    """One family from that of each data set. A curve that any of them lacks is left out."""
    first, curves = families[0], []
    every = (curve for family in families for curve in family.curves)
    for parts in grouped(every, lambda curve: tuple(curve.labels.items())).values():
        if len(parts) < len(families):
            continue
        curve = _rubin(_aligned(first.kind, parts), complete)
        if isinstance(curve, Calibrated):
            own = [part for part in parts if isinstance(part, Calibrated)]
            shares, gaps = np.mean([p.shares for p in own], 0), np.mean([p.gaps for p in own], 0)
            curve = replace(curve, grouped=_grouped(own, complete), shares=shares, gaps=gaps)
        curves.append(curve)
    ledger = pooled_ledger([family.report for family in families])
    if not curves:
        raise CfstatsError(" ".join(["No curve could be found in every data set.", *ledger.texts]))
    ledger.note(f"Pooled over {len(families)} imputed data sets by Rubin's rules, point by point.")
    return type(first)(first.kind, first.axes, curves, replace(report, ledger=ledger))


def together(families: Sequence[C]) -> C:
    """One family from that of each subgroup variable."""
    first, ledger = families[0], reduce(Ledger.__or__, (each.report.ledger for each in families))
    curves = [curve for family in families for curve in family.curves]
    return type(first)(first.kind, first.axes, curves, replace(first.report, ledger=ledger))
