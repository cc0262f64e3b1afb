"""Counterfactual prediction and causal inference, with formulas."""
