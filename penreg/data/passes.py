"""One pass over X, which multiplies it by some vectors without copying it."""

import numpy as np

from penreg.arrays import Floats, Matrix
from penreg.data.layout import flatten
from penreg.runtime.products import combine, product
from penreg.runtime.threads import in_slices, own_threads

# Cuts at multiples of this split no tile or vector instruction, so no sum depends on the threads.
_TILE_COLUMNS = 256
_MANY_VECTORS = 8  # With more, BLAS's speed repays converting each tile to float64.


def column_products(X: Matrix, vectors: Floats) -> Floats:
    """Return X'v in float64 for each row v of `vectors`, whatever the type of X's entries."""
    if X.dtype == np.float64:
        return product(vectors, X)
    vectors, out = np.array(vectors, float, order="C"), np.zeros((len(vectors), X.shape[1]))
    add = _add_by_tiles if len(vectors) > _MANY_VECTORS else _add_by_kernel
    work = len(vectors) * X.size
    with own_threads():
        in_slices(lambda part: add(X, vectors, out, part), X.shape[1], work, grain=_TILE_COLUMNS)
    return out


def _add_by_kernel(X: np.ndarray, vectors: Floats, out: Floats, part: slice) -> None:
    from penreg.data.kernels import correlate_columns

    correlate_columns(*flatten(X), part.start, part.stop, vectors, out)


def _add_by_tiles(X: np.ndarray, vectors: Floats, out: Floats, part: slice) -> None:
    for left in range(part.start, part.stop, _TILE_COLUMNS):
        columns = slice(left, left + _TILE_COLUMNS)
        out[:, columns] += combine(X[:, columns].T, vectors.T).T
