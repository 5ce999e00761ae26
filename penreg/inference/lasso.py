"""Tell whether a model is a lasso with given weights, which the theory of intervals needs."""

from __future__ import annotations

from collections.abc import Callable

from penreg.arrays import Floats
from penreg.data.dataset import Dataset
from penreg.problem import Problem, Specification
from penreg.terms.context import Pilot

#: Makes a tool's own error from a reason.
Refusal = Callable[[str], Exception]


def lasso_problem(model: Specification, data: Dataset, refusal: Refusal) -> Problem:
    """Place the model on the data, and refuse it unless it is such a lasso."""
    if model.penalty is None:
        raise refusal("this model has no penalty to select with")
    if model.constraints:
        raise refusal("constraints change the conditions under which a column is selected")
    problem = Problem.build(model, data, _NoPilot(refusal))
    for term, placed in ((model.penalty, problem.penalty), (model.fixed, problem.fixed)):
        powers = placed.shrinkage.powers
        other_powers = any(weights.any() for q, weights in powers.items() if q != 1)
        coupled = placed.couplings or placed.shrinkage.groups is not None
        if coupled or other_powers or placed.concave:
            raise refusal(f"{term!r} selects by other conditions than a weighted L1 norm does")
    return problem


class _NoPilot(Pilot):
    """Refuses any term that would learn from y."""

    def __init__(self, refusal: Refusal) -> None:
        self._refusal = refusal

    @property
    def coef(self) -> Floats:
        raise self._refusal("this penalty learns its weights from y, which the theory leaves out")

    @property
    def residual_scale(self) -> float:
        return float(self.coef[0])  # Which refuses.

    y_scale = residual_scale
