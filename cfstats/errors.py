"""Refusals, warnings and checks of options."""

from __future__ import annotations

import difflib
import functools
import importlib
import inspect
import math
import numbers
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import FrameType, ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from . import limits
from .lacking import lacks
from .marks import unmarked

P = ParamSpec("P")
T = TypeVar("T")

# How numpy and pandas print one value. Each alternative captures the part that a user would type.
_WRAPPED = re.compile(
    r"""\bnp\.(?:u?int|float)\d+\((-?(?:\d[\d.e+-]*|inf|nan))\)
    | \bnp\.(True|False)_
    | \b(?:(?:np|numpy)\.(?:str_|bytes_|datetime64)|Timestamp)
      \((b?'(?:[^'\\]|\\.)*'|b?"[^"]*")\)""",
    re.VERBOSE,
)


def plain(text: str) -> str:
    """The text with each value as a user would type it. Every message and table goes through it.

    Examples
    --------
    >>> plain("levels [np.int64(2), np.str_('a'), np.True_] of np.float64(age)")
    "levels [2, 'a', True] of np.float64(age)"
    """
    return _WRAPPED.sub(lambda found: found[found.lastindex or 0], unmarked(text))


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

    def __init__(self, message: str = "") -> None:
        super().__init__(plain(str(message)))


class NotOffered(CfstatsError, AttributeError):
    """A refusal that `hasattr` understands."""


class CfstatsWarning(UserWarning):
    """Something that a reader of the results should know. The summary repeats it.

    Examples
    --------
    >>> import warnings, cfstats as cf
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", cf.CfstatsWarning)  # stop at any warning
    """

    finding: str  # the message, without any call that shows more


class KeywordError(CfstatsError, TypeError):
    """A misspelt keyword, which Python itself reports as a TypeError."""


def user_frame() -> tuple[FrameType, int]:
    """The nearest calling frame outside cfstats, and how many calls up it is."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] == "cfstats":
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str, see: str = "") -> None:
    """Raise a CfstatsWarning that points at the user's own line."""
    warning = CfstatsWarning(plain(f"{message} See {see}." if see else message))
    warning.finding = plain(message)
    warnings.warn(warning, stacklevel=user_frame()[1])


def listing(values: Iterable[object], most: int = 8) -> str:
    """Values as a user would type them, cut short when there are many."""
    shown = list(values)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return plain(", ".join(map(repr, shown[:most]))) + more


def quoted(text: str, most: int = 200) -> str:
    """Text as a user would type it, without its middle if it is very long."""
    return repr(text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 4 :]}")


def series(words: Iterable[object], last: str = "and") -> str:
    """Distinct words as a phrase.

    Examples
    --------
    >>> series(["a", "b", "a", "c"])
    'a, b and c'
    """
    *first, final = list(dict.fromkeys(map(str, words))) or [""]
    return f"{', '.join(first)} {last} {final}" if first else final


def plural(count: int, noun: str, several: str = "") -> str:
    """A count with its noun: "1 row", "1,200 rows". `several` is a plural that adds no s."""
    return f"{count:,} {noun if count == 1 else several or noun + 's'}"


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence with the nearest known names, or nothing when none is near."""
    by_lower = {str(k).lower(): k for k in known}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=3)
    return f" Did you mean {' or '.join(repr(by_lower[k]) for k in near)}?" if near else ""


def is_typo(typed: str, meant: str) -> bool:
    """Whether one name is a slip for another. Numbered names and short ones differ on purpose.

    Examples
    --------
    >>> is_typo("aeg", "age"), is_typo("Blood pressure", "blood_presure"), is_typo("sbp", "dbp")
    (True, True, False)
    """
    a, b = (re.sub(r"[\s_.-]", "", name).casefold() for name in (typed, meant))
    if a == b or re.findall(r"\d+", a) != re.findall(r"\d+", b):
        return a == b
    if sorted(a) == sorted(b) and sum(x != y for x, y in zip(a, b, strict=True)) == 2:
        return True
    edits = difflib.SequenceMatcher(None, a, b).get_opcodes()
    count = sum(max(j - i, m - k) for kind, i, j, k, m in edits if kind != "equal")
    length = max(len(a), len(b))
    return count <= (
        2 if length >= 9 and a[:1] == b[:1] else 1 if length > 3 or len(a) != len(b) else 0
    )


def suggest_option(typed: object, known: Iterable[str]) -> str:
    """A sentence with the names that `typed` misspells, shortens or extends, if there are any."""
    text = str(typed).lower()
    close = [name for name in known if is_typo(text, name)]
    starts = (n for n in known if text.startswith(n.lower()) or n.lower().startswith(text))
    near = close or [name for name in starts if min(len(name), len(text)) > 2]
    return f" Did you mean {' or '.join(map(repr, near[:3]))}?" if near else ""


def check_option(
    name: str, value: object, options: Iterable[str], aliases: Mapping[str, str] | None = None
) -> str:
    """The option that `value` names, or a refusal that tells a typo from what we lack."""
    options = list(options)
    if isinstance(value, str):
        value = (aliases or {}).get(value, value)
        if value in options:
            return value
    problem = "is not known, or not offered here."
    if wanted := lacks(name, value):
        problem = f"asks for {wanted}, which cfstats does not have."
    elif near := suggest_option(value, options) or suggest_option(value, aliases or ()):
        problem = f"is not known.{near}"
    raise CfstatsError(f"{name}={value!r} {problem} Choose from {listing(options, most=20)}.")


def check_switches(**options: object) -> None:
    """Refuse any of these options that is not True or False."""
    for option, value in options.items():
        if not isinstance(value, bool | np.bool_):
            raise CfstatsError(f"{option}={value!r} must be True or False.")


def check_count(name: str, value: object, least: int = 1) -> int:
    """A whole number that is at least `least`, and within the limit for its name."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise CfstatsError(f"{name}={value!r} must be a whole number, at least {least}.")
    most = math.inf if name == "seed" else limits.COUNTS.get(name, limits.ANY_COUNT)
    if int(value) > most:
        raise CfstatsError(f"{name}={int(value):,} is beyond the limit. Give at most {most:,}.")
    return int(value)


def check_product(**counts: int) -> None:
    """Refuse counts that are too large together. Their names are a key of `limits.PRODUCTS`."""
    most = limits.PRODUCTS[tuple(counts)]
    if math.prod(map(int, counts.values())) > most:
        asked = " times ".join(f"{name} ({count:,})" for name, count in counts.items())
        cure = "Ask for fewer."
        if "estimates" in counts:
            cure += " There is an estimate for each horizon, threshold, strategy and subgroup."
        raise CfstatsError(f"The count of {asked} is beyond the limit of {most:,}. {cure}")


def check_number(name: str, value: object) -> float:
    """A finite number."""
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise CfstatsError(f"{name}={value!r} must be a finite number.")
    return float(value)


def check_fraction(name: str, value: object) -> float:
    """A number strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise CfstatsError(f"{name}={value!r} must be a number strictly between 0 and 1.")
    return float(value)


def check_poolable(what: str, outlines: Sequence[Mapping[str, object]], cure: str) -> None:
    """Refuse to pool things whose outlines differ. An outline names each part that must agree."""
    for place, outline in enumerate(outlines[1:], 2):
        for part, value in outline.items():
            if value != outlines[0][part]:
                raise CfstatsError(
                    f"{what} {place} and 1 differ in their {part}, so they cannot be pooled. "
                    f"{cure} each data set, and merge any category that some lack."
                )


def refuse_first(opening: str, problems: Mapping[str, object]) -> None:
    """Refuse the first problem that is found. Each key finishes the sentence of `opening`."""
    for words, found in problems.items():
        if found:
            raise CfstatsError(f"{opening} {words}")


def as_list(value: object, name: str = "A list") -> list[Any]:
    """One value or several, as a list without repeats. `name` is the argument's, if it has one."""
    is_one = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    if is_one or not isinstance(value, Iterable):
        return [value]
    values: list[Any] = []
    scalars: set[Hashable] = set()
    for each in value:
        is_scalar = isinstance(each, str | numbers.Number)  # which a set finds at once
        if each not in (scalars if is_scalar else values):
            values.append(each)
            scalars.update([each] if is_scalar else [])
        if len(values) > limits.LIST:
            raise CfstatsError(
                f"{name} has more values than the limit of {limits.LIST:,}. Give a coarser grid."
            )
    if not values:
        raise CfstatsError("An empty list asks for nothing. Give at least one value, or None.")
    return values


def check_keywords(where: str, given: Iterable[str], known: Iterable[str]) -> None:
    """Refuse the first keyword that is not known, and suggest the nearest."""
    known = list(known)
    for name in given:
        if name not in known:
            wanted = lacks("argument", name)
            hint = f" cfstats does not have {wanted}." if wanted else suggest(name, known)
            raise KeywordError(f"{where}() has no argument {name!r}.{hint}")


def strict(function: Callable[P, T]) -> Callable[P, T]:
    """Make a public function refuse a misspelt keyword, and work that memory cannot hold."""
    takes = inspect.signature(function).parameters
    known = [name for name in takes if name != "self"]
    is_open = any(each.kind is each.VAR_KEYWORD for each in takes.values())
    where = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        check_keywords(where, () if is_open else kwargs, known)
        try:
            return function(*args, **kwargs)
        except MemoryError as error:
            traceback.clear_frames(error.__traceback__)  # or a notebook would keep their arrays
            raise CfstatsError(
                f"{where}() needs more memory than there is. Use fewer rows, terms, horizons, "
                "thresholds, resamples, trees or workers (n_jobs=1), or a larger machine."
            ) from error

    return checked


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CfstatsError(
            f"This needs {module.partition('.')[0]}, from the extra {extra!r} (cfstats[{extra}]). "
            f'In a copy of the cfstats source, run: pip install ".[{extra}]"'
        ) from error
