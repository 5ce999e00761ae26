"""The proximal map of a convex shrinkage penalty, and its derivative."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.terms.shrinkage import Shrinkage

#: The longest proximal step, as a multiple of a coordinate step, that round-off allows.
BOLDEST = 1e6


class RootJacobian(NamedTuple):
    """A symmetric matrix on the coefficients `on`: a diagonal, plus rank one in each group.

    `radial` holds where each group starts, each coefficient's group, and the rank-one factors.
    """

    on: Indices
    diagonal: Floats
    radial: tuple[Indices, Indices, Floats, Floats] | None = None

    def __call__(self, rows: Floats) -> Floats:
        """Multiply a matrix that has a row for each coefficient."""
        product = rows * self.diagonal[:, None]
        if self.radial is not None:
            starts, owner, right, left = self.radial
            product += left[:, None] * np.add.reduceat(right[:, None] * rows, starts)[owner]
        return product


class Proximal:
    """x -> argmin_b h(b) + Σ (b_j - x_j)² / (2 sigma_j), within bounds.

    sigma_j is `boldness` over the column's squared norm, which is averaged within a group. Each
    group's columns must be side by side.
    """

    def __init__(
        self, shrinkage: Shrinkage, boldness: float, norms: Floats, lower: Floats, upper: Floats
    ) -> None:
        self._shrinkage, self._lower, self._upper = shrinkage, lower, upper
        squares = np.where(norms > 0, norms**2, 1.0)
        if shrinkage.groups is not None:
            sizes = shrinkage.group_sums(np.ones(len(norms)))
            squares = np.where(
                sizes > 0, shrinkage.group_sums(squares) / np.maximum(sizes, 1), squares
            )
        self.sigma = boldness / squares
        self._stiffness = 1 + 2 * self.sigma * shrinkage.weights(2)
        self._powers = {q: w for q, w in shrinkage.curved.items() if q != 2 and w.any()}

    @staticmethod
    def exists(shrinkages: Iterable[Shrinkage], lower: Floats, upper: Floats) -> bool:
        """Tell whether every non-negative combination of the shrinkages has a map that is known.

        A group goes with L1, with an even ridge and with signs, but with no other power or bound.
        """
        total, ridges = Shrinkage(len(lower)), []
        for shrinkage in shrinkages:
            if total.overlaps(shrinkage):
                return False
            total += shrinkage
            ridges.append(shrinkage.weights(2))
        if total.groups is None:
            return total.convex
        grouped = total.groups >= 0
        even = all((ridge == ridge[total.groups])[grouped].all() for ridge in ridges)
        signs = all((np.isinf(edge) | (edge == 0))[grouped].all() for edge in (lower, upper))
        plain = not any(w[grouped].any() for q, w in total.curved.items() if q != 2)
        return total.convex and even and signs and plain

    def __call__(self, x: Floats) -> Floats:
        shrinkage = self._shrinkage
        size = np.maximum(np.abs(x) - self.sigma * shrinkage.weights(1), 0.0)
        size = self._undo_powers(size) if self._powers else size / self._stiffness
        coef = np.clip(np.copysign(size, x), self._lower, self._upper) + 0.0
        if shrinkage.radius is None:
            return coef
        lengths = np.sqrt(shrinkage.group_sums(coef**2)) * self._stiffness
        cut = self.sigma * shrinkage.radius
        return coef * (1 - cut / (np.maximum(lengths, cut) + 1e-300)) + 0.0

    def root_jacobian(self, coef: Floats) -> RootJacobian:
        """Return J^(1/2), for J = (1 / sigma + h''(b))⁻¹ on the coefficients off every kink."""
        shrinkage = self._shrinkage
        bend = self._stiffness / self.sigma
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            for q, weights in self._powers.items():
                bend = bend + np.where(
                    weights > 0, q * (q - 1) * weights * np.abs(coef) ** (q - 2), 0.0
                )
        kinked = shrinkage.weights(1) + shrinkage.group_weights > 0
        on = np.flatnonzero(~(kinked & (coef == 0)) & (self._lower < coef) & (coef < self._upper))
        along = 1 / np.sqrt(bend[on])
        if shrinkage.groups is None or len(on) == 0:
            return RootJacobian(on, along)
        # A group's norm is straight along its own direction, and curved across it.
        lengths = np.sqrt(shrinkage.group_sums(coef**2))[on]
        lengths[lengths == 0] = np.inf
        across = 1 / np.sqrt(bend[on] + shrinkage.group_weights[on] / lengths)
        groups, direction = shrinkage.groups[on], coef[on] / lengths
        first = np.r_[True, groups[1:] != groups[:-1]]
        radial = (
            np.flatnonzero(first),
            np.cumsum(first) - 1,
            direction,
            (along - across) * direction,
        )
        return RootJacobian(on, across, radial)

    def _undo_powers(self, size: Floats) -> Floats:
        """Solve stiffness b + sigma Σ_q q w_q b^(q - 1) = size for b.

        In logarithms the left side is convex, so Newton's method descends to the root from the
        least of the values that each term alone would give.
        """
        on = np.flatnonzero(size)
        terms = [(1.0, self._stiffness)] + [
            (q - 1, self.sigma * q * w) for q, w in self._powers.items()
        ]
        exponents = np.array([exponent for exponent, _ in terms])[:, None]
        with np.errstate(divide="ignore"):
            logs = np.log([factor[on] / size[on] for _, factor in terms])
        log = (-logs / exponents).min(axis=0)
        for _ in range(100):
            shares = np.exp(logs + exponents * log)
            total = shares.sum(axis=0)
            step = np.log(total) * total / (exponents * shares).sum(axis=0)
            log -= step
            if np.abs(step).max(initial=0.0) < 1e-8:
                break
        solved = np.zeros(len(size))
        solved[on] = np.exp(log)
        return solved
