"""Extend the automatic grid to smaller lambdas, while the best point is its last."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats
from penreg.fitting.curve import CLEAR_FALL
from penreg.fitting.grid import Grid
from penreg.fitting.tracer import Tracer
from penreg.results.selection import Selection
from penreg.solution import Solution
from penreg.solvers.base import RunawayError

# An automatic grid is extended a decade at a time, at most this often.
_MOST_EXTENSIONS = 4
# The fit has saturated once it leaves less than this share of the null model's loss.
_SATURATED = 1e-6
_CLEAR_DEVIANCE = 2.0  # What AIC charges for one more coefficient.


def most_extensions(grid: Grid) -> int:
    """Return how many decades may be added to a grid. One that the user set gets none."""
    return _MOST_EXTENSIONS * (grid.automatic and grid.min_ratio is None and grid.points > 2)


def next_decade(
    tracer: Tracer, solution: Solution, form: str
) -> tuple[Solution, Floats | None] | None:
    """Solve down to a tenth of the last lambda; or return None if the fit has saturated."""
    if solution.ending or tracer.unexplained(solution) < _SATURATED:
        return None
    ratio = solution.lams[-1] / solution.lams[-2]
    steps = np.arange(1, np.ceil(np.log(0.1) / np.log(ratio)) + 1)
    try:
        more, budgets = tracer.solve_lams(solution.lams[-1] * ratio**steps, form, may_end=True)
    except RunawayError:
        return None
    if more.losses[-1] > solution.losses[-1] - _SATURATED * tracer.problem.loss_unit:
        return None
    return more, budgets


def select_extending(
    tracer: Tracer, grid: Grid, score: Callable[[Solution, Floats | None], Selection]
) -> Selection:
    """Score a path and its budgets, and again a decade longer while the score clearly falls."""
    solution, budgets = tracer.solve_to_choose(grid)
    selection = score(solution, budgets)
    for _ in range(most_extensions(grid)):
        falling = selection.index == len(solution) - 1 and _fell_clearly(selection)
        if not falling or (more := next_decade(tracer, solution, grid.form)) is None:
            break
        solution = Solution.join([solution, more[0]])
        budgets = None if budgets is None else np.r_[budgets, more[1]]
        selection = score(solution, budgets)
    return selection


def _fell_clearly(selection: Selection) -> bool:
    """Tell whether the score fell by enough to matter over the last tenth of the path."""
    values = selection.values
    earlier = values[max(len(values) - 1 - max(len(values) // 10, 1), 0)]
    clear = CLEAR_FALL * abs(values[-1]) if selection.criterion == "LOO" else _CLEAR_DEVIANCE
    return bool(earlier - values[-1] > clear)
