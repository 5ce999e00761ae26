"""The duality gap, which every method's answer must pass.

For any theta with g = Z'theta, the primal objective minus the dual one is a sum of Fenchel-Young
gaps, each never negative and so free of cancellation:

    Σ_i w_i [l(eta_i) + l*(-theta_i / w_i) + eta_i theta_i / w_i]  +  [h(b) + h*(g) - g'b].

Each constraint adds its multiplier times its slack. `shrinkage_gap` has h* in closed form, and
`Regularizer.fenchel_gap` gets it from a prox. A term that has only its CVXPY expression is
certified by the back end's own bound, once the residual of its dual has been checked.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.block import Block
from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.runtime.threads import CACHED_ENTRIES, in_slices
from penreg.solvers.iterates import Dual, Iterates
from penreg.solvers.optimality import excess
from penreg.solvers.proximal.regularizer import Regularizer
from penreg.solvers.proximal.shrinkage import ShrinkageProx
from penreg.solvers.shrinkage_gap import loss_gaps, shrinkage_gaps
from penreg.terms.shrinkage import Shrinkage

#: The share of its size by which round-off may pass a budget or a constraint.
FEASIBLE = 1e-9
# Points: enough for matrix products to pay. Each batch reads the block, so a wide one needs more.
_LEAST_BATCH, _WIDE_BATCH, _WIDE = 16, 50, 500
# A gap under this is a fit that is right to several digits, which a larger tol would accept.
_NEARLY = 1e-4
# A penalty that curves less than this share of the loss would magnify a back end's round-off.
_FAINTEST_CURVE = 1e-5


@dataclass(eq=False, slots=True)
class Certified:
    """Points with their mean losses, their gaps, and the solver and name of each method used."""

    iterates: Iterates
    losses: Floats
    gaps: Floats
    methods: list[tuple[str, str]]

    def __len__(self) -> int:
        return len(self.gaps)

    def take(self, points: slice | np.ndarray) -> Certified:
        """Return some of the points."""
        return Certified(
            self.iterates.take(points), self.losses[points], self.gaps[points], self.methods
        )

    def at(self, lams: Floats) -> Certified:
        """Return the first point, as the solution at each of some other lambdas."""
        copies = self.take(np.zeros(len(lams), dtype=np.intp))
        copies.iterates.lams = lams
        return copies


def certify(
    problem: Problem,
    points: Iterates,
    method: tuple[str, str],
    block: Block | None = None,
    budgets: Floats | None = None,
) -> Certified:
    """Return points with their gaps, as shares of the null model's loss.

    The caller has checked that no column but those of `points` has too large a gradient for a zero.
    """
    block = problem.design.take(points.columns) if block is None else block
    count, entries = len(points), max(len(problem.y), len(points.columns))
    least = _WIDE_BATCH if len(points.columns) > _WIDE and not block.sparse else _LEAST_BATCH
    most = max(least, CACHED_ENTRIES // entries)
    batches = 2 * ceil(count / (2 * most)) if count > most else 1  # Even, to share among threads.
    if problem.budgets or any(dual.bound is not None for dual in points.duals or ()):
        batches = count  # `_measure` reads caps and a bound from a batch's first dual only.
    losses, gaps = np.empty((2, count))

    def measure(part: slice) -> None:
        for batch in range(part.start, part.stop):
            some = slice(batch * count // batches, (batch + 1) * count // batches)
            losses[some], gaps[some] = _measure(problem, points.take(some), block)

    in_numpy = problem.loss.defines("value") and not problem.coupled.any()  # CVXPY can't be shared.
    work = points.coefs.size * len(problem.y) if in_numpy else 0
    in_slices(measure, batches, work, grain=1)
    if budgets is not None:
        spent = problem.penalty.value(points.columns, points.coefs)
        gaps += _complementarity(problem, points.lams, budgets[:count], spent)
    return Certified(points, losses, np.where(np.isnan(gaps), np.inf, gaps), [method])


def shortfall(points: Certified, index: int) -> ConvergenceError:
    """Return the error for a point whose gap is too wide."""
    solver, name = points.methods[-1]
    return gap_error(name or solver, points.gaps[index], points.iterates.lams[index])


def gap_error(method: str, gap: float, lam: float) -> ConvergenceError:
    """Return the error for a gap above tol, with the remedy that suits its size."""
    reached = f"reached a gap of {gap:.1e}" if gap < np.inf else "reached no finite gap"
    remedy = "Try another lambda or budget, or put the columns and y on like scales"
    if gap <= _NEARLY:
        remedy = "If that is near enough, give a tol above it"
    return ConvergenceError(
        f"The solver ({method}) {reached} at lambda = {lam:g}, which is short of tol. {remedy}."
    )


def _measure(problem: Problem, points: Iterates, block: Block) -> tuple[Floats, Floats]:
    """Return each point's mean loss, and its gap in the penalized form."""
    eta = points.eta(problem, block)
    losses = problem.mean_loss(eta)
    theta = problem.dual(eta) if points.duals is None else points.thetas(problem)
    dual = points.duals[0] if points.duals else Dual(theta[0])
    coupling = None
    if dual.prices is not None or dual.subgradient is not None:
        coupling = np.array([own.coupling(problem) for own in points.duals or ()])
    own_losses = losses if points.duals is None else None
    if dual.bound is not None:
        residual = _dual_residual(problem, points, block, dual)
        gaps = np.maximum(_above_bound(problem, points, losses, dual.bound), residual)
    elif Regularizer.is_needed(problem):
        gaps = _proximal_gaps(problem, points, block, eta, theta, coupling, own_losses)
    else:
        capped = dual.capped(problem)
        gaps = shrinkage_gaps(problem, points, block, eta, theta, own_losses, capped, coupling)
    if problem.budgets or problem.linear_rows:
        for point, own in enumerate(points.duals or [dual] * len(points)):
            gaps[point] += constraint_gap(problem, points.take(slice(point, point + 1)), own)
    return losses, gaps


def _proximal_gaps(
    problem: Problem,
    points: Iterates,
    block: Block,
    eta: Floats,
    theta: Floats,
    coupling: Floats | None,
    losses: Floats | None,
) -> Floats:
    """Return the gaps where the penalties are known by their proximal maps."""
    # Divided by its load, theta lies in the domain of the loss's conjugate.
    load = np.maximum(problem.loss.dual_gauge(theta / problem.weights), 1.0)[:, None]
    gradients = block.correlate(theta)
    if coupling is not None:
        gradients -= coupling[:, points.columns]
    regularizer = Regularizer(problem, points.columns)
    drifts = theta.sum(axis=1) * problem.spec.intercept
    gaps = [
        regularizer.fenchel_gap(*point)
        for point in zip(points.lams, points.coefs, gradients / load, drifts, strict=True)
    ]
    return (gaps + loss_gaps(problem, eta, theta, 1 / load, losses)) / problem.loss_unit


def constraint_gap(problem: Problem, point: Iterates, dual: Dual) -> float:
    """Return the sum of each multiplier times its slack; infinity if a constraint is broken."""
    gap = 0.0
    for index, (placed, limit) in problem.budgets.items():
        spent = placed.value(point.columns, point.coefs)
        # A coupling's round-off follows a typical penalty, however small the limit is.
        floor = problem.loss_unit / problem.balanced_lam if placed.couplings else 0.0
        prices = np.array([dual.caps.get(index, 0.0)])
        gap += _complementarity(problem, prices, np.array([limit]), spent, floor)[0]
    if problem.linear_rows:
        A, lower, upper = problem.linear
        coef = np.zeros(A.shape[1])
        coef[point.columns] = point.coefs[0]
        sums, sizes = A @ coef, problem.linear_sizes(coef)
        if (np.maximum(lower - sums, sums - upper) > FEASIBLE * sizes).any():
            return np.inf
        if dual.prices is not None:
            limits = np.where(dual.prices > 0, upper, np.where(dual.prices < 0, lower, sums))
            gap += np.abs(dual.prices * (limits - sums)).sum() / problem.loss_unit
    return gap


def _complementarity(
    problem: Problem, prices: Floats, limits: Floats, spent: Floats, floor: float = 0.0
) -> Floats:
    """Return each price times its unspent limit; infinity if that is overspent."""
    unspent = limits - spent
    waste = prices * np.abs(np.where(prices > 0, unspent, 0.0)) / problem.loss_unit
    return np.where(unspent < -FEASIBLE * (np.abs(limits) + floor), np.inf, waste)


def _above_bound(problem: Problem, point: Iterates, losses: Floats, bound: float) -> Floats:
    """Return how far the penalized objective is from a back end's bound on it."""
    where, lam = (point.columns, point.coefs), point.lams[0]
    objectives = losses + problem.fixed.value(*where)
    if lam > 0:
        objectives += lam * problem.penalty.value(*where)
    return np.abs(objectives - bound) / problem.loss_unit


def _dual_residual(problem: Problem, point: Iterates, block: Block, dual: Dual) -> float:
    """Return how far a back end's dual is from balancing the shrinkage and the intercept."""
    columns, capped = point.columns, dual.capped(problem)
    shrinkage = problem.shrinkage(point.lams[0], columns)
    shrinkage = shrinkage if capped is None else shrinkage + capped.take(columns)
    gradient, drift = block.correlate(dual.theta), dual.theta.sum()
    if (coupling := dual.coupling(problem)) is not None:
        gradient, drift = gradient - coupling[columns], drift - coupling[-1]
    drift *= problem.spec.intercept * problem.eta_unit / problem.loss_unit

    # A bound balances any gradient, and a constant column has none to compare with.
    rising = np.where(np.isinf(problem.upper[columns]), gradient, 0.0)
    falling = np.where(np.isinf(problem.lower[columns]), -gradient, 0.0)
    curved = sum(shrinkage.curved.values(), 0 * gradient) > 0
    rates = np.maximum(rising, falling).clip(0.0) * (~curved & (problem.design.norms[columns] > 0))
    worst = (excess(shrinkage, rates) / problem.gradient_units[columns]).max(initial=0.0)
    on = np.flatnonzero(curved & (shrinkage.group_weights == 0))
    gap = _curved_gap(problem, shrinkage.take(on), columns[on], point.coefs[0, on], gradient[on])
    return max(worst, abs(drift), gap)


def _curved_gap(
    problem: Problem, shrinkage: Shrinkage, columns: Indices, coef: Floats, gradient: Floats
) -> float:
    """Return h(b) + h*(g) - g'b for a curved shrinkage, which balances any gradient at a price."""
    steps = problem.loss_unit / problem.gradient_units[columns] ** 2 / _FAINTEST_CURVE
    bounds = problem.lower[columns], problem.upper[columns]
    best = ShrinkageProx(shrinkage, steps, bounds)(coef + steps * gradient)
    gap = shrinkage.value(coef) - shrinkage.value(best) + gradient @ (best - coef)
    return float(gap) / problem.loss_unit
