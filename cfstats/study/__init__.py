"""The public `Study`, and what it shows about itself."""

from .study import Study

__all__ = ["Study"]
