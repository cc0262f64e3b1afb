"""Counterfactual prediction and causal inference, with formulas."""

from . import datasets, simulation
from .data.person_periods import person_periods
from .errors import CfstatsError, CfstatsWarning
from .models.did import DiD
from .models.double_ml import DoubleML
from .models.effect import TreatmentEffect
from .models.forest import CausalForest
from .models.loaded import load
from .models.m_estimator.model import MEstimator
from .models.matching import Matching
from .models.performance import Performance, bootstrap_validate, cross_validate
from .models.structural import MarginalStructuralModel
from .models.tailored import TailoredModel
from .reporting import report, summary_col, table_one
from .results import Results, benchmark, pool
from .sample.strategy import Strategy
from .study import LongStudy, Study
from .study.imputation import impute
from .tables import Table

__all__ = [
    "CausalForest",
    "CfstatsError",
    "CfstatsWarning",
    "DiD",
    "DoubleML",
    "LongStudy",
    "MEstimator",
    "MarginalStructuralModel",
    "Matching",
    "Performance",
    "Results",
    "Strategy",
    "Study",
    "Table",
    "TailoredModel",
    "TreatmentEffect",
    "benchmark",
    "bootstrap_validate",
    "cross_validate",
    "datasets",
    "impute",
    "load",
    "person_periods",
    "pool",
    "report",
    "simulation",
    "summary_col",
    "table_one",
]
