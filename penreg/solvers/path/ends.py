"""The two ends of a path: the null fit with its lambda_max, and the unpenalized fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from penreg.arrays import Floats
from penreg.cached import cached_property
from penreg.errors import ConvergenceError, InfeasibleError, UnboundedError
from penreg.problem import Problem
from penreg.solvers.certificate import Certified, shortfall
from penreg.solvers.iterates import Iterates
from penreg.solvers.optimality import dual_norm, has_unique_dual
from penreg.solvers.path.frontier import Frontier
from penreg.solvers.path.uniqueness import is_unique
from penreg.solvers.path.vertex import Vertex
from penreg.solvers.proximal.regularizer import Regularizer
from penreg.solvers.shifts import as_the_loss_sees, with_reference_class
from penreg.terms.quadratic import Quadratic

# The penalty is at its least once the rest of it costs this share of the null loss.
_AT_LEAST = 2e-8
# If it costs less than this share in two decades running, it fades away and has no lambda_max.
_FADING = 1e-4
_STEADY_FALL = 0.01  # So too if the last decade left this share of the cost; a kink leaves none.
_MOST_DECADES = 20
_LARGEST_OBJECTIVE = 1e4  # In null losses. The usual tol is then the finest share of it.
_FINEST = 1e-11  # The least share of the objective that a gap can be.
_PERFECT = 1e-9  # A fit is perfect if it leaves this share of the null loss.
_RESOLVED = 1e-5  # Its penalty must be known to this share.
_NEAR_BOUND = 1e-10  # In typical coefficients: too near to move a `Linear` row past its tolerance.
_PRESSING = 1e-4  # In typical gradients: a multiplier that is well above a solver's error.
#: Below this share of the null loss, lambda times the budget is near enough to 0 to compare with
#: the unpenalized fit.
FAINT = 1e-4
_LOW = 3e-3  # Lambda itself must be under this share of `Problem.balanced_lam`.


class Ends:
    """Finds each end when it is first asked for.

    The null fit comes in three forms, each from the last. `pinned` is the quick one, where the
    penalty holds its columns at zero. `null` always exists, but its lambda may be too large.
    `first` has the least lambda.

    Parameters
    ----------
    solve_plain
        Solves another problem, which has no penalty to vary.
    least_penalty
        Gives a problem's feasible coefficients of least penalty, of those with a given eta if any.
    """

    def __init__(
        self,
        problem: Problem,
        frontier: Frontier,
        solve_plain: Callable[[Problem], Certified],
        least_penalty: Callable[[Problem, Floats | None], Iterates],
    ) -> None:
        self._problem, self._frontier = problem, frontier
        self._solve_plain, self._least_penalty = solve_plain, least_penalty
        self._decades: dict[int, Vertex] = {}

    @cached_property
    def pinned(self) -> tuple[Certified, Floats] | None:
        """The null fit and its negative gradient, if that fit holds each penalized column at rest.

        Its lambda is the penalty's dual norm of the gradient, which is lambda_max unless other
        duals would do as well.
        """
        problem = self._problem
        coupled = any(placed.couplings for placed in problem.penalties)
        if problem.has_mixed_groups or (coupled and not Regularizer.has_dual_norm(problem)):
            return None
        try:
            null = self._solve_plain(problem.pinned())
        except InfeasibleError:
            return None
        gradient = null.iterates.gradients(problem)[0]
        if coupled:
            lam = Regularizer(problem, np.flatnonzero(problem.penalty.support)).dual_norm(gradient)
        else:
            lam = dual_norm(problem, gradient)
        return None if lam is None else (null.at(np.array([lam])), gradient)

    @cached_property
    def fades(self) -> bool:
        """Whether the penalty is of couplings that reach 0 with no slope, and so no lambda_max."""
        problem, penalty = self._problem, self._problem.penalty
        if penalty.shrinkage.support.any():
            return False
        degrees = ((c.term, c.term.homogeneity(len(c.columns))) for c in penalty.couplings)
        terms = [term for term, degree in degrees if degree is None or degree <= 1]
        if not (terms or problem.spec.constraints):
            return True
        squares = all(isinstance(term, Quadratic) and not term.linear.any() for term in terms)
        return squares and self.least == 0

    @cached_property
    def least(self) -> float:
        """The least penalty that the constraints allow."""
        problem, origin = self._problem, self._problem.origin
        if is_least_at_origin(problem):
            return float(problem.penalty.value(np.arange(len(origin)), origin[None])[0])
        try:
            point = self._least_penalty(problem, None)
        except UnboundedError:
            return -np.inf
        least = float(problem.penalty.value(point.columns, point.coefs)[0])
        return least if abs(least) * problem.balanced_lam > _AT_LEAST * problem.loss_unit else 0.0

    @cached_property
    def lam_max(self) -> float:
        """The least lambda from which on the solution stays the same, or infinity."""
        if np.isinf(self.least) or self.fades:
            return np.inf
        if self.pinned:
            return self.first.lam
        for decade in range(_MOST_DECADES):
            if self._is_least(decade):
                return self.first.lam
            objective = self._lam_at(decade + 1) * abs(self.least) / self._problem.loss_unit
            if objective > _LARGEST_OBJECTIVE:
                break
        return np.inf

    @cached_property
    def null(self) -> Vertex:
        """The best fit of least penalty, at a lambda from which on it is optimal."""
        if self.pinned:
            return Vertex.of(self._problem, self.pinned[0])
        for decade in filter(self._is_least, range(_MOST_DECADES)):
            vertex = self._at_decade(decade)
            return vertex.at(np.inf) if self._is_fading(decade) else vertex
        raise ConvergenceError("No lambda brings the penalty to its least value. Raise the budget.")

    def _lam_at(self, decade: int) -> float:
        return self._problem.balanced_lam * 10.0**decade

    def _at_decade(self, decade: int) -> Vertex:
        if decade not in self._decades:
            self._decades[decade] = self._frontier.at(self._lam_at(decade))
        return self._decades[decade]

    def _rest_costs(self, decade: int) -> float:
        """Return what the penalty above its least costs there, as a share of the null loss."""
        vertex = self._at_decade(decade)
        return vertex.lam * (vertex.spent - self.least) / self._problem.loss_unit

    def _is_least(self, decade: int) -> bool:
        vertex = self._at_decade(decade)
        within_gap = self._rest_costs(decade) <= _AT_LEAST + vertex.point.gaps[0]
        return within_gap or vertex.spent - self.least <= _AT_LEAST * abs(self.least)

    def _is_fading(self, decade: int) -> bool:
        """Tell whether the penalty nears its least without reaching it, which a free norm can't."""
        penalty = self._problem.penalty
        norm = not penalty.shrinkage.curved and penalty.couples_by_norms
        if decade < 1 or (norm and self.least == 0):
            return False
        here, before = self._rest_costs(decade), self._rest_costs(decade - 1)
        steady = _STEADY_FALL * before < here < before
        return steady or (decade > 1 and before < self._rest_costs(decade - 2) < _FADING)

    @cached_property
    def first(self) -> Vertex:
        """The null fit at lambda_max, which may be infinite."""
        null = self.null
        exact = self.pinned and has_unique_dual(self._problem, null.point.iterates)
        if self.pinned and not exact and null.lam == np.inf:
            # A curved penalty holds no zero, but the loss's own kinks may.
            other = self._at_decade(0)
            if self._frontier.ties(other, null):
                null = self._frontier.with_dual_of(null, other)
        if exact or not 0 < null.lam < np.inf:
            return null
        return self._frontier.least_multiplier(null)

    @cached_property
    def unpenalized(self) -> Vertex:
        """The solution at lambda = 0; of several, the one of least penalty."""
        problem = self._problem
        plain = self._solve_plain(with_reference_class(problem.unpenalized()))
        if problem.leaves_domain(plain.iterates.columns, plain.iterates.coefs):
            plain = self._solve_plain(problem.unpenalized_in_domain())
        held = as_the_loss_sees(_held_on_bounds(problem, plain.iterates))
        if problem.fixed.support.any() or is_unique(held, plain.iterates):
            return Vertex.of(problem, plain)
        eta = plain.iterates.eta(held)[0]
        least = _on_bounds(problem, self._least_penalty(held, eta))
        point = replace(plain, iterates=least, losses=problem.mean_loss(least.eta(problem)))
        vertex = self._frontier.with_dual_of(Vertex.of(problem, point), Vertex.of(problem, plain))
        if not vertex.point.gaps[0] <= problem.spec.tol:
            raise shortfall(vertex.point, 0)
        return vertex


def is_least_at_origin(problem: Problem) -> bool:
    """Tell whether `origin` is known to be a feasible point of least penalty."""
    # A convex term is least at zero if it is a norm, or ignores signs.
    even = all(c.term.is_seminorm or c.ignores_signs for c in problem.penalty.couplings)
    return even and problem.origin_is_feasible and not problem.origin[problem.penalty.coupled].any()


def unpenalized_near(
    problem: Problem, vertex: Vertex, budget: float, unpenalized: Callable[[], Vertex | None]
) -> Vertex | None:
    """Return the `unpenalized` fit, if a solution's lambda is all but 0.

    Where there is no such fit, as with separated classes, the solution stands in for it once
    the rest of the budget is worth nothing.
    """
    if end := _perfect(problem, vertex):
        return end
    worth = vertex.lam * abs(budget) / problem.loss_unit
    if worth >= FAINT or vertex.lam >= _LOW * problem.balanced_lam:
        return None
    if (end := unpenalized()) is None and worth < FAINT * problem.spec.tol:
        return vertex.at(0.0)
    return end


def _perfect(problem: Problem, vertex: Vertex) -> Vertex | None:
    """Return a solution as the unpenalized fit, if a loss with a kink has nothing left to gain."""
    left = (vertex.cost - problem.saturated_loss) / problem.loss_unit
    kinked = problem.loss.has_prox and (problem.loss.whole or not problem.loss.smooth)
    stated = len(problem.general) == len(problem.linear_rows)
    if not (kinked and stated) or problem.fixed.support.any() or left > _PERFECT:
        return None
    if (
        vertex.lam * vertex.spent * _RESOLVED
        < max(vertex.point.gaps[0], _FINEST) * problem.loss_unit
    ):
        return None  # Lambda is too faint to have made its penalty the least.
    duals = vertex.point.iterates.duals
    idle = replace(vertex.point.iterates, duals=duals and [duals[0].zeroed()])
    point = replace(vertex.point, iterates=idle, gaps=np.array([max(left, 0.0)]))
    return replace(vertex, point=point).at(0.0)


def _held_on_bounds(problem: Problem, point: Iterates) -> Problem:
    """Fix the coefficients whose bounds have a multiplier, since those bind at every solution."""
    if not problem.boxes:
        return problem
    coef = point.on(np.arange(len(problem.origin))).coefs[0]
    pressure = point.gradients(problem)[0] / problem.gradient_units
    lower = np.where((coef == problem.upper) & (pressure > _PRESSING), coef, problem.lower)
    upper = np.where((coef == problem.lower) & (pressure < -_PRESSING), coef, problem.upper)
    return replace(problem, lower=lower, upper=upper)


def _on_bounds(problem: Problem, point: Iterates) -> Iterates:
    """Put exactly on their bounds the coefficients that only the given eta held there."""
    coefs, columns = point.coefs, point.columns
    near = _NEAR_BOUND * problem.loss_unit / problem.gradient_units[columns]
    for edge in (problem.lower[columns], problem.upper[columns]):
        coefs = np.where(np.abs(coefs - edge) <= near, edge, coefs)
    return replace(point, coefs=coefs)
