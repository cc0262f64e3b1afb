"""How estimators performed. With e = estimate - truth in each replicate:

    bias           mean(e)                     mae        mean(|e|)
    empirical_se   sd(e)                       mse        mean(e^2)
    mean_se        mean(se)                    width      mean(upper - lower)
    coverage       mean(lower <= truth <= upper)
    rejection      mean(pvalue < alpha): type I error under the null, and else power

The Monte Carlo error of a mean is sd / sqrt(replicates). That of the empirical SE follows from the
variance's by the delta method, so it does not assume that the estimates are normal.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import plotting
from ..errors import as_list, check_count, check_option, plural
from ..tables import Row, Summarized, Table, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

VALUES = ("estimate", "se", "lower", "upper", "pvalue", "truth")
MEASURES = {
    "bias": "Bias",
    "empirical_se": "Empirical SE",
    "mean_se": "Mean SE",
    "mae": "MAE",
    "mse": "MSE",
    "coverage": "Coverage, %",
    "width": "Interval width",
    "rejection": "Rejection, %",
}
PERCENT = ("coverage", "rejection")


@np.errstate(invalid="ignore")  # an infinite ratio or limit has a mean, and no spread
def performance(rows: pd.DataFrame, alpha: float) -> dict[str, float]:
    """Each measure of one estimate's replicates, and its Monte Carlo error."""
    estimate, se, lower, upper, pvalue, truth = (
        rows[name].to_numpy(dtype=float, na_value=np.nan) for name in VALUES
    )
    error, width = estimate - truth, upper - lower
    spread = estimate if np.isnan(truth).all() else error
    measures = {
        "bias": _mean(error),
        "empirical_se": _deviation(spread[~np.isnan(spread)]),
        "mean_se": _mean(se),
        "mae": _mean(np.abs(error)),
        "mse": _mean(error**2),
        "coverage": _mean(((lower <= truth) & (truth <= upper))[~np.isnan(width + truth)]),
        "width": _mean(width),
        "rejection": _mean(pvalue[~np.isnan(pvalue)] < alpha),
    }
    out = {
        "replicates": int(np.sum(~np.isnan(estimate) | ~np.isnan(pvalue))),
        "intervals": int(np.sum(~np.isnan(width))),
        "truth": _mean(truth)[0],
        "mean": _mean(estimate)[0],
    }
    for name, (value, mcse) in measures.items():
        out |= {name: value, f"{name}_mcse": mcse}
    return out


def _mean(values: np.ndarray) -> tuple[float, float]:
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return float(values[0]) if len(values) else np.nan, np.nan
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))


def _deviation(values: np.ndarray) -> tuple[float, float]:
    if len(values) < 2:
        return np.nan, np.nan
    deviation = float(values.std(ddof=1))
    return deviation, deviation and _mean((values - values.mean()) ** 2)[1] / (2 * deviation)


def _groups(
    frame: pd.DataFrame, by: list[str]
) -> Iterator[tuple[dict[str, Hashable], pd.DataFrame]]:
    if by:
        for _, rows in frame.groupby(by, sort=False, dropna=False):
            yield {name: rows[name].iloc[0] for name in by}, rows
    elif len(frame):
        yield {}, frame


@dataclass(eq=False, repr=False)
class Simulation(Summarized):
    """The outcome of `monte_carlo`.

    Attributes
    ----------
    replicates : DataFrame
        A row for each estimate in each replicate: its labels, ``replicate``, ``estimate``,
        ``se``, ``lower``, ``upper``, ``pvalue`` and ``truth``.
    problems : DataFrame
        A row for each refusal and warning: scenario, method, ``replicate``, ``kind`` and
        ``message``.
    labels : list of str
        The columns that tell the estimates apart.
    count, alpha, seed
        The replicates of each scenario, the level, and the seed that repeats the run.

    Examples
    --------
    >>> import cfstats as cf
    >>> run = cf.simulation.monte_carlo(lambda rng: rng.normal(), float, 0, replicates=9, n_jobs=1)
    >>> len(run.replicates), len(run.problems)
    (9, 0)
    """

    replicates: pd.DataFrame
    labels: list[str]
    problems: pd.DataFrame
    count: int
    alpha: float
    seed: int

    def summary_frame(self) -> pd.DataFrame:
        """A row for each estimate: its labels, counts, and each measure with its ``_mcse``.

        ``replicates`` and ``intervals`` count the replicates that gave the estimate and its
        interval; ``refused`` and ``warned`` those in which its method was refused or warned.
        """
        runs = list(self.problems.columns[:-3])
        troubled = list(_groups(self.problems, runs))
        groups = list(_groups(self.replicates, self.labels))
        for run, _ in troubled:  # a method that was always refused keeps a row
            if not any(_within(run, labels) for labels, _ in groups):
                groups.append((run, self.replicates[:0]))
        records, none = [], self.problems[:0]
        for labels, rows in groups:
            own = next((found for run, found in troubled if _within(run, labels)), none)
            counts = {
                name: own["replicate"][own["kind"] == kind].nunique()
                for name, kind in (("refused", "refusal"), ("warned", "warning"))
            }
            records.append(
                dict.fromkeys(self.labels) | labels | counts | performance(rows, self.alpha)
            )
        return pd.DataFrame(records)

    def summary(
        self,
        measures: str | Sequence[str] | None = None,
        *,
        digits: int | None = None,
        title: str | None = None,
    ) -> Table:
        """A table of `measures`, by default all that apply, with their Monte Carlo errors."""
        frame = self.summary_frame()
        chosen = [name for name in MEASURES if frame[name].notna().any()]
        if measures is not None:
            chosen = [check_option("measures", name, MEASURES) for name in as_list(measures)]
        if digits is not None:
            check_count("digits", digits, least=0)
        stubs, shared = self._varying(frame)
        columns = [(name, [_text(value) for value in frame[name]]) for name in stubs]
        if frame["truth"].notna().any():
            places = numbers.decimals(frame["truth"], frame["empirical_se"])
            columns.append(("Truth", [numbers.number(value, places) for value in frame["truth"]]))
        columns += [(MEASURES[name], _cells(frame, name, digits)) for name in chosen]
        for name, usual in (("replicates", self.count), ("refused", 0), ("warned", 0)):
            if (frame[name] != usual).any() or not columns:
                columns.append((name.capitalize(), [f"{value:,}" for value in frame[name]]))
        return Table(
            [name for name, _ in columns],
            [Row(cells) for cells in zip(*(cells for _, cells in columns), strict=True)],
            title=title or "Simulation study",
            preamble=[
                f"{plural(self.count, 'replicate')} of simulated data (seed {self.seed}), with "
                f"{100 * (1 - self.alpha):g}% intervals and tests at {100 * self.alpha:g}%. Monte "
                "Carlo errors are in brackets.",
                *([f"In every row: {shared}."] if shared else []),
            ],
            notes=self._notes(frame, chosen),
            stubs=len(stubs),
        )

    def _varying(self, frame: pd.DataFrame) -> tuple[list[str], str]:
        """The labels that differ between rows, and the others in words."""
        varying = [name for name in self.labels if frame[name].nunique(dropna=False) > 1]
        same = [f"{name} = {frame[name].iloc[0]}" for name in self.labels if name not in varying]
        if "method" in varying:  # leave out what the method's name already determines
            within = frame.groupby("method")[varying].nunique(dropna=False).max()
            varying = [name for name in varying if name == "method" or within[name] > 1]
        return varying, ", ".join(same)

    def _notes(self, frame: pd.DataFrame, chosen: list[str]) -> list[str]:
        notes = []
        if "rejection" in chosen:
            notes.append("Rejection is the type I error where the null holds, and else the power.")
        if (frame["replicates"] < self.count).any():
            notes.append(
                "Measures use only the replicates that gave an estimate, which can flatter a "
                "method that fails on hard data."
            )
        if frame["intervals"].between(1, frame["replicates"] - 1).any():
            notes.append("Some estimates lacked an interval; coverage and width leave them out.")
        return notes + problem_notes(self.problems)

    def plot(self, ax: Axes | None = None, *, measure: str = "bias") -> Axes:
        """One measure of each estimate, with its 95% Monte Carlo interval."""
        check_option("measure", measure, MEASURES)
        frame = self.summary_frame()
        stubs = self._varying(frame)[0]
        series = next((n for n in ("method", "estimator") if n in stubs and len(stubs) > 1), None)
        others = [name for name in stubs if name != series]
        lines = [
            ", ".join(_text(row[name], name) for name in others if not pd.isna(row[name]))
            for row in frame.to_dict("records")
        ]
        places = {line: position for position, line in enumerate(dict.fromkeys(lines))}
        groups = list(_groups(frame, [series] if series else []))
        height = 0.9 + len(places) * (0.15 + 0.07 * len(groups))
        ax = plotting.axes(ax, height)
        unit = 100 if measure in PERCENT else 1
        for position, (labels, rows) in enumerate(groups):
            shift = 0.7 * ((position + 0.5) / len(groups) - 0.5)
            ax.errorbar(
                unit * rows[measure],
                [places[lines[i]] + shift for i in rows.index],
                xerr=1.96 * unit * rows[f"{measure}_mcse"],
                label=plotting.literal(labels[series]) if series else None,
                linestyle="none",
                linewidth=1,
                **plotting.point_style(position),
            )
        ideal = {"coverage": 100 * (1 - self.alpha), "rejection": 100 * self.alpha}
        ax.axvline(ideal.get(measure, 0), **plotting.GUIDE)
        ax.set_yticks(range(len(places)), [plotting.literal(line) for line in places])
        ax.set_ylim(len(places) - 0.5, -0.5)
        ax.locator_params(axis="x", nbins=5)
        return plotting.finish(ax, MEASURES[measure], handlelength=1, **plotting.BELOW)


def problem_notes(problems: pd.DataFrame) -> list[str]:
    """For refusals and for warnings, how many there were, and the commonest."""
    notes = []
    for kind, found in problems.groupby("kind"):
        # Messages that differ only in their figures are one complaint.
        shapes = found["message"].str.replace(r"[\d.,]+", "", regex=True)
        common = found["message"][shapes == shapes.mode().iloc[0]]
        notes.append(
            f"{plural(len(found), str(kind))}, listed in .problems; {len(common):,} like this: "
            f"{common.iloc[0]}"
        )
    return notes


def _within(run: Mapping[str, Hashable], labels: Mapping[str, Hashable]) -> bool:
    return all(pd.isna(labels[k]) if pd.isna(v) else labels[k] == v for k, v in run.items())


def _text(value: Hashable, name: str | None = None) -> str:
    """A label's value, after its `name` if it is a bare number."""
    if pd.isna(value):
        return ""
    return str(value) if name is None or isinstance(value, str) else f"{name} = {value}"


def _cells(frame: pd.DataFrame, name: str, digits: int | None) -> list[str]:
    values, errors = frame[name], frame[f"{name}_mcse"]
    if name in PERCENT:
        values, errors, digits = 100 * values, 100 * errors, 1
    places = numbers.decimals(values, errors) if digits is None else digits
    return [
        numbers.number(value, places) + ("" if np.isnan(e) else f" ({numbers.number(e, places)})")
        for value, e in zip(values, errors, strict=True)
    ]
