"""Matrix products, shared among penreg's own threads."""

from functools import partial
from typing import Any

import numpy as np

from penreg.arrays import Floats, Matrix
from penreg.runtime.threads import WORTH_A_THREAD, in_slices

# Copying a large matrix costs BLAS as much as multiplying it by this many vectors.
_FEW_VECTORS, _WORTH_SLABS = 16, 200_000
_SLAB = 20_000  # Entries, which stay in a core's own cache.
_NARROWEST = 8  # A narrower slab would not fill BLAS's vector instructions.
_CONVERTED_AT_ONCE = 1 << 18  # Entries, which are still in cache when they are multiplied.


def product(left: Floats, right: Matrix) -> Floats:
    """Return ``left @ right``, with the columns of a large result shared among threads."""
    if not isinstance(right, np.ndarray):
        return left @ right
    vectors = left.size // max(left.shape[-1], 1)
    work = (vectors + 2) * right.size  # Reading the matrix costs as much as two vectors do.
    few = 1 < vectors <= _FEW_VECTORS and left.ndim == 2
    in_slabs = few and min(right.shape) * _NARROWEST <= _SLAB and right.size > _WORTH_SLABS
    if work < 2 * WORTH_A_THREAD and not in_slabs:
        return left @ right
    left, out = np.ascontiguousarray(left), np.empty((*left.shape[:-1], right.shape[1]))
    # The cut is chosen for the whole matrix, so that no sum depends on the number of threads.
    multiply: Any = partial(_multiply_in_slabs, right.shape) if in_slabs else np.matmul
    in_slices(lambda part: multiply(left, right[:, part], out=out[..., part]), out.shape[-1], work)
    return out


def combine(X: Matrix, coefs: Floats) -> Floats:
    """Return ``X @ coefs`` in float64. An X of another type is converted a piece at a time."""
    if X.dtype == np.float64 or X.size <= _CONVERTED_AT_ONCE:
        return X @ coefs
    (n, p), step = X.shape, max(_CONVERTED_AT_ONCE // min(X.shape), _NARROWEST)
    out = np.zeros((n, *coefs.shape[1:]))
    for start in range(0, max(n, p), step):
        piece = slice(start, start + step)
        rows, columns = (piece, slice(None)) if n >= p else (slice(None), piece)
        out[rows] += X[rows, columns].astype(np.float64) @ coefs[columns]
    return out


def _multiply_in_slabs(shape: tuple[int, ...], left: Floats, right: Floats, out: Floats) -> None:
    """Cut the longer side of `right` into slabs, which BLAS reads in place, with no copy."""
    (inner, outer), by_columns = right.shape, shape[1] >= shape[0]
    width = _SLAB // min(shape) // _NARROWEST * _NARROWEST
    whole = (outer if by_columns else inner) // width * width

    def slabs(matrix: Floats) -> Floats:
        return matrix[:, :whole].reshape(len(matrix), -1, width).swapaxes(0, 1)  # A view.

    if by_columns:
        np.matmul(left, slabs(right), out=slabs(out))
        out[:, whole:] = left @ right[:, whole:]
    else:
        out[:] = np.matmul(slabs(left), right[:whole].reshape(-1, width, outer)).sum(axis=0)
        out += left[:, whole:] @ right[whole:]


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
