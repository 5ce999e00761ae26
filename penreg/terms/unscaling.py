"""Standardized coefficients in the data's units, with their bounds and ties still exact."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.terms.placed import PlacedPenalty

#: The share by which scaling a coefficient and back can change it.
SCALING_ERROR = 1e-15


def unscaled(
    columns: Indices,
    coefs: Floats,
    scale: Floats,
    boxes: Iterable[tuple[Floats, Floats]],
    penalties: Iterable[PlacedPenalty],
) -> Floats:
    """Return coefs / scale, for a row of coefficients at each point.

    Round-off must neither cross a bound, nor part coefficients that are equal in the data's units.
    """
    raw = coefs / scale[columns]
    inside = np.ones(raw.shape, dtype=bool)
    for edge in (edge for box in boxes for edge in box):
        on_bound = coefs == (edge * scale)[columns]
        raw = np.where(on_bound, edge[columns], raw)
        inside &= ~on_bound
    rescaled = (c for placed in penalties for c in placed.couplings if (c.view != 1).any())
    for coupling in rescaled:
        on = coupling.columns
        full, tolerance = np.zeros((2, len(scale)))
        for row, loose in zip(raw, inside, strict=True):
            full[columns] = row
            tolerance[columns] = SCALING_ERROR * np.abs(row) * loose
            full[on] = coupling.term.snap(full[on], tolerance[on])
            row[:] = full[columns]
    return raw
