"""How large a design may be."""

from __future__ import annotations

import numpy as np

from ..errors import CfstatsError

MAX_COLUMNS = 5000
MAX_CELLS = 10**9  # rows times columns, which is 8 GB
WORKING_COPIES = 2  # the fewest that a fit holds at once


def check_size(what: str, rows: int, columns: int) -> None:
    """Refuse a matrix that is past a limit, or for which there is no room, before it is made."""
    if columns > MAX_COLUMNS:
        raise too_wide(what, columns)
    size = f"{what} takes the design to {rows:,} rows by {columns:,} columns"
    cure = "Use fewer terms or levels, or a sample of the rows."
    if rows * columns > MAX_CELLS:
        raise CfstatsError(f"{size}, and the limit is {MAX_CELLS:,} cells. {cure}")
    try:
        np.empty(WORKING_COPIES * rows * max(columns, 0))  # reserved, and never touched
    except MemoryError:
        raise CfstatsError(
            f"{size}. Fitting it needs over {WORKING_COPIES * rows * columns * 8e-9:.1f} GB, "
            f"which is more memory than is free. {cure}"
        ) from None


def too_wide(what: str, columns: int) -> CfstatsError:
    """The refusal of a term that gives too many columns."""
    return CfstatsError(
        f"{what} takes the design to {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Is an "
        "identifier or a measurement taken as a category? Remove the term or group its levels; "
        "for standard errors by group, use cluster=."
    )
