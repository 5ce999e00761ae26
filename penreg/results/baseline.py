"""A Cox model's baseline hazard, along a path."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.survival import TIME, Strata, stratum_codes, tie_distance
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.terms.cox import Cox

# Log hazards are whole multiples of this, which is far below a fit's error, so that they compress.
_STEP = 2.0**-28
_AXES = 0, 0, 1  # They are saved as differences: twice along the path, and once in time.
_ENTRIES_AT_ONCE = 1 << 18  # Of eta.


@dataclass(frozen=True, eq=False, repr=False)
class Baseline:
    """The hazard of the average training row at each event time, by Breslow's or Efron's estimate.

    It holds no features. A saved one takes about 2 bytes for each point and event time.

    Attributes
    ----------
    times
        The distinct event times of each stratum in turn.
    bounds
        Where each stratum's times begin, and where the last one's end.
    ends
        When each stratum's follow-up ends, or NaN if it had no rows of positive weight.
    steps
        The log of the hazard, points x times, in units of `_STEP`.
    """

    events: int
    strata: Strata | None
    times: Floats
    bounds: Indices
    ends: Floats
    steps: np.ndarray

    @classmethod
    def of(cls, problem: Problem, solution: Solution, strata: Strata | None) -> Baseline | None:
        """Estimate the hazard at each point, if the loss is Cox's."""
        loss = next((loss for _, loss in problem.loss.parts if isinstance(loss, Cox)), None)
        if loss is None:
            return None
        y, sets = problem.y, loss.risk_sets(problem.y)
        rows, codes = sets.events[sets.bounds[:-1]], stratum_codes(y)
        ends = np.full(len(strata.labels) if strata else 1, np.nan)
        np.fmax.at(ends, codes, y[:, TIME])
        offset = problem.offset - problem.offset @ problem.weights  # The columns are centred too.
        steps = np.empty((len(solution), len(rows)), np.int64)
        block, batch = problem.design.take(solution.columns), 1 + _ENTRIES_AT_ONCE // len(y)
        for first in range(0, len(solution), batch):
            points = slice(first, first + batch)
            eta = block.predict(solution.coefs[points])
            eta += offset
            logs = sets.log_hazards(eta)
            np.rint(np.divide(logs, _STEP, out=logs), out=steps[points], casting="unsafe")
        bounds = np.searchsorted(codes[rows], np.arange(len(ends) + 1))
        return cls(len(sets.events), strata, y[rows, TIME], bounds, ends, steps)

    def at(self, point: int) -> Baseline:
        """Return the hazard of one point of the path."""
        return replace(self, steps=self.steps[[point]])

    def facts(self) -> dict[str, str]:
        """Count the events and strata, for a summary."""
        strata = np.count_nonzero(np.isfinite(self.ends))
        return {"events": f"{self.events}, in {strata} strata" if strata > 1 else f"{self.events}"}

    def curve(self, stratum: int) -> tuple[Floats, Floats]:
        """Return a stratum's event times, and the first point's log cumulative hazard at them."""
        own = slice(self.bounds[stratum], self.bounds[stratum + 1])
        return self.times[own], np.logaddexp.accumulate(self.steps[0, own] * _STEP)

    def log_cumulative(self, strata: Indices, times: Floats) -> Floats:
        """Return the log of the cumulative hazard, strata x times. It is level between events."""
        distinct, places = np.unique(strata, return_inverse=True)
        reached = times + tie_distance(np.unique(self.times))
        table = [
            np.append(-np.inf, logs)[np.searchsorted(jumps, reached, side="right")]
            for jumps, logs in map(self.curve, distinct)
        ]
        return np.array(table)[places]

    def __getstate__(self) -> dict[str, Any]:
        """Save the differences, which are small, with like bytes side by side."""
        changes = reduce(lambda a, axis: np.diff(a, axis=axis, prepend=0), _AXES, self.steps)
        changes = (changes << 1) ^ (changes >> 63)  # With the sign last, high bytes are 0.
        planes = changes.astype("<i8").reshape(-1, 1).view(np.uint8).T
        return {**vars(self), "steps": zlib.compress(planes.tobytes(), 1)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        planes = np.frombuffer(zlib.decompress(state["steps"]), np.uint8).reshape(8, -1)
        changes = planes.T.copy().view("<i8").reshape(-1, len(state["times"]))
        changes = (changes >> 1) ^ -(changes & 1)
        vars(self).update(state, steps=reduce(np.cumsum, _AXES, changes))
