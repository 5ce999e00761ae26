"""Points at which the duals are not unique, so that the least multiplier must be looked for."""

from __future__ import annotations

import numpy as np

from penreg.problem import Problem
from penreg.solvers.conic.point import Point
from penreg.solvers.optimality import is_corner


def may_be_corner(problem: Problem, point: Point) -> bool:
    """Tell whether several values of lambda may be valid multipliers at the point."""
    if spare_duals(problem, point) >= 0:
        return True
    coef = point.full_coef(len(problem.origin))  # The equations may depend on one another.
    return not problem.loss.smooth and is_corner(problem, coef, point.eta(problem))


def spare_duals(problem: Problem, point: Point) -> int:
    """Return by how many the unknown duals, apart from lambda, outnumber their equations.

    Each free coefficient gives an equation. Each binding cap or `Linear` row has an unknown,
    and so does each row on a kink of the loss.
    """
    columns, coef = point.columns, point.coef
    free = (coef != 0) & (problem.lower[columns] < coef) & (coef < problem.upper[columns])
    caps = sum(
        int(placed.value(columns, coef[None])[0] >= limit * (1 - 1e-6))
        for placed, limit in problem.budgets.values()
    )
    for A, lower, upper in problem.linear_rows.values():
        sums, sizes = A[:, columns] @ coef, abs(A[:, columns]) @ np.abs(coef)
        caps += int((np.minimum(sums - lower, upper - sums) < 1e-6 * sizes).sum())
    if (coef[~free] != 0).any():  # A coupled penalty may tie the others to one on its bound.
        free &= ~problem.penalty.coupled[columns]
    kinks = 0
    if not problem.loss.smooth:
        kinks = int((np.abs(problem.y - point.eta(problem)) < 1e-7 * problem.eta_unit).sum())
    if not kinks:
        return caps - int((free & problem.penalty.support[columns]).sum())
    free &= ~problem.coupled[columns]  # Such a term's own kinks use up its equations.
    return caps + kinks - free.sum() - problem.spec.intercept
