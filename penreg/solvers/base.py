"""What a solver is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from penreg.arrays import Floats
from penreg.errors import InfeasibleError
from penreg.problem import Problem
from penreg.solution import Solution


class Solver(ABC):
    """A method for one problem. It returns certified points, or raises."""

    #: Whether several problems can be solved side by side in threads, and not just in processes.
    threads: ClassVar[bool] = True
    #: What `Model.explain` calls it.
    title: ClassVar[str] = "the native solver"

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @classmethod
    @abstractmethod
    def refusal(cls, problem: Problem) -> str | None:
        """Return why the method can't take the problem, or None if it can."""

    def plan(self) -> tuple[str, str]:
        """Return how `fit.solver` will start, and a few words on the method."""
        return "native", self.title

    @abstractmethod
    def top(self) -> float:
        """Return the least lambda beyond which the solution stays the same, or infinity."""

    @abstractmethod
    def penalized(self, lams: Floats) -> Solution:
        """Solve the penalized form at each of a falling sequence of lambdas."""

    @abstractmethod
    def constrained(self, budgets: Floats) -> Solution:
        """Solve the constrained form at each of a rising sequence of budgets."""

    def count_tightest(self, budgets: Floats) -> int:
        """Return how many budgets leave no room at all; refuse any that the bounds exceed."""
        least = float(self.problem.penalty.shrinkage.value(self.problem.origin))
        require_affordable(budgets[0], least * (1 - 1e-12))
        return int(np.searchsorted(budgets, least * (1 + 1e-12), side="right"))


def require_affordable(budget: float, least: float) -> None:
    """Refuse a budget below the least penalty that the constraints allow."""
    if budget < least:
        raise InfeasibleError(
            f"The budget {budget:g} is infeasible: the penalty can't be less than {least:g} here. "
            "Raise the budget, or loosen the constraints."
        )
