"""The shared vocabulary of the models, turned into the cells that the data allow."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from .. import marks
from ..data.coding import as_labels, as_text
from ..data.frames import check_column
from ..design import Expression, Formula
from ..design.syntax import split, tokenize
from ..errors import CfstatsError, as_list, check_option, check_switches, listing
from ..fits.terms import Terms
from ..memo import Memo
from ..nuisance.augment import Gain, OutcomeDesign, gains_of
from ..nuisance.long.designs import PeriodDesign
from ..nuisance.propensity import Conditions, Nuisances
from ..present.labels import Versus
from ..present.levels import Level
from ..sample.features import COMMON, refuse_features
from ..sample.long.prepared import LongPrepared
from ..sample.long.regime import Regime, find_regime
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
from .cells import EVERYONE, Cell, Group
from .columns import Columns
from .equations import ESTIMATOR_ALIASES, ESTIMATORS
from .natural import unidentified
from .sustained.columns import SustainedColumns

MOST_GROUPS = 100


# The features of a study that a grid honours: all of them but a dose.
ON_A_GRID = COMMON | {
    *("trial_treatment", "extra_confounders", "weights", "horizon", "cause", "offset"),
    *("target_means", "target_n", "learners", "repeats", "trim", "weighting", "max_weight"),
    *("many arms", "many horizons", "missing outcomes", "incomplete rows", "layout"),
}
IN_TIME = {"no horizon", "delayed entry"}  # which effects and diagnostics honour too
OFF_A_GRID = {"dose": "Use DoubleML for a dose, or cut it into arms."}


@dataclass(frozen=True, eq=False)
class Grid:
    """Analyses by estimators by strategies by subgroups, on the rows that have what they need."""

    prepared: Prepared
    policies: list[Policy]
    versus: Policy | None
    target: Target
    analyses: list[str]
    estimators: list[str]
    by: Hashable
    normalize: bool
    every_arm: bool  # whether these two were left to their defaults
    every_analysis: bool
    groups: tuple[Group, ...] = (EVERYONE,)
    conditions: Conditions = field(default_factory=Conditions)
    gains: tuple[Gain, ...] = ()
    listed: bool = False  # whether `by` is one of a list, and so labels its estimates
    _designs: Memo = field(default_factory=Memo, init=False)

    @classmethod
    def asked(
        cls,
        prepared: Prepared,
        *,
        strategy: object = None,
        versus: object = None,
        analysis: object = None,
        estimator: object = None,
        target: object = None,
        by: Hashable = None,
        listed: bool = False,
        normalize: bool = True,
        columns: Iterable[Hashable] = (),
    ) -> Grid:
        """From the user's arguments. No `strategy` means every arm; `columns` are others needed."""
        refuse_features(prepared, "This analysis", ON_A_GRID | IN_TIME, OFF_A_GRID)
        check_switches(normalize=normalize)
        prepared = as_asked(prepared, analysis, target)
        strategies = [] if strategy is None else as_list(strategy)
        needs: list[Hashable] = [
            c for s in (*strategies, versus) for c in strategy_columns(s, prepared)
        ]
        variable = None if by is None else subgroup_variable(by, prepared)
        needs += variable.columns if variable else ()
        prepared = prepared.requiring([*columns, *needs])
        levels = strategies or prepared.sample.arms.levels
        policies = list(dict.fromkeys(_policy(s, prepared, "strategy") for s in levels))
        reference = None if versus is None else _policy(versus, prepared, "versus")
        if len({str(p.label) for p in policies}) < len(policies):
            raise CfstatsError("Two strategies have one label. Give each a name=.")
        if target is None and analysis is not None and is_single_arm(prepared):
            # Neither of these can use the external controls, so they describe the outsiders.
            apart = all(name in ("observational", "transport") for name in as_list(analysis))
            target = "observational" if apart else None
        found = find_target(prepared, target)
        analyses = _analyses(prepared, analysis, found, target)
        default = ["dr"] if prepared.settings.learners else ["om", "ipw", "dr"]
        if (follow_up := prepared.outcomes[0].follow_up) and follow_up.entry is not None:
            default = ["om", "ipw"]
        names = default if estimator is None else as_list(estimator)
        estimators = [check_option("estimator", e, ESTIMATORS, ESTIMATOR_ALIASES) for e in names]
        defaults = strategy is None, analysis is None
        grid = cls(
            prepared,
            policies,
            reference,
            found,
            analyses,
            as_list(estimators),
            by,
            bool(normalize),
            *defaults,
        )
        grid = grid if variable is None else grid._in_groups(variable, listed)
        for column in (c for policy in (*policies, reference) if policy for c in policy.columns):
            grid = grid._given(column)
        return grid

    def _in_groups(self, variable: Expression, listed: bool) -> Grid:
        values = variable.evaluate(self.prepared.sample.frame)
        codes, levels = as_labels(values, f"by={self.by!r}")
        if len(levels) > MOST_GROUPS:
            raise CfstatsError(
                f"by={self.by!r} has {len(levels):,} values, and the limit is {MOST_GROUPS}. Cut "
                "it into groups, or model the effect's dependence on it with TailoredModel."
            )
        is_column = variable.column is not None
        levels = [bool(each) if isinstance(each, np.bool_) else each for each in levels]

        def words(level: Hashable) -> str:
            if is_column or not isinstance(level, bool):
                return f" where {marks.level(self.by, level)}"
            return f" where {'it is false that ' * (not level)}{marks.expression(variable.text)}"

        groups = tuple(
            Group(level, words(level), 1.0 * (codes == code), self.prepared)
            for code, level in enumerate(map(as_text, levels))
        )
        grid = replace(self, groups=groups, conditions=Conditions(groups=codes), listed=listed)
        return grid._given(variable.column if is_column else values, subgroup=True)

    def _given(self, column: Hashable | pd.Series, subgroup: bool = False) -> Grid:
        frame = self.prepared.sample.frame
        if isinstance(column, pd.Series):  # values that are not in the data
            frame, column = column.to_frame(), column.name
        terms = Terms(Formula.of_columns([column], categorical=subgroup), frame)
        named = column in self.prepared.settings.outcome.columns
        return self.gaining(gains_of(terms, modifier=subgroup, named=named, whole=True), terms)

    def gaining(self, gains: Iterable[Gain], terms: Terms | None = None) -> Grid:
        """This grid, with columns for the outcome model to gain, and `terms` for every model."""
        given = self.conditions
        conditions = given if terms is None else replace(given, terms=(*given.terms, terms))
        return replace(self, gains=(*self.gains, *gains), conditions=conditions)

    def target_of(self, analysis: str) -> Target:
        return TRIAL_TARGET if analysis == "trial" else self.target

    def obstacle(self, analysis: str, policies: Sequence[Policy]) -> str | None:
        target = self.target_of(analysis)
        arms = {arm for p in policies for arm in p.chances_in(target)}
        as_given = any(policy.as_given for policy in policies)
        found = unidentified(self.prepared, analysis, target) if as_given else None
        if found := found or obstacle(self.prepared, analysis, target, arms):
            return found
        sources = ANALYSES[analysis]
        for policy in policies:
            moved = policy.natural_from == 0 and sources != target.sources
            if moved or (len(sources) > 1 and policy.natural_from < np.inf):
                return (
                    f"The strategy {policy.label!r} leaves people to their own treatment, which "
                    f"differs between the sources, so the {analysis} analysis cannot estimate it "
                    f"in {target.words}. Use the outcomes of the target's own source."
                )
        return None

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
    ) -> Iterator[tuple[dict[str, Hashable], tuple[Cell, ...]]]:
        """The labels and the cells of each estimate, with a cell for each strategy of a set."""
        allowed, outcomes = self.allowed(sets), outcomes or self.prepared.outcomes
        timed = max(len(self.prepared.outcomes), len(outcomes)) > 1
        for policies, analysis in allowed:
            target, first = self.target_of(analysis), policies[0].label
            name = first if len(policies) == 1 else Versus([p.label for p in policies])
            for group in self.groups:
                self._check_group(group, target)
            for estimator in self.estimators:
                for group in self.groups:
                    for outcome in outcomes:
                        labels = {"strategy": name, "analysis": analysis, "estimator": estimator}
                        labels |= self._labels_of(group)
                        labels |= {"horizon": outcome.horizon} if timed else {}
                        cells = (
                            Cell(outcome, analysis, target, estimator, p, group) for p in policies
                        )
                        yield labels, tuple(cells)

    def _labels_of(self, group: Group) -> dict[str, Hashable]:
        if self.listed:
            return {"variable": self.by, "group": Level(self.by, group.label)}
        return {} if self.by is None else {"group": group.label}

    def _check_group(self, group: Group, target: Target) -> None:
        if group is EVERYONE:
            return
        if not np.any(group.indicator * self.prepared.sample.among(target.sources, target.arms)):
            raise CfstatsError(
                f"There is no row of {target.words}{group.words}. Leave that subgroup's rows out, "
                "or merge it with another."
            )

    def single(self, policies: Sequence[Policy], model: str) -> Grid:
        """The grid of one analysis and one estimator, for a model that has only one."""
        analyses = [analysis for _, analysis in self.allowed([policies])]
        if len(analyses) > 1:
            raise CfstatsError(
                f"A {model} takes one analysis, and this study allows {listing(analyses)}. "
                "They rest on different assumptions, so name one with analysis=."
            )
        if len(self.estimators) > 1:
            raise CfstatsError(f"A {model} takes one estimator, not {listing(self.estimators)}.")
        return replace(self, analyses=analyses)

    def design(self, analysis: str, formula: Formula | None = None) -> OutcomeDesign:
        """The outcome model's design with what it gains, or the design of another formula."""
        settings = self.prepared.settings
        extra = analysis == "observational" and settings.extra_confounders is not None
        gains = self.gains if formula is None else ()
        return self._designs(
            (extra, formula is None or formula.key),
            lambda: OutcomeDesign(self.prepared, formula or settings.outcome, extra, gains),
        )

    def columns(self, nuisances: Nuisances, advise: bool = True) -> Columns:
        """The columns of one pass. To `advise` is to name other targets when positivity fails."""
        nuisances.conditions = self.conditions
        if isinstance(prepared := self.prepared, LongPrepared):
            regimes = [p for p in (*self.policies, self.versus) if isinstance(p, Regime)]
            make = partial(PeriodDesign, prepared, self.gains, regimes)
            return SustainedColumns(
                nuisances, partial(self._designs, "periods", make), self.normalize
            )
        others = partial(answerable, self.prepared, self.conditions) if advise else None
        return Columns(nuisances, self.design, others, self.normalize)


def listed_variables(by: object, prepared: Prepared) -> list[Hashable]:
    """The variables of a `by=` that is a list of them, and else none."""
    if not isinstance(by, list | tuple | pd.Index):
        return []
    if isinstance(by, tuple) and by in prepared.sample.frame.columns:
        return []
    for each in by:
        if each is None or not pd.api.types.is_hashable(each):
            raise CfstatsError(
                f"by= lists a {type(each).__name__}. List the names of columns or expressions, as "
                'in by=["sex", "age >= 65"].'
            )
    return as_list(by, "by=")


def subgroup_variable(by: Hashable, prepared: Prepared) -> Expression:
    """A column or an expression that can define subgroups."""
    frame, settings = prepared.sample.frame, prepared.settings
    if not isinstance(by, str) or by in frame.columns:
        variable = Expression(check_column(frame, by, "by"), frame.columns, "by")
    else:
        variable, tokens = Expression(by, prepared.whole, "by"), tokenize(by)
        parts = [
            part for sign in "+*:" if len(split(tokens, sign)) > 1 for part in split(tokens, sign)
        ]
        if not variable.columns or (parts and all(len(part) == 1 for part in parts)):
            raise CfstatsError(
                f"by={by!r} is not one variable. Give a column, an expression such as "
                '"age >= 65", or a list of those, as in by=["sex", "age >= 65"].'
            )
    settings.check_covariates(variable.columns, "by=")
    if settings.trial and set(variable.columns) & set(settings.trial.response[0].columns):
        raise CfstatsError(
            f"by={by!r} tells the sources apart, and each source's population is a target. "
            'Fit once with target="observational" and once with target="trial".'
        )
    return variable


def _policy(strategy: object, prepared: Prepared, argument: str) -> Policy:
    if isinstance(prepared, LongPrepared):
        return find_regime(strategy, prepared, argument)
    return find_policy(strategy, prepared, argument)


def _analyses(prepared: Prepared, analysis: object, target: Target, named: object) -> list[str]:
    if analysis is not None:
        names = [check_option("analysis", name, ANALYSES) for name in as_list(analysis)]
        if "trial" in names and target.name in ("treated", "untreated", "overlap"):
            raise CfstatsError(
                f"The trial analysis always describes the whole trial, so it cannot have "
                f"target={named!r}. Choose another analysis, or leave target= out."
            )
        return names
    external = is_external_control(prepared) or is_single_arm(prepared)
    if target == TRIAL_TARGET and external and named != "trial":
        return ["joint"]
    if target == TRIAL_TARGET and not prepared.sample.sizes.all():
        return ["trial"]
    return ["observational", "transport", "joint"]


def answerable(prepared: Prepared, conditions: Conditions, analysis: str) -> list[str]:
    """The first name of each target whose doubly robust mean can be found in every arm."""
    names = ["trial", "observational"] if prepared.sample.sizes.all() else []
    found: dict[Target, str] = {}
    gains = [gain for terms in conditions.terms for gain in gains_of(terms, whole=True)]
    for name in (*names, "treated", "untreated", "overlap"):
        try:
            grid = Grid.asked(prepared, analysis=analysis, target=name).gaining(gains)
            grid = replace(grid, estimators=grid.estimators[-1:])
            columns = grid.columns(Nuisances.plain(prepared), advise=False)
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
