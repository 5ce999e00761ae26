"""Tall data for least squares, condensed to a few rows with the same means and cross-products."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.data.block import Block
from penreg.data.checks import by_rows, is_sparse, require_finite
from penreg.data.dataset import Dataset
from penreg.data.layout import flatten
from penreg.data.triangle import round_off, triangle
from penreg.errors import InputError
from penreg.runtime.parallel import run_tasks, stop_if_abandoned
from penreg.runtime.threads import own_threads

#: Wider Dask data are not condensed, since a fold's cross-products would take over 200 MB.
MOST_COLUMNS = 5000
_ENTRIES_AT_ONCE = 1 << 18  # A slab of rows that stays in cache between centring and the product.
_SPARSE_ROWS_AT_ONCE = 1 << 16  # Their residuals are dense.
_PARTS = 4  # A fixed number makes the result the same for any number of threads.
# With fewer rows to a column, pooling the parts would cost more than sharing them out gains.
_ROWS_WORTH_PARTS = 100
# A wide slab outgrows the cache, but needs so many rows to pay for adding up its product.
_SLAB_ROWS_PER_COLUMN, _ENOUGH_SLAB_ROWS = 2, 2000
_WORTH_CONDENSING = 100_000  # Entries. A smaller X is solved as soon as it is condensed.
# The rows for each column, and the most columns, at which condensing pays. It fills a sparse X.
_DENSE_LIMITS, _SPARSE_LIMITS = (3, 3000), (4, 500)
_WORTH_THREADS = 2e9  # Multiply-adds, which take far longer than starting workers does.


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """Some rows of the data, as a root R with R'R = A'A for A = √w [(X, y - offset) - origin, 1].

    The root keeps the digits of nearly collinear columns, which A'A itself would lose. A row of the
    data as origin keeps the digits of a timestamp, and keeps a constant column exactly constant.
    """

    rows: int
    origin: Floats
    root: Floats

    @classmethod
    def of(cls, X: Matrix, y: Floats, weights: Floats, rows: Indices) -> CrossProducts:
        """Condense the given rows, which have positive weights."""
        roots, y = np.sqrt(weights[rows]), np.ascontiguousarray(y.reshape(len(y), -1))
        heaviest = np.argmax(roots)
        if is_sparse(X):
            X, y = X[rows], y[rows]
            # Only the columns that have no zeros to keep are moved.
            full = np.bincount(X.indices, minlength=X.shape[1]) == len(rows)
            origin = np.append(X[[heaviest]].toarray()[0] * full, y[heaviest])
            slabs = partial(_sparse_slabs, X, y, roots, origin)
        else:
            origin = np.append(X[rows[heaviest]], y[rows[heaviest]])
            slabs = partial(_dense_slabs, X, y, roots, origin, rows)
        return cls(len(rows), origin, _root(slabs, origin))

    @property
    def weight(self) -> float:
        """The rows' total weight."""
        return float(self.root[:, -1] @ self.root[:, -1])

    def about(self, origin: Floats) -> Floats:
        """Return the root for another origin."""
        return self.root + np.outer(self.root[:, -1], np.append(self.origin - origin, 0.0))

    def as_rows(self, like: Dataset, *, intercept: bool) -> Dataset:
        """Return p + K + 1 rows that give every least-squares fit of K responses the same loss."""
        if not np.isfinite(self.root).all():
            require_finite(like.X, like.schema.names)
            raise InputError("X or y has values too large to square. Rescale them.")
        size = self.root.shape[1]
        root = np.pad(self.root, ((0, size - len(self.root)), (0, 0)))
        # A Householder reflection makes the last column constant, and it is then divided out.
        level = -np.copysign(np.sqrt(self.weight / size), root[:, -1].sum())
        normal = root[:, -1] - level
        reflected = root - np.outer(normal, normal @ root * (2 / (normal @ normal)))
        rows = reflected[:, :-1] / level
        p = size - 1 - (len(like.responses) or 1)
        shift = self.origin[:p] * intercept  # Only an intercept can absorb it.
        y = rows[:, p:] + self.origin[p:]
        y = y if like.responses else y[:, 0]
        return replace(
            like,
            X=rows[:, :p] + (self.origin[:p] - shift),
            y=y,
            weights=np.full(size, self.weight / size),
            offset=None if like.offset is None else np.zeros(y.shape),
            shift=shift,
            condensed=self.rows,
        )


def is_tall(rows: int, columns: int) -> bool:
    """Tell whether condensing leaves at most about a third of the rows, and so is worth a pass."""
    return rows > 3 * columns + 2


def worth_condensing(data: Dataset) -> bool:
    """Tell whether one pass for the cross-products is cheaper than solving on all the rows."""
    n, p = np.count_nonzero(data.weights), data.X.shape[1] + len(data.responses)
    if data.class_weights or data.lazy:  # Condensed rows have no classes, and need X at hand.
        return False
    rows_per_column, most_columns = _SPARSE_LIMITS if is_sparse(data.X) else _DENSE_LIMITS
    return n > rows_per_column * p and p <= most_columns and n * p > _WORTH_CONDENSING


def cross_products(data: Dataset, parts: Sequence[Indices] | None = None) -> list[CrossProducts]:
    """Return the cross-products of each set of rows, or of a few that cover the data."""
    if not data.weights.all():
        require_finite(data.X, data.schema.names)
    if parts is None:
        rows = np.flatnonzero(data.weights)
        tall = len(rows) > _ROWS_WORTH_PARTS * data.X.shape[1]
        parts = np.array_split(rows, _PARTS if tall else 1)
    X = by_rows(data.X)
    y = data.y_less_offset
    weights = data.weights / data.weights.max()
    large = len(parts) > 1 and X.size * X.shape[1] > _WORTH_THREADS
    return run_tasks(
        lambda rows: CrossProducts.of(X, y, weights, rows),
        parts,
        n_jobs=-1 if large else 1,
        threads=True,
        local=True,
    )


def pool(parts: Sequence[CrossProducts]) -> CrossProducts:
    """Return the cross-products of all the parts' rows together."""
    if len(parts) == 1:
        return parts[0]
    origin = max(parts, key=lambda part: part.weight).origin
    with own_threads():  # The threads of NumPy's and SciPy's BLAS would stall each other.
        root = _root(lambda: (part.about(origin) for part in parts), origin)
    return CrossProducts(sum(part.rows for part in parts), origin, root)


def _root(slabs: Callable[[], Iterator[Matrix]], origin: Floats) -> Floats:
    """Return the root of the matrix that `slabs` gives in pieces; NaN if that is not finite."""
    gram = np.zeros((len(origin) + 1,) * 2)
    with np.errstate(invalid="ignore", over="ignore"):
        for slab in slabs():
            gram += slab.T @ slab
    if not np.isfinite(gram).all():
        return np.full((1, len(gram)), np.nan)
    blocks = ((Block(slab.T, np.zeros(len(gram))), 1.0) for slab in slabs())
    lengths = np.sqrt(gram.diagonal())
    return triangle(gram, blocks, round_off(lengths, np.append(origin, 0.0) * lengths[-1])).root


def _dense_slabs(
    X: Floats, y: Floats, roots: Floats, origin: Floats, rows: Indices
) -> Iterator[Floats]:
    """Yield √w [(X, y) - origin, 1], a few rows at a time in one buffer."""
    from penreg.data.kernels import gather_rows

    width = len(origin) + 1
    step = max(_ENTRIES_AT_ONCE // width, min(_SLAB_ROWS_PER_COLUMN * width, _ENOUGH_SLAB_ROWS))
    buffer = np.empty(step * width)
    flat, row_step, column_step = flatten(X)
    for start in range(0, len(rows), step):
        stop_if_abandoned()
        some = rows[start : start + step]
        slab = buffer[: len(some) * width]
        gather_rows(flat, row_step, column_step, y, some, origin, roots[start : start + step], slab)
        yield slab.reshape((len(some), width), order="C" if column_step == 1 else "F")


def _sparse_slabs(X: Matrix, y: Floats, roots: Floats, origin: Floats) -> Iterator[Matrix]:
    """Do as `_dense_slabs` does, for all of some compressed sparse rows."""
    from scipy.sparse import csr_array, hstack

    for start in range(0, len(y), _SPARSE_ROWS_AT_ONCE):
        rows = slice(start, start + _SPARSE_ROWS_AT_ONCE)
        some = X[rows]
        some.data = some.data - origin[some.indices]
        ends = np.column_stack([y[rows] - origin[X.shape[1] :], np.ones(some.shape[0])])
        yield (hstack([some, csr_array(ends)], format="csr") * roots[rows, None]).tocsr()
