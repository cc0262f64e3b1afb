"""Choosing rows by their labels, for plots and curves."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from ..data.coding import yes_or_no
from ..errors import CfstatsError, as_list, check_keywords, listing, suggest
from ..estimators.equations import ESTIMATOR_ALIASES
from ..present.labels import QUANTITIES, Versus, distinct, path
from ..present.report import Labels, Reported
from ..sample.strategy import Strategy

OPTIONS = ("ax", "alpha", "labels", "percent", "label")


def _respelt(strategy: Hashable, held: Sequence[Hashable]) -> Hashable:
    """The label of a yes/no arm or contrast that the user typed as 1, 0 or "1 vs 0"."""
    wanted = [yes_or_no(part) for part in str(strategy).split(" vs ")]
    for own in held if None not in wanted else ():
        if [yes_or_no(str(p)) for p in (own.parts if isinstance(own, Versus) else [own])] == wanted:
            return own
    return strategy


def having(rows: Sequence[Labels], wanted: Mapping[str, object]) -> list[int]:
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


def select(results: Reported, selection: Mapping[str, object]) -> list[int]:
    """The positions with the selected labels, narrowed to the first quantity among them."""
    rows = results.labels
    check_keywords("plot", selection, [*OPTIONS, *(c for r in rows for c in r)])
    chosen = having(rows, selection)
    free = [column for column in QUANTITIES if column not in selection]
    first = path(rows[chosen[0]], free)
    chosen = [i for i in chosen if path(rows[i], free) == first]
    axis = [(results.scales[i].link.name, results.scales[i].null) for i in chosen]
    if len(set(axis)) > 1 and any(len(as_list(selection.get(c, ""))) > 1 for c in QUANTITIES):
        raise CfstatsError(
            "These quantities have different scales, so they cannot share an axis. Plot each "
            "on an Axes of its own."
        )
    chosen = [i for i, own in zip(chosen, axis, strict=True) if own == axis[0]]
    slopes = [i for i in chosen if rows[i].get("term") != "Intercept"]
    return chosen if "term" in selection else slopes or chosen
