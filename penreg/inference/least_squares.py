"""Least squares on the columns that a penalty selected, and the noise level around a fit."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.dataset import Dataset
from penreg.data.folds import split_rows
from penreg.errors import InputError
from penreg.fitting.cv import cross_validate
from penreg.fitting.folds import RowFolds
from penreg.fitting.grid import Grid, Target
from penreg.fitting.tracer import Tracer
from penreg.problem import Problem, Specification
from penreg.results.fit import Fit
from penreg.terms.losses import Squared
from penreg.terms.penalties import L1

_FOLDS = 10
_ENOUGH_FREEDOM = 30  # With so many degrees of freedom, sigma is known to about 13%.
# Directions with less than this share of the largest variance are taken for exact collinearity.
_COLLINEAR = 1e-13
_IN_SPAN = 1e-10  # A coefficient with less than this share in those directions is determined.


@dataclass(frozen=True, eq=False)
class Refit:
    """Weighted least squares on some standardized columns.

    Row i has variance sigma² / w_i, with the weights scaled to a mean of 1.

    Attributes
    ----------
    coef, covariance
        The estimate, and its covariance over sigma².
    identified
        The coefficients that collinearity leaves determined.
    residuals, freedom
        √w_i r_i for each row, and their degrees of freedom.
    """

    coef: Floats
    covariance: Floats
    identified: Mask
    residuals: Floats
    freedom: int

    @classmethod
    def of(cls, problem: Problem, columns: Indices) -> Refit:
        """Regress the problem's response on `columns`."""
        n, block = len(problem.y), problem.design.take(columns)
        weights = n * problem.weights
        root, identified = inverse_root(block.gram(weights))
        inverse, rank = root.T @ root, len(root)
        coef, residuals = np.zeros(len(columns)), problem.y
        for _ in range(2):  # A second pass recovers the digits that the normal equations lose.
            coef += inverse @ block.correlate((weights * residuals)[None])[0]
            residuals = problem.y - block.predict(coef[None])[0]
        freedom = n - rank - problem.spec.intercept
        return cls(coef, inverse, identified, np.sqrt(weights) * residuals, freedom)

    @property
    def sigma(self) -> float:
        """√(RSS / degrees of freedom)."""
        return math.sqrt(self.residuals @ self.residuals / self.freedom)


def inverse_root(gram: Floats) -> tuple[Floats, Mask]:
    """Return R of full row rank with R'R a generalized inverse, and the coefficients determined."""
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    variances, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = variances > _COLLINEAR * variances.max(initial=0.0)
    root = (axes[:, kept] / np.sqrt(variances[kept])).T / lengths
    share_in_null_space = (axes[:, ~kept] ** 2).sum(axis=1)
    return root, share_in_null_space < _IN_SPAN


def free_columns(problem: Problem) -> Mask:
    """Return the columns that no L1 term can hold at zero."""
    return problem.movable & (problem.shrinkage(1.0).weights(1) == 0)


def tuned_fit(spec: Specification, data: Dataset, most: int, seed: int) -> Fit:
    """Return the fit of least cross-validated error, among those of at most `most` columns."""
    splits = split_rows(min(_FOLDS, data.count), data.weights, y=data.y, seed=seed)
    cv = cross_validate(spec, RowFolds(data, splits), Grid(), None, None, 0.0)
    sizes = np.array([np.count_nonzero(fit.coef) for fit in cv.path])
    return cv.path[int(np.argmin(np.where(sizes <= most, cv.mean, np.inf)))]


def estimate_sigma(data: Dataset, intercept: bool, seed: int) -> tuple[float, str]:
    """Return √(RSS / (n - df)) of a fit to all the columns, and the name of that fit.

    It is least squares if that leaves half of the rows, or 30, as degrees of freedom. Otherwise it
    is the cross-validated lasso, whose df is its number of non-zeros.
    """
    spec = Specification(Squared(), L1(), intercept=intercept)
    n, p = data.count, data.X.shape[1]
    if n < 3:
        raise InputError(f"{n} rows are too few to estimate sigma. Give sigma.")
    if n - p >= min(n / 2, _ENOUGH_FREEDOM):
        fit = Tracer(spec, data).fit(Target("lam", 0.0))
        source = "least squares on all columns"
    else:
        fit = tuned_fit(spec, data, n // 2, seed)
        source = "the cross-validated lasso"
    rss = 2 * n * fit.loss
    freedom = n - np.count_nonzero(fit.coef) - intercept
    return math.sqrt(rss / freedom), source
