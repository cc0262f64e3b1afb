"""Objects that show as their own summary."""

from __future__ import annotations

from .table import Table


class Summarized:
    """Prints as its `summary()`, and displays as that table in a notebook."""

    def summary(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
