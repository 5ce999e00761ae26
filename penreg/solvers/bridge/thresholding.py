"""Coordinate descent with the exact threshold, for squared loss.

Unlike reweighting, it can bring a coefficient back from zero: its penalized fits are global minima
in each coefficient alone.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.runtime.parallel import stop_if_abandoned
from penreg.solution import Solution
from penreg.solvers.bridge.reweighting import DEEPEST, Reweighting
from penreg.solvers.bridge.tangent import Point
from penreg.solvers.native.engine import LeastSquares
from penreg.solvers.optimality import box_multipliers, mismatch, pressure, pull

_MOST_ROUNDS = 500
_MOST_FOR_NEWTON = 600
_MOST_NEWCOMERS = 50


class Thresholding(Reweighting):
    """Each lambda starts from its neighbours and from lasso fits, and keeps the best."""

    threads = True
    stride = 0.01 ** (1 / 99)  # That of the automatic grid, so that a fit lies on its path.
    breadth = 4

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._curvature = problem.loss.quadratic or 1.0
        self._diagonal = self._curvature * problem.design.norms**2 + 1e-300
        self._unit = np.sqrt(problem.loss_unit)
        self._floor, self._least_barriers = np.inf, np.empty(0)

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        total = problem.shrinkage(1.0)
        plain = total.groups is None and len(set(total.powers) - {1, 2}) == 1
        if not problem.loss.quadratic or problem.budgets or problem.coupled.any() or not plain:
            return super().refusal(problem) or "coordinate descent does not take these terms"
        return super().refusal(problem)

    def penalized(self, lams: Floats) -> Solution:
        # Long leaps land in poor minima, so they are filled in with steps down from the top.
        rungs = self.top() * self.stride ** np.arange(np.log(DEEPEST) // np.log(self.stride))
        edges = np.append(np.inf, lams[lams > 0])
        leaps = np.flatnonzero(edges[1:] < 0.8 * edges[:-1])
        between = [rungs[(rungs < edges[i]) & (rungs > 1.001 * edges[i + 1])] for i in leaps]
        steps = np.sort(np.concatenate([lams, *between]))[::-1].copy()
        points = self._climb(self._follow(steps, None))
        return self._joined([points[i] for i in np.searchsorted(-steps, -lams)])

    @cached_property
    def _top(self) -> float:
        """The least lambda at which no coefficient alone gains by leaving the null fit."""
        from penreg.solvers.native.descent import jump_threshold

        problem, (q,) = self.problem, self._tangents.concave.powers
        null = self._tangents.solve(problem.pinned(), np.zeros(1))[0]
        eta = problem.predictor(problem.design.take(null.columns), null.coef, np.array(0.0))
        pulls = pull(problem, problem.design.correlate(problem.dual(eta)[None])[0])
        pulls = np.maximum(pulls - problem.fixed.shrinkage.weights(1), 0.0)
        on = np.flatnonzero(self._tangents.concave.support & (pulls > 0))
        penalty, fixed = problem.penalty.shrinkage.take(on), problem.fixed.shrinkage.take(on)
        stiffness = self._diagonal[on] + 2 * fixed.weights(2)
        lams = (pulls[on] / jump_threshold(penalty.weights(q), stiffness, q)) ** (2 - q)
        high = float(lams.max(initial=0.0))
        if high > 0 and len(penalty.powers) > 1:  # The convex parts hold it too, so bisect.
            low = high * 1e-30
            for _ in range(50):
                middle = np.sqrt(low) * np.sqrt(high)
                held = (self._barriers(middle, on) >= pulls[on] + fixed.weights(1)).all()
                low, high = (low, middle) if held else (middle, high)
        if (problem.penalty.shrinkage.support & ~self._tangents.concave.support).any():
            high = max(high, super()._top)
        return high * (1 + 1e-9) or problem.balanced_lam

    @cached_property
    def _lasso_top(self) -> float:
        return self._tangents.top(self._tangents.lasso)

    def _barriers(self, lam: float, columns: Indices) -> Floats:
        """Return the pull that each coefficient withstands at zero."""
        from penreg.solvers.native.descent import jump_threshold

        shrinkage, (q,) = self.problem.shrinkage(lam, columns), self._tangents.concave.powers
        stiffness = self._diagonal[columns] + 2 * shrinkage.weights(2)
        return shrinkage.weights(1) + jump_threshold(shrinkage.weights(q), stiffness, q)

    def _follow(self, lams: Floats, last: Point | None) -> list[Point]:
        problem, points = self.problem, []
        # This lasso's threshold falls with the penalty's own, whatever y's units.
        (q,) = self._tangents.concave.powers
        matched = self._lasso_top * (lams / self.top()) ** (1 / (2 - q))
        both = self._tangents.solve(self._tangents.lasso, np.append(lams, matched))
        lassos, alikes = both[: len(lams)], both[len(lams) :]
        known = [point.columns for point in (*both, *([last] if last else []))]
        self._work_on(np.unique(np.concatenate([*known, np.flatnonzero(problem.origin)])))
        for lam, lasso, alike in zip(lams, lassos, alikes, strict=True):
            last = self._best_from(lam, [last or lassos[0], lasso, alike]) if lam > 0 else lasso
            points.append(last)
        return points

    def _climb(self, points: list[Point]) -> list[Point]:
        """Go back up a path, since columns that entered late may have been worth having sooner."""
        self._work_on(np.unique(np.concatenate([point.columns for point in points])))
        points = list(points)
        for place in reversed(range(len(points) - 1)):
            here, below = points[place : place + 2]
            if not np.array_equal(here.columns, below.columns):
                self._aim(here.lam)
                if self._rough(below)[0] < here.objective(here.lam) * (1 - 1e-9):
                    points[place] = self._best_from(here.lam, [below])
        return points

    def _survey(self, budget: float) -> list[Point]:
        down = super()._survey(budget)
        up = [new for new, old in zip(self._climb(down), down, strict=True) if new is not old]
        return sorted([*down, *up], key=lambda point: -point.lam)

    def _work_on(self, columns: Indices) -> None:
        """Lay out some columns, in rising order, for sweeping."""
        from penreg.solvers.native.descent import Sweeper

        problem = self.problem
        self._columns, self._every = columns, np.arange(len(columns))
        self._squares = LeastSquares(
            problem.design.take(columns),
            self._curvature * problem.weights,
            problem.y[None],
            problem.penalty.shrinkage.take(columns),
            problem.fixed.shrinkage.take(columns),
            problem.lower[columns],
            problem.upper[columns],
        )
        self._sweeper, self._units = Sweeper(self._squares), problem.gradient_units[columns]
        self._outside = problem.movable.copy()
        self._outside[columns] = False

    def _aim(self, lam: float) -> None:
        self._shrinkage = self._squares.fixed + self._squares.penalty.times(lam)
        self._sweeper.aim(self._shrinkage, self.problem.y)

    def _spread(self, point: Point) -> Floats:
        coef = np.zeros(len(self._columns))
        coef[np.searchsorted(self._columns, point.columns)] = point.coef
        return coef

    def _best_from(self, lam: float, starts: list[Point]) -> Point:
        """Descend roughly from each start, and exactly from the lowest."""
        self._aim(lam)
        coef = min((self._rough(start) for start in starts), key=lambda found: found[0])[1]
        while True:
            gap = self._converge(coef)
            point, theta = self._point(coef, lam, gap)
            newcomers = self._newcomers(theta, lam)
            if not len(newcomers):
                return point
            self._work_on(np.union1d(self._columns, newcomers))
            self._aim(lam)
            coef = self._spread(point)

    def _rough(self, start: Point) -> tuple[float, Floats]:
        sweeper, coef = self._sweeper, self._spread(start)
        residual = sweeper.residual(coef)
        sweeper.sweep(np.flatnonzero(coef), coef, residual, 3)
        for _ in range(5):
            if sweeper.sweep(self._every, coef, residual)[0] < 1e-3 * self._unit:
                break
            sweeper.sweep(np.flatnonzero(coef), coef, residual, 5)
        return sweeper.objective(coef, residual), coef

    def _converge(self, coef: Floats) -> float:
        """Move in place to a coordinate-wise minimum, and return its optimality residual."""
        from penreg.solvers.bridge import newton

        sweeper, squares, tol = self._sweeper, self._squares, self.problem.spec.tol
        residual = sweeper.residual(coef)
        for _ in range(_MOST_ROUNDS):
            stop_if_abandoned()
            on = np.flatnonzero((coef != 0) & (squares.lower < coef) & (coef < squares.upper))
            if 0 < len(on) <= _MOST_FOR_NEWTON:
                gram = squares.block.take(on).gram(squares.weights)
                loss = newton.Quadratic(gram, coef[on], sweeper.gradient(residual)[on])
                edges, allowed = (
                    (squares.lower[on], squares.upper[on]),
                    0.01 * tol * self._units[on],
                )
                coef[on] = newton.minimize(loss, self._shrinkage.take(on), *edges, allowed)
                residual = sweeper.residual(coef)
            elif len(on):
                for _ in range(3):
                    sweeper.extrapolate(on, sweeper.sweep(on, coef, residual, 8)[1], coef, residual)
            still = sweeper.sweep(self._every, coef, residual)[0] <= tol * self._unit
            if still and (gap := self._residual(coef, sweeper.gradient(residual))) <= tol:
                return gap
            sweeper.sweep(np.flatnonzero(coef), coef, residual, 5)
        raise ConvergenceError("Coordinate descent did not converge. Raise tol.")

    def _residual(self, coef: Floats, gradient: Floats) -> float:
        """Return the largest scaled slope of the objective in a non-zero coefficient."""
        if self.problem.boxes:
            edges = self._squares.lower, self._squares.upper
            gradient = gradient - pressure(self._shrinkage, coef, gradient, *edges)
        slopes = mismatch(self._shrinkage, coef, gradient) * (coef != 0)
        return float(np.abs(slopes / self._units).max(initial=0.0))

    def _newcomers(self, theta: Floats, lam: float) -> Indices:
        """Return columns to add, if any outside would leave zero; with some that soon may."""
        if not self._outside.any():
            return np.empty(0, dtype=np.intp)
        problem = self.problem
        pulls = pull(problem, problem.design.correlate(theta[None])[0]) * self._outside
        # Barriers fall with lambda, so those of a lower one clear nearly every column at once.
        if not self._floor <= lam <= 2 * self._floor:
            self._floor = lam / 1.5
            self._least_barriers = self._barriers(self._floor, np.arange(self._size))
        near = np.flatnonzero(pulls > self._least_barriers)
        loads = pulls[near] / (self._barriers(lam, near) + 1e-300)
        if not (loads > 1).any():
            return near[:0]
        return near[np.argsort(-loads)[: max(_MOST_NEWCOMERS, len(self._columns) // 2)]]

    def _point(self, coef: Floats, lam: float, gap: float) -> tuple[Point, Floats]:
        """Return the fit with these coefficients on the working set, and its theta."""
        problem, squares, on = self.problem, self._squares, np.flatnonzero(coef)
        eta = squares.block.predict(coef)
        loss, theta = float(problem.mean_loss(eta)), problem.dual(eta)
        cost, spent = loss + float(squares.fixed.value(coef)), float(squares.penalty.value(coef))
        name = "native (coordinate descent)"
        point = Point(self._columns[on], coef[on], 0.0, lam, loss, cost, spent, gap, name)
        if problem.boxes:
            gradient = problem.design.correlate(theta[None])[0]
            at = problem.shrinkage(lam), point.dense(self._size), gradient
            point = point._replace(multipliers=tuple(box_multipliers(problem, *at).values()))
        return point, theta

    def _spend(self, start: Point, least: Point, budget: float) -> Point:
        from penreg.solvers.bridge import newton

        problem, tol = self.problem, self.problem.spec.tol
        if start.spent == 0:  # No penalized coefficient can take up the budget.
            return start._replace(lam=0.0)
        if len(start.columns) <= _MOST_FOR_NEWTON:
            order = np.argsort(start.columns)
            self._work_on(start.columns[order])
            squares, coef = self._squares, start.coef[order]
            gradient = squares.block.correlate(problem.dual(squares.block.predict(coef)))
            loss = newton.Quadratic(squares.block.gram(squares.weights), coef, gradient)
            terms = squares.fixed, squares.penalty, budget, 0.1 * tol * self._units
            if found := newton.minimize_on_budget(loss, *terms):
                coef, lam = found
                inside = ((squares.lower <= coef) & (coef <= squares.upper)).all()
                # Only the concave power's infinite slope holds a zero whatever the pull on it.
                loose = problem.movable & ~self._tangents.concave.support
                if inside and lam > 0 and loose[self._columns[coef != 0]].sum() == loose.sum():
                    self._shrinkage = squares.fixed + squares.penalty.times(lam)
                    return self._point(coef, lam, self._residual(coef, -loss.gradient(coef)))[0]
        return super()._spend(start, least, budget)
