"""Comparisons between estimates from one study."""

from __future__ import annotations

from typing import Any

from .base import Results


class GridResults(Results):
    """Results over analyses and estimators."""


def benchmark(first: Any, second: Any) -> Any:
    raise NotImplementedError
