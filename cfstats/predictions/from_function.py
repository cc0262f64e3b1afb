"""A function of the data frame. Its writer vouches for what it predicts, and for the scale."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ..data.callables import as_column, call, columns_read
from ..errors import CfstatsError
from ..sample.handled_gaps import handled_gaps
from .request import Adapted, Function, Request


def adapt(function: Function, request: Request) -> Adapted:
    """The user's function, which keeps the rows whose gaps it deals with."""
    columns = needed(function, request)
    return Adapted(function, columns, handled_gaps(function, request.frame, columns))


def needed(function: Function, request: Request) -> list[str]:
    """The columns without which the function fails."""
    rows = request.probe_rows(function, request.frame)
    columns = columns_read(function, request.frame if rows is None else rows, request.role)
    outcomes = request.prepared.settings.outcome_columns
    if outcomes.intersection(columns) and _ignores(function, outcomes, request):
        return [c for c in columns if c not in outcomes]
    return columns


def _ignores(function: Function, columns: set[Hashable], request: Request) -> bool:
    """Whether a function names these columns without using them, as d.drop(columns="y") does."""
    frame, role = request.frame, request.role
    blank = frame.assign(**dict.fromkeys(map(str, columns), np.nan))
    try:
        before, after = (as_column(call(function, f, role), f, role) for f in (frame, blank))
    except CfstatsError:
        return False
    return before.equals(after)
