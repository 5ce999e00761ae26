"""Least squares with separable penalties and group norms at one lambda, within bounds.

    minimize  ‖y - A b‖² / 2 + Σ_j (l1_j |b_j| + ridge_j b_j² / 2 + c_j |b_j|^q)
                           + Σ_g radius_g ‖b_g‖₂

A sweep of proximal steps, one group at a time, decides which coefficients are zero. A Newton step
then moves all the others, and stops each at its kink. A column in no group counts as a group of
radius 0, and c is 0 if there are groups. See `group_system_kernel` for the arrays.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.runtime.jit import kernel, subkernel
from penreg.solvers.optimality import UNDERFLOW
from penreg.solvers.quadratic.algebra_kernel import (
    assign,
    dot,
    sparse_dot,
    sparse_subtract,
    sparse_subtract_all,
    subtract,
    subtract_combination,
)
from penreg.solvers.quadratic.group_system_kernel import (
    ACTIVE,
    ACTIVE_COUNT,
    BLOCKED,
    CHANGE,
    CROSSING,
    DIAGONAL,
    DIRECTION,
    EVERY,
    EXTRA_STEPS,
    FREE,
    GRADIENT,
    IMAGE,
    JITTER,
    L1,
    LIPSCHITZ,
    LOWER,
    POWER,
    RADIUS,
    RESIDUAL,
    RIDGE,
    ROUGH_STEP,
    SEPARABLE,
    STEP,
    TANGENTIAL,
    UNIT,
    UPPER,
    USED,
    GroupState,
    find_step,
    read_gradient,
    set_change,
)
from penreg.solvers.quadratic.sparse_system_kernel import find_sparse_step
from penreg.solvers.quadratic.stopping import UNKINKED, allowed_violation

SOLVED, WANTS_FACTOR, UNFINISHED = range(3)
TRIAL = ROUGH_STEP  # The line search's point takes over that row of `work`.

_ROUNDS_AT_ONCE = 25  # Ctrl-C waits for the kernel.
_ROUND_OFF = 5e-15  # In g_j / ‖A_j‖, as a share of the size of y and of the fit.
# The range of the residual that conjugate gradients leave; less is wasted, as the Hessian changes.
_FINEST, _COARSEST = 0.04, 0.5
_FRESH_ITERATIONS = 2  # What they take even with a new factor.
# The most that they take with no factor while steps still cross kinks. More would only lengthen the
# step along null directions of a support that is about to change, as with rare words in text.
_UNSETTLED_ITERATIONS = 25
# The line search shortens its step in this ratio; from `_SHORT` down, it goes straight to a kink.
_BACKTRACK, _SHORT, _MOST_BACKTRACKS = 0.4, 0.1, 20
_REACH = 0.1  # With no pivots, a step along a null direction is damped to this share of ‖y‖.
_MOST_PROX_STEPS, _LAST_STEP = 100, 1e-9  # Newton's method squares that, which leaves round-off.

_allowed_violation = subkernel(allowed_violation)


@subkernel
def _power_prox(size: float, curvature: float, c: float, q: float) -> float:
    """Return the x >= 0 with curvature x + c q x^(q - 1) = size, for q > 1."""
    x = min(size / curvature, (size / (c * q)) ** (1 / (q - 1)))
    for _ in range(_MOST_PROX_STEPS):
        if not x > 0:
            return 0.0
        slope = c * q * x ** (q - 1)
        total, rate = curvature * x + slope, curvature * x + (q - 1) * slope
        old, x = x, x * (size / total) ** (total / rate)  # Newton's method, in log x.
        if abs(x - old) <= _LAST_STEP * x:
            break
    return x


@subkernel
def _is_free(terms: Floats, j: int, b: float) -> bool:
    """Tell whether b_j is off zero and off its bounds."""
    return b != 0 and terms[LOWER, j] < b < terms[UPPER, j]


@subkernel
def _soft_threshold(terms: Floats, j: int, gradient: float) -> float:
    """Return the part of a zero's gradient beyond its L1 weight, where the bounds allow a move."""
    if (gradient > 0 and terms[UPPER, j] == 0) or (gradient < 0 and terms[LOWER, j] == 0):
        return 0.0
    return np.copysign(max(abs(gradient) - terms[L1, j], 0.0), gradient)


@subkernel
def _sweep(state: GroupState, coef: Floats) -> None:
    """Take a proximal step on each group in turn."""
    terms, work, image, move = state.terms, state.work, state.images[IMAGE], state.work[STEP]
    for g in range(len(state.edges) - 1):
        first, end = state.edges[g], state.edges[g + 1]
        smooth = terms[RADIUS, first] + terms[L1, first] + terms[POWER, first] == 0
        if smooth and end == first + 1 and _is_free(terms, first, coef[first]):
            continue  # Newton's step alone stays in the span of the rows, where ridge's fit is.
        if not state.sparse:  # A sparse column costs less than a call, so it is read below.
            read_gradient(state, image, state.places[EVERY, first:end], work[GRADIENT])
        lipschitz, radius, square = terms[LIPSCHITZ, first], terms[RADIUS, first], 0.0
        for j in range(first, end):
            gradient = (
                sparse_dot(state.sparse_rows, j, image) if state.sparse else work[GRADIENT, j]
            )
            move[j] = _soft_threshold(terms, j, gradient + lipschitz * coef[j])
            square += move[j] ** 2
        kept = 1 - radius / np.sqrt(square) if square > radius**2 else 0.0
        for j in range(first, end):
            linear, curvature = kept * move[j], lipschitz + terms[RIDGE, j]
            new = linear / curvature if linear else 0.0
            if linear and terms[POWER, j]:
                new = np.copysign(
                    _power_prox(abs(linear), curvature, terms[POWER, j], state.q), new
                )
            new = min(max(new, terms[LOWER, j]), terms[UPPER, j])
            coef[j], move[j] = new, new - coef[j]
            if state.sparse and move[j]:
                sparse_subtract(image, move[j], state.sparse_rows, j)
        if not state.sparse:
            subtract_combination(image, move[first:end], state.rows[first:end], state.places[USED])


@subkernel
def _optimality_error(state: GroupState, coef: Floats, accuracy: float, null_loss: float) -> float:
    """Describe the point in `work`; return its worst violation, over what `accuracy` allows.

    This is `stopping.optimality_error`, with each group's violations taken together.
    """
    terms, work, q, worst, count, fit_square = state.terms, state.work, state.q, 0.0, 0, 0.0
    read_gradient(state, state.images[IMAGE], state.places[EVERY], work[GRADIENT])
    allowed = _allowed_violation(accuracy, abs(dot(work[GRADIENT], coef)), 0.0, null_loss)
    for j in range(len(coef)):
        fit_square += coef[j] ** 2 * terms[DIAGONAL, j]
    round_off = _ROUND_OFF * np.sqrt(null_loss + fit_square)
    for g in range(len(state.edges) - 1):
        first, end = state.edges[g], state.edges[g + 1]
        length, radius = np.sqrt(dot(coef[first:end], coef[first:end])), terms[RADIUS, first]
        reciprocal = 1 / length if length else 0.0
        tangential = radius * reciprocal if end > first + 1 else 0.0  # One column's norm is |b|.
        square, trace, slope = 0.0, 0.0, radius
        for j in range(first, end):
            b, gradient = coef[j], work[GRADIENT, j]
            power = terms[POWER, j] * q * abs(b) ** (q - 2) if terms[POWER, j] and b else 0.0
            ridge = terms[RIDGE, j] + power  # The ridge that has the same slope at b.
            work[SEPARABLE, j] = ridge + (q - 2) * power
            subgradient = np.copysign(terms[L1, j], b) + (ridge + radius * reciprocal) * b
            residual = gradient - subgradient if b else _soft_threshold(terms, j, gradient)
            can_move = b < terms[UPPER, j] if residual > 0 else b > terms[LOWER, j]
            square += can_move * residual**2
            free = _is_free(terms, j, b)
            state.places[ACTIVE, count], count = j, count + free
            work[FREE, j], work[RESIDUAL, j] = free, free * residual
            work[UNIT, j], work[TANGENTIAL, j] = b * reciprocal, tangential
            slope = max(slope, terms[L1, j] + ridge * abs(b))
            trace += terms[DIAGONAL, j]
        kinked = radius + terms[L1, first] > 0
        least = max(round_off, 0.0 if kinked else UNKINKED * accuracy / np.sqrt(null_loss))
        violation = np.sqrt(square) - (0.0 if length else radius)
        worst = max(worst, violation / (max(allowed * slope, least * np.sqrt(trace)) + UNDERFLOW))
    state.counts[ACTIVE_COUNT] = count
    return worst


@subkernel
def _try_step(state: GroupState, coef: Floats, share: float) -> tuple[float, float]:
    """Put in TRIAL the point a `share` along STEP, stopping what meets a kink or a bound.

    Returns the objective's rise, and the share at which the first is met.
    """
    terms, work, rise, first_kink = state.terms, state.work, 0.0, np.inf
    step, new, move = work[STEP], work[TRIAL], work[DIRECTION]
    for g in range(len(state.edges) - 1):
        first, end = state.edges[g], state.edges[g + 1]
        square = inward = growth = new_square = 0.0
        for j in range(first, end):
            square, inward = square + coef[j] ** 2, inward - coef[j] * step[j]
        vanishes = square / inward if inward > 0 and terms[RADIUS, first] > 0 else np.inf
        for j in range(first, end):
            b, limit = coef[j], terms[UPPER, j] if step[j] > 0 else terms[LOWER, j]
            if terms[L1, j] + terms[POWER, j] > 0 and b * limit < 0:
                limit = 0.0
            stops = (limit - b) / step[j] if step[j] else np.inf
            stopped = limit if share >= stops else b + share * step[j]
            new[j] = 0.0 if share >= vanishes else stopped
            move[j], first_kink = new[j] - b, min(first_kink, min(stops, vanishes))
            growth, new_square = growth + move[j] * (new[j] + b), new_square + new[j] ** 2
            rise += move[j] * (terms[RIDGE, j] * (new[j] + b) / 2 - work[GRADIENT, j])
            rise += terms[L1, j] * (abs(new[j]) - abs(b))
            if terms[POWER, j] and move[j]:
                rise += (
                    terms[POWER, j] * abs(b) ** state.q * np.expm1(state.q * np.log1p(move[j] / b))
                )
        if growth:  # The difference of two norms, free of cancellation.
            rise += terms[RADIUS, first] * growth / (np.sqrt(new_square) + np.sqrt(square))
    set_change(state, move)
    change = state.images[CHANGE]
    square = dot(change, change) if state.wide else -dot(change, move)
    centring = change[-1] ** 2 if state.sparse else 0.0  # See `SparseRows`.
    return rise + square / 2 - centring, first_kink


@subkernel
def _line_search(state: GroupState, coef: Floats) -> bool:
    """Move along STEP to a lower objective, if there is one; tell whether a kink cut that short.

    Where the system is singular, STEP is long and along the null direction, and stopping at
    the first kink is a pivot. The sparse form has too many coefficients to drop one at a time.
    """
    share = 1.0
    for _ in range(_MOST_BACKTRACKS):
        rise, first_kink = _try_step(state, coef, share)
        state.counts[CROSSING] = first_kink < 1
        if rise < 0:
            assign(coef, state.work[TRIAL])
            subtract(state.images[IMAGE], -1.0, state.images[CHANGE])
            return first_kink <= share < 1 and not state.sparse
        if share <= first_kink or state.sparse:
            share *= _BACKTRACK
        else:
            share = max(first_kink, _BACKTRACK * share) if share > _SHORT else first_kink
    return False


@subkernel
def _damping(state: GroupState, null_loss: float) -> float:
    """Return Levenberg and Marquardt's damping, which vanishes with the residual."""
    work, square = state.work, 0.0
    for j in state.places[ACTIVE, : state.counts[ACTIVE_COUNT]]:
        square += work[RESIDUAL, j] ** 2 / (state.terms[LIPSCHITZ, j] + work[SEPARABLE, j])
    return JITTER + np.sqrt(square / null_loss) / _REACH


@kernel
def minimize(
    state: GroupState,
    factor: Floats,
    target: Floats,
    coef: Floats,
    accuracy: float,
    null_loss: float,
    factor_cost: int,
) -> int:
    """Improve `coef` in place, and tell how that ended.

    A new factor is wanted once the old one has cost `factor_cost` further iterations.
    """
    image, counts = state.images[IMAGE], state.counts
    assign(image, target)
    if state.sparse:
        sparse_subtract_all(image, coef, state.sparse_rows, state.places[EVERY])
    else:
        subtract_combination(image, coef, state.rows, state.places[USED])
    for _ in range(_ROUNDS_AT_ONCE):
        if not counts[BLOCKED]:  # Else the group that has just left would come straight back.
            _sweep(state, coef)
        error = _optimality_error(state, coef, accuracy, null_loss)
        if error <= 1:
            counts[BLOCKED] = False
            return SOLVED
        if counts[EXTRA_STEPS] >= factor_cost:
            return WANTS_FACTOR
        share = min(max(_COARSEST / error, _FINEST), _COARSEST)
        damping = _damping(state, null_loss) if state.sparse else JITTER
        unsettled = state.sparse and counts[CROSSING]
        most = _UNSETTLED_ITERATIONS if unsettled else factor_cost + _FRESH_ITERATIONS
        if state.sparse and len(state.edges) > len(coef):  # No group has two columns.
            iterations = find_sparse_step(state, damping, share, most)
        else:
            iterations = find_step(state, factor, damping, share, most)
        counts[EXTRA_STEPS] += max(iterations - _FRESH_ITERATIONS, 0)
        counts[BLOCKED] = _line_search(state, coef)
    return UNFINISHED
