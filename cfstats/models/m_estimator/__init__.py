"""The user's own estimating equations. The equation is in model.py."""

from .model import MEstimator

__all__ = ["MEstimator"]
