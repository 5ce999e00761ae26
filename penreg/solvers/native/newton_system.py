"""Solve the system I + A J A' of a Newton step."""

from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats


def inverse(root: Floats) -> Callable[[Floats], Floats]:
    """Return v -> (I + B'B)⁻¹ v for B = `root`, through the smaller of B'B and B B'."""
    from scipy.linalg import cho_solve

    wide = len(root) >= root.shape[1]
    system = root.T @ root if wide else root @ root.T
    system.flat[:: len(system) + 1] += 1.0 + 1e-13 * np.diag(system)
    factor = np.linalg.cholesky(system).T, False
    if wide:
        return lambda v: cho_solve(factor, v, check_finite=False)
    return lambda v: v - cho_solve(factor, root @ v, check_finite=False) @ root


def conjugate_gradients(
    apply: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    right: Floats,
    most: int,
) -> Floats | None:
    """Return a rough solution of apply(x) = right, or None if that takes over `most` steps."""
    solution, direction = np.zeros(len(right)), precondition(right)
    first = size = right @ direction
    for _ in range(most if first > 0 else 0):
        image = apply(direction)
        length = size / (direction @ image)
        solution, right = solution + length * direction, right - length * image
        turned = precondition(right)
        old, size = size, right @ turned
        if size <= 1e-6 * first:
            return solution
        direction = turned + size / old * direction
    return None
