"""Penalties on the matrix of coefficients, which has a column for each response or class."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.terms.context import Context
from penreg.terms.groups import Groups
from penreg.terms.penalties import L1
from penreg.terms.penalty import Penalty

if TYPE_CHECKING:
    import cvxpy as cp

# With this many features for each response, V'V gives the singular values several times faster. It
# loses the small ones' digits, so the threshold must be this share of V's size.
_TALL, _LONG = 2, 1e-3
_ZERO = 1e-9  # A singular value below this share of the largest has been set to zero.


class MatrixPenalty(Penalty):
    """A norm of the whole matrix B. The coefficients of one response are a matrix of one column."""

    sees_scaled = is_seminorm = True

    @abstractmethod
    def flat(self, features: int, responses: int) -> Penalty:
        """Return the penalty as a function of B's entries, row by row."""

    def prepare(self, context: Context) -> Penalty:
        return self.flat(context.size, 1)

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self._for(beta.shape).expression(beta.flatten(order="C"))

    def value(self, beta: Floats) -> float:
        return self._for(np.shape(beta)).value(np.ravel(beta))

    def _for(self, shape: tuple[int, ...]) -> Penalty:
        responses = shape[1] if len(shape) > 1 else 1
        return self.flat(shape[0], responses)


class MultiTaskL1(MatrixPenalty):
    r"""The multi-task lasso, which selects a feature for all the responses at once.

    .. math:: P(B) = \sum_j \|B_j\|_2

    Row j of the matrix B holds feature j's coefficients. With one response this is the lasso
    (Obozinski, Taskar and Jordan 2010).

    Examples
    --------
    >>> import penreg as pr
    >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    >>> Y = [[5, 4], [3, 2], [-3, -2], [-5, -4]]
    >>> pr.Model(pr.Squared(), pr.MultiTaskL1()).fit(X, Y, lam=2.5).coef.round(2)
    array([[2. , 1.5],
           [0. , 0. ]])
    """

    notation = "Σ_$j ‖${b}_j‖₂", r"\sum_$j \| ${b}_j \|_2"

    def flat(self, features: int, responses: int) -> Penalty:
        if responses == 1:
            return L1()
        members, sizes = np.arange(features * responses), np.full(features, responses)
        return Groups(members, sizes, np.ones(features))


class Nuclear(MatrixPenalty):
    r"""The nuclear norm, which lowers the rank of a matrix of coefficients (Yuan and others 2007).

    .. math:: P(B) = \sum_k \sigma_k(B)

    The sum is over the singular values of B, which has a row for each feature and a column for each
    response. Those that it sets to zero are zero to round-off. With one response it is ‖b‖₂.

    Examples
    --------
    >>> import penreg as pr
    >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    >>> Y = [[5, 4], [3, 2], [-3, -2], [-5, -4]]
    >>> pr.Model(pr.Squared(), pr.Nuclear()).fit(X, Y, lam=1).rank
    1
    """

    notation = (
        "‖$v‖_*",
        r"\| $v \|_*",
        "‖·‖_* = the sum of the singular values",
        r"\| \cdot \|_* = \text{the sum of the singular values}",
    )

    def flat(self, features: int, responses: int) -> Penalty:
        if min(features, responses) == 1:
            size = features * responses
            return Groups(np.arange(size), np.array([size]), np.ones(1))
        return SingularValues(responses)


class SingularValues(Penalty):
    """The nuclear norm of a flat vector, read as a matrix with `responses` columns."""

    is_seminorm = True
    may_ignore_signs = False

    def __init__(self, responses: int) -> None:
        self.responses = responses

    def expression(self, beta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.normNuc(cp.reshape(beta, (beta.size // self.responses, self.responses), "C"))

    def value(self, beta: Floats) -> float:
        return float(np.linalg.norm(self._matrix(beta), "nuc"))

    def prox(self, v: Floats, step: float) -> Floats:
        """Soft-threshold the singular values."""
        V = self._matrix(v)
        if len(V) > _TALL * self.responses and step > _LONG * np.linalg.norm(v):
            squares, axes = np.linalg.eigh(V.T @ V)
            kept = squares > step**2
            axes, sizes = axes[:, kept], np.sqrt(squares[kept])
            return (V @ axes * (1 - step / sizes) @ axes.T).ravel() + 0.0
        left, sizes, right = np.linalg.svd(V, full_matrices=False)
        return ((left * np.maximum(sizes - step, 0.0)) @ right).ravel() + 0.0

    def snap(self, beta: Floats, tolerance: Floats) -> Floats:
        """Drop the singular values that are within the tolerance of zero."""
        left, sizes, right = np.linalg.svd(self._matrix(beta), full_matrices=False)
        kept = sizes > np.linalg.norm(self._matrix(tolerance), 2)
        snapped = ((left * sizes * kept) @ right).ravel() + 0.0
        return beta if kept.all() else np.where(tolerance > 0, snapped, beta)

    def __repr__(self) -> str:
        return "Nuclear()"

    def _matrix(self, beta: Floats) -> Floats:
        return np.reshape(beta, (-1, self.responses))


def rank_of(coef: Floats) -> int:
    """Return the rank of a matrix of coefficients. A vector is a matrix of one column."""
    sizes = np.linalg.svd(coef if coef.ndim == 2 else coef[:, None], compute_uv=False)
    return int(np.count_nonzero(sizes > _ZERO * sizes.max(initial=0.0)))


def singular_frame(
    matrix: Floats, subgradient: Floats
) -> tuple[Floats, Floats, Floats, Floats, int]:
    """Return the square U and V' that a matrix and its subgradient share, s, w and the rank."""
    size = np.linalg.norm(matrix, 2) or 1.0
    left, _, right = np.linalg.svd(matrix / size + subgradient)
    s, w = (np.diagonal(left.T @ each @ right.T) for each in (matrix, subgradient))
    return left, right, s, w, int(np.count_nonzero(s > _ZERO * size))


def fixed_rank(matrix: Floats, subgradient: Floats) -> tuple[Floats, Floats]:
    """Return orthonormal moves that keep a matrix's rank, and the nuclear norm's curvature in each.

    For singular values s of the matrix and w of the subgradient, the move u_a v_b' ± u_b v_a' has
    curvature (w_a ∓ w_b) / (s_a ∓ s_b) (Candès, Sing-Long and Trzasko 2013).
    """
    left, right, s, w, rank = singular_frame(matrix, subgradient)
    moves, curvatures = [], []
    for a in range(rank):
        for b in range(a + 1, len(s)):
            one, other = np.outer(left[:, a], right[b]), np.outer(left[:, b], right[a])
            moves += [(one + other) / np.sqrt(2), (one - other) / np.sqrt(2)]
            symmetric = max(1 - w[b], 0) / s[a] if b >= rank else 0.0
            skew = (1 + w[b]) / (s[a] + s[b])
            curvatures += [symmetric, skew]
        # A matrix that is not square has singular vectors without a partner, on its longer side.
        unpaired = [np.outer(u, right[a]) for u in left.T[len(s) :]]
        unpaired += [np.outer(left[:, a], v) for v in right[len(s) :]]
        moves += unpaired
        curvatures += [1 / s[a]] * len(unpaired)
        moves.append(np.outer(left[:, a], right[a]))  # The norm is linear in s_a.
        curvatures.append(0.0)
    return np.reshape(moves, (len(moves), matrix.size)), np.array(curvatures)
