"""The relaxed fit: let the penalty select the columns, then shrink them less, or not at all."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.checks import as_number
from penreg.errors import InputError, UnboundedError, UnsupportedError
from penreg.problem import Problem
from penreg.results.relaxed import PARTIAL_RELAX
from penreg.runtime.threads import CACHED_ENTRIES
from penreg.solution import Solution
from penreg.solvers.route import Route
from penreg.solvers.supports import refits_by_newton
from penreg.terms.matrix import SingularValues
from penreg.terms.separable import Separable


def as_relaxation(relax: Any) -> float:
    """Return the share of lambda that a refit gives up: 0 for False, and 1 for True."""
    share = float(relax) if isinstance(relax, bool | np.bool_) else as_number(relax, "relax")
    if share > 1:
        raise InputError(f"relax must be True, False or a number from 0 to 1; got {relax}.")
    return share


def require_selection(problem: Problem) -> None:
    """Refuse to relax a penalty that lowers the rank, which a refit of columns would undo."""
    if any(isinstance(coupling.term, SingularValues) for coupling in problem.penalty.couplings):
        raise UnsupportedError(
            "relax refits the selected columns, but Nuclear() lowers the rank and selects none, so "
            "the refit would undo it. Leave relax out, or select features with MultiTaskL1()."
        )


def refit(
    problem: Problem, selection: Solution, relax: float, *, may_end: bool, partly: bool = False
) -> Solution:
    """Solve again at lam (1 - relax), with the `unselected` coefficients held as they are.

    This is Meinshausen's (2007) relaxed lasso. The result holds those smaller lambdas. If it
    `may_end`, it stops before the first point that has no refit.

    With `partly`, a point that has no unpenalized refit gets a finite one in its place. A column
    that separates rows by itself, as a rare level does, keeps its penalized coefficient. Columns
    that together have no refit are relaxed by `PARTIAL_RELAX`, and the result may end only where
    they fit every row.
    """
    partly = partly and relax == 1
    pieces, separated = refits_by_newton(problem, selection) if relax == 1 else ([], None)
    solved = list(range(sum(map(len, pieces))))
    held = np.zeros(len(problem.lower), dtype=bool)
    if partly and len(solved) < len(selection):
        held[selection.columns] = _separating(problem, selection.columns)

    end, cause = len(selection), None
    unbounded = None if held.any() else separated  # The last columns found to have no refit.
    for points in _by_support(problem, selection, start=len(solved)):
        chosen = selection.take(np.array(points))
        kept = ~unselected(problem, problem.all_coefs(chosen, 0))
        piece = None
        # Columns that have no refit have none when others join them.
        if unbounded is None or not kept[unbounded].all():
            try:
                piece = _holding(problem, kept, held, chosen, relax)
            except UnboundedError as error:
                unbounded, cause = kept, error
        if piece is None and partly:
            with suppress(UnboundedError):  # A penalty that levels off may hold nothing back.
                partial = _on_support(problem, kept, chosen, PARTIAL_RELAX)
                piece = None if may_end and _fits_every_row(problem, kept, partial) else partial
        if piece is None:
            end = points[0]
            if may_end and end > 0:
                break
            raise UnboundedError(
                f"The {kept.sum()} columns selected at lam={selection.lams[end]:g} have no relaxed "
                "fit, because of perfect separation or because they outnumber the rows. Select "
                f"fewer, or use a relax below {relax:g}."
            ) from cause
        pieces.append(piece)
        solved += points
    refits = Solution.join(pieces).take(np.argsort(solved)[:end])
    return replace(refits, local=refits.local or selection.local)


def _by_support(problem: Problem, selection: Solution, start: int) -> list[list[int]]:
    """Group the points from `start` on by what they leave unselected, in order of appearance."""
    groups: dict[bytes, list[int]] = {}
    for point in range(start, len(selection)):
        coef = problem.all_coefs(selection, point) + 0.0  # So that -0 has the bytes of 0.
        kinks = np.where(unselected(problem, coef), coef, np.inf)[selection.columns]
        groups.setdefault(kinks.tobytes(), []).append(point)
    return list(groups.values())


def unselected(problem: Problem, coef: Floats) -> Mask:
    """Tell which penalized coefficients are at zero, or on another kink such as a prior."""
    on_kink = problem.penalty.support & (coef == 0)
    for coupling in problem.penalty.couplings:
        if isinstance(coupling.term, Separable):
            on = coupling.columns
            on_kink[on] |= coupling.term.on_kinks(coupling.view * coef[on])
    return on_kink


def still_penalized(problem: Problem, refits: Solution) -> tuple[Mask, Mask]:
    """Return where a `refit` with relax = 1 kept some penalty: by coefficient, and by point."""
    partial = refits.lams > 0
    held = _separating(problem, refits.columns) & (refits.coefs != 0)
    return held & ~partial[:, None], partial


def _separating(problem: Problem, columns: Indices) -> Mask:
    """Tell which columns would each, unpenalized, widen some margins for ever and narrow none."""
    found = np.zeros(len(columns), dtype=bool)
    if not problem.loss.defines("margins"):
        return found
    limited = np.logical_or.reduce([placed.support for placed in problem.penalties[1:]])
    for constraint in problem.general.values():
        limited |= constraint.involves(len(limited))
    margins, loose = problem.loss.margins(problem.y)
    block = problem.design.take(columns)
    step = max(CACHED_ENTRIES // len(problem.y), 1)
    for some in (slice(first, first + step) for first in range(0, len(columns), step)):
        z = block.take(some).dense().T
        may_rise = np.isinf(problem.upper[columns[some]])
        may_fall = np.isinf(problem.lower[columns[some]])
        # An intercept can leave the rows at either end of the column where they are.
        moves = (z - z.min(axis=0), z - z.max(axis=0)) if problem.spec.intercept else (z,)
        for change in (margins @ move for move in moves):
            widens, narrows = (change > 0).any(axis=0), (change < 0).any(axis=0)
            allowed = np.where(widens, may_rise, may_fall) & ~change[~loose].any(axis=0)
            found[some] |= (widens != narrows) & allowed
    return found & ~limited[columns]


def _holding(
    problem: Problem, kept: Mask, held: Mask, selection: Solution, relax: float
) -> Solution:
    """Refit the points that selected the same columns, with the `held` ones left as they are."""
    if not (kept & held).any():
        return _on_support(problem, kept, selection, relax)
    pieces = []
    for point in range(len(selection)):
        holding = problem.holding(held, problem.all_coefs(selection, point))
        pieces.append(_on_support(holding, kept, selection.take(np.array([point])), relax))
    return Solution.join(pieces)


def _fits_every_row(problem: Problem, kept: Mask, refits: Solution) -> bool:
    """Tell whether the columns outnumber the rows, or a refit separates all the rows."""
    if kept.sum() + problem.spec.intercept > len(problem.y):
        return True
    if not problem.loss.defines("margins"):
        return False
    margins, loose = problem.loss.margins(problem.y)
    eta = problem.predictor(problem.design.take(refits.columns), refits.coefs, refits.intercepts)
    return bool(loose.all() and (margins @ eta[-1] > 0).all())


def _on_support(problem: Problem, kept: Mask, selection: Solution, relax: float) -> Solution:
    """Refit the points that selected the same columns."""
    lams: Floats = np.zeros(len(selection))
    # Nothing can move without a column, or at a budget so tight that lambda is infinite.
    if not kept.any() or (relax < 1 and np.isinf(selection.lams).all()):
        return replace(selection, lams=lams)
    on_support = problem.holding(~kept, problem.all_coefs(selection, 0))
    if relax == 1:
        refits = Route(on_support.unpenalized()).solve(lams)
        if problem.leaves_domain(refits.columns, refits.coefs[:1]):
            return Route(on_support.unpenalized_in_domain()).solve(lams)
        return refits
    lams, route = selection.lams * (1 - relax), Route(on_support)
    finite = np.isfinite(lams)
    refits = route.solve(lams[finite])
    if finite.all():
        return refits
    held = _on_support(problem, kept, selection.take(np.flatnonzero(~finite)), relax)
    joined_order = np.argsort(finite, kind="stable")
    return Solution.join([held, refits]).take(np.argsort(joined_order))
