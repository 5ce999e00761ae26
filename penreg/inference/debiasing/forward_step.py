"""Find the column whose effect shows only beside a given one, as when two close columns cancel.

This is known as suppression. The lasso misses such a pair, and the one left out would bias the
other's estimate. So for each column j, one step of forward selection is tried from the selected
columns and j.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.block import Block
from penreg.inference.least_squares import inverse_root

_LEFT_OVER = 1e-6  # A column with less of its squared length left adds nothing to the others.


@dataclass(frozen=True, eq=False)
class ForwardStep:
    """The weighted least-squares terms of every column, given the selected ones.

    Attributes
    ----------
    explained
        The columns' coordinates in an orthonormal basis of the selected ones.
    left, least
        The squared length that they leave of each column, and the least that counts.
    scores
        Each column's score after a refit of the selected ones.
    """

    block: Block
    weights: Floats
    explained: Floats
    left: Floats
    least: Floats
    scores: Floats

    @classmethod
    def after(cls, block: Block, selected: Indices, weights: Floats, scores: Floats) -> ForwardStep:
        """Prepare the search, from each row's information and score."""
        columns = block.take(selected).dense()
        basis = inverse_root(columns * weights @ columns.T)[0] @ columns
        explained = block.correlate(basis * weights)
        refitted = block.correlate(scores) - (basis @ scores) @ explained
        squares = block.squares(weights)
        left = squares - (explained**2).sum(axis=0)
        return cls(block, weights, explained, left, _LEFT_OVER * squares, refitted)

    def beside(self, nodes: Indices, dispersion: float) -> tuple[Mask, Indices]:
        """Return which nodes let another column enter, and those columns.

        A column enters if its z² passes 2 log p, about the largest of p that have no effect.
        """
        left, least = self.left, self.least
        products = self.block.correlate(self.block.take(nodes).dense() * self.weights)
        products -= self.explained[:, nodes].T @ self.explained
        # Regress every column on each node, given the selected ones.
        slopes = products / np.where(left > least, left, np.inf)[nodes, None]
        left = left - slopes * products
        scores = self.scores - slopes * self.scores[nodes, None]
        squares = scores**2 / np.where(left > least, left, np.inf)
        found = squares.max(axis=1) > 2 * np.log(len(self.block)) * dispersion
        return found, squares[found].argmax(axis=1)
