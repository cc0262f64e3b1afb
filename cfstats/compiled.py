"""How a loop is compiled. Importing this module imports numba, so do that only when one is run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from numba import njit

P = ParamSpec("P")
T = TypeVar("T")

# Entry points that nothing uses are left out, which saves compiling them.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
inner = njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)  # type: ignore[call-overload]


def kernel(function: Callable[P, T]) -> Callable[P, T]:
    """Compile on first use, and keep the machine code on disk if a folder will take it."""
    compiled = njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # numba's word for having no writable cache folder
        compiled.enable_caching()
    return compiled
