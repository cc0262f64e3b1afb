"""What a result says about itself, as plain data."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from ..errors import plural
from ..inference.estimates import Estimates
from ..inference.intervals import Scale
from ..ledger import Ledger, Note
from .sentences import uncapital

Labels = Mapping[str, Hashable]
LabelPath = tuple[tuple[str, Hashable], ...]  # label columns and their values, from the outermost


@dataclass(frozen=True)
class Vocabulary:
    """What a study's labels mean."""

    codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # words, by label column
    sources: Mapping[str, Hashable] = field(default_factory=dict)  # the data's column behind one
    arms: Sequence[Hashable] = ()
    unsaid: LabelPath = ()  # labels that tell a reader nothing when every row has them
    time: str = "Time"  # for an axis
    labels: Mapping[Hashable, object] = field(default_factory=dict)  # the study's `labels=`


class Tally(NamedTuple):
    """One arm's people, events and person-time, in words."""

    arm: Hashable
    source: str
    counts: str


@dataclass(frozen=True)
class Setting:
    """What a study adds to a report. Each tuple holds sentences."""

    outcome: str = ""
    nouns: tuple[str, str] = ("row", "rows")  # for what is counted
    rows: str = ""  # what follows their count
    population: str = ""
    horizons: str = ""
    followed: tuple[Tally, ...] = ()
    question: tuple[str, ...] = ()
    exclusions: tuple[str, ...] = ()
    approach: tuple[str, ...] = ()  # the analyses and estimators, whose errors allow for each fit
    weighting: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()  # that identify the estimand
    needs: tuple[str, ...] = ()  # of the models
    cross_fitting: str = ""
    cluster: Hashable = None
    by_source: bool = False  # whether a bootstrap resampled each source apart
    vocabulary: Vocabulary = field(default_factory=Vocabulary)


@dataclass(frozen=True)
class Report:
    """The words that go with some estimates.

    Attributes
    ----------
    title, estimand : str
        The table's title, and what was estimated, which must read well after "We estimated".
    ledger : Ledger
        The footnotes, and the models that were fitted.
    assumptions, design, method : tuple of str
        The model's own sentences. Each assumption must read well after "assumes that". The methods
        paragraph also has the `design` before its fitted models, and the `method` after them.
    errors : str, optional
        How the standard errors were found, where the `cov_type` does not say it.
    words : dict
        For a label column, plain words for its codes.
    quantity : str
        The axis of estimates that have neither a metric nor a measure.
    between : tuple of str
        What the estimates are differences between, such as "models", if they are differences.
    one_sided : bool
        Whether the p-values are for values above the null alone.
    names : tuple of str
        The index of `params`, where the labels would make a clumsy one.
    question : str
        Whatever else defines the estimand and its estimator, beyond the title, labels and scope.
        It is never shown. Results are pooled only if it is the same.
    sides : tuple of Report
        For a difference between two kinds of model, each one's own, which tells of its fits.
    """

    title: str
    estimand: str
    nobs: int
    ledger: Ledger = field(default_factory=Ledger)
    setting: Setting = field(default_factory=Setting)
    assumptions: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()  # to the assumptions
    design: tuple[str, ...] = ()
    method: tuple[str, ...] = ()
    errors: str | None = None
    words: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    quantity: str = "Estimate"
    between: tuple[str, ...] = ()
    one_sided: bool = False
    names: tuple[str, ...] = ()
    question: str = ""
    sides: tuple[Report, ...] = ()

    def noting(self, *notes: str) -> Report:
        """The report with more footnotes, which come first."""
        return replace(self, ledger=Ledger(map(Note, notes)) | self.ledger)

    @property
    def rows(self) -> str:
        return plural(self.nobs, *self.setting.nouns) + self.setting.rows

    @property
    def rests_on(self) -> list[str]:
        """Sentences on every assumption."""
        clauses = "; that ".join(uncapital(text).removesuffix(".") for text in self.assumptions)
        own = [f"The analysis assumes that {clauses}."] if clauses else []
        return [*self.setting.conditions, *own, *self.caveats, *self.setting.needs]


class Reported(Protocol):
    """What a table, a paragraph or a plot reads of some results."""

    estimates: Estimates
    labels: list[Labels]
    scales: list[Scale]
    at_bound: np.ndarray
    report: Report

    @property
    def params(self) -> pd.Series: ...
    @property
    def pvalues(self) -> pd.Series: ...
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame: ...
