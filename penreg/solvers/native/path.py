"""The native solver for smooth losses: the top of the path, the walk down it, the certificate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.block import Block
from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.runtime.threads import CACHED_ENTRIES, in_slices
from penreg.solution import Solution
from penreg.solvers.base import Solver
from penreg.solvers.certificate import budget_gaps, relative_gaps, require_within_tol
from penreg.solvers.native.conjugate import ConjugateGradients
from penreg.solvers.native.dual_newton import DualNewton
from penreg.solvers.native.engine import Engine
from penreg.solvers.native.fitter import Fitted
from penreg.solvers.native.lanczos import Lanczos
from penreg.solvers.native.rotation import Rotation
from penreg.solvers.native.scout import Sighting
from penreg.solvers.native.spectral import Spectral
from penreg.solvers.native.walker import Stretch, Walker
from penreg.solvers.optimality import box_multipliers, top_lam

_CERTIFIED_AT_ONCE = 1 << 16  # Entries of eta: enough to vectorize, few enough to stay in cache.


class NativePath(Solver):
    """Smooth losses with shrinkage penalties and bounds."""

    title = "the native solver for smooth losses"

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        if not problem.loss.smooth:
            return f"{problem.loss!r} does not offer two derivatives"
        if problem.budgets or problem.general:
            return "it takes no constraints other than Bounds"
        for placed in problem.penalties:
            for coupling in placed.couplings:
                return f"{coupling.term!r} is not a sum of powers and norms of separate groups"
        if problem.has_mixed_groups:
            return "a fixed group has both penalized and unpenalized columns"
        if not any(_engines(problem)):
            return "no native method takes this combination of penalties"
        return None

    def plan(self) -> tuple[str, str]:
        return "native", f"{self._walker.method}, on a working set of columns"

    def top(self) -> float:
        return self._summit[1].lam

    def penalized(self, lams: Floats) -> Solution:
        return self._solve(lams, by_budget=False, idle=int((lams >= self.top()).sum()))

    def constrained(self, budgets: Floats) -> Solution:
        idle = self.count_tightest(budgets)
        return self._solve(budgets, by_budget=True, idle=idle if self.top() else len(budgets))

    @cached_property
    def _summit(self) -> tuple[Stretch, Sighting]:
        """The solution at the top of the path, and its gradient."""
        problem = self.problem
        columns, coef, intercept = np.empty(0, dtype=np.intp), np.empty(0), 0.0
        eta, shrunk = problem.offset, problem.penalty.shrinkage.support
        shrinks = shrunk.any()
        # Without a penalty, lambda has no part to play, and the one point is found by walking.
        if shrinks and ((problem.movable & ~shrunk).any() or problem.origin.any()):
            null = type(self)(problem.pinned()).penalized(np.zeros(1))
            columns, coef, intercept = null.columns, null.coefs[0], null.intercepts[0]
            eta = problem.predictor(problem.design.take(columns), coef, np.array(intercept))
        theta = problem.dual(eta)
        gradient = problem.design.correlate(theta[None])[0]
        top = top_lam(problem, gradient) if shrinks else 0.0
        if not shrinks:
            columns = np.flatnonzero(problem.origin)
            coef = problem.origin[columns]
        point = Fitted(coef[None], np.array([intercept]), np.array([top]))
        return Stretch(columns, point), Sighting(top, theta, gradient)

    def _gradients(self, eta: Floats) -> Floats:
        return self.problem.design.correlate(self.problem.dual(eta))

    def _solve(self, targets: Floats, by_budget: bool, idle: int) -> Solution:
        """Solve at the targets, of which the first `idle` are met by the null solution."""
        if self._rotated:
            rotation, solver = self._rotated
            return rotation.restore(solver._solve(targets, by_budget, idle))
        if not self.problem.penalty.shrinkage.support.any():
            once = self._trace(np.zeros(1), False, 0).take(np.zeros(len(targets), dtype=np.intp))
            return once if by_budget else replace(once, lams=targets)
        return self._trace(targets, by_budget, idle)

    @cached_property
    def _rotated(self) -> tuple[Rotation, NativePath] | None:
        if not Rotation.suits(self.problem):
            return None
        rotation = Rotation(self.problem)
        return rotation, NativePath(rotation.problem)

    @cached_property
    def _walker(self) -> Walker:
        return Walker(self.problem, *self._summit, _engines(self.problem))

    def _trace(self, targets: Floats, by_budget: bool, idle: int) -> Solution:
        """Trace with each engine in turn, until the points pass their certificate."""
        walker = self._walker
        resting = self._summit[0].take(np.zeros(idle, dtype=np.intp))
        if not by_budget:
            resting.fitted.lams[:] = targets[:idle]
        while True:
            legs, names = (
                walker.walk(targets[idle:], by_budget) if idle < len(targets) else ([], [])
            )
            try:
                return self._certify([resting, *legs], targets if by_budget else None, names)
            except ConvergenceError:
                if not (legs and walker.try_harder()):
                    raise

    def _certify(self, legs: list[Stretch], budgets: Floats | None, names: list[str]) -> Solution:
        problem, working = self.problem, self._walker.working
        columns, block = working.columns, working.block
        if not working.complete:
            # The scout has shown that no column is pulled from zero but the strained ones.
            needed = working.strained.copy()
            needed[np.concatenate([leg.used for leg in legs])] = True
            columns = np.flatnonzero(needed)
            block = problem.design.take(columns)
        fitted = Fitted.join([leg.on(columns, len(problem.origin)) for leg in legs])
        coefs, used = fitted.coefs, fitted.coefs.any(axis=0)
        if budgets is not None and problem.boxes:
            self._lower_multipliers(columns, block, fitted)
        moving = np.isfinite(fitted.lams)  # An infinite lambda leaves one feasible point.
        lams = np.where(moving, fitted.lams, 0.0)
        certified = fitted._replace(lams=lams)
        losses, gaps = self._measure(columns, block, certified)
        gaps[~moving] = 0.0
        if budgets is not None:
            gaps += budget_gaps(problem, lams, budgets, problem.penalty.value(columns, coefs))
        require_within_tol(problem, gaps, fitted.lams, "The native solver")
        return Solution(
            columns if used.all() else columns[used],
            fitted.coefs if used.all() else fitted.coefs[:, used],
            fitted.intercepts,
            fitted.lams,
            losses,
            gaps,
            solver="native" + (f" ({', '.join(dict.fromkeys(names))})" if names else ""),
            dual_bound=problem.loss.has_conjugate,
            multipliers=lambda: self._multipliers(columns, block, certified),
        )

    def _measure(self, columns: Indices, block: Block, fitted: Fitted) -> tuple[Floats, Floats]:
        """Return each point's mean loss and gap, from its coefficients alone."""
        problem, count = self.problem, len(fitted.lams)
        most = max(16, _CERTIFIED_AT_ONCE // max(len(problem.y), len(columns)))
        chunks = 2 * -(-count // (2 * most)) if count > most else 1  # Even, to share among threads.
        losses, gaps = np.empty((2, count))

        def measure(part: slice) -> None:
            for chunk in range(part.start, part.stop):
                some = slice(chunk * count // chunks, (chunk + 1) * count // chunks)
                coefs, intercepts, lams = fitted.take(some)
                eta = problem.predictor(block, coefs, intercepts)
                losses[some] = problem.mean_loss(eta)
                point = columns, block, lams, coefs, eta, problem.dual(eta)
                gaps[some] = relative_gaps(problem, *point, losses=losses[some])

        work = fitted.coefs.size * len(problem.y) * problem.loss.defines("value")
        in_slices(measure, chunks, work, grain=1)
        return losses, gaps

    def _lower_multipliers(self, columns: Indices, block: Block, fitted: Fitted) -> None:
        """Where bounds hold every non-zero, a range of lambdas gives one fit: take the least."""
        problem, coefs = self.problem, fitted.coefs
        free = (coefs != 0) & (problem.lower[columns] < coefs) & (coefs < problem.upper[columns])
        held = ~(free & problem.penalty.support[columns]).any(axis=1)
        for point in np.flatnonzero(held & (fitted.lams > 0) & (fitted.lams < self.top())).tolist():
            coef, eta = (
                np.zeros(len(problem.origin)),
                problem.predictor(block, *fitted.take(point)[:2]),
            )
            coef[columns] = coefs[point]
            lower, upper = (
                np.where(coef > 0, coef, problem.lower),
                np.where(coef < 0, coef, problem.upper),
            )
            fitted.lams[point] = top_lam(
                replace(problem, lower=lower, upper=upper), self._gradients(eta[None])[0]
            )

    def _multipliers(self, columns: Indices, block: Block, fitted: Fitted) -> list[tuple[Any, ...]]:
        problem, lams = self.problem, fitted.lams
        if not problem.boxes:
            return [()] * len(lams)
        theta = problem.dual(problem.predictor(block, fitted.coefs, fitted.intercepts))
        point = problem.shrinkage(lams[:, None], columns), fitted.coefs, block.correlate(theta)
        by_box = box_multipliers(problem, *point, columns)
        if (problem.lower == 0).any() or (problem.upper == 0).any():
            # A column at zero can press on its bound without ever having been in the working set.
            gradients, zeros = problem.design.correlate(theta), np.zeros(len(problem.origin))
            gradients[:, columns] = 0.0
            for start in range(0, len(lams), step := max(1, CACHED_ENTRIES // len(zeros))):
                some = slice(start, start + step)
                resting = problem.shrinkage(lams[some, None]), zeros, gradients[some]
                for index, pressed in box_multipliers(problem, *resting).items():
                    by_box[index][some] += pressed
        return list(zip(*by_box.values(), strict=True))


def _engines(problem: Problem) -> Iterator[type[Engine]]:
    """Return the engines to try in turn. Importing them loads Numba."""
    from penreg.solvers.native.active_set import ActiveSet
    from penreg.solvers.native.descent import Descent
    from penreg.solvers.native.group_descent import GroupDescent
    from penreg.solvers.native.group_newton import GramGroupNewton, WideGroupNewton

    separable = Lanczos, Spectral, ConjugateGradients, Descent, ActiveSet
    engines = *separable, GroupDescent, GramGroupNewton, WideGroupNewton, DualNewton
    return (engine for engine in engines if engine.suits(problem))
