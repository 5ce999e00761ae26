"""The cross-validation driver. It knows no solver: it asks `Tracer` for paths."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import InputError, UnboundedError
from penreg.folds import Folds
from penreg.metrics import Metric, choose_metric
from penreg.parallel import choose_jobs, configured_jobs, run_tasks
from penreg.problem import Specification
from penreg.results.cv import CV
from penreg.solution import Solution
from penreg.tracer import Grid, Tracer

# An automatic grid is extended a decade at a time, at most this often.
_MOST_EXTENSIONS = 4
# The fit has saturated once it leaves less than this share of the null model's loss.
_SATURATED = 1e-6


def cross_validate(
    spec: Specification, folds: Folds, grid: Grid, scoring: Any, n_jobs: int | None, relax: float
) -> CV:
    """Score a grid on each fold, extend it if need be, and apply both rules of choice."""
    sizes, started = folds.sizes, time.perf_counter()
    tracer, count = Tracer(spec, folds.whole, relax=relax), len(sizes)
    loss = tracer.problem.loss  # What it learned from all the data scores every fold.
    metric = choose_metric(scoring, loss)
    solution, budgets = tracer.solve(grid)
    fits = tracer.refit(solution, may_end=grid.automatic)
    if tracer.threads:  # Threads start cheaply, so a rough time will do, and no fold need wait.
        n_jobs = choose_jobs(n_jobs, count * (time.perf_counter() - started), threads=True)

    def fold_errors(solution: Solution, budgets: Floats | None, points: int) -> Floats:
        """Score the first `points`, or as many of them as every fold can relax."""
        lams = solution.lams[:points]
        targets = Grid(lams=lams) if budgets is None else Grid(budgets=budgets[:points])
        task = partial(_fold_error, spec, folds, targets, metric, relax, grid.automatic)
        errors = _run_folds(task, count, n_jobs, tracer.threads)
        shared = min(map(len, errors))
        return np.array([fold[:shared] for fold in errors])

    errors = fold_errors(solution, budgets, len(fits))
    curve = Curve(sizes / sizes.sum(), folds.per_repeat)
    extensible = grid.automatic and grid.min_ratio is None and grid.points > 2
    for _ in range(_MOST_EXTENSIONS * extensible):
        if (
            errors.shape[1] < len(solution)
            or not curve.still_falling(metric.sign * errors)
            or tracer.unexplained(solution) < _SATURATED
        ):
            break
        ratio = solution.lams[-1] / solution.lams[-2]
        steps = np.arange(1, np.ceil(np.log(0.1) / np.log(ratio)) + 1)
        more, more_budgets = tracer.solve_lams(solution.lams[-1] * ratio**steps, grid.form)
        if more.losses[-1] > solution.losses[-1] - _SATURATED * tracer.problem.loss_unit:
            break
        try:
            more_fits = tracer.refit(more, may_end=True)
            errors = np.hstack([errors, fold_errors(more, more_budgets, len(more_fits))])
        except UnboundedError:  # Not even the first of the new points can be relaxed.
            break
        solution, fits = Solution.join([solution, more]), Solution.join([fits, more_fits])
        if budgets is not None and more_budgets is not None:
            budgets = np.concatenate([budgets, more_budgets])

    if np.isnan(errors).any():
        raise InputError(f"The metric ({metric.name}) is NaN on a fold. Use another metric.")
    mean, se = curve.mean(errors), curve.standard_error(errors)
    path = tracer.as_path(solution, budgets, fits.take(np.arange(len(mean))))
    order = np.argsort(-path.lams if budgets is None else path.budgets, kind="stable")
    best = int(order[np.argmin(metric.sign * mean[order])])
    # Outliers inflate a robust loss's errors at all points alike, and pairing cancels that.
    leeway = curve.standard_error(errors - errors[:, [best]]) if loss.robust else se[best]
    one_se = int(order[np.argmax((metric.sign * (mean - mean[best]) <= leeway)[order])])
    at_edge = len(order) > 1 and best in (order[0], order[-1])
    return CV(path, errors, mean, se, metric.name, best, one_se, at_edge)


@dataclass(frozen=True, eq=False)
class Curve:
    """Statistics over the folds, each weighted by its `share` of the data."""

    share: Floats
    per_repeat: int

    def mean(self, errors: Floats) -> Floats:
        return self.share @ errors

    def standard_error(self, errors: Floats) -> Floats:
        """Return √(weighted variance / (k - 1)), for the k folds of one repeat."""
        with np.errstate(invalid="ignore"):
            deviations = np.sqrt(self.share)[:, None] * (errors - self.mean(errors))
        return np.hypot.reduce(np.abs(deviations)) / np.sqrt(max(self.per_repeat - 1, 1))

    def still_falling(self, errors: Floats) -> bool:
        """Tell whether the error is least at the end, and fell clearly over the last tenth."""
        mean, earlier = self.mean(errors), -1 - max(errors.shape[1] // 10, 1)
        fall = (errors[:, earlier] - errors[:, -1])[:, None]
        clear = max(self.standard_error(fall)[0], 0.01 * abs(mean[-1]))
        return bool(mean[-1] <= mean.min() and self.mean(fall)[0] > clear)


def _run_folds(
    task: Callable[[int], Floats], count: int, n_jobs: int | None, threads: bool
) -> list[Floats]:
    """Run each fold. Without `n_jobs`, the first one's time decides whether workers would pay.

    The path's own time would not tell, since it includes importing CVXPY.
    """
    done = []
    if n_jobs is None and not configured_jobs():
        started = time.perf_counter()
        done.append(task(0))
        n_jobs = choose_jobs(None, (count - 1) * (time.perf_counter() - started), threads=threads)
    rest = range(len(done), count)
    n_jobs = choose_jobs(n_jobs, 0.0, threads=threads)
    return done + run_tasks(task, rest, n_jobs=n_jobs, threads=threads, label="Cross-validation")


def _fold_error(
    spec: Specification,
    folds: Folds,
    grid: Grid,
    metric: Metric,
    relax: float,
    may_end: bool,
    fold: int,
) -> Floats:
    tracer = Tracer(spec, folds.training(fold), condense=False, relax=relax)
    fits = tracer.refit(tracer.solve(grid)[0], may_end=may_end)
    return folds.error(fold, tracer.problem, fits, metric)
