"""The columns that a method solves on."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Indices
from penreg.problem import Problem
from penreg.solvers.optimality import is_kinked
from penreg.solvers.proximal.regularizer import Regularizer
from penreg.stacked import StackedProblem

# With no more columns than this, screening costs more than it saves.
_FEW_COLUMNS = 128
_FEW_ROWS = 512  # The same for the rows of a design that is not wide.
# Without a Gram matrix to stand in for them, more entries than this make even a few columns costly.
_FEW_ENTRIES = 400_000
_TALL = 10  # Rows per column, from which most columns enter once half of them have.


class WorkingSet:
    """A growing set of columns, with their block of the design, penalties and bounds.

    Every column outside is at zero.

    Attributes
    ----------
    outside
        The movable columns that are not in the set.
    held
        The columns that a kink or a bound can hold at zero.
    screenable
        The coupled columns that may be outside, since their term's prox tells when they enter.
    strained
        The columns whose negative gradient may have passed their kink by a solver's error. The
        certificate looks at these and the non-zero ones only.
    """

    def __init__(self, problem: Problem, needed: Indices) -> None:
        self.problem, self._total = problem, problem.shrinkage(1.0)
        for placed, _ in problem.budgets.values():
            self._total += placed.shrinkage
        self.strained = np.zeros(len(problem.origin), dtype=bool)
        self.screenable = Regularizer.screenable(problem)
        kinked = is_kinked(self._total) | self.screenable
        self.held = (kinked | (problem.lower == 0) | (problem.upper == 0)) & (problem.origin == 0)
        self.restart(needed)

    def restart(self, needed: Indices) -> None:
        """Keep only the columns given, and those that nothing holds at zero."""
        problem = self.problem
        self.outside, self._inside = problem.movable.copy(), np.zeros(len(problem.movable), bool)
        n, p = problem.design.shape
        small = p <= _FEW_COLUMNS or p <= n <= _FEW_ROWS
        everything = small and (bool(problem.loss.quadratic) or n * p < _FEW_ENTRIES)
        chosen = (problem.origin != 0) | (self.outside & (everything | ~self.held))
        chosen[needed] = True
        self.columns = self._with_groups(np.flatnonzero(chosen))
        self.block = problem.design.take(self.columns)
        self._update()

    def __len__(self) -> int:
        return len(self.columns)

    def add(self, columns: Indices) -> None:
        """Append those of some columns that it lacks, with the rest of their groups."""
        if len(columns := columns[~self._inside[columns]]):
            n, p = self.problem.design.shape
            n = len(self.problem.base.rows) if isinstance(self.problem, StackedProblem) else n
            if _TALL * p < n and len(self) + len(columns) > p / 2:
                columns = np.union1d(columns, np.flatnonzero(self.outside))
            columns = self._with_groups(self.problem.design.by_length(columns))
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
        self.outside[columns], self._inside[columns] = False, True
        self.complete = not self.outside.any()
        self.penalty = problem.penalty.shrinkage.take(columns)
        self.fixed = problem.fixed.shrinkage.take(columns)
        self.lower, self.upper = problem.lower[columns], problem.upper[columns]
