"""Plain words for the labels of estimates, and the order in which tables and plots nest them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from .. import marks
from ..sentences import capital, uncapital
from ..tables.names import LabelMap, Names
from .coefficients import Line, TermLayout
from .levels import Level, level_words, subgroup_words, variable_words
from .prose import Prose
from .report import LabelPath, Labels, Report

T = TypeVar("T")
K = TypeVar("K")
QUANTITIES = ("metric", "measure")
OUTER = (*QUANTITIES, "threshold", "model", "strategy", "variable", "group", "horizon")
INNER = ("analysis", "estimator", "term")
OURS = (*QUANTITIES, "analysis", "estimator")  # labels whose words are never the user's


class Versus(str):
    """The label of a contrast. It reads as text, such as "1 vs 0", and keeps its parts."""

    parts: tuple[Hashable, ...]
    is_difference: bool  # of two estimates, and not one estimate that compares strategies

    def __new__(cls, parts: Iterable[Hashable], is_difference: bool = False) -> Versus:
        parts = tuple(parts)
        made = super().__new__(cls, (" - " if is_difference else " vs ").join(map(str, parts)))
        made.parts, made.is_difference = parts, is_difference
        return made

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Versus, (self.parts, self.is_difference)


class Worded(str):
    """A label that is already in words."""


def label_text(value: Hashable) -> str:
    """A label as text, without the noise of a float's last digits."""
    exact = isinstance(value, numbers.Integral)
    return f"{float(value):z.10g}" if isinstance(value, numbers.Real) and not exact else str(value)


def marked(labels: LabelPath, text: str) -> str:
    """Some labels as a mark in a sentence."""
    each = [[c, vars(v) if type(v) in (Versus, Level) else v] for c, v in labels]
    return marks.mark("labels", text, each)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    found: dict[K, list[T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def distinct(rows: Iterable[Labels], column: str) -> list[Hashable]:
    """The values of a label, in the order in which they first appear."""
    return list(dict.fromkeys(row[column] for row in rows if row.get(column) is not None))


def nesting(rows: Sequence[Labels]) -> tuple[list[str], LabelPath]:
    """The columns that differ between rows, outermost first, and the labels that all share."""
    used = dict.fromkeys(c for row in rows for c, value in row.items() if value is not None)
    order = [c for c in dict.fromkeys([*OUTER, *used]) if c not in INNER] + list(INNER)
    varying = [c for c in order if len({row.get(c) for row in rows}) > 1]
    return varying, path(rows[0], [c for c in order if c not in varying])


def path(row: Labels, columns: Iterable[str]) -> LabelPath:
    return tuple((c, row[c]) for c in columns if row.get(c) is not None)


def sections(
    rows: Sequence[Labels], columns: Sequence[str]
) -> dict[LabelPath, dict[LabelPath, list[int]]]:
    """The positions of the rows, by section and then by line. The innermost label names a line."""
    found: dict[LabelPath, dict[LabelPath, list[int]]] = {}
    for position, row in enumerate(rows):
        own = path(row, columns)
        found.setdefault(own[:-1], {}).setdefault(own[-1:], []).append(position)
    if all(len(lines) == 1 for lines in found.values()):  # no heading is worth a line of its own
        return {(): {head + k: v for head, lines in found.items() for k, v in lines.items()}}
    outermost = list(dict.fromkeys([(), *(head[:1] for head in found)]))
    return dict(sorted(found.items(), key=lambda section: outermost.index(section[0][:1])))


class Wording:
    """The words for one result's labels, with the user's `labels=` in place of the defaults."""

    def __init__(
        self,
        report: Report,
        labels: LabelMap | None = None,
        percent: bool = False,
        exponentiate: bool = False,
    ) -> None:
        own, self.report = report.setting.vocabulary, report
        self.prose = Prose(own, Names(labels))
        self.prose.percent, self.prose.phrase = percent, self._of_mark
        self.percent, self.exponentiate = percent, exponentiate
        self.names, self.between = self.prose.names, report.between
        self.codes = {
            c: {**own.codes.get(c, {}), **report.words.get(c, {})}
            for c in {*own.codes, *report.words}
        }
        self.sources, self.unsaid, self.time = own.sources, own.unsaid, self._axis(own.time)
        self.arms = {str(level): level for level in own.arms}

    def _axis(self, default: str) -> str:
        """The axis of time. The periods of long data are counted from time zero."""
        label, unit = self.prose.clock, self.prose.unit
        if default != "Time":
            return default.replace("Periods", capital(f"{unit}s")) if unit else default
        return f"Time, {unit}s" if unit and label and label.isalpha() else label or default

    def tell(self, text: str, paper: bool = False) -> str:
        """A sentence with its marks in words, and for a `paper` without those that are advice."""
        self.prose.for_paper = paper
        return self.prose.tell(text)

    def _of_mark(self, labels: list[list[Any]]) -> str:
        each = [
            (c, (Versus if "parts" in v else Level)(**v) if isinstance(v, dict) else v)
            for c, v in labels
        ]
        words = self.phrase(tuple(each), units=False)
        return self.within(*each[0], words) if each else words

    @cached_property
    def layout(self) -> TermLayout:
        """The rows of a table of coefficients."""
        clock, treatment = self.prose.words.clock, self.sources.get("strategy")
        return TermLayout(self.report.coefficients, self.names, treatment, clock)

    def _term(self, name: str) -> str:
        """A coefficient alone. It keeps its name in `params`, unless a label reaches it."""
        if name not in self.report.coefficients:
            return self.names.term(name)
        bare = TermLayout(self.report.coefficients, Names(None), None, "").line(name)
        return name if (line := self.layout.line(name)) == bare else str(line)

    def unit(self, labels: Labels) -> str:
        """What follows a quantity's name if it is shown as a percentage."""
        unit = self.report.percent_unit(labels) if self.percent else ""
        return unit and f", {unit}"

    def _renamed(self, column: str, value: Hashable) -> str | None:
        for key in (column, self.sources.get(column)):
            if (level := self.names.level(key, value)) is not None:
                return level
        # A bare 0 or 1 means an arm, and must not rename a subgroup or a horizon too.
        if column == "strategy":
            return self.names.bare_arm(value)
        return self.names.name(value) if isinstance(value, str) else None

    def header(self, column: str) -> str:
        return self.names.name(column) or capital(self._column(column))

    def _column(self, column: str) -> str:
        """A label's name. One for each arm, as in delta[1], takes the arm's label if it has one."""
        name, _, arm = column.removesuffix("]").partition("[")
        own = self._renamed("strategy", self.arms[arm]) if arm in self.arms else None
        return column.replace("_", " ") if own is None else f"{name} for {self.names.inline(own)}"

    def value(self, column: str, value: Hashable) -> str:
        """A label, under its column's header."""
        unit = self.unit({column: value}) if column in QUANTITIES else ""
        return self._value(column, value) + unit

    def _value(self, column: str, value: Hashable) -> str:
        if isinstance(value, Worded | Line):
            return str(value)
        if column == "variable":
            return variable_words(self.names, value)
        if isinstance(value, Level):
            words = level_words(self.names, value.variable, value.value)
            return words or self._renamed(column, value.value) or label_text(value.value)
        if (renamed := self._renamed(column, value)) is not None:
            return renamed
        codes = self.codes.get(column, {})
        if (
            isinstance(value, Versus)
            and value.is_difference
            and (column == "strategy" or all(part in codes for part in value.parts))
        ):
            first, second = (self._value(column, part) for part in value.parts)
            return f"{first} minus {self.within(column, value.parts[1], second)}"
        if column == "strategy":
            return self._strategy(value)
        if column == "group" and column in self.sources:
            return subgroup_words(self.names, self.sources[column], value, label_text(value))
        if isinstance(value, str) and value in codes:
            return codes[value]
        if column == "horizon" and self.prose.unit and isinstance(value, numbers.Real):
            return self.prose.duration(float(value))
        return self._term(label_text(value)) if column == "term" else label_text(value)

    def within(self, column: str, value: Hashable, text: str) -> str:
        """A code's words, where they do not begin a phrase. The user's text is left alone."""
        ours = column in OURS and self._renamed(column, value) is None and text != label_text(value)
        return uncapital(text) if ours and text[1:2].islower() else text

    def _strategy(self, value: Hashable) -> str:
        words, named = [], False
        for part in map(str, value.parts if isinstance(value, Versus) else [value]):
            text = self._renamed("strategy", self.arms.get(part, part))
            if text is None and part in self.arms and not named:
                text, named = f"{self.names.variable(self.sources['strategy'])} = {part}", True
            if text is None and (rule := self.prose.rule(part)) != part:
                text = capital(rule)
            words.append(part if text is None else text)
        return " vs ".join(words)

    def phrase(self, labels: LabelPath, units: bool = True) -> str:
        """Labels with no header over them, so that a bare number has to say what it is."""
        words: list[str] = []
        for column, value in labels:
            text = (self.value if units else self._value)(column, value)
            if isinstance(value, Level):
                words = words[:-1] if ("variable", value.variable) in labels else words
                text = subgroup_words(self.names, value.variable, value.value, text)
            elif text == label_text(value) and not isinstance(value, str):
                text = f"{self.names.name(column) or self._column(column)} {text}"
            elif column == "analysis" and len(labels) > 1 and text == capital(str(value)):
                text = f"{value if words else text} analysis"
            words.append(self.within(column, value, text) if words else text)
        return ", ".join(words)

    def stubs(self, lines: Iterable[LabelPath]) -> tuple[str, dict[LabelPath, str]]:
        """The header over some lines, and the words for each."""
        lines = list(lines)
        columns = {column for line in lines for column, _ in line}
        if len(columns) != 1:
            return "", {line: self.phrase(line) or "Overall" for line in lines}
        words = {line: self.value(*line[0]) if line else "Overall" for line in lines}
        is_level = any(isinstance(value, Level) for line in lines for _, value in line)
        return self.header("subgroup" if is_level else columns.pop()), words

    def telling(self, labels: Iterable[tuple[str, Hashable]]) -> LabelPath:
        """Those of the labels shared by every row that say something, or that the user named."""
        return tuple(p for p in labels if p not in self.unsaid or self._renamed(*p) is not None)

    def quantity(self, rows: Sequence[Labels]) -> str | None:
        """The name of what is estimated, if it is the same in every row."""
        shared = [(c, value) for c, value in nesting(rows)[1] if c in QUANTITIES]
        name = self.phrase(tuple(shared), units=False)
        for kind in self.between:
            name = f"{name}, difference between {kind}" if name else f"Difference between {kind}"
        return name + self.unit(dict(shared)) if name else None

    def heading(self, rows: Sequence[Labels]) -> str:
        """What stands over the estimates."""
        if self.exponentiate and self.report.ratios:
            return self.report.ratios.name
        if name := self.quantity(rows):
            return name
        named = any(column in row for row in rows for column in QUANTITIES)
        mixed = named and None not in self.report.shares
        return "Estimate" if mixed else self.report.quantity + self.unit({})
