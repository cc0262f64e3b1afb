"""The causal forest. numba is imported only when a forest is asked for."""

from .model import CausalForest
from .results import CausalForestResults

__all__ = ["CausalForest", "CausalForestResults"]
