"""What an imputed study remembers of its imputation."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from .. import marks
from ..errors import series
from ..ledger import Ledger


class Imputation(str):
    """A sentence of a study's history, which knows the columns that the imputation used."""

    columns: frozenset[Hashable] = frozenset()

    @classmethod
    def of(cls, text: str, columns: Iterable[Hashable]) -> Imputation:
        made = cls(text)
        made.columns = frozenset(columns)
        return made


def check_imputed_with(history: Iterable[str], columns: Iterable[Hashable], ledger: Ledger) -> None:
    """Warn of those of some columns that an imputation did not use."""
    for step in history:
        if isinstance(step, Imputation) and (new := sorted({*columns} - step.columns, key=str)):
            named = series(marks.variable(name, repr(name)) for name in new)
            ledger.warn(
                f"The imputation did not use {named}, which can bias these estimates."
                + marks.advice(
                    " Unless it is made from columns that were used, impute again with it in "
                    "auxiliary=."
                )
            )
