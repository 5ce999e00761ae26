"""A piecewise-linear loss, with L1 penalties and bounds at 0: a linear program."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Indices
from penreg.problem import Problem
from penreg.solvers.iterates import Iterates
from penreg.solvers.method import MOST_POINTS, Method, Segment
from penreg.solvers.simplex.dual import VertexDual
from penreg.solvers.working_set import WorkingSet

if TYPE_CHECKING:
    from penreg.solvers.simplex.tableau import LinearProgram

# As a share of a typical y: far above round-off, and far below any tolerance.
_JITTER = 1e-10
# Penalties below this share of the loss's slope only choose among the fits of least loss.
_WEAK = 1e-8
# A pivot costs in proportion to the columns, and a restart little, so few may be idle.
_IDLE_SHARE, _IDLE_COLUMNS = 0.5, 30
# Each point of a segment takes several arrays with an entry for each row, so tall data get few.
_SEGMENT_ENTRIES, _LEAST_SEGMENT = 400_000, 8


class Simplex(Method):
    """Pivots to each lambda from the vertex at which it last stopped.

    Columns are scaled to a root mean square of 1, and the intercept is one more, numbered last.
    A row of the data gives the linear program one row for each kink of its loss.
    """

    title = "the native simplex"
    name = "simplex"
    reaches_zero = True
    stride, longest_stride, quota = 0.7, 0.6, 40  # Every idle column slows every pivot.

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        pieces = problem.loss.linear_pieces(problem.y)
        assert pieces is not None
        self._slopes = (np.array([pieces.low, pieces.high]) * problem.weights).reshape(2, -1)
        self._steepest = float(np.abs(self._slopes).max(axis=0).sum())  # No gradient is greater.
        jitter = np.random.default_rng(0).uniform(-_JITTER, _JITTER, pieces.kink.size)
        kinks = (pieces.kink - problem.offset).ravel()
        self._responses = kinks + np.outer([0, problem.eta_unit], jitter)
        self._norms = np.where(problem.design.norms > 0, problem.design.norms, 1.0)
        rates = problem.penalty.shrinkage.weights(1) / self._norms * problem.movable
        self._weak = _WEAK * self._steepest / rates.max() if rates.any() else 0.0
        self._basis = np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp)
        self._columns: Indices | None = None

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        if problem.loss.linear_pieces(problem.y) is None:
            return f"{problem.loss!r} is not piecewise linear"
        edges = np.r_[problem.lower, problem.upper]
        if problem.budgets or problem.general or edges[np.isfinite(edges)].any():
            return "the simplex method takes no constraints other than Bounds at 0"
        for placed in problem.penalties:
            if placed.couplings or placed.shrinkage.curved or placed.shrinkage.groups is not None:
                return "the simplex method takes only L1 penalties"
        return None

    def idle_limit(self, active: int) -> float:
        return (1 + _IDLE_SHARE) * active + _IDLE_COLUMNS

    def longest_segment(self, working: WorkingSet) -> int:
        return min(max(_SEGMENT_ENTRIES // self._slopes.shape[1], _LEAST_SEGMENT), MOST_POINTS)

    def needed(self) -> Indices:
        return self._basis[0][self._basis[0] >= 0]

    def resume(self, earlier: Simplex) -> None:
        self._basis = earlier._basis  # A vertex is one whatever the costs are.

    def trace(
        self, working: WorkingSet, starts: Iterates, segment: Segment
    ) -> tuple[Iterates, int]:
        from penreg.solvers.simplex.band import solve_in_bands  # These load Numba.
        from penreg.solvers.simplex.tableau import Basis

        columns = working.columns
        if self._columns is not columns:
            self._program, self._columns = self._restrict(working), columns
        lams, reached = segment.stops()
        # The way to a smaller lambda leads through the fit of least penalty among the best.
        ordinary = int((lams >= self._weak).sum())
        steps = np.insert(lams, ordinary, self._weak) if ordinary < len(lams) else lams

        places = np.full(len(working.outside) + 1, len(columns))  # The intercept's number is -1.
        places[columns] = np.arange(len(columns))
        found = solve_in_bands(self._program, Basis(places[self._basis[0]], self._basis[1]), steps)
        kept = np.flatnonzero(np.arange(len(steps)) != ordinary)
        self._bases = [found.basis(point) for point in kept.tolist()]
        coefs = found.coefs[kept, : len(columns)] / self._norms[columns]
        coefs = np.clip(coefs, working.lower, working.upper)
        intercepts = found.coefs[kept, len(columns) :].sum(axis=1)
        kinks = self._slopes.shape[1] // len(self.problem.y)
        duals = [VertexDual(found.thetas[point], self._slopes, kinks) for point in kept]
        return Iterates(columns, coefs, intercepts, lams, duals), reached

    def next_starts(self, starts: Iterates, found: Iterates, good: int) -> Iterates:
        """Go on from the vertex of the first point that lacked a column, or else of the last."""
        columns, rows = self._bases[min(good, len(found) - 1)]
        self._basis = np.append(found.columns, -1)[columns], rows
        return super().next_starts(starts, found, good)

    def _restrict(self, working: WorkingSet) -> LinearProgram:
        """Return the linear program on a working set."""
        from penreg.solvers.simplex.tableau import LinearProgram

        problem, norms, size = self.problem, self._norms[working.columns], len(working)
        values = np.ones((size + problem.spec.intercept, self._slopes.shape[1]))
        by_kink = values.reshape(len(values), values.shape[1] // len(problem.y), len(problem.y))
        np.divide(working.block.dense()[:, None], norms[:, None, None], by_kink[:size])
        penalties, sign_costs = np.zeros((2, 2, len(values)))
        penalties[:, :size] = (
            np.array([working.fixed.weights(1), working.penalty.weights(1)]) / norms
        )
        sign_costs[:, :size] = 2 * self._steepest * (np.array([working.lower, working.upper]) == 0)
        return LinearProgram(
            values, self._responses, self._slopes, penalties, sign_costs, problem.eta_unit
        )
