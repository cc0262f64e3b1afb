"""Double machine learning. The equation is in model.py."""

from .model import DoubleML

__all__ = ["DoubleML"]
