"""A Dask X in blocks of whole rows, and other vectors cut to match."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import dask
import numpy as np

from penreg.data.checks import in_memory, is_dask, require_cells
from penreg.data.frames import is_frame, is_pandas
from penreg.data.memory import require_worker_memory
from penreg.errors import InputError

_FAN_IN = 8  # Each task merges the results of this many others.


class Partitions:
    """A Dask array or frame `X`, with one of the `tasks` for each block of its rows."""

    def __init__(self, X: Any) -> None:
        self._sizes: list[int] | None = None
        if is_frame(X):
            self.X, self.tasks = X, X.to_delayed()
        else:
            X = X[:, None] if X.ndim == 1 else X
            if X.ndim != 2:
                raise InputError(f"X must be a table of rows by columns, not of shape {X.shape}.")
            self.X = X = X.rechunk({1: -1})
            self.tasks = array_blocks(X)
            if not np.isnan(X.shape[0]):
                require_cells(X.shape)
                self._sizes = list(X.chunks[0])

    @property
    def sizes(self) -> list[int]:
        """The number of rows in each block. Counting them is a pass over a frame."""
        if self._sizes is None:
            self._sizes = list(dask.compute(*map(dask.delayed(len), self.tasks)))
        return self._sizes

    def beside(self, values: Any, what: str) -> list[Any]:
        """Return the part of a vector that goes with each block; a name or number suits all."""
        if isinstance(values, str):
            self.column(values, what)  # Refuses a name that X lacks.
        if values is None or np.isscalar(values):
            return [values] * len(self.tasks)
        if is_dask(values) and has_index(values):
            return self._repartitioned(values, what)
        if is_dask(values):
            values = values.compute_chunk_sizes() if np.isnan(values.shape[0]) else values
        elif not is_pandas(values):
            values = np.asarray(values)
        self._require_rows(len(values), what)
        if is_dask(values):
            return array_blocks(values.rechunk((tuple(self.sizes), *values.shape[1:])))
        rows = values.iloc if is_pandas(values) else values
        return [rows[start:stop] for start, stop in spans(self.sizes)]

    def _repartitioned(self, series: Any, what: str) -> list[Any]:
        """Cut a Dask series as X is cut. It keeps its index, which each block checks."""
        import pandas as pd

        parts = series.to_delayed()
        if is_frame(self.X) and series.divisions == self.X.divisions:
            return parts
        lengths = dask.compute(*map(dask.delayed(len), parts))
        self._require_rows(sum(lengths), what)
        sources, blocks = list(zip(parts, spans(lengths), strict=True)), []
        for start, stop in spans(self.sizes):
            pieces = [
                part.iloc[max(start - first, 0) : stop - first]
                for part, (first, last) in sources
                if first < stop and start < last
            ]
            blocks.append(dask.delayed(pd.concat)(pieces) if pieces else None)
        return blocks

    def _require_rows(self, rows: int, what: str) -> None:
        if rows != sum(self.sizes):
            raise InputError(f"{what} has {rows} rows, but X has {sum(self.sizes)}.")

    def whole(self, values: Any, what: str) -> Any:
        """Return a vector, or the column that it names, in memory."""
        return in_memory(self.column(values, what) if isinstance(values, str) else values)

    def column(self, name: str, what: str) -> Any:
        """Return the column that the argument `what` names, though its label may not be text."""
        labels = {str(label): label for label in self.X.columns} if is_frame(self.X) else {}
        if name not in labels:
            raise InputError(f"{what} names the column {name!r}, which X lacks.")
        return self.X[labels[name]]


def has_index(values: Any) -> bool:
    """Tell whether `values` are a series or frame of pandas or of Dask."""
    return is_pandas(values) or hasattr(type(values), "to_dask_array")


def spans(sizes: Sequence[int]) -> list[tuple[int, int]]:
    """Return where each of some consecutive blocks starts and stops."""
    return list(pairwise(np.cumsum([0, *sizes]).tolist()))


def array_blocks(array: Any) -> list[Any]:
    """Return a task per block. Optimized apart, X and y would each compute what they share."""
    size = math.prod(array.chunksize) * array.dtype.itemsize  # NaN if it is not known.
    if isinstance(array._meta, np.ndarray):  # A sparse block may be far smaller.
        remedy = "Build the array from smaller chunks."
        require_worker_memory(size, f"A block of shape {array.chunksize}", remedy)
    return list(array.to_delayed(optimize_graph=False).ravel())


def reduced(merge: Callable[..., Any], tasks: list[Any]) -> Any:
    """Return a task that merges the results of others. Its fixed tree fixes the round-off."""
    while len(tasks) > 1:
        starts = range(0, len(tasks), _FAN_IN)
        tasks = [dask.delayed(merge)(*tasks[i : i + _FAN_IN]) for i in starts]
    return tasks[0]
