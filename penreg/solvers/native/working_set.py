"""The columns that an engine solves on, and the check that no other column is needed."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.problem import Problem
from penreg.solvers.native.engine import LeastSquares
from penreg.solvers.optimality import ROUND_OFF, excess, pull

# With no more columns than this, screening costs more than it saves.
_FEW_COLUMNS = 128
# Forecasts miss, so they look this share of a leg beyond its end.
_MARGIN = 0.08


class WorkingSet:
    """A growing set of columns, with the penalized least-squares problem on them.

    `strained` marks the columns that have been seen pulled harder than their kink can hold.
    """

    def __init__(self, problem: Problem, needed: Indices) -> None:
        self.problem = problem
        self._responses = problem.y[None]
        self.outside = problem.movable.copy()
        self.strained = np.zeros(len(self.outside), dtype=bool)
        self._noise = ROUND_OFF * problem.gradient_units
        n, p = problem.design.shape
        everything = p <= _FEW_COLUMNS or (p <= n <= 4 * _FEW_COLUMNS)
        total = problem.shrinkage(1.0)
        self._groups = total.groups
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
            columns = self._with_groups(columns)
            self.columns = np.concatenate([self.columns, columns])
            self.block = self.block.joined(self.problem.design.take(columns), len(self.outside))
            self._update()

    def pad(self, coefs: Floats) -> Floats:
        """Return coefficients from before the set last grew, with zeros for the newcomers."""
        padded = np.zeros((len(coefs), len(self)))
        padded[:, : coefs.shape[1]] = coefs
        return padded

    def anticipate(self, gradient: Floats, slope: Floats | None, lam: float, floor: float) -> float:
        """Add the columns that should enter by lambda = `floor`, and return a floor within reach.

        The gradient is that at `lam`, and grows by `slope` for each unit that lambda falls. When
        too many columns would enter, the earliest are added and the floor is raised.
        """
        problem, fall = self.problem, max(lam - floor, 0.0)
        forecast = gradient if slope is None else gradient + slope * fall
        late = self._excess(pull(problem, forecast), max(floor - _MARGIN * fall, 0.0))
        columns = np.flatnonzero((late > 0) & self.outside)
        if len(columns) > self._quota:
            pulls, late = pull(problem, gradient[columns], columns), late[columns]
            early = np.minimum(excess(problem.shrinkage(lam, columns), pulls), -1e-6 * late)
            entry = early / (early - late)
            first = np.argpartition(entry, self._quota - 1)[: self._quota]
            columns = columns[first]
            if slope is not None:  # Without it the forecast is far too gloomy.
                floor = max(floor, min(lam - entry[first[-1]] * (1 + _MARGIN) * fall, 0.8 * lam))
        self.add(columns)
        return floor

    def verify(self, gradients: Floats, lams: Floats) -> int:
        """Return how many leading points are optimal on all columns, and add those they lack."""
        problem = self.problem
        peak = pull(problem, gradients.max(axis=0))
        np.maximum(peak, pull(problem, gradients.min(axis=0)), out=peak)
        suspects = np.flatnonzero(self._excess(peak, lams.min()) > 0)
        pulls = pull(problem, gradients[:, suspects], suspects) - self._noise[suspects]
        over = excess(problem.shrinkage(lams[:, None], suspects), pulls)
        self.strained[suspects[(over > 0).any(axis=0)]] = True
        over *= self.outside[suspects]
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
        return max(100, 2 * len(self) if self.problem.design.sparse else len(self) // 2)

    def _excess(self, pulls: Floats, lam: float) -> Floats:
        """Return by how much each column's pull is more than can hold it at zero."""
        pulls -= self._noise
        return excess(self.problem.shrinkage(lam), pulls)

    def _with_groups(self, columns: Indices) -> Indices:
        """Return the columns and the movable rest of their groups, each group together."""
        groups = self._groups
        if groups is None:
            return columns
        mates = np.isin(groups, groups[columns]) & (groups >= 0) & self.outside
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
