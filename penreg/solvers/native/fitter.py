"""From the model's loss to the least-squares problems that engines solve."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.problem import Problem
from penreg.solvers.native.engine import Engine, Leg, Points
from penreg.solvers.native.working_set import WorkingSet


class Fitted(NamedTuple):
    """Points of a path on the working set."""

    coefs: Floats
    intercepts: Floats
    lams: Floats

    def take(self, points: Indices | slice | int) -> Fitted:
        """Return some of the points."""
        return Fitted(self.coefs[points], self.intercepts[points], self.lams[points])

    @classmethod
    def of(cls, rows: Floats) -> Fitted:
        """Return the points that are given as rows of coefficients, intercept and lambda."""
        return cls(rows[:, :-2], rows[:, -2], rows[:, -1])

    @classmethod
    def join(cls, legs: list[Fitted]) -> Fitted:
        """Return the points of several legs, in turn."""
        return cls(*map(np.concatenate, zip(*legs, strict=True)))


class Fitter:
    """Squared loss, which an engine solves as it is: y and the columns are already centred."""

    #: The usual ratio of lambda at the end of a leg to lambda at its start.
    stride = 0.5

    def __init__(self, problem: Problem, engine: Engine) -> None:
        self.problem, self.engine, self.name = problem, engine, engine.name
        self._weights = (problem.loss.quadratic or 1.0) * problem.weights

    def longest_leg(self, working: WorkingSet) -> int:
        """Return the most points to solve in one call."""
        return self.engine.longest_leg(len(working))

    def idle_limit(self, active: int) -> float:
        """Return the size of working set from which it pays to start a smaller one afresh."""
        return 3 * active + 300

    def next_start(self, start: Fitted, fitted: Fitted, good: int) -> Fitted:
        """Return what to start from after a leg whose first `good` points hold on all columns."""
        return fitted.take(slice(max(good - 1, 0), max(good, 1)))  # Even a bad one is near.

    def fit(self, working: WorkingSet, start: Fitted, leg: Leg) -> tuple[Fitted, int]:
        """Return the points of a leg and how many met their targets."""
        squares = replace(working.squares, weights=self._weights)
        coefs, lams, reached = self.engine.trace(squares, Points(start.coefs, start.lams), leg)[:3]
        return Fitted(coefs, np.zeros(len(lams)), lams), reached
