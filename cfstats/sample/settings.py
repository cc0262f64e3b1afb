"""A study's arguments, parsed and checked against its columns."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..data.decimals import as_typed
from ..data.frames import check_column
from ..data.spared import distinct_columns
from ..design import Expression, Formula
from ..errors import (
    CfstatsError,
    as_list,
    check_count,
    check_fraction,
    check_option,
    check_product,
    check_switches,
    listing,
)
from ..fits.capping import Cap
from ..fits.crossfit import check_learners
from ..tables.names import Names
from .published import TargetMeans
from .wording import check_labels

FAMILIES = ("binomial", "gaussian", "poisson")
FAMILY_ALIASES = {"logistic": "binomial", "logit": "binomial", "linear": "gaussian"}
WEIGHTINGS = ("propensity", "entropy"), {"ebal": "entropy"}


@dataclass(frozen=True)
class Settings:
    """The arguments of `Study`. Each one can be parsed again, which `replace` relies on."""

    outcome: Formula
    treatment: Formula
    trial: Formula | None
    trial_treatment: Formula | float | dict[Any, float] | None
    extra_confounders: Formula | None
    family: str | None
    treated: Any
    weights: Any
    cluster: Any
    observed: Formula | None
    horizon: tuple[float, ...] | None
    cause: Any
    offset: Expression | None
    target_means: TargetMeans | None
    learners: dict[str, Any]
    folds: Any
    repeats: int
    trim: tuple[float, float] | None
    weighting: str
    max_weight: Cap | None
    augment: bool
    joint_propensity: str
    seed: int | None
    missing: str | None
    target_n: int | None
    labels: Mapping[Any, object]
    is_long: ClassVar[bool] = False
    cure: ClassVar[str] = "Only what is known before treatment belongs there; remove it."

    @property
    def arguments(self) -> dict[str, Any]:
        """What makes the study again."""
        return dict(vars(self))

    @property
    def formulas(self) -> dict[str, Formula]:
        """The formulas that were given, by argument."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Formula)}

    @property
    def balances(self) -> bool:
        """Whether the weights come from entropy balancing."""
        return self.weighting == "entropy"

    def check_labels(self, data: pd.DataFrame, *more: Hashable) -> None:
        """Warn of a label that is a near miss of a column in use, or of one of `more`."""
        parts = [part for f in self.formulas.values() for part in (*f.response, *f.factors)]
        used = [*(c for part in parts for c in part.columns), *self.covariates]
        used = sorted(self.current(used), key=str)
        check_labels(self.labels, data, [*used, self.weights, self.cluster, *more])

    @property
    def outcome_columns(self) -> set[Hashable]:
        return {column for part in self.outcome.response for column in part.columns}

    @property
    def treatment_columns(self) -> set[Hashable]:
        return set(self.treatment.response[0].columns)

    @property
    def covariates(self) -> list[Hashable]:
        """The columns that every row needs, in every source."""
        parts: list[Any] = [f for name, f in self.formulas.items() if name != "extra_confounders"]
        parts += [part for part in (self.offset, self.target_means) if part is not None]
        parts += self.outcome.response[:-2]  # a time of entry
        named = distinct_columns(column for part in parts for column in part.columns)
        return [column for column in named if column not in self.treatment_columns]

    def current(self, columns: Iterable[Hashable]) -> set[Hashable]:
        """The data's columns that some columns are made of, in the same row."""
        return set(columns)

    def treated_columns(self, formula: Formula) -> set[Hashable]:
        """Those of a formula's columns that change when the treatment is set."""
        return {c for c in formula.columns if self.current([c]) & self.treatment_columns}

    def check_covariates(self, columns: Any, role: str, *, treatment: bool = False) -> None:
        """Refuse the outcome among `columns`, and the treatment unless it is allowed."""
        columns = self.current(columns)
        if used := set(self.outcome.explained).intersection(columns):
            raise CfstatsError(
                f"{role} uses the outcome, {listing(sorted(used, key=str))}. {self.cure}"
            )
        used = self.treatment_columns.intersection(columns)
        if used and not treatment:
            raise CfstatsError(
                f"{role} uses the treatment, {listing(sorted(used, key=str))}. {self.cure}"
            )
        if used and self.treatment.response[0].column is None:
            raise CfstatsError(
                f"{role} uses {listing(sorted(used, key=str))}, from which the treatment "
                f"{self.treatment.left!r} is computed, so it cannot be set to each arm. Save the "
                "treatment as a column of its own, and name that."
            )


def as_formula(value: Any, data: pd.DataFrame, role: str) -> Formula:
    """Parse a formula, or check one that is already parsed against these columns."""
    if not isinstance(value, Formula):
        return Formula(value, data, role)
    for column in (*value.columns, *(c for part in value.response for c in part.columns)):
        check_column(data, column, role)
    return value


def parse_settings(data: pd.DataFrame, given: Mapping[str, Any]) -> Settings:
    """Check each argument alone, and then against the others."""
    settings = Settings(**parse_each(data, given))
    check_together(settings)
    settings.check_labels(data)
    return settings


def parse_each(data: pd.DataFrame, given: Mapping[str, Any]) -> dict[str, Any]:
    parsed = dict(given)
    for role in ("outcome", "treatment", "trial", "observed", "extra_confounders"):
        if given[role] is not None or role in ("outcome", "treatment"):
            parsed[role] = as_formula(given[role], data, role)
    for role in ("outcome", "treatment", "trial"):
        if parsed[role] is not None:
            _check_left_side(parsed[role], role)
    for role in ("weights", "cluster"):
        if given[role] is not None:
            check_column(data, given[role], role)
    if isinstance(given["folds"], numbers.Number):
        parsed["folds"] = check_count("folds", given["folds"], least=2)
    else:
        check_column(data, given["folds"], "folds")
    if given["offset"] is not None:
        offset = given["offset"]
        parsed["offset"] = Expression(getattr(offset, "text", offset), data, "offset")
    if given["target_means"] is not None:
        parsed["target_means"] = TargetMeans(given["target_means"], data)
    if (family := given["family"]) is not None:
        name = family if isinstance(family, str) else type(family).__name__
        parsed["family"] = check_option("family", name.lower(), FAMILIES, FAMILY_ALIASES)
    if given["missing"] is not None:
        check_option("missing", given["missing"], ("drop", "weight", "impute"))
    if given["target_n"] is not None:
        parsed["target_n"] = check_count("target_n", given["target_n"], least=2)
    if given["seed"] is not None:
        parsed["seed"] = check_count("seed", given["seed"], least=0)
    check_switches(augment=given["augment"])
    parsed["trial_treatment"] = _trial_treatment(given["trial_treatment"], data)
    parsed["horizon"] = None if given["horizon"] is None else as_horizons(given["horizon"])
    Names(given["labels"])
    parsed["labels"] = dict(given["labels"] or {})
    parsed["trim"] = _trim(given["trim"])
    parsed["weighting"] = check_option("weighting", given["weighting"], *WEIGHTINGS)
    parsed["max_weight"] = Cap.parse(given["max_weight"])
    parsed["learners"] = check_learners(given["learners"])
    parsed["repeats"] = check_count("repeats", given["repeats"])
    if isinstance(parsed["folds"], int):
        check_product(folds=parsed["folds"], repeats=parsed["repeats"])
    check_option("joint_propensity", given["joint_propensity"], ("mixture", "pooled"))
    return parsed


def _check_left_side(formula: Formula, role: str) -> None:
    if not formula.response:
        raise CfstatsError(
            f"{role}={formula.text!r} has no left side. Write the {role}'s column, then ~, then "
            'the covariates, as in "name ~ age + sex", or "name ~ 1" for none.'
        )
    if (len(formula.response) > 1 or formula.is_event) and role != "outcome":
        name = "Event" if formula.is_event else "Surv"
        raise CfstatsError(f"{name}() belongs on the left of the outcome formula, not of {role}=.")


def _trial_treatment(value: Any, data: pd.DataFrame) -> Any:
    if isinstance(value, Mapping):
        chances = {k: check_fraction(f"trial_treatment[{k!r}]", p) for k, p in value.items()}
        if abs(sum(chances.values()) - 1) > 1e-6:
            raise CfstatsError(f"The probabilities in trial_treatment={value!r} must sum to 1.")
        return chances
    if isinstance(value, numbers.Number):
        return check_fraction("trial_treatment", value)
    return None if value is None else as_formula(value, data, "trial_treatment")


def as_horizons(
    value: object, name: str = "horizon", origin: float | None = None
) -> tuple[float, ...]:
    """Distinct times in order, which are positive or else start from an `origin`."""
    given = as_list(value, f"{name}=")
    times = [t for t in given if isinstance(t, numbers.Real) and 0 <= float(t) < np.inf]
    if len(times) < len(given) or (origin is None and 0 in times):
        raise CfstatsError(f"{name}={value!r} must be one positive time, or a list of them.")
    found = sorted(
        {int(t) if isinstance(t, numbers.Integral) else as_typed(float(t)) for t in times}
    )
    if origin and found[0] < origin:
        raise CfstatsError(f"The curve starts at time {origin:g}, and {name}= has {found[0]:g}.")
    return tuple(found)


def _trim(value: Any) -> tuple[float, float] | None:
    if value is None:
        return None
    bounds = as_list(value)
    valid = len(bounds) == 2 and all(isinstance(b, numbers.Real) for b in bounds)
    if not valid or not 0 <= bounds[0] < bounds[1] <= 1:
        raise CfstatsError(
            f"trim={value!r} must be two probabilities in order, as in (0.01, 0.99)."
        )
    return as_typed(bounds[0]), as_typed(bounds[1])


def check_together(s: Settings) -> None:
    for role, formula in s.formulas.items():
        allowed = role in ("outcome", "observed")
        s.check_covariates(formula.columns, f"The right side of {role}=", treatment=allowed)
    for role, part in (("offset=", s.offset), ("target_means=", s.target_means)):
        if part is not None:
            s.check_covariates(part.columns, role)
    s.check_covariates(s.treatment_columns & s.outcome_columns, "The left side of treatment=")
    survival, has_trial = len(s.outcome.response) > 1, s.trial or s.target_means
    problems = {
        "Event() is for a row for each person and period. Give such data to cf.LongStudy, or "
        'write "Surv(time, event) ~ ..." for a row for each person.': (
            s.outcome.is_event and not s.is_long
        ),
        'horizon= and cause= need a censored outcome, written "Surv(time, event) ~ ...".': (
            not (survival or s.is_long) and (s.horizon is not None or s.cause is not None)
        ),
        "A Surv() outcome is the 0/1 event by the horizon, so it takes no offset= and no family= "
        'but "binomial".': survival and (s.offset or s.family not in (None, "binomial")),
        'offset= is the log of the exposure of a count, so it needs family="poisson".': (
            s.offset and s.family != "poisson"
        ),
        "trial_treatment= without trial= makes every row a trial's, and extra_confounders= are a "
        "cohort's. Say which rows are the trial's with trial=.": (
            s.trial_treatment is not None and s.extra_confounders and not has_trial
        ),
        "With target_means= the data are the trial alone, so trial= and extra_confounders= do "
        "not apply. Remove them.": s.target_means and (s.trial or s.extra_confounders),
        'joint_propensity="pooled" needs both sources. Say which rows are the trial\'s with '
        "trial=.": s.joint_propensity == "pooled" and not s.trial,
        'weighting="entropy" fits no probability for trim= to bound. Remove trim=, and to limit '
        "the weights give max_weight=.": s.balances and s.trim,
        'weighting="entropy" takes the place of the models for the treatment and the trial, so '
        'they take no learner. Give learners={"outcome": ...}.': (
            s.balances and {"treatment", "trial"} & set(s.learners)
        ),
        'weighting="entropy" balances both sources together, so it takes no joint_propensity=. '
        "Remove that.": s.balances and s.joint_propensity == "pooled",
        "target_n= is the number of people behind target_means=. Give both, or neither.": (
            s.target_n and not s.target_means
        ),
        "repeats= draws new folds each time, so folds= must be a count and not a column.": (
            s.repeats > 1 and not isinstance(s.folds, int)
        ),
    }
    for message, found in problems.items():
        if found:
            raise CfstatsError(message)
