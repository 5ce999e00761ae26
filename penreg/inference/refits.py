"""Fit a model to each resample, in parallel batches."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import InputError, UnboundedError
from penreg.fitting.grid import Grid
from penreg.fitting.tracer import Tracer
from penreg.inference.resampling import Pairs, Residuals
from penreg.problem import Problem, Specification
from penreg.runtime.parallel import choose_jobs, run_tasks
from penreg.runtime.threads import own_threads
from penreg.solvers.method import Segment
from penreg.solvers.quadratic.active_set import ActiveSet
from penreg.solvers.quadratic.engine import LeastSquares, Points
from penreg.solvers.working_set import WorkingSet
from penreg.terms.context import Pilot

_MOST_ATTEMPTS = 30  # If half of all resamples have a fit, one run in 10⁹ fails so often.
# Batches are short and many, so that the workers finish together and Ctrl-C is prompt.
_BATCH_SECONDS, _FEWEST_BATCHES = 0.25, 8
_CLOCK_TICK = 1e-4  # Seconds. A coarse clock may show none at all.
# A quicker fit is mostly Python, for which threads only take turns.
_FIT_SECONDS_WORTH_THREADS = 0.005
# Limits on the columns, the responses and their cells, for solving on one Gram matrix.
_MOST_COLUMNS, _MOST_RESPONSES, _MOST_CELLS = 500, 100, 4_000_000
_NEGLIGIBLE_LAM = 1e-10  # As a share of the problem's natural lambda.
# Fits on one Gram matrix have no duality gap, so their gradients must be within this share of tol.
_SHARE_OF_TOL = 1e-3


class Draw(NamedTuple):
    """One resample's non-zero coefficients, in the data's units."""

    columns: Indices
    coef: Floats
    intercept: float
    redrawn: int

    @classmethod
    def of(cls, columns: Indices, coef: Floats, intercept: float, redrawn: int = 0) -> Draw:
        """Leave out the zeros."""
        return cls(columns[coef != 0], coef[coef != 0], intercept, redrawn)


@dataclass(frozen=True, eq=False)
class Refits:
    """The work of a bootstrap. Each resample has its own seed, so batching changes nothing."""

    spec: Specification
    grid: Grid
    source: Pairs | Residuals
    seed: int

    def run(self, draws: int, n_jobs: int | None, threads: bool) -> list[Draw]:
        """Time the first few resamples, and share out the rest accordingly."""
        step = self._step()
        started = time.thread_time()
        first = self._batch((range(min(step, draws)), step))
        seconds = max(time.thread_time() - started, _CLOCK_TICK)
        threads = threads and seconds > _FIT_SECONDS_WORTH_THREADS
        steps_per_batch = min(int(_BATCH_SECONDS / seconds), draws // step // _FEWEST_BATCHES)
        size = step * max(1, steps_per_batch)
        batches = run_tasks(
            self._batch,
            [(range(start, min(start + size, draws)), step) for start in range(step, draws, size)],
            n_jobs=choose_jobs(n_jobs, seconds * draws / step, threads=threads),
            threads=threads,
            label="Bootstrap",
        )
        return first + [draw for batch in batches for draw in batch]

    def _step(self) -> int:
        """Return how many resamples to solve at once: many, if they differ in y alone."""
        n, p = self.source.data.X.shape
        native = self.spec.solver in ("auto", "native")
        if isinstance(self.source, Residuals) and native and p <= _MOST_COLUMNS:
            with suppress(InputError):  # A term that learns from y asks for a real pilot.
                Problem.build(self.spec, self.source.data, Pilot())
                return int(np.clip(_MOST_CELLS // n, 1, _MOST_RESPONSES))
        return 1

    def _batch(self, work: tuple[range, int]) -> list[Draw]:
        indices, step = work
        with own_threads(most=1):  # As in a worker, so that sums are rounded alike.
            if step == 1:
                return [self._alone(index) for index in indices]
            starts = range(0, len(indices), step)
            return [draw for at in starts for draw in self._together(indices[at : at + step])]

    def _generator(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, index])

    def _alone(self, index: int) -> Draw:
        """Fit one resample, drawing it again while it has no fit."""
        rng = self._generator(index)
        for attempt in range(_MOST_ATTEMPTS):
            try:
                tracer = Tracer(self.spec, self.source.draw(rng))
                solution = tracer.solve(self.grid)[0]
            except (InputError, UnboundedError) as error:
                failure = error
                continue
            columns = solution.columns
            coefs, intercepts = tracer.problem.unscale(columns, solution.coefs, solution.intercepts)
            return Draw.of(columns, coefs[0], intercepts[0], attempt)
        raise UnboundedError(
            f"{_MOST_ATTEMPTS} resamples in a row had no fit, so these data are too few to "
            f"bootstrap this model. Penalize it more. The last one failed with: {failure}"
        ) from failure

    def _together(self, indices: range) -> list[Draw]:
        """Fit resamples on one Gram matrix, and on its own any that is not shown to be optimal."""
        assert self.grid.lams is not None
        data = self.source.data
        problem = Problem.build(self.spec, data, Pilot())
        if not problem.movable.any():
            return [self._alone(index) for index in indices]
        drawn = np.array([self.source.draw(self._generator(index)).y for index in indices])
        responses = problem.y + (drawn - data.y)[:, problem.design.rows]
        means = self.spec.intercept * (responses @ problem.weights)
        columns, coefs, optimal = _solve(problem, responses - means[:, None], self.grid.lams[0])
        coefs, intercepts = problem.unscale(columns, coefs, means)
        return [
            Draw.of(columns, coefs[row], intercepts[row]) if optimal[row] else self._alone(index)
            for row, index in enumerate(indices)
        ]


def _solve(problem: Problem, responses: Floats, lam: float) -> tuple[Indices, Floats, Mask]:
    """Solve an elastic net for each response, and tell which meet the optimality conditions."""
    working = WorkingSet(problem, np.flatnonzero(problem.movable))
    columns, block, count = working.columns, working.block, len(responses)
    weights = (problem.loss.quadratic or 1.0) * problem.weights
    terms = working.penalty, working.fixed, working.lower, working.upper
    squares = LeastSquares(block, weights, responses, *terms)
    lams = np.full(count, lam)
    starts = Points(np.zeros((count, len(columns))), lams)
    tiny = _NEGLIGIBLE_LAM * problem.balanced_lam
    segment = Segment(lams, by_budget=False, floor=0.0, tiny=tiny, accuracy=0.0)
    coefs = ActiveSet().trace(squares, starts, segment).coefs

    # At the optimum, score_j = l1_j sign(b_j) where b_j is not 0, and |score_j| ≤ l1_j where it is.
    shrinkage = problem.shrinkage(lam, columns)
    l1, ridge = shrinkage.weights(1), shrinkage.weights(2)
    residuals = responses - block.predict(coefs)
    scores = block.correlate(residuals * weights) - 2 * ridge * coefs
    excess = np.where(coefs == 0, np.abs(scores) - l1, np.abs(scores - l1 * np.sign(coefs)))
    allowed = _SHARE_OF_TOL * problem.spec.tol * problem.gradient_units[columns]
    return columns, coefs, (excess - allowed).max(axis=1) <= 0
