"""The rank of the columns that a fit may move: its degrees of freedom, if no penalty is curved."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.cached import cached_property
from penreg.data.block import Block
from penreg.data.triangle import pivoted_root
from penreg.fitting.ties import keeping_ties
from penreg.problem import Problem
from penreg.stacked import StackedProblem

_SINGULAR = 1e-12  # A pivot below this share of the trace is round-off.
_SAME = 1e-12  # Values that differ by this share differ by round-off.


class Ranks:
    """The ranks of subsets of the columns that a path has `used`."""

    def __init__(self, problem: Problem, used: Indices) -> None:
        self._problem, self._used = problem, used
        self._known: dict[bytes, int] = {}

    def of(self, columns: Indices, fused: Matrix | None) -> int:
        """Return the rank of some columns, on the null space of the `fused` rows."""
        problem = self._problem
        if fused is None and isinstance(problem, StackedProblem):
            responses = columns % len(problem.levels)  # They share no row.
            return sum(self._column_rank(columns[responses == k]) for k in np.unique(responses))
        if fused is None or _start_in_different_columns(fused):
            moves = len(columns) - (0 if fused is None else fused.shape[0])
            if self._share_no_row(columns):
                return moves - self._repeats_intercept(columns, fused)
            if self._independent:
                return moves
        if fused is None:
            if (key := columns.tobytes()) not in self._known:
                self._known[key] = self._column_rank(columns)
            return self._known[key]
        norms = problem.design.norms[columns]
        basis = keeping_ties(fused / np.where(norms > 0, norms, 1.0))
        return _rank(basis.T @ self._unit_block(columns).gram(problem.weights) @ basis)

    def _share_no_row(self, columns: Indices) -> bool:
        """Tell whether the loss sees each column on rows of its own, as in smoothing a series."""
        problem, design = self._problem, self._problem.design
        in_strata = problem.loss.seen_contrasts(problem.y) is not None
        return bool(design.disjoint and design.norms[columns].all() and not in_strata)

    def _repeats_intercept(self, columns: Indices, fused: Matrix | None) -> bool:
        """Tell whether columns that share no row can make a constant, and keep their ties."""
        if not (self._problem.spec.intercept or self._problem.loss.centred):
            return False
        block = self._problem.design.take(columns)
        coef = block.nearest_to_one()
        if not np.allclose(coef @ block.values, 1.0, rtol=_SAME, atol=0):
            return False
        return fused is None or bool((abs(fused @ coef) <= _SAME * abs(fused) @ abs(coef)).all())

    @cached_property
    def _independent(self) -> bool:
        """Whether all the columns of the path are independent, and so any of them are."""
        if len(self._used) > len(self._problem.y):
            return False
        return self._column_rank(self._used) == len(self._used)

    def _column_rank(self, columns: Indices) -> int:
        """Return the rank by QR, since cross-products would take powers of a year for collinear."""
        problem = self._problem
        if len(columns) > len(problem.y):
            return _rank(smaller_gram(self._unit_block(columns), problem.weights))
        return problem.design.triangle(columns, problem.loss.seen_contrasts(problem.y)).rank

    def _unit_block(self, columns: Indices) -> Block:
        """Return some columns at unit length, as the loss sees them."""
        problem, norms = self._problem, self._problem.design.norms[columns]
        block = problem.design.take(columns).times(1 / np.where(norms > 0, norms, 1.0))
        return block.contrasted(problem.loss.seen_contrasts(problem.y))


def smaller_gram(block: Block, weights: Floats) -> Floats:
    """Return A'A or A A', whichever is smaller, for A = √W Z."""
    if len(block) <= len(weights):
        return block.gram(weights)
    root = np.sqrt(weights)
    return root[:, None] * block.kernel() * root


def independent_root(gram: Floats) -> tuple[Indices, Floats]:
    """Return a largest set of independent rows of a Gram matrix, and their Cholesky factor."""
    return pivoted_root(gram, _SINGULAR * max(gram.trace(), 1.0))


def _rank(gram: Floats) -> int:
    return len(independent_root(gram)[0])


def _start_in_different_columns(rows: Matrix) -> bool:
    """Tell whether the rows are in echelon form, as differences are, and so independent."""
    first_columns = rows.indices[rows.indptr[:-1]]
    return bool(len(np.unique(first_columns)) == rows.shape[0])
