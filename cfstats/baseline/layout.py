"""The numbers of a baseline table, which hold no row of data, and the table that prints them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..errors import CfstatsError, check_poolable, series
from ..ledger import Ledger, Note, over_data_sets
from ..tables import Row, Spanner, Table
from ..tables.numbers import DASH, decimals, number
from .characteristics import Described, Variable

STATISTICS = ["n", "missing", "count", "percent", "mean", "sd", "median", "q1", "q3", "smd"]
FORMS = {"mean": "mean (SD)", "median": "median [Q1, Q3]", "yes": "n (%)", "levels": "n (%)"}


@dataclass(frozen=True)
class Head:
    """A column.

    Attributes
    ----------
    keys : dict
        What names it in `summary_frame`.
    headers : tuple of str
        Its spanners from the top down, and then its own name.
    sizes : dict
        Such as {"N": 200}, for the lines under its name.
    counts : bool
        Whether a percentage has its count beside it.
    published : bool
        Whether it has only means and percentages, which are known for some lines.
    """

    keys: Mapping[str, Hashable]
    headers: tuple[str, ...]
    sizes: Mapping[str, float]
    counts: bool = True
    published: bool = False


@dataclass(frozen=True)
class Compared:
    """The columns that one standardized difference compares, and its header if it is shown."""

    heads: Sequence[Head]
    difference: str | None = None


@dataclass(frozen=True)
class TableLine:
    """A variable, in each column of each block.

    Each of `differences` is a number for the whole variable, or an array with one for each level.
    """

    variable: Variable
    found: Sequence[Sequence[Described]]
    differences: Sequence[float | np.ndarray]


@dataclass(frozen=True)
class Figures:
    """Everything that a baseline table prints. `count_digits` is for sums of weights."""

    blocks: Sequence[Compared]
    lines: Sequence[TableLine]
    count_digits: int
    title: str | None
    notes: Sequence[str]
    cautions: Sequence[str] = ()  # further notes, which depend on the data
    imputations: int = 1


class TableOne(Table):
    """A baseline table, as `table_one` returns it: a Table that keeps its unrounded numbers.

    Examples
    --------
    >>> import cfstats as cf
    >>> table = cf.table_one("age + female", cf.datasets.coronary(), by="surgery")
    >>> len(table.summary_frame())
    4
    """

    _figures: Figures

    def summary_frame(self) -> pd.DataFrame:
        """The unrounded numbers, with a row for each variable, level and group.

        `group` is a level of `by`, a tuple of levels, or "Overall". `n` and `missing` count rows
        with and without a value. `count`, `percent`, `mean`, `sd`, `median`, `q1` and `q3` are
        weighted, and NaN where they do not apply. `smd` is repeated for each group compared.

        In a study's table, `when` is "before", "after" or "target", and `group` is an arm. There
        `count` is of people before weighting, and the sum of stabilized weights after it.
        """
        blocks = self._figures.blocks
        records = [record for line in self._figures.lines for record in _records(line, blocks)]
        keys = ["variable", "level", *blocks[0].heads[0].keys]
        frame = pd.DataFrame(records, columns=keys, dtype=object)
        return frame.join(pd.DataFrame(records, columns=STATISTICS))


def lay_out(figures: Figures) -> TableOne:
    columns, spanners = _header(figures)
    rows = [row for line in figures.lines for row in _rows(line, figures)]
    notes = [*figures.notes, *figures.cautions]
    table = TableOne(columns, rows, title=figures.title, spanners=spanners, notes=notes)
    vars(table)["_figures"] = figures
    return table


def forms(lines: Iterable[TableLine], shares: str = "n (%)") -> str:
    """The kinds of cell in a table, as a phrase."""
    kinds = {line.variable.kind for line in lines}
    return series((f.replace("n (%)", shares) for kind, f in FORMS.items() if kind in kinds), "or")


def sum_digits(weights: Sequence[np.ndarray | None]) -> int:
    """Decimals for sums of weights: none, unless a group's total would have under three digits."""
    given = [w for w in weights if w is not None]
    if all((w == w.round()).all() for w in given):
        return 0
    return decimals([min(w.sum() for w in given)], [])


def _header(figures: Figures) -> tuple[list[str], list[Spanner]]:
    columns, above = ["Characteristic"], list[tuple[object, ...]]([()])
    named: dict[tuple[object, ...], str] = {}
    for block in figures.blocks:
        for head in block.heads:
            sizes = (
                f"{name} = {number(size, figures.count_digits * name.startswith('Weighted'))}"
                for name, size in head.sizes.items()
            )
            columns.append("\n".join([head.headers[-1], *sizes]))
        columns += [block.difference] if block.difference else []
        # Two levels that were given one label still have a spanner each.
        first, group = block.heads[0], block.heads[0].keys["group"]
        levels = group if isinstance(group, tuple) else first.headers
        path = tuple(zip(levels, first.headers[:-1], strict=False))
        named |= {path[: depth + 1]: text for depth, (_, text) in enumerate(path)}
        above += [path] * (len(columns) - len(above))

    spanners, outer = [], max(map(len, above))
    for depth in range(outer):
        keys = [path[: depth + 1] for path in above]
        for key, run in itertools.groupby(range(len(keys)), keys.__getitem__):
            if key:
                span = list(run)
                spanners.append(Spanner(named[key], span[0], span[-1] + 1, outer - 1 - depth))
    return columns, spanners


def _rows(line: TableLine, figures: Figures) -> list[Row]:
    """The variable's own row, then one for each level and one for missing values."""
    item, every = line.variable, list(itertools.chain(*line.found))
    heads = [head for block in figures.blocks for head in block.heads]
    digits, smd_digits = item.digits, max(2, item.digits or 0)
    if digits is None:
        own = [s for s, head in zip(every, heads, strict=True) if not head.published]
        digits = 1 if item.levels else _measure_digits(item.kind, own)

    def row(label: str, cells: list[str], indent: int = 0, level: int | None = None) -> Row:
        texts, rest = [label], iter(cells)
        for block, difference in zip(figures.blocks, line.differences, strict=True):
            texts += itertools.islice(rest, len(block.heads))
            if block.difference and isinstance(difference, np.ndarray):
                texts.append("" if level is None else number(difference[level], smd_digits))
            elif block.difference:
                texts.append("" if indent else number(float(difference), smd_digits))
        return Row(texts, indent)

    def cell(s: Described, head: Head, level: int) -> str:
        if not (s.n or head.published) or (item.levels and np.isnan(s.percents[level])):
            return DASH
        if item.levels:
            percent = f"{_percent(s.percents[level], digits)}%"
            places = figures.count_digits * ("Weighted N" in head.sizes)
            return f"{number(s.counts[level], places)} ({percent})" if head.counts else percent
        if head.published:
            return number(s.mean if item.kind == "mean" else np.nan, digits)
        if item.kind == "mean":
            return f"{number(s.mean, digits)} ({number(s.sd, digits)})"
        return f"{number(s.median, digits)} [{number(s.q1, digits)}, {number(s.q3, digits)}]"

    def cells(level: int = 1) -> list[str]:
        return [cell(s, head, level) for s, head in zip(every, heads, strict=True)]

    if item.kind == "levels":
        rows = [row(item.label, [""] * len(every))]
        rows += [row(label, cells(k), 1, k) for k, label in enumerate(item.level_labels)]
    else:
        rows = [row(item.label, cells())]
    if any(s.missing for s in every):
        counts = [
            number(np.nan if h.published else s.missing, 0)
            for s, h in zip(every, heads, strict=True)
        ]
        rows.append(row("Missing", counts, indent=1))
    return rows


def _percent(value: float, digits: int) -> str:
    """A percentage that reads 0 or 100 only if it counts nobody or everybody."""
    text, step = number(value, digits), 10.0**-digits
    if value > 0 and text == number(0, digits):
        return f"<{number(step, digits)}"
    if value < 100 and text == number(100, digits):
        return f">{number(100 - step, digits)}"
    return text


def _measure_digits(kind: str, every: list[Described]) -> int:
    """Decimals for two significant digits of the spread, and at least one while it is under 100."""
    spreads = np.array([s.q3 - s.q1 if kind == "median" else s.sd for s in every])
    three = decimals(spreads if (spreads > 0).any() else [s.mean for s in every], [])
    return max(three - 1, min(three, 1))


def _records(line: TableLine, blocks: Sequence[Compared]) -> Iterator[dict[str, object]]:
    item = line.variable
    shown = {1: 1} if item.kind == "yes" else dict(enumerate(item.levels or [None]))
    for k, level in shown.items():
        for block, described, smd in zip(blocks, line.found, line.differences, strict=True):
            for head, s in zip(block.heads, described, strict=True):
                record = {"variable": item.name, "level": level, **head.keys, **s._asdict()}
                record["smd"] = smd[k] if isinstance(smd, np.ndarray) else smd
                if item.levels:
                    record |= {"count": s.counts[k], "percent": s.percents[k]}
                yield record


def pool_tables(tables: Sequence[TableOne]) -> TableOne:
    """One table whose every number is the mean over imputed data sets."""
    parts = [table._figures for table in tables]
    if any(part.imputations > 1 for part in parts):
        raise CfstatsError("Some of these tables are pooled already. Pool the originals at once.")
    check_poolable("Tables", list(map(_outline, parts)), "Make the same table from")
    blocks = [
        replace(own[0], heads=[_mean_head(h) for h in zip(*(b.heads for b in own), strict=True)])
        for own in zip(*(part.blocks for part in parts), strict=True)
    ]
    lines = [_mean_line(own) for own in zip(*(part.lines for part in parts), strict=True)]
    pooled = f"Each number is the mean over {len(parts)} imputed data sets."
    notes = [*parts[0].notes, pooled] if parts[0].notes else []
    cautions = over_data_sets([Ledger(map(Note, part.cautions)) for part in parts]).texts
    digits, title = parts[0].count_digits, parts[0].title
    return lay_out(Figures(blocks, lines, digits, title, notes, cautions, len(parts)))


def _outline(figures: Figures) -> dict[str, object]:
    heads = [head for block in figures.blocks for head in block.heads]
    return {
        "columns": [(h.keys, h.headers, list(h.sizes), h.counts) for h in heads],
        "variables or their levels": [line.variable for line in figures.lines],
        "weights or options": ([b.difference for b in figures.blocks], list(figures.notes)),
    }


def _mean_head(heads: Sequence[Head]) -> Head:
    sizes = {name: float(np.mean([h.sizes[name] for h in heads])) for name in heads[0].sizes}
    return replace(heads[0], sizes=sizes)


def _mean_line(lines: Sequence[TableLine]) -> TableLine:
    def mean(cells: Sequence[Described]) -> Described:
        return Described(*(np.mean(values, axis=0) for values in zip(*cells, strict=True)))

    found = [
        [mean(cells) for cells in zip(*block, strict=True)]
        for block in zip(*(line.found for line in lines), strict=True)
    ]
    differences = zip(*(line.differences for line in lines), strict=True)
    return TableLine(lines[0].variable, found, [np.mean(own, axis=0) for own in differences])
