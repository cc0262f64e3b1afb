"""The largest counts that a call may ask for. A test holds docs/limits.md to them."""

from __future__ import annotations

ANY_COUNT = 1_000_000_000  # for a count that costs nothing, such as min_leaf
LIST = 10_000  # distinct values in one argument, such as horizons or thresholds
PERSON_PERIODS = 50_000_000  # rows that person_periods makes
PERSON_PERIOD_CELLS = 500_000_000  # those rows times their columns
DENSE_CELLS = 10**9  # rows times columns of a dense design, which is 8 GB
JOINT_TERMS = 10_100  # coefficients in one information matrix, but for a category that is apart

# By the name of the argument, as `errors.check_count` is given it.
COUNTS = {
    "n_boot": 1_000_000,
    "n_trees": 100_000,
    "folds": 10_000,
    "repeats": 1_000,
    "m": 1_000,
    "cycles": 1_000,
    "replicates": 1_000_000,
    "n": 100_000_000,
    "n_cohort": 100_000_000,
    "n_trial": 100_000_000,
    "periods": 1_000,
    "ratio": 1_000,
    "groups": 1_000,
    "bins": 1_000,
    "knots": 100,
    "df": 100,
    "degree": 100,
    "scenarios": 1_000,
    "delta": 1_000,
    "digits": 15,
    "dig.lab": 22,
    "indent": 20,
    "n_jobs": 10_000,
}

# Products of counts, which decide the memory or the time, as `errors.check_product` is given them.
PRODUCTS = {
    ("estimates",): 100_000,
    ("estimates", "rows"): 2_000_000_000,
    ("followed_periods",): 50_000_000,
    ("horizons", "rows"): 500_000_000,
    ("n_boot", "estimates"): 100_000_000,
    ("n_trees", "rows"): 4_000_000_000,
    ("folds", "repeats"): 100_000,
    ("replicates", "scenarios"): 10_000_000,
    ("n", "periods"): 100_000_000,
}
