"""Newton's method on the optimality conditions, which gives a sharpened answer all its digits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.problem import Problem
from penreg.solvers.conic.answer import Answer, Units
from penreg.solvers.conic.binding import BindingRows
from penreg.solvers.iterates import Dual
from penreg.terms.shrinkage import Shrinkage

_MOST_UNKNOWNS = 1500  # The system is dense, so a larger one would cost more than the solve.
_MOST_STEPS = 30
_LAST_STEP = 1e-9  # Newton's method squares it, which leaves round-off.
# A priced limit binds if less than this share is unspent, since its price may be small as well.
_NEARLY_SPENT = 1e-3
# Smaller shares than this of a coefficient's unit, or of the largest singular value, are zero.
_ROUND_OFF = 1e-13
_EMPTY_ROW = 1e-30  # The size given to a row of zeros, so that it can be divided by.
# A power below 2 curves infinitely at 0, so steps overshoot it. They keep this share instead.
_KEPT_AT_ZERO = 0.01
# In typical residuals, a row is on the loss's kink within the first, and off it beyond the second.
_ON_KINK, _OFF_KINK = 1e-9, 1e-3


def polished(problem: Problem, answer: Answer, units: Units, budget: float | None) -> Answer | None:
    """Solve the optimality conditions with signs, kinks and binding limits fixed.

    This takes a loss with two derivatives away from r = 0, and no term that only CVXPY describes.
    """
    if not problem.loss.defines("curvature") or answer.dual.subgradient is not None:
        return None
    newton = _Newton(problem, answer, units, budget)
    for _ in range(_MOST_STEPS):
        free, shrinkage = newton.free(), newton.shrinkage()
        if len(free) + len(newton.kinks) + len(newton.rows.binding) > _MOST_UNKNOWNS:
            return None
        with np.errstate(over="ignore", invalid="ignore"):  # A wild step fails the certificate.
            if (step := newton.step(free, shrinkage)) is None:
                return None
            if newton.advance(free, shrinkage, step):
                break
    if not newton.rows.hold(newton.coef):
        return None
    multipliers = newton.multipliers.tolist()
    caps = dict(zip(answer.dual.caps, multipliers, strict=False))
    dual = Dual(newton.theta(), newton.rows.multipliers(), caps)
    if not (problem.loss.has_conjugate or problem.loss.smooth):  # Theta alone gives no gap.
        dual = replace(dual, bound=answer.dual.bound)
    lam = answer.lam if budget is None else multipliers[-1]
    return replace(answer, coef=newton.coef, intercept=newton.intercept, lam=lam, dual=dual)


class _Newton:
    """The iterate. A row on the loss's kink is held at r = 0, and its theta is an unknown.

    A step lists the free coefficients, the intercept, the binding limits and `Linear` rows, and
    the rows on the kink.
    """

    def __init__(
        self, problem: Problem, answer: Answer, units: Units, budget: float | None
    ) -> None:
        self.problem, self.block, self.units = problem, answer.block, units
        columns, limits = answer.columns, answer.limits(problem, budget)
        self.lower, self.upper = problem.lower[columns], problem.upper[columns]
        self.unit = units.coef[columns]
        self.base = problem.shrinkage(answer.lam if budget is None else 0.0, columns)
        self.limited = [placed.shrinkage.take(columns) for placed, _, _ in limits]
        self.limits = np.array([limit for _, limit, _ in limits])
        self.coef, self.intercept = answer.coef.copy(), answer.intercept
        self.kinks = _rows_on_kink(problem, answer)
        self.kink_theta = answer.dual.theta[self.kinks]
        self.rows = BindingRows(problem, answer, units)

        # Of a limit's multiplier and its slack, the smaller in normalized units is the zero.
        multipliers = np.array([multiplier for _, _, multiplier in limits])
        unspent = self.limits - np.array([h.value(answer.coef) for h in self.limited])
        self.binding = multipliers * self.limits**2 > unspent * units.objective
        self.binding |= (multipliers > 0) & (unspent < _NEARLY_SPENT * self.limits)
        if budget is not None:
            self.binding[-1] |= answer.lam > problem.balanced_lam
        self.binding &= self.limits > 0
        self.multipliers = multipliers * self.binding

    def eta(self) -> Floats:
        """Return the linear predictor."""
        return self.problem.predictor(self.block, self.coef, np.array(self.intercept))

    def theta(self) -> Floats:
        """Return the dual of the linear predictor."""
        theta = self.problem.dual(self.eta())
        theta[self.kinks] = self.kink_theta
        return theta

    def free(self) -> Indices:
        """Return the coefficients that are on no kink and no bound."""
        inside = (self.lower < self.coef) & (self.coef < self.upper)
        return np.flatnonzero(inside & (self.coef != 0))

    def shrinkage(self) -> Shrinkage:
        """Return the shrinkage in the Lagrangian."""
        priced = (h.times(m) for h, m in zip(self.limited, self.multipliers, strict=True))
        return sum(priced, self.base)

    def step(self, free: Indices, shrinkage: Shrinkage) -> Floats | None:
        """Return the Newton step in normalized units; the shortest, if there are several."""
        problem, eta_unit, eta = self.problem, self.units.eta, self.eta()
        ones = np.ones((int(problem.spec.intercept), len(eta)))
        rows = np.vstack([self.block.take(free).dense() * self.unit[free, None], ones * eta_unit])
        hessian, residual = self._stationarity(free, shrinkage, rows)
        normals, overspent = self._binding_limits(free, len(rows))
        linear, outside = self.rows.linearized(self.coef, free)
        residual[: len(free)] -= self.rows.prices @ linear
        linear = np.pad(linear, ((0, 0), (0, len(ones))))
        normals = np.vstack([normals, linear, rows[:, self.kinks].T / eta_unit])
        off_kink = np.empty(0)
        if len(self.kinks):
            off_kink = (eta - problem.loss.nearest_kink(problem.y, eta))[self.kinks]
        misses = np.r_[overspent, outside, off_kink / eta_unit]
        system = np.block([[hessian, normals.T], [normals, np.zeros((len(normals),) * 2)]])
        if not np.isfinite(system).all():
            return None
        balance = 1 / np.sqrt(np.abs(system).max(axis=1, initial=_EMPTY_ROW))
        right = balance * np.r_[residual, -misses]
        return balance * np.linalg.lstsq(system * np.outer(balance, balance), right, _ROUND_OFF)[0]

    def advance(self, free: Indices, shrinkage: Shrinkage, step: Floats) -> bool:
        """Take a step, stopping at kinks and bounds. Tell whether the iterate has settled."""
        counts = len(free), self.problem.spec.intercept, self.binding.sum(), len(self.rows.binding)
        in_coef, in_intercept, in_multipliers, in_rows, in_theta = np.split(step, np.cumsum(counts))
        moved = self.coef.copy()
        moved[free] += in_coef * self.unit[free]
        crossed = self._crossed(shrinkage, moved)[free]
        moved[free[crossed]] = 0.0
        for q, weights in shrinkage.curved.items():
            if q < 2:
                overshot = (weights > 0) & (moved * self.coef < 0)
                moved = np.where(overshot, _KEPT_AT_ZERO * self.coef, moved)
        self.kink_theta = self.kink_theta - in_theta * self.units.objective / self.units.eta
        self.coef = np.clip(moved, self.lower, self.upper)
        self.intercept += in_intercept.sum() * self.units.eta
        binding = self.binding
        self.multipliers[binding] += in_multipliers * self.units.objective / self.limits[binding]
        if self.rows.reprice(in_rows) or (self.multipliers < 0).any():
            self.binding, self.multipliers = self.multipliers > 0, np.maximum(self.multipliers, 0.0)
            return False
        return np.abs(step).max(initial=0.0) < _LAST_STEP and not crossed.any()

    def _stationarity(
        self, free: Indices, shrinkage: Shrinkage, rows: Floats
    ) -> tuple[Floats, Floats]:
        """Return the Lagrangian's Hessian and minus its gradient. `rows` is d eta / d unknown."""
        problem, coef, unit, k = self.problem, self.coef, self.unit[free], len(free)
        hessian = problem.loss.hessian(problem.y, self.eta(), problem.weights, rows)
        residual = rows @ self.theta()
        nonzero = np.flatnonzero(coef)  # Group norms need the coefficients at bounds as well.
        inner = np.searchsorted(nonzero, free)
        of_penalty = shrinkage.take(nonzero).hessian(coef[nonzero])[np.ix_(inner, inner)]
        hessian[:k, :k] += of_penalty * np.outer(unit, unit)
        residual[:k] -= shrinkage.gradient(coef)[free] * unit
        return hessian / self.units.objective, residual / self.units.objective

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
        crossed = (shrinkage.weights(1) > 0) & (moved * np.sign(self.coef) < _ROUND_OFF * self.unit)
        if shrinkage.groups is not None:
            turned = shrinkage.group_sums(moved * self.coef / self.unit**2) < _ROUND_OFF**2
            crossed |= turned & (shrinkage.group_weights > 0)
        return crossed


def _rows_on_kink(problem: Problem, answer: Answer) -> Indices:
    """Return the rows whose residual is nearer to 0 than their dual is to the loss's slope."""
    if problem.loss.smooth:
        return np.empty(0, dtype=np.intp)
    eta = answer.eta(problem)
    slack = np.abs(answer.dual.theta - problem.dual(eta)) / problem.weights
    slack *= problem.eta_unit / problem.loss_unit
    distances = np.abs(problem.loss.nearest_kink(problem.y, eta) - eta) / problem.eta_unit
    return np.flatnonzero(distances < np.clip(slack, _ON_KINK, _OFF_KINK))
