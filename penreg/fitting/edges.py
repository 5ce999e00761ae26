"""Whether a fit is at an end of the whole path, beyond which no lambda or budget changes it."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import ConvergenceError
from penreg.fitting.grid import Grid
from penreg.fitting.relax import unselected
from penreg.fitting.tracer import Tracer
from penreg.results.origin import origin_of
from penreg.results.path import Path, most_penalized_first

# Lambdas, or budgets, that differ by less than this share differ by the solvers' tolerance.
_SAME = 1e-6


def best_of(tracer: Tracer, path: Path, values: Floats) -> tuple[int, bool, bool]:
    """Return the most penalized point of least value, and two facts about it.

    Is it the first or the last point that was scored? If so, does the whole path end there?
    """
    order = most_penalized_first(path)
    index = int(order[np.argmin(values[order])])
    considered = order[np.isfinite(values[order])]
    at_edge = len(order) > 1 and index in considered[[0, -1]]
    return index, at_edge, at_edge and ends_path(tracer, path, index, considered)


def is_null(tracer: Tracer, lam: float, budget: float) -> bool:
    """Tell whether the fit with this lambda and budget is the one at lambda_max."""
    lam_max = tracer.lam_max()
    if lam < (1 - _SAME) * lam_max:
        return False
    if budget == 0 or np.isnan(budget) or np.isinf(lam_max):
        return True
    # A range of budgets may share lambda_max, as under LAD, and only the least is the null fit's.
    least = tracer.path(Grid(lams=np.array([2 * lam_max or 1.0]))).budgets[0]
    return bool(budget <= least + _SAME * abs(least))


def ends_path(tracer: Tracer, path: Path, point: int, order: Indices) -> bool:
    """Tell whether `point` is at an end of `order`, most penalized first, and of the whole path."""
    try:
        if point == order[0]:
            return is_null(tracer, path.lams[point], path.budgets[point])
        return point == order[-1] and _is_unpenalized(tracer, path, point)
    except ConvergenceError:  # What lies beyond the grid is then unknown; the choice still stands.
        return False


def _is_unpenalized(tracer: Tracer, path: Path, point: int) -> bool:
    problem = tracer.problem
    movable = problem.movable[: problem.stated_size]
    refits_all = origin_of(path).relax == 1 and path.nonzeros[point] == movable.sum()
    if refits_all:
        coef = np.resize(path[point].scaled_coef, len(problem.movable))  # Any intercepts are free.
        refits_all = not (unselected(problem, coef) & problem.movable).any()
    if path.lams[point] == 0 or refits_all:
        # With q < 1, a budget that stops short of the unpenalized fit's may have lambda 0 too.
        return bool(refits_all or problem.convex or path.form == "penalized")
    if not problem.convex or (problem.loss.smooth and not problem.spec.constraints):
        return False
    # A kink in the loss, or a constraint, can hold the fit still from a positive lambda down to 0.
    return bool(tracer.solve(Grid(budgets=path.budgets[[point]]))[0].lams[0] == 0)
