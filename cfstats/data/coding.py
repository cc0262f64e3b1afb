"""A column of any dtype as 0 and 1, as numbers, or as codes with their labels."""

from __future__ import annotations

import unicodedata
from collections.abc import Hashable
from decimal import Decimal
from typing import TypeVar

import numpy as np
import pandas as pd

from ..errors import CfstatsError, listing, plural
from .decimals import as_typed, widen

Label = TypeVar("Label")
BINARY: dict[Hashable, int] = {
    **dict.fromkeys([0, "0", "0.0", "no", "n", "false"], 0),
    **dict.fromkeys([1, "1", "1.0", "yes", "y", "true"], 1),
}
OBJECT_KINDS = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "empty"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64", "time", "period"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64"], "date"),
    "boolean": "boolean",
}
WHOLE_OBJECTS = ("integer", "decimal")
MOST_CODES = 10  # whole numbers with so few distinct values are labels
ROWS_PER_CODE = 5
LEAST_UNKNOWN = 5  # below it, a gap among small counts is common
# What SAS, Stata, R, SQL, spreadsheets and .astype(str) write for a missing value.
MARKERS = {".", "?", "NA", "N/A", "n/a", "#N/A", "NULL", "nan", "NaN", "<NA>"}
XPORT_ZERO = 2.0**-260  # what pd.read_sas makes of a zero in a transport file
FLOAT_WHOLE = 2**53  # up to here, a float holds every whole number


def kind_of(values: pd.Series) -> str:
    """What a column holds: "number", "boolean", "category", "date" or "text"."""
    dtype = values.dtype
    if dtype.kind in "fiub":
        return "boolean" if dtype.kind == "b" else "number"
    if isinstance(dtype, pd.CategoricalDtype) or str(dtype).startswith("dictionary"):
        return "category"
    if dtype.kind in "mM":
        return "date"
    return OBJECT_KINDS.get(pd.api.types.infer_dtype(values, skipna=True), "text")


def is_missing(values: pd.Series) -> np.ndarray:
    """Where a column holds NaN, None, NA, NaT or blank text."""
    dtype = values.dtype
    if dtype.kind in "fiub":  # nullable and Arrow floats can hold NaN as well as NA
        numbers = values.values if isinstance(dtype, np.dtype) else _floats(values)
        return np.isnan(_without_false_zeros(numbers, values.name))
    if dtype.kind in "mM":
        return values.isna().to_numpy()
    return factorize(values)[0] < 0


def factorize(values: pd.Series) -> tuple[np.ndarray, list[Hashable]]:
    """Codes (-1 for missing) and the labels in use, in categorical order or else sorted."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, found = values.array.codes, values.array.categories
        used = np.bincount(codes.astype(np.intp) + 1, minlength=len(found) + 1)[1:] > 0
        order = np.flatnonzero(used)
    else:
        try:
            codes, found = values.array.factorize()
        except (TypeError, NotImplementedError) as error:
            raise CfstatsError(
                f"{values.name!r} holds lists or other collections. Give one value in each row."
            ) from error
        if values.dtype == object and pd.api.types.infer_dtype(np.asarray(found)) == "floating":
            found = pd.Index(found, dtype=float)
        try:
            order = found.argsort()
        except (TypeError, NotImplementedError):  # numbers mixed with text
            order = np.argsort([str(label) for label in found])
    ordered = found.take(order)
    labels = (np.asarray(ordered) if found.dtype.kind in "iu" else ordered).tolist()
    places = np.arange(len(order))
    if found.dtype.kind == "f":  # two floats can stand for one decimal
        numbers = _without_false_zeros(stored(pd.Series(ordered)), values.name)
        places, typed = pd.factorize(as_typed(numbers))
        labels = [plain_label(label) for label in typed.tolist()]
    elif found.dtype.kind not in "iub":
        keep = [bool(v.strip()) if isinstance(v, str | bytes) else v == v for v in labels]
        places = np.where(keep, np.cumsum(keep) - 1, -1)
        labels = [plain_label(label) for label, kept in zip(labels, keep, strict=True) if kept]
    position = np.full(len(found) + 1, -1, dtype=np.intp)
    position[order] = places
    return position.take(codes), labels


def plain_label(label: Label) -> Label | float:
    """A label as a Python value, with a whole float as an int."""
    if type(label) is str:
        return label
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, Decimal) and label.is_finite():
        return int(label) if label == int(label) else float(label)
    return int(label) if isinstance(label, float) and label.is_integer() else label


def as_text(label: Hashable) -> Hashable:
    """A label, with bytes as text. SAS files name no encoding: it is UTF-8, or else Latin-1."""
    if not isinstance(label, bytes):
        return label
    try:
        return label.decode()
    except UnicodeDecodeError:
        return label.decode("latin-1")


def yes_or_no(label: Hashable) -> int | None:
    """1 for a label that means yes, 0 for one that means no, and otherwise None."""
    text = as_text(label)
    return BINARY.get(text.strip().lower() if isinstance(text, str) else text)


def huge_integers(values: pd.Series) -> bool:
    """Whether a column holds whole numbers that floats would not keep apart."""
    if values.dtype.kind not in "iu":
        if values.dtype.kind != "O" or pd.api.types.infer_dtype(values) not in WHOLE_OBJECTS:
            return False
        values = values.dropna()
    return bool(values.count() and max(-int(values.min()), int(values.max())) >= FLOAT_WHOLE)


def _without_false_zeros(numbers: np.ndarray, name: Hashable) -> np.ndarray:
    """The numbers, unless some are zeros that were misread."""
    if numbers.dtype == float and (count := int(np.count_nonzero(numbers == XPORT_ZERO))):
        raise CfstatsError(
            f"{'A column' if name is None else repr(name)} is 5.4e-79 in {plural(count, 'row')}, "
            "which is how pd.read_sas misreads a zero in a SAS transport (XPT) file. Restore the "
            "zeros with data.replace(2.0**-260, 0)."
        )
    return numbers


def is_float32(values: pd.Series) -> bool:
    """Whether a column holds single-precision floats, on any back end."""
    return values.dtype.kind == "f" and values.dtype.itemsize == 4


def stored(values: pd.Series) -> np.ndarray:
    """A column of floats at the width in which it is stored."""
    return values.to_numpy(f"f{values.dtype.itemsize}", na_value=np.nan)


def _floats(values: pd.Series) -> np.ndarray:
    if isinstance(values.dtype, np.dtype) and values.dtype.kind != "O":
        return np.array(values.values, dtype=float)
    return values.to_numpy(dtype=float, na_value=np.nan, copy=True)


def as_binary(values: pd.Series) -> np.ndarray | None:
    """0.0 and 1.0 (NaN for missing) from 0/1, booleans or yes/no text; otherwise None."""
    if values.dtype.kind in "fiub":
        numbers = _without_false_zeros(_floats(values), values.name)
        return numbers if ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all() else None
    codes, labels = factorize(values)
    coded = [yes_or_no(label) for label in labels]
    return None if None in coded else np.array([*coded, np.nan]).take(codes)


def as_numbers(values: pd.Series, role: str) -> np.ndarray:
    """A fresh float64 array, with NaN for missing. Text, dates and infinities are refused."""
    if values.dtype.kind == "f":
        numbers = widen(_without_false_zeros(stored(values), values.name))
    elif values.dtype.kind in "iub":
        numbers = _floats(values)
    elif kind_of(values) == "date":
        raise date_refusal(describe(values, role))
    else:
        codes, labels = factorize(values)
        text = [i for i, label in enumerate(labels) if not hasattr(label, "__float__")]
        if text:
            raise CfstatsError(
                f"{describe(values, role)} must be numbers, but has text in "
                f"{plural(int(np.isin(codes, text).sum()), 'row')}: "
                f"{listing([labels[i] for i in text], most=4)}.{obstacles(labels)} Convert it with "
                "pd.to_numeric."
            )
        numbers = widen(np.array([*labels, np.nan], dtype=float)).take(codes)
    if count := int(np.count_nonzero(np.isinf(numbers))):
        raise CfstatsError(
            f"{describe(values, role)} is infinite in {plural(count, 'row')}, as after log(0) or "
            "a division by zero. Correct or remove those rows, or use another transform."
        )
    return numbers


def as_values(values: pd.Series, role: str) -> np.ndarray:
    """Numbers, with booleans and yes/no text as 0 and 1."""
    coded = None if values.dtype.kind == "f" else as_binary(values)
    return as_numbers(values, role) if coded is None else coded


def few_codes(numbers: np.ndarray) -> list[int]:
    """The values of a column that has a few whole numbers and repeats them. Otherwise none."""
    for part in (numbers[:1000], numbers):  # the first rows settle most columns
        found = np.sort(pd.unique(part[~np.isnan(part)]))
        if len(found) > MOST_CODES or not np.isfinite(found).all() or (found % 1).any():
            return []
    repeated = np.count_nonzero(~np.isnan(numbers)) >= ROWS_PER_CODE * len(found)
    return [int(code) for code in found] if repeated else []


def unknown_codes(numbers: np.ndarray) -> list[int]:
    """Codes such as 9, 99 or -1 that stand apart from a yes and a no coded 0/1 or 1/2."""
    codes = few_codes(numbers)
    apart = [code for code in codes if not 0 <= code < LEAST_UNKNOWN]
    answers = [code for code in codes if code not in apart]
    return apart if answers in ([0, 1], [1, 2]) else []


def obstacles(labels: list[Hashable]) -> str:
    """A sentence on the labels that keep a column from being numbers, if there are any."""
    text = pd.Series([label for label in labels if isinstance(label, str)], dtype=object)
    if (odd := text[pd.to_numeric(text, errors="coerce").isna()]).empty:
        return ""
    if odd.str.fullmatch(r"\s*[-+]?[\d. ]*,[\d,.]+\s*").all():
        return f" A comma, as in {odd.iloc[0]!r}, needs decimal= or thousands= when it is read."
    return f" What is not a number must be corrected or made missing: {listing(odd, most=4)}."


def as_labels(
    values: pd.Series, role: str, declared: bool = False
) -> tuple[np.ndarray, list[Hashable]]:
    """Codes (-1 for missing) and levels. Labels that differ only by case or spaces are refused.

    So is text that stands for a missing value, unless the labels are `declared` to be codes.
    """
    codes, levels = factorize(values)
    if kind_of(values) == "text":
        texts = [level for level in levels if isinstance(level, str | bytes)]
        markers = [text for text in texts if str(as_text(text)).strip() in MARKERS]
        if markers and not declared:
            raise CfstatsError(
                f"{describe(values, role)} has the text {listing(markers)}, which usually marks a "
                f"missing value. Make it one with .replace({markers[0]!r}, None), or use "
                ".astype('category') if it is a level."
            )
        folded = [fold(level) for level in levels]
        if len(set(folded)) < len(levels):
            alike = pd.Series(levels, index=folded).sort_index(kind="stable")
            shown = listing(alike[alike.index.duplicated(keep=False)])
            accents = "" if shown.isascii() else ".str.normalize('NFKC')"
            raise CfstatsError(
                f"{describe(values, role)} has labels that differ only by case, spaces or type: "
                f"{shown}. Make them agree, as with {accents}.str.strip().str.lower(), or use "
                ".astype('category') if they are distinct."
            )
    return codes, levels


def fold(label: Hashable) -> str:
    """A label without its case and its stray spaces, and with one spelling of each letter."""
    return " ".join(unicodedata.normalize("NFKC", str(as_text(label))).casefold().split())


def describe(values: pd.Series, role: str) -> str:
    """The role, with the column's name unless the role already has it."""
    named = values.name is None or repr(values.name) in role
    return role if named else f"{role} ({values.name!r})"


def date_refusal(what: str) -> CfstatsError:
    """The refusal of dates and durations, which have no unit of their own."""
    return CfstatsError(
        f"{what} holds dates or durations. Turn them into numbers in a unit of your choice, "
        "such as (end - start).dt.days or date.dt.year."
    )


def means_no_event(label: Hashable) -> bool:
    """Whether a status is 0 or "censored", and so is no cause."""
    return label == 0 or fold(label) in ("0", "censored")
