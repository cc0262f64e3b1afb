"""A store of results."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .ledger import FitRecord, Ledger

T = TypeVar("T")


class Memo(dict[Hashable, Any]):
    """Things that are made when first needed.

    With a `ledger`, each use of an entry records the fits that went into it.
    """

    def __init__(self, ledger: Ledger | None = None) -> None:
        self._ledger = ledger if ledger is not None and ledger.is_read else None
        self._fits = dict[Hashable, tuple[FitRecord, ...]]()

    def __call__(self, key: Hashable, make: Callable[[], T]) -> T:
        if self._ledger is None:
            return self[key] if key in self else self.setdefault(key, make())
        if key not in self:
            self[key], self._fits[key] = self._ledger.apart(make)
        self._ledger.record(*self._fits[key])
        return self[key]
