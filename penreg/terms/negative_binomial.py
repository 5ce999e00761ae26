"""The family for counts that vary more than Poisson's do."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_number
from penreg.errors import InputError
from penreg.terms.compiled_gradient import CompiledGradient
from penreg.terms.context import Pilot
from penreg.terms.family import Family, at_each_row, compiled_rowwise, divergence
from penreg.terms.loss import Loss
from penreg.terms.loss_capabilities import SLIP

if TYPE_CHECKING:
    import cvxpy as cp


class NegativeBinomial(Family):
    r"""The negative binomial loss, for counts that vary more than Poisson counts do.

    .. math:: l = \theta \log(1 + \mu / \theta) + y \log(1 + \theta / \mu)

    The mean is mu = exp(eta). This is the logistic loss of y successes and theta failures, at the
    log odds eta - log theta.

    Parameters
    ----------
    theta : float, optional
        The variance is mu + mu² / theta, as in R's ``glm.nb``. By default it is estimated from the
        rows fitted, once for a whole path, and ``fit.theta`` has it.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [0, 1, 8, 1, 4, 22]
    >>> pr.Model(pr.NegativeBinomial(theta=1)).fit(X, y).predict([[0], [1]]).round(1)
    array([3., 9.])
    """

    response = "counts"

    def __init__(self, theta: float | None = None) -> None:
        name = "NegativeBinomial's theta"
        self.theta = None if theta is None else as_number(theta, name, positive=True)

    @property
    def notation(self) -> tuple[str, ...]:
        return (
            "θ log(1 + exp(η_i) / θ) + y_i log(1 + θ exp(-η_i))",
            r"\theta \log(1 + e^{\eta_i} / \theta) + y_i \log(1 + \theta e^{-\eta_i})",
            "θ = $theta" if self.theta else "θ is estimated from the data",
            r"\theta = $theta" if self.theta else r"\theta \text{ is estimated from the data}",
        )

    def learn(self, pilot: Pilot) -> Loss:
        return self if self.theta else NegativeBinomial(pilot.theta)

    def variance(self, mean: Floats) -> Floats:
        return mean + mean**2 / self._theta

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        # Written from the side of the greater of y and theta, the two terms do not cancel.
        theta = self._theta
        against = cp.multiply(np.where(y > theta, -1.0, 1.0), eta - np.log(theta))
        linear = cp.multiply(np.minimum(y, theta), against)
        return cp.multiply(y + theta, cp.logistic(against)) - linear

    def value(self, y: Floats, eta: Floats) -> Floats:
        log_success, log_failure = self._log_chances(eta)
        return -y * log_success - self._theta * log_failure

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return at_each_row(self, y, eta)

    def compiled(self, y: Floats, factors: Floats) -> CompiledGradient:
        return compiled_rowwise("negative_binomial", factors, y, self._theta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        odds = np.exp(-np.abs(eta - np.log(self._theta)))
        return (y + self._theta) * odds / (1 + odds) ** 2

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        """Return the divergences of the fit's successes and failures from the score's."""
        successes, failures = y - score, self._theta + score
        outside = (successes < -SLIP * (1 + y)) | (failures < -SLIP * self._theta)
        log_success, log_failure = self._log_chances(eta)
        log_trials = np.log(y + self._theta)
        gap = divergence(successes, log_trials + log_success)
        return np.where(outside, np.inf, gap + divergence(failures, log_trials + log_failure))

    @property
    def score_range(self) -> tuple[float, float]:
        return -self._theta, np.inf

    def _log_chances(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return the logarithms of mu / (mu + theta) and of theta / (mu + theta)."""
        log_odds = eta - np.log(self._theta)
        shared = np.log1p(np.exp(-np.abs(log_odds)))
        return np.minimum(log_odds, 0.0) - shared, np.minimum(-log_odds, 0.0) - shared

    @property
    def _theta(self) -> float:
        if self.theta is None:
            raise InputError(
                "NegativeBinomial() gets its theta from the data, so only a Model can use it."
            )
        return self.theta
