"""What a result says about itself, as plain data."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from .. import marks
from ..inference.estimates import Estimates
from ..inference.intervals import Scale
from ..ledger import Ledger, Note
from ..sentences import uncapital

Labels = Mapping[str, Hashable]
LabelPath = tuple[tuple[str, Hashable], ...]  # label columns and their values, from the outermost
PERCENT, POINTS = "%", "percentage points"


@dataclass(frozen=True)
class Vocabulary:
    """What a study's labels mean."""

    codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # words, by label column
    sources: Mapping[str, Hashable] = field(default_factory=dict)  # the data's column behind one
    arms: Sequence[Hashable] = ()
    unsaid: LabelPath = ()  # labels that tell a reader nothing when every row has them
    time: str = "Time"  # for an axis
    labels: Mapping[Hashable, object] = field(default_factory=dict)  # the study's `labels=`
    clock: Hashable = None  # the column of time, whose label has the unit
    nouns: tuple[str, str] = ("row", "rows")  # for what is counted
    shares: Mapping[Hashable, str] = field(default_factory=dict)  # as `Report`'s, of measures


class Ingredient(NamedTuple):
    """One factor of a coefficient. A `level` or a `reference` is alone in its tuple, if any."""

    factor: Hashable
    level: tuple[Hashable, ...] = ()
    reference: tuple[Hashable, ...] = ()
    is_flag: bool = False  # true or false, so that the variable's name is enough
    column: int = 0  # from 1, of a basis or of contrasts
    is_contrast: bool = False


class Coefficient(NamedTuple):
    """A column of a design, and the `place` of its term in the formula."""

    parts: tuple[Ingredient, ...]
    place: int


class Ratios(NamedTuple):
    """What coefficients are when exponentiated, and any caution."""

    name: str
    note: str = ""


class Tally(NamedTuple):
    """One arm's people, events and person-time, in words."""

    arm: Hashable
    source: str
    counts: str

    def __str__(self) -> str:
        return f"{marks.strategy(self.arm)}{self.source}: {self.counts}."


@dataclass(frozen=True)
class Setting:
    """What a study adds to a report. Each tuple holds sentences."""

    outcome: str = ""  # its column
    outcome_words: str = ""
    rows: str = ""  # what follows the count of those analysed
    events: tuple[str, ...] = ()
    population: str = ""
    horizons: str = ""
    assessed: str = ""  # the same, as it follows "at"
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
    """The words that go with some estimates. Any text may hold `marks`, for `Wording.tell`.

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
    shares : dict
        "%" for each metric that is a proportion, and "percentage points" for each
        that is a difference of two. The key of estimates with no metric or measure is None.
    coefficients : dict
        What each term is, if the estimates are the coefficients of a formula.
    ratios : Ratios, optional
        What they are when exponentiated, if that has a meaning.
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
    shares: Mapping[Hashable, str] = field(default_factory=dict)
    coefficients: Mapping[str, Coefficient] = field(default_factory=dict)
    ratios: Ratios | None = None

    def percent_unit(self, labels: Labels) -> str:
        """The unit of an estimate when it is multiplied by 100, or nothing if it is not to be."""
        key = labels.get("metric", labels.get("measure"))
        parts = getattr(key, "parts", None)  # of a difference between two metrics
        known = self.setting.vocabulary.shares if "measure" in labels else self.shares
        unit = known.get(parts[0] if parts else key, "")
        return unit and (POINTS if self.between else unit)

    def noting(self, *notes: str) -> Report:
        """The report with more footnotes, which come first."""
        return replace(self, ledger=Ledger(map(Note, notes)) | self.ledger)

    @property
    def rows(self) -> str:
        return marks.people(self.nobs) + self.setting.rows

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
    def _joint_test(self, positions: Sequence[int]) -> tuple[int, float]: ...
