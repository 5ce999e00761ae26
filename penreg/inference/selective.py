"""Intervals and p-values that allow for the lasso's having chosen the columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_count, as_number, as_share
from penreg.data.dataset import Dataset, read_dataset
from penreg.errors import InputError, UnsupportedError
from penreg.fitting.grid import Target
from penreg.fitting.tracer import Tracer
from penreg.inference import truncated_normal
from penreg.inference.estimates import Estimates
from penreg.inference.lasso import lasso_problem
from penreg.inference.least_squares import Refit, estimate_sigma, free_columns, tuned_fit
from penreg.inference.table import undetermined_table, wald_table
from penreg.model import Model, require_model
from penreg.problem import Problem
from penreg.results.fit import Fit
from penreg.results.summary import Summary

# Least squares on k columns takes k² memory and k³ time: gigabytes and minutes at this size.
_MOST_COLUMNS = 10_000
_FEWEST_ROWS = 3  # In each part of a split: for an intercept, a slope and sigma.


@dataclass(frozen=True, eq=False, repr=False)
class SelectiveInference(Estimates):
    """Inference on the regression on the selected columns alone, from `selective_inference`.

    Attributes
    ----------
    fit, columns
        The lasso that selected, and the positions of its selected and free columns.
    estimate, standard_error
        Of least squares on those columns. The standard error takes no account of selection.
    lower, upper, p_value
        The interval, and the two-sided p-value for a coefficient of zero.
    sigma
        The errors' standard deviation, given or estimated.
    held_out
        After a split, the rows that gave the estimates and had no part in `fit`; else None.
    level
        The coverage of each interval.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> result = pr.selective_inference(lasso, X, y, lam=25)
    >>> result.to_frame()[["estimate"]].round(1)
             estimate
    feature
    bmi           7.3
    s5           56.1
    >>> report, ax = result.summary(), result.plot()
    """

    p_value: Floats
    sigma: float
    held_out: Indices | None
    _sigma_source: str

    def summary(self) -> Summary:
        """Return a report with the smallest p-values first."""
        facts = {"lambda": self.fit.lam, "sigma": f"{self.sigma:.6g} ({self._sigma_source})"}
        notes = ["Each coefficient is that of the regression on the selected columns alone."]
        if self.held_out is None:
            title = "Selective inference, given the selected columns and their signs"
            notes.append('Lambda must not have been chosen from y. If it was, use lam="cv".')
        else:
            title = "Selective inference, by sample splitting"
            facts["held out"] = f"{len(self.held_out)} further rows, which give the estimates"
        if np.isnan(self.estimate).any():
            notes.append("nan marks a column that is constant or collinear in the rows held out.")
        return self._report(title, facts, notes if len(self.columns) else ["Nothing was selected."])

    def _table(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in ("estimate", "lower", "upper", "p_value")}

    def _ranking(self) -> Indices:
        return np.argsort(self.p_value, kind="stable")


def selective_inference(
    model: Model,
    X: Any,
    y: Any,
    *,
    lam: float | Literal["cv"],
    sigma: float | None = None,
    level: float = 0.95,
    holdout: float = 0.5,
    seed: int = 0,
    weights: Any = None,
    offset: Any = None,
) -> SelectiveInference:
    r"""Return intervals and p-values that allow for the lasso's having selected the columns.

    Suppose that y is normal with mean mu, and that the columns E are selected. The targets are the
    coefficients of the regression on those columns alone:

    .. math:: (X_E' X_E)^{-1} X_E' \mu

    Given E and the lasso's signs, each least-squares estimate is a normal truncated to a known
    window (Lee, Sun, Sun and Taylor, 2016), and inverting its distribution gives an exact interval.
    The result is a `SelectiveInference`.

    Parameters
    ----------
    X, y, offset
        As for `Model.fit`.
    model
        A multiple of `Squared`, with `L1` or `WeightedL1`.
    lam
        A number chosen without looking at y, or "cv" to split the rows: one part cross-validates
        and selects, and the other gives ordinary least-squares intervals.
    sigma
        The errors' standard deviation. By default it is estimated.
    level
        The coverage of each interval.
    holdout
        With ``lam="cv"``, the share of the rows that is kept for the intervals.
    seed
        Seeds the split and the folds.
    weights
        Precisions: row i has variance sigma² mean(w) / w_i. Rows of weight zero are dropped.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> pr.selective_inference(lasso, X, y, lam=25).feature_names
    ['bmi', 's5']
    """
    require_model(model)
    level, holdout = as_share(level, "level"), as_share(holdout, "holdout")
    seed = as_count(seed, "seed", minimum=0)
    sigma = None if sigma is None else as_number(sigma, "sigma", positive=True)
    if isinstance(lam, str) and lam != "cv":
        raise InputError(f'lam must be a number or "cv"; got {lam!r}.')
    if not model.loss.quadratic:
        raise _refusal(f"with {model.loss!r} the selection is not a linear condition on y")
    data = read_dataset(
        X, y, weights=weights, offset=offset, drop_first=True, caller="selective_inference"
    )[0]
    problem = lasso_problem(model, data, _refusal)
    fits_all_columns = isinstance(lam, str) or sigma is None
    if fits_all_columns and min(data.count, data.schema.size) > _MOST_COLUMNS:
        raise InputError(
            f"X has {data.count:,} rows and {data.schema.size:,} columns, counting dummies. With "
            f"more than {_MOST_COLUMNS:,} of both, estimating sigma or choosing lambda takes too "
            "long. Give sigma and a number as lam, or merge rare levels."
        )
    if isinstance(lam, str):
        return _by_splitting(model, data, sigma, level, holdout, seed)
    return _by_conditioning(problem, data, as_number(lam, "lam"), sigma, level, seed)


def _by_conditioning(
    problem: Problem, data: Dataset, lam: float, sigma: float | None, level: float, seed: int
) -> SelectiveInference:
    """Invert each estimate's truncated normal distribution, given the selection and its signs."""
    fit = Tracer(problem.spec, data).fit(Target("lam", lam))
    columns = _selected(problem, fit)
    refit = Refit.of(problem, columns)
    if not refit.identified.all():
        names = [data.schema.names[j] for j in columns[~refit.identified][:5]]
        raise InputError(
            f"Selected columns are collinear, among them {names}, so their coefficients are not "
            "determined. Drop one of them, or raise lam."
        )
    source = "given"
    if sigma is None:
        sigma, source = estimate_sigma(data, problem.spec.intercept, seed)
    errors = _standard_errors(refit, sigma)
    # Even at lam=0 the penalty selects, if it has to choose among equally good fits.
    selects = len(columns) < problem.movable.sum()
    sign_is_given = problem.shrinkage(lam or float(selects)).weights(1)[columns] > 0
    # How fast each lasso coefficient moves as each estimate rises by one standard error.
    slopes = refit.covariance[sign_is_given] / np.diag(refit.covariance) * errors
    windows = _windows(fit.scaled_coef[columns][sign_is_given], slopes)
    tests = list(zip(refit.coef / errors, *windows, strict=True))
    ends = np.reshape([truncated_normal.interval(*test, level) for test in tests], (-1, 2))
    p_values = np.array([truncated_normal.p_value(*test) for test in tests])
    scale = problem.design.scale[columns]
    estimate, errors = refit.coef / scale, errors / scale
    lower, upper = ends.T * errors
    return SelectiveInference(
        fit, columns, estimate, errors, lower, upper, level, scale, p_values, sigma, None, source
    )


def _windows(lasso: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Return how far each estimate can fall, and rise, before a lasso coefficient reaches zero.

    Moving y within the span of the selected columns leaves the lasso's residual as it is, so the
    conditions on the other columns never bind.
    """
    rates = slopes / lasso[:, None]
    with np.errstate(divide="ignore"):
        below = 1 / np.abs(rates.max(axis=0, initial=0.0))
        above = 1 / np.abs(rates.min(axis=0, initial=0.0))
    return below, above


def _by_splitting(
    model: Model, data: Dataset, sigma: float | None, level: float, holdout: float, seed: int
) -> SelectiveInference:
    """Select on one part of the rows, and give Student's intervals on the other."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(data.weights))
    held_out, selecting = map(np.sort, np.split(rows, [round(holdout * len(rows))]))
    if min(len(held_out), len(selecting)) < _FEWEST_ROWS:
        raise InputError(
            f"holdout={holdout:g} splits the rows into {len(selecting)} and {len(held_out)}, but "
            f"each part needs at least {_FEWEST_ROWS}. Change holdout, or give lam as a number."
        )
    first, second = data.keeping(selecting), data.keeping(held_out)
    fit = tuned_fit(model, first, len(held_out) // 2, seed)
    columns = _selected(lasso_problem(model, first, _refusal), fit)
    problem = lasso_problem(model, second, _refusal)
    refit = Refit.of(problem, columns)
    if sigma is not None:
        # Sigma belongs to the mean weight of all rows, and the refit's to that of its own.
        noise = sigma * np.sqrt(data.weights[rows].mean() / data.weights[held_out].mean())
        freedom, source = np.inf, "given"
    elif refit.freedom > 0:
        noise = sigma = refit.sigma
        freedom, source = refit.freedom, "the rows held out"
    else:
        raise InputError(
            f"The {len(held_out)} rows held out are too few for {len(columns)} free columns. "
            "Raise holdout, or penalize more columns."
        )
    scale, known = problem.design.scale[columns], refit.identified
    estimate, errors = refit.coef / scale, _standard_errors(refit, noise) / scale
    table = undetermined_table(len(columns))
    table[:, known] = wald_table(estimate[known], errors[known], level, freedom)
    estimate, errors, lower, upper, p = table
    return SelectiveInference(
        fit, columns, estimate, errors, lower, upper, level, scale, p, sigma, held_out, source
    )


def _selected(problem: Problem, fit: Fit) -> Indices:
    columns = np.flatnonzero((fit.coef != 0) | free_columns(problem))
    if len(columns) > _MOST_COLUMNS:
        raise InputError(
            f"The lasso keeps {len(columns):,} columns, and intervals can be found for "
            f"{_MOST_COLUMNS:,} at most. Raise lam, or penalize more columns."
        )
    return columns


def _standard_errors(refit: Refit, sigma: float) -> Floats:
    if sigma == 0 and len(refit.coef):
        raise InputError("The columns fit y exactly, so sigma can't be estimated. Give sigma.")
    return sigma * np.sqrt(np.diag(refit.covariance))


def _refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"Selective inference covers Squared loss with L1 or WeightedL1, but {reason}. "
        "For intervals under Logistic, Poisson or Cox, use debiased. For selection with error "
        "control under any model, use stability_selection."
    )
