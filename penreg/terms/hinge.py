"""The loss of the support vector machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.errors import InputError
from penreg.terms.likelihoods import require_two_classes
from penreg.terms.loss import Loss
from penreg.terms.loss_capabilities import SLIP, LinearPieces, LossProx
from penreg.terms.losses import pinball_prox, weighted_quantile

if TYPE_CHECKING:
    import cvxpy as cp


class Hinge(Loss):
    r"""The hinge loss of a support vector machine, for two classes.

    .. math:: l = \max(0, 1 - t \eta)

    Here t is -1 for the first of the two labels, and 1 for the second.

    With `L2` it is the linear support vector machine (Cortes and Vapnik 1995). It estimates no
    probability: `predict` gives eta, whose sign is the class, and `predict_label` the label.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"]
    >>> fit = pr.Model(pr.Hinge(), pr.L1()).fit(X, y, lam=0.01)
    >>> fit.predict_label([[-3], [3]]).tolist()
    ['no', 'yes']
    """

    response = "labels"
    is_margin = True
    notation = (
        "max(0, 1 - t_i η_i)",
        r"\max(0, 1 - t_i \eta_i)",
        "t_i = 1 for the second class, and -1 for the first",
        r"t_i = 1 \text{ for the second class, and } {-1} \text{ for the first}",
    )

    def on_rows(self, y: Floats, weights: Floats) -> Loss:
        if ((y != 0) & (y != 1)).any():
            raise InputError("Hinge needs two classes, but y holds proportions. Use Logistic().")
        require_two_classes("Hinge", y)
        return self

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.pos(1 - cp.multiply(2 * y - 1, eta))

    def value(self, y: Floats, eta: Floats) -> Floats:
        return np.maximum(1 - (2 * y - 1) * eta, 0.0)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return (1 - 2 * y) * ((2 * y - 1) * eta < 1)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return np.zeros_like(eta)

    @property
    def smooth(self) -> bool:
        return False

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        sides = 2 * y - 1
        gap = np.abs(self.value(y, eta) - score * (sides - eta))
        return np.where(sides * score < -SLIP, np.inf, gap)

    def linear_pieces(self, y: Floats) -> LinearPieces:
        return LinearPieces(2 * y - 1, y - 1, y)

    def prox(self, y: Floats, eta: Floats, step: float) -> LossProx:
        return pinball_prox(*self.linear_pieces(y), eta, step)

    @property
    def score_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    def saturated(self, y: Floats) -> Floats:
        return np.zeros(len(y))

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        """The slope starts at minus the second class's weight, and each kink adds its row's."""
        return weighted_quantile(2 * y - 1 - offset, float(y @ weights / weights.sum()), weights)
