"""An exact method for least squares with the sorted L1 norm, by the steps of `active_set_kernel`.

Rank the columns by |b|, give each its coefficient's sign, and let a_m be the sum of the first m.
If d_m >= 0 is the fall in |b| after rank m, then

    Z b = Σ_m d_m a_m   and   Σ_j w_j |b|_(j) = Σ_m d_m (w_1 + ... + w_m).

So for a given ranking the problem is a non-negative lasso in d. A fall that reaches 0 merges two
clusters of equal |b|. Within a cluster the ranking is free, and ranking by gradient shows where it
should split. If none should, b is optimal. Nomura (2020) follows a path by such splits and merges.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.runtime.jit import kernel, subkernel
from penreg.solvers.quadratic.active_set_kernel import (
    COEF,
    GRADIENT,
    IN_FACTOR,
    L1,
    NORM,
    SIZE,
    TOLERANCE,
    GramState,
    set_lam,
    solve_active,
    update_factor,
)
from penreg.solvers.quadratic.algebra_kernel import assign, dot, subtract

_MOST_ROUNDS = 2000  # For one lambda, which usually takes about ten.
_JUST_OPEN = 1e-200  # A new fall is off its bound by this, so that Newton's step takes it in.
NO_SLOT = -1


class Ranking(NamedTuple):
    """The columns by falling |b|, and the sums a_m, each of which has a slot in a `GramState`."""

    order: Indices  # The column of each rank.
    signs: Floats  # By column.
    slots: Indices  # By rank: that of the sum which ends there, or NO_SLOT.
    falls: Floats  # By rank: d, for the sums that have yet to be given a slot.
    gradients: Floats  # By rank: the negative gradient, times the sign.
    sums: Floats  # By slot.
    residual: Floats
    total: Floats  # Room for a running sum of columns.


@subkernel
def _open_sums(state: GramState, ranking: Ranking, Z: Floats, weights: Floats) -> None:
    """Give each new fall a slot, with its sum of columns and its row of the Gram matrix."""
    work, total, room = state.work, ranking.total, state.counts[SIZE]
    last = len(Z) - 1
    while last >= 0 and ranking.falls[last] == 0:
        last -= 1
    for i in range(len(total)):
        total[i] = 0.0
    slot, cost, gradient = 0, 0.0, 0.0
    for rank in range(last + 1):
        j = ranking.order[rank]
        subtract(total, -ranking.signs[j], Z[j])
        cost += weights[rank]
        gradient += ranking.gradients[rank]
        while slot < room and (work[COEF, slot] > 0 or state.places[IN_FACTOR, slot]):
            slot += 1
        if ranking.falls[rank] > 0 and slot < room:
            assign(ranking.sums[slot], total)
            ranking.slots[rank], state.terms[L1, slot] = slot, cost
            work[COEF, slot], work[GRADIENT, slot] = ranking.falls[rank], gradient
            for other in range(room):
                if work[COEF, other] > 0:
                    product = dot(total, ranking.sums[other])
                    state.gram[slot, other] = state.gram[other, slot] = product
            work[NORM, slot] = np.sqrt(state.gram[slot, slot])
        ranking.falls[rank] = 0.0


@subkernel
def _rank_by_gradient(state: GramState, ranking: Ranking, Z: Floats, y: Floats) -> float:
    """Merge where a fall is 0, and sort each cluster. Return Σ d ‖a‖, which sets the round-off."""
    work, order, gradients, slots = state.work, ranking.order, ranking.gradients, ranking.slots
    assign(ranking.residual, y)
    non_zeros, fit_size = 0, 0.0
    for rank in range(len(Z)):
        if slots[rank] != NO_SLOT and work[COEF, slots[rank]] > 0:
            subtract(ranking.residual, work[COEF, slots[rank]], ranking.sums[slots[rank]])
            non_zeros = rank + 1
            fit_size += work[COEF, slots[rank]] * work[NORM, slots[rank]]
        else:
            slots[rank] = NO_SLOT
    for rank in range(len(Z)):
        j, place = order[rank], rank
        gradient = dot(Z[j], ranking.residual)
        if rank >= non_zeros:
            ranking.signs[j] = 1.0 if gradient > 0 else -1.0
        gradient *= ranking.signs[j]
        # By insertion, since the last round's order is nearly right.
        while place > 0 and slots[place - 1] == NO_SLOT and gradients[place - 1] < gradient:
            order[place], gradients[place] = order[place - 1], gradients[place - 1]
            place -= 1
        order[place], gradients[place] = j, gradient
    return fit_size


@subkernel
def _split(state: GramState, ranking: Ranking, weights: Floats, lam: float, noise: float) -> int:
    """Start a fall in each cluster where its gradients most exceed its weights; count them."""
    gradient, count = 0.0, 0
    excess, worst, best = 0.0, 0.0, -1  # In the cluster so far, with each gradient less its noise.
    for rank, slot in enumerate(ranking.slots):
        gradient += ranking.gradients[rank]
        excess += ranking.gradients[rank] - noise - lam * weights[rank]
        if slot != NO_SLOT:
            state.work[GRADIENT, slot] = gradient
        elif excess > worst:
            worst, best = excess, rank
        if slot != NO_SLOT or rank == len(ranking.slots) - 1:
            if best >= 0:
                ranking.falls[best] = _JUST_OPEN
                count += 1
            excess, worst, best = 0.0, 0.0, -1
    return count


@kernel
def trace(
    state: GramState,
    ranking: Ranking,
    Z: Floats,
    y: Floats,
    weights: Floats,
    lams: Floats,
    coefs: Floats,
) -> None:
    """Minimize ‖y - Z'b‖² / 2 + lam Σ_j w_j |b|_(j) at each lambda in turn, into `coefs`.

    No row of Z may be longer than 1.
    """
    _open_sums(state, ranking, Z, weights)
    y_size = np.sqrt(dot(y, y))
    for point, lam in enumerate(lams):
        for rounds in range(_MOST_ROUNDS):
            tolerance = TOLERANCE * (y_size + _rank_by_gradient(state, ranking, Z, y))
            # Until the clusters have caught up with lambda, most splits would be false.
            splits = _split(state, ranking, weights, lam, tolerance if rounds else np.inf)
            _open_sums(state, ranking, Z, weights)
            set_lam(state, lam)
            if update_factor(state) <= tolerance and rounds and not splits:
                break
            solve_active(state, tolerance, lam, np.nan, lam, lam)
        size = 0.0
        for rank in range(len(Z) - 1, -1, -1):
            if ranking.slots[rank] != NO_SLOT:
                size += state.work[COEF, ranking.slots[rank]]
            j = ranking.order[rank]
            coefs[point, j] = ranking.signs[j] * size
