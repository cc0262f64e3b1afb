"""Strategies: who gets which treatment."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..data.callables import as_column, call, columns_read
from ..data.coding import as_binary, as_labels, as_numbers, is_missing, stored
from ..data.decimals import widen
from ..design import Expression
from ..errors import CfstatsError, check_count, listing, strict
from ..parallel import Portable
from .arms import Arms
from .follow_up import FollowUp
from .handled_gaps import handled_gaps
from .prepared import Prepared
from .sample import Sample
from .targets import Target

NATURAL = "natural"


class Strategy:
    """A treatment rule, or a chance of treatment, that depends on covariates.

    In a `LongStudy` it is applied in every period, to that period's row.

    Parameters
    ----------
    rule : str, callable or float
        An expression in the data's columns, or a function of the data frame. For each row it
        gives true (treat) or false, a level of the treatment, or a probability of treatment.
        With more than two arms, a function may give a frame of probabilities whose columns are
        the levels. A number is everyone's probability of treatment.
    name : str, optional
        The label in tables. By default it is the expression, or the function's name.
    grace : int, default 0
        In a `LongStudy`, someone untreated is left alone for this many of the periods in a row
        in which the rule says to treat.
    unless : str, optional
        In a `LongStudy`, an expression. People are left alone in the rows where it holds.

    Examples
    --------
    >>> import cfstats as cf
    >>> study = cf.Study(cf.datasets.coronary(), "died ~ age", "surgery ~ age")
    >>> rule = cf.Strategy("age > 55", name="operate over 55")
    >>> fit = cf.TreatmentEffect(study, strategy=rule, versus=0, estimator="dr").fit()
    >>> fit.summary_frame()["strategy"].tolist()
    ['operate over 55 vs 0']
    """

    @strict
    def __init__(
        self,
        rule: str | float | Callable[[pd.DataFrame], Any],
        name: str | None = None,
        *,
        grace: int = 0,
        unless: str | None = None,
    ) -> None:
        if callable(rule):
            default = getattr(rule, "__name__", "rule").replace("<lambda>", "rule")
            self.rule: Any = Portable(rule)
        elif isinstance(rule, str | numbers.Real):
            default, self.rule = str(rule), str(rule)
        else:
            raise CfstatsError(
                'A Strategy takes an expression such as "age > 60", a function of the data or a '
                f"probability, not {type(rule).__name__}."
            )
        self.is_number = isinstance(rule, numbers.Real)
        self.grace, self.unless = check_count("grace", grace, least=0), unless
        if not isinstance(unless, str | None):
            raise CfstatsError('unless= must be an expression in quotes, such as "toxicity == 1".')
        self._parsed: dict[str, Expression] = {}
        allowed = [f"grace {grace}"] * bool(grace) + [f"unless {unless}"] * (unless is not None)
        default += f" ({', '.join(allowed)})" if allowed else ""
        self.name = default if name is None else str(name)

    def parsed(self, text: str, data: pd.DataFrame, role: str) -> Expression:
        """One of its texts. Once its labels have been found, a fold or a split may lack them."""
        known = self._parsed.get(role)
        if known is None or known.key != Expression(text, data.columns, role).key:
            self._parsed[role] = known = Expression(text, data, role)
        return known

    def __repr__(self) -> str:
        return f"Strategy({self.name!r})"


def _expression(strategy: Strategy, prepared: Prepared) -> Expression:
    return strategy.parsed(strategy.rule, prepared.whole, "strategy")


def strategy_columns(strategy: Any, prepared: Prepared) -> list[Hashable]:
    """The columns that a rule needs. A level needs none, and a regime checks its own."""
    if not isinstance(strategy, Strategy) or prepared.settings.is_long:
        return []
    columns = _columns_read(strategy, prepared)
    if isinstance(strategy.rule, str):
        return columns
    handled = handled_gaps(strategy.rule.function, prepared.sample.frame, columns)
    return [column for column in columns if column not in handled]


def _columns_read(strategy: Strategy, prepared: Prepared) -> list[Hashable]:
    frame, role = prepared.sample.frame, f"The strategy {strategy.name!r}"
    if isinstance(strategy.rule, str):
        columns = list(_expression(strategy, prepared).columns)
    else:
        columns = [*columns_read(strategy.rule, frame, role)]
    prepared.settings.check_covariates(columns, role)
    return columns


def chances_of(
    strategy: Strategy,
    expression: Expression | None,
    frame: pd.DataFrame,
    arms: Arms,
    read: Sequence[Hashable],
) -> dict[int, np.ndarray]:
    """Each row's probability of each arm, from the rule's `expression` or else its function."""
    role = f"the strategy {strategy.name!r}"
    if expression is not None:
        given = expression.evaluate(frame)
    else:
        given = call(strategy.rule, _widened(frame, read), role)
    if isinstance(given, pd.DataFrame):
        columns = {arms.find(level, "a column of the strategy"): given[level] for level in given}
        return _checked({a: as_column(c, frame, role) for a, c in columns.items()}, role)
    values = as_column(given, frame, role)
    if values.isna().any():
        raise CfstatsError(f"There are {values.isna().sum():,} missing values in {role}.")
    codes, levels = as_labels(values, role)
    found = [arms.index(level) for level in levels[: len(arms) + 1]]
    true_false = as_binary(values) if isinstance(levels[0], bool | str) else None
    as_chance = isinstance(levels[0], bool) or (strategy.is_number and len(arms) == 2)
    if as_chance or None in found or len(levels) > len(arms):
        if len(arms) != 2 or (true_false is None and isinstance(levels[0], str)):
            raise CfstatsError(
                f"The values of {role}, {listing(levels)}, are not all levels of "
                f"{arms.name!r}, which are {listing(arms.levels)}."
            )
        treated = as_numbers(values, role) if true_false is None else true_false
        return _checked({0: pd.Series(1 - treated), 1: pd.Series(treated)}, role)
    if len(arms) == 2 and set(levels) <= {0, 1} and found != levels:
        raise CfstatsError(
            f"The values of {role}, {listing(levels)}, could be levels of {arms.name!r} or "
            f"probabilities of {arms.label(1)}, and the two differ. Give true or false for "
            f"whether to give {arms.label(1)}."
        )
    chosen = np.array(found)[codes]
    return {int(arm): 1.0 * (chosen == arm) for arm in np.unique(chosen)}


def _widened(frame: pd.DataFrame, columns: Sequence[Hashable]) -> pd.DataFrame:
    """The frame, with the decimals that were typed in these of its columns."""
    frame = frame.copy(deep=False)
    for name in columns:
        if frame[name].ndim == 1 and frame[name].dtype.kind == "f":
            frame[name] = widen(stored(frame[name]))
    return frame


def _checked(columns: dict[int, pd.Series], role: str) -> dict[int, np.ndarray]:
    chances = {arm: as_numbers(column, role) for arm, column in columns.items()}
    stacked = np.array(list(chances.values()))
    valid = (stacked >= 0).all(axis=0) & (np.abs(stacked.sum(axis=0) - 1) < 1e-6)
    if not valid.all():
        raise CfstatsError(
            f"In {np.sum(~valid):,} rows, {role} gives neither a level of the treatment nor "
            "probabilities that lie in [0, 1] and sum to 1."
        )
    return {arm: chance for arm, chance in chances.items() if chance.any()}


@dataclass(frozen=True, eq=False)
class Policy:
    """A strategy on a study's rows: the probability pi_a of each arm that it ever gives."""

    label: Any
    chances: dict[int, Any]
    columns: tuple[Any, ...] = ()  # what the chances depend on: names, an Expression or a Series
    natural_from: float = np.inf  # the first period in which anyone is left to their own treatment
    as_given: ClassVar[bool] = False

    def chances_in(self, target: Target, chosen: np.ndarray | float = 1.0) -> dict[int, Any]:
        """Those of the arms that an estimate for the chosen rows of a target rests on."""
        return self.chances

    def stood_for(self, target: Target, arm: int) -> Target:
        """The part of the target that the rows of one arm are weighted to stand for."""
        return target

    def censoring(self, follow_up: FollowUp) -> FollowUp:
        """The follow-up, cut short for whoever starts this strategy and then departs from it."""
        return follow_up


@dataclass(frozen=True, eq=False)
class AsGiven(Policy):
    """Care as given: pi_a = [A = a], so each arm stands only for the target's rows that had it."""

    sample: Sample = field(kw_only=True)
    as_given: ClassVar[bool] = True

    @classmethod
    def of(cls, sample: Sample) -> AsGiven:
        arms = np.flatnonzero(sample.counts.any(axis=0)).tolist()
        return cls(NATURAL, {arm: 1.0 * (sample.arm == arm) for arm in arms}, sample=sample)

    def chances_in(self, target: Target, chosen: np.ndarray | float = 1.0) -> dict[int, Any]:
        inside = self.sample.among(target.sources, target.arms) & (chosen > 0)
        return {arm: own for arm, own in self.chances.items() if own[inside].any()}

    def stood_for(self, target: Target, arm: int) -> Target:
        sources = tuple(s for s in target.sources if self.sample.counts[s, arm])
        return replace(target, sources=sources, arms=(arm,))


def is_natural(strategy: object, arms: Arms) -> bool:
    return isinstance(strategy, str) and strategy == NATURAL and strategy not in arms.levels


def find_policy(strategy: Any, prepared: Prepared, argument: str) -> Policy:
    """The policy that `strategy=` or `versus=` names."""
    if isinstance(strategy, Strategy):
        if strategy.grace or strategy.unless is not None:
            raise CfstatsError(
                f"The strategy {strategy.name!r} has grace= or unless=, which apply over the "
                "periods of a LongStudy. In a Study, put the whole rule in its expression."
            )
        sample, columns = prepared.sample, _columns_read(strategy, prepared)
        text = _expression(strategy, prepared) if isinstance(strategy.rule, str) else None
        chances = chances_of(strategy, text, sample.frame, sample.arms, columns)
        if not (gaps := [c for c in columns if is_missing(prepared.sample.frame[c]).any()]):
            return Policy(strategy.name, chances, tuple(columns))
        # It has spared some gaps, so a model can take its value but not the columns with gaps.
        if isinstance(strategy.rule, str):
            return Policy(strategy.name, chances, (_expression(strategy, prepared),))
        label = prepared.sample.arms.label
        values = [
            pd.Series(chance, name=f"{strategy.name} gives {label(arm)}")
            for arm, chance in list(chances.items())[1:]
        ]
        return Policy(strategy.name, chances, (*(c for c in columns if c not in gaps), *values))
    if is_natural(strategy, prepared.sample.arms):
        return prepared.remember(NATURAL, lambda: AsGiven.of(prepared.sample))
    arm = prepared.sample.arms.find(strategy, argument)
    return prepared.remember(
        ("policy", arm), lambda: Policy(prepared.sample.arms.levels[arm], {arm: 1.0})
    )
