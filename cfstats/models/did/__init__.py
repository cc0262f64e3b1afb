"""Difference-in-differences. The estimator's equation is in `effects.py`."""

from .model import DiD
from .results import DiDResults

__all__ = ["DiD", "DiDResults"]
