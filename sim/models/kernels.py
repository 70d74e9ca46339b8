"""The one way that this project compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning, which the optimiser relies on.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Function) -> Function:
    """Serial, so that it survives fork and threads; cached on disk.

    The cache misses an edit to a callee in another file, so keep kernels that call each other in one.
    """
    return cast(
        Function, numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_REORDER)(function)
    )


def inline(function: Function) -> Function:
    """A small part of a kernel, pasted in where it is called, which saves counting references to arrays."""
    return cast(Function, numba.njit(inline="always", error_model="numpy", fastmath=_REORDER)(function))
