"""Survival times as a response.

They are held as the columns TIME and EVENT. Start times or strata add both START and STRATUM.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_labels, as_vector, in_memory
from penreg.data.folds import label_codes
from penreg.data.frames import Table, frame_columns, is_frame, is_pandas
from penreg.errors import InputError

TIME, EVENT, START, STRATUM = range(4)

# Times closer than this share of a typical time are tied, as in R's coxph.
_TIED_WITHIN = np.sqrt(np.finfo(float).eps)
_BEFORE_ALL = -1.0  # The start of a row that has none, since no time is negative.


@dataclass(frozen=True, eq=False, repr=False)
class Survival:
    """Survival times, some of which may be censored, to give as y under the `Cox` loss.

    Each part is an array, or the name of a column of X, which is then not a feature. If it is made
    of arrays, it can be indexed by rows, as in ``y[train]``.

    Parameters
    ----------
    time
        When the row's follow-up ends.
    event
        1 if it ends in an event, and 0 if it is censored.
    start
        When it begins, or one number for all rows. The row is at risk in (start, time], and by
        default from the outset.
    strata
        Labels of any type, or a list or frame of columns, whose combinations are the strata. Each
        stratum has a baseline hazard of its own.

    Examples
    --------
    >>> import penreg as pr
    >>> y = pr.Survival(time=[1, 2, 3, 5, 6, 8], event=[1, 1, 1, 1, 1, 0])
    >>> pr.Model(pr.Cox()).fit([[1], [1], [0], [1], [0], [0]], y).coef.round(1)
    array([1.7])
    """

    time: Any
    event: Any
    start: Any = None
    strata: Any = None

    @property
    def parts(self) -> dict[str, Any]:
        """The parts that were given, by name."""
        optional = {"start": self.start, "strata": self.strata}
        given = {what: part for what, part in optional.items() if part is not None}
        return {"time": self.time, "event": self.event, **given}

    @property
    def vectors(self) -> dict[str, Any]:
        """The parts that were given, with each column of the strata apart."""
        return self.parts | label_columns(self.strata, "strata")

    @property
    def shape(self) -> tuple[int]:
        """The number of rows, by which scikit-learn knows that it can split them."""
        return (len(self._arrays()["time"]),)

    def __array__(self, *args: Any, **kwargs: Any) -> Floats:
        return read_survival(self, "y", *self.shape)

    def __getitem__(self, rows: Any) -> Survival:
        rows = rows[0] if isinstance(rows, tuple) else rows  # scikit-learn asks for [rows, ...].
        parts = self._arrays()
        taken = {what: _take(parts[what], rows) for what in parts if what != "strata"}
        if self.strata is not None:
            strata = label_columns(self.strata, "strata").values()
            columns = [_take(column, rows) for column in strata]
            taken["strata"] = columns if len(columns) > 1 else columns[0]
        return replace(self, **taken)

    def __repr__(self) -> str:
        shown = (
            f"{what}={part!r}" if isinstance(part, str) else f"{what}=..."
            for what, part in self.parts.items()
        )
        return f"Survival({', '.join(shown)})"

    def _arrays(self) -> dict[str, Any]:
        for what, part in self.parts.items():
            if isinstance(part, str):
                raise InputError(
                    f"Survival's {what} names the column {part!r}, which is read only from a data "
                    "frame X that is fitted or scored whole. Give the values instead."
                )
        return self.parts


@dataclass(frozen=True, eq=False, repr=False)
class _FromFrame(Survival):
    """Values that were looked up in X, and the columns that gave the strata."""

    columns: tuple[str, ...] = ()


class Strata(NamedTuple):
    """The label of each stratum's code, and the columns of X that they came from, if any."""

    labels: tuple[Any, ...]
    columns: tuple[str, ...]


def _take(values: Any, rows: Any) -> Any:
    if isinstance(values, Real):
        return values
    return values.iloc[rows] if is_pandas(values) else np.asarray(values)[rows]


def looked_up(y: Survival, table: Table) -> tuple[Survival, list[str]]:
    """Return y with the values of the columns that it names, and those names."""
    names = {what: table.name_of(part) for what, part in y.parts.items() if what != "strata"}
    if isinstance(y.start, Real) and not isinstance(y.time, Real):
        del names["start"]  # A time, even if pandas has numbered the columns.
    named = {what: name for what, name in names.items() if name is not None}
    values: dict[str, Any] = {what: table.column(name, what) for what, name in named.items()}
    if columns := strata_columns(y.strata, table):
        values["strata"] = labels_in(table, columns, "strata")
    return _FromFrame(**y.parts | values, columns=columns), [*named.values(), *columns]


def strata_columns(strata: Any, table: Table) -> tuple[str, ...]:
    """Return the columns that `strata` names, or none if it holds the labels themselves."""
    items = strata if isinstance(strata, list | tuple) else [strata]
    names = tuple(name for item in items if (name := table.name_of(item)) is not None)
    are_labels = len(items) == table.rows and not set(names) <= set(table.columns)
    return () if are_labels or len(names) < len(items) else names


def labels_in(table: Table, columns: tuple[str, ...], what: str) -> np.ndarray:
    """Return each row's label in the columns that the argument `what` names."""
    named = {f"{what} (column {name!r})": table.column(name, what) for name in columns}
    return combined_labels(named, table.rows)


def label_columns(labels: Any, what: str) -> dict[str, Any]:
    """Split a table or list of columns of labels, and name each for messages.

    A list of tuples is a table, with a tuple for each row.
    """
    columns = [labels]
    if is_frame(labels):
        columns = frame_columns(labels)
    elif isinstance(labels, np.ndarray) and labels.ndim == 2:
        columns = list(labels.T)
    elif isinstance(labels, list | tuple):
        if all(isinstance(row, tuple) and len(row) == len(labels[0]) for row in labels):
            columns = [list(column) for column in zip(*labels, strict=True)]
        elif all(np.ndim(column) == 1 for column in labels):
            columns = list(labels)
    if len(columns) > 1:
        return {f"{what} (column {j})": column for j, column in enumerate(columns)}
    return {what: columns[0] if columns else labels}


def combined_labels(columns: dict[str, Any], rows: int) -> np.ndarray:
    """Return each row's label: its value in one column, or a tuple of its values in several."""
    labels = [as_labels(in_memory(column), name, rows) for name, column in columns.items()]
    if len(labels) == 1:
        return labels[0]
    return np.fromiter(zip(*(part.tolist() for part in labels), strict=True), object, rows)


def read_survival(values: Any, name: str, rows: int) -> Floats:
    """Return the times and events, and then any start times and the strata's codes."""
    y = values if isinstance(values, Survival) else Survival(*_two_columns(values, name, rows))
    parts = {what: in_memory(part) for what, part in y._arrays().items()}
    time, event = (as_vector(parts[what], f"{name}'s {what}", rows) for what in ("time", "event"))
    if (odd := (event != 0) & (event != 1)).any():
        raise InputError(
            f"{name}'s event must be 1 for an event and 0 for censoring, but row {odd.argmax()} "
            f"has {event[odd.argmax()]:g}. Put time first, then event, and recode a 1/2 status."
        )
    if time.min() < 0:
        raise InputError(f"{name}'s time is negative in row {time.argmin()}: {time.min():g}.")
    if y.start is None and y.strata is None:
        return np.column_stack([_tied(time), event])
    if y.start is None:
        start, time = np.full(rows, _BEFORE_ALL), _tied(time)
    else:
        starts = np.full(rows, y.start) if isinstance(y.start, Real) else parts["start"]
        start, time = _intervals(as_vector(starts, f"{name}'s start", rows), time, name)
    codes = np.zeros(rows) if y.strata is None else label_codes(_labels(y, rows))
    return np.column_stack([time, event, start, codes])


def read_strata(y: Any, numbers: Floats) -> Strata | None:
    """Return the strata of a y that has been read as `numbers`, if it has any."""
    if not isinstance(y, Survival) or y.strata is None:
        return None
    firsts = np.unique(numbers[:, STRATUM], return_index=True)[1]
    labels = tuple(_labels(y, len(numbers))[firsts].tolist())
    return Strata(labels, y.columns if isinstance(y, _FromFrame) else ())


def _labels(y: Survival, rows: int) -> np.ndarray:
    return combined_labels(label_columns(in_memory(y.strata), "strata"), rows)


def _two_columns(values: Any, name: str, rows: int) -> list[Any]:
    if is_frame(values):
        columns = frame_columns(values)
    elif isinstance(values, tuple) and all(np.shape(part) == (rows,) for part in values):
        columns = list(values)
    elif fields := getattr(getattr(values, "dtype", None), "names", None):
        # A record array, as in scikit-survival, whose boolean field is the event.
        columns = sorted((values[field] for field in fields), key=lambda c: c.dtype.kind == "b")
    else:
        columns = list(np.transpose(values)) if np.ndim(values) == 2 else [values]
    if len(columns) != 2:
        raise InputError(
            f"{name} must have two columns, time and event, but has {len(columns)}. For start "
            "times or strata, give Survival(time, event, start=..., strata=...)."
        )
    return columns


def _intervals(start: Floats, time: Floats, name: str) -> list[Floats]:
    """Tie the starts and times together, so that round-off puts no row at risk at its start."""
    tied = np.split(_tied(np.append(start, time)), 2)
    if (empty := tied[0] >= tied[1]).any():
        row = empty.argmax()
        raise InputError(
            f"{name}'s start must be before its time by more than round-off, but row {row} is at "
            f"risk in ({start[row]:g}, {time[row]:g}], which is never. Drop or correct such rows: "
            f"there are {empty.sum():,}."
        )
    return tied


def tie_distance(distinct: Floats) -> float:
    """Return the distance within which times are tied, given the distinct ones.

    The typical time is their median. With their mean, which coxph takes, a few very long times
    would tie short ones that truly differ.
    """
    return float(_TIED_WITHIN * np.median(np.abs(distinct)))


def _tied(time: Floats) -> Floats:
    """Give each run of times that differ only by round-off the earliest one's value."""
    distinct, codes = np.unique(time, return_inverse=True)
    starts_run = np.diff(distinct, prepend=-np.inf) > tie_distance(distinct)
    run_of = np.cumsum(starts_run) - 1
    return distinct[starts_run][run_of[codes]]


def stratum_codes(y: Floats) -> Indices:
    """Return the code of each row's stratum, which is 0 where there are no strata."""
    return y[:, STRATUM].astype(np.intp) if y.shape[1] > STRATUM else np.zeros(len(y), np.intp)


def on_one_clock(y: Floats) -> tuple[Indices, Indices, Indices]:
    """Return, for each row, when its stratum begins, its start and its time, as ranks.

    Each stratum's ranks come after the last one's, so rows of different strata are never at risk
    together, and one sweep through time serves them all.
    """
    if y.shape[1] <= START:
        outset = np.zeros(len(y), np.intp)
        return outset, outset, np.unique(y[:, TIME], return_inverse=True)[1] + 1
    ranks = np.unique(y[:, [START, TIME]].T.ravel(), return_inverse=True)[1].reshape(2, -1)
    outset = stratum_codes(y) * ranks.size
    return outset, outset + ranks[0], outset + ranks[1]
