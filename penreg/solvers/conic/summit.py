"""The top of a path whose null fit is not simply zero, found by solving at rising lambdas."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np

from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.solvers.conic.point import Certified

# The penalty has reached its least value once the rest of it costs this share of the null loss.
_SPENT = 2e-8
# If a decade earlier it cost less than this share, it fades away and has no last lambda.
_FADING = 1e-5
_MOST_DECADES = 16
_AGREEMENT = 1e-3


class Summit:
    """The end of the path at which the penalty P falls to `least`.

    The slope of a chord from that end, (loss_0 - loss) / (P - P_0), never exceeds the top, and is
    the next lambda to try (Dinkelbach's method). On the last piece of the path the top is the
    slope itself for a piecewise-linear loss, and 2 slope - lambda for a quadratic one.
    """

    def __init__(self, problem: Problem, solve: Callable[[float], Certified], least: float) -> None:
        self._problem, self._solve, self._least = problem, cache(solve), least

    def top(self) -> float:
        """Return the least lambda beyond which the solution stays the same, or infinity."""
        try:
            high = self._climb()
            low = next((lam for lam in high / 10.0 ** np.arange(1, 9) if self._cost(lam)), 0.0)
            if low == 0:
                return 0.0
            if not self._cost(low, _FADING) and self._cost(low) < self._cost(low / 10):
                return np.inf
            return self._confirmed(self._refined(low, high), high)
        except ConvergenceError:
            return np.inf

    def null(self) -> Certified:
        """Return the best fit of least penalty."""
        return self._solve(self._climb())

    def _climb(self) -> float:
        for lam in self._problem.balanced_lam * 10.0 ** np.arange(_MOST_DECADES):
            with suppress(ConvergenceError):  # The next decade may well be easier.
                if not self._cost(lam):
                    return lam
        raise ConvergenceError("No lambda brings the penalty to its least value. Raise the budget.")

    def _refined(self, lam: float, high: float) -> float:
        null_loss, null_penalty = self._sides(high)
        guess = np.inf
        for _ in range(12):
            loss, penalty = self._sides(lam)
            slope = float(np.clip((null_loss - loss) / (penalty - null_penalty), lam, high))
            guess, last = 2 * slope - lam, guess
            if min(abs(guess - last), slope - lam) <= _AGREEMENT * guess:
                slope = guess * (1 + 2 * _AGREEMENT)  # Unless this piece was not the last.
                if slope >= high or not self._cost(slope):
                    break
            if not self._cost(slope):
                return slope
            lam = slope
        return guess

    def _confirmed(self, top: float, high: float) -> float:
        """Raise an estimate until no fit there beats the null one, which stands in from then on."""
        (null_loss, null_penalty), unit = self._sides(high), self._problem.loss_unit
        for lam in top * np.array([1, 1 + 2 * _AGREEMENT, 1.02, 1.2, 3]):
            if lam < high:
                loss, penalty = self._sides(lam)
                saving = (null_loss - loss - lam * (penalty - null_penalty)) / unit
                if saving <= self._solve(high).gap + 1e-9:
                    return float(lam)
        return high

    def _sides(self, lam: float) -> tuple[float, float]:
        """Return the loss, with any fixed penalty, and the penalty."""
        problem, point = self._problem, self._solve(lam).point
        return point.cost(problem), point.spent(problem)

    def _cost(self, lam: float, faint: float = _SPENT) -> float:
        """Return lambda (P - least) over the null loss, or 0 if P is all but at its least."""
        over = self._sides(lam)[1] - self._least
        cost = lam * over / self._problem.loss_unit
        blur = min(2 * self._solve(lam).gap, 0.1 * _FADING)
        return cost if cost > max(faint, blur) and over > 5 * faint * abs(self._least) else 0.0
