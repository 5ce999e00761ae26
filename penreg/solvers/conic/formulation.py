"""A problem written out in CVXPY, on some of its columns and in chosen units."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import cvxpy as cp
import numpy as np
import scipy.sparse

from penreg.arrays import Floats, Indices, Matrix
from penreg.problem import Problem
from penreg.solvers.conic.answer import Answer, Units
from penreg.solvers.conic.backends import Backend
from penreg.solvers.conic.conditions import Conditions, LinearRows, dual_of
from penreg.solvers.conic.expansion import Expansion
from penreg.solvers.conic.program import Program
from penreg.solvers.conic.rescale import rescaled, sparse_form
from penreg.solvers.iterates import Dual
from penreg.terms.constraint import Constraint
from penreg.terms.placed import PlacedPenalty

#: What is minimized: the penalized objective, the loss within a budget, the penalty within a limit
#: on the loss, or the penalty alone. "max_loss" is for users to read, and is never solved here.
Form = Literal["lam", "budget", "max_loss", "least"]

# Bounds beyond this many units ruin a back end's scaling, and are left for `sharpen` to restore.
_FAR = 1e5


@dataclass(frozen=True, eq=False, repr=False)
class Added(Constraint):
    """One CVXPY constraint that a user wrote on a compiled problem's variables."""

    constraint: cp.Constraint
    beta: cp.Variable
    intercept: cp.Variable | None
    sees_intercept = True

    def conditions(self, coef: cp.Expression) -> list[cp.Constraint]:
        return [self.constraint]

    def restated(self, beta: cp.Expression, intercept: cp.Expression) -> list[cp.Constraint]:
        """Return the constraint with other expressions in place of the variables."""
        return [self.constraint.tree_copy({id(self.beta): beta, id(self.intercept): intercept})]


class Formulation:
    """A DPP problem whose one parameter is lambda, the budget or the limit on the loss.

    The linear predictor is a variable of its own, so that the dual of its definition is theta.
    Terms that only CVXPY describes see a copy of the coefficients, so that the dual of the copy
    is their subgradient. The two duals price the columns left out, whatever the terms are.

    After `solve`, `value` is the back end's Lagrangian in these units.

    Parameters
    ----------
    fitted : array, optional
        For the form "least", a linear predictor that the coefficients must reproduce.
    expansion : Expansion, optional
        A quadratic that stands in for the loss.
    """

    def __init__(
        self,
        problem: Problem,
        columns: Indices,
        form: Form,
        units: Units,
        fitted: Floats | None = None,
        expansion: Expansion | None = None,
    ) -> None:
        self.source, self.columns, self.form, self.units = problem, columns, form, units
        self.pins_eta, self.value = fitted is not None, np.inf
        self.block = problem.design.take(columns)
        self.beta = cp.Variable(len(columns), name="beta")
        self.level = cp.Variable(name="level") if problem.spec.intercept else cp.Constant(0.0)
        self.parameter = cp.Parameter(name=form, nonneg=form == "lam" or None)
        others = {i: term for i, term in problem.general.items() if i not in problem.linear_rows}
        seen = [placed.coupled for placed in problem.penalties]
        seen += [term.involves(len(units.coef)) for term in others.values()]
        self._coupled = np.flatnonzero(np.logical_or.reduce(seen))
        self._copy = cp.Variable(len(self._coupled) + 1, name="copy")
        self._constraints = self._bounds()
        self._copying = self._define_copy() if len(self._coupled) else None

        self._budgets = {}
        for index, (placed, limit) in problem.budgets.items():
            size = limit or 1.0
            self._budgets[index] = self._keep(self._penalty(placed, size) <= limit / size), size
        self._linear = self._linear_rows(*problem.linear) if problem.linear_rows else None
        given = {index: self._conditions(term) for index, term in others.items()}
        self._general = Conditions(given, self._copy, rescale=units.normalized)
        self._constraints += self._general.constraints
        penalty = self._penalty(problem.penalty, units.penalty)
        if form == "least":
            self._link = None if fitted is None else self._define_eta(fitted / units.eta)
            objective = penalty
        else:
            eta = cp.Variable(len(problem.y), name="eta")
            self._link = self._define_eta(eta)
            loss = self._loss(eta) if expansion is None else self._quadratic(eta, expansion)
            objective = loss + self._penalty(problem.fixed, units.objective)
            if form == "budget":  # The term in eta gives even a constant penalty a variable.
                self._budget = self._keep(penalty + 0 * eta[0] <= self.parameter)
            elif form == "max_loss":
                self._keep(objective <= self.parameter)
                objective = penalty
            elif problem.spec.penalty is not None or problem.penalty.support.any():
                objective = objective + self.parameter * penalty
        self.problem = cp.Problem(cp.Minimize(objective), self._constraints)
        self._program = Program(self.problem, self.parameter)

    def solve(self, backend: Backend, target: float) -> Answer:
        """Solve at a lambda or budget, and return the back end's answer in the problem's units."""
        units, problem = self.units, self.source
        lam_unit = units.objective / units.penalty
        self.parameter.value = target / (units.penalty if self.form == "budget" else lam_unit)
        value, error = backend.solve(self._program)
        worth = units.penalty if self.form == "least" else units.objective  # Of one unit of value.
        lam = {"lam": target, "least": 1.0}.get(self.form)
        if lam is None:
            lam = max(dual_of(self._budget).item(), 0.0) * lam_unit
        subgradient = None
        if self._copying is not None:
            subgradient = np.zeros(len(problem.origin) + 1)
            copied = np.append(self._coupled, -1)  # The intercept is last.
            subgradient[copied] = -dual_of(self._copying) * worth / self._copy_units
        theta = np.zeros(len(problem.y)) if self._link is None else dual_of(self._link)
        caps = {
            index: max(dual_of(condition).item(), 0.0) * worth / size
            for index, (condition, size) in self._budgets.items()
        }
        conditions = {
            index: problem.general[index].multiplier([dual * worth for dual in duals])
            for index, duals in self._general.duals().items()
        }
        bound = (value - error) * worth + (lam * target if self.form == "budget" else 0.0)
        self.value = (bound + error * worth) / worth
        # Without a conjugate, or with terms that only CVXPY describes, the gap needs that bound.
        needs_bound = not problem.loss.has_conjugate or subgradient is not None
        prices = None if self._linear is None else self._linear.multipliers() * worth
        theta = theta * worth / units.eta
        dual = Dual(theta, prices, caps, conditions, subgradient, bound if needs_bound else None)
        coef = units.coef[self.columns] * _value(self.beta)
        intercept = units.eta * _value(self.level).item()
        return Answer(self.columns, self.block, coef, intercept, lam, dual)

    def violation(self, answer: Answer) -> float:
        """Return how far an answer is outside the custom constraints, as a share of their range."""
        if not self._general.constraints or self._copying is None:
            return 0.0
        full = answer.full_coef(len(self.source.origin))
        self._copy.value = np.append(full[self._coupled], answer.intercept) / self._copy_units
        return self._general.violation()

    def _keep(self, constraint: cp.Constraint) -> cp.Constraint:
        self._constraints.append(constraint)
        return constraint

    def _bounds(self) -> list[cp.Constraint]:
        unit = self.units.coef[self.columns]
        lower = self.source.lower[self.columns] / unit
        upper = self.source.upper[self.columns] / unit
        held = lower == upper
        far = _FAR if self.units.normalized and not self.source.coupled.any() else np.inf
        at = np.flatnonzero(held)
        above = np.flatnonzero(~held & (lower > -far))
        below = np.flatnonzero(~held & (upper < far))
        return [
            *([self.beta[at] == lower[at]] if len(at) else []),
            *([self.beta[above] >= lower[above]] if len(above) else []),
            *([self.beta[below] <= upper[below]] if len(below) else []),
        ]

    def _define_eta(self, eta: cp.Expression | Floats) -> cp.Constraint:
        problem, units, block = self.source, self.units, self.block
        predictor = self.level + problem.offset / units.eta
        if len(block):
            unit = units.coef[self.columns] / units.eta
            values = block.values * unit[:, None]
            predictor = predictor + cp.Constant(values.T) @ self.beta
            if block.shift.any():  # One variable for the centring keeps a sparse X sparse.
                centring = cp.Variable(name="centring")
                self._keep(centring == (block.shift * unit) @ self.beta)
                predictor = predictor - centring
        return self._keep(eta - predictor == 0)

    def _define_copy(self) -> cp.Constraint:
        self._copy_units = np.append(self.units.coef[self._coupled], self.units.eta)
        _, rows, places = np.intersect1d(self._coupled, self.columns, return_indices=True)
        shape = len(self._coupled), len(self.columns)
        chosen = scipy.sparse.csc_array((np.ones(len(rows)), (rows, places)), shape=shape)
        original = chosen @ self.beta if len(rows) else np.zeros(shape[0])
        return self._keep(self._copy - cp.hstack([original, self.level]) == 0)

    def _copied(self, columns: Indices, factor: Floats) -> cp.Expression:
        """Return factor * b[columns] / unit from the copy, with 0 for columns that it lacks."""
        _, rows, places = np.intersect1d(columns, self._coupled, return_indices=True)
        shape = len(columns), self._copy.size
        return scipy.sparse.csc_array((factor[rows], (rows, places)), shape=shape) @ self._copy

    def _linear_rows(self, A: Matrix, lower: Floats, upper: Floats) -> LinearRows:
        A = A @ scipy.sparse.diags_array(self.units.coef)
        rows = LinearRows((A, lower, upper), self.columns, self.beta, rescale=self.units.normalized)
        self._constraints += rows.constraints
        return rows

    def _conditions(self, term: Constraint) -> list[cp.Constraint]:
        problem, unit = self.source, self.units.coef
        every = np.arange(len(unit))
        coef = self._copied(every, unit / problem.design.scale)
        if not isinstance(term, Added):
            return term.conditions(coef)
        level = self.units.eta * self._copy[-1] + problem.level
        return term.restated(self._copied(every, unit), level - problem.design.mean @ coef)

    def _loss(self, eta: cp.Variable) -> cp.Expression:
        problem, units = self.source, self.units
        loss = problem.loss.in_units(units.eta) if units.eta != 1 else problem.loss
        if loss is None:
            total = problem.loss.weighted_sum(problem.y, units.eta * eta, problem.weights)
            total = rescaled(total, eta)
        else:
            total = loss.weighted_sum(problem.y / units.eta, eta, problem.weights)
        return total / units.objective

    def _quadratic(self, eta: cp.Variable, expansion: Expansion) -> cp.Expression:
        move, size = self.units.eta * eta - expansion.eta, self.units.objective
        curved = cp.sum_squares(cp.Constant(expansion.root / np.sqrt(2 * size)) @ move)
        return (expansion.value - expansion.theta @ move) / size + curved

    def _penalty(self, placed: PlacedPenalty, size: float) -> cp.Expression:
        """Return the penalty over `size`."""
        shrinkage = placed.shrinkage.take(self.columns).of_multiple(self.units.coef[self.columns])
        total = shrinkage.times(1 / size).expression(self.beta)
        for coupling in placed.couplings:
            seen = coupling.view * self.units.coef[coupling.columns]
            unit = float(np.median(seen)) if self.units.normalized else 1.0
            degree = coupling.term.homogeneity(len(seen)) if self.units.normalized else None
            # A homogeneous term takes arguments of order 1: P(a) = unit^degree P(a / unit).
            unit, worth = (1.0, 1.0) if degree is None else (unit, unit**degree)
            if degree and (weight := coupling.factor * worth / size) > 1:
                # Inside the term, a large weight can't magnify the back end's residuals.
                unit, worth = unit / weight ** (1 / degree), worth / weight
            expression = coupling.term.expression(self._copied(coupling.columns, seen / unit))
            if self.units.normalized and degree is None:
                expression = rescaled(expression, self._copy)
            if self.units.normalized:
                expression = sparse_form(expression, self._keep)
            total = total + coupling.factor * worth / size * cp.sum(expression)
        return total


def _value(expression: cp.Expression) -> Floats:
    value = expression.value
    return np.zeros(expression.shape) if value is None else np.asarray(value, dtype=float)
