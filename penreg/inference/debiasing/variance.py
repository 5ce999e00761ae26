"""Estimates of each row's variance that do not trust the model's."""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.inference.least_squares import Refit
from penreg.problem import Problem

# A row of leverage 1 has no residual to tell its variance by. This keeps its estimate finite.
_MOST_LEVERAGE = 0.9
_COLUMNS_AT_ONCE = 64  # Each takes a dense vector of n entries.


def robust_weights(squares: Floats, model: Floats, leverages: Floats | float = 0.0) -> Floats:
    """Return two estimates of the variance of each row's score, given its square and the `model`'s.

    The first is quasi-likelihood's: the model's variance times one dispersion. The second is the
    sandwich's, score² / (1 - leverage)², known as HC3 (MacKinnon and White 1985). That allows for
    unequal variances, but is noisy where a few rows count, so callers take the larger result.
    """
    left = 1 - np.minimum(leverages, _MOST_LEVERAGE)
    quasi = model * squares.sum() / (model * left).sum()
    return np.array([quasi, squares / left**2])


def least_squares_variances(problem: Problem, refit: Refit, columns: Indices) -> Floats:
    """Return for each coefficient the larger of the usual variance and the HC2 sandwich."""
    block, weights = problem.design.take(columns), len(problem.y) * problem.weights
    leverages, covariance = problem.spec.intercept * problem.weights, refit.covariance
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        some = slice(start, start + _COLUMNS_AT_ONCE)
        leverages += weights * (block.predict(covariance[some]) * block.take(some).dense()).sum(0)
    meat = block.gram(weights * refit.residuals**2 / (1 - np.minimum(leverages, _MOST_LEVERAGE)))
    sandwich = (covariance @ meat * covariance).sum(axis=1)  # The diagonal of C meat C.
    usual = refit.sigma**2 * covariance.diagonal()
    return np.maximum(usual, sandwich)
