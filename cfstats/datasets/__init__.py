"""Example data: two simulated studies with a known truth, and three real ones."""

from .real import breast_cancer, nhefs, nsw
from .simulated import coronary
from .sustained import sustained, sustained_risks

__all__ = ["breast_cancer", "coronary", "nhefs", "nsw", "sustained", "sustained_risks"]
