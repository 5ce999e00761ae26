"""Constraints on the coefficients, in the data's units."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.errors import InfeasibleError, InputError
from penreg.terms.constraint import Constraint
from penreg.terms.context import Context, as_per_column, as_rows

if TYPE_CHECKING:
    import cvxpy as cp


class Bounds(Constraint):
    """The constraint lower <= b_j <= upper on each coefficient, in the data's units.

    ``Bounds(0)`` keeps every coefficient non-negative. The constraint's entry in
    ``fit.multipliers`` has a number for each column, which is positive where the upper bound binds,
    and negative where the lower one does.

    Parameters
    ----------
    lower, upper : float, array or dict, optional
        One limit for all columns, one for each, or a dict by name or position.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), constraints=[pr.Bounds(0, 3)]).fit(X, y).coef.round(2)
    array([3., 1.])
    """

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        self.lower = None if lower is None else as_per_column(lower, "Bounds' lower")
        self.upper = None if upper is None else as_per_column(upper, "Bounds' upper")

    @property
    def notation(self) -> tuple[str, ...]:
        return _between(self.lower is not None, "β_j", r"\beta_j", self.upper is not None)

    def prepare(self, context: Context) -> Constraint:
        lower, upper = self._limits(context)
        empty = _empty(lower, upper)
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
        lower = -np.inf if self.lower is None else self.lower
        upper = np.inf if self.upper is None else self.upper
        return (
            context.expand(lower, "Bounds' lower", -np.inf),
            context.expand(upper, "Bounds' upper", np.inf),
        )


class Linear(Constraint):
    """The constraint lower <= A b <= upper on the coefficients, in the data's units.

    Equal limits make an equation. The constraint's entry in ``fit.multipliers`` has a number for
    each row of A, signed as for `Bounds`.

    Parameters
    ----------
    A : array, sparse matrix, frame, dict or list of dicts
        One row or several, with a column for each coefficient, by position or by name.
    lower, upper : float or array, optional
        The limits of all rows, or of each.

    Examples
    --------
    These coefficients must sum to one.

    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), constraints=[pr.Linear([1, 1], 1, 1)]).fit(X, y).coef.round(2)
    array([ 2., -1.])
    """

    def __init__(self, A: Any, lower: Any = None, upper: Any = None) -> None:
        self.A = as_rows(A, "Linear's A")
        rows = len(self.A) if isinstance(self.A, list) else self.A.shape[0]
        self.lower = _per_row(-np.inf if lower is None else lower, "lower", rows)
        self.upper = _per_row(np.inf if upper is None else upper, "upper", rows)
        empty = _empty(self.lower, self.upper)
        if empty.any():
            raise InfeasibleError(
                f"Linear is infeasible: its limits leave no room in row {empty.argmax()}."
            )

    @property
    def notation(self) -> tuple[str, ...]:
        lower, upper = np.isfinite(self.lower).any(), np.isfinite(self.upper).any()
        return *_between(lower, "A β", r"A \beta", upper), "A = $A", "A = $A"

    def prepare(self, context: Context) -> Constraint:
        return Linear(context.align(self.A, "Linear's A"), self.lower, self.upper)

    def involves(self, size: int) -> Mask:
        return np.bincount(self._matrix(size).indices, minlength=size) > 0

    def conditions(self, coef: cp.Expression) -> list[cp.Constraint]:
        A = self._matrix(coef.size)
        equal = self.lower == self.upper
        conditions = []
        if equal.any():
            conditions.append(A[equal] @ coef - self.upper[equal] == 0)
        if (above := ~equal & (self.lower > -np.inf)).any():
            conditions.append(A[above] @ coef >= self.lower[above])
        if (below := ~equal & (self.upper < np.inf)).any():
            conditions.append(A[below] @ coef <= self.upper[below])
        return conditions

    def rows(self, size: int) -> tuple[Matrix, Floats, Floats]:
        return self._matrix(size), self.lower, self.upper

    def _matrix(self, size: int) -> Matrix:
        return Context.unnamed(size).align(self.A, "Linear's A")


def _between(lower: Any, text: str, latex: str, upper: Any) -> tuple[str, str]:
    """Return the notation of a quantity with those of its limits that are given."""
    return (
        " ≤ ".join(["$lower"] * bool(lower) + [text] + ["$upper"] * bool(upper)),
        r" \le ".join(["$lower"] * bool(lower) + [latex] + ["$upper"] * bool(upper)),
    )


def _empty(lower: Floats, upper: Floats) -> Mask:
    return (lower > upper) | (lower == np.inf) | (upper == -np.inf)


def _per_row(limits: Any, side: str, rows: int) -> Floats:
    checked = np.asarray(as_per_column(np.asarray(limits), f"Linear's {side}"))
    if checked.size not in (1, rows):
        raise InputError(f"Linear's {side} must be a number, or one for each of A's {rows} rows.")
    return np.full(rows, checked)
