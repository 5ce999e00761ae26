"""Searches that move one column at a time. Each returns a subset of every size that it reaches."""

from __future__ import annotations

from functools import cache

import numpy as np

from penreg.arrays import Floats
from penreg.errors import UnsupportedError
from penreg.subsets.regression import COLLINEAR, RESOLUTION, Regression, Subsets

# Taking a column with a larger variance inflation out of an inverse would lose too many digits.
_LARGEST_INFLATION = 1e4
_MOST_BACKWARD_COLUMNS = 3000
# Scores this close are tied, and the earlier column wins: round-off never picks among duplicates.
_TIED = 1e-11
# Stepwise finds better subsets by dropping from larger ones, so it passes the size that is wanted.
_LOOK_AHEAD = 20


class Selection:
    """Some columns, and every other column's part that is orthogonal to them.

    It is a partial Cholesky factor of Z'Z, so k columns of p take k passes over X and k p numbers.
    """

    def __init__(self, regression: Regression, most: int) -> None:
        self._regression, self._gram_row = regression, cache(regression.gram_row)
        self._factor, self._explained = np.empty((most, regression.p)), np.empty(most)
        self.columns: list[int] = []
        self._keep(0)

    def add(self, column: int) -> None:
        """Bring a column in."""
        size, root = len(self.columns), np.sqrt(self._variances[column])
        earlier = self._factor[:size]
        row = self._factor[size] = (self._gram_row(column) - earlier[:, column] @ earlier) / root
        self._explained[size] = self._covariances[column] / root
        self._variances -= row**2
        self._variances[column] = 0.0
        self._covariances -= self._explained[size] * row
        self.columns.append(column)

    def remove(self, position: int) -> None:
        """Take out ``columns[position]``."""
        later = self.columns[position + 1 :]
        self._keep(position)
        for column in later:
            self.add(column)

    @property
    def loss(self) -> float:
        """RSS as a share of y's variance."""
        explained = self._explained[: len(self.columns)]
        return float(1 - explained @ explained)

    def is_new(self, column: int) -> bool:
        """Tell whether a column is outside the span of those selected."""
        return bool(self._variances[column] > COLLINEAR)

    def best_addition(self) -> int | None:
        """Return the column that lowers RSS most, or None if all are in the span."""
        new = np.flatnonzero(self._variances > COLLINEAR)
        if not len(new):
            return None
        gains = self._covariances[new] ** 2 / self._variances[new]
        return int(new[np.argmax(gains >= gains.max() * (1 - _TIED))])

    def removal_costs(self) -> Floats:
        """Return the rise in `loss` without each selected column: b_j² / (Z'Z)⁻¹_jj."""
        from scipy.linalg.lapack import dtrtri

        size = len(self.columns)
        inverse = dtrtri(np.triu(self._factor[:size, self.columns]))[0]
        return (inverse @ self._explained[:size]) ** 2 / (inverse**2).sum(axis=1)

    def _keep(self, size: int) -> None:
        """Go back to the first `size` columns."""
        del self.columns[size:]
        factor = self._factor[:size]
        self._variances = self._regression.design.norms - (factor**2).sum(axis=0)
        self._variances[self.columns] = 0.0
        self._covariances = self._regression.correlations - self._explained[:size] @ factor


def search_forward(regression: Regression, largest: int) -> Subsets:
    """Add the column that lowers RSS most, again and again."""
    selection = Selection(regression, largest)
    while len(selection.columns) < largest and (column := selection.best_addition()) is not None:
        selection.add(column)
    return [selection.columns[:size] for size in range(len(selection.columns) + 1)]


def search_stepwise(regression: Regression, largest: int) -> Subsets:
    """Search forward, but drop a column whenever that beats the best smaller subset so far."""
    most = min(largest + _LOOK_AHEAD, len(regression.varying), regression.n - 1)
    selection = Selection(regression, most)
    subsets: dict[int, list[int]] = {0: []}
    losses = np.full(most + 1, np.inf)

    def record() -> None:
        size = len(selection.columns)
        if selection.loss < losses[size]:
            subsets[size], losses[size] = selection.columns.copy(), selection.loss

    while len(selection.columns) < most and (column := selection.best_addition()) is not None:
        selection.add(column)
        record()
        while (size := len(selection.columns)) > 2:
            costs = selection.removal_costs()
            loss = selection.loss + costs.min()
            if loss >= losses[size - 1] * (1 - _TIED) - RESOLUTION:
                break
            selection.remove(int(costs.argmin()))
            record()
            losses[size - 1] = min(losses[size - 1], loss)  # Round-off must not start a cycle.
    return list(subsets.values())[: largest + 1]


def search_backward(regression: Regression, largest: int) -> Subsets:
    """From all the columns, drop the one that raises RSS least, again and again."""
    n, p = regression.n, len(regression.varying)
    if p >= n or p > _MOST_BACKWARD_COLUMNS:
        raise UnsupportedError(
            f"backward starts from the fit on all {p} columns, so it takes fewer columns than the "
            f"{n} rows it is fitted on, and at most {_MOST_BACKWARD_COLUMNS}. Use forward, "
            "stepwise or the lasso."
        )
    columns = np.array(independent_columns(regression), dtype=np.intp)
    if not len(columns):
        return [[]]
    gram, correlations = regression.gram(columns), regression.correlations[columns]
    kept, inverse, dropped = np.arange(len(columns)), np.linalg.inv(gram), []
    while len(kept):
        j = np.argmin((inverse @ correlations[kept]) ** 2 / np.diag(inverse))
        dropped.append(int(columns[kept[j]]))
        kept, row, pivot = np.delete(kept, j), np.delete(inverse[j], j), inverse[j, j]
        if pivot > _LARGEST_INFLATION:
            inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        else:
            inverse = np.delete(np.delete(inverse, j, 0), j, 1) - np.outer(row, row / pivot)
    return [dropped[::-1][:size] for size in range(min(largest, len(dropped)) + 1)]


def independent_columns(regression: Regression) -> list[int]:
    """Return the columns that are not combinations of earlier ones."""
    most = min(len(regression.varying), regression.n - 1)
    selection = Selection(regression, most)
    for column in regression.varying.tolist():
        if len(selection.columns) < most and selection.is_new(column):
            selection.add(column)
    return selection.columns
