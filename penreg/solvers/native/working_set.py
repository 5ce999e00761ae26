"""The columns that an engine solves on."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Indices
from penreg.problem import Problem
from penreg.solvers.native.engine import LeastSquares

# With no more columns than this, screening costs more than it saves.
_FEW_COLUMNS = 128
_FEW_ENTRIES = 400_000


class WorkingSet:
    """A growing set of columns, with the penalized least-squares problem on them.

    `strained` marks the columns that may have been pulled harder than their kink can hold.
    """

    def __init__(self, problem: Problem, needed: Indices) -> None:
        self.problem = problem
        self._responses = problem.y[None]
        self.strained = np.zeros(len(problem.origin), dtype=bool)
        self.restart(needed)

    def restart(self, needed: Indices) -> None:
        """Keep only the columns given, and those that nothing holds at zero."""
        problem = self.problem
        self.outside = problem.movable.copy()
        n, p = problem.design.shape
        everything = p <= _FEW_COLUMNS or (p <= n <= 4 * _FEW_COLUMNS)
        # Without a Gram matrix to stand in for them, many rows make even a few columns costly.
        everything &= bool(problem.loss.quadratic) or n * p < _FEW_ENTRIES
        self._total = total = problem.shrinkage(1.0)
        held = (
            (total.weights(1) + total.group_weights > 0)
            | (problem.lower == 0)
            | (problem.upper == 0)
        )
        chosen = (problem.origin != 0) | (self.outside & (everything | ~held))
        chosen[needed] = True
        self.columns = self._with_groups(np.flatnonzero(chosen))
        self.block = problem.design.take(self.columns)
        self._update()

    def __len__(self) -> int:
        return len(self.columns)

    def add(self, columns: Indices) -> None:
        """Append columns, with the rest of their groups."""
        if len(columns):
            n, p = self.problem.design.shape
            if 10 * p < n and 2 * (len(self) + len(columns)) > p:  # The rest would soon follow.
                columns = np.flatnonzero(self.outside)
            columns = self._with_groups(columns)
            self.columns = np.concatenate([self.columns, columns])
            self.block = self.problem.design.extend(self.block, columns)
            self._update()

    def _with_groups(self, columns: Indices) -> Indices:
        """Return the columns and the movable rest of their groups, each group together."""
        groups = self._total.groups
        if groups is None:
            return columns
        mates = self._total.mates(columns) & self.outside
        columns = np.union1d(columns, np.flatnonzero(mates))
        return columns[np.argsort(groups[columns], kind="stable")]

    def _update(self) -> None:
        problem, columns = self.problem, self.columns
        self.outside[columns] = False
        self.complete = not self.outside.any()
        self.squares = LeastSquares(
            self.block,
            problem.weights,
            self._responses,
            problem.penalty.shrinkage.take(columns),
            problem.fixed.shrinkage.take(columns),
            problem.lower[columns],
            problem.upper[columns],
        )
