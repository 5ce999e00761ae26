"""Any convex problem, in each form: what the driver, the search for lambda and the ends each do."""

from __future__ import annotations

import weakref
from dataclasses import replace
from functools import partial

import numpy as np

from penreg.arrays import Floats
from penreg.cached import cached_property
from penreg.errors import UnboundedError
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.solvers.base import Solver, require_affordable
from penreg.solvers.certificate import Certified, shortfall
from penreg.solvers.iterates import Iterates
from penreg.solvers.method import Method
from penreg.solvers.methods import candidates
from penreg.solvers.optimality import descent_rates, is_kinked, may_be_corner
from penreg.solvers.path.driver import Driver
from penreg.solvers.path.ends import FAINT, Ends, unpenalized_near
from penreg.solvers.path.frontier import Frontier
from penreg.solvers.path.multipliers import multipliers
from penreg.solvers.path.vertex import SPENT, CostLimit, Limit, Vertex
from penreg.solvers.separation import require_minimum

# A least penalty that had to be solved for is known to this share, and any other to round-off.
_LEAST_BLUR, _ROUND_OFF = 1e-8, 1e-12
# A budget that lowers the loss by less than this share is met on the path's first piece, which is
# taken to reach this share below lambda_max.
_TINY_GAIN, _FIRST_PIECE = 1e-5, 1e-3
# Multipliers of ordinary budgets are within this factor of `Problem.balanced_lam`.
_PLAUSIBLE = 100.0
# Where lambda times the budget is below this share of the null loss, a back end's multiplier is
# not accurate.
_UNSURE = 1e-3
_BESIDE = 1e-6  # A change in lambda by this share moves the penalty by more than its round-off.


class ConvexSolver(Solver):
    """Solves by the methods that take the problem, each going on where the last one fails."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._later = candidates(problem)
        self._method = next(self._later)
        self.threads = self._method.threads
        own = weakref.proxy(self)  # A cycle would keep each fold's arrays until it was collected.
        self._frontier = Frontier(problem, lambda lam, starts: own._solve_at(lam, starts))
        solve_plain = partial(_solve_plain, self._method)
        self._ends = Ends(problem, self._frontier, solve_plain, _least_penalty)
        self._varies = bool(problem.penalty.support.any())
        self._last: Iterates | None = None  # The last point returned.
        self._resumed = False

    def resume(self, earlier: Solver, lam: float) -> None:
        problem, method = self.problem, self._method
        if not (isinstance(earlier, ConvexSolver) and method.warm and earlier._last):
            return
        near = earlier._last.on(np.union1d(earlier._last.used, np.flatnonzero(problem.origin)))
        lower, upper = problem.lower[near.columns], problem.upper[near.columns]
        feasible = ((lower <= near.coefs) & (near.coefs <= upper)).all()
        if feasible and type(method) is type(earlier._method):
            method.resume(earlier._method)
            near = replace(near, lams=np.array([lam if self._varies else 0.0]))
            self._driver = Driver(problem, method, self._later, near, near.gradients(problem)[0])
            self._resumed = True

    def plan(self) -> tuple[str, str]:
        method = self._method
        return method.solver, f"{method.name or method.title}, on a working set of columns"

    def lam_max(self) -> float:
        return self._ends.lam_max if self._varies else 0.0

    def penalized(self, lams: Floats) -> Solution:
        if not self._varies:
            return self._as_solution([self.plain().at(lams)])
        pieces = []
        if (null := self._known_null()) and (resting := int((lams >= null.iterates.lams).sum())):
            pieces, lams = [null.at(lams[:resting])], lams[resting:]
        if len(lams):
            followed = self._driver.follow(lams)
            pieces += followed
            if sum(map(len, followed)) < len(lams):
                pieces.append(self._ends.unpenalized.point)
        return self._as_solution(pieces)

    def constrained(self, budgets: Floats) -> Solution:
        if not self._varies:
            return self._as_solution([self.plain().at(0 * budgets)])
        least = self._ends.least
        precision = _LEAST_BLUR if self.problem.coupled.any() else _ROUND_OFF
        blur = precision * abs(least) if np.isfinite(least) else 0.0
        require_affordable(budgets[0], least - blur)
        tightest = int(np.searchsorted(budgets, least + blur, side="right"))
        pieces = []
        if tightest:
            first = self._ends.first.point
            if not first.gaps[0] <= self.problem.spec.tol:
                raise shortfall(first, 0)
            pieces, budgets = [first.take(np.zeros(tightest, dtype=np.intp))], budgets[tightest:]
        if len(budgets) and self._driver.method.takes_budgets:
            for followed in self._driver.follow(budgets, by_budget=True):
                pieces += self._with_least_multipliers(followed)
                budgets = budgets[len(followed) :]
        pieces += [self._within(float(budget)) for budget in budgets]
        return self._as_solution(pieces)

    def loss_constrained(self, limits: Floats) -> Solution:
        if not self._varies:
            return self._as_solution([self.plain().at(0 * limits)])
        least = self.problem.saturated_loss
        return self._as_solution([self._at_cost(CostLimit(float(e), least)) for e in limits])

    def plain(self) -> Certified:
        """Return the solution of a problem that has no penalty to vary."""
        return _at_rest(self.problem, self._method) or self._driver.follow(np.zeros(1))[0]

    def _known_null(self) -> Certified | None:
        """Return the null fit where it is cheap or already found, and holds for larger lambdas."""
        if self._resumed:
            return None
        ends = self._ends
        found = "first" in vars(ends)  # That is where a cached property keeps its value.
        if found and (ends.pinned or ends.least == ends.first.spent == 0):
            return ends.first.point
        return ends.pinned[0] if self._method.warm and ends.pinned else None

    @cached_property
    def _driver(self) -> Driver:
        problem = self.problem
        if self._varies and self._method.warm and (pinned := self._ends.pinned):
            return Driver(problem, self._method, self._later, pinned[0].iterates, pinned[1])
        return Driver(problem, self._method, self._later, *_rough_start(problem))

    def _solve_at(self, lam: float, starts: Iterates | None) -> Vertex:
        if (null := self._known_null()) and lam >= null.iterates.lams[0]:
            return Vertex.of(self.problem, null.at(np.array([lam])))
        return Vertex.of(self.problem, self._driver.follow(np.array([lam]), starts=starts)[0])

    def _within(self, budget: float) -> Certified:
        """Return the solution at a budget above the least penalty, with its least multiplier.

        It is the method's own answer if there is one, a point on the path's first piece if the
        budget is tiny, and otherwise the frontier's. A slack budget gives the unpenalized fit.
        """
        problem, frontier, ends = self.problem, self._frontier, self._ends
        found = self._directly(budget)
        tiny = found and found.lam * (budget - ends.least) < _TINY_GAIN * problem.loss_unit
        if found is None or (tiny and not self._method.warm):
            found = self._near_null(budget) or found
        if found is None:
            if self._method.warm and ends.pinned:
                frontier.remember(ends.null)
            found = frontier.meet(Limit(budget, ends.least), lambda v: self._end_near(v, budget))
            if Limit(budget).is_met(found):
                found = self._lowered(found)
        if (end := self._end_near(found, budget)) and end.spent <= budget * (1 + SPENT / 10):
            return end.point
        return found.checked(self.problem, found.lam * abs(budget - found.spent))

    def _at_cost(self, limit: CostLimit) -> Certified:
        """Return the fit of least penalty within a limit on the cost, with its least lambda."""
        ends = self._ends
        if limit.value <= limit.least:  # Only a perfect fit would do, as in basis pursuit.
            require_minimum(self.problem, penalized=False)
            if (end := self._unpenalized) and limit.overshoot(end) <= 0:
                return end.point
        pinned = self._method.warm and ends.pinned
        if pinned and limit.overshoot(self._frontier.remember(ends.null)) >= 0:
            return ends.first.checked(self.problem)
        found = self._frontier.meet(
            limit, lambda v: self._end_near(v, v.spent), self._null_near, halving=self._method.warm
        )
        if found.lam == 0 or found is self._null_near(found):
            return found.checked(self.problem)
        found = self._lowered(found)
        return found.checked(self.problem, abs(limit.overshoot(found)))

    def _null_near(self, vertex: Vertex) -> Vertex | None:
        """Return the null fit, if a solution's penalty is all but the least."""
        problem, spare = self.problem, vertex.spent - self._ends.least
        return (
            self._ends.first if problem.balanced_lam * spare < FAINT * problem.loss_unit else None
        )

    def _near_null(self, budget: float) -> Vertex | None:
        """Return the point on the path's first piece, for a budget too small to solve for.

        It is None where the budget gains enough to be solved for, or lies beyond that piece. The
        cheap tests of that come first, since the last ones need lambda_max.
        """
        problem, spare = self.problem, budget - self._ends.least
        # The budget gains enough if its multiplier is above this.
        enough = _TINY_GAIN * problem.loss_unit / spare
        kinked = is_kinked(problem.penalty.shrinkage).any()
        if enough < problem.balanced_lam / _PLAUSIBLE:
            return None
        if self._ends.fades or not (kinked or problem.penalty.couplings):  # It has no first piece.
            return None
        if enough < _PLAUSIBLE * problem.balanced_lam and not self._ends.pinned:
            lam = max(enough, problem.balanced_lam)
            if self._frontier.at(lam).spent > budget:
                return None
        first = self._ends.first
        if first.lam == 0:
            return first
        if first.lam >= enough or first.spent >= budget:
            return None
        beyond = self._frontier.at(first.lam * (1 - _FIRST_PIECE))
        if beyond.spent <= budget:
            return None
        return self._frontier.mixture(beyond, first, Limit(budget))

    def _directly(self, budget: float) -> Vertex | None:
        """Return the method's own solution at a budget, if it has one whose multiplier is sure."""
        problem, driver = self.problem, self._driver
        if not driver.method.estimates_budgets or (point := driver.attempt(budget)) is None:
            return None
        vertex = Vertex.of(problem, point)
        if (end := self._end_near(vertex, budget)) and end.spent <= budget:
            return end
        limit, by_back_end = Limit(budget), not driver.method.warm
        if by_back_end and vertex.lam * abs(budget) < _UNSURE * problem.loss_unit:
            self._frontier.at(max(vertex.lam, FAINT**2 * problem.balanced_lam))
            return None
        if limit.is_met(self._frontier.remember(vertex)):
            return self._lowered(vertex)
        if by_back_end or vertex.lam == 0:
            return None
        # An exact method misses only by round-off, so a lambda just beside it is on the other side.
        beside = self._frontier.at(vertex.lam * (1 + np.copysign(_BESIDE, limit.overshoot(vertex))))
        over, under = sorted((vertex, beside), key=limit.overshoot, reverse=True)
        brackets = limit.overshoot(over) > 0 > limit.overshoot(under)
        return self._frontier.mixture(over, under, limit) if brackets else None

    def _end_near(self, vertex: Vertex, budget: float) -> Vertex | None:
        return unpenalized_near(self.problem, vertex, budget, lambda: self._unpenalized)

    @cached_property
    def _unpenalized(self) -> Vertex | None:
        """The fit at lambda = 0, by the path's own method if it can; or None if there is none."""
        try:
            require_minimum(self.problem, penalized=False)
            followed = self._driver.follow(np.zeros(1))
            return Vertex.of(self.problem, followed[0]) if followed else self._ends.unpenalized
        except UnboundedError:  # A budget has a solution even so.
            return None

    def _lowered(self, vertex: Vertex) -> Vertex:
        """Return a solution with its least multiplier, where several may be valid."""
        if vertex.lam == 0 or not may_be_corner(self.problem, vertex.point.iterates)[0]:
            return vertex
        return self._frontier.least_multiplier(vertex, lambda v: self._end_near(v, v.spent))

    def _with_least_multipliers(self, points: Certified) -> list[Certified]:
        corners = may_be_corner(self.problem, points.iterates) & (points.iterates.lams > 0)
        if not corners.any():
            return [points]
        each = (points.take(slice(point, point + 1)) for point in range(len(points)))
        return [
            self._lowered(Vertex.of(self.problem, one)).point if corner else one
            for one, corner in zip(each, corners, strict=True)
        ]

    def _as_solution(self, pieces: list[Certified]) -> Solution:
        problem = self.problem
        if "_driver" in vars(self) and sum(map(len, pieces)) > 1:  # A path is seldom added to.
            self._driver.release()
        points = Iterates.join(problem, [piece.iterates for piece in pieces])
        if not (used := points.coefs.any(axis=0)).all():
            points = replace(points, columns=points.columns[used], coefs=points.coefs[:, used])
        self._last = points.take(np.array([len(points) - 1]))
        opaque = any(dual.subgradient is not None for dual in points.duals or ())
        return Solution(
            points.columns,
            points.coefs,
            points.intercepts,
            points.lams,
            np.concatenate([piece.losses for piece in pieces]),
            np.concatenate([piece.gaps for piece in pieces]),
            solver=_label([method for piece in pieces for method in piece.methods]),
            dual_bound=problem.loss.has_conjugate and not opaque,
            multipliers=lambda: multipliers(problem, points),
        )


def _solve_plain(method: Method, problem: Problem) -> Certified:
    """Solve a relative of the `method`'s problem that has no penalty to vary."""
    return _at_rest(problem, method) or ConvexSolver(problem).plain()


def _least_penalty(problem: Problem, eta: Floats | None) -> Iterates:
    """Return the feasible coefficients of least penalty, of those that give `eta` if any."""
    methods = candidates(problem)
    return Driver(problem, next(methods), methods, *_rough_start(problem)).least_penalty(eta)


def _at_rest(problem: Problem, method: Method) -> Certified | None:
    """Return the solution if no column can move, since the offset holds the best constant."""
    idle = not (problem.movable.any() or problem.origin.any() or problem.general)
    if not (idle and problem.loss.smooth and method.warm):
        return None
    point = Iterates.one(np.empty(0, dtype=np.intp), np.empty(0), 0.0, 0.0)
    losses = problem.mean_loss(problem.offset[None])
    return Certified(point, losses, np.zeros(1), [(method.solver, "")])


def _rough_start(problem: Problem) -> tuple[Iterates, Floats]:
    """Return the origin, at a lambda where few columns would leave it, and a gradient there."""
    if problem.loss.defines("gradient"):
        theta = problem.dual(problem.offset)
    else:
        theta = problem.weights * (problem.y - problem.y @ problem.weights)
        theta *= problem.loss_unit / problem.eta_unit / (np.abs(theta).sum() or 1.0) / 2
    gradient = problem.design.correlate(theta[None])[0]
    rates, kinks = descent_rates(problem, gradient), problem.penalty.shrinkage.weights(1)
    lam = (rates[kinks > 0] / kinks[kinks > 0]).max(initial=0.0)
    lam = lam or problem.balanced_lam * problem.penalty.support.any()
    columns = np.flatnonzero(problem.origin)
    return Iterates.one(columns, problem.origin[columns], 0.0, float(lam)), gradient


def _label(methods: list[tuple[str, str]]) -> str:
    """Return, for example, "native (active set, simplex), clarabel"."""
    names: dict[str, dict[str, None]] = {}
    for solver, name in methods:
        names.setdefault(solver, {}).update({name: None} if name else {})
    return ", ".join(
        f"{solver} ({', '.join(own)})" if own else solver for solver, own in names.items()
    )
