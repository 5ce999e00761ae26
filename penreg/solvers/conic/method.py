"""Any convex model, through one of CVXPY's back ends.

The problem is compiled once for each form and set of columns, in units that suit the back end. Its
answer is then given exact zeros (`sharpen`), and where possible all its digits (`polish`).
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from penreg.problem import Problem
from penreg.runtime.cvxpy_lock import cvxpy_lock
from penreg.solvers.base import InexpressibleError
from penreg.solvers.certificate import FEASIBLE, certify
from penreg.solvers.conic.answer import Answer, Units
from penreg.solvers.conic.backends import Backend, backends
from penreg.solvers.conic.expansion import Expansion, refined
from penreg.solvers.conic.polish import polished
from penreg.solvers.conic.sharpen import sharpened
from penreg.solvers.iterates import Iterates
from penreg.solvers.method import Method, Segment
from penreg.solvers.proximal.regularizer import Regularizer
from penreg.solvers.working_set import WorkingSet

if TYPE_CHECKING:
    from penreg.solvers.conic.formulation import Form, Formulation

# A formulation is kept while lambda stays within this factor of the one that its units suit.
_REACH, _STIFF_REACH = 100.0, 2.0
# Couplings on more columns than this are stiff: third differences have a condition number of n^3.
_LONG = 500
# A budget is aimed this share short, so that a back end's error does not overspend it.
_SHORT = 4e-10
_FAINT = 1e-4  # Units suit no lambda below this share of `Problem.balanced_lam`.
# With more non-zeros than this, polishing costs more than the solve, and is left for a wide gap.
_CHEAP_TO_POLISH = 300


class Conic(Method):
    """One back end, which solves one point at a time and gains nothing from a start.

    Where it stalls on a likelihood, `for_steps` solves the quadratic programs of Newton's method.
    """

    title = "CVXPY"
    threads = warm = False
    estimates_budgets = True

    def __init__(self, problem: Problem, backend: Backend, for_steps: Backend, stiff: bool) -> None:
        super().__init__(problem)
        self._backend, self.solver = backend, backend.name.lower()
        self._for_steps = for_steps
        self._reach = _STIFF_REACH if stiff else _REACH
        self._written: dict[Form, tuple[Formulation, float]] = {}

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        return None

    @classmethod
    def variants(cls, problem: Problem) -> Iterator[Conic]:
        stiff = sum(len(c.columns) for p in problem.penalties for c in p.couplings) > _LONG
        with cvxpy_lock():
            chosen = backends(problem, stiff=stiff)
        # ECOS must write a quadratic as a cone, and stalls there once the curvature is slight.
        clarabel = next((each for each in chosen if each.name == "CLARABEL"), None)
        return (cls(problem, each, clarabel or each, stiff) for each in chosen)

    def longest_segment(self, working: WorkingSet) -> int:
        return 1

    def needed(self) -> Indices:
        return np.flatnonzero(Regularizer.screenable(self.problem))  # It has no use for a prox.

    def idle_limit(self, active: int) -> float:
        return np.inf  # A new set of columns has to be compiled.

    def trace(
        self, working: WorkingSet, starts: Iterates, segment: Segment
    ) -> tuple[Iterates, int]:
        problem, target = self.problem, float(segment.targets[0])
        with cvxpy_lock():
            if segment.by_budget:
                # A budget's multiplier is seldom more than the null loss over the budget.
                lam = max(
                    problem.loss_unit / (abs(target) or np.inf), _FAINT * problem.balanced_lam
                )
                written = self._formulation(working, "budget", lam)
                budget, target = target, target - _SHORT * abs(target)
            else:
                written, budget = self._formulation(working, "lam", target), None
            answer = self._finished(written, self._ask(self._backend, written, target), budget)
            expands = self._backend.flat and problem.loss.smooth
            if expands and self._gap(written, answer) > problem.spec.tol:
                with suppress(ConvergenceError):  # The certificate judges what there is.
                    answer = self._by_newton(written, answer, target, budget)
            if written.violation(answer) > FEASIBLE:
                raise ConvergenceError(
                    f"{self._backend.name} broke a constraint. Try another solver."
                )
            return answer.as_iterates(), 1

    def least_penalty(self, working: WorkingSet, eta: Floats | None) -> Iterates:
        from penreg.solvers.conic.formulation import Formulation  # This loads CVXPY.

        problem = replace(self.problem, fixed=self.problem.fixed.dropped())  # It holds no zeros.
        with cvxpy_lock():
            written = Formulation(
                problem, working.columns, "least", Units.suited(problem, 0.0), eta
            )
            try:
                raw = self._ask(self._backend, written, 0.0)
            except InfeasibleError:
                if eta is None:
                    raise
                raise self._backend.failure() from None  # A fit is known that gives eta.
            return replace(sharpened(written, raw, None).as_iterates(), duals=None)

    def _formulation(self, working: WorkingSet, form: Form, lam: float) -> Formulation:
        """Return the problem in CVXPY, in units that suit a lambda."""
        from penreg.solvers.conic.formulation import Formulation

        written, suited = self._written.get(form, (None, 0.0))
        near = suited / self._reach <= lam <= suited * self._reach
        if written is None or written.columns is not working.columns or not near:
            written = Formulation(
                self.problem, working.columns, form, Units.suited(self.problem, lam)
            )
            self._written[form] = written, lam
        return written

    def _ask(self, backend: Backend, written: Formulation, target: float) -> Answer:
        """Solve, and doubt a verdict of no solution where there plainly is one."""
        problem = self.problem
        try:
            return written.solve(backend, target)
        except UnsupportedError as error:
            if problem.spec.solver in ("auto", "cvxpy"):  # The other back end may have the cones.
                raise InexpressibleError(*error.args) from None
            raise
        except (InfeasibleError, UnboundedError) as error:
            if _plainly_wrong(error, problem, written.form):
                raise backend.failure() from None
            raise

    def _finished(self, written: Formulation, raw: Answer, budget: float | None) -> Answer:
        """Return the answer with exact zeros, and with all its digits where Newton's method can."""
        problem = self.problem
        sharp = sharpened(written, raw, budget)
        cheap = problem.loss.smooth and np.count_nonzero(sharp.coef) <= _CHEAP_TO_POLISH
        if cheap or self._gap(written, sharp) > problem.spec.tol:
            exact = polished(problem, sharp, written.units, budget)
            if exact and self._gap(written, exact) <= problem.spec.tol:
                return exact
        return sharp

    def _by_newton(
        self, written: Formulation, start: Answer, target: float, budget: float | None
    ) -> Answer:
        """Go on by proximal Newton from where the back end stalled; return the better answer."""
        from penreg.solvers.conic.formulation import Formulation

        posed, step = (self.problem, written.columns, written.form, written.units), written

        def minimize(expansion: Expansion) -> Answer:
            nonlocal step
            step = Formulation(*posed, expansion=expansion)
            return self._ask(self._for_steps, step, target)

        raw = refined(self.problem, start, minimize)
        return min(self._finished(step, raw, budget), start, key=partial(self._gap, written))

    def _gap(self, written: Formulation, answer: Answer) -> float:
        if written.violation(answer) > FEASIBLE:
            return np.inf
        return float(certify(self.problem, answer.as_iterates(), ("", ""), answer.block).gaps[0])


def _plainly_wrong(verdict: Exception, problem: Problem, form: Form) -> bool:
    """Tell whether a problem that a back end found infeasible or unbounded can't be that."""
    loss = problem.loss
    bounded = all(c.term.is_bounded_below for each in problem.penalties for c in each.couplings)
    if not (bounded and (loss.of_residual or loss.likelihood or loss.has_prox)):
        return False  # A user's term may have a domain, or no lower bound.
    return isinstance(verdict, UnboundedError) or (problem.origin_is_feasible and form != "budget")
