"""A quadratic penalty that ties coefficients together, such as a P-spline's or a variance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats, Matrix
from penreg.cached import cached_property
from penreg.terms.penalty import Penalty
from penreg.terms.shrinkage import Shrinkage, Substitution

if TYPE_CHECKING:
    import cvxpy as cp

#: The most columns for which a dense decomposition beats CVXPY, beside dense and sparse data.
LARGEST_DENSE, LARGEST_SPARSE = 2000, 400
# Nor may its matrices, if they have over so many entries, outgrow X and R by over this factor.
_FEW_ENTRIES, _MOST_FILL = 500_000, 10
_EPSILON = np.finfo(float).eps
_ROUND_OFF = 1e-12  # A part of a vector that is this share of it is none.
# A singular value this share of the largest is known to about 1e-6, which costs a fit 1e-12.
_FAINTEST = 1e-10


class Quadratic(Penalty):
    """‖R b - target‖² + linear'b, for a sparse R."""

    may_ignore_signs = False

    def __init__(self, R: Matrix, target: Floats, linear: Floats, name: str) -> None:
        self.R, self.target, self.linear, self._name = R, target, linear, name

    def expression(self, beta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.sum_squares(self.R @ beta - self.target) + self.linear @ beta

    def value(self, beta: Floats) -> float:
        residual = self.R @ beta - self.target
        return float(residual @ residual + self.linear @ beta)

    @property
    def is_bounded_below(self) -> bool:
        return not self.linear.any()

    def homogeneity(self, size: int) -> float | None:
        return None if self.target.any() or self.linear.any() else 2.0

    def prox(self, v: Floats, step: float) -> Floats:
        weights, basis, descent = self.spectrum
        return basis @ ((v @ basis + step * descent) / (1 + 2 * step * weights))

    def snap(self, beta: Floats, tolerance: Floats) -> Floats:
        return beta  # It causes no zeros or ties.

    def substitution(self, size: int) -> Substitution | None:
        """Return it as a ridge on the eigenvectors, unless it falls for ever along one."""
        weights, basis, descent = self.spectrum
        if descent[weights == 0].any():
            return None
        centre = basis @ np.divide(descent, 2 * weights, out=np.zeros(size), where=weights > 0)
        least = self.value(centre)
        least = least if abs(least) > _ROUND_OFF**2 * (self.target @ self.target) else 0.0
        return Substitution(Shrinkage(size, {2: weights}), centre, basis, least)

    def __repr__(self) -> str:
        return self._name

    def is_worth_decomposing(self, rows: int, *, sparse: bool) -> bool:
        """Tell whether `spectrum` costs less than CVXPY would, beside an X with so many rows."""
        size = self.R.shape[1]
        affordable = max(_FEW_ENTRIES, _MOST_FILL * (rows * size + self.R.nnz))
        narrow = size <= (LARGEST_SPARSE if sparse else LARGEST_DENSE)
        return bool(narrow and max(self.R.shape) * size <= affordable)

    @cached_property
    def completed(self) -> tuple[Floats, float] | None:
        """The t and c with which it is ‖R b - t‖² + c, unless it falls for ever."""
        if not self.linear.any():
            return self.target, 0.0
        change = self.substitution(len(self.linear))
        return None if change is None else (self.R @ change.centre, change.constant)

    @cached_property
    def is_resolved(self) -> bool:
        """Whether `spectrum` has every direction. Rows or columns of unlike sizes hide some."""
        weights = self.spectrum[0]
        clear = np.count_nonzero(weights > _FAINTEST**2 * weights[0])
        if clear == min(self.R.shape):
            return True
        even = self.R.toarray()
        for axis in (0, 1):
            lengths = np.linalg.norm(even, axis=axis, keepdims=True)
            even /= np.where(lengths > 0, lengths, 1.0)
        return bool(clear == np.linalg.matrix_rank(even))

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats, Floats]:
        """w, V and g such that, for b = V c, the penalty is Σ w c² - g'c and a constant.

        So g is the negative gradient at 0, which the code calls `descent`.
        """
        R = self.R.toarray()
        left, roots, right = np.linalg.svd(R, full_matrices=len(R) < R.shape[1])
        rank = np.count_nonzero(roots > max(R.shape) * _EPSILON * roots[0])
        weights, descent = np.zeros(len(right)), -right @ self.linear
        descent[rank:] *= np.abs(descent[rank:]) > _ROUND_OFF * np.linalg.norm(self.linear)
        weights[:rank] = roots[:rank] ** 2
        descent[:rank] += 2 * roots[:rank] * (self.target @ left[:, :rank])
        return weights, right.T, descent


def root_of(matrix: Floats) -> Floats:
    """Return R with R'R = matrix and independent rows, for a positive semidefinite matrix."""
    lengths = np.sqrt(np.maximum(matrix.diagonal(), 0.0))
    units = np.where(lengths > 0, lengths, 1.0)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / units / units[:, None])
    real = values > len(matrix) * _EPSILON * values[-1]
    return np.sqrt(values[real, None]) * vectors[:, real].T * lengths
