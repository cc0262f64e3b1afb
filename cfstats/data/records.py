"""Which rows can be analysed, and their weights and clusters."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from .. import marks
from ..errors import CfstatsError, plural
from ..inference.influence import Units
from ..inference.linear.matrix import EVERY_ROW, Rows
from ..inference.run import Sampling
from .coding import as_labels, as_numbers
from .frames import missing_rows

MOST_REASONS = 20  # that a sentence lists


@dataclass(frozen=True)
class Reason:
    """Why some rows are left out. Weights can make up for a `gap`, which is a missing value.

    `column` is the covariate or treatment that is missing, if a formula of the study names it.
    """

    words: str
    gap: bool = field(default=False, compare=False)
    column: Hashable = field(default=None, compare=False)
    said: str = field(default="", compare=False)  # the words with marks, if they name a column


class Records:
    """The rows that a model analyses, and an account of the others.

    Parameters
    ----------
    supplied : int
        The count of rows that were given. The next four arguments have a value for each.
    excluded : dict
        For each reason, a mask. A row can have several reasons.
    weights, cluster, person : optional
        A person's rows are one independent unit, unless a cluster holds them.
    origin : ndarray, optional
        The supplied row behind each record. By default, each row that is `kept` is a record.
    """

    nouns = ("row", "rows")

    def __init__(
        self,
        supplied: int,
        excluded: Mapping[Reason, np.ndarray] | None = None,
        weights: np.ndarray | None = None,
        cluster: pd.Series | None = None,
        person: np.ndarray | None = None,
        origin: np.ndarray | None = None,
    ) -> None:
        self.excluded = dict(excluded or {})
        self.kept = in_none(self.excluded.values(), supplied)
        if not self.kept.any():
            cure = " If a blank means that a code is absent, fill it with 0."
            cure *= len(self.excluded) > MOST_REASONS
            raise CfstatsError(f"No complete rows are left. {self.exclusions}{cure}")
        if origin is None and self.excluded:
            origin = np.flatnonzero(self.kept)
        self.origin: Rows = EVERY_ROW if origin is None else origin
        self.count = supplied if origin is None else len(origin)
        self.token = uuid.uuid4().hex, b""  # the data, and which of its rows if not all
        self.weighted, self.clustered = weights is not None, cluster is not None
        self.weights = np.ones(self.count)
        if weights is not None:
            self.weights = weights[self.origin] / weights[self.origin].mean()
        codes = None if person is None else np.unique(person[self.origin], return_inverse=True)[1]
        if cluster is not None:
            codes = as_clusters(cluster.iloc[self.origin])
        self.units = Units(self.count, codes)

    @property
    def nobs(self) -> int:
        return self.count

    @property
    def sampling(self) -> Sampling:
        weights = self.weights if self.weighted else None
        return Sampling(self.units, self.token, weights, self.clustered)

    @property
    def exclusions(self) -> str | None:
        """A sentence that counts the rows left out, by reason."""
        return left_out(self.excluded, self.kept, self.nouns) if self.excluded else None


def in_none(masks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Which of `count` rows are in none of the masks."""
    return ~np.any([np.zeros(count, dtype=bool), *masks], axis=0)


def complete_rows(frame: pd.DataFrame, columns: Iterable[Hashable]) -> np.ndarray:
    """A mask of the rows that have all of `columns`."""
    return in_none(missing_rows(frame, columns).values(), len(frame))


def _about(what: str, column: Hashable) -> Reason:
    return Reason(f"{what} {column}", said=f"{what} {marks.terms([[column]], str(column))}")


def unusable_rows(
    missing: Mapping[Hashable, np.ndarray],
    weights: np.ndarray | None = None,
    column: Hashable = None,
) -> dict[Reason, np.ndarray]:
    """A mask for each reason that applies: a missing value, or a zero in the weights' `column`."""
    reasons = {_about("missing", name): rows for name, rows in missing.items()}
    if weights is not None:
        reasons[_about("zero", column or "weight")] = weights == 0
    return {reason: rows for reason, rows in reasons.items() if rows.any()}


def left_out(
    reasons: Mapping[Reason, np.ndarray], kept: np.ndarray, nouns: tuple[str, str] = Records.nouns
) -> str:
    """A sentence that counts the rows that were not `kept`, by reason."""
    each = [f"{rows.sum():,} {why.said or why.words}" for why, rows in reasons.items()]
    if len(each) > MOST_REASONS:
        each[MOST_REASONS // 2 :] = [f"and {len(each) - MOST_REASONS // 2:,} other reasons"]
    counts = "; ".join(each)
    whole = marks.people(len(kept)) if nouns == Records.nouns else plural(len(kept), *nouns)
    return f"Left out {np.sum(~kept):,} of {whole}: {counts}."


def as_weights(values: pd.Series) -> np.ndarray:
    """Sampling weights, of which none is negative."""
    role = "weights" if values.name is None else f"weights {values.name!r}"
    weights = as_numbers(values, f"the {role}")
    if negative := int(np.sum(weights < 0)):
        raise CfstatsError(
            f"The {role} are negative in {plural(negative, 'row')}. Sampling weights must be "
            "positive; correct or remove those rows."
        )
    return weights


def as_clusters(values: pd.Series) -> np.ndarray:
    """A code for each row's cluster, of which there are at least two."""
    name = "" if values.name is None else repr(values.name)
    codes, levels = as_labels(values, f"the cluster {name}".rstrip())
    if len(levels) < 2:
        raise CfstatsError(
            f"cluster={name} has one value, so there are no independent units to find an error "
            "from. Name a finer unit, or leave cluster= out."
        )
    return codes
