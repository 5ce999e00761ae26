"""A vertex's dual, in about one bit a row. A path holds a hundred, which would outweigh tall X."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats
from penreg.solvers.iterates import Dual

_ROUND_OFF = 1e-14  # As a share of a row's slope, in the theta that a band's merged row gives it.


class VertexDual(Dual):
    """Theta is at its low or high slope on all but the few rows that the fit interpolates.

    `thetas` and the two `slopes` have an entry for each of the `kinks` of each row.
    """

    def __init__(self, thetas: Floats, slopes: Floats, kinks: int) -> None:
        high = 2 * thetas > slopes[0] + slopes[1]
        nearest = np.where(high, slopes[1], slopes[0])
        between = np.flatnonzero(np.abs(thetas - nearest) > _ROUND_OFF * np.abs(nearest))
        self._packed = np.packbits(high), between, thetas[between], slopes, kinks
        vars(self).update(caps={}, conditions={})

    @property
    def theta(self) -> Floats:  # type: ignore[override]
        high, between, values, slopes, kinks = self._packed
        thetas = np.where(np.unpackbits(high, count=slopes.shape[1]), slopes[1], slopes[0])
        thetas[between] = values
        return thetas.reshape(kinks, -1).sum(axis=0)
