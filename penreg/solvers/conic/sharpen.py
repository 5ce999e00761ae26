"""From a back end's blurred answer to one with exact zeros, bounds and ties."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Floats
from penreg.problem import Problem
from penreg.solvers.conic.point import Point, Units
from penreg.solvers.optimality import pressure

_MOST_NEWTON_COLUMNS = 1500
_MOST_NEWTON_STEPS = 30


def snapped(problem: Problem, point: Point, units: Units, tolerance: float) -> Point:
    """Put each coefficient on the kink or bound that holds it.

    At the optimum either a coefficient's distance from its kink is 0, or the slack in its
    optimality condition is. An interior-point method leaves both small, so in normalized units the
    smaller is taken to be the zero. `tolerance` settles the ties that coupled penalties cause.
    """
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
    # A weight too small to matter is a multiplier that should be 0, and holds nothing.
    zero &= np.abs(coef) / unit < 1e-3
    coef = np.where(zero | (np.abs(coef) < 1e-15 * unit), 0.0, coef)
    for edge, side in ((lower, -1), (upper, 1)):
        if np.isfinite(edge).any():
            push = side * (gradient - shrinkage.gradient(np.where(np.isfinite(edge), edge, 0.0)))
            push = np.clip((push - l1 * (edge == 0)) * unit / units.objective, 1e-10, 1e-3)
            coef = np.where(side * (edge - coef) / unit < push, edge, coef)
    if point.coupling is not None:
        coef = _tied(problem, replace(point, coef=coef), units, tolerance)
    return within_budgets(problem, replace(point, coef=np.clip(coef, lower, upper)), None)


def _tied(problem: Problem, point: Point, units: Units, tolerance: float) -> Floats:
    """Let each coupled penalty make its own zeros and ties exact."""
    full = point.full_coef(len(problem.origin))
    full[problem.coupled & (np.abs(full) < 1e-3 * tolerance * units.coef)] = 0.0
    for placed in problem.penalties:
        for coupling in placed.couplings if placed is not problem.penalty or point.lam else ():
            on, view = coupling.columns, coupling.view
            near = tolerance * view * units.coef[on]
            full[on] = coupling.term.snap(view * full[on], near) / view
    return full[point.columns]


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


def polished(problem: Problem, point: Point, units: Units, budget: float | None) -> Point | None:
    """Solve the optimality conditions by Newton's method, with signs and active limits fixed.

    This takes a smooth loss, and no term that only CVXPY describes.
    """
    if not problem.loss.smooth or point.coupling is not None:
        return None
    columns, limits = point.columns, point.limits(problem, budget)
    lower, upper, unit = problem.lower[columns], problem.upper[columns], units.coef[columns]
    base = problem.shrinkage(point.lam if budget is None else 0.0, columns)
    limited = [placed.shrinkage.take(columns) for placed, _, _ in limits]
    sizes = np.array([limit for _, limit, _ in limits])
    multipliers = np.array([multiplier for _, _, multiplier in limits])
    unspent = sizes - np.array([h.value(point.coef) for h in limited])
    binding = (multipliers * sizes**2 > unspent * units.objective) & (sizes > 0)
    multipliers, coef, intercept = multipliers * binding, point.coef.copy(), point.intercept
    has_intercept = int(problem.spec.intercept)

    for _ in range(_MOST_NEWTON_STEPS):
        shrinkage = sum((h.times(m) for h, m in zip(limited, multipliers, strict=True)), base)
        on = np.flatnonzero((coef != 0) & (lower < coef) & (coef < upper))
        if len(on) > _MOST_NEWTON_COLUMNS:
            return None
        eta = problem.predictor(point.block, coef, np.array(intercept))
        rows = np.vstack([point.block.take(on).dense(), np.ones((has_intercept, len(eta)))])
        scale = np.r_[unit[on], [units.eta] * has_intercept]
        hessian = (rows * (problem.weights * problem.loss.curvature(problem.y, eta))) @ rows.T
        whole = shrinkage.gradient(coef)  # Group norms need the coefficients at bounds as well.
        nonzero = np.flatnonzero(coef)
        inner = np.searchsorted(nonzero, on)
        hessian[: len(on), : len(on)] += shrinkage.take(nonzero).hessian(coef[nonzero])[
            np.ix_(inner, inner)
        ]
        residual = rows @ problem.dual(eta) - np.r_[whole[on], [0.0] * has_intercept]
        active = np.flatnonzero(binding)
        normals = np.zeros((len(active), len(scale)))
        over = np.zeros(len(active))
        for row, i in enumerate(active):
            normals[row, : len(on)] = limited[i].gradient(coef)[on] * unit[on] / sizes[i]
            over[row] = limited[i].value(coef) / sizes[i] - 1
        system = np.block(
            [
                [hessian * np.outer(scale, scale) / units.objective, normals.T],
                [normals, np.zeros((len(active), len(active)))],
            ]
        )
        if not np.isfinite(system).all():
            return None
        balance = 1 / np.sqrt(np.abs(system).max(axis=1, initial=1e-30))
        right = np.r_[residual * scale / units.objective, -over]
        step = (
            balance
            * np.linalg.lstsq(system * np.outer(balance, balance), balance * right, 1e-13)[0]
        )
        moved = coef[on] + step[: len(on)] * unit[on]
        crossed = (shrinkage.weights(1)[on] > 0) & (moved * np.sign(coef[on]) < 1e-13 * unit[on])
        if shrinkage.groups is not None:
            full = coef.copy()
            full[on] = moved
            turned = shrinkage.group_sums(full * coef / unit**2) < 1e-26
            crossed |= (turned & (shrinkage.group_weights > 0))[on]
        coef[on] = np.clip(np.where(crossed, 0.0, moved), lower[on], upper[on])
        intercept += has_intercept and step[len(on)] * units.eta
        multipliers[active] += step[len(scale) :] * units.objective / sizes[active]
        if (multipliers < 0).any():
            binding, multipliers = multipliers > 0, np.maximum(multipliers, 0.0)
        elif np.abs(step).max(initial=0.0) < 1e-9 and not crossed.any():
            break
    return replace(
        point,
        coef=coef,
        intercept=intercept,
        theta=problem.dual(problem.predictor(point.block, coef, np.array(intercept))),
        lam=point.lam if budget is None else float(multipliers[-1]),
        budget_multipliers=dict(zip(point.budget_multipliers, multipliers.tolist(), strict=False)),
    )
