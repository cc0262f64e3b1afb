"""Damped Newton steps for equations that are known only by their values.

Nothing here depends on the units of a parameter or an equation. Each derivative finds its own
step, the derivative matrix is balanced before it is inverted, and a Newton step is judged by the
length of the next one and against the standard errors.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...errors import CfstatsError, listing

WIDER = 1.618  # the second step of a difference; no simple ratio, so roundings cannot agree
STEP_POWERS = (0, *(sign * power for power in range(1, 25) for sign in (-1, 1)))
SMOOTH, ROUGH = 1e-7, 1e-3  # how far the two differences disagree: at best, and at worst
SINGULAR = 1e-11
EXACT, NEAR = 1e-9, 1e-4  # a last step, in standard errors: for the data, and for a resample
MOST_SLOPES, MOST_STEPS = 60, 1000


@dataclass(frozen=True)
class Slope:
    """The inverse of A = -d sum(w psi) / d theta, and what was learnt in finding it."""

    inverse: np.ndarray
    scale: np.ndarray  # the parameters' units in which A is balanced
    steps: np.ndarray  # of each numerical derivative
    rough: np.ndarray  # the parameters with no derivative
    undetermined: np.ndarray  # the parameters along which A is singular
    uses: np.ndarray  # whether each equation moves with each parameter


@dataclass(frozen=True)
class System:
    """The equations sum of w psi(theta) = 0, where psi gives parameters by rows."""

    psi: Callable[[np.ndarray], np.ndarray]
    weights: np.ndarray
    names: list[str]

    def difference(self, theta: np.ndarray, j: int, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's derivative in parameter j, to fourth order, and its second-order error."""
        slopes = []
        for reach in (step, WIDER * step):
            up, down = theta.copy(), theta.copy()
            up[j] += reach
            down[j] -= reach
            slopes.append((self.psi(up) - self.psi(down)) / (up[j] - down[j]))
        error = (slopes[1] - slopes[0]) / (WIDER**2 - 1)
        return slopes[0] - error, error

    def derivative(
        self, theta: np.ndarray, j: int, guess: float, size: np.ndarray
    ) -> tuple[np.ndarray, float, float]:
        """The derivative at the step nearest `guess` that is good enough, the step, and its error.

        `size` is each equation's own, below which a change is only rounding.
        """
        best = (np.zeros((len(theta), len(self.weights))), guess, np.inf)
        for power in STEP_POWERS:
            step = guess * 10.0**power
            rows, error = self.difference(theta, j, step)
            total, doubt = np.abs(rows) @ self.weights, np.abs(error) @ self.weights
            moved = total * step > 1e-13 * size
            if moved.any() and np.isfinite(total).all():
                worst = float(np.max(doubt[moved] / total[moved]))
                best = (rows, step, worst) if worst < best[2] else best
                if worst < SMOOTH:
                    break
        return best

    def slope(
        self, theta: np.ndarray, values: np.ndarray, guess: np.ndarray | None = None
    ) -> Slope:
        """The slope at `theta`, where psi has these `values`, from a `guess` at each step."""
        count, size = len(theta), np.abs(values) @ self.weights
        steps = 1e-4 * np.maximum(np.abs(theta), 1) if guess is None else guess.copy()
        matrix, mass, errors = np.empty((count, count)), np.empty((count, count)), np.empty(count)
        for j in range(count):
            rows, steps[j], errors[j] = self.derivative(theta, j, steps[j], size)
            matrix[:, j], mass[:, j] = -rows @ self.weights, np.abs(rows) @ self.weights
        across, scale = _balance(mass)
        balanced = across[:, None] * matrix * scale
        left, lengths, right = np.linalg.svd(balanced)
        if (kept := lengths > SINGULAR).all():  # elimination keeps a stack's tiny entries exact
            inverse = np.linalg.inv(balanced)
        else:
            inverse = right[kept].T / lengths[kept] @ left[:, kept].T
        inverse = scale[:, None] * inverse * across
        undetermined = np.abs(right[~kept]).max(axis=0, initial=0) > 0.01
        return Slope(inverse, scale, steps, errors > ROUGH, undetermined, mass > 0)

    def part(self, theta: np.ndarray, which: np.ndarray) -> System:
        """Some parameters' own equations, with the other parameters held at `theta`."""

        def psi(own: np.ndarray) -> np.ndarray:
            whole = theta.copy()
            whole[which] = own
            return self.psi(whole)[which]

        return System(psi, self.weights, [self.names[j] for j in which])

    def named(self, which: np.ndarray) -> str:
        return listing(np.array(self.names)[which])


def _balance(mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors for the rows and the columns that make each of them sum to about one."""
    across = scale = np.ones(len(mass))
    for _ in range(100):
        across = 1 / np.where((sums := mass @ scale) > 0, sums, 1)
        scale = 1 / np.where((sums := across @ mass) > 0, sums, 1)
    return across, scale


def solve(system: System, start: np.ndarray) -> tuple[np.ndarray, Slope]:
    """The root, and the slope there. If the stack fails as a whole, it is solved in stages."""
    try:
        return newton(system, start)
    except CfstatsError:
        theta = start.copy()
        with contextlib.suppress(CfstatsError), np.errstate(all="ignore"):
            stages = _stages(system.slope(start, system.psi(start)).uses)
            for stage in stages if len(stages) > 1 else ():
                theta[stage] = newton(system.part(theta, stage), theta[stage])[0]
        if np.array_equal(theta, start):
            raise
    return newton(system, theta)


def _stages(uses: np.ndarray) -> list[np.ndarray]:
    """Groups of parameters that depend on each other, each after those that it depends on."""
    needs = uses | np.eye(len(uses), dtype=bool)
    for _ in range(len(uses).bit_length()):
        needs = needs @ needs
    groups = np.unique(needs & needs.T, axis=0)
    return sorted(map(np.flatnonzero, groups), key=lambda group: needs[group[0]].sum())


def newton(
    system: System, theta: np.ndarray, near: Slope | None = None
) -> tuple[np.ndarray, Slope]:
    """The root, and the slope there. A resample starts with a slope `near` it, and is less exact.

    A slope is used again for as long as each step is under half of the last.
    """
    with np.errstate(all="ignore"):
        values = system.psi(theta)
        slope, fresh, slopes = near or system.slope(theta, values), near is None, 1
        for _ in range(MOST_STEPS):
            pulls = slope.inverse @ (values * system.weights)
            step, errors = pulls.sum(axis=1), np.linalg.norm(pulls, axis=1)
            gap = np.abs(step) - 1e-13 * np.abs(theta)
            done = np.all(gap <= (NEAR if near else EXACT) * errors)
            moved = None if done else _advance(system, theta, step, slope, damped=fresh)
            if moved is not None:
                (theta, values), fresh = moved, False
            elif (done and near) or (fresh and np.all(gap <= NEAR * errors)):  # or only rounding
                _check(system, slope)
                return theta + step, slope
            elif fresh or slopes == MOST_SLOPES:
                break
            else:
                guess = np.fmax(slope.steps, 1e-3 * errors)  # large enough to move what matters
                slope, fresh, slopes = system.slope(theta, values, guess), True, slopes + 1
    _check(system, slope)
    raise CfstatsError(
        f"The equations did not converge in {system.named(~(gap <= EXACT * errors))}. They may "
        "have no finite root, as when a logistic model separates. Check them, or start nearer."
    )


def _advance(
    system: System, theta: np.ndarray, step: np.ndarray, slope: Slope, damped: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """The longest part of `step` that shortens the next step enough, with psi there."""
    length = np.linalg.norm(step / slope.scale)
    for part in 0.5 ** np.arange(40 if damped else 1):
        values = system.psi(theta + part * step)
        following = np.linalg.norm(slope.inverse @ (values @ system.weights) / slope.scale)
        if following < (1 - part / (10 if damped else 2)) * length:
            return theta + part * step, values
    return None


def _check(system: System, slope: Slope) -> None:
    if slope.rough.any():
        raise CfstatsError(
            f"The equations have no slope in {system.named(slope.rough)}: they do not use it, "
            "jump with it as a quantile's do, or have gone flat as under separation. Each "
            "parameter needs a smooth equation, and a start at which it has an effect."
        )
    if slope.undetermined.any():
        raise CfstatsError(
            f"The equations are singular: they do not determine {system.named(slope.undetermined)}"
            ". Remove a repeated equation or a collinear term, centre terms that lie far from "
            "zero, or start elsewhere."
        )
