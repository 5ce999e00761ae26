"""The profile x -> min_v f(x, v) of a CVXPY expression that has variables v of its own."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.errors import ConvergenceError
from penreg.terms.homogeneity import degree_of

if TYPE_CHECKING:
    import cvxpy as cp

# The minimum enters a fit's gap, so it must be known far more closely than tol.
_OPTIONS = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11) | {
    "accept_unknown": True,
    "max_threads": 1,
}


class Minimum(NamedTuple):
    """The least value, and the value of each of the expression's own variables there."""

    value: float
    variables: list[Floats]


class Profile:
    """Minimizes ``write(x)`` over its own variables, at one x after another.

    Parameters
    ----------
    held : callable, optional
        Tells, from a variable's place and shape, whether it is given and not minimized over.

    Attributes
    ----------
    degree
        The d with f(c x, c v) = c^d f(x, v), or None. With it the data's units do not matter.
    """

    def __init__(
        self,
        write: Callable[[cp.Expression], cp.Expression],
        size: int,
        held: Callable[[int, tuple[int, ...]], bool] = lambda place, shape: False,
    ) -> None:
        import cvxpy as cp

        argument = cp.Variable(size)
        total = cp.sum(write(argument))
        self.size, self.variables = size, own_variables(total, argument)
        self.degree = degree_of(total)
        self._held = [k for k, own in enumerate(self.variables) if held(k, own.shape)]
        given = [argument, *(self.variables[k] for k in self._held)]
        self._given = [cp.Parameter(variable.shape) for variable in given]
        pinned = [variable == value for variable, value in zip(given, self._given, strict=True)]
        self._problem = cp.Problem(cp.Minimize(total), pinned)
        self._known: dict[bytes, Minimum] = {}

    def at(self, point: Floats, held: list[Floats] | None = None) -> Minimum:
        """Return the minimum at a point, with each held variable at its entry of `held`."""
        if held is not None:
            return self._solve([point, *(held[k] for k in self._held)])
        key = point.tobytes()
        if key not in self._known:  # A fit asks about its answer many times, so the last two stay.
            latest = list(self._known.items())[-1:]
            self._known = dict([*latest, (key, self._solve([point]))])
        return self._known[key]

    def named(self, point: Floats) -> Iterator[tuple[str, Floats]]:
        """Yield the name and the best value of each variable that the user named."""
        for place, variable in enumerate(self.variables):
            if variable.name() != f"var{variable.id}":
                yield variable.name(), self.at(point).variables[place]

    def _solve(self, given: list[Floats]) -> Minimum:
        import cvxpy as cp

        unit = float(np.abs(given[0]).mean()) if self.degree else 1.0
        if not np.isfinite(given[0]).all():
            return Minimum(np.inf, [np.full(own.shape, np.nan) for own in self.variables])
        if unit == 0 and not self._held:  # A homogeneous convex function is least at zero.
            return Minimum(0.0, [np.zeros(own.shape) for own in self.variables])
        unit = unit or 1.0
        for parameter, value in zip(self._given, given, strict=True):
            parameter.value = value / unit
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # An inexact minimum shows in the fit's gap.
                self._problem.solve(cp.CLARABEL, **_OPTIONS)
        except cp.SolverError:
            raise ConvergenceError(
                "A custom term could not be minimized over its own variables. Put its numbers, "
                "the columns and y on like scales."
            ) from None
        values = [unit * np.array(own.value, dtype=float) for own in self.variables]
        return Minimum(unit ** (self.degree or 0.0) * self._problem.solution.opt_val, values)


def distance_to(conditions: list[cp.Constraint], nearest: cp.Variable) -> Profile:
    """Return a point's distance from the values of `nearest` that meet conditions."""
    import cvxpy as cp

    met = cp.transforms.indicator(conditions, np.inf)
    return Profile(lambda point: cp.norm_inf(nearest - point) + met, nearest.size)


def own_variables(expression: Any, argument: cp.Variable) -> list[cp.Variable]:
    """Return the variables other than the argument, in order of appearance."""
    return [variable for variable in expression.variables() if variable is not argument]


def needs_profile(expression: cp.Expression, argument: cp.Variable) -> bool:
    """Tell whether an expression has variables or constraints of its own."""
    return bool(own_variables(expression, argument) or own_constraints(expression))


def sampled(expression: Any, argument: cp.Variable, point: Floats) -> list[Floats]:
    """Return the expression, and then each of its constraints' sides, at made-up own variables.

    Those are the same at every call.
    """
    rng = np.random.default_rng(0)
    argument.save_value(point)
    for variable in own_variables(expression, argument):
        variable.save_value(rng.uniform(0.5, 1.5, variable.shape))
    sides = map(_sides, own_constraints(expression))
    with np.errstate(all="ignore"):
        values = [np.concatenate([np.ravel(side.value) for side in some]) for some in sides]
        return [np.ravel(expression.value), *values]


def _sides(constraint: Any) -> list[Any]:
    """Return the difference of a comparison's two sides, or a cone's arguments."""
    from cvxpy.constraints import Equality, Inequality

    return [constraint.expr] if isinstance(constraint, Equality | Inequality) else constraint.args


def own_constraints(expression: Any) -> list[cp.Constraint]:
    """Return the constraints that an expression carries in its indicators."""
    from cvxpy.transforms import indicator

    if isinstance(expression, indicator):
        return list(expression.args)
    return [constraint for argument in expression.args for constraint in own_constraints(argument)]


def domain_of(expression: Any) -> list[cp.Constraint]:
    """Return the constraints of an expression's indicators, and of its atoms' domains.

    CVXPY's own `domain` fails on an indicator.
    """
    from cvxpy.transforms import indicator

    if isinstance(expression, indicator) or not expression.args:
        return list(expression.args)
    inner = (constraint for argument in expression.args for constraint in domain_of(argument))
    return [*expression._domain(), *inner]
