"""Refusals, warnings and checks of options."""

from __future__ import annotations

import difflib
import functools
import importlib
import inspect
import numbers
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import FrameType, ModuleType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class CfstatsError(ValueError):
    """A refusal. Its message names the column or option, the cause and the cure.

    Examples
    --------
    >>> import cfstats as cf
    >>> try:
    ...     cf.Study(cf.datasets.coronary(), "died ~ agee", "surgery ~ age")
    ... except cf.CfstatsError as error:
    ...     print("'age'" in str(error))
    True
    """


class CfstatsWarning(UserWarning):
    """Something that a reader of the results should know. The summary repeats it.

    Examples
    --------
    >>> import warnings, cfstats as cf
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", cf.CfstatsWarning)  # stop at any warning
    """


class KeywordError(CfstatsError, TypeError):
    """A misspelt keyword, which Python itself reports as a TypeError."""


def user_frame() -> tuple[FrameType, int]:
    """The nearest calling frame outside cfstats, and how many calls up it is."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] == "cfstats":
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str) -> None:
    """Raise a CfstatsWarning that points at the user's own line."""
    warnings.warn(message, CfstatsWarning, stacklevel=user_frame()[1])


def listing(values: Iterable[Any], most: int = 8) -> str:
    """Values as a user would type them, cut short when there are many."""
    shown = [repr(v.item() if hasattr(v, "item") else v) for v in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def series(words: Iterable[Any], last: str = "and") -> str:
    """Distinct words as a phrase.

    Examples
    --------
    >>> series(["a", "b", "a", "c"])
    'a, b and c'
    """
    *first, final = list(dict.fromkeys(map(str, words))) or [""]
    return f"{', '.join(first)} {last} {final}" if first else final


def plural(count: int, noun: str) -> str:
    """A count with its noun: "1 row", "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggest(name: Any, known: Iterable[Any]) -> str:
    """A sentence with the nearest known names, or nothing when none is near."""
    by_lower = {str(k).lower(): k for k in known}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=3)
    return f" Did you mean {' or '.join(repr(by_lower[k]) for k in near)}?" if near else ""


def check_option(
    name: str, value: Any, options: Iterable[str], aliases: Mapping[str, str] | None = None
) -> str:
    """The option that `value` names, or a refusal that suggests the nearest."""
    options = list(options)
    if isinstance(value, str):
        value = (aliases or {}).get(value, value)
        if value in options:
            return value
    raise CfstatsError(
        f"{name}={value!r} is not known.{suggest(value, options)} "
        f"Choose from {listing(options, most=20)}."
    )


def check_count(name: str, value: Any, least: int = 1) -> int:
    """A whole number that is at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise CfstatsError(f"{name}={value!r} must be a whole number, at least {least}.")
    return int(value)


def check_fraction(name: str, value: Any) -> float:
    """A number strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise CfstatsError(f"{name}={value!r} must be a number strictly between 0 and 1.")
    return float(value)


def refuse_first(opening: str, problems: Mapping[str, Any]) -> None:
    """Refuse the first problem that is found. Each key finishes the sentence of `opening`."""
    for words, found in problems.items():
        if found:
            raise CfstatsError(f"{opening} {words}")


def as_list(value: Any) -> list[Any]:
    """One value or several, as a list without repeats."""
    if isinstance(value, str) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return [value]
    values = list(value)
    if not values:
        raise CfstatsError("An empty list asks for nothing. Give at least one value, or None.")
    return [v for i, v in enumerate(values) if v not in values[:i]]


def check_keywords(where: str, given: Iterable[str], known: Iterable[str]) -> None:
    """Refuse the first keyword that is not known, and suggest the nearest."""
    known = list(known)
    for name in given:
        if name not in known:
            raise KeywordError(f"{where}() has no argument {name!r}.{suggest(name, known)}")


def strict(function: F) -> F:
    """Make a public function answer a misspelt keyword with the nearest name."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]
    where = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check_keywords(where, kwargs, known)
        return function(*args, **kwargs)

    return cast(F, checked)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CfstatsError(
            f"This needs {module.partition('.')[0]}, from the extra {extra!r} (cfstats[{extra}]). "
            f'In a copy of the cfstats source, run: pip install ".[{extra}]"'
        ) from error
