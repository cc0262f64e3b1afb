"""The table of baseline characteristics."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from ..data.frames import FrameLike, admit
from ..errors import CfstatsError, as_list, check_count, series, strict
from ..tables import Row, Spanner, Table
from ..tables.names import LabelMap
from ..tables.numbers import DASH, decimals, number
from .characteristics import Characteristic, Described, named_terms, read
from .groups import Column, ColumnNames, check_names, split, usable_rows

STATISTICS = ["n", "missing", "count", "percent", "mean", "sd", "median", "q1", "q3", "smd"]
FORMS = {"mean": "mean (SD)", "median": "median [Q1, Q3]", "yes": "n (%)", "levels": "n (%)"}


class TableOne(Table):
    """A baseline table, as `table_one` returns it: a Table that keeps its unrounded numbers.

    Examples
    --------
    >>> import cfstats as cf
    >>> table = cf.table_one("age + female", cf.datasets.coronary(), by="surgery")
    >>> len(table.summary_frame())
    4
    """

    _numbers: pd.DataFrame

    def summary_frame(self) -> pd.DataFrame:
        """The unrounded numbers, with a row for each variable, level and group.

        `group` is a level of `by`, a tuple of levels, or "Overall". `n` and `missing` count rows
        with and without a value. `count`, `percent`, `mean`, `sd`, `median`, `q1` and `q3` are
        weighted, and NaN where they do not apply. `smd` is repeated for each group compared.
        """
        return self._numbers.copy()


@strict
def table_one(
    formula: str,
    data: FrameLike,
    *,
    by: Hashable | Sequence[Hashable] = None,
    weights: Hashable = None,
    labels: LabelMap | None = None,
    units: LabelMap | None = None,
    median: bool | str | Sequence[str] | None = None,
    digits: int | LabelMap | None = None,
    title: str | None = None,
    overall: bool = False,
    smd: bool = True,
) -> TableOne:
    """Describe the participants: mean (SD), median [Q1, Q3] or n (%), by group.

    Parameters
    ----------
    formula : str
        The variables, such as "age + C(stage)". Text and C() get a row for each level. A 0/1,
        boolean or yes/no variable gets one row, which counts the ones.
    data : DataFrame
        pandas, polars or pyarrow. Each variable is described in the rows that have a value of it.
    by : column name or list, optional
        What makes the columns. All but the last become spanning headers.
    weights : column name, optional
        Sampling, inverse probability or matching weights.
    labels : dict, optional
        For each variable or `by` column, a name, a dict that renames levels, or a pair of both.
    units : dict, optional
        Such as {"age": "years"}.
    median : name, list or True, optional
        The numeric variables to give by median and quartiles.
    digits : int or dict, optional
        Decimals, for all variables or for each.
    title : str, optional
    overall : bool
        Add a column for all the groups together.
    smd : bool
        Give standardized differences between the levels of the last `by` column.

    Returns
    -------
    TableOne
        `save` writes it, `to_frame` gives the cells and `summary_frame` the unrounded numbers.

    Examples
    --------
    >>> import cfstats as cf
    >>> table = table_one(
    ...     "age + female + smoking",
    ...     cf.datasets.coronary(),
    ...     by=["randomized", "surgery"],
    ...     labels={"randomized": {0: "Cohort", 1: "Trial"}, "age": "Age"},
    ...     units={"age": "years"},
    ... )
    >>> table.to_frame()["Characteristic"].tolist()
    ['Age, years', 'female', 'smoking', 'never', 'former', 'current']
    """
    frame = admit(data)
    terms = named_terms(formula, frame)
    names = ColumnNames(labels, units, [*terms, *frame.columns])
    if not isinstance(digits, Mapping):
        digits = {} if digits is None else dict.fromkeys(terms, digits)
    places = {
        k: check_count("digits", v, 0) for k, v in check_names("digits", digits, terms).items()
    }
    for option, value in ("overall", overall), ("smd", smd):
        if not isinstance(value, bool | np.bool_):
            raise CfstatsError(f"{option}={value!r} must be True or False.")
    is_named = median is not None and not isinstance(median, bool) and np.size(median)
    skewed = as_list(median) if is_named else []
    check_names("median", dict.fromkeys(skewed), terms)

    by = [] if by is None else as_list(by) if isinstance(by, list | tuple) else [by]
    keep, w, left_out = usable_rows(frame, by, weights)
    frame = frame if keep.all() else frame[keep]
    groups = split(frame, by, names)
    # A block is the groups that one standardized difference compares.
    blocks = [list(block) for _, block in itertools.groupby(groups, lambda g: g.levels[:-1])]
    blocks = [split(frame, [], names), *blocks] if overall and by else blocks

    rows: list[Row] = []
    records: list[dict[str, object]] = []
    kinds = set()
    count_digits = _count_digits(groups, w)
    for name, term in terms.items():
        item = read(name, term, frame, name in skewed, name in names.renamed)
        if median is True and item.kind == "mean":
            item = dataclasses.replace(item, kind="median")
        found = [[item.describe(group.rows, w) for group in block] for block in blocks]
        differences = [
            item.difference(block) if smd and len(block) > 1 else None for block in found
        ]
        rows += _rows(item, found, differences, names, places.get(name), count_digits)
        records += _records(item, blocks, found, differences)
        kinds.add(item.kind)

    columns, spanners = _header(blocks, w, smd, count_digits)
    notes = _notes(kinds, blocks if smd else [], weights, left_out)
    table = TableOne(columns, rows, title=title, spanners=spanners, notes=notes)
    keys = pd.DataFrame(records, columns=["variable", "level", "group"], dtype=object)
    vars(table)["_numbers"] = keys.join(pd.DataFrame(records, columns=STATISTICS))
    return table


def _count_digits(groups: list[Column], w: np.ndarray | None) -> int:
    """Decimals for sums of weights: none, unless a group's total would have under three digits."""
    if w is None or (w == w.round()).all():
        return 0
    return decimals([min(w[group.rows].sum() for group in groups)], [])


def _header(
    blocks: list[list[Column]], w: np.ndarray | None, smd: bool, count_digits: int
) -> tuple[list[str], list[Spanner]]:
    columns = ["Characteristic"]
    above: list[Column | None] = [None]
    for block in blocks:
        for group in block:
            lines = [group.headers[-1] if group.headers else "Overall", f"N = {len(group.rows):,}"]
            if w is not None:
                lines.append(f"Weighted N = {number(w[group.rows].sum(), count_digits)}")
            columns.append("\n".join(lines))
        if smd and len(block) > 1:
            columns.append("SMD" if len(block) == 2 else "Largest\nSMD")
        above += [block[0]] * (len(columns) - len(above))

    spanners = []
    outer = len(blocks[-1][0].levels) - 1
    for depth in range(outer):
        keys = [
            (g.levels[: depth + 1], g.headers[depth]) if g and g.levels else None for g in above
        ]
        for key, run in itertools.groupby(range(len(keys)), keys.__getitem__):
            if key:
                span = list(run)
                spanners.append(Spanner(key[1], span[0], span[-1] + 1, outer - 1 - depth))
    return columns, spanners


def _rows(
    item: Characteristic,
    found: list[list[Described]],
    differences: list[float | None],
    names: ColumnNames,
    digits: int | None,
    count_digits: int,
) -> list[Row]:
    """The variable's own row, then one for each level and one for missing values."""
    every = list(itertools.chain(*found))
    smd_digits = max(2, digits or 0)
    if digits is None:
        digits = 1 if item.levels else _measure_digits(item, every)

    def row(label: str, cells: list[str], indent: int = 0) -> Row:
        line, rest = [label], iter(cells)
        for block, difference in zip(found, differences, strict=True):
            line += itertools.islice(rest, len(block))
            if difference is not None:
                line.append("" if indent else number(difference, smd_digits))
        return Row(line, indent)

    def cell(s: Described, level: int = 1) -> str:
        if not s.n:
            return DASH
        if item.levels:
            percent = _percent(s.percents[level], digits)
            return f"{number(s.counts[level], count_digits)} ({percent}%)"
        if item.kind == "mean":
            return f"{number(s.mean, digits)} ({number(s.sd, digits)})"
        return f"{number(s.median, digits)} [{number(s.q1, digits)}, {number(s.q3, digits)}]"

    if item.kind == "levels":
        rows = [row(names.variable(item.name), [""] * len(every))]
        for k, label in enumerate(names.levels(item.name, item.levels)):
            rows.append(row(label, [cell(s, k) for s in every], indent=1))
    else:
        rows = [row(names.variable(item.name), [cell(s) for s in every])]
    if any(s.missing for s in every):
        rows.append(row("Missing", [f"{s.missing:,}" for s in every], indent=1))
    return rows


def _percent(value: float, digits: int) -> str:
    """A percentage that reads 0 or 100 only if it counts nobody or everybody."""
    text, step = number(value, digits), 10.0**-digits
    if value > 0 and text == number(0, digits):
        return f"<{number(step, digits)}"
    if value < 100 and text == number(100, digits):
        return f">{number(100 - step, digits)}"
    return text


def _measure_digits(item: Characteristic, every: list[Described]) -> int:
    """Decimals for two significant digits of the spread, and at least one while it is under 100."""
    spreads = np.array([s.q3 - s.q1 if item.kind == "median" else s.sd for s in every])
    three = decimals(spreads if (spreads > 0).any() else [s.mean for s in every], [])
    return max(three - 1, min(three, 1))


def _records(
    item: Characteristic,
    blocks: list[list[Column]],
    found: list[list[Described]],
    differences: list[float | None],
) -> list[dict[str, object]]:
    records = []
    shown = {1: 1} if item.kind == "yes" else dict(enumerate(item.levels or [None]))
    for k, level in shown.items():
        for block, described, difference in zip(blocks, found, differences, strict=True):
            for group, s in zip(block, described, strict=True):
                key = group.levels[0] if len(group.levels) == 1 else group.levels or "Overall"
                record = {"variable": item.name, "level": level, "group": key, **s._asdict()}
                record["smd"] = np.nan if difference is None else difference
                if item.levels:
                    record |= {"count": s.counts[k], "percent": s.percents[k]}
                records.append(record)
    return records


def _notes(
    kinds: set[str], compared: list[list[Column]], weights: Hashable, left_out: list[str]
) -> list[str]:
    listed = series((form for kind, form in FORMS.items() if kind in kinds), "or")
    note = f"Values are {listed}, among the rows with a value of that variable."
    notes = [note + (" A yes/no variable on one line counts yes (1)." if "yes" in kinds else "")]
    if weights is not None:
        notes.append(
            f"Values are weighted by {weights}, whose sum is the weighted N. "
            "N and any counts of missing values are numbers of rows."
        )
    sizes = {len(block) for block in compared}
    if max(sizes, default=0) > 1:
        note = "SMD: standardized mean difference"
        if 2 in sizes:
            note += ", second group minus first"
        if kinds & {"yes", "levels"}:
            note += "; for a yes/no or categorical variable it is a distance, with no sign"
        largest = " Largest SMD: the greatest in size over all pairs of groups."
        notes.append(f"{note}.{largest if max(sizes) > 2 else ''}")
    if left_out:
        notes.append(f"Left out: {'; '.join(left_out)}.")
    return notes
