"""CVXPY is not thread-safe, so whatever writes or solves with it takes this one lock."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from penreg.runtime.fork import at_fork
from penreg.runtime.in_step import out_of_step

_lock = threading.RLock()


@contextmanager
def cvxpy_lock() -> Iterator[None]:
    """Hold the lock. Its holder must not wait for other threads, even to share a pass over X."""
    with _lock, out_of_step():
        yield


def _renew() -> None:
    """Free CVXPY in a forked child, where the thread that was using it does not exist."""
    global _lock
    _lock = threading.RLock()


at_fork(after_in_child=_renew)
