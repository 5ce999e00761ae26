"""How far each row's eta moves for a unit change in its gradient, at every point of a path.

    q_i = z_i'(Z'CZ + S)⁺ z_i

Z holds the intercept and the columns that are free to move. C is the rows' weighted curvatures, and
S the ridge's. Row i's leverage is c_i q_i.
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.block import Block
from penreg.data.inverses import Inverses, in_order_of_entry, inverse_root
from penreg.data.memory import require_memory
from penreg.problem import Problem
from penreg.runtime.threads import in_slices
from penreg.solution import Solution
from penreg.terms.placed import PlacedPenalty

# A column depends on others if its regression on them leaves this share of its sum of squares.
_DEPENDENT = 1e-10
_DIRECTIONS_AT_ONCE = 64  # Each takes a dense vector of n entries.
_ROWS_AT_ONCE = 1024  # Those of a dense X then stay in cache.
_SQUARES_HELD = 4  # About this many square matrices are in memory at once.


def sensitivities(problem: Problem, solution: Solution, curvatures: Floats) -> Floats:
    """Return q for each point, given C for each."""
    moving, ridges = moving_columns(problem, solution)
    used = in_order_of_entry(moving)
    block = problem.design.take(solution.columns[used])
    moving, ridges = moving[:, used], ridges[:, used]
    side = min(len(used), len(problem.y)) if ridges.all() else len(used)
    job = f"Leave-one-out with {len(used):,} columns"
    require_memory(8 * _SQUARES_HELD * side**2, job, "Use cv, or a larger min_ratio.")

    def centred(block: Block, curvature: Floats) -> Block:
        return block.centred(curvature) if problem.spec.intercept and curvature.any() else block

    constant, multiples = bool(problem.loss.quadratic), _multiples(moving, ridges)
    if constant and not ridges.any():
        found = _by_updates(centred(block, curvatures[0]), curvatures[0], moving)
    elif multiples is None and constant and len(used) <= len(problem.y):
        found = _by_one_gram(centred(block, curvatures[0]), curvatures[0], moving, ridges)
    elif multiples is None:
        found = np.empty(curvatures.shape)
        for point, (curvature, columns) in enumerate(zip(curvatures, moving, strict=True)):
            own, ridge = _narrowed(block.take(np.flatnonzero(columns)), ridges[point, columns])
            found[point] = _at_one_point(centred(own, curvature), curvature, ridge)
    else:
        block, ridge = _narrowed(block, ridges.min(axis=0))
        if constant:
            found = _by_spectrum(centred(block, curvatures[0]), curvatures[0], ridge, multiples)
        else:
            points = zip(curvatures, multiples, strict=True)
            found = np.array([_at_one_point(centred(block, c), c, t * ridge) for c, t in points])
    totals = curvatures.sum(axis=1, keepdims=True)
    found += problem.spec.intercept / np.where(totals > 0, totals, np.inf)
    return found


def only_l1_and_ridge(placed: PlacedPenalty) -> bool:
    """Tell whether a penalty is a sum of weighted absolute values and squares."""
    others = any(weights.any() for q, weights in placed.shrinkage.curved.items() if q != 2)
    return not (others or placed.couplings or placed.concave or placed.shrinkage.groups is not None)


def moving_columns(problem: Problem, solution: Solution) -> tuple[Mask, Floats]:
    """Return, for each point, the columns at no kink or bound, and the diagonal of S."""
    columns, coefs, lams = solution.columns, solution.coefs, solution.lams[:, None]
    infinite = np.isinf(lams)  # Such a lambda holds every penalized column.
    shrinkage = problem.shrinkage(np.where(infinite, 1.0, lams), columns)
    moving = (coefs != 0) | (shrinkage.weights(1) == 0)
    moving &= problem.movable[columns] & ~(infinite & problem.penalty.shrinkage.support[columns])
    moving &= (problem.lower[columns] < coefs) & (coefs < problem.upper[columns])
    return moving, np.broadcast_to(2 * shrinkage.weights(2), coefs.shape)


def _multiples(moving: Mask, ridges: Floats) -> Floats | None:
    """Return each S as a multiple of the least, if that is all that changes, as under ridge."""
    totals = ridges.sum(axis=1)
    if not (moving.all() and totals.all()):
        return None
    multiples = totals / totals.min()
    proportional = np.allclose(ridges / multiples[:, None], ridges.min(axis=0), atol=0)
    return multiples if proportional else None


def _at_one_point(block: Block, curvature: Floats, ridge: Floats) -> Floats:
    kept, directions = _inverse_root(block.gram(curvature) + np.diag(ridge))
    return _squares(block.take(kept), directions, np.ones(len(kept)))


def _by_one_gram(block: Block, curvature: Floats, moving: Mask, ridges: Floats) -> Floats:
    """Form Z'CZ once, where only S and the moving columns change."""
    gram, found = block.gram(curvature), np.empty((len(moving), len(curvature)))
    for point, on in enumerate(map(np.flatnonzero, moving)):
        kept, root = _inverse_root(gram[on][:, on] + np.diag(ridges[point, on]))
        directions = np.zeros((len(kept), len(block)))
        directions[:, on[kept]] = root
        found[point] = _squares(block, directions, np.ones(len(kept)))
    return found


def _by_spectrum(block: Block, curvature: Floats, ridge: Floats, multiples: Floats) -> Floats:
    """Use directions in which H + S is the identity and S is diagonal, which serve every t S."""
    kept, directions = _inverse_root(block.gram(curvature) + np.diag(ridge))
    shares, rotation = np.linalg.eigh(directions * ridge[kept] @ directions.T)
    factors = 1 / (1 + np.outer(multiples - 1, np.maximum(shares, 0)))
    return _squares(block.take(kept), rotation.T @ directions, factors)


def _by_updates(block: Block, curvature: Floats, moving: Mask) -> Floats:
    """Sum over the directions that columns add or take away, since few change at each point."""
    gram = block.gram(curvature)
    return _squares(block, *Inverses.of(gram, moving, _DEPENDENT * gram.diagonal()))


def _narrowed(block: Block, ridge: Floats) -> tuple[Block, Floats]:
    """Replace more ridged columns than rows by a root of Z S⁻¹ Z', which gives the same q."""
    from scipy.linalg.lapack import dpstrf

    ridged, rows = np.flatnonzero(ridge), block.values.shape[1]
    if len(ridged) <= rows:
        return block, ridge
    factor, order, rank, _ = dpstrf(block.take(ridged).times(ridge[ridged] ** -0.5).kernel())
    root = np.triu(factor[:rank])[:, np.argsort(order)]
    values = np.vstack([root, block.take(np.flatnonzero(ridge == 0)).dense()])
    return Block(values, np.zeros(len(values))), (np.arange(len(values)) < rank).astype(float)


def _inverse_root(gram: Floats) -> tuple[Indices, Floats]:
    return inverse_root(gram, _DEPENDENT * gram.diagonal())


def _squares(block: Block, directions: Floats, factors: Floats) -> Floats:
    """Return Σ_k factors_k (Z d_k)² over the rows d_k of `directions`."""
    count = block.values.shape[1]
    total = np.zeros((*factors.shape[:-1], count))
    step = count if block.sparse else _ROWS_AT_ONCE

    def add(part: slice) -> None:
        for start in range(0, len(directions), _DIRECTIONS_AT_ONCE):
            some = slice(start, start + _DIRECTIONS_AT_ONCE)
            last = np.flatnonzero(directions[some].any(axis=0))[-1]  # Many are triangular.
            used = slice(last + 1)
            for rows in (slice(row, row + step) for row in range(part.start, part.stop, step)):
                slab = Block(block.values[used, rows], block.shift[used])
                moves = slab.predict(directions[some, used])
                total[..., rows] += factors[..., some] @ np.square(moves, out=moves)

    in_slices(add, count, count * directions.size, grain=step)
    return total
