"""A Dask X as a matrix that stays where it is. Each method is one pass over it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.data.checks import is_sparse
from penreg.data.lazy_design import LazyDesign
from penreg.data.memory import require_memory
from penreg.data.partitions import reduced, spans
from penreg.runtime.parallel import quiet_about_large_graphs

# A slab of rows stays in cache, unless it would have too few for a matrix product to pay.
_ENTRIES_AT_ONCE, _LEAST_ROWS = 1 << 17, 32
# A pass that fetches any columns fetches this many entries of the likeliest others too.
_ENTRIES_AHEAD = 10_000_000
_ENTRIES_KEPT = 5 * _ENTRIES_AHEAD
_COPIES = 3  # Of predictions: as they arrive, joined, and in the order asked for.


class Moments(NamedTuple):
    """Some rows' weight, their mean as `origin` + `offset`, and their squares about that mean."""

    weight: float
    origin: Floats
    offset: Floats
    squares: Floats


class Tiles:
    """A matrix whose tile (i, j) is the checked result of the Dask task ``tasks[i][j]``.

    `tall` says whether it is to be condensed, in which case each tile has whole rows.
    """

    design = LazyDesign

    def __init__(
        self, tasks: list[list[Any]], heights: Sequence[int], widths: Sequence[int], *, tall: bool
    ) -> None:
        self.tall, self.shape = tall, (sum(heights), sum(widths))
        self.size = self.shape[0] * self.shape[1]
        self._tasks = [row for row, height in zip(tasks, heights, strict=True) if height]
        self._rows = [slice(*span) for span in spans([height for height in heights if height])]
        self._columns = [slice(*span) for span in spans(widths)]
        self._fetched: dict[int, Floats] = {}

    def moments(self, weights: Floats) -> Moments:
        """Return the weighted moments of each column."""
        each = self._reduce_over_rows(_moments, _pooled, weights)
        totals, *by_column = zip(*each, strict=True)  # Every strip of columns has the same weight.
        return Moments(totals[0], *map(np.concatenate, by_column))

    def correlate(self, vectors: Floats, origin: Floats) -> Floats:
        """Return (X - origin)'v for each row v of `vectors`."""
        return np.hstack(self._reduce_over_rows(_correlate, _total, vectors, origin))

    def predict(self, columns: Indices, coefs: Floats, origin: Floats, rows: Indices) -> Floats:
        """Return (X - origin) b on some rows and columns, for each row b of `coefs`."""
        job = f"Predicting {len(rows):,} rows at {len(coefs):,} points"
        require_memory(8 * _COPIES * len(rows) * len(coefs), job, "Give fewer points.")
        rows, places = np.unique(rows, return_inverse=True)
        parts = []
        for tiles, span in zip(self._tasks, self._rows, strict=True):
            if len(own := rows[_inside(rows, span)] - span.start):
                terms = [
                    dask.delayed(_predict)(tiles[j], own, at, coefs[:, on], origin[columns[on]])
                    for j, on, at in self._strips_with(columns)
                ]
                parts.append(reduced(_total, terms))
        return np.hstack(_computed(parts))[:, places]

    def fetch(self, columns: Indices, priority: Floats | None = None) -> Iterator[Floats]:
        """Yield some columns. If that takes a pass, it also keeps those of highest `priority`."""
        n, p = self.shape
        if any(j not in self._fetched for j in columns.tolist()):
            wanted = columns
            if priority is not None:
                wanted = np.append(columns, np.argsort(-priority)[: min(_ENTRIES_AHEAD // n, p)])
            if n * len(self._fetched) > _ENTRIES_KEPT:
                still = self._fetched.keys() & wanted.tolist()
                self._fetched = {j: self._fetched[j].copy() for j in still}
            self._gather(np.setdiff1d(wanted, list(self._fetched)))
        return (self._fetched[j] for j in columns.tolist())

    def __getitem__(self, where: tuple[slice, Indices]) -> Floats:
        return np.column_stack(list(self.fetch(where[1])))[where[0]]

    def beside(self, part_of: Callable[[slice], Any]) -> list[Any]:
        """Leave with the workers what goes with each tile's span of rows, for many passes."""
        parts = (dask.delayed(part_of(span), traverse=False) for span in self._rows)
        with quiet_about_large_graphs():
            return list(dask.persist(*parts))

    def reduce(
        self, function: Callable[..., Any], merge: Callable[..., Any], parts: list[Any]
    ) -> Any:
        """Return the merged results of ``function(tile, part)``, for tiles of whole rows."""
        pairs = zip(self._tasks, parts, strict=True)
        results = [dask.delayed(function)(tile, part) for (tile,), part in pairs]
        return _computed([reduced(merge, results)])[0]

    def _reduce_over_rows(
        self,
        function: Callable[..., Any],
        merge: Callable[..., Any],
        by_row: Floats,
        *by_column: Floats,
    ) -> list[Any]:
        """Apply a function to each tile and its parts of some arrays, and merge down the rows."""
        parts = [dask.delayed(by_row[..., span]) for span in self._rows]
        totals = []
        for j, span in enumerate(self._columns):
            own = [dask.delayed(array[span]) for array in by_column]
            pairs = zip(self._tasks, parts, strict=True)
            results = [dask.delayed(function)(tiles[j], part, *own) for tiles, part in pairs]
            totals.append(reduced(merge, results))
        return _computed(totals)

    def _strips_with(self, columns: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """Yield each column of tiles that has some of `columns`, which those are, and where."""
        for j, span in enumerate(self._columns):
            if len(on := _inside(columns, span)):
                yield j, on, columns[on] - span.start

    def _gather(self, columns: Indices) -> None:
        across = list(self._strips_with(columns))
        strips = [
            dask.delayed(np.hstack)([dask.delayed(_take)(tiles[j], at) for tiles in self._tasks])
            for j, _, at in across
        ]
        for (_, on, _), strip in zip(across, _computed(strips), strict=True):
            self._fetched.update(zip(columns[on].tolist(), strip, strict=True))


def centred_product(X: Matrix, origin: Floats, coefs: Floats) -> Floats:
    """Return (X - origin) b for each row b of `coefs`."""
    return np.hstack([coefs @ slab.T for _, slab in _slabs(X, origin)])


def _computed(tasks: list[Any]) -> list[Any]:
    with quiet_about_large_graphs():
        return list(dask.compute(*tasks))


def _inside(positions: Indices, span: slice) -> Indices:
    return np.flatnonzero((span.start <= positions) & (positions < span.stop))


def _dense(X: Matrix) -> Floats:
    return X.toarray() if is_sparse(X) else X


def _slabs(X: Matrix, origin: Floats) -> Iterator[tuple[slice, Floats]]:
    """Yield X - origin, a few rows at a time. Moving it first keeps a timestamp's digits."""
    step = max(_ENTRIES_AT_ONCE // X.shape[1], _LEAST_ROWS)
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        yield rows, _dense(X[rows]) - origin


def _moments(X: Matrix, weights: Floats) -> Moments:
    """Sum about a row of the data, so that a constant column's moments are exactly 0."""
    origin, weight = _dense(X[[np.argmax(weights)]])[0].astype(float), float(weights.sum())
    sums, squares = np.zeros((2, X.shape[1]))
    with np.errstate(over="ignore", invalid="ignore"):  # The design refuses such a column.
        for rows, slab in _slabs(X, origin):
            slab[weights[rows] == 0] = 0.0  # A dropped row may be too large to square.
            sums += weights[rows] @ slab
            squares += weights[rows] @ np.square(slab, out=slab)
        offset = sums / (weight or 1.0)
        return Moments(weight, origin, offset, np.maximum(squares - sums * offset, 0.0))


def _pooled(*parts: Moments) -> Moments:
    """Add the squares between the parts to those within them (Chan, Golub and LeVeque 1983)."""
    parts = tuple(part for part in parts if part.weight) or parts[:1]
    weights = np.array([part.weight for part in parts])
    origin = parts[int(np.argmax(weights))].origin
    means = np.array([part.origin - origin + part.offset for part in parts])
    with np.errstate(over="ignore", invalid="ignore"):
        offset = weights @ means / (weights.sum() or 1.0)
        squares = sum(part.squares for part in parts) + weights @ (means - offset) ** 2
    return Moments(float(weights.sum()), origin, offset, squares)


def _correlate(X: Matrix, vectors: Floats, origin: Floats) -> Floats:
    total = np.zeros((len(vectors), X.shape[1]))
    for rows, slab in _slabs(X, origin):
        total += vectors[:, rows] @ slab
    return total


def _predict(X: Matrix, rows: Indices, columns: Indices, coefs: Floats, origin: Floats) -> Floats:
    return centred_product(X[rows][:, columns], origin, coefs)


def _take(X: Matrix, columns: Indices) -> Floats:
    return np.ascontiguousarray(_dense(X[:, columns]).T)


def _total(*parts: Floats) -> Floats:
    return sum(parts[1:], parts[0])
