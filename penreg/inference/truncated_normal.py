"""Tests and intervals for the mean of a truncated normal, accurate however far out in a tail.

An observation is N(mu, 1), but is seen only because it fell in a window that ends `below` under it
and `above` over it. With z = observation - mu, its distribution function F has the odds

    F / (1 - F) = M(-z, below) / M(z, above),    M(z, w) = ∫_0^w exp(-z t - t² / 2) dt.

M is the window's mass on one side over the density at z, so the factor that underflows is gone.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import erfcx, expit, logit

# Ten Gauss-Legendre nodes integrate a nearly flat integrand to round-off.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_ROOT_2, _ROOT_HALF_PI = math.sqrt(2), math.sqrt(math.pi / 2)


def log_odds(z: float, below: float, above: float) -> float:
    """Return log(F / (1 - F)), which rises with z."""
    return _log_mass(-z, below) - _log_mass(z, above)


def p_value(observed: float, below: float, above: float) -> float:
    """Return 2 min(F, 1 - F) at mu = 0."""
    return float(2 * expit(-abs(log_odds(observed, below, above))))


def interval(observed: float, below: float, above: float, level: float) -> tuple[float, float]:
    """Return the least and the greatest mu that an equal-tailed test accepts."""
    odds = -float(logit((1 - level) / 2))
    return observed - _solve(odds, below, above), observed + _solve(odds, above, below)


def _solve(odds: float, below: float, above: float) -> float:
    """Return the z with these log odds. A window's edge at distance d puts it near 1 / d."""

    def excess(z: float) -> float:
        return log_odds(z, below, above) - odds

    low, high = -1.0, 1.0
    while excess(high) < 0:
        low, high = high, 4 * high
    while excess(low) > 0:
        low, high = 4 * low, low
    return float(brentq(excess, low, high, xtol=1e-13))


def _log_mass(z: float, width: float) -> float:
    """Return log M(z, width), by whichever form has no cancellation."""
    if width * (abs(z) + width) <= 1:  # The integrand is nearly flat.
        t = width * (_NODES + 1) / 2
        return math.log(width / 2 * (np.exp(-z * t - t * t / 2) @ _WEIGHTS))
    end = z + width
    fall = width * (z + width / 2)  # Of the log density, from z to the end.
    if z >= 0:  # A difference of Mills ratios.
        mills = erfcx(z / _ROOT_2) - math.exp(-fall) * erfcx(end / _ROOT_2)
        return math.log(_ROOT_HALF_PI * mills)
    if end <= 0:  # The mirror image, seen from the other end.
        return _log_mass(-end, width) - fall
    mass = math.erf(end / _ROOT_2) - math.erf(z / _ROOT_2)  # The window holds the mode.
    return z * z / 2 + math.log(_ROOT_HALF_PI * mass)
