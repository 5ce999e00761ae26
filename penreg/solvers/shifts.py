"""Moves of the coefficients that a loss is blind to, where no term settles them.

The multinomial loss can't see a shift of one feature's coefficients in every class. One class is
the reference while solving, and the coefficients are then centred. Cox's can't see a combination of
columns that is constant within each stratum. For any other loss these functions change nothing.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Mask, Matrix
from penreg.data.checks import is_sparse
from penreg.data.dataset import Dataset
from penreg.data.design import Design
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.stacked import StackedProblem


def without_absorbed(problem: Problem) -> Problem:
    """Hold at zero each free column whose contrasts are a combination of the others'."""
    if (contrasts := problem.loss.seen_contrasts(problem.y)) is None:
        return problem
    free = np.flatnonzero(problem.free)
    if not 2 <= len(free) <= len(problem.y):
        return problem
    triangle = problem.design.triangle(free, contrasts)
    absorbed = np.isin(np.arange(len(problem.lower)), free[triangle.order[triangle.rank :]])
    return problem.holding(absorbed, 0.0) if absorbed.any() else problem


def with_reference_class(problem: Problem) -> Problem:
    """Hold at zero each free shift's last class, and an absent class's free coefficients."""
    if not isinstance(problem, StackedProblem) or problem.loss.response != "classes":
        return problem
    held = problem.free.reshape(-1, len(problem.absent)) & problem.absent
    held[_shiftable(problem), np.flatnonzero(~problem.absent)[-1]] = True
    return problem.holding(held.ravel(), 0.0)


def centred_classes(problem: Problem, solution: Solution) -> Solution:
    """Shift the coefficients of each feature that is free in every class to a sum of 0."""
    if not isinstance(problem, StackedProblem) or problem.loss.response != "classes":
        return solution
    count = len(problem.absent)
    places = count * np.flatnonzero(_shiftable(problem))[:, None] + np.flatnonzero(~problem.absent)
    columns = np.union1d(solution.columns, places)
    coefs = np.zeros((len(solution), len(columns)))
    coefs[:, np.searchsorted(columns, solution.columns)] = solution.coefs
    places = np.searchsorted(columns, places)
    coefs[:, places] -= coefs[:, places].mean(axis=2, keepdims=True)
    return replace(solution, columns=columns, coefs=coefs)


def as_the_loss_sees(problem: Problem) -> Problem:
    """Return the problem with eta's contrasts in place of eta, since only they fix the fit.

    Those of classes are each row's eta less its first class's.
    """
    every = np.arange(len(problem.lower))
    if (contrasts := problem.loss.seen_contrasts(problem.y)) is not None:
        return _with_columns(problem, problem.design.take(every).contrasted(contrasts).values)
    if not isinstance(problem, StackedProblem) or problem.loss.response != "classes":
        return problem
    from scipy.sparse import csr_array, eye_array, kron

    count, n = len(problem.absent), len(problem.base.rows)
    differences = np.eye(count) - np.eye(count)[np.argmin(problem.absent), :, None]
    differences[:, problem.absent] = 0.0
    values = csr_array(problem.design.take(every).values)
    return _with_columns(problem, values @ kron(csr_array(differences), eye_array(n)))


def _with_columns(problem: Problem, values: Matrix) -> Problem:
    """Return the problem with the rows of `values`, as they are, for its standardized columns."""
    seen = values.tocsr().sorted_indices() if is_sparse(values) else values
    data = Dataset(seen.T, problem.y, problem.weights, None, problem.schema, finite=True)
    design = Design(data, intercept=False, standardize=False)
    design.scale = problem.design.scale
    return replace(problem, design=design)


def _shiftable(problem: StackedProblem) -> Mask:
    """Return the features that are free in every class that some row has."""
    free = problem.free.reshape(-1, len(problem.absent))
    return np.logical_and.reduce(free | problem.absent, axis=1)
