"""Optimal points of the linear program, with the duals that prove them so."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.problem import Problem


class Points(NamedTuple):
    """A row for each point. The coefficients are standardized, and zero outside `columns`."""

    columns: Indices
    coefs: Floats
    intercepts: Floats
    thetas: Floats

    @classmethod
    def join(cls, pieces: list[Points]) -> Points:
        """Return the points of all the pieces, in turn."""
        if len(pieces) == 1:
            return pieces[0]
        columns = np.unique(np.concatenate([piece.columns for piece in pieces]))
        intercepts = np.concatenate([piece.intercepts for piece in pieces])
        coefs, start = np.zeros((len(intercepts), len(columns))), 0
        for piece in pieces:
            stop = start + len(piece.coefs)
            coefs[start:stop, np.searchsorted(columns, piece.columns)], start = piece.coefs, stop
        return cls(columns, coefs, intercepts, np.concatenate([piece.thetas for piece in pieces]))

    def residuals(self, problem: Problem) -> Floats:
        """Return y - eta."""
        block = problem.design.take(self.columns)
        return problem.y - problem.predictor(block, self.coefs, self.intercepts)

    def measure(self, problem: Problem) -> tuple[Floats, Floats]:
        """Return the penalty, and the rest of the objective."""
        penalty, fixed = (
            np.abs(self.coefs) @ placed.shrinkage.weights(1)[self.columns]
            for placed in (problem.penalty, problem.fixed)
        )
        return penalty, problem.mean_loss(problem.y - self.residuals(problem)) + fixed
