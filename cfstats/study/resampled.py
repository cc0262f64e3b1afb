"""A study of units that were drawn from another with replacement."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..sample.effective import effective_size
from .base import S


def resampled(study: S, counts: np.ndarray) -> S:
    """The study with each unit of its `completeness`, or else of its sample, `counts` times over.

    A row's copies follow each other, in the rows' order. Each further copy of a cluster has a new
    label, but the study's own unit is the one that was drawn, so no folds can part its copies.
    """
    prepared = study.prepared
    sample, settings, model = prepared.sample, prepared.settings, prepared.sample.completeness
    rows, units = (
        np.flatnonzero(sample.kept) if model is None else model.rows,
        (model or sample).units,
    )
    order = np.argsort(rows)
    unit = units.spread(np.arange(units.count))[order]
    times = counts[unit]
    data = sample.data.iloc[np.repeat(rows[order], times)].reset_index(drop=True)
    copy = np.arange(len(data)) - np.repeat(np.cumsum(times) - times, times)
    unit, name = np.repeat(unit, times), "original_unit"
    while name in data:
        name += "_"
    if (cluster := settings.cluster) is not None:
        labels = data[cluster]
        unit = pd.Series(unit).mask(labels.isna())  # such a row stays incomplete
        left = (part for formula in settings.formulas.values() for part in formula.response)
        read = {*settings.covariates, settings.folds, *(c for part in left for c in part.columns)}
        if cluster not in read:
            if labels.dtype.kind in "iuf":
                new = int(sample.data[cluster].max()) + 1 + unit + units.count * copy
            else:
                labels, new = labels.astype(object), labels.astype(str) + " #" + copy.astype(str)
            data[cluster] = new.where(copy > 0, labels).mask(labels.isna())
    data[name] = unit
    whole = prepared.remember(("whole", name), lambda: prepared.whole.assign(**{name: 0}))
    given = (
        settings.arguments | {"cluster": name} | ({} if model is None else {"missing": "weight"})
    )
    made = object.__new__(type(study))._prepare(data, given, whole=whole)
    for own, old in zip(made.prepared.outcomes, prepared.outcomes, strict=True):
        # Copies would read as clustering, which would double the penalty for few events.
        effective_size(prepared, old, sample.weights)
        made.prepared.cache["dispersion", own.key] = prepared.cache["dispersion", old.key]
    return made
