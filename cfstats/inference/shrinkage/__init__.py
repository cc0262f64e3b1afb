"""Ridge and lasso: the losses, their one solver, and the regression of a tailored model."""

from .regression import Shrinkage

__all__ = ["Shrinkage"]
