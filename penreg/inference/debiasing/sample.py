"""How much independent data there is, which depends on what the weights mean."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.data.dataset import Dataset
from penreg.data.survival import EVENT
from penreg.errors import InputError
from penreg.problem import Problem

# The fewest rows, or for a likelihood events, at which the normal approximation held in simulation.
_FEWEST_ROWS, _FEWEST_EVENTS = 20, 10


class Sample(NamedTuple):
    """The observations that the rows stand for.

    Attributes
    ----------
    size
        What the mean loss is a mean of: rows, trials or exposure.
    copies
        The number of independent observations in each row.
    events, name
        The observations that inform, and what they are called.
    """

    size: float
    copies: Floats
    events: float
    name: str

    @classmethod
    def of(cls, problem: Problem, data: Dataset) -> Sample:
        """Under a likelihood, whole weights on whole outcomes count copies of a row.

        Shares and rates have trials or exposure as weights, and each row is one observation.
        """
        y, weights, given = problem.y, problem.weights, data.weights[problem.rows]
        if not problem.loss.likelihood:
            return cls(data.count, np.ones(len(y)), data.count, "rows")
        size = float(given.sum())
        whole_weights = not (given % 1).any()
        if problem.loss.response == "survival":
            if not whole_weights:
                raise InputError(
                    "Under Cox, the debiased lasso takes only whole weights, as counts of rows. "
                    "Sampling weights would need another variance."
                )
            return cls(size, given, size * float(y[:, EVENT] @ weights), "events")
        mean = float(y @ weights)
        copies = given if whole_weights and not (y % 1).any() else np.ones(len(y))
        if problem.loss.response == "labels":
            return cls(size, copies, size * min(mean, 1 - mean), "rows of the rarer class")
        return cls(size, copies, min(size * mean, copies.sum()), "rows or counts")

    @property
    def observations(self) -> float:
        """The number of independent observations."""
        return float(self.copies.sum())

    def curvatures(self, problem: Problem, eta: Floats) -> Floats:
        """Return each row's information, which is its score's variance in the model."""
        return self.size * problem.weights * problem.loss.curvature(problem.y, eta)

    def squared_scores(self, problem: Problem, eta: Floats) -> Floats:
        """Return the sum over each row's observations of the log-likelihood's squared slope."""
        return (self.size * problem.dual(eta)) ** 2 / self.copies

    def require_enough(self, *, likelihood: bool) -> None:
        """Refuse data that are too few for a normal approximation."""
        fewest = _FEWEST_EVENTS if likelihood else _FEWEST_ROWS
        if self.events < fewest:
            hint = " Weights count as numbers of rows here." if likelihood else ""
            raise insufficient_data(
                f"it needs {fewest} {self.name}, and has {self.events:.3g}.{hint}"
            )


def insufficient_data(reason: str) -> InputError:
    """Return the error for data on which the intervals would not hold their level."""
    return InputError(
        f"The data are too thin for the debiased lasso: {reason} To rank the features, use "
        "stability_selection."
    )
