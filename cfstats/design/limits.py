"""How large a design may be."""

from __future__ import annotations

import numpy as np

from ..errors import CfstatsError
from ..limits import DENSE_CELLS

MAX_COLUMNS = 100_000
DENSE_COLUMNS = 5000
WORKING_COPIES = 2  # the fewest that a fit holds at once


def check_size(what: str, rows: int, columns: int) -> None:
    """Refuse a dense matrix that is past a limit, or has no room, before it is made."""
    if columns > DENSE_COLUMNS:
        raise too_wide(what, columns, DENSE_COLUMNS)
    size = f"{what} takes the design to {rows:,} rows by {columns:,} columns"
    cure = "Use fewer terms or levels, or a sample of the rows."
    if rows * columns > DENSE_CELLS:
        raise CfstatsError(f"{size}, and the limit is {DENSE_CELLS:,} cells. {cure}")
    try:
        np.empty(WORKING_COPIES * rows * max(columns, 0))  # reserved, and never touched
    except MemoryError:
        raise CfstatsError(
            f"{size}. Fitting it needs over {WORKING_COPIES * rows * columns * 8e-9:.1f} GB, "
            f"which is more memory than is free. {cure}"
        ) from None


def too_wide(what: str, columns: int, limit: int = MAX_COLUMNS) -> CfstatsError:
    """The refusal of a term that gives too many columns."""
    return CfstatsError(
        f"{what} takes the design to {columns:,} columns, and the limit is {limit:,}. Is an "
        "identifier or a measurement taken as a category? Remove the term or group its levels; "
        "for standard errors by group, use cluster=."
    )
