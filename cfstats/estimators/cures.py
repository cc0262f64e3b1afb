"""What to do about a failure of positivity. Another target is proposed only once it has worked."""

from __future__ import annotations

import numpy as np

from ..errors import CfstatsError, series
from ..nuisance.augment import gains_of
from ..nuisance.propensity import Nuisances
from ..sample.targets import Target


class _Attempt(Nuisances):
    """A pass that tries a target, whose own refusals need no advice."""


def positivity_cure(nuisances: Nuisances, analysis: str, targets: bool = True) -> str:
    """A sentence of cures, with the `targets` for which this analysis has an answer."""
    prepared = nuisances.prepared
    cures = ["Leave those rows out", "merge or drop the term in every formula"]
    cures += ["smooth the learner"] if prepared.settings.learners else []
    if targets and not isinstance(nuisances, _Attempt):
        both = prepared.sample.sizes.all()
        names = ["trial", "observational"] if both else []
        names += ["treated", "untreated", "overlap"]
        if found := _answerable(nuisances, analysis, names):
            where = f'analysis="{analysis}" with ' if both else ""
            choices = series((f'target="{name}"' for name in found), "or")
            cures.append(f"ask about a population without them: {where}{choices}")
    return f"{', '.join(cures[:-1])}, or {cures[-1]}."


def _answerable(nuisances: Nuisances, analysis: str, names: list[str]) -> list[str]:
    """The first name of each target whose doubly robust mean can be found in every arm."""
    from .grid import Grid  # which is built on the checks that ask for a cure

    prepared, conditions = nuisances.prepared, nuisances.conditions
    found: dict[Target, str] = {}
    gains = [gain for terms in conditions.terms for gain in gains_of(terms, whole=True)]
    for name in names:
        try:
            grid = Grid(prepared, analysis=analysis, estimator="dr", target=name).gaining(gains)
            columns = grid.columns(_Attempt.plain(prepared))
            for _, cells in grid.cells([grid.policies]):
                for cell in cells:
                    columns.mean(cell)
        except CfstatsError:
            continue
        target, groups = grid.target, conditions.groups
        inside = prepared.sample.among(target.sources, target.arms)
        if groups is None or np.isin(groups, groups[inside]).all():
            found.setdefault(target, name)
    return list(found.values())
