"""A model on one data set, solved at budgets that are evenly spaced to the eye."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import UnboundedError
from penreg.fitting.grid import Grid, Target
from penreg.fitting.intake import read
from penreg.fitting.tracer import Tracer
from penreg.model import Model, require_model
from penreg.problem import Specification
from penreg.results.fit import Fit
from penreg.results.path import Path


class Sweep:
    """The fits that the teaching plots show."""

    def __init__(self, model: Model, X: Any, y: Any, weights: Any, offset: Any) -> None:
        require_model(model)
        self.model, self._data = model, read(model, X, y, weights, offset)
        self._tracer = Tracer(model, self._data)
        self.problem = self._tracer.problem

    @property
    def title(self) -> str:
        """The model's terms."""
        terms = self.model.loss, self.model.penalty
        return ", ".join(repr(term) for term in terms if term is not None)

    def fit(self, lam: Any = None, budget: Any = None, fraction: Any = None) -> Fit:
        """Solve at one target, as `Model.fit` does."""
        return self._tracer.fit(Target.checked(self.model, lam, budget, fraction))

    @cached_property
    def centre(self) -> Fit | None:
        """The fit with no budget and no constraint, or None where the loss has no minimum."""
        model = self.model
        # The penalty only chooses among equally good fits, unless it excludes a column.
        penalty = None if self.problem.penalty.excluded.any() else model.penalty
        free = Specification(
            model.loss, penalty, model.fixed, (), model.intercept, model.standardize
        )
        try:
            return Tracer(free, self._data).path(Grid(lams=np.zeros(1)))[0]
        except UnboundedError:
            return None

    def path(self, points: int, beyond: float = 0.0) -> Path:
        """Solve from the least budget to the one that no longer binds, and a share `beyond`.

        A penalty of degree d gets budgets in proportion to t^d, so its region grows steadily.
        """
        ends = self._tracer.path(Grid(points=2))
        tightest, loosest = ends[0], ends[-1]
        n, p = self.problem.design.shape
        if p < n and self.centre is not None:
            loosest = self.fit(lam=0)
        if not loosest.budget > tightest.budget:
            return self._tracer.path(Grid(budgets=np.array([loosest.budget])))

        whole, half = self.penalty(np.outer([1, 0.5], loosest.scaled_coef))
        degree = np.log2(whole / half) if whole > half > 0 else 1.0
        at_origin = self.penalty(np.zeros((1, p)))[0]
        from_origin = not self.model.constraints and at_origin == 0 <= tightest.budget
        least = 0.0 if from_origin else tightest.budget
        shares = np.linspace(0 if from_origin else 1 / points, 1 + beyond, points)
        return self._tracer.path(Grid(budgets=least + (loosest.budget - least) * shares**degree))

    def penalty(self, coefs: Floats) -> Floats:
        """Return P(b) for each row of standardized coefficients."""
        return self.problem.penalty.value(np.arange(coefs.shape[1]), coefs)
