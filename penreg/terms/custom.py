"""Terms from a function. Subclassing `Loss`, `Penalty` or `Constraint` does the same."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from penreg.arrays import Floats
from penreg.data.fitted_rows import FittedRows
from penreg.errors import InputError
from penreg.terms import vetting
from penreg.terms.constraint import Constraint
from penreg.terms.context import Context
from penreg.terms.likelihoods import Logistic, Poisson
from penreg.terms.loss import Loss
from penreg.terms.penalty import Penalty
from penreg.terms.term import Term, brief

if TYPE_CHECKING:
    import cvxpy as cp

Link = Literal["identity", "log", "logit"]

# The data's size is not known yet, so a function is first tried at two unlike sizes.
_TRIAL_SIZES = 7, 101
# A mean this near the edge of its range stands for the edge, where the link is infinite.
_EDGE = 1e-15


class _FromFunction(Term):
    """A term whose function may ask for `data`, the rows being fitted."""

    #: What the function is given, before `data`.
    _arguments: tuple[str, ...] = ("beta",)
    _data: FittedRows | None = None
    #: The place of each of its parameters in `_arguments`, if it has their names in another order.
    _order: tuple[int, ...] = ()

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        if not callable(function):
            raise InputError(f"{type(self).__name__} takes a function; got {function!r}.")
        self.function, self.name = function, name
        parameters, count = _parameters(function), len(self._arguments)
        self.needs_rows = any(p.name == "data" and p.default is p.empty for p in parameters[count:])
        names = tuple(parameter.name for parameter in parameters[:count])
        if names != self._arguments and set(names) == set(self._arguments):
            self._order = tuple(map(self._arguments.index, names))
        if not self.needs_rows:
            self._refuse_if_all_trials_fail()

    def _refuse_if_all_trials_fail(self) -> None:
        trials, faults = self._trials(), []
        for trial in trials:
            try:
                trial()
            except vetting.EvaluationError:
                continue  # The function may need the data's own size, so this shows nothing.
            except vetting.TermError as fault:
                faults.append(fault)
            else:
                return
        if faults and len(faults) == len(trials):
            raise faults[0]

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings.items() if name != "needs_rows"}

    def seeing(self, data: FittedRows | None) -> Self:
        return self._with(_data=data) if self.needs_rows else self

    def _with(self, **attributes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **attributes)
        return changed

    def _trials(self) -> list[Callable[[], Any]]:
        """Return checks on made-up data. The term is refused now if it fails them all."""
        return []

    def _call(self, *arguments: Any) -> Any:
        arguments = tuple(arguments[place] for place in self._order) or arguments
        if not self.needs_rows:
            return self.function(*arguments)
        if self._data is None:
            raise InputError(f"{self!r} asks for the data, so only a Model can use it.")
        return self.function(*arguments, data=self._data)

    def _expression(self, *arguments: Any) -> Any:
        """Return the function's expression, as infinite wherever its own constraints fail."""
        import cvxpy as cp

        written = self._call(*arguments)
        if not (isinstance(written, tuple | list) and len(written) == 2):
            return written
        expression, constraints = written[0], _as_list(written[1])
        if not isinstance(expression, cp.Expression):
            return expression
        vetting.require_conditions(self, constraints)
        if not constraints:
            return expression
        # No tolerance is needed: only a `Profile` evaluates it, and that imposes the constraints.
        return expression + cp.transforms.indicator(constraints, np.inf)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name or brief(self.function)})"

    def __getstate__(self) -> bytes:
        import cloudpickle  # Plain pickle can't store a lambda.
        from cvxpy.lin_ops.lin_utils import get_id

        return cloudpickle.dumps(vars(self) | {"_next_id": get_id()})

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle
        from cvxpy.lin_ops.lin_utils import ID_COUNTER

        vars(self).update(cloudpickle.loads(state))
        # CVXPY tells variables apart by number, and the function may bring some of its own.
        ID_COUNTER.count = max(ID_COUNTER.count, vars(self).pop("_next_id", 0))

    def __deepcopy__(self, memo: dict[int, Any]) -> _FromFunction:
        return self


class CustomLoss(_FromFunction, Loss):
    """A loss that you write as ``function(y, eta)`` in CVXPY.

    The function returns a convex expression with one entry for each row. penreg takes their mean.

    Parameters
    ----------
    function : callable
        y is a NumPy vector, and eta is the linear predictor in CVXPY. It may have a further
        parameter `data`, make variables of its own, and return ``(expression, constraints)``.
    name : str, optional
        What summaries and errors call the term.
    link : {"identity", "log", "logit"}
        eta is this function of the prediction.

    Examples
    --------
    This loss costs nothing for residuals between -0.5 and 0.5.

    >>> import cvxpy as cp
    >>> import penreg as pr
    >>> tube = pr.CustomLoss(lambda y, eta: cp.pos(cp.abs(y - eta) - 0.5))
    >>> pr.Model(tube, pr.L1()).fit([[1], [2], [3]], [2, 4, 6], lam=0.01).coef.round(2)
    array([1.5])
    """

    _arguments: tuple[str, ...] = "y", "eta"

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, *, link: Link = "identity"
    ) -> None:
        if link not in ("identity", "log", "logit"):
            raise InputError(f'link must be "identity", "log" or "logit"; got {link!r}.')
        if link != "identity":
            self.link = link
        super().__init__(function, name)

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self._expression(y, eta)

    def mean(self, eta: Floats) -> Floats:
        if self.link == "identity":
            return eta
        return (Poisson() if self.link == "log" else Logistic()).mean(eta)

    def linked(self, mean: Floats) -> Floats:
        if self.link == "identity":
            return mean
        if self.link == "log":
            return np.log(np.maximum(mean, _EDGE * (np.abs(mean).max() or 1.0)))
        share = np.clip(mean, _EDGE, 1 - _EDGE)
        return np.log(share / (1 - share))

    def _trials(self) -> list[Callable[[], Any]]:
        responses = [np.linspace(0.1, 0.9, 7) + shift for shift in (0, 2, -1)]  # Signs may matter.
        return [partial(vetting.check_loss, self, y) for y in responses]


class JointLoss(CustomLoss):
    """A loss of all the rows together, which you write as ``function(y, eta, weights)`` in CVXPY.

    Parameters
    ----------
    function : callable
        It returns one convex scalar, which stands in place of the mean loss. The weights sum to 1.
        It may do whatever else a `CustomLoss`'s function may.
    name, link
        As for `CustomLoss`.

    Examples
    --------
    This fit minimizes the largest residual.

    >>> import cvxpy as cp
    >>> import penreg as pr
    >>> worst = pr.JointLoss(lambda y, eta, weights: cp.norm_inf(y - eta))
    >>> pr.Model(worst).fit([[0], [1], [2]], [0, 3, 2]).predict([[0], [1], [2]]).round(2)
    array([1., 2., 3.])
    """

    joint = whole = True
    _arguments = "y", "eta", "weights"
    _weights: Floats | None = None

    def on_rows(self, y: Floats, weights: Floats) -> Loss:
        return self._with(_weights=weights / weights.sum())

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        weights = np.full(len(y), 1 / len(y)) if self._weights is None else self._weights
        return self.weighted_sum(y, eta, weights) * np.ones(len(y))

    def weighted_sum(self, y: Floats, eta: cp.Expression, weights: Floats) -> cp.Expression:
        total = self._expression(y, eta, weights)
        vetting.require_scalar(self, total)
        return total.sum() if total.shape else total


class CustomPenalty(_FromFunction, Penalty):
    """A penalty that you write as ``function(beta)`` in CVXPY.

    It sees the coefficients in the data's units, unless you call its `Penalty.scaled`.

    Parameters
    ----------
    function : callable
        It returns a convex scalar expression, without lambda. It may have a further parameter
        `data`, make variables of its own, and return ``(expression, constraints)``.
    name : str, optional
        What summaries and errors call the term.

    Examples
    --------
    This lasso shrinks towards 2 instead of 0.

    >>> import cvxpy as cp
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> near_two = pr.CustomPenalty(lambda b: cp.norm1(b - 2))
    >>> pr.Model(pr.Squared(), near_two).fit(X, y, lam=1.5).coef.round(2)
    array([2.5, 2. ])
    """

    def prepare(self, context: Context) -> Penalty:
        return self.seeing(context.data and context.data.on(context.columns))

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self._expression(beta)

    def _trials(self) -> list[Callable[[], Any]]:
        return [partial(vetting.check_penalty, self, size) for size in _TRIAL_SIZES]


class CustomConstraint(_FromFunction, Constraint):
    """A constraint that you write as ``function(coef)`` in CVXPY.

    It sees the coefficients in the data's units. Its entry in ``fit.multipliers`` is CVXPY's dual
    values, joined.

    Parameters
    ----------
    function : callable
        It returns a list of convex CVXPY constraints. It may have a further parameter `data`, and
        make variables of its own.
    name : str, optional
        What summaries and errors call the term.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> rising = pr.CustomConstraint(lambda b: [b[0] <= b[1]])
    >>> pr.Model(pr.Squared(), constraints=[rising]).fit(X, y).coef.round(2)
    array([2.5, 2.5])
    """

    def prepare(self, context: Context) -> Constraint:
        return self.seeing(context.data)

    def conditions(self, coef: cp.Expression) -> list[cp.Constraint]:
        return _as_list(self._call(coef))

    def _trials(self) -> list[Callable[[], Any]]:
        return [partial(vetting.check_constraint, self, size) for size in _TRIAL_SIZES]


def _as_list(conditions: Any) -> list[Any]:
    return list(conditions) if isinstance(conditions, list | tuple) else [conditions]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # A compiled function may have no signature.
        return []
