"""What the losses that are read from an expression share."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.cached import cached_property
from penreg.terms.loss import Loss
from penreg.terms.written import examined

if TYPE_CHECKING:
    import cvxpy as cp


class Source(NamedTuple):
    """The user's loss, and the rows on which it is read."""

    loss: Loss
    y: Floats
    weights: Floats

    def take(self, rows: Indices) -> Source:
        """Return the loss with some of the rows."""
        return Source(self.loss, self.y[rows], self.weights[rows])


class ReadLoss(Loss):
    """A user's loss on the rows being fitted, in NumPy. CVXPY still gets the user's expression.

    Attributes
    ----------
    target
        What solvers take as y: the eta at which each row's loss is least.
    """

    target: Floats

    def __init__(self, source: Source) -> None:
        self._source = source
        self.response, self.likelihood = source.loss.response, source.loss.likelihood

    @abstractmethod
    def take(self, rows: Indices) -> ReadLoss:
        """Return the loss on some of the rows."""

    @property
    @abstractmethod
    def score_limits(self) -> tuple[Floats, Floats]:
        """The limits of -dl / d eta in each row."""

    @cached_property
    def score_range(self) -> tuple[float, float]:  # type: ignore[override]
        low, high = self.score_limits
        return float(low.min()), float(high.max())

    @property
    def two_sided(self) -> bool:
        """Whether every row's loss rises in both directions."""
        low, high = self.score_limits
        return bool((low < 0).all() and (high > 0).all())

    def dual_gauge(self, scores: Floats) -> Floats:
        # No divisor brings a score within a limit of 0.
        below, above = (np.divide(1.0, np.where(end, end, np.inf)) for end in self.score_limits)
        return np.maximum((scores * below).max(axis=-1), (scores * above).max(axis=-1))

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self._as_written.expression(*self._restated(y, eta))

    def weighted_sum(self, y: Floats, eta: cp.Expression, weights: Floats) -> cp.Expression:
        return self._as_written.weighted_sum(*self._restated(y, eta), weights)

    def in_units(self, unit: float) -> Loss | None:
        return self._as_written.in_units(unit) if self._takes_any_y else None

    def __repr__(self) -> str:
        return repr(self._source.loss)

    @cached_property
    def _as_written(self) -> Loss:
        return examined(*self._source)

    @property
    def _takes_any_y(self) -> bool:
        return self.of_residual and self._as_written.of_residual

    def _restated(self, y: Floats, eta: cp.Expression) -> tuple[Floats, cp.Expression]:
        """Return the user's y and eta, for a y that solvers may have shifted along with eta."""
        if self._takes_any_y:
            return y, eta
        if self.of_residual:
            eta = eta + (self.target - y)
        return self._source.y, eta
