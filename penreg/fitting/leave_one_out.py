"""Choose a point of a path by approximate leave-one-out error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.data.dataset import Dataset
from penreg.errors import InputError, UnboundedError, UnsupportedError
from penreg.fitting.edges import best_of
from penreg.fitting.extension import select_extending
from penreg.fitting.grid import Grid
from penreg.fitting.leverage import only_l1_and_ridge, sensitivities
from penreg.fitting.metrics import choose_metric
from penreg.fitting.tracer import Tracer
from penreg.problem import Problem, Specification
from penreg.results.path import most_penalized_first
from penreg.results.selection import Selection
from penreg.runtime.threads import by_rows, own_threads
from penreg.solution import Solution
from penreg.terms.adaptive import AdaptiveL1

_FULL_LEVERAGE = 1 - 1e-6  # Beyond this, 1 - leverage is mostly round-off.
_INTERPOLATING = 1 / 2  # With a larger share of such rows, a fit's score is mostly another fit's.
_SWAYING = 1 / 4  # Of the error. Among 100 normal errors, the largest makes about a twelfth.
_CROWDED = 1 / 4  # Above this mean leverage, long steps are common and refits are dear.
_MOST_REFITS = 3  # Each may cost the start of a path.


def select_by_leave_one_out(
    spec: Specification, data: Dataset, grid: Grid, relax: float
) -> Selection:
    """Score each row by its eta after one Newton step away from it, on the active columns.

        eta_i + w_i l'_i q_i / (1 - w_i l''_i q_i)

    q is as in `leverage` (Rahnama Rad and Maleki 2020). The step holds the scales and n lambda
    fixed. It is exact under squared loss for as long as no coefficient reaches or leaves zero.
    The few rows that would sway the choice by themselves are refitted.
    """
    if data.responses or data.condensed or data.lazy:
        raise _refusal("several responses or classes" if data.responses else "Dask data")
    if relax:
        raise _refusal("relax, whose refits would hide the cost of selecting")
    tracer = Tracer(spec, data)
    if reason := _obstacle(tracer.problem):
        raise _refusal(reason)
    return select_extending(tracer, grid, partial(_scored, spec, tracer, data, grid.form))


def _scored(
    spec: Specification,
    tracer: Tracer,
    data: Dataset,
    form: str,
    solution: Solution,
    budgets: Floats | None,
) -> Selection:
    path, problem = tracer.as_path(solution, budgets, solution, form), tracer.problem
    if len(problem.y) != data.count:  # The path was solved on condensed rows.
        problem = Tracer(spec, data, condense=False).problem
        intercepts = solution.intercepts + tracer.problem.level - problem.level
        solution = replace(solution, intercepts=intercepts)
    with own_threads():
        fitted = problem.eta(solution)
        eta, leverages = _left_out(problem, solution, fitted)

    unpredicted, order = leverages > _FULL_LEVERAGE, most_penalized_first(path)
    # Such a row alone determines a coefficient, as the only one of its level does. That column
    # would not have entered without the row, so the prediction from before it entered stands.
    before = problem.offset + (eta[order[0]] - problem.offset) @ problem.weights
    for point in order:
        before = eta[point] = np.where(unpredicted[point], before, eta[point])
    for row, points in _swaying_rows(problem, solution.lams, fitted, eta, leverages):
        with suppress(InputError, UnboundedError):  # The other rows may have no fit.
            eta[points, row] = _refitted(problem, data, row, solution.lams[points])
    metric = choose_metric(None, problem.loss, data)
    with np.errstate(over="ignore"):
        values = metric.score(problem.y, eta, problem.weights)
    values[unpredicted.mean(axis=1) > _INTERPOLATING] = np.inf
    if np.isinf(values).all():
        raise InputError("Every fit interpolates the data. Penalize more, or use cv.")
    return Selection(path, "LOO", values, leverages.sum(axis=1), *best_of(tracer, path, values))


def _left_out(problem: Problem, solution: Solution, eta: Floats) -> tuple[Floats, Floats]:
    """Return each row's eta without it, and its leverage. At a leverage of 1, eta is the fit's."""
    distinct = eta[:1] if problem.loss.quadratic else eta  # A quadratic has one curvature.
    curvatures = problem.loss.curvature(problem.y, distinct) * problem.weights
    curvatures = np.broadcast_to(curvatures, eta.shape)
    moves = sensitivities(problem, solution, curvatures)
    leverages = curvatures * moves

    def step(eta: Floats, dual: Floats, moves: Floats, leverages: Floats) -> Floats:
        return eta - dual * moves / np.where(leverages > _FULL_LEVERAGE, np.inf, 1 - leverages)

    return by_rows(step, moves, eta, problem.dual(eta), moves, leverages), leverages


def _swaying_rows(
    problem: Problem, lams: Floats, fitted: Floats, eta: Floats, leverages: Floats
) -> Iterator[tuple[int, Mask]]:
    """Yield the rows whose step alone makes much of the error, and the points at which it does.

    So long a step takes L1's coefficients past zero, where a refit would stop them.
    """
    if not problem.shrinkage(1.0).weights(1).any():
        return

    def sways(fitted: Floats, eta: Floats) -> Mask:
        left_out = problem.loss.value(problem.y, eta) * problem.weights
        rise = left_out - problem.loss.value(problem.y, fitted) * problem.weights
        errors = left_out.sum(axis=1, keepdims=True) - problem.saturated_loss
        return (rise > _SWAYING * errors) | np.isinf(left_out)

    with np.errstate(over="ignore", invalid="ignore"):
        swaying = by_rows(sways, np.empty(eta.shape, dtype=bool), fitted, eta)
    swaying[(leverages.mean(axis=1) > _CROWDED) | np.isinf(lams)] = False
    for row in np.argsort(-swaying.sum(axis=0), kind="stable")[:_MOST_REFITS]:
        if swaying[:, row].any():
            yield int(row), swaying[:, row]


def _refitted(problem: Problem, data: Dataset, row: int, lams: Floats) -> Floats:
    """Return a row's eta from fits to the other rows, with n lambda fixed."""
    spec = replace(problem.spec, loss=(1 - problem.weights[row]) * problem.stated_loss)
    others = Tracer(spec, data.keeping(np.delete(problem.rows, row)), condense=False)
    solution, _ = others.solve_lams(lams, "penalized")
    position = problem.rows[[row]]
    eta = others.problem.predict_rows(data, position, solution)[:, 0]
    if problem.loss.of_residual:  # Its y has had the offset and the level taken off.
        eta -= problem.level + (0.0 if data.offset is None else data.offset[position])
    return eta


def _obstacle(problem: Problem) -> str | None:
    """Name what keeps one Newton step from standing for a refit, if anything does."""
    if not problem.loss.smooth or problem.loss.joint or problem.loss.centred:
        return repr(problem.stated_loss)
    if problem.general or problem.budgets:
        return "constraints other than Bounds"
    if problem.spec.has_penalty(AdaptiveL1):
        return "AdaptiveL1, whose weights have seen every row"
    for term, placed in (
        (problem.spec.penalty, problem.penalty),
        (problem.spec.fixed, problem.fixed),
    ):
        if not only_l1_and_ridge(placed):
            return repr(term)
    return None


def _refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(
        'criterion="loo" takes a smooth loss of each row with L1, L2 or ElasticNet, but not '
        f"{reason}. Use cv, which leaves one out when folds is the number of rows."
    )
