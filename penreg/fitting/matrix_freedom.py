"""The degrees of freedom that a matrix of coefficients has under `MultiTaskL1` and `Nuclear`."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.problem import Problem
from penreg.solvers.optimality import is_kinked
from penreg.solvers.rotation import is_on_whole_rows
from penreg.stacked import StackedProblem
from penreg.terms.matrix import SingularValues, singular_frame
from penreg.terms.placed import Coupling
from penreg.terms.shrinkage import Shrinkage


def row_norms_freedom(
    problem: StackedProblem, columns: Indices, shrinkage: Shrinkage, coef: Floats
) -> float | None:
    """Return tr[(H + S)⁺ H] for least squares with norms of whole rows; None for other models.

    H is G ⊗ I, and S is D ⊗ I less d_j u_j u_j' for each row's direction u_j, where d_j is its
    weight over its length. So Woodbury's identity needs only matrices of the features' size.
    """
    count = len(problem.levels)
    features, counts = np.unique(columns // count, return_counts=True)
    plain = problem.loss.quadratic and set(shrinkage.powers) <= {1, 2} and (counts == count).all()
    if not plain or shrinkage.groups is None:
        return None
    groups, ridge = shrinkage.groups.reshape(-1, count), shrinkage.weights(2).reshape(-1, count)
    labels = groups[groups[:, 0] >= 0, 0]
    same_across_responses = not (np.ptp(groups, axis=1).any() or np.ptp(ridge, axis=1).any())
    one_row_to_a_group = len(set(labels)) == len(labels)
    if not (same_across_responses and one_row_to_a_group):
        return None
    from scipy.linalg import pinvh

    rows = coef.reshape(-1, count)
    lengths = np.linalg.norm(rows, axis=1)
    curvatures = shrinkage.group_weights[::count] / lengths
    first_response = problem.design.take(count * features)
    gram = first_response.gram(problem.weights * (problem.loss.quadratic or 1))
    inverse = pinvh(gram + np.diag(curvatures + 2 * ridge[:, 0]))
    directions = rows * (np.sqrt(curvatures) / lengths)[:, None]
    cosines, smoother = directions @ directions.T, inverse @ gram
    capacitance = pinvh(np.eye(len(rows)) - inverse * cosines)
    return float(count * smoother.trace() + np.sum(capacitance * (smoother @ inverse) * cosines))


def nuclear_freedom(
    gram: Floats, ridge: Floats, matrix: Floats, subgradient: Floats, weight: float
) -> float:
    """Return tr[(H + S)⁺ H] for least squares with a nuclear norm on the first features.

    H is G ⊗ I, and stays so for the entries of U'BV. There S is diagonal, with the curvatures of
    `fixed_rank`, less a term of rank one for each pair of entries (a, b) and (b, a). So each
    column has its own system, and Woodbury's identity joins them through the pairs.
    """
    from scipy.linalg import block_diag, pinvh

    left, _, s, w, rank = singular_frame(matrix, subgradient)
    (p, count), m = matrix.shape, len(s)
    rotation = block_diag(left, np.eye(len(gram) - p))
    total = rotation.T @ (gram + np.diag(ridge)) @ rotation
    gram = rotation.T @ gram @ rotation
    a, b = np.triu_indices(m, 1)
    a, b = a[a < rank], b[a < rank]  # Two zero singular values make no pair that can move.
    skew = weight * (1 + w[b]) / (s[a] + s[b])
    symmetric = weight * np.maximum(1 - w[b], 0) / s[a] * (b >= rank)
    curvatures = np.zeros((len(gram), count))
    curvatures[m:p, :rank], curvatures[:rank, m:] = weight / s[:rank], weight / s[:rank, None]
    curvatures[a, b] = curvatures[b, a] = skew
    moving = np.ones(curvatures.shape, dtype=bool)
    moving[rank:p, rank:] = False

    roots = np.sqrt(np.maximum(skew - symmetric, 0) / 2)
    # With A the columns' own systems and V the pairs' terms: V'A⁻¹V, and V'A⁻¹ H A⁻¹V.
    pair_inverse, pair_smoother = np.zeros((2, len(a), len(a)))
    trace = 0.0
    for k in range(count):
        rows, pairs = np.flatnonzero(moving[:, k]), np.flatnonzero((a == k) | (b == k))
        own = total[np.ix_(rows, rows)] + np.diag(curvatures[rows, k])
        size = np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), 1.0))
        inverse = pinvh(own / np.outer(size, size)) / np.outer(size, size)
        own_gram, places = gram[np.ix_(rows, rows)], (a + b - k)[pairs]
        solved = inverse[:, places] * roots[pairs]
        pair_inverse[np.ix_(pairs, pairs)] += roots[pairs, None] * solved[places]
        pair_smoother[np.ix_(pairs, pairs)] += solved.T @ own_gram @ solved
        trace += np.vdot(inverse, own_gram)
    return float(trace + np.vdot(pinvh(np.eye(len(a)) - pair_inverse), pair_smoother))


def stands_alone(problem: Problem, nuclear: Coupling) -> bool:
    """Tell whether the negative gradient, less a ridge's, is the nuclear norm's subgradient."""
    kinked = is_kinked(problem.shrinkage(1.0))[nuclear.columns].any()
    only = len(problem.fixed.couplings + problem.penalty.couplings) == 1
    return only and problem.loss.smooth and not (kinked or problem.boxes)


def nuclear_term(problem: Problem, lam: float) -> tuple[Coupling, float] | None:
    """Return the nuclear norm and its weight in the objective, if it has any."""
    for placed, multiple in ((problem.fixed, 1.0), (problem.penalty, lam)):
        for coupling in placed.couplings:
            if isinstance(coupling.term, SingularValues) and multiple > 0:
                return coupling, multiple * coupling.factor
    return None


def class_shifts(problem: Problem, columns: Indices) -> int:
    """Count the features that move in every class, since a common shift changes no fit."""
    if not isinstance(problem, StackedProblem) or problem.loss.response != "classes":
        return 0
    count = len(problem.levels)
    return int(np.count_nonzero(np.bincount(columns // count) == count))


def nuclear_responses(problem: Problem) -> int:
    """Return the number of responses, if only a nuclear norm ties their least squares; else 0."""
    if not (isinstance(problem, StackedProblem) and problem.loss.quadratic):
        return 0
    nuclear, shrinkage = nuclear_term(problem, 1.0), problem.shrinkage(1.0)
    if not nuclear or shrinkage.groups is not None or set(shrinkage.powers) - {2}:
        return 0
    count = len(problem.levels)
    even = not np.ptp(shrinkage.weights(2).reshape(-1, count), axis=1).any()
    return count if even and is_on_whole_rows(nuclear[0], count) else 0
