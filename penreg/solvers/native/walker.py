"""Follow a path leg by leg: solve on a working set, then check every column in one pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import ConvergenceError
from penreg.problem import Problem
from penreg.runtime.parallel import stop_if_abandoned
from penreg.solvers.native.engine import Engine, Leg, OutgrownError
from penreg.solvers.native.fitter import Fitted, Fitter
from penreg.solvers.native.mean_shift import MeanShift
from penreg.solvers.native.reweighting import Reweighting
from penreg.solvers.native.scout import Scout, Sighting
from penreg.solvers.native.working_set import WorkingSet

_LONGEST_LEG = 32
_GRADIENTS_AT_ONCE = 4_000_000


class Stretch(NamedTuple):
    """Points of a path, which are zero outside `columns`."""

    columns: Indices
    fitted: Fitted

    def take(self, points: Indices | slice) -> Stretch:
        """Return some of the points."""
        return Stretch(self.columns, self.fitted.take(points))

    @property
    def used(self) -> Indices:
        """The columns that are non-zero at any point."""
        return self.columns[self.fitted.coefs.any(axis=0)]

    def on(self, columns: Indices, size: int) -> Fitted:
        """Return the points on other columns, out of `size`, which include those used."""
        known = len(self.columns)
        if known <= len(columns) and (columns[:known] == self.columns).all():
            coefs = np.zeros((len(self.fitted.lams), len(columns)))
            coefs[:, :known] = self.fitted.coefs
            return Fitted(coefs, *self.fitted[1:])
        places = np.full(size, len(columns))
        places[columns] = np.arange(len(columns))
        coefs = np.zeros((len(self.fitted.lams), len(columns) + 1))
        coefs[:, places[self.columns]] = self.fitted.coefs
        return self.fitted._replace(coefs=np.ascontiguousarray(coefs[:, :-1]))


class Walker:
    """A place on a problem's path, and the working set and engine that brought it there.

    It starts at the `summit`, the solution at the top of the path.
    """

    _here: Stretch
    _lam: float
    _scout: Scout

    def __init__(
        self, problem: Problem, summit: Stretch, view: Sighting, engines: Iterator[type[Engine]]
    ) -> None:
        self.problem, self._engines = problem, engines
        self._summit, self._view = summit, view
        self._fineness = 1.0
        self.working = WorkingSet(problem, summit.columns)
        self._fitter = _fitter_for(problem, next(engines)())
        self._rewind()

    @property
    def method(self) -> str:
        """The name of the method now in use."""
        return self._fitter.name

    def try_harder(self) -> bool:
        """After a gap that was too wide, aim finer or else change engine; tell if either is left.

        Reweighting only estimates the gap, and too low where rows are fitted very badly.
        """
        if isinstance(self._fitter, Reweighting) and self._fineness == 1:
            self._fineness = 1e-3
            return True
        return self.next_engine()

    def next_engine(self) -> bool:
        """Change to the next engine, and tell whether there was one."""
        if (engine := next(self._engines, None)) is None:
            return False
        self._here = self._here.take(slice(-1, None))
        self._fitter = _fitter_for(self.problem, engine())
        return True

    def walk(self, targets: Floats, by_budget: bool) -> tuple[list[Stretch], list[str]]:
        """Go through the targets, and return the legs and the names of the engines used."""
        problem, working, top = self.problem, self.working, self._view.lam
        if by_budget or targets[0] > 10 * self._lam:
            self._rewind()
        if np.isinf(self._lam):  # A ridge-like path has no top; start where the fit is small.
            self._lam = max(problem.balanced_lam, 0.0 if by_budget else targets[0])
        # Near 0 a curved penalty drowns in round-off, so its last stretch is extrapolated.
        curved = bool(problem.penalty.shrinkage.curved)
        tiny = 1e-5 * min(top, problem.balanced_lam) if curved else 1e-10 * top
        tiny = tiny if tiny < np.inf else 1e-10 * problem.balanced_lam
        accuracy = 0.5 * self._fineness * problem.spec.tol * problem.loss_unit
        legs, names, stride = [], [], self._fitter.stride
        while len(targets):
            stop_if_abandoned()
            size, floor, count = len(working), 0.0, self._fitter.longest_leg(working)
            if not working.complete:
                count = min(count, _LONGEST_LEG, max(8, _GRADIENTS_AT_ONCE // len(problem.origin)))
                floor = stride * self._lam if self._lam > tiny else 0.0
                # A short last leg would cost a whole pass, so a nearby end is taken in.
                if not by_budget and (end := targets[:count][-1]) > 0.8 * floor:
                    floor = min(end, self._lam)
                floor = self._scout.anticipate(self._lam, floor)
                if working.complete:
                    continue
            leg, before = (
                Leg(targets[:count].copy(), by_budget, float(floor), float(tiny), accuracy),
                self._lam,
            )
            stretch, held = self._walk_leg(leg)
            legs.append(stretch)
            names.append(self.method)
            targets = targets[len(stretch.fitted.lams) :]
            stride = self._next_stride(stride, held, growing=len(working) > 1.03 * size + 2)
            if len(targets) and len(working) > size and self._lam < before:
                self._prune()
        return legs, names

    def _next_stride(self, stride: float, held: float, *, growing: bool) -> float:
        """Shorten the legs where forecasts fail, and stride out where few columns still enter."""
        usual = self._fitter.stride
        if held < 0.8:
            return min(max(stride, usual) ** 0.6, 0.9)
        return max(stride**1.2, usual) if growing else max(stride**3, 1e-4)

    def _walk_leg(self, leg: Leg) -> tuple[Stretch, float]:
        """Move to the leg's last point that holds on all columns.

        Returns the targets that were met, and the share of several points that held.
        """
        working, columns = self.working, self.working.columns
        while True:
            start = self._here.on(columns, len(working.outside))
            start = start._replace(lams=np.array([*start.lams[:-1], self._lam]))
            try:
                fitted, reached = self._fitter.fit(working, start, leg)
                break
            except OutgrownError as error:
                if not self.next_engine():
                    raise ConvergenceError(f"The native solver stalled: {error}.") from None
        good = len(fitted.lams)
        if not working.complete:
            eta = self.problem.predictor(working.block, fitted.coefs, fitted.intercepts)
            good = self._scout.verify(self.problem.dual(eta), fitted.lams)
        if good:
            self._lam = float(fitted.lams[good - 1])
        self._here = Stretch(columns, self._fitter.next_start(start, fitted, good))
        held = good / len(fitted.lams) if len(fitted.lams) > 1 else 1.0
        return Stretch(columns, fitted.take(slice(min(good, reached)))), held

    def _prune(self) -> None:
        """Start the working set afresh if, after many twists of the path, it is mostly idle."""
        working, active = self.working, self._here.used
        if len(working) > self._fitter.idle_limit(len(active)) and not working.complete:
            kept = np.union1d(np.union1d(active, self._summit.columns), self._scout.nearly_active())
            if len(kept) < 0.7 * len(working):
                working.restart(kept)
                self._fitter = _fitter_for(self.problem, type(self._fitter.engine)())

    def _rewind(self) -> None:
        self._here, self._lam = self._summit, self._view.lam
        self._scout = Scout(self.working, self._view)


def _fitter_for(problem: Problem, engine: Engine) -> Fitter:
    """Return the way to fit the problem's loss with an engine."""
    if problem.loss.quadratic:
        return Fitter(problem, engine)
    if problem.compilable and not problem.design.sparse:
        from penreg.solvers.native.active_set import ActiveSet  # These load Numba.
        from penreg.solvers.native.continuation import Continuation

        if isinstance(engine, ActiveSet):
            return Continuation(problem, engine)
    return (MeanShift if MeanShift.suits(problem, engine) else Reweighting)(problem, engine)
