"""Share the cores between penreg's threads and BLAS's.

A path makes hundreds of small products. BLAS's threads spin while they wait for one another, so
if anything else wants a core, even another library's idle BLAS, each product can stall for
milliseconds. While it solves, penreg therefore holds BLAS to one thread, and itself splits the
large products over as many threads as BLAS had.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, lru_cache
from typing import Any

from penreg.arrays import Floats

#: Multiply-adds that are worth waking a thread for.
WORTH_A_THREAD = 4_000_000
#: Entries of an array that stay in cache along with a few others like it.
CACHED_ENTRIES = 1 << 16

_cores: ContextVar[int | None] = ContextVar("cores", default=None)


class _BlasHold:
    """Holds BLAS to one thread until the last of any overlapping callers has left."""

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0

    def __enter__(self) -> int:
        with self._lock:
            if self._callers == 0:
                self._before = [(blas, blas.num_threads) for blas in _blas(len(sys.modules))]
                for blas, _ in self._before:
                    blas.set_num_threads(1)
            self._callers += 1
            return min((count for _, count in self._before), default=1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                for blas, count in self._before:
                    blas.set_num_threads(count)


_HOLD = _BlasHold()


@contextmanager
def own_threads(most: int | None = None) -> Iterator[None]:
    """Take the cores over from BLAS, or `most` of them, and restore the user's setting after."""
    with _HOLD as available:
        token = _cores.set(most or _cores.get() or available)
        try:
            yield
        finally:
            _cores.reset(token)


def in_slices(task: Callable[[slice], Any], size: int, work: float, grain: int = 16) -> None:
    """Call `task` on slices that cover ``range(size)``, side by side if the `work` is large."""
    count = int(min(_cores.get() or 1, work // WORTH_A_THREAD, size // grain))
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
    function: Callable[..., Floats], out: Floats, *arrays: Floats, least: int = 1
) -> Floats:
    """Fill `out` with `function` of the arrays' rows, a few at a time to stay in cache."""
    step = max(least, CACHED_ENTRIES // arrays[0].shape[1])

    def fill(part: slice) -> None:
        for start in range(part.start, part.stop, step):
            rows = slice(start, min(start + step, part.stop))
            out[rows] = function(*(array[rows] for array in arrays))

    in_slices(fill, len(out), 30 * arrays[0].size, grain=step)
    return out


@cache
def _pool() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="penreg")


@lru_cache(maxsize=1)
def _blas(_modules_loaded: int) -> list[Any]:
    """Find the loaded BLAS libraries. That takes milliseconds, and only an import adds one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


if hasattr(os, "register_at_fork"):  # A forked child has none of the pool's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
