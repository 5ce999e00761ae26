"""From any start to a stationary point, by coordinate descent or else by reweighted L1 fits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.cached import cached_property
from penreg.errors import UnboundedError
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.solvers.base import Routed, RunawayError
from penreg.solvers.nonconvex.majorize import is_separable, settle, tangent
from penreg.solvers.separation import SeparationError, require_minimum

if TYPE_CHECKING:
    from penreg.solvers.nonconvex.descent import Descent


class Downhill:
    """The local method for one problem. `route` solves the convex problems that it poses."""

    def __init__(self, problem: Problem, route: Callable[[Problem], Routed]) -> None:
        self.problem, self.route = problem, route
        self._last: Routed | None = None

    @cached_property
    def descent(self) -> Descent | None:
        """Coordinate descent, if it takes the problem."""
        if not is_separable(self.problem):
            return None
        from penreg.solvers.nonconvex.descent import Descent  # This loads Numba.

        return Descent(self.problem)

    @property
    def zeros_stay(self) -> bool:
        """Whether an infinite slope holds zeros, with no exact threshold to jump from them."""
        return bool(self.problem.penalty.power) and not (self.descent and self.descent.exact)

    def descend(self, start: Solution, lam: float) -> Solution:
        """Return the stationary point that a start leads to."""
        return next(self.follow(np.array([lam]), start))

    def follow(self, lams: Floats, start: Solution) -> Iterator[Solution]:
        """Yield a stationary point at each lambda, in pieces, each found from the one before."""
        pieces = self.descent.follow(lams, start) if self.descent else self._reweight(lams, start)
        # Only a penalty that levels off lets a likelihood's fit run off.
        may_level_off = any(part.term.shaped_by_lam for part in self.problem.penalty.concave)
        if may_level_off and self.problem.loss.defines("margins"):
            return self._finite(pieces, lams)
        return pieces

    def _reweight(self, lams: Floats, point: Solution) -> Iterator[Solution]:
        for lam in lams:
            anchor = self.problem.all_coefs(point, -1)
            point = settle(self.problem, partial(self._resumed, lam), anchor, float(lam), "lam")
            yield point

    def _resumed(self, lam: float, convex: Problem) -> Routed:
        """Route a weighted L1 problem so that it starts from the fit of the one before."""
        earlier, self._last = self._last, self.route(convex)
        if earlier:
            self._last.resume(earlier, lam)
        return self._last

    def _finite(self, pieces: Iterator[Solution], lams: Floats) -> Iterator[Solution]:
        """Yield the pieces, and raise at the first whose tangent's problem has no minimum."""
        problem, done = self.problem, 0
        try:
            for piece in pieces:
                convex = tangent(problem, problem.all_coefs(piece, -1), piece.lams[-1])
                require_minimum(convex, penalized=True, near=piece)
                done += len(piece)
                yield piece
        except UnboundedError as cause:
            raise _runaway(problem, float(lams[done]), cause) from None


def _runaway(problem: Problem, lam: float, cause: UnboundedError) -> RunawayError:
    direction = cause.direction if isinstance(cause, SeparationError) else "some coefficients"
    error = RunawayError(
        f"From lambda = {lam:.4g} down, the fit runs off to infinity, by perfect separation: "
        f"the likelihood rises for ever along {direction}, which {problem.spec.penalty!r} no "
        "longer shrinks. Use a larger lambda, or add a ridge part, such as fixed=0.001 * L2()."
    )
    error.lam = lam
    return error
