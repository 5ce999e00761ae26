"""The design of K responses: Z once for each, with the responses' rows one below another.

Row k n + i is row i of response k. Column j K + k is feature j in response k, and a model with
intercepts has a last feature of ones. So a flat vector of coefficients is their matrix, row by row.
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.cached import cached_property
from penreg.data.block import Block
from penreg.data.checks import is_sparse
from penreg.data.dataset import Dataset
from penreg.data.design import Design
from penreg.data.schema import Schema


def stacked_design(base: Design, count: int, *, intercept: bool) -> tuple[Design, Floats]:
    """Return the design of `count` responses, and how far each feature's mean is from 0 in it.

    Centring would fill a sparse column, so the intercepts take up the mean of those that are.
    """
    if not base.sparse:
        return StackedDesign(base, count, intercept=intercept), np.zeros(len(base.scale))
    from scipy.sparse import csr_array

    block, ones = base.take(np.arange(len(base.scale))), csr_array(np.ones((1, len(base.rows))))
    mostly_full = 2 * np.diff(block.values.indptr) > len(base.rows)
    centred = block.values - csr_array((block.shift * mostly_full)[:, None]) @ ones
    design = StackedDesign(_plain_design(centred, base), count, intercept=intercept)
    return design, block.shift * ~mostly_full


class StackedDesign(Design):
    """I ⊗ Z as an operator, which takes no more memory than Z does."""

    def __init__(self, base: Design, count: int, *, intercept: bool) -> None:
        def for_each_response(values: Floats, of_ones: float) -> Floats:
            return np.repeat(np.append(values, [of_ones] * intercept), count)

        self._base, self.count, self.sparse = base, count, base.sparse
        self.is_operator = not base.sparse  # Sparse features are cheap to spread over the rows.
        self.is_lazy = base.is_lazy
        self.rows = np.arange(count * len(base.rows))
        self.weights = np.tile(base.weights / count, count)
        self.mean, self.scale = for_each_response(base.mean, 0), for_each_response(base.scale, 1)
        self.norms = for_each_response(base.norms, 1) / np.sqrt(count)
        self._factor = np.ones(len(self.scale))

    @property
    def round_off(self) -> Floats:
        of_features = np.append(self._base.round_off, 0.0) / np.sqrt(self.count)
        return self._factor * np.repeat(of_features, self.count)[: len(self.scale)]

    @property
    def disjoint(self) -> bool:
        return len(self.scale) == self.count * len(self._base.scale) and self._base.disjoint

    @property
    def is_even(self) -> bool:
        """Whether each feature is the same column in every response."""
        factors = self._factor.reshape(-1, self.count)
        return bool((factors == factors[:, :1]).all())

    def by_length(self, columns: Indices) -> Indices:
        return columns

    def take(self, columns: Indices, rows: Indices | None = None) -> Block:
        features, places = np.unique(columns // self.count, return_inverse=True)
        of_data = features[features < len(self._base.scale)]
        values = self._base.take(of_data).values
        if len(of_data) < len(features):
            values = _with_ones(values)
        block = StackedBlock(values, places, columns, self._factor[columns], self.count)
        return block if rows is None else Block(block.values[:, rows], block.shift)

    def extend(self, block: Block, columns: Indices) -> Block:
        assert isinstance(block, StackedBlock)
        return self.take(np.append(block.columns, columns))

    def correlate(self, vectors: Floats) -> Floats:
        by_response = vectors.reshape(-1, len(self._base.rows))
        products = self._base.correlate(by_response)
        if products.shape[1] * self.count < len(self.scale):
            products = np.column_stack([products, by_response.sum(axis=1)])
        by_feature = products.reshape(len(vectors), self.count, -1).swapaxes(1, 2)
        return by_feature.reshape(len(vectors), -1) * self._factor

    def replacing(self, columns: Indices, values: Floats) -> Design:
        explicit = _plain_design(self.take(np.arange(len(self.scale))).values, self)
        return explicit.replacing(columns, values)


class StackedBlock(Block):
    """Some `columns` of I ⊗ Z. Each is `factors` times the row of `features` at its place."""

    def __init__(
        self, features: Matrix, places: Indices, columns: Indices, factors: Floats, count: int
    ) -> None:
        self.features, self.places, self.columns = features, places, columns
        self.factors, self.count, self.responses = factors, count, columns % count
        vars(self).update(shift=np.zeros(len(columns)), storage=None)

    @cached_property
    def values(self) -> Matrix:  # type: ignore[override]
        """The columns in compressed sparse rows, for methods that need their entries."""
        from scipy.sparse import csr_array

        return _in_stacked_rows(csr_array(self.own_rows()), self.responses, self.count)

    @property
    def sparse(self) -> bool:
        return is_sparse(self.features)

    def own_rows(self, start: int = 0) -> Matrix:
        """Return each column from `start` on, in the rows of its own response."""
        return self.features[self.places[start:]] * self.factors[start:, None]

    def predict(self, coefs: Floats) -> Floats:
        points = coefs.shape[:-1]
        by_response = np.zeros((*points, self.count, len(self._distinct)))
        by_response[..., self.responses, self.places] = coefs * self.factors
        rows = by_response.reshape(self.count * int(np.prod(points)), -1)
        return self._distinct.predict(rows).reshape(*points, -1)

    def correlate(self, vectors: Floats) -> Floats:
        products = self._distinct.correlate(vectors.reshape(-1, self.features.shape[1]))
        by_response = products.reshape(*vectors.shape[:-1], self.count, len(self._distinct))
        return by_response[..., self.responses, self.places] * self.factors

    def gram(self, weights: Floats, start: int = 0) -> Floats:
        gram = np.zeros((len(self) - start, len(self)))
        for response, own_weights in enumerate(weights.reshape(self.count, -1)):
            own = np.flatnonzero(self.responses == response)
            if (first := int(np.searchsorted(own, start))) < len(own):
                products = self._distinct.take(self.places[own]).gram(own_weights, first)
                gram[np.ix_(own[first:] - start, own)] = products
        return gram * self.factors * self.factors[start:, None]

    def kernel(self) -> Floats:
        return Block(self.values, self.shift).kernel()

    def times(self, factors: Floats) -> Block:
        scaled = self.factors * factors
        return StackedBlock(self.features, self.places, self.columns, scaled, self.count)

    def dense(self) -> Floats:
        dense = np.zeros((len(self), self.count, self.features.shape[1]))
        dense[np.arange(len(self)), self.responses] = Block(self.own_rows(), self.shift).dense()
        return dense.reshape(len(self), self.count * self.features.shape[1])

    def take(self, positions: Indices | slice) -> Block:
        kept = self.places[positions], self.columns[positions], self.factors[positions]
        return StackedBlock(self.features, *kept, self.count)

    @cached_property
    def _distinct(self) -> Block:
        return Block(self.features, np.zeros(self.features.shape[0]))


def _plain_design(values: Matrix, like: Design) -> Design:
    """Return a plain design with these sparse columns, and the weights and units of another."""
    schema, y = Schema(len(like.scale)), np.zeros(len(like.rows))
    data = Dataset(values.T, y, like.weights, None, schema, finite=True)
    design = Design(data, intercept=False, standardize=False)
    design.scale = like.scale
    return design


def _with_ones(values: Matrix) -> Matrix:
    """Append a row of ones."""
    ones = np.ones((1, values.shape[1]))
    if not is_sparse(values):
        return np.vstack([values, ones])
    from scipy.sparse import csr_array, vstack

    return vstack([values, csr_array(ones)], format="csr")


def _in_stacked_rows(values: Matrix, responses: Indices, count: int) -> Matrix:
    """Move each sparse row's entries to the stacked rows of its response."""
    from scipy.sparse import csr_array

    size, n = values.shape
    indices = values.indices + np.repeat(n * responses, np.diff(values.indptr))
    return csr_array((values.data, indices, values.indptr), shape=(size, count * n))
