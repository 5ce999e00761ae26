"""Read pandas and Polars frames: find each column's kind, and turn categories into dummies."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeAlias

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.data import checks
from penreg.errors import InputError

#: The levels of each categorical column, in order.
Levels: TypeAlias = Mapping[str, tuple[Any, ...]]

_NUMBER_TEXT = re.compile(r"[-+(]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,' \xa0]*([eE][-+]?\d+)?\s?[%$€£)]?")
_DATE_TEXT = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?)([T ].*)?")
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_OR_CATEGORICAL = "or give it a categorical type if its values are levels."


class _ColumnError(Exception):
    """One column is at fault. Faults are gathered, so that one error reports them all."""


def is_frame(X: Any) -> bool:
    """Tell whether `X` is a data frame, without importing any frame library."""
    return hasattr(type(X), "columns")


def is_series(X: Any) -> bool:
    """Tell whether `X` is a pandas or Polars series."""
    return hasattr(type(X), "to_frame") and not is_frame(X)


def is_pandas(X: Any) -> bool:
    """Tell whether `X` is a pandas frame or series, and so has an index."""
    return hasattr(type(X), "iloc")


def series_name(series: Any, default: str) -> str:
    """Return the name of a series, or `default` if it has none."""
    return default if series.name is None or series.name == "" else str(series.name)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that points from a mistyped name to the known ones."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    shown = [repr(candidate) for candidate in by_folded.values()]
    return f"The columns are {', '.join(shown[:8])}{', ...' if len(shown) > 8 else ''}."


def first_repeat(items: Sequence[Any]) -> Any:
    """Return the first item that occurs more than once, or None."""
    if len(set(items)) == len(items):
        return None
    return next(item for item, count in Counter(items).items() if count > 1)


def declared_levels(values: Any) -> list[Any]:
    """Return the categories of a pandas categorical or a Polars Enum in order, or else none."""
    categories: Any = getattr(getattr(values, "dtype", None), "categories", None)
    return categories.to_list() if hasattr(categories, "to_list") else []


def dummy_levels(levels: tuple[Any, ...], drop_first: bool) -> tuple[Any, ...]:
    """Return the levels that get a 0/1 column."""
    return levels[1:] if len(levels) == 2 or (drop_first and len(levels) > 2) else levels


class Table:
    """A frame or series whose columns have distinct, textual names."""

    def __init__(self, X: Any) -> None:
        import narwhals as nw

        if is_series(X):
            X = X.to_frame(series_name(X, "x0"))
        self._pandas = is_pandas(X)
        if self._pandas:
            given = X.columns.tolist()
            names = list(map(str, given))
            if (repeat := first_repeat(names)) is not None:
                raise InputError(f"X has several columns named {repeat!r}. Rename or drop them.")
            if names != given:
                X = X.set_axis(names, axis=1)
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            raise InputError(
                f"X is a {type(X).__name__}, not a data frame in memory. Call .collect() on a "
                "lazy frame."
            )
        self._frame, self._native = frame, X
        self.rows = len(frame)
        self.columns: list[str] = frame.columns
        # Wide frames have thousands of columns but few types, so ask the library for all at once.
        if self._pandas:
            numeric = [dtype.kind in checks.NUMERIC_KINDS for dtype in X.dtypes.tolist()]
        else:
            numeric = [dtype.is_numeric() or dtype == nw.Boolean for dtype in frame.schema.dtypes()]
        self._is_numeric = dict(zip(self.columns, numeric, strict=True))

    def column(self, name: str, what: str) -> np.ndarray:
        """Return the values of the column that the argument `what` names."""
        return np.asarray(self.series(name, what))

    def series(self, name: str, what: str) -> Any:
        """Return that column as its own library's series."""
        if name not in self._is_numeric:
            raise InputError(
                f"{what} names the column {name!r}, which X lacks. {suggest(name, self.columns)}"
            )
        return self._frame.get_column(name).to_native()

    def find_levels(self, columns: Sequence[str]) -> Levels:
        """Return the levels of the categorical ones among `columns`; refuse unusable columns."""
        checks.require_cells((self.rows, len(columns)))
        levels, faults = {}, []
        for name in columns:
            if not self._is_numeric[name]:
                try:
                    if found := self._levels(name):
                        levels[name] = found
                except _ColumnError as fault:
                    faults.append(f"column {name!r} {fault}")
        if faults:
            numeric = [name for name in columns if self._is_numeric[name]]
            if numeric:
                faults += checks.nonfinite_faults(self._numbers(numeric), numeric)
            raise checks.column_error(faults)
        return levels

    def encode(self, columns: Sequence[str], levels: Levels, drop_first: bool) -> Matrix:
        """Return `columns` as a finite matrix, with dummies in place of those in `levels`."""
        absent = [name for name in columns if name not in self._is_numeric]
        if absent:
            remedy = "is missing. Give every column that the model was fitted on."
            raise checks.column_error([f"column {name!r} {remedy}" for name in absent])
        checks.require_cells((self.rows, len(columns)))
        numeric = [name for name in columns if name not in levels and self._is_numeric[name]]
        numbers: Matrix = self._numbers(numeric) if numeric else np.empty((self.rows, 0))
        faults = checks.nonfinite_faults(numbers, numeric)
        if len(numeric) == len(columns) and not faults:
            return numbers

        widths = [len(dummy_levels(levels[c], drop_first)) if c in levels else 1 for c in columns]
        matrix = np.zeros((self.rows, sum(widths)), order="F")
        numeric_positions = []
        for name, width, end in zip(columns, widths, np.cumsum(widths), strict=True):
            try:
                if name in levels:
                    # Counted back from the last level, so that a dropped first one falls outside.
                    positions = end - len(levels[name]) + self._codes(name, levels[name])
                    rows = np.flatnonzero(positions >= end - width)
                    matrix[rows, positions[rows]] = 1.0
                elif self._is_numeric[name]:
                    numeric_positions.append(end - 1)
                else:
                    matrix[:, end - 1] = self._boxed_numbers(name)
            except _ColumnError as fault:
                faults.append(f"column {name!r} {fault}")
        if faults:
            raise checks.column_error(faults)
        matrix[:, numeric_positions] = numbers.toarray() if checks.is_sparse(numbers) else numbers
        return checks.as_matrix(matrix)

    def _numbers(self, columns: list[str]) -> Matrix:
        """Convert columns of numeric types in one call, with NaN for nulls."""
        if not self._pandas:
            frame = self._frame if columns == self.columns else self._frame[:, columns]
            return checks.as_matrix(frame.to_numpy())
        block = self._native if columns == self.columns else self._native[columns]
        dtypes = block.dtypes.tolist()
        if all(hasattr(dtype, "fill_value") for dtype in dtypes):
            return _sparse_numbers(block)
        return checks.as_matrix(block.to_numpy(dtype=np.float64, na_value=np.nan))

    def _values(self, name: str) -> list[Any]:
        """Return a column as Python objects, none of them null."""
        series = self._frame.get_column(name)
        nulls = series.is_null().to_numpy()
        if nulls.any():
            raise _ColumnError(
                f"has a missing value (NaN or null) in row {nulls.argmax()}. {checks.FILL_OR_DROP}"
            )
        return series.to_list()

    def _boxed_numbers(self, name: str) -> Floats:
        """Convert a column that should hold numbers, though its type does not say so."""
        values = self._values(name)
        for row, value in enumerate(values):
            if not isinstance(value, checks.NUMBER_TYPES) or not np.isfinite(float(value)):
                raise _ColumnError(
                    f"must hold finite numbers, but has {value!r} in row {row}. Convert or "
                    "replace such values."
                )
        return np.array(values, dtype=np.float64)

    def _codes(self, name: str, levels: tuple[Any, ...]) -> Indices:
        """Return each row's position in `levels`."""
        values = self._values(name)
        code_of = {level: code for code, level in enumerate(levels)}
        try:
            return np.fromiter(map(code_of.__getitem__, values), np.intp, self.rows)
        except (KeyError, TypeError):
            row = next(row for row, value in enumerate(values) if value not in levels)
            known = ", ".join(map(repr, levels[:8])) + (", ..." if len(levels) > 8 else "")
            raise _ColumnError(
                f"has the level {values[row]!r} in row {row}, which the fit never saw. Recode it "
                f"as one of {known}, or refit with it."
            ) from None

    def _levels(self, name: str) -> tuple[Any, ...]:
        """Return the levels that occur in a column, or none if it holds numbers as objects."""
        import narwhals as nw

        series, values = self._frame.get_column(name), self._values(name)
        if series.dtype in (nw.Categorical, nw.Enum):
            used = set(values)
            declared = declared_levels(series.to_native()) or sorted(used)
            return tuple(level for level in declared if level in used)

        types = set(map(type, values))
        if any(issubclass(cls, _TIME_TYPES) for cls in types):
            raise _ColumnError(
                "holds dates or times. Convert it to a number, such as days since a start, or "
                "drop it."
            )
        if all(issubclass(cls, checks.NUMBER_TYPES) for cls in types):
            return ()
        for cls in types:
            if not issubclass(cls, (str, *checks.NUMBER_TYPES)):
                raise _ColumnError(
                    f"holds {cls.__name__} values. Convert it to real numbers or text, or drop it."
                )
        return _text_levels(values)


def _text_levels(values: list[Any]) -> tuple[Any, ...]:
    """Return the sorted levels of a text column, unless it is clearly not categorical."""
    counts = Counter(values)

    def matching(pattern: re.Pattern[str]) -> list[Any]:
        """Return the values that match, provided that they are most values or fill most rows."""
        found = [value for value in counts if pattern.fullmatch(str(value).strip())]
        most = 2 * len(found) > len(counts) or 2 * sum(counts[v] for v in found) > len(values)
        return found if most else []

    if dates := matching(_DATE_TEXT):
        raise _ColumnError(
            f"holds dates as text, such as {dates[0]!r}. Convert it to a number, such as days "
            f"since a start, {_OR_CATEGORICAL}"
        )
    if numbers := set(matching(_NUMBER_TEXT)):
        stray = next((value for value in counts if value not in numbers), None)
        example = next(v for v in counts if isinstance(v, str)) if stray is None else stray
        raise _ColumnError(
            f"is text that holds numbers: row {values.index(example)} has {example!r}. Convert it "
            f"to a numeric type, {_OR_CATEGORICAL}"
        )
    # A handful of rows can all differ without being names.
    if len(counts) >= 5 and len(counts) > 0.8 * len(values):
        raise _ColumnError(
            f"has {len(counts)} different values in {len(values)} rows, as names do. Drop it, "
            f"{_OR_CATEGORICAL}"
        )
    return tuple(sorted(counts, key=str))


def _sparse_numbers(block: Any) -> Matrix:
    """Convert a pandas frame of sparse columns, without making it dense."""
    from scipy import sparse

    data, indices, faults = [], [], []
    for name, series in block.items():
        column = series.array
        values, rows = column.sp_values, column.sp_index.indices
        if len(rows) < len(column) and checks.is_missing(column.fill_value):
            faults.append(
                f"column {name!r} is sparse with NaN as its fill value, so row "
                f"{column.isna().argmax()} is missing. If the gaps are zeros, use X.fillna(0)."
            )
        elif len(rows) < len(column) and column.fill_value != 0:
            values, rows = column.to_dense(), np.arange(len(column))
        data.append(values)
        indices.append(rows)
    if faults:
        raise checks.column_error(faults)
    starts = np.cumsum([0, *map(len, indices)])
    parts = (np.concatenate(data, dtype=np.float64), np.concatenate(indices), starts)
    return checks.as_matrix(sparse.csc_array(parts, shape=block.shape))
