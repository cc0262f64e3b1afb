"""A study's labels, in the terms and the notes of its diagnostics."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..ledger import Note
from ..sample.arms import Arms
from ..tables import Names
from ..tables.names import INTERACTION

NAME = re.compile(r"'[^']*'|\"[^\"]*\"|`([^`]+)`|([^\W\d][\w.]*)(?![\w.(])")
CALL = re.compile(
    r"(?:np\.|pd\.)?(?P<function>[\w.]+)\((?P<first>(?:[^(),]|\([^()]*\))+)(?P<more>,.*)?\)"
)
POWER = re.compile(r"(?P<base>[\w.]+|`[^`]+`) ?(?:\*\*|\^) ?(?P<power>[23])")
COLUMN = re.compile(r"(?P<factor>.*\))\[(?:T\.)?(?P<level>.*)\]")
SPLINES = {"rcs", "ns", "bs", "cr", "cc"}
FUNCTIONS = {
    **dict.fromkeys(["I", "C", "factor", "as.factor", "as_factor", "relevel", "cut", "qcut"], "{}"),
    **dict.fromkeys(["scale", "standardize"], "{}, standardized"),
    **dict.fromkeys(["log", "log2", "log10", "log1p"], "{}, logarithm"),
    **dict.fromkeys(SPLINES, "{}, spline"),
    "poly": "{}, polynomial",
    "center": "{}, centred",
    "sqrt": "{}, square root",
    "lag": "{}, previous period",
    "cumulative": "{}, cumulative",
    "baseline": "{}, at time zero",
}
SIGNS = {">=": "≥", "<=": "≤", "==": "=", "!=": "≠", "**": "^", " * ": " \N{MULTIPLICATION SIGN} "}


def term_words(term: str, names: Names) -> str:
    """A term or one of its columns. It stays as typed unless something in it has a label.

    Examples
    --------
    >>> names = Names({"age": "Age"})
    >>> [term_words(term, names) for term in ("rcs(age, 3)[1]", "I(age**2)", "log(bmi)")]
    ['Age, spline term 2', 'Age, squared', 'log(bmi)']
    """
    if label := names.name(term):
        return label
    parts = INTERACTION.split(term)
    words = [_factor_words(part, names) for part in parts]
    return term if words == parts else " \N{MULTIPLICATION SIGN} ".join(words)


def _factor_words(text: str, names: Names) -> str:
    if (known := names.term(text)) != text:
        return known
    if column := COLUMN.fullmatch(text):
        factor, level = column["factor"], column["level"]
        if (words := _factor_words(factor, names)) == factor:
            return text
        if factor.partition("(")[0] in {*SPLINES, "poly"}:
            return f"{words} term {int(level) + 1}"
        return words if level == "True" else f"{words}: {level}"
    named = NAME.sub(lambda m: names.name(m[1] or m[2]) or m[0], text)
    if named == text:
        return text
    if (call := CALL.fullmatch(text)) and (form := FUNCTIONS.get(call["function"])):
        if call["function"] == "lag" and (
            back := re.match(r", ?(?:k ?= ?)?(\d+)", call["more"] or "")
        ):
            form = form if back[1] == "1" else f"{{}}, {back[1]} periods earlier"
        return form.format(_factor_words(call["first"], names))
    if power := POWER.fullmatch(text):
        return f"{names.variable(power['base'].strip('`'))}, {'squared' if power['power'] == '2' else 'cubed'}"
    for code, sign in SIGNS.items():
        text = text.replace(code, sign)
    return NAME.sub(lambda m: names.name(m[1] or m[2]) or m[0], text)


def arm_words(arms: Arms, level: object, names: Names) -> str:
    """An arm beside another. A level that is a word needs no more."""
    own = names.level(arms.name, level) or names.bare_arm(level)
    return own or (
        level if isinstance(level, str) and not arms.yes_no else names.arm(arms.name, level)
    )


def reworded(notes: Iterable[Note | str], arms: Arms, names: Names) -> list[str]:
    """Notes with labels for the arms and the columns that they name, and no call to make."""
    known = {arms.label(arm): names.arm(arms.name, level) for arm, level in enumerate(arms.levels)}
    any_arm = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    pattern = re.compile(
        rf"(?<!\w)({any_arm})(?!\w)|(?<!\w)'([^']+)'|(?<=\d missing )([^;]+?)(?=;|\.$)"
    )

    def words(found: re.Match[str]) -> str:
        if found[1]:
            return known[found[1]]
        term = found[2] or found[3]
        return found[0] if (label := term_words(term, names)) == term else label

    return [pattern.sub(words, note if isinstance(note, str) else note.text) for note in notes]
