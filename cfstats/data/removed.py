"""What takes the place of rows after `remove_data()`."""

from __future__ import annotations

import copy
from typing import Any, NoReturn, TypeVar

from ..errors import CfstatsError

T = TypeVar("T")


def refuse_removed() -> NoReturn:
    raise CfstatsError(
        "This needs the study's rows, which remove_data() took from these results. Do it before "
        "remove_data(), or fit the model again. To predict, give the new rows in data=."
    )


class Removed:
    """Stands for an object that held rows. It has what was `kept` of it, and refuses all else."""

    def __init__(self, **kept: object) -> None:
        vars(self).update(kept)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pickle and notebooks look for such names
            raise AttributeError(name)
        refuse_removed()


def changed(original: T, **parts: object) -> T:
    """A copy with other values for some attributes. Other results may share the original."""
    made = copy.copy(original)
    vars(made).update(parts)
    return made
