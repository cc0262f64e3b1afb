"""The test that a trial and an observational study agree."""

from .model import Agreement, agreement

__all__ = ["Agreement", "agreement"]
