"""The rows that a study analyses, and an account of those that it leaves out."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..data.callables import as_column
from ..data.coding import as_binary, as_labels, kind_of
from ..data.frames import missing_rows
from ..data.records import (
    Reason,
    Records,
    as_weights,
    unusable_rows,
)
from ..errors import CfstatsError, listing
from .arms import Arms, code_arms
from .settings import Settings

if TYPE_CHECKING:
    from .completeness import Completeness

COHORT, TRIAL = 0, 1
SOURCE_NAMES = ("the observational study", "the trial")


def arms_in(counts: np.ndarray, sources: tuple[int, ...]) -> tuple[int, ...]:
    """The arms that have any row in `sources`, given counts by source and arm."""
    return tuple(np.flatnonzero(counts[list(sources)].sum(axis=0)).tolist())


class Sample(Records):
    """The complete rows of a frame, with their source, arm, weight and cluster.

    Attributes
    ----------
    data, frame : DataFrame
        The rows supplied, and the rows analysed. `kept` is the mask between them.
    source, arm : ndarray
        For each analysed row, COHORT or TRIAL, and its arm. The arm is -1 in a source that
        records no treatment. `supplied_source` and `supplied_arm` cover every supplied row.
    weights : ndarray
        Sampling weights, times any weights for incomplete rows, with a mean of one.
    completeness : Completeness or None
        The model behind those second weights.
    """

    completeness: Completeness | None = None

    def __init__(
        self,
        data: pd.DataFrame,
        settings: Settings,
        excluded: Mapping[Reason, np.ndarray],
        person: np.ndarray | None = None,
    ) -> None:
        self.data, self.settings = data, settings
        self.supplied_source = source = _source(data, settings)
        self.arms, arm, dose = self._code_arms()
        self.supplied_arm = arm
        weights = None if settings.weights is None else as_weights(data[settings.weights])
        cluster = None if settings.cluster is None else data[settings.cluster]
        excluded = {**self._incomplete(weights), **excluded}
        super().__init__(len(data), excluded, weights, cluster, person)
        self.frame = data.iloc[self.origin] if self.excluded else data
        self.source, self.arm = source[self.origin], arm[self.origin]
        self.dose = None if dose is None else dose[self.origin]
        cells = np.bincount(self.cell, minlength=2 * (len(self.arms) + 1)).reshape(2, -1)
        self.sizes, self.counts = cells.sum(axis=1), cells[:, 1:]  # by source; by source and arm
        if not self.counts.any():
            raise CfstatsError(
                f"The treatment {self.arms.name!r} is missing in every complete row."
            )

    def _code_arms(self) -> tuple[Arms, np.ndarray, np.ndarray | None]:
        treatment = self.settings.treatment.response[0]
        name = treatment.column or treatment.text
        return code_arms(treatment.evaluate(self.data), name, self.settings.treated)

    def _incomplete(self, weights: np.ndarray | None) -> dict[Reason, np.ndarray]:
        s, source, lacking = self.settings, self.supplied_source, self.supplied_arm < 0
        named = [c for c in (s.weights, s.cluster) if c is not None]
        named += [] if isinstance(s.folds, int) else [s.folds]
        missing = missing_rows(self.data, [*s.covariates, *named])
        if s.extra_confounders is not None:
            extra = missing_rows(self.data, s.extra_confounders.columns)
            missing = {c: rows & (source == COHORT) for c, rows in extra.items()} | missing
        if s.trial is not None:
            missing[str(s.trial.left)] = source < 0
        if lacking.any():  # a source with no treatment at all is a target of covariates only
            missing[self.arms.name] = lacking & np.isin(source, np.unique(source[~lacking]))
        # A row with no source or no weight cannot enter the model for being complete.
        unusable = {
            c: missing.pop(c) for c in (s.weights, s.trial and str(s.trial.left)) if c in missing
        }
        gaps = {
            Reason(why.words, True, None if column in named else column, why.said): rows
            for column, rows in missing.items()
            for why in unusable_rows({column: rows})
        }
        return gaps | unusable_rows(unusable, weights, s.weights)

    @cached_property
    def gaps(self) -> dict[Reason, np.ndarray]:
        """The part of `excluded` that is for a missing value."""
        return {why: rows for why, rows in self.excluded.items() if why.gap}

    @property
    def blank(self) -> np.ndarray:
        """The supplied rows with no treatment, outcome or covariate, as at the end of a sheet."""
        s, rows = self.settings, self.supplied_arm < 0
        columns = {*s.outcome_columns, *s.covariates}
        missing = missing_rows(self.data, columns) if rows.any() else {}
        return np.all([rows, *missing.values()], axis=0) & (len(missing) == len(columns))

    def supplied(self, rows: np.ndarray) -> pd.DataFrame:
        """A mask of the analysed rows as a frame, with their share of the incomplete rows."""
        positions = np.flatnonzero(self.kept)[rows]
        if (model := self.completeness) is not None:
            positions = np.r_[positions, model.rows[self.count :][rows[model.companions()]]]
        return self.data.iloc[np.sort(positions)]

    def column(self, given: Any, role: str) -> pd.Series:
        """The user's values, of which there is one for each row supplied, on `data`."""
        return as_column(given, self.data, role)

    @property
    def cell(self) -> np.ndarray:
        """One code for each combination of source and arm."""
        return self.source * np.int8(len(self.arms) + 1) + self.arm + np.int8(1)

    def among(self, sources: tuple[int, ...], arms: tuple[int, ...] | None = None) -> np.ndarray:
        """A mask of the rows in these sources and, if given, these arms."""
        mask = (
            self.source == sources[0] if len(sources) == 1 else np.full(self.count, bool(sources))
        )
        if arms is not None:
            mask &= self.arm == arms[0] if len(arms) == 1 else np.isin(self.arm, arms, kind="sort")
        return mask

    @property
    def chooses(self) -> np.ndarray:
        """Whether each source has several arms, and so a choice of treatment to be confounded."""
        return np.count_nonzero(self.counts, axis=1) > 1

    @cached_property
    def spellings(self) -> pd.Series:
        """For each arm, the treatment column's commonest value, with the column's dtype."""
        column, positions = self.frame[self.arms.name], []
        for arm in range(len(self.arms)):
            if not len(rows := np.flatnonzero(self.arm == arm)):
                raise CfstatsError(
                    f"No row has {self.arms.label(arm)}, so a formula or model that uses the "
                    "treatment cannot be evaluated there. Remove the treatment from it."
                )
            codes = pd.factorize(column.iloc[rows], sort=True)[0]
            positions.append(rows[np.argmax(codes == np.bincount(codes).argmax())])
        return column.iloc[positions]

    def under(self, arm: int | None = None) -> pd.DataFrame:
        """The frame with everyone's treatment set to `arm`, or else spelt one way in each arm."""
        frame = self.frame.copy(deep=False)
        frame[self.arms.name] = self.treatment(arm)
        return frame

    def treatment(self, arm: int | None = None) -> pd.Series:
        """That frame's column of the treatment."""
        arms = np.maximum(self.arm, 0) if arm is None else np.full(self.count, arm)
        spellings = self.spellings
        if arm is None and kind_of(spellings) in ("text", "category"):
            # In a formula the reference is then the first arm, however the labels sort.
            spellings = pd.Series(pd.Categorical(list(spellings), list(spellings)))
        return pd.Series(spellings.array.take(arms), self.frame.index, spellings.dtype, copy=False)

    def to_series(self, values: np.ndarray, name: str) -> pd.Series:
        """A column of the analysed rows, on the user's index and in the user's order."""
        return pd.Series(values, index=self.frame.index, name=name)


def _source(data: pd.DataFrame, settings: Settings) -> np.ndarray:
    if settings.trial is None:
        is_trial = settings.target_means or settings.trial_treatment is not None
        return np.full(len(data), TRIAL if is_trial else COHORT, dtype=np.int8)
    values, name = settings.trial.response[0].evaluate(data), settings.trial.left
    if (coded := as_binary(values)) is None:
        levels = as_labels(values, f"the source {name!r}")[1]
        raise CfstatsError(
            f"The left side of trial=, {name!r}, must be true for the trial's rows, but it has "
            f'the values {listing(levels)}. Write "I({name} == <label>) ~ ...", with the '
            "trial's value in place of <label>."
        )
    return np.where(np.isnan(coded), -1, coded).astype(np.int8)
