"""Constraints on the coefficients, in the data's units."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import InfeasibleError
from penreg.terms.constraint import Constraint
from penreg.terms.context import Context, as_per_column

if TYPE_CHECKING:
    import cvxpy as cp


class Bounds(Constraint):
    """lower <= b_j <= upper. ``Bounds(0)`` keeps every coefficient non-negative.

    Its multiplier has an entry for each column: positive where the upper bound binds, and negative
    where the lower one does.

    Parameters
    ----------
    lower, upper : float, array or dict, optional
        One limit for all columns, one for each, or a dict by name or position.
    """

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        self.lower = None if lower is None else as_per_column(lower, "Bounds' lower")
        self.upper = None if upper is None else as_per_column(upper, "Bounds' upper")

    def prepare(self, context: Context) -> Constraint:
        lower, upper = self._limits(context)
        empty = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
        if empty.any():
            j = int(np.argmax(empty))
            raise InfeasibleError(
                f"Bounds are infeasible: no value of {context.schema.names[j]!r} lies between "
                f"lower = {lower[j]:g} and upper = {upper[j]:g}."
            )
        return Bounds(lower, upper)

    def box(self, size: int) -> tuple[Floats, Floats]:
        return self._limits(Context.unnamed(size))

    def conditions(self, coef: cp.Expression) -> list[cp.Constraint]:
        lower, upper = self.box(coef.size)
        above, below = np.flatnonzero(lower > -np.inf), np.flatnonzero(upper < np.inf)
        return [coef[above] >= lower[above], coef[below] <= upper[below]]

    def _limits(self, context: Context) -> tuple[Floats, Floats]:
        lower, upper = (
            context.expand(far if given is None else given, f"Bounds' {side}", far)
            for side, given, far in (("lower", self.lower, -np.inf), ("upper", self.upper, np.inf))
        )
        return lower, upper
