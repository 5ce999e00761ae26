"""The lasso's optimality conditions, and the thresholding function of any penalty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_count, as_number
from penreg.errors import ConvergenceError, InputError, UnsupportedError
from penreg.model import Model
from penreg.plot.optimality import draw_covariances, draw_thresholds
from penreg.problem import Problem
from penreg.results.fit import Fit
from penreg.teaching.sweep import Sweep
from penreg.terms.losses import Squared
from penreg.terms.penalties import L1, L2, Lq
from penreg.terms.penalty import Penalty

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_optimality(
    model: Model,
    X: Any,
    y: Any,
    *,
    lam: float | None = None,
    budget: float | None = None,
    fraction: float | None = None,
    weights: Any = None,
    offset: Any = None,
    labels: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw the lasso's optimality conditions, and return the Matplotlib axes.

    Each standardized column z has a covariance with the residual r, which is drawn against ±lambda:

    .. math:: c_j = z_j' r / n

    At the optimum it is lambda times the sign of the coefficient, or lies between -lambda and
    lambda if the coefficient is 0. For other losses r is minus the loss's slope. The slope of any
    smooth penalty is taken off c_j, and what is left is divided by the column's L1 weight.

    Parameters
    ----------
    model
        Its penalty needs an L1 term, and may have powers above 1. It may have `Bounds`.
    X, y, lam, budget, fraction, weights, offset
        As for `Model.fit`.
    labels
        With too many columns to name them all, how many of the largest coefficients to name.
    ax
        Where to draw; by default, a new figure.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> ax = pr.plot_optimality(lasso, X, y, lam=10)
    """
    labels = as_count(labels, "labels", minimum=0)
    sweep = Sweep(model, X, y, weights, offset)
    problem = sweep.problem
    _require_band(problem)
    fit = sweep.fit(lam, budget, fraction)
    coef, shrinkage = fit.scaled_coef, problem.shrinkage(fit.lam)
    slope, band = shrinkage.smooth_gradient(coef), shrinkage.weights(1)
    at_lower, at_upper = (np.isclose(coef, e, 1e-9, 0) for e in (problem.lower, problem.upper))
    low = np.where(at_lower, -np.inf, slope + np.where(coef > 0, band, -band))
    high = np.where(at_upper, np.inf, slope + np.where(coef < 0, -band, band))
    covariances = problem.design.correlate(_scores(problem, fit, low, high)[None])[0]

    weight = np.where(band > 0, band / (fit.lam or 1.0), 1.0)
    shown = (covariances - slope) / weight
    held = (at_lower | at_upper) & ((coef != 0) | (np.abs(shown) > fit.lam))
    ylabel = _name_of_gradient(problem)
    if slope.any() or not np.allclose(weight, 1):
        ylabel += ",\nadjusted for the penalty"
    return draw_covariances(
        shown,
        coef,
        fit.feature_names,
        lam=fit.lam,
        exempt=held | (problem.shrinkage(1.0).weights(1) == 0),
        ylabel=ylabel,
        labels=labels,
        ax=ax,
    )


def plot_thresholds(
    penalties: Penalty | Sequence[Penalty] | None = None,
    *,
    lam: float = 1.0,
    limit: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    r"""Draw what each penalty does to a least-squares coefficient z, and return the axes.

    With orthonormal columns, the penalized coefficient is

    .. math:: \arg\min_b (z - b)^2 / 2 + \lambda P(b)

    The curves come from fitting at each z. `SCAD` and `MCP` have lambda inside them.

    Parameters
    ----------
    penalties
        One or several; by default ``L1()``, ``L2()`` and ``Lq(0.5)``.
    lam
        The same for each.
    limit
        The largest z; by default 4 lam.
    ax
        Where to draw; by default, a new figure.

    Examples
    --------
    >>> import penreg as pr
    >>> ax = pr.plot_thresholds([pr.L1(), pr.L2()], lam=1)
    """
    given = [L1(), L2(), Lq(0.5)] if penalties is None else penalties
    listed: Any = given if isinstance(given, list | tuple) else [given]
    if not listed:
        raise InputError("penalties is empty. Give a penalty, such as L1(), or a list of them.")
    models = [Model(Squared(), penalty, intercept=False, standardize=False) for penalty in listed]
    lam = as_number(lam, "lam")
    limit = 4 * (lam or 1.0) if limit is None else as_number(limit, "limit", positive=True)
    z, column = limit * np.arange(-80, 81) / 80, np.ones(2)
    curves = [[model.fit(column, at * column, lam=lam).coef[0] for at in z] for model in models]
    return draw_thresholds(z, np.array(curves), [repr(p) for p in listed], lam=lam, ax=ax)


def _name_of_gradient(problem: Problem) -> str:
    """Return what z'r / n is called. It is a covariance only if z or r has mean 0."""
    centred = problem.spec.intercept or problem.loss.centred
    kind, multiple = "Covariance" if centred else "Mean product", problem.loss.quadratic
    if not multiple:
        return f"{kind} with the score\n(minus the slope of each row's loss)"
    return f"{kind} with the residual" + f", times {multiple:g}" * (multiple != 1)


def _require_band(problem: Problem) -> None:
    """Refuse a model whose conditions are not an interval for each column."""
    shrinkage = problem.shrinkage(1.0)
    tied = problem.coupled.any() or problem.budgets or shrinkage.groups is not None
    if tied or not problem.convex or not problem.penalty.shrinkage.weights(1).any():
        raise UnsupportedError(
            "The band of ±lambda belongs to a convex penalty with an L1 term, such as L1(), "
            "ElasticNet() or AdaptiveL1(), with no group, custom term or constraint but Bounds. "
            "For other models, use plot_geometry or plot_thresholds."
        )


def _scores(problem: Problem, fit: Fit, low: Floats, high: Floats) -> Floats:
    """Return -w dl / d eta at the fit.

    A row on a kink of the loss has a range of slopes. A linear program picks those that bring the
    covariances closest to lying between `low` and `high`.
    """
    design, used = problem.design, np.flatnonzero(fit.coef)
    centred = fit.intercept - problem.level + problem.spec.intercept * (fit.coef @ design.mean)
    eta = problem.predictor(design.take(used), fit.scaled_coef[used], np.array(centred))
    if problem.loss.smooth:
        return problem.dual(eta)

    def score(at: Floats, step: float) -> Floats:
        if problem.loss.defines("gradient"):
            return -problem.loss.gradient(problem.y, at)
        below, above = (problem.loss.value(problem.y, at + s * step / 2) for s in (-1, 1))
        return (below - above) / step

    step = 1e-6 * (float(np.median(np.abs(problem.y))) or 1.0) if problem.loss.of_residual else 1e-6
    least, most = (problem.weights * score(eta + s * step, step) for s in (1, -1))
    return _settle_kinks(problem, least, most, low, high)


def _settle_kinks(
    problem: Problem, least: Floats, most: Floats, low: Floats, high: Floats
) -> Floats:
    """Return scores from `least` to `most` whose covariances best keep from `low` to `high`."""
    from scipy.optimize import linprog

    design = problem.design
    scores, unit = (least + most) / 2, np.abs([least, most]).max() or 1.0
    kinks = np.flatnonzero(most - least > 1e-4 * unit)
    if not kinks.size:
        return scores
    columns = design.take(np.arange(len(low)), design.rows[kinks]).dense()
    current = design.correlate(scores[None])[0]
    # The variables are the changes in the kinks' scores, then the worst violation.
    total = np.full((1, len(kinks)), float(problem.spec.intercept))
    A = np.r_[columns, -columns, total, -total]
    drift = problem.spec.intercept * scores.sum()
    room = np.r_[high - current, current - low, -drift, drift] / unit
    finite, reach = np.isfinite(room), (most - least)[kinks] / (2 * unit)
    found = linprog(
        np.r_[np.zeros(len(kinks)), 1.0],
        np.c_[A[finite], -np.ones(finite.sum())],
        room[finite],
        bounds=np.c_[np.r_[-reach, 0], np.r_[reach, np.inf]],
    )
    if not found.success:
        raise ConvergenceError(f"The slopes at the loss's kinks were not found: {found.message}")
    scores[kinks] += unit * found.x[:-1]
    return scores
