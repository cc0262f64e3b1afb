"""The learners that are named by a string. Their libraries are imported only when one is fitted."""

from .named import LEARNERS, NamedLearner
from .training import Features, Training

__all__ = ["LEARNERS", "Features", "NamedLearner", "Training"]
