"""Fit models to each fold's training rows, and score them on the rows held out."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask, Matrix
from penreg.data.dataset import Dataset
from penreg.data.passes import column_products
from penreg.errors import InfeasibleError, UnboundedError
from penreg.fitting.folds import FOLDS_IN_STEP, Folds
from penreg.fitting.grid import Grid
from penreg.fitting.metrics import Metric
from penreg.fitting.relax import still_penalized
from penreg.fitting.tracer import Tracer
from penreg.problem import Specification
from penreg.runtime.in_step import out_of_step, run_in_step
from penreg.runtime.parallel import choose_jobs, configured_jobs, run_tasks
from penreg.runtime.threads import own_threads
from penreg.solution import Solution
from penreg.solvers.base import UnaffordableError
from penreg.terms.loss import Loss
from penreg.terms.penalty import has_budget


@dataclass(frozen=True)
class Candidate:
    """A model, and if it is one of several, the `label` that tells it from the others.

    `stated_loss` is the user's own, where the model has a built-in loss in its place.
    """

    spec: Specification
    label: str = ""
    stated_loss: Loss | None = None

    def labelling_errors(self) -> AbstractContextManager[None]:
        """Add the label to any error."""
        return labelling_errors(self.label)


@contextmanager
def labelling_errors(label: str) -> Iterator[None]:
    """Note on any error which model, of several, it is about."""
    try:
        yield
    except Exception as error:
        if label:
            error.add_note(f"This is for the model with {label}.")
        raise


class Trial(NamedTuple):
    """A model to be fitted at the lambdas or budgets of a grid, and scored."""

    candidate: Candidate
    grid: Grid
    metric: Metric
    relax: float
    shares_gram: bool


class FoldScores(NamedTuple):
    """Each point's error in one fold, NaN unless it was `solved`, and if its refit is `partial`."""

    errors: Floats
    solved: Mask
    partial: Mask


@dataclass(frozen=True, eq=False)
class _Round:
    """The trials as one object, which a cluster's workers are then sent only once."""

    trials: Sequence[Trial]


#: A fold, and which trials to run in it.
_Task = tuple[int, slice]


def score_folds(
    folds: Folds, trials: Sequence[Trial], n_jobs: int | None, *, threads: bool, in_step: bool
) -> list[list[FoldScores]]:
    """Return each trial's scores in each fold.

    A task is all the trials in one fold, which share its training data. Only where that would
    leave cores idle are the trials divided. Folds that run `in_step` share passes over X.
    """
    count = len(folds.sizes)
    shares = 1 if in_step else min(math.ceil((os.cpu_count() or 1) / count), len(trials))
    tasks = [(fold, slice(k, None, shares)) for fold in range(count) for k in range(shares)]
    work = partial(_score_fold, folds, _Round(trials))
    with (
        own_threads(),  # Once for all the folds, since setting BLAS's threads is slow.
        out_of_step(),  # If a fold cross-validates a pilot fit, those folds keep to themselves.
    ):
        if in_step:
            done = _run_in_step(work, tasks, folds.whole.X, n_jobs)
        else:
            done = _run(work, tasks, n_jobs, threads)
    scores: list[list[FoldScores]] = [[] for _ in trials]
    for (_, some), results in zip(tasks, done, strict=True):
        for by_fold, result in zip(scores[some], results, strict=True):
            by_fold.append(result)
    return scores


def _run(
    work: Callable[[_Task], list[FoldScores]], tasks: list[_Task], n_jobs: int | None, threads: bool
) -> list[list[FoldScores]]:
    """Run each task. Without `n_jobs`, the first one's time decides whether workers would pay.

    The path's own time would not tell, since it includes importing CVXPY.
    """
    done = []
    if n_jobs is None and not configured_jobs():
        started = time.perf_counter()
        done.append(work(tasks[0]))
        seconds = (len(tasks) - 1) * (time.perf_counter() - started)
        n_jobs = choose_jobs(None, seconds, threads=threads)
    rest, n_jobs = tasks[len(done) :], choose_jobs(n_jobs, 0.0, threads=threads)
    return done + run_tasks(work, rest, n_jobs=n_jobs, threads=threads, label="Cross-validation")


def _run_in_step(
    work: Callable[[_Task], list[FoldScores]], tasks: list[_Task], X: Matrix, n_jobs: int | None
) -> list[list[FoldScores]]:
    """Run the tasks in groups, one after another. Each group shares its passes over X."""
    from joblib import effective_n_jobs

    workers = effective_n_jobs(choose_jobs(n_jobs, seconds=math.inf, threads=True))
    size = math.ceil(len(tasks) / math.ceil(len(tasks) / FOLDS_IN_STEP))  # As even as can be.
    groups = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    run = partial(run_in_step, work, X=X, multiply=partial(column_products, X), workers=workers)
    done = run_tasks(run, groups, n_jobs=1, threads=True, label="Cross-validation")
    return [scores for group in done for scores in group]


def _score_fold(folds: Folds, round_: _Round, task: _Task) -> list[FoldScores]:
    fold, some = task
    try:
        with own_threads():  # As in a worker, since BLAS's threads would change the round-off.
            training = folds.training(fold)
            return [_score(trial, folds, fold, training) for trial in round_.trials[some]]
    except InfeasibleError as error:  # All the rows together had a fit.
        error.add_note(f"This is on the training rows of fold {fold}.")
        raise


def _score(trial: Trial, folds: Folds, fold: int, training: Dataset) -> FoldScores:
    """Score the points that have a finite optimum on a fold's training rows.

    If some point has none, nor have those at smaller lambdas, so the largest come first.
    """
    candidate, grid, metric, relax, shares_gram = trial
    targets = grid.targets
    assert targets is not None
    errors = np.full(len(targets), np.nan)
    solved, partial = np.zeros((2, len(targets)), dtype=bool)
    with candidate.labelling_errors(), suppress(UnboundedError):
        whole = folds.whole if shares_gram else None
        tracer = Tracer(candidate.spec, training, condense=False, relax=relax, whole=whole)
        for points, part in _in_path_order(grid):
            solution = _solve_fold(tracer, part)
            # Under a penalty that levels off, even partial refits may end before the path does.
            fits = tracer.refit(
                solution, may_end=not has_budget(candidate.spec.penalty), partly=True
            )
            if solution.ending:
                points = points[np.isin(targets[points], solution.lams)]
            points = points[: len(fits)]
            errors[points], solved[points] = folds.error(fold, tracer.problem, fits, metric), True
            if relax == 1:
                held, shrunk = still_penalized(tracer.problem, fits)
                partial[points] = held.any(axis=1) | shrunk
    return FoldScores(errors, solved, partial)


def _solve_fold(tracer: Tracer, grid: Grid) -> Solution:
    """Solve on a fold, raising any budget that it can't meet to the least that it can.

    A fold scales the columns in its own way, so constraints may force a larger penalty on it.
    """
    if grid.lams is not None:
        return tracer.solve_lams(grid.lams, "penalized", may_end=True)[0]
    try:
        return tracer.solve(grid)[0]
    except UnaffordableError as error:
        assert grid.budgets is not None
        return tracer.solve(replace(grid, budgets=np.maximum(grid.budgets, error.least)))[0]


def _in_path_order(grid: Grid) -> list[tuple[Indices, Grid]]:
    """Split a grid into its falling positive lambdas and its zeros, each with their places."""
    assert grid.targets is not None
    if grid.lams is None:
        return [(np.arange(len(grid.targets)), grid)]
    order = np.argsort(-grid.lams, kind="stable")
    parts = np.split(order, [np.count_nonzero(grid.lams)])
    return [(places, Grid(lams=grid.lams[places])) for places in parts if len(places)]
