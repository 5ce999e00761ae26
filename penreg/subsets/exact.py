"""Best subset: decide whether the search can finish, and drive it."""

from __future__ import annotations

from math import comb

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import UnsupportedError
from penreg.subsets.greedy import independent_columns, search_forward
from penreg.subsets.regression import COLLINEAR, Regression, Subsets

# With bounds, this many columns can be searched at every size.
_MOST_BOUNDED_COLUMNS = 64
# Without them, this many subsets can be tried one by one.
_MOST_SUBSETS = 3 * 10**9
# The cross-products of this many columns take 200 MB.
_MOST_COLUMNS = 5000
# Bounds are worth their cost only with few columns, of which few are redundant.
_MOST_INVERTED_COLUMNS = 200
_MOST_REDUNDANT = 8
_WORK_BETWEEN_PAUSES = 20_000_000


def search_exact(regression: Regression, largest: int) -> Subsets:
    """Return the subset of least RSS of each size."""
    columns, most_invertible = regression.varying, 0
    if largest < 2 or len(columns) < 2:
        return search_forward(regression, largest)
    if len(columns) <= _MOST_INVERTED_COLUMNS:
        columns = columns[_distinct(regression.gram(columns))]
        rank = len(independent_columns(regression))
        most_invertible = min(rank + _MOST_REDUNDANT, regression.n - 2)
        largest = min(largest, rank)
    _require_feasible(len(columns), largest, regression.n, len(columns) <= most_invertible)

    start = search_forward(regression, largest)
    if len(start) < 3:
        return start
    least = regression.refit(start)[2]
    best = np.zeros((len(start), len(start)), dtype=np.intp)
    for size, subset in enumerate(start):
        best[size, :size] = subset
    _branch_and_bound(regression, columns, most_invertible, least, best)
    return [best[size, :size].tolist() for size in range(len(start))]


def _distinct(gram: Floats) -> Indices:
    """Return the columns that are not copies of earlier ones, up to scale and shift."""
    return np.flatnonzero(~np.tril(gram**2 > 1 - COLLINEAR, -1).any(axis=1))


def _require_feasible(p: int, largest: int, n: int, bounded: bool) -> None:
    """Refuse a search that can't be expected to finish."""
    # Bounds weaken as the fit on all the columns nears interpolation.
    if bounded and p <= min(_MOST_BOUNDED_COLUMNS, 32 + n // 8):
        return
    limit, subsets = 1, p
    while limit < largest and p <= _MOST_COLUMNS:
        subsets += comb(p, limit + 1)
        if subsets > _MOST_SUBSETS:
            break
        limit += 1
    if limit < largest:
        raise UnsupportedError(
            f"best_subset can't be expected to finish sizes up to {largest} on {p} columns and "
            f"{n} rows: the limit there is size {limit}. Every size takes at most "
            f"{min(_MOST_BOUNDED_COLUMNS, 32 + n // 8)} columns, with more rows than columns and "
            f"few of them collinear. Give size or max_size of at most {limit}, or use forward, "
            "stepwise or the lasso."
        )


def _branch_and_bound(
    regression: Regression, columns: Indices, most_invertible: int, least: Floats, best: Indices
) -> None:
    """Improve each size's subset in `best`, and its loss in `least`, until they are optimal."""
    from penreg.subsets.kernel import explore

    p, depths = len(columns), len(least) - 2
    grams = np.empty((depths, p + 1, p + 1))
    grams[0, 0, 0] = least[0]
    grams[0, 0, 1:] = grams[0, 1:, 0] = regression.correlations[columns]
    grams[0, 1:, 1:] = regression.gram(columns)
    inverses = np.empty(grams.shape if most_invertible else (0, 0, 0))
    inverted, bounds = np.zeros(depths, dtype=bool), np.zeros(depths)
    free, counts = np.tile(np.append(-1, columns), (depths, 1)), np.full(depths, p)
    fixed, costs = np.zeros(len(least), dtype=np.intp), np.empty(p + 1)
    stack = grams, inverses, inverted, bounds, free, counts, fixed, costs
    depth = 0
    while depth >= 0:  # Python sees Ctrl-C between the calls.
        depth = explore(depth, _WORK_BETWEEN_PAUSES, most_invertible, *stack, least, best)
