"""The degrees of freedom of the lasso and the elastic net, from one Gram matrix for the path."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.data.inverses import MOST_COLUMNS, in_order_of_entry
from penreg.data.triangle import WELL_APART, pivoted_root
from penreg.fitting.leverage import moving_columns, only_l1_and_ridge
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.stacked import StackedProblem

_FAINT = 1e-6  # A smaller ridge, on columns of unit length, would magnify round-off.
_WIDE = 1.5  # With more columns than this for each row, an n x n matrix is quicker.


def plain_freedom(problem: Problem, solution: Solution) -> Floats:
    """Return df without the intercept's, or NaN at each point that needs the general formula."""
    df, loss, rows = np.full(len(solution), np.nan), problem.loss, len(problem.y)
    if isinstance(problem, StackedProblem) or loss.seen_contrasts(problem.y) is not None:
        return df
    if not all(map(only_l1_and_ridge, problem.penalties)):
        return df
    unpenalized = problem.movable & ~problem.shrinkage(1.0).support
    # The solution leaves out a column that is always 0, though it may be free to move.
    some_left_out = unpenalized.sum() > unpenalized[solution.columns].sum()
    moving, ridges = moving_columns(problem, solution)
    moving &= (solution.coefs != 0) | unpenalized[solution.columns]
    used = in_order_of_entry(moving)
    if some_left_out or not 0 < len(used) <= MOST_COLUMNS:
        return df

    # Which points have no ridge, so that df is a rank, and which have a trace on one Gram matrix.
    flat = ~ridges.any(axis=1)
    # Where no column ever enters or leaves, as under ridge, one spectrum is quicker.
    by_trace = bool(loss.quadratic) and not moving[:, used].all()
    ridged = by_trace & ~flat & (moving.sum(axis=1) <= _WIDE * rows)
    if not (flat | ridged).any():
        return df
    columns = solution.columns[used]
    norms = problem.design.norms[columns]
    gram = problem.design.take(columns).gram(problem.weights) / np.outer(norms, norms)
    moving, ridges = moving[:, used], ridges[:, used] / norms**2
    if flat.any():
        df[flat] = _counts_if_independent(gram, moving[flat], rows)
    for point in np.flatnonzero(ridged):
        df[point] = _trace(gram, moving[point], ridges[point] / loss.quadratic)
    return df


def _counts_if_independent(gram: Floats, supports: Mask, rows: int) -> Floats:
    """Return each support's size, or NaN if its columns may be dependent.

    Where the union of some supports is independent, all of them are. Other runs are halved.
    """
    on = np.flatnonzero(supports.any(axis=0))
    if len(on) <= rows and len(pivoted_root(gram[on][:, on], WELL_APART)[0]) == len(on):
        return supports.sum(axis=1).astype(float)
    if (supports == supports[0]).all():
        return np.full(len(supports), np.nan)
    halves = np.array_split(supports, 2)
    return np.concatenate([_counts_if_independent(gram, half, rows) for half in halves])


def _trace(gram: Floats, support: Mask, ridge: Floats) -> float:
    """Return tr[(G + S)⁻¹ G] on a support of k columns, as k - tr[(G + S)⁻¹ S]."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    on = np.flatnonzero(support)
    if len(on) == 0 or ridge[on].min() < _FAINT:
        return np.nan
    total = gram[:, : on[-1] + 1][on].take(on, axis=1)
    total.flat[:: len(on) + 1] += ridge[on]
    root = dpotrf(total.T, lower=True, overwrite_a=True)[0]
    inverse = dtrtri(root, lower=True, overwrite_c=True)[0]
    return len(on) - float(np.einsum("ij,ij->j", inverse, inverse) @ ridge[on])
