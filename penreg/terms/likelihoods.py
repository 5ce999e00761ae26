"""Negative log-likelihoods for binary responses and counts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.errors import InputError
from penreg.terms.compiled_gradient import CompiledGradient, CompiledLoss
from penreg.terms.family import (
    NEARLY_ZERO,
    PowerFamily,
    at_each_row,
    capped_exp,
    compiled_rowwise,
    divergence,
)
from penreg.terms.loss import Loss
from penreg.terms.loss_capabilities import SLIP

if TYPE_CHECKING:
    import cvxpy as cp

_NEARLY_ONE = np.nextafter(1.0, 0.0)  # Keeps log(1 - p) finite.


class Logistic(CompiledLoss):
    r"""The loss of logistic regression, for two classes.

    .. math:: l = \log(1 + e^\eta) - y \eta

    Here eta is the log odds, and y is 1 for the second of the two labels. The labels are sorted,
    unless y is categorical and gives them an order of its own. y may instead hold proportions of
    successes, with the trials as weights, for the binomial fit.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> fit = pr.Model(pr.Logistic()).fit(X, y)
    >>> fit.predict([[0], [1]]).round(2)
    array([0.33, 0.67])
    >>> fit.predict_label([[0], [1]]).tolist()
    ['no', 'yes']
    """

    response = "labels"
    notation = "log(1 + exp(η_i)) - y_i η_i", r"\log(1 + e^{\eta_i}) - y_i \eta_i"

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        nearer = np.round(y)  # Written from this class's side, a tiny loss keeps its digits.
        of_class = cp.logistic(cp.multiply(1 - 2 * nearer, eta))
        return of_class + cp.multiply(nearer - y, eta) if (nearer != y).any() else of_class

    def value(self, y: Floats, eta: Floats) -> Floats:
        return np.maximum(eta, 0.0) - y * eta + np.log1p(np.exp(-np.abs(eta)))

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return at_each_row(self, y, eta)

    def compiled(self, y: Floats, factors: Floats) -> CompiledGradient:
        return compiled_rowwise("logistic", factors, y)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        odds = np.exp(-np.abs(eta))
        return odds / (1 + odds) ** 2

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        """Return the Kullback-Leibler divergence of the fit's probability from y - score."""
        nearer = np.round(y)
        farther = np.abs(nearer - y) + (2 * nearer - 1) * score  # The other class's probability.
        outside = (farther < -SLIP) | (farther > 1 + SLIP)
        q = np.clip(farther, NEARLY_ZERO, _NEARLY_ONE)
        gap = self.value(y, eta) + score * eta - _entropy(q)
        return np.where(outside, np.inf, np.abs(gap))

    @property
    def score_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    def mean(self, eta: Floats) -> Floats:
        return 1 / (1 + capped_exp(-eta))

    def saturated(self, y: Floats) -> Floats:
        """Return the entropy of a proportion y, and 0 for a label."""
        entropy, mixed = np.zeros(len(y)), _is_mixed(y)
        entropy[mixed] = _entropy(y[mixed])
        return entropy

    def on_rows(self, y: Floats, weights: Floats) -> Loss:
        require_two_classes("Logistic", y)
        return self

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        if np.ptp(offset) > 0:
            return super().best_constant(y, offset, weights)
        return float(np.log((y @ weights) / ((1 - y) @ weights)) - offset[0])

    def margins(self, y: Floats) -> tuple[Matrix, Mask]:
        from scipy.sparse import diags_array

        return diags_array(2 * np.round(y) - 1, format="csr"), ~_is_mixed(y)


class Poisson(PowerFamily):
    r"""The loss of Poisson regression, for counts or rates of mean exp(eta).

    .. math:: l = e^\eta - y \eta

    Give an exposure t, such as the time observed, as ``offset=np.log(t)``.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[0], [0], [1], [1]], [1, 3, 4, 8]
    >>> pr.Model(pr.Poisson()).fit(X, y).predict([[0], [1]]).round(2)
    array([2., 6.])
    """

    response = "counts"
    power = 1.0
    notation = "exp(η_i) - y_i η_i", r"e^{\eta_i} - y_i \eta_i"

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        # A fitted mean is near its count or the null fit's. That size stays outside the cone.
        size = np.maximum(y, max(y.mean(), 1.0))
        return cp.multiply(size, cp.exp(eta - np.log(size))) - cp.multiply(y, eta)

    def value(self, y: Floats, eta: Floats) -> Floats:
        return self.mean(eta) - y * eta

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return at_each_row(self, y, eta)

    def compiled(self, y: Floats, factors: Floats) -> CompiledGradient:
        return compiled_rowwise("poisson", factors, y)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return self.mean(eta)

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        """Return the divergence of mu from y - score."""
        other = y - score
        return np.where(other < -SLIP * (1 + y), np.inf, divergence(other, eta))


def require_two_classes(name: str, y: Floats) -> None:
    """Refuse a y that is all 0 or all 1, for the loss of this name."""
    if y.max() == 0 or y.min() == 1:
        raise InputError(
            f"{name} needs two classes, but y has one class only among the rows fitted. "
            "In cross-validation, each class needs rows in at least two folds."
        )


def _entropy(p: Floats) -> Floats:
    return -p * np.log(p) - (1 - p) * np.log1p(-p)


def _is_mixed(y: Floats) -> Mask:
    """Return the rows that have both successes and failures."""
    return (y > 0) & (y < 1)
