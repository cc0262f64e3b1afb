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
        for key, entry in (labels or {}).items():
            for part in entry if isinstance(entry, tuple | list) else [entry]:
                if isinstance(part, Mapping):
                    self.renamed[key] = {as_text(level): text for level, text in part.items()}
                elif part is not None:
                    self._names[as_text(key)] = str(part)

    def over(self, others: Names) -> Names:
        """These names, and `others` for what these leave out."""
        both = Names(None)
        both._names = others._names | self._names
        both.renamed = {
            key: {**others.renamed.get(key, {}), **self.renamed.get(key, {})}
            for key in others.renamed | self.renamed
        }
        return both

    def name(self, key: Hashable) -> str | None:
        """The new name of a variable or a code, if it has one."""
        return self._names.get(key)

    def level(self, variable: Hashable, value: Hashable) -> str | None:
        """The new name of a level, if it has one."""
        return _entry(self.renamed.get(variable, {}), value)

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
        return self.level(treatment, value) or self.bare_arm(value) or self.equals(treatment, value)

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
