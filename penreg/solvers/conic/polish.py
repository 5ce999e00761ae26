"""Newton's method on the optimality conditions, which gives a sharpened answer all its digits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.problem import Problem
from penreg.solvers.conic.point import Point, Units
from penreg.terms.shrinkage import Shrinkage

_MOST_COLUMNS = 1500
_MOST_STEPS = 30


def polished(problem: Problem, point: Point, units: Units, budget: float | None) -> Point | None:
    """Solve the optimality conditions with signs and binding limits fixed, where that can be done.

    This takes a smooth loss, and no term that only CVXPY describes.
    """
    if not problem.loss.smooth or point.coupling is not None:
        return None
    newton = _Newton(problem, point, units, budget)
    for _ in range(_MOST_STEPS):
        free, shrinkage = newton.free(), newton.shrinkage()
        step = newton.step(free, shrinkage) if len(free) <= _MOST_COLUMNS else None
        if step is None:
            return None
        if newton.advance(free, shrinkage, step):
            break
    multipliers = newton.multipliers.tolist()
    return replace(
        point,
        coef=newton.coef,
        intercept=newton.intercept,
        theta=problem.dual(newton.eta()),
        lam=point.lam if budget is None else multipliers[-1],
        budget_multipliers=dict(zip(point.budget_multipliers, multipliers, strict=False)),
    )


class _Newton:
    """The iterate. A step lists the free coefficients, the intercept and the binding limits."""

    def __init__(self, problem: Problem, point: Point, units: Units, budget: float | None) -> None:
        self.problem, self.block, self.units = problem, point.block, units
        columns, limits = point.columns, point.limits(problem, budget)
        self.lower, self.upper = problem.lower[columns], problem.upper[columns]
        self.unit = units.coef[columns]
        self.base = problem.shrinkage(point.lam if budget is None else 0.0, columns)
        self.limited = [placed.shrinkage.take(columns) for placed, _, _ in limits]
        self.limits = np.array([limit for _, limit, _ in limits])
        self.coef, self.intercept = point.coef.copy(), point.intercept

        # Of a limit's multiplier and its slack, the smaller in normalized units is the zero.
        multipliers = np.array([multiplier for _, _, multiplier in limits])
        unspent = self.limits - np.array([h.value(point.coef) for h in self.limited])
        self.binding = multipliers * self.limits**2 > unspent * units.objective
        self.binding &= self.limits > 0
        self.multipliers = multipliers * self.binding

    def eta(self) -> Floats:
        """Return the linear predictor."""
        return self.problem.predictor(self.block, self.coef, np.array(self.intercept))

    def free(self) -> Indices:
        """Return the coefficients that are on no kink and no bound."""
        return np.flatnonzero(
            (self.coef != 0) & (self.lower < self.coef) & (self.coef < self.upper)
        )

    def shrinkage(self) -> Shrinkage:
        """Return the shrinkage in the Lagrangian."""
        priced = (h.times(m) for h, m in zip(self.limited, self.multipliers, strict=True))
        return sum(priced, self.base)

    def step(self, free: Indices, shrinkage: Shrinkage) -> Floats | None:
        """Return the Newton step in normalized units; the shortest, if there are several."""
        hessian, residual = self._stationarity(free, shrinkage)
        normals, overspent = self._binding_limits(free, len(residual))
        system = np.block([[hessian, normals.T], [normals, np.zeros((len(normals),) * 2)]])
        if not np.isfinite(system).all():
            return None
        balance = 1 / np.sqrt(np.abs(system).max(axis=1, initial=1e-30))
        right = balance * np.r_[residual, -overspent]
        return balance * np.linalg.lstsq(system * np.outer(balance, balance), right, 1e-13)[0]

    def advance(self, free: Indices, shrinkage: Shrinkage, step: Floats) -> bool:
        """Take a step, stopping at kinks and bounds. Tell whether the iterate has settled."""
        ends = [len(free), len(free) + self.problem.spec.intercept]
        in_coef, in_intercept, in_multipliers = np.split(step, ends)
        moved = self.coef.copy()
        moved[free] += in_coef * self.unit[free]
        crossed = self._crossed(shrinkage, moved)[free]
        moved[free[crossed]] = 0.0
        self.coef = np.clip(moved, self.lower, self.upper)
        self.intercept += in_intercept.sum() * self.units.eta
        binding = self.binding
        self.multipliers[binding] += in_multipliers * self.units.objective / self.limits[binding]
        if (self.multipliers < 0).any():
            self.binding, self.multipliers = self.multipliers > 0, np.maximum(self.multipliers, 0.0)
            return False
        return np.abs(step).max(initial=0.0) < 1e-9 and not crossed.any()

    def _stationarity(self, free: Indices, shrinkage: Shrinkage) -> tuple[Floats, Floats]:
        """Return the Lagrangian's Hessian and minus its gradient."""
        problem, coef, eta, k = self.problem, self.coef, self.eta(), len(free)
        ones = np.ones((int(problem.spec.intercept), len(eta)))
        rows = np.vstack([self.block.take(free).dense(), ones])
        hessian = (rows * (problem.weights * problem.loss.curvature(problem.y, eta))) @ rows.T
        nonzero = np.flatnonzero(coef)  # Group norms need the coefficients at bounds as well.
        inner = np.searchsorted(nonzero, free)
        hessian[:k, :k] += shrinkage.take(nonzero).hessian(coef[nonzero])[np.ix_(inner, inner)]
        residual = rows @ problem.dual(eta)
        residual[:k] -= shrinkage.gradient(coef)[free]
        scale, worth = np.r_[self.unit[free], [self.units.eta] * len(ones)], self.units.objective
        return hessian * np.outer(scale, scale) / worth, residual * scale / worth

    def _binding_limits(self, free: Indices, width: int) -> tuple[Floats, Floats]:
        """Return the gradient and the value of P(b) / limit - 1, for each limit that binds."""
        binding = np.flatnonzero(self.binding)
        normals, overspent = np.zeros((len(binding), width)), np.zeros(len(binding))
        for row, i in enumerate(binding):
            share = self.limited[i].times(1 / self.limits[i])
            normals[row, : len(free)] = (share.gradient(self.coef) * self.unit)[free]
            overspent[row] = share.value(self.coef) - 1
        return normals, overspent

    def _crossed(self, shrinkage: Shrinkage, moved: Floats) -> Mask:
        """Return the coefficients that a move takes through the kink of an L1 or group term."""
        crossed = (shrinkage.weights(1) > 0) & (moved * np.sign(self.coef) < 1e-13 * self.unit)
        if shrinkage.groups is not None:
            turned = shrinkage.group_sums(moved * self.coef / self.unit**2) < 1e-26
            crossed |= turned & (shrinkage.group_weights > 0)
        return crossed
