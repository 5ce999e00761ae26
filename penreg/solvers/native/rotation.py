"""Wide ridge on as many columns as there are rows.

Let A be the columns, scaled to have equal penalties, and A' = Q S with Q'Q = I and S symmetric. The
loss sees only Q'b, and a ridge penalty is least with b in Q's range. So S can stand in for A, with
the same gap and budget.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.data.dataset import Dataset
from penreg.data.design import Design
from penreg.data.schema import Schema
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.solvers.native.spectral import is_ridge
from penreg.terms.placed import PlacedPenalty
from penreg.terms.shrinkage import Shrinkage


class Rotation:
    """A problem restated on n columns, and the way back."""

    def __init__(self, problem: Problem) -> None:
        from scipy.linalg import polar, qr

        self._columns, n = np.flatnonzero(problem.movable), len(problem.y)
        unit = 1 / np.sqrt(problem.penalty.shrinkage.weights(2)[self._columns, None])
        scaled = problem.design.take(self._columns).values * unit
        basis, triangle = qr(scaled, mode="economic", overwrite_a=True, check_finite=False)
        turn, root = polar(triangle)  # The triangle's last columns may be mere round-off.
        self._basis = basis @ turn * unit
        data = Dataset(root, problem.y, problem.weights, None, Schema(n))
        penalty = PlacedPenalty(Shrinkage(n, {2: np.ones(n)}), (), np.zeros(n, dtype=bool))
        self.problem = replace(
            problem,
            schema=data.schema,
            design=Design(data, intercept=False, standardize=False),  # They are already centred.
            penalty=penalty,
            fixed=penalty.dropped(),
            lower=np.full(n, -np.inf),
            upper=np.full(n, np.inf),
        )

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Tell whether the problem is wide ridge, under a loss that takes many passes over X."""
        if problem.loss.quadratic or problem.design.sparse or not is_ridge(problem):
            return False
        shrunk = problem.penalty.support[problem.movable]
        return bool(shrunk.all()) and len(shrunk) > 2 * len(problem.y)

    def restore(self, solution: Solution) -> Solution:
        """Return the rotated problem's solution on the original columns."""
        coefs = solution.coefs @ self._basis[:, solution.columns].T
        return replace(solution, columns=self._columns, coefs=coefs)
