"""A study of units that were drawn from another with replacement."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..sample.effective import effective_size
from ..sample.long.prepared import LongPrepared
from ..sample.prepared import Prepared
from .base import S


def resampled(study: S, counts: np.ndarray) -> tuple[S, np.ndarray]:
    """The study with each unit `counts` times over, and which analysed row each of its own copies.

    The units are those of its `completeness`, or else of its sample. In long data, a person comes
    with their whole history. Each further copy of a cluster or a person has a new label, but the
    new study's own unit is the one that was drawn, so no folds can part its copies.
    """
    prepared, settings = study.prepared, study.prepared.settings
    unit = _units(prepared)
    times = np.where(unit < 0, 0, counts[unit])
    source = np.repeat(np.arange(len(unit)), times)
    data, unit = prepared.data.iloc[source].reset_index(drop=True), unit[source]
    copy = np.arange(len(data)) - np.repeat(np.cumsum(times) - times, times)
    left = (part for formula in settings.formulas.values() for part in formula.response)
    read = {*settings.covariates, settings.folds, *(c for part in left for c in part.columns)}
    labelled: set[Hashable] = {settings.cluster} - read - {None}
    if isinstance(prepared, LongPrepared):
        labelled.add(prepared.settings.layout.unit)
    name = "original_unit"
    while name in data:
        name += "_"
    data[name] = unit
    if settings.cluster is not None:  # a row with none stays incomplete
        data[name] = data[name].mask(data[settings.cluster].isna())
    for column in labelled:
        data[column] = _relabelled(prepared.data[column], source, copy)
    whole = prepared.remember(("whole", name), lambda: prepared.whole.assign(**{name: 0}))
    given = settings.arguments | {"cluster": name}
    given |= {} if prepared.sample.completeness is None else {"missing": "weight"}
    made = object.__new__(type(study))._prepare(data, given, whole=whole)
    for own, old in zip(made.prepared.outcomes, prepared.outcomes, strict=True):
        # Copies would read as clustering, which would double the penalty for few events.
        effective_size(prepared, old, prepared.sample.weights)
        made.prepared.cache["dispersion", own.key] = prepared.cache["dispersion", old.key]
    analysed = np.full(len(prepared.data), -1)
    analysed[_positions(prepared)] = np.arange(prepared.sample.count)
    return made, analysed[source[_positions(made.prepared)]]


def _positions(prepared: Prepared) -> np.ndarray:
    """Where each analysed row is in the data."""
    if isinstance(prepared, LongPrepared):
        return prepared.histories.order[prepared.sample.rows]
    return np.flatnonzero(prepared.sample.kept)


def _units(prepared: Prepared) -> np.ndarray:
    """The unit of each row of the data, or -1 for one that is never drawn."""
    sample, found = prepared.sample, np.full(len(prepared.data), -1)
    units = (sample.completeness or sample).units
    rows = _positions(prepared) if sample.completeness is None else sample.completeness.rows
    found[rows] = units.spread(np.arange(units.count))
    if isinstance(prepared, LongPrepared):
        order, person = prepared.histories.order, prepared.histories.person
        found[order] = pd.Series(found[order]).groupby(person).transform("max")
    return found


def _relabelled(column: pd.Series, source: np.ndarray, copy: np.ndarray) -> pd.Series:
    """The labels of some rows, with new ones for each copy after the first."""
    labels, (codes, distinct) = column.iloc[source].reset_index(drop=True), pd.factorize(column)
    if labels.dtype.kind in "iuf":
        new = pd.Series(int(column.max()) + 1 + codes[source] + len(distinct) * copy)
    else:
        labels, new = labels.astype(object), labels.astype(str) + " #" + copy.astype(str)
    return new.where(copy > 0, labels).mask(labels.isna())
