"""From a back end's blurred answer to one with exact zeros, bounds and ties."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.problem import Problem
from penreg.solvers.conic.point import Point, Units
from penreg.solvers.optimality import pressure


def snapped(
    problem: Problem, point: Point, units: Units, tolerance: float, farthest: float = 1e-3
) -> Point:
    """Put each coefficient on the kink or bound that holds it.

    At the optimum either a coefficient's distance from its kink is 0, or the slack in its
    optimality condition is. An interior-point method leaves both small, so in normalized units the
    smaller is taken to be the zero. `tolerance` settles the ties that coupled penalties cause,
    and no coefficient moves further than `farthest`.
    """
    point = _without_idle_caps(problem, point)
    columns, coef, gradient = point.columns, point.coef, point.gradient()
    unit, lower, upper = units.coef[columns], problem.lower[columns], problem.upper[columns]
    shrinkage = point.shrinkage(problem).take(columns)
    l1, radius = shrinkage.weights(1), shrinkage.group_weights
    with np.errstate(divide="ignore", invalid="ignore"):
        zero = (l1 > 0) & (np.abs(coef) / unit <= np.maximum(1 - np.abs(gradient) / l1, 1e-10))
        if shrinkage.groups is not None:
            allowed = gradient - pressure(shrinkage, 0 * coef, gradient, lower, upper)
            pulls = np.sqrt(shrinkage.group_sums(np.maximum(np.abs(allowed) - l1, 0.0) ** 2))
            lengths = np.sqrt(shrinkage.group_sums((coef / unit) ** 2))
            zero |= (radius > 0) & (lengths <= np.maximum(1 - pulls / radius, 1e-10))
            zero |= (radius > 0) & (np.abs(coef) / unit <= 1e-10 * lengths)  # Noise in a group.
    # A weight too small to matter is a multiplier that should be 0, and holds nothing.
    zero &= np.abs(coef) / unit < farthest
    coef = np.where(zero | (np.abs(coef) < 1e-15 * unit), 0.0, coef)
    for edge, side in ((lower, -1), (upper, 1)):
        if np.isfinite(edge).any():
            push = side * (gradient - shrinkage.gradient(np.where(np.isfinite(edge), edge, 0.0)))
            push = np.clip((push - l1 * (edge == 0)) * unit / units.objective, 1e-10, farthest)
            coef = np.where(side * (edge - coef) / unit < push, edge, coef)
    if point.coupling is not None:
        coef = _tied(problem, replace(point, coef=coef), units, tolerance)
        coef = _on_linear_rows(problem, columns, np.clip(coef, lower, upper))
    return within_budgets(problem, replace(point, coef=np.clip(coef, lower, upper)), None)


def _without_idle_caps(problem: Problem, point: Point) -> Point:
    """Clear the trace of a multiplier that a back end leaves on a cap with room to spare."""
    multipliers = dict(point.budget_multipliers)
    for index, multiplier in multipliers.items():
        placed, limit = problem.budgets[index]
        slack = placed.value(point.columns, point.coef[None])[0] < limit * (1 - 1e-4)
        if slack and multiplier * limit < 1e-6 * problem.loss_unit:
            multipliers[index] = 0.0
    return replace(point, budget_multipliers=multipliers)


def _tied(problem: Problem, point: Point, units: Units, tolerance: float) -> Floats:
    """Let each coupled penalty make its own zeros and ties exact."""
    full = point.full_coef(len(problem.origin))
    full[problem.coupled & (np.abs(full) < 1e-3 * tolerance * units.coef)] = 0.0
    for placed in problem.penalties:
        for coupling in placed.couplings if placed is not problem.penalty or point.lam else ():
            on, view = coupling.columns, coupling.view
            near = tolerance * view * units.coef[on]
            seen = view * full[on]
            tied = coupling.term.snap(seen, near)
            # What moves by round-off alone stays, so that it stays on its bound.
            full[on] = np.where(np.abs(tied - seen) <= 5e-16 * np.abs(seen), full[on], tied / view)
    return full[point.columns]


def _on_linear_rows(problem: Problem, columns: Indices, coef: Floats) -> Floats:
    """Restore the `Linear` rows that snapping broke by a hair, moving no zero, bound or tie."""
    free = (coef != 0) & (problem.lower[columns] < coef) & (coef < problem.upper[columns])
    for placed in problem.penalties:
        free &= ~placed.coupled[columns]
    if not problem.linear_rows or not free.any():
        return coef
    from scipy.sparse import diags_array, vstack
    from scipy.sparse.linalg import lsqr

    matrices, *limits = zip(*problem.linear_rows.values(), strict=True)
    lower, upper = map(np.concatenate, limits)
    A = vstack(matrices, format="csr")[:, columns]
    sums, sizes = A @ coef, abs(A) @ np.abs(coef)
    misses = np.clip(sums, lower, upper) - sums
    tight = (np.minimum(sums - lower, upper - sums) <= 1e-9 * sizes) & (sizes > 0)
    if not tight.any():
        return coef
    room = np.abs(coef) * free
    shares = diags_array(1 / sizes[tight]) @ A[tight] @ diags_array(room)
    change = lsqr(shares, misses[tight] / sizes[tight], atol=1e-10, btol=1e-10)[0]
    return coef + room * change if np.abs(change).max() < 1e-5 else coef


def within_budgets(problem: Problem, point: Point, budget: float | None) -> Point:
    """Shrink the coefficients by the hair by which a back end may overspend a budget."""
    origin = problem.origin[point.columns]
    for placed, limit, _ in point.limits(problem, budget):
        shrinkage = placed.shrinkage.take(point.columns)
        spent, least = shrinkage.value(point.coef), shrinkage.value(origin)
        if spent > limit >= least and not placed.couplings:
            inside = (problem.lower[point.columns] < point.coef) & shrinkage.support
            inside &= point.coef < problem.upper[point.columns]
            rate = shrinkage.gradient(point.coef) @ ((point.coef - origin) * inside)
            share = min((spent - limit) / rate, 1.0) if rate > 0 else 0.0
            point = replace(point, coef=point.coef - share * inside * (point.coef - origin))
    return point


def with_enough_lam(problem: Problem, point: Point) -> Point:
    """Raise a budget's multiplier until the L1 weights cover the pull on every column.

    A back end sees the multiplier times the budget, so under a tiny budget it finds few digits.
    """
    rates = problem.penalty.shrinkage.weights(1)[point.columns]
    shrinkage, gradient = point.shrinkage(problem).take(point.columns), point.gradient()
    edges = problem.lower[point.columns], problem.upper[point.columns]
    gradient = gradient - pressure(shrinkage, point.coef, gradient, *edges)
    short = np.abs(gradient - shrinkage.smooth_gradient(point.coef)) - shrinkage.weights(1)
    return replace(point, lam=point.lam + (short[rates > 0] / rates[rates > 0]).max(initial=0.0))
