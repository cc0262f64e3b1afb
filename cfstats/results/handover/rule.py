"""All that it takes to predict with intervals, and nothing of any one row."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ... import marks
from ...errors import CfstatsError, plural
from ...predictions.own import Recipe
from ...present.report import Setting


@dataclass(frozen=True)
class About:
    """What a reader of the equation, the table or the file should be told."""

    under: str  # the strategy, in words that follow the outcome
    population: str
    nobs: int
    notes: Sequence[str]
    levels: Sequence[Hashable]  # of the treatment, if the strategies are no more than those
    counts_people: bool  # as `nobs` does in long data
    setting: Setting = field(default_factory=Setting)  # which a file does not keep

    @property
    def size(self) -> str:
        return (
            plural(self.nobs, "person", "people") if self.counts_people else marks.people(self.nobs)
        )

    def subject(self, recipe: Recipe) -> str:
        outcome = self.setting.outcome_words or marks.variable(recipe.outcome)
        what = f"{recipe.quantity.capitalize()} of {outcome}"
        return f"{what} {self.under}".rstrip()

    @property
    def source(self) -> str:
        return f"The model is for {self.population}, and was fitted to {self.size}."


@dataclass(frozen=True, eq=False)
class LinearRule:
    """For each horizon that `fits` has, the design's coefficients and a root of their covariance.

    The covariance is R'R, so a prediction's error is the length of R x. Unlike a covariance, that
    is never a small difference of huge numbers. R is None where there are no valid errors.
    """

    recipe: Recipe
    fits: Mapping[float | None, tuple[np.ndarray, np.ndarray | None]]
    dof: float
    about: About

    @property
    def coefficients(self) -> np.ndarray:
        """(horizons, columns)."""
        return np.array([beta for beta, _ in self.fits.values()])


def triangular(errors: np.ndarray) -> np.ndarray | None:
    """The triangular matrix with the same cross-product, which keeps nothing of any one unit."""
    if np.isnan(errors).any():
        return None
    root = np.asarray(np.linalg.qr(errors, mode="r"))
    return root * np.where(np.diag(root) < 0, -1, 1)[:, None] + 0.0


def check_fitted(horizon: float | None, fitted: Container[float | None]) -> None:
    if horizon not in fitted:
        raise CfstatsError(
            f"This model could not be fitted at horizon={horizon:g}. See its summary."
        )
