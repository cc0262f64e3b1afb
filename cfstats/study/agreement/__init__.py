"""The test that a trial and an observational study agree."""

from .model import agreement
from .results import Agreement

__all__ = ["Agreement", "agreement"]
