"""Preliminary fits, from which terms learn their settings: adaptive weights, delta and theta."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.cached import cached_property
from penreg.data.dataset import Dataset
from penreg.data.folds import split_rows
from penreg.data.survival import EVENT
from penreg.errors import UnboundedError
from penreg.fitting.metrics import choose_metric
from penreg.fitting.theta import joint_theta, likeliest_theta
from penreg.problem import Specification
from penreg.solvers.route import Route
from penreg.stacked import build_problem
from penreg.terms.context import Pilot
from penreg.terms.loss import Loss
from penreg.terms.losses import Absolute, Squared, weighted_quantile
from penreg.terms.negative_binomial import NegativeBinomial
from penreg.terms.penalties import L1

_FOLDS = 5
# The lasso's grid, as shares of lambda_max. It is solved a few steps at a time, while error falls.
_GRID = np.split(0.8 ** np.arange(42), 7)
_ROUND_OFF = 1e-12  # In a coefficient, as a share of the largest.
_NORMAL_MAD = 0.6744897501960817  # The median of a standard normal's absolute value.
_MOST_WORK_FOR_LAD = 1e7  # In n min(n, p)², which the simplex method's time follows.
# As shares of a typical deviation of y: a scale that is round-off, and what then stands in for it.
_EXACT_FIT, _SMALL_SCALE = 1e-10, 1e-3
_FARTHEST_KEPT = 2.5  # In scales. About 1% of normal errors lie beyond.
_FIRST_TRUSTED, _LEAST_TRUSTED = 0.6, 0.25  # Of the rows.
_SETTLED = 0.93  # Trimming ends once a refit leaves this share of the scale.
_ROWS_PER_COLUMN = 1.5  # With fewer, a trimmed fit is a tuned lasso and not least squares.
# Positive counts for each column. An unpenalized fit then absorbs about 1% of its rows' variance.
_AMPLE_COUNTS = 100
_FAINT = 1e-6  # A lasso at this share of lambda_max is all but unpenalized.


class _Tuned(NamedTuple):
    """A lambda, with each row's out-of-fold eta and the summed error there."""

    lam: float
    eta: Floats
    error: float


def _scale(sizes: Floats, weights: Floats) -> float:
    """Return the median of absolute residuals, as a normal's standard deviation."""
    return weighted_quantile(sizes, 0.5, weights) / _NORMAL_MAD


def strata_of(loss: Loss, data: Dataset) -> Indices | None:
    """Return a class for each row, if folds should have each class in proportion.

    Several responses have a column of classes each.
    """
    y = data.y
    if data.responses and data.one_hot:
        return y.argmax(axis=1)
    if loss.response == "survival":
        return y[:, EVENT].astype(np.intp)
    if loss.response == "labels":
        mixed = (y > 0) & (y < 1)  # Rows with both successes and failures are a third class.
        return np.where(mixed, 2, y).astype(np.intp)
    return None


class PilotFits(Pilot):
    """With at least twice as many rows as columns, the unpenalized fit; else a tuned lasso.

    Nothing is fitted until a term asks, and only on the rows of positive weight.
    """

    def __init__(self, spec: Specification, data: Dataset) -> None:
        self._spec, self._data = spec, data
        self.rows = data.count
        self._tall = self.rows >= 2 * data.X.shape[1] or self.rows < 4

    @cached_property
    def coef(self) -> Floats:
        loss = self._spec.loss.learn(self)
        route, solution = self._route(loss, self._data), None
        if self._tall:
            with suppress(UnboundedError):  # Separated classes have no unpenalized fit.
                solution = route.solve(np.zeros(1))
        if solution is None:
            solution = route.solve(np.array([self._tune(route).lam]))
        features, coefs, scaled, _ = route.problem.in_data_units(solution)
        coef = np.zeros((self._data.X.shape[1], *coefs.shape[2:]))
        # Round-off must not stand in for a zero, or its weight would be finite.
        sizes = np.abs(scaled[0])
        largest = sizes.max(axis=0, initial=0.0)
        coef[features] = np.where(sizes > _ROUND_OFF * largest, coefs[0], 0.0)
        return coef

    @property
    def y_scale(self) -> float:
        """The weighted 1/n spread of y less the offset, which condensing keeps; 1 if it is 0."""
        if self._spec.y_spread is None:
            return 1.0
        y, weights = self._data.y_less_offset, self._data.weights / self._data.weights.sum()
        if self._spec.y_spread == "sd":
            y = y - y[np.argmax(weights)]  # So that a constant is exactly 0.
            y = y - weights @ y
        return float(np.sqrt(np.mean(weights @ y**2))) or 1.0

    @cached_property
    def residual_scale(self) -> float:
        """The median absolute residual of a robust fit, on the scale of a normal's deviation.

        The fit is LAD, or least squares without the outliers where that would be slow.
        For several responses it is the median of theirs.
        """
        if self._data.responses:
            each = (PilotFits(self._spec, data) for data in self._data.each_response())
            return float(np.median([pilot.residual_scale for pilot in each]))
        lad = self._route(Absolute(), self._data)
        sizes = np.abs(lad.problem.y)
        typical = float(np.quantile(sizes[sizes != 0], 0.25)) if sizes.any() else 1.0
        small = self.rows * min(self.rows, self._data.X.shape[1]) ** 2 <= _MOST_WORK_FOR_LAD
        scale = self._lad_scale(lad) if small else self._trimmed_scale(sizes, _EXACT_FIT * typical)
        # When most rows fit exactly, any small scale makes the rest outliers, as they should be.
        return scale if scale > _EXACT_FIT * typical else _SMALL_SCALE * typical

    @cached_property
    def theta(self) -> float:
        """The likeliest theta: with the means where counts abound, else at a tuned lasso's."""
        data = self._data
        null = self._route(NegativeBinomial(1.0), data).problem
        y, weights = null.y, null.weights
        start = likeliest_theta(y, null.offset, weights)
        positive = self.rows * np.mean(y > 0)  # For each response. Zeros say little of a mean.
        if self._spec.unpenalized or positive >= _AMPLE_COUNTS * data.X.shape[1]:
            return joint_theta(y, weights, start, self._all_but_unpenalized)
        if np.count_nonzero(y) <= _FOLDS:  # Some fold might be left with only zeros.
            return start
        route = self._route(NegativeBinomial(start), data)
        solution = route.solve(np.array([self._tune(route).lam]))
        # With several responses, the intercepts are among the coefficients.
        df = int(np.count_nonzero(solution.coefs)) + (self._spec.intercept and not data.responses)
        return likeliest_theta(y, route.problem.eta(solution)[0], weights, df)

    def _all_but_unpenalized(self, loss: Loss) -> Floats:
        """Return eta under a faint lasso, which is finite even if a level has only zero counts."""
        route = self._route(loss, self._data)
        return route.problem.eta(route.solve(np.array([_FAINT * route.lam_max()])))[0]

    def _lad_scale(self, route: Route) -> float:
        """Take residuals out of fold, or leave out the rows that the fit passes through."""
        problem, weights = route.problem, route.problem.weights
        if not self._tall:
            residuals = self._data.y - self._tune(route).eta
            return _scale(np.abs(residuals[problem.rows]), weights)
        solution = route.solve(np.zeros(1))
        sizes = np.abs(problem.y - problem.eta(solution)[0])
        interpolated = np.count_nonzero(solution.coefs) + problem.spec.intercept
        others = np.argsort(sizes)[interpolated:]
        return _scale(sizes[others], weights[others]) if len(others) else 0.0

    def _trimmed_scale(self, sizes: Floats, negligible: float) -> float:
        """From the null fit's absolute residuals, refit on the nearest rows until it settles.

        Only a bare majority is trusted at first, since outliers inflate the first scales.
        """
        weights = self._data.weights[self._data.weights > 0]
        for trusted in (_FIRST_TRUSTED, 1.0):
            scale, before = _scale(sizes, weights), np.inf
            while negligible < scale < _SETTLED * before:
                near = sizes <= min(_FARTHEST_KEPT * scale, np.quantile(sizes, trusted))
                if near.mean() < _LEAST_TRUSTED:  # A few rows have most of the weight.
                    break
                sizes = self._residuals_from(near)
                scale, before = _scale(sizes, weights), scale
        return scale

    def _residuals_from(self, near: Mask) -> Floats:
        """Return every row's absolute residual from least squares on the `near` ones."""
        data, rows = self._data, np.flatnonzero(self._data.weights)
        route = self._route(Squared(), data.keeping(rows[near]))
        if near.sum() < _ROWS_PER_COLUMN * data.X.shape[1]:
            return np.abs(data.y - self._tune(route).eta)[rows]
        solution = route.solve(np.zeros(1))
        sizes = np.abs(data.y[rows] - route.problem.predict_rows(data, rows, solution)[0])
        # A fit narrows its own rows' residuals by the factor that it widens the others'.
        factor = np.sqrt(1 - np.count_nonzero(solution.coefs) / near.sum())
        return sizes * np.where(near, 1 / factor, factor)

    def _route(self, loss: Loss, data: Dataset) -> Route:
        """Return the solver of a lasso under this loss."""
        lasso = Specification(loss, L1(), intercept=self._spec.intercept)
        return Route(build_problem(lasso, data, self))

    def _tune(self, whole: Route) -> _Tuned:
        """Cross-validate the lasso, down its grid until the error rises.

        Rows that `whole` leaves out are predicted, but neither fitted nor scored.
        """
        data, loss, lam_max = self._data, whole.problem.spec.loss, whole.lam_max() or 1.0
        splits = split_rows(
            min(_FOLDS, self.rows), data.weights, y=data.y, strata=strata_of(loss, data)
        )
        metric = choose_metric("loss", whole.problem.stated_loss, data)
        kept = data.keeping(whole.problem.rows)
        routes = [self._route(loss, kept.keeping(rows)) for rows in splits.train]
        shape = data.y.shape if data.responses else data.y.shape[:1]
        best = _Tuned(lam_max, np.zeros(shape), np.inf)
        for shares in _GRID:
            eta, errors = np.zeros((len(shares), *shape)), np.zeros(len(shares))
            for route, rows in zip(routes, splits.test, strict=True):
                solution = route.solve(lam_max * shares)
                eta[:, rows] = route.problem.predict_rows(data, rows, solution)
                if weight := kept.weights[rows].sum():
                    scored = rows[kept.weights[rows] > 0]
                    errors += weight * metric.held_out(route.problem, solution, data, scored)
            point = errors.argmin()
            if errors[point] < best.error:
                best = _Tuned(lam_max * shares[point], eta[point], errors[point])
            if errors[-2:].min() > best.error:
                break
        return best
