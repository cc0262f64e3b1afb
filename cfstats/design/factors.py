"""One factor of a term, fitted: its levels or its knots, and its values on any rows."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ..data.coding import (
    as_labels,
    as_numbers,
    as_text,
    date_refusal,
    factorize,
    kind_of,
    obstacles,
)
from ..data.decimals import widen
from ..data.frames import missing_rows
from ..errors import CfstatsError, listing, plural, suggest
from .categories import Categories, as_in_data, check_declared
from .expression import Computed, Expression, Memory

NUMBER_TEXT = re.compile(r"\s*[$€£]?\s*[-+]?[.,]?\d[\d., ]*([eE][-+]?\d+)?\s*%?\s*")
DATE_TEXT = re.compile(r"\s*\d{1,4}[-/](\d\d?|[A-Za-z]{3})[-/]\d{1,4}([ T].*)?")
NO_VALUE = {".", "-", "?", "na", "n/a", "nan", "null", "missing"}
FEW_LEVELS = 20  # up to here, a small sample may well have one row in each


class Factor:
    """What one expression learnt from the fitted rows.

    Its values are codes of `levels` if it is categorical. Otherwise they are numbers: one
    column if `width` is None, else an array of shape (width, rows).
    """

    levels: list[Hashable] | None = None
    labels: list[str]  # the levels as they appear in names
    contrast: Any = None  # formulaic's, or a matrix
    width: int | None = None
    fitted_rows: bytes | None = None  # a digest, if a row's value depends on the other rows

    def __init__(self, expression: Expression) -> None:
        self.expression, self.memory = expression, Memory()

    def fit(self, frame: pd.DataFrame) -> np.ndarray:
        """Learn from these rows, and return their values."""
        inputs = self.expression.read(frame)
        result = self.expression.compute(inputs, len(inputs[0]), self.memory, fitting=True)
        if isinstance(result, np.ndarray):
            self.width = result.shape[1]
        declared = isinstance(result, Categories)
        if isinstance(result, pd.Series) and kind_of(result) != "number":
            result = self._undeclared(result)
        if isinstance(result, Categories):
            values = self._fit_levels(result, inputs, declared)
        else:
            values = self._encode(result)
        if not self.expression.row_wise and not self._is_row_wise(inputs, values):
            self.fitted_rows = _digest(inputs)
        return values

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        """The values on any rows, from what was learnt."""
        inputs = self.expression.read(frame)
        for name, rows in missing_rows(frame, self.expression.columns).items():
            raise self.expression.refusal(
                f"{name!r} is missing in {plural(int(rows.sum()), 'row')}. Fill or remove them."
            )
        if self.fitted_rows is not None and _digest(inputs) != self.fitted_rows:
            self.check_row_wise()
        result = self.expression.compute(inputs, len(frame), self.memory, False)
        if (result.shape[1] if isinstance(result, np.ndarray) else None) != self.width:
            raise self.expression.refusal("It gives other columns than it did in fitting.")
        return self._encode(result)

    def check_row_wise(self) -> None:
        """Refuse a factor that has no value for a new row."""
        if self.fitted_rows is not None:
            raise self.expression.refusal(
                "Its value in one row depends on the other rows, so it cannot be computed for "
                "new ones. Make it a column first, or use center(), scale(), cut() or ns()."
            )

    def _undeclared(self, values: pd.Series) -> Categories:
        """Labels outside C(), unless they look like numbers or dates that were read as text."""
        kind = kind_of(values)
        if kind == "date":
            raise self.expression.refusal(date_refusal("It"))
        if kind == "text":
            sample = values.iloc[:: max(1, len(values) // 1000)].tolist()
            labels = sorted(
                {text for v in sample if (text := str(as_text(v))).strip().lower() not in NO_VALUE}
            )
            for pattern, what in ((NUMBER_TEXT, "numeric"), (DATE_TEXT, "datetime")):
                found = [label for label in labels if pattern.fullmatch(label)]
                if 2 * len(found) > len(labels):
                    odd = obstacles(factorize(values)[1]) if what == "numeric" else ""
                    raise self.expression.refusal(
                        f"It holds {'numbers' if what == 'numeric' else 'dates'} stored as text, "
                        f"such as {listing(found[:3])}.{odd} Convert it with pd.to_{what}, or "
                        f"write C({self.expression.text}) if they are codes."
                    )
        return Categories(values)

    def _fit_levels(
        self, result: Categories, inputs: list[pd.Series], declared: bool
    ) -> np.ndarray:
        codes, levels = as_labels(result.values, f"In {self.expression.role}, the term", declared)
        self.levels, self.contrast = levels, result.contrast
        if len(levels) > max(FEW_LEVELS, len(codes) / 2):
            counts = np.bincount(codes[codes >= 0])
            if 2 * np.count_nonzero(counts == 1) > counts.sum():
                raise self.expression.refusal(
                    f"It has {len(counts):,} levels in {plural(int(counts.sum()), 'row')}, so "
                    f"{listing(self.expression.columns)} is an identifier or a measurement, and "
                    "not a category. Remove the term, or use a measurement as a number."
                )
        if result.levels is not None:
            try:
                check_declared(levels, result.levels)
            except CfstatsError as error:
                raise self.expression.refusal(error) from None
            self.levels = sorted(levels, key=result.levels.index)
        floats = result.values.dtype.kind == "f" and any(c.dtype.kind == "f" for c in inputs)
        shown = np.array(self.levels, dtype=float).tolist() if floats else map(as_text, self.levels)
        self.labels = [str(level) for level in shown]
        return self._match(codes, levels)

    def _encode(self, result: Computed) -> np.ndarray:
        values = result.values if isinstance(result, Categories) else result
        if self.levels is not None:
            return self._match(*factorize(values))
        if self.width is not None:
            return values.T
        if values.dtype in (np.float32, np.float16):
            return widen(values)
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub":
            return np.asarray(values)  # cast as it is copied into the matrix
        return as_numbers(values, f"In {self.expression.role}, the term")

    def _match(self, codes: np.ndarray, found: list[Hashable]) -> np.ndarray:
        """Codes of the fitted levels, matched by label."""
        if count := int(np.count_nonzero(codes < 0)):
            raise self.expression.undefined(count)
        if found == self.levels:
            return codes
        position = {level: i for i, level in enumerate(self.levels or ())}
        if unseen := [label for label in found if label not in position]:
            if {*map(str, unseen)} <= {*map(str, position)}:
                was, now = ("numbers", "text")[:: 1 if isinstance(unseen[0], str) else -1]
                raise self.expression.refusal(
                    f"Its levels were {was} in fitting, and are {now} here. Convert the column."
                )
            raise self.expression.refusal(
                f"{listing(unseen)} was not seen in fitting, where the levels were "
                f"{listing(position)}.{suggest(unseen[0], position)} Recode or remove the rows "
                "with an unseen level."
            )
        return np.array([position[label] for label in found], dtype=np.intp).take(codes)

    def _is_row_wise(self, inputs: list[pd.Series], values: np.ndarray) -> bool:
        """Whether rows taken apart from the others keep their values.

        The extremes of each column and of the result are tried alone, since they are the rows
        that ranking, scaling and trimming move most. A sample is tried in reverse order.
        """
        count = values.shape[-1]
        ranked = [values.reshape(-1, count)[0]]
        ranked += [column.to_numpy(float) for column in inputs if column.dtype.kind in "fiu"]
        extremes = {int(pick(column)) for column in ranked for pick in (np.argmin, np.argmax)}
        sample = np.arange(count - 1, -1, -(count // 50 + 2))
        for rows in [*(np.array([row]) for row in extremes), sample]:
            try:
                part = [column.iloc[rows] for column in inputs]
                again = self._encode(self.expression.compute(part, len(rows), self.memory, False))
            except CfstatsError:
                return False
            before = values[..., rows]
            rounding = 1e-12 * np.abs(before).max()
            if again.shape != before.shape or not np.allclose(again, before, 1e-9, rounding):
                return False
        return True

    def numbers(self, pick: int | np.ndarray | None) -> np.ndarray:
        """A column's number for each level."""
        return pick if isinstance(pick, np.ndarray) else np.eye(1, len(self.labels), pick or 0)[0]

    def coding(self, reduced: bool) -> tuple[list[str], list[int] | np.ndarray]:
        """Each column's suffix, and the level that it marks or else its number for each level."""
        from ._formulaic import coding

        levels, contrast = self.levels or [], self.contrast
        if reduced and len(levels) == 1:
            return [], np.empty((0, 1))
        if isinstance(base := getattr(contrast, "base", None), str | int | float | np.generic):
            if (base := as_in_data(base, levels)) not in levels:
                raise self.expression.refusal(
                    f"The reference {base!r} is not in the rows used.{suggest(base, levels)} "
                    f"Choose from {listing(levels)}."
                )
            contrast = dataclasses.replace(contrast, base=self.labels[levels.index(base)])
        try:
            return coding(contrast, self.labels, reduced)
        except CfstatsError as error:
            raise self.expression.refusal(error) from None
        except (ValueError, IndexError, TypeError) as error:
            raise self.expression.refusal(
                f"The contrast does not fit the levels {listing(levels)}. "
                "For a reference level, write C(x, Treatment(level))."
            ) from error


def _digest(inputs: list[pd.Series]) -> bytes:
    hashes = [pd.util.hash_pandas_object(column, index=False).to_numpy() for column in inputs]
    return hashlib.sha256(np.concatenate(hashes).tobytes()).digest()
