"""Example data: one simulated study with a known truth, and three real ones."""

from .real import breast_cancer, nhefs, nsw
from .simulated import coronary

__all__ = ["breast_cancer", "coronary", "nhefs", "nsw"]
