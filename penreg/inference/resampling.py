"""The ways to draw a new data set. All of them keep the one X."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from penreg.arrays import Floats
from penreg.data.dataset import Dataset
from penreg.inference.least_squares import Refit, free_columns
from penreg.problem import Problem
from penreg.results.fit import Fit

_MOST_FITTED = 0.75  # Coefficients for each row. With more, the residuals hardly show the noise.


@dataclass(frozen=True, eq=False)
class Pairs:
    """Draw rows with replacement: each row's weight is multiplied by the times it was drawn."""

    data: Dataset

    def draw(self, rng: np.random.Generator) -> Dataset:
        """Return one resample."""
        rows = np.flatnonzero(self.data.weights)
        drawn = rows[rng.integers(len(rows), size=len(rows))]
        counts = np.bincount(drawn, minlength=len(self.data.weights))
        return replace(self.data, weights=self.data.weights * counts, finite=True)


@dataclass(frozen=True, eq=False)
class Residuals:
    """Draw y* = X centre + e*, where the centre has exact zeros wherever the fit is small.

    The lasso's error depends on which true coefficients are zero. Its own estimate gets that wrong
    with a probability that never vanishes, and so does a bootstrap around it. Chatterjee and Lahiri
    (2011) cure this with a threshold that falls more slowly than 1 / √n. Here the selected columns
    are refitted by least squares, thresholded at sigma / n^(1/3) on the standardized scale, and
    refitted again (van de Geer, Bühlmann and Zhou 2011), so that resamples are shrunk only once.

    e* is drawn from the residuals or, if `wild`, is each row's own with a random sign.
    """

    data: Dataset  # Its y is the centre's prediction.
    errors: Floats
    spreads: Floats  # Each row's standard deviation over sigma, which is 1 / √weight.
    wild: bool

    @classmethod
    def around(cls, fit: Fit, problem: Problem, data: Dataset, wild: bool) -> Residuals:
        """Threshold a fit, and take the residuals of what is left."""
        design, n, free = problem.design, data.count, free_columns(problem)
        selected = np.flatnonzero(fit.coef)
        unshrunk = Refit.of(problem, selected)
        sizes = np.abs(unshrunk.coef) * design.norms[selected]
        columns = selected[(sizes > unshrunk.sigma / n ** (1 / 3)) | free[selected]]
        refit = Refit.of(problem, columns)
        spreads = 1 / np.sqrt(n * design.weights)
        mean = data.y.copy()
        mean[design.rows] -= spreads * refit.residuals
        errors = refit.residuals - (0.0 if wild else refit.residuals.mean())
        errors *= np.sqrt(n / refit.freedom)  # Residuals are smaller than errors.
        return cls(replace(data, y=mean, finite=True), errors, spreads, wild)

    def draw(self, rng: np.random.Generator) -> Dataset:
        """Return one resample."""
        n, y = len(self.errors), self.data.y.copy()
        if self.wild:
            errors = self.errors * (2 * rng.integers(2, size=n) - 1)
        else:
            errors = self.errors[rng.integers(n, size=n)]
        y[self.data.weights > 0] += self.spreads * errors
        return replace(self.data, y=y)


def why_not_residuals(fit: Fit, problem: Problem, by_budget: bool) -> str | None:
    """Say why resampling residuals is not known to be sound for this fit, if it is not."""
    shrinkage, n = problem.shrinkage(1.0), len(problem.y)
    if not problem.stated_loss.quadratic:
        return "the loss is not Squared"
    if by_budget or problem.spec.constraints:
        return "the fit has a budget or constraints"
    coupled = problem.coupled.any() or shrinkage.groups is not None
    if coupled or not problem.convex or set(shrinkage.powers) - {1, 2}:
        return "the penalty is not made of L1 and L2 terms"
    if np.count_nonzero(fit.coef) + problem.spec.intercept > _MOST_FITTED * n:
        return f"the fit has too many coefficients for its {n} residuals to show the noise"
    return None
