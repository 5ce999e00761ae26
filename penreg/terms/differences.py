"""Penalties on linear combinations of the coefficients, such as differences of neighbours."""

from __future__ import annotations

from abc import abstractmethod
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.cached import cached_property
from penreg.data.checks import as_count, as_vector
from penreg.errors import InputError
from penreg.terms.compiled_gradient import as_buffer
from penreg.terms.context import Context, as_rows
from penreg.terms.penalty import Penalty

if TYPE_CHECKING:
    import cvxpy as cp

# Back ends solve for higher differences of up to this many coefficients as they stand.
_LONG = 500
# A difference below this share of its terms comes from scaling them, and counts as 0.
_ROUND_OFF = 2e-15
# A tiny higher difference still curves a long trend, so it gets only this share of a tolerance.
_STRICTER = 1e-3
# The diagonal of the saddle-point system that projects on D b = 0. The first balances its blocks,
# and the second keeps it regular where rows of D depend on one another.
_BALANCE, _REGULARIZER = 1e-8, 1e-15


class GeneralizedL1(Penalty):
    r"""The generalized lasso, which sets chosen combinations of the coefficients to zero.

    .. math:: P(b) = \|D b\|_1

    It applies to the coefficients in the data's units. Where a row of D is a difference of two
    coefficients, those that it fuses are exactly equal.

    Parameters
    ----------
    D : array, sparse matrix, frame or list of dicts
        One column for each coefficient, by position or by name.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.GeneralizedL1([[1, -1]])).fit(X, y, lam=2).coef.round(2)
    array([2.5, 2.5])
    """

    is_seminorm = True
    notation = "‖D $v‖₁", r"\| D $v \|_1", "D = $D", "D = $D"

    def __init__(self, D: Any) -> None:
        self.D = as_rows(D, "GeneralizedL1's D")

    def prepare(self, context: Context) -> Penalty:
        return GeneralizedL1(context.align(self.D, "GeneralizedL1's D"))

    def expression(self, beta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.norm1(self.difference_matrix(beta.size) @ beta)

    def value(self, beta: Floats) -> float:
        D = self.difference_matrix(len(beta))
        sizes = np.abs(D @ beta)
        return float(sizes @ (sizes > _ROUND_OFF / 2 * (abs(D) @ np.abs(beta))))

    def snap(self, beta: Floats, tolerance: Floats) -> Floats:
        """Give each run of fused coefficients one value: a zero or a bound, else the median."""
        from scipy.sparse.csgraph import connected_components

        D = self.difference_matrix(len(beta))
        counts = np.diff(D.indptr)
        near = np.abs(D @ beta) <= abs(D) @ tolerance * np.where(counts > 2, _STRICTER, 1.0)
        is_pair = (counts == 2) & (D.sum(axis=1) == 0)
        fused = abs(D[near & is_pair])
        _, runs = connected_components(fused.T @ fused, directed=False)

        sizes = np.bincount(runs)
        middles = np.cumsum(sizes) - (sizes + 1) // 2
        levels = beta[np.lexsort((beta, runs))[middles]]
        zeroed = D[near & (counts == 1)].indices
        levels[runs[zeroed]] = 0.0
        held = (beta == 0) | (tolerance == 0)
        levels[runs[held]] = beta[held]
        if (counts[near] > 2).any():
            moving = np.flatnonzero((levels[runs] != 0) & ~np.isin(runs, runs[held]))
            return _nearest_in_null_space(D[near & (counts > 0)], levels[runs], runs, moving)
        return levels[runs]

    def difference_matrix(self, size: int) -> Matrix:
        """Return D as a sparse matrix, for `size` coefficients."""
        return Context.unnamed(size).align(self.D, "GeneralizedL1's D")


def _nearest_in_null_space(D: Matrix, beta: Floats, runs: Indices, moving: Indices) -> Floats:
    """Return the nearest b with D b = 0, changing only the `moving` entries and each run as one.

    A large lambda multiplies whatever a back end leaves of D b, so even 1e-12 is too much.
    """
    import scipy.sparse as sparse
    from scipy.sparse.linalg import splu

    size = len(beta)
    spread = sparse.csr_array((np.ones(len(moving)), (moving, runs[moving])), (size, size))
    D = sparse.diags_array(1 / abs(D).sum(axis=1)) @ D
    A = D @ spread
    # The normal equations would square a condition number that may be n^3.
    top, bottom = _BALANCE * sparse.eye_array(size), -_REGULARIZER * sparse.eye_array(D.shape[0])
    solve = splu(sparse.block_array([[top, A.T], [A, bottom]], format="csc")).solve
    for _ in range(2):  # The second round is iterative refinement.
        beta = beta - spread @ solve(np.r_[np.zeros(size), D @ beta])[:size]
    return beta


class SizedDifferences(GeneralizedL1):
    """Differences of a known number of columns, under the name that the user gave them."""

    def __init__(self, steps: list[Matrix], name: str) -> None:
        D = reduce(lambda inner, step: step @ inner, steps)
        super().__init__(D if D.shape[0] else np.zeros((1, D.shape[1])))
        self._steps, self._name = steps, name

    def expression(self, beta: cp.Expression) -> cp.Expression:
        """Give each step of a long series a variable: its condition number is n, and D's n^k."""
        import cvxpy as cp

        if beta.size <= _LONG or len(self._steps) == 1 or beta.is_constant():
            return super().expression(beta)
        links = []
        for step in self._steps[:-1]:
            beta, before = cp.Variable(step.shape[0], name="differences"), beta
            links.append(beta == step @ before)
        return cp.norm1(self._steps[-1] @ beta) + cp.transforms.indicator(links)

    def __repr__(self) -> str:
        return self._name


class Chain(SizedDifferences):
    """Σ |b_(j+1) - b_j| on a known number of columns, whose prox is a dynamic program."""

    def __init__(self, size: int, name: str) -> None:
        self.size, self._name = size, name

    @cached_property
    def _steps(self) -> list[Matrix]:  # type: ignore[override]
        return TrendFilter(0).steps(self.size)

    @property
    def D(self) -> Matrix:  # type: ignore[override]
        """The matrix of first differences."""
        return self._steps[0]

    def value(self, beta: Floats) -> float:
        jumps = np.abs(np.diff(beta))
        return float(jumps.sum(where=jumps > _ROUND_OFF * np.abs(beta[1:])))

    def prox(self, v: Floats, step: float) -> Floats:
        separable = np.outer([1.0, 0.0, -np.inf, np.inf], np.ones(len(v)))  # No L1, and no bounds.
        return self.prox_beside(separable, v, step)

    def prox_beside(self, separable: Floats, linear: Floats, weight: float) -> Floats:
        """Return argmin_b weight P(b) + Σ_j (a_j b_j² / 2 - linear_j b_j + k_j |b_j|), in a box.

        The rows of `separable` are a, k, and the lower and upper bounds.
        """
        from penreg.terms.fused_kernel import fuse

        size = len(linear)
        beta, room = np.empty(size), np.empty((4, 4 * size + 2))
        fuse(separable, as_buffer(linear), float(weight), room, beta)
        return beta

    def snap(self, beta: Floats, tolerance: Floats) -> Floats:
        """Give each run of fused coefficients one value: a zero or a bound, else its middle one."""
        apart = np.abs(np.diff(beta)) > tolerance[1:] + tolerance[:-1]
        edges = np.r_[0, np.flatnonzero(apart) + 1, len(beta)]
        levels = beta[(edges[:-1] + edges[1:]) // 2]
        held = np.flatnonzero((beta == 0) | (tolerance == 0))
        levels[np.searchsorted(edges, held, side="right") - 1] = beta[held]
        return np.repeat(levels, np.diff(edges))


class _Differences(Penalty):
    """A generalized lasso whose matrix depends on how many columns it is given."""

    @abstractmethod
    def steps(self, size: int) -> list[Matrix]:
        """Return the first differences that, applied in turn to `size` coefficients, make D."""

    def prepare(self, context: Context) -> Penalty:
        return SizedDifferences(self.steps(context.size), repr(self))

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self.prepare(Context.unnamed(beta.size)).expression(beta)


class Fused(_Differences):
    r"""The fused lasso, which makes runs of neighbouring coefficients exactly equal.

    .. math:: P(b) = \sum_j |b_{j+1} - b_j|

    Examples
    --------
    With the identity matrix as X, the coefficients are a smoothed copy of y.

    >>> import numpy as np
    >>> import penreg as pr
    >>> model = pr.Model(pr.Squared(), pr.Fused(), intercept=False)
    >>> model.fit(np.eye(6), [1, 2, 0, 8, 6, 7], lam=0.5).coef.round(2)
    array([2., 2., 2., 6., 6., 6.])
    """

    notation = "Σ_$j |${b}_(j+1) - ${b}_j|", r"\sum_$j |${b}_{j+1} - ${b}_j|"

    def steps(self, size: int) -> list[Matrix]:
        return TrendFilter(0).steps(size)

    def prepare(self, context: Context) -> Penalty:
        return Chain(context.size, repr(self)) if context.size > 1 else super().prepare(context)


class TrendFilter(_Differences):
    r"""Trend filtering, which makes the sequence of coefficients piecewise polynomial.

    .. math:: P(b) = \|D b\|_1

    The matrix D takes differences of neighbours, `order` + 1 times over.

    Parameters
    ----------
    order : int
        0 for constant pieces, 1 for linear ones, 2 for quadratic ones, and so on.
    positions : array, optional
        Where the coefficients lie, in rising order, if they are not evenly spaced.

    Examples
    --------
    With the identity matrix as X, the coefficients are a smoothed copy of y.

    >>> import numpy as np
    >>> import penreg as pr
    >>> model = pr.Model(pr.Squared(), pr.TrendFilter(order=1), intercept=False)
    >>> model.fit(np.eye(7), [1, 3, 4, 7, 5, 2, 1], lam=0.2).coef.round(1)
    array([1.4, 2.9, 4.4, 6. , 4.4, 2.8, 1.2])
    """

    notation = (
        "‖Δ^($order+1) $v‖₁",
        r"\| \Delta^{$order + 1} $v \|_1",
        "Δ takes differences of neighbours",
        r"\Delta \text{ takes differences of neighbours}",
    )

    def __init__(self, order: int = 1, positions: Any = None) -> None:
        self.order = as_count(order, "TrendFilter's order", minimum=0)
        self.positions = None if positions is None else as_vector(positions, "positions")
        if self.positions is not None and (np.diff(self.positions) <= 0).any():
            raise InputError(
                "TrendFilter's positions must rise strictly. Sort them, and merge ties."
            )

    def prepare(self, context: Context) -> Penalty:
        sized = super().prepare(context)  # This checks the positions.
        return Chain(context.size, repr(self)) if self.order == 0 and context.size > 1 else sized

    def steps(self, size: int) -> list[Matrix]:
        from scipy.sparse import diags_array

        at = np.arange(size) if self.positions is None else self.positions
        if len(at) != size:
            raise InputError(f"TrendFilter has {len(at)} positions, but applies to {size} columns.")
        steps = []
        for k in range(min(self.order + 1, size)):
            # Divided differences, so that a polynomial costs nothing at any spacing.
            rates = diags_array(k / (at[k:] - at[:-k]) if k else np.ones(size), format="csr")
            steps.append(rates[1:] - rates[:-1])
        return steps
