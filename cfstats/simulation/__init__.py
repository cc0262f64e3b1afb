"""Monte Carlo studies: a runner, its measures, and data with a known truth."""

from .cases import TrialAndCohort, four_cases
from .results import Simulation
from .runner import monte_carlo

__all__ = ["Simulation", "TrialAndCohort", "four_cases", "monte_carlo"]
