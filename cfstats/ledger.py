"""What was done and what was found, as data. Summaries and methods paragraphs are made from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, TypeVar

from .errors import warn
from .marks import unmarked

T = TypeVar("T")
# A step, and a failure of resampling, are repeated by the methods paragraph.
Kind = Literal["finding", "step", "resampling", "no intervals"]


@dataclass(frozen=True)
class Note:
    """A footnote, whose `text` may hold marks. A `warning` is also raised, once."""

    text: str
    kind: Kind = "finding"
    warning: bool = False
    analysis: str | None = None  # if it concerns only one
    see: str = ""  # a call that shows more
    topic: tuple[str, ...] = ()  # of the notes on one topic, only the first is kept
    is_tally: bool = False  # its figures differ between imputed data sets, and one set's will do
    gain: tuple[str, str] | None = None  # a model and the terms that it gained, if it tells of that
    withholds: frozenset[str] = frozenset()  # of the estimates that use only these models

    def denies(self, analysis: str, uses: Collection[str]) -> bool:
        """Whether an estimate from these models loses its interval."""
        return analysis == self.analysis and "outcome" in uses and self.withholds.issuperset(uses)

    def __str__(self) -> str:
        return unmarked(f"{self.text} See {self.see}." if self.see else self.text)


@dataclass(frozen=True)
class FitRecord:
    """A model that was fitted. Each field is in words, as "logistic regression", or a mark."""

    role: str
    method: str
    response: str
    terms: str
    rows: str = ""  # such as "in the trial", unless it is all of them
    how: str = ""  # such as "separately in each arm"
    gained: tuple[str, ...] = ()
    learner: str = ""
    analysis: str | None = None  # that used it


@lru_cache(maxsize=256)
def _of_analysis(fit: FitRecord, analysis: str) -> FitRecord:
    return replace(fit, analysis=analysis)


class Ledger:
    """Notes and fit records, each once and in order. Iterating gives the notes."""

    def __init__(self, notes: Iterable[Note] = (), fits: Iterable[FitRecord] = ()) -> None:
        self._notes = {note.topic or note.text: note for note in notes}
        self.fits = dict.fromkeys(fits)
        self.is_read = True  # that of a resample is not, so nothing need be kept up for it

    def __iter__(self) -> Iterator[Note]:
        return iter(self._notes.values())

    def __or__(self, other: Ledger) -> Ledger:
        return Ledger([*self, *other], [*self.fits, *other.fits])

    @property
    def texts(self) -> list[str]:
        return [str(note) for note in self]

    @property
    def has_learners(self) -> bool:
        return any(fit.learner for fit in self.fits)

    def add(self, note: Note) -> None:
        self._notes.setdefault(note.topic or note.text, note)

    def note(self, text: str) -> None:
        """Have the summary say something."""
        self.add(Note(text))

    def warn(self, text: str) -> None:
        """Have the summary say something, and the fit warn of it."""
        self.add(Note(text, warning=True))

    def step(self, text: str) -> None:
        """Have the summary and the methods paragraph tell of a choice that was made."""
        self.add(Note(text, "step"))

    def gained(self, model: str, terms: str, kind: Kind = "finding") -> None:
        """Have the summary say that a model, such as the "outcome model", was given more terms."""
        self.add(Note(f"The {model} gained {terms}.", kind, gain=(model, terms)))

    def record(self, *fits: FitRecord) -> None:
        self.fits.update(dict.fromkeys(fits))

    def apart(self, make: Callable[[], T]) -> tuple[T, tuple[FitRecord, ...]]:
        """What `make` gives and the fits that it used, which are not entered."""
        entered, self.fits = self.fits, {}
        try:
            return make(), tuple(self.fits)
        finally:
            self.fits = entered

    def within(self, analysis: str, make: Callable[[], T]) -> T:
        """What `make` gives. The fits that it used are entered as those of one analysis."""
        made, fits = self.apart(make)
        self.record(*(_of_analysis(fit, analysis) for fit in fits))
        return made

    def about(self, analyses: Collection[str]) -> Ledger:
        """The entries but for those that concern only some other analysis."""
        kept = {None, *analyses}
        notes = (note for note in self if note.analysis in kept)
        return Ledger(notes, (fit for fit in self.fits if fit.analysis in kept))

    def announce(self, known: Iterable[Note] = ()) -> None:
        """Raise each warning that the user has not had already."""
        had = {note.text for note in known}
        for note in self:
            if note.warning and note.text not in had:
                warn(note.text, note.see)


def over_data_sets(ledgers: Sequence[Ledger]) -> Ledger:
    """The notes of every imputed data set, with a count where only some have one."""
    counts = Counter(note for own in ledgers for note in own)
    ledger = Ledger(fits=ledgers[0].fits)
    for note, count in counts.items():
        some = f"In {count} of {len(ledgers)} data sets: " if count < len(ledgers) else ""
        if some and note.is_tally:
            if note not in ledgers[0]:
                continue
            some = "In the first data set: "
        ledger.add(
            replace(note, text=some + note.text, topic=note.topic and (*note.topic, note.text))
        )
    return ledger
