"""The square-root lasso, from the lasso's path.

With s(mu) the root mean square of the lasso's residual at mu, that fit is the square-root lasso's
at lam = mu / s(mu) (Sun and Zhang 2012). Between the path's breakpoints s² = a + b mu², so
1 / lam² is linear in 1 / mu², and a secant finds the mu for each lam exactly.
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats
from penreg.problem import Problem
from penreg.solvers.iterates import Iterates
from penreg.solvers.method import OutgrownError, Segment
from penreg.solvers.quadratic.engine import Engine, Points
from penreg.solvers.smooth.least_squares import LeastSquaresMethod
from penreg.solvers.working_set import WorkingSet

_MOST_SECANTS = 50
_SAME = 1e-11  # Lambdas that differ by this share are equal, up to the engine's round-off.
# Below this share of the null fit's residual, the fit all but interpolates. Lambda then hardly
# changes with mu, and the residual no longer gives the dual.
_INTERPOLATING = 1e-4


class ScaledLasso(LeastSquaresMethod):
    """Solves at the lambdas above the one at which the fit comes to interpolate."""

    reaches_zero = False
    stride = 0.8  # Lambda falls more slowly than the lasso's, since s falls with it.

    def __init__(self, problem: Problem, engine: Engine) -> None:
        super().__init__(problem, engine)
        self.takes_budgets = False

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Tell whether a `whole` loss is `SquareRoot` alone, with no fixed penalty to scale.

        With as many free columns as rows, the fit interpolates at every lambda.
        """
        alone = problem.loss.has_prox and not problem.fixed.support.any()
        return alone and problem.free.sum() < len(problem.y)

    def trace(
        self, working: WorkingSet, starts: Iterates, segment: Segment
    ) -> tuple[Iterates, int]:
        lams, reached = segment.stops()
        scale = self._scales(working, starts.coefs)
        start = Points(starts.coefs, starts.lams * scale)
        coefs, met = self._solve_for_scales(working, start, lams, lams * scale, segment)
        if met == 0:
            raise OutgrownError('The fit interpolates, which the lasso can\'t. Use solver="auto".')
        found = Iterates(working.columns, coefs[:met], np.zeros(met), lams[:met])
        return found, min(met, reached)

    def _solve_for_scales(
        self, working: WorkingSet, start: Points, lams: Floats, mus: Floats, segment: Segment
    ) -> tuple[Floats, int]:
        """From guesses at mu, return the fit at each lambda, and how many were found."""
        squares, coefs = self.squares(working), np.empty((len(lams), len(working)))
        least = _INTERPOLATING * self._scales(working, 0 * start.coefs)[0]
        pending, met, last = np.arange(len(lams)), len(lams), None
        for _ in range(_MOST_SECANTS):
            pending = pending[np.argsort(-mus[pending], kind="stable")]
            lasso = segment._replace(targets=mus[pending], floor=0.0, tiny=0.0)
            coefs[pending] = self.engine.trace(squares, start, lasso).coefs
            start = Points(coefs[pending[:1]], mus[pending[:1]])
            scales = self._scales(working, coefs[:met])
            mus, lams = mus[:met], lams[:met]
            unmet = np.abs(mus - lams * scales) > _SAME * mus
            met = int(np.append(scales <= least, True).argmax())
            if not len(pending := np.flatnonzero(unmet[:met])):
                return coefs, met
            here = np.array([mus**-2, (scales / mus) ** 2])  # 1 / mu², and 1 / lam².
            aims = _secant(here, last, lams**-2.0)
            aims = np.where(aims > 0, aims, (lams * scales) ** -2)  # With no secant, mu = lam s.
            mus, last = np.where(unmet, np.maximum(aims**-0.5, lams * least / 2), mus), here
        return coefs, int(pending.min())

    def _scales(self, working: WorkingSet, coefs: Floats) -> Floats:
        """Return mu / lam for each fit: its s, over the loss's multiple."""
        squares = (self.problem.y - working.block.predict(coefs)) ** 2 @ self.problem.weights
        return np.sqrt(squares) / self.problem.loss.parts[0][0]


def _secant(here: Floats, last: Floats | None, wanted: Floats) -> Floats:
    """Return the x at which each line through two points (x, y) has the y wanted; or else NaN."""
    if last is None:
        return np.full(len(wanted), np.nan)
    run, rise = here - last[:, : here.shape[1]]
    with np.errstate(divide="ignore", invalid="ignore"):
        return here[0] + (wanted - here[1]) * np.abs(run / rise)
