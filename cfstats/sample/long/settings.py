"""The arguments of a long study, parsed and checked against its columns."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ...data.frames import check_column
from ...design import Expression
from ...design.expression import name_set
from ...errors import CfstatsError, check_option, listing
from ..settings import Settings, check_together, parse_each
from .calls import call_of, current, mentions, reads, with_calls

# The arguments of `Study` that a long study lacks, at their defaults.
ABSENT: dict[str, Any] = {"folds": 5, "repeats": 1, "joint_propensity": "mixture"}
ABSENT |= {"weighting": "propensity"}
ABSENT |= dict.fromkeys(("extra_confounders", "offset", "target_means", "target_n"))
ABSENT |= dict.fromkeys(("learners", "seed", "missing"))
FORMULAS = ("outcome", "treatment", "trial", "trial_treatment", "observed")


@dataclass(frozen=True)
class LongLayout:
    """How the rows make up follow-up. `names` are the data's own columns."""

    unit: Hashable
    time: Hashable
    eligible: Expression | None
    sequential: bool  # every eligible row starts a trial
    names: frozenset[Hashable]


@dataclass(frozen=True)
class LongSettings(Settings):
    """The arguments of `LongStudy`."""

    layout: LongLayout
    is_long = True
    cure = "Its value in the same period is not yet known there. Reach back with lag()."

    @property
    def arguments(self) -> dict[str, Any]:
        layout = self.layout
        own = {name: getattr(layout, name) for name in ("unit", "time", "eligible")}
        shared = {
            name: value for name, value in vars(self).items() if name not in (*ABSENT, "layout")
        }
        return shared | own | {"starts": "every" if layout.sequential else "first"}

    def current(self, columns: Iterable[Hashable]) -> set[Hashable]:
        return current(columns, self.layout.names)

    def from_time_zero(self, columns: Iterable[Hashable]) -> list[Hashable]:
        """Those of some columns that depend on when follow-up starts."""
        return [c for c in columns if mentions(c, self.layout.names, "baseline", "followup")]

    def names_followup(self, columns: Iterable[Hashable]) -> bool:
        return any(mentions(c, self.layout.names, "followup") for c in columns)

    def is_previous_treatment(self, column: Hashable) -> bool:
        call = call_of(column, self.layout.names)
        if call is None or call.function != "lag" or call.back > 1:
            return False
        return set(reads(call, self.layout.names)) == self.treatment_columns


def parse_long(data: pd.DataFrame, given: Mapping[str, Any]) -> LongSettings:
    """Check each argument alone, and then against the others."""
    given, names = dict(given), name_set(data)
    unit, time = (check_column(data, given.pop(role), role) for role in ("unit", "time"))
    eligible = given.pop("eligible")
    sequential = check_option("starts", given.pop("starts"), ("first", "every")) == "every"
    texts = [getattr(text, "text", text) for text in (eligible, *(given[f] for f in FORMULAS))]
    data = with_calls(data, *texts)
    if isinstance(eligible, Expression):
        for column in eligible.columns:
            check_column(data, column, "eligible")
    elif eligible is not None:
        eligible = Expression(eligible, data, "eligible")
    layout = LongLayout(unit, time, eligible, sequential, names)
    settings = LongSettings(**parse_each(data, ABSENT | given), layout=layout)
    _check_left_sides(settings)
    check_together(settings)
    _check_long(settings)
    settings.check_labels(data, time)
    return settings


def _check_left_sides(s: LongSettings) -> None:
    if len(s.outcome.response) > 1:
        raise CfstatsError(
            'A LongStudy has a status in each period, so write "Event(status) ~ ..." in place of '
            "Surv(). To cut start-stop rows into periods, use cf.person_periods."
        )
    for role, formula in s.formulas.items():
        if made := [
            c for part in formula.response for c in part.columns if c not in s.layout.names
        ]:
            raise CfstatsError(
                f"The left side of {role}= has {listing(made)}. Make that a column of the data."
            )
    if s.treatment.response[0].column is None:
        raise CfstatsError(
            f"The treatment {s.treatment.left!r} is computed, so it cannot be set or lagged. Save "
            "it as a column of its own, and name that."
        )


def _check_long(s: LongSettings) -> None:
    layout = s.layout
    if layout.unit == layout.time:
        raise CfstatsError(f"unit= and time= both name {layout.unit!r}. Give each its column.")
    if s.horizon is None or any(horizon % 1 for horizon in s.horizon):
        raise CfstatsError(
            "horizon= must be a count of periods from time zero, or a list of them. 1 is the end "
            "of the first period."
        )
    if s.outcome.is_event and s.family not in (None, "binomial"):
        raise CfstatsError('An Event() outcome is a risk, so it takes no family= but "binomial".')
    if s.cause is not None and not s.outcome.is_event:
        raise CfstatsError('cause= needs an event, written "Event(status) ~ ...".')
    if layout.eligible is not None:
        s.check_covariates(layout.eligible.columns, "eligible=")
        if circular := s.from_time_zero(layout.eligible.columns):
            raise CfstatsError(
                f"eligible= decides time zero, so it cannot use {listing(circular)}. Use the "
                f"column {layout.time!r}, or lag()."
            )
    if not layout.sequential:
        return
    if isinstance(s.trial_treatment, float | dict) or s.trial is not None:
        raise CfstatsError(
            'starts="every" emulates trials within one cohort, so it takes neither trial= nor a '
            'known chance of treatment. Use starts="first".'
        )
    for role, formula in s.formulas.items():
        if role != "outcome" and (own := s.from_time_zero(formula.columns)):
            raise CfstatsError(
                f'With starts="every", a row has many time zeros, and {role}= is fitted once to '
                f"each row, so it cannot use {listing(own)}. Use {layout.time!r}, or lag()."
            )
