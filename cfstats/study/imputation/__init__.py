"""Multiple imputation of a study's covariates."""

from .studies import impute

__all__ = ["impute"]
