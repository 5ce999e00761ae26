"""Local linear approximation (Zou and Li 2008), for any loss and any constraints.

A concave penalty lies below its tangent. So a weighted-L1 fit with the tangent's slopes never
raises the objective, and one within the tangent's budget is within the true budget. A point that
is its own tangent's fit is stationary.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.problem import Problem
from penreg.runtime.parallel import stop_if_abandoned
from penreg.solution import Solution
from penreg.solvers.base import Form, Routed, UnaffordableError
from penreg.solvers.certificate import gap_error
from penreg.solvers.smooth.anderson import anderson

_MOST_STEPS = 1000
_MEMORY = 4  # Steps that Anderson mixing looks back on.
_ROUND_OFF = 1e-12  # In an objective, as a share of the null loss.


def is_separable(problem: Problem) -> bool:
    """Tell whether the loss is smooth, and every convex term is L1, ridge or bounds."""
    total = problem.shrinkage(1.0)
    plain = total.groups is None and set(total.powers) <= {1, 2}
    smooth = problem.loss.smooth and not problem.loss.whole
    return plain and smooth and not (problem.budgets or problem.coupled.any())


def slopes_at(problem: Problem, coef: Floats, lam: float) -> Floats:
    """Return the concave terms' slope in each |b_j|, over lambda."""
    return problem.penalty.slopes(np.arange(len(coef)), coef[None], np.array([lam]))[0]


def with_slopes(problem: Problem, slopes: Floats) -> Problem:
    """Return the convex problem with these L1 weights. An infinite one holds its zero."""
    held = np.isinf(slopes)
    # A column that is held must still count as penalized, by a weight of an ordinary size.
    slopes = np.where(held, slopes[~held].max(initial=0.0) or 1.0, slopes)
    return replace(problem, penalty=problem.penalty.with_slopes(slopes)).holding(held, 0.0)


def tangent(problem: Problem, coef: Floats, lam: float) -> Problem:
    """Return the convex problem whose penalty, plus a constant, touches from above at b."""
    return with_slopes(problem, slopes_at(problem, coef, lam))


def costs(problem: Problem, points: Solution) -> Floats:
    """Return each point's loss plus its fixed penalty."""
    return points.losses + problem.fixed.value(points.columns, points.coefs)


def objectives(problem: Problem, points: Solution, lams: Floats) -> Floats:
    """Return the true objective of each point, at one lambda each."""
    return costs(problem, points) + lams * problem.penalty.value(points.columns, points.coefs, lams)


def is_lower(problem: Problem, rivals: Solution, points: Solution, lams: Floats) -> Mask:
    """Tell where a rival's objective is below a point's, at one lambda each."""
    margin = _ROUND_OFF * problem.loss_unit
    return objectives(problem, rivals, lams) < objectives(problem, points, lams) - margin


def settle(
    problem: Problem, route: Callable[[Problem], Routed], anchor: Floats, target: float, form: Form
) -> Solution:
    """Refit on the tangent, first at `anchor`, until its slopes stop changing."""
    trail: list[tuple[Floats, Floats]] = []  # Recent fits, each with its move from its anchor.
    best = drift = np.inf
    for _ in range(_MOST_STEPS):
        stop_if_abandoned()
        mixed, slopes = len(trail) > 1, slopes_at(problem, anchor, target)
        convex = route(with_slopes(problem, slopes))
        try:
            point, value = _refit(problem, convex, anchor, target, form)
        except UnaffordableError:
            if not mixed:
                raise
            value = np.inf
        if mixed and value > best:  # Only a plain step is sure to be feasible, and go downhill.
            anchor, trail = trail[-1][0], []
            continue
        coef = problem.all_coefs(point, -1)
        drift = _drift(problem, slopes, slopes_at(problem, coef, target), point.lams[0])
        if drift <= problem.spec.tol:
            solver = f"{point.solver.split(' (')[0]} (reweighted L1)"
            return replace(point, gaps=np.maximum(point.gaps, drift), solver=solver)
        best, trail = value, [*trail[1 - _MEMORY :], (coef, coef - anchor)]
        fits, moves = np.swapaxes(trail, 0, 1)
        anchor = np.clip(anderson(fits[None], moves[None])[0], problem.lower, problem.upper)
    raise gap_error("reweighted L1", drift, point.lams[0])


def _refit(
    problem: Problem, convex: Routed, anchor: Floats, target: float, form: Form
) -> tuple[Solution, float]:
    """Return the fit under the tangent at `anchor`, and what it makes of the true objective."""
    if form == "lam":
        point = convex.solve(np.array([target]))
        return point, objectives(problem, point, point.lams)[0]
    at = np.arange(len(anchor)), anchor[None]
    constant = problem.penalty.value(*at) - convex.problem.penalty.value(*at)
    point = convex.solve(np.maximum(target - constant, 0.0), form)
    return point, costs(problem, point)[0]


def _drift(problem: Problem, old: Floats, new: Floats, lam: float) -> float:
    """Return the largest change in lam times a slope, in typical gradients."""
    changed = old != new
    most = (np.abs(new[changed] - old[changed]) / problem.gradient_units[changed]).max(initial=0.0)
    return float(lam * most if 0 < most < np.inf else most)
