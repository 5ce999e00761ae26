"""Choose a solver for a problem, and put to it whatever targets the user gave."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from penreg.arrays import Floats
from penreg.errors import ConvergenceError, UnsupportedError
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.solvers.base import Solver
from penreg.solvers.conic.solver import ConicSolver
from penreg.solvers.native.path import NativePath

Answer = TypeVar("Answer")

NATIVE_SOLVERS: tuple[type[Solver], ...] = (NativePath,)

# How many typical residuals from the null fit a response may lie before it is pulled in.
_OUTLYING = 1e3


def candidates(problem: Problem) -> list[type[Solver]]:
    """Return the solvers that the model's `solver` allows and that take the problem, best first."""
    name = problem.spec.solver
    native = NATIVE_SOLVERS if name in ("auto", "native") else ()
    allowed = (*native, *(() if name == "native" else (ConicSolver,)))
    refusals = {solver: solver.refusal(problem) for solver in allowed}
    if all(refusals.values()):
        reasons = "; ".join(dict.fromkeys(map(str, refusals.values())))
        remedy = "" if name == "auto" else ' Use solver="auto".'
        raise UnsupportedError(f'solver="{name}" can\'t take this model: {reasons}.{remedy}')
    return [solver for solver in allowed if refusals[solver] is None]


class Route:
    """One problem with its solvers. If one can't certify an answer, the next one tries.

    With a robust loss, the solvers see gross outliers in y pulled in. That changes the objective
    by a constant as long as their residuals stay in the loss's linear tails, which is checked, and
    it keeps one huge y from hiding every other row's error.
    """

    def __init__(self, problem: Problem) -> None:
        problem.require_determined()
        self.problem = problem
        self._candidates = candidates(problem)
        self._reach = np.inf
        if problem.loss.robust and (knots := problem.loss.knots) is not None:
            sizes = np.abs(problem.y)
            typical = np.quantile(sizes[sizes > 0], 0.25, method="lower") if sizes.any() else 0.0
            self._reach = _OUTLYING * max(typical, np.abs(knots).max())
        self._start()

    @property
    def threads(self) -> bool:
        """Whether problems like this one can be solved side by side in threads."""
        return self._solver.threads

    def top(self) -> float:
        """Return the least lambda beyond which the solution stays the same, or infinity."""
        return self._ask(lambda solver: solver.top())

    def solve(self, targets: Floats, *, by_budget: bool) -> Solution:
        """Solve at each lambda or budget, and return the points in the order given."""
        sign = 1.0 if by_budget else -1.0
        if (sign * targets[1:] > sign * targets[:-1]).all():
            return self._solve_in_order(targets, by_budget)
        ordered, places = np.unique(sign * targets, return_inverse=True)
        return self._solve_in_order(sign * ordered, by_budget).take(places)

    def _solve_in_order(self, targets: Floats, by_budget: bool) -> Solution:
        while True:
            solution = self._ask(lambda s: (s.constrained if by_budget else s.penalized)(targets))
            problem, tamed = self.problem, self._solver.problem
            if tamed is problem:
                return solution
            rows = np.flatnonzero(tamed.y != problem.y)
            block = problem.design.take(solution.columns, problem.design.rows[rows])
            eta = block.predict(solution.coefs) + solution.intercepts[:, None]
            if (eta * np.sign(problem.y[rows]) < 0.9 * self._reach).all():
                loss = problem.loss
                extra = loss.value(problem.y[rows], eta) - loss.value(tamed.y[rows], eta)
                return replace(solution, losses=solution.losses + extra @ problem.weights[rows])
            self._reach *= _OUTLYING
            self._start()

    def _start(self) -> None:
        problem = self.problem
        if self._reach < np.inf and np.abs(problem.y).max() > self._reach:
            problem = replace(problem, y=np.clip(problem.y, -self._reach, self._reach))
        self._solver = self._candidates[0](problem)

    def _ask(self, question: Callable[[Solver], Answer]) -> Answer:
        while True:
            try:
                return question(self._solver)
            except ConvergenceError:
                if len(self._candidates) == 1:
                    raise
                del self._candidates[0]
                self._start()
