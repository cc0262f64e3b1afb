"""Designs, dense or sparse, and the linear algebra of fitting them."""
