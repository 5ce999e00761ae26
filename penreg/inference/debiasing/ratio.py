"""Limits and p-values from the likelihood ratio along one line for each coefficient.

A rare or skewed feature's log-likelihood is far from quadratic, and Wald's test then finds effects
that are not there.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

import numpy as np
from scipy.special import ndtr, ndtri

from penreg.arrays import Floats
from penreg.inference.table import undetermined_table
from penreg.problem import Problem

_ACCURACY = 1e-6  # Of a limit's distance from the estimate, as a share.
# Over a smaller move of eta the loss is quadratic, and a difference of losses is mostly round-off.
_SMALL_MOVE = 1e-4
_WIDEST = 30.0  # No limit is further than exp(this) times Wald's, or nearer than its inverse.
_SECANT_STEPS = 10  # Twice what most limits take. Bisection finishes the rest.


def ratio_table(
    problem: Problem,
    size: float,
    eta: Floats,
    lines: Floats,
    estimates: Floats,
    errors: Floats,
    dispersions: Floats,
    level: float,
) -> Floats:
    """Return the table of tests, whose limits are where the deviance is a normal quantile squared.

    Each row of `lines` is a move of eta with unit information, which changes its coefficient by
    its entry of `errors`. The deviance is divided by `dispersions`, as in quasi-likelihood.
    """
    if not len(lines):
        return undetermined_table(0)
    loss, slopes = problem.mean_loss(eta), lines @ problem.dual(eta)
    quantile, widening = ndtri((1 + level) / 2), np.sqrt(dispersions)
    largest_moves = np.abs(lines).max(axis=1)

    def deviance(multiples: Floats) -> Floats:
        """Return twice the log-likelihood lost beyond the linear term, at so many errors away."""
        steps = multiples * widening
        with np.errstate(all="ignore"):
            lost = problem.mean_loss(eta + steps[:, None] * lines) - loss + steps * slopes
            found = np.where(np.isfinite(lost), 2 * size * lost / dispersions, np.inf)
        quadratic = np.abs(steps) * largest_moves < _SMALL_MOVE
        return np.where(quadratic, multiples**2, np.maximum(found, 0.0))

    def limit(side: float) -> Floats:
        """Return how many standard errors away each limit is, on one side."""

        def excess(logs: Floats) -> Floats:
            return np.log(deviance(side * quantile * np.exp(logs)) / quantile**2)

        return side * quantile * np.exp(_roots(excess, len(lines)))

    errors = errors * widening
    lower = estimates + limit(-1.0) * errors
    upper = estimates + limit(1.0) * errors
    p_values = 2 * ndtr(-np.sqrt(deviance(-estimates / errors)))
    return np.array([estimates, errors, lower, upper, p_values])


def _roots(excess: Callable[[Floats], Floats], size: int) -> Floats:
    """Return the zeros of some functions with slopes of at least 1, which may overflow.

    A convex deviance has such a slope on log scales, so its zero is between any u and u - f(u).
    """
    lower, upper, here = np.full(size, -_WIDEST), np.full(size, _WIDEST), np.zeros(size)
    with np.errstate(all="ignore"):
        value, slope = excess(here), np.full(size, 2.0)  # A parabola's.
        for step in count():
            lower = np.maximum(lower, here - np.maximum(value, 0.0))
            upper = np.minimum(upper, here - np.minimum(value, 0.0))
            middle, secant = (lower + upper) / 2, here - value / slope
            if (upper - lower <= _ACCURACY).all():
                break
            trusted = (lower < secant) & (secant < upper) & (step < _SECANT_STEPS)
            before, value_before = here, value
            here = np.where(trusted, secant, middle)
            value = excess(here)
            slope = (value - value_before) / (here - before)
    return middle
