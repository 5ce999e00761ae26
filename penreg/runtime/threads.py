"""Share the cores between penreg's threads and BLAS's.

A path makes hundreds of small products. BLAS's threads spin while they wait for one another, so
if anything else wants a core, even another library's idle BLAS, each product can stall for
milliseconds. While it solves, penreg therefore holds BLAS to one thread, and itself splits the
large products over as many threads as BLAS had.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from penreg.arrays import Floats
from penreg.runtime.fork import at_fork

#: Multiply-adds that are worth waking a thread for.
WORTH_A_THREAD = 4_000_000
#: Entries of an array that stay in cache along with a few others like it.
CACHED_ENTRIES = 1 << 16

_Entry = TypeVar("_Entry", bound=np.generic)
_cores: ContextVar[int | None] = ContextVar("cores", default=None)


class _BlasHold:
    """Holds BLAS to one thread until the last of any overlapping callers has left."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers: list[int] = []  # The thread of each.
        at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._forget_other_threads,
        )

    def __enter__(self) -> int:
        with self._lock:
            if not self._callers:
                self._hold(_find_blas(len(sys.modules)))
            self._callers.append(threading.get_ident())
            return min(self._before, default=1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers.remove(threading.get_ident())
            if not self._callers:
                self._set_threads(self._before)

    def include_new(self) -> None:
        """Hold any BLAS that an import has loaded since the hold began, such as SciPy's."""
        with self._lock:
            if self._callers and (blas := _find_blas(len(sys.modules))) is not self._blas:
                self._set_threads(self._before)
                self._hold(blas)

    def _hold(self, blas: Any) -> None:
        self._blas = blas
        self._before = [library.num_threads for library in blas.lib_controllers]
        self._set_threads([1] * len(self._before))

    def _set_threads(self, counts: list[int]) -> None:
        for library, count in zip(self._blas.lib_controllers, counts, strict=True):
            library.set_num_threads(count)
        # threadpoolctl now ignores all other threads, until this one leaves a `limit` block.
        # No block can span the hold, since the last caller to leave may not be the first to enter.
        with self._blas.limit():
            pass

    def _forget_other_threads(self) -> None:
        """In a forked child, end the holds of the threads that did not come along."""
        self._lock.release()
        if self._callers:
            self._callers = [thread for thread in self._callers if thread == threading.get_ident()]
            if not self._callers:
                self._set_threads(self._before)


_HOLD = _BlasHold()
hold_new_blas = _HOLD.include_new


@contextmanager
def own_threads(most: int | None = None) -> Iterator[None]:
    """Take the cores over from BLAS, or `most` of them, and restore the user's setting after."""
    with _HOLD as available:
        token = _cores.set(most or _cores.get() or available)
        try:
            yield
        finally:
            _cores.reset(token)


@contextmanager
def all_threads() -> Iterator[None]:
    """Take every core that BLAS had, even in a worker, for work that the others wait for."""
    with _HOLD as available, own_threads(available):
        yield


def in_slices(task: Callable[[slice], Any], size: int, work: float, grain: int = 16) -> None:
    """Call `task` on slices that cover ``range(size)``, side by side if the `work` is large."""
    count = int(min(_cores.get() or 1, work // WORTH_A_THREAD, size // grain))
    if count > 1:  # Only then is it worth importing joblib to count the cores.
        count = min(count, _usable_cores())
    if count < 2:
        task(slice(0, size))
        return
    # Cuts at multiples of 16 leave each entry in the same place in BLAS's tiles.
    cuts = [size * part // count // grain * grain for part in range(count)] + [size]

    def run(part: int) -> None:
        _cores.set(1)
        task(slice(*cuts[part : part + 2]))

    # Each part has its own copy of the caller's context, which holds NumPy's error settings.
    others = [_pool().submit(copy_context().run, run, part) for part in range(1, count)]
    copy_context().run(run, 0)
    for other in others:
        other.result()


def by_rows(
    function: Callable[..., NDArray[_Entry]], out: NDArray[_Entry], *arrays: Floats, least: int = 1
) -> NDArray[_Entry]:
    """Fill `out` with `function` of the arrays' rows, a few at a time to stay in cache."""
    step = max(least, CACHED_ENTRIES // arrays[0].shape[1])

    def fill(part: slice) -> None:
        for start in range(part.start, part.stop, step):
            rows = slice(start, min(start + step, part.stop))
            out[rows] = function(*(array[rows] for array in arrays))

    in_slices(fill, len(out), 30 * arrays[0].size, grain=step)
    return out


@cache
def _usable_cores() -> int:
    """Count the cores within a container's quota, of which BLAS knows nothing."""
    import joblib

    return joblib.cpu_count()


@cache
def _pool() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_usable_cores(), thread_name_prefix="penreg")


@lru_cache(maxsize=1)
def _find_blas(_modules_loaded: int) -> Any:
    """Find the loaded BLAS libraries. That takes milliseconds, and only an import adds one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


at_fork(after_in_child=_pool.cache_clear)  # A forked child has none of the pool's threads.
