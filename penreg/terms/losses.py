"""Losses for regression: functions of the residual r = y - eta."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats
from penreg.cached import cached_property
from penreg.data.checks import as_grid, as_number
from penreg.errors import InputError, UnsupportedError
from penreg.terms.context import Pilot
from penreg.terms.loss import Loss
from penreg.terms.loss_capabilities import LinearPieces, LossProx

if TYPE_CHECKING:
    import cvxpy as cp

_HUBER_SCALES = 1.345  # This delta, in standard deviations, is 95% efficient under normal errors.
_ROUND_OFF = 1e-12  # A cumulative weight that is this share short of a level has reached it.


class Squared(Loss):
    """The loss of least squares, which estimates the mean of y.

    .. math:: l = r^2 / 2

    Here r is a row's residual. The mean loss is therefore RSS / 2n.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared()).fit(X, y).coef.round(2)
    array([4., 1.])
    """

    of_residual = True
    quadratic = 1.0
    notation = "(y_i - η_i)² / 2", r"\tfrac{1}{2} (y_i - \eta_i)^2"

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return (y - eta) ** 2 / 2

    def weighted_sum(self, y: Floats, eta: cp.Expression, weights: Floats) -> cp.Expression:
        import cvxpy as cp

        return cp.sum_squares(cp.multiply(np.sqrt(weights / 2), y - eta))  # One cone, not n.

    def value(self, y: Floats, eta: Floats) -> Floats:
        return 0.5 * (y - eta) ** 2

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return eta - y

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return np.ones_like(eta)

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        return self.value(y - score, eta)

    @property
    def knots(self) -> Floats:
        return np.empty(0)

    def in_units(self, unit: float) -> Loss:
        return unit**2 * self

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        residual = y - offset
        return residual[0] + float((residual - residual[0]) @ weights)  # Exact for a constant y.


class _Pinball(Loss):
    """max(low r, high r), for the slopes low < 0 < high in `score_range`."""

    of_residual = True

    @property
    def _slopes(self) -> tuple[Any, Any]:
        """Low and high, for all rows or for each."""
        return self.score_range

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        low, high = self._slopes
        return cp.maximum(cp.multiply(low, y - eta), cp.multiply(high, y - eta))

    def value(self, y: Floats, eta: Floats) -> Floats:
        return (eta - y) * self.gradient(y, eta)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        low, high = self._slopes
        return np.where(y < eta, -low, -high)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return np.zeros_like(eta)

    @property
    def smooth(self) -> bool:
        return False

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        return (eta - y) * (self.gradient(y, eta) + score)

    def prox(self, y: Floats, eta: Floats, step: float) -> LossProx:
        return pinball_prox(y, *self._slopes, eta, step)

    def linear_pieces(self, y: Floats) -> LinearPieces:
        low, high = self._slopes
        return LinearPieces(y, np.full(len(y), low), np.full(len(y), high))

    @property
    def knots(self) -> Floats | None:
        return np.zeros(1)

    def in_units(self, unit: float) -> Loss:
        return unit * self

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        low, high = self._slopes
        return weighted_quantile(y - offset, high / (high - low), weights)


class Absolute(_Pinball):
    """The loss of least absolute deviations (LAD), which estimates the median of y.

    .. math:: l = |r|

    Here r is a row's residual. An outlier in y moves the fit far less than under `Squared`.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1], [2], [3], [4], [5]], [1, 2, 3, 4, 50]  # y = x, but for one outlier
    >>> pr.Model(pr.Absolute()).fit(X, y).coef.round(2)
    array([1.])
    """

    notation = "|y_i - η_i|", r"|y_i - \eta_i|"

    @property
    def score_range(self) -> tuple[float, float]:
        return -1.0, 1.0


class Quantile(_Pinball):
    r"""The pinball loss, which estimates a quantile of y.

    .. math:: l = \max(\tau r, (\tau - 1) r)

    Here r is a row's residual.

    Parameters
    ----------
    tau : float or list of floats
        The quantile, strictly between 0 and 1. A list gives `coef` and `predict` a column for
        each, in the order given. Each row's predictions are then sorted so that they never cross
        (Chernozhukov, Fernández-Val and Galichon 2010).

    Examples
    --------
    The two groups have the upper quartiles 4 and 40.

    >>> import penreg as pr
    >>> X, y = [[0]] * 5 + [[1]] * 5, [1, 2, 3, 4, 5, 10, 20, 30, 40, 50]
    >>> pr.Model(pr.Quantile(0.75)).fit(X, y).predict([[0], [1]]).round(2)
    array([ 4., 40.])
    """

    def __init__(self, tau: float | Sequence[float]) -> None:
        listed = np.iterable(tau) and not isinstance(tau, str)
        self.tau: Any = _as_taus(tau) if listed else _as_tau(tau)

    @property
    def notation(self) -> tuple[str, ...]:
        text, latex = "check_τ(u) = u (τ - [u < 0])", r"\rho_\tau(u) = u \, (\tau - [u < 0])"
        if not self.repeats:
            return "check_$tau(y_i - η_i)", r"\rho_{$tau}(y_i - \eta_i)", text, latex
        return (
            "Σ_τ check_τ(y_i - η_iτ)",
            r"\sum_\tau \rho_\tau(y_i - \eta_{i\tau})",
            text + ", for τ in $tau",
            latex + r", \text{ for } \tau \in $tau",
        )

    @property
    def repeats(self) -> tuple[float, ...]:
        return self.tau if isinstance(self.tau, tuple) else ()

    @property
    def score_range(self) -> tuple[float, float]:
        taus = self.repeats or (self.tau,)
        return min(taus) - 1, max(taus)

    @property
    def _slopes(self) -> tuple[float, float]:
        if self.repeats:
            raise UnsupportedError(f"This takes one quantile, and not {self!r}. Give one tau.")
        return self.tau - 1, self.tau

    def of_response(self, response: int) -> Loss:
        return Quantile(self.tau[response]) if self.repeats else self

    def stacked(self, count: int, rows: int) -> Loss:
        return _StackedQuantiles(self.tau, rows) if self.repeats else self

    def mean(self, eta: Floats) -> Floats:
        """Give the k-th least tau the k-th least eta of each row."""
        if not self.repeats:
            return eta
        ranks = np.argsort(np.argsort(self.tau))
        return np.sort(eta)[..., ranks]


class _StackedQuantiles(_Pinball):
    """So many rows under the check loss of each tau, one below another."""

    def __init__(self, taus: tuple[float, ...], rows: int) -> None:
        self.taus, self._row_taus = taus, np.repeat(taus, rows)

    @property
    def score_range(self) -> tuple[float, float]:
        return min(self.taus) - 1, max(self.taus)

    @cached_property
    def _slopes(self) -> tuple[Floats, Floats]:  # type: ignore[override]
        return self._row_taus - 1, self._row_taus

    @property
    def knots(self) -> None:
        return None  # They would say that all rows have one function.

    @property
    def tail_start(self) -> float:
        return 0.0

    def of_response(self, response: int) -> Loss:
        return Quantile(self.taus[response])

    def dual_gauge(self, scores: Floats) -> Floats:
        low, high = self._slopes
        return np.maximum(scores / low, scores / high).max(axis=-1)

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        return weighted_quantile(y - offset, np.average(self._row_taus, weights=weights), weights)

    def __repr__(self) -> str:
        return repr(Quantile(self.taus))


def _as_tau(given: Any) -> float:
    if (tau := as_number(given, "Quantile's tau", positive=True)) >= 1:
        raise InputError(f"Quantile's tau must be between 0 and 1, such as 0.9; got {given}.")
    return tau


def _as_taus(given: Any) -> tuple[float, ...]:
    taus = tuple(map(_as_tau, as_grid(given, "Quantile's tau", signed=True).tolist()))
    if repeated := [tau for tau in taus if taus.count(tau) > 1]:
        raise InputError(f"Quantile's tau has {repeated[0]:g} twice. List it once.")
    return taus


class Huber(Loss):
    r"""Huber's robust loss, which is squared for small residuals r and linear for large ones.

    .. math:: l = r^2 / 2 \text{ if } |r| \le \delta, \text{ else } \delta (|r| - \delta / 2)

    Parameters
    ----------
    delta : float, optional
        Where the loss turns linear, in the units of y. By default it is 1.345 times a robust scale
        of the residuals, which keeps 95% of the efficiency of least squares under normal errors.

    Examples
    --------
    Least squares would give these data a slope of 10.

    >>> import penreg as pr
    >>> X, y = [[1], [2], [3], [4], [5]], [1, 2, 3, 4, 50]  # y = x, but for one outlier
    >>> pr.Model(pr.Huber(delta=1)).fit(X, y).coef.round(2)
    array([1.5])
    """

    of_residual = True

    def __init__(self, delta: float | None = None) -> None:
        self.delta = None if delta is None else as_number(delta, "Huber's delta", positive=True)

    @property
    def notation(self) -> tuple[str, ...]:
        text, latex = ("$delta", "$delta") if self.delta else ("δ", r"\delta")
        return (
            f"H_{text}(y_i - η_i)",
            rf"H_{{{latex}}}(y_i - \eta_i)",
            "H_δ(u) = u² / 2 if |u| ≤ δ, else δ (|u| - δ / 2)",
            r"H_\delta(u) = u^2 / 2 \text{ if } |u| \le \delta, "
            r"\text{ else } \delta (|u| - \delta / 2)",
        )

    def learn(self, pilot: Pilot) -> Loss:
        return self if self.delta else Huber(_HUBER_SCALES * pilot.residual_scale)

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.huber(y - eta, self.score_range[1]) / 2

    def value(self, y: Floats, eta: Floats) -> Floats:
        slope = self.gradient(y, eta)
        return slope * (eta - y - 0.5 * slope)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return np.clip(eta - y, *self.score_range)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return (np.abs(y - eta) <= self.score_range[1]).astype(float)

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        slope = self.gradient(y, eta)
        return (slope + score) * (eta - y - 0.5 * (slope - score))

    @property
    def knots(self) -> Floats:
        return np.array(self.score_range)

    @property
    def score_range(self) -> tuple[float, float]:
        if self.delta is None:
            raise InputError("Huber() gets its delta from the data, so only a Model can use it.")
        return -self.delta, self.delta

    def in_units(self, unit: float) -> Loss:
        return unit**2 * Huber(self.score_range[1] / unit)


def pinball_prox(
    kink: Floats, low: float | Floats, high: float | Floats, eta: Floats, step: float
) -> LossProx:
    """Return the prox of max(low r, high r), for r = kink - eta: a soft threshold of r."""
    residual = kink - eta
    residual -= np.minimum(np.maximum(residual, step * low), step * high)
    return LossProx(kink - residual, (residual != 0).astype(float))


def weighted_quantile(values: Floats, level: float, weights: Floats) -> float:
    """Return the least value with at least `level` of the weight at or below it."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    place = np.searchsorted(cumulative, level * cumulative[-1] * (1 - _ROUND_OFF))
    return float(values[order[place]])
