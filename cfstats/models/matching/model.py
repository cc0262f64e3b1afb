"""Matching. With M(i) the partners of focal row i, the effect on the treated is

    mean over matched i of (Y_i - mu(X_i) - mean of Y_j - mu(X_j) over j in M(i))

where mu, a regression among the partners, corrects for what still differs (`adjustment.py`).
`pairing.py` and `neighbours.py` find the partners, and `estimation.py` has the errors.
`censored.py` turns a time to event into outcomes that those can use.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from ...data.frames import check_column
from ...design import Formula
from ...errors import (
    CfstatsError,
    as_list,
    check_count,
    check_option,
    check_switches,
    plural,
    refuse_first,
    strict,
)
from ...estimators.cells import Cell, Estimand
from ...estimators.few_clusters import with_few_clusters
from ...estimators.measures import MEASURE_ALIASES, MEASURES, contrasted, outcomes_of
from ...estimators.scope import Scope
from ...fits.terms import Terms, describe
from ...inference.dual import column_of
from ...inference.estimates import Estimates
from ...inference.links import LOGIT
from ...inference.run import Found, Options
from ...ledger import Ledger
from ...nuisance.augment import OutcomeDesign
from ...nuisance.propensity import Nuisances
from ...present.labels import Versus
from ...present.report import Report
from ...sample.features import COMMON
from ...sample.outcome import Outcome
from ...sample.sample import COHORT, TRIAL
from ...sample.strategy import Policy
from ...sample.targets import ANALYSES, TARGET_ALIASES, as_asked, find_target, is_external_control
from ...study import Study
from ..base import StudyModel
from . import pairing
from .adjustment import Adjustment, adjust, among_partners, unadjusted
from .censored import estimable, linear, over_time
from .estimation import ArmMeans, with_few_rows
from .matches import Matches, with_replacement, without_replacement
from .results import MatchingResults
from .space import Space, codes_of, joint_codes, lottery, ranked, whitened
from .wording import report

CERTAIN = 13.0  # a logit beyond this is a probability of zero or one
FOCAL_ARMS = {"treated": (1,), "untreated": (0,), "all": (0, 1)}
OFFERED = ("mean", "difference", "ratio", "odds_ratio", "hazard_ratio", "rmst", "rmst_difference")


class Matching(StudyModel[MatchingResults]):
    """An effect from comparing each row with the most similar rows of the other arm.

    Rows are matched on the treatment formula, within the observational study. When only the
    trial's rows are treated, they are matched to the untreated on the trial formula. The order of
    the rows never changes a result. Without replacement the errors are by matched set, and the
    bootstrap resamples sets. With it they are Abadie and Imbens's, and there is no bootstrap.

    A censored outcome has the Aalen-Johansen curves and the Cox model of the matched rows, weighted
    by the study's model for censoring. With ``observed="~ 1"`` it has no such weights.

    Parameters
    ----------
    study : Study
    ratio : int, default 1
        The most partners for each row.
    replace : bool, optional
        Whether a row may be a partner more than once. Ties are then shared equally. By default it
        may, unless ``method="optimal"``.
    adjust : bool, default True
        Whether to correct for what still differs between partners, by a regression on the outcome
        formula's terms, or on the matching formula's if it has none. For a censored outcome, it
        is a linear regression of each estimate's pseudo-values.
        ``replace=False, adjust=False`` is the plain matching of R's MatchIt.
    caliper : float, optional
        The largest difference within a pair, in standard deviations of the propensity's logit.
    exact : str or list of str, optional
        Columns in which partners must be equal.
    distance : {"propensity", "mahalanobis"}
    order : {"largest", "smallest", "random"}
        Who chooses first in nearest-neighbour matching without replacement, by the probability
        of their own arm. ``"random"`` is fixed by the study's seed.
    target : {"treated", "untreated", "all"}
        Whose partners are sought. ``"all"`` needs replacement.
    measure : str or list of str, default "difference"
        ``"mean"``, ``"difference"``, ``"ratio"`` or ``"odds_ratio"``; ``"hazard_ratio"``,
        ``"rmst"`` or ``"rmst_difference"`` for a censored outcome.
    method : {"nearest", "optimal"}
        Greedy matching, or the least total distance. ``order="optimal"`` and
        ``distance="optimal"`` also ask for the latter.

    Examples
    --------
    >>> import cfstats as cf
    >>> cohort = cf.datasets.coronary().query("randomized == 0")
    >>> study = cf.Study(cohort, "died ~ 1", "surgery ~ age + ejection_fraction")
    >>> matched = cf.Matching(study).fit()
    >>> matched.summary_frame()["strategy"].tolist()
    ['1 vs 0']
    """

    results_class = MatchingResults
    rows: Sequence[Estimand[str]]
    # Missing outcomes are refused among the rows that could be matched.
    honours = COMMON | {"trial_treatment", "extra_confounders", "missing outcomes"}
    honours |= {"horizon", "cause", "no horizon", "many horizons"}
    cures: ClassVar[Mapping[str, str]] = {
        name: f"Use TreatmentEffect, or make the study without {name}=."
        for name in ("weights", "offset", "target_means", "learners", "trim")
    } | {
        "dose": "It needs two arms. Use DoubleML, or cut it in two.",
        "many arms": "Keep the rows of two arms, or use TreatmentEffect.",
        "incomplete rows": "Impute the gaps and pool() the matchings, or make the study with "
        'missing="drop" to describe only those with complete data.',
    }

    @strict
    def __init__(
        self,
        study: Study,
        *,
        ratio: int = 1,
        replace: bool | None = None,
        adjust: bool = True,
        caliper: float | None = None,
        exact: str | Sequence[str] | None = None,
        distance: str = "propensity",
        order: str = "largest",
        target: str = "treated",
        measure: str | Sequence[str] = "difference",
        method: str = "nearest",
    ) -> None:
        prepared = as_asked(self.accept(study), None, None)
        check_option("distance", distance, ("propensity", "mahalanobis", "optimal"))
        check_option("order", order, ("largest", "smallest", "random", "optimal"))
        check_option("method", method, ("nearest", "optimal"))
        self.method = "optimal" if "optimal" in (distance, order) else method
        self.distance = "propensity" if distance == "optimal" else distance
        self.order, self.ratio = order, check_count("ratio", ratio)
        self.replace = self.method != "optimal" if replace is None else replace
        self.adjust, self.caliper = adjust, caliper
        self.arms = FOCAL_ARMS[check_option("target", target, FOCAL_ARMS, TARGET_ALIASES)]
        names = [check_option("measure", m, OFFERED, MEASURE_ALIASES) for m in as_list(measure)]
        self.measures = as_list(names)
        self.exact = [] if exact is None else as_list(exact)
        for column in self.exact:
            check_column(prepared.sample.frame, column, "exact")
        prepared.settings.check_covariates(self.exact, "exact=")
        prepared = self.work_on(prepared.requiring(self.exact))
        self.external = is_external_control(prepared)
        own = "observational" if prepared.sample.sizes[COHORT] else "trial"
        self.analysis = "joint" if self.external else own
        self.members = [prepared.sample.among(ANALYSES[self.analysis], (arm,)) for arm in (0, 1)]
        self._check_members()
        self._check_options()
        self.target = find_target(prepared, "observational" if len(self.arms) == 2 else target)
        if self.replace:
            self.no_bootstrap = (
                "matching with replacement. Leave cov_type out, for "
                "Abadie-Imbens errors, or use replace=False."
            )
        self.policies = [Policy(prepared.sample.arms.levels[a], {a: 1.0}) for a in (0, 1)]
        self.rows = [row for name in self.measures for row in self._rows(name)]

    def _rows(self, name: str) -> list[Estimand[str]]:
        measure, prepared, rows = MEASURES[name], self.prepared, []
        sets = [[p] for p in self.policies] if measure.contrast is None else [self.policies[::-1]]
        outcomes = outcomes_of(prepared, name)
        for policies in sets:
            named = [policy.label for policy in policies]
            labels = {"measure": name, "strategy": Versus(named) if len(named) > 1 else named[0]}
            for outcome in outcomes:
                when = {"horizon": outcome.horizon} if len(prepared.outcomes) > 1 else {}
                cells = (Cell(outcome, self.analysis, self.target, "matching", p) for p in policies)
                rows.append(Estimand(labels | when, measure.scale(outcome), tuple(cells), name))
        return rows

    @property
    def censored(self) -> bool:
        """Whether the outcome is a time to event."""
        return self.prepared.outcomes[0].follow_up is not None

    def _check_members(self) -> None:
        sample, outcome = self.prepared.sample, self.prepared.outcomes[0]
        where = " of the observational study" if sample.sizes.all() and not self.external else ""
        for arm, rows in enumerate(self.members):
            if (count := int(rows.sum())) < 2:
                raise CfstatsError(
                    f"There {'is' if count == 1 else 'are'} {plural(count, 'row')}{where} with "
                    f"{sample.arms.label(arm)}, too few to match. Check the treatment's coding."
                )
        if missing := int(np.sum((self.members[0] | self.members[1]) & ~outcome.recorded)):
            raise CfstatsError(
                f"The outcome {outcome.name!r} is missing in {plural(missing, 'row')}, which "
                "Matching cannot allow for. Remove those rows, or use TreatmentEffect."
            )

    def _check_options(self) -> None:
        check_switches(replace=self.replace, adjust=self.adjust)
        caliper = self.caliper
        is_width = isinstance(caliper, numbers.Real) and not isinstance(caliper, bool)
        problems = {
            "external controls cannot go with extra_confounders=, which the trial lacks.": (
                self.external and self.prepared.settings.extra_confounders is not None
            ),
            f"caliper={caliper!r} must be a positive number of standard deviations, such as 0.2.": (
                caliper is not None and not (is_width and 0 < caliper < np.inf)
            ),
            f"ratio={self.ratio} is more than the rows that could be partners. Lower it.": any(
                self.ratio > self.members[1 - arm].sum() for arm in self.arms
            ),
            'target="all" finds partners for both arms, so it needs replace=True.': (
                len(self.arms) == 2 and not self.replace
            ),
            'only the trial\'s rows are treated, so it needs target="treated".': (
                self.external and self.arms != (1,)
            ),
        }
        refuse_first("In Matching,", problems)

    @cached_property
    def propensity(self) -> tuple[np.ndarray, Terms, Ledger]:
        """P(A = 1 | X), the terms of its model, and the record of its fit."""
        prepared, nuisances = self.prepared, Nuisances.plain(self.prepared)
        if self.external:
            chance = nuisances.trial().of[TRIAL] * nuisances.treatment((TRIAL,)).of[1]
            terms = prepared.terms(self._formula)
        else:
            which = ANALYSES[self.analysis], self.analysis == "observational"
            chance, terms = nuisances.treatment(*which).of[1], nuisances.treatment_terms(*which)
        return column_of(chance) * np.ones(prepared.sample.count), terms, nuisances.stack.ledger

    @property
    def _formula(self) -> Formula:
        """The formula on which rows are matched, less any extra confounders."""
        settings = self.prepared.settings
        own = {"joint": settings.trial, "trial": settings.trial_treatment}.get(self.analysis)
        return own if isinstance(own, Formula) else settings.treatment

    @cached_property
    def space(self) -> Space:
        """The propensities, points and strata of the study's rows."""
        chance, terms, _ = self.propensity
        frame, eligible = self.prepared.sample.frame, self.members[0] | self.members[1]
        logit, rank = ranked(LOGIT.scale(np.clip(chance, 1e-15, 1 - 1e-15)), self._lottery)
        points = LOGIT.inverse(logit)[:, None]
        if self.distance == "mahalanobis":
            points = whitened(terms.matrix.take(slice(None)), self.members)
            if not points.shape[1]:
                raise CfstatsError(
                    f'distance="mahalanobis" needs covariates, and {terms.formula.text!r} has none '
                    "that vary within an arm."
                )
        stratum = np.zeros(len(frame), dtype=np.int64)
        if self.exact:
            stratum = joint_codes([codes_of(frame[column]) for column in self.exact])
        width = np.inf if self.caliper is None else self.caliper * logit[eligible].std(ddof=1)
        return Space(points, logit, stratum, width, rank, self.distance == "propensity")

    def _lottery(self, rows: np.ndarray) -> np.ndarray:
        settings, sample = self.prepared.settings, self.prepared.sample
        formulas = (settings.treatment, settings.trial, settings.extra_confounders)
        columns = dict.fromkeys([*(c for f in formulas if f for c in f.columns), *self.exact])
        y = self.prepared.outcomes[0].values
        if (followed := self.prepared.outcomes[0].follow_up) is not None:  # for any horizon alike
            y = joint_codes(
                [pd.factorize(followed.time, sort=True)[0], followed.ended, followed.event]
            )
        return lottery(sample.frame[list(columns)], sample.cell, y, settings.seed or 0, rows)

    @cached_property
    def matches(self) -> Matches:
        """Who was matched with whom."""
        space, arm = self.space, self.arms[0]
        members = [rows & ~self.barred for rows in self.members]
        if not all(rows.any() for rows in members):
            raise CfstatsError(
                f"The rows {self.set_apart(self.barred)} had no chance of the other arm, which "
                "leaves none to match. Remove the terms that determine the treatment."
            )
        if self.replace:
            return with_replacement(space, members, self.arms, self.ratio)
        focal, pool = space.sort(members[arm]), space.sort(members[1 - arm])
        if self.order == "random":
            focal = focal[np.argsort(self._lottery(focal))]
        elif (self.order == "largest") == (arm == 1):
            focal = focal[::-1]
        greedy = pairing.nearest_on_line if space.on_propensity else pairing.nearest_in_space
        choose = pairing.optimal if self.method == "optimal" else greedy
        chosen = choose(space, focal, pool, self.ratio)
        return without_replacement(focal, pool, chosen, len(space.logit))

    @cached_property
    def certain(self) -> np.ndarray:
        """The rows of the target that had no chance of the other arm."""
        beyond = [self.members[a] & ((2 * a - 1) * self.space.logit > CERTAIN) for a in self.arms]
        return np.any(beyond, axis=0)

    @property
    def barred(self) -> np.ndarray:
        """No partner is like a certain row, so only plain matching gives it one."""
        return self.certain & self.adjust

    def set_apart(self, rows: np.ndarray) -> str:
        """What marks out some certain rows, as a phrase."""
        others = self.members[1 - self.prepared.sample.arm[rows][0]]
        return describe([self.propensity[1]], rows, others)

    @cached_property
    def to_adjust_for(self) -> Formula | None:
        """The formula whose terms the adjustment takes, if one has a covariate beyond `exact`."""
        settings = self.prepared.settings
        for formula in (settings.outcome, self._formula):
            if self.adjust and set(formula.columns) - {*settings.treatment_columns, *self.exact}:
                return formula
        extra = self.adjust and self.analysis == "observational" and settings.extra_confounders
        return settings.treatment if extra else None

    @cached_property
    def _design(self) -> OutcomeDesign | None:
        """That of the adjustment. Only matched rows have pseudo-values, so they must be enough."""
        if (formula := self.to_adjust_for) is None:
            return None
        design = OutcomeDesign(self.prepared, formula, self.analysis == "observational")
        for arm, uses, served in self._partners() if self.censored else ():
            pseudo = linear(self.prepared.outcomes[0], uses)
            if not among_partners(pseudo, design.under[arm], uses, served, self.space.stratum)[-1]:
                return None
        return design

    @property
    def adjusted_for(self) -> Formula | None:
        """`to_adjust_for`, if the adjustment is made."""
        return self.to_adjust_for if self._design else None

    def _partners(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each arm that supplies partners, their uses, and the rows that they serve."""
        for arm in (1 - focal for focal in self.arms):
            rows = self.members[arm]
            yield arm, self.matches.uses * rows, (self.matches.partners > 0) & ~rows

    def adjusting(self, outcome: Outcome) -> dict[int, Adjustment]:
        """For each arm that supplies partners, the regression that corrects their outcomes."""
        design, stratum, found = self._design, self.space.stratum, {}
        for arm, uses, served in self._partners():
            rows, label = self.members[arm], self.prepared.sample.arms.said(arm)
            found[arm] = (
                adjust(outcome, design.terms, design.under[arm], rows, uses, served, stratum, label)
                if design
                else unadjusted(outcome.values, uses)
            )
        return found

    @cached_property
    def adjustments(self) -> dict[int, Adjustment]:
        """Those of the outcome. All pseudo-values have the same pulls, so any stand for them."""
        outcome = self.prepared.outcomes[0]
        if outcome.follow_up is not None:
            outcome = linear(outcome, outcome.follow_up.time)
        return self.adjusting(outcome)

    @cached_property
    def unmatched(self) -> dict[str, np.ndarray]:
        """For each reason, the positions of the rows of the target that have no partner."""
        reasons: dict[str, list[np.ndarray]] = {}
        for arm in self.arms:
            if not (lacking := self.members[arm] & (self.matches.partners == 0)).any():
                continue
            rows, pool = np.flatnonzero(lacking), self.space.sort(self.members[1 - arm])
            alone = ~np.isin(self.space.stratum[rows], self.space.stratum[pool])
            far = np.equal(*self.space.windows(rows, pool))
            barred = self.barred[rows] & ~far
            for reason, mask in (
                ("no partner in the exact stratum", alone),
                ("no partner within the caliper", far & ~alone),
                ("no chance of the other arm", barred),
                ("all allowed partners taken", ~far & ~barred),
            ):
                if mask.any():
                    reasons.setdefault(reason, []).append(rows[mask])
        return {reason: np.concatenate(parts) for reason, parts in reasons.items()}

    @property
    def scope(self) -> Scope:
        whole = Scope(self.prepared, kept=self.matches.weights > 0)
        if not self.censored:
            return whole
        return whole.of(cell for row in self.rows for cell in row.cells)

    def estimates(self, options: Options) -> Found:
        prepared, outcome, said = self.prepared, self.prepared.outcomes[0], Ledger()
        if self.censored:
            estimates, said = over_time(self, options)
        else:
            means = ArmMeans(self, options, outcome.values, self.adjustments).estimates()
            cells = [
                Cell(outcome, self.analysis, self.target, "matching", p) for p in self.policies
            ]
            wanted = [(row.what, [cells.index(c) for c in row.cells]) for row in self.rows]
            estimates = contrasted(means, cells, wanted)
        estimates, ledger = with_few_clusters(prepared, estimates, [row.cells for row in self.rows])
        return with_few_rows(estimates, self), self.propensity[2] | said | ledger

    def results(self, options: Options) -> MatchingResults:
        # Found before any copy, so that every fit shares them and has a covariance with the others.
        if (count := len(self.matches.focal)) < 2:
            why = "; ".join(f"{len(rows):,} with {why}" for why, rows in self.unmatched.items())
            raise CfstatsError(
                f"Matching found {count} of the 2 sets that an estimate needs ({why}). Widen "
                "caliper=, or name fewer or coarser columns in exact=."
            )
        if not self.censored:
            return super().results(options)
        return self.results_at(options, *estimable(self))

    def describe(self, estimates: Estimates) -> Report:
        return report(self, estimates.method)
