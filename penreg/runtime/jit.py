"""The decorator for inner loops: compiled on first use, cached on disk, free of the GIL."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorize. Full fastmath would also assume away infinite bounds.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # Kernels allocate nothing, so a slice need not count references.
}


def kernel(function: Function, *, allocates: bool = False) -> Function:
    """Compile a function that Python calls. Its helpers must be in the same file.

    With `allocates`, it may make arrays, call LAPACK and draw from a NumPy generator.
    """
    options: dict[str, Any] = _OPTIONS | {"_nrt": allocates}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(Function, numba.njit(**options)(function))


def subkernel(function: Function, *, allocates: bool = False) -> Function:
    """Compile a function that only kernels call; it is cached as a part of them."""
    options: dict[str, Any] = _OPTIONS | {"_nrt": allocates, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


class _Announcer(event.Listener):
    """Explains the pause, once in a process, when a kernel is not in the cache."""

    announced = False

    def on_start(self, started: event.Event) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("penreg.") and not self.announced:
            self.announced = True
            print("penreg: compiling a solver for this machine, once.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        """Say nothing more."""


event.register("numba:compile", _Announcer())
