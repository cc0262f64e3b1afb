"""Sentences as a reader sees them: each mark in the words of the labels."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

from ..errors import plain, plural, series
from ..marks import MARK, Mark
from ..sentences import capital
from ..tables.names import Names, split_unit, time_unit
from .report import Vocabulary
from .terms import Term, TermWords, terms_of_columns

MOST_LISTED = 12  # times or levels
FEW_COVARIATES = 3  # fewer are repeated, and not referred to
SINGULAR = {"people": "person", "women": "woman", "men": "man", "children": "child"}
# Our own advice is marked (`marks.advice`), but a note may quote a refusal, which has no marks.
# There a sentence for the programmer shows code, or begins with one of the commands of a cure.
CODE = re.compile(r"\w=|\w\(\)|\bcf\.|, use ")
COMMAND = re.compile(
    r"(?:To [^,]+, |(?:Add|Check|Choose|Correct|Fit|Give|Judge|Leave|Lower|Merge|Name|Remove"
    r"|Report|See|Transform|Try|Update|Use) )"
)


def _terms(listed: Iterable[Sequence[Hashable]]) -> list[Term]:
    return [tuple(term) for term in listed]


def _plainly(value: Hashable) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


class Prose:
    """It has a method for each kind of mark, which gives None to leave the plain text.

    Examples
    --------
    >>> from cfstats import marks
    >>> own = Vocabulary(clock="t", labels={"a": "Statin", "t": "Follow-up, years"})
    >>> Prose(own).tell(f"{marks.variable('a')} is a drug, at t and by {marks.time(5)}.")
    'Statin is a drug, at t and by 5 years.'
    """

    def __init__(self, own: Vocabulary, names: Names | None = None) -> None:
        self.names = Names(own.labels) if names is None else names.over(Names(own.labels))
        self.treatment, self.arms = own.sources.get("strategy"), own.arms
        self.clock = None if own.clock is None else self.names.name(own.clock)
        self.unit = time_unit(self.clock or "")
        self.words = TermWords(self.names, self.unit and f"{self.unit}s")
        self.nouns = own.nouns
        if several := self.names.name("rows"):
            several = self.names.inline(several)
            self.nouns = SINGULAR.get(several, several.removesuffix("s")), several
        self.percent = self.for_paper = False
        self.phrase: Callable[[list[list[object]]], str] | None = None
        self.shared: list[Term] = []  # the covariates that were listed

    def tell(self, text: str, within: bool = False) -> str:
        """The text, with each mark in words. It begins a sentence, unless it is `within` one."""
        told, end = "", 0
        for found in MARK.finditer(text):
            own, told, end = Mark.read(found), told + text[end : found.start()], found.end()
            words = getattr(self, f"_{own.kind}")(*own.data)
            words = own.text if words is None else words
            if own.kind == "level" and told.endswith(" with ") and self._is_group(*own.data):
                told, words = told.removesuffix("with "), f"in the {words} group"
            if (not (told or within) or told.endswith(". ")) and self._is_ours(own, words):
                words = capital(words)
            told += words
        return plain(told + text[end:])

    def _is_ours(self, own: Mark, words: str) -> bool:
        """Whether a first letter can be a capital, unlike that of a column or of pH."""
        return own.kind == "noun" or (words != own.text and words.partition(" ")[0].islower())

    def list_once(self, sentences: list[str]) -> list[str]:
        """The sentences, with one more that lists the covariates, to which the others refer."""
        found = [
            (position, own.kind, _terms(own.data[0]))
            for position, text in enumerate(sentences)
            for own in map(Mark.read, MARK.finditer(text))
            if own.kind in ("covariates", "variables") and len(own.data[0]) >= FEW_COVARIATES
        ]
        lists = [own for _, kind, own in found if kind == "covariates"]
        if not lists:
            return sentences
        counts = Counter(map(frozenset, lists))
        first, self.shared = found[0][0], max(lists, key=lambda x: (counts[frozenset(x)], -len(x)))
        listing = f"The covariates were {self.words.listed(self.shared)}."
        return [*sentences[:first], listing, *sentences[first:]]

    def _variable(self, key: Hashable) -> str | None:
        if (label := self.names.name(key)) is None:
            words = str(self.words.factor(key))
            return None if words == str(key) else words
        name, unit = split_unit(label)
        return self.names.inline(name) + (f" ({unit})" if unit else "")

    def _prediction(self, key: Hashable) -> str | None:
        return self.names.name(key) and f"the prediction ({self._variable(key)})"

    def _expression(self, text: str) -> str:
        return self.words.expression(text)

    def _level_label(self, key: Hashable, value: Hashable) -> str | None:
        return self.names.level(key, value, is_arm=key == self.treatment) or None

    def _is_group(self, key: Hashable, value: Hashable) -> bool:
        return key == self.treatment and self._level_label(key, value) is not None

    def _level(self, key: Hashable, value: Hashable) -> str | None:
        if (label := self._level_label(key, value)) is not None:
            # "Yes" or "II" says nothing without its variable.
            alone = key == self.treatment and label.lower() not in ("yes", "no")
            if alone or self.names.name(key) is None:
                return self.names.inline(label)
            value = self.names.inline(label)
        elif (name := self.names.name(key)) is None:
            return None
        elif unit := split_unit(name)[1]:
            return f"{self.words.factor(key)} = {_plainly(value)} {unit}"
        return f"{self.words.factor(key)} = {_plainly(value)}"

    def _levels(self, key: Hashable, values: list[Hashable]) -> str | None:
        read = self.words.factor(key)
        if self.names.name(read.key) is None and read.key not in self.names.renamed:
            return None
        each = [self.names.inline(self.names.level(read.key, x) or "") or x for x in values]
        more = f" or {len(each) - MOST_LISTED:,} more" * (len(each) > MOST_LISTED)
        return f"{read} = {series(each[:MOST_LISTED], 'or')}{more}"

    def _coefficients(self, names: list[str]) -> str | None:
        words, bare = self._columns(names), Prose(Vocabulary())._columns(names)
        whole = not any(name.endswith("]") for name in names)
        if words == bare:
            return None
        return words if whole else f"{plural(len(names), 'coefficient')} of {words}"

    def _instead(self, words: str) -> str | None:
        """Code that has no words of its own, and that a paper or a labelled table does without."""
        return words if self.names or self.for_paper else None

    def _event(self, key: Hashable, value: Hashable) -> str | None:
        label = self.names.level(key, value)
        return self._level(key, value) if label is None else self.names.inline(label)

    def _strategy(self, label: Hashable) -> str | None:
        if label in self.arms:
            return self._level(self.treatment, label) or f"{self.treatment} = {label}"
        words = self.rule(str(label))
        return None if words == label else f'"{words}"'

    def rule(self, text: str) -> str:
        """A strategy's name. One that is its expression takes the labels of its columns."""
        if (label := self.names.name(text)) is not None:
            return self.names.inline(label)
        if not re.search("[<>=]", text):
            return text
        words = self.words.expression(text)
        return text if words == TermWords(Names(None)).expression(text) else words

    def _terms(self, listed: list[list[Hashable]]) -> str:
        return self.words.listed(_terms(listed))

    def _columns(self, names: Sequence[Hashable]) -> str:
        return self.tell(self.words.listed(terms_of_columns(names)), within=True)

    def _covariates(self, listed: list[list[Hashable]]) -> str:
        return self._beside(_terms(listed), self.shared)

    def _variables(self, listed: list[list[Hashable]]) -> str:
        own = {self.words.factor(name).name: (name,) for (name,) in listed}
        read = (self.words.factor(factor) for term in self.shared for factor in term)
        shared = dict.fromkeys(own.get(each.name, (each.name,)) for each in read)
        return self._beside(list(own.values()), list(shared))

    def _beside(self, own: list[Term], shared: list[Term]) -> str:
        """Some terms, by how they differ from those that were listed if that is shorter."""
        more = [term for term in own if term not in shared]
        fewer = [term for term in shared if term not in own]
        if not shared or len(more) + len(fewer) >= len(own):
            return self.words.listed(own)
        added, dropped = self.words.listed(more), self.words.listed(fewer)
        if added in (self.words.factor(term[0]).name for term in shared):
            added = f"a linear term in {added}"
        if more and fewer:
            return f"the covariates, with {added} in place of {dropped}"
        return "the covariates" + f" plus {added}" * bool(more) + f" except {dropped}" * bool(fewer)

    def _horizon(self, times: list[float]) -> str | None:
        return self._times(times) if self.unit else None

    def _times(self, times: list[float], lead: str = "", after: str = "") -> str:
        """Times with their unit, or else with what comes before and after bare numbers."""
        words = [f"{time:.7g}" for time in times]
        listed = series(words)
        if len(words) > MOST_LISTED:
            lead, listed = "", f"{len(words):,} times up to {times[-1]:.4g}"
        if not self.unit:
            return f"{lead}{listed}{self.tell(after, within=True)}"
        return f"{listed} {self.unit}{'s' * (words != ['1'])}"

    def duration(self, time: float) -> str:
        """A time with its unit, if there is one."""
        return self._times([time])

    def _person_time(self, amount: str) -> str | None:
        own = self.nouns[0] if self.nouns[0] == "patient" else "person"
        return f"{amount} {own}-{self.unit}s" if self.unit else None

    def _people(self, count: int, kind: str) -> str:
        return plural(count, *(kind + noun for noun in self.nouns))

    def _noun(self, number: int) -> str:
        return self.nouns[number]

    def _share(self, value: float, unit: str) -> str | None:
        return f"{100 * value:.3g}{unit}" if self.percent else None

    def _advice(self, text: str) -> str:
        return "" if self.for_paper else text

    def _labels(self, path: list[list[object]]) -> str | None:
        return self.phrase and self.phrase(path)


def for_paper(text: str, keep_first: bool) -> str:
    """A note without its sentences for the programmer. No label or column's name is looked at."""
    masked = MARK.sub(lambda found: "_" * len(found[0]), text)
    starts = [0, *(found.end() for found in re.finditer(r"(?<!et al)\. (?=[A-Z_\d])", masked))]
    kept = []
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        own = masked[start:end]
        if (keep_first and not start) or not (CODE.search(own) or (start and COMMAND.match(own))):
            kept.append(text[start:end])
        elif not start:
            break
    return "".join(kept).rstrip()
