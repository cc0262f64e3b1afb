"""An orthonormal basis for a design, so that no fit depends on the units of a term."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from ...parallel import factoring
from .matrix import blocks

COLLINEAR = 1e-7  # the share of a column's length that is left by earlier columns, as in R's lm
WELL_CONDITIONED = 1e-3


class Basis:
    """Centres and orthogonalises a design in place, and drops its collinear columns.

    Attributes
    ----------
    matrix : ndarray
        The new columns, terms by rows, each with a mean square of one.
    kept : ndarray
        The original columns that are not combinations of earlier ones.
    """

    def __init__(self, x: np.ndarray, has_intercept: bool) -> None:
        size, count = x.shape
        self.centre = np.zeros(size)
        if has_intercept:
            self.centre[1:] = x[1:].mean(axis=1)
            x[1:] -= self.centre[1:, None]
        moments = x @ x.T / count
        self.spread = np.sqrt(np.diag(moments))
        varies = self.spread > 1e-13 * np.abs(self.centre)
        scale = np.where(varies, self.spread, np.inf)
        with factoring(size):
            root, failed = lapack.dpotrf(moments / scale / scale[:, None])
        self.kept = np.arange(size)
        if failed or np.diag(root).min(initial=1) < WELL_CONDITIONED:
            self.kept, root = _independent(x, scale)
        self.rotation = np.zeros((len(self.kept), size))
        if len(self.kept):
            with factoring(size):
                self.rotation[:, self.kept] = lapack.dtrtri(root)[0].T / scale[self.kept]
        self.matrix = self._rotate(x)

    def _rotate(self, x: np.ndarray) -> np.ndarray:
        for part in blocks(x.shape[1], len(x)):
            x[: len(self.kept), part] = self.rotation @ x[:, part]
        return x[: len(self.kept)]

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Other rows of the same design, in this basis. `x` is overwritten."""
        x -= self.centre[:, None]
        return self._rotate(x)

    @property
    def original(self) -> np.ndarray:
        """The matrix that turns coefficients in this basis into those of the kept columns."""
        back = self.rotation.T.copy()
        back[0] -= self.centre @ self.rotation.T
        return back[self.kept]

    def blame(self, values: np.ndarray) -> list[int]:
        """The original columns that best predict `values`, strongest first."""
        fit = self.matrix @ (values - values.mean()) / len(values)
        return strongest(np.abs(fit @ self.rotation) * self.spread)


def strongest(strength: np.ndarray) -> list[int]:
    order = np.argsort(-strength)[:3]
    return [int(j) for j in order if strength[j] >= 0.5 * strength.max()]


def _independent(x: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The independent columns and their triangular factor, without squaring the design."""
    size, count = x.shape
    root = np.empty((0, size))
    for part in blocks(count, size, numbers=16 * size * size):
        root = np.asarray(np.linalg.qr(np.vstack([root, x[:, part].T / scale]), mode="r"))
    root /= np.sqrt(count)
    kept: list[int] = []
    seen = np.empty((size, len(root)))
    for j in range(size):
        left, earlier = root[:, j], seen[: len(kept)]
        for _ in range(2):  # twice, which makes Gram-Schmidt as exact as Householder
            left = left - (earlier @ left) @ earlier
        if (length := np.linalg.norm(left)) > COLLINEAR:
            seen[len(kept)] = left / length
            kept.append(j)
    return np.array(kept, dtype=np.intp), np.triu(seen[: len(kept)] @ root[:, kept])
