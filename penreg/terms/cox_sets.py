"""Who is at risk at each event."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask, Matrix
from penreg.cached import cached_property
from penreg.data.memory import require_memory
from penreg.data.survival import EVENT, on_one_clock
from penreg.runtime.threads import in_slices
from penreg.terms.compiled_gradient import as_buffer
from penreg.terms.cox_graph import Graph, Pieces, halves

if TYPE_CHECKING:
    import cvxpy as cp

_BYTES_PER_MARGIN = 100  # Its two rows, and the sparse matrices that are made of them.
_WORK_PER_ROW = 30  # A pass over the graph, in multiply-adds.


class RiskSets:
    """The events in order of stratum and time, and the span of them for which each row is at risk.

    Attributes
    ----------
    events
        The row of each event. Among ties, the one that has been at risk the longest is first.
    bounds
        Where each run of tied events begins, and where the last one ends.
    """

    def __init__(self, y: Floats, weights: Floats, efron: bool) -> None:
        self.y, self._weights, self._efron = y, weights, efron
        outset, start, time = on_one_clock(y)
        rows = np.flatnonzero(y[:, EVENT])
        self.events = rows[np.lexsort((start[rows], time[rows]))]
        times = time[self.events]
        # For each row: its stratum's first event, and the first and last that it is at risk for.
        self._outset, self._first, after = np.searchsorted(times, [outset, start, time], "right")
        self._last = after - 1
        self.bounds = np.flatnonzero(np.diff(times, prepend=-1, append=-1))
        # For each event: the first of its ties, their number, and their mean weight.
        counts = np.diff(self.bounds)
        self._leader, self._ties = np.repeat(self.bounds[:-1], counts), np.repeat(counts, counts)
        died = np.add.reduceat(weights[self.events], self.bounds[:-1])
        self._mean_weight = np.repeat(died, counts) / self._ties
        taken = np.arange(len(times)) - self._leader
        self._remaining = 1 - efron * taken / self._ties  # The share of the ties' risk that counts.

    @cached_property
    def _graph(self) -> Graph:
        """Under Efron's method, the risk of tied events fades as they are taken one by one."""
        tied = np.flatnonzero(self._efron & (self._ties > 1))
        rows, leaders, last = self.events[tied], self._leader[tied], self._last.copy()
        last[rows] = leaders - 1
        fading = Pieces(rows, leaders, self._ties[tied] - 1, 1, self._remaining)
        return Graph.of([*halves(self._first, last, self._outset), fading], len(self.events))

    @cached_property
    def _packed(self) -> tuple[Floats, int, Indices]:
        from penreg.terms.cox_kernel import pack

        return pack(self._graph, self._weights, self.events, self._mean_weight)

    def tables(self) -> tuple[Floats, Indices]:
        """Return the risk sets as the kernels take them, with fresh room to work in."""
        known, size, indices = self._packed
        numbers = np.empty((1, size))
        numbers[0, : len(known)] = known
        return numbers, indices

    def run(self, kernel: Callable[..., None], width: int, etas: Floats, *others: Any) -> Floats:
        """Return the `out` of ``kernel(numbers, indices, *others, etas, out)``, `width` wide."""
        table = as_buffer(etas).reshape(-1, len(self.y))
        out = np.zeros((len(table), width))

        def fill(part: slice) -> None:
            kernel(*self.tables(), *others, table[part], out[part])

        if len(table):
            in_slices(fill, len(table), _WORK_PER_ROW * table.size, grain=1)
        return out.reshape(*np.shape(etas)[:-1], width)

    def log_hazards(self, etas: Floats) -> Floats:
        """Return the log of the baseline hazard at each event time, for each row of `etas`."""
        from penreg.terms.cox_kernel import log_hazards

        return self.run(log_hazards, len(self.bounds) - 1, etas, self.bounds)

    @cached_property
    def contrasts(self) -> Matrix | None:
        """Each row less the one before it, among rows that a series of risk sets links together.

        Strata are never linked, nor are the periods on either side of a time at which every row
        is split. None if all the rows are linked.
        """
        n, count = len(self.y), len(self.events)
        rows = np.flatnonzero(self._first <= self._last)
        first, last = self._first[rows], self._last[rows]
        spanning = np.cumsum(np.bincount(first, None, count) - np.bincount(last, None, count))
        # A new series begins after each event that no row at risk outlasts.
        series = np.cumsum(np.append(False, spanning == 0))[first]
        if len(rows) == n and not series.any():
            return None
        from scipy.sparse import csr_array

        order = np.argsort(series, kind="stable")
        linked = np.diff(series[order]) == 0
        later, earlier = rows[order[1:][linked]], rows[order[:-1][linked]]
        places = np.tile(later, 2), np.append(later, earlier)
        return csr_array((np.repeat([1.0, -1.0], len(later)), places), (n, n))

    def saturated(self) -> Floats:
        """Return each row's loss if tied events had all the risk in their set, in equal parts."""
        losses, totals = np.zeros(len(self.y)), self._mean_weight * self._ties * self._remaining
        losses[self.events] = self._mean_weight / self._weights[self.events] * np.log(totals)
        return losses

    def expression(self, eta: cp.Expression) -> cp.Expression:
        """Write each row's loss, with an exponential cone for each edge of the graph."""
        import cvxpy as cp
        from scipy.sparse import csr_array

        log_totals, cones = self._graph.log_totals(eta + np.log(self._weights))
        count, shares = len(self.events), self._mean_weight / self._weights[self.events]
        to_rows = csr_array((shares, (self.events, np.arange(count))), (len(self.y), count))
        losses = to_rows @ log_totals - cp.multiply(self.y[:, EVENT], eta)
        return losses + cp.transforms.indicator([cones])

    def margins(self) -> tuple[Matrix, Mask]:
        """Compare each time's first event with its ties, and with the others who are at risk.

        Most pairs follow from others: a row that is below an event's row is also below all the
        events for which that row was at risk. So each row goes back through its span in leaps.
        """
        from scipy.sparse import eye_array

        leaders = self.events[self._leader]
        ahead, behind, count = [leaders], [self.events], len(leaders)
        last, firsts = self._last.copy(), self.bounds[:-1]
        last[self.events] = -1
        last[self.events[firsts]] = firsts - 1
        rows = np.arange(len(last))
        while (held := last >= self._first[rows]).any():
            rows, above = rows[held], leaders[last[held]]
            ahead.append(above)
            behind.append(rows)
            last, count = self._first[above] - 1, count + len(rows)
            job = "Checking these (start, stop] times for separation"
            require_memory(_BYTES_PER_MARGIN * count, job, "Penalize every column.")
        unit = eye_array(len(self.y), format="csr")
        margins = unit[np.concatenate(ahead)] - unit[np.concatenate(behind)]
        return margins, np.arange(count) >= len(leaders)
