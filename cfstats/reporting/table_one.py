"""The table of baseline characteristics of any data."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from ..baseline.characteristics import Reader, named_terms
from ..baseline.groups import Column, ColumnNames, split, usable_rows
from ..baseline.layout import (
    Compared,
    Figures,
    Head,
    TableLine,
    TableOne,
    forms,
    lay_out,
    sum_digits,
)
from ..data.frames import FrameLike, admit
from ..errors import as_list, check_switches, strict
from ..tables.names import LabelMap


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
    reader = Reader(terms, names, median, digits)
    check_switches(overall=overall, smd=smd)

    by = [] if by is None else as_list(by) if isinstance(by, list | tuple) else [by]
    keep, w, left_out = usable_rows(frame, by, weights)
    frame = frame if keep.all() else frame[keep]
    groups = split(frame, by, names)
    compared = [list(block) for _, block in itertools.groupby(groups, lambda g: g.levels[:-1])]
    compared = [split(frame, [], names), *compared] if overall and by else compared

    lines = []
    for name in terms:
        item, variable = reader.read(name, frame)
        found = [[item.describe(group.rows, w) for group in block] for block in compared]
        lines.append(
            TableLine(variable, found, [item.difference(f) if smd else np.nan for f in found])
        )

    headers = {1: None, 2: "SMD"}
    blocks = [
        Compared(
            [_head(g, w) for g in block], headers.get(len(block), "Largest\nSMD") if smd else None
        )
        for block in compared
    ]
    count_digits = 0 if w is None else sum_digits([w[group.rows] for group in groups])
    notes = _notes(lines, compared if smd else [], weights)
    cautions = [f"Left out: {'; '.join(left_out)}."] if left_out else []
    return lay_out(Figures(blocks, lines, count_digits, title, notes, cautions))


def _head(group: Column, w: np.ndarray | None) -> Head:
    key = group.levels[0] if len(group.levels) == 1 else group.levels or "Overall"
    sizes = {"N": len(group.rows)} | ({} if w is None else {"Weighted N": w[group.rows].sum()})
    return Head({"group": key}, group.headers or ("Overall",), sizes)


def _notes(lines: list[TableLine], compared: list[list[Column]], weights: Hashable) -> list[str]:
    kinds = {line.variable.kind for line in lines}
    note = f"Values are {forms(lines)}, among the rows with a value of that variable."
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
    return notes
