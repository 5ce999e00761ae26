"""Penalties in the form that solvers can exploit: powers of coefficients, and norms of groups."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask

if TYPE_CHECKING:
    import cvxpy as cp

_EXACT = 1e-14  # A fraction this near an exponent differs from it by round-off.


@dataclass(frozen=True)
class Shrinkage:
    """h(b) = Σ_q Σ_j powers[q][j] |b_j|^q + Σ_g radius_g ‖b_g‖₂, over groups that don't overlap.

    Weights may have a leading axis, with one row for each point of a path.

    Attributes
    ----------
    size : int
        The number of coefficients.
    powers : dict
        The weight of each coefficient, for each exponent q.
    groups : array of int, optional
        Each coefficient's group, named by its first member, or -1.
    radius : array, optional
        The weight of each coefficient's group.
    """

    size: int
    powers: dict[float, Floats] = field(default_factory=dict)
    groups: Indices | None = None
    radius: Floats | None = None

    def __add__(self, other: Shrinkage) -> Shrinkage:
        powers = dict(self.powers)
        for q, weights in other.powers.items():
            powers[q] = powers[q] + weights if q in powers else weights
        if self.groups is None or other.groups is None:
            grouped = other if self.groups is None else self
            return Shrinkage(self.size, powers, grouped.groups, grouped.radius)
        groups = np.maximum(self.groups, other.groups)
        return Shrinkage(self.size, powers, groups, self.group_weights + other.group_weights)

    def times(self, factor: float | Floats) -> Shrinkage:
        """Return factor * h. A column of factors gives a row of weights for each."""
        return self._map(lambda weights: factor * weights, self.size, self.groups)

    def take(self, columns: Indices) -> Shrinkage:
        """Return h on some columns, with the others at zero."""
        groups = None if self.groups is None else self.groups[columns]
        return self._map(lambda weights: weights[..., columns], len(columns), groups)

    def spread(self, columns: Indices, size: int) -> Shrinkage:
        """Return h as a function of `size` coefficients, of which it sees `columns`."""

        def scatter(values: np.ndarray, fill: int = 0) -> np.ndarray:
            full = np.full(size, fill, dtype=values.dtype)
            full[columns] = values
            return full

        groups = self.groups
        if groups is not None:
            _, firsts, which = np.unique(groups, return_index=True, return_inverse=True)
            groups = scatter(np.where(groups < 0, -1, columns[firsts[which]]), -1)
        return self._map(scatter, size, groups)

    def of_multiple(self, factor: Floats) -> Shrinkage:
        """Return b -> h(factor * b). The factor must be constant within each group."""
        powers = {q: weights * factor**q for q, weights in self.powers.items()}
        radius = None if self.radius is None else self.radius * factor
        return Shrinkage(self.size, powers, self.groups, radius)

    def overlaps(self, other: Shrinkage) -> bool:
        """Tell whether a group of one shares a column with a different group of the other."""
        if self.groups is None or other.groups is None:
            return False
        shared = (self.groups >= 0) & (other.groups >= 0)
        touched = np.isin(self.groups, self.groups[shared])
        touched |= np.isin(other.groups, other.groups[shared])
        return bool((self.groups != other.groups)[touched].any())

    def mates(self, columns: Indices) -> Mask:
        """Return the coefficients that are in a group with any of `columns`."""
        if self.groups is None:
            return np.zeros(self.size, dtype=bool)
        return np.isin(self.groups, self.groups[columns]) & (self.groups >= 0)

    def weights(self, q: float) -> Floats:
        """Return the weights of |b|^q."""
        return self.powers[q] if q in self.powers else np.zeros(self.size)

    @property
    def group_weights(self) -> Floats:
        """The weight of each coefficient's group, or 0."""
        return np.zeros(self.size) if self.radius is None else self.radius

    @property
    def support(self) -> Mask:
        """The coefficients that h depends on."""
        return sum(self.powers.values(), self.group_weights) > 0

    @property
    def curved(self) -> dict[float, Floats]:
        """The weights of the powers other than 1."""
        return {q: weights for q, weights in self.powers.items() if q != 1}

    def value(self, coefs: Floats) -> Floats:
        """Return h(b) for each row b of `coefs`."""
        magnitude, total = np.abs(coefs), np.zeros(coefs.shape[:-1])
        for q, weights in self.powers.items():
            total = total + np.einsum("...j,...j", weights, magnitude if q == 1 else magnitude**q)
        if self.radius is not None:
            total = total + np.einsum("...j,...j", self.radius * self.direction(coefs), coefs)
        return total

    def group_sums(self, values: Floats) -> Floats:
        """Return, for each coefficient, the sum of `values` over its group."""
        assert self.groups is not None
        labels = self.groups + 1
        if values.ndim > 1:
            return np.array([self.group_sums(row) for row in values]).reshape(values.shape)
        sums = np.bincount(labels, values, 1).astype(float, copy=False)
        sums[0] = 0.0
        return sums[labels]

    def direction(self, coefs: Floats) -> Floats:
        """Return b_g / ‖b_g‖, and 0 in groups that are zero."""
        lengths = np.sqrt(self.group_sums(coefs**2))
        return coefs / np.where(lengths > 0, lengths, np.inf)

    def smooth_gradient(self, coefs: Floats) -> Floats:
        """Return the gradient of the powers other than 1, taken as 0 where b_j = 0."""
        magnitude = np.where(coefs == 0, 1.0, np.abs(coefs))
        slopes = sum(q * weights * magnitude ** (q - 1) for q, weights in self.curved.items())
        return np.sign(coefs) * slopes

    def gradient(self, coefs: Floats) -> Floats:
        """Return the subgradient of h of least norm."""
        gradient = self.weights(1) * np.sign(coefs) + self.smooth_gradient(coefs)
        return gradient if self.radius is None else gradient + self.radius * self.direction(coefs)

    def hessian(self, coef: Floats) -> Floats:
        """Return the matrix of second derivatives at a point with no zero."""
        diagonal = np.zeros(self.size)
        for q, weights in self.curved.items():
            diagonal += q * (q - 1) * weights * np.abs(coef) ** (q - 2)
        if self.groups is None:
            return np.diag(diagonal)
        direction = self.direction(coef)
        curvature = self.group_weights * direction / coef
        together = self.groups[:, None] == self.groups
        return np.diag(diagonal + curvature) - together * np.outer(curvature * direction, direction)

    def expression(self, beta: cp.Expression) -> cp.Expression:
        """Return h(beta) in CVXPY, with a cone only for the coefficients that need one."""
        import cvxpy as cp

        terms = []
        for q, weights in self.powers.items():
            used = np.flatnonzero(weights)
            if len(used) == 0:
                continue
            part, weights = (beta if len(used) == self.size else beta[used]), weights[used]
            if q == 1:
                terms.append(weights @ cp.abs(part))
            elif q == 2:
                most = weights.max()  # Kept outside the cone, which then holds numbers near 1.
                terms.append(most * cp.sum_squares(cp.multiply(np.sqrt(weights / most), part)))
            else:
                terms.append(weights @ _power(cp.abs(part), q))
        if self.groups is not None:
            members = np.flatnonzero(self.group_weights)
            members = members[np.argsort(self.groups[members], kind="stable")]
            starts = np.unique(self.groups[members], return_index=True)[1]
            lists = np.split(members, starts[1:]) if len(members) else []
            terms.append(sum_of_norms(beta, lists, self.group_weights[members[starts]]))
        return sum(terms[1:], terms[0]) if terms else cp.Constant(0.0)

    def _map(
        self, change: Callable[[Floats], Floats], size: int, groups: Indices | None
    ) -> Shrinkage:
        powers = {q: change(weights) for q, weights in self.powers.items()}
        return Shrinkage(size, powers, groups, None if self.radius is None else change(self.radius))


class Substitution(NamedTuple):
    """P(centre + basis @ c) = shrinkage(c) + constant. A basis of None is the identity."""

    shrinkage: Shrinkage
    centre: Floats
    basis: Floats | None = None
    constant: float = 0.0


def sum_of_norms(beta: cp.Expression, groups: list[Indices], weights: Floats) -> cp.Expression:
    """Return Σ_g weights_g ‖beta_g‖₂. One atom for all groups of a size compiles far faster."""
    import cvxpy as cp

    sizes, total = np.array([len(group) for group in groups]), cp.Constant(0.0)
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        members = beta[np.concatenate([groups[g] for g in alike])]
        norms = cp.norm(cp.reshape(members, (int(size), len(alike)), order="F"), 2, axis=0)
        total = total + weights[alike] @ norms
    return total


def _power(magnitude: cp.Expression, q: float) -> cp.Expression:
    """Use second-order cones, which more back ends have, where they give the exact exponent."""
    import cvxpy as cp

    rational: Any = cp.power(magnitude, q)
    return rational if rational.approx_error < _EXACT else cp.power(magnitude, q, approx=False)
