"""What a term may ask about the data that it is fitted to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.cached import cached_property
from penreg.data.checks import as_matrix, is_sparse
from penreg.data.fitted_rows import FittedRows
from penreg.data.frames import is_frame, is_pandas
from penreg.data.schema import Schema
from penreg.errors import InputError

#: One number for every column, one for each, or a mapping from some columns to numbers.
PerColumn = float | Floats | dict[Any, float]
_NO_DATA = "This term learns from the data, so only a Model can use it."


class Numbered(dict[Any, Any]):
    """A series indexed by whole numbers: labels if X's columns have such, else a plain vector."""

    @classmethod
    def suits(cls, series: Any) -> bool:
        """Tell whether `series` is a pandas series with such an index, or was read from one."""
        if isinstance(series, cls):
            return True
        return is_pandas(series) and series.ndim == 1 and _could_be_labels(series.index)


@dataclass(frozen=True)
class AllBut:
    """The selection that ``.without(columns)`` makes."""

    columns: Any


@dataclass(frozen=True, eq=False)
class At:
    """A selection of positions that are known to be valid."""

    positions: Indices


class Pilot:
    """Preliminary fits to the data. This base class stands for having no data."""

    rows = 0

    @property
    def coef(self) -> Floats:
        """Rough coefficients, in the data's units."""
        raise InputError(_NO_DATA)

    @property
    def y_scale(self) -> float:
        """The spread of y, or 1 if the coefficients are free of its units."""
        raise InputError(_NO_DATA)

    @property
    def residual_scale(self) -> float:
        """A robust estimate of the residuals' standard deviation."""
        raise InputError(_NO_DATA)

    @property
    def theta(self) -> float:
        """An estimate of the negative binomial's theta."""
        raise InputError(_NO_DATA)


@dataclass(frozen=True)
class Context:
    """The columns that a term applies to. The term sees their coefficients times `unit`.

    Unless it `recognises` them, users' terms go to CVXPY as they were written.
    """

    schema: Schema
    columns: Indices
    pilot: Pilot = field(default_factory=Pilot)
    unit: Floats | float = 1.0
    data: FittedRows | None = None
    recognises: bool = False

    @classmethod
    def unnamed(cls, size: int) -> Context:
        """Return the context of `size` columns that have only positions."""
        return cls(Schema(size), np.arange(size))

    @property
    def size(self) -> int:
        """The number of columns that the term sees."""
        return len(self.columns)

    def narrowed(self, within: tuple[Any, ...]) -> Context:
        """Return the context inside the selections of nested ``.on()`` and ``.without()`` calls.

        Columns are left out last, so that no ``.without()`` shifts another call's positions.
        """
        context, left_out = self, []
        for selection in within:
            if isinstance(selection, AllBut):
                unwanted = context.locate(selection.columns, ".without()")
                left_out += context.columns[unwanted].tolist()
            elif isinstance(selection, At):
                context = replace(context, columns=context.columns[selection.positions])
            else:
                chosen = context.locate(selection, ".on()")
                context = replace(context, columns=context.columns[chosen])
        if left_out:
            context = replace(context, columns=context.columns[~np.isin(context.columns, left_out)])
        return context

    def locate(self, selection: Any, what: str) -> Indices:
        """Return the positions, among the term's columns, of some given by name or position."""
        if isinstance(selection, Iterable) and not isinstance(selection, str | np.ndarray):
            selection = list(selection)
        items = selection if isinstance(selection, list | np.ndarray) else [selection]
        if not any(map(self.schema.is_name, items)):
            holder = "X" if self.size == self.schema.size else "the enclosing .on()"
            return Schema(self.size).positions(selection, what, holder)
        position = np.full(self.schema.size, -1)
        position[self.columns] = np.arange(self.size)
        found = position[self.schema.positions(selection, what)]
        if (found < 0).any():
            raise InputError(
                f"{what} names a column outside the enclosing .on() or .without(): {selection!r}."
            )
        return found

    def goes_by_label(self, series: Numbered) -> bool:
        """Tell whether a series names columns of X, and so must be matched to them."""
        names = list(map((self.schema.numbered or {}).get, series))
        return any(names) and names != self._names

    @cached_property
    def _names(self) -> list[str]:
        return [self.schema.names[j] for j in self.columns]

    def expand(self, values: PerColumn, what: str, default: float) -> Floats:
        """Return one number for each column; `default` for those that a mapping leaves out."""
        if isinstance(values, Numbered) and not self.goes_by_label(values):
            values = np.array(list(values.values()))
        if isinstance(values, dict):
            expanded = np.full(self.size, default)
            for column, value in values.items():
                expanded[self.locate(column, what)] = value
            return expanded
        if np.ndim(values) and np.shape(values) != (self.size,):
            raise InputError(
                f"{what} has {np.size(values)} entries, but applies to {self.size} columns. "
                "Give one for each of model.feature_names(X), or a dict by name."
            )
        return np.full(self.size, values)

    def align(self, rows: Any, what: str) -> Matrix:
        """Return what `as_rows` gave as compressed sparse rows, with one column for each here."""
        if isinstance(rows, list):
            return as_rows(np.array([self.expand(row, what, 0.0) for row in rows]), what)
        if rows.shape[1] != self.size:
            raise InputError(
                f"{what} has {rows.shape[1]} columns, but applies to {self.size}. Give one for "
                "each of model.feature_names(X), or name them."
            )
        return rows


def as_rows(rows: Any, what: str) -> Any:
    """Check and copy a matrix: as compressed sparse rows, or as one dict a row if it has names."""
    from scipy.sparse import csr_array

    if is_frame(rows) and all(isinstance(name, str) for name in rows.columns):
        rows = [dict(zip(rows.columns, row, strict=True)) for row in rows.to_numpy()]
    elif is_pandas(rows) and rows.ndim == 2 and _could_be_labels(rows.columns):
        rows = [row for _, row in rows.iterrows()]
    named = [rows] if hasattr(rows, "keys") and not is_frame(rows) and not is_sparse(rows) else rows
    if isinstance(named, list | tuple) and named and all(hasattr(row, "keys") for row in named):
        checked = [as_per_column(row, what) for row in named]
        return checked if isinstance(checked[0], dict) else as_rows(np.array(checked), what)
    matrix = as_matrix(rows.to_numpy() if is_frame(rows) else rows, what)
    matrix = csr_array(matrix.T if np.ndim(rows) == 1 else matrix, dtype=float, copy=True)
    if not np.isfinite(matrix.data).all():
        raise InputError(f"{what} must be finite, but has NaN or infinite entries.")
    matrix.eliminate_zeros()
    return matrix


def as_per_column(values: Any, what: str, *, minimum: float = -np.inf) -> PerColumn:
    """Check and copy a number, a vector, or a mapping or labelled series of numbers."""
    labels = list(values.keys()) if hasattr(values, "keys") else []
    by_label = isinstance(values, Mapping) or any(isinstance(label, str) for label in labels)
    try:
        numbers = np.array([values[label] for label in labels] if by_label else values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be numbers; got {values!r}.") from None
    if numbers.ndim > 1:
        raise InputError(f"{what} must have one number for each column, not shape {numbers.shape}.")
    bad = np.flatnonzero(~(numbers >= minimum))
    if len(bad):
        rule = "NaN" if minimum == -np.inf else "negative or NaN"
        entry = repr(labels[bad[0]]) if by_label else bad[0]
        raise InputError(f"{what} must not be {rule}; entry {entry} is {numbers.flat[bad[0]]}.")
    numbers.flags.writeable = False
    if Numbered.suits(values):
        return Numbered(zip(labels, numbers.tolist(), strict=True))
    if by_label:
        return dict(zip(labels, numbers.tolist(), strict=True))
    return numbers if numbers.ndim else float(numbers)


def _could_be_labels(index: Any) -> bool:
    return index.inferred_type == "integer" and index.is_unique
