"""Solve a problem in any form, at targets in any order, in variables that suit its solver."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from penreg.arrays import Floats
from penreg.cached import cached_property
from penreg.errors import ConvergenceError, InfeasibleError, UnboundedError
from penreg.problem import Problem
from penreg.results.choice import SolverChoice
from penreg.solution import Solution
from penreg.solvers.apart import Apart
from penreg.solvers.augmentation import Augmented
from penreg.solvers.base import Form, RunawayError, Solver
from penreg.solvers.capped import Capped
from penreg.solvers.certificate import FEASIBLE
from penreg.solvers.conditioning import Orthonormalized, require_apart
from penreg.solvers.methods import passed_over
from penreg.solvers.nonconvex.solver import ConcaveSolver
from penreg.solvers.outliers import Winsorized
from penreg.solvers.path.solver import ConvexSolver
from penreg.solvers.reweighted import Reweighted, require_smooth
from penreg.solvers.rotation import Rotated
from penreg.solvers.separation import require_minimum
from penreg.solvers.shifts import centred_classes, with_reference_class, without_absorbed
from penreg.solvers.substitution import Substituted
from penreg.terms.vetting import require_bounded_rows
from penreg.terms.written import has_users_formula

# Only a budget this many times a typical fit's may reach an unpenalized fit of collinear columns.
_LARGE_BUDGET = 100.0
_ROUND_OFF = 1e-14  # In a mean loss, as a share of the null model's.


class Route:
    """One problem with its solver. `basis` is its change of variables, if that is already known."""

    def __init__(self, problem: Problem, basis: Orthonormalized | None = None) -> None:
        self.problem, self._basis, self._restated = problem, None, problem
        self._solver: Solver
        require_smooth(problem)
        if apart := Apart.of(problem, Route):  # Each response's own route does all the rest.
            self._solver = apart
            return
        identified = with_reference_class(problem)
        if Reweighted.suits(problem):  # So does that of each quadratic model.
            self._solver = Winsorized.around(identified, partial(Reweighted, Route))
            return
        _require_determined(identified)
        identified = without_absorbed(identified)
        self._basis = basis or Orthonormalized.of(identified)
        self._restated = self._basis.problem if self._basis else identified
        self._solver = Winsorized.around(self._restated, _solver_for)

    @property
    def threads(self) -> bool:
        """Whether problems like this one can be solved side by side in threads."""
        return self._solver.threads

    def explain(self) -> SolverChoice:
        """Return the solver that is tried first, and why no faster one is."""
        solver, method = self._solver.plan()
        return SolverChoice(solver, method, {} if solver == "native" else passed_over(self.problem))

    def lam_max(self) -> float:
        """Return the least lambda beyond which the solution stays the same, or infinity."""
        with self._diagnosing():
            return self._solver.lam_max()

    def solve(self, targets: Floats, form: Form = "lam") -> Solution:
        """Solve at each target, and return the points in the order given."""
        sign = 1.0 if form == "budget" else -1.0
        if (sign * targets[1:] > sign * targets[:-1]).all():
            return self._solve_to_the_end(targets, form)
        ordered, places = np.unique(sign * targets, return_inverse=True)
        return self._solve_to_the_end(sign * ordered, form).take(places)

    def resume(self, earlier: Route, lam: float) -> None:
        """Prepare to solve at `lam` alone, from the last fit under other L1 weights."""
        if not (self._basis or earlier._basis):
            self._solver.resume(earlier._solver, lam)

    def while_finite(self, lams: Floats) -> Solution:
        """Solve at the lambdas above any at which the fit runs off to infinity."""
        try:
            return self.solve(lams)
        except RunawayError as error:
            if lams.max() <= error.lam:
                raise
            return replace(
                self.solve(lams[lams > error.lam]), ending=f"The path ends early. {error}"
            )

    def within_losses(self, limits: Floats) -> Solution:
        """Solve at each limit on the loss. Where `solve` gives the nearest fit, this refuses."""
        try:
            solution = self.solve(limits, "max_loss")
        except ConvergenceError:  # The search may have been after a fit that does not exist.
            if end := self._collinear_unpenalized:
                _require_within(self.problem, end, limits.min())
            raise
        _require_within(self.problem, solution.take(np.argsort(limits)[:1]), limits.min())
        return solution

    def _solve_to_the_end(self, targets: Floats, form: Form) -> Solution:
        """Solve in order, with the unpenalized end apart if it needs a basis of its own."""
        if isinstance(self._solver, Apart) or Reweighted.suits(self.problem):
            return centred_classes(self.problem, self._solver.solve(targets, form))
        problem, pieces = self.problem, []
        if form == "budget":
            may_reach_end = targets[-1] * problem.balanced_lam > _LARGE_BUDGET * problem.loss_unit
        else:
            may_reach_end = form == "lam" and targets[-1] == 0
        if may_reach_end and (end := self._collinear_unpenalized):
            spent = problem.penalty.value(end.columns, end.coefs)[0]
            at_end = targets >= spent if form == "budget" else targets == 0
            pieces.append(end.take(np.zeros(at_end.sum(), dtype=np.intp)))
            targets = targets[~at_end]
        if len(targets):
            solution = self._solve_in_order(targets, form)
            pieces.insert(0, self._basis.restore(solution) if self._basis else solution)
        return centred_classes(problem, Solution.join([piece for piece in pieces if len(piece)]))

    def _solve_in_order(self, targets: Floats, form: Form) -> Solution:
        problem, penalized = self._restated, form != "lam" or targets[-1] > 0
        if not penalized and problem.movable.sum() >= len(problem.y):
            require_minimum(problem, penalized=False)  # So many columns nearly always separate.
        with self._diagnosing():
            solution = self._solver.solve(targets, form)
        require_minimum(problem, penalized=penalized, near=solution)
        return solution

    @cached_property
    def _collinear_unpenalized(self) -> Solution | None:
        """The unpenalized fit, if it is unique and its columns need orthonormalizing."""
        problem = self.problem
        if Reweighted.suits(problem):
            return None
        if not problem.penalty.support.any() or problem.movable.sum() >= len(problem.y):
            return None
        if problem.loss.response == "classes":  # The penalty has shifts to choose among.
            return None
        unpenalized = problem.unpenalized()
        if without_absorbed(unpenalized) is not unpenalized:  # So too if strata absorb some.
            return None
        basis = Orthonormalized.of(unpenalized)
        if basis is None or basis.rank_deficient:
            return None
        end = Route(unpenalized, basis).solve(np.zeros(1))
        return None if problem.leaves_domain(end.columns, end.coefs) else end

    @contextmanager
    def _diagnosing(self) -> Iterator[None]:
        """Name an unbounded custom loss, or nearly collinear columns, as a failure's cause."""
        try:
            yield
        except ConvergenceError:
            problem = self.problem
            if any(has_users_formula(term) for _, term in problem.spec.loss.parts):
                require_bounded_rows(problem.loss, problem.y)
            if not Reweighted.suits(problem):
                require_apart(self._restated)
            raise


def _require_within(problem: Problem, solution: Solution, limit: float) -> None:
    """Refuse a limit on the loss that its one point passes, since no fit then has less loss."""
    fixed = problem.fixed.value(solution.columns, solution.coefs)[0]
    least, gap, unit = solution.losses[0] + fixed, solution.gaps[0], problem.loss_unit
    # An exact fit's loss is all error, which its gap measures.
    if least - limit <= FEASIBLE * abs(limit) + (_ROUND_OFF + min(gap, FEASIBLE)) * unit:
        return
    what = "mean loss" if problem.spec.fixed is None else "mean loss plus the fixed penalty"
    if least - limit <= gap * unit:
        raise ConvergenceError(
            f"max_loss={limit:.10g} is within tol of the least {what}, which is about "
            f"{least:.10g}. Raise max_loss, or lower tol."
        )
    raise InfeasibleError(
        f"max_loss={limit:.10g} is infeasible: the {what} can't be less than {least:.10g} here. "
        f"Raise max_loss{', or loosen the constraints' if problem.spec.constraints else ''}."
    )


def _solver_for(problem: Problem) -> Solver:
    if not problem.convex:
        return Augmented.of(problem, Route) or ConcaveSolver(problem, Route)
    if Capped.suits(problem):
        return Capped(problem, Route)
    restated = Rotated.of(problem, Route) or Substituted.of(problem, Route)
    return restated or Augmented.of(problem, Route) or ConvexSolver(problem)


def _require_determined(problem: Problem) -> None:
    """Refuse more free coefficients than rows, since nothing would choose among the fits."""
    n, p = problem.design.shape
    if p >= n and (free := problem.free.sum()) + problem.spec.intercept > n:
        raise UnboundedError(
            f"{free} columns have no penalty, but there are only {n} rows, so countless "
            "fits are equally good. Penalize them (with L1(), lam=0 gives the fit of least "
            "penalty), or drop some."
        )
