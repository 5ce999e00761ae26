"""Iterative engines solve at one lambda. This makes paths and budgets of that."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.solvers.native.engine import Engine, LeastSquares, Leg, OutgrownError, Points
from penreg.solvers.optimality import mismatch, pressure
from penreg.terms.shrinkage import Shrinkage

_MOST_NODES = 7  # Of the polynomial that forecasts a smooth path.


class PointwiseEngine(Engine):
    """An engine that needs only `minimize`."""

    #: The responses of the last leg and its points, which foretell the first of the next.
    _behind: tuple[Floats, Points] | None = None

    @abstractmethod
    def minimize(
        self, squares: LeastSquares, y: Floats, start: Floats, lam: float, accuracy: float
    ) -> Floats:
        """Return the coefficients at `lam`, with a gap of about `accuracy` at most."""

    def begin(self, squares: LeastSquares, starts: Points, point: int) -> None:
        """Prepare for the calls of `minimize` that follow on from one of the starts."""

    def trace(self, squares: LeastSquares, starts: Points, leg: Leg) -> Points:
        found: list[tuple[float, Floats]] = []
        for point, target in enumerate(leg.targets):
            if point < len(starts.lams):
                self.begin(squares, starts, point)
                walk = _Walk(self, squares, point, leg, starts.lams[point], starts.coefs[point])
                if self._behind is not None and self._behind[0] is squares.responses:
                    walk.recall(self._behind[1])
            if found and leg.floor > 0 and not leg.by_budget and target < leg.floor:
                break
            met = walk.meet(target) if leg.by_budget else walk.descend(target)
            if not met and not found:
                return Points(walk.coef[None], np.array([walk.lam]), 0)
            if not met:
                break
            found.append((walk.lam, walk.coef))
        lams, coefs = map(np.array, zip(*found, strict=True))
        self._behind = squares.responses, Points(coefs, lams, len(found))
        return self._behind[1]


class _Walk:
    """Solutions for one response, each started where those before it point.

    A path with kinks is continued along a line. A smooth one is continued by a polynomial in
    log lambda, which usually leaves one Newton step to take.
    """

    def __init__(
        self,
        engine: PointwiseEngine,
        squares: LeastSquares,
        point: int,
        leg: Leg,
        lam: float,
        coef: Floats,
    ) -> None:
        self._engine, self._squares, self._leg = engine, squares, leg
        self._y = squares.responses[0 if engine.keeps_gram else point]
        self.lam, self.coef = float(lam), coef
        self._old_lam, self._old_coef, self._solved = self.lam, coef, False
        total = squares.fixed + squares.penalty
        self._kinked = total.weights(1) + total.group_weights > 0
        self._smooth = not self._kinked.any() and np.isinf([squares.lower, squares.upper]).all()
        self._trail: deque[tuple[float, float, Floats]] = deque(maxlen=5 * _MOST_NODES)
        if not coef.any() and max(squares.penalty.powers, default=1) > 2:
            self.lam = self._old_lam = max(self.lam, self._lam_of_small_fit())

    def recall(self, earlier: Points) -> None:
        """Take the nearest earlier point above this one, on fewer columns, as the last step."""
        above = np.flatnonzero(earlier.lams > self.lam)
        if len(above) and self.lam in earlier.lams:
            self._old_lam, self._old_coef = earlier.lams[above[-1]], np.zeros(len(self.coef))
            self._old_coef[: earlier.coefs.shape[1]] = earlier.coefs[above[-1]]

    def _lam_of_small_fit(self) -> float:
        """Return a lambda at which the fit is a third of y. High powers need a far larger one."""
        squares, q = self._squares, max(self._squares.penalty.powers)
        weights, pulls = (
            squares.penalty.weights(q),
            squares.block.correlate(squares.weights * self._y),
        )
        ratio = np.divide(pulls, q * weights, out=np.zeros(len(pulls)), where=weights > 0)
        fit = squares.block.predict(np.sign(ratio) * np.abs(ratio) ** (1 / (q - 1)))
        share = np.sqrt(fit**2 @ squares.weights / (self._y**2 @ squares.weights + 1e-300))
        return float(np.exp(min((q - 1) * np.log(3 * share + 1e-300), 600.0)))

    def descend(self, lam: float) -> bool:
        """Go to `lam` in moderate steps, or to the floor; tell whether `lam` was reached."""
        goal = max(lam, self._leg.floor)
        while self.lam > self._leg.tiny and 0.25 * self.lam > goal:
            self._step(0.25 * self.lam, 1e3 * self._leg.accuracy * (goal > self._leg.tiny))
        self._step(goal)
        return goal == lam

    def meet(self, budget: float) -> bool:
        """Find the lambda that spends the budget, or a hair less, by secants within a bracket."""
        leg, spend = self._leg, self._squares.penalty.value
        null_loss = float(self._y**2 @ self._squares.weights)
        over_at: tuple[float, Floats] = -1.0, self.coef
        under_at: tuple[float, Floats] = np.inf, self.coef
        if not self._solved:
            self._step(self.lam)
        for _ in range(200):
            hair = 0.1 * budget * leg.accuracy / max(null_loss, self.lam * budget, leg.accuracy)
            over = float(spend(self.coef)) - (budget - hair)
            if abs(over) <= hair:
                return True
            if over < 0 and self.lam <= leg.floor:
                return leg.floor == 0
            if over > 0:
                over_at = self.lam, self.coef
            else:
                under_at = self.lam, self.coef
            if over_at[0] >= under_at[0] * (1 - 1e-10) - 1e-3 * leg.tiny * (over_at[0] == 0):
                # Both ends solve the same problem, and so does the mixture that spends the budget.
                high, low = spend(over_at[1]), spend(under_at[1])
                self.coef = under_at[1] + (budget - low) / (high - low) * (over_at[1] - under_at[1])
                return True
            lam = self._secant(over)
            self._step(
                lam if over_at[0] < lam < under_at[0] else (max(over_at[0], 0) + under_at[0]) / 2
            )
        raise OutgrownError("no lambda met the budget")

    def _secant(self, over: float) -> float:
        """Return the lambda, not far off, that the last solutions say would spend `over` less."""
        spend, leg = self._squares.penalty.value, self._leg
        rise, run = float(spend(self.coef) - spend(self._old_coef)), self.lam - self._old_lam
        if rise * run < 0:
            lam = self.lam - over * run / rise
        else:
            lam = self.lam * (0.97 if run == 0 else 0.25) ** -np.sign(over)
        spent = float(spend(self.coef))
        if len(self._trail) > 1 and min(spent, spent - over, self.lam) > 0:
            known = [(np.log(used), np.array([log])) for log, used, _ in self._trail if used > 0]
            curved = float(np.exp(min(_forecast(known, np.log(spent - over))[0], 700.0)))
            lam = curved if (curved - self.lam) * over > 0 else lam
        if self.lam <= leg.tiny and over < 0:
            return leg.floor
        return max(min(lam, 4 * self.lam), 0.25 * self.lam, leg.floor) or leg.tiny

    def _step(self, lam: float, accuracy: float = 0.0) -> None:
        start, squares = self.coef, self._squares
        if len(self._trail) > 1 and lam > 0 and self.lam > 0:
            ahead = _forecast([(log, coef) for log, _, coef in self._trail], np.log(lam))
            start = np.clip(ahead, squares.lower, squares.upper)
        elif self.lam != self._old_lam:
            ratio = np.clip((lam - self.lam) / (self.lam - self._old_lam), -1.0, 1.5)
            ahead = start + ratio * (start - self._old_coef)
            ahead[self._kinked & (ahead * start <= 0)] = 0.0
            start = np.clip(ahead, squares.lower, squares.upper)
        coef = self._engine.minimize(squares, self._y, start, lam, accuracy or self._leg.accuracy)
        self._old_lam, self._old_coef = self.lam, self.coef
        self.lam, self.coef, self._solved = lam, coef, True
        if self._smooth and lam > 0:
            self._trail.append((np.log(lam), float(squares.penalty.value(coef)), coef))


def _forecast(known: list[tuple[float, Floats]], x: float) -> Floats:
    """Return the value at x of a polynomial through the nearest known points.

    Terms of Newton's form are added for as long as they shrink. Points that crowd a nearer one are
    passed over, since they would magnify its error.
    """
    (node, value), *others = sorted(known, key=lambda point: abs(point[0] - x))
    nodes, differences, factor, last = [node], [value], 1.0, np.inf
    for node, further in others:
        if min(abs(node - near) for near in nodes) <= 0.1 * abs(node - x):
            continue
        row = [further]
        for near, difference in zip(reversed(nodes), differences, strict=True):
            row.append((row[-1] - difference) / (node - near))
        factor *= x - nodes[-1]
        term = factor * row[-1]
        if not (size := float(term @ term)) < last:
            break
        nodes, differences, value, last = [*nodes, node], row, value + term, size
        if len(nodes) == _MOST_NODES:
            break
    return value


def optimality_error(
    shrinkage: Shrinkage,
    squares: LeastSquares,
    coefs: Floats,
    gradient: Floats,
    units: Floats,
    accuracy: float,
    null_loss: float,
    linear_loss: float = 0.0,
) -> Floats:
    """Return each point's worst violation of optimality, over what a gap of `accuracy` allows.

    A relative violation v costs about v (2 g'b + linear_loss + v null_loss) of gap, where
    `linear_loss` is the part in a robust loss's tails. `units` is the null fit's gradient's size.
    """
    movable = coefs
    if np.isfinite(squares.lower).any() or np.isfinite(squares.upper).any():
        gradient = gradient - pressure(shrinkage, coefs, gradient, squares.lower, squares.upper)
        movable = coefs * ((squares.lower < coefs) & (coefs < squares.upper))
    effort = np.abs(np.einsum("...j,...j", gradient, movable))[..., None]
    allowed = 0.5 * accuracy / (2 * effort + linear_loss + np.sqrt(accuracy * null_loss))
    slopes = shrinkage.weights(1)
    if shrinkage.groups is not None:  # A group's violations add up in its norm.
        sizes = shrinkage.group_sums(np.ones(shrinkage.size))
        slopes = slopes + shrinkage.group_weights / np.sqrt(np.maximum(sizes, 1))
    if shrinkage.curved:
        # A curve's slope passes through zero, so it is held to the typical slope if that is more.
        smooth = np.abs(shrinkage.smooth_gradient(coefs))
        total = (smooth * (movable != 0)).sum(axis=-1, keepdims=True)
        typical = total / (units.sum(axis=-1, keepdims=True) + 1e-300)
        curved = (sum(shrinkage.curved.values()) > 0) & (slopes == 0)
        slopes = slopes + np.maximum(smooth, curved * typical * units)
    kinked = shrinkage.weights(1) + shrinkage.group_weights > 0
    least = least_error(kinked, accuracy / null_loss) * units
    tolerance = np.maximum((allowed + 1e-15) * slopes, least) + 1e-300
    return (np.abs(mismatch(shrinkage, coefs, gradient)) / tolerance).max(axis=-1, initial=0.0)


def least_error(kinked: Mask, gap: float) -> Floats:
    """Return the share of a typical gradient below which no violation is worth correcting.

    That is round-off where there is a kink to measure a violation against.
    """
    return np.where(kinked, 1e-14, max(1e-3 * gap, 1e-14))
