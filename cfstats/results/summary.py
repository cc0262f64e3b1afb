"""A result as a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..tables import Row, Table, numbers

if TYPE_CHECKING:
    from .base import Results


def summarize(
    results: Results, alpha: float, digits: int | None, labels: Mapping[Any, str], title: str | None
) -> Table:
    frame, report = results.summary_frame(alpha), results.report
    stubs = list(frame.columns[:-5])
    places = numbers.decimals(frame["estimate"], frame["se"]) if digits is None else digits
    rows = [
        Row(
            [
                *(str(labels.get(row[c], row[c])) for c in stubs),
                numbers.interval(row["estimate"], row["lower"], row["upper"], places),
            ]
        )
        for row in frame.to_dict("records")
    ]
    return Table(
        [*stubs, f"Estimate ({100 * (1 - alpha):g}% CI)"],
        rows,
        title=title or report.title,
        preamble=[report.estimand],
        notes=list(report.notes),
        stubs=len(stubs),
    )
