"""Move a dual point theta as little as will do, so that it balances the columns with no penalty."""

from __future__ import annotations

from functools import partial

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.data.block import Block
from penreg.problem import Problem
from penreg.runtime.threads import by_rows
from penreg.solvers.optimality import ROUND_OFF, UNDERFLOW
from penreg.stacked import StackedProblem
from penreg.terms.multinomial import multinomial_of

# The classes' totals sum to 0, so their system is singular without this share of its diagonal.
_JITTER = 1e-10


def balanced(problem: Problem, theta: Floats) -> Floats:
    """Return each row of theta, moved to sum to 0 for an intercept or for each class's."""
    count, intercept, move = 1, problem.spec.intercept, _summing_to_zero
    if isinstance(problem, StackedProblem) and problem.loss.response == "classes":
        count, intercept, move = len(problem.levels), problem.model.intercept, _classes_to_zero
    totals = theta.reshape(len(theta) * count, -1) @ np.ones(theta.shape[1] // count)
    if not (intercept and np.abs(totals).max() > ROUND_OFF * problem.loss_unit / problem.eta_unit):
        return theta
    return by_rows(partial(move, problem), np.empty(theta.shape), theta)


def projected(problem: Problem, block: Block, theta: Floats, held: Mask, over: Floats) -> Floats:
    """Take `over` off the `held` entries of Z'theta, and keep the sum at 0 for an intercept."""
    metric, moved = _metric(problem, theta), theta.copy()
    least_move = _move_by_gram if isinstance(problem, StackedProblem) else _move_by_columns
    for point in np.flatnonzero(held.any(axis=1)):
        on = np.flatnonzero(held[point])
        moved[point] -= least_move(problem, block.take(on), metric[point], over[point, on])
    return moved


def _metric(problem: Problem, theta: Floats) -> Floats:
    """Return how freely each entry may move. In proportion to its size, it stays in l*'s domain."""
    if problem.loss.of_residual:
        return np.broadcast_to(problem.weights, theta.shape)
    return np.abs(theta) + UNDERFLOW


def _summing_to_zero(problem: Problem, theta: Floats) -> Floats:
    """Return theta, moved to sum to 0 as an intercept needs."""
    metric = _metric(problem, theta)
    return theta - metric * (theta.sum(axis=1) / metric.sum(axis=1))[:, None]


def _classes_to_zero(problem: Problem, theta: Floats) -> Floats:
    """Return theta, moved to sum to 0 in each class while each row's sum stays the same."""
    assert isinstance(problem, StackedProblem)
    by_class = theta.reshape(len(theta), len(problem.levels), -1)
    metric = _metric(problem, by_class)
    shares = metric / metric.sum(axis=1, keepdims=True)
    system = -metric @ shares.swapaxes(1, 2)
    np.einsum("...jj->...j", system)[:] += (1 + _JITTER) * metric.sum(axis=2)
    shifts = np.linalg.solve(system, by_class.sum(axis=2, keepdims=True))
    return (by_class - metric * (shifts - shifts.swapaxes(1, 2) @ shares)).reshape(theta.shape)


def _move_by_columns(problem: Problem, block: Block, metric: Floats, target: Floats) -> Floats:
    """Return the least move m, in the metric, with Z'm = target."""
    rows, root = block.dense(), np.sqrt(metric)
    if problem.spec.intercept:
        rows, target = np.vstack([rows, np.ones(len(root))]), np.append(target, 0.0)
    rows *= root
    lengths = np.linalg.norm(rows, axis=1) + UNDERFLOW
    return root * np.linalg.lstsq(rows / lengths[:, None], target / lengths)[0]


def _move_by_gram(problem: Problem, block: Block, metric: Floats, target: Floats) -> Floats:
    """Do the same by the normal equations: K responses' dense columns are K² times one's."""
    classes = multinomial_of(problem.loss)
    gram = classes.contrast_gram(block, metric) if classes else block.gram(metric)
    lengths = np.sqrt(np.abs(np.diag(gram)) + UNDERFLOW)
    coefs = np.linalg.lstsq(gram / lengths / lengths[:, None], target / lengths)[0] / lengths
    move = block.predict(coefs)
    return metric * (classes.contrasts(move, metric) if classes else move)
