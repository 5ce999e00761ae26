"""The cross-validation driver. It knows no solver: it asks `Tracer` for paths."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.data.design import BYTES_PER_ENTRY
from penreg.data.memory import jobs_within_memory
from penreg.data.unseen import depth_of_user
from penreg.errors import InputError, UnboundedError
from penreg.fitting.curve import Curve
from penreg.fitting.edges import ends_path
from penreg.fitting.extension import most_extensions, next_decade
from penreg.fitting.folds import Folds, worth_one_gram, worth_running_in_step
from penreg.fitting.grid import Grid
from penreg.fitting.least_squares import as_least_squares
from penreg.fitting.metrics import Metric, choose_metric
from penreg.fitting.tracer import Tracer
from penreg.fitting.trials import Candidate, FoldScores, Trial, score_folds
from penreg.problem import Specification
from penreg.results.cv import CV, OUTSIDE_DOMAIN
from penreg.results.path import Path, most_penalized_first
from penreg.runtime.parallel import choose_jobs, configured_jobs, run_tasks
from penreg.solution import Solution
from penreg.terms.penalty import has_budget

# If most folds have no fit, those that are left do not stand for the data.
_LEAST_SHARE_FITTED = 0.5
# Each model holds a solver's arrays until its curve is done, so only so many go side by side.
_MODELS_AT_ONCE = 8
# Seconds. A shorter path on wide data is mostly screening, where threads would queue for the GIL.
_SHORT_WIDE_PATH = 0.015


def cross_validate(
    spec: Specification, folds: Folds, grid: Grid, scoring: Any, n_jobs: int | None, relax: float
) -> CV:
    """Score a grid on each fold, extend it if need be, and apply both rules of choice."""
    return cross_validate_each([Candidate(spec)], folds, grid, scoring, n_jobs, relax)[0]


def cross_validate_each(
    candidates: Sequence[Candidate],
    folds: Folds,
    grid: Grid,
    scoring: Any,
    n_jobs: int | None,
    relax: float,
) -> list[CV]:
    """Cross-validate several models on the same folds, each along its own path.

    Where the metric is a loss, it is the first model's for all, with what that learned from y.
    """
    candidates, folds, scoring = as_least_squares(candidates, folds, scoring)
    n_jobs = 1 if folds.whole.lazy else n_jobs  # Dask shares out each pass.
    results: list[CV] = []
    shared: Metric | None = None
    for start in range(0, len(candidates), _MODELS_AT_ONCE):
        started = time.perf_counter()
        some = candidates[start : start + _MODELS_AT_ONCE]
        first = _Run(some[0], folds, grid, scoring, relax, shared)
        shared = first.metric if first.metric.is_loss else None
        runs = [first, *(_Run(other, folds, grid, scoring, relax, shared) for other in some[1:])]
        first.begin()
        jobs, threads = n_jobs, all(run.tracer.threads for run in runs)
        if threads:  # Threads start cheaply, so a rough time will do, and no fold need wait.
            jobs = _thread_count(n_jobs, first.tracer, folds, time.perf_counter() - started)
        local_jobs = jobs if jobs and threads and len(runs) > 2 else 1
        run_tasks(_Run.begin, runs[1:], n_jobs=local_jobs, threads=True, local=True)

        while unfinished := [run for run in runs if run.unscored]:
            trials = [run.trial() for run in unfinished]
            fitting = jobs_within_memory(jobs, max(run.working_bytes for run in unfinished))
            local = threads and not configured_jobs()  # The user's joblib back end comes first.
            in_step = local and all(
                worth_running_in_step(folds, run.tracer.problem, run.working_bytes)
                for run in unfinished
            )
            scores = score_folds(folds, trials, fitting, threads=threads, in_step=in_step)
            for run, by_fold in zip(unfinished, scores, strict=True):
                run.record(by_fold)
        results += [run.result() for run in runs]
    return results


def _thread_count(n_jobs: int | None, tracer: Tracer, folds: Folds, seconds: float) -> int:
    """Return how many threads the folds repay, if one path on all the data takes `seconds`."""
    n, p = tracer.problem.design.shape
    holds_gil = p > n and seconds < _SHORT_WIDE_PATH
    return choose_jobs(n_jobs, 0 if holds_gil else len(folds.sizes) * seconds, threads=True)


class _Points(NamedTuple):
    """Consecutive points of a grid: the solution on all the data, and refits that may be fewer."""

    solution: Solution
    budgets: Floats | None
    fits: Solution


class _Run:
    """One model's cross-validation. It solves on all the data, and asks for the folds' scores."""

    unscored: _Points | None

    def __init__(
        self,
        candidate: Candidate,
        folds: Folds,
        grid: Grid,
        scoring: Any,
        relax: float,
        shared: Metric | None,
    ) -> None:
        self._candidate, self._grid, self._relax = candidate, grid, relax
        self._folds, self._curve = folds, Curve.of(folds.sizes, folds.per_repeat)
        self._segment: _Segment | None = None
        self._extensions_left = most_extensions(grid)
        with candidate.labelling_errors():
            self.tracer = Tracer(candidate.spec, folds.whole, relax=relax)
            # What the loss learned from all the data scores every fold.
            self.metric = shared or choose_metric(
                scoring, self.tracer.problem.stated_loss, folds.whole
            )
        if candidate.stated_loss:  # Results show this one.
            self.tracer.problem = replace(self.tracer.problem, stated_loss=candidate.stated_loss)

    def begin(self) -> None:
        """Solve on the grid that was asked for."""
        with self._candidate.labelling_errors():
            solution, budgets = self.tracer.solve_to_choose(self._grid)
            fits = self.tracer.refit(solution, may_end=self._grid.automatic, partly=True)
        self.unscored = _Points(solution, budgets, fits)

    @property
    def working_bytes(self) -> int:
        """About what each fold will copy of a dense X: the columns that the whole data used."""
        assert self.unscored is not None
        problem, features = self.tracer.problem, self._folds.whole.schema.size
        columns = min(len(self.unscored.solution.columns), features)
        return 0 if problem.design.sparse else BYTES_PER_ENTRY * len(problem.rows) * columns

    def trial(self) -> Trial:
        """Return what each fold is to fit and score next."""
        assert self.unscored is not None
        solution, budgets, fits = self.unscored
        if not self._grid.automatic:
            targets = self._grid
        elif budgets is None:
            targets = Grid(lams=solution.lams[: len(fits)])
        else:
            targets = Grid(budgets=budgets[: len(fits)])
        shares_gram = worth_one_gram(self._folds, self.tracer.problem, solution)
        return Trial(self._candidate, targets, self.metric, self._relax, shares_gram)

    def record(self, scores: Sequence[FoldScores]) -> None:
        """Take the folds' scores, and solve a decade further if the error still falls."""
        assert self.unscored is not None
        errors, solved, partial = map(np.array, zip(*scores, strict=True))
        new = _Segment(*self.unscored, errors, solved, partial)
        with self._candidate.labelling_errors():
            if self._segment is None:
                self._segment, self._kept = new, _folds_with_fits(new.solved, self._candidate.spec)
                self._curve = self._curve.keeping(self._kept)
            else:
                self._segment += new
            self.unscored = self._extension(self._segment)

    def _extension(self, segment: _Segment) -> _Points | None:
        if not self._extensions_left or not segment.complete:
            return None
        if not self._curve.still_falling(self.metric.sign * segment.errors[self._kept]):
            return None
        if (more := next_decade(self.tracer, segment.solution, self._grid.form)) is None:
            return None
        self._extensions_left -= 1
        try:
            return _Points(*more, self.tracer.refit(more[0], may_end=True, partly=True))
        except UnboundedError:  # Not even the first of the new points can be relaxed.
            return None

    def result(self) -> CV:
        """Apply both rules of choice."""
        segment, robust = self._segment, self.tracer.problem.stated_loss.robust
        assert segment is not None
        with self._candidate.labelling_errors():
            path = self.tracer.as_path(
                segment.solution, segment.budgets, segment.fits, self._grid.form
            )
            errors = segment.errors[self._kept]
            outside = self._outside_domain(segment)
            if outside.all():
                raise InputError(f"At every point of the grid, {OUTSIDE_DOMAIN}")
            cv = _choose(self.tracer, path, errors, self._curve, self.metric, paired=robust)
        beside_best = slice(max(cv.index_min - 1, 0), cv.index_min + 2)
        if outside[beside_best].any():
            cause = f"At {outside.sum()} of {len(outside)} points, {OUTSIDE_DOMAIN}"
            warnings.warn(f"cv may have missed the best fit. {cause}", stacklevel=depth_of_user())
        return replace(
            cv,
            folds_left_out=tuple(np.flatnonzero(~self._kept).tolist()),
            partial_refits=int(segment.partial.sum()),
            outside_domain=int(outside.sum()),
        )

    def _outside_domain(self, segment: _Segment) -> Mask:
        """Tell at which points some fold has a fit, but a user's loss has no held-out value."""
        limited = self.metric.is_loss and not self.tracer.problem.stated_loss.likelihood
        undefined = segment.solved & ~np.isfinite(segment.errors)
        return np.asarray(undefined.any(axis=0) & limited)


@dataclass(frozen=True, eq=False)
class _Segment:
    """`_Points` with their `FoldScores`, which are folds x refits."""

    solution: Solution
    budgets: Floats | None
    fits: Solution
    errors: Floats
    solved: Mask
    partial: Mask

    @property
    def complete(self) -> bool:
        return len(self.fits) == len(self.solution)

    def __add__(self, more: _Segment) -> _Segment:
        return _Segment(
            Solution.join([self.solution, more.solution]),
            None if self.budgets is None else np.r_[self.budgets, more.budgets],
            Solution.join([self.fits, more.fits]),
            np.hstack([self.errors, more.errors]),
            np.hstack([self.solved, more.solved]),
            np.hstack([self.partial, more.partial]),
        )


def _folds_with_fits(solved: Mask, spec: Specification) -> Mask:
    """Return the folds that have a fit at some point. The others can't tell the points apart."""
    kept = np.asarray(solved.any(axis=1))
    if kept.mean() < _LEAST_SHARE_FITTED:
        cause = (
            "unpenalized columns, or are fewer than those. Use select, or penalize every column"
            if has_budget(spec.penalty)
            else f"coefficients that {spec.penalty!r} no longer shrinks. Add a ridge part"
        )
        raise UnboundedError(
            f"{spec.loss!r} has no minimum in {np.count_nonzero(~kept)} of the {len(kept)} folds, "
            f"whose training rows are separated by {cause}, as with fixed=0.001 * L2()."
        )
    return kept


def _choose(
    tracer: Tracer, path: Path, errors: Floats, curve: Curve, metric: Metric, *, paired: bool
) -> CV:
    """Find the best point, and the most penalized one within one standard error of it.

    A point that some fold can't score is no candidate, as when a correlation meets the null fit.
    """
    mean, se = curve.mean(errors), curve.standard_error(errors)
    order = most_penalized_first(path)
    order = order[~np.isnan(mean[order])]
    if len(order) == 0:
        raise InputError(
            f"The metric ({metric.name}) is NaN on a fold. Use fewer folds, or another metric."
        )
    best = int(order[np.argmin(metric.sign * mean[order])])
    with np.errstate(invalid="ignore"):  # The best may be infinite.
        # Outliers inflate a robust loss's errors at all points alike, and pairing cancels that.
        leeway = curve.standard_error(errors - errors[:, [best]]) if paired else se[best]
        near = (mean == mean[best]) | (metric.sign * (mean - mean[best]) <= leeway)
    one_se = int(order[np.argmax(near[order])])
    at_edge = len(order) > 1 and best in (order[0], order[-1])
    cv = CV(path, errors, mean, se, metric.name, best, one_se, at_edge, metric.sign < 0)
    return replace(cv, at_path_end=at_edge and ends_path(tracer, path, best, order))
