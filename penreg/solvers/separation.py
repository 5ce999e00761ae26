"""Refuse a likelihood that has no maximum, as when a column separates the classes."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.data.checks import listed
from penreg.data.stacked import StackedBlock
from penreg.errors import UnboundedError
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.solvers.optimality import UNDERFLOW
from penreg.terms.authorship import is_users
from penreg.terms.differences import GeneralizedL1

# A solver that follows a fit towards infinity leaves margins far beyond this.
_WIDE_MARGIN = 7.0
# Singular values below these shares of the largest are round-off: in X, and in a penalty's D.
_DATA_RANK, _PENALTY_RANK = 1e-10, 1e-13
_CLEARLY_FULL_RANK = 1e-10  # The same share for their squares, which keep only half the digits.
_WIDENED = 1e-5  # A margin's gain from a move of size 1, well above the linear program's tolerance.
_MOVED = 1e-6  # A smaller share of the largest coefficient's move is within that tolerance.


class SeparationError(UnboundedError):
    """The likelihood rises for ever along some coefficients, which `direction` names in words."""

    direction: str


def require_minimum(problem: Problem, *, penalized: bool, near: Solution | None = None) -> None:
    """Raise if the free coefficients can widen some margin for ever while narrowing none.

    That is a linear program (Konis 2007). Given the solver's answer, only the margins that it left
    wide can be the ones, which nearly always leaves nothing to solve.
    """
    if not problem.loss.defines("margins"):
        return
    free = problem.movable & ~(np.isfinite(problem.lower) & np.isfinite(problem.upper))
    differences = []
    for placed in problem.penalties[0 if penalized else 1 :]:
        free &= ~placed.shrinkage.support
        for coupling in placed.couplings:
            term = coupling.term
            if isinstance(term, GeneralizedL1) and not is_users(term, "expression"):
                # It leaves free the moves that keep D b as it is.
                differences.append((term.difference_matrix(len(coupling.columns)), coupling))
            else:
                free[coupling.columns] = False
    for constraint in problem.general.values():
        free &= ~constraint.involves(len(free))
    if not free.any():
        return
    margins, loose = problem.loss.margins(problem.y)
    if near is not None:
        block = problem.design.take(near.columns)
        eta = problem.predictor(block, near.coefs[-1], np.array(near.intercepts[-1]))
        loose = loose & (margins @ eta > _WIDE_MARGIN)
    if not loose.any():
        return
    from scipy import sparse
    from scipy.linalg import null_space, orth
    from scipy.optimize import linprog

    columns = np.flatnonzero(free)
    norms = np.where(problem.design.norms > 0, problem.design.norms, 1.0)[columns]
    block = problem.design.take(columns)
    if isinstance(block, StackedBlock):  # Its dense columns are K² times one response's.
        narrow = margins[~loose] @ block.times(1 / norms).values.T
        squares = np.linalg.eigvalsh((narrow.T @ narrow).toarray())
        if squares[0] > _CLEARLY_FULL_RANK * squares[-1]:
            return
    rows = block.dense() / norms[:, None]
    effects = margins @ np.vstack([rows, np.ones((int(problem.spec.intercept), rows.shape[1]))]).T
    # The other margins must stay as they are: a move must be orthogonal to these rows.
    held = orth(np.transpose(np.linalg.qr(effects[~loose], mode="r")), _DATA_RANK).T
    if len(held) == effects.shape[1]:
        return
    basis = sparse.eye_array(effects.shape[1], format="csr")
    for D, coupling in differences:
        moves = np.zeros((len(free), basis.shape[1]))
        moves[columns] = basis[: len(columns)].toarray() / norms[:, None]
        seen = coupling.view[:, None] * moves[coupling.columns]
        sizes = abs(D) @ np.abs(seen).max(axis=1) + UNDERFLOW
        basis = sparse.csr_array(basis @ null_space(D @ seen / sizes[:, None], _PENALTY_RANK))
        if basis.shape[1] == 0:
            return
    widening, moves = effects[loose] @ basis, basis[: len(columns)]
    up = np.flatnonzero(np.isfinite(problem.lower[columns]))
    down = np.flatnonzero(np.isfinite(problem.upper[columns]))
    # Maximize the total widening, subject to: kept @ move >= 0 and held @ move = 0.
    kept = sparse.vstack([sparse.csr_array(widening), moves[up], -moves[down]])
    constraints = -kept, np.zeros(kept.shape[0]), held @ basis, np.zeros(len(held))
    found = linprog(-widening.sum(axis=0), *constraints, bounds=(-1, 1))
    if found.status != 0 or (widening @ found.x).max() <= _WIDENED:
        return
    ways = np.isinf(problem.upper[columns]), np.isinf(problem.lower[columns])
    blamed = [] if differences else _lone_separators(rows, effects, loose, *ways)
    together = len(blamed) == 0
    if together:
        is_feature, move = columns < problem.stated_size, found.x  # Not a response's intercept.
        if len(columns) < len(effects):  # Among more columns than margins, none is to blame.
            move = _sparsest_move(
                widening.mean(axis=0), kept, held @ basis, moves[is_feature], move
            )
        sizes = np.abs(moves @ move) * is_feature
        blamed = np.argsort(-sizes, kind="stable")[: np.sum(sizes >= _MOVED * sizes.max())].tolist()
    names = list(dict.fromkeys(problem.schema.names[j] for j in columns[blamed]))
    raise _separation(problem, _coefficients_of(names, together))


def _separation(problem: Problem, direction: str) -> SeparationError:
    error = SeparationError(
        f"{problem.stated_loss!r} has no minimum, because of perfect separation: the likelihood "
        f"rises for ever along {direction}, which nothing holds back. Give a penalty that covers "
        "each, such as L1(), with lambda above 0; or add fixed=0.001 * L2(), which acts whatever "
        "lambda or the budget is."
    )
    error.direction = direction
    return error


def _coefficients_of(names: list[str], together: bool) -> str:
    if len(names) == 1:
        return f"the coefficient of {names[0]!r}"
    how = "a combination" if together else "each"
    return f"{how} of the {len(names):,} coefficients of {listed(names)}"


def _lone_separators(
    rows: Floats, effects: Floats, loose: Mask, may_rise: Mask, may_fall: Mask
) -> list[int]:
    """Return the columns that separate by themselves, as the dummy of a level with no events does.

    `effects` has what each column, and then any intercept, adds to each margin. The intercept
    keeps in place the rows at one end of the column's range.
    """
    own, intercept = effects[:, : len(rows)], effects[:, len(rows) :].sum(axis=1)
    separates = np.zeros(len(rows), bool)
    for end in rows.min(axis=1), rows.max(axis=1):
        gains = own - np.outer(intercept, end)
        round_off = _DATA_RANK * np.abs(gains).max(axis=0)
        widens, narrows = gains > round_off, gains < -round_off
        one_way = widens.any(axis=0) != narrows.any(axis=0)
        allowed = np.where(widens.any(axis=0), may_rise, may_fall)
        separates |= one_way & allowed & ~(widens | narrows)[~loose].any(axis=0)
    return np.flatnonzero(separates).tolist()


def _sparsest_move(
    gain: Floats, kept: Matrix, held: Floats, moves: Matrix, known: Floats
) -> Floats:
    """Minimize ‖moves x‖₁ subject to kept x >= 0, held x = 0 and gain x = 1.

    The `known` move separates too, but may stray along any column that does no harm.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    # The unknowns are x, and the positive and negative parts of moves x.
    parts, equal = sparse.eye_array(moves.shape[0]), np.vstack([held, gain / np.abs(gain).max()])
    A = sparse.block_array(
        [[-kept, None, None], [moves, -parts, parts], [sparse.csr_array(equal), None, None]]
    ).tocsr()
    b, split = np.append(np.zeros(A.shape[0] - 1), 1.0), kept.shape[0]
    is_part = np.arange(A.shape[1]) >= len(known)
    bounds = [(0 if part else None, None) for part in is_part]
    found = linprog(1.0 * is_part, A[:split], b[:split], A[split:], b[split:], bounds=bounds)
    return found.x[~is_part] if found.status == 0 else known
