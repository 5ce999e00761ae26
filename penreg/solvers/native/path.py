"""The native path driver: solve a leg of the path on a working set, then check every column."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.block import Block
from penreg.errors import ConvergenceError
from penreg.parallel import stop_if_abandoned
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.solvers.base import Solver
from penreg.solvers.certificate import relative_gaps
from penreg.solvers.native.engine import Engine, Leg, OutgrownError
from penreg.solvers.native.fitter import Fitted, fitter_for
from penreg.solvers.native.working_set import WorkingSet
from penreg.solvers.optimality import box_multipliers, top_lam

_LONGEST_LEG = 16
_CERTIFIED_AT_ONCE = 1 << 18  # Entries of eta: enough to vectorize, few enough to stay in cache.


class _Null(NamedTuple):
    """The solution at the top of the path."""

    columns: Indices
    coef: Floats
    intercept: float
    gradient: Floats
    lam: float


class NativePath(Solver):
    """Smooth losses with shrinkage penalties and bounds."""

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        if not problem.loss.quadratic:
            return f"{problem.loss!r} is not a multiple of Squared()"
        if problem.budgets or problem.general:
            return "it takes no constraints other than Bounds"
        for placed in problem.penalties:
            for coupling in placed.couplings:
                return f"{coupling.term!r} is not a sum of powers and norms of separate groups"
        if not _engines(problem):
            return "no native method takes this combination of penalties"
        return None

    def top(self) -> float:
        return self._null.lam

    def penalized(self, lams: Floats) -> Solution:
        return self._solve(lams, by_budget=False, idle=int((lams >= self.top()).sum()))

    def constrained(self, budgets: Floats) -> Solution:
        idle = self.count_tightest(budgets)
        return self._solve(budgets, by_budget=True, idle=idle if self.top() else len(budgets))

    @cached_property
    def _null(self) -> _Null:
        problem = self.problem
        columns, coef, intercept = np.empty(0, dtype=np.intp), np.empty(0), 0.0
        eta = problem.offset[None]
        if not problem.penalty.shrinkage.support.any():
            # Lambda has no part to play, so the one point is found as a path's would be.
            return _Null(columns, coef, intercept, self._gradients(eta)[0], 0.0)
        pinned = problem.pinned()
        if pinned.movable.any() or pinned.origin.any():
            null = type(self)(pinned).penalized(np.zeros(1))
            columns, coef, intercept = null.columns, null.coefs[0], null.intercepts[0]
            eta = problem.predictor(problem.design.take(columns), null.coefs, null.intercepts)
        gradient = self._gradients(eta)[0]
        return _Null(columns, coef, intercept, gradient, top_lam(problem, gradient))

    def _gradients(self, eta: Floats) -> Floats:
        return self.problem.design.correlate(self.problem.dual(eta))

    def _solve(self, targets: Floats, by_budget: bool, idle: int) -> Solution:
        """Solve at the targets, of which the first `idle` are met by the null solution."""
        if not self.problem.penalty.shrinkage.support.any():
            once = self._trace(np.zeros(1), False, 0).take(np.zeros(len(targets), dtype=np.intp))
            return once if by_budget else replace(once, lams=targets)
        return self._trace(targets, by_budget, idle)

    def _trace(self, targets: Floats, by_budget: bool, idle: int) -> Solution:
        problem, null = self.problem, self._null
        working = WorkingSet(problem, null.columns)
        start = problem.origin.copy()
        start[null.columns] = null.coef
        here = Fitted(
            start[working.columns][None], np.array([null.intercept]), np.array([null.lam])
        )
        legs = [here.take(np.zeros(idle, dtype=np.intp))]
        if not by_budget:
            legs[0].lams[:] = targets[:idle]
        names: list[str] = []
        if idle < len(targets):
            walked, names = self._walk(working, here, targets[idle:], by_budget)
            legs += walked
        fitted = Fitted.join([leg._replace(coefs=working.pad(leg.coefs)) for leg in legs])
        return self._certify(working, fitted, targets if by_budget else None, names)

    def _walk(
        self, working: WorkingSet, here: Fitted, targets: Floats, by_budget: bool
    ) -> tuple[list[Fitted], list[str]]:
        """Follow the path from `here` through the targets; return its legs and the engines used."""
        problem, engines = self.problem, _engines(self.problem)
        fitter, names = fitter_for(problem, engines.pop(0)()), []
        gradient, slope = self._null.gradient, np.zeros(1)
        lam = float(here.lams[0])
        if np.isinf(lam):  # A ridge-like path has no top; start where the fit is still small.
            lam = max(problem.balanced_lam, 0.0 if by_budget else targets[0])
        tiny, accuracy = 1e-10 * lam, 0.5 * problem.spec.tol * problem.loss_unit
        legs, stride = [], 0.6
        while len(targets):
            stop_if_abandoned()
            size, floor, count = len(working), 0.0, fitter.longest_leg(working)
            if not working.complete:
                count = min(count, _LONGEST_LEG)
                floor = stride * lam if lam > tiny else 0.0
                if not by_budget:
                    floor = min(max(floor, targets[:count][-1]), lam)
                floor = working.anticipate(gradient, lam, gradient + slope * (lam - floor), floor)
            leg = Leg(targets[:count].copy(), by_budget, float(floor), float(tiny), accuracy)
            here = here._replace(coefs=working.pad(here.coefs), lams=np.array([lam]))
            try:
                fitted, eta, reached = fitter.fit(working, here, leg)
            except OutgrownError as error:
                if not engines:
                    raise ConvergenceError(f"The native solver stalled: {error}.") from None
                fitter = fitter_for(problem, engines.pop(0)())
                continue
            names.append(fitter.name)
            good = len(fitted.lams)
            if not working.complete:
                gradients = self._gradients(eta)
                good = working.verify(gradients, fitted.lams)
                if good and (fall := lam - fitted.lams[good - 1]) > 0:
                    slope = (gradients[good - 1] - gradient) / fall
                    gradient = gradients[good - 1].copy()
            # Where the path has stopped taking in columns, stride out.
            stride = max(stride**2, 0.01) if len(working) <= size + 2 else 0.6
            if good:
                legs.append(fitted.take(slice(min(good, reached))))
                targets = targets[min(good, reached) :]
                lam = float(fitted.lams[good - 1])
            here = fitted.take(slice(max(good - 1, 0), max(good, 1)))
        return legs, names

    def _certify(
        self, working: WorkingSet, fitted: Fitted, budgets: Floats | None, names: list[str]
    ) -> Solution:
        problem, count = self.problem, len(fitted.lams)
        losses, gaps = np.empty(count), np.zeros(count)
        moving = np.isfinite(fitted.lams)  # An infinite lambda leaves one feasible point.
        lams = np.where(moving, fitted.lams, 0.0)
        step = max(8, _CERTIFIED_AT_ONCE // len(problem.y))
        for chunk in (slice(start, start + step) for start in range(0, count, step)):
            coefs, shrinkage = (
                fitted.coefs[chunk],
                problem.shrinkage(lams[chunk, None], working.columns),
            )
            eta = problem.predictor(working.block, coefs, fitted.intercepts[chunk])
            losses[chunk] = problem.mean_loss(eta)
            gaps[chunk] = moving[chunk] * relative_gaps(
                problem, working.columns, working.block, shrinkage, coefs, eta, problem.dual(eta)
            )
        if budgets is not None:
            unspent = budgets - working.squares.penalty.value(fitted.coefs)
            gaps += np.where(
                unspent < -1e-9 * budgets, np.inf, lams * abs(unspent) / problem.loss_unit
            )
        if not gaps.max() <= problem.spec.tol:
            worst = int(np.argmax(gaps))
            raise ConvergenceError(
                f"The native solver reached a gap of {gaps[worst]:.1e} at lambda = "
                f"{fitted.lams[worst]:g}, short of tol = {problem.spec.tol:g}. Raise tol."
            )
        used = np.flatnonzero(fitted.coefs.any(axis=0))
        used = used[np.argsort(working.columns[used])]
        return Solution(
            working.columns[used],
            fitted.coefs[:, used],
            fitted.intercepts,
            fitted.lams,
            losses,
            gaps,
            solver="native" + (f" ({', '.join(dict.fromkeys(names))})" if names else ""),
            dual_bound=problem.loss.has_conjugate,
            multipliers=lambda: self._multipliers(working.columns, working.block, fitted, lams),
        )

    def _multipliers(
        self, columns: Indices, block: Block, fitted: Fitted, lams: Floats
    ) -> list[tuple[Any, ...]]:
        problem = self.problem
        if not problem.boxes:
            return [()] * len(lams)
        coefs = np.zeros((len(lams), len(problem.origin)))
        coefs[:, columns] = fitted.coefs
        gradients = self._gradients(problem.predictor(block, fitted.coefs, fitted.intercepts))
        by_box = box_multipliers(problem, problem.shrinkage(lams[:, None]), coefs, gradients)
        return list(zip(*by_box.values(), strict=True))


def _engines(problem: Problem) -> list[type[Engine]]:
    """Return the engines to try in turn. Importing them loads Numba."""
    from penreg.solvers.native.active_set import ActiveSet

    return [engine for engine in (ActiveSet,) if engine.suits(problem)]
