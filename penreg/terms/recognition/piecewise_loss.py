"""A user's loss that is piecewise linear-quadratic in each row."""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.terms.loss_capabilities import LinearPieces, LossProx
from penreg.terms.recognition.piecewise import Piecewise
from penreg.terms.recognition.read_loss import ReadLoss, Source

_ROUND_OFF = 1e-12  # A jump in slope under this share of the largest slope is none.


class PiecewiseLoss(ReadLoss):
    """f_i(r), for r = target - eta, where each f_i is least at r = 0."""

    in_y_units = True

    def __init__(self, source: Source, target: Floats, f: Piecewise) -> None:
        super().__init__(source)
        self.target, self.f, self._kinks = target, f, kinks(f)
        self._least = f.value(np.zeros(1))
        self.of_residual = self.two_sided

    def take(self, rows: Indices) -> PiecewiseLoss:
        return PiecewiseLoss(self._source.take(rows), self.target[rows], self.f.take(rows))

    @property
    def score_limits(self) -> tuple[Floats, Floats]:
        return self.f.slope_range

    @property
    def smooth(self) -> bool:
        return not self._kinks.any()

    @property
    def knots(self) -> Floats | None:
        return self.f.knots[:, 0] if self.of_residual and self.f.size == 1 else None

    @property
    def tail_start(self) -> float:
        return float(np.abs(self.f.knots).max())

    def value(self, y: Floats, eta: Floats) -> Floats:
        return self.f.value(y - eta)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return -self.f.derivative(y - eta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return self.f.curvature(y - eta)

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        return self.f.fenchel_gap(y - eta, score)

    def prox(self, y: Floats, eta: Floats, step: float) -> LossProx:
        residual, slopes = self.f.prox(y - eta, step)
        return LossProx(y - residual, slopes)

    def saturated(self, y: Floats) -> Floats:
        return self._least + np.zeros(len(y))

    def linear_pieces(self, y: Floats) -> LinearPieces | None:
        """Give each knot the part of its jump in slope that leads away from the minimum."""
        if self.f.curvatures.any() or self.smooth:
            return None
        below, above = self.f.knot_slopes
        low = np.minimum(below, 0.0) - np.minimum(above, 0.0)
        high = np.maximum(above, 0.0) - np.maximum(below, 0.0)
        return LinearPieces(*np.broadcast_arrays(y - self.f.knots, low, high))

    def nearest_kink(self, y: Floats, eta: Floats) -> Floats:
        places = np.where(self._kinks, y - self.f.knots, np.inf)
        return np.take_along_axis(places, np.abs(places - eta).argmin(axis=0)[None], axis=0)[0]

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        """Find the knots between which the mean slope changes sign, where it is linear."""
        residual = y - offset
        knots = np.unique(np.append(residual - self.f.knots, [residual.min(), residual.max()]))
        margin = np.ptp(knots) or abs(knots[0]) or 1.0
        knots = np.r_[knots[0] - margin, knots, knots[-1] + margin]
        middles = (knots[:-1] + knots[1:]) / 2

        def line(piece: int) -> tuple[float, float]:
            """Return the mean loss's slope and curvature in the middle of a piece."""
            at = residual - middles[piece]
            return -float(self.f.derivative(at) @ weights), float(self.f.curvature(at) @ weights)

        def rises_at_end(piece: int) -> bool:
            slope, curvature = line(piece)
            return bool(slope + curvature * (knots[piece + 1] - middles[piece]) >= 0)

        piece = bisect_left(range(len(middles) - 1), True, key=rises_at_end)
        for middle in middles[piece : piece + 2]:
            # A perfect fit is taken from the inside, since its edge would leave round-off.
            if not self.f.derivative(residual - middle).any():
                return float(middle)
        slope, curvature = line(piece)
        root = middles[piece] - slope / curvature if curvature else -np.inf
        return float(max(root, knots[piece]))


def kinks(f: Piecewise) -> np.ndarray:
    """Tell at which knots the slope jumps."""
    below, above = f.knot_slopes
    sizes = np.abs(f.slopes) + np.abs(f.curvatures * f.pieces[0])
    return np.asarray(np.abs(above - below) > _ROUND_OFF * sizes.max(axis=0))


def minimizer(f: Piecewise) -> Floats:
    """Return the middle of each entry's minimizers, or their one end; infinity if f falls for ever.

    A constant entry gives 0.
    """
    centre, _, slope, curvature = f.pieces
    with np.errstate(divide="ignore", invalid="ignore"):
        vertices = centre - slope / curvature  # NaN on a flat piece.
    first, last = np.where(np.isnan(vertices), [[[-np.inf]], [[np.inf]]], vertices)
    ends = np.array([first[0], last[0]])
    for place, knot in enumerate(f.knots, start=1):
        ends = np.where(ends >= knot, np.maximum([first[place], last[place]], knot), ends)
    finite = np.isfinite(ends)
    middle = np.where(finite, ends, 0.0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1)
    return np.where(ends[0] == ends[1], ends[0], middle)
