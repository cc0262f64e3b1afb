"""Weights for censoring, from a stratified Cox model in product-limit form.

With e_i = exp(x_i' beta), a row's chance of staying uncensored is G_i = exp(-e_i sum of a_t), over
the censoring times t before its own time, where

    a_t = -log(1 - E_t / S_t) d_t / E_t

Here d_t counts the rows censored at t, E_t sums e over them, and S_t sums e over those at risk.
Without ties this is the Kalbfleisch-Prentice estimator, and without terms it is the reverse
Kaplan-Meier curve. At a tie, events leave the risk set first. beta maximises Breslow's partial
likelihood.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ..inference.dual import Dual, Quantity, Source, plus
from ..inference.influence import Dense, Predictor, Sandwich
from ..inference.links import LOG
from ..inference.matrix import EVERY_ROW, Matrix, Rows, gram, pick, split_space
from ..inference.newton import Solution, newton
from ..inference.stack import Stack


class RiskSets:
    """A stratum's rows that are ever at risk of censoring, sorted by how many times they are."""

    def __init__(self, rows: np.ndarray, time: np.ndarray, censored: np.ndarray) -> None:
        time, censored = time[rows], censored[rows]
        times = np.unique(time[censored])
        reach = np.searchsorted(times, time) + censored
        order = np.argsort(reach, kind="stable")[np.count_nonzero(reach == 0) :]
        self.rows, self.reach, self.censored = rows[order], reach[order], 1.0 * censored[order]
        self.count = int(censored.sum())
        self._first = np.searchsorted(self.reach, np.arange(1, len(times) + 1))

    def leaving(self, values: np.ndarray) -> np.ndarray:
        """At each time, the sum over the rows that are at risk for the last time."""
        return np.add.reduceat(values, self._first, axis=-1)

    def at_risk(self, values: np.ndarray) -> np.ndarray:
        """At each time, the sum over the rows at risk."""
        return np.cumsum(self.leaving(values)[..., ::-1], axis=-1)[..., ::-1]

    def last(self, by_time: np.ndarray) -> np.ndarray:
        """For each row, the value at its last time at risk."""
        return by_time.take(self.reach - 1, axis=-1)

    def accumulate(self, by_time: np.ndarray) -> np.ndarray:
        """For each row, the sum over the times at which it is at risk."""
        return self.last(np.cumsum(by_time, axis=-1))


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """A stratum's baseline hazard as a source of error, at fixed coefficients."""

    sandwich: Sandwich
    sets: RiskSets
    risk: np.ndarray
    slopes: tuple[np.ndarray, np.ndarray, np.ndarray]  # of a_t in d_t, E_t and S_t

    def carry(self, slopes: np.ndarray) -> np.ndarray:
        sets, (in_count, in_censored, in_risk) = self.sets, self.slopes
        if not (slopes := slopes.take(sets.rows, axis=1)).any():  # an estimate of another arm
            return np.zeros((len(slopes), self.sandwich.units.count))
        stake = sets.at_risk(slopes * self.risk)
        own = sets.last(stake * in_count) + self.risk * sets.last(stake * in_censored)
        influence = sets.censored * own + self.risk * sets.accumulate(stake * in_risk)
        return self.sandwich.units.total(
            influence * pick(self.sandwich.weights, sets.rows), sets.rows
        )


@dataclass(frozen=True)
class Censoring:
    """1 / G on each uncensored row, and for each stratum the replicates where G reaches zero."""

    weight: Quantity
    exhausted: dict[int, np.ndarray]
    coefficients: np.ndarray  # (replicates, terms), in the design's basis


class CensoringDesign:
    """The risk sets of each stratum, and the terms that vary within them.

    The strata in each of `sets` share coefficients, and each set has a block of its own.
    """

    def __init__(
        self, design: Matrix | None, strata: dict[int, RiskSets], sets: list[list[int]]
    ) -> None:
        self.strata, self.sets = strata, sets
        self.cases = {k: own.count for k, own in strata.items()}
        self.xs = {k: np.empty((0, len(own.rows))) for k, own in strata.items()}
        self.size, self.too_few = 0, False
        if design is None:
            return
        xs = {k: design.take(own.rows) for k, own in strata.items()}
        for x in xs.values():
            x -= x.mean(axis=1, keepdims=True)
        blocks = []
        for members in sets:
            count = sum(xs[k].shape[1] for k in members)
            spread, directions = np.linalg.eigh(sum(xs[k] @ xs[k].T for k in members) / count)
            blocks.append(directions[:, spread > 1e-10].T)
        size = sum(map(len, blocks))
        self.too_few = sum(self.cases.values()) <= size
        if not self.too_few:
            self.size = size
            for k, x in xs.items():
                self.xs[k] = (
                    np.vstack([b * (k in m) for b, m in zip(blocks, sets, strict=True)]) @ x
                )


def fit_censoring(stack: Stack, design: CensoringDesign, *, key: Hashable) -> Censoring:
    """Fit the model, which is the reverse Kaplan-Meier curves if the design has no terms."""
    count, strata, xs = stack.weights.shape[1], design.strata, design.xs
    weights = {k: stack.weights[:, sets.rows] for k, sets in strata.items()}

    def equations(beta: np.ndarray, which: Rows) -> tuple[np.ndarray, np.ndarray]:
        parts = [_Breslow(s, xs[k], weights[k][which], beta) for k, s in strata.items()]
        return plus(p.score() for p in parts), plus(p.information() for p in parts)

    def solver(start: np.ndarray | None) -> Solution:
        return newton(equations, beta if start is None else start, exact=stack.exact)

    beta = np.zeros((1, design.size))
    if design.size:
        solution = stack.solve(key, solver, shared=True)
        stack.refuse(
            ~solution.converged,
            "The censoring model did not converge. Give it fewer terms with observed=, "
            'or none with observed="~ 1".',
        )
        beta = solution.coefficients
    hazard, exhausted = np.zeros(stack.weights.shape), {}
    slopes: dict[Source, float] = {}
    gradient, scores = np.zeros((2, beta.shape[1], count if stack.sandwich else 0))
    for k, sets in strata.items():
        fit = _Breslow(sets, xs[k], weights[k], beta)
        censored = sets.leaving(fit.mass * sets.censored)
        staying = sets.at_risk(fit.mass) - censored
        empty = sets.at_risk(weights[k]) - fit.count < 1e-9
        exhausted[k] = (empty & (fit.count > 0)).any(axis=1)
        censored = np.where(censored > 0, censored, 1)
        staying = np.where(empty, np.inf, np.maximum(staying, 1e-13 * censored))
        per_row = np.log1p(censored / staying) / censored
        own = fit.risk * sets.accumulate(per_row * fit.count)
        # A censored row, or one that a resample lacks, carries no weight.
        hazard[:, sets.rows] = own * (weights[k] * (1 - sets.censored) > 0)
        if stack.sandwich is not None:
            in_censored = (fit.count * (1 / staying - per_row) / censored)[0]
            in_risk = (-fit.count / (staying * fit.whole))[0]
            source = BaselineHazard(
                stack.sandwich, sets, fit.risk[0], (per_row[0], in_censored, in_risk)
            )
            slopes[source] = 1.0
            moment = xs[k] * fit.mass
            moves = in_censored * sets.leaving(moment * sets.censored)
            moves += in_risk * sets.at_risk(moment)
            gradient[:, sets.rows] = xs[k] * own + fit.risk * sets.accumulate(moves)
            scores[:, sets.rows] = fit.score_residuals()
    if stack.sandwich is None:
        return Censoring(LOG.mean(hazard), exhausted, beta)
    if design.size:
        bread = split_space(equations(beta, EVERY_ROW)[1][0])[0]
        influence = Dense(stack.sandwich, bread @ stack.sandwich.units.total(scores))
        slopes[Predictor(influence, Matrix(gradient), EVERY_ROW)] = 1.0
    return Censoring(LOG.mean(Dual(hazard, slopes)), exhausted, beta)


class _Breslow:
    """One stratum's part of the partial likelihood, for each replicate."""

    def __init__(self, sets: RiskSets, x: np.ndarray, weights: np.ndarray, beta: np.ndarray):
        self.sets, self.x, self.weights = sets, x, weights
        self.risk = np.exp(np.clip(beta @ x, -150, 150))
        self.mass = weights * self.risk
        self.count = sets.leaving(weights * sets.censored)
        whole = sets.at_risk(self.mass)
        self.whole = np.where(whole > 0, whole, 1)
        self.expected = self.mass * sets.accumulate(self.count / self.whole)

    def _means(self) -> np.ndarray:
        return self.sets.at_risk(self.mass[:, None] * self.x) / self.whole[:, None]

    def score(self) -> np.ndarray:
        return (self.weights * self.sets.censored - self.expected) @ self.x.T

    def information(self) -> np.ndarray:
        means = self._means()
        return gram(self.x, self.expected) - (means * self.count[:, None]) @ means.swapaxes(1, 2)

    def score_residuals(self) -> np.ndarray:
        means, sets = self._means()[0], self.sets
        observed = self.weights * sets.censored * (self.x - sets.last(means))
        drift = self.mass * sets.accumulate(means * self.count / self.whole)
        return observed - self.x * self.expected + drift
