"""Plain words for the labels of estimates, and the order in which tables and plots nest them."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..sample.targets import has_no_design, is_single_arm
from ..tables import Names
from .report import Report

Labels = Mapping[str, Any]
Path = tuple[tuple[str, Any], ...]  # label columns and their values, from the outermost

QUANTITIES = ("metric", "measure")
OUTER = (*QUANTITIES, "threshold", "model", "strategy", "group", "horizon")
INNER = ("analysis", "estimator", "term")
CODES: dict[str, dict[Any, str]] = {
    "analysis": {
        "observational": "Observational",
        "transport": "Transport",
        "joint": "Joint",
        "trial": "Trial",
        "combined": "Combined",
    },
    "estimator": {
        "om": "Outcome model",
        "ipw": "Weighting (IPW)",
        "dr": "Doubly robust",
        "tmle": "Targeted (TMLE)",
        "unadjusted": "Unadjusted",
        "matching": "Matching",
        "dml": "Double machine learning",
        "twfe": "Two-way fixed effects",
    },
    "metric": {
        "brier": "Brier score",
        "mse": "Mean squared error",
        "rmse": "Root mean squared error",
        "mae": "Mean absolute error",
        "log_loss": "Log loss",
        "scaled_brier": "Scaled Brier score",
        "r2": "R-squared",
        "auc": "AUC",
        "sensitivity": "Sensitivity",
        "specificity": "Specificity",
        "ppv": "Positive predictive value",
        "npv": "Negative predictive value",
        "net_benefit": "Net benefit",
        "oe_ratio": "Observed to expected ratio",
        "calibration_intercept": "Calibration intercept",
        "calibration_slope": "Calibration slope",
    },
    "measure": {
        "mean": "Mean",
        "difference": "Difference in means",
        "ratio": "Ratio of means",
        "odds_ratio": "Odds ratio",
        "rmst": "Restricted mean time",
        "rmst_difference": "Difference in restricted mean time",
        "rate": "Rate",
        "rate_difference": "Rate difference",
    },
}
RISKS = {"mean": "Risk", "difference": "Risk difference", "ratio": "Risk ratio"}


class Worded(str):
    """A label that is already in words."""


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def plain(value: Any) -> str:
    """A label as text, without the noise of a float's last digits."""
    inexact = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)
    return f"{float(value):z.10g}" if inexact else str(value)


def distinct(rows: Iterable[Labels], column: str) -> list[Any]:
    """The values of a label, in the order in which they first appear."""
    return list(dict.fromkeys(row[column] for row in rows if row.get(column) is not None))


def nesting(rows: Sequence[Labels]) -> tuple[list[str], Path]:
    """The columns that differ between rows, outermost first, and the labels that all share."""
    used = dict.fromkeys(c for row in rows for c, value in row.items() if value is not None)
    order = [c for c in dict.fromkeys([*OUTER, *used]) if c not in INNER] + list(INNER)
    varying = [c for c in order if len({row.get(c) for row in rows}) > 1]
    return varying, path(rows[0], [c for c in order if c not in varying])


def path(row: Labels, columns: Iterable[str]) -> Path:
    return tuple((c, row[c]) for c in columns if row.get(c) is not None)


def sections(rows: Sequence[Labels], columns: Sequence[str]) -> dict[Path, dict[Path, list[int]]]:
    """The positions of the rows, by section and then by line. The innermost label names a line."""
    found: dict[Path, dict[Path, list[int]]] = {}
    for position, row in enumerate(rows):
        own = path(row, columns)
        found.setdefault(own[:-1], {}).setdefault(own[-1:], []).append(position)
    if all(len(lines) == 1 for lines in found.values()):  # no heading is worth a line of its own
        return {(): {head + k: v for head, lines in found.items() for k, v in lines.items()}}
    outermost = list(dict.fromkeys([(), *(head[:1] for head in found)]))
    return dict(sorted(found.items(), key=lambda section: outermost.index(section[0][:1])))


class Wording:
    """The words for one result's labels, with the user's `labels=` in place of the defaults."""

    def __init__(self, report: Report, labels: Any = None) -> None:
        self.names, self.between = Names(labels), report.between
        self.codes = {
            c: CODES.get(c, {}) | report.words.get(c, {}) for c in {*CODES, *report.words}
        }
        self.sources: dict[str, Any] = {}  # the data's column behind a label
        self.arms: dict[str, Any] = {}
        self.unsaid: Path = ()  # labels that tell a reader nothing when every row has them
        if (prepared := report.prepared) is not None:
            if is_single_arm(prepared):
                self.codes["analysis"]["joint"] = "Single-arm trial with external controls"
            elif has_no_design(prepared.sample):
                self.unsaid = (("analysis", "observational"),)
            elif not prepared.sample.sizes.all() and prepared.calibration is None:
                self.codes["analysis"]["transport"] = "Trial"
            self.sources["strategy"] = prepared.sample.arms.name
            self.arms = {str(level): level for level in prepared.sample.arms.levels}
            own = RISKS if prepared.outcomes[0].binary else {}
            own = own if prepared.offset is None else {"ratio": "Rate ratio"}
            self.codes["measure"] |= own | report.words.get("measure", {})
        if report.grid is not None and report.grid.by is not None:
            self.sources["group"] = report.grid.by

    def _renamed(self, column: str, value: Any) -> str | None:
        for key in (column, self.sources.get(column)):
            if (level := self.names.level(key, value)) is not None:
                return level
        # A bare 0 or 1 means an arm, and must not rename a subgroup or a horizon too.
        if column == "strategy":
            return self.names.bare_arm(value)
        return self.names.name(value) if isinstance(value, str) else None

    def _source(self, column: str) -> str:
        return self.names.variable(self.sources[column])

    def header(self, column: str) -> str:
        return self.names.name(column) or capital(column.replace("_", " "))

    def value(self, column: str, value: Any) -> str:
        """A label, under its column's header."""
        if isinstance(value, Worded):
            return value
        if (renamed := self._renamed(column, value)) is not None:
            return renamed
        if column == "strategy":
            return self._strategy(value)
        if column == "group" and column in self.sources:
            return f"{self._source(column)} = {plain(value)}"
        codes = self.codes.get(column, {})
        if len(pair := self._pair(column, value)) == 2:
            first, second = (self.value(column, part) for part in pair)
            return f"{first} minus {self.within(column, pair[1], second)}"
        if column == "term" and value not in codes:
            return self.names.term(plain(value))
        return codes.get(value, plain(value))

    def _pair(self, column: str, value: Any) -> list[str]:
        """The two codes of a contrast such as "observational - transport", or nothing."""
        parts = str(value).split(" - ")
        return parts if len(parts) == 2 and set(parts) <= self.codes.get(column, {}).keys() else []

    def within(self, column: str, value: Any, text: str) -> str:
        """A code's words, where they do not begin a phrase. The user's text is left alone."""
        ours = column in CODES and self._renamed(column, value) is None and text != plain(value)
        return text[0].lower() + text[1:] if ours and text[1:2].islower() else text

    def _strategy(self, value: Any) -> str:
        words, named = [], False
        for part in str(value).split(" vs "):
            text = self._renamed("strategy", self.arms.get(part, part))
            if text is None and part in self.arms and not named:
                text, named = f"{self._source('strategy')} = {part}", True
            words.append(part if text is None else text)
        return " vs ".join(words)

    def phrase(self, labels: Path) -> str:
        """Labels with no header over them, so that a bare number has to say what it is."""
        words: list[str] = []
        for column, value in labels:
            text = self.value(column, value)
            if text == plain(value) and not isinstance(value, str):
                text = f"{self.names.name(column) or column.replace('_', ' ')} {text}"
            elif column == "analysis" and len(labels) > 1 and text == capital(str(value)):
                text = f"{value if words else text} analysis"
            words.append(self.within(column, value, text) if words else text)
        return ", ".join(words)

    def stubs(self, lines: Iterable[Path]) -> tuple[str, dict[Path, str]]:
        """The header over some lines, and the words for each."""
        lines = list(lines)
        columns = {column for line in lines for column, _ in line}
        if len(columns) != 1:
            return "", {line: self.phrase(line) or "Overall" for line in lines}
        words = {line: self.value(*line[0]) if line else "Overall" for line in lines}
        return self.header(columns.pop()), words

    def shared(self, labels: Path) -> list[str]:
        """The labels that every row has, as short sentences."""
        return [sentence(f"{self.header(c)}: {self.value(c, v)}") for c, v in self.telling(labels)]

    def telling(self, labels: Iterable[tuple[str, Any]]) -> Path:
        """Those of the labels shared by every row that say something, or that the user named."""
        return tuple(p for p in labels if p not in self.unsaid or self._renamed(*p) is not None)

    def quantity(self, rows: Sequence[Labels]) -> str | None:
        """The name of what is estimated, if it is the same in every row."""
        shared = [(c, value) for c, value in nesting(rows)[1] if c in QUANTITIES]
        name = self.phrase(tuple(shared))
        for kind in self.between:
            name = f"{name}, difference between {kind}" if name else f"Difference between {kind}"
        return name or None
