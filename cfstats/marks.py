"""Marks in a sentence, where the reader's words go.

A sentence is written once, when a model is fitted, and labels can come later. So it holds a mark
for each column, formula, arm, time and count of rows. A mark survives any f-string. It has its
plain text, in the data's own names, which messages show. Tables and the methods paragraph reword
it (`present/prose.py`), and touch nothing that is not marked.
"""

from __future__ import annotations

import json
import numbers
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

START, MIDDLE, END = "\ufdd0\ufdd1\ufdd2"  # which Unicode keeps for a program's own use
_INSIDE = f"[^{START}-{END}]*"
MARK = re.compile(f"{START}(\\[{_INSIDE}\\]){MIDDLE}({_INSIDE}){END}")


class Mark(NamedTuple):
    """What a mark stands for, and its plain text."""

    kind: str
    data: list[Any]
    text: str

    @classmethod
    def read(cls, found: re.Match[str]) -> Mark:
        kind, *data = json.loads(found[1])
        return cls(kind, data, found[2])


def _storable(value: object) -> object:
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return str(value)


def mark(kind: str, text: object, *data: object) -> str:
    """A mark of a kind that `Prose` has a method for, with that method's arguments."""
    shown = re.sub(f"[{START}-{END}]", "\ufffd", unmarked(str(text)))
    return f"{START}{json.dumps([kind, *data], default=_storable)}{MIDDLE}{shown}{END}"


def unmarked(text: str) -> str:
    """The text with each mark as its plain text.

    Examples
    --------
    >>> unmarked(f"{people(1200)} had {level('sex', 'F')} by {time(5)}")
    "1,200 rows had sex = 'F' by time 5"
    """
    return MARK.sub(r"\2", text)


def variable(key: Hashable, text: str | None = None) -> str:
    """A column, or anything else that a label can name."""
    return mark("variable", key if text is None else text, key)


def expression(text: str) -> str:
    """Arithmetic or a condition on columns."""
    return mark("expression", text, text)


def level(key: Hashable, value: Hashable, text: str | None = None) -> str:
    """One level of a column, which may be the treatment."""
    return mark("level", f"{key} = {value!r}" if text is None else text, key, value)


def strategy(label: Hashable, text: str | None = None) -> str:
    """An arm or a rule, by its label."""
    return mark("strategy", repr(label) if text is None else text, label)


def terms(listed: Iterable[Sequence[Hashable]], text: str, adjusted: bool = False) -> str:
    """Terms, each as its factors. Those that a model is `adjusted` for are listed only once."""
    return mark("covariates" if adjusted else "terms", text, [list(term) for term in listed])


def variables(names: Iterable[Hashable], text: str) -> str:
    """Covariates, whatever terms they are in. They too are listed only once."""
    return mark("variables", text, [[name] for name in names])


def columns(names: Iterable[Hashable], text: str) -> str:
    """Columns of a design, by their names."""
    return mark("columns", text, list(names))


def time(value: float) -> str:
    """A time of follow-up."""
    return mark("times", f"time {value:g}", [value], "time ")


def people(count: int, kind: str = "") -> str:
    """A count of a study's rows, of some `kind` such as "incomplete "."""
    return mark("people", f"{count:,} {kind}{'row' if count == 1 else 'rows'}", count, kind)


def share(value: float, text: str, unit: str = "%") -> str:
    """A proportion, or a difference of two, which is a percentage where the table's are."""
    return mark("share", text, value, unit)


def instead(code: str, words: str) -> str:
    """Code, and the words that a paper or a labelled table has in its place."""
    return mark("instead", code, words)


def advice(text: str) -> str:
    """Part of a sentence that is for the programmer, and not for a paper."""
    return mark("advice", text, text)


PERSON, PEOPLE = mark("noun", "row", 0), mark("noun", "rows", 1)
NO_HORIZON = instead("No horizon=", "No horizon")
