"""Follow a path leg by leg: solve on a working set, then check every column in one pass."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import ConvergenceError
from penreg.parallel import stop_if_abandoned
from penreg.problem import Problem
from penreg.solvers.native.engine import Engine, Leg, OutgrownError
from penreg.solvers.native.fitter import Fitted, fitter_for
from penreg.solvers.native.scout import Scout, Sighting
from penreg.solvers.native.working_set import WorkingSet

_LONGEST_LEG = 32
# The usual ratio of lambda at the end of a leg to lambda at its start.
_STRIDE = 0.5


class Summit(NamedTuple):
    """The solution at the top of the path."""

    columns: Indices
    coef: Floats
    intercept: float
    sighting: Sighting


class Walker:
    """A place on a problem's path, and the working set and engine that brought it there."""

    def __init__(self, problem: Problem, summit: Summit, engines: list[type[Engine]]) -> None:
        self.problem, self._engines = problem, list(engines)
        self.working = WorkingSet(problem, summit.columns)
        start = problem.origin.copy()
        start[summit.columns] = summit.coef
        self.summit = Fitted(
            start[self.working.columns][None],
            np.array([summit.intercept]),
            np.array([summit.sighting.lam]),
        )
        self._first_sighting = summit.sighting
        self.next_engine()

    def next_engine(self) -> None:
        """Change to the next engine, and go back to the top."""
        self._fitter = fitter_for(self.problem, self._engines.pop(0)())
        self._rewind()

    @property
    def has_next_engine(self) -> bool:
        """Whether any engine is still untried."""
        return bool(self._engines)

    def walk(self, targets: Floats, by_budget: bool) -> tuple[list[Fitted], list[str]]:
        """Go through the targets, and return the legs and the names of the engines used."""
        problem, working = self.problem, self.working
        if by_budget or targets[0] > 10 * self._lam:
            self._rewind()
        top = self.summit.lams[0]
        if np.isinf(self._lam):  # A ridge-like path has no top; start where the fit is small.
            self._lam = max(problem.balanced_lam, 0.0 if by_budget else targets[0])
        tiny = 1e-10 * (top if top < np.inf else problem.balanced_lam / len(problem.origin))
        accuracy = 0.5 * problem.spec.tol * problem.loss_unit
        legs, names, stride = [], [], _STRIDE
        while len(targets):
            stop_if_abandoned()
            size, floor, count = len(working), 0.0, self._fitter.longest_leg(working)
            if not working.complete:
                count = min(count, _LONGEST_LEG)
                floor = stride * self._lam if self._lam > tiny else 0.0
                # A short last leg would cost a whole pass, so a nearby end is taken in.
                if not by_budget and (end := targets[:count][-1]) > 0.8 * floor:
                    floor = min(end, self._lam)
                floor = self._scout.anticipate(self._lam, floor)
            leg = Leg(targets[:count].copy(), by_budget, float(floor), float(tiny), accuracy)
            done = self._walk_leg(leg)
            legs.append(done)
            names.append(self._fitter.name)
            targets = targets[len(done.lams) :]
            # Where the path has stopped taking in columns, stride out.
            stride = max(stride**2, 0.01) if len(working) <= size + 2 else _STRIDE
        return legs, names

    def _walk_leg(self, leg: Leg) -> Fitted:
        """Return the leg's targets that are met on all columns, and move to the last good point."""
        working = self.working
        start = Fitted(working.pad(self._here.coefs), self._here.intercepts, np.array([self._lam]))
        while True:
            try:
                fitted, reached = self._fitter.fit(working, start, leg)
                break
            except OutgrownError as error:
                if not self._engines:
                    raise ConvergenceError(f"The native solver stalled: {error}.") from None
                self._fitter = fitter_for(self.problem, self._engines.pop(0)())
        good = len(fitted.lams)
        if not working.complete:
            eta = self.problem.predictor(working.block, fitted.coefs, fitted.intercepts)
            good = self._scout.verify(self.problem.dual(eta), fitted.lams)
        if good:
            self._lam = float(fitted.lams[good - 1])
        self._here = fitted.take(slice(max(good - 1, 0), max(good, 1)))
        return fitted.take(slice(min(good, reached)))

    def _rewind(self) -> None:
        self._here, self._lam = self.summit, float(self.summit.lams[0])
        self._scout = Scout(self.working, self._first_sighting)
