"""The conjugate and the prox of a piecewise-quadratic loss l(r), with its minimum at r = 0.

The slope l'(r) is linear between the knots, so interpolation inverts it exactly.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats

_BESIDE = 1e-300  # A point this near a knot at 0 has the slope of its own side.
_LEAST_REACH = 1e-100  # Keeps the outer pieces from being empty, where every residual is 0.
_LEAST_RISE = 1e-200  # Keeps the empty piece at a knot from dividing 0 by 0.

Slope = Callable[[Floats], Floats]


def residual_with_slope(slope: Slope, knots: Floats, wanted: Floats, residual: Floats) -> Floats:
    """Return the r with l'(r) = `wanted`, looking out to beyond every `residual`."""
    ends = _ends_of_pieces(knots, residual, _BESIDE)
    return np.interp(wanted, slope(ends), ends)


def proximal_residual(
    slope: Slope, knots: Floats, residual: Floats, step: float
) -> tuple[Floats, Floats]:
    """Return the r that solves r + step l'(r) = `residual`, and its derivative in `residual`."""
    ends = _ends_of_pieces(knots, residual, _LEAST_REACH)
    left_side = ends + step * slope(ends)
    piece = np.searchsorted(left_side[1:-1], residual)
    rates = (np.diff(ends) / np.maximum(np.diff(left_side), _LEAST_RISE))[piece]

    # Measuring from the piece's point nearest to 0 loses the fewest digits.
    nearer_end = np.where(residual > 0, piece, piece + 1)
    spans_zero = ends[piece] * ends[piece + 1] < 0
    start = np.where(spans_zero, 0.0, ends[nearer_end])
    at_start = np.where(spans_zero, 0.0, left_side[nearer_end])
    return start + rates * (residual - at_start), rates


def _ends_of_pieces(knots: Floats, residual: Floats, margin: float) -> Floats:
    """Return the r between which the slope is linear, out to beyond every residual."""
    reach = 2 * (np.abs(residual).max() + np.abs(knots).max(initial=0.0)) + margin
    return np.sort(np.r_[-reach, knots - _BESIDE, knots + _BESIDE, reach])
