"""The features that enter the path first, in each half of a random split of the rows.

What is counted is a unit: a feature, or a group that enters whole. Units are numbered from 1, and
a feature that the penalty can't select has the number 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.dataset import Dataset
from penreg.data.folds import split_rows
from penreg.errors import InputError, UnsupportedError
from penreg.fitting.pilot import strata_of
from penreg.fitting.tracer import Tracer
from penreg.problem import Problem, Specification
from penreg.runtime.threads import own_threads
from penreg.solvers.base import RunawayError

_STEP = 0.9  # The ratio of each lambda to the one before.
_MOST_POINTS = 90  # By then lambda is below 1e-4 of lambda_max.
_POINTS_AT_ONCE = 8  # Only the start of a path is needed, so it is solved in short pieces.


@dataclass(frozen=True, eq=False)
class HalfSamples:
    """The work for one split. It solves `points` of each path at first."""

    spec: Specification
    data: Dataset
    groups: Any
    units: Indices
    size: int
    seed: int
    points: int = _POINTS_AT_ONCE

    def pair(self, index: int) -> tuple[Indices, int]:
        """Return the units that each half takes, joined, and the most points that it needed."""
        data = self.data
        seed = int(np.random.default_rng([self.seed, index]).integers(2**32))
        strata = strata_of(self.spec.loss, data)
        splits = split_rows(2, data.weights, y=data.y, groups=self.groups, strata=strata, seed=seed)
        with own_threads(most=1):  # As in a worker, so that sums are rounded alike.
            halves = [self._first_to_enter(data.keeping(rows)) for rows in splits.test]
        taken, points = zip(*halves, strict=True)
        return np.concatenate(taken), max(points)

    def _first_to_enter(self, half: Dataset) -> tuple[Indices, int]:
        """Return the `size` largest units of the first fit that has so many, and the points used.

        A fused penalty makes coefficients equal, so that none is the largest. If its fit has too
        many units, the fit before it is taken.
        """
        tracer = Tracer(self.spec, half)
        lams = tracer.lam_max() * _STEP ** np.arange(1, _MOST_POINTS + 1)
        may_tie = not half.responses and tracer.problem.penalty.couplings
        taken, done, stop = np.empty(0, np.intp), 0, self.points
        while done < len(lams) and lams[0] > 0:
            try:
                solution = tracer.solve_lams(lams[done:stop], "penalized", may_end=True)[0]
            except RunawayError:
                break
            features, _, scaled_coefs, _ = tracer.problem.in_data_units(solution)
            for squares in (np.atleast_3d(scaled_coefs) ** 2).sum(axis=2):  # Over the responses.
                ranked = _largest_first(self.units[features], squares)
                done += 1
                if len(ranked) <= self.size or not may_tie:
                    taken = ranked[: self.size]
                if len(ranked) >= self.size:
                    return taken, done
            if solution.ending:
                break
            stop = done + _POINTS_AT_ONCE
        return taken, max(done, 1)


def _largest_first(units: Indices, squares: Floats) -> Indices:
    """Return the non-zero units by their sums of squares, given each feature's unit and square."""
    used = (squares > 0) & (units > 0)
    distinct, places = np.unique(units[used], return_inverse=True)
    sums = np.bincount(places, squares[used])
    return distinct[np.argsort(-sums, kind="stable")]


def selectable(whole: Tracer) -> Mask:
    """Return the features that the penalty may select, or refuse a model that selects none."""
    problem = whole.problem
    spec, schema = problem.stated
    lam_max = whole.lam_max() if problem.spec.penalty else np.inf
    if lam_max == 0:
        raise InputError("No feature enters the model at any lambda, as when y is constant.")
    penalized = (problem.penalty.support & problem.movable)[: problem.stated_size]
    candidates = np.logical_or.reduce(penalized.reshape(schema.size, -1), axis=1)
    if lam_max < np.inf:
        solution = whole.solve_lams(lam_max * np.array([1.0, _STEP]), "penalized", may_end=True)[0]
        features, coefs = problem.in_data_units(solution)[:2]
        entered = np.atleast_3d(coefs).any(axis=2) & candidates[features]
        candidates[features[entered[0]]] = False  # Bounds or ties keep these from zero.
        all_at_once = problem.penalty.couplings and entered[-1].sum() >= candidates.sum()
        if candidates.any() and not all_at_once:
            return candidates
    raise UnsupportedError(
        f"Stability selection needs a penalty that lets features in a few at a time, as L1() does, "
        f"but this model's is {spec.penalty!r}. Add L1() to it."
    )


def units_of(problem: Problem, candidates: Mask) -> Indices:
    """Return the number of each feature's unit."""
    shrinkage, size = problem.penalty.shrinkage, problem.stated_size
    firsts = np.arange(0, size, size // len(candidates))  # Each feature's first coefficient.
    labels = firsts
    if shrinkage.groups is not None:
        enters_whole = (shrinkage.groups >= 0) & (shrinkage.weights(1) == 0)
        group_labels = -1 - shrinkage.groups[firsts]  # Negative, so that no feature has the same.
        labels = np.where(enters_whole[firsts], group_labels, firsts)
    units = np.zeros(len(candidates), np.intp)
    units[candidates] = 1 + np.unique(labels[candidates], return_inverse=True)[1]
    return units
