"""Terms from a function. Subclassing `Loss`, `Penalty` or `Constraint` does the same."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import InputError
from penreg.terms import vetting
from penreg.terms.constraint import Constraint
from penreg.terms.loss import Loss
from penreg.terms.penalty import Penalty
from penreg.terms.term import Term, brief

if TYPE_CHECKING:
    import cvxpy as cp

# The data's size is not known yet, so a function is first tried at two unlike sizes.
_TRIAL_SIZES = 7, 101


class _FromFunction(Term):
    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        if not callable(function):
            raise InputError(f"{type(self).__name__} takes a function; got {function!r}.")
        self.function, self.name = function, name
        faults = []
        for trial in self._trials():
            with suppress(vetting.EvaluationError):  # It may need the data's own size.
                try:
                    trial()
                    return
                except vetting.TermError as fault:
                    faults.append(fault)
        if len(faults) == len(self._trials()):
            raise faults[0]

    def _trials(self) -> list[Callable[[], Any]]:
        """Return checks on made-up data. The term is refused now if it fails them all."""
        return []

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name or brief(self.function)})"

    def __getstate__(self) -> bytes:
        import cloudpickle  # Plain pickle can't store a lambda.

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle

        vars(self).update(cloudpickle.loads(state))

    def __deepcopy__(self, memo: dict[int, Any]) -> _FromFunction:
        return self


class CustomLoss(_FromFunction, Loss):
    """A loss from ``function(y, eta)``, a convex CVXPY expression with one entry for each row.

    Parameters
    ----------
    function : callable
        y is a NumPy vector, and eta is the linear predictor in CVXPY.
    name : str, optional
        What summaries and errors call the term.
    """

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self.function(y, eta)

    def _trials(self) -> list[Callable[[], Any]]:
        responses = [np.linspace(0.1, 0.9, 7) + shift for shift in (0, 2, -1)]  # Signs may matter.
        return [partial(vetting.check_loss, self, y) for y in responses]


class CustomPenalty(_FromFunction, Penalty):
    """A penalty from ``function(beta)``, a convex scalar CVXPY expression.

    It sees the coefficients in the data's units, unless it is `.scaled()`.
    """

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self.function(beta)

    def _trials(self) -> list[Callable[[], Any]]:
        return [partial(vetting.check_penalty, self, size) for size in _TRIAL_SIZES]


class CustomConstraint(_FromFunction, Constraint):
    """Constraints from ``function(coef)``, a list of convex CVXPY constraints.

    They see the coefficients in the data's units. The multiplier is CVXPY's dual values, joined.
    """

    def conditions(self, coef: cp.Expression) -> list[cp.Constraint]:
        conditions = self.function(coef)
        return list(conditions) if isinstance(conditions, list | tuple) else [conditions]

    def _trials(self) -> list[Callable[[], Any]]:
        return [partial(vetting.check_constraint, self, size) for size in _TRIAL_SIZES]
