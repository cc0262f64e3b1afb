"""How well a prediction does under a treatment strategy."""

from .model import Performance

__all__ = ["Performance"]
