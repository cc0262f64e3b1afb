"""How well a prediction of the difference between two strategies does."""
