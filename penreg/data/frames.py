"""Read pandas and Polars frames: find each column's kind, and turn categories into dummies."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import compress
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from penreg.arrays import Floats, Indices, Mask, Matrix
from penreg.cached import cached_property
from penreg.data import checks
from penreg.data.assembly import assembled, repeated_dummies, sparse_numbers
from penreg.data.levels import Coded, ColumnError, infer_levels
from penreg.data.unseen import new_levels, warn_of_new_levels
from penreg.errors import InputError

#: The levels of each categorical column, in order.
Levels: TypeAlias = Mapping[str, tuple[Any, ...]]


def is_frame(X: Any) -> bool:
    """Tell whether `X` is a data frame, without importing any frame library."""
    return hasattr(X.__class__, "columns")


def is_series(X: Any) -> bool:
    """Tell whether `X` is a pandas or Polars series."""
    return hasattr(X.__class__, "to_frame") and not is_frame(X)


def is_pandas(X: Any) -> bool:
    """Tell whether `X` is a pandas frame or series, and so has an index."""
    return hasattr(X.__class__, "iloc")


def design_names(X: Any) -> tuple[str, ...] | None:
    """Return the names of the columns of a design matrix from formulaic; None for all else."""
    return tuple(X.model_spec.column_names) if hasattr(type(X), "model_spec") else None


def series_name(series: Any, default: str) -> str:
    """Return the name of a series, or `default` if it has none."""
    return default if series.name is None or series.name == "" else str(series.name)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that points from a mistyped name to the known ones."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if len(by_folded) == 1 and name.casefold() in re.split(r"[;,|\t]", next(iter(by_folded))):
        return "The whole header is one column: read the file again with its own separator."
    if close := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"The columns are {checks.listed(list(by_folded.values()))}."


def first_repeat(items: Sequence[Any]) -> Any:
    """Return the first item that occurs more than once, or None."""
    if len(set(items)) == len(items):
        return None
    return next(item for item, count in Counter(items).items() if count > 1)


def require_columns(wanted: Sequence[str], present: Iterable[str]) -> None:
    """Refuse new data that lack some of the columns of a fit."""
    if absent := set(wanted).difference(present):
        remedy = "is missing. Give every column that the model was fitted on."
        raise checks.column_error([f"column {c!r} {remedy}" for c in wanted if c in absent])


def declared_levels(values: Any) -> list[Any]:
    """Return the categories of a pandas categorical, a Polars Enum or an ordered Arrow dictionary.

    Other values have none: an unordered dictionary merely follows the order of the rows.
    """
    dtype = getattr(values, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):
        values = values.array.__arrow_array__()
    if getattr(getattr(values, "type", None), "ordered", False):
        whole = values.combine_chunks() if hasattr(values, "chunks") else values
        return whole.dictionary.to_pylist()
    categories: Any = getattr(dtype, "categories", None)
    return categories.to_list() if hasattr(categories, "to_list") else []


def frame_columns(frame: Any) -> list[Any]:
    """Return each column of a frame, as its own library's series."""
    table = Table(frame)
    return [table.series(name, "y") for name in table.columns]


def is_whole_number(label: Any) -> bool:
    """Tell whether a column's label is a number that could be taken for a position."""
    if isinstance(label, int):
        return not isinstance(label, bool)
    return isinstance(label, Real) and float(label).is_integer()


def dummy_levels(levels: tuple[Any, ...], drop_first: bool) -> tuple[Any, ...]:
    """Return the levels that get a 0/1 column."""
    has_reference = len(levels) == 2 or (drop_first and len(levels) > 2)
    return levels[1:] if has_reference else levels


class Table:
    """A frame or series whose columns have distinct, textual names.

    Wide frames have thousands of columns but few types, so numeric columns are handled together.
    """

    def __init__(self, X: Any, what: str = "X") -> None:
        X = checks.unwrapped(X)
        if is_series(X):
            X = X.to_frame(series_name(X, "x0"))
        self._native, self._pandas = X, is_pandas(X)
        self._coded: dict[str, Coded] = {}
        self.columns: list[str]
        self._labels: list[Any] = []  # Those that are not all text.
        if self._pandas:
            self.columns = given = np.asarray(X.columns, dtype=object).tolist()
            if X.columns.inferred_type != "string":
                self._labels, self.columns = given, list(map(str, given))
                self._native = X = X.set_axis(self.columns, axis=1)
            if not X.columns.is_unique:
                repeat = first_repeat(self.columns)
                raise InputError(
                    f"{what} has several columns named {repeat!r}. Rename or drop them."
                )
            self.rows, dtypes = len(X), X.dtypes.tolist()
            self._kinds = kinds = set(dtypes)
            others = {kind for kind in kinds if kind.kind not in checks.NUMERIC_KINDS}
            sparse = {kind for kind in kinds - others if hasattr(kind, "fill_value")}
            self._non_numeric = self._of_type(dtypes, others)
            self._sparse = self._of_type(dtypes, sparse)
        else:
            self.rows, self.columns = len(self._frame), self._frame.columns
            self._non_numeric, self._sparse = self._not_numeric(), set()

    @cached_property
    def _frame(self) -> Any:
        import narwhals as nw

        frame = nw.from_native(self._native, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            raise InputError(
                f"X is a {type(self._native).__name__}, not a data frame in memory. Call "
                ".collect() on a lazy frame, or .compute() on a Dask one."
            )
        return frame

    def _of_type(self, dtypes: list[Any], wanted: set[Any]) -> set[str]:
        return set(compress(self.columns, map(wanted.__contains__, dtypes))) if wanted else set()

    def _not_numeric(self) -> set[str]:
        from narwhals import selectors

        return set(self._frame.select(~(selectors.numeric() | selectors.boolean())).columns)

    @cached_property
    def numbered(self) -> dict[int, str]:
        """The name of each column that pandas labels with a whole number, by that number."""
        names = zip(self._labels, self.columns, strict=False)
        return {label: name for label, name in names if is_whole_number(label)}

    @property
    def index(self) -> Any:
        """The rows' labels, which are their positions unless pandas has others."""
        return self._native.index if self._pandas else range(self.rows)

    def is_numeric(self, name: str) -> bool:
        """Tell whether a column has a numeric or boolean type."""
        return name not in self._non_numeric

    def name_of(self, label: Any) -> str | None:
        """Return the name that text or a column's whole-number label stands for; else None."""
        if isinstance(label, str):
            return label
        return self.numbered.get(label) if is_whole_number(label) else None

    def without(self, name: str) -> Any:
        """Return the frame, in its own library, less one column. The others keep their labels."""
        if self._labels:
            labelled = self._native.set_axis(self._labels, axis=1)
            return labelled.iloc[:, [column != name for column in self.columns]]
        return self._frame.drop(name).to_native()

    def column(self, name: str, what: str) -> np.ndarray:
        """Return the values of the column that the argument `what` names."""
        return np.asarray(self.series(name, what))

    def series(self, name: str, what: str) -> Any:
        """Return that column as its own library's series."""
        if name not in self.columns:
            raise InputError(
                f"{what} names the column {name!r}, which X lacks. {suggest(name, self.columns)}"
            )
        return self._native[name] if self._pandas else self._frame.get_column(name).to_native()

    def find_levels(self, columns: Sequence[str], kept: Mask | None = None) -> Levels:
        """Return the levels that categorical `columns` have in the `kept` rows; refuse bad ones."""
        checks.require_cells((self.rows, len(columns)))
        levels, faults = {}, []
        for name in filter(self._non_numeric.__contains__, columns):
            try:
                if found := self._levels(name, kept):
                    levels[name] = found
            except ColumnError as fault:
                faults.append(f"column {name!r} {fault}")
        if faults:
            numeric = [name for name in columns if name not in self._non_numeric]
            faults += checks.nonfinite_faults(self._numbers(numeric), numeric)
            raise checks.column_error(faults)
        return levels

    def encode(
        self,
        columns: Sequence[str],
        levels: Levels,
        drop_first: bool,
        kept: Mask | None = None,
        unseen: Mapping[str, Floats] = {},
    ) -> Matrix:
        """Return `columns` as a finite matrix, with dummies in place of those in `levels`.

        If `levels` are those of the `kept` rows, a level that only other rows have gets no dummy.
        Otherwise a further level gets the dummies in `unseen`, with a warning, or else is refused.
        """
        numeric = columns = list(columns)
        if columns != self.columns:
            require_columns(columns, self.columns)
        checks.require_cells((self.rows, len(columns)))
        if special := self._non_numeric.union(levels):
            numeric = [name for name in columns if name not in special]
        numbers = self._numbers(numeric)
        faults = checks.nonfinite_faults(numbers, numeric)
        if len(numeric) == len(columns) and not faults:
            return numbers

        plain = ~np.fromiter(map(special.__contains__, columns), bool, len(columns))
        others = np.flatnonzero(~plain).tolist()
        widths = np.ones(len(columns), np.intp)  # The number of features from each column.
        for j in others:
            if columns[j] in levels:
                widths[j] = len(dummy_levels(levels[columns[j]], drop_first))
        starts = np.cumsum(widths) - widths
        entries = []  # The values, rows and columns of what `numbers` lacks.
        new: dict[str, list[Any]] = {}
        for j in others:
            name, start = columns[j], starts[j]
            try:
                if name not in levels:
                    rows = np.arange(self.rows)
                    entries.append((self._object_numbers(name), rows, np.full(self.rows, start)))
                    continue
                codes = self._codes(name, levels[name])
                dropped = len(levels[name]) - widths[j]  # 1 if the first level has no dummy.
                rows = np.flatnonzero(codes >= dropped)
                ones = np.broadcast_to(1.0, len(rows))
                entries.append((ones, rows, start + codes[rows] - dropped))
                if kept is None and len(rows := np.flatnonzero(codes < 0)):
                    column, allowed = self._read(name), name in unseen
                    new[name] = new_levels(column, rows, levels[name], allowed=allowed)
                    entries.append(repeated_dummies(unseen[name], rows, start))
            except ColumnError as fault:
                faults.append(f"column {name!r} {fault}")
        if faults:
            raise checks.column_error(faults)
        if new:
            warn_of_new_levels(new, unseen)
        return assembled(numbers, starts[plain], entries, int(widths.sum()))

    def _numbers(self, columns: list[str]) -> Matrix:
        """Convert columns of numeric types in one call, with NaN for nulls."""
        if not columns:
            return np.empty((self.rows, 0))
        if not self._pandas:
            frame = self._frame if columns == self.columns else self._frame[:, columns]
            return checks.as_matrix(frame.to_numpy())
        block = self._native
        if columns != self.columns:
            place = dict(zip(self.columns, range(len(self.columns)), strict=True))
            block = block.take(np.fromiter(map(place.__getitem__, columns), np.intp), axis=1)
        if self._sparse and not self._sparse.isdisjoint(columns):
            return sparse_numbers(block)
        kind, *others = self._kinds if len(self._kinds) == 1 else set(block.dtypes.tolist())
        if isinstance(kind, np.dtype) and not others:  # It keeps its type, and may be a view.
            return checks.as_matrix(block.to_numpy())
        return checks.as_matrix(block.to_numpy(dtype=np.float64, na_value=np.nan))

    def _read(self, name: str) -> Coded:
        """Return a column that should hold levels, or numbers as objects."""
        if name not in self._coded:
            series = self._native[name] if self._pandas else self._frame.get_column(name)
            self._coded[name] = Coded.of(series)
        return self._coded[name]

    def _object_numbers(self, name: str) -> Floats:
        """Convert a column that should hold numbers, though its type does not say so."""
        values, codes, _ = self._read(name)
        for code, value in enumerate(values):
            if not isinstance(value, checks.NUMBER_TYPES) or not np.isfinite(float(value)):
                raise ColumnError(
                    f"must hold finite numbers, but has {value!r} in row "
                    f"{np.argmax(codes == code)}. Convert or replace such values."
                )
        return np.array(values, dtype=np.float64)[codes]

    def _codes(self, name: str, levels: tuple[Any, ...]) -> Indices:
        """Return each row's position in `levels`, or -1."""
        values, codes, _ = self._read(name)
        code_of = {level: code for code, level in enumerate(levels)}
        places = np.array([code_of.get(v, -1) if isinstance(v, Hashable) else -1 for v in values])
        return places[codes]

    def _levels(self, name: str, kept: Mask | None) -> tuple[Any, ...]:
        """Return the levels that occur in a column, or none if it holds numbers as objects."""
        column = self._read(name)
        if not column.categorical and (order := infer_levels(column)) == ():
            return ()
        used = set(compress(column.values, np.bincount(column.codes, kept)))
        if column.categorical:
            order = tuple(declared_levels(self.series(name, "X")) or sorted(used))
        return tuple(level for level in order if level in used)
