"""What the path driver asks of the methods that solve on a working set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from penreg.arrays import Floats
from penreg.data.block import Block
from penreg.problem import Problem
from penreg.terms.shrinkage import Shrinkage

#: The most unknowns for which sparse data are worth a dense factorization.
LARGEST_DENSE_SYSTEM = 2000


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """Minimize Σ_i w_i (y_i - z_i'b)² / 2 + fixed(b) + lam penalty(b), for lower <= b <= upper.

    `responses` has one y for all points, or one for each.
    """

    block: Block
    weights: Floats
    responses: Floats
    penalty: Shrinkage
    fixed: Shrinkage
    lower: Floats
    upper: Floats


class Leg(NamedTuple):
    """A stretch of a path: lambdas or budgets, to be solved no further than lambda = `floor`.

    Below `tiny`, lambda is as good as zero. Iterative engines aim for a gap of `accuracy`.
    """

    targets: Floats
    by_budget: bool
    floor: float
    tiny: float
    accuracy: float


class Points(NamedTuple):
    """Coefficients on the working set, one row for each lambda.

    The first `reached` rows meet their targets. If none does, the one row is at the leg's floor.
    Starts may come with `gradients`, Z'W(y - Z b).
    """

    coefs: Floats
    lams: Floats
    reached: int = 0
    gradients: Floats | None = None


class Engine(ABC):
    """A method for penalized least squares. Between calls, columns are only ever appended."""

    name: str
    #: Whether it works on the Gram matrix, so that gradients can stand in for the responses.
    keeps_gram = False
    #: Whether it stays quick with a further column for each row.
    takes_shifts = False

    @classmethod
    @abstractmethod
    def suits(cls, problem: Problem) -> bool:
        """Tell whether the method can take the problem's penalties, and is worth trying on it."""

    def longest_leg(self, columns: int) -> int:
        """Return the most points to solve in one call."""
        return 1000

    @abstractmethod
    def trace(self, squares: LeastSquares, starts: Points, leg: Leg) -> Points:
        """Solve along a leg, from one start for each response."""


class OutgrownError(Exception):
    """The engine has reached a part of the path that the next one does better."""
