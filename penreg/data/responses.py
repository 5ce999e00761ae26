"""A y of several columns, or of several classes, and its offset."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_vector, listed
from penreg.data.frames import Table, first_repeat, frame_columns, is_frame, is_whole_number
from penreg.data.response import AS_PROPORTIONS, Response, read_classes, read_response
from penreg.errors import InputError

_FEW_CLASSES = 20  # So many labels are taken as classes, however rare each is.


class NamedColumns(dict[Any, Any]):
    """Columns by name, such as those of X that an argument lists."""


class Indicators(NamedColumns):
    """A column of 0 and 1 for each class, so that each is fitted against the rest."""


class Responses(NamedTuple):
    """y as numbers; any `classes` that they stand for; and the `names` of several columns."""

    values: Floats
    classes: Any
    names: tuple[Any, ...] = ()


def read_responses(values: Any, name: str, rows: int, kind: Response) -> Responses:
    """Return y with a column for each response or class, or as a vector if it has one."""
    if kind == "classes":
        if len(columns := _columns(values, name, rows)) > 1:
            raise InputError(
                f"{name} has {len(columns)} columns, but Multinomial takes one, of labels. For "
                "counts, give a row for each class, with its count as the weight."
            )
        values = next(iter(columns.values()), values)
        classes, codes = read_classes(values, name, rows)
        _require_classes(classes, name, rows)
        indicators = np.equal.outer(codes, np.arange(len(classes))).astype(float)
        return Responses(indicators, classes, tuple(classes.tolist()))
    columns = NamedColumns() if kind == "survival" else _columns(values, name, rows)
    if len(columns) < 2:
        return Responses(*read_response(next(iter(columns.values()), values), name, rows, kind))
    read = [read_response(c, f"{name}'s column {own!r}", rows, kind) for own, c in columns.items()]
    if not all(np.array_equal(classes, read[0][1]) for _, classes in read):
        raise InputError(f"Every column of {name} must have the same two labels.{AS_PROPORTIONS}")
    return Responses(np.column_stack([y for y, _ in read]), read[0][1], tuple(columns))


def response_names(y: Any) -> tuple[Any, ...]:
    """Return the names of y's columns if it has several, without computing a Dask y."""
    like = getattr(y, "_meta", y) if is_frame(y) else np.empty((2, *np.shape(y)[1:]))
    names = tuple(_columns(like, "y"))
    return names if len(names) > 1 else ()


def read_offsets(values: Any, name: str, rows: int, responses: tuple[Any, ...]) -> Floats:
    """Return rows x responses of offsets, from a column for each response or from one for all."""
    count = len(responses)
    by_position = list(_columns(values, name, rows).values()) or [values]
    columns = by_name(values, name, responses) or by_position
    if len(columns) not in (1, count):
        raise InputError(f"{name} has {len(columns)} columns, but needs one, or {count} as y has.")
    offsets = np.column_stack([as_vector(column, name, rows) for column in columns])
    return offsets * np.ones(count)  # A single column serves every response.


def by_name(values: Any, name: str, responses: tuple[Any, ...]) -> list[Any]:
    """Return the column that bears each response's name; none if no column does."""
    if not (responses and (is_frame(values) or isinstance(values, NamedColumns))):
        return []
    columns = _columns(values, name)
    labels = [next((s for s in _spellings(each) if s in columns), None) for each in responses]
    missing = [each for each, label in zip(responses, labels, strict=True) if label is None]
    if 0 < len(missing) < len(responses):
        raise InputError(
            f"{name} has columns named for some responses or classes, but none for "
            f"{listed(missing)}. Name one for each, or give an array to match them by position."
        )
    return [] if missing else [columns[label] for label in labels]


def _spellings(label: Any) -> list[str]:
    """Return the names that a label's column may have: class 1.0 is also class 1."""
    numbers = (int(label), float(label)) if is_whole_number(label) else ()
    return [str(each) for each in (label, *numbers)]


def listed_columns(table: Table, values: Any, what: str) -> NamedColumns:
    """Return the columns of X that an argument lists by name; none if it is data itself."""
    if not isinstance(values, list | tuple):
        return NamedColumns()
    if len(values) == table.rows and not _are_distinct_names(values, table):
        return NamedColumns()
    names = [table.name_of(label) for label in values]
    if None in names or not set(names) & set(table.columns):
        return NamedColumns()
    if (repeat := first_repeat(names)) is not None:
        raise InputError(f"{what} has column {repeat!r} twice. List it once.")
    return NamedColumns({name: table.series(str(name), what) for name in names})


def _are_distinct_names(values: Sequence[Any], table: Table) -> bool:
    """Tell whether values are text that names columns, each once, as a row's value hardly would."""
    named = all(isinstance(value, str) and value in table.columns for value in values)
    return named and first_repeat(values) is None


def _require_classes(classes: np.ndarray, name: str, rows: int) -> None:
    if len(classes) == 1:
        raise InputError(f"{name} must have two classes or more, but has one class only.")
    measured = classes.dtype.kind == "f" and (classes != np.round(classes)).any()
    mostly_distinct = len(classes) > rows / 2
    if len(classes) > _FEW_CLASSES and (measured or mostly_distinct):
        raise InputError(
            f"{name} has {len(classes)} different values in {rows} rows, so it holds measurements "
            "or names, and not classes. Use a loss such as Squared(), or group the values."
        )


def _columns(values: Any, name: str, rows: int | None = None) -> NamedColumns:
    """Return the columns of a table; none for anything else.

    An array of one row is a table only if X has one row too. Otherwise it is a transposed vector.
    """
    if isinstance(values, NamedColumns):
        return values
    if is_frame(values):
        return NamedColumns(zip(Table(values, name).columns, frame_columns(values), strict=True))
    with suppress(ValueError):  # Ragged lists are refused as one response.
        table = np.asanyarray(values)
        if table.ndim == 2 and (len(table) > 1 or rows == 1):
            return NamedColumns({f"y{k}": column for k, column in enumerate(table.T)})
    return NamedColumns()
