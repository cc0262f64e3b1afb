"""Nuisance models: regressions, censoring and cross-fitted learners."""
