"""A few columns of the design, copied out so that solvers can sweep them many times."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.cached import cached_property
from penreg.data.checks import is_sparse
from penreg.runtime.products import product, symmetric_product
from penreg.runtime.threads import in_slices

# A slab of rows stays in cache, yet has enough for each column to pay for adding its product.
_ROWS_AT_ONCE, _FEWEST_AT_ONCE, _ROWS_PER_COLUMN = 2048, 512, 8
_PARTIAL_SUMS = 4  # A fixed number makes the result the same for any number of threads.
_GROWTH = 4  # A block that must be copied to grow leaves room for so many times its columns.
_SEVERAL = 4  # With this many vectors, it pays to store a sparse block by rows as well.


@dataclass(frozen=True)
class Block:
    """The n x k matrix Z whose column j is ``values[j] - shift[j]``.

    `values` is k x n, dense or in compressed sparse rows. The shift is never applied to it, so
    centring does not fill a sparse matrix.
    """

    values: Matrix
    shift: Floats
    storage: Floats | None = None  # A larger array that `values` begin, and can grow into.

    def __len__(self) -> int:
        return len(self.shift)

    @property
    def sparse(self) -> bool:
        """Whether `values` is sparse."""
        return is_sparse(self.values)

    def predict(self, coefs: Floats) -> Floats:
        """Return Z b for each row b of `coefs`."""
        products = product(coefs, self._values_for(coefs))
        if not self.shift.any():
            return products
        return np.subtract(products, (coefs @ self.shift)[..., None], order="C")

    def correlate(self, vectors: Floats) -> Floats:
        """Return Z'v for each row v of `vectors`."""
        products = product(vectors, self._values_for(vectors).T)
        if self.shift.any():
            products -= vectors.sum(axis=-1)[..., None] * self.shift
        return products

    def gram(self, weights: Floats, start: int = 0) -> Floats:
        """Return the rows of Z' diag(weights) Z from `start` on."""
        if self.sparse:
            from penreg.data import sparse_kernel

            gram, by_row = np.zeros((len(self) - start, len(self))), self._by_row
            rows = by_row.data, by_row.indices, by_row.indptr
            sparse_kernel.gram(rows, np.array(weights, dtype=float), start, gram)
        else:
            gram = _weighted_products(self.values, weights, start)
        if self.shift.any():  # Z'WZ = V'WV - m (s - Σw m)' - s m', for the shift m and s = V'w.
            sums = self.values @ weights
            left = np.column_stack([self.shift, sums])[start:]
            gram -= left @ np.array([sums - weights.sum() * self.shift, self.shift])
        return gram

    def squares(self, weights: Floats) -> Floats:
        """Return the diagonal of `gram`."""
        if not self.sparse:
            return self.dense() ** 2 @ weights
        cross = 2 * self.values @ weights - self.shift * weights.sum()
        return np.maximum(self.values.power(2) @ weights - self.shift * cross, 0.0)

    def kernel(self) -> Floats:
        """Return Z Z'."""
        kernel = self.values.T @ self.values
        sums = self.shift @ self.values - self.shift @ self.shift / 2
        return (kernel.toarray() if self.sparse else kernel) - sums - sums[:, None]

    def times(self, factors: Floats) -> Block:
        """Return the block with each column scaled."""
        values = self.values * factors[:, None]
        return Block(values.tocsr() if self.sparse else values, self.shift * factors)

    def nearest_to_one(self) -> Floats:
        """Return the least-squares fit to 1 of sparse columns that share no row, uncentred."""
        return self.values.sum(axis=1) / self.values.power(2).sum(axis=1)

    def dense(self) -> Floats:
        """Return Z' as a dense k x n array."""
        return (self.values.toarray() if self.sparse else self.values) - self.shift[:, None]

    def take(self, positions: Indices | slice) -> Block:
        """Return the block of some of these columns."""
        return Block(self.values[positions], self.shift[positions])

    def centred(self, weights: Floats) -> Block:
        """Return the same columns, centred under other row weights."""
        block = Block(self.values, self.values @ weights / weights.sum())
        if "_by_row" in vars(self):  # Only the shift is new.
            vars(block)["_by_row"] = self._by_row
        return block

    def contrasted(self, contrasts: Matrix | None) -> Block:
        """Return C Z, for any `contrasts` C whose rows sum to 0."""
        if contrasts is None:
            return self
        return Block(self.values @ contrasts.T, np.zeros(len(self)))

    def joined(self, other: Block, most: int) -> Block:
        """Append `other`'s columns, leaving room to grow to `most`. A block is joined only once."""
        if self.sparse:
            import scipy.sparse

            values = scipy.sparse.vstack([self.values, other.values], format="csr")
            return Block(values, np.append(self.shift, other.shift))
        block = self.widened(len(other), most)
        block.values[len(self) :], block.shift[len(self) :] = other.values, other.shift
        return block

    def widened(self, count: int, most: int) -> Block:
        """Return a dense block with `count` more columns, to be filled; otherwise as `joined`."""
        storage, size = self.storage, len(self) + count
        if storage is None or len(storage) < size:
            storage = np.empty((min(most, _GROWTH * size), self.values.shape[1]))
            storage[: len(self)] = self.values
        return Block(storage[:size], np.append(self.shift, np.zeros(count)), storage)

    @cached_property
    def _by_row(self) -> Matrix:
        """A sparse block's `values`, stored in the order of Z's rows."""
        return self.values.tocsc()

    def _values_for(self, vectors: Floats) -> Matrix:
        """Return `values`, stored so that a product reads several long vectors in order."""
        several = self.sparse and vectors.ndim == 2 and len(vectors) >= _SEVERAL
        return self._by_row if several else self.values


def _weighted_products(values: Floats, weights: Floats, start: int) -> Floats:
    """Return ``(values[start:] * weights) @ values.T``, in slabs of rows that stay cached."""
    if 0 < 3 * start < len(values):  # The symmetric product of all the rows is the quicker.
        return _weighted_products(values, weights, 0)[start:]
    if len(weights) <= _ROWS_AT_ONCE:
        if start:
            return product(values[start:] * weights, values.T)
        return symmetric_product(values * np.sqrt(weights))
    height = max(_FEWEST_AT_ONCE, min(_ROWS_AT_ONCE, _ROWS_PER_COLUMN * len(values)))
    count = _PARTIAL_SUMS * math.ceil(len(weights) / (_PARTIAL_SUMS * height))
    slabs = [slice(*ends) for ends in pairwise(np.arange(count + 1) * len(weights) // count)]
    totals = np.zeros((_PARTIAL_SUMS, len(values) - start, len(values)))

    def add(parts: slice) -> None:
        for part in range(parts.start, parts.stop):
            for rows in slabs[part :: len(totals)]:
                if start:
                    totals[part] += (values[start:, rows] * weights[rows]) @ values[:, rows].T
                else:
                    rooted = values[:, rows] * np.sqrt(weights[rows])
                    totals[part] += rooted @ rooted.T  # BLAS halves a symmetric product's work.

    in_slices(add, len(totals), totals[0].size * len(weights), grain=1)
    return totals.sum(axis=0)
