"""Is E[f | X, A = a] the same in both sources? This is equation 3 of Voter et al. (2025).

In each arm, take the residual r = f - h_a(X) of the joint analysis's outcome model, and fit

    r = b(X)' beta + S b(X)' gamma      with weights 1 - p in the trial and p in the cohort,

where p = P(S = 1 | X, A = a). The weights give both sources the same covariates, so under the null
gamma = 0 if either p or h_a is right. Unweighted, a wrong h_a would differ between the sources
merely because their covariates do.

The Wald statistic takes gamma in score form: the weighted means of S b(X) (r - b(X)' beta) with
gamma held at zero, which are an invertible linear map of its estimate. Their covariance then
comes from residuals under the null, with a small-sample correction that pools the sources.

Events may be too few for chi-squared. Under the null, a row's outcome says nothing of its source:
P(S = 1 | X, A, Y) = p. So the scores

    sum of (S - p) b(X) r

are then compared with those found when each row's source is drawn again, with chance p, and its
residual r is held. This is a conditional randomization test, and needs no large count of events.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ... import marks
from ...errors import CfstatsError
from ...estimators.expectations import Function
from ...estimators.grid import Grid
from ...estimators.weight import Weight
from ...inference.dual import Quantity, column_of, value_of
from ...inference.influence import scatter
from ...inference.linear.basis import Basis
from ...inference.linear.matrix import ZERO, Matrix
from ...inference.links import IDENTITY
from ...nuisance.outcome import OutcomeModels
from ...nuisance.propensity import BOTH, Nuisances
from ...sample.outcome import Outcome
from ...sample.sample import COHORT, TRIAL

ROWS_PER_TERM = 10  # in the smaller source of an arm, for the sieve to add another term
MOST_ADDED = 30
POOLING = 0.3  # by simulation: none rejects too often, and all too seldom for a skewed loss
FADE = 1000  # rows for each degree of freedom at which the small-sample correction is halved
LEAST_KEPT = 0.3
ONE_SOURCE = 1e-9  # a share of a term below which a source has none of it, but for rounding
FEW_EVENTS, EVENTS_PER_TERM = 20, 2  # expected in the smaller source, for chi-squared to serve
DRAWS = 9999
MOST_DRAWN = 200  # rows; the others are so light that their sum is normal


class ArmComparison:
    """The two sources in one arm, at one horizon."""

    def __init__(
        self,
        grid: Grid,
        plain: Nuisances,
        arm: int,
        outcome: Outcome,
        function: Function,
        method: str,
    ) -> None:
        self.grid, self.arm, self.outcome, self.function = grid, arm, outcome, function
        sample = grid.prepared.sample
        self.share = sum(policy.chances.get(arm, 0.0) for policy in grid.policies)
        self.p = column_of(self.in_trial(plain))
        weight = column_of(self.weight(plain, self.p)) * self.share
        # A row that only one source could hold has no weight, and nothing to be compared with.
        self.rows = np.flatnonzero(weight > 1e-6)
        in_trial = sample.source[self.rows]
        self.sizes = np.bincount(in_trial, minlength=2)
        self.left_out = int(np.sum(weight <= 1e-6, where=self._candidates()))
        self.when = f", horizon {outcome.horizon:g}" if len(grid.prepared.outcomes) > 1 else ""
        self.label = sample.arms.label(arm) + self.when
        at = f" at {marks.time(outcome.horizon)}" if self.when and outcome.horizon else ""
        self.said = sample.arms.said(arm) + at
        design = grid.design("joint")
        x = design.under[arm]
        if self.sizes.min() <= x.size:
            raise CfstatsError(
                f"With {self.label}, the trial has {self.sizes[TRIAL]:,} comparable rows and the "
                f"observational study {self.sizes[COHORT]:,}: too few for {x.size} terms. Use "
                "fewer terms or another strategy, and see study.overlap('joint')."
            )
        self.inside = weight > 1e-6
        if method == "sieve":
            room = self.sizes.min() // ROWS_PER_TERM
            b = _sieve(_orthonormal(x, self.rows), _covariates(grid, arm)[:, self.rows], room)
            x = Matrix(scatter(b, self.rows, sample.count))
        elif not design.terms.design.has_intercept:
            x = Matrix(np.ones((1, sample.count)), *x.parts)
        self.design, self.weights = x, sample.weights * weight * self.inside
        self.axes, shares = _by_share(x, self.weights, sample.source)
        # Only the terms that vary in both sources can differ between them.
        both = np.minimum(shares, 1 - shares) > ONE_SOURCE
        self.differing, self.shares, self.df = self.axes[both], shares[both, None], int(both.sum())

    def differences(self, lines: slice, place: slice) -> np.ndarray:
        """The terms S b(X), less their weighted regression on b(X)."""
        terms = self.design.on(place).predict(self.differing[lines])
        terms *= self.grid.prepared.sample.source[place] - self.shares[lines]
        return terms

    @property
    def varies(self) -> bool:
        """Whether the outcome differs between any two of the rows."""
        return bool(np.ptp(self.outcome.values[self.rows]))

    @property
    def has_few_events(self) -> bool:
        """Whether the smaller source expects few rows with the event, or few without."""
        if self.outcome.link is IDENTITY:
            return not self.varies
        share = np.mean(self.outcome.values[self.rows] > 0)
        share = min(share, 1 - share) if self.outcome.binary else share
        least = max(FEW_EVENTS, EVENTS_PER_TERM * self.df)
        return bool(share * self.sizes.min() < least)

    def _candidates(self) -> np.ndarray:
        """The rows with an outcome in this arm, among those whom the strategy could give it."""
        in_arm = self.grid.prepared.sample.among(BOTH, (self.arm,))
        return in_arm & self.outcome.seen & (self.share > 0)

    def in_trial(self, nuisances: Nuisances) -> Quantity:
        """p."""
        q = [nuisances.trial().of[s] * nuisances.treatment((s,)).of[self.arm] for s in BOTH]
        return q[TRIAL] / (q[COHORT] + q[TRIAL] + 1e-100)

    def weight(self, nuisances: Nuisances, p: Quantity) -> Quantity:
        """1 - p in the trial and p in the cohort, times the weight for being observed."""
        sample, arm = nuisances.prepared.sample, self.arm
        in_trial = 1.0 * sample.source
        in_cohort: Quantity = 1 - in_trial
        if nuisances.prepared.settings.extra_confounders is not None:
            shared, full = (nuisances.treatment((COHORT,), x).of[arm] for x in (False, True))
            in_cohort = in_cohort * shared / (full + (1e-100 + ~sample.among((COHORT,), (arm,))))
        seen = Weight(nuisances, "joint", self.grid.target, arm, self.outcome).seen
        return seen * (in_trial + (in_cohort - in_trial) * p)

    def residual(self, nuisances: Nuisances) -> Quantity:
        """r."""
        models = OutcomeModels(nuisances, "joint", self.outcome, self.grid.design("joint"))
        f = self.function.observed(self.outcome, self.arm)
        return f - self.function.expected(models, self.arm)

    def scores(self, nuisances: Nuisances) -> Iterator[Quantity]:
        """One estimate for each element of gamma. All have a mean of zero under the null."""
        stack, r = nuisances.stack, self.residual(nuisances)
        # The differences are orthogonal to b(X), so the error of beta does not reach the scores.
        moments = self.design.cross(self.weights * value_of(r).reshape(1, -1))
        beta = moments @ self.axes.T @ self.axes
        left = (r - self.design.predict(beta)) * (1.0 * self.inside * self.share)
        left = left * self.weight(nuisances, self.in_trial(nuisances))
        self.correction = self._correction(nuisances, column_of(left))
        scores, everyone = stack.totals(left, self.differences, self.df), stack.totals(1.0)[0]
        return (stack.quotient(scores[line], everyone) for line in range(self.df))

    def _correction(self, nuisances: Nuisances, left: np.ndarray) -> np.ndarray:
        """What the scores' covariance gains when each row counts as it would in either source.

        Where one source is thin, the sandwich rests on a few heavy rows, and is too small just
        when they miss the rare large residuals. The other source's rows there know about those.
        """
        sample, rows = nuisances.prepared.sample, self.rows
        p, source = self.p[rows], sample.source[rows].astype(np.intp)
        squares = np.square(sample.weights[rows] * left[rows] / sample.count)
        other = np.abs(source - p)  # the chance of the other source, and this row's weight
        spread = np.bincount(source, squares / other) / np.bincount(source, other) + 1e-300
        either = (1 - other) * (1 + (1 - other) / other * (spread[::-1] / spread)[source])
        # Under the null, a 0/1 outcome has the same variance in both sources, so it pools in full.
        fading = (1 if self.outcome.binary else POOLING) / (1 + len(rows) / (FADE * self.df))
        gains, out = fading * squares * (either - 1), np.zeros((self.df, self.df))
        for s in BOTH:
            own, terms = np.flatnonzero(source == s), (s - self.shares) * self.differing
            out += terms @ self.design.gram(gains[None, own], rows[own])[0] @ terms.T
        return out


def _orthonormal(design: Matrix, rows: np.ndarray) -> np.ndarray:
    """A constant and the design, dense and orthonormal on some rows."""
    return Basis(np.vstack([np.ones(len(rows)), design.take(rows)]), has_intercept=True).matrix


def _by_share(x: Matrix, weights: np.ndarray, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal combinations of the terms, and the trial's share of each one's sum of squares.

    They are orthogonal within each source too.
    """
    rows = (np.flatnonzero((weights > 0) & (source == s)) for s in BOTH)
    moments = [x.gram(weights[None, own], own)[0] for own in rows]
    values, vectors = np.linalg.eigh(moments[COHORT] + moments[TRIAL])
    known = values > ZERO * values.max()
    white = (vectors[:, known] / np.sqrt(values[known])).T
    shares, turn = np.linalg.eigh(white @ moments[TRIAL] @ white.T)
    return turn.T @ white, shares


def corrected(covariance: np.ndarray, correction: np.ndarray) -> np.ndarray:
    """The sum, with no direction's variance cut below a share of the sandwich's."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-12 * values.max()
    root, inverse = (vectors[:, kept] * values[kept] ** power for power in (0.5, -0.5))
    change, turn = np.linalg.eigh(inverse.T @ correction @ inverse)
    return (root @ turn * np.maximum(1 + change, LEAST_KEPT)) @ (root @ turn).T


def _covariates(grid: Grid, arm: int) -> np.ndarray:
    """The columns of the three formulas and the prediction, with the treatment set to `arm`."""
    prepared, settings = grid.prepared, grid.prepared.settings
    assert settings.trial is not None
    frame = prepared.sample.under(arm) if prepared.mentions_treatment(settings.outcome) else None
    columns = [prepared.terms(settings.outcome).raw(frame)]
    designs = dict.fromkeys(
        map(prepared.terms, (settings.outcome, settings.treatment, settings.trial))
    )
    columns += [terms.raw() for terms in list(designs)[1:]]
    return np.vstack([*columns, *(gain.under(arm) for gain in grid.gains)])


def _sieve(b: np.ndarray, columns: np.ndarray, room: int) -> np.ndarray:
    """`b`, then squares, products and cubes of the columns' ranks, as far as the rows allow."""
    rounded = np.round(columns / np.maximum(columns.std(axis=1, keepdims=True), 1e-300), 9)
    ranks = pd.DataFrame(rounded.T).rank(pct=True).to_numpy().T
    distinct = Basis(np.vstack([b[0], ranks]), has_intercept=True).kept[1:] - 1
    columns, u = columns[distinct], ranks[distinct] - 0.5
    smooth = [len(np.unique(column)) > 2 for column in u]
    pairs = sorted(
        itertools.combinations(range(len(u)), 2), key=lambda p: -sum(smooth[j] for j in p)
    )
    candidates = itertools.chain(
        columns,
        (column**2 for column in u[smooth]),
        (u[j] * u[k] for j, k in pairs if smooth[j] or smooth[k]),
        (column**3 for column in u[smooth]),
        (u[j] * u[k] for j, k in pairs if not (smooth[j] or smooth[k])),
    )
    x = np.vstack([b, *itertools.islice(candidates, len(columns) + 2 * MOST_ADDED)])
    return Basis(x, has_intercept=True).matrix[: np.clip(room, len(b) + 1, len(b) + MOST_ADDED)]


class Redrawing:
    """What each row adds to one comparison's scores, in either source."""

    def __init__(self, comparison: ArmComparison, nuisances: Nuisances) -> None:
        sample, rows = nuisances.prepared.sample, comparison.rows
        self.rows, self.source = rows, sample.source[rows]
        p = comparison.p[rows]
        weight = comparison.weights[rows]
        # Sampling and censoring weights belong to a source, so a row that moves takes that one's.
        own = weight / np.abs(self.source - p)
        typical = np.bincount(self.source, own) / comparison.sizes
        own /= typical[self.source]
        self.values = typical[:, None] * np.array([-p, 1 - p])
        self.chance = p * typical[0] / (p * typical[0] + (1 - p) * typical[1])
        b, root = _orthonormal(comparison.design, rows), np.sqrt(own * p * (1 - p))
        r = column_of(comparison.residual(nuisances))[rows]
        r = r - np.linalg.lstsq((b * root).T, r * root, rcond=None)[0] @ b
        self.terms = b * own * r * comparison.varies


def randomization_test(
    parts: Sequence[Redrawing], nuisances: Nuisances
) -> tuple[float, int, float]:
    """The statistic, its rank and its p-value, for some comparisons together."""
    sample = nuisances.prepared.sample
    rows = np.unique(np.concatenate([part.rows for part in parts]))
    chance, blocks = np.zeros(len(rows)), []
    for part in parts:
        at, block = np.searchsorted(rows, part.rows), np.zeros((len(part.terms), len(rows)))
        chance[at], block[:, at] = part.chance, part.terms * (part.values[1] - part.values[0])
        blocks.append(block)
    spread = np.sqrt(chance * (1 - chance))
    _, sizes, unit = np.linalg.svd(np.vstack(blocks) * spread, full_matrices=False)
    unit = unit[sizes > 1e-6 * sizes.max()]  # orthonormal, so the scores have unit covariance
    if not len(unit):
        return 0.0, 0, 1.0
    scores = np.zeros((len(unit), sample.count))
    scores[:, rows] = unit * (sample.source[rows] - chance) / spread
    clustering = max(np.sum(sample.units.total(scores) ** 2) / np.sum(scores**2), 1)
    statistic = float(np.sum(scores.sum(axis=1) ** 2) / clustering)

    random = np.random.default_rng(nuisances.prepared.seed(0))
    order = np.argsort(-np.sum(unit**2, axis=0) / spread, kind="stable")
    heavy, light = order[:MOST_DRAWN], unit[:, order[MOST_DRAWN:]]
    drawn = ((random.random((DRAWS, len(heavy))) < chance[heavy]) - chance[heavy]) / spread[heavy]
    rest = random.multivariate_normal(np.zeros(len(unit)), light @ light.T, DRAWS, method="eigh")
    null = np.sum((drawn @ unit[:, heavy].T + rest) ** 2, axis=1)
    return statistic, len(unit), float(1 + np.sum(null >= statistic - 1e-9)) / (1 + DRAWS)
