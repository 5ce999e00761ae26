"""Budgets, by a search along the convex, piecewise-linear curve of least loss against penalty."""

from __future__ import annotations

from bisect import bisect_right, insort
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from penreg.problem import Problem
from penreg.solvers.native.quantile.points import Points

if TYPE_CHECKING:
    from penreg.solvers.native.quantile.simplex import Simplex

# Penalties that differ by less than this share are those of one vertex.
_SAME = 1e-10
# A budget this little short of a vertex was meant for it, and gets its least multiplier.
_ROUNDED = 1e-8
_PENALTY = attrgetter("penalty")


class Vertex(NamedTuple):
    """A point that is optimal at `lam`. Its `loss` includes the fixed penalty."""

    lam: float
    penalty: float
    loss: float
    point: Points


class Frontier:
    """The vertices found so far, in order of their penalty."""

    def __init__(self, problem: Problem, simplex: Simplex) -> None:
        self._problem, self._simplex = problem, simplex
        self._vertices = [self._measure(simplex.ceiling, simplex.summit)]

    def meet(self, budget: float) -> tuple[float, Points]:
        """Return the least multiplier of a budget, and the best point within it.

        The slope of the chord between two vertices is a lambda whose optimum lies between them,
        unless they are neighbours. Then every mixture of them is optimal at that lambda.
        """
        vertices, limit, ratio = self._vertices, budget * (1 + _SAME), 0.9
        while vertices[-1].penalty <= limit:
            lowest = min(reversed(vertices), key=attrgetter("lam"))
            if lowest.lam == 0:
                return 0.0, lowest.point
            lam, ratio = lowest.lam * ratio, ratio**2
            insort(vertices, self._solve(lam if lam > self._simplex.floor else 0.0), key=_PENALTY)
        while True:
            place = bisect_right(vertices, limit, key=_PENALTY)
            left, right = vertices[place - 1 : place + 1]
            chord = (left.loss - right.loss) / (right.penalty - left.penalty)
            found = self._solve(min(max(chord, right.lam), left.lam))
            if not left.penalty * (1 + _SAME) < found.penalty < right.penalty * (1 - _SAME):
                break
            vertices.insert(place, found)

        if budget <= left.penalty * (1 + _SAME):
            return found.lam, left.point._replace(thetas=found.point.thetas)
        share = (budget - left.penalty) / (right.penalty - left.penalty)
        ends, mix = Points.join([left.point, right.point]), np.array([[1 - share, share]])
        lam, dual = found.lam, found.point
        if right.penalty <= budget * (1 + _ROUNDED):
            lam, dual = self.meet(right.penalty)
        return lam, Points(ends.columns, mix @ ends.coefs, mix @ ends.intercepts, dual.thetas)

    def _solve(self, lam: float) -> Vertex:
        return self._measure(lam, self._simplex.solve(np.array([lam])))

    def _measure(self, lam: float, point: Points) -> Vertex:
        penalty, loss = point.measure(self._problem)
        return Vertex(lam, penalty[0], loss[0], point)
