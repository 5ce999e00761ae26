"""What a constraint is."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.terms.context import Context
from penreg.terms.term import Term

if TYPE_CHECKING:
    import cvxpy as cp


class Constraint(Term):
    """The base class of constraints: a convex set of coefficients, in the data's units.

    A subclass needs only `conditions`.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> class Rising(pr.Constraint):
    ...     def conditions(self, coef):
    ...         return [cp.diff(coef) >= 0]
    >>> pr.Model(pr.Squared(), constraints=[Rising()]).fit(X, y).coef.round(2)
    array([2.5, 2.5])
    """

    #: Whether it involves the intercept too, as one that is added to a compiled problem may.
    sees_intercept = False

    @abstractmethod
    def conditions(self, coef: cp.Expression) -> list[cp.Constraint]:
        """Return a list of CVXPY constraints on the coefficients `coef`."""

    def prepare(self, context: Context) -> Constraint:
        """Return the constraint with everything that depends on the data filled in."""
        return self

    def box(self, size: int) -> tuple[Floats, Floats] | None:
        """Return the limits of each coefficient, if the constraint is no more than those."""
        return None

    def rows(self, size: int) -> tuple[Matrix, Floats, Floats] | None:
        """Return a sparse A and the limits of A b, if the constraint is no more than those."""
        return None

    def involves(self, size: int) -> Mask:
        """Return the coefficients that the constraint may depend on."""
        return np.ones(size, dtype=bool)

    def multiplier(self, duals: list[Floats]) -> Any:
        """Return the entry of `fit.multipliers`, from the dual value of each condition."""
        joined = np.concatenate([np.ravel(dual) for dual in duals] or [np.empty(0)])
        return float(joined[0]) if len(joined) == 1 else joined
