"""What a loss is, and the capabilities by which it becomes fast."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask, Matrix
from penreg.data.block import Block
from penreg.data.checks import as_number
from penreg.data.fitted_rows import FittedRows
from penreg.data.response import Response
from penreg.errors import InputError
from penreg.terms import loss_defaults
from penreg.terms.authorship import readied
from penreg.terms.compiled_gradient import CompiledGradient
from penreg.terms.context import Pilot
from penreg.terms.term import Term, multiple_of

if TYPE_CHECKING:
    import cvxpy as cp


class LossProx(NamedTuple):
    """A proximal point, and its Jacobian diag(slopes) + a a' W for the rows' weights W."""

    eta: Floats
    slopes: Floats
    axis: Floats | None = None


class LinearPieces(NamedTuple):
    """Each row's loss as max(low r, high r), for r = kink - eta and low <= 0 <= high.

    A loss with several kinks is a sum of such pairs of pieces, along a leading axis.
    """

    kink: Floats
    low: Floats
    high: Floats


class Loss(Term):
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

    #: Whether the loss is a function of r = y - eta alone, least at r = 0. There it is 0, unless
    #: `saturated` says otherwise.
    of_residual = False
    #: Whether eta is in the units of y, as it is for any loss of the residual.
    in_y_units = False
    #: The factor c where the loss is c r² / 2.
    quadratic: float | None = None
    #: Whether adding a constant to eta changes nothing, so that columns are centred for free.
    centred = False
    #: Whether each row's loss depends on the other rows, to which `on_rows` must bind it.
    joint = False
    #: Whether each row is given one loss of all the rows, so that no mean need be taken.
    whole = False
    #: Whether the loss is a negative log-likelihood, which gives it a deviance.
    likelihood = False
    #: The kind of y that the loss takes.
    response: Response = "numbers"
    #: The link that a custom loss was given.
    link = "identity"

    @abstractmethod
    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        """Return the loss in CVXPY, with one entry for each row.

        `y` is the response as a NumPy vector, and `eta` is the linear predictor in CVXPY.
        """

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

    @property
    def repeats(self) -> tuple[float, ...]:
        """The names of the responses that the loss makes of one y, such as quantiles."""
        return ()

    def mean(self, eta: Floats) -> Floats:
        """Return the prediction on the response's scale: the inverse link."""
        return eta

    def linked(self, mean: Floats) -> Floats:
        """Return the eta at which a custom loss's prediction is `mean`."""
        return mean

    @property
    def has_probabilities(self) -> bool:
        """Whether `mean` is the probability of the second of two labels."""
        return self.response == "labels"

    @property
    def is_margin(self) -> bool:
        """Whether the loss takes two labels, and estimates only the class: the sign of eta."""
        return self.response == "labels" and not self.has_probabilities

    def seen_contrasts(self, y: Floats) -> Matrix | None:
        """Return a square C, if the loss sees only C eta and that hides more than a constant."""
        return None

    def strata(self, y: Floats) -> Indices | None:
        """Return a class for each row, if folds should have each class in proportion."""
        return None

    def margins(self, y: Floats) -> tuple[Matrix, Mask]:
        """Return M and a mask: the loss falls for ever as M eta grows there and rests elsewhere."""
        raise InputError(f"{self!r} does not define margins(y).")

    def value(self, y: Floats, eta: Floats) -> Floats:
        """Return the loss of each row."""
        return loss_defaults.value(self, y, eta)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        """Return dl / d eta for each row."""
        raise InputError(f"{self!r} does not define gradient(y, eta).")

    def compiled(self, y: Floats, factors: Floats) -> CompiledGradient:
        """Return `factors` times `gradient`, as a function that kernels can call."""
        raise InputError(f"{self!r} does not define compiled(y, factors).")

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        """Return d²l / d eta² for each row."""
        raise InputError(f"{self!r} does not define curvature(y, eta).")

    def hessian_product(self, y: Floats, eta: Floats, directions: Floats) -> Floats:
        """Return how fast `gradient` changes as eta moves along each row of `directions`."""
        return directions * self.curvature(y, eta)

    def hessian(self, y: Floats, eta: Floats, weights: Floats, directions: Floats) -> Floats:
        """Return the mean loss's second derivatives along each pair of rows of `directions`."""
        return (self.hessian_product(y, eta, directions) * weights) @ directions.T

    def gram(self, y: Floats, eta: Floats, weights: Floats, block: Block, start: int = 0) -> Floats:
        """Return the mean loss's Hessian in a block's coefficients, from row `start` on."""
        return loss_defaults.gram(self, y, eta, weights, block, start)

    def contrasts(self, directions: Floats, shares: Floats) -> Floats:
        """Return each direction less the part, weighted by `shares`, that no row's loss sees."""
        return directions

    def contrast_gram(self, block: Block, shares: Floats, start: int = 0) -> Floats:
        """Return Z' diag(shares) Z from row `start` on, for the `contrasts` of a block's Z."""
        return block.gram(shares, start)

    @property
    def smooth(self) -> bool:
        """Whether the loss offers two derivatives, and has no kink."""
        return self.defines("gradient") and self.defines("curvature")

    @property
    def knots(self) -> Floats | None:
        """For a piecewise-quadratic function of the residual, the r where its pieces meet."""
        return None

    @property
    def tail_start(self) -> float:
        """For a `robust` loss, the |r| beyond which it is linear, or infinity if none is known."""
        return np.inf if self.knots is None else float(np.abs(self.knots).max())

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        """Return l(eta) + score eta - min_e (l(e) + score e) for each row.

        It is never negative, and 0 where ``score == -gradient``.
        """
        return loss_defaults.fenchel_gap(self, y, eta, score)

    def prox(self, y: Floats, eta: Floats, step: float) -> LossProx:
        """Return argmin_e l(y, e) + (e - eta)² / (2 step) for each row."""
        return LossProx(*loss_defaults.prox(self, y, eta, step))

    @property
    def has_prox(self) -> bool:
        """Whether `prox` is available."""
        return self.knots is not None

    def linear_pieces(self, y: Floats) -> LinearPieces | None:
        """Return the loss as linear pieces in each row, if it is that."""
        return None

    def kink(self, y: Floats, eta: Floats) -> Floats:
        """Return each row's kink nearest to eta, for a loss that is not smooth."""
        return pieces.kink if (pieces := self.linear_pieces(y)) else y

    def dual_load(self, scores: Floats) -> Floats:
        """Return the least divisor that brings each row of `scores` into the domain of l*."""
        low, high = self.score_range
        return np.maximum(scores.max(axis=-1) / high, scores.min(axis=-1) / low)

    @property
    def has_conjugate(self) -> bool:
        """Whether `fenchel_gap` is available, which gives fits a duality gap."""
        return self.knots is not None or self.defines("fenchel_gap")

    @property
    def score_range(self) -> tuple[float, float]:
        """The limits of -dl / d eta. They are finite for a loss that is robust to outliers."""
        return -np.inf, np.inf

    @property
    def robust(self) -> bool:
        """Whether no residual, however large, has more than a limited influence on the fit."""
        return self.of_residual and bool(np.isfinite(self.score_range).all())

    def in_units(self, unit: float) -> Loss | None:
        """Return the loss L with L(y / unit, eta / unit) = l(y, eta), where there is one."""
        return None

    def saturated(self, y: Floats) -> Floats:
        """Return each row's loss at a perfect fit."""
        if self.of_residual:
            return np.zeros(len(y))
        return np.nan_to_num(self.value(y, self.linked(y)), posinf=0.0, neginf=0.0)

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        """Return the c that minimizes the mean of l(y, offset + c)."""
        return loss_defaults.best_constant(self, y, offset, weights)

    def weighted_sum(self, y: Floats, eta: cp.Expression, weights: Floats) -> cp.Expression:
        """Return the weighted sum of the rows' losses in CVXPY."""
        return weights @ self.expression(y, eta)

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
        self.likelihood, self.centred = (
            all(getattr(loss, name) for loss in losses) for name in ("likelihood", "centred")
        )
        self.joint = any(loss.joint for loss in losses)
        self._typed = next((loss for loss in losses if loss.response != "numbers"), None)
        self.response = self._typed.response if self._typed else "numbers"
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
        if losses and all(loss.quadratic for loss in losses):
            self.quadratic = self._sum(lambda loss: loss.quadratic)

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

    @property
    def has_probabilities(self) -> bool:
        return self.response == "labels" and not any(loss.is_margin for _, loss in self.parts)

    def seen_contrasts(self, y: Floats) -> Matrix | None:
        each = [loss.seen_contrasts(y) for _, loss in self.parts]
        return None if any(contrasts is None for contrasts in each) else each[0]

    def strata(self, y: Floats) -> Indices | None:
        return self._typed.strata(y) if self._typed else None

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

    def contrasts(self, directions: Floats, shares: Floats) -> Floats:
        return self.parts[0][1].contrasts(directions, shares)

    def contrast_gram(self, block: Block, shares: Floats, start: int = 0) -> Floats:
        return self.parts[0][1].contrast_gram(block, shares, start)

    def saturated(self, y: Floats) -> Floats:
        return self._sum(lambda loss: loss.saturated(y))

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        if len(self.parts) > 1:
            return super().fenchel_gap(y, eta, score)
        return self._sum(lambda loss: loss.fenchel_gap(y, eta, score / self.parts[0][0]))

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

    def kink(self, y: Floats, eta: Floats) -> Floats:
        return next((loss.kink(y, eta) for _, loss in self.parts if not loss.smooth), y)

    def dual_load(self, scores: Floats) -> Floats:
        if len(self.parts) > 1:
            return super().dual_load(scores)
        multiple, loss = self.parts[0]
        return loss.dual_load(scores / multiple)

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
