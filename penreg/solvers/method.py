"""What the path driver asks of a method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.solvers.iterates import Iterates
from penreg.solvers.working_set import WorkingSet

if TYPE_CHECKING:
    from typing import Self

#: More than a usual path has, but a limit on the memory of one call.
MOST_POINTS = 1000
# A working set this many times the active one, plus so many, costs less than a fresh start.
_CHEAP_MULTIPLE, _CHEAP_COLUMNS = 3, 300


class Segment(NamedTuple):
    """Part of a path: lambdas or budgets, to be solved no further than lambda = `floor`.

    Below `tiny`, lambda is as good as zero. Iterative methods aim for a gap of `accuracy`.
    """

    targets: Floats
    by_budget: bool
    floor: float
    tiny: float
    accuracy: float

    def stops(self) -> tuple[Floats, int]:
        """Return the target lambdas down to `floor`, and how many; if none, `floor` itself."""
        lams = self.targets[self.targets >= self.floor]
        return lams if len(lams) else np.array([self.floor]), len(lams)

    def within(self, reach: float, last: float) -> Segment:
        """Return the segment with a stop on the way, if it starts below `reach` times `last`."""
        far = last > self.tiny and reach * last > max(self.targets[0], self.floor)
        return self._replace(floor=reach * last) if far else self


class OutgrownError(ConvergenceError):
    """The method has reached a part of the path that the next one does better."""


class Method(ABC):
    """A way to solve one problem on a working set of its columns.

    A subclass writes `solve`, for one lambda. One that can follow a path itself writes `trace`.
    """

    #: What `Model.explain` calls the family of methods.
    title: ClassVar[str]
    #: Whether several problems can be solved side by side in threads, and not just in processes.
    threads: ClassVar[bool] = True
    #: `fit.solver` is "solver (name)".
    solver, name = "native", ""
    #: Whether it meets a budget by itself. Otherwise the driver's caller searches for the lambda.
    takes_budgets = False
    #: Whether it can solve at one budget directly, which gives that search its first lambda.
    estimates_budgets = False
    #: Whether it follows a path down to lambda = 0, and so ends at the fit of least penalty.
    reaches_zero = False
    #: Whether it gains from a nearby start, so that a far lambda is best approached in steps.
    warm = True
    #: The usual ratio of lambda at the end of a segment to lambda at its start, and the least.
    stride, longest_stride = 0.5, 1e-4
    #: This many columns can always be added to its working set at once.
    quota = 100
    #: How many earlier points it uses for a start.
    memory = 1

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @classmethod
    @abstractmethod
    def refusal(cls, problem: Problem) -> str | None:
        """Return why the method can't take the problem, or None if it can."""

    @classmethod
    def variants(cls, problem: Problem) -> Iterator[Self]:
        """Yield the forms of the method that suit the problem, best first."""
        yield cls(problem)

    def solve(self, working: WorkingSet, lam: float, starts: Iterates) -> Iterates:
        """Return the minimizer at `lam`, given some nearby points with the nearest last."""
        raise ConvergenceError(f"{self.title} follows paths only")

    def trace(
        self, working: WorkingSet, starts: Iterates, segment: Segment
    ) -> tuple[Iterates, int]:
        """Return the points of a segment, and how many of them meet their targets.

        If none does, the one point is on the way to the first target.
        """
        lams, reached = segment.stops()
        found: list[Iterates] = []
        for lam in lams:
            found.append(self.solve(working, float(lam), starts))
            starts = self.next_starts(starts, found[-1], 1)
        return Iterates.join(self.problem, found, working.columns), reached

    def least_penalty(self, working: WorkingSet, eta: Floats | None) -> Iterates:
        """Return the feasible coefficients of least penalty, of those that give `eta` if any."""
        raise ConvergenceError(f"{self.title} can't minimize the penalty alone")

    def longest_segment(self, working: WorkingSet) -> int:
        """Return the most points to solve in one call."""
        return MOST_POINTS

    def next_starts(self, starts: Iterates, found: Iterates, good: int) -> Iterates:
        """Return what to start from after a segment whose first `good` points hold."""
        if self.memory == 1:  # Even a point that lacked a column is near.
            return found.take(slice(max(good - 1, 0), max(good, 1)))
        if good == 0:
            return starts
        trail = Iterates.join(self.problem, [starts, found.take(slice(good))], found.columns)
        return trail.take(slice(-self.memory, None))

    def idle_limit(self, active: int) -> float:
        """Return the size of working set from which it pays to start a smaller one afresh."""
        return _CHEAP_MULTIPLE * active + _CHEAP_COLUMNS

    def needed(self) -> Indices:
        """Return the columns that a smaller working set must keep, though they may be zero."""
        return np.empty(0, dtype=np.intp)

    def resume(self, earlier: Self) -> None:  # noqa: B027
        """Take over what a method has found on the same problem with other L1 weights."""

    def restart(self) -> None:  # noqa: B027
        """Forget whatever was computed from the working set's columns."""
