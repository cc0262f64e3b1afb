"""Objects that show as their own summary."""

from __future__ import annotations

import inspect

from ..errors import strict
from .table import Table


class Summarized:
    """Prints as its `summary()`, and displays as that table in a notebook."""

    def __init_subclass__(cls) -> None:
        """Every public method of a result is a public call, so each one is made strict."""
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and name[0] != "_" and not hasattr(method, "__wrapped__"):
                setattr(cls, name, strict(method))

    def summary(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
