"""The degrees of freedom of a penalized fit: how closely it follows y."""

from __future__ import annotations

from contextlib import nullcontext

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.block import Block
from penreg.data.memory import require_memory
from penreg.errors import UnsupportedError
from penreg.fitting.matrix_freedom import (
    class_shifts,
    nuclear_freedom,
    nuclear_responses,
    nuclear_term,
    row_norms_freedom,
    stands_alone,
)
from penreg.fitting.plain_freedom import plain_freedom
from penreg.fitting.ranks import Ranks, independent_root, smaller_gram
from penreg.fitting.ties import fused_rows, keeping_ties
from penreg.problem import Problem
from penreg.runtime.threads import own_threads
from penreg.solution import Solution
from penreg.solvers.rotation import RowSpace
from penreg.stacked import StackedProblem
from penreg.terms.differences import GeneralizedL1
from penreg.terms.matrix import SingularValues, fixed_rank
from penreg.terms.placed import Coupling
from penreg.terms.shrinkage import Shrinkage
from penreg.terms.slope import SLOPE

# Curvatures that differ by this share differ by round-off.
_SAME = 1e-12
# An eigenvalue below this share of the largest is round-off.
_ZERO_EIGENVALUE = 1e-15
# Where a loss needs sparse columns in dense form, it gets this many entries at a time.
_ENTRIES_AT_ONCE = 1 << 18
# A trace or a rank holds about this many square matrices at once.
_SQUARES_HELD = 5
# On factorizations this small, BLAS's threads spend longer waiting than working.
_FEW_COLUMNS = 500


class Freedom:
    """df = tr[(H + S)⁺ H], over the directions in which a fit is free to move.

    H is the mean loss's Hessian and S the penalty's. Zeros, active bounds and fused differences
    each take a direction away. Where S = 0, as for the lasso, df is the rank of what is left.
    For SLOPE that is the number of distinct non-zero magnitudes (Minami 2020).
    A concave penalty counts as the lasso does (Zhang, Li and Tsai 2010).
    Sparse columns enter only through their cross-products, and so stay sparse.
    """

    def __init__(self, problem: Problem, solution: Solution) -> None:
        if space := RowSpace.of(problem):  # The fits are the same, and the matrices smaller.
            problem, solution = space.problem, space.reduced(solution)
        self._problem, self._solution = problem, solution
        self._shrunk = problem.shrinkage(1.0).support.copy()
        for coupling in problem.fixed.couplings + problem.penalty.couplings:
            self._shrunk[coupling.columns] |= isinstance(coupling.term, SLOPE)
        unshrunk = np.flatnonzero(problem.movable & ~self._shrunk)
        self._used = np.union1d(solution.columns, unshrunk)  # Free to move at some point.
        self._ranks = Ranks(problem, self._used)
        self._nuclear_responses = nuclear_responses(problem)
        self._spectrum: tuple[Indices, Floats, Floats, Floats] | None = None

    def along(self) -> Floats:
        """Return the degrees of freedom at each point, with the intercept's."""
        problem, solution = self._problem, self._solution
        self._require_memory()
        with own_threads():
            df = problem.spec.intercept + plain_freedom(problem, solution)
        if not np.isnan(df).any():
            return df
        # Centring takes out the intercepts of stacked least squares, which are then held.
        held = (~problem.movable[problem.stated_size :]).sum()
        block = problem.design.take(solution.columns)
        for point in np.flatnonzero(np.isnan(df)).tolist():
            coef = problem.all_coefs(solution, point)
            intercept = np.array(solution.intercepts[point])
            eta = problem.predictor(block, solution.coefs[point], intercept)
            with own_threads() if np.count_nonzero(coef) <= _FEW_COLUMNS else nullcontext():
                df[point] = held + self._at(coef, float(solution.lams[point]), eta)
        return df

    def _require_memory(self) -> None:
        columns = len(self._used)
        side = min(columns, len(self._problem.y))
        if count := self._nuclear_responses:  # A system has a row for each feature, or each pair.
            side = max(columns // count, min(count**2, columns) // 2)
        job = f"Counting the degrees of freedom of {columns:,} columns"
        require_memory(8 * _SQUARES_HELD * side**2, job, "Use cv, or a larger min_ratio.")

    def _at(self, coef: Floats, lam: float, eta: Floats) -> float:
        """Return df at one fit, by the cheapest formula that holds there."""
        problem = self._problem
        free = problem.movable & (problem.lower < coef) & (coef < problem.upper)
        if np.isinf(lam):
            free, lam = free & ~problem.penalty.shrinkage.support, 0.0
        columns = np.flatnonzero(free & ((coef != 0) | ~self._shrunk))
        if len(columns) == 0:
            return problem.spec.intercept
        if nuclear := nuclear_term(problem, lam):
            return self._at_fixed_rank(*nuclear, coef, lam, columns, eta)
        shrinkage, fused = problem.shrinkage(lam, columns), fused_rows(problem, coef, lam, columns)
        coef = np.where(coef[columns] == 0, 1.0, coef[columns])  # No penalty sees these zeros.
        if not _is_curved(shrinkage):
            rank = self._ranks.of(columns, fused) - class_shifts(problem, columns)
            return problem.spec.intercept + rank
        if fused is None and isinstance(problem, StackedProblem):
            df = row_norms_freedom(problem, columns, shrinkage, coef)
            if df is not None:
                return df
        # A spectrum pays where there are many columns, or where they stay the same along the path.
        spectral = len(columns) > len(eta) or not shrinkage.weights(1).any()
        if fused is None and shrinkage.groups is None and spectral:
            return self._separable(columns, shrinkage, coef, eta)
        hessian = self._hessian(problem.design.take(columns), eta)
        curvature = shrinkage.hessian(coef)
        if fused is not None:
            from scipy.linalg import block_diag

            basis = keeping_ties(fused)
            with_intercept = block_diag(basis, np.eye(int(problem.spec.intercept)))
            hessian = with_intercept.T @ hessian @ with_intercept
            curvature = basis.T @ curvature @ basis
        return _trace(hessian, curvature)

    def _at_fixed_rank(
        self,
        nuclear: Coupling,
        weight: float,
        coef: Floats,
        lam: float,
        columns: Indices,
        eta: Floats,
    ) -> float:
        """Return the trace over the moves that keep the rank, and those of the other columns."""
        problem, block = self._problem, self._problem.design.take(columns)
        shrinkage, on = problem.shrinkage(lam, columns), np.isin(columns, nuclear.columns)
        view = nuclear.view[np.isin(nuclear.columns, columns)]
        gradient = block.correlate(problem.dual(eta)) - shrinkage.gradient(coef[columns])
        shape = -1, getattr(nuclear.term, "responses", 1)
        matrix = (view * coef[columns[on]]).reshape(shape)
        subgradient = (gradient[on] / (weight * view)).reshape(shape)
        count = self._nuclear_responses
        if count and on.any() and np.isin(np.bincount(columns // count), (0, count)).all():
            # Each feature moves for all the responses, so one response's columns stand for all.
            order = np.argsort(~on, kind="stable")[::count]  # Those under the norm come first.
            units = np.r_[view, np.ones((~on).sum())][::count]
            features = block.take(order).times(1 / units)
            gram = features.gram(problem.weights * (problem.loss.quadratic or 1))
            ridge = 2 * shrinkage.weights(2)[order] / units**2
            return nuclear_freedom(gram, ridge, matrix, subgradient, weight)
        moves, curvatures = fixed_rank(matrix, subgradient)
        basis = np.vstack([np.zeros((len(moves), len(columns))), np.eye(len(columns))[~on]])
        basis[: len(moves), on] = moves / view
        curvature = basis @ shrinkage.hessian(np.where(coef == 0, 1.0, coef)[columns]) @ basis.T
        curvature[np.diag_indices(len(moves))] += weight * curvatures
        return _trace(basis @ self._hessian(block, eta) @ basis.T, curvature)

    def _separable(
        self, columns: Indices, shrinkage: Shrinkage, coef: Floats, eta: Floats
    ) -> float:
        """Return the trace for a diagonal S, from matrices no larger than n x n."""
        problem, curvature = self._problem, np.zeros(len(coef))
        for q, weights in shrinkage.curved.items():
            curvature += q * (q - 1) * weights * np.abs(coef) ** (q - 2)
        curved, most = curvature > 0, curvature.max()
        if problem.loss.quadratic and curved.all():
            values = problem.loss.quadratic * self._eigen(columns, curvature / most)[0]
            return problem.spec.intercept + float((values / (values + most)).sum())
        if curved.sum() <= len(eta):
            return _trace(self._hessian(problem.design.take(columns), eta), np.diag(curvature))
        # These n directions R have R'R = Z S⁻¹ Z', and so stand for all the curved columns.
        values, vectors = self._eigen(columns[curved], curvature[curved] / most)
        whitened = (vectors * np.sqrt(values)).T / np.sqrt(problem.weights)
        directions = np.vstack([whitened, problem.design.take(columns[~curved]).dense()])
        hessian = self._hessian(Block(directions, np.zeros(len(directions))), eta)
        return _trace(hessian, np.diag(np.r_[np.full(len(whitened), most), curvature[~curved]]))

    def _eigen(self, columns: Indices, curvature: Floats) -> tuple[Floats, Floats]:
        """Return the eigenvalues and eigenvectors of the smaller Gram matrix of Z / √S.

        The last answer is kept, since it serves all of a ridge path.
        """
        if self._spectrum is not None:
            last_columns, last_curvature, values, vectors = self._spectrum
            same_columns = np.array_equal(last_columns, columns)
            if same_columns and np.allclose(last_curvature, curvature, rtol=_SAME, atol=0):
                return values, vectors
        block = self._problem.design.take(columns).times(1 / np.sqrt(curvature))
        values, vectors = np.linalg.eigh(smaller_gram(block, self._problem.weights))
        values = np.where(values > _ZERO_EIGENVALUE * values[-1], values, 0.0)
        self._spectrum = columns, curvature, values, vectors
        return values, vectors

    def _hessian(self, block: Block, eta: Floats) -> Floats:
        """Return the mean loss's Hessian in the block's coefficients, and last the intercept."""
        problem = self._problem
        loss, y, weights = problem.loss, problem.y, problem.weights
        if isinstance(problem, StackedProblem):
            return loss.gram(y, eta, weights, block)
        if not block.sparse:
            ones = np.ones((int(problem.spec.intercept), len(eta)))
            return loss.hessian(y, eta, weights, np.vstack([block.dense(), ones]))
        rows_are_tied = any(part.defines("hessian_product") for _, part in loss.parts)
        if rows_are_tied:
            step = max(_ENTRIES_AT_ONCE // len(eta), 1)
            slabs = (block.take(slice(j, j + step)).dense() for j in range(0, len(block), step))
            hessian = np.vstack(
                [block.correlate(loss.hessian_product(y, eta, z) * weights) for z in slabs]
            )
        else:
            hessian = block.gram(loss.curvature(y, eta) * weights)
        if not problem.spec.intercept:
            return hessian
        constant = loss.hessian_product(y, eta, np.ones((1, len(eta)))) * weights
        cross = block.correlate(constant)
        return np.block([[hessian, cross.T], [cross, constant.sum(keepdims=True)]])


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
            if isinstance(coupling.term, SingularValues):
                if not stands_alone(problem, coupling):
                    return "Nuclear() with kinks in the loss, or other terms than L2() beside it"
            elif not isinstance(coupling.term, GeneralizedL1 | SLOPE):
                return repr(coupling.term)
        if placed.power:
            return "Lq with q < 1"
        if _is_curved(placed.shrinkage) and not problem.loss.smooth:
            return f"{problem.stated_loss!r} with a curved penalty, such as L2() or GroupL1"
    return None


def _is_curved(shrinkage: Shrinkage) -> bool:
    """Tell whether a penalty has any curvature away from its kinks."""
    return any(weights.any() for weights in (*shrinkage.curved.values(), shrinkage.group_weights))


def _trace(hessian: Floats, curvature: Floats) -> float:
    """Return tr[(H + S)⁺ H]. S is 0 for the intercept, which only H may have."""
    from scipy.linalg.lapack import dpotri

    total = hessian + np.pad(curvature, (0, len(hessian) - len(curvature)))
    size = np.sqrt(np.where(total.diagonal() > 0, total.diagonal(), 1.0))
    units = np.outer(size, size)
    # H vanishes wherever H + S does, so the inverse on any independent directions serves.
    kept, root = independent_root(total / units)
    if len(kept) == 0:
        return 0.0
    products = np.triu(dpotri(root)[0]) * (hessian / units)[np.ix_(kept, kept)]
    return float(2 * products.sum() - products.trace())
