"""lag(), cumulative(), baseline() and followup(). Each call is a column, named by its own text."""

from __future__ import annotations

import ast
import functools
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...design.syntax import PYTHON, history_calls, is_history_call, parse, spell, split, tokenize
from ...errors import CfstatsError, check_count

USAGE = {
    "lag": "lag(x, k=1, fill=None)",
    "cumulative": "cumulative(x)",
    "baseline": "baseline(x)",
    "followup": "followup()",
}
ARGUMENTS = {"lag": ("x", "k", "fill"), "cumulative": ("x",), "baseline": ("x",), "followup": ()}


class Call(NamedTuple):
    """A function, the text of the expression that it takes, and the options of lag()."""

    function: str
    argument: str = ""
    back: int = 1
    fill: str | float | None = None


def calls_in(text: object) -> list[str]:
    """The outermost calls in a formula or expression."""
    try:
        tokens = tokenize(text) if isinstance(text, str) else []
    except CfstatsError:  # which the parser repeats, with the argument's name
        return []
    return [spell(tokens[call]) for call in history_calls(tokens)]


def with_calls(data: pd.DataFrame, *texts: object) -> pd.DataFrame:
    """The data and an empty column for each call, against which the texts can be parsed."""
    new = [name for text in texts for name in calls_in(text) if name not in data.columns]
    return data.assign(**dict.fromkeys(new, np.nan)) if new else data


@functools.lru_cache(maxsize=256)
def read_call(name: str) -> Call:
    function, _, *inside, _ = tokenize(name)
    known, given = ARGUMENTS[function], dict[str, list[str]]()
    parts = split(inside, ",") if inside else []
    for unnamed, part in zip(known, parts, strict=False):
        given |= {part[0]: part[2:]} if part[1:2] == ["="] else {unnamed: part}
    try:
        if len(given) < len(parts) or not {*known[:1]} <= given.keys() <= {*known}:
            raise ValueError
        options = {
            key: ast.literal_eval(" ".join(PYTHON.get(token, token) for token in tokens))
            for key, tokens in given.items()
            if key != "x"
        }
    except (ValueError, SyntaxError):
        plain = ", where k and fill are plain values" if function == "lag" else ""
        raise CfstatsError(f"{name} cannot be read. Write {USAGE[function]}{plain}.") from None
    back = check_count(f"In {name}, k", options.get("k", 1))
    return Call(function, spell(given.get("x", [])), back, options.get("fill"))


def call_of(column: Hashable, names: frozenset[Hashable]) -> Call | None:
    """The call that makes a column, unless it is one of the data's own `names`."""
    return read_call(str(column)) if column not in names and is_history_call(column) else None


def reads(call: Call, names: frozenset[Hashable]) -> tuple[Hashable, ...]:
    """The columns of a call's argument."""
    if not call.argument:
        return ()
    return parse(call.argument, names.union(calls_in(call.argument))).columns


def current(columns: Iterable[Hashable], names: frozenset[Hashable]) -> set[Hashable]:
    """The data's columns whose value in a row can enter some columns in that same row."""
    found = set()
    for column in columns:
        if (call := call_of(column, names)) is None:
            found.add(column)
        elif call.function != "lag":
            found |= current(reads(call, names), names)
    return found


def mentions(column: Hashable, names: frozenset[Hashable], *functions: str) -> bool:
    """Whether a column calls one of these functions, at any depth."""
    if (call := call_of(column, names)) is None:
        return False
    inner = (mentions(each, names, *functions) for each in reads(call, names))
    return call.function in functions or any(inner)
