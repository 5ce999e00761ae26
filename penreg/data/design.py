"""The design matrix as solvers see it: centred, scaled and limited to some rows, with no copy."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from penreg.arrays import Floats, Indices, Mask, Matrix
from penreg.data.block import Block
from penreg.data.checks import is_sparse, require_finite
from penreg.data.dataset import Dataset
from penreg.data.layout import flatten
from penreg.data.memory import require_memory
from penreg.data.passes import column_products
from penreg.data.schema import Schema
from penreg.data.triangle import Triangle, round_off, triangle
from penreg.errors import InputError
from penreg.runtime.in_step import shared_pass
from penreg.runtime.products import product
from penreg.runtime.threads import in_slices

# Centring on the fly loses as many digits as a column's mean exceeds its spread.
_LARGEST_MEAN_TO_SPREAD = 1e3
# The residuals of sparse columns are dense, so they are formed this many entries at a time.
_ENTRIES_AT_ONCE = 1 << 22
# Against a column's spread. Round-off leaves about 1e-16 √n, and a column that varies about √n.
_ORTHOGONAL = 1e-10
# What an entry costs to gather, and to add to the moments, in multiply-adds of a matrix product.
_GATHER_COST, _MOMENTS_COST = 100, 10
BYTES_PER_ENTRY = 10  # Of a block: 8 in float64, and what a ridge fit, the leanest, adds.


class Design:
    """The matrix Z = (X - mean) / scale, on the rows of positive weight.

    A fold of cross-validation is the same X with zero weights on the rows held out. A dense X
    keeps its own type, and only `_moments`, `_read` and `_product` pass over it.

    Attributes
    ----------
    rows : array of int
        The rows of X that Z has.
    weights : array
        Their weights, which sum to 1.
    mean, scale : array
        The mean is 0 without an intercept, and the scale is 1 without standardization.
    norms : array
        The root mean square of each column of Z. It is 0 for a constant column.
    """

    #: Whether its blocks are operators, which kernels can't read as rows of `values`.
    is_operator = False
    #: Whether X is one dense array, from which any columns are cheap to copy.
    is_array = False
    # Columns that stand in for those of a dense X, so that it needs no copy, and their values.
    _patched: Indices = np.empty(0, dtype=np.intp)
    _patch: Floats
    #: Whether X stays with Dask, so that each pass over it is costly.
    is_lazy = False

    def __init__(self, data: Dataset, *, intercept: bool, standardize: bool) -> None:
        self._matrix, self.sparse = data.X, is_sparse(data.X)
        self.is_array = not self.sparse
        self.rows = np.flatnonzero(data.weights)
        share = data.weights / data.weights.max()
        share /= share.sum()
        self.weights = share[self.rows]

        if len(self.rows) < len(share) and not data.finite:
            require_finite(data.X, data.schema.names)  # The moments skip rows of weight zero.
        origin, offset, spread = self._moments(share, intercept)
        if not np.isfinite(spread).all():
            require_finite(data.X, data.schema.names)
            name = data.schema.names[np.argmin(np.isfinite(spread))]
            raise InputError(f"Column {name!r} of X is too large to square. Rescale it.")
        self._centre = origin + offset
        self.mean = self._centre + data.shift
        varies = spread > 2 * np.finfo(float).eps * np.abs(self.mean)  # Beyond its last digit.
        far = varies & (np.abs(self._centre) > _LARGEST_MEAN_TO_SPREAD * spread)
        if far.any():
            self._shift_to_origin(np.flatnonzero(far), origin, offset)
        self.scale = np.where(varies, spread, 1.0) if standardize else np.ones(len(spread))
        self._factor = varies / self.scale  # Z = (X - _centre) * _factor
        self.norms: Floats = np.where(varies, 1.0 if standardize else spread, 0.0)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.rows), len(self.scale)

    @property
    def round_off(self) -> Floats:
        """The root mean square of the round-off in each column of Z."""
        return round_off(self.norms, self.mean * self._factor)

    @property
    def disjoint(self) -> bool:
        """Whether X is sparse, with at most one entry in each row."""
        return self.sparse and np.bincount(self._matrix.indices, minlength=1).max() <= 1

    def by_length(self, columns: Indices) -> Indices:
        """Sort sparse columns by their numbers of entries.

        A loop over short columns is twice as fast if the processor can foresee where each ends.
        """
        if not self.sparse:
            return columns
        starts = self._matrix.indptr
        return columns[np.argsort(starts[columns + 1] - starts[columns], kind="stable")]

    def take(self, columns: Indices, rows: Indices | None = None) -> Block:
        """Copy out some columns of Z, on its own rows or on other rows of X."""
        centre, factor = self._centre[columns], self._factor[columns]
        if rows is None:
            rows = self.rows
        else:  # A constant column may vary there, and a penalty may have given it a coefficient.
            factor = np.where(factor > 0, factor, 1.0)
        if self.sparse:
            values = self._matrix[:, columns]
            if len(rows) < values.shape[0]:
                values = values[rows]
            values.data = values.data * np.repeat(factor, np.diff(values.indptr))
            return Block(values.T, centre * factor)
        _require_room(len(rows), len(columns))
        values = np.empty((len(columns), len(rows)))
        self._gather(columns, rows, factor, values)
        return Block(values, np.zeros(len(columns)))

    def extend(self, block: Block, columns: Indices) -> Block:
        """Return a block that `take` gave, joined with more columns."""
        if self.sparse:
            return block.joined(self.take(columns), len(self.scale))
        _require_room(len(self.rows), len(block) + len(columns))
        wider = block.widened(len(columns), len(self.scale))
        self._gather(columns, self.rows, self._factor[columns], wider.values[len(block) :])
        return wider

    def _gather(self, columns: Indices, rows: Indices, factor: Floats, values: Floats) -> None:
        """Fill the rows of `values` with some columns, centred and times `factor`."""
        centre = self._centre[columns]
        self._read(columns, rows, centre, factor, values)
        if len(self._patched):
            source = np.full(len(self.scale), -1)
            source[self._patched] = np.arange(len(self._patched))
            for k in np.flatnonzero(source[columns] >= 0):
                values[k] = (self._patch[source[columns[k]]][rows] - centre[k]) * factor[k]

    def _read(
        self, columns: Indices, rows: Indices, centre: Floats, factor: Floats, values: Floats
    ) -> None:
        """Set ``values[k, i] = (X[rows[i], columns[k]] - centre[k]) * factor[k]``."""
        from penreg.data.kernels import gather_columns

        flat = flatten(self._matrix)

        def gather(part: slice) -> None:
            gather_columns(*flat, rows, columns[part], centre[part], factor[part], values[part])

        in_slices(gather, len(columns), _GATHER_COST * values.size)

    def correlate(self, vectors: Floats) -> Floats:
        """Return Z'v for each row v of `vectors`, in one pass over X."""
        if self._centre.any():  # Centring v centres the columns, and v is the shorter.
            vectors = vectors - vectors.sum(axis=1, keepdims=True) * self.weights
        padded = vectors
        if len(self.rows) < self._matrix.shape[0]:
            padded = np.zeros((len(vectors), self._matrix.shape[0]))
            padded[:, self.rows] = vectors
        products = self._product(padded)
        if len(self._patched):
            products[:, self._patched] = product(padded, self._patch.T)
        products *= self._factor
        return products

    def _product(self, vectors: Floats) -> Floats:
        """Return X'v for each row v of `vectors`."""
        if wait_for_pass := shared_pass(self._matrix):
            return wait_for_pass(vectors)
        return column_products(self._matrix, vectors)

    def absent_levels(
        self, schema: Schema, columns: Indices, coefs: Floats
    ) -> Iterator[tuple[Indices, Floats]]:
        """Yield a factor's dummies for the levels that Z lacks, and their effect, unless it is 0.

        As for a new level at `predict`, that is the rows' average effect, Σ share_j b_j / scale_j,
        for each row b of `coefs`. It applies where no penalty settles what "no effect" means: the
        factor has none, or has two levels left, whose dummies can carry their difference alike.
        """
        for name, dummies in schema.dummies.items():
            always_zero = (self.norms[dummies] == 0) & (np.round(self.mean[dummies]) == 0)
            absent = dummies[always_zero]
            two_left = len(dummies) == len(schema.levels[name]) == len(absent) + 2
            if len(absent) and (two_left or name in schema.unpenalized):
                used = np.isin(columns, dummies)
                own = columns[used]
                shares = self.take(own).correlate(self.weights[None])[0]
                yield absent, coefs[:, used] @ (shares + self.mean[own] / self.scale[own])

    def varies(self, contrasts: Matrix | None) -> Mask:
        """Tell which columns of Z, or of C Z for some `contrasts` C, are not zero.

        Only a column of zeros is orthogonal to a random vector.
        """
        if contrasts is None:
            return self.norms > 0
        probe = np.random.default_rng(0).standard_normal(len(self.rows)) @ contrasts
        return np.abs(self.correlate(probe[None])[0]) > _ORTHOGONAL * self.norms

    def triangle(self, columns: Indices, contrasts: Matrix | None = None) -> Triangle:
        """Return R of √w Z = Q R on some columns, or of √w C Z for some `contrasts` C."""
        block, roots = self.take(columns).contrasted(contrasts), np.sqrt(self.weights)
        step = max(_ENTRIES_AT_ONCE // (len(columns) + 1), 1) if self.sparse else len(roots)
        parts = (slice(start, start + step) for start in range(0, len(roots), step))
        slabs = ((Block(block.values[:, part], block.shift), roots[part]) for part in parts)
        return triangle(block.gram(self.weights), slabs, self.round_off[columns])

    def times(self, columns: Indices, factors: Floats) -> Design:
        """Return the design with some columns multiplied by positive factors."""
        new = copy.copy(self)
        new._factor, new.norms = self._factor.copy(), self.norms.copy()
        new._factor[columns] *= factors
        new.norms[columns] *= factors
        return new

    def replacing(self, columns: Indices, values: Floats) -> Design:
        """Return the design with the rows of `values`, as they are, in place of some columns."""
        new, filled = copy.copy(self), np.zeros((self._matrix.shape[0], len(columns)))
        filled[self.rows] = values.T
        if self.sparse:
            from scipy.sparse import csc_array, hstack

            sources = np.arange(len(self.scale))
            sources[columns] = len(sources) + np.arange(len(columns))
            new._matrix = hstack([self._matrix, csc_array(filled)], format="csc")[:, sources]
        else:
            new._overlay(columns, filled.T)
        new._centre, new._factor, new.norms = map(np.copy, (self._centre, self._factor, self.norms))
        new._centre[columns], new._factor[columns] = 0.0, 1.0
        new.norms[columns] = np.sqrt(values**2 @ self.weights)
        return new

    def _moments(self, share: Floats, centred: bool) -> tuple[Floats, Floats, Floats]:
        """Return an origin, the mean's offset from it, and the spread about the mean."""
        from penreg.data.kernels import dense_moments, sparse_moments

        X, heaviest = self._matrix, int(np.argmax(share))
        # Sums about a row of the data lose no digits, and are exactly 0 in a constant column.
        if not centred:
            origin = np.zeros(X.shape[1])
        else:
            origin = X[[heaviest]].toarray()[0] if self.sparse else X[heaviest].astype(float)
        sums = np.zeros((2, X.shape[1]))
        if self.sparse:
            sparse_moments(X.data, X.indices, X.indptr, share, origin, sums)
        else:
            flat, row_step, step = flatten(X)

            def add(part: slice) -> None:
                some = flat[part.start * step :], row_step, step
                dense_moments(*some, share, origin[part], sums[0, part], sums[1, part])

            in_slices(add, X.shape[1], _MOMENTS_COST * X.size)
        offset = sums[0] if centred else origin
        with np.errstate(invalid="ignore", over="ignore"):
            return origin, offset, np.sqrt(np.maximum(sums[1] - offset**2, 0.0))

    def _shift_to_origin(self, columns: Indices, origin: Floats, offset: Floats) -> None:
        """Subtract the origin from columns such as timestamps, so that products keep digits."""
        n = self._matrix.shape[0]
        if self.sparse:
            self._matrix = moved = self._matrix.copy()
            columns = columns[np.diff(moved.indptr)[columns] == n]
            for j in columns:
                moved.data[moved.indptr[j] : moved.indptr[j + 1]] -= origin[j]
        else:
            job = f"Centring the {len(columns):,} columns of X that lie far from 0"
            require_memory(8 * n * len(columns), job, "Subtract their means first.")
            values = np.empty((len(columns), n))
            self._read(columns, np.arange(n), origin[columns], np.ones(len(columns)), values)
            self._overlay(columns, values)
        self._centre[columns] = offset[columns]

    def _overlay(self, columns: Indices, values: Floats) -> None:
        """Let the rows of `values` stand in for some columns of X."""
        kept = ~np.isin(self._patched, columns)
        self._patch = np.vstack([self._patch[kept], values]) if kept.any() else values
        self._patched = np.append(self._patched[kept], columns)


def _require_room(rows: int, columns: int) -> None:
    """Refuse a block that can't fit in memory."""
    require_memory(
        BYTES_PER_ENTRY * rows * columns,
        f"Working on {columns:,} columns of {rows:,} rows at once",
        "Use a penalty that sets most coefficients to 0, with a larger lam or min_ratio, or "
        "fewer rows or columns.",
    )


_designs: WeakKeyDictionary[Dataset, dict[tuple[bool, bool], Design]] = WeakKeyDictionary()


def design_of(data: Dataset, intercept: bool, standardize: bool) -> Design:
    """Return the design of some data, which all the models fitted to them share."""
    known = _designs.setdefault(data, {})
    if (intercept, standardize) not in known:
        kind = data.X.design if data.lazy else Design
        known[intercept, standardize] = kind(data, intercept=intercept, standardize=standardize)
    return known[intercept, standardize]
