"""The shared vocabulary of the models, turned into the cells that the data allow."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from ..data.coding import as_labels, as_text
from ..data.frames import check_column
from ..design import Formula
from ..errors import CfstatsError, as_list, check_option, listing
from ..fits.terms import Terms
from ..memo import Memo
from ..nuisance.augment import Gain, OutcomeDesign, gains_of
from ..nuisance.propensity import Conditions, Nuisances
from ..sample.outcome import Outcome
from ..sample.prepared import Prepared
from ..sample.strategy import Policy, find_policy, strategy_columns
from ..sample.targets import (
    ANALYSES,
    TRIAL_TARGET,
    Target,
    as_asked,
    find_target,
    is_external_control,
    is_single_arm,
    obstacle,
)
from .columns import ESTIMATOR_ALIASES, ESTIMATORS, EVERYONE, Cell, Columns, Group

MOST_GROUPS = 100


class Grid:
    """Analyses by estimators by strategies by subgroups, on the rows that have what they need.

    `strategy=None` means every arm. `columns` are further columns that the model reads.
    """

    def __init__(
        self,
        prepared: Prepared,
        *,
        strategy: Any = None,
        versus: Any = None,
        analysis: Any = None,
        estimator: Any = None,
        target: Any = None,
        by: Any = None,
        normalize: bool = True,
        columns: Iterable[str] = (),
    ) -> None:
        if prepared.sample.dose is not None:
            raise CfstatsError(
                f"The treatment {prepared.sample.arms.name!r} is a dose, with more than ten "
                "values. Use DoubleML for a dose, or cut it into arms."
            )
        if not isinstance(normalize, bool):
            raise CfstatsError(f"normalize={normalize!r} must be True or False.")
        prepared = as_asked(prepared, analysis, target)
        strategies = [] if strategy is None else as_list(strategy)
        needs = [c for s in (*strategies, versus) for c in strategy_columns(s, prepared)]
        if by is not None:
            needs.append(check_column(prepared.sample.frame, by, "by"))
            prepared.settings.check_covariates([by], "by=")
            if prepared.settings.trial and by in prepared.settings.trial.response[0].columns:
                raise CfstatsError(
                    f"by={by!r} tells the sources apart, and each source's population is a target. "
                    'Fit once with target="observational" and once with target="trial".'
                )
        self.prepared = prepared = prepared.requiring([*columns, *needs])
        self.by, self.normalize, self.every_arm = by, normalize, strategy is None
        levels = strategies or prepared.sample.arms.levels
        self.policies = list(dict.fromkeys(find_policy(s, prepared, "strategy") for s in levels))
        self.versus = None if versus is None else find_policy(versus, prepared, "versus")
        if len({str(p.label) for p in self.policies}) < len(self.policies):
            raise CfstatsError("Two strategies have one label. Give each a name=.")
        if target is None and analysis is not None and is_single_arm(prepared):
            # Neither of these can use the external controls, so they describe the outsiders.
            apart = all(name in ("observational", "transport") for name in as_list(analysis))
            target = "observational" if apart else None
        self.target, self.every_analysis = find_target(prepared, target), analysis is None
        self.analyses = self._analyses(analysis, target)
        default = ["dr"] if prepared.settings.learners else ["om", "ipw", "dr"]
        names = default if estimator is None else as_list(estimator)
        self.estimators = as_list(
            [check_option("estimator", e, ESTIMATORS, ESTIMATOR_ALIASES) for e in names]
        )
        self.gains: list[Gain] = []
        self.conditions = Conditions()
        self.groups = self._groups()
        for policy in (*self.policies, self.versus):
            for column in policy.columns if policy else ():
                self._condition_on(column)
        self._designs = Memo()

    def _analyses(self, analysis: Any, target: Any) -> list[str]:
        if analysis is not None:
            names = [check_option("analysis", name, ANALYSES) for name in as_list(analysis)]
            if "trial" in names and self.target.name in ("treated", "untreated", "overlap"):
                raise CfstatsError(
                    f"The trial analysis always describes the whole trial, so it cannot have "
                    f"target={target!r}. Choose another analysis, or leave target= out."
                )
            return names
        external = is_external_control(self.prepared) or is_single_arm(self.prepared)
        if self.target == TRIAL_TARGET and external and target != "trial":
            return ["joint"]
        if self.target == TRIAL_TARGET and not self.prepared.sample.sizes.all():
            return ["trial"]
        return ["observational", "transport", "joint"]

    def _groups(self) -> list[Group]:
        if self.by is None:
            return [EVERYONE]
        codes, levels = as_labels(self.prepared.sample.frame[self.by], f"by={self.by!r}")
        if len(levels) > MOST_GROUPS:
            raise CfstatsError(
                f"by={self.by!r} has {len(levels):,} values, and the limit is {MOST_GROUPS}. Cut "
                "it into groups, or model the effect's dependence on it with TailoredModel."
            )
        self._condition_on(self.by, subgroup=True)
        self.conditions.groups = codes
        return [
            Group(level, f" where {self.by} = {level!r}", 1.0 * (codes == code))
            for code, level in enumerate(map(as_text, levels))
        ]

    def _condition_on(self, column: Any, subgroup: bool = False) -> None:
        frame = self.prepared.sample.frame
        if isinstance(column, pd.Series):  # values that are not in the data
            frame, column = column.to_frame(), column.name
        terms = Terms(Formula.of_columns([column], categorical=subgroup), frame)
        named = column in self.prepared.settings.outcome.columns
        self.conditions.terms.append(terms)
        self.gains += gains_of(terms, modifier=subgroup, named=named, whole=True)

    def gaining(self, gains: Iterable[Gain]) -> Grid:
        """This grid, with more columns for the outcome model to gain."""
        grid = copy.copy(self)
        grid.gains, grid._designs = [*self.gains, *gains], Memo()
        return grid

    def target_of(self, analysis: str) -> Target:
        return TRIAL_TARGET if analysis == "trial" else self.target

    def obstacle(self, analysis: str, policies: Sequence[Policy]) -> str | None:
        arms = {arm for policy in policies for arm in policy.chances}
        return obstacle(self.prepared, analysis, self.target_of(analysis), arms)

    def allowed(self, sets: Sequence[Sequence[Policy]]) -> list[tuple[Sequence[Policy], str]]:
        """Each set of strategies with each analysis that can estimate it.

        What the user named must be possible. What was left to its default is kept as far as
        the data allow.
        """
        found = {(i, a): self.obstacle(a, s) for i, s in enumerate(sets) for a in self.analyses}
        wanted = [list(found)]
        if not self.every_analysis:
            wanted += [[key for key in found if key[1] == a] for a in self.analyses]
        if not self.every_arm:
            wanted += [[key for key in found if key[0] == i] for i in range(len(sets))]
        if not (self.every_analysis or self.every_arm):
            wanted += [[key] for key in found]
        for keys in wanted:
            if all(found[key] for key in keys):
                one_source = not self.prepared.sample.sizes.all()
                reasons = as_list([found[key] for key in keys])
                raise CfstatsError(" ".join(reasons[:1] if one_source else reasons))
        return [(sets[i], analysis) for (i, analysis), why in found.items() if why is None]

    def cells(
        self, sets: Sequence[Sequence[Policy]], outcomes: Sequence[Outcome] | None = None
    ) -> Iterator[tuple[dict[str, Any], tuple[Cell, ...]]]:
        """The labels and the cells of each estimate, with a cell for each strategy of a set."""
        allowed, outcomes = self.allowed(sets), outcomes or self.prepared.outcomes
        for policies, analysis in allowed:
            target, first = self.target_of(analysis), policies[0].label
            name = first if len(policies) == 1 else " vs ".join(str(p.label) for p in policies)
            for group in self.groups:
                self._check_group(group, target)
            for estimator in self.estimators:
                for group in self.groups:
                    for outcome in outcomes:
                        labels = {"strategy": name, "analysis": analysis, "estimator": estimator}
                        labels |= {} if self.by is None else {"group": group.label}
                        labels |= {"horizon": outcome.horizon} if len(outcomes) > 1 else {}
                        cells = (
                            Cell(outcome, analysis, target, estimator, p, group) for p in policies
                        )
                        yield labels, tuple(cells)

    def _check_group(self, group: Group, target: Target) -> None:
        if group is EVERYONE:
            return
        if not group.indicator[self.prepared.sample.among(target.sources, target.arms)].any():
            raise CfstatsError(
                f"There is no row of {target.words}{group.words}. Leave that subgroup's rows out, "
                "or merge it with another."
            )

    def single(self, policies: Sequence[Policy], model: str) -> None:
        """Narrow the grid to one analysis and one estimator, for a model that has only one."""
        self.analyses = [analysis for _, analysis in self.allowed([policies])]
        if len(self.analyses) > 1:
            raise CfstatsError(
                f"A {model} takes one analysis, and this study allows {listing(self.analyses)}. "
                "They rest on different assumptions, so name one with analysis=."
            )
        if len(self.estimators) > 1:
            raise CfstatsError(f"A {model} takes one estimator, not {listing(self.estimators)}.")

    def design(self, analysis: str, formula: Formula | None = None) -> OutcomeDesign:
        """The outcome model's design with what it gains, or the design of another formula."""
        settings = self.prepared.settings
        extra = analysis == "observational" and settings.extra_confounders is not None
        gains = self.gains if formula is None else ()
        return self._designs(
            (extra, formula is None or formula.key),
            lambda: OutcomeDesign(self.prepared, formula or settings.outcome, extra, gains),
        )

    def columns(self, nuisances: Nuisances) -> Columns:
        nuisances.conditions = self.conditions
        return Columns(nuisances, self.design, self.normalize)
