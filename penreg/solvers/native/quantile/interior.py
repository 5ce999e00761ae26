"""Absolute and Quantile with any convex shrinkage and bounds, by an interior-point method."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.solvers.base import Solver
from penreg.solvers.certificate import relative_gaps
from penreg.solvers.native.quantile.solver import is_pinball
from penreg.solvers.optimality import (
    ROUND_OFF,
    box_multipliers,
    excess,
    is_corner,
    kinks,
    pull,
    top_lam,
)

# The fewest columns that join the non-zero ones in a working set.
_NEWCOMERS = 60
# A look beyond a corner of the frontier spends enough to lower the loss by this share.
_PROBE = 1e-6
# Below this share of `balanced_lam`, a penalty only chooses among the fits of least loss.
_FAINT = 1e-7
# With more multiplications than this in a dense step, sparse data are quicker through CVXPY.
_MOST_PRODUCTS = 1e8


class Point(NamedTuple):
    """All the coefficients, with a dual and its Z'theta."""

    coef: Floats
    intercept: float
    theta: Floats
    gradient: Floats
    lam: float
    gap: float = np.inf

    def with_dual_of(self, other: Point) -> Point:
        """Return these coefficients with another point's dual."""
        return other._replace(coef=self.coef, intercept=self.intercept)


class InteriorPath(Solver):
    """Solves each point afresh, on the columns that the last one suggests."""

    title = "the native interior-point method"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        theta = problem.dual(problem.offset)
        gradient = problem.design.correlate(theta[None])[0]
        self._last = Point(problem.origin, 0.0, theta, gradient, problem.balanced_lam)

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        if not is_pinball(problem.loss):
            return f"{problem.loss!r} is not made of Absolute() and Quantile()"
        if problem.budgets or problem.general or problem.origin.any():
            return "it takes no constraints other than Bounds that allow 0"
        for placed in problem.penalties:
            for coupling in placed.couplings:
                return f"{coupling.term!r} is not a sum of powers and norms of separate groups"
        if problem.fixed.shrinkage.overlaps(problem.penalty.shrinkage):
            return "the groups of the two penalties overlap"
        n, p = problem.design.shape
        if problem.design.sparse and n * p * min(n, p) > _MOST_PRODUCTS:
            return "X is sparse, and too large to treat as dense"
        if problem.has_mixed_groups:
            return "a fixed group has both penalized and unpenalized columns"
        return None

    def top(self) -> float:
        return self._summit.lam

    def penalized(self, lams: Floats) -> Solution:
        return Solution.join([self._as_solution(self._at_lam(lam)) for lam in lams])

    def constrained(self, budgets: Floats) -> Solution:
        return Solution.join([self._as_solution(self._at_budget(budget)) for budget in budgets])

    def _at_lam(self, lam: float) -> Point:
        if lam >= self.top():
            return self._summit._replace(lam=lam)
        return self._solve(lam) if lam > 0 else self._unpenalized

    def _at_budget(self, budget: float) -> Point:
        if budget == 0 or self.top() == 0:
            return self._summit
        if self.top() * budget < _FAINT * self.problem.loss_unit:
            return self._all_but_null(budget)
        try:
            point = self._within(budget)
            faint = point.lam * budget < 1e-4 * self.problem.loss_unit
            if faint or is_corner(self.problem, point.coef, self._eta(point)):
                # Many multipliers are valid there, and the least is that just beyond.
                other = self._checked(point.with_dual_of(self._within(budget * (1 + 1e-5))), budget)
                point = other if other.lam < point.lam and self._passes(other) else point
        except ConvergenceError:  # A budget far beyond need is in the wrong units.
            if slack := self._slack(budget):
                return slack
            raise
        faint = point.lam * budget < 1e-6 * self.problem.loss_unit
        return (self._slack(budget) if faint else None) or point

    def _all_but_null(self, budget: float) -> Point:
        """Follow the path's first piece from the null fit, for a budget too small to resolve."""
        null, step = self._summit, _PROBE * self.problem.loss_unit / self.top()
        end, share = self._within(step), budget / step
        coef = null.coef + share * (end.coef - null.coef)
        intercept = null.intercept + share * (end.intercept - null.intercept)
        point = null._replace(coef=self._trimmed(coef, budget), intercept=intercept)
        return self._certified(point, budget)

    def _within(self, budget: float) -> Point:
        return self._solve(min(self.top(), self.problem.loss_unit / budget), budget)

    def _slack(self, budget: float) -> Point | None:
        """Return the unpenalized fit, if the budget affords it."""
        point = self._unpenalized
        if self.problem.penalty.shrinkage.value(point.coef) > budget * (1 + 1e-7):
            return None
        return self._certified(point._replace(coef=self._trimmed(point.coef, budget)), budget)

    @cached_property
    def _summit(self) -> Point:
        """The null fit, at the least lambda that holds it."""
        problem = self.problem
        if not problem.penalty.support.any():
            return self._solve(0.0)
        null = type(self)(problem.pinned())._solve(0.0)
        null = null._replace(lam=top_lam(problem, null.gradient))
        if null.lam == 0 or _has_full_rank(kinks(problem, null.coef, self._eta(null))[1]):
            return null
        # With tied residuals the dual is not unique, and the best is the limit along the path.
        with suppress(ConvergenceError):
            resting = self._checked(null.with_dual_of(self._unpenalized))
            if resting.gap <= 1e-2 * problem.spec.tol:
                return resting
        if np.isinf(null.lam):
            return null
        beyond = self._solve(null.lam, _PROBE * problem.loss_unit / null.lam)
        lower = null.with_dual_of(beyond)._replace(lam=top_lam(problem, beyond.gradient))
        return self._certified(lower) if lower.lam < null.lam else null

    @cached_property
    def _unpenalized(self) -> Point:
        """The solution at lambda = 0; of several, the one of least penalty."""
        problem = self.problem
        faint = self._solve(_FAINT * problem.balanced_lam)._replace(lam=0.0)
        perfect = self._checked(faint._replace(theta=0 * faint.theta, gradient=0 * faint.gradient))
        if self._passes(perfect):
            return perfect
        plain = type(self)(replace(problem, penalty=problem.penalty.dropped()))._solve(0.0)
        return self._certified(faint.with_dual_of(plain))

    def _solve(self, lam: float, budget: float | None = None) -> Point:
        """Solve on more and more columns. Under a budget, `lam` is a guess at its multiplier."""
        problem, point = self.problem, self._last
        shrinkage = problem.shrinkage(1.0)
        held = shrinkage.weights(1) + shrinkage.group_weights > 0
        working = problem.movable & (~held | (point.coef != 0))
        over = self._excess(point)
        while True:
            outside = problem.movable & ~working
            count = min(outside.sum(), max(_NEWCOMERS, working.sum() // 3))
            if count:
                working |= outside & (over >= np.sort(over[outside])[-count])
            point = self._solve_on(working, lam, budget)
            over = self._excess(point)
            if not (over[problem.movable & ~working] > 0).any():
                break
        point = self._checked(point, budget)
        if not self._passes(point):
            # Snapping moved too much, as it can at a breakpoint: solve again with the zeros held.
            again = self._solve_on(point.coef != 0, lam, budget)
            point = self._certified(again.with_dual_of(point), budget)
        self._last = point
        return point

    def _solve_on(self, working: Mask, lam: float, budget: float | None) -> Point:
        from penreg.solvers.native.quantile.barrier import Barrier  # This loads SciPy.

        problem, coef = self.problem, np.zeros(len(working))
        barrier = Barrier(problem, np.flatnonzero(working), lam, budget)
        coef[working], intercept, theta, lam = barrier.solve()
        coef = coef if budget is None else self._trimmed(coef, budget)
        return Point(coef, intercept, theta, problem.design.correlate(theta[None])[0], float(lam))

    def _trimmed(self, coef: Floats, budget: float) -> Floats:
        """Shrink the coefficients by the hair by which they may overspend a budget."""
        problem, penalty = self.problem, self.problem.penalty.shrinkage
        if (over := penalty.value(coef) - budget) <= 0:
            return coef
        loose = coef * (penalty.support & (problem.lower < coef) & (coef < problem.upper))
        return coef - loose * over / max(penalty.gradient(coef) @ loose, over)

    def _excess(self, point: Point) -> Floats:
        """Return by how much the pull on each column exceeds what holds it at zero."""
        problem = self.problem
        pulls = pull(problem, point.gradient) - ROUND_OFF * problem.gradient_units
        return excess(problem.shrinkage(point.lam), pulls)

    def _checked(self, point: Point, budget: float | None = None) -> Point:
        """Return the point with its gap."""
        problem = self.problem
        columns = np.flatnonzero(problem.movable & ((point.coef != 0) | (self._excess(point) > 0)))
        block, lams = problem.design.take(columns), np.array([point.lam])
        coefs = point.coef[None, columns]
        eta = problem.predictor(block, coefs, np.array([point.intercept]))
        gap = relative_gaps(problem, columns, block, lams, coefs, eta, point.theta[None])[0]
        if budget is not None:
            unspent = budget - problem.penalty.shrinkage.value(point.coef)
            waste = point.lam * abs(unspent) / problem.loss_unit
            gap += waste if unspent >= -1e-9 * budget else np.inf
        return point._replace(gap=float(gap))

    def _passes(self, point: Point) -> bool:
        return point.gap <= self.problem.spec.tol

    def _certified(self, point: Point, budget: float | None = None) -> Point:
        point = self._checked(point, budget)
        if not self._passes(point):
            raise ConvergenceError(
                f"The native interior-point method reached a gap of {point.gap:.1e} at lambda = "
                f"{point.lam:g}, short of tol = {self.problem.spec.tol:g}. Raise tol."
            )
        return point

    def _eta(self, point: Point) -> Floats:
        used = np.flatnonzero(point.coef)
        block = self.problem.design.take(used)
        return self.problem.predictor(block, point.coef[used], np.array(point.intercept))

    def _as_solution(self, point: Point) -> Solution:
        problem, used = self.problem, np.flatnonzero(point.coef)

        def multipliers() -> list[tuple[Any, ...]]:
            shrinkage = problem.shrinkage(point.lam if point.lam < np.inf else 0.0)
            return [tuple(box_multipliers(problem, shrinkage, point.coef, point.gradient).values())]

        return Solution(
            used,
            point.coef[None, used],
            np.array([point.intercept]),
            np.array([point.lam]),
            problem.mean_loss(self._eta(point)[None]),
            np.array([point.gap]),
            solver="native (interior point)",
            dual_bound=True,
            multipliers=multipliers,
        )


def _has_full_rank(matrix: Floats) -> bool:
    """Tell whether the columns are linearly independent."""
    return bool(np.linalg.lstsq(matrix, np.zeros(len(matrix)))[2] == matrix.shape[1])
