"""A model as a CVXPY problem that the user can inspect, extend and solve."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from penreg.data.dataset import Dataset
from penreg.data.memory import require_memory
from penreg.errors import InputError, UnsupportedError
from penreg.fitting.grid import Target
from penreg.fitting.pilot import PilotFits
from penreg.fitting.tracer import Tracer
from penreg.problem import Specification
from penreg.results.fit import Fit
from penreg.solvers.base import Form
from penreg.solvers.conic.answer import Units
from penreg.solvers.conic.formulation import Added, Formulation
from penreg.stacked import StackedProblem, build_problem
from penreg.terms.penalty import has_budget

_BYTES_PER_ENTRY = 140  # Measured at the peak of CVXPY's rewriting for a back end.


class Compiled:
    """A model's whole problem in CVXPY, on every row and column, as `Model.compile` returns it.

    With several responses, `beta` and `coef` are features x responses, and `intercept` has an entry
    for each. All three are then expressions.

    Attributes
    ----------
    problem : cvxpy.Problem
        It follows CVXPY's rules for parameters (DPP), so solving again at another `parameter` does
        not compile again.
    beta : cvxpy.Variable
        The standardized coefficients.
    coef : cvxpy.Expression
        The coefficients in the data's units.
    intercept : cvxpy.Variable
        The intercept in the data's units; the constant 0 for a model without one.
    parameter : cvxpy.Parameter
        Lambda, the budget or `max_loss`.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> compiled = lasso.compile(X, y, lam=0.5)
    >>> compiled.solve(constraints=[compiled.coef[0] <= 2]).coef.round(2)
    array([2. , 0.5])
    """

    def __init__(self, spec: Specification, data: Dataset, target: float, form: Form) -> None:
        self._spec, self._data = spec, data
        require_memory(
            _BYTES_PER_ENTRY * data.X.size * max(len(data.responses), 1),
            f"Writing all {data.X.size:,} entries of X in CVXPY",
            "Use fit or path, which take only the columns that they need, or compile a sample.",
        )
        refusal = UnsupportedError(
            f"This model can't be compiled: {spec.penalty!r} is not convex, and CVXPY takes only "
            "convex models. Use fit or path."
        )
        if not has_budget(spec.penalty):
            raise refusal
        source = build_problem(replace(spec, solver="cvxpy"), data, PilotFits(spec, data))
        if not source.convex:
            raise refusal
        held = ~source.movable
        written = Formulation(
            source.holding(held, source.origin),
            np.arange(len(held)),
            form,
            Units.natural(source),
        )
        self.problem, self._flat, self.parameter = written.problem, written.beta, written.parameter
        self.parameter.value, self._source = target, source
        self.beta: cp.Expression = self._flat
        if isinstance(source, StackedProblem):
            self._as_matrices(source)
            return
        self.coef = cp.multiply(1 / source.design.scale, self.beta)
        self.intercept = written.level
        if spec.intercept:
            self.intercept = cp.Variable(name="intercept")
            meaning = (
                self.intercept == written.level + source.level - source.design.mean @ self.coef
            )
            self.problem = cp.Problem(self.problem.objective, [*self.problem.constraints, meaning])

    def _as_matrices(self, source: StackedProblem) -> None:
        base, size, count = source.base, source.stated_size, len(source.levels)
        self.beta = cp.reshape(self._flat[:size], (size // count, count), order="C")
        self.coef = cp.multiply(np.outer(1 / base.scale, np.ones(count)), self.beta)
        self.intercept = cp.Constant(source.levels)
        if self._spec.intercept:
            self.intercept = self._flat[size:] + _rest_of_intercepts(source, self.beta)
            if source.loss.response == "classes":
                self.intercept = self.intercept - cp.mean(self.intercept)

    def solve(self, constraints: Iterable[cp.Constraint] = ()) -> Fit:
        """Solve at the parameter's value, and return a `Fit` with exact zeros and a checked gap.

        `constraints` are further CVXPY constraints on `beta`, `coef` or `intercept`; their
        multipliers follow the model's own. The variables take the solution's values.
        """
        given = [constraints] if isinstance(constraints, cp.Constraint) else list(constraints)
        for constraint in given:
            if not (isinstance(constraint, cp.Constraint) and constraint.is_dcp()):
                raise InputError(f"{constraint} is not a convex (DCP) CVXPY constraint.")
        intercept = self.intercept if isinstance(self.intercept, cp.Variable) else None
        spec = replace(
            self._spec,
            constraints=(
                *self._spec.constraints,
                *(Added(c, self._flat, intercept) for c in given),
            ),
            solver="cvxpy" if self._spec.solver in ("auto", "native") else self._spec.solver,
        )
        fit = Tracer(spec, self._data).fit(Target.of(self.parameter.name(), self.parameter.value))
        flat = fit.scaled_coef.ravel()
        if isinstance(self._source, StackedProblem) and self._spec.intercept:
            flat = np.append(
                flat, fit.intercept - _rest_of_intercepts(self._source, fit.scaled_coef)
            )
        self._flat.value = flat
        if intercept is not None:
            intercept.value = fit.intercept
        return fit

    def __repr__(self) -> str:
        form = f"{self.parameter.name()} = {self.parameter.value:g}"
        return f"Compiled({self.beta.size} coefficients, {form}); print(.problem) shows it in full"


def _rest_of_intercepts(source: StackedProblem, beta: Any) -> Any:
    """Return the intercepts in the data's units, less the coefficients of the columns of ones."""
    return source.levels + (source.means - source.base.mean / source.base.scale) @ beta
