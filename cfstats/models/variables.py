"""Subgroups of several variables. Each has its own rows and models, as in a call with it alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import series
from ..inference.joining import join
from ..inference.run import Among, Found, Options
from ..ledger import FitRecord, Ledger, Note
from ..nuisance.passes import resampling_strata
from ..present.labels import grouped
from ..sample.sample import Sample
from ..sentences import uncapital

if TYPE_CHECKING:
    from .on_grid import GridModel


def estimate_together(model: GridModel[Any], options: Options) -> Found:
    """The estimates of each variable's own model, with their joint covariance."""
    among = _among(model)
    parts = [
        (part, at, among[i] if among else None) for i, (part, at) in enumerate(model.apart()) if at
    ]
    found = [part.estimates(replace(options, among=own)) for part, _, own in parts]
    padded = among and options.cov_type != "bootstrap"
    estimates = join(
        [each for each, _ in found],
        [own.units for *_, own in parts if own] if padded else None,
        len(among[0].strata) if among else 0,
    )
    ledgers = [part.ledger | said for (part, *_), (_, said) in zip(parts, found, strict=True)]
    notes = [
        note
        for (part, *_), ledger in zip(parts, ledgers, strict=True)
        for note in _told_apart(part, ledger, model)
    ]
    order = np.argsort(np.concatenate([at for _, at, _ in parts]))
    estimates = estimates.take(order) if np.any(np.diff(order) < 0) else estimates
    return estimates, Ledger(_gains_together(notes), _fits(ledgers))


def _told_apart(part: GridModel[Any], ledger: Ledger, whole: GridModel[Any]) -> Iterator[Note]:
    """A variable's notes. If it has rows of its own, they say which variable they are about."""
    sample, known = part.prepared.sample, set(whole.ledger.texts)
    words = whole.scope.variable(part.grid.by)
    for note in ledger:
        if (
            sample.count < whole.prepared.sample.count
            and str(note) not in known
            and note.gain is None
        ):
            kind = "step" if note.text == sample.exclusions else note.kind
            note = replace(
                note, text=f"For the subgroups of {words}: {uncapital(note.text)}", kind=kind
            )
        yield replace(note, topic=note.topic and (*note.topic, note.text))


def _gains_together(notes: Sequence[Note]) -> Iterator[Note]:
    """The notes, with one for all that a model gained for one variable or another."""
    for first, *rest in grouped(notes, lambda n: n.gain[0] if n.gain else n.text).values():
        gains = dict.fromkeys(note.gain[1] for note in (first, *rest) if note.gain)
        if first.gain and len(gains) > 1:
            text = f"The {first.gain[0]} gained {series(gains)}, each for its own subgroups."
            first = replace(first, text=text, gain=None)
        yield first


def _fits(ledgers: Sequence[Ledger]) -> Iterator[FitRecord]:
    """Each model once, with what it gained for any of the variables."""
    every = (fit for ledger in ledgers for fit in ledger.fits)
    for fit, own in grouped(every, lambda fit: replace(fit, gained=())).items():
        yield replace(fit, gained=tuple(dict.fromkeys(name for f in own for name in f.gained)))


def _among(model: GridModel[Any]) -> list[Among]:
    """Each variable's units among those of the study, or nothing if all have the same."""
    if len({part.prepared.sample.token for part in model.variables}) == 1:
        return []
    samples = [each.prepared.sample for each in (model, *model.variables)]
    keys = [_keys(sample) for sample in samples]
    every = pd.Index(np.concatenate(keys)).unique()
    places, nested = [every.get_indexer(own) for own in keys], model.grid.target.name == "all"
    each = [resampling_strata(sample.completeness or sample, nested) for sample in samples]
    strata = np.zeros(len(every), dtype=bool)
    if all(own.any() for own in each):  # else some cluster spans the sources
        strata[np.concatenate(places)] = np.concatenate(each)
    rows = (samples[0].completeness or samples[0]).units.rows
    return [Among(own, strata, rows) for own in places[1:]]


def _keys(sample: Sample) -> np.ndarray:
    """For each unit, a number that it has in every sample of the same data."""
    model, column = sample.completeness, sample.settings.cluster
    rows, units = (
        np.flatnonzero(sample.kept) if model is None else model.rows,
        (model or sample).units,
    )
    if units.cluster is None:
        return rows
    codes = pd.factorize(sample.data[column])[0][rows]
    keys = np.empty(units.count, dtype=np.intp)
    keys[units.cluster] = np.where(codes < 0, -1 - rows, codes)  # a row with no cluster is a unit
    return keys
