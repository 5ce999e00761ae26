"""Conjugate gradients for sparse columns in no groups, with one pass over them an iteration.

The direction is p = z + beta p, for the preconditioned residual z. So A p and p'h''p follow from
sums over z, which are gathered while each column is at hand. See `group_system_kernel` for the
system and the arrays.
"""

import numpy as np

from penreg.runtime.jit import subkernel
from penreg.solvers.quadratic.algebra_kernel import Four
from penreg.solvers.quadratic.group_system_kernel import (
    ACTIVE,
    ACTIVE_COUNT,
    CHANGE,
    DIRECTION,
    LIPSCHITZ,
    RESIDUAL,
    ROUGH_CHANGE,
    SEPARABLE,
    STEP,
    GroupState,
)


@subkernel
def _advance(state: GroupState, damping: float, beta: float, length: float) -> Four:
    """Move STEP a `length` along p, where CHANGE is -A p, and add -A z to ROUGH_CHANGE.

    Returns r'r, r'z, z'h''z and z'h''p, for the new RESIDUAL r and its z.
    """
    values, places, starts, shifts = state.sparse_rows
    work, change, rough_change = state.work, state.images[CHANGE], state.images[ROUGH_CHANGE]
    shift, rough_shift = change[len(change) - 1], 0.0
    square = size = own = cross = 0.0
    for k in range(state.counts[ACTIVE_COUNT]):
        j = np.uintp(state.places[ACTIVE, k])
        first, end = starts[j], starts[j + np.uintp(1)]
        lipschitz, separable = state.terms[LIPSCHITZ, j], work[SEPARABLE, j]
        inverse, curve = 1 / (lipschitz + separable), separable + damping * lipschitz
        direction = inverse * work[RESIDUAL, j] + beta * work[DIRECTION, j]
        product = curve * direction - shifts[j] * shift
        for i in range(first, end):
            product -= values[i] * change[places[i]]
        residual = work[RESIDUAL, j] - length * product
        rough = inverse * residual
        for i in range(first, end):
            rough_change[places[i]] -= rough * values[i]
        rough_shift += rough * shifts[j]
        work[DIRECTION, j], work[RESIDUAL, j] = direction, residual
        work[STEP, j] += length * direction
        square, size = square + residual**2, size + residual * rough
        own, cross = own + curve * rough**2, cross + curve * rough * direction
    rough_change[len(rough_change) - 1] += rough_shift
    return square, size, own, cross


@subkernel
def find_sparse_step(state: GroupState, damping: float, share: float, most: int) -> int:
    """Solve for STEP until a `share` of RESIDUAL is left; return how many iterations that took."""
    change, rough_change = state.images[CHANGE], state.images[ROUGH_CHANGE]
    for j in range(state.work.shape[1]):
        state.work[STEP, j] = state.work[DIRECTION, j] = 0.0
    for i in range(len(change)):
        change[i] = rough_change[i] = 0.0
    square, size, own, cross = _advance(state, damping, 0.0, 0.0)
    goal, old, of_penalty = share**2 * square, np.inf, 0.0
    for iterations in range(most):
        if square <= goal:
            return iterations
        beta, of_loss = size / old, 0.0
        for i in range(len(change)):
            change[i], rough_change[i] = rough_change[i] + beta * change[i], 0.0
            of_loss += change[i] ** 2
        of_loss -= 2 * change[len(change) - 1] ** 2  # See `SparseRows`.
        of_penalty = own + beta * (2 * cross + beta * of_penalty)
        length, old = size / (of_loss + of_penalty), size
        if not 0 < length < np.inf:
            break
        square, size, own, cross = _advance(state, damping, beta, length)
    return most
