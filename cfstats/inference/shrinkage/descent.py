"""Coordinate descent for a quadratic plus the lasso's penalty. Importing this imports numba."""

from __future__ import annotations

import numpy as np

from ...compiled import kernel


@kernel
def descend(
    information: np.ndarray,
    score: np.ndarray,
    beta: np.ndarray,
    penalty: np.ndarray,
    enough: float,
    sweeps: int,
    done: np.ndarray,
) -> None:
    """Move each fit that is not `done`, in place, until no coefficient's move gains `enough`.

    The intercept follows every move, which is the same as centring the terms.
    """
    size = beta.shape[1]
    for k in range(beta.shape[0]):
        if done[k]:
            continue
        first, left = information[k, 0], score[k]
        move = left[0] / first[0]
        beta[k, 0] += move
        for i in range(size):
            left[i] -= move * first[i]
        for _ in range(sweeps):
            most = 0.0
            for j in range(1, size):
                own, centre = information[k, j], first[j] / first[0]
                curvature = own[j] - centre * first[j]
                pull = left[j] + curvature * beta[k, j]
                excess = abs(pull) - penalty[k, j]
                move = -beta[k, j]
                if excess > 0 and curvature > 0:
                    move += (excess if pull > 0 else -excess) / curvature
                if move != 0:
                    beta[k, j] += move
                    beta[k, 0] -= move * centre
                    for i in range(size):
                        left[i] -= move * (own[i] - centre * first[i])
                    if move * move * curvature > most:
                        most = move * move * curvature
            if most <= enough:
                done[k] = True
                break
