"""The Bayesian lasso: how fast lambda² mixes, and how fast a sweep of wide data is."""

from itertools import combinations_with_replacement
from time import perf_counter

import numpy as np
from sklearn.datasets import load_diabetes

import penreg as pr
from benchmarks.job import Figure, Probe


def timed(X: np.ndarray, y: np.ndarray, **options) -> tuple["pr.Posterior", float]:
    pr.bayesian_lasso(X, y, draws=2, burn=0)  # Loads the kernels.
    start = perf_counter()
    return pr.bayesian_lasso(X, y, **options), perf_counter() - start


def quadratic_diabetes() -> tuple[np.ndarray, np.ndarray]:
    """The ten columns and their products, less the square of sex, centred and of unit norm."""
    X, y = load_diabetes(return_X_y=True)
    pairs = [pair for pair in combinations_with_replacement(range(10), 2) if pair != (1, 1)]
    X = np.column_stack([X, *(X[:, i] * X[:, j] for i, j in pairs)])
    X -= X.mean(axis=0)
    return X / np.linalg.norm(X, axis=0), y


def mixing(quick: bool) -> list[Figure]:
    from arviz_stats.base import array_stats

    options = {"shrinkage": pr.GammaPrior(2, 0.1), "standardize": False}
    posterior, seconds = timed(*quadratic_diabetes(), draws=1000 if quick else 5000, **options)
    effective = float(array_stats.ess(posterior.shrinkage**2))
    return [Figure("Time for 2,000 effective draws of lambda²", 2000 * seconds / effective, 1, "s")]


def wide(quick: bool) -> list[Figure]:
    rng, draws = np.random.default_rng(0), 200 if quick else 1000
    X = rng.standard_normal((71, 4088))
    y = X[:, :10].sum(axis=1) + rng.standard_normal(71)
    seconds = timed(X, y, draws=draws, burn=0, chains=4)[1]
    return [Figure("Time for 1,000 sweeps", 1000 * seconds / (4 * draws), 1, "s")]


JOBS = [Probe("bayes/diabetes", mixing), Probe("bayes/wide", wide)]
