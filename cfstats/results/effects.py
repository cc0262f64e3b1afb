"""Results of treatment effects."""

from __future__ import annotations

from .comparisons import GridResults


class EffectResults(GridResults):
    """Results of `TreatmentEffect`."""
