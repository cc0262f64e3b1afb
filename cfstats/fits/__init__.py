"""Regressions as stages of a `Stack`. They know no study."""
