"""What a result says about itself, in words."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..study.grid import Grid
from ..study.prepared import Prepared


@dataclass(frozen=True)
class Report:
    """The words that go with some estimates.

    Attributes
    ----------
    title, estimand : str
        The table's title, and a sentence that says what was estimated.
    notes : dict
        Footnotes, each with whether it is a warning.
    prepared, grid : optional
        The study and the grid, from which the summary tells the rows, the population and the
        assumptions.
    assumptions, method : tuple of str
        Sentences for a model that has no grid to tell them from.
    """

    title: str
    estimand: str
    nobs: int
    notes: dict[str, bool] = field(default_factory=dict)
    prepared: Prepared | None = None
    grid: Grid | None = None
    assumptions: tuple[str, ...] = ()
    method: tuple[str, ...] = ()
