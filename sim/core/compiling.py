"""The one way that this project compiles a loop."""

import multiprocessing
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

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


def borrowing_kernel(function: Function) -> Function:
    """A kernel that makes no array, and so counts no references. Its callers paste it in.

    A large kernel can so be split into functions that take many arrays, at no cost.
    """
    options: dict[str, Any] = {
        "_nrt": False,
        "forceinline": True,
        "error_model": "numpy",
        "fastmath": _REORDER,
    }
    return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))


def inline(function: Function) -> Function:
    """A small part of a kernel, pasted in where it is called, which saves counting references to arrays."""
    return cast(Function, numba.njit(inline="always", error_model="numpy", fastmath=_REORDER)(function))


class _FirstCompilation(event.Listener):
    """Explains the pause, once, when a kernel is not in the cache."""

    explained = False

    def on_start(self, compiling: Any) -> None:
        ours = compiling.data["dispatcher"].py_func.__module__.startswith(("sim.", "estimators."))
        if ours and not self.explained and multiprocessing.parent_process() is None:
            self.explained = True
            print("Compiling for the first time; later runs start faster.", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())
