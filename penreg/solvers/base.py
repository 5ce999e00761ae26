"""What a solver is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal, Protocol, Self

from penreg.arrays import Floats
from penreg.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from penreg.problem import Problem
from penreg.results.choice import SolverChoice
from penreg.solution import Solution

#: What is given: lambda, a limit on the penalty, or a limit on the loss plus any fixed penalty.
Form = Literal["lam", "budget", "max_loss"]
#: A usual path's last lambda over its first, as in glmnet.
WIDE_RATIO, TALL_RATIO = 1e-2, 1e-4
USUAL_POINTS = 100


class UnaffordableError(InfeasibleError):
    """A budget is below `least`, the least penalty that the constraints allow."""

    least: float


class InexpressibleError(ConvergenceError):
    """A back end lacks the model's cones, which says nothing of why the other methods failed."""


class RunawayError(UnboundedError):
    """A path's fit runs off to infinity at `lam`, though those at larger lambdas are finite."""

    lam: float


class Solver(ABC):
    """Solves one problem in each form. It returns certified points, or raises."""

    #: Whether several problems can be solved side by side in threads, and not just in processes.
    threads = True

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def plan(self) -> tuple[str, str]:
        """Return how `fit.solver` will start, and a few words on the method."""

    @abstractmethod
    def lam_max(self) -> float:
        """Return the least lambda beyond which the solution stays the same, or infinity."""

    @abstractmethod
    def penalized(self, lams: Floats) -> Solution:
        """Solve the penalized form at each of a falling sequence of lambdas."""

    @abstractmethod
    def constrained(self, budgets: Floats) -> Solution:
        """Solve the constrained form at each of a rising sequence of budgets."""

    def loss_constrained(self, limits: Floats) -> Solution:
        """Minimize the penalty within each of a falling sequence of limits on the loss.

        A limit that no fit meets gets the fit of least loss, with lambda 0.
        """
        raise UnsupportedError(
            f"max_loss needs a convex penalty, and {self.problem.spec.penalty!r} is not: its fits "
            "are local, and their loss jumps along the path. Give lam, or take a point of path."
        )

    def resume(self, earlier: Solver, lam: float) -> None:  # noqa: B027
        """Prepare to solve at `lam` alone, from the last fit under other L1 weights."""

    def solve(self, targets: Floats, form: Form) -> Solution:
        """Solve in one form, at targets that run from the null fit to the unpenalized one."""
        if form == "max_loss":
            return self.loss_constrained(targets)
        return self.constrained(targets) if form == "budget" else self.penalized(targets)


class Routed(Protocol):
    """A problem with its solver, as `Route` gives it. Solvers that hand on a problem get one."""

    problem: Problem

    def __init__(self, problem: Problem) -> None: ...

    @property
    def threads(self) -> bool: ...

    def explain(self) -> SolverChoice: ...

    def lam_max(self) -> float: ...

    def resume(self, earlier: Self, lam: float) -> None: ...

    def solve(self, targets: Floats, form: Form = "lam") -> Solution: ...


def is_wide(problem: Problem) -> bool:
    """Tell whether the columns that vary outnumber the rows."""
    return problem.design.shape[0] < int((problem.design.norms > 0).sum())


def require_affordable(budget: float, least: float) -> None:
    """Refuse a budget below the least penalty that the constraints allow."""
    if budget < least:
        error = UnaffordableError(
            f"The budget {budget:g} is infeasible: the penalty can't be less than {least:g} here. "
            "Raise the budget, or loosen the constraints."
        )
        error.least = least
        raise error
