"""A back end's answer, and the units in which it was asked."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.block import Block
from penreg.problem import Problem
from penreg.solvers.certificate import relative_gaps
from penreg.terms.shrinkage import Shrinkage


@dataclass(frozen=True, eq=False)
class Units:
    """The sizes by which eta, each coefficient, the objective and the penalty are divided."""

    eta: float
    coef: Floats
    objective: float
    penalty: float
    normalized: bool = True

    @classmethod
    def natural(cls, problem: Problem) -> Units:
        """Return the units that the user sees."""
        return cls(1.0, np.ones(len(problem.origin)), 1.0, 1.0, normalized=False)

    @classmethod
    def suited(cls, problem: Problem, lam: float) -> Units:
        """Return units in which the solution near `lam` is of order 1, as back ends need."""
        norms = problem.design.norms
        coef = problem.eta_unit / np.where(norms > 0, norms, 1.0)
        if norms.any() and (idle := problem.coupled & (norms == 0)).any():
            # A constant column's coefficient takes its size from those that it is coupled to.
            scale = problem.design.scale
            coef[idle] = np.median((coef / scale)[norms > 0]) * scale[idle]
        shrinkage = problem.shrinkage(lam)
        for placed, limit in problem.budgets.values():
            shrinkage += placed.shrinkage.times(problem.loss_unit / limit if limit else 0.0)
        # No coefficient is so large that its own penalty exceeds the null loss.
        for q, weights in shrinkage.powers.items():
            with np.errstate(divide="ignore"):
                coef = np.minimum(coef, (problem.loss_unit / weights) ** (1 / q))
        widest = np.maximum(-problem.lower, problem.upper)
        coef = np.maximum(np.where(widest > 0, np.minimum(coef, widest), coef), abs(problem.origin))
        if shrinkage.groups is not None:
            shared = shrinkage.group_sums(coef) / np.maximum(shrinkage.group_sums(1 + 0 * coef), 1)
            coef = np.where(shrinkage.groups >= 0, shared, coef)
        penalty = problem.loss_unit / (lam or problem.balanced_lam)
        return cls(problem.eta_unit, coef, problem.loss_unit, penalty)


@dataclass(frozen=True, eq=False)
class Point:
    """Coefficients on some columns, with the duals that vouch for them.

    `coupling` is a subgradient of the terms that only CVXPY describes, in every coefficient and
    then the intercept. `lower_bound` is the back end's own bound on the optimal value.
    """

    columns: Indices
    block: Block
    coef: Floats
    intercept: float
    theta: Floats
    coupling: Floats | None
    lam: float
    budget_multipliers: dict[int, float]
    general_multipliers: dict[int, Any]
    lower_bound: float
    solver: str

    def full_coef(self, size: int) -> Floats:
        """Return all the coefficients."""
        full = np.zeros(size)
        full[self.columns] = self.coef
        return full

    def eta(self, problem: Problem) -> Floats:
        """Return the linear predictor."""
        return problem.predictor(self.block, self.coef, np.array(self.intercept))

    def gradient(self, problem: Problem | None = None) -> Floats:
        """Return what the shrinkage must balance, on the point's columns or on all a problem's."""
        if problem is None:
            gradient, columns = self.block.correlate(self.theta), self.columns
        else:
            gradient = problem.design.correlate(self.theta[None])[0]
            columns = np.arange(len(gradient))
        return gradient if self.coupling is None else gradient - self.coupling[columns]

    def shrinkage(self, problem: Problem) -> Shrinkage:
        """Return the shrinkage in the Lagrangian, on all columns."""
        return problem.shrinkage(self.lam) + self._limited(problem)

    def _limited(self, problem: Problem) -> Shrinkage:
        total = Shrinkage(len(problem.origin))
        for index, multiplier in self.budget_multipliers.items():
            total += problem.budgets[index][0].shrinkage.times(multiplier)
        return total

    def limits(self, problem: Problem, budget: float | None) -> list[tuple[Any, float, float]]:
        """Return each penalty that has a limit, with the limit and its multiplier."""
        limits = [(*problem.budgets[i], m) for i, m in self.budget_multipliers.items()]
        return limits if budget is None else [*limits, (problem.penalty, budget, self.lam)]

    def with_duals_of(self, other: Point) -> Point:
        """Return these coefficients with another point's duals."""
        primal = {name: getattr(self, name) for name in ("columns", "block", "coef", "intercept")}
        return replace(other, **primal)

    def towards(self, other: Point, share: float, problem: Problem) -> Point:
        """Return the coefficients and lambda a share of the way to another point's."""
        columns = np.union1d(self.columns, other.columns)
        start, end = (point.full_coef(len(problem.origin))[columns] for point in (self, other))
        return replace(
            self,
            columns=columns,
            block=problem.design.take(columns),
            coef=start + share * (end - start),
            intercept=self.intercept + share * (other.intercept - self.intercept),
            lam=self.lam + share * (other.lam - self.lam),
        )

    def cost(self, problem: Problem) -> float:
        """Return the mean loss, with any fixed penalty."""
        loss = problem.mean_loss(self.eta(problem)[None])
        return float((loss + problem.fixed.value(self.columns, self.coef[None]))[0])

    def spent(self, problem: Problem) -> float:
        """Return the penalty."""
        return float(problem.penalty.value(self.columns, self.coef[None])[0])

    def gap(self, problem: Problem, budget: float | None) -> float:
        """Return the relative gap, or infinity if a budget is overspent."""
        coefs, eta = self.coef[None], self.eta(problem)[None]
        coupling = None if self.coupling is None else self.coupling[np.append(self.columns, -1)]
        if coupling is not None:
            # A constant column has no gradient to measure this by; the back end's bound covers it.
            idle = (problem.design.norms == 0) & ~self.shrinkage(problem).support
            coupling[:-1][idle[self.columns]] = 0.0
        point = self.columns, self.block, np.array([self.lam]), coefs, eta, self.theta[None]
        gap = relative_gaps(problem, *point, limited=self._limited(problem), coupling=coupling)[0]
        for placed, limit, multiplier in self.limits(problem, budget):
            unspent = limit - placed.value(self.columns, coefs)[0]
            leeway = 1e-9 * abs(limit)
            if placed.couplings:
                leeway += 1e-9 * problem.loss_unit / max(multiplier, problem.balanced_lam)
            gap += multiplier * abs(unspent) / problem.loss_unit if unspent >= -leeway else np.inf
        # Without a conjugate, the residual above vouches for the point only if theta is its own.
        vouched = problem.loss.has_conjugate or (
            problem.loss.smooth and np.array_equal(self.theta, problem.dual(eta[0]))
        )
        if coupling is not None or not vouched:
            objective = self.cost(problem)
            if budget is None and self.lam > 0:
                objective += self.lam * self.spent(problem)
            gap = np.maximum(gap, abs(objective - self.lower_bound) / problem.loss_unit)
        return float(gap) if gap == gap else np.inf


class Certified(NamedTuple):
    """A point that has passed."""

    point: Point
    gap: float
