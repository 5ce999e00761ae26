"""The cross-validation driver. It knows no solver: it asks `Tracer` for paths."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.data.condense import CrossProducts, cross_products, pool, worth_condensing
from penreg.data.dataset import Dataset
from penreg.data.folds import Splits
from penreg.errors import InputError
from penreg.metrics import Metric, choose_metric
from penreg.parallel import choose_jobs, run_tasks
from penreg.problem import Specification
from penreg.results.cv import CV
from penreg.solution import Solution
from penreg.tracer import Grid, Tracer

# An automatic grid is extended a decade at a time, at most this often.
_MOST_EXTENSIONS = 4
# The fit has saturated once it leaves less than this share of the null model's loss.
_SATURATED = 1e-6


@dataclass(frozen=True, eq=False)
class _RowFolds:
    """Folds as weights on the one X."""

    data: Dataset
    splits: Splits

    def training(self, fold: int) -> Dataset:
        return self.data.keeping(self.splits.train[fold])

    def error(self, fold: int, tracer: Tracer, solution: Solution, metric: Metric) -> Floats:
        data, rows = self.data, self.splits.test[fold]
        return metric.held_out(tracer.problem, solution, data, rows)


@dataclass(frozen=True, eq=False)
class _CondensedFolds:
    """Folds of tall least squares, as the cross-products of each."""

    like: Dataset
    parts: list[CrossProducts]
    intercept: bool

    def training(self, fold: int | None) -> Dataset:
        others = [part for index, part in enumerate(self.parts) if index != fold]
        return pool(others).as_rows(self.like, intercept=self.intercept)

    def error(self, fold: int, tracer: Tracer, solution: Solution, metric: Metric) -> Floats:
        problem, part, columns = tracer.problem, self.parts[fold], solution.columns
        coefs, on = solution.coefs / problem.design.scale[columns], np.append(columns, -1)
        apart = (part.origin[columns] - problem.design.mean[columns]) + part.mean[columns]
        bias = part.origin[-1] - problem.level + part.mean[-1] - solution.intercepts - coefs @ apart
        contrasts = np.column_stack([-coefs, np.ones(len(coefs))])
        spread = np.einsum("ij,ij->i", contrasts @ part.scatter[np.ix_(on, on)], contrasts)
        root_mean_square = np.sqrt(np.maximum(spread, 0.0) / part.weight + bias**2)
        return metric.score(np.zeros(1), root_mean_square[:, None], np.ones(1))


def cross_validate(
    spec: Specification,
    data: Dataset,
    splits: Splits,
    grid: Grid,
    scoring: Any,
    n_jobs: int | None,
) -> CV:
    """Score a grid on each fold, extend it if need be, and apply both rules of choice."""
    folds: _RowFolds | _CondensedFolds = _RowFolds(data, splits)
    whole, count = data, len(splits.test)
    if (
        choose_metric(scoring, spec.loss).quadratic
        and spec.condensable
        and _can_condense(data, splits)
    ):
        folds = _CondensedFolds(data, cross_products(data, splits.test), spec.intercept)
        whole = folds.training(None)
        folds = replace(folds, like=whole)
    started = time.perf_counter()
    tracer = Tracer(spec, whole, given=data)
    loss = tracer.problem.loss  # What it learned from all the data scores every fold.
    metric = choose_metric(scoring, loss)
    solution, budgets = tracer.solve(grid)
    seconds = count * (time.perf_counter() - started)
    n_jobs = choose_jobs(n_jobs, seconds, threads=tracer.threads)

    def fold_errors(solution: Solution, budgets: Floats | None) -> Floats:
        targets = Grid(lams=solution.lams) if budgets is None else Grid(budgets=budgets)
        task = partial(_fold_error, spec, folds, targets, metric)
        label = "Cross-validation"
        return np.array(
            run_tasks(task, range(count), n_jobs=n_jobs, threads=tracer.threads, label=label)
        )

    errors = fold_errors(solution, budgets)
    sizes = np.array([data.weights[rows].sum() for rows in splits.test])
    curve = _Curve(sizes / sizes.sum(), splits.per_repeat)
    extensible = grid.automatic and grid.min_ratio is None and grid.points > 2
    for _ in range(_MOST_EXTENSIONS * extensible):
        if (
            not curve.still_falling(metric.sign * errors)
            or tracer.unexplained(solution) < _SATURATED
        ):
            break
        ratio = solution.lams[-1] / solution.lams[-2]
        steps = np.arange(1, np.ceil(np.log(0.1) / np.log(ratio)) + 1)
        more, more_budgets = tracer.solve_lams(solution.lams[-1] * ratio**steps, grid.form)
        if more.losses[-1] > solution.losses[-1] - _SATURATED * tracer.problem.loss_unit:
            break
        errors = np.hstack([errors, fold_errors(more, more_budgets)])
        solution = Solution.join([solution, more])
        if budgets is not None and more_budgets is not None:
            budgets = np.concatenate([budgets, more_budgets])

    if np.isnan(errors).any():
        raise InputError(f"The metric ({metric.name}) is NaN on a fold. Use another metric.")
    mean, se = curve.mean(errors), curve.standard_error(errors)
    order = np.argsort(-solution.lams if budgets is None else budgets, kind="stable")
    best = int(order[np.argmin(metric.sign * mean[order])])
    # Outliers inflate a robust loss's errors at all points alike, and pairing cancels that.
    leeway = curve.standard_error(errors - errors[:, [best]]) if loss.robust else se[best]
    one_se = int(order[np.argmax((metric.sign * (mean - mean[best]) <= leeway)[order])])
    at_edge = len(order) > 1 and best in (order[0], order[-1])
    return CV(
        tracer.as_path(solution, budgets), errors, mean, se, metric.name, best, one_se, at_edge
    )


@dataclass(frozen=True, eq=False)
class _Curve:
    """Statistics over the folds, each weighted by its `share` of the data."""

    share: Floats
    per_repeat: int

    def mean(self, errors: Floats) -> Floats:
        return self.share @ errors

    def standard_error(self, errors: Floats) -> Floats:
        """Return √(weighted variance / (k - 1)), for the k folds of one repeat."""
        with np.errstate(invalid="ignore"):
            variance = self.mean((errors - self.mean(errors)) ** 2)
        return np.sqrt(variance / max(self.per_repeat - 1, 1))

    def still_falling(self, errors: Floats) -> bool:
        """Tell whether the error is least at the end, and fell clearly over the last tenth."""
        mean, earlier = self.mean(errors), -1 - max(errors.shape[1] // 10, 1)
        fall = (errors[:, earlier] - errors[:, -1])[:, None]
        clear = max(self.standard_error(fall)[0], 0.01 * abs(mean[-1]))
        return bool(mean[-1] <= mean.min() and self.mean(fall)[0] > clear)


def _can_condense(data: Dataset, splits: Splits) -> bool:
    """Tell whether the data are tall, and the folds few and a partition of the rows."""
    tested = sum(map(len, splits.test))
    few = len(splits.test) * data.X.shape[1] <= 4 * tested
    return (
        worth_condensing(data)
        and few
        and tested == np.count_nonzero(data.weights)
        and splits.is_partition
    )


def _fold_error(
    spec: Specification, folds: _RowFolds | _CondensedFolds, grid: Grid, metric: Metric, fold: int
) -> Floats:
    tracer = Tracer(spec, folds.training(fold), condense=False)
    return folds.error(fold, tracer, tracer.solve(grid)[0], metric)
