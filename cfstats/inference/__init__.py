"""Influence values, the sandwich, the bootstrap and bands. It knows nothing of treatments."""
