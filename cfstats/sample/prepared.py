"""What a study knows once its arguments have met its data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from .. import marks
from ..data.coding import as_numbers
from ..data.frames import missing_rows
from ..data.records import Reason, in_none, unusable_rows
from ..data.spared import distinct_columns
from ..design import Formula
from ..errors import CfstatsError, listing
from ..fits.balancing import Balancing
from ..fits.terms import Terms
from ..ledger import Ledger, Note
from ..memo import Memo
from .completeness import weigh_for_gaps
from .folds import assign_folds
from .outcome import Outcome, read_outcomes
from .sample import COHORT, SOURCE_NAMES, TRIAL, Sample, arms_in
from .settings import Settings

T = TypeVar("T")


class Prepared:
    """The analysed rows, their outcomes and designs, and the fits that models share.

    Attributes
    ----------
    outcomes : list of Outcome
        One for each horizon, or just one.
    recorded : ndarray
        The count of rows with an outcome, by source and arm.
    also : tuple
        Further columns that a model conditions on, which may say who is incomplete.
    whole : DataFrame
        The data before any split, in which the labels that a formula names must occur.
    ledger : Ledger
        What every summary should say.
    """

    def __init__(
        self,
        data: pd.DataFrame,
        settings: Settings,
        excluded: Mapping[Reason, np.ndarray] | None = None,
        history: Iterable[str] = (),
        also: Iterable[Hashable] = (),
        whole: pd.DataFrame | None = None,
    ) -> None:
        self.data, self.whole = data, data if whole is None else whole
        self.settings, self.history, self.also = settings, tuple(history), tuple(also)
        self.sample = sample = self._select(data, excluded or {})
        self.ledger = Ledger(map(Note, self.history))
        self.cache = Memo()
        self._note_exclusions()
        self.outcomes = self._read_outcomes()
        self.ledger |= weigh_for_gaps(sample, self.also)
        cells = sample.cell[self.outcomes[0].recorded]
        self.recorded = np.bincount(cells, minlength=sample.counts.size + 2).reshape(2, -1)[:, 1:]
        self.offset = None
        if settings.offset is not None:
            self.offset = self._offset(settings.offset.evaluate(sample.frame))
        self.calibration = None
        if settings.target_means is not None:
            means = settings.target_means
            self.calibration = Balancing(means.means, means.values(sample.frame))
            if settings.target_n:
                self.ledger.step(
                    f"The errors allow for published means of {settings.target_n:,} people."
                )
            else:
                self.ledger.note(
                    "The target is the very people whose means were published."
                    + marks.advice(
                        " To describe the population that they were drawn from, give their number "
                        "in target_n=."
                    )
                )
        self.known_chances = self._known_chances()
        self._build_terms()
        self._note_outcomes()

    def _select(self, data: pd.DataFrame, excluded: Mapping[Reason, np.ndarray]) -> Sample:
        return Sample(data, self.settings, excluded)

    @property
    def awaits_imputation(self) -> bool:
        return self.settings.missing == "impute" and bool(self.sample.gaps)

    def _note_exclusions(self) -> None:
        sample = self.sample
        if self.awaits_imputation:
            return
        if sample.exclusions:
            self.ledger.warn(sample.exclusions)
        for source, name in enumerate(SOURCE_NAMES):
            own = sample.supplied_source == source if sample.gaps else np.zeros(0, dtype=bool)
            if own.any() and in_none(sample.gaps.values(), len(own))[own].sum() == 0:
                self.ledger.warn(
                    f"No {marks.PERSON} of {name} is complete, so it is left out altogether."
                )

    def _read_outcomes(self) -> list[Outcome]:
        return read_outcomes(self.sample, self.ledger)

    def _build_terms(self) -> None:
        """Build every design now, so that a study refuses a bad formula when it is made."""
        for role, formula in self.settings.formulas.items():
            if role != "extra_confounders":
                self.terms(formula)
            elif self.sample.sizes[COHORT]:
                self.terms(self.settings.treatment, extra=True)

    def parse(self, text: str, role: str, offsets: bool = False) -> Formula:
        """A model's own formula."""
        return Formula(text, self.whole, role, offsets)

    def making(self, columns: Iterable[Hashable]) -> None:
        """Give the analysed rows those of `columns` that this study makes from others."""

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something that depends only on the study, made when first needed."""
        return self.cache(key, make)

    def mentions_treatment(self, formula: Formula) -> bool:
        return bool(self.settings.treated_columns(formula))

    def terms(self, formula: Formula, extra: bool = False, typed: bool = True) -> Terms:
        """A right side, built once. `extra` adds the extra confounders, on the cohort's rows.

        Collinear terms are dropped with a warning, if the user `typed` them together.
        """
        rows = None
        if extra and self.settings.extra_confounders is not None:
            formula, rows = (
                formula.plus(self.settings.extra_confounders),
                self.sample.among((COHORT,)),
            )

        def build() -> Terms:
            uses_arm = self.mentions_treatment(formula) and self.sample.dose is None
            frame = self.sample.under() if uses_arm else self.sample.frame
            learned = self.settings.learners.keys() >= {"outcome", "treatment"}
            terms = Terms(formula, frame, rows, ranked=not learned)
            if terms.collinear and typed:
                self.ledger.warn(terms.collinear)
            return terms

        return self.remember(("terms", formula.key, rows is None), build)

    def folds(self, repeat: int) -> np.ndarray:
        """Each row's fold in one repeat of cross-fitting."""
        seed = self.seed(repeat).spawn(1)[0]
        return self.remember(
            ("folds", repeat), lambda: assign_folds(self.sample, self.settings.folds, seed)
        )

    def seed(self, repeat: int) -> np.random.SeedSequence:
        """The seed of folds and learners. It is 0 by default, so that a script repeats itself."""
        return np.random.SeedSequence([self.settings.seed or 0, repeat])

    def requiring(self, columns: Iterable[Hashable]) -> Prepared:
        """This study less the rows that lack any of `columns`."""
        columns, settings = distinct_columns(columns), self.settings
        known = {*settings.covariates, *settings.treatment_columns, *self.also}
        missing = missing_rows(self.sample.frame, columns)
        weighted = self.sample.completeness is not None or missing
        also = [name for name in columns if name not in known and weighted]
        return self.lacking(missing, also)

    def lacking(
        self, missing: Mapping[Hashable, np.ndarray], also: Sequence[Hashable] = ()
    ) -> Prepared:
        """`without` for rows that lack some named values, which the others may be weighted for."""
        reasons = unusable_rows(missing).items()
        return self.without({replace(why, gap=True): rows for why, rows in reasons}, also)

    def under(self, settings: Settings) -> Prepared:
        """The same rows with other settings."""
        sample = self.sample
        return Prepared(sample.data, settings, sample.excluded, self.history, self.also, self.whole)

    def without(
        self, reasons: Mapping[Reason, np.ndarray], also: Sequence[Hashable] = ()
    ) -> Prepared:
        """This study less some of its analysed rows, each mask under its reason."""
        reasons = {why: rows for why, rows in reasons.items() if rows.any()}
        if not (reasons or also):
            return self
        excluded = dict(self.sample.excluded)
        for why, rows in reasons.items():
            excluded[why] = excluded.get(why, np.zeros_like(self.sample.kept)).copy()
            excluded[why][self.sample.kept] |= rows

        masks = {why: np.packbits(rows).tobytes() for why, rows in reasons.items()}, also
        if self.cache.get("without", (None,))[0] != masks:  # only the latest is kept
            smaller = Prepared(
                self.sample.data,
                self.settings,
                excluded,
                self.history,
                (*self.also, *also),
                self.whole,
            )
            # Results on the same rows of one study have a covariance, however they lost the rest.
            kept = np.packbits(smaller.sample.kept).tobytes() if reasons else self.sample.token[1]
            smaller.sample.token = self.sample.token[0], kept
            self.cache["without"] = masks, smaller
        return self.cache["without"][1]

    def _offset(self, values: pd.Series) -> np.ndarray:
        offset = as_numbers(values, "the offset")
        if np.isnan(offset).any() or np.ptp(offset) > 30 or np.abs(offset).max() > 40:
            raise CfstatsError(
                f"The offset runs from {offset.min():g} to {offset.max():g}, which is not the log "
                'of an exposure. Give it on the log scale, as in offset="log(years)".'
            )
        return offset

    def _known_chances(self) -> dict[int, float] | None:
        """The trial's randomization probabilities, if they are given as numbers."""
        given, arms = self.settings.trial_treatment, self.sample.arms
        if not isinstance(given, float | dict):
            return None
        present = list(arms_in(self.sample.counts, (TRIAL,)))
        if isinstance(given, dict):
            chances = {arms.find(level, "trial_treatment"): p for level, p in given.items()}
        elif len(arms) == 2:
            chances = {0: 1 - given, 1: given}
        else:
            equal = abs(given * len(present) - 1) < 0.011
            chances = dict.fromkeys(present, 1 / len(present)) if equal else {}
        if present and sorted(chances) != present:
            raise CfstatsError(
                f"trial_treatment={given!r} does not fit the trial's arms, "
                f"{listing(arms.levels[a] for a in present)}. Give a dict with the probability "
                "of each, or leave it out."
            )
        return chances

    def _note_outcomes(self) -> None:
        sample, first = self.sample, self.outcomes[0]
        for source, name in enumerate(SOURCE_NAMES):
            counts, recorded = sample.counts[source], self.recorded[source]
            where = f" of {name}" if sample.sizes.all() else ""
            if lacking := int((counts - recorded)[recorded > 0].sum()):
                self.ledger.note(
                    f"The outcome is missing in {marks.people(lacking)}{where}. They stay in the "
                    "analysis, and outcomes are taken to be missing at random given the model "
                    "for being observed."
                )
        if (follow_up := first.follow_up) and (censored := int(np.sum(follow_up.whole.censored))):
            plain = (observed := self.settings.observed) is not None and not observed.columns
            given = "within each arm" if plain else "given the covariates"
            self.ledger.note(
                f"{marks.people(censored)} {'was' if censored == 1 else 'were'} censored before "
                f"{marks.time(follow_up.end)}. Censoring is taken to be independent of the event "
                f"{given}."
            )
