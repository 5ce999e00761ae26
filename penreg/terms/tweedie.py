"""Families for amounts, such as the sizes of claims."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_number
from penreg.errors import InputError
from penreg.terms.compiled_gradient import CompiledGradient
from penreg.terms.family import (
    NEARLY_ZERO,
    PowerFamily,
    at_each_row,
    capped_exp,
    compiled_rowwise,
    divergence,
)
from penreg.terms.loss_capabilities import SLIP

if TYPE_CHECKING:
    import cvxpy as cp

# After a Newton step this short, the split of a score is best to within round-off.
_SHORT_STEP, _MOST_STEPS = 1e-4, 50
_TINY = np.finfo(float).tiny  # Keeps a part that underflows from being 0.


class Gamma(PowerFamily):
    r"""The loss of gamma regression, for positive amounts of mean exp(eta).

    .. math:: l = y e^{-\eta} + \eta

    It suits amounts whose standard deviation is proportional to their mean.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[0], [0], [1], [1]], [1.5, 2.5, 4.0, 8.0]
    >>> pr.Model(pr.Gamma()).fit(X, y).predict([[0], [1]]).round(2)
    array([2., 6.])
    """

    response = "positive"
    power = 2.0
    dispersed = True
    notation = "y_i exp(-η_i) + η_i", r"y_i e^{-\eta_i} + \eta_i"

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.exp(np.log(y) - eta) + eta

    def value(self, y: Floats, eta: Floats) -> Floats:
        return capped_exp(np.log(y) - eta) + eta

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return at_each_row(self, y, eta)

    def compiled(self, y: Floats, factors: Floats) -> CompiledGradient:
        return compiled_rowwise("gamma", factors, np.log(y))

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return capped_exp(np.log(y) - eta)

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        """Return the divergence of y / mu from 1 + score."""
        return np.where(score < -1 - SLIP, np.inf, divergence(1 + score, np.log(y) - eta))

    @property
    def score_range(self) -> tuple[float, float]:
        return -1.0, np.inf


class Tweedie(PowerFamily):
    r"""The Tweedie loss, for amounts of mean exp(eta) that are often exactly 0.

    .. math:: l = y e^{-a \eta} / a + e^{c \eta} / c

    Here a = power - 1 and c = 2 - power. An insurance policy's total claims are such amounts.

    Parameters
    ----------
    power : float
        The variance is proportional to the mean to this power, which lies strictly between
        `Poisson`'s 1 and `Gamma`'s 2.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [0, 0, 6.0, 0, 5.5, 9.5]
    >>> pr.Model(pr.Tweedie(1.5)).fit(X, y).predict([[0], [1]]).round(2)
    array([2., 5.])
    """

    response = "amounts"
    dispersed = True
    notation = (
        "y_i exp((1 - ρ) η_i) / (ρ - 1) + exp((2 - ρ) η_i) / (2 - ρ)",
        r"\frac{y_i e^{(1 - \rho) \eta_i}}{\rho - 1} + \frac{e^{(2 - \rho) \eta_i}}{2 - \rho}",
        "ρ = $power",
        r"\rho = $power",
    )

    def __init__(self, power: float) -> None:
        self.power = as_number(power, "Tweedie's power", signed=True)
        if not 1 < self.power < 2:
            raise InputError(
                f"Tweedie's power must lie strictly between 1 and 2, not {self.power:g}. "
                "For 1 use Poisson(), and for 2 use Gamma()."
            )

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        import cvxpy as cp
        from scipy.sparse import diags_array

        # A fitted mean is near its y or the null fit's. That size stays outside the cones.
        (a, b), positive = self._rates, np.flatnonzero(y)
        size = np.maximum(y, y.mean() or 1.0)
        relative = eta - np.log(size)
        rising = cp.multiply(size**b / b, cp.exp(b * relative))
        if len(positive) == 0:
            return rising
        factors = diags_array(y * size**-a / a, format="csc")[:, positive]
        return rising + factors @ cp.exp(-a * relative[positive])

    def value(self, y: Floats, eta: Floats) -> Floats:
        a, b = self._rates
        return y / a * capped_exp(-a * eta) + capped_exp(b * eta) / b

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return at_each_row(self, y, eta)

    def compiled(self, y: Floats, factors: Floats) -> CompiledGradient:
        return compiled_rowwise("tweedie", factors, y, self.power)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        a, b = self._rates
        return a * y * capped_exp(-a * eta) + b * capped_exp(b * eta)

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        """Return D(u, y mu^-a) / a + D(v, mu^b) / b, where u - v = score and u^b v^a = y^b.

        D is `divergence`. Any split of the score gives an upper bound, and this one the least.
        """
        (a, b), some = self._rates, np.flatnonzero(y)
        log_y, rising = np.log(y[some]), b * eta
        falling = np.full(np.shape(eta), np.log(NEARLY_ZERO))
        falling[..., some] = log_y - a * eta[..., some]
        lesser = np.zeros(np.shape(score))  # As it is where y is 0.
        guess = np.minimum(falling, rising)[..., some]
        lesser[..., some] = self._lesser_part(score[..., some], log_y, guess)
        u, v = lesser + np.maximum(score, 0.0), lesser + np.maximum(-score, 0.0)
        return divergence(u, falling) / a + divergence(v, rising) / b

    def _lesser_part(self, score: Floats, log_y: Floats, log_guess: Floats) -> Floats:
        """Return min(u, v), by Newton's method on its logarithm.

        In that, b log u + a log v is convex and rising, so the method converges from anywhere.
        """
        a, b = self._rates
        above, below = np.maximum(score, 0.0), np.maximum(-score, 0.0)
        lesser = capped_exp(log_guess) + _TINY
        for _ in range(_MOST_STEPS):
            u, v = lesser + above, lesser + below
            step = (b * (np.log(u) - log_y) + a * np.log(v)) / (b * lesser / u + a * lesser / v)
            lesser, before = lesser * capped_exp(-step) + _TINY, lesser
            if not (np.abs(lesser - before) > _SHORT_STEP * before).any():
                break
        return lesser

    @property
    def _rates(self) -> tuple[float, float]:
        return self.power - 1, 2 - self.power
