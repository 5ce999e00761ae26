"""Tall data for least squares, condensed to a few rows with the same means and cross-products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.data.checks import is_sparse, require_finite
from penreg.data.dataset import Dataset
from penreg.errors import InputError
from penreg.runtime.parallel import run_tasks, stop_if_abandoned

_ENTRIES_AT_ONCE = 1 << 18  # A slab of rows that stays in cache between centring and the product.
_PARTS = 4


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """The count, weight, mean and centred cross-products of some rows of [X, y - offset].

    The mean is ``origin + mean``: a row of the data as origin keeps the digits of a timestamp,
    and keeps a constant column exactly constant.
    """

    rows: int
    weight: float
    origin: Floats
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, X: Matrix, y: Floats, weights: Floats, rows: Indices) -> CrossProducts:
        """Make one pass over the given rows, which have positive weights."""
        weights, first = weights[rows], rows[np.argmax(weights[rows])]
        with np.errstate(invalid="ignore", over="ignore"):
            summed = _sparse_products if is_sparse(X) else _dense_products
            origin, products = summed(X, y, np.sqrt(weights), rows, first)
            mean = products[-1, :-1] / products[-1, -1]
            scatter = products[:-1, :-1] - np.outer(mean, products[-1, :-1])
        return cls(len(rows), float(weights.sum()), origin, mean, scatter)

    def __add__(self, other: CrossProducts) -> CrossProducts:
        """Pool two sets of rows. Nothing is subtracted, so no digits are lost."""
        weight = self.weight + other.weight
        apart = (other.origin - self.origin) + (other.mean - self.mean)
        between = np.outer(apart, apart * (self.weight * other.weight / weight))
        mean = self.mean + apart * (other.weight / weight)
        return CrossProducts(
            self.rows + other.rows,
            weight,
            self.origin,
            mean,
            self.scatter + other.scatter + between,
        )

    def as_rows(self, like: Dataset, *, intercept: bool) -> Dataset:
        """Return p + 2 rows on which every least-squares fit has the same mean loss."""
        size = len(self.mean)
        if not np.isfinite(self.scatter).all():
            require_finite(like.X, like.schema.names)
            raise InputError("X or y has values too large to square. Rescale them.")
        spread = np.sqrt(np.maximum(np.diag(self.scatter), 0.0))
        unit = np.where(spread > 0, spread, 1.0)
        correlation = self.scatter / np.outer(unit, unit)
        correlation[spread == 0, spread == 0] = 1.0
        try:
            root = np.linalg.cholesky(correlation).T
        except np.linalg.LinAlgError:  # Collinear columns.
            values, vectors = np.linalg.eigh(correlation)
            root = (vectors * np.sqrt(np.maximum(values, 0.0))).T
        root *= spread * np.sqrt((size + 1) / self.weight)
        # A Householder reflection makes size + 1 rows that sum to zero, with the same products.
        sums = root.sum(axis=0) / np.sqrt(size + 1)
        rows = np.vstack([root - sums / (np.sqrt(size + 1) - 1), sums]) + self.mean
        shift = self.origin[:-1] * intercept
        X = rows[:, :-1] + (self.origin[:-1] - shift)
        weights = np.full(size + 1, self.weight / (size + 1))
        return replace(
            like,
            X=X,
            y=rows[:, -1] + self.origin[-1],
            weights=weights,
            offset=None if like.offset is None else np.zeros(size + 1),
            shift=shift,
            condensed=self.rows,
        )


def worth_condensing(data: Dataset) -> bool:
    """Tell whether one pass for the cross-products is cheaper than solving on all the rows."""
    n, p = np.count_nonzero(data.weights), data.X.shape[1]
    if is_sparse(data.X):
        return n > 4 * p and p <= 500 and n * p > 100_000
    return n > 3 * p and p <= 3000 and n * p > 100_000


def cross_products(data: Dataset, parts: Sequence[Indices] | None = None) -> list[CrossProducts]:
    """Return the cross-products of each set of rows, or of a few that cover the data."""
    if not data.weights.all():
        require_finite(data.X, data.schema.names)
    if parts is None:
        parts = np.array_split(np.flatnonzero(data.weights), _PARTS)
    X = data.X.tocsr() if is_sparse(data.X) else data.X
    y = data.y_less_offset
    weights = data.weights / data.weights.max()
    large = X.size * X.shape[1] > 2e9
    return run_tasks(
        lambda rows: CrossProducts.of(X, y, weights, rows),
        parts,
        n_jobs=-1 if large else 1,
        threads=True,
        local=True,
    )


def pool(parts: Sequence[CrossProducts]) -> CrossProducts:
    """Return the cross-products of all the parts' rows together."""
    with np.errstate(invalid="ignore", over="ignore"):
        return sum(parts[1:], parts[0])


def _dense_products(
    X: Floats, y: Floats, roots: Floats, rows: Indices, first: int
) -> tuple[Floats, Floats]:
    """Return an origin, and A'A for A = √w [X - origin, y - origin, 1]."""
    from penreg.data.kernels import flatten, gather_rows

    p, origin = X.shape[1], np.append(X[first], y[first])
    step = max(_ENTRIES_AT_ONCE // (p + 2), min(2 * p, 2000))
    buffer, products = np.empty(step * (p + 2)), np.zeros((p + 2, p + 2))
    for start in range(0, len(rows), step):
        stop_if_abandoned()
        some, root = rows[start : start + step], roots[start : start + step]
        slab = buffer[: len(some) * (p + 2)]
        gather_rows(*flatten(X), y, some, origin, root, slab)
        slab = slab.reshape((len(some), p + 2), order="C" if X.flags.c_contiguous else "F")
        products += slab.T @ slab
    return origin, products


def _sparse_products(
    X: Matrix, y: Floats, roots: Floats, rows: Indices, first: int
) -> tuple[Floats, Floats]:
    """Do as `_dense_products` does, moving only the columns that have no zeros to keep."""
    import scipy.sparse

    some = X[rows]
    full = np.bincount(some.indices, minlength=X.shape[1]) == len(rows)
    origin = np.append(X[[first]].toarray()[0] * full, y[first])
    some.data = some.data - origin[some.indices]
    ends = np.column_stack([y[rows] - y[first], np.ones(len(rows))])
    slab = scipy.sparse.hstack([some, scipy.sparse.csr_array(ends)], format="csr") * roots[:, None]
    return origin, (slab.T @ slab).toarray()
