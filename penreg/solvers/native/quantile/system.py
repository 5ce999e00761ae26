"""The linear system of an interior-point step, reduced to the rows or to the columns."""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from penreg.arrays import Floats

# This share of the diagonal is added to it, so that duplicate rows and columns have a solution.
_DAMPING = 1e-15


class System:
    """Solves  give theta + Z b = rows  and  H b - Z'theta = pulls.

    `columns` is Z'. H = diag(stiffness) + the inverse of size² (I + 2 v v') for each group, whose
    v is a row of `axes`; outside the groups, `sizes` is infinite.
    """

    def __init__(
        self, columns: Floats, give: Floats, stiffness: Floats, sizes: Floats, axes: Floats
    ) -> None:
        self._columns, self._give, self._axes = columns, give, axes
        self._softness = sizes**-2.0
        self._lengths = 0.5 + (axes**2).sum(axis=1)
        diagonal = stiffness + self._softness
        self._free = diagonal == 0
        free = columns[self._free]
        self._by_rows = len(give) + len(free) < len(columns)
        if self._by_rows:
            # By Sherman and Morrison, H⁻¹ = diag(compliance) + spread'spread.
            self._compliance = 1 / np.where(self._free, np.inf, diagonal)
            held = 0.5 + axes**2 @ (stiffness * self._compliance)
            self._spread = axes * (self._compliance / sizes) / np.sqrt(held)[:, None]
            rooted = np.vstack(
                [columns * np.sqrt(self._compliance)[:, None], self._spread @ columns]
            )
            kernel = rooted.T @ rooted + np.diag(give)
            border = -_DAMPING * np.diag(free**2 @ (1 / kernel.diagonal()))
            matrix = np.block([[kernel, free.T], [free, border]])
        else:
            rooted, relief = columns / np.sqrt(give), axes / sizes / np.sqrt(self._lengths)[:, None]
            matrix = rooted @ rooted.T + np.diag(diagonal) - relief.T @ relief
        matrix[np.diag_indices_from(matrix)] *= 1 + _DAMPING
        self._factors = dgetrf(matrix)[:2] if len(matrix) else None

    def solve(self, rows: Floats, pulls: Floats) -> tuple[Floats, Floats]:
        """Return b and theta."""
        columns, n = self._columns, len(rows)
        if not self._by_rows:
            coef = self._divide(columns @ (rows / self._give) + pulls)
            return coef, (rows - coef @ columns) / self._give
        right = np.concatenate([rows - self._yielded(pulls) @ columns, -pulls[self._free]])
        found = self._divide(right)
        coef = self._yielded(columns @ found[:n] + pulls)
        coef[self._free] = found[n:]
        return coef, found[:n]

    def bend(self, coef: Floats) -> Floats:
        """Return the groups' part of H b."""
        return self._softness * (coef - (self._axes @ coef / self._lengths) @ self._axes)

    def _yielded(self, pulls: Floats) -> Floats:
        return self._compliance * pulls + (self._spread @ pulls) @ self._spread

    def _divide(self, right: Floats) -> Floats:
        return dgetrs(*self._factors, right)[0] if self._factors else right
