"""Matrix products, shared among penreg's own threads."""

from functools import partial

import numpy as np

from penreg.arrays import Floats, Matrix
from penreg.runtime.threads import WORTH_A_THREAD, in_slices

# Up to this many vectors times a matrix of at least this many entries, kernels are ahead of BLAS.
_FEW_VECTORS, _WORTH_A_KERNEL = 24, 200_000


def product(left: Floats, right: Matrix) -> Floats:
    """Return ``left @ right``, with the columns of a large result shared among threads."""
    if not isinstance(right, np.ndarray):
        return left @ right
    vectors = left.size // max(left.shape[-1], 1)
    work, task = (vectors + 2) * right.size, _by_blas
    if 1 < vectors <= _FEW_VECTORS and right.size > _WORTH_A_KERNEL and right.flags.forc:
        task = _by_kernel
    elif work < 2 * WORTH_A_THREAD:
        return left @ right
    out = np.empty((*left.shape[:-1], right.shape[1]))
    in_slices(partial(task, np.ascontiguousarray(left), right, out), right.shape[1], work)
    return out


def _by_blas(left: Floats, right: Floats, out: Floats, part: slice) -> None:
    np.matmul(left, right[:, part], out=out[..., part])


def _by_kernel(left: Floats, right: Floats, out: Floats, part: slice) -> None:
    from penreg.runtime.products_kernel import add_combinations, add_inner_products

    add, rows = add_inner_products, right.T
    if right.flags.c_contiguous:
        add, rows = add_combinations, right
    left, rows, out[:, part] = left.view(), rows.view(), 0.0
    left.flags.writeable = rows.flags.writeable = False  # One compiled version then serves.
    add(left, rows, part.start, part.stop, out)


def symmetric_product(rows: Floats) -> Floats:
    """Return ``rows @ rows.T``. Its two diagonal blocks together cost as much as the third."""
    work = rows.size * len(rows) // 2
    if work < 2 * WORTH_A_THREAD:
        return rows @ rows.T
    size = len(rows)
    out, top, bottom = np.empty((size, size)), slice(size // 2), slice(size // 2, size)

    def fill(part: slice) -> None:
        if part.start == 0:
            for half in (top, bottom):
                np.matmul(rows[half], rows[half].T, out=out[half, half])
        if part.stop == 2:
            out[top, bottom] = np.matmul(rows[bottom], rows[top].T, out=out[bottom, top]).T

    in_slices(fill, 2, work, grain=1)
    return out
