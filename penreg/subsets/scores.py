"""Scores that choose among sizes. Smaller is better."""

from __future__ import annotations

from collections.abc import Callable
from math import log

import numpy as np

from penreg.arrays import Floats
from penreg.data.dataset import Dataset
from penreg.data.folds import Splits
from penreg.errors import InputError
from penreg.fitting.curve import Curve
from penreg.runtime.parallel import run_tasks
from penreg.subsets.greedy import independent_columns
from penreg.subsets.regression import RESOLUTION, Regression, Subsets

Search = Callable[[Regression, int], Subsets]

LABELS = {"aic": "AIC", "bic": "BIC", "cp": "Mallows' Cp", "cv": "CV mean squared error"}


def require_usable(criterion: str, regression: Regression) -> None:
    """Refuse an unknown criterion, or one that has no meaning on these data."""
    if not isinstance(criterion, str) or criterion not in LABELS:
        raise InputError(f"criterion must be 'aic', 'bic', 'cp' or 'cv', not {criterion!r}.")
    if regression.wide and criterion in ("aic", "cp"):
        raise InputError(
            f"criterion={criterion!r} breaks down when {len(regression.varying)} columns can "
            f"interpolate {regression.n} rows. Use 'bic', which then allows for the number of "
            "columns, or 'cv'."
        )


def safe_size(criterion: str, regression: Regression) -> int:
    """Return the largest size to search by default: log RSS falls without end near n columns."""
    n = regression.n
    if regression.wide and criterion != "cv" and n > 7:
        return int(n / log(n))
    return n // 2


def information(criterion: str, regression: Regression, unexplained: Floats) -> Floats:
    """Return AIC, BIC or Cp for sizes 0, 1, ..., from the share of y's variance each leaves."""
    n, sizes = regression.n, np.arange(len(unexplained))
    # Exact fits tie, so that the smallest wins and round-off decides nothing.
    unexplained = np.maximum(unexplained, RESOLUTION)
    if criterion == "cp":
        full = independent_columns(regression)
        noise = max(regression.refit([full])[2][0], RESOLUTION) / (n - len(full) - 1)
        return unexplained / noise - n + 2 * (sizes + 1)
    deviance = n * (np.log(unexplained) + 2 * log(regression.spread or 1.0))
    if criterion == "aic":
        return deviance + 2 * (sizes + 1)
    # The best of p useless columns lowers the deviance by about 2 log p.
    searching = 2 * log(max(len(regression.varying), 1)) * regression.crowded
    return deviance + log(n) * (sizes + 1) + searching * sizes


def cross_validated(
    search: Search, data: Dataset, splits: Splits, largest: int
) -> tuple[Floats, Floats]:
    """Return each size's held-out error and its standard error, searching anew in each fold."""

    def fold_errors(fold: int) -> Floats:
        regression, test = Regression(data.keeping(splits.train[fold])), splits.test[fold]
        subsets = search(regression, min(largest, regression.n - 1))
        errors = regression.held_out_errors(subsets, test, data.weights[test])
        # A fold can have fewer independent columns, and larger sizes then add nothing to its fit.
        return np.pad(errors, (0, largest + 1 - len(errors)), mode="edge")

    folds = range(len(splits.test))
    errors = np.array(
        run_tasks(fold_errors, folds, n_jobs=1, threads=True, label="Cross-validation")
    )
    curve = Curve.of(splits.sizes(data.weights), splits.per_repeat)
    return curve.mean(errors), curve.standard_error(errors)
