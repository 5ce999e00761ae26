"""The loss of the square-root lasso."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.terms.loss import Loss
from penreg.terms.loss_capabilities import LossProx
from penreg.terms.losses import Squared

if TYPE_CHECKING:
    import cvxpy as cp

_ROUND_OFF = 1e-16  # A smaller share of y is no residual.


class SquareRoot(Loss):
    r"""The root mean square of the residuals r (Belloni, Chernozhukov and Wang 2011).

    .. math:: \sqrt{\sum_i w_i r_i^2}

    The rows' weights w sum to 1. With `L1` this is the square-root lasso. It has the lasso's
    solutions, at a lambda that does not depend on the noise level. Every row is given the whole
    root mean square as its loss.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.SquareRoot(), pr.L1()).fit(X, y, lam=0.8).coef.round(2)
    array([2.67, 0.  ])
    """

    of_residual = joint = whole = True
    notation = "√((1/n) Σ_i (y_i - η_i)²)", r"\sqrt{\tfrac{1}{n} \sum_{i=1}^n (y_i - \eta_i)^2}"

    _weights: Floats | None = None

    def on_rows(self, y: Floats, weights: Floats) -> Loss:
        bound = SquareRoot()
        bound._weights = weights / weights.sum()
        return bound

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self.weighted_sum(y, eta, self._shares(y)) * np.ones(len(y))

    def weighted_sum(self, y: Floats, eta: cp.Expression, weights: Floats) -> cp.Expression:
        import cvxpy as cp

        return cp.norm(cp.multiply(np.sqrt(weights), y - eta), 2)

    def value(self, y: Floats, eta: Floats) -> Floats:
        return self._length(y - eta) + 0 * eta

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return (eta - y) * self.curvature(y, eta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        """Return 1 over the root mean square, which bounds the Hessian from above."""
        return 1 / np.maximum(self.value(y, eta), _ROUND_OFF * np.abs(y).max() or 1.0)

    def hessian(self, y: Floats, eta: Floats, weights: Floats, directions: Floats) -> Floats:
        """Take from that bound its part along the residual, where the loss is straight."""
        along = directions @ (weights * self.gradient(y, eta))
        bound = super().hessian(y, eta, weights, directions)
        return bound - np.outer(along, along) * self.curvature(y, eta)[0]

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        return self.value(y, eta) - score * (y - eta)

    def dual_gauge(self, scores: Floats) -> Floats:
        return self._length(scores)[..., 0]

    def prox(self, y: Floats, eta: Floats, step: float) -> LossProx:
        """Shorten the residual by `step`, or to nothing."""
        residual = y - eta
        length = float(self._length(residual)[0])
        if length <= step:
            return LossProx(y, np.zeros(len(y)))
        kept = 1 - step / length
        axis = np.sqrt(step / length) * residual / length
        return LossProx(y - kept * residual, np.full(len(y), kept), axis)

    def in_units(self, unit: float) -> Loss:
        return unit * self

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        return Squared().best_constant(y, offset, weights)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_weights": None}  # A stored fit holds none of the data.

    def _shares(self, y: Floats) -> Floats:
        """Return the weights of the rows that the loss is bound to, or else equal ones."""
        size = y.shape[-1]
        if self._weights is not None and len(self._weights) == size:
            return self._weights
        return np.full(size, 1 / size)

    def _length(self, rows: Floats) -> Floats:
        with np.errstate(over="ignore"):  # A wild dual is infinitely far from feasible.
            return np.sqrt(rows**2 @ self._shares(rows))[..., None]
