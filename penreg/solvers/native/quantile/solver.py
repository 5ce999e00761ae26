"""The native solver for Absolute and Quantile: both forms, the top of the path, the certificate."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.solvers.base import Solver
from penreg.solvers.certificate import budget_gaps, relative_gaps, require_within_tol
from penreg.solvers.native.quantile.frontier import Frontier
from penreg.solvers.native.quantile.points import Points
from penreg.solvers.optimality import box_multipliers
from penreg.terms.loss import Loss

if TYPE_CHECKING:
    from penreg.solvers.native.quantile.simplex import Simplex


class QuantilePath(Solver):
    """Losses that are linear on either side of r = 0, with L1 penalties and bounds at 0."""

    title = "the native simplex"

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        if not is_pinball(problem.loss):
            return f"{problem.loss!r} is not made of Absolute() and Quantile()"
        edges = np.r_[problem.lower, problem.upper]
        if problem.budgets or problem.general or edges[np.isfinite(edges)].any():
            return "the simplex method takes no constraints other than Bounds at 0"
        for placed in problem.penalties:
            if placed.couplings or placed.shrinkage.curved or placed.shrinkage.groups is not None:
                return "the simplex method takes only L1 penalties"
        return None

    def top(self) -> float:
        return self._summit[0]

    def penalized(self, lams: Floats) -> Solution:
        top, null = self._summit
        resting = np.count_nonzero(lams >= top * (1 - 1e-12))
        pieces = [null] * resting
        if resting < len(lams):
            pieces.append(self._simplex.solve(lams[resting:]))
        return self._certify(Points.join(pieces), lams)

    def constrained(self, budgets: Floats) -> Solution:
        self.count_tightest(budgets)
        lams, points = zip(*map(self._frontier.meet, budgets), strict=True)
        return self._certify(Points.join(list(points)), np.array(lams), budgets)

    @cached_property
    def _simplex(self) -> Simplex:
        from penreg.solvers.native.quantile.simplex import Simplex  # This loads Numba.

        return Simplex(self.problem)

    @cached_property
    def _frontier(self) -> Frontier:
        return Frontier(self.problem, self._simplex)

    @cached_property
    def _summit(self) -> tuple[float, Points]:
        """The top, and the null fit with a dual that holds there.

        With tied residuals that dual is not unique, and the best one has to be searched for.
        """
        simplex = self._simplex
        residuals = np.abs(simplex.summit.residuals(self.problem))
        zeros = np.count_nonzero(residuals <= 1e-9 * self.problem.eta_unit)
        if zeros <= len(simplex.summit.columns) + self.problem.spec.intercept:
            return simplex.ceiling, simplex.summit
        return self._frontier.meet(0.0)

    def _certify(self, points: Points, lams: Floats, budgets: Floats | None = None) -> Solution:
        problem = self.problem
        columns = np.union1d(points.columns, np.flatnonzero(self._simplex.strained[:-1]))
        coefs = np.zeros((len(lams), len(columns)))
        coefs[:, np.searchsorted(columns, points.columns)] = points.coefs
        block = problem.design.take(columns)
        eta = problem.predictor(block, coefs, points.intercepts)
        gaps = relative_gaps(problem, columns, block, lams, coefs, eta, points.thetas)
        if budgets is not None:
            gaps += budget_gaps(problem, lams, budgets, problem.penalty.value(columns, coefs))
        require_within_tol(problem, gaps, lams, "The simplex method")
        return Solution(
            points.columns,
            points.coefs,
            points.intercepts,
            lams,
            problem.mean_loss(eta),
            gaps,
            solver="native (simplex)",
            dual_bound=True,
            multipliers=lambda: self._multipliers(points, lams),
        )

    def _multipliers(self, points: Points, lams: Floats) -> list[tuple[Any, ...]]:
        problem = self.problem
        if not problem.boxes:
            return [()] * len(lams)
        gradients = problem.design.correlate(points.thetas)
        coefs = np.zeros(gradients.shape)
        coefs[:, points.columns] = points.coefs
        by_box = box_multipliers(problem, problem.shrinkage(lams[:, None]), coefs, gradients)
        return list(zip(*by_box.values(), strict=True))


def is_pinball(loss: Loss) -> bool:
    """Tell whether the loss is max(low r, high r), for the slopes in its `score_range`."""
    if not loss.robust or loss.smooth or loss.knots is None or loss.knots.any():
        return False
    # Its pieces are at most quadratic, and one with a bounded slope is linear.
    return bool(loss.score_range[0] < 0 < loss.score_range[1])
