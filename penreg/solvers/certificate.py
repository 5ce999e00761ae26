"""The duality gap, which every solver's answer must pass.

For any theta with g = Z'theta, the primal objective minus the dual one is a sum of Fenchel-Young
gaps, each never negative and so free of cancellation:

    Σ_i w_i [l(eta_i) + l*(-theta_i / w_i) + eta_i theta_i / w_i]  +  [h(b) + h*(g) - g'b].

h* is finite only where |g| is within the L1 and group weights, so theta is first made feasible.
Only the columns given are looked at: the caller has checked that no other is pulled from zero.
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.block import Block
from penreg.problem import Problem
from penreg.solvers.optimality import ROUND_OFF, pressure
from penreg.terms.shrinkage import Shrinkage

# Below this share of a typical gradient, an L1 weight is too small to restore feasibility by
# scaling theta, and theta is projected.
_NEARLY_FREE = 1e-4


def relative_gaps(
    problem: Problem,
    columns: Indices,
    block: Block,
    shrinkage: Shrinkage,
    coefs: Floats,
    eta: Floats,
    theta: Floats,
    coupling: Floats | None = None,
) -> Floats:
    """Return each point's gap, as a share of the null model's loss.

    `coupling` is a subgradient of the terms outside `shrinkage`, in the coefficients and then the
    intercept. With it, or without the loss's conjugate, the result is an optimality residual.
    """
    loss, units = problem.loss, problem.gradient_units[columns]
    exact = loss.has_conjugate and coupling is None
    l1, noise = shrinkage.weights(1), ROUND_OFF * units
    flat = sum(shrinkage.curved.values(), shrinkage.group_weights) == 0
    nearly_free = flat & (l1 < _NEARLY_FREE * units)

    def measure(theta: Floats) -> tuple[Floats, Floats, Mask]:
        """Return g less what bounds absorb, the intercept's g, and where bounds absorb any."""
        gradient, drift = block.correlate(theta), theta.sum(axis=1) * problem.spec.intercept
        if coupling is not None:
            gradient, drift = gradient - coupling[:-1], drift - coupling[-1]
        if not problem.boxes and problem.movable[columns].all():
            return gradient, drift, np.zeros(gradient.shape, dtype=bool)
        edges = problem.lower[columns], problem.upper[columns]
        pressed = pressure(shrinkage, coefs, gradient, *edges)
        return gradient - pressed, drift, pressed != 0

    gradient, drift, pressed = measure(theta)
    drift_unit = problem.loss_unit / problem.eta_unit
    if exact:
        stray = (nearly_free & (np.abs(gradient) - l1 > noise)).any(axis=1)
        if stray.any() or np.abs(drift).max() > ROUND_OFF * drift_unit:
            watched = stray[:, None] & nearly_free & ~pressed & (np.abs(gradient) >= 0.9 * l1)
            over = gradient - np.clip(gradient, -l1, l1)
            theta = _project(problem, block, theta, watched, over)
            gradient, drift, pressed = measure(theta)
        residual = np.zeros(len(theta))
    else:
        over = nearly_free * (gradient - np.clip(gradient, -l1, l1))
        residual = np.maximum(np.abs(over / units).max(axis=1, initial=0), abs(drift) / drift_unit)
        gradient = gradient - over

    # Split g between the groups and the rest, then scale it until each share is feasible.
    with np.errstate(divide="ignore", invalid="ignore"):
        loads = np.where(flat, (np.abs(gradient) - noise) / l1, 0.0)
        if shrinkage.radius is not None:
            own = l1 * np.sign(coefs) + shrinkage.smooth_gradient(coefs)
            own = np.where(coefs == 0, np.clip(gradient, -l1, l1), own)
            shared = (shrinkage.radius > 0) * (gradient - own)
            lengths = np.sqrt(shrinkage.group_sums(shared**2))
            loads = np.where(shrinkage.radius > 0, (lengths - noise) / shrinkage.radius, loads)
            gradient = gradient - shared
    load = np.fmax.reduce(loads, axis=1, initial=1.0)
    score, (low, high) = theta / problem.weights, loss.score_range
    if exact and np.isfinite([low, high]).any():
        load = np.maximum(load, np.maximum(score.max(axis=1) / high, score.min(axis=1) / low))
    shrink = 1 / load[:, None]

    gaps = _separable_gaps(shrinkage, coefs, shrink * gradient).sum(axis=1)
    if shrinkage.radius is not None:
        slack = shrinkage.radius * shrinkage.direction(coefs) - shrink * shared
        gaps += np.abs((slack * coefs).sum(axis=1))
    if loss.has_conjugate:
        gaps += (
            loss.fenchel_gap(problem.y, eta, np.clip(shrink * score, low, high)) @ problem.weights
        )
    else:  # By convexity of l*, when theta is the gradient at eta.
        gaps += (1 - 1 / load) * np.abs(problem.mean_loss(eta) - problem.saturated_loss)
    return np.maximum(gaps / problem.loss_unit, residual)


def _separable_gaps(shrinkage: Shrinkage, coefs: Floats, gradient: Floats) -> Floats:
    """Return h_j(b) + h_j*(g) - g b, or a bound on it where a coefficient has several powers."""
    l1, size = shrinkage.weights(1), np.abs(coefs)
    gaps = np.abs(l1 * size - gradient * coefs)
    bound = np.full(gaps.shape, np.nan)
    for q, weights in shrinkage.curved.items():
        # The other powers take their own gradient, and this one takes what is left.
        others = Shrinkage(shrinkage.size, {r: w for r, w in shrinkage.curved.items() if r != q})
        left = gradient - others.smooth_gradient(coefs) if others.powers else gradient
        beyond = np.maximum(np.abs(left) - l1, 0.0)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            conjugate = (1 - 1 / q) * beyond * (beyond / (q * weights)) ** (1 / (q - 1))
        gap = np.maximum(l1 * size + weights * size**q + conjugate - left * coefs, 0.0)
        bound = np.fmin(bound, np.where(weights > 0, gap, np.nan))
    return np.where(np.isnan(bound), gaps, bound)


def _project(problem: Problem, block: Block, theta: Floats, watched: Mask, over: Floats) -> Floats:
    """Take `over` off the `watched` entries of Z'theta, and make theta sum to 0 for an intercept.

    Entries move in proportion to their size, which keeps them in the domain of l*.
    """
    room = np.abs(theta) + 1e-300
    if problem.loss.of_residual:
        room = np.broadcast_to(problem.weights, theta.shape)
    drift = theta.sum(axis=1) * problem.spec.intercept
    projected = theta - room * (drift / room.sum(axis=1))[:, None]
    for point in np.flatnonzero(watched.any(axis=1)):
        positions, root = np.flatnonzero(watched[point]), np.sqrt(room[point])
        rows, target = block.take(positions).dense(), over[point, positions]
        if problem.spec.intercept:
            rows, target = np.vstack([rows, np.ones(len(root))]), np.append(target, drift[point])
        rows *= root
        lengths = np.linalg.norm(rows, axis=1) + 1e-300
        change = np.linalg.lstsq(rows / lengths[:, None], target / lengths)[0]
        projected[point] = theta[point] - root * change
    return projected
