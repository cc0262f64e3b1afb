"""One tree on arrays, for every forest. numba is imported only when a tree is grown or used."""

from .growing import Router, Splitter, Tree, leaf_terms

__all__ = ["Router", "Splitter", "Tree", "leaf_terms"]
