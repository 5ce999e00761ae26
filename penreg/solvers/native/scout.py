"""Watch the columns outside the working set: forecast which will enter, and clear the rest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.runtime.threads import CACHED_ENTRIES
from penreg.solvers.native.working_set import WorkingSet
from penreg.solvers.optimality import ROUND_OFF, excess, pull

# Forecasts miss, so they look this share of a leg beyond its end.
_MARGIN = 0.03
# Sightings are close enough when theta strays from the line between them by this share of the
# largest pull on an outside column.
_STRAY = 0.12


class Sighting(NamedTuple):
    """theta at one lambda, with its gradient Z'theta on all columns."""

    lam: float
    theta: Floats
    gradient: Floats


class Scout:
    """Adds to a working set the columns that a path needs."""

    def __init__(self, working: WorkingSet, start: Sighting) -> None:
        self._working, self._problem = working, working.problem
        self._noise = ROUND_OFF * self._problem.gradient_units
        self._last = start
        self._before: Sighting | None = None

    def anticipate(self, lam: float, floor: float) -> float:
        """Add the columns that should enter between `lam` and `floor`; return a floor in reach.

        Gradients are carried forward along the line through the last two sightings. When too many
        columns would enter, the earliest are added and the floor is raised.
        """
        last, before = self._last, self._before
        fall, forecast = max(lam - floor, 0.0), last.gradient
        if before is not None:
            forecast = forecast + (forecast - before.gradient) * (fall / (before.lam - last.lam))
        late = self._excess(forecast, floor - _MARGIN * min(fall, floor))
        columns = np.flatnonzero((late > 0) & self._working.outside)
        if len(columns) > self._quota:
            late = late[columns]
            early = np.minimum(self._excess(last.gradient[columns], lam, columns), -1e-6 * late)
            entry = early / (early - late)
            first = np.argpartition(entry, self._quota - 1)[: self._quota]
            columns = columns[first]
            if before is not None:  # One sighting makes far too gloomy a forecast.
                floor = max(floor, min(lam - entry[first[-1]] * (1 + _MARGIN) * fall, 0.8 * lam))
        self._working.add(columns)
        return floor

    def verify(self, thetas: Floats, lams: Floats) -> int:
        """Return how many leading points are optimal on all columns, and add those they lack.

        X is passed over for only a few of the points. Between two such sightings the gradient is
        within ‖z_j‖ times theta's distance from their chord, which clears nearly every column.
        """
        design, working = self._problem.design, self._working
        sighted, stray = self._choose_sightings(thetas, lams)
        gradients = design.correlate(thetas[sighted])
        seen, at = gradients, lams[sighted]
        if stray:
            seen, at = np.vstack([self._last.gradient, seen]), np.append(self._last.lam, at)
        near, margin = np.zeros(len(working.outside), dtype=bool), stray * design.norms
        for start in range(0, len(at), step := max(1, CACHED_ENTRIES // len(near))):
            some = slice(start, start + step)
            near |= (self._excess(seen[some], at[some, None], margin=margin) > 0).any(axis=0)
        working.strained |= near & ~working.outside
        suspects = np.flatnonzero(near & working.outside)
        if len(sighted) == len(lams):
            exact = gradients[:, suspects]
        elif len(suspects) > len(near) // 8:
            exact = design.correlate(thetas)[:, suspects]
        else:
            exact = design.take(suspects).correlate(thetas)
        over = self._excess(exact, lams[:, None], suspects)
        failed = (over > 0).any(axis=1)
        good = int(failed.argmax()) if failed.any() else len(lams)
        if good < len(lams):
            # Columns that the first failure needs come before those that only later points need.
            worst = (over / self._problem.gradient_units[suspects]).max(axis=0)
            ranked = np.lexsort((-worst, over[good] <= 0))[: min(self._quota, (worst > 0).sum())]
            working.add(suspects[ranked])
        passed = [(i, g) for i, g in zip(sighted.tolist(), gradients, strict=True) if i < good]
        if good and not (passed and passed[-1][0] == good - 1):
            passed.append((good - 1, design.correlate(thetas[good - 1 : good])[0]))
        for i, gradient in passed[-2:]:
            self._before = self._last if np.inf > self._last.lam > lams[i] else None
            self._last = Sighting(lams[i], thetas[i], gradient.copy())  # Frees the other rows.
        return good

    def nearly_active(self) -> Indices:
        """Return the working columns that were last seen close to leaving zero."""
        columns = self._working.columns
        return columns[
            self._excess(self._last.gradient[columns], 0.9 * self._last.lam, columns) > 0
        ]

    def _choose_sightings(self, thetas: Floats, lams: Floats) -> tuple[Indices, float]:
        """Return the points to pass over X for, and how far theta strays from their chords."""
        problem, last, count = self._problem, self._last, len(lams)
        along, everywhere = np.append(last.lam, lams), (np.arange(count), 0.0)
        if count <= 2 or np.isinf(last.lam) or not (along[1:] < along[:-1]).all():
            return everywhere
        pulls = np.abs(last.gradient) / problem.gradient_units * self._working.outside
        allowed = _STRAY * pulls.max() * problem.loss_unit / problem.eta_unit * lams[-1] / last.lam
        # Distances come from inner products, so that theta's rows are passed over only once.
        path, inner = (thetas - last.theta) / np.sqrt(problem.weights), np.zeros((count + 1,) * 2)
        inner[1:, 1:], points = path @ path.T, np.arange(count + 1)
        chords = 1
        while chords <= min(4, count // 2):
            ends = np.arange(chords + 1) * count // chords
            after = np.maximum(np.searchsorted(ends, points), 1)
            left, right = ends[after - 1], ends[after]
            share, misses = (along - along[left]) / (along[right] - along[left]), np.eye(count + 1)
            misses[points, left] -= 1 - share
            misses[points, right] -= share
            squares = np.einsum("ij,ij->i", misses @ inner, misses)
            stray = float(np.sqrt(squares.max() + 1e-14 * inner[-1, -1])) + 1e-300
            if stray <= allowed:
                return ends[1:] - 1, stray
            # At best, the distance falls with the square of the number of chords.
            chords *= 2 if stray < 4 * allowed else 4 if stray < 16 * allowed else 8
        return everywhere

    @property
    def _quota(self) -> int:
        """The most columns to add at once."""
        size = len(self._working)
        design = self._problem.design
        return max(100, 2 * size if design.sparse else size // 2)

    def _excess(
        self,
        gradient: Floats,
        lam: float | Floats,
        columns: Indices | None = None,
        margin: Floats | float = 0.0,
    ) -> Floats:
        """Return by how much each column's pull, plus `margin`, is more than holds it at zero."""
        some = slice(None) if columns is None else columns
        pulls = pull(self._problem, gradient, some)
        pulls += margin - self._noise[some]
        return excess(self._problem.shrinkage(lam, columns), pulls)
