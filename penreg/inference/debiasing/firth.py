"""With many events for each feature: the likelihood of all the features, with its bias reduced.

    maximize  log-likelihood + ½ log det(information)

This is Firth's (1993) method, which stays finite where a feature separates the outcomes (Heinze and
Schemper 2001, 2002). It needs no sparse truth.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from penreg.arrays import Floats, Indices, Mask
from penreg.data.block import Block
from penreg.inference.debiasing.ratio import ratio_table
from penreg.inference.debiasing.sample import Sample
from penreg.inference.debiasing.variance import robust_weights
from penreg.inference.least_squares import inverse_root
from penreg.inference.table import undetermined_table
from penreg.problem import Problem

_ACCURACY = 1e-6  # In standard errors.
# A move of eta that is small against the curvature, and large against round-off.
_DIFFERENCE = 1e-3
_ENTRIES_AT_ONCE = 1 << 20  # Of the moves of eta: 8 MB.
_LEAST_INFORMATION = 1e-12  # As a share of that at the start, where a trial step loses it all.


@dataclass(frozen=True, eq=False)
class Firth:
    """The log-likelihood around `eta`, as a function of moves along the columns of `block`.

    The rows of `root` are independent moves of unit information.
    """

    problem: Problem
    sample: Sample
    block: Block
    eta: Floats
    root: Floats
    identified: Mask

    @classmethod
    def around(cls, problem: Problem, sample: Sample, eta: Floats, columns: Indices) -> Firth:
        """Begin at a fit's eta. Any intercept is the block's last column."""
        block = problem.design.take(columns)
        if problem.spec.intercept and not problem.loss.centred:
            ones = Block(block.values[:1] * 0.0, shift=np.array([-1.0]))  # Sparse if the block is.
            block = block.joined(ones, len(block) + 1)
        information = problem.loss.gram(problem.y, eta, sample.size * problem.weights, block)
        return cls(problem, sample, block, eta, *inverse_root(information))

    def maximized(self) -> tuple[Floats, Firth]:
        """Return the step to the estimate, and the log-likelihood around it."""
        start, options = np.zeros(len(self.root)), {"gtol": _ACCURACY, "ftol": 0.0}
        moves = minimize(self._objective, start, jac=True, method="L-BFGS-B", options=options).x
        step = moves @ self.root
        eta = self.eta + self.block.predict(step)
        return step, replace(self, eta=eta, root=self._root_at(eta)[0])

    def table(self, places: Indices, estimates: Floats, level: float) -> Floats:
        """Return `ratio_table` for some coefficients. The others follow their profile's tangent."""
        table = undetermined_table(len(places))
        known = np.flatnonzero(self.identified[places])
        roots = self.root[:, places[known]]
        errors = np.linalg.norm(roots, axis=0)
        tangents = roots.T @ self.root / errors[:, None]  # Rows of the inverse information, scaled.
        variances = self._robust_weights()
        for some, lines in self._etas(tangents):
            dispersions = (variances @ lines.T**2).max(axis=0, initial=self._least_dispersion)
            tested = lines, estimates[known[some]], errors[some], dispersions, level
            table[:, known[some]] = ratio_table(self.problem, self.sample.size, self.eta, *tested)
        return table

    @property
    def _least_dispersion(self) -> float:
        """1, except under Cox, which has no sandwich here and gets HC3's factor 1 / (1 - h)²."""
        if not self.problem.loss.joint:
            return 1.0
        mean_leverage = len(self.root) / self.sample.events
        return (1 - mean_leverage) ** -2

    def _objective(self, moves: Floats) -> tuple[float, Floats]:
        """Return minus the penalized log-likelihood, and its gradient."""
        problem, size = self.problem, self.sample.size
        eta = self.eta + self.block.predict(moves @ self.root)
        root, log_determinant = self._root_at(eta)
        dual = problem.dual(eta)
        # The determinant's gradient is the sum of the score's second differences along the root.
        adjusted = dual.copy()
        for _, along in self._etas(root):
            length = _DIFFERENCE / np.abs(along).max(axis=1)
            along *= length[:, None]
            second = problem.dual(eta + along) + problem.dual(eta - along) - 2 * dual
            adjusted -= length**-2 @ second / 2
        value = size * float(problem.mean_loss(eta)) - log_determinant / 2
        return value, -size * self.root @ self.block.correlate(adjusted)

    def _root_at(self, eta: Floats) -> tuple[Floats, float]:
        """Return moves of unit information at eta, and the information's log determinant."""
        problem = self.problem
        gram = problem.loss.gram(problem.y, eta, self.sample.size * problem.weights, self.block)
        values, axes = np.linalg.eigh(self.root @ gram @ self.root.T)
        values = np.maximum(values, _LEAST_INFORMATION)
        return (axes / np.sqrt(values)).T @ self.root, float(np.log(values).sum())

    def _robust_weights(self) -> Floats:
        """Return other estimates of the scores' variances than the model's own, one to a row."""
        problem, sample = self.problem, self.sample
        if problem.loss.joint:
            return np.zeros((1, len(self.eta)))
        model = sample.curvatures(problem, self.eta)
        leverages = model * sum((moves**2).sum(axis=0) for _, moves in self._etas(self.root))
        squares = sample.squared_scores(problem, self.eta)
        return robust_weights(squares, model, leverages / sample.copies)

    def _etas(self, directions: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield the moves of eta along a few directions at a time."""
        count = max(_ENTRIES_AT_ONCE // len(self.eta), 1)
        for start in range(0, len(directions), count):
            some = slice(start, start + count)
            yield some, self.block.predict(directions[some])
