"""Monte Carlo studies: a runner, its measures, and data with a known truth."""

from .results import Simulation
from .runner import monte_carlo

__all__ = ["Simulation", "monte_carlo"]
