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
from penreg.fitting.curve import Curve
from penreg.fitting.folds import Folds
from penreg.fitting.grid import Grid
from penreg.fitting.metrics import Metric, choose_metric
from penreg.fitting.tracer import Tracer
from penreg.problem import Specification
from penreg.results.cv import CV
from penreg.results.path import Path, most_penalized_first
from penreg.runtime.parallel import choose_jobs, configured_jobs, run_tasks
from penreg.solution import Solution

# An automatic grid is extended a decade at a time, at most this often.
_MOST_EXTENSIONS = 4
# The fit has saturated once it leaves less than this share of the null model's loss.
_SATURATED = 1e-6


def cross_validate(
    spec: Specification, folds: Folds, grid: Grid, scoring: Any, n_jobs: int | None, relax: float
) -> CV:
    """Score a grid on each fold, extend it if need be, and apply both rules of choice."""
    curve, started = Curve.of(folds.sizes, folds.per_repeat), time.perf_counter()
    tracer = Tracer(spec, folds.whole, relax=relax)
    loss = tracer.problem.loss  # What it learned from all the data scores every fold.
    metric = choose_metric(scoring, loss)
    solution, budgets = tracer.solve(grid)
    fits = tracer.refit(solution, may_end=grid.automatic)
    count = len(curve.share)
    if tracer.threads:  # Threads start cheaply, so a rough time will do, and no fold need wait.
        n_jobs = choose_jobs(n_jobs, count * (time.perf_counter() - started), threads=True)

    def score(solution: Solution, budgets: Floats | None, fits: Solution) -> _Stretch:
        points = len(fits)
        lams = solution.lams[:points]
        targets = Grid(lams=lams) if budgets is None else Grid(budgets=budgets[:points])
        task = partial(_fold_error, spec, folds, targets, metric, relax, grid.automatic)
        errors = _run_folds(task, count, n_jobs, tracer.threads)
        shared = min(map(len, errors))
        return _Stretch(solution, budgets, fits, np.array([fold[:shared] for fold in errors]))

    stretch = score(solution, budgets, fits)
    extensible = grid.automatic and grid.min_ratio is None and grid.points > 2
    for _ in range(_MOST_EXTENSIONS * extensible):
        falling = stretch.complete and curve.still_falling(metric.sign * stretch.errors)
        if not falling or (more := _next_decade(tracer, stretch.solution, grid.form)) is None:
            break
        try:
            stretch += score(*more, tracer.refit(more[0], may_end=True))
        except UnboundedError:  # Not even the first of the new points can be relaxed.
            break

    scored = stretch.fits.take(np.arange(stretch.errors.shape[1]))
    path = tracer.as_path(stretch.solution, stretch.budgets, scored)
    return _choose(path, stretch.errors, curve, metric, paired=loss.robust)


@dataclass(frozen=True, eq=False)
class _Stretch:
    """Consecutive points of a grid: the solution on all the data, its refits, and their errors.

    The refits may end before the solution does, and the errors end where any fold's refits do.
    """

    solution: Solution
    budgets: Floats | None
    fits: Solution
    errors: Floats

    @property
    def complete(self) -> bool:
        return self.errors.shape[1] == len(self.solution)

    def __add__(self, more: _Stretch) -> _Stretch:
        return _Stretch(
            Solution.join([self.solution, more.solution]),
            None if self.budgets is None else np.r_[self.budgets, more.budgets],
            Solution.join([self.fits, more.fits]),
            np.hstack([self.errors, more.errors]),
        )


def _next_decade(
    tracer: Tracer, solution: Solution, form: str
) -> tuple[Solution, Floats | None] | None:
    """Solve down to a tenth of the last lambda; or return None if the fit has saturated."""
    if tracer.unexplained(solution) < _SATURATED:
        return None
    ratio = solution.lams[-1] / solution.lams[-2]
    steps = np.arange(1, np.ceil(np.log(0.1) / np.log(ratio)) + 1)
    more, budgets = tracer.solve_lams(solution.lams[-1] * ratio**steps, form)
    if more.losses[-1] > solution.losses[-1] - _SATURATED * tracer.problem.loss_unit:
        return None
    return more, budgets


def _choose(path: Path, errors: Floats, curve: Curve, metric: Metric, *, paired: bool) -> CV:
    """Find the least error, and the most penalized point within one standard error of it."""
    if np.isnan(errors).any():
        raise InputError(f"The metric ({metric.name}) is NaN on a fold. Use another metric.")
    mean, se = curve.mean(errors), curve.standard_error(errors)
    order = most_penalized_first(path)
    best = int(order[np.argmin(metric.sign * mean[order])])
    # Outliers inflate a robust loss's errors at all points alike, and pairing cancels that.
    leeway = curve.standard_error(errors - errors[:, [best]]) if paired else se[best]
    one_se = int(order[np.argmax((metric.sign * (mean - mean[best]) <= leeway)[order])])
    at_edge = len(order) > 1 and best in (order[0], order[-1])
    return CV(path, errors, mean, se, metric.name, best, one_se, at_edge)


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
