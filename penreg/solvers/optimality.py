"""Optimality: g = Z'theta lies in ∂h(b) + N(b), for shrinkage h and the bounds' normal cone N."""

from __future__ import annotations

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.problem import Problem
from penreg.terms.shrinkage import Shrinkage

#: The share of a typical gradient that may be round-off.
ROUND_OFF = 1e-13


def pull(problem: Problem, gradient: Floats, columns: Indices | slice = slice(None)) -> Floats:
    """Return how hard the loss pulls each coefficient from `origin`, where the bounds allow."""
    if not problem.boxes:
        return np.abs(gradient) * problem.movable[columns]
    origin = problem.origin[columns]
    up, down = origin < problem.upper[columns], origin > problem.lower[columns]
    return np.maximum(np.maximum(gradient * up, -gradient * down), 0.0)


def excess(shrinkage: Shrinkage, pulls: Floats) -> Floats:
    """Return how far the pull on each coefficient or group exceeds what can hold it at zero."""
    beyond = pulls - shrinkage.weights(1)
    if shrinkage.groups is None:
        return beyond
    lengths = np.sqrt(shrinkage.group_sums(np.maximum(beyond, 0.0) ** 2))
    return np.where(shrinkage.groups >= 0, lengths - shrinkage.group_weights, beyond)


def top_lam(problem: Problem, gradient: Floats) -> float:
    """Return the least lambda that holds every penalized coefficient at `origin`, or infinity.

    The excess is convex in lambda, so Newton's method climbs to each column's root; it takes one
    step unless groups are mixed with L1.
    """
    penalty, fixed, origin = problem.penalty.shrinkage, problem.fixed.shrinkage, problem.origin
    noise, pulls = ROUND_OFF * problem.gradient_units, pull(problem, gradient) * penalty.support
    if origin.any():
        penalty, fixed = _linearized(penalty, origin), _linearized(fixed, origin)
    rates = penalty.weights(1)
    lams, shrinkage = np.zeros(len(pulls)), fixed + penalty.times(0.0)
    for _ in range(100):
        over, slopes = excess(shrinkage, pulls), rates
        if shrinkage.groups is not None:
            beyond = shrinkage.direction(np.maximum(pulls - shrinkage.weights(1), 0.0))
            grouped = penalty.group_weights + shrinkage.group_sums(beyond * rates)
            slopes = np.where(shrinkage.groups >= 0, grouped, rates)
        rising = over > noise
        with np.errstate(divide="ignore"):
            lams[rising] += over[rising] / slopes[rising]
        if shrinkage.groups is None or not rising.any() or np.isinf(lams).any():
            break
        shrinkage = fixed + penalty.times(lams)
    return float(lams.max())


def _linearized(shrinkage: Shrinkage, coef: Floats) -> Shrinkage:
    """Return the L1 and group terms that grow as h does, to first order, outwards from b."""
    slopes = np.where(coef == 0, shrinkage.weights(1), np.abs(shrinkage.gradient(coef)))
    if shrinkage.groups is None:
        return Shrinkage(shrinkage.size, {1: slopes})
    kinked = shrinkage.group_sums(coef**2) == 0
    groups = np.where(kinked, shrinkage.groups, -1)
    return Shrinkage(shrinkage.size, {1: slopes}, groups, kinked * shrinkage.group_weights)


def kinks(problem: Problem, coef: Floats, eta: Floats) -> tuple[Indices, Floats]:
    """Return the free columns, and Z' on them and the intercept at the interpolated rows."""
    free = np.flatnonzero((coef != 0) & (problem.lower < coef) & (coef < problem.upper))
    rows = np.abs(problem.y - eta) < 1e-7 * problem.eta_unit
    ones = np.ones((int(problem.spec.intercept), rows.sum()))
    return free, np.vstack([problem.design.take(free).dense()[:, rows], ones])


def is_corner(problem: Problem, coef: Floats, eta: Floats) -> bool:
    """Tell whether the interpolated rows' duals can make up for a change in lambda."""
    free, matrix = kinks(problem, coef, eta)
    # Rows are weighted, since a power's slope at a coefficient near 0 is mostly noise.
    sizes, rates = np.full(len(matrix), problem.eta_unit), np.zeros(len(matrix))
    sizes[: len(free)] = np.abs(coef[free])
    rates[: len(free)] = problem.penalty.shrinkage.gradient(coef)[free]
    rates, matrix = rates * sizes, matrix * sizes[:, None]
    left = rates - matrix @ np.linalg.lstsq(matrix, rates)[0]
    return bool(left @ left <= 1e-6 * (rates @ rates))


def mismatch(shrinkage: Shrinkage, coefs: Floats, gradient: Floats) -> Floats:
    """Return g minus the nearest subgradient of h at b."""
    l1 = shrinkage.weights(1)
    rest = np.where(
        coefs == 0, gradient - np.clip(gradient, -l1, l1), gradient - shrinkage.gradient(coefs)
    )
    if shrinkage.groups is not None:
        idle = shrinkage.group_sums(coefs**2) == 0
        lengths = np.sqrt(shrinkage.group_sums(rest**2))
        rest -= idle * np.minimum(lengths, shrinkage.group_weights) * shrinkage.direction(rest)
    return rest


def pressure(
    shrinkage: Shrinkage, coefs: Floats, gradient: Floats, lower: Floats, upper: Floats
) -> Floats:
    """Return the part of g that presses on a bound: positive at an upper one."""
    held = shrinkage.weights(1)
    if coefs.any():
        held, gradient = held * (coefs == 0), gradient - shrinkage.gradient(coefs)
    beyond = gradient - np.minimum(np.maximum(gradient, -held), held)
    return _one_sided(beyond, coefs <= lower, coefs >= upper)


def _one_sided(values: Floats, negative: Mask, positive: Mask) -> Floats:
    """Keep the negative values only where `negative` says so, and the positive ones likewise."""
    return np.minimum(values, 0.0) * negative + np.maximum(values, 0.0) * positive


def box_multipliers(
    problem: Problem,
    shrinkage: Shrinkage,
    coef: Floats,
    gradient: Floats,
    columns: Indices | None = None,
) -> dict[int, Any]:
    """Return the multipliers of each `Bounds`, in the data's units. The first to bind gets all.

    With `columns`, the arguments are on those only, and no other column presses on a bound.
    """
    on = slice(None) if columns is None else columns
    scale, multipliers = problem.design.scale[on], {}
    left = pressure(shrinkage, coef, gradient, problem.lower[on], problem.upper[on]) * scale
    for index, (low, high) in problem.boxes.items():
        taken = _one_sided(left, low[on] * scale == coef, high[on] * scale == coef)
        multipliers[index] = np.zeros((*gradient.shape[:-1], len(low)))
        multipliers[index][..., on], left = taken + 0.0, left - taken
    return multipliers
