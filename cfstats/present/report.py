"""What a result says about itself, in words."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..estimators.grid import Grid
from ..sample.prepared import Prepared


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
        Sentences for a model that has no grid to tell them from. Each assumption must read well
        after "assumes that". The summary shows those, and the methods paragraph shows both.
    errors : str, optional
        How the standard errors were found, where the `cov_type` does not say it.
    words : dict
        For a label column, plain words for its codes.
    between : tuple of str
        What the estimates are differences between, such as "models", if they are differences.
    one_sided : bool
        Whether the p-values are for values above the null alone.
    names : tuple of str
        The index of `params`, where the labels would make a clumsy one.
    question : str
        Whatever else defines the estimand and its estimator, beyond the title, labels and grid.
        It is never shown. Results are pooled only if it is the same.
    """

    title: str
    estimand: str
    nobs: int
    notes: dict[str, bool] = field(default_factory=dict)
    prepared: Prepared | None = None
    grid: Grid | None = None
    assumptions: tuple[str, ...] = ()
    method: tuple[str, ...] = ()
    errors: str | None = None
    words: dict[str, dict[Any, str]] = field(default_factory=dict)
    between: tuple[str, ...] = ()
    one_sided: bool = False
    names: tuple[str, ...] = ()
    question: str = ""
