"""ROC, calibration, decision and TOC curves."""

from .calibrated import CalibrationCurves
from .family import Curves

__all__ = ["CalibrationCurves", "Curves"]
