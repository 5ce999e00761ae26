"""The negative log-likelihood of any number of classes."""

from __future__ import annotations

from functools import reduce
from operator import iadd
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.data.block import Block
from penreg.data.stacked import StackedBlock
from penreg.runtime.products import product, symmetric_product
from penreg.terms.compiled_gradient import CompiledGradient, CompiledLoss
from penreg.terms.family import NEARLY_ZERO
from penreg.terms.loss import Loss
from penreg.terms.loss_capabilities import HESSIAN_ROUND_OFF, SLIP

if TYPE_CHECKING:
    import cvxpy as cp

_WELL_FILLED = 0.1  # With this share of their entries, sparse features multiply faster as dense.
_ROWS_AT_ONCE = 2048  # Of the data: each column of a stacked block needs its own copy of them.


class Multinomial(CompiledLoss):
    r"""The loss of multinomial logistic regression, for any number of classes.

    .. math:: l = \log \sum_k \exp(\eta_k) - \eta_y

    Each class k has its own column of coefficients, and so its own linear predictor.

    y holds labels. The classes are sorted, unless y is categorical and gives them an order of its
    own. Adding one number to all of a feature's coefficients changes no probability, so the penalty
    settles it; the intercepts, and the coefficients of an unpenalized feature, sum to 0.

    Examples
    --------
    `predict` gives each class's probability.

    >>> import penreg as pr
    >>> X, y = [[0]] * 4 + [[1]] * 4, ["a", "a", "b", "c", "a", "b", "c", "c"]
    >>> pr.Model(pr.Multinomial()).fit(X, y).predict([[0], [1]]).round(2)
    array([[0.5 , 0.25, 0.25],
           [0.25, 0.25, 0.5 ]])
    """

    response = "classes"
    joint = True
    notation = (
        "log Σ_k exp(η_ik) - η_i,y_i",
        r"\log \sum_k e^{\eta_{ik}} - \eta_{i, y_i}",
    )
    # Methods but `mean` take the classes' indicators and etas stacked, class by class.
    _classes = 1

    def stacked(self, count: int, rows: int) -> Loss:
        stacked = Multinomial()
        stacked._classes = count
        return stacked

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        """Give each row's whole loss to its entry in the first class."""
        import cvxpy as cp

        indicators = self._by_class(y)
        etas = cp.reshape(eta, indicators.shape, order="C")
        losses = cp.log_sum_exp(etas, axis=0) - cp.sum(cp.multiply(indicators, etas), axis=0)
        return cp.hstack([losses, np.zeros(len(y) - losses.size)])

    def value(self, y: Floats, eta: Floats) -> Floats:
        return -y * self._log_probabilities(eta)

    def compiled(self, y: Floats, factors: Floats) -> CompiledGradient:
        from penreg.terms.likelihood_kernel import multinomial

        numbers = np.empty((4, len(y)))  # The last three rows are room to work in.
        numbers[0] = y
        return CompiledGradient(
            multinomial(), numbers, np.array([[len(y) // self._classes]]), factors
        )

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return self.compiled(y, np.ones(len(y)))(eta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        p = self._probabilities(eta)
        return p * (1 - p)

    def hessian_product(self, y: Floats, eta: Floats, directions: Floats) -> Floats:
        """Apply each row's diag(p) - p p'."""
        p = self._probabilities(eta)
        return p * self.contrasts(directions, p)

    def gram(self, y: Floats, eta: Floats, weights: Floats, block: Block, start: int = 0) -> Floats:
        return self.contrast_gram(block, weights * self._probabilities(eta), start)

    def contrast_gram(self, block: Block, shares: Floats, start: int = 0) -> Floats:
        """Give row i the matrix diag(s_i) - s_i s_i' / Σ_k s_ik, for its `shares` s_i."""
        by_class = self._by_class(shares)
        roots = by_class / np.sqrt(by_class.sum(axis=0))
        if isinstance(block, StackedBlock) and _is_well_filled(block):
            return _stacked_gram(block, (1 + HESSIAN_ROUND_OFF) * by_class, roots, start)
        from scipy.sparse import diags_array, vstack

        sums = block.values @ vstack(list(map(diags_array, roots)), format="csr")
        gram = block.gram((1 + HESSIAN_ROUND_OFF) * shares, start)
        gram -= Block(sums, np.zeros(len(block))).gram(np.ones(roots.shape[1]), start)
        return gram

    def contrasts(self, directions: Floats, shares: Floats) -> Floats:
        """Return each direction less each row's mean over the classes, weighted by `shares`."""
        by_class, shares = self._by_class(directions), self._by_class(shares)
        totals = (by_class * shares).sum(axis=-2, keepdims=True)
        return (by_class - totals / shares.sum(axis=-2, keepdims=True)).reshape(directions.shape)

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        """Return the Kullback-Leibler divergence of p from q = y - score, class by class."""
        log_p, q = self._log_probabilities(eta), y - score
        unbalanced = np.abs(self._by_class(score).sum(axis=-2, keepdims=True)) > SLIP
        outside = ((self._by_class(q) < -SLIP) | unbalanced).reshape(q.shape)
        q = np.maximum(q, NEARLY_ZERO)
        divergence = q * (np.log(q) - log_p) - q + np.exp(log_p)
        return np.where(outside, np.inf, np.abs(divergence))

    @property
    def score_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    def mean(self, eta: Floats) -> Floats:
        """Return each class's probability. The classes are along the last axis."""
        return _softmax(eta, axis=-1)

    def saturated(self, y: Floats) -> Floats:
        return np.zeros(len(y))

    def margins(self, y: Floats) -> tuple[Matrix, Mask]:
        """Compare each row's own class with every other class that some row has."""
        from scipy.sparse import eye_array

        indicators = self._by_class(y)
        rivals = np.flatnonzero((indicators == 0) & indicators.any(axis=1, keepdims=True))
        n, entries = indicators.shape[1], eye_array(len(y), format="csr")
        own = (n * indicators.argmax(axis=0) + np.arange(n))[rivals % n]
        return entries[own] - entries[rivals], np.ones(len(rivals), dtype=bool)

    def _by_class(self, values: Floats) -> Floats:
        return values.reshape(*values.shape[:-1], self._classes, values.shape[-1] // self._classes)

    def _probabilities(self, eta: Floats) -> Floats:
        return _softmax(self._by_class(eta), axis=-2).reshape(eta.shape)

    def _log_probabilities(self, eta: Floats) -> Floats:
        etas = self._by_class(eta)
        etas = etas - etas.max(axis=-2, keepdims=True)
        return (etas - np.log(np.exp(etas).sum(axis=-2, keepdims=True))).reshape(eta.shape)


def _softmax(eta: Floats, axis: int) -> Floats:
    """Return exp(eta) / Σ exp(eta). SciPy's takes twice as long, and solvers call this often."""
    odds = np.exp(eta - eta.max(axis=axis, keepdims=True))
    return odds / odds.sum(axis=axis, keepdims=True)


def multinomial_of(loss: Loss) -> Multinomial | None:
    """Return the `Multinomial` of which a loss is a multiple, if it is one."""
    _, first = loss.parts[0]
    return first if isinstance(first, Multinomial) else None


def _is_well_filled(block: StackedBlock) -> bool:
    return not block.sparse or block.features.nnz > _WELL_FILLED * np.prod(block.features.shape)


def _stacked_gram(block: StackedBlock, diagonal: Floats, roots: Floats, start: int) -> Floats:
    """Return Z'HZ from row `start` on, where H_i = diag(diagonal_i) - roots_i roots_i'."""
    features = block.features.toarray() if block.sparse else block.features

    def of_slab(first: int) -> Floats:
        rows = slice(first, first + _ROWS_AT_ONCE)
        scaled = features[block.places, rows]
        scaled *= roots[block.responses, rows]
        return product(scaled[start:], scaled.T) if start else symmetric_product(scaled)

    gram = reduce(iadd, map(of_slab, range(0, roots.shape[1], _ROWS_AT_ONCE)))
    gram *= -1
    for response, weights in enumerate(diagonal - roots**2):
        own = np.flatnonzero(block.responses == response)
        first = int(np.searchsorted(own, start))
        within = Block(features[block.places[own]], np.zeros(len(own))).gram(weights, first)
        gram[np.ix_(own[first:] - start, own)] = within
    if (block.factors != 1).any():
        gram *= block.factors * block.factors[start:, None]
    return gram
