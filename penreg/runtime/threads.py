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
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from penreg.arrays import Floats, Matrix

# Multiply-adds that are worth waking a thread for.
_WORTH_A_THREAD = 2_000_000
# Up to this many vectors times a matrix of at least this many entries, kernels are ahead of BLAS.
_FEW_VECTORS, _WORTH_A_KERNEL = 24, 200_000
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
    count = int(min(_cores.get() or 1, work // _WORTH_A_THREAD, size // grain))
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


def product(left: Floats, right: Matrix) -> Floats:
    """Return ``left @ right``, with the columns of a large result shared among threads."""
    if not isinstance(right, np.ndarray):
        return left @ right
    vectors = left.size // max(left.shape[-1], 1)
    work, task = (vectors + 2) * right.size, _by_blas
    if 1 < vectors <= _FEW_VECTORS and right.size > _WORTH_A_KERNEL and right.flags.forc:
        task = _by_kernel
    elif work < 2 * _WORTH_A_THREAD:
        return left @ right
    out = np.empty((*left.shape[:-1], right.shape[1]))
    in_slices(partial(task, np.ascontiguousarray(left), right, out), right.shape[1], work)
    return out


def _by_blas(left: Floats, right: Floats, out: Floats, part: slice) -> None:
    np.matmul(left, right[:, part], out=out[..., part])


def _by_kernel(left: Floats, right: Floats, out: Floats, part: slice) -> None:
    from penreg.runtime.products_kernel import add_combinations, add_inner_products

    add, rows = (
        (add_combinations, right) if right.flags.c_contiguous else (add_inner_products, right.T)
    )
    left, rows, out[:, part] = left.view(), rows.view(), 0.0
    left.flags.writeable = rows.flags.writeable = False  # One compiled version then serves.
    add(left, rows, part.start, part.stop, out)


def symmetric_product(rows: Floats) -> Floats:
    """Return ``rows @ rows.T``. Its two diagonal blocks together cost as much as the third."""
    work = rows.size * len(rows) // 2
    if work < 2 * _WORTH_A_THREAD:
        return rows @ rows.T
    out, top, bottom = (
        np.empty((len(rows),) * 2),
        slice(len(rows) // 2),
        slice(len(rows) // 2, None),
    )

    def fill(part: slice) -> None:
        if part.start == 0:
            for half in (top, bottom):
                np.matmul(rows[half], rows[half].T, out=out[half, half])
        if part.stop == 2:
            out[top, bottom] = np.matmul(rows[bottom], rows[top].T, out=out[bottom, top]).T

    in_slices(fill, 2, work, grain=1)
    return out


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
