"""Sweeps and Newton steps, for groups and for large sparse X; see `group_newton_kernel`."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from penreg.arrays import Floats
from penreg.problem import Problem
from penreg.runtime.parallel import stop_if_abandoned
from penreg.runtime.products import symmetric_product
from penreg.solvers.method import OutgrownError, Segment
from penreg.solvers.proximal.shrinkage import ShrinkageProx
from penreg.solvers.quadratic import group_newton_kernel as kernels
from penreg.solvers.quadratic import group_system_kernel as system
from penreg.solvers.quadratic.algebra_kernel import SparseRows
from penreg.solvers.quadratic.engine import (
    LARGEST_DENSE_SYSTEM,
    MOST_WHITENED_ROWS,
    SMALL_SIDE,
    LeastSquares,
    Points,
)
from penreg.solvers.quadratic.pointwise import PointwiseEngine
from penreg.solvers.quadratic.sparse_rows import NO_SPARSE_ROWS, sparse_rows

_LARGEST_GRAM = 4 * LARGEST_DENSE_SYSTEM
# Past this many active columns, in all and for each row, the n x n system is the cheaper.
_FEW_ACTIVE, _ACTIVE_PER_ROW = 128, 1.5
# A factor costs a few conjugate gradient steps, and one more for each so many of its unknowns.
_GRAM_OVERHEAD, _WIDE_OVERHEAD, _UNKNOWNS_PER_STEP = 6, 4, 20
_MOST_STEPS = 100  # With an older factor than that, Ctrl-C would wait too long.
# Woodbury's identity needs some curvature along each group: this, times the relative residual.
_WIDE_DAMPING = 1e-6
_ROUND_OFF = 1e-14  # In the diagonal of B'B.
_LARGE = 2e7  # With this many cells, wide X would be slow to make dense, even if it has few rows.
# At lambda = 0 the gradient must be near round-off, or the certificate solves a dense system.
_FINER_AT_ZERO = 1e-4


class _GroupNewton(PointwiseEngine):
    """What the three forms share.

    `_target` is the image of b = 0 (see `group_system_kernel`), and `_null_loss` is y'Wy.
    """

    name = "group Newton"
    takes_shifts = True
    _most_calls = 400  # Of the kernel, at one lambda.
    _state: system.GroupState
    _target: Floats
    _null_loss: float

    def __init__(self) -> None:
        self._weights: Floats | None = None
        self._factor: Floats = np.empty((0, 0))
        self._size = 0

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        """Tell whether there are groups, and beside them only what has a simple proximal map."""
        shrinkages = problem.penalty.shrinkage, problem.fixed.shrinkage
        grouped = any(h.groups is not None for h in shrinkages)
        plain = all(set(h.powers) <= {1, 2} for h in shrinkages)
        return grouped and plain and ShrinkageProx.exists(shrinkages, problem.lower, problem.upper)

    def trace(self, squares: LeastSquares, starts: Points, segment: Segment) -> Points:
        known = self._size if squares.weights is self._weights else 0
        if known == 0 or known < len(squares.block):
            self._load(squares, known)
        return super().trace(squares, starts, segment)

    def minimize(self, squares: LeastSquares, start: Floats, lam: float, accuracy: float) -> Floats:
        state, coef = self._state, np.clip(start, squares.lower, squares.upper)
        state.terms[: system.LOWER] = self._fixed + lam * self._penalty
        if state.sparse and lam == 0:
            accuracy *= _FINER_AT_ZERO
        for _ in range(self._most_calls):
            stop_if_abandoned()
            limits = accuracy, self._null_loss, self._factor_cost(coef)
            outcome = kernels.minimize(state, self._factor, self._target, coef, *limits)
            if outcome == kernels.SOLVED:
                return coef
            if outcome == kernels.WANTS_FACTOR:
                try:
                    self._renew_factor()
                except np.linalg.LinAlgError:  # Singular to working precision.
                    break
        self._size = 0  # The factor may no longer match the state, so neither is kept.
        raise OutgrownError("Newton's method on the active columns did not converge")

    def _load(self, squares: LeastSquares, known: int) -> None:
        """Take in the columns from `known` on. The factor stays: it need only be near."""
        size, rows = len(squares.block), self._rows(squares, known)
        total, sparse = squares.fixed + squares.penalty, isinstance(rows, SparseRows)
        groups = np.full(size, -1) if total.groups is None else total.groups
        firsts = np.flatnonzero((np.diff(groups, prepend=-1) != 0) | (groups < 0))
        q = float(min(set(total.powers) - {1, 2}, default=1))
        state = system.GroupState(
            rows=np.empty((0, 0)) if isinstance(rows, SparseRows) else rows,
            sparse_rows=rows if isinstance(rows, SparseRows) else NO_SPARSE_ROWS,
            wide=not self.keeps_gram,
            sparse=sparse,
            q=q,
            edges=np.append(firsts, size),
            terms=np.empty((system.TERM_ROWS, size)),
            work=np.zeros((system.WORK_ROWS, size)),
            maps=np.zeros((system.MAPS, 3, size)),
            images=np.zeros(
                (system.IMAGES, size if self.keeps_gram else len(squares.weights) + sparse)
            ),
            places=np.tile(np.arange(size), (system.PLACE_ROWS, 1)),
            counts=np.zeros(system.COUNTS, dtype=np.intp),
        )
        if self._size:  # Keep what the factor was made from.
            for name in ("terms", "work", "maps", "places", "counts"):
                old = getattr(self._state, name)
                getattr(state, name)[..., : old.shape[-1]] = old
        state.terms[system.LOWER : system.DIAGONAL] = squares.lower, squares.upper
        system.measure_groups(state, known)
        self._fixed, self._penalty = (  # The rows L1, RIDGE, POWER and RADIUS of `terms`.
            np.array([h.weights(1), 2 * h.weights(2), (q > 1) * h.weights(q), h.group_weights])
            for h in (squares.fixed, squares.penalty)
        )
        self._state, self._size, self._weights = state, size, squares.weights

    @abstractmethod
    def _rows(self, squares: LeastSquares, known: int) -> Floats | SparseRows:
        """Return the kernel's `rows`, of which those for `known` columns are as they were."""

    @abstractmethod
    def _renew_factor(self) -> None:
        """Factor the Newton system at the present point."""

    @abstractmethod
    def _factor_cost(self, coef: Floats) -> int:
        """Return the cost of a factor in conjugate gradient steps."""


class GramGroupNewton(_GroupNewton):
    """On the Gram matrix, while the active columns are not many more than the rows."""

    keeps_gram = True

    def trace(self, squares: LeastSquares, starts: Points, segment: Segment) -> Points:
        most = max(_ACTIVE_PER_ROW * len(squares.weights), _FEW_ACTIVE)
        crowded = np.count_nonzero(starts.coefs[-1]) > most
        if crowded or len(squares.block) > _LARGEST_GRAM:
            raise OutgrownError("the active groups are too many for a Gram matrix")
        return super().trace(squares, starts, segment)

    def begin(self, squares: LeastSquares, starts: Points, point: int) -> None:
        if point == 0:
            weighted = squares.responses * squares.weights
            self._null_loss = float(weighted[0] @ squares.responses[0]) or 1.0
            if starts.gradients is None:
                self._targets = squares.block.correlate(weighted)
            else:
                self._targets = starts.gradients + starts.coefs @ self._state.rows
        self._target = np.ascontiguousarray(self._targets[point])

    def _rows(self, squares: LeastSquares, known: int) -> Floats:
        gram = np.empty((len(squares.block),) * 2)
        gram[known:] = squares.block.gram(squares.weights, known)
        if known:
            gram[:known, :known], gram[:known, known:] = self._state.rows, gram[known:, :known].T
        return gram

    def _renew_factor(self) -> None:
        hessian = np.empty((self._state.counts[system.ACTIVE_COUNT],) * 2)
        system.lay_out_system(self._state, system.JITTER, hessian)
        self._factor = np.ascontiguousarray(np.linalg.cholesky(hessian).T, float)

    def _factor_cost(self, coef: Floats) -> int:
        return _GRAM_OVERHEAD + min(int(np.count_nonzero(coef)) // _UNKNOWNS_PER_STEP, _MOST_STEPS)


class WideGroupNewton(_GroupNewton):
    """On the columns, with a system that has n unknowns however many of them are active."""

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        n, p = problem.design.shape
        return n < p and n <= 2 * LARGEST_DENSE_SYSTEM and super().suits(problem)

    def begin(self, squares: LeastSquares, starts: Points, point: int) -> None:
        self._target = squares.responses[point] * np.sqrt(squares.weights)
        self._null_loss = float(self._target @ self._target) or 1.0

    def _rows(self, squares: LeastSquares, known: int) -> Floats:
        fresh = squares.block.take(slice(known, None)).dense() * np.sqrt(squares.weights)
        return np.concatenate([self._state.rows, fresh]) if known else np.ascontiguousarray(fresh)

    def _renew_factor(self) -> None:
        state = self._state
        root = np.empty((state.counts[system.ACTIVE_COUNT], state.rows.shape[1]))
        unexplained = np.linalg.norm(state.images[system.IMAGE]) / np.sqrt(self._null_loss)
        system.lay_out_system(state, max(_WIDE_DAMPING * unexplained, system.JITTER), root)
        matrix = symmetric_product(root.T)
        matrix.flat[:: len(matrix) + 1] += 1.0 + _ROUND_OFF * np.diag(matrix)
        self._factor = np.ascontiguousarray(np.linalg.cholesky(matrix).T, float)

    def _factor_cost(self, coef: Floats) -> int:
        return _WIDE_OVERHEAD + len(self._target) // _UNKNOWNS_PER_STEP


class SparseNewton(_GroupNewton):
    """On sparse columns, with no factor, and so in no more memory than they take.

    It also takes penalties without groups, with one power above 1 beside L1 and ridge.
    """

    name = "sparse Newton"
    _most_calls = 300  # Each has `_MOST_STEPS`. Any more, and a dense system is quicker.

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        n, p = problem.design.shape
        large = min(n, p) > SMALL_SIDE or (p > n and n * p > _LARGE)
        if not (large and problem.design.sparse):
            return False
        total = problem.shrinkage(1.0)
        # `QuadraticModel` whitens the columns for such a loss, which makes them dense.
        whitened = problem.loss.defines("hessian_product") and n <= MOST_WHITENED_ROWS
        if total.groups is not None:
            return not whitened and super().suits(problem)
        if not total.powers:  # Least squares on a Gram matrix is exact.
            return p > 2 * LARGEST_DENSE_SYSTEM
        separable = len(set(total.powers) - {1, 2}) <= 1
        return separable and not (whitened and 1 in total.powers)

    def begin(self, squares: LeastSquares, starts: Points, point: int) -> None:
        self._target = np.append(squares.responses[point] * np.sqrt(squares.weights), 0.0)
        self._null_loss = float(self._target @ self._target) or 1.0

    def _rows(self, squares: LeastSquares, known: int) -> SparseRows:
        return sparse_rows(squares.block, squares.weights)

    def _renew_factor(self) -> None:
        self._state.counts[system.EXTRA_STEPS] = 0  # There is no factor, so just go on.

    def _factor_cost(self, coef: Floats) -> int:
        return _MOST_STEPS
