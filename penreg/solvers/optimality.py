"""Optimality: g = Z'theta lies in ∂h(b) + N(b), for shrinkage h and the bounds' normal cone N."""

from __future__ import annotations

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.problem import Problem
from penreg.solvers.iterates import Iterates
from penreg.terms.shrinkage import Shrinkage

#: The share of a typical gradient that may be round-off.
ROUND_OFF = 1e-13
#: Added to a divisor that may be zero.
UNDERFLOW = 1e-300
# A constraint or a row is taken to be on its limit or kink within this share of its size.
_BINDING = 1e-6
_MOST_NEWTON_STEPS = 100
# With more, a search for the least lambda costs less than a test of their rank.
_MOST_NORMALS = 200


def is_kinked(shrinkage: Shrinkage) -> Mask:
    """Tell which coefficients have a kink at zero, their own or their group's."""
    return shrinkage.weights(1) + shrinkage.group_weights > 0


def descent_rates(
    problem: Problem, gradient: Floats, columns: Indices | slice = slice(None)
) -> Floats:
    """Return how fast the loss falls as each coefficient leaves `origin`, where bounds allow."""
    if not problem.boxes:
        rates, movable = np.abs(gradient), problem.movable[columns]
        return rates if movable.all() else rates * movable
    origin = problem.origin[columns]
    up, down = origin < problem.upper[columns], origin > problem.lower[columns]
    return np.maximum(np.maximum(gradient * up, -gradient * down), 0.0)


def excess(shrinkage: Shrinkage, descents: Floats) -> Floats:
    """Return each descent rate less its L1 weight; in a group, ‖those‖₂ less the group's weight."""
    beyond = descents - shrinkage.weights(1)
    if shrinkage.groups is None:
        return beyond
    lengths = np.sqrt(shrinkage.group_sums(np.maximum(beyond, 0.0) ** 2))
    return np.where(shrinkage.groups >= 0, lengths - shrinkage.group_weights, beyond)


def dual_norm(problem: Problem, gradient: Floats) -> float:
    """Return the least lambda that holds every penalized coefficient at `origin`, or infinity.

    The excess is convex in lambda, so Newton's method rises to each column's root; it takes one
    step unless groups are mixed with L1.
    """
    penalty, fixed, origin = problem.penalty.shrinkage, problem.fixed.shrinkage, problem.origin
    noise = ROUND_OFF * problem.gradient_units
    descents = descent_rates(problem, gradient) * penalty.support
    if origin.any():
        penalty, fixed = _linearized(penalty, origin), _linearized(fixed, origin)
    rates = penalty.weights(1)
    lams, shrinkage = np.zeros(len(descents)), fixed + penalty.times(0.0)
    for _ in range(_MOST_NEWTON_STEPS):
        over, slopes = excess(shrinkage, descents), rates
        if shrinkage.groups is not None:
            beyond = shrinkage.direction(np.maximum(descents - shrinkage.weights(1), 0.0))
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


def has_unique_dual(problem: Problem, null: Iterates) -> bool:
    """Tell whether the null fit has only one dual, which then gives lambda_max."""
    if problem.general or problem.budgets:
        return False
    if problem.loss.smooth:
        return True
    free = _off_every_kink(problem, null)[0]
    on_kink = _rows_on_kink(problem, null.eta(problem)[0])
    return bool(on_kink.sum() <= free.sum() + problem.spec.intercept)


def may_be_corner(problem: Problem, points: Iterates) -> Mask:
    """Tell, for each point, whether a range of lambdas may give it.

    Each coefficient off every kink gives the duals an equation. Lambda is pinned down if those
    outnumber the other unknowns: one for each binding constraint, and each row on a kink.
    Nor may those be able to stand in for lambda, as a cap on the penalty itself can.
    """
    if not (problem.loss.smooth or problem.loss.has_prox):
        return np.ones(len(points), dtype=bool)  # Only CVXPY knows where its kinks are.
    smooth = not _has_kinks(problem)
    # Whatever its kinks, a homogeneous penalty gives Euler's equation, g'b = lam d P(b).
    homogeneous = all(c.term.homogeneity(len(c.columns)) for c in problem.penalty.couplings)
    if smooth and homogeneous and not (problem.spec.constraints or problem.fixed.couplings):
        return np.zeros(len(points), dtype=bool)
    free = _off_every_kink(problem, points)
    if smooth and not (problem.coupled.any() or problem.budgets):
        return (free & problem.penalty.support[points.columns]).sum(axis=1) == 0
    each = (points.take(slice(i, i + 1)) for i in range(len(points)))
    return np.array(
        [_may_be_corner(problem, *pair, homogeneous) for pair in zip(each, free, strict=True)]
    )


def _may_be_corner(problem: Problem, point: Iterates, free: Mask, homogeneous: bool) -> bool:
    columns, coef = point.columns, point.coefs[0]
    binding, normals = _binding(problem, point)
    if len(normals) > _MOST_NORMALS:
        return True
    on_kink = _rows_on_kink(problem, point.eta(problem)[0])
    # A coupling's own kinks use up its equations. Only Euler's may be left.
    tied = (problem.penalty.coupled | problem.fixed.coupled)[columns]
    scalable = homogeneous and not problem.fixed.couplings and (tied & free).any()
    scalable = scalable and free[tied & (coef != 0)].all()
    free = free & ~tied
    if not on_kink.any() and binding >= (free & problem.penalty.support[columns]).sum() + scalable:
        return True
    if not (on_kink.any() or binding):
        return False
    if on_kink.any() and binding + on_kink.sum() >= free.sum() + problem.spec.intercept:
        return True

    # The equations may depend on one another, so that the other duals can make up for lambda.
    # Each is weighted, since a power's slope at a coefficient near 0 is mostly noise.
    rates = problem.penalty.shrinkage.take(columns).gradient(coef)[free] * np.abs(coef[free])
    rows = problem.design.take(columns[free]).dense()[:, on_kink] if on_kink.any() else None
    matrix = normals[:, free].T if rows is None else np.hstack([rows, normals[:, free].T])
    matrix = matrix * np.abs(coef[free, None])
    if problem.spec.intercept:
        of_intercept = np.r_[np.full(on_kink.sum(), problem.eta_unit), np.zeros(len(normals))]
        rates, matrix = np.append(rates, 0.0), np.vstack([matrix, of_intercept])
    matrix /= np.linalg.norm(matrix, axis=0) + UNDERFLOW
    left = rates - matrix @ np.linalg.lstsq(matrix, rates)[0]
    return bool(left @ left <= _BINDING * (rates @ rates))


def _binding(problem: Problem, point: Iterates) -> tuple[int, Floats]:
    """Return how many constraints bind, and their normals. Those in CVXPY share one: their sum."""
    columns, coef = point.columns, point.coefs[0]
    normals = [
        placed.shrinkage.take(columns).gradient(coef)
        for placed, limit in problem.budgets.values()
        if placed.value(columns, point.coefs)[0] >= limit * (1 - _BINDING)
    ]
    if problem.linear_rows:
        A, lower, upper = problem.linear
        sums, sizes = A[:, columns] @ coef, abs(A[:, columns]) @ np.abs(coef)
        tight = np.minimum(sums - lower, upper - sums) <= _BINDING * sizes
        normals += list(A[np.flatnonzero(tight)[: _MOST_NORMALS + 1]][:, columns].toarray())
    count = len(normals)
    if point.duals and (dual := point.duals[0]).subgradient is not None:
        count += sum(map(np.count_nonzero, dual.conditions.values()))
        normals.append(dual.subgradient[columns])
    return int(count), np.reshape(normals, (len(normals), len(columns)))


def _off_every_kink(problem: Problem, points: Iterates) -> Mask:
    coefs, columns = points.coefs, points.columns
    return (coefs != 0) & (problem.lower[columns] < coefs) & (coefs < problem.upper[columns])


def _has_kinks(problem: Problem) -> bool:
    """Tell whether the loss has any. A norm of all the residuals has one, where they are zero."""
    return not problem.loss.smooth or (problem.loss.joint and problem.loss.of_residual)


def _rows_on_kink(problem: Problem, eta: Floats) -> Mask:
    if not _has_kinks(problem):
        return np.zeros(len(eta), dtype=bool)
    return np.abs(problem.loss.nearest_kink(problem.y, eta) - eta) < _BINDING * problem.eta_unit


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
    """Return the bounds' multipliers: the part of g that they balance, positive at an upper one."""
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
