"""Least squares with `SLOPE` alone, by an active set of clusters; see `clusters_kernel`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.problem import Problem
from penreg.solvers.iterates import Iterates
from penreg.solvers.method import Method, Segment
from penreg.solvers.proximal.lagrangian import AugmentedLagrangian
from penreg.solvers.working_set import WorkingSet
from penreg.terms.slope import SLOPE

if TYPE_CHECKING:
    from penreg.solvers.quadratic.active_set_kernel import GramState
    from penreg.solvers.quadratic.clusters_kernel import Ranking

_SPARE_SLOTS = 32  # For one round's new clusters, once there are as many clusters as rows.
# Ctrl-C waits for the kernel, so a call has only so many points times columns squared.
_ENTRIES_PER_CALL = 20_000_000
_REACH = 0.5  # A lambda under this share of the last is approached in steps, which take few rounds.


class Clusters(Method):
    """Splits and merges clusters of equal magnitudes, and solves exactly for each pattern."""

    title = "the native solver for SLOPE"
    name = "active set of clusters"

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        penalty = problem.penalty
        terms = [type(coupling.term) for coupling in penalty.couplings]
        if not (problem.loss.quadratic and terms == [SLOPE]):
            return "it takes only Squared() with SLOPE()"
        others = penalty.shrinkage.support | problem.fixed.support | ~penalty.coupled
        if problem.spec.constraints or others.any():
            return "it takes SLOPE() on every column, with no other penalty or constraint"
        return AugmentedLagrangian.refusal(problem)  # Its dense systems are as large.

    def longest_segment(self, working: WorkingSet) -> int:
        points = _ENTRIES_PER_CALL // (len(working) + 1) ** 2
        return min(max(points, 1), super().longest_segment(working))

    def trace(
        self, working: WorkingSet, starts: Iterates, segment: Segment
    ) -> tuple[Iterates, int]:
        from penreg.solvers.quadratic.clusters_kernel import trace

        problem, (coupling,) = self.problem, self.problem.penalty.couplings
        assert isinstance(coupling.term, SLOPE)
        lams, reached = segment.within(_REACH, starts.lams[-1]).stops()
        # The kernel sees the coefficients as the term does, times a unit that keeps ‖z_j‖ <= 1.
        view = coupling.view[np.argsort(coupling.columns)][working.columns]
        roots = np.sqrt((problem.loss.quadratic or 1.0) * problem.weights)
        Z = np.ascontiguousarray(working.block.dense() * roots / view[:, None])
        unit = np.linalg.norm(Z, axis=1).max(initial=0.0) or 1.0
        Z, view = Z / unit, view * unit
        weights = coupling.factor / unit * np.asarray(coupling.term.weights)
        coefs = np.empty((len(lams), len(Z)))
        state, ranking = _ranked(view * starts.coefs[-1], len(roots))
        trace(state, ranking, Z, roots * problem.y, weights, lams, coefs)
        intercepts = np.zeros(len(lams))  # Both y and the columns are centred, if there is one.
        return Iterates(working.columns, coefs / view + 0.0, intercepts, lams), reached


def _ranked(coef: Floats, rows: int) -> tuple[GramState, Ranking]:
    """Return an empty non-negative lasso, and the ranking and the falls of some coefficients."""
    from penreg.solvers.quadratic.active_set import allocate
    from penreg.solvers.quadratic.active_set_kernel import SIZE, UPPER
    from penreg.solvers.quadratic.clusters_kernel import NO_SLOT, Ranking

    room = min(len(coef), rows + _SPARE_SLOTS)
    state = allocate(room)
    state.terms[:] = 0.0
    state.terms[UPPER], state.counts[SIZE] = np.inf, room
    order = np.argsort(-np.abs(coef), kind="stable")
    return state, Ranking(
        order=order,
        signs=np.sign(coef),
        slots=np.full(len(coef), NO_SLOT),
        falls=np.abs(np.diff(np.abs(coef[order]), append=0.0)),
        gradients=np.zeros(len(coef)),
        sums=np.empty((room, rows)),
        residual=np.empty(rows),
        total=np.empty(rows),
    )
