"""The `labels=` of every summary and plot: the user's words for variables, levels and codes."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Protocol

from ..data.coding import as_text, yes_or_no
from ..errors import CfstatsError

# A category's column in a design, such as C(stage, levels=...)[T.II] or stage[II].
CATEGORY = re.compile(r"(?:(?:C|factor)\((?P<inner>[^,()]+).*\)|(?P<bare>[^\[]+))\[(?P<level>.*)\]")
INTERACTION = re.compile(r":(?![^\[(]*[\])])")  # a colon outside brackets

PROTECTED = re.compile(r"\{([A-Z][^\W_]*(?:[-' ][^\W_]+)*)\}")  # as BibTeX protects a capital
PROPER = re.compile(
    r"(?:Glasgow|Charlson|Elixhauser|Karnofsky|Gleason|Killip|Framingham|Apgar|Barthel|Rankin"
    r"|Townsend|Medicare|Medicaid|Hispanic|Asian|Black|White|\w+'s)\b(?! (?:blood|cell))"
)
TIMES = {"second": "sec", "minute": "min", "hour": "hr h", "day": "d", "week": "wk"}
TIMES |= {"month": "mo", "quarter": "", "year": "yr y"}
UNIT = re.compile(
    r"(?P<name>.+?)(?:, (?P<after>[^,()]+)| [(\[](?P<inside>[^()]+)[)\]])"
)  # a tail, if it is one
MEASURES = re.compile(r"%|°.|[kmµμn]?[gm]|[md]?[lL]|lbs?|mm ?Hg|kPa|bpm|points|[$€£]|\S+/\S.*")


def time_unit(label: str) -> str:
    """The unit of time that a label names, in the singular, or nothing.

    It is the label's tail if that is one, and else the label's only such word. After a number, as
    in "6-month periods", a word is not the unit.

    Examples
    --------
    >>> [time_unit(x) for x in ("years", "Follow-up, d", "Days to 1-year visit", "Time, 3 months")]
    ['year', 'day', 'day', '']
    """
    found = UNIT.fullmatch(label)
    tail = (found["after"] or found["inside"] if found else label).lower().removesuffix("s")
    for unit, short in TIMES.items():
        if tail in (unit, *short.split()):
            return unit
    counted = r"(?:\d|\b(?:two|three|four|five|six|ten|half|of))[\s-]*[a-z]+"
    words = re.findall(r"[a-z]+", re.sub(counted, "", label.lower()))
    # "Second" and "quarter" have other meanings, unless they are plural.
    named = {w.removesuffix("s") for w in words if w not in ("second", "quarter")} & TIMES.keys()
    return named.pop() if len(named) == 1 else ""


def split_unit(label: str) -> tuple[str, str]:
    """A label without its unit, and the unit, if it ends with one.

    Examples
    --------
    >>> split_unit("Age, years"), split_unit("Sodium (mmol/L)"), split_unit("Death, any cause")
    (('Age', 'years'), ('Sodium', 'mmol/L'), ('Death, any cause', ''))
    """
    if found := UNIT.fullmatch(label):
        tail = found["after"] or found["inside"]
        if MEASURES.fullmatch(tail) or (tail.isalpha() and time_unit(tail)):
            return found["name"], tail
    return label, ""


class LabelMap(Protocol):
    """A dict keyed by variables, levels or codes. `Mapping[Hashable, ...]` takes no str keys."""

    def items(self) -> Iterable[tuple[Hashable, object]]: ...


def _entry(entries: Mapping[Hashable, object], value: Hashable) -> str | None:
    """The entry for a value. Yes and no answer to 1 and 0, and those to them."""
    if value in entries:
        return str(entries[value])
    code = yes_or_no(value)
    alike = (key for key in entries if code is not None and yes_or_no(key) == code)
    return next((str(entries[key]) for key in alike), None)


class Names:
    """Each entry is a new name, a dict of new levels, or a pair of both. Any may go unused.

    Examples
    --------
    >>> names = Names({"sex": ("Sex", {1: "Women"})})
    >>> names.term("C(sex)[T.1]"), names.equals("sex", 1), names.equals("sex", 0)
    ('Sex: Women', 'Women', 'Sex = 0')
    """

    def __init__(self, labels: LabelMap | None) -> None:
        if not isinstance(labels, Mapping | None):
            raise CfstatsError(
                'labels= takes a dict of code to text, such as {"dr": "AIPW", 1: "Surgery"}.'
            )
        self._names: dict[Hashable, str] = {}
        self.renamed: dict[Hashable, Mapping[Hashable, object]] = {}
        self._proper: set[str] = set()  # the words whose capital the user has protected
        for key, entry in (labels or {}).items():
            for part in entry if isinstance(entry, tuple | list) else [entry]:
                if isinstance(part, Mapping):
                    self.renamed[key] = {as_text(k): self._text(text) for k, text in part.items()}
                elif part is not None:
                    self._names[as_text(key)] = self._text(part)

    def _text(self, label: object) -> str:
        if found := PROTECTED.match(text := str(label)):
            self._proper.add(found[1])
            return found[1] + text[found.end() :]
        return text

    def inline(self, label: str) -> str:
        """A label within a sentence. It loses its first capital, unless that seems to be a name's.

        Examples
        --------
        >>> names = Names({"x": "{Duke} index"})
        >>> [names.inline(x) for x in ("No RHC", "HbA1c", "Swan-Ganz use", names.variable("x"))]
        ['no RHC', 'HbA1c', 'Swan-Ganz use', 'Duke index']
        """
        first, *rest = label.split() or [""]
        is_name = PROPER.match(label) or label.startswith(tuple(self._proper))
        is_title = any(word.istitle() and word[1:2].islower() for word in rest[:1])
        is_word = first[1:2].islower() and first[1:].islower()
        return label[0].lower() + label[1:] if is_word and not (is_name or is_title) else label

    def __bool__(self) -> bool:
        return bool(self._names or self.renamed)

    def over(self, others: Names) -> Names:
        """These names, and `others` for what these leave out."""
        both = Names(None)
        both._names, both._proper = others._names | self._names, others._proper | self._proper
        both.renamed = {
            key: {**others.renamed.get(key, {}), **self.renamed.get(key, {})}
            for key in others.renamed | self.renamed
        }
        return both

    def name(self, key: Hashable) -> str | None:
        """The new name of a variable or a code, if it has one."""
        return self._names.get(key)

    def level(self, variable: Hashable, value: Hashable, is_arm: bool = False) -> str | None:
        """The new name of a level, if it has one. A bare entry may name one that `is_arm`."""
        named = _entry(self.renamed.get(variable, {}), value)
        return (named or self.bare_arm(value)) if is_arm else named

    def bare_arm(self, value: Hashable) -> str | None:
        """The name that an entry such as ``1: "Surgery"`` gives an arm."""
        # Other text names a variable, which may well be called y or n.
        arms = {k: name for k, name in self._names.items() if k == value or not isinstance(k, str)}
        return _entry(arms, value)

    def variable(self, key: Hashable) -> str:
        """What a variable is called."""
        return self._names.get(as_text(key), str(key))

    def equals(self, variable: Hashable, value: Hashable) -> str:
        """A level that stands alone: its new name, or else the variable and the value."""
        return self.level(variable, value) or f"{self.variable(variable)} = {value}"

    def arm(self, treatment: Hashable, value: Hashable) -> str:
        """The same for an arm, which a bare entry such as ``1: "Surgery"`` also names."""
        return self.level(treatment, value, is_arm=True) or self.equals(treatment, value)

    def term(self, term: str) -> str:
        """A column of a design. It stays as it is unless some part of it has a new name."""
        if term in self._names:
            return self._names[term]
        parts = INTERACTION.split(term)
        words = [self._factor(part) for part in parts]
        return term if words == parts else " \N{MULTIPLICATION SIGN} ".join(words)

    def _factor(self, text: str) -> str:
        if text in self._names or not (found := CATEGORY.fullmatch(text)):
            return self.variable(text)
        variable, level = found["inner"] or found["bare"], found["level"].removeprefix("T.")
        if variable not in self._names and variable not in self.renamed:
            return text
        value = {"True": 1, "False": 0}.get(level, level.removesuffix(".0"))
        for key, words in self.renamed.get(variable, {}).items():
            if key == value or str(key) in (level, value):
                return f"{self.variable(variable)}: {words}"
        return self.variable(variable) + ("" if level == "True" else f": {level}")
