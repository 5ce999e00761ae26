"""The unpenalized fit on each of a path's supports, by Newton's method on many at once.

Neighbouring supports share the row weights C of the first, and so one Gram matrix. Each has its own
exact gradient Z'theta, so sharing changes only how fast it converges. For a step s,

    Z'C Z s = Z'theta,    and so    Z'(theta - C Z s) = 0.

The last step therefore gives a feasible dual point, which bounds the gap. If that point is inside
the domain of the loss's conjugate, it also proves that no column separates the rows.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.block import Block
from penreg.data.inverses import MOST_COLUMNS, Inverses, in_order_of_entry
from penreg.problem import Problem
from penreg.runtime.parallel import stop_if_abandoned
from penreg.solution import Solution
from penreg.solvers.optimality import ROUND_OFF
from penreg.solvers.reweighted import Reweighted
from penreg.solvers.shrinkage_gap import loss_gaps
from penreg.stacked import StackedProblem

_SOLVER = "native (Newton)"
_COLLINEAR = 1e-6  # A pivot under this share of its column's sum of squares calls for QR.
_AIM = 1e-5  # The last step's Newton decrement, as a share of tol.
_LAGGING = 1 / 16  # A step that leaves more of the decrement calls for weights of its own.
_MOST_STEPS, _MOST_HALVINGS = 30, 20  # A fit that needs more is left to the general solvers.
_ENTRIES_AT_ONCE = 1 << 20  # Of eta.


def refits_by_newton(problem: Problem, selection: Solution) -> tuple[list[Solution], Mask | None]:
    """Refit the points in turn, up to the first whose columns are collinear or separate rows.

    Returns the refits, and that point's columns if they are known to separate all the rows.
    """
    if not _suits(problem):
        return [], None
    columns, supports = _supports(problem, selection)
    if len(supports) == 0:
        return [], None
    is_new = np.r_[True, np.diff(supports, axis=0).any(axis=1)]  # Neighbours often select alike.
    order = in_order_of_entry(supports)
    newton = _Newton(problem, columns[order])
    pieces = newton.along(supports[is_new][:, order])
    places = np.cumsum(is_new) - 1  # Each point's place among the distinct supports.
    places = places[places < sum(map(len, pieces))]
    separated = None
    if newton.separated:
        separated = np.zeros(len(problem.lower), dtype=bool)
        separated[columns] = supports[len(places)]
    if not pieces:
        return [], separated
    refits = Solution.join(pieces).take(places)
    used = refits.coefs.any(axis=0)
    return [replace(refits, columns=refits.columns[used], coefs=refits.coefs[:, used])], separated


def _supports(problem: Problem, selection: Solution) -> tuple[Indices, Mask]:
    """Return the columns that may be refitted, and which of them each point refits.

    The points end before the columns are as many as the rows, or too many for one Gram matrix.
    """
    unpenalized = problem.movable & ~problem.penalty.support
    columns = np.union1d(selection.columns, np.flatnonzero(unpenalized))
    supports = np.tile(unpenalized[columns], (len(selection), 1))
    supports[:, np.searchsorted(columns, selection.columns)] |= selection.coefs != 0
    gram_is_small = np.logical_or.accumulate(supports).sum(axis=1) <= MOST_COLUMNS
    determined = supports.sum(axis=1) < len(problem.y)
    return columns, supports[: _leading(gram_is_small & determined)]


def _suits(problem: Problem) -> bool:
    """Tell whether a refit is plain least squares, or a generalized linear model."""
    loss, spec = problem.loss, problem.spec
    if isinstance(problem, StackedProblem) or Reweighted.suits(problem) or not spec.may_be_native:
        return False
    if spec.constraints or spec.fixed is not None or problem.penalty.couplings:
        return False
    by_row = loss.smooth and loss.has_conjugate and not (loss.joint or loss.centred)
    return by_row and bool(loss.quadratic or loss.likelihood)


def _leading(holds: Mask) -> int:
    """Return how many entries are true before the first that is not."""
    return int(np.logical_and.accumulate(holds).sum())


class _Newton:
    """Solves batches of supports, each from the last fit of the batch before."""

    def __init__(self, problem: Problem, columns: Indices) -> None:
        self._problem, self._columns, self._block = problem, columns, problem.design.take(columns)
        self._coef, self._intercept = np.zeros(len(columns)), 0.0
        self._margins = problem.loss.margins(problem.y) if problem.loss.defines("margins") else None
        self.separated = False

    def along(self, supports: Mask) -> list[Solution]:
        """Return the fits on the supports before the first that has no certified one."""
        largest = max(_ENTRIES_AT_ONCE // len(self._problem.y), 1)
        size = largest if self._problem.loss.quadratic else 1  # Least squares has one C for all.
        pieces = []
        while len(supports):
            with np.errstate(all="ignore"):  # A point that overflows lags, and is left out.
                piece = self._batch(supports[:size])
            if not piece:
                break
            pieces.append(piece)
            supports, size = supports[len(piece) :], min(2 * len(piece), largest)
        return pieces

    def _batch(self, supports: Mask) -> Solution | None:
        """Return the fits on the first support, and on those after it that its weights serve."""
        problem = self._problem
        seen = np.flatnonzero(supports.any(axis=0)).max(initial=-1) + 1  # The rest enter later.
        block, supports = self._block.take(slice(seen)), supports[:, :seen]
        coefs, intercepts = self._coef[:seen] * supports, np.full(len(supports), self._intercept)
        eta, aim = problem.predictor(block, coefs, intercepts), _AIM * problem.spec.tol
        model: _Model | None = None
        for _ in range(_MOST_STEPS):
            stop_if_abandoned()
            if model is None:
                model = _Model(problem, block, self._columns[:seen], supports[: len(eta)], eta[0])
                eta, last = eta[: model.independent], np.full(model.independent, np.inf)
            if len(eta) == 0 or self._separates(eta[0]):
                return None
            theta = problem.dual(eta)
            steps, intercept_steps, moves, decrements = model.step(theta)
            length = _step_length(problem, eta[0], moves[0])
            eta += moves if length == 1 else length * moves
            coefs[: len(eta)] += length * steps
            intercepts[: len(eta)] += length * intercept_steps
            # The batch ends before a support that converges slowly. The first gets new weights.
            lagging = ~(decrements <= np.maximum(_LAGGING * last, aim))
            count = 1 + _leading(~lagging[1:])
            eta, last = eta[:count], decrements[:count]
            if (last <= aim).all():
                gaps = model.gaps(eta, theta[:count], moves[:count])
                if count := _leading(gaps <= problem.spec.tol):
                    return self._accept(coefs[:count], intercepts[:count], eta, gaps[:count])
                model = None
            elif lagging[0]:
                model = None
        return None

    def _separates(self, eta: Floats) -> bool:
        """Tell whether a fit has every row on its own side, so that a larger one is better."""
        if self._margins is not None:
            margins, loose = self._margins
            self.separated = bool((loose & (margins @ (eta - self._problem.offset) > 0)).all())
        return self.separated

    def _accept(self, coefs: Floats, intercepts: Floats, eta: Floats, gaps: Floats) -> Solution:
        count, seen = coefs.shape
        self._coef[:seen], self._intercept = coefs[-1], intercepts[-1]
        order = np.argsort(self._columns[:seen])
        columns, coefs = self._columns[order], coefs[:, order] + 0.0  # No zero is negative.
        lams, losses = np.zeros(count), self._problem.mean_loss(eta[:count])
        return Solution(
            columns, coefs, intercepts, lams, losses, gaps, _SOLVER, True, lambda: [()] * count
        )


class _Model:
    """The loss's quadratic model on each support, with the curvature C that it has at one eta."""

    def __init__(
        self, problem: Problem, block: Block, columns: Indices, supports: Mask, eta: Floats
    ) -> None:
        self._problem, self._supports = problem, supports
        self._units = problem.gradient_units[columns]
        self._curvature = curvature = problem.loss.curvature(problem.y, eta) * problem.weights
        # Columns centred under C are orthogonal to the intercept.
        self._block = block.centred(curvature) if problem.spec.intercept else block
        self._means = self._block.shift - block.shift
        least = _COLLINEAR * curvature.sum() * problem.design.norms[columns] ** 2
        self._inverses = Inverses.of(self._block.gram(curvature), supports, least)
        # How many supports come before the first that is collinear.
        self.independent = _leading(self._inverses.signs.sum(axis=1) == supports.sum(axis=1))

    def step(self, theta: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the steps in b, the intercept and eta, and the decrement in units of the gap."""
        supports, totals = self._supports[: len(theta)], self._totals(theta)
        gradients = self._block.correlate(theta) * supports
        steps = self._inverses.solve(gradients) * supports
        intercept_steps = totals / self._curvature.sum()
        moves = self._block.predict(steps)
        moves += intercept_steps[:, None]
        decrements = np.abs((gradients * steps).sum(axis=1) + totals * intercept_steps)
        intercept_steps -= steps @ self._means  # For the columns as they were before centring.
        return steps, intercept_steps, moves, decrements / self._problem.loss_unit

    def gaps(self, eta: Floats, theta: Floats, moves: Floats) -> Floats:
        """Return the gap at eta of theta - C moves, or infinity if that proves nothing."""
        problem, change = self._problem, self._curvature * moves
        theta = theta - change
        beyond = np.abs(self._block.correlate(theta)) > ROUND_OFF * self._units
        valid = ~(beyond & self._supports[: len(eta)]).any(axis=1)
        if not problem.loss.quadratic:
            # A likelihood's gradient is at least its curvature from the edge of l*'s domain.
            room = problem.loss.curvature(problem.y, eta - moves) * (problem.weights / 2)
            valid &= (np.abs(change) <= room).all(axis=1)
        gaps = loss_gaps(problem, eta, theta, np.ones((len(eta), 1)), None) / problem.loss_unit
        return np.where(valid, gaps, np.inf)

    def _totals(self, theta: Floats) -> Floats:
        return theta.sum(axis=1) * self._problem.spec.intercept


def _step_length(problem: Problem, eta: Floats, move: Floats) -> float:
    """Halve a step until the loss does not rise."""
    ceiling, length = problem.mean_loss(eta) + ROUND_OFF * problem.loss_unit, 1.0
    for _ in range(_MOST_HALVINGS):
        if problem.mean_loss(eta + length * move) <= ceiling:
            break
        length /= 2
    return length
