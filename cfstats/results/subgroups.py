"""What stands beside the effects in subgroups: the effect in everyone, and the counts by arm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.removed import Removed, changed
from ..errors import CfstatsError
from ..inference.rubin import rubin
from ..present.subgroups import Beside, Counts
from .at_times import followed_rows, prepared_of, strategies_of
from .base import Results
from .derived import are_ratios
from .removal import compact


def with_context(beside: Beside, results: Results) -> Beside:
    """`beside` with counts, which are means over any imputations, and the overall estimates."""
    from .pooling import Imputations

    origin = results.origin
    fits: Sequence[Results] = origin.parts if isinstance(origin, Imputations) else [results]
    counts, wholes = _mean_counts(fits), [own for fit in fits if (own := _overall(fit))]
    counted = "starts" if prepared_of(results).sample.nouns[1] == "starts" else "N"
    if len(wholes) < len(fits) or any(own.labels != wholes[0].labels for own in wholes):
        return replace(beside, counts=counts, counted=counted)
    first = wholes[0]
    estimates = first.estimates
    if isinstance(origin, Imputations):
        estimates = rubin([own.reported for own in wholes], are_ratios(first.scales), origin.dof)
    plain = Results(compact(estimates), first.labels, first.scales, first.report, first.origin)
    overall = changed(plain, origin=Removed())
    return replace(beside, overall=overall, counts=counts + _mean_counts(wholes), counted=counted)


def _overall(results: Results) -> Results | None:
    """The same call without `by=`, unless these were derived from others or it is refused."""
    if (model := results.model) is None or model.overall is None:
        return None
    try:
        return model.overall.results(model.options)
    except CfstatsError:
        return None


def _mean_counts(fits: Sequence[Results]) -> list[Counts]:
    return [
        {
            name: tuple(np.mean([_counts(fit, position, side) for fit in fits], axis=0))
            for side, name in enumerate(strategies_of(fits[0], position))
        }
        for position in range(len(fits[0].labels))
    ]


def _counts(results: Results, position: int, side: int) -> tuple[float, float]:
    """The events and the rows whose outcomes stand for one strategy, without weights."""
    rows, cell = (
        np.any(followed_rows(results, position, side), axis=0),
        results.origin.cells(position)[side],
    )
    outcome, prepared = cell.outcome, prepared_of(results, position)
    events = np.nan
    if outcome.follow_up is not None:
        follow_up = cell.policy.censoring(outcome.follow_up)
        events = np.sum(rows & follow_up.by(follow_up.event, outcome.horizon))
    elif outcome.binary and not prepared.settings.is_long:
        events = np.sum(rows * outcome.values)
    return float(events), float(np.sum(rows))
