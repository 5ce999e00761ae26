"""The inverses of one Gram matrix on each of a path's supports, which differ by few columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.triangle import pivoted_root

#: The most columns whose Gram matrix is worth holding for a whole path: 72 MB.
MOST_COLUMNS = 3000
_ROUND_OFF = 1e-14  # In a pivot, as a share of its diagonal entry.


class Inverses(NamedTuple):
    """On support t, the inverse is Σ_k signs[t, k] d_k d_k', over the rows d_k of `directions`.

    A column that enters adds a direction with sign 1, and one that leaves adds one with sign -1.
    So a support's signs sum to its rank.
    """

    directions: Floats
    signs: Floats

    @classmethod
    def of(cls, gram: Floats, supports: Mask, least: Floats) -> Inverses:
        """Sweep columns in and out. One stays out while its pivot is under its entry of `least`.

        It is quickest with the columns `in_order_of_entry`.
        """
        changes = np.count_nonzero(np.diff(supports, axis=0, prepend=False))
        directions, signs = np.zeros((changes, len(gram))), np.zeros(changes)
        swept = np.zeros(len(gram), dtype=bool)  # The columns that the current inverse is on.
        seen = 0  # No column from here on has entered yet.
        count, counts = 0, []  # The directions so far, and up to each support.

        def add(new: Floats, sign: float) -> int:
            directions[count : count + len(new), :seen] = new
            signs[count : count + len(new)] = sign
            return len(new)

        for support in supports:
            if len(leaving := (swept & ~support).nonzero()[0]):
                known = directions[:count, :seen]
                rows = known[:, leaving].T * signs[:count] @ known  # Those of the inverse.
                square = rows[:, leaving]
                kept, root = inverse_root(square, _ROUND_OFF * square.diagonal())
                count += add(root @ rows[kept], -1.0)
                swept[leaving] = False
            if len(entering := (support & ~swept).nonzero()[0]):
                seen = max(seen, entering[-1] + 1)
                known, products = directions[:count, :seen], gram[entering, :seen]
                # What is left of each after its regression on the swept columns.
                residuals = -(products @ known.T * signs[:count]) @ known * swept[:seen]
                residuals[np.arange(len(entering)), entering] = 1.0
                kept, root = inverse_root(residuals @ products.T, least[entering])
                count += add(root @ residuals[kept], 1.0)
                swept[entering[kept]] = True
            counts.append(count)
        in_use = np.arange(count) < np.c_[counts]  # Supports x directions.
        return cls(directions[:count], signs[:count] * in_use)

    def solve(self, vectors: Floats) -> Floats:
        """Multiply each row by its support's inverse, for as many supports as there are rows."""
        return vectors @ self.directions.T * self.signs[: len(vectors)] @ self.directions


def in_order_of_entry(supports: Mask) -> Indices:
    """Return the columns that any support has, from the first to enter to the last."""
    used = np.flatnonzero(supports.any(axis=0))
    return used[np.argsort(supports[:, used].argmax(axis=0), kind="stable")]


def inverse_root(gram: Floats, least: Floats) -> tuple[Indices, Floats]:
    """Return the columns whose pivots exceed `least`, and D with D'D the inverse on them."""
    from scipy.linalg.lapack import dtrtri

    units = np.sqrt(np.where(least > 0, least, np.inf))
    kept, root = pivoted_root(gram / units / units[:, None], 1.0)
    if not len(kept):
        return kept, root
    return kept, np.triu(dtrtri(root)[0]).T / units[kept]
