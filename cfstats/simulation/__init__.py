"""Monte Carlo studies: a runner, its measures, and data with a known truth."""

from .cases import TrialAndCohort, four_cases
from .external import ExternalControls, external_control_study, five_estimators
from .replication import Experiments, negative_control, trial_replication
from .results import Simulation
from .runner import monte_carlo

__all__ = [
    "Experiments",
    "ExternalControls",
    "Simulation",
    "TrialAndCohort",
    "external_control_study",
    "five_estimators",
    "four_cases",
    "monte_carlo",
    "negative_control",
    "trial_replication",
]
