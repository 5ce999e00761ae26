"""The duality gap where h is shrinkage, whose conjugate h* is known; see `certificate`.

h* is finite only where |g| is within the L1 and group weights, its dual bounds, so theta is first
made feasible. Where that moves theta, the columns that the caller left out are checked again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.block import Block
from penreg.problem import Problem
from penreg.solvers.iterates import Iterates
from penreg.solvers.optimality import ROUND_OFF, descent_rates, excess, pressure
from penreg.solvers.projection import balanced, projected
from penreg.terms.shrinkage import Shrinkage

# Below this share of a typical gradient, an L1 weight is too small to restore feasibility by
# scaling theta, and theta is projected.
_NEARLY_FREE = 1e-4
_NEAR_BOUND = 0.9  # From this share of its bound, a projection holds a column still.
_STEEP_SHARE = 0.1  # The share of tol, spread over the columns, that curved powers may take.
_BARELY_SCALED = 1e-12  # A theta scaled by less has a gap too small to be worth its conjugate.


def shrinkage_gaps(
    problem: Problem,
    points: Iterates,
    block: Block,
    eta: Floats,
    theta: Floats,
    losses: Floats | None,
    capped: Shrinkage | None,
    coupling: Floats | None,
) -> Floats:
    """Return each point's gap, as a share of the null model's loss.

    Parameters
    ----------
    losses
        The mean losses, if theta is the loss's own gradient at eta, which saves work.
    capped
        The shrinkage that budgets add to the Lagrangian, on all columns.
    coupling
        The part of (Z'theta, Σ theta) that other terms balance, on all columns.
    """
    columns, lams = points.columns, points.lams

    def shrinkage_at(lam: float | Floats, on: Indices | None = None) -> Shrinkage:
        own = problem.shrinkage(lam, on)
        return own if capped is None else own + (capped if on is None else capped.take(on))

    shrinkage = shrinkage_at(lams[:, None], columns)
    own_coupling = None if coupling is None else coupling[:, columns]
    primal = _Primal(problem, columns, block, shrinkage, points.coefs, eta, own_coupling, losses)
    gaps, moved = primal.best_gaps(theta)
    if moved is theta or not gaps.max() <= problem.spec.tol:
        return gaps
    outside = problem.movable.copy()
    outside[columns] = False
    if not outside.any():
        return gaps
    distance = np.sqrt((moved - theta) ** 2 @ (1 / problem.weights))

    # No column's g has moved by more than its norm times the distance. Dividing theta by 1 + s
    # covers that, and by concavity costs the dual at most s times the objective.
    ends, norms = np.array([lams.min(), lams.max()]), problem.design.norms[outside]
    with np.errstate(divide="ignore", invalid="ignore"):
        # The lowest bound is concave in lambda, so it lies above its chord.
        bounds = [_lowest_bound(shrinkage_at(lam), outside, norms) for lam in ends]
        objective = _excess_loss(problem, eta, losses) + shrinkage.value(points.coefs)
        covered = gaps + distance / np.interp(lams, ends, bounds) * objective / problem.loss_unit
    if covered.max() <= problem.spec.tol:
        return covered

    gradients = problem.design.correlate(moved) - (0.0 if coupling is None else coupling[:, :-1])
    rates = descent_rates(problem, gradients) - ROUND_OFF * problem.gradient_units
    missing = outside & (excess(shrinkage_at(lams[:, None]), rates) > 0).any(axis=0)
    if not missing.any():
        return gaps
    wider = points.on(np.append(columns, np.flatnonzero(missing)))
    block = problem.design.take(wider.columns)
    return shrinkage_gaps(problem, wider, block, eta, theta, losses, capped, coupling)


def loss_gaps(
    problem: Problem, eta: Floats, theta: Floats, shrink: Floats, losses: Floats | None
) -> Floats:
    """Return the loss's part of the gap at shrink * theta, in the loss's units.

    The mean `losses` are given if theta is the loss's own gradient at eta.
    """
    loss, short = problem.loss, 1 - shrink[:, 0]
    if not loss.has_conjugate or (
        losses is not None and (loss.quadratic or short.max() < _BARELY_SCALED)
    ):
        if not short.any():
            return short
        excess_loss = _excess_loss(problem, eta, losses)
        return (short**2 if loss.quadratic else short) * excess_loss  # By convexity of l*.

    def gaps(y: Floats, eta: Floats, theta: Floats, shrink: Floats) -> Floats:
        score = theta * shrink / problem.weights
        return loss.fenchel_gap(y, eta, np.clip(score, *loss.score_range, out=score))

    return np.abs(problem.row_mean(gaps, eta, theta, shrink))


def _excess_loss(problem: Problem, eta: Floats, losses: Floats | None) -> Floats:
    """Return each point's loss above the saturated model's."""
    return np.abs((problem.mean_loss(eta) if losses is None else losses) - problem.saturated_loss)


def _lowest_bound(shrinkage: Shrinkage, columns: Mask, norms: np.ndarray) -> float:
    """Return the least gradient, over its column's norm, that could move one from zero."""
    bounds = (shrinkage.weights(1) + shrinkage.group_weights)[columns] / norms
    largest = 1 if shrinkage.groups is None else np.bincount(shrinkage.groups + 1).max()
    return float(bounds.min() / np.sqrt(largest))


class _DualPoints(NamedTuple):
    """Each point's relative gap, each coefficient's part in it, and theta before scaling."""

    gaps: Floats
    by_column: Floats
    theta: Floats

    def improved_by(self, later: _DualPoints) -> _DualPoints:
        """Return the later ones, except where they give a wider gap."""
        kept = (self.gaps <= later.gaps) | np.isnan(later.gaps)
        theta = np.where(kept[:, None], self.theta, later.theta)
        return _DualPoints(np.fmin(self.gaps, later.gaps), later.by_column, theta)


@dataclass(eq=False)
class _Primal:
    """The primal side of the gap. Its methods keep |g| within `bounds` on the `bounded` columns."""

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
        self.sum_unit = self.problem.loss_unit / self.problem.eta_unit
        # Without a conjugate theta can't be moved, and the result is an optimality residual.
        self.exact = self.problem.loss.has_conjugate

    def best_gaps(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return each point's relative gap, and the theta that is scaled to give it.

        Every feasible theta gives a valid bound, so the costlier ways of making it feasible are
        used only while the cheaper ones leave a gap above tol.
        """
        shrinkage, tol = self.shrinkage, self.problem.spec.tol
        curved = sum(shrinkage.curved.values(), shrinkage.group_weights) > 0
        l1 = shrinkage.weights(1)
        best = self.gaps(theta, l1, ~curved, ROUND_OFF)
        if not best.gaps.max() <= tol:
            best = best.improved_by(self.gaps(theta, l1, ~curved, _NEARLY_FREE))
        if shrinkage.curved and not best.gaps.max() <= tol:
            # A weak curve has a conjugate so steep that it is a bound too, at the slope of h at b.
            steep = ~(best.by_column <= _STEEP_SHARE * tol / max(len(self.columns), 1))
            steep &= curved & (shrinkage.group_weights == 0)
            bounds = l1 + steep * np.abs(shrinkage.smooth_gradient(self.coefs))
            best = best.improved_by(self.gaps(theta, bounds, ~curved | steep, _NEARLY_FREE))
        return best.gaps, best.theta

    def gaps(self, theta: Floats, bounds: Floats, bounded: Mask, free_below: float) -> _DualPoints:
        """Return the gaps. Theta is projected for bounds under `free_below`, and else scaled."""
        shrinkage, coefs, unit = self.shrinkage, self.coefs, self.problem.loss_unit
        nearly_free = bounded & (bounds < free_below * self.units)
        given = theta
        if self.exact:
            theta, gradient = self._projected(theta, bounds, nearly_free)
            residual = np.zeros(len(theta))
        else:
            gradient, residual = self._clipped(theta, bounds, nearly_free)
        on_groups = self._group_share(gradient)
        shrink = 1 / self._infeasibility(gradient, on_groups, theta, bounds, bounded)[:, None]

        gaps = loss_gaps(
            self.problem, self.eta, theta, shrink, self.losses if theta is given else None
        )
        if on_groups is not None:
            gradient = gradient - on_groups
            slack = shrinkage.group_weights * shrinkage.direction(coefs) - shrink * on_groups
            gaps += np.abs((slack * coefs).sum(axis=1))
        by_column = (
            _separable_gaps(shrinkage, coefs, shrink * gradient, bounded * self.noise) / unit
        )
        return _DualPoints(
            np.maximum(gaps / unit + by_column.sum(axis=1), residual), by_column, theta
        )

    def _gradient(self, theta: Floats) -> tuple[Floats, Mask]:
        """Return g less what bounds absorb, and where bounds absorb any."""
        problem, columns = self.problem, self.columns
        gradient = self.block.correlate(theta)
        if self.coupling is not None:
            gradient -= self.coupling
        if not problem.boxes and problem.movable[columns].all():
            return gradient, np.zeros(gradient.shape, dtype=bool)
        edges = problem.lower[columns], problem.upper[columns]
        absorbed = pressure(self.shrinkage, self.coefs, gradient, *edges)
        return gradient - absorbed, absorbed != 0

    def _projected(self, theta: Floats, bounds: Floats, nearly_free: Mask) -> tuple[Floats, Floats]:
        """Return theta and g, moved to be feasible for the intercept and nearly free columns."""
        theta = balanced(self.problem, theta)
        gradient, absorbed = self._gradient(theta)
        beyond = nearly_free & (np.abs(gradient) - bounds > self.noise)
        infeasible = beyond.any(axis=1, keepdims=True)
        if not infeasible.any():
            return theta, gradient
        held = infeasible & nearly_free & ~absorbed & (np.abs(gradient) >= _NEAR_BOUND * bounds)
        over = gradient - np.clip(gradient, -bounds, bounds)
        theta = projected(self.problem, self.block, theta, held, over)
        return theta, self._gradient(theta)[0]

    def _clipped(self, theta: Floats, bounds: Floats, nearly_free: Mask) -> tuple[Floats, Floats]:
        """Return g cut back on the nearly free columns, and the largest cut as a residual."""
        gradient, total = self._gradient(theta)[0], theta.sum(axis=1) * self.problem.spec.intercept
        over = nearly_free * (gradient - np.clip(gradient, -bounds, bounds))
        residual = np.abs(over / self.units).max(axis=1, initial=0)
        return gradient - over, np.maximum(residual, np.abs(total) / self.sum_unit)

    def _group_share(self, gradient: Floats) -> Floats | None:
        """Return the part of g that the powers leave for the group norms to balance."""
        shrinkage, coefs = self.shrinkage, self.coefs
        if shrinkage.radius is None:
            return None
        l1 = shrinkage.weights(1)
        own = l1 * np.sign(coefs) + shrinkage.smooth_gradient(coefs)
        own = np.where(coefs == 0, np.clip(gradient, -l1, l1), own)
        return (shrinkage.radius > 0) * (gradient - own)

    def _infeasibility(
        self,
        gradient: Floats,
        on_groups: Floats | None,
        theta: Floats,
        bounds: Floats,
        bounded: Mask,
    ) -> Floats:
        """Return the least divisor, from 1 up, that makes theta feasible."""
        with np.errstate(divide="ignore", invalid="ignore"):
            loads = np.where(bounded, (np.abs(gradient) - self.noise) / bounds, 0.0)
            if on_groups is not None:
                radius = self.shrinkage.group_weights
                lengths = np.sqrt(self.shrinkage.group_sums(on_groups**2))
                loads = np.where(radius > 0, (lengths - self.noise) / radius, loads)
        load = np.fmax.reduce(loads, axis=1, initial=1.0)
        loss = self.problem.loss
        if self.exact and (loss.joint or np.isfinite(loss.score_range).any()):
            load = np.maximum(load, loss.dual_gauge(theta / self.problem.weights))
        return load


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
