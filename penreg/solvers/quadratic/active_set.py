"""The exact engine for L1 and ridge penalties: it keeps the working set's Gram matrix."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats
from penreg.problem import Problem
from penreg.solvers.method import OutgrownError, Segment
from penreg.solvers.quadratic import active_set_kernel as kernels
from penreg.solvers.quadratic import gram_path_kernel
from penreg.solvers.quadratic.engine import Engine, LeastSquares, Points

_LARGEST_GRAM = 15_000  # Columns. With the factor, that is 3.6 GB.
# Past this many active columns, in all and for each row, a system in the rows is the cheaper.
_FEW_ACTIVE, _ACTIVE_PER_ROW = 250, 2
# Ctrl-C waits for the kernel, so a call has only so many points times entries of the Gram matrix.
_ENTRIES_PER_CALL, _SHORTEST_SEGMENT = 40_000_000, 4
_CACHE_LINE = 8  # Entries.
_LEAST_GROWTH = 350  # Columns. Room is cheap beside copying the Gram matrix often.


class ActiveSet(Engine):
    """Greedy coordinate descent with an exact finish; see `active_set_kernel`."""

    name = "active set"
    keeps_gram = takes_shifts = takes_budgets = takes_fold_gram = True

    def __init__(self) -> None:
        self._state = allocate(0)
        self._weights: Floats | None = None
        self._responses: Floats | None = None

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        shrinkages = problem.penalty.shrinkage, problem.fixed.shrinkage
        if not all(set(h.powers) <= {1, 2} and h.groups is None for h in shrinkages):
            return False
        if any(1 in h.powers for h in shrinkages):
            return True
        n, p = problem.design.shape  # Without a kink, most columns are active from the start.
        return p <= _most_active(n) or not problem.penalty.shrinkage.powers

    def longest_segment(self, columns: int) -> int:
        points = _ENTRIES_PER_CALL // (columns + 1) ** 2
        return min(max(points, _SHORTEST_SEGMENT), super().longest_segment(columns))

    def trace(self, squares: LeastSquares, starts: Points, segment: Segment) -> Points:
        self.load(squares, starts.coefs[-1])
        weighted = squares.responses * squares.weights
        if starts.gradients is not None:
            size = len(squares.block)
            linears = starts.gradients + starts.coefs @ self._state.gram[:size, :size]
        else:
            if squares.responses is not self._responses:
                self._responses, self._linears = squares.responses, np.empty((len(weighted), 0))
            fresh = squares.block.take(slice(self._linears.shape[1], None)).correlate(weighted)
            self._linears = linears = np.hstack([self._linears, fresh])
        scale = float(np.sqrt(weighted[0] @ squares.responses[0]))
        lams = np.empty(len(segment.targets))
        coefs = np.empty((len(lams), len(squares.block)))
        coefs[: len(linears)], lams[: len(linears)] = starts.coefs, starts.lams
        reached = gram_path_kernel.trace(
            self._state,
            np.ascontiguousarray(linears),
            scale,
            segment.targets,
            segment.by_budget,
            segment.floor,
            segment.tiny,
            coefs,
            lams,
        )
        return Points(coefs[: reached or 1], lams[: reached or 1], reached)

    def load(self, squares: LeastSquares, start: Floats) -> kernels.GramState:
        """Bring the Gram matrix up to date with new columns, or with new row weights."""
        state, size = self._state, len(squares.block)
        active = np.count_nonzero((start != 0) & (squares.lower < start) & (start < squares.upper))
        if size > _LARGEST_GRAM or active > _most_active(len(squares.weights)):
            raise OutgrownError("the active set is too large for a Gram matrix")
        if squares.weights is not self._weights:
            self._weights, state.counts[:], state.places[:] = squares.weights, 0, 0
        known = state.counts[kernels.SIZE]
        if size == known:
            return state
        if size > len(state.gram):
            self._state = state = _grown(state, size)
        if squares.fill_gram and not known:
            squares.fill_gram(state.gram[:size, :size])
        else:
            rows = squares.block.gram(squares.weights, known)
            state.gram[known:size, :size] = rows
            state.gram[:known, known:size] = rows[:, :known].T
        state.terms[:, :size] = (
            *(h.weights(q) for h in (squares.penalty, squares.fixed) for q in (1, 2)),
            squares.lower,
            squares.upper,
        )
        state.counts[kernels.SIZE] = size
        return state


def _most_active(rows: int) -> int:
    return max(_ACTIVE_PER_ROW * rows, _FEW_ACTIVE)


def allocate(room: int) -> kernels.GramState:
    """Return a state with no columns yet."""
    return kernels.GramState(
        gram=np.empty((room, room)),
        factor=np.empty((room, room)),
        terms=np.empty((kernels.TERM_ROWS, room)),
        work=np.zeros((kernels.WORK_ROWS, room)),
        places=np.zeros((kernels.PLACE_ROWS, room), dtype=np.intp),
        counts=np.zeros(kernels.COUNTS, dtype=np.intp),
    )


def _grown(old: kernels.GramState, size: int) -> kernels.GramState:
    known, active = int(old.counts[kernels.SIZE]), int(old.counts[kernels.ACTIVE])
    room = min(4 * size, size + max(size // 2, _LEAST_GROWTH))
    # Rows that are an odd number of cache lines long don't compete for the same cache sets.
    new = allocate(_CACHE_LINE * ((room // _CACHE_LINE | 1) + 2))
    new.gram[:known, :known] = old.gram[:known, :known]
    new.factor[:active, :active] = old.factor[:active, :active]
    new.work[:, :known], new.places[:, :known] = old.work[:, :known], old.places[:, :known]
    new.counts[:] = old.counts
    return new
