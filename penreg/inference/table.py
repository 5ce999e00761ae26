"""A table of tests, with a column for each coefficient, and the five rows named below."""

import numpy as np
from scipy.special import stdtr, stdtrit

from penreg.arrays import Floats

ESTIMATE, STANDARD_ERROR, LOWER, UPPER, P_VALUE = range(5)


def undetermined_table(count: int) -> Floats:
    """Return the table of coefficients that the data say nothing about."""
    column = [np.nan, np.inf, -np.inf, np.inf, 1.0]
    return np.transpose([column]).repeat(count, axis=1)


def wald_table(estimates: Floats, errors: Floats, level: float, freedom: float) -> Floats:
    """Return estimate ± t × standard error, and the two-sided p-value, from Student's t."""
    margins = errors * stdtrit(freedom, (1 + level) / 2)
    p_values = 2 * stdtr(freedom, -np.abs(estimates / errors))
    return np.array([estimates, errors, estimates - margins, estimates + margins, p_values])
