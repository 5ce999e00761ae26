"""Preliminary fits, from which terms learn their settings: adaptive weights, and Huber's delta."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np

from penreg.arrays import Floats
from penreg.data.dataset import Dataset
from penreg.data.folds import split_rows
from penreg.errors import UnboundedError
from penreg.fitting.metrics import choose_metric
from penreg.problem import Problem, Specification
from penreg.solvers.route import Route
from penreg.terms.context import Pilot
from penreg.terms.loss import Loss
from penreg.terms.losses import Absolute, weighted_quantile
from penreg.terms.penalties import L1

_FOLDS = 5
# The lasso's grid, as shares of its top. It is walked a few steps at a time, while error falls.
_GRID = np.split(0.8 ** np.arange(42), 7)
_NORMAL_MAD = 0.6744897501960817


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
                solution = route.solve(np.zeros(1), by_budget=False)
        if solution is None:
            solution = route.solve(np.array([self._tune(route)[0]]), by_budget=False)
        coef, design = np.zeros(self._data.X.shape[1]), route.problem.design
        coef[solution.columns] = solution.coefs[0] / design.scale[solution.columns]
        # Round-off must not stand in for a zero, or its weight would be finite.
        sizes = np.abs(coef) * design.scale
        return np.where(sizes > 1e-12 * sizes.max(), coef, 0.0)

    @cached_property
    def residual_scale(self) -> float:
        """The median absolute residual of a LAD fit, on the scale of a normal's deviation.

        A fit passes through as many rows as it has coefficients, so those rows are left out, or
        else the residuals are taken out of fold.
        """
        route = self._route(Absolute(), self._data)
        problem, weights = route.problem, route.problem.weights
        if self._tall:
            solution = route.solve(np.zeros(1), by_budget=False)
            eta = problem.predictor(
                problem.design.take(solution.columns), solution.coefs, solution.intercepts
            )
            sizes = np.abs(problem.y - eta[0])
            weights = weights.copy()
            fitted = np.argsort(sizes)[: np.count_nonzero(solution.coefs) + problem.spec.intercept]
            weights[fitted] = 0.0
        else:
            sizes = np.abs(self._data.y - self._tune(route)[1])[problem.design.rows]
        moved = np.abs(problem.y[problem.y != 0])
        typical = float(np.quantile(moved, 0.25)) if len(moved) else 1.0
        scale = weighted_quantile(sizes, 0.5, weights) / _NORMAL_MAD if weights.any() else 0.0
        # When most rows fit exactly, any small scale makes the rest outliers, as they should be.
        return scale if scale > 1e-10 * typical else 1e-3 * typical

    def _route(self, loss: Loss, data: Dataset) -> Route:
        return Route(
            Problem.build(Specification(loss, L1(), intercept=self._spec.intercept), data, self)
        )

    def _tune(self, whole: Route) -> tuple[float, Floats]:
        """Return the lasso's cross-validated lambda, and each row's out-of-fold eta there."""
        data, loss, top = self._data, whole.problem.spec.loss, whole.top() or 1.0
        splits = split_rows(
            min(_FOLDS, self.rows), data.weights, y=data.y, strata=loss.strata(data.y)
        )
        metric = choose_metric("loss", whole.problem.loss)
        routes = [self._route(loss, data.keeping(rows)) for rows in splits.train]
        best = np.inf, top, np.zeros(len(data.y))
        for shares in _GRID:
            eta, errors = np.zeros((len(shares), len(data.y))), np.zeros(len(shares))
            for route, rows in zip(routes, splits.test, strict=True):
                solution = route.solve(top * shares, by_budget=False)
                eta[:, rows] = route.problem.predict_rows(data, rows, solution)
                errors += (
                    metric.held_out(route.problem, solution, data, rows) * data.weights[rows].sum()
                )
            if errors.min() < best[0]:
                best = errors.min(), top * shares[errors.argmin()], eta[errors.argmin()]
            if errors[-2:].min() > best[0]:
                break
        return best[1:]
