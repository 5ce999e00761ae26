"""Lambda on the scales of other packages and of textbooks."""

from __future__ import annotations

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_count, as_grid, as_vector
from penreg.errors import InputError

_SCALES = "penreg", "glmnet", "sklearn", "rss", "rss/n"
_RIDGE = {"lasso": False, "l1": False, "ridge": True, "l2": True}


def convert_lambda(
    lam: Any,
    source: str,
    target: str = "penreg",
    *,
    penalty: str = "lasso",
    n: int | None = None,
    y: Any = None,
    weights: Any = None,
    intercept: bool = True,
) -> float | Floats:
    """Return the lambda that gives the same least-squares fit on another scale.

    ::

                    lasso                      ridge
        "penreg"    RSS / 2n + lam Σ |b|       RSS / 2n + lam Σ b²
        "glmnet"    RSS / 2n + lam Σ |b|       RSS / 2n + lam Σ b² / (2 sd(y))
        "sklearn"   RSS / 2n + lam Σ |b|       RSS + lam Σ b²
        "rss"       RSS + lam Σ |b|            RSS + lam Σ b²
        "rss/n"     RSS / n + lam Σ |b|        RSS / n + lam Σ b²

    Parameters
    ----------
    lam : float or array
        Lambda on the scale of `source`.
    source, target : str
        Rows of the table. The columns of X must be scaled alike on both sides: scikit-learn does
        not standardize them, and nor does glmnet in penreg's way when there is no intercept.
    penalty : {"lasso", "ridge"}
        The column of the table.
    n : int, optional
        The number of rows, for the scales with a plain RSS. `y` or `weights` also gives it.
    y : array, optional
        The response less any offset, for glmnet's ridge.
    weights : array, optional
        The rows' weights. RSS is then weighted, and n is their sum.
    intercept : bool
        Whether the model has one. Without one, glmnet's sd(y) is the root mean square.

    Examples
    --------
    This is penreg's lambda for scikit-learn's ``Ridge(alpha=10)`` on 100 rows.

    >>> import penreg as pr
    >>> print(pr.convert_lambda(10, "sklearn", penalty="ridge", n=100))
    0.05
    """
    ridge = _RIDGE[_choice(penalty, "penalty", tuple(_RIDGE))]
    source, target = _choice(source, "source", _SCALES), _choice(target, "target", _SCALES)
    lams = as_grid(np.atleast_1d(lam), "lam")
    total, spread = _measure(n, y, weights, intercept)

    def divisor(scale: str) -> float:
        """Return the scale's lambda for a penreg lambda of 1."""
        if scale == "rss" or (scale == "sklearn" and ridge):
            if total is None:
                raise InputError(f'The "{scale}" scale depends on the number of rows. Give n or y.')
            return 2 * total
        if scale == "glmnet" and ridge:
            if not spread:
                raise InputError("glmnet's ridge depends on sd(y). Give y, which must vary.")
            return 2 * spread
        return 2.0 if scale == "rss/n" else 1.0

    converted = lams * (divisor(target) / divisor(source))
    return converted if np.ndim(lam) else float(converted[0])


def _choice(value: Any, name: str, options: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value.lower() not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value.lower()


def _measure(n: Any, y: Any, weights: Any, intercept: bool) -> tuple[float | None, float | None]:
    """Return the total weight and the spread of y, as far as they are given."""
    rows = None if n is None else as_count(n, "n")
    if y is None and weights is None:
        return rows, None
    response = None if y is None else as_vector(y, "y", rows)
    rows = rows if response is None else len(response)
    w = np.ones(rows or 0) if weights is None else as_vector(weights, "weights", rows)
    if (w < 0).any() or not w.any():
        raise InputError("weights must not be negative, and at least one row must have weight.")
    if response is None:
        return float(w.sum()), None
    centre = response[0] + np.average(response - response[0], weights=w) if intercept else 0.0
    return float(w.sum()), float(np.sqrt(np.average((response - centre) ** 2, weights=w)))
