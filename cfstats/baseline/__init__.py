"""Baseline tables: variables, their statistics in groups of rows, and the layout."""
