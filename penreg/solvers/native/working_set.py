"""The columns that an engine solves on, and the check that no other column is needed."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.problem import Problem
from penreg.solvers.native.engine import LeastSquares
from penreg.solvers.optimality import ROUND_OFF, excess, pull

# With no more columns than this, screening costs more than it saves.
_FEW_COLUMNS = 128


class WorkingSet:
    """A growing set of columns, with the penalized least-squares problem on them."""

    def __init__(self, problem: Problem, needed: Indices) -> None:
        self.problem = problem
        self.outside = problem.movable.copy()
        self._noise = ROUND_OFF * problem.gradient_units
        n, p = problem.design.shape
        everything = p <= _FEW_COLUMNS or (p <= n <= 4 * _FEW_COLUMNS)
        chosen = (problem.origin != 0) | (self.outside & everything)
        chosen[needed] = True
        self.columns = self._with_groups(np.flatnonzero(chosen))
        self.block = problem.design.take(self.columns)
        self._update()

    def __len__(self) -> int:
        return len(self.columns)

    def add(self, columns: Indices) -> None:
        """Append columns, with the rest of their groups."""
        if len(columns):
            columns = self._with_groups(columns)
            self.columns = np.concatenate([self.columns, columns])
            self.block = self.block.joined(self.problem.design.take(columns))
            self._update()

    def pad(self, coefs: Floats) -> Floats:
        """Return coefficients from before the set last grew, with zeros for the newcomers."""
        padded = np.zeros((len(coefs), len(self)))
        padded[:, : coefs.shape[1]] = coefs
        return padded

    def anticipate(self, now: Floats, lam: float, then: Floats, floor: float) -> float:
        """Add the columns that should enter by lambda = `floor`, and return a floor within reach.

        `now` is the gradient at `lam`, and `then` a forecast of it at `floor`. When too many
        columns would enter, the earliest are added and the floor is raised.
        """
        # Forecasts miss, so aim a little further than the floor.
        beyond = max(floor - 0.15 * (lam - floor), 0.0)
        columns, late = self._pulled(pull(self.problem, then), beyond)
        if len(columns) > self._quota:
            early = excess(
                self.problem.shrinkage(lam, columns), pull(self.problem, now[columns], columns)
            )
            entry = np.minimum(early, 0.0) / (np.minimum(early, 0.0) - late)
            first = np.lexsort((-late, entry))[: self._quota]
            columns, reach = columns[first], entry[first[-1]]
            floor = max(floor, min(lam - reach * (lam - floor), 0.8 * lam))
        self.add(columns)
        return floor

    def verify(self, gradients: Floats, lams: Floats) -> int:
        """Return how many leading points are optimal on all columns, and add those they lack."""
        problem = self.problem
        peak = np.maximum(
            pull(problem, gradients.max(axis=0)), pull(problem, gradients.min(axis=0))
        )
        suspects, _ = self._pulled(peak, lams.min())
        pulls = pull(problem, gradients[:, suspects], suspects) - self._noise[suspects]
        over = excess(problem.shrinkage(lams[:, None], suspects), pulls)
        failed = (over > 0).any(axis=1)
        if not failed.any():
            return len(lams)
        first = int(failed.argmax())
        # Columns that the first failure needs come before those that only later points need.
        worst = (over / problem.gradient_units[suspects]).max(axis=0)
        ranked = np.lexsort((-worst, over[first] <= 0))[: min(self._quota, (worst > 0).sum())]
        self.add(suspects[ranked])
        return first

    @property
    def _quota(self) -> int:
        """The most columns to add at once."""
        return max(100, len(self) if self.problem.design.sparse else len(self) // 4)

    def _pulled(self, pulls: Floats, lam: float) -> tuple[Indices, Floats]:
        """Return the outside columns that these pulls would move at `lam`, and by what excess."""
        over = excess(self.problem.shrinkage(lam), pulls - self._noise)
        columns = np.flatnonzero((over > 0) & self.outside)
        return columns, over[columns]

    def _with_groups(self, columns: Indices) -> Indices:
        """Return the columns and the movable rest of their groups, each group together."""
        groups = self.problem.shrinkage(1.0).groups if self._grouped else None
        if groups is None:
            return columns
        mates = np.isin(groups, groups[columns]) & (groups >= 0) & self.outside
        columns = np.union1d(columns, np.flatnonzero(mates))
        return columns[np.argsort(groups[columns], kind="stable")]

    @property
    def _grouped(self) -> bool:
        return any(placed.shrinkage.groups is not None for placed in self.problem.penalties)

    def _update(self) -> None:
        problem, columns = self.problem, self.columns
        self.outside[columns] = False
        self.complete = not self.outside.any()
        self.squares = LeastSquares(
            self.block,
            problem.weights,
            problem.y[None],
            problem.penalty.shrinkage.take(columns),
            problem.fixed.shrinkage.take(columns),
            problem.lower[columns],
            problem.upper[columns],
        )
