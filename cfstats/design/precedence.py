"""Brackets that make Python read R's own operators with R's precedence.

In R, `%%`, `%/%` and `%in%` bind more tightly than `*`, and less than `^` and a sign. `!` may stand
anywhere, and negates everything up to the next `&` or `|`.
"""

from __future__ import annotations

from collections.abc import Iterator

OPEN, CLOSE = ("(", "[", "{"), (")", "]", "}")
SPECIAL = {"%%": "%", "%/%": "//", "%in%": "in"}
SIGNS = {"+", "-", "~"}
BELOW_NOT = {"and", "or", "if", "else", "for", "lambda", ",", ":", "="}
BELOW_SPECIAL = {
    *BELOW_NOT,
    *("*", "/", "//", "%", "@", "<", "<=", ">", ">=", "==", "!=", "not", "in", "is"),
}


def in_r_order(words: list[str]) -> str:
    """Python source from words that are Python but for R's special operators and `!`."""
    return _bracketed(iter(words))


def _bracketed(words: Iterator[str]) -> str:
    """The source up to the bracket that closes this level, with that bracket."""
    items, end = [], ""
    for word in words:
        if word in CLOSE:
            end = f" {word}"
            break
        items.append(f"{word} {_bracketed(words)}" if word in OPEN else word)
    while "!" in items:
        start = len(items) - 1 - items[::-1].index("!")
        stop = next((i for i in range(start, len(items)) if items[i] in BELOW_NOT), len(items))
        items[start:stop] = [f"( not {_specials(items[start + 1 : stop])} )"]
    return _specials(items) + end


def _specials(items: list[str]) -> str:
    """Each run of special operators in brackets, from the left."""
    done: list[str] = []
    run: list[str] = []
    last = ","
    for item in [*items, ","]:
        operand_is_due = last in BELOW_SPECIAL or last in SPECIAL or last in {*SIGNS, "**"}
        ends_run = item in BELOW_SPECIAL or (item in SIGNS and not operand_is_due)
        if (ends_run or item in SPECIAL) and not SPECIAL.keys().isdisjoint(run):
            run = ["(", *(SPECIAL.get(word, word) for word in run), ")"]
        if ends_run:
            done += [*run, item]
            run = []
        else:
            run.append(item)
        last = item
    return " ".join(done[:-1])
