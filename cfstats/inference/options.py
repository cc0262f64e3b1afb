"""The arguments that every `fit` takes, and the kind of error that they ask for."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import check_count, check_option
from ..parallel import check_jobs, seed_sequence
from .bootstrap import bootstrap
from .estimates import Method
from .influence import LEVERAGE, Sandwich, Units

COV_TYPES = ("corrected", "HC0", "HC3", "bootstrap")


@dataclass(frozen=True)
class Options:
    """The arguments of `fit`."""

    cov_type: str = "corrected"
    n_boot: int = 500
    seed: int | None = None
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_option("cov_type", self.cov_type, COV_TYPES)
        check_count("n_boot", self.n_boot, least=2)
        check_jobs(self.n_jobs)
        if self.seed is not None:
            check_count("seed", self.seed, least=0)

    def sandwich(self, units: Units, weights: Any) -> Sandwich | None:
        """The sandwich that `cov_type` names, or None for the bootstrap."""
        if self.cov_type == "bootstrap":
            return None
        return Sandwich(units, weights, LEVERAGE[self.cov_type])

    def resample(
        self,
        statistic: Callable[[np.ndarray], np.ndarray],
        units: Units,
        rows: Hashable,
        *,
        cause: str,
        stratum: np.ndarray | None = None,
        default_seed: int | None = None,
    ) -> tuple[np.ndarray, Method, dict[str, bool]]:
        """The bootstrap's deviations and method, and a warning that gives the `cause` of failures.

        `rows` identifies the data. `Estimates.from_influence` then scales for clusters.
        """
        seed: Any = seed_sequence(default_seed if self.seed is None else self.seed)
        deviations, failed = bootstrap(
            statistic,
            units,
            np.zeros(units.count) if stratum is None else stratum,
            replicates=self.n_boot,
            seed=seed,
            n_jobs=self.n_jobs,
            progress=self.progress,
        )
        method = Method("bootstrap", rows, n_boot=self.n_boot, seed=seed.entropy)
        note = (
            f"{failed:,} of {self.n_boot:,} bootstrap replicates failed and were left out, "
            f"because {cause}."
        )
        return deviations, method, {note: True} if failed else {}
