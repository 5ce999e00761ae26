"""One step of the proximal method of multipliers, by semismooth Newton steps on the dual.

    minimize  h(x) - c'x + F(z)   subject to  z = M x

From a centre (x̄, z̄, ū), the step's x and z are proximal maps of the dual u, which is the root of

    M x(u) - z(u) - (u - ū) / sigma,
    where  x(u) = prox_h(x̄ + sigma (c - M'u))  and  z(u) = prox_F(z̄ + sigma u).

That is the gradient of a concave function. Its Jacobian involves only the coefficients that are
free to move, and is never singular (Li, Sun and Toh 2018).

At ū, x(u) repeats the last round's move, magnified as sigma has grown, and so loses the zeros and
ties that the round found. The first Newton step is therefore taken on the centre's own pattern.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.solvers.proximal.jacobian import Runs
from penreg.solvers.proximal.regularizer import ProximalMap
from penreg.terms.loss_capabilities import LossProx

_MOST_STEPS = 50
_MOST_TRIALS = 40
# A step is solved once its residual is this share of its own length.
_INEXACT = 0.4
# A residual this near its floor is round-off, if a Newton step leaves more than the second share.
_ROUND_OFF_MARGIN, _STALLED = 100.0, 0.5
# A line search ends where the slope has fallen to this share.
_FLAT = 0.1
_MARGIN = 0.2  # Each trial stays this share inside its bracket, so that the bracket shrinks.
# Added to the system's diagonal, as a share of it, so that round-off leaves it positive definite.
_JITTER = 1e-14


class State(NamedTuple):
    """The coefficients and then any intercept, their image z, and the dual of z = M x."""

    x: Floats
    z: Floats
    u: Floats


class Subproblem(NamedTuple):
    """The problem above. `rows` is M', and `outer` gives z(u) with its Jacobian over sigma.

    x has its own `x_sigma`. `steps` is that in each entry's units, and `inner` maps the first
    entries. The objective is divided by `unit`, as are `inner`'s own steps.
    """

    rows: Floats
    linear: Floats | float
    inner: ProximalMap
    outer: Callable[[Floats], LossProx]
    steps: Floats
    x_sigma: float
    sigma: float
    unit: float

    def primal(self, v: Floats, u: Floats) -> tuple[Floats, LossProx]:
        """Return x and z, where v is the argument of x's prox."""
        size = len(self.inner.steps)
        x = self.inner(v[:size])
        return x if size == len(v) else np.concatenate([x, v[size:]]), self.outer(u)


class Subgradients(NamedTuple):
    """Those of h at x and of F at z. A prox of any step along them returns to x and z."""

    of_x: Floats
    of_z: Floats


class Step(NamedTuple):
    """The next centre, its residuals of optimality and of z = M x, and the work that it took.

    `trials` counts those of the line searches, and `at_round_off` tells whether round-off stopped
    Newton's method. `gradient_size` is that of the largest entry of M'u - c, in typical units.
    """

    state: State
    subgradients: Subgradients
    dual_residual: float
    primal_residual: float
    newton_steps: int
    trials: int
    at_round_off: bool
    gradient_size: float


def proximal_step(
    problem: Subproblem, centre: State, pattern: Subgradients | None, floor: float
) -> Step:
    """Return the next centre. Residuals under `floor` are as good as zero."""
    rows, steps, sigma = problem.rows, problem.steps, problem.sigma
    v = centre.x + steps * (problem.linear - rows @ centre.u)
    ahead = pattern and _step_on_pattern(problem, centre, pattern, v)
    v, u, x, z = ahead or (v, centre.u, *problem.primal(v, centre.u))
    error, trials = np.inf, 0
    for count in range(bool(ahead), _MOST_STEPS + 1):
        infeasibility = _infeasibility(rows, x, z.eta)
        residual = infeasibility - (u - centre.u) / sigma
        dx, dz = x - centre.x, z.eta - centre.z
        x_moved, z_moved = (dx / steps) @ dx, dz @ dz / sigma
        allowed = _INEXACT * math.sqrt(x_moved + z_moved) if count else 0.0
        before, error = error, math.sqrt(residual @ residual)
        at_round_off = _STALLED * before < error < _ROUND_OFF_MARGIN * floor
        if error <= max(allowed, floor) or at_round_off or count == _MOST_STEPS:
            break
        direction, first_slope = _newton_direction(problem, v, x, z, residual)
        gradient_change = rows @ direction
        v_change = steps * gradient_change

        # The slope along the direction falls, so regula falsi finds about where it is 0.
        flat = max(_FLAT * first_slope, floor * math.sqrt(direction @ direction))
        low, low_slope = 0.0, first_slope
        high, high_slope, length = 1.0, 0.0, 1.0
        for trial in range(_MOST_TRIALS):
            new_v, new_u = v - length * v_change, u + length * direction
            x, z = problem.primal(new_v, new_u)
            slope = float(x @ gradient_change - (z.eta + (new_u - centre.u) / sigma) @ direction)
            if abs(slope) <= flat or (slope > 0 and trial == 0):
                break
            if slope > 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope
            share = low_slope / (low_slope - high_slope)
            length = low + (high - low) * min(max(share, _MARGIN), 1 - _MARGIN)
        v, u, trials = new_v, new_u, trials + trial + 1
    return Step(
        State(x, z.eta, u),
        Subgradients((v - x) / steps, u - dz / sigma),
        math.sqrt(x_moved / problem.x_sigma + z_moved / sigma),
        math.sqrt(infeasibility @ infeasibility),
        count,
        trials,
        at_round_off,
        math.sqrt(((v - centre.x) ** 2 / steps).max(initial=0.0) / problem.x_sigma),
    )


def _step_on_pattern(
    problem: Subproblem, centre: State, pattern: Subgradients, v: Floats
) -> tuple[Floats, Floats, Floats, LossProx] | None:
    """Return v, u, x and z after a Newton step on the proxes' tangents at the centre.

    That solves the round if the centre's pattern holds. A step that goes far too far gives None.
    """
    anchor, z = centre.x + problem.steps * pattern.of_x, problem.outer(pattern.of_z)
    shifts = (v - anchor) / problem.steps, centre.u - pattern.of_z
    residual = _infeasibility(problem.rows, centre.x, z.eta)
    direction, first_slope = _newton_direction(problem, anchor, centre.x, z, residual, shifts)
    gradient_change = problem.rows @ direction
    v, u = v - problem.steps * gradient_change, centre.u + direction
    x, z = problem.primal(v, u)
    slope = x @ gradient_change - (z.eta + direction / problem.sigma) @ direction
    return (v, u, x, z) if slope >= -first_slope else None


def _infeasibility(rows: Floats, x: Floats, z: Floats) -> Floats:
    """Return M x - z."""
    from penreg.solvers.proximal.kernel import add_image

    add_image(rows, x, difference := -z)
    return difference


def _newton_direction(
    problem: Subproblem,
    v: Floats,
    x: Floats,
    z: LossProx,
    residual: Floats,
    shifts: tuple[Floats, Floats] | None = None,
) -> tuple[Floats, float]:
    """Return the d with (B'B + D) d = residual, and the slope along it.

    B'B is M J M' for the Jacobian J of x, with any rank-one part of z's. D is diagonal. `shifts` of
    v / steps and of u first carry the residual along the tangents.
    """
    rows, sigma, unit, size = problem.rows, problem.sigma, problem.unit, len(problem.inner.steps)

    def span(on: Indices) -> Floats:
        return rows[on] if shifts is None else np.column_stack([rows[on], shifts[0][on]])

    roots = problem.inner.roots(v[:size], x[:size], span)
    if size < len(rows) or not roots:
        free = np.arange(size, len(rows))  # The intercept.
        roots.append(Runs(free, np.sqrt(problem.steps[size:] / unit), free - size))
    parts = [root.times(rows) for root in roots]
    if shifts is not None:
        of_x = sum(root.products(shifts[0]) @ part for root, part in zip(roots, parts, strict=True))
        of_axis = 0.0 if z.axis is None else z.axis * (z.axis @ shifts[1])
        residual = residual + unit * of_x - sigma * (z.slopes * shifts[1] + of_axis)
    if z.axis is not None:
        parts.append(np.sqrt(sigma / unit) * z.axis[None])
    root = parts[0] if len(parts) == 1 else np.concatenate(parts)
    direction = _solve(root, (sigma * z.slopes + 1 / sigma) / unit, residual / unit)
    return direction, float(residual @ direction)


def _solve(root: Floats, diagonal: Floats, residual: Floats) -> Floats:
    """Solve (B'B + D) d = residual, through the smaller of B'B and B B'. This overwrites B."""
    from scipy.linalg.lapack import dposv

    def solve(system: Floats, added: Floats | float, right: Floats) -> Floats:
        on_diagonal = system.ravel()[:: len(system) + 1]  # A view.
        on_diagonal += added + _JITTER * on_diagonal
        return dposv(system.T, right, lower=True, overwrite_a=True)[1]

    if len(root) >= len(residual) > 0:
        return solve(root.T @ root, diagonal, residual)
    scale = diagonal**-0.5  # This makes D the identity, for Woodbury's formula.
    root *= scale
    right = residual * scale
    if len(root):
        right -= solve(root @ root.T, 1.0, root @ right) @ root
    return right * scale
