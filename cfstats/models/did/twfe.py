"""The two-way fixed effects regression, by least squares:

    Y = unit effect + period effect + x' b + effect * [treated by now] + error

Unit effects are removed by centring within each unit. Repeated cross-sections have an effect for
each cohort instead. With two groups and two periods this is the difference of two differences.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ... import marks
from ...errors import CfstatsError, listing, plural
from ...inference.dual import Quantity
from ...inference.influence import Units
from ...inference.linear.basis import Basis
from ...inference.linear.matrix import EVERY_ROW, Matrix
from ...inference.links import IDENTITY
from ...inference.regression import Block, regress
from ...inference.stack import Stack
from ...ledger import Ledger
from .panel import Panel

ABSORBED = 1e-9  # what centring leaves of a column, of size one, that is constant within units
UNIDENTIFIED = (
    "The treatment cannot be told apart from the fixed effects and covariates. Some units must "
    "start treatment in a period when others do not, and no covariate may repeat the treatment."
)


class FixedEffects:
    """The statistic: the coefficient of the treatment."""

    def __init__(self, panel: Panel) -> None:
        self.notes = Ledger()
        self.weights = panel.weights
        treated = panel.period >= panel.starts[panel.cohort]
        effects = [panel.period == np.arange(1, len(panel.timeline.labels))[:, None]]
        if panel.names.unit is None:
            effects.append(panel.cohort == np.unique(panel.cohort)[:, None])
        covariates = [] if panel.terms is None else [panel.terms.matrix.take(EVERY_ROW)[1:]]
        columns = np.vstack([*effects, *covariates, treated, panel.outcome])
        if panel.names.unit is not None:
            units = Units(len(panel.unit), np.unique(panel.unit, return_inverse=True)[1])
            means = units.total(columns * panel.weights) / units.total(panel.weights[None])
            columns -= units.spread(means)
        x, self.outcome = columns[:-1], columns[-1]
        x[np.abs(x).max(axis=1) < ABSORBED] = 0
        basis = Basis(x, has_intercept=False)
        if len(x) - 1 not in basis.kept:
            raise CfstatsError(UNIDENTIFIED)
        self._treatment = x[-1]
        self.design, self.coefficient = Matrix(basis.matrix), basis.rotation[:, -1:].T
        names = [] if panel.terms is None else panel.terms.names[1:]
        first = len(x) - 1 - len(names)
        if absorbed := [name for j, name in enumerate(names, first) if j not in basis.kept]:
            self.notes.warn(f"Dropped {listing(absorbed)}: absorbed by the fixed effects.")
        if (count := len({cohort.start for cohort in panel.cohorts})) > 1:
            self.notes.warn(
                f"Adoption is staggered over {plural(count, 'period')}, so two-way fixed effects "
                "use treated units as controls. If effects change with time or differ by cohort, "
                "the estimate is biased and can have the wrong sign."
                + marks.advice(' Use estimator="dr".')
            )

    def _solver(self) -> tuple[np.ndarray, np.ndarray]:
        """The design, and the matrix that turns outcomes into coefficients."""
        x = self.design.take(EVERY_ROW)
        return x, np.linalg.solve((x * self.weights) @ x.T, x * self.weights)

    def loadings(self) -> np.ndarray:
        """The effect as weights on the rows' outcomes: (1, rows)."""
        return self.coefficient @ self._solver()[1]

    def adjusted(self) -> np.ndarray:
        """The outcome less everything that was fitted but the treatment."""
        x, solver = self._solver()
        coefficients = solver @ self.outcome
        return self.outcome - coefficients @ x + self._treatment * (self.coefficient @ coefficients)

    def __call__(self, stack: Stack) -> Iterator[tuple[int, Quantity]]:
        block = Block(self.design, self.outcome)
        fit = regress(stack, IDENTITY, block, key="twfe", failure=UNIDENTIFIED)
        # A resample that lacks treated rows, or untreated ones to compare them with, has no effect.
        direction = np.broadcast_to(self.coefficient.T, (self.design.size, len(self.outcome)))
        fit.require(Matrix(direction), True, lambda _: UNIDENTIFIED)
        return enumerate(fit.combinations(self.coefficient))
