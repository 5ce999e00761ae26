"""What a loss is, and how losses add."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.data.block import Block
from penreg.data.checks import as_number
from penreg.data.fitted_rows import FittedRows
from penreg.data.response import Response
from penreg.errors import InputError
from penreg.terms.authorship import readied
from penreg.terms.context import Pilot
from penreg.terms.evaluation import evaluate_expression
from penreg.terms.loss_capabilities import LinearPieces, LossCapabilities, LossProx
from penreg.terms.term import multiple_of

if TYPE_CHECKING:
    import cvxpy as cp


class Loss(LossCapabilities):
    """The base class of losses: a convex function l(y, eta) of a row's response and predictor.

    Losses add to losses, and can be multiplied by a non-negative number.

    A subclass needs only `expression`. With `gradient` and `curvature` as well, it gets the native
    solvers, and `value` saves evaluating the expression. Those three are written in NumPy and must
    broadcast, since `eta` may have a row for each point of a path.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> class SquaredError(pr.Loss):
    ...     def expression(self, y, eta):
    ...         return cp.square(y - eta)
    >>> pr.Model(SquaredError(), pr.L1()).fit(X, y, lam=3).coef.round(2)
    array([2.5, 0. ])
    """

    # What a subclass must write.

    @abstractmethod
    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        """Return the loss in CVXPY, with one entry for each row.

        `y` is the response as a NumPy vector, and `eta` is the linear predictor in CVXPY.
        """

    # What it may write.

    def value(self, y: Floats, eta: Floats) -> Floats:
        """Return the loss of each row."""
        return evaluate_expression(self, y, eta)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        """Return dl / d eta for each row."""
        raise InputError(f"{self!r} does not define gradient(y, eta).")

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        """Return d²l / d eta² for each row."""
        raise InputError(f"{self!r} does not define curvature(y, eta).")

    def mean(self, eta: Floats) -> Floats:
        """Return the prediction on the response's scale: the inverse link."""
        return eta

    # The rest is for penreg's own losses. First, the kind of model that the loss makes.

    #: The kind of y that the loss takes.
    response: Response = "numbers"
    #: Whether the loss is a negative log-likelihood, which gives it a deviance.
    likelihood = False
    #: Whether the loss takes two labels, and estimates only the class: the sign of eta.
    is_margin = False

    @property
    def repeats(self) -> tuple[float, ...]:
        """The names of the responses that the loss makes of one y, such as quantiles."""
        return ()

    # Versions of the loss for one data set.

    def learn(self, pilot: Pilot) -> Loss:
        """Return the loss with any setting that depends on the data filled in."""
        return self

    def on_rows(self, y: Floats, weights: Floats) -> Loss:
        """Return the loss made ready for the rows to be fitted, or refuse them."""
        return self

    def stacked(self, count: int, rows: int) -> Loss:
        """Return the loss for `count` responses, each of so many rows, one below another."""
        return self

    def of_response(self, response: int) -> Loss:
        """Return the loss of one of several responses."""
        return self

    def in_units(self, unit: float) -> Loss | None:
        """Return the loss L with L(y / unit, eta / unit) = l(y, eta), where there is one."""
        return None

    # Sums and multiples.

    @property
    def parts(self) -> tuple[tuple[float, Loss], ...]:
        """The multiples and the simple losses whose sum this is."""
        return ((1.0, self),)

    def __add__(self, other: Loss) -> Loss:
        if isinstance(other, int) and other == 0:  # The start of sum().
            return self
        if not isinstance(other, Loss):
            raise InputError(
                f"A loss adds only to a loss, not to {other!r}. Use Model(loss, penalty)."
            )
        return LossSum(self.parts + other.parts)

    __radd__ = __add__

    def __mul__(self, factor: float) -> Loss:
        factor = as_number(factor, "A loss's multiplier")
        return LossSum(tuple((factor * multiple, loss) for multiple, loss in self.parts))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Loss:
        return self * (1 / as_number(divisor, "A loss's divisor", positive=True))

    def defines(self, method: str) -> bool:
        """Tell whether the loss overrides one of the optional methods."""
        return getattr(type(self), method) is not getattr(Loss, method)


class LossSum(Loss):
    """Σ_k c_k l_k(y, eta): what adding and scaling losses gives."""

    def __init__(self, parts: tuple[tuple[float, Loss], ...]) -> None:
        self.summands = tuple(part for part in parts if part[0] > 0)
        losses = [loss for _, loss in self.summands]
        self.of_residual = all(loss.of_residual for loss in losses)
        self.in_y_units = any(loss.in_y_units or loss.of_residual for loss in losses)
        self.likelihood = all(loss.likelihood for loss in losses)
        self.centred = all(loss.centred for loss in losses)
        self.is_margin = any(loss.is_margin for loss in losses)
        self.joint = any(loss.joint for loss in losses)
        # The first loss that needs a special y decides which y the sum takes.
        self._typed = next((loss for loss in losses if loss.response != "numbers"), None)
        self.response = self._typed.response if self._typed else "numbers"
        self._require_compatible(losses)
        if losses and all(loss.quadratic for loss in losses):
            self.quadratic = self._sum(lambda loss: loss.quadratic)

    def _require_compatible(self, losses: list[Loss]) -> None:
        if self._typed and any(
            loss.response not in (self.response, "numbers") or loss.centred != self._typed.centred
            for loss in losses
        ):
            raise InputError(
                f"The losses in {self!r} take different kinds of y, so they can't be added."
            )
        if self.response == "classes" and any(loss.response != "classes" for loss in losses):
            raise InputError(
                f"The losses in {self!r} can't be added: Multinomial() sees only the differences "
                "between the classes' linear predictors, and a loss of numbers sees each one."
            )
        if len({loss.repeats for loss in losses} - {()}) > 1:
            raise InputError(f"The losses in {self!r} list different taus, so they can't be added.")

    @property
    def parts(self) -> tuple[tuple[float, Loss], ...]:
        return self.summands

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self._sum(lambda loss: loss.expression(y, eta))

    def learn(self, pilot: Pilot) -> Loss:
        return LossSum(
            tuple((multiple, readied(loss, "learn", pilot)) for multiple, loss in self.parts)
        )

    def on_rows(self, y: Floats, weights: Floats) -> Loss:
        return LossSum(
            tuple((multiple, readied(loss, "on_rows", y, weights)) for multiple, loss in self.parts)
        )

    def stacked(self, count: int, rows: int) -> Loss:
        return LossSum(tuple((c, loss.stacked(count, rows)) for c, loss in self.parts))

    def of_response(self, response: int) -> Loss:
        return LossSum(tuple((c, loss.of_response(response)) for c, loss in self.parts))

    @property
    def repeats(self) -> tuple[float, ...]:
        return max(loss.repeats for _, loss in self.parts)

    def seeing(self, data: FittedRows | None) -> LossSum:
        return LossSum(tuple((multiple, loss.seeing(data)) for multiple, loss in self.parts))

    def mean(self, eta: Floats) -> Floats:
        first = max((loss for _, loss in self.parts), key=lambda loss: loss.repeats)
        return eta if self.is_margin else (self._typed or first).mean(eta)

    def seen_contrasts(self, y: Floats) -> Matrix | None:
        each = [loss.seen_contrasts(y) for _, loss in self.parts]
        return None if any(contrasts is None for contrasts in each) else each[0]

    def margins(self, y: Floats) -> tuple[Matrix, Mask]:
        return self.parts[0][1].margins(y)

    def weighted_sum(self, y: Floats, eta: cp.Expression, weights: Floats) -> cp.Expression:
        return self._sum(lambda loss: loss.weighted_sum(y, eta, weights))

    def value(self, y: Floats, eta: Floats) -> Floats:
        return self._sum(lambda loss: loss.value(y, eta))

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return self._sum(lambda loss: loss.gradient(y, eta))

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return self._sum(lambda loss: loss.curvature(y, eta))

    def hessian_product(self, y: Floats, eta: Floats, directions: Floats) -> Floats:
        return self._sum(lambda loss: loss.hessian_product(y, eta, directions))

    def gram(self, y: Floats, eta: Floats, weights: Floats, block: Block, start: int = 0) -> Floats:
        return reduce(add, (loss.gram(y, eta, c * weights, block, start) for c, loss in self.parts))

    def saturated(self, y: Floats) -> Floats:
        return self._sum(lambda loss: loss.saturated(y))

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        if len(self.parts) > 1:
            return super().fenchel_gap(y, eta, score)
        multiple, loss = self.parts[0]
        gap = loss.fenchel_gap(y, eta, score / multiple)
        return gap if multiple == 1 else multiple * gap

    def prox(self, y: Floats, eta: Floats, step: float) -> LossProx:
        if len(self.parts) > 1:
            return super().prox(y, eta, step)
        multiple, loss = self.parts[0]
        return loss.prox(y, eta, multiple * step)

    @property
    def link(self) -> str:  # type: ignore[override]
        return self.parts[0][1].link

    def linked(self, mean: Floats) -> Floats:
        return self.parts[0][1].linked(mean)

    @property
    def whole(self) -> bool:  # type: ignore[override]
        return any(loss.whole for _, loss in self.parts)

    @property
    def has_prox(self) -> bool:
        return self.parts[0][1].has_prox if len(self.parts) == 1 else self.knots is not None

    def linear_pieces(self, y: Floats) -> LinearPieces | None:
        low = high = np.zeros(len(y))
        first = self.parts[0][1].linear_pieces(y)
        for multiple, loss in self.parts:
            pieces = loss.linear_pieces(y)
            if first is None or pieces is None or (pieces.kink != first.kink).any():
                return None
            low, high = low + multiple * pieces.low, high + multiple * pieces.high
        return first and LinearPieces(first.kink, low, high)

    def nearest_kink(self, y: Floats, eta: Floats) -> Floats:
        return next((loss.nearest_kink(y, eta) for _, loss in self.parts if not loss.smooth), y)

    def dual_gauge(self, scores: Floats) -> Floats:
        if len(self.parts) > 1:
            return super().dual_gauge(scores)
        multiple, loss = self.parts[0]
        return loss.dual_gauge(scores / multiple)

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        if len(self.parts) > 1:
            return super().best_constant(y, offset, weights)
        return self.parts[0][1].best_constant(y, offset, weights)

    @property
    def smooth(self) -> bool:
        return all(loss.smooth for _, loss in self.parts)

    @property
    def knots(self) -> Floats | None:
        knots = [loss.knots for _, loss in self.parts if loss.knots is not None]
        return np.unique(np.concatenate(knots)) if len(knots) == len(self.parts) else None

    @property
    def tail_start(self) -> float:
        return max(loss.tail_start for _, loss in self.parts)

    @property
    def has_conjugate(self) -> bool:
        return self.parts[0][1].has_conjugate if len(self.parts) == 1 else self.knots is not None

    @property
    def score_range(self) -> tuple[float, float]:
        low, high = self._sum(lambda loss: np.array(loss.score_range))
        return low, high

    def in_units(self, unit: float) -> Loss | None:
        converted = [(multiple, loss.in_units(unit)) for multiple, loss in self.parts]
        scaled = [multiple * loss for multiple, loss in converted if loss is not None]
        return sum(scaled[1:], scaled[0]) if len(scaled) == len(converted) else None

    def __repr__(self) -> str:
        return " + ".join(multiple_of(multiple, repr(loss)) for multiple, loss in self.parts)

    def defines(self, method: str) -> bool:
        return all(loss.defines(method) for _, loss in self.parts)

    def _sum(self, evaluate: Callable[[Loss], Any]) -> Any:
        terms = [evaluate(loss) if c == 1 else c * evaluate(loss) for c, loss in self.parts]
        return sum(terms[1:], terms[0])
