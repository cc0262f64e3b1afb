"""The imputation models' columns, in one source: those with gaps, and those that predict them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ...data.coding import as_labels, as_numbers, factorize, is_missing, kind_of
from ...design import Expression, Formula, build_design
from ...errors import CfstatsError, plural
from ...fits.chained import Conditioning, Gappy
from ...inference.influence import scatter
from ...inference.links import LOG
from ...sample.follow_up import FollowUp
from ...sample.patterns import recorded_outcomes, terms_without
from ...sample.sample import Sample

LEAST_KNOWN = 10
MOST_LEVELS = 30


class SourceColumns:
    """One source's `rows`, of all that are `usable`. A `formula` reads some of the `columns`."""

    def __init__(
        self,
        sample: Sample,
        usable: np.ndarray,
        rows: np.ndarray,
        formula: Formula,
        columns: Sequence[Hashable],
    ) -> None:
        self.sample, self.rows, self.formula, self.columns = sample, rows, formula, columns
        # A source may have no outcomes, so they are read with the other's.
        self.outcome = recorded_outcomes(sample, usable)[-1]
        self.among = np.searchsorted(usable, rows)
        self.frame, self.cluster = sample.data.iloc[rows], None
        if sample.settings.cluster is not None:
            codes = factorize(self.frame[sample.settings.cluster])[0]
            self.cluster = codes if codes.max() + 1 < len(rows) else None

    def predictors(self, incomplete: Sequence[Hashable]) -> Conditioning:
        """Every term and column that has no gaps, and the outcome. Cells are the arms."""
        sample, settings, frame = self.sample, self.sample.settings, self.frame
        barred = {*incomplete, *(c for c in self.formula.columns if c not in self.columns)}
        factors = [part for part in self.formula.factors if barred.isdisjoint(part.columns)]
        known = terms_without(self.formula, barred).plus(Formula.of_columns(factors))
        rest = [c for c in self.columns if c not in barred and c not in known.columns]
        known = known.plus(Formula.of_columns(c for c in rest if not is_missing(frame[c]).any()))
        terms = [*build_design(known, frame)[1]]
        if settings.weights is not None:
            terms.append(np.log(as_numbers(frame[settings.weights], "the weights")))
        arm = sample.supplied_arm[self.rows].astype(np.intp)
        outcome, recorded = self._outcome(arm)
        if sample.dose is not None:
            dose = as_numbers(settings.treatment.response[0].evaluate(frame), "the dose")
            dose = np.nan_to_num(dose - np.nanmean(dose)) if (arm >= 0).any() else 0.0 * arm
            terms += [dose, *(dose * y for y in outcome)]
        return Conditioning(np.array(terms), outcome, 2 * arm + recorded, self.cluster)

    def _outcome(self, arm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its terms, which are zero in the rows that lack it, and a mask of the others."""
        outcome, offset = self.outcome, self.sample.settings.offset
        recorded, y = outcome.recorded[self.among], outcome.values[self.among]
        if outcome.follow_up is not None:
            terms = list(self._follow_up(outcome.follow_up.whole, arm))
        else:
            terms = [y, np.log1p(y)] if outcome.link is LOG else [y]
        if offset is not None:
            logs = as_numbers(offset.evaluate(self.frame), "the offset")
            terms += [logs, np.exp(logs)]
        return np.array(terms) * recorded, recorded

    def _follow_up(self, whole: FollowUp, arm: np.ndarray) -> Iterator[np.ndarray]:
        """Each cause's indicator and Nelson-Aalen hazard, and the hazard of censoring."""
        rows, status = self.among, self.sample.settings.outcome.response[-1]
        entry = None if whole.entry is None else whole.entry[rows]
        time, ended, recorded = whole.time[rows], whole.ended[rows], whole.recorded[rows]
        own = replace(whole, time=time, entry=entry, recorded=recorded, origin=0.0)
        causes = [ended]
        if self.sample.settings.cause is not None:
            codes = factorize(status.evaluate(self.frame))[0]
            causes = [ended & (codes == code) for code in np.unique(codes[ended])]
        yield from causes
        for happened in (*causes, recorded & ~ended):
            hazard = np.zeros(len(rows))
            for inside in arm == np.unique(arm)[:, None]:
                times, counts = np.unique(time[inside & happened], return_counts=True)
                total = np.r_[0, np.cumsum(counts / np.maximum(own.numbers(inside, times), 1))]
                hazard[inside] = total[np.searchsorted(times, time[inside], "right")]
                if entry is not None:
                    hazard[inside] -= total[np.searchsorted(times, entry[inside], "right")]
            yield hazard

    def gappy(self, name: Hashable, where: str) -> tuple[Gappy, np.ndarray]:
        """A column to impute, and the row whose value each row is known to share."""
        known, same = ~is_missing(self.frame[name]), np.arange(len(self.rows))
        of_cluster = self._is_of_cluster(name, known)
        count = int(known.sum())
        if of_cluster and self.cluster is not None:
            member = np.full(self.cluster.max() + 1, -1)
            member[self.cluster[known]] = same[known]
            same = np.where(known | (member[self.cluster] < 0), same, member[self.cluster])
            known, count = known[same], int(np.sum(member >= 0))
        if count < LEAST_KNOWN and not known.all():
            raise CfstatsError(
                f"{name!r} is recorded in only {plural(count, 'cluster' if of_cluster else 'row')}"
                f"{where}, which is too few to impute it from. Leave it out."
            )
        response, is_category, terms = self._read(name, self.frame[[name]].iloc[same[known]])
        full = scatter(np.vstack([response, terms]), np.flatnonzero(known), len(known))
        return Gappy(str(name), known, full[0], is_category, full[1:], of_cluster), same

    def _is_of_cluster(self, name: Hashable, known: np.ndarray) -> bool:
        """Whether it never varies within a cluster, where chance would have made it do so."""
        if self.cluster is None:
            return False
        codes, cluster = factorize(self.frame[name])[0][known], self.cluster[known]
        clusters = len(np.unique(cluster))
        if np.unique([cluster, codes], axis=1).shape[1] > clusters:
            return False
        alike = np.sum(np.square(np.bincount(codes) / len(codes)))
        return bool(alike ** (len(codes) - clusters) < 0.01)

    def _read(self, name: Hashable, frame: pd.DataFrame) -> tuple[np.ndarray, bool, np.ndarray]:
        """What is modelled, whether that is a category, and its terms in the other models."""
        values, factors = frame[name], list[Expression]()
        factors += [part for part in self.formula.factors if part.columns == (name,)]
        design, x = build_design(Formula.of_columns(factors), frame)
        if kind_of(values) in ("number", "date"):
            is_date = kind_of(values) == "date" and len(x) > 1
            numbers = x[1] if is_date else as_numbers(values, f"the column {name!r}")
            distinct = len(np.unique(numbers))
            if distinct > 2 and not any(len(f.levels or ()) == distinct for f in design.factors):
                if len(x) == 2 and len(np.unique(x[1])) == distinct:  # such as its log
                    return x[1], False, x[1:]
                return numbers, False, np.vstack([numbers, x[1:]])
        codes, levels = as_labels(values, f"the column {name!r}", declared=True)
        if len(levels) > MOST_LEVELS:
            raise CfstatsError(
                f"{name!r} has {len(levels):,} categories, and at most {MOST_LEVELS} can be "
                "imputed. Merge some, or give its gaps a category of their own."
            )
        return codes, True, 1.0 * (codes == np.arange(1, len(levels))[:, None])
