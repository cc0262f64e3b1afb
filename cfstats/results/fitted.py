"""Which nuisance models lie behind some results.

The weight itself is asked, with stand-ins for its models, so that the answer is not a second copy
of its rules and nothing is fitted again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..estimators.assumptions import analyses_of, estimators_of, model_of
from ..estimators.columns import Cell
from ..estimators.weight import Weight, target_mass
from ..fits.categorical import Chances
from ..memo import Memo
from ..nuisance.propensity import Nuisances
from ..sample.prepared import Prepared
from ..sample.sample import TRIAL, arms_in

if TYPE_CHECKING:
    from .base import Results

WEIGHTED = ("ipw", "dr", "tmle")
MODELLED = ("om", "dr", "tmle")


class _Recorder(Nuisances):
    """Notes each model that is asked for, and fits none."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared, self.memo = prepared, Memo()
        self.participation = self.known = self.calibrated = False
        self.treatments: dict[tuple[tuple[int, ...], bool], None] = {}

    def trial(self) -> Chances:
        self.participation = True
        return Chances({0: 0.5, 1: 0.5})

    def treatment(self, sources: tuple[int, ...], extra: bool = False) -> Chances:
        prepared = self.prepared
        arms = arms_in(prepared.sample.counts, sources)
        if len(arms) > 1 and sources == (TRIAL,) and prepared.known_chances:
            self.known = True
        elif len(arms) > 1:
            extra = extra and prepared.settings.extra_confounders is not None
            self.treatments[sources, extra] = None
        return Chances(dict.fromkeys(arms, 1 / len(arms)))

    def published_mass(self) -> Any:
        self.calibrated = True
        return 1.0


class Fitted:
    """The models that the estimates shown depend on.

    Attributes
    ----------
    modelled : list of Cell
        The cells that use an outcome model.
    weights : _Recorder
        The models for participation and treatment that were used.
    supplying, weighted : set
        The source and arm of the rows whose outcomes were used: by any estimator that adjusts,
        and by one that weights.
    """

    def __init__(self, results: Results) -> None:
        grid = results.report.grid
        assert grid is not None
        self.cells, self.weights = _cells(results), _Recorder(grid.prepared)
        self.modelled = [
            c for c in self.cells if c.estimator in MODELLED or (c.tilt and c.estimator == "ipw")
        ]
        self.supplying: set[tuple[int, int]] = set()
        self.weighted: set[tuple[int, int]] = set()
        asked = {
            (cell.analysis, cell.target, arm, cell.estimator in WEIGHTED): cell.outcome
            for cell in self.cells
            if cell.estimator != "unadjusted"
            for arm in cell.policy.chances
        }
        for (analysis, target, arm, weighted), outcome in asked.items():
            weight = Weight(self.weights, analysis, target, arm, outcome)
            self.supplying |= {(source, arm) for source in weight.sources}
            if target.is_overlap or target.is_published:
                target_mass(self.weights, target, analysis)
            if weighted:
                self.weighted |= {(source, arm) for source in weight.sources}
                _ = weight.belonging, weight.chance

    @property
    def roles(self) -> set[str]:
        """The keys of `learners` that were used, or would have been."""
        used = self.modelled, self.weights.treatments, self.weights.participation
        return {r for r, was in zip(("outcome", "treatment", "trial"), used, strict=True) if was}


def _cells(results: Results) -> list[Cell]:
    """The model's own cells, as far as they are shown, or else those of the grid."""
    grid, analyses, estimators = results.report.grid, analyses_of(results), estimators_of(results)
    assert grid is not None
    own = [
        cell for row in getattr(model_of(results), "rows", ()) for cell in getattr(row, "cells", ())
    ]
    own = [cell for cell in own if cell.analysis in analyses and cell.estimator in estimators]
    if {(c.analysis, c.estimator) for c in own} == {(a, e) for a in analyses for e in estimators}:
        return own
    return [
        Cell(outcome, analysis, grid.target_of(analysis), estimator, policy)
        for analysis in analyses
        for estimator in estimators
        for policy in (*grid.policies, grid.versus)
        if policy is not None and grid.obstacle(analysis, [policy]) is None
        for outcome in grid.prepared.outcomes
    ]
