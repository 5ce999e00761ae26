"""The Newton system of the group lasso, (A'A + h'') step = residual, by conjugate gradients.

The preconditioner is the Cholesky factor of an earlier system, corrected group by group for what
has changed since. Sparse columns have no factor, which leaves the part for each group by itself.

A'A is known through `rows`: either the Gram matrix itself or, in the wide form, A'. The *image* of
b is ``target - b @ rows``, which is the gradient in the first form and the residual in the second.
The sparse form is the wide one with `sparse_rows` in place of `rows`.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.runtime.jit import kernel, subkernel
from penreg.solvers.quadratic.algebra_kernel import (
    SparseRows,
    dot,
    multiply,
    solve,
    sparse_multiply,
    sparse_subtract,
    sparse_subtract_all,
    subtract,
    subtract_combination,
)

#: Added to the curvature, as a share of the group's LIPSCHITZ, so that no system is singular.
JITTER = 1e-12
_ROUND_OFF = 1e-14  # Keeps a group's block positive where TANGENTIAL dwarfs A'A.
_LEAST_LIPSCHITZ = 1e-150  # For constant columns; its square does not underflow.

# Rows of `terms`. LIPSCHITZ bounds the eigenvalues of the group's own block of A'A.
L1, RIDGE, POWER, RADIUS, LOWER, UPPER, DIAGONAL, LIPSCHITZ = range(TERM_ROWS := 8)
# Rows of `work`. On the FREE coefficients a group's norm has the Hessian TANGENTIAL (I - u u'),
# with u its UNIT vector, and the other penalties have the diagonal Hessian SEPARABLE. The second
# line is for conjugate gradients.
GRADIENT, RESIDUAL, FREE, UNIT, TANGENTIAL, OLD_TANGENTIAL, SEPARABLE = range(7)
STEP, ROUGH_STEP, DIRECTION, PRODUCT, SCALED, SUMS = range(7, WORK_ROWS := 13)
# Entries of `maps`, each three rows (d, c, u) for the matrix diag(d) + c u u' in every group: h'',
# its inverse when the factor was made, the correction since, and an inverse for newer columns.
CURVATURE, OLD_INVERSE, CORRECTION, UNFACTORED = range(MAPS := 4)
# Rows of `images`: that of b, what a move adds to it, and what a ROUGH_STEP would.
IMAGE, CHANGE, ROUGH_CHANGE = range(IMAGES := 3)
# Rows of `places`: the free columns, the factor's, all, room to work in, and each one's group.
ACTIVE, FACTORED, EVERY, USED, GROUP = range(PLACE_ROWS := 5)
# Entries of `counts`. The factor's age has cost EXTRA_STEPS; a kink cut a BLOCKED step short; and
# a CROSSING step, taken whole, would pass one.
ACTIVE_COUNT, FACTORED_COUNT, EXTRA_STEPS, BLOCKED, CROSSING = range(COUNTS := 5)


class GroupState(NamedTuple):
    """The arrays of one working set. Group g has the columns from ``edges[g]`` to the next edge."""

    rows: Floats
    sparse_rows: SparseRows
    wide: bool
    sparse: bool
    q: float
    edges: Indices
    terms: Floats
    work: Floats
    maps: Floats
    images: Floats
    places: Indices
    counts: Indices


@subkernel
def set_change(state: GroupState, move: Floats) -> None:
    """Set CHANGE to what a move in the active coefficients adds to the image."""
    change = state.images[CHANGE]
    change[:] = 0.0
    if state.sparse:
        active = state.places[ACTIVE, : state.counts[ACTIVE_COUNT]]
        sparse_subtract_all(change, move, state.sparse_rows, active)
    else:
        subtract_combination(change, move, state.rows, state.places[USED])


@subkernel
def read_gradient(state: GroupState, image: Floats, chosen: Indices, out: Floats) -> None:
    """Set the chosen entries of the gradient that goes with an image."""
    if state.sparse:
        sparse_multiply(state.sparse_rows, image, chosen, out)
    elif state.wide:
        multiply(state.rows, image, chosen, out)
    else:
        for j in chosen:
            out[j] = image[j]


@subkernel
def _apply(state: GroupState, matrix: Floats, x: Floats, out: Floats) -> None:
    """Multiply by one of `maps`. Two flat loops are far quicker than one for each small group."""
    sums, group = state.work[SUMS], state.places[GROUP]
    if len(state.edges) > len(x):  # Groups of one column have no TANGENTIAL, so c is 0.
        for j in range(len(x)):
            out[j] = matrix[0, j] * x[j]
        return
    sums[: len(state.edges) - 1] = 0.0
    for j in range(len(x)):
        sums[np.uintp(group[j])] += matrix[2, j] * x[j]
    for j in range(len(x)):
        out[j] = matrix[0, j] * x[j] + matrix[1, j] * matrix[2, j] * sums[np.uintp(group[j])]


@subkernel
def _write(matrix: Floats, j: int, kept: float, across: float, along: float, unit: float) -> None:
    """Give a map one eigenvalue along a group's direction and one across it; or 0 if not `kept`."""
    matrix[0, j], matrix[1, j], matrix[2, j] = kept * across, along - across, kept * unit


@subkernel
def _update_maps(state: GroupState, damping: float) -> None:
    """Set h'' and the preconditioner's corrections at the present point."""
    terms, work, maps = state.terms, state.work, state.maps
    for j in range(work.shape[1]):
        free, tangential, unit = work[FREE, j], work[TANGENTIAL, j], work[UNIT, j]
        along = work[SEPARABLE, j] + damping * terms[LIPSCHITZ, j]
        _write(maps[CURVATURE], j, free, along + tangential, along, unit)
        own = terms[LIPSCHITZ, j] + work[SEPARABLE, j]
        factored = free * (maps[OLD_INVERSE, 0, j] > 0)
        # A small group's curvature changes quickly along a path, and outweighs its part of A'A.
        rescaling = np.sqrt((own / 2 + work[OLD_TANGENTIAL, j]) / (own / 2 + tangential))
        _write(maps[CORRECTION], j, factored, rescaling, 1.0, unit)
        _write(maps[UNFACTORED], j, free - factored, 1 / (own + tangential), 1 / own, unit)


@subkernel
def _precondition(state: GroupState, factor: Floats) -> None:
    """Set ROUGH_STEP to a rough solution for RESIDUAL."""
    work, maps = state.work, state.maps
    scaled, rough = work[SCALED], work[ROUGH_STEP]
    factored = state.places[FACTORED, : state.counts[FACTORED_COUNT]]
    if not len(factored):
        _apply(state, maps[UNFACTORED], work[RESIDUAL], rough)
        return
    _apply(state, maps[CORRECTION], work[RESIDUAL], scaled)
    if state.wide:  # Woodbury's identity.
        _apply(state, maps[OLD_INVERSE], scaled, rough)
        set_change(state, rough)
        solve(factor, state.images[CHANGE])
        multiply(state.rows, state.images[CHANGE], factored, rough)
        for j in factored:
            scaled[j] += rough[j]
        _apply(state, maps[OLD_INVERSE], scaled, scaled)
    else:
        for i in range(len(factored)):
            rough[i] = scaled[factored[i]]
        solve(factor, rough[: len(factored)])
        for i in range(len(factored)):
            scaled[factored[i]] = rough[i]
    _apply(state, maps[CORRECTION], scaled, scaled)
    _apply(state, maps[UNFACTORED], work[RESIDUAL], rough)
    subtract(rough, -1.0, scaled)


@subkernel
def find_step(state: GroupState, factor: Floats, damping: float, share: float, most: int) -> int:
    """Solve for STEP until a `share` of RESIDUAL is left; return how many iterations that took."""
    work, active = state.work, state.places[ACTIVE, : state.counts[ACTIVE_COUNT]]
    residual, rough = work[RESIDUAL], work[ROUGH_STEP]
    direction, product = work[DIRECTION], work[PRODUCT]
    _update_maps(state, damping)
    for j in range(len(residual)):
        work[STEP, j] = direction[j] = 0.0
    square, old = dot(residual, residual), np.inf
    goal = share**2 * square
    for iterations in range(most):
        if square <= goal:
            return iterations
        _precondition(state, factor)
        size = dot(residual, rough)
        for j in range(len(residual)):
            direction[j] = rough[j] + size / old * direction[j]
        _apply(state, state.maps[CURVATURE], direction, product)
        set_change(state, direction)
        read_gradient(state, state.images[CHANGE], active, rough)
        curvature = square = 0.0
        for j in active:
            product[j] -= rough[j]
            curvature += direction[j] * product[j]
        length, old = size / curvature, size
        if not 0 < length < np.inf:
            break
        for j in active:
            work[STEP, j] += length * direction[j]
            residual[j] -= length * product[j]
            square += residual[j] ** 2
    return most


@kernel
def lay_out_system(state: GroupState, damping: float, out: Floats) -> None:
    """Write A'A + h'' on the active columns or, in the wide form, B = h''^(-1/2) A'."""
    terms, work, rows, place = state.terms, state.work, state.rows, 0
    active, radial = state.places[ACTIVE, : state.counts[ACTIVE_COUNT]], state.images[CHANGE]
    for g in range(len(state.edges) - 1):
        first, end, begin = state.edges[g], state.edges[g + 1], place
        along = terms[RIDGE, first] + damping * terms[LIPSCHITZ, first]
        tangential = work[TANGENTIAL, first]
        for j in range(first, end):
            work[OLD_TANGENTIAL, j], free = tangential, work[FREE, j]
            _write(
                state.maps[OLD_INVERSE], j, free, 1 / (along + tangential), 1 / along, work[UNIT, j]
            )
            if free:
                state.places[FACTORED, place], place = j, place + 1
        if state.wide and place > begin:
            radial[:] = 0.0
            subtract_combination(radial, work[UNIT, first:end], rows[first:end], state.places[USED])
        for new in range(begin, place):
            j, line = active[new], out[new]
            if state.wide:
                across = 1 / np.sqrt(along + tangential)
                turn = (across - 1 / np.sqrt(along)) * work[UNIT, j]
                for i in range(len(line)):
                    line[i] = across * rows[j, i] + turn * radial[i]
            else:
                for i in range(len(line)):
                    line[i] = rows[j, active[i]]
                for i in range(begin, place):
                    line[i] -= tangential * work[UNIT, j] * work[UNIT, active[i]]
                line[new] += tangential * (1 + _ROUND_OFF) + along
    state.counts[FACTORED_COUNT], state.counts[EXTRA_STEPS] = place, 0


@kernel
def measure_groups(state: GroupState, known: int) -> None:
    """Fill GROUP, DIAGONAL and, by Gershgorin's bound, LIPSCHITZ from column `known` on."""
    terms, entries, column = state.terms, state.work[SUMS], state.images[CHANGE]
    for g in range(len(state.edges) - 1):
        first, end, bound = state.edges[g], state.edges[g + 1], _LEAST_LIPSCHITZ
        if first >= known:
            for j in range(first, end):
                group = state.places[EVERY, first:end]
                if state.sparse:
                    sparse_subtract(column, -1.0, state.sparse_rows, j)
                    read_gradient(state, column, group, entries)
                    sparse_subtract(column, 1.0, state.sparse_rows, j)
                else:
                    read_gradient(state, state.rows[j], group, entries)
                terms[DIAGONAL, j], total = max(entries[j], 0.0), 0.0
                for k in range(first, end):
                    total += abs(entries[k])
                bound = max(bound, total)
            for j in range(first, end):
                terms[LIPSCHITZ, j], state.places[GROUP, j] = bound, g
