"""The degrees of freedom of a penalized fit: how closely it follows y."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.errors import UnsupportedError
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.terms.context import Context
from penreg.terms.differences import GeneralizedL1
from penreg.terms.shrinkage import Shrinkage

# A pivot below this share of the trace is round-off.
_SINGULAR = 1e-12
# A difference below this share of the largest coefficient is fused.
_FUSED = 1e-7


class Freedom:
    """df = tr[(H + S)⁺ H], over the directions in which a fit is free to move.

    H is the mean loss's Hessian and S the penalty's. Zeros, active bounds and fused differences
    each take a direction away. Where S = 0, as for the lasso, df is the rank of what is left.
    """

    def __init__(self, problem: Problem, solution: Solution) -> None:
        self._problem, self._solution = problem, solution
        self._shrunk = problem.shrinkage(1.0).support
        self._ranks: dict[bytes, int] = {}
        self._spectrum: tuple[Indices, Floats, Floats, Floats] | None = None

    def along(self) -> Floats:
        """Return the degrees of freedom at each point, with the intercept's."""
        problem, solution = self._problem, self._solution
        df = np.empty(len(solution))
        block = problem.design.take(solution.columns)
        etas = problem.predictor(block, solution.coefs, solution.intercepts)
        for point, lam in enumerate(solution.lams):
            coef = np.zeros(len(problem.lower))
            coef[solution.columns] = solution.coefs[point]
            df[point] = self._at(coef, float(lam), etas[point])
        return df

    def _at(self, coef: Floats, lam: float, eta: Floats) -> float:
        problem = self._problem
        free = problem.movable & (problem.lower < coef) & (coef < problem.upper)
        if np.isinf(lam):
            free, lam = free & ~problem.penalty.shrinkage.support, 0.0
        columns = np.flatnonzero(free & ((coef != 0) | ~self._shrunk))
        if len(columns) == 0:
            return problem.spec.intercept
        shrinkage, fused = problem.shrinkage(lam, columns), self._fused_rows(coef, lam, columns)
        coef = np.where(coef[columns] == 0, 1.0, coef[columns])  # No penalty sees these zeros.
        if not _bends(shrinkage):
            return problem.spec.intercept + self._rank(columns, fused)
        # A spectrum pays where there are many columns, or where they stay the same along the path.
        spectral = len(columns) > len(eta) or not shrinkage.weights(1).any()
        if fused is None and shrinkage.groups is None and spectral:
            return self._separable(columns, shrinkage, coef, eta)
        directions, bend = self._rows(columns), shrinkage.hessian(coef)
        if fused is not None:
            basis = _null_space(fused)
            directions, bend = basis.T @ directions, basis.T @ bend @ basis
        return self._trace(directions, bend, eta)

    def _fused_rows(self, coef: Floats, lam: float, columns: Indices) -> Matrix | None:
        """Return, on some columns, the rows of every D for which D b = 0."""
        problem, rows = self._problem, []
        for coupling in problem.fixed.couplings + problem.penalty.couplings * (lam > 0):
            import scipy.sparse

            assert isinstance(coupling.term, GeneralizedL1)
            seen = coupling.view * coef[coupling.columns]
            D = Context.unnamed(len(seen)).align(coupling.term.D, "GeneralizedL1's D")
            fused = np.abs(D @ seen) <= _FUSED * np.abs(seen).max() * abs(D).sum(axis=1)
            spread = scipy.sparse.eye_array(len(coef), format="csr")[coupling.columns]
            rows.append(D[fused] @ scipy.sparse.diags_array(coupling.view) @ spread)
        if not rows:
            return None
        stacked = scipy.sparse.vstack(rows, format="csr")[:, columns]
        stacked.eliminate_zeros()
        stacked = stacked[np.diff(stacked.indptr) > 0]
        return stacked.sorted_indices() if stacked.shape[0] else None

    def _rank(self, columns: Indices, fused: Matrix | None) -> int:
        """Return the rank of some columns, on the null space of the fused rows."""
        if fused is None:
            if self._independent:
                return len(columns)
            if (key := columns.tobytes()) not in self._ranks:
                self._ranks[key] = self._rank_of(self._unit_rows(columns))
            return self._ranks[key]
        count = fused.shape[0]
        # Rows that start in different columns, as differences do, are independent.
        if self._independent and len(np.unique(fused.indices[fused.indptr[:-1]])) == count:
            return len(columns) - count
        norms = self._problem.design.norms[columns]
        basis = _null_space(fused / np.where(norms > 0, norms, 1.0))
        return self._rank_of(basis.T @ self._unit_rows(columns))

    @cached_property
    def _independent(self) -> bool:
        """Whether all the columns of the path are independent, and so any of them are."""
        problem = self._problem
        unshrunk = np.flatnonzero(problem.movable & ~self._shrunk)
        used = np.union1d(self._solution.columns, unshrunk)
        return len(used) <= len(problem.y) and self._rank_of(self._unit_rows(used)) == len(used)

    def _rank_of(self, rows: Floats) -> int:
        return len(_pivoted_root(_smaller_gram(rows * np.sqrt(self._problem.weights)))[0])

    def _separable(
        self, columns: Indices, shrinkage: Shrinkage, coef: Floats, eta: Floats
    ) -> float:
        """Return the trace for a diagonal S, from matrices no larger than n x n."""
        problem, bend = self._problem, np.zeros(len(coef))
        for q, weights in shrinkage.curved.items():
            bend += q * (q - 1) * weights * np.abs(coef) ** (q - 2)
        bent, most = bend > 0, bend.max()
        directions, values = self._whitened(columns[bent], bend[bent] / most)
        if problem.loss.quadratic and bent.all():
            values = problem.loss.quadratic * values
            return problem.spec.intercept + float((values / (values + most)).sum())
        diagonal = np.r_[np.full(len(directions), most), bend[~bent]]
        directions = np.vstack([directions, self._rows(columns[~bent])])
        return self._trace(directions, np.diag(diagonal), eta)

    def _whitened(self, columns: Indices, bend: Floats) -> tuple[Floats, Floats]:
        """Return at most n rows R with R'R = Z S⁻¹ Z', and the eigenvalues of R W R'.

        The last answer is kept, since it serves all of a ridge path.
        """
        known = self._spectrum
        if not (
            known and np.array_equal(known[0], columns) and np.allclose(known[1], bend, 1e-12, 0)
        ):
            root = np.sqrt(self._problem.weights)
            rows = self._rows(columns) / np.sqrt(bend)[:, None] * root
            values, vectors = np.linalg.eigh(_smaller_gram(rows))
            values = np.where(values > 1e-15 * values[-1], values, 0.0)
            if len(rows) > len(root):
                rows = (vectors * np.sqrt(values)).T
            known = self._spectrum = columns, bend, rows / root, values
        return known[2], known[3]

    def _trace(self, directions: Floats, bend: Floats, eta: Floats) -> float:
        from scipy.linalg.lapack import dpotri

        problem = self._problem
        if problem.spec.intercept:
            directions, bend = np.vstack([directions, np.ones(len(eta))]), np.pad(bend, (0, 1))
        hessian = problem.loss.hessian(problem.y, eta, problem.weights, directions)
        total = hessian + bend
        size = np.sqrt(np.where(total.diagonal() > 0, total.diagonal(), 1.0))
        units = np.outer(size, size)
        # H vanishes wherever H + S does, so the inverse on any independent directions serves.
        kept, root = _pivoted_root(total / units)
        if len(kept) == 0:
            return 0.0
        products = np.triu(dpotri(root)[0]) * (hessian / units)[np.ix_(kept, kept)]
        return float(2 * products.sum() - products.trace())

    def _rows(self, columns: Indices) -> Floats:
        return self._problem.design.take(columns).dense()

    def _unit_rows(self, columns: Indices) -> Floats:
        norms = self._problem.design.norms[columns]
        return self._rows(columns) / np.where(norms > 0, norms, 1.0)[:, None]


def require_freedom(problem: Problem) -> None:
    """Refuse a model whose degrees of freedom are not defined."""
    if reason := _refusal(problem):
        raise UnsupportedError(
            f"Degrees of freedom are not defined for {reason}. Use cv to choose lambda."
        )


def _refusal(problem: Problem) -> str | None:
    """Name what leaves a model without degrees of freedom, if anything does."""
    if problem.general or problem.budgets:
        return "constraints other than Bounds"
    for placed in problem.penalties:
        for coupling in placed.couplings:
            if not isinstance(coupling.term, GeneralizedL1):
                return repr(coupling.term)
        if not placed.shrinkage.convex:
            return "Lq with q < 1"
        if _bends(placed.shrinkage) and not problem.loss.smooth:
            return f"{problem.loss!r} with a curved penalty, such as L2() or GroupL1"
    return None


def _bends(shrinkage: Shrinkage) -> bool:
    """Tell whether a penalty has any curvature away from its kinks."""
    return any(weights.any() for weights in (*shrinkage.curved.values(), shrinkage.group_weights))


def _pivoted_root(gram: Floats) -> tuple[Indices, Floats]:
    """Return a largest set of independent rows of a Gram matrix, and their Cholesky factor."""
    from scipy.linalg.lapack import dpstrf

    if gram.diagonal().max(initial=0.0) <= _SINGULAR:
        return np.empty(0, np.intp), gram[:0, :0]
    root, order, rank, _ = dpstrf(gram, tol=_SINGULAR * max(gram.trace(), 1.0))
    return order[:rank] - 1, root[:rank, :rank]


def _smaller_gram(rows: Floats) -> Floats:
    return rows.T @ rows if len(rows) > rows.shape[1] else rows @ rows.T


def _null_space(rows: Matrix) -> Floats:
    from scipy.linalg import null_space

    dense = rows.toarray()
    return null_space(dense / np.abs(dense).max(axis=1, keepdims=True))
