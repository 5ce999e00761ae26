"""A user's smooth loss, whose conjugate is found by Newton's method in each row."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices, Mask, Matrix
from penreg.cached import cached_property
from penreg.errors import UnboundedError
from penreg.terms.loss_capabilities import NO_XTOL, SLIP
from penreg.terms.recognition.elementwise import UnreadableError
from penreg.terms.recognition.read_loss import ReadLoss, Source
from penreg.terms.recognition.smooth import Smooth

# A slope has a limit if it is the same at these two distances, and is not exp's at its overflow.
_FAR, _FARTHER, _STEEPEST = 1e60, 1e70, 1e150
_DISTANCES = np.logspace(30, -30, 61)  # Of the residual, at which linear tails are looked for.
_ROUND_OFF = 1e-15  # Slopes, losses or etas that differ by this share are the same.
_GAP_SHARE, _LEAST_SHARE = 1e-3, 1e-12  # Newton's method stops with this share of its fall to come.
_GROWTH = 4.0  # Of the longest step allowed, until a minimum is bracketed.
_MOST_STEPS = 300  # Enough to grow a bracket to `_FAR`, and then halve it to round-off.


class SmoothLoss(ReadLoss):
    """f_i(eta), or f_i(y - eta) if it is `of_residual`."""

    def __init__(self, source: Source, f: Smooth, *, of_residual: bool) -> None:
        super().__init__(source)
        self.f = f
        self.of_residual = self.in_y_units = of_residual
        self.target, self._least = source.y, self.value(source.y, source.y)
        self.domain = f.domain
        if not of_residual:
            self._find_minima()

    def take(self, rows: Indices) -> SmoothLoss:
        return SmoothLoss(self._source.take(rows), self.f.take(rows), of_residual=self.of_residual)

    def _find_minima(self) -> None:
        y, (low, high) = self.target, self.score_limits
        start = self._inside(np.array([y, 0 * y]))
        start = np.where(self.value(y, start[0]) < self.value(y, start[1]), start[0], start[1])
        best, fall = self._descend(y, start, 0 * y, _LEAST_SHARE)
        self._least = self.value(y, start) - fall
        if (low > 0).any() or (high < 0).any() or not np.isfinite(self._least).all():
            raise UnreadableError("a row whose loss has no lower bound")
        self.in_y_units = self.two_sided
        self.target = best if self.two_sided else y

    @cached_property
    def score_limits(self) -> tuple[Floats, Floats]:  # type: ignore[override]
        zero, sides = np.zeros(len(self.target)), np.array([[1.0], [-1.0]])
        far, farther = (-self.gradient(zero, zero + sides * reach) for reach in (_FAR, _FARTHER))
        with np.errstate(invalid="ignore"):
            settled = np.abs(far - farther) <= _ROUND_OFF * np.maximum(np.abs(far), 1.0)
        low, high = np.where(settled & (np.abs(far) < _STEEPEST), farther, -np.inf * sides)
        return low, high

    @property
    def tail_start(self) -> float:
        """The least of some distances from which on the slope is at its limits, to round-off."""
        (low, high), start = self.score_limits, np.inf
        for distance in _DISTANCES:
            slopes = -self.gradient(np.array([[-distance], [distance]]), np.zeros(len(low)))
            if (np.abs(slopes - [low, high]) > _ROUND_OFF * (high - low)).any():
                break
            start = distance
        return start

    def value(self, y: Floats, eta: Floats) -> Floats:
        return self._derivative(y, eta, 0)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return self._derivative(y, eta, 1)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return self._derivative(y, eta, 2)

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        within = np.clip(score, *self.score_limits)
        outside = np.abs(score - within) > SLIP * np.abs(score).max()
        return np.where(outside, np.inf, self._descend(y, eta, within, _GAP_SHARE)[1])

    def saturated(self, y: Floats) -> Floats:
        return self._least

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        from scipy.optimize import brentq

        low, high = self.score_limits
        if self.f.is_analytic and not (low.any() and high.any()):
            raise UnboundedError(
                f"{self!r} keeps falling as the intercept moves: it has no minimum."
            )
        guesses = y - offset if self.in_y_units else -offset
        centre, reach = float(np.median(guesses)), float(np.ptp(guesses)) or 1.0
        floor = float((self.domain[0] - offset).max())

        def slope(c: float) -> float:
            outside = -_STEEPEST if c <= floor else _STEEPEST
            slopes = np.nan_to_num(self.gradient(y, offset + c), nan=outside)
            return float(slopes.clip(-_STEEPEST, _STEEPEST) @ weights)

        while reach < _FAR and not slope(centre - reach) <= 0 <= slope(centre + reach):
            reach *= _GROWTH
        ends = centre - reach, centre + reach
        return float(brentq(slope, *ends, xtol=NO_XTOL, maxiter=_MOST_STEPS, disp=False))

    def margins(self, y: Floats) -> tuple[Matrix, Mask]:
        from scipy.sparse import diags_array

        low, high = self.score_limits
        return diags_array(np.where(high == 0, -1.0, 1.0), format="csr"), (low == 0) != (high == 0)

    def defines(self, method: str) -> bool:
        if method == "margins":  # A loss that turns flat does reach its minimum.
            return self.f.is_analytic and not self.two_sided
        return super().defines(method)

    def _derivative(self, y: Floats, eta: Floats, order: int) -> Floats:
        with np.errstate(all="ignore"):
            if self.of_residual:
                return (-1) ** order * self.f.derivative(y - eta, order)
            return self.f.derivative(eta, order)

    def _inside(self, eta: Floats) -> Floats:
        """Return eta, or a point of the domain where it is outside."""
        low, high = self.domain
        with np.errstate(invalid="ignore"):
            near_edge = np.where(low > -np.inf, low + 1 + np.abs(low), high - 1 - np.abs(high))
            middle = np.where(np.isfinite(high - low), (low + high) / 2, near_edge)
        return np.where((low < eta) & (eta < high), eta, middle)

    def _descend(
        self, y: Floats, start: Floats, score: Floats, share: float
    ) -> tuple[Floats, Floats]:
        """Minimize l(e) + score e in each row. Return e, and the fall from `start` to the minimum.

        A Newton step is taken if it stays in the bracket and is under half the last step. Else
        the bracket is bisected.
        """
        low, high = self.domain
        eta, first = start, self.value(y, start)
        fall = np.zeros(start.shape)
        last_step, longest = np.full(start.shape, np.inf), 1 + np.abs(start)
        with np.errstate(all="ignore"):
            slope = self.gradient(y, eta) + score
            noise = _ROUND_OFF * (np.abs(first) + np.abs(slope - score) * np.abs(start))
            for _ in range(_MOST_STEPS):
                low, high = np.where(slope < 0, eta, low), np.where(slope > 0, eta, high)
                width = high - low
                step = np.where(slope == 0, 0.0, -slope / np.abs(self.curvature(y, eta)))
                ahead = np.abs(slope) * np.minimum(np.abs(step), width)  # Twice Newton's fall.
                going = (ahead > share * fall + noise) & (width > _ROUND_OFF * np.abs(eta))
                if not going.any():
                    break

                newton = eta + np.clip(step, -longest, longest)
                useful = (low < newton) & (newton < high) & (np.abs(step) < last_step / 2)
                moved = np.where(useful | np.isinf(width), newton, (low + high) / 2)
                last_step = np.abs(moved - eta)
                longest = _GROWTH * longest
                eta = np.where(going, moved, eta)
                fall = first - self.value(y, eta) - score * (eta - start)
                slope = self.gradient(y, eta) + score
        return eta, np.where(going, np.inf, np.abs(fall + ahead))
