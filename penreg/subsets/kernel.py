"""Branch and bound for the subset of least RSS of each size.

A node at depth d has d columns fixed in, and m free ones. It holds two matrices over the free
columns, each with y in row and column 0:

- `gram`, their cross-products once the fixed columns are regressed out. It scores subsets.
- `inverse`, their block of the inverse cross-products of all d + m columns, with the coefficients
  b in row 0. It gives bounds: nothing below the node beats the fit on all d + m columns, and
  leaving out column j costs at least b_j² / inverse_jj more.

Each step takes the free column that costs most to leave out. A child fixes it in, and the node
goes on without it, under the highest bound that one column can give. Both are rank-one updates.
Collinear columns have no inverse, so they are branched on first.

The stack lives in the caller's arrays, so the search can pause for Ctrl-C and go on.
"""

from penreg.arrays import Floats, Indices, Mask
from penreg.runtime.jit import kernel, subkernel
from penreg.subsets.regression import COLLINEAR, RESOLUTION

# An inverse with a larger diagonal is too inexact to prune by.
_LARGEST_INFLATION = 1e7
_ROUND_OFF = 1e-12


@kernel
def explore(
    depth: int,
    work: int,
    most_invertible: int,
    grams: Floats,
    inverses: Floats,
    inverted: Mask,
    bounds: Floats,
    free: Indices,
    counts: Indices,
    fixed: Indices,
    costs: Floats,
    least: Floats,
    best: Indices,
) -> int:
    """Improve `least` and `best` for about `work` operations; return the depth, or -1 when done.

    They must come in right for size 1. A node scores the subsets of size d + 2 and up.
    """
    while depth >= 0 and work > 0:
        gram, columns, m = grams[depth], free[depth], counts[depth]
        work -= m * m + 1
        branch = m
        for j in range(1, m + 1):
            costs[j] = 0.0
        if inverted[depth]:
            inverse = inverses[depth]
            for j in range(1, m + 1):
                costs[j] = inverse[0, j] ** 2 / inverse[j, j]
            for j in range(1, m):
                if costs[j] > costs[branch]:
                    branch = j
        size = _largest_open_size(depth, m, bounds[depth], costs, least)
        if size <= depth + 2:
            if size == depth + 2:
                _score_pairs(depth, m, gram, columns, fixed, costs, least, best)
            depth -= 1
            continue
        if not inverted[depth] and size > depth + 3 and depth + m <= most_invertible:
            work -= m * m * m
            branch = _invert(m, gram, inverses[depth], costs)
            bounds[depth] = max(bounds[depth], inverses[depth, 0, 0])
            if branch == 0:
                inverted[depth] = True
                continue

        _swap(gram, branch, m)
        columns[branch], columns[m] = columns[m], columns[branch]
        counts[depth] = m - 1
        child = depth + 1
        bounds[child], inverted[child] = bounds[depth], inverted[depth]
        if inverted[depth]:
            inverse = inverses[depth]
            _swap(inverse, branch, m)
            for i in range(m):
                for j in range(m):
                    inverses[child, i, j] = inverse[i, j]
            bounds[depth] += costs[branch]
            _eliminate(inverse, m, inverse)
        if gram[m, m] > COLLINEAR:
            fixed[depth], counts[child] = columns[m], m - 1
            for j in range(m):
                free[child, j] = columns[j]
            _eliminate(gram, m, grams[child])
            _score_singles(child, m - 1, grams[child], columns, fixed, least, best)
            depth = child
    return depth


@subkernel
def _largest_open_size(depth: int, m: int, bound: float, costs: Floats, least: Floats) -> int:
    """Return the largest size at which a subset below the node might still be the best, or 0."""
    for size in range(min(depth + m, len(least) - 1), depth + 1, -1):
        slack = least[size] - bound - RESOLUTION
        if slack > 0:
            needed = 0
            for j in range(1, m + 1):
                needed += costs[j] >= slack
            if depth + needed <= size:
                return size
    return 0


@subkernel
def _score_singles(
    depth: int, m: int, gram: Floats, columns: Indices, fixed: Indices, least: Floats, best: Indices
) -> None:
    """Try the fixed columns with each free one."""
    for j in range(1, m + 1):
        if gram[j, j] > COLLINEAR:
            loss = gram[0, 0] - gram[0, j] ** 2 / gram[j, j]
            if loss < least[depth + 1] - RESOLUTION:
                fixed[depth] = columns[j]
                _record(depth + 1, loss, fixed, least, best)


@subkernel
def _score_pairs(
    depth: int,
    m: int,
    gram: Floats,
    columns: Indices,
    fixed: Indices,
    variances: Floats,
    least: Floats,
    best: Indices,
) -> None:
    """Try the fixed columns with each pair of free ones."""
    for i in range(1, m + 1):
        variances[i] = gram[i, i]
        if variances[i] <= COLLINEAR:
            continue
        reciprocal = 1 / variances[i]
        slope = gram[0, i] * reciprocal
        alone = gram[0, 0] - slope * gram[0, i]
        for j in range(1, i):
            variance = variances[j] - gram[i, j] ** 2 * reciprocal
            covariance = gram[0, j] - gram[i, j] * slope
            wanted = alone - least[depth + 2] + RESOLUTION
            if covariance**2 > wanted * variance and variance > COLLINEAR:
                fixed[depth], fixed[depth + 1] = columns[i], columns[j]
                _record(depth + 2, alone - covariance**2 / variance, fixed, least, best)


@subkernel
def _record(size: int, loss: float, fixed: Indices, least: Floats, best: Indices) -> None:
    least[size] = loss
    for i in range(size):
        best[size, i] = fixed[i]


@subkernel
def _swap(matrix: Floats, j: int, last: int) -> None:
    """Exchange two rows, and the same two columns."""
    for i in range(last + 1):
        matrix[j, i], matrix[last, i] = matrix[last, i], matrix[j, i]
    for i in range(last + 1):
        matrix[i, j], matrix[i, last] = matrix[i, last], matrix[i, j]


@subkernel
def _eliminate(matrix: Floats, last: int, out: Floats) -> None:
    """Write the Schur complement of the last diagonal entry."""
    pivot_row = matrix[last]
    reciprocal = 1 / pivot_row[last]
    for i in range(last):
        row, target, multiple = matrix[i], out[i], pivot_row[i] * reciprocal
        for j in range(last):
            target[j] = row[j] - multiple * pivot_row[j]


@subkernel
def _invert(m: int, gram: Floats, out: Floats, pivot_row: Floats) -> int:
    """Sweep the free columns; return 0, or a column that is too nearly collinear for that.

    ``out[0, 0]`` becomes the RSS on all the columns, or 0 where that can't be trusted.
    """
    for i in range(m + 1):
        for j in range(m + 1):
            out[i, j] = gram[i, j]
    collinear = 0
    for k in range(1, m + 1):
        pivot = out[k, k]
        if pivot < _ROUND_OFF:  # Exactly collinear, so it can't lower RSS.
            collinear = k
            continue
        if pivot * _LARGEST_INFLATION < 1:
            out[0, 0] = 0.0
            return k
        for j in range(m + 1):
            pivot_row[j] = out[k, j]
        for i in range(m + 1):
            multiple = pivot_row[i] / pivot
            for j in range(m + 1):
                out[i, j] -= multiple * pivot_row[j]
        for j in range(m + 1):
            out[k, j] = out[j, k] = pivot_row[j] / pivot
        out[k, k] = -1 / pivot
    for i in range(1, m + 1):  # Sweeping leaves the inverse negated.
        for j in range(1, m + 1):
            out[i, j] = -out[i, j]
        if out[i, i] > _LARGEST_INFLATION:
            out[0, 0] = 0.0
            return i
    return collinear
