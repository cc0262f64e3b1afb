"""The result of a test of agreement, and its table."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from ...sample.arms import Arms
from ...tables import Names, Row, Summarized, Table, numbers
from ...tables.names import LabelMap

METHODS = {"wald": "Wald", "sieve": "Sieve"}


@dataclass(frozen=True, repr=False)
class Agreement(Summarized):
    """A test that two sources agree.

    Attributes
    ----------
    statistic, df, pvalue
        Of the test over all arms together. The statistic is chi-squared on `df` degrees of
        freedom; with clusters, the p-value allows for their number. With few events the p-value
        comes from a randomization test.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age", "randomized ~ age")
    >>> study.test_agreement().summary_frame()["strategy"].tolist()
    ['surgery = 0', 'surgery = 1', 'Together']
    """

    statistic: float
    df: int
    pvalue: float
    method: str
    _frame: pd.DataFrame
    _null: str
    _notes: tuple[str, ...]
    _arms: Arms
    _lines: list[tuple[int, str]]  # each one's arm, and any words for its horizon

    def summary_frame(self) -> pd.DataFrame:
        """The test in each arm, and then in all of them together."""
        return self._frame.copy()

    def summary(self, *, labels: LabelMap | None = None, title: str | None = None) -> Table:
        """The same as a table, which says what was tested."""
        arms, names, rows = self._arms, Names(labels), []
        stubs = [names.arm(arms.name, arms.levels[arm]) + when for arm, when in self._lines]
        for line, (name, n1, n0, x, df, p) in enumerate(self._frame.itertuples(index=False)):
            figures = f"{n1:,}", f"{n0:,}", numbers.number(x, 2), str(df), numbers.pvalue(p)
            rows.append(Row([stubs[line] if line < len(stubs) else name, *figures]))
        return Table(
            ["Arm", "Trial rows", "Observational rows", "Chi-squared", "df", "P value"],
            rows,
            title=title or f"{METHODS[self.method]} test of agreement between the sources",
            preamble=[self._null],
            notes=self._notes,
        )
