"""A study's Table 1: each arm before and after weighting or matching.

Its standardized differences are those of `balance()`. A count beside a percentage is of people,
since a sum of weights reads as a sample size and is none.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..baseline.characteristics import Characteristic, Described, Reader, name_of, named_terms, read
from ..baseline.groups import ColumnNames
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
from ..data.coding import as_binary, yes_or_no
from ..design import Expression
from ..design.syntax import quote
from ..errors import CfstatsError, check_switches, series
from ..ledger import Ledger
from ..present.notes import Notes
from ..sample.accounting import vocabulary_of
from ..sample.effective import kish_size
from ..sample.long.calls import call_of, reads
from ..sample.long.prepared import LongPrepared
from ..sample.prepared import Prepared
from ..sample.published import LEVEL
from ..sentences import capital
from ..tables.names import LabelMap
from .covariates import (
    NO_COVARIATES,
    TermList,
    asked_terms,
    exact_columns,
    published_means,
    study_formulas,
)
from .differences import TARGET, Differences, largest
from .weights import Weighting
from .wording import ESS, Speech

Median = bool | str | Sequence[str] | None


@dataclass(frozen=True)
class TableColumn:
    """The rows of one column, and any weights. Its counts are of rows unless they are `summed`."""

    head: Head
    rows: np.ndarray
    weights: np.ndarray | None
    summed: bool

    def describe(self, item: Characteristic) -> Described:
        found = item.describe(self.rows, self.weights)
        if self.weights is None or self.summed or not item.levels:
            return found
        return found._replace(counts=item.describe(self.rows, None).counts)


def table_one(
    weighting: Weighting,
    terms: TermList,
    labels: LabelMap | None,
    units: LabelMap | None,
    median: Median,
    digits: int | LabelMap | None,
    title: str | None,
    overall: bool,
    counts: bool,
    notes: Notes,
) -> TableOne:
    """The table behind `Study.table_one`. The weights should average about one in each arm."""
    check_switches(overall=overall, counts=counts)
    prepared, differences = weighting.prepared, Differences(weighting)
    sample, variables = prepared.sample, _variables(weighting, terms)
    speech = Speech(vocabulary_of(prepared), labels)
    names = ColumnNames.of(speech.names, units, [*variables, *sample.frame.columns])
    reader = Reader(variables, names, median, digits)
    sides = [list(_arms(weighting, speech, when, overall, counts)) for when in ("before", "after")]
    target = _target(weighting, differences)
    published = published_means(prepared) if weighting.target.is_published else []

    lines = []
    for name in variables:
        item, variable = reader.read(name, sample.frame)
        unit = f", {names.units[name]}" if name in names.units else ""
        is_column = variables[name].column is not None and name in prepared.data.columns
        label = speech.names.variable(name) if is_column else speech.expression(name)
        variable = replace(variable, label=label + unit)
        x = _columns(item)
        means = [next((m for _, m, own in published if np.array_equal(own, c)), np.nan) for c in x]
        if len(means) == 2:  # one share of two gives the other
            means = list(np.where(np.isnan(means), 1 - np.flip(means), means))
        found = largest(differences.of(x, means)[:2, differences.main], axis=1)
        found = np.abs(found) if len(differences.main) > 1 else found
        smd = [own if item.kind == "levels" else own[0] for own in found]
        cells = [[column.describe(item) for column in side] for side in sides]
        if target is not None:
            own = _published(item, means) if published else target.describe(item)
            cells, smd = [[own], *cells], [np.nan, *smd]
        lines.append(TableLine(variable, cells, smd))

    header = "SMD" if len(differences.main) == 1 else "Largest\nSMD"
    blocks = [Compared([column.head for column in side], header) for side in sides]
    blocks = blocks if target is None else [Compared([target.head]), *blocks]
    keys = _notes(weighting, differences, speech, lines, sides)
    said = speech.footnotes(notes, keys, Ledger())
    # Notes on the outcome have no place here.
    cautions = speech.footnotes(
        notes, (), Ledger(n for n in weighting.ledger if n.warning or n.kind == "step")
    )
    count_digits = sum_digits(
        [weighting.weights[column.rows] for column in sides[1] if len(column.rows)]
    )
    title = title or f"Characteristics before and after {weighting.how}"
    return lay_out(Figures(blocks, lines, count_digits, title, said, cautions))


def if_unchanged(table: TableOne) -> TableOne | None:
    """The table's first half, if its weights change nothing, as in a simple trial."""
    figures = table._figures
    before, *after = ([head.sizes for head in block.heads] for block in figures.blocks)
    if after != [before]:
        return None
    first = figures.blocks[0]
    heads = [replace(head, headers=head.headers[1:]) for head in first.heads]
    lines = [replace(x, found=x.found[:1], differences=x.differences[:1]) for x in figures.lines]
    notes = [f"Values are {forms(lines)}. SMD: standardized mean difference."]
    blocks, title = [replace(first, heads=heads)], "Characteristics at baseline"
    return lay_out(replace(figures, blocks=blocks, lines=lines, notes=notes, title=title))


def _variables(weighting: Weighting, terms: TermList) -> dict[Hashable, Expression]:
    prepared = weighting.prepared
    own, others = asked_terms(prepared, terms)
    found = _own_variables(weighting) if own else {}
    if others is not None:
        found |= named_terms(others.right, prepared.sample.frame)
    if not found:
        raise CfstatsError(f"{NO_COVARIATES} Name some with terms=.")
    return found


def _own_variables(weighting: Weighting) -> dict[Hashable, Expression]:
    """Each column that the formulas read, as a category if any of them declares it one."""
    prepared, formulas = weighting.prepared, study_formulas(weighting)
    settings, factors = prepared.settings, [f for formula in formulas for f in formula.factors]
    columns = [c for formula in formulas for c in formula.columns]
    if isinstance(prepared, LongPrepared):
        columns = list(_at_time_zero(prepared, columns))
    frame, exact = prepared.sample.frame, exact_columns(weighting)
    columns += [*exact, *(settings.target_means.columns if settings.target_means else ())]
    found: dict[Hashable, Expression] = {}
    for column in dict.fromkeys(c for c in columns if c not in settings.treatment_columns):
        plain = Expression(column, [column], "table_one")
        declared = [f for f in factors if f.column is None and name_of(f) == column]
        if column in exact and not any(column in f.columns for f in factors):
            declared.append(Expression(f"C({quote(column)})", [column], "table_one"))
        if declared and as_binary(frame[column]) is None:
            found[column] = declared[0]
        elif _is_readable(plain, frame):
            found[column] = plain
        else:  # such as a date, of which the formulas read the year
            found |= {name_of(f): f for f in factors if column in f.columns}
    if weighting.target.is_published:
        found |= _published_shares(prepared, found)
    return found


def _published_shares(
    prepared: Prepared, variables: dict[Hashable, Expression]
) -> dict[Hashable, Expression]:
    """The published shares that are of no variable's level, such as that of age > 60."""
    frame, found = prepared.sample.frame, {}
    shown = [
        x for k, term in variables.items() for x in _columns(read(k, term, frame, False, False))
    ]
    for text, _, x in published_means(prepared):
        is_new = np.isin(x, (0, 1)).all() and not any(np.array_equal(x, own) for own in shown)
        if is_new and not LEVEL.fullmatch(text):
            term = Expression(text, frame, "target_means")
            found[name_of(term)] = term
    return found


def _is_readable(term: Expression, frame: pd.DataFrame) -> bool:
    try:
        read(term.text, term, frame, False, False)
    except CfstatsError:
        return False
    return True


def _at_time_zero(prepared: LongPrepared, columns: Sequence[Hashable]) -> Iterator[Hashable]:
    """The covariates that vary at time zero, less those that only repeat another then."""
    layout, kept = prepared.settings.layout, list[pd.Series]()
    wanted: list[Hashable] = []
    for column in columns:
        call = call_of(column, layout.names)
        at_baseline = call is not None and call.function == "baseline"
        wanted += reads(call, layout.names) if call and at_baseline else [column]
    wanted = [
        c
        for c in dict.fromkeys(wanted)
        if not prepared.settings.current([c]) & prepared.settings.treatment_columns
    ]
    prepared.making(wanted)
    for column in sorted(wanted, key=lambda c: call_of(c, layout.names) is not None):
        values = prepared.sample.frame[column]
        is_made = column == layout.time or call_of(column, layout.names) is not None
        if not is_made or (
            values.nunique() > 1 and not any(np.array_equal(values, k) for k in kept)
        ):
            kept.append(values)
            yield column


def _columns(item: Characteristic) -> list[np.ndarray]:
    """The variable, or an indicator of each of its levels."""
    if item.kind != "levels":
        return [item.values]
    gaps = 0 * item.values
    return [gaps + (item.values == level) for level in range(len(item.levels))]


def _published(item: Characteristic, means: Sequence[float]) -> Described:
    if not item.levels:
        return Described(0, 0, mean=means[0])
    shares = np.array([1 - means[0], means[0]] if item.kind == "yes" else means)
    return Described(0, 0, counts=shares * np.nan, percents=100 * shares)


def _column(
    keys: Mapping[str, Hashable],
    headers: tuple[str, ...],
    members: np.ndarray,
    weights: np.ndarray,
    summed: bool = False,
) -> TableColumn:
    rows = np.flatnonzero(members & (weights > 0))
    own, sizes = weights[rows], {"N": float(len(rows))}
    if not len(rows) or np.allclose(own, own[0], 1e-9, 0):
        return TableColumn(Head(keys, headers, sizes), rows, None, False)
    sizes["ESS"] = kish_size(own)
    return TableColumn(Head(keys, headers, sizes), rows, weights, summed)


def _header(level: Hashable, speech: Speech) -> str:
    """An arm beside another. A level that is a word needs no more."""
    is_word = isinstance(level, str) and yes_or_no(level) is None
    return speech.arm_label(level) or (str(level) if is_word else speech.arm(level))


def _arms(
    weighting: Weighting, speech: Speech, when: str, overall: bool, counts: bool
) -> Iterator[TableColumn]:
    sample, after = weighting.prepared.sample, when == "after"
    arms, weights = sample.arms, weighting.weights if after else sample.weights
    groups = [
        (arms.levels[arm], _header(arms.levels[arm], speech), rows)
        for arm, rows in weighting.members.items()
    ]
    if overall:
        groups.insert(0, ("Overall", "Overall", np.any([rows for *_, rows in groups], axis=0)))
    for level, header, rows in groups:
        headers = f"{capital(when)} {weighting.how}", header
        column = _column({"when": when, "group": level}, headers, rows, weights, after)
        sizes, is_weighted = dict(column.head.sizes), column.weights is not None
        if not after:
            sizes = {"N": sizes["N"]}
        elif is_weighted:
            if weighting.how == "weighting" and sizes["N"] == rows.sum():  # as before
                del sizes["N"]
            sizes |= {"Weighted N": weights[rows].sum()} if counts else {}
        shown = counts or not (after and is_weighted)
        yield replace(column, head=replace(column.head, sizes=sizes, counts=shown))


def _target(weighting: Weighting, differences: Differences) -> TableColumn | None:
    """The target, unless the other columns already describe it."""
    keys, inside = {"when": "target", "group": "Target"}, weighting.mass > 0
    headers = ("Target\npopulation",)
    if weighting.target.is_published:
        size = weighting.prepared.settings.target_n
        head = Head(keys, headers, {"N": size} if size else {}, counts=False, published=True)
        return TableColumn(head, np.arange(0), None, False)
    in_arms = np.any(list(weighting.members.values()), axis=0)
    if differences.target_is_arm or weighting.target.is_overlap or np.array_equal(inside, in_arms):
        return None
    column = _column(keys, headers, inside, weighting.mass)
    return replace(column, head=replace(column.head, sizes={"N": len(column.rows)}))


def _notes(
    weighting: Weighting,
    differences: Differences,
    speech: Speech,
    lines: Sequence[TableLine],
    sides: Sequence[Sequence[TableColumn]],
) -> Iterator[str]:
    prepared, how, after = weighting.prepared, weighting.how, sides[1]
    sample, people = prepared.sample, speech.people
    values = f"Values are {forms(lines)}"
    if any(s.missing for line in lines for found in line.found for s in found):
        values += f", among the {people} with a value. Missing values are numbers of {people}"
    values += "."
    if any(line.variable.levels for line in lines) and any(c.weights is not None for c in after):
        if all(column.head.counts for column in after):
            values += f" After {how}, n is a sum of weights that average about one in each arm."
        else:
            values += f" After {how}, weighted percentages are shown without counts."
    yield f"{values} {weighting.words}"
    if sample.weighted:
        kinds = {
            "sampling weights": prepared.settings.weights is not None,
            "weights for incomplete records": sample.completeness is not None,
        }
        yield (
            f"Every column includes the {series(k for k, used in kinds.items() if used)}, "
            f"but N, and n before {how}, are numbers of {people}."
        )
    if weighting.target.is_published:
        yield "The target's values are published means. A dash marks one that was not given."
    main = [differences.comparisons[k] for k in differences.main]
    if len(main) == 1:
        words = ("the target" if p is TARGET else _header(p, speech) for p in main[0].parts)
        which = f"({' minus '.join(words)})"
    else:
        against = ", or between an arm and the target" * any(c.parts[1] is TARGET for c in main)
        which = f"(the largest in size between two arms{against})"
    yield f"SMD: standardized mean difference {which}, in units of {differences.spread}." + (
        f" {ESS}" * any("ESS" in column.head.sizes for column in after)
    )
