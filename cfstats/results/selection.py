"""Choosing rows by their labels, for plots and curves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..data.coding import yes_or_no
from ..errors import CfstatsError, as_list, listing, suggest
from ..estimators.columns import ESTIMATOR_ALIASES
from ..present.labels import Labels, distinct
from ..sample.strategy import Strategy


def _respelt(strategy: Any, held: Sequence[Any]) -> Any:
    """The label of a yes/no arm or contrast that was given as 1, 0 or "1 vs 0"."""

    def codes(label: Any) -> list[float | None]:
        return [yes_or_no(part) for part in str(label).split(" vs ")]

    wanted = codes(strategy)
    return next((own for own in held if None not in wanted and codes(own) == wanted), strategy)


def having(rows: Sequence[Labels], wanted: Mapping[str, Any]) -> list[int]:
    """The positions of the rows that have, for each label, the value or a value that is wanted."""
    found = list(range(len(rows)))
    for label, given in wanted.items():
        held = distinct((rows[i] for i in found), label)
        values = [v.name if isinstance(v, Strategy) else v for v in as_list(given)]
        if label == "estimator":
            values = [ESTIMATOR_ALIASES.get(v, v) for v in values]
        if label == "strategy":
            values = [v if v in held else _respelt(v, held) for v in values]
        for value in values or [given]:
            if value not in held:
                raise CfstatsError(
                    f"These results have no {label}={value!r}.{suggest(value, held)} "
                    + (f"Choose from {listing(held, most=20)}." if held else "Leave it out.")
                )
        found = [i for i in found if rows[i].get(label) in values]
    return found
