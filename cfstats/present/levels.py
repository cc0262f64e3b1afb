"""Words for a subgroup variable and its levels, whether it is a column or an expression."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from ..tables.names import Names, split_unit
from .terms import TermWords

NAME = r"`[^`]+`|[^\W\d][\w.]*"
CONSTANT = r"""-?[\d.]+(?:e-?\d+)?|'[^']*'|"[^"]*\""""
COMPARISON = re.compile(rf"(?:I\()?\s*({NAME})\s*([<>]=?|[=!]=)\s*({CONSTANT})\s*\)?")
RECODING = re.compile(rf"(?:C|factor|(?:pd\.)?q?cut)\(\s*({NAME})\s*(?:,.*)?\)")
INTERVAL = re.compile(r"([(\[])([-+.\w]+), ?([-+.\w]+)([)\]])")
SIGNS = {">=": "<≥", ">": "≤>", "<": "≥<", "<=": ">≤"}  # where it is false, and where it is true


@dataclass(frozen=True, eq=False)
class Level:
    """The label of a subgroup among those of several variables.

    It prints and compares as its value does, but differs from that value of another variable.
    """

    variable: Hashable
    value: Hashable

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Level):
            return (self.variable, self.value) == (other.variable, other.value)
        return self.value == other

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return repr(self.value)

    def __str__(self) -> str:
        return str(self.value)


def variable_words(names: Names, variable: Hashable) -> str:
    """What heads the levels of a variable.

    >>> variable_words(Names({"age": "Age, years"}), "age >= 65")
    'Age, years'
    """
    if names.name(variable) is not None or not isinstance(variable, str):
        return names.variable(variable)
    words = TermWords(names, in_table=True)
    if found := COMPARISON.fullmatch(variable) or RECODING.fullmatch(variable):
        return names.variable(found[1].strip("`"))
    parts = re.split(r"\s*(&&?|\|\|?| and | or )\s*", variable)
    if len({"&" in j or "and" in j for j in parts[1::2]}) == 1 and all(
        map(COMPARISON.fullmatch, parts[::2])
    ):
        each = [subgroup_words(names, part, True, "") for part in parts[::2]]
        return (" and " if parts[1].strip() in ("&", "&&", "and") else " or ").join(each)
    is_condition = re.search("[<>=]|%in%", variable)
    return words.expression(variable) if is_condition else str(words.factor(variable))


def level_words(names: Names, variable: Hashable, value: Hashable) -> str | None:
    """A level under that heading, unless its value says it all.

    >>> [level_words(Names(None), "age >= 65", value) for value in (False, True)]
    ['< 65', '≥ 65']
    """
    if (own := names.level(variable, value)) is not None:
        return own
    if found := RECODING.fullmatch(str(variable)):
        return names.level(found[1].strip("`"), value) or _interval(str(value))
    if not isinstance(value, bool | np.bool_):
        return None
    if not (found := COMPARISON.fullmatch(str(variable))):
        return "Yes" if value else "No"
    column, sign, constant = found[1].strip("`"), found[2], found[3]
    if sign in SIGNS:
        return f"{SIGNS[sign][int(value)]} {constant.strip(chr(34) + chr(39))}"
    level = constant[1:-1] if constant[0] in "'\"" else float(constant)
    words = names.level(column, level) or (level if isinstance(level, str) else constant)
    if value == (sign == "=="):
        return words
    others = [text for key, text in names.renamed.get(column, {}).items() if key != level]
    is_pair = len(others) == 1 and len(names.renamed[column]) == 2 and level in (0, 1)
    return str(others[0]) if is_pair else f"Other than {words}"


def _interval(level: str) -> str | None:
    """A level of cut(), without its brackets."""
    if not (found := INTERVAL.fullmatch(level)):
        return None
    low, high = (found[i].removesuffix(".0") for i in (2, 3))
    above, below = ">" if found[1] == "(" else "≥", "<" if found[4] == ")" else "≤"
    if "inf" in low.lower() or "inf" in high.lower():
        return f"{below} {high}" if "inf" in low.lower() else f"{above} {low}"
    return f"{'> ' * (above == '>')}{low} to {'< ' * (below == '<')}{high}"


def subgroup_words(names: Names, variable: Hashable, value: Hashable, text: str) -> str:
    """A level with no heading over it, given its value as `text`."""
    words = level_words(names, variable, value)
    if words is not None and words[0] in "<>≤≥":
        name, unit = split_unit(variable_words(names, variable))
        return f"{name} {words} {unit}".rstrip()
    if words is not None:
        return f"{variable_words(names, variable)}: {words}"
    return f"{variable_words(names, variable)} = {text}"


def as_columns(labels: Mapping[str, Hashable]) -> dict[str, Hashable]:
    """A row's labels as a data frame holds them."""
    return {c: label.value if isinstance(label, Level) else label for c, label in labels.items()}
