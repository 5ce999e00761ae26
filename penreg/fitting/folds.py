"""The two forms that the folds of cross-validation take: rows of X, or cross-products."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats
from penreg.data.condense import CrossProducts, cross_products, pool, worth_condensing
from penreg.data.dataset import Dataset
from penreg.data.design import BYTES_PER_ENTRY
from penreg.data.folds import Splits
from penreg.data.memory import jobs_within_memory
from penreg.fitting.metrics import Metric
from penreg.problem import Problem, Specification
from penreg.solution import Solution

# Folds solve on every column if the path uses this share of them, or if X is this small.
_WIDELY_USED, _SMALL = 1 / 3, 50_000
# With more columns than this for each row, and in all, a Gram matrix costs more than screening.
_COLUMNS_PER_ROW, _FEW_COLUMNS = 2, 500
_MOST_ENTRIES = 1 << 24  # In X or its Gram matrix, of which each fold then has a copy.
_LEAST_WORK = 2_000_000  # Multiply-adds. A smaller Gram matrix is formed sooner than shared.
_LEAST_FOLDS = 3  # Fewer gain nothing by sharing a product.
_CONDENSED_ROWS = 4  # Each fold condenses to p rows. In all, at most this many for each of X's.
_PREDICTIONS_AT_ONCE = 20_000_000  # 160 MB.

#: The most folds that share a pass over X. Their vectors then cost more than reading X does.
FOLDS_IN_STEP = 10
_BEYOND_CACHE = 64_000_000  # Bytes. Reading a smaller X again costs less than waiting for a pass.
_GRADIENTS_PER_FOLD = 60  # A fold's solver holds up to about this many gradients, or the like.
_MODEST_BYTES = 256_000_000  # Folds in step may always take this much memory.


@dataclass(frozen=True, eq=False)
class RowFolds:
    """Folds as weights on the one X. `by_class` says whether the metric counts class weights."""

    whole: Dataset
    splits: Splits
    by_class: bool = True

    @property
    def sizes(self) -> Floats:
        """The weight held out in each fold."""
        scored = self.whole if self.by_class else self.whole.without_class_weights()
        return self.splits.sizes(scored.weights)

    @property
    def per_repeat(self) -> int:
        """The number of folds in one repeat."""
        return self.splits.per_repeat

    def training(self, fold: int) -> Dataset:
        """Return the data that a fold is fitted to."""
        return self.whole.keeping(self.splits.train[fold])

    def error(self, fold: int, problem: Problem, solution: Solution, metric: Metric) -> Floats:
        """Return each point's score on the rows that the fold holds out."""
        return metric.held_out(problem, solution, self.whole, self.splits.test[fold])


class LazyFolds(RowFolds):
    """Folds of a Dask X. Each pass predicts the held-out rows at as many points as memory suits."""

    def error(self, fold: int, problem: Problem, solution: Solution, metric: Metric) -> Floats:
        passes = math.ceil(len(solution) * len(self.splits.test[fold]) / _PREDICTIONS_AT_ONCE)
        batches = np.array_split(np.arange(len(solution)), min(passes, len(solution)))
        error = super().error
        return np.concatenate([error(fold, problem, solution.take(b), metric) for b in batches])


class CondensedFolds:
    """Folds of tall least squares, as the cross-products of each. It works as `RowFolds` does."""

    def __init__(self, like: Dataset, parts: list[CrossProducts], intercept: bool) -> None:
        self._parts, self._intercept = parts, intercept
        self.whole = pool(parts).as_rows(like, intercept=intercept)
        self.sizes, self.per_repeat = np.array([part.weight for part in parts]), len(parts)

    def training(self, fold: int) -> Dataset:
        others = [part for index, part in enumerate(self._parts) if index != fold]
        return pool(others).as_rows(self.whole, intercept=self._intercept)

    def error(self, fold: int, problem: Problem, solution: Solution, metric: Metric) -> Floats:
        """Score the fold's residuals, whose sum of squares is that of `root` times a vector."""
        part, (_, schema) = self._parts[fold], problem.stated
        design, columns, scaled, intercepts = problem.by_response(solution)
        coefs = scaled / design.scale[columns]
        for dummies, effects in design.absent_levels(schema, columns, scaled):
            columns = np.append(columns, dummies)
            coefs = np.column_stack([coefs, np.outer(effects, np.ones(len(dummies)))])
        p = schema.size
        of_x, of_y, of_ones = part.root[:, columns], part.root[:, p:-1], part.root[:, -1]
        # The cross-products are taken about an origin, where each fit has this residual.
        at_origin = np.tile(part.origin[p:], len(solution)) - problem.level - intercepts
        at_origin -= coefs @ (part.origin[columns] - design.mean[columns])
        residuals = np.tile(of_y.T, (len(solution), 1)) + np.outer(at_origin, of_ones)
        residuals -= coefs @ of_x.T
        root_mean_square = np.linalg.norm(residuals, axis=1) / np.sqrt(part.weight)
        y = np.zeros(self.whole.y[:1].shape)  # One row stands for them all.
        return metric.score(y, root_mean_square.reshape(-1, *y.shape), np.ones(1))


Folds = RowFolds | CondensedFolds


def choose_folds(spec: Specification, data: Dataset, splits: Splits, metric: Metric) -> Folds:
    """Condense the folds if the data are tall, and the folds few and a partition of the rows."""
    tested = sum(map(len, splits.test))
    few = len(splits.test) * data.X.shape[1] <= _CONDENSED_ROWS * tested
    suited = metric.quadratic and spec.condensable and few and worth_condensing(data)
    if suited and tested == data.count and splits.is_partition:
        return CondensedFolds(data, cross_products(data, splits.test), spec.intercept)
    return RowFolds(data, splits, metric.by_class)


def worth_one_gram(folds: Folds, problem: Problem, solution: Solution) -> bool:
    """Tell from the whole data's path whether the folds should share one Gram matrix.

    Each then solves on all the columns, and needs no screening.
    """
    data = folds.whole
    if not isinstance(folds, RowFolds) or data.lazy or folds.per_repeat < _LEAST_FOLDS:
        return False
    if data.responses or problem.design.sparse or not problem.loss.quadratic:
        return False
    if not problem.convex:  # It may be solved as many small lassos.
        return False
    n, p = problem.design.shape
    fits = p <= max(_COLUMNS_PER_ROW * n, _FEW_COLUMNS) and max(n, p) * p <= _MOST_ENTRIES
    used = len(solution.columns) >= _WIDELY_USED * p or n * p <= _SMALL
    return bool(fits and used and n * p**2 >= _LEAST_WORK)


def worth_running_in_step(folds: Folds, problem: Problem, working_bytes: int) -> bool:
    """Tell whether the folds should share their passes over X, if each copies `working_bytes`.

    That pays if X is large and wide, and few of its columns are used. The folds are then all in
    memory at once, and may take as much of it as X does.
    """
    X, count = folds.whole.X, min(len(folds.sizes), FOLDS_IN_STEP)
    if not isinstance(X, np.ndarray) or X.nbytes < _BEYOND_CACHE or count < _LEAST_FOLDS:
        return False
    n, p = problem.design.shape  # Both count each response.
    if p <= _COLUMNS_PER_ROW * n or working_bytes >= _WIDELY_USED * X.nbytes:
        return False
    each = working_bytes + _GRADIENTS_PER_FOLD * BYTES_PER_ENTRY * (n + p)
    return count * each <= max(X.nbytes, _MODEST_BYTES) and jobs_within_memory(count, each) == count
