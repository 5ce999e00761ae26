"""The duality gap, which every solver's answer must pass.

For any theta with g = Z'theta, the primal objective minus the dual one is a sum of Fenchel-Young
gaps, each never negative and so free of cancellation:

    Σ_i w_i [l(eta_i) + l*(-theta_i / w_i) + eta_i theta_i / w_i]  +  [h(b) + h*(g) - g'b].

h* is finite only where |g| is within the L1 and group weights, so theta is first made feasible.
The caller has checked that its theta pulls no column from zero but those given. Where theta has
to be moved, the others are checked again.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.block import Block
from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.runtime.threads import by_rows
from penreg.solvers.optimality import ROUND_OFF, excess, pressure, pull
from penreg.terms.shrinkage import Shrinkage

# Below this share of a typical gradient, an L1 weight is too small to restore feasibility by
# scaling theta, and theta is projected.
_NEARLY_FREE = 1e-4


def relative_gaps(
    problem: Problem,
    columns: Indices,
    block: Block,
    lams: Floats,
    coefs: Floats,
    eta: Floats,
    theta: Floats,
    *,
    losses: Floats | None = None,
    limited: Shrinkage | None = None,
    coupling: Floats | None = None,
) -> Floats:
    """Return each point's gap, as a share of the null model's loss.

    The mean `losses` may be given if theta is the loss's own gradient at eta, which saves work.
    `limited` is the shrinkage that budgets add to the Lagrangian, on all columns. `coupling` is a
    subgradient of the terms that are not shrinkage, in the coefficients and then the intercept.
    With it, or without the loss's conjugate, the result is an optimality residual.
    """

    def shrinkage_at(lam: float | Floats, on: Indices | None = None) -> Shrinkage:
        own = problem.shrinkage(lam, on)
        return own if limited is None else own + (limited if on is None else limited.take(on))

    shrinkage = shrinkage_at(lams[:, None], columns)
    points = _Points(problem, columns, block, shrinkage, coefs, eta, coupling, losses)
    gaps, moved = points.best_gaps(theta)
    if moved is theta or not gaps.max() <= problem.spec.tol:
        return gaps
    outside = problem.movable.copy()
    outside[columns] = False
    if not outside.any():
        return gaps
    distance = np.sqrt((moved - theta) ** 2 @ (1 / problem.weights))
    if distance.max() <= ROUND_OFF * points.drift_unit:
        return gaps

    # No column's g has moved by more than its norm times the distance. Dividing theta by 1 + s
    # covers that, and by concavity costs the dual at most s times the objective.
    ends, norms = np.array([lams.min(), lams.max()]), problem.design.norms[outside]
    with np.errstate(divide="ignore", invalid="ignore"):
        # The lowest wall is concave in lambda, so it lies above its chord.
        walls = [_lowest_wall(shrinkage_at(lam), outside, norms) for lam in ends]
        objective = points.left_over + shrinkage.value(coefs)
        covered = gaps + distance / np.interp(lams, ends, walls) * objective / problem.loss_unit
    if covered.max() <= problem.spec.tol:
        return covered

    pulls = pull(problem, problem.design.correlate(moved)) - ROUND_OFF * problem.gradient_units
    pulled = np.flatnonzero(outside & (excess(shrinkage_at(lams[:, None]), pulls) > 0).any(axis=0))
    if not len(pulled):
        return gaps
    columns, coefs = np.append(columns, pulled), np.pad(coefs, ((0, 0), (0, len(pulled))))
    wider = columns, problem.design.take(columns), lams, coefs
    return relative_gaps(problem, *wider, eta, theta, losses=losses, limited=limited)


def _lowest_wall(shrinkage: Shrinkage, columns: Mask, norms: np.ndarray) -> float:
    """Return the least pull, for each unit of a column's norm, that could move one from zero."""
    walls = (shrinkage.weights(1) + shrinkage.group_weights)[columns] / norms
    largest = 1 if shrinkage.groups is None else np.bincount(shrinkage.groups + 1).max()
    return float(walls.min() / np.sqrt(largest))


def budget_gaps(problem: Problem, lams: Floats, budgets: Floats, spent: Floats) -> Floats:
    """Return what the constrained form adds to each gap; infinity if a budget is overspent."""
    unspent = budgets - spent
    waste = lams * np.abs(np.where(lams > 0, unspent, 0.0)) / problem.loss_unit
    return np.where(unspent < -1e-9 * budgets, np.inf, waste)


def require_within_tol(problem: Problem, gaps: Floats, lams: Floats, method: str) -> None:
    """Raise, naming the worst point, unless every gap is at most `tol`."""
    if not gaps.max() <= problem.spec.tol:
        worst = int(np.argmax(gaps))
        raise ConvergenceError(
            f"{method} reached a gap of {gaps[worst]:.1e} at lambda = {lams[worst]:g}, short of "
            f"tol = {problem.spec.tol:g}. Raise tol."
        )


class _Attempt(NamedTuple):
    """Each point's relative gap, each coefficient's part in it, and theta before scaling."""

    gaps: Floats
    by_column: Floats
    theta: Floats

    def improved_by(self, later: _Attempt) -> _Attempt:
        """Return the later attempt, except at the points where it did worse."""
        kept = (self.gaps <= later.gaps) | np.isnan(later.gaps)
        theta = np.where(kept[:, None], self.theta, later.theta)
        return _Attempt(np.fmin(self.gaps, later.gaps), later.by_column, theta)


@dataclass(eq=False)
class _Points:
    """The primal side of the gap. Its methods keep |g| within `walls` on the `walled` columns."""

    problem: Problem
    columns: Indices
    block: Block
    shrinkage: Shrinkage
    coefs: Floats
    eta: Floats
    coupling: Floats | None
    losses: Floats | None

    def __post_init__(self) -> None:
        self.units = self.problem.gradient_units[self.columns]
        self.noise = ROUND_OFF * self.units
        self.drift_unit = self.problem.loss_unit / self.problem.eta_unit
        self.exact = self.problem.loss.has_conjugate and self.coupling is None

    @property
    def left_over(self) -> Floats:
        """Each point's loss above the saturated model's."""
        losses = self.problem.mean_loss(self.eta) if self.losses is None else self.losses
        return np.abs(losses - self.problem.saturated_loss)

    def best_gaps(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return each point's relative gap, and the theta that is scaled to give it."""
        shrinkage, tol = self.shrinkage, self.problem.spec.tol
        curved = sum(shrinkage.curved.values(), shrinkage.group_weights) > 0
        l1 = shrinkage.weights(1)
        best = self.gaps(theta, l1, ~curved, ROUND_OFF)
        if not best.gaps.max() <= tol:  # Projecting is costly, so scaling is tried first.
            best = best.improved_by(self.gaps(theta, l1, ~curved, _NEARLY_FREE))
        if shrinkage.curved and shrinkage.groups is not None and not best.gaps.max() <= tol:
            best = best.improved_by(self.gaps(theta, l1, ~curved, _NEARLY_FREE, spill=True))
        if shrinkage.curved and not best.gaps.max() <= tol:
            # A faint curve has a conjugate so steep that it is a wall too, at the slope of h at b.
            steep = ~(best.by_column <= 0.1 * tol / max(len(self.columns), 1))
            steep &= curved & (shrinkage.group_weights == 0)
            walls = l1 + steep * np.abs(shrinkage.smooth_gradient(self.coefs))
            best = best.improved_by(self.gaps(theta, walls, ~curved | steep, _NEARLY_FREE))
        return best.gaps, best.theta

    def gaps(
        self, theta: Floats, walls: Floats, walled: Mask, faint: float, *, spill: bool = False
    ) -> _Attempt:
        """Return the gaps. Theta is projected for walls below `faint`, and scaled for the rest."""
        shrinkage, coefs, unit = self.shrinkage, self.coefs, self.problem.loss_unit
        nearly_free = walled & (walls < faint * self.units)
        given = theta
        if self.exact:
            theta, gradient = self._projected(theta, walls, nearly_free)
            residual = np.zeros(len(theta))
        else:
            gradient, residual = self._forgiven(theta, walls, nearly_free)
        on_groups = self._group_share(gradient, spill)
        shrink = 1 / self._overload(gradient, on_groups, theta, walls, walled)[:, None]

        gaps = self._loss_gaps(theta, shrink, own=theta is given and self.losses is not None)
        if on_groups is not None:
            gradient = gradient - on_groups
            slack = shrinkage.group_weights * shrinkage.direction(coefs) - shrink * on_groups
            gaps += np.abs((slack * coefs).sum(axis=1))
        by_column = _separable_gaps(shrinkage, coefs, shrink * gradient, walled * self.noise) / unit
        return _Attempt(np.maximum(gaps / unit + by_column.sum(axis=1), residual), by_column, theta)

    def _measure(self, theta: Floats) -> tuple[Floats, Mask]:
        """Return g less what bounds absorb, and where bounds absorb any."""
        problem, columns = self.problem, self.columns
        gradient = self.block.correlate(theta)
        if self.coupling is not None:
            gradient -= self.coupling[:-1]
        if not problem.boxes and problem.movable[columns].all():
            return gradient, np.zeros(gradient.shape, dtype=bool)
        edges = problem.lower[columns], problem.upper[columns]
        pressed = pressure(self.shrinkage, self.coefs, gradient, *edges)
        return gradient - pressed, pressed != 0

    def _projected(self, theta: Floats, walls: Floats, nearly_free: Mask) -> tuple[Floats, Floats]:
        """Return theta and g, moved to be feasible for the intercept and nearly free columns."""
        drift = np.abs(theta @ np.ones(theta.shape[1])).max() * self.problem.spec.intercept
        if drift > ROUND_OFF * self.drift_unit:
            theta = by_rows(partial(_balanced, self.problem), np.empty(theta.shape), theta)
        gradient, pressed = self._measure(theta)
        beyond = nearly_free & (np.abs(gradient) - walls > self.noise)
        stray = beyond.any(axis=1, keepdims=True)
        if not stray.any():
            return theta, gradient
        watched = stray & nearly_free & ~pressed & (np.abs(gradient) >= 0.9 * walls)
        over = gradient - np.clip(gradient, -walls, walls)
        theta = _project(self.problem, self.block, theta, watched, over)
        return theta, self._measure(theta)[0]

    def _forgiven(self, theta: Floats, walls: Floats, nearly_free: Mask) -> tuple[Floats, Floats]:
        """Return g cut back on the nearly free columns, and the largest cut as a residual."""
        gradient, drift = self._measure(theta)[0], theta.sum(axis=1) * self.problem.spec.intercept
        drift -= 0.0 if self.coupling is None else self.coupling[-1]
        over = nearly_free * (gradient - np.clip(gradient, -walls, walls))
        residual = np.abs(over / self.units).max(axis=1, initial=0)
        return gradient - over, np.maximum(residual, np.abs(drift) / self.drift_unit)

    def _group_share(self, gradient: Floats, spill: bool) -> Floats | None:
        """Return the part of g that the powers leave for the group norms to balance.

        With `spill`, a group that is about full takes exactly its weight. Its members' curved
        powers take the rest at a cost of second order, where scaling theta has one of first order.
        """
        shrinkage, coefs = self.shrinkage, self.coefs
        if shrinkage.radius is None:
            return None
        l1 = shrinkage.weights(1)
        own = l1 * np.sign(coefs) + shrinkage.smooth_gradient(coefs)
        own = np.where(coefs == 0, np.clip(gradient, -l1, l1), own)
        share = (shrinkage.radius > 0) * (gradient - own)
        if not spill:
            return share
        straight = sum(shrinkage.curved.values(), 0 * share) == 0
        lengths = np.sqrt(shrinkage.group_sums(share**2))
        full = (lengths > 0.99 * shrinkage.radius) & (shrinkage.group_sums(1.0 * straight) == 0)
        along = np.where(shrinkage.group_sums(coefs**2) > 0, coefs, share)
        return np.where(full, shrinkage.radius * shrinkage.direction(along), share)

    def _overload(
        self, gradient: Floats, on_groups: Floats | None, theta: Floats, walls: Floats, walled: Mask
    ) -> Floats:
        """Return the least divisor, from 1 up, that makes theta feasible."""
        with np.errstate(divide="ignore", invalid="ignore"):
            loads = np.where(walled, (np.abs(gradient) - self.noise) / walls, 0.0)
            if on_groups is not None:
                radius = self.shrinkage.group_weights
                lengths = np.sqrt(self.shrinkage.group_sums(on_groups**2))
                loads = np.where(radius > 0, (lengths - self.noise) / radius, loads)
        load = np.fmax.reduce(loads, axis=1, initial=1.0)
        low, high = self.problem.loss.score_range
        if self.exact and (low > -np.inf or high < np.inf):
            score = theta / self.problem.weights
            load = np.maximum(load, np.maximum(score.max(axis=1) / high, score.min(axis=1) / low))
        return load

    def _loss_gaps(self, theta: Floats, shrink: Floats, own: bool) -> Floats:
        """Return the loss's part of the gap. `own` says that theta is its gradient at eta."""
        problem, loss = self.problem, self.problem.loss
        if own and loss.quadratic:
            return (1 - shrink[:, 0]) ** 2 * self.left_over
        if not loss.has_conjugate or (own and shrink.min() > 1 - 1e-12):
            short = 1 - shrink[:, 0]
            return short * self.left_over if short.any() else short  # By convexity of l*.

        def gaps(y: Floats, eta: Floats, theta: Floats, shrink: Floats) -> Floats:
            score = theta * shrink / problem.weights
            return loss.fenchel_gap(y, eta, np.clip(score, *loss.score_range, out=score))

        return problem.row_mean(gaps, self.eta, theta, shrink)


def _separable_gaps(shrinkage: Shrinkage, coefs: Floats, gradient: Floats, noise: Floats) -> Floats:
    """Return h_j(b) + h_j*(g) - g b, or a bound on it where a coefficient has several powers."""
    l1, size = shrinkage.weights(1), np.abs(coefs)
    gaps = np.abs(l1 * size - gradient * coefs)
    if not shrinkage.curved:
        return gaps
    bound = np.full(gaps.shape, np.nan)
    for q, weights in shrinkage.curved.items():
        # The other powers take their own gradient, and this one takes what is left.
        others = Shrinkage(shrinkage.size, {r: w for r, w in shrinkage.curved.items() if r != q})
        left = gradient - others.smooth_gradient(coefs) if others.powers else gradient
        beyond = np.maximum(np.abs(left) - l1 - noise, 0.0)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            conjugate = (1 - 1 / q) * beyond * (beyond / (q * weights)) ** (1 / (q - 1))
        gap = np.abs(l1 * size + weights * size**q + conjugate - left * coefs)
        bound = np.fmin(bound, np.where(weights > 0, gap, np.nan))
    return np.where(np.isnan(bound), gaps, bound)


def _room(problem: Problem, theta: Floats) -> Floats:
    """Return how freely each entry may move. In proportion to its size, it stays in l*'s domain."""
    if problem.loss.of_residual:
        return np.broadcast_to(problem.weights, theta.shape)
    return np.abs(theta) + 1e-300


def _balanced(problem: Problem, theta: Floats) -> Floats:
    """Return theta, moved to sum to 0 as an intercept needs."""
    room = _room(problem, theta)
    return theta - room * (theta.sum(axis=1) / room.sum(axis=1))[:, None]


def _project(problem: Problem, block: Block, theta: Floats, watched: Mask, over: Floats) -> Floats:
    """Take `over` off the `watched` entries of Z'theta, and keep the sum at 0 for an intercept."""
    room, projected = _room(problem, theta), theta.copy()
    for point in np.flatnonzero(watched.any(axis=1)):
        positions, root = np.flatnonzero(watched[point]), np.sqrt(room[point])
        rows, target = block.take(positions).dense(), over[point, positions]
        if problem.spec.intercept:
            rows, target = np.vstack([rows, np.ones(len(root))]), np.append(target, 0.0)
        rows *= root
        lengths = np.linalg.norm(rows, axis=1) + 1e-300
        change = np.linalg.lstsq(rows / lengths[:, None], target / lengths)[0]
        projected[point] = theta[point] - root * change
    return projected
