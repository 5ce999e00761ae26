"""The sorted L1 norm."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_grid, as_share
from penreg.errors import InputError
from penreg.terms.context import Context
from penreg.terms.differences import Chain
from penreg.terms.penalty import Penalty

if TYPE_CHECKING:
    import cvxpy as cp


class SLOPE(Penalty):
    r"""The sorted L1 norm, which weights larger coefficients more (Bogdan and others 2015).

    .. math:: P(b) = \sum_j w_j |b|_{(j)}

    The magnitudes are sorted with the largest first. The penalty sets some coefficients exactly to
    zero, and gives clusters of the others exactly the same magnitude.

    Parameters
    ----------
    weights : array, optional
        w, one for each column, in falling order. By default w_j = Φ⁻¹(1 - fdr j / 2p).
    fdr : float
        At lam = sigma / √n, the default weights keep the false discovery rate at most this, under
        squared loss with orthogonal columns and normal errors of standard deviation sigma.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.SLOPE([2, 1])).fit(X, y, lam=0.5).coef.round(2)
    array([3. , 0.5])
    """

    sees_scaled = is_seminorm = ties_magnitudes = True

    def __init__(self, weights: Any = None, fdr: float = 0.1) -> None:
        self.weights = None if weights is None else as_grid(weights, "SLOPE's weights")
        if self.weights is not None and ((np.diff(self.weights) > 0).any() or not self.weights[0]):
            raise InputError("SLOPE's weights must fall, from a positive first one. Sort them.")
        self.fdr = as_share(fdr, "SLOPE's fdr")

    @property
    def notation(self) -> tuple[str, ...]:
        text, latex = "w = $weights", "w = $weights"
        if self.weights is None:
            text, latex = "w_k = Φ⁻¹(1 - $fdr k / 2p)", r"w_k = \Phi^{-1}(1 - $fdr \, k / 2p)"
        return (
            "Σ_k w_k |$v|_(k)",
            r"\sum_k w_k |$v|_{(k)}",
            "|$v|_(k) = the k-th largest of its p magnitudes, and " + text,
            r"|$v|_{(k)} = \text{the } k \text{-th largest of its } p \text{ magnitudes, and } "
            + latex,
        )

    def prepare(self, context: Context) -> Penalty:
        return SLOPE(self._weights(context.size), self.fdr)

    def expression(self, beta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.dotsort(cp.abs(beta), np.trim_zeros(self._weights(beta.size)))

    def value(self, beta: Floats) -> float:
        beta = np.asarray(beta)
        sizes = np.sort(np.abs(beta[beta != 0]))[::-1]
        return float(sizes @ self._weights(len(beta))[: len(sizes)])

    def prox(self, v: Floats, step: float) -> Floats:
        """Take the weights off the sorted magnitudes, and restore their order by isotonic fit."""
        from scipy.optimize import isotonic_regression

        weights, sizes, beta = self._weights(len(v)), np.abs(v), np.zeros(len(v))
        order = np.flatnonzero(sizes > step * weights[-1])  # Even the least weight zeroes the rest.
        order = order[np.argsort(-sizes[order])]
        if len(order):
            fitted = isotonic_regression(
                sizes[order] - step * weights[: len(order)], increasing=False
            )
            beta[order] = np.sign(v[order]) * np.maximum(fitted.x, 0.0) + 0.0
        return beta

    def snap(self, beta: Floats, tolerance: Floats) -> Floats:
        """Give magnitudes that are within the tolerance of one another, or of 0, one value."""
        order = np.argsort(np.abs(beta))
        sizes, near = np.append(0.0, np.abs(beta[order])), np.append(0.0, tolerance[order])
        snapped = np.empty(len(beta))
        snapped[order] = Chain(len(sizes), "").snap(sizes, near)[1:]
        return np.sign(beta) * snapped + 0.0

    def _weights(self, size: int) -> Floats:
        if self.weights is None:
            from scipy.special import ndtri

            return -ndtri(self.fdr * np.arange(1, size + 1) / (2 * size))
        if len(self.weights) != size:
            raise InputError(
                f"SLOPE has {len(self.weights)} weights, but applies to {size} columns."
            )
        return self.weights
