"""The public `Study`, and what it shows about itself."""

from .long_study import LongStudy, study_of
from .study import Study

__all__ = ["LongStudy", "Study", "study_of"]
