"""A smooth loss near one eta, as the least-squares problems that engines take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from penreg.arrays import Floats
from penreg.data.block import Block
from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.solvers.method import OutgrownError, Segment
from penreg.solvers.optimality import UNDERFLOW
from penreg.solvers.quadratic.engine import MOST_WHITENED_ROWS, Engine, LeastSquares, Points
from penreg.terms.loss_capabilities import HESSIAN_ROUND_OFF

_LEAST_CURVATURE = 1e-12  # As a share of the largest, so that a working response can divide by it.


class QuadraticModel:
    """The loss's curvature at `eta`, to be paired with each point's own gradient.

    Rows of next to no curvature, such as Huber's outliers, get `damping` times the curvature that
    their gradient would have if it fell to zero within a typical step.
    """

    def __init__(self, problem: Problem, engine: Engine, eta: Floats, damping: float) -> None:
        self._problem, self._engine, self._eta = problem, engine, eta.copy()
        loss, rows = problem.loss, len(eta)
        distance = np.abs(problem.y - eta) + UNDERFLOW if loss.of_residual else problem.eta_unit
        least = damping * np.abs(loss.gradient(problem.y, eta)) / distance
        curvature = np.maximum(loss.curvature(problem.y, eta), least)
        if not np.isfinite(curvature).all():
            raise ConvergenceError(
                "The native solver's steps diverged. Raise lambda, or lower the budget."
            )
        self.weights = problem.weights * np.maximum(
            curvature, _LEAST_CURVATURE * curvature.max() or 1.0
        )
        self._block = Block(np.empty((0, rows)), np.empty(0))
        self._means = np.empty(0)
        self._root: Floats | None = None
        if loss.defines("hessian_product") and not engine.keeps_gram and rows <= MOST_WHITENED_ROWS:
            # With H = R R', the model is plain least squares on the whitened columns R'Z.
            self._root, self._ones = _cholesky(self.hessian_product(np.eye(rows))), np.ones(rows)

    def hessian_product(self, directions: Floats) -> Floats:
        """Return the Hessian in eta times each direction, kept positive despite round-off."""
        problem = self._problem
        products = problem.loss.hessian_product(problem.y, self._eta, directions) * problem.weights
        return products + HESSIAN_ROUND_OFF * self.weights * directions

    def restated(self, squares: LeastSquares) -> tuple[LeastSquares, Floats]:
        """Return the problem with the model's weights and columns, and their means."""
        if len(self._block) != len(squares.block):
            self._adopt(squares.block)
        return replace(squares, block=self._block, weights=self.weights), self._means

    def minimize(
        self,
        squares: LeastSquares,
        x: Floats,
        eta: Floats,
        gradient: Floats,
        segment: Segment,
    ) -> tuple[Floats, int]:
        """Minimize the model at each row of x: coefficients, intercept and lambda.

        A row of `gradient` is Z'theta and Σ theta. Returns the minimizers in the form of x, and
        how many of the segment's targets they meet.
        """
        problem, coefs, intercepts = self._problem, x[:, :-2], x[:, -2]
        squares = self.restated(squares)[0]
        # Centring under the model's weights takes the intercept out.
        gradient, totals = gradient[:, :-1], gradient[:, -1] * self._centred
        intercepts = intercepts + totals / self.weights.sum()
        # An engine that works from gradients needs a response only as a measure of size.
        some = slice(1 if self._engine.keeps_gram else None)
        theta = problem.dual(eta[some])
        if self._root is not None:
            from scipy.linalg import solve_triangular

            whitened = solve_triangular(self._root, theta.T, lower=True, check_finite=False).T
            weights, responses = self._ones, self._block.predict(coefs) + whitened
        else:
            weights, responses = self.weights, eta[some] - problem.offset + theta / self.weights
            responses -= (intercepts[some] + coefs[some] @ self._means)[:, None]
        squares = replace(squares, weights=weights, responses=responses)
        starts = Points(coefs, x[:, -1], 0, gradient - np.outer(totals, self._means))
        new, lams, reached = self._engine.trace(squares, starts, segment)[:3]
        intercepts = (intercepts - (new - coefs) @ self._means) * problem.spec.intercept
        return np.column_stack([new, intercepts, lams]), reached

    @property
    def _centred(self) -> bool:
        return self._problem.spec.intercept or self._problem.loss.centred

    def _adopt(self, block: Block) -> None:
        """Restate the working set's columns for the engine."""
        centred = block.centred(self.weights) if self._centred else block
        self._block, self._means = centred, centred.shift - block.shift
        if self._root is not None:
            self._block = Block(centred.correlate(self._root.T).T.copy(), np.zeros(len(block)))
        elif self._engine.keeps_gram and self._problem.loss.defines("hessian_product"):
            problem = self._problem
            gram = partial(problem.loss.gram, problem.y, self._eta, problem.weights)
            self._block = _ExactHessianBlock(centred, gram)


def _cholesky(hessian: Floats) -> Floats:
    """Return a lower triangular root, with the least curvature added to the diagonal in place."""
    hessian.flat[:: len(hessian) + 1] += _LEAST_CURVATURE * np.abs(hessian).sum(axis=1).max()
    try:
        return np.asarray(np.linalg.cholesky(hessian), dtype=float)
    except np.linalg.LinAlgError:
        raise OutgrownError("the loss's Hessian is singular to working precision") from None


class _ExactHessianBlock(Block):
    """Columns whose Gram matrix is the exact Hessian of a loss that ties rows together."""

    def __init__(self, block: Block, gram: Callable[[Block, int], Floats]) -> None:
        self._block, self._gram = block, gram
        vars(self).update(shift=block.shift, storage=None)

    def predict(self, coefs: Floats) -> Floats:
        return self._block.predict(coefs)

    def correlate(self, vectors: Floats) -> Floats:
        return self._block.correlate(vectors)

    def gram(self, weights: Floats, start: int = 0) -> Floats:
        return self._gram(self._block, start)
