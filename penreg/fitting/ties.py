"""The equalities among coefficients at which a fused or a sorted L1 penalty has a kink."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.problem import Problem
from penreg.terms.context import Context
from penreg.terms.differences import GeneralizedL1
from penreg.terms.penalty import Penalty
from penreg.terms.slope import SLOPE

_FUSED = 1e-7  # A difference below this share of the largest coefficient is fused.


def fused_rows(problem: Problem, coef: Floats, lam: float, columns: Indices) -> Matrix | None:
    """Return, on some columns, the rows of a matrix D for which the penalties hold D b at 0."""
    couplings = problem.fixed.couplings + (problem.penalty.couplings if lam > 0 else ())
    if not couplings:
        return None
    from scipy.sparse import diags_array, eye_array, vstack

    identity, rows = eye_array(len(coef), format="csr"), []
    for coupling in couplings:
        D = _ties(coupling.term, coupling.view * coef[coupling.columns])
        rows.append(D @ diags_array(coupling.view) @ identity[coupling.columns])
    stacked = vstack(rows, format="csr")[:, columns]
    stacked.eliminate_zeros()
    stacked = stacked[np.diff(stacked.indptr) > 0]
    return stacked.sorted_indices() if stacked.shape[0] else None


def keeping_ties(fused: Matrix) -> Floats:
    """Return an orthonormal basis of the moves that keep D b at 0."""
    from scipy.linalg import null_space

    D = fused.toarray()
    return null_space(D / np.abs(D).max(axis=1, keepdims=True))


def _ties(term: Penalty, beta: Floats) -> Matrix:
    """Return the rows of a D with D beta = 0, for the differences that the term has fused."""
    if isinstance(term, SLOPE):
        D = _neighbours_in_magnitude(beta)
    else:
        assert isinstance(term, GeneralizedL1)
        D = Context.unnamed(len(beta)).align(term.D, "GeneralizedL1's D")
    return D[np.abs(D @ beta) <= _FUSED * np.abs(beta).max() * abs(D).sum(axis=1)]


def _neighbours_in_magnitude(beta: Floats) -> Matrix:
    """Return the D for which D beta is the differences of the sorted non-zero magnitudes."""
    from scipy.sparse import diags_array

    order = np.argsort(np.abs(beta), kind="stable")
    magnitudes = diags_array(np.sign(beta), format="csr")[order[beta[order] != 0]]
    return magnitudes[1:] - magnitudes[:-1]
