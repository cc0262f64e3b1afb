"""One expression of the columns: a left side, a rule, or one factor of a term."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..data.coding import as_numbers, huge_integers, is_float32, is_missing, kind_of
from ..data.frames import missing_rows, not_a_column, read_column
from ..data.records import complete_rows
from ..data.spared import Spared, spared
from ..errors import CfstatsError, plural
from ..parallel import Portable
from .categories import Categories, Step, Value, pandas_cut, unwrap
from .functions import builtins, capture, data_refusal
from .gaps import PASSING
from .operators import UnknownLevel, operators
from .syntax import COMPARING, parse

Computed: TypeAlias = pd.Series | np.ndarray | Categories
FEW_ROWS = 10  # up to here, a list as long as the data may well be knots or labels


def name_set(columns: Iterable[Hashable]) -> frozenset[Hashable]:
    """Column names in a form that a cache can take."""
    columns = columns.columns if isinstance(columns, pd.DataFrame) else columns
    return frozenset(columns.tolist() if isinstance(columns, pd.Index) else columns)


class Memory(dict[int, Any]):
    """What each call in an expression learnt from the fitted rows: knots, a mean, quantiles."""

    def call(
        self, rows: int | None, site: int, function: Step, /, *args: object, **kwargs: object
    ) -> Value:
        """Make the call at `site`. `rows` counts the fitted rows, and is None on new rows."""
        if function is pd.cut or function is pd.qcut:
            return pandas_cut(function, *args, _state=self.setdefault(site, {}), **kwargs)
        if getattr(function, "__is_stateful_transform__", False):
            return function(*args, _state=self.setdefault(site, {}), **kwargs)
        if isinstance(function, np.ufunc) and len(args) > function.nin:
            raise CfstatsError(
                f"np.{function.__name__}() takes {plural(function.nin, 'argument')}, and would "
                "overwrite the next. For the least or greatest of several, use pmin() or pmax()."
            )
        if site in self:
            return self[site]
        value = function(*args, **kwargs)
        short = isinstance(value, np.ndarray | pd.Series) and value.shape[:1] != (rows,)
        if rows is not None and (short or pd.api.types.is_scalar(value)):
            self[site] = value
        return value


class Expression:
    """An expression in the habits of Python or R, such as "age > 60 and ef < 50".

    Attributes
    ----------
    text : str
        The expression as written.
    columns : tuple
        The columns that it reads.
    column : str or None
        The column's name, if the expression is nothing else.

    Notes
    -----
    A label that it compares a column with must be in the first rows that it meets: the frame, if
    one is given as `columns`, or else the first that it is fitted on. Later rows may lack it.

    With `constants`, it is one that was fitted before: it takes those, and nothing from the caller.

    Examples
    --------
    >>> frame = pd.DataFrame({"age": [50, 70, None]})
    >>> Expression("age > 60", frame.columns, "strategy").evaluate(frame).tolist()
    [False, True, <NA>]
    """

    def __init__(
        self,
        text: Hashable,
        columns: Iterable[Hashable],
        role: str = "expression",
        constants: Mapping[str, object] | None = None,
    ) -> None:
        supplied, columns = columns, name_set(columns)
        self.text, self.role = str(text), role
        self.column: Hashable | None = None
        self.columns: tuple[Hashable, ...]
        self.labels_met: set[Hashable] = set()  # kept by the readers of an outcome, for its subsets
        self.row_wise = True  # known to give each row a value that ignores the other rows
        self._scope: Portable[[], dict[str, object]] | None = None
        self._labels_found = constants is not None
        if pd.api.types.is_hashable(text) and text in columns:
            self.column, self.columns = text, (text,)
            self.key: tuple[Hashable, ...] = (text,)
            return
        if not isinstance(text, str):
            raise CfstatsError(f"{role} must be text, such as 'age > 60', not {type(text)}.")
        try:
            parsed = parse(text, columns)
            own = constants is None and parsed.names
            scope = capture(parsed, columns) if own else dict(constants or {})
            if parsed.names and not parsed.columns and not parsed.called and not scope:
                raise CfstatsError(not_a_column(text, columns))
        except CfstatsError as error:
            named = any(str(c).strip().casefold() == text.strip().casefold() for c in columns)
            raise self.refusal(not_a_column(text, columns) if named else error) from None
        self.columns = parsed.columns
        self.column = parsed.columns[0] if parsed.bare else None
        self.key = (text, self.columns, *map(_identity, scope.values()))
        self.row_wise = not scope and not parsed.reaches_in
        if scope:
            self._scope = Portable(functools.partial(dict, scope))
        if parsed.spared and PASSING.isdisjoint(scope):
            self.columns = tuple(
                spared(name, self) if i in parsed.spared and isinstance(name, str) else name
                for i, name in enumerate(parsed.columns)
            )
        if parsed.matches and isinstance(supplied, pd.DataFrame):
            try:  # to look for its labels in all the rows
                self.evaluate(supplied)
            except CfstatsError as error:  # other faults may lie in rows that go unused
                if isinstance(error, UnknownLevel):
                    raise

    @property
    def scope(self) -> dict[str, object]:
        """The functions and constants that it took from the user's code."""
        return self._scope() if self._scope else {}

    def gaps(self, frame: pd.DataFrame) -> np.ndarray:
        """The rows in which it has no value, though it needs some of its columns in some only."""
        known = complete_rows(frame, [c for c in self.columns if not isinstance(c, Spared)])
        gaps = ~known
        if known.any():
            inputs = [values[known] for values in self.read(frame)]
            calls = self._run(inputs, int(known.sum()), Memory(), fitting=False, sparing=True)
            gaps[known] = np.any([pd.isna(values) for values in calls], axis=0)
        return gaps

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def refusal(self, cause: object) -> CfstatsError:
        """A refusal that says which expression it is about."""
        kind = UnknownLevel if isinstance(cause, UnknownLevel) else CfstatsError
        return kind(f"In {self.role}, {self.text!r}: {cause}")

    def evaluate(self, frame: pd.DataFrame) -> pd.Series:
        """A value for each row, on the frame's index, and missing where a column read is missing.

        A summary such as `age.median()` is taken over the complete rows of this frame.
        """
        if self.column is not None:
            values = read_column(frame, self.column, self.role)
            return values.mask(is_missing(values)) if values.dtype.kind in "OU" else values
        inputs, rows = self.read(frame), np.arange(len(frame))
        if masks := list(missing_rows(frame, self.columns).values()):
            rows = rows[~np.any(masks, axis=0)]
            inputs = [values.iloc[rows] for values in inputs]
        if not len(rows):
            return pd.Series(np.nan, index=frame.index, name=self.text)
        result = self.compute(inputs, len(rows), Memory(), fitting=True)
        try:
            values = unwrap(result)
        except CfstatsError as error:
            raise self.refusal(error) from None
        if not isinstance(values, pd.Series):
            raise self.refusal("It gives several columns, where one is needed.")
        if count := int(values.isna().sum()):
            raise self.undefined(count)
        if masks:
            values = values.convert_dtypes() if values.dtype.kind in "biu" else values
            values = values.set_axis(rows).reindex(range(len(frame)))
        return values.set_axis(frame.index).rename(self.text)

    def undefined(self, count: int) -> CfstatsError:
        """The refusal of a result that is NaN in rows whose data are complete."""
        return self.refusal(
            f"It is undefined in {plural(count, 'row')}, as after the log of a negative number, "
            "0 / 0, or a value outside the bins or levels. Correct or remove those rows."
        )

    def read(self, frame: pd.DataFrame) -> list[pd.Series]:
        """The columns that `compute` takes."""
        return [read_column(frame, name, self.role) for name in self.columns]

    def compute(
        self, inputs: list[pd.Series], rows: int, memory: Memory, fitting: bool
    ) -> Computed:
        """A Series, a (rows, k) array or Categories, from columns with no gap that matters."""
        if self.column is not None:
            return inputs[0]
        result = self._run(inputs, rows, memory, fitting)[0]
        self._labels_found |= fitting
        return result

    def _run(
        self,
        inputs: list[pd.Series],
        rows: int,
        memory: Memory,
        fitting: bool,
        sparing: bool = False,
    ) -> list[Computed]:
        """The expression's value, or else that of each of its `sparing` calls."""
        parsed = parse(self.text, frozenset(self.columns))
        scope = self.scope
        names = {**builtins(), **scope, "__builtins__": {"__import__": __import__}}
        narrow = {values.name for values in inputs if is_float32(values)}
        steps = operators(fitting and not self._labels_found, bool(parsed.spared), narrow)

        def call(site: int, function: Step, /, *args: object, **kwargs: object) -> Value:
            if not kwargs and (comparison := _as_comparison(function, args)):
                return steps["_compare_"](*comparison)
            return memory.call(rows if fitting else None, site, function, *args, **kwargs)

        names |= {**steps, "_call_": call}
        try:
            for name, value in scope.items():
                if not isinstance(value, list | tuple | range | np.ndarray):
                    continue
                if fitting and np.shape(value)[:1] == (rows,) and rows > FEW_ROWS:
                    raise data_refusal(name, self.columns)
            for i, values in enumerate(inputs):
                if i in parsed.spared and values.dtype.kind in "OU":
                    values = values.mask(is_missing(values))
                names[f"_{i}_"] = _private(values, widen=i in parsed.computed)
            with np.errstate(all="ignore"):
                results = eval(parsed.sparing, names) if sparing else [eval(parsed.code, names)]
                return [_by_row(result, rows) for result in results]
        except CfstatsError as error:
            raise self.refusal(error) from None
        except Exception as error:  # anything that the user's code can raise
            held = ", ".join(f"{values.name!r} has dtype {values.dtype}" for values in inputs)
            cause = f"It could not be computed ({type(error).__name__}: {error}). {held}"
            raise self.refusal(cause) from error


def _as_comparison(function: object, args: tuple[object, ...]) -> tuple[object, ...] | None:
    """The operator and the sides of a call such as x.isin([...]), if it is one."""
    if function is np.isin and len(args) == 2:
        return "In", *args
    owner, how = getattr(function, "__self__", None), getattr(function, "__name__", None)
    if isinstance(owner, pd.Series) and how in COMPARING and len(args) == 1:
        return COMPARING[how], owner, args[0]
    return None


def _identity(value: object) -> str | bytes:
    """Equal for equal constants and for the same function. The text keeps pickling simple."""
    if callable(value) or isinstance(value, type(np)):
        return f"{id(value)} {value!r}"
    return pickle.dumps(value)


def _private(values: pd.Series, widen: bool) -> pd.Series:
    """A private copy on a plain index, with numbers as float64 so that none overflows."""
    kind = kind_of(values)
    if widen and kind == "number" and huge_integers(values):
        exact = values.astype(object).mask(values.isna()).reset_index(drop=True)
        return exact if exact.hasnans else exact.infer_objects()
    if widen and kind in ("number", "boolean"):
        numbers = as_numbers(values, "A column")
        true_false = kind == "boolean" and not np.isnan(numbers).any()
        return pd.Series(numbers == 1 if true_false else numbers, name=values.name)
    return values.reset_index(drop=True)


def _by_row(result: Any, rows: int) -> Computed:
    """Whatever the code returned, as one value or one row of numbers for each row."""
    if isinstance(result, Categories):
        return result._replace(values=_by_row(result.values, rows))
    if callable(result):
        raise CfstatsError("It is a function, not a value. Call it, or check the column's name.")
    if np.ndim(result) == 0:
        return pd.Series(np.asarray(result).item(), index=range(rows))
    if len(result) != rows or np.ndim(result) > 2:
        raise CfstatsError(f"It gives {plural(len(result), 'value')} for {plural(rows, 'row')}.")
    if np.shape(result)[1:] == (0,):
        raise CfstatsError("It gives no columns.")
    if isinstance(result, pd.Series | pd.DataFrame) and not result.index.is_monotonic_increasing:
        ordered = result.sort_index()  # a function may return its rows in another order
        result = ordered if ordered.index.equals(pd.RangeIndex(rows)) else result
    return np.asarray(result, dtype=float) if np.ndim(result) == 2 else pd.Series(result)
