"""Groups in an interior-point method: second-order cones, in Nesterov and Todd's scaling.

A vector of the cones has a head for each group, and then a tail for each member. The primal one
is s = (t, b) with ‖b_g‖ <= t, and the dual one is z = (radius, -w) with ‖w_g‖ <= radius.
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices


class Cones:
    """The algebra of such vectors. `labels` numbers each member's group."""

    def __init__(self, labels: Indices) -> None:
        self.count = count = int(labels.max(initial=-1)) + 1
        self.labels, self._owners = labels, np.r_[np.arange(count), labels]
        #: The identity of `product`, and the signs J of the Lorentz form.
        self.unit = np.r_[np.ones(count), np.zeros(len(labels))]
        self.signs = 2 * self.unit - 1

    def dot(self, u: Floats, v: Floats) -> Floats:
        """Return u'v within each cone, repeated for each of its entries."""
        return np.bincount(self._owners, u * v).astype(float, copy=False)[self._owners]

    def head(self, u: Floats) -> Floats:
        """Return each cone's head, repeated for each of its entries."""
        return u[self._owners]

    def square(self, u: Floats) -> Floats:
        """Return u'Ju, which is positive inside the cone."""
        return self.dot(u, self.signs * u)

    def product(self, u: Floats, v: Floats) -> Floats:
        """Return the Jordan product (u'v, u_0 v_1 + v_0 u_1)."""
        return np.where(self.unit, self.dot(u, v), self.head(u) * v + self.head(v) * u)

    def quotient(self, u: Floats, v: Floats) -> Floats:
        """Return the vector whose product with v is u."""
        head = self.dot(self.signs * v, u) / self.square(v)
        return np.where(self.unit, head, (u - head * v) / self.head(v))

    def exit_rate(self, u: Floats, step: Floats) -> float:
        """Return 1 / length at which u + length * step first leaves a cone, or 0."""
        room, half = self.square(u), self.dot(self.signs * u, step)
        root = np.sqrt(np.maximum(half**2 - room * self.square(step), 0.0))
        return float(((root - half) / room).max(initial=0.0))


class Scaling:
    """The matrix W with W z = W⁻¹ s. Its square is size² (2 axis axis' - J)."""

    def __init__(self, cones: Cones, s: Floats, z: Floats) -> None:
        self._cones, self._s, self._z = cones, s, z
        primal, dual = np.sqrt(cones.square(s)), np.sqrt(cones.square(z))
        s, z = s / primal, z / dual
        self.size = np.sqrt(primal / dual)
        self.axis = (s + cones.signs * z) / np.sqrt(2 + 2 * cones.dot(s, z))

    def completed(self, tails: Floats, aim: Floats) -> Floats:
        """Return the ds with these tails for which ds + W² dz = aim, where dz has no head."""
        cones, step = self._cones, np.concatenate([aim[: self._cones.count], tails])
        lean = self.axis * (1 - cones.unit)
        rise = cones.dot(lean, step - aim) / (0.5 + cones.dot(lean, lean))
        return step + cones.unit * self.axis * rise

    def aim(self, mu: float, ds: Floats, dz: Floats) -> Floats:
        """Return the ds + W² dz that leads to products of mu, given a trial step's."""
        cones, signs = self._cones, self._cones.signs
        second_order = cones.product(signs * self._turn(signs * ds), self._turn(dz))
        target = cones.quotient(mu * cones.unit - second_order, self._turn(self._z))
        return self._turn(target) - self._s

    def _turn(self, u: Floats) -> Floats:
        """Return W u / size."""
        cones = self._cones
        middle = self.axis + cones.unit
        return middle * cones.dot(middle, u) / cones.head(middle) - cones.signs * u
