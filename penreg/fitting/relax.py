"""The relaxed fit: let the penalty select the columns, then shrink them less, or not at all."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.data.checks import as_number
from penreg.errors import InputError, UnboundedError
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.solvers.route import Route


def as_relaxation(relax: Any) -> float:
    """Return the share of lambda that a refit gives up: 0 for False, and 1 for True."""
    share = float(relax) if isinstance(relax, bool | np.bool_) else as_number(relax, "relax")
    if share > 1:
        raise InputError(f"relax must be True, False or a number from 0 to 1; got {relax}.")
    return share


def refit(problem: Problem, selection: Solution, relax: float, *, may_end: bool) -> Solution:
    """Solve again at lam (1 - relax), with each point's unselected columns held at zero.

    The result holds those smaller lambdas. If it `may_end`, it stops before the first point that
    has no refit.
    """
    columns, free = selection.columns, ~problem.penalty.support
    supports: dict[bytes, list[int]] = {}
    for point, coef in enumerate(selection.coefs):
        supports.setdefault((coef != 0).tobytes(), []).append(point)

    pieces: list[Solution] = []
    solved: list[int] = []
    end = len(selection)
    for points in supports.values():  # In order of first appearance.
        kept = free.copy()
        kept[columns[selection.coefs[points[0]] != 0]] = True
        try:
            pieces.append(_on_support(problem, kept, selection.take(np.array(points)), relax))
        except UnboundedError as error:
            end = points[0]
            if may_end and end > 0:
                break
            raise UnboundedError(
                f"The {kept.sum()} columns selected at lam={selection.lams[end]:g} have no relaxed "
                f"fit. Select fewer, or use a relax below 1. {error}"
            ) from error
        solved += points
    refits = Solution.join(pieces).take(np.argsort(solved)[:end])
    return replace(refits, local=refits.local or selection.local)


def _on_support(problem: Problem, kept: Mask, selection: Solution, relax: float) -> Solution:
    """Refit the points that selected the same columns."""
    lams: Floats = np.zeros(len(selection))
    # Nothing can move without a column, or at a budget so tight that lambda is infinite.
    if not kept.any() or (relax < 1 and np.isinf(selection.lams).all()):
        return replace(selection, lams=lams)
    if relax == 1:
        problem = replace(problem, penalty=problem.penalty.dropped())
    else:
        lams = selection.lams * (1 - relax)
    lower, upper = (np.where(kept, edge, 0.0) for edge in (problem.lower, problem.upper))
    route = Route(replace(problem, lower=lower, upper=upper))
    finite = np.isfinite(lams)
    refits = route.solve(lams[finite], by_budget=False)
    if finite.all():
        return refits
    held = _on_support(problem, kept, selection.take(np.flatnonzero(~finite)), relax)
    return Solution.join([held, refits]).take(np.argsort(np.argsort(finite, kind="stable")))
