"""Linear hypotheses about named estimates."""

from __future__ import annotations

import re

import numpy as np

from ..errors import CfstatsError, listing


def linear_constraints(given: object, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """R and q of R theta = q, from a matrix, a pair (R, q), or text such as "age = 2 * bmi"."""
    from ._formulaic import FAULTS, constraints_of

    if isinstance(given, list | tuple) and given and all(isinstance(part, str) for part in given):
        given = ", ".join(given)
    aliases = [f"estimate_{j}" for j in range(len(names))]
    try:
        if isinstance(given, str):
            # Names hold brackets, colons and spaces, so they are swapped for plain ones.
            either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
            text = re.sub(
                rf"`?(?<![\w.])({either})(?![\w.])`?", lambda m: aliases[names.index(m[1])], given
            )
            return constraints_of(text, aliases)
        matrix, constants = given if isinstance(given, tuple) else (given, 0.0)
        matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
        return constraints_of((matrix, np.ravel(constants) + np.zeros(len(matrix))), aliases)
    except (*FAULTS, RuntimeError) as error:
        raise CfstatsError(
            f"Could not read the hypothesis {given!r}. Give a matrix with {len(names)} columns, or "
            f"linear equations in the names of params: {listing(names)}."
        ) from error
