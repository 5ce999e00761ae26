"""`Dataset`, and the checks that turn a fit's arguments into one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.data.checks import as_labels, as_matrix, as_vector, in_memory, is_dask, require_cells
from penreg.data.class_weights import ClassWeights
from penreg.data.frames import Table, design_names, is_frame, is_pandas, is_series
from penreg.data.response import Response
from penreg.data.responses import Indicators, listed_columns, read_offsets, read_responses
from penreg.data.schema import Schema
from penreg.data.sheets import refuse_totals
from penreg.data.survival import Strata, Survival, looked_up, read_strata
from penreg.errors import InputError

OFFSET_NEEDED = "The model was fitted with an offset, so give predict one too (offset=0 for none)."
_ALIGN = (
    "Align them with {what}.loc[{first}.index], or pass {what}.to_numpy() to pair rows by position."
)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Checked data in the user's units. Only an `X` given as an array may still hold NaN.

    The user's columns are ``X + shift``; only condensed data have a shift. A dense `X` may be of
    any real type, such as int8, so compute with its `Design`.
    """

    X: Matrix
    y: Floats
    weights: Floats
    offset: Floats | None
    schema: Schema
    shift: Floats | float = 0.0
    finite: bool = False  # Whether X is known to hold no NaN.
    classes: Any = None  # The labels that a y of 0 and 1 stands for, or its columns do.
    condensed: int = 0  # The number of rows that these stand in for, if they do.
    index: Any = None  # The rows' labels, if X was a pandas frame.
    strata: Strata | None = None  # Those of survival times.
    responses: tuple[Any, ...] = ()  # If y and the offset have a column for each of these.
    one_hot: bool = False  # Whether those are classes, and y marks the one of each row.
    class_weights: ClassWeights | None = None  # Those that `weights` include.
    lazy: bool = False  # Whether X is `Tiles`, which stay with Dask.

    @property
    def count(self) -> int:
        """The number of rows of positive weight, or of those that they stand in for."""
        return self.condensed or int(np.count_nonzero(self.weights))

    @property
    def y_less_offset(self) -> Floats:
        """What least squares has to explain."""
        return self.y if self.offset is None else self.y - self.offset

    def each_response(self) -> Iterator["Dataset"]:
        """Yield the data of each of several responses by itself."""
        for k in range(len(self.responses)):
            offset = None if self.offset is None else self.offset[:, k].copy()
            yield replace(self, y=self.y[:, k].copy(), offset=offset, responses=(), one_hot=False)

    def keeping(self, rows: Indices) -> "Dataset":
        """Return the same X with weight on some rows only, once X as a whole has been checked.

        A row counts as often as it is listed, as in a resampled training set.
        """
        weights = self.weights * np.bincount(rows, minlength=len(self.weights))
        if self.class_weights and self.class_weights.factors is None:
            weights = self.class_weights.applied(weights)
        return replace(self, weights=weights, finite=True)

    def without_class_weights(self) -> "Dataset":
        """Return the data with the rows' own weights alone."""
        if self.class_weights is None:
            return self
        weights = self.class_weights.own * (self.weights > 0)
        return replace(self, weights=weights, class_weights=None)


def read_dataset(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    labels: Mapping[str, Any] = {},
    drop_first: bool = False,
    response: Response = "numbers",
    caller: str | None = "this function",
    repeats: tuple[float, ...] = (),
) -> tuple[Dataset, dict[str, np.ndarray]]:
    """Check and convert the data of one fit.

    With a frame, `y`, `weights`, `offset` and the values of `labels` may name columns, which are
    then not features. `caller` names a function that takes one response; with None, y may have
    several. With `repeats`, its one column is repeated as a response of each of those names.

    Returns
    -------
    The dataset, and each entry of `labels` that is not None as an array with one label per row.
    """
    if is_dask(X):
        raise InputError("X is a Dask collection, but this needs it in memory. Call X.compute().")
    if isinstance(y, Survival) and response != "survival":
        raise InputError("y holds survival times, which this model does not take. Use Cox().")
    class_weights = weights if isinstance(weights, ClassWeights) else None
    weights = class_weights.own if class_weights else weights
    given = {"y": y, "weights": weights, "offset": offset, **labels}
    given = {what: in_memory(values) for what, values in given.items()}
    table = Table(X) if _has_names(X) else None
    if table is not None:
        named, columns, taken = _named_columns(table, given, response)
        rows = table.rows
        require_cells((rows, len(table.columns)))
    else:
        named, columns = {}, {}
        matrix = as_matrix(X)
        rows, schema = matrix.shape[0], Schema(matrix.shape[1], design_names(X))

    def argument(what: str) -> tuple[Any, str, int]:
        """Return an argument's values, what errors should call it, and its due length."""
        label = f"{what} (column {named[what]!r})" if what in named else what
        return columns.get(what, given[what]), label, rows

    weights = np.ones(rows) if weights is None else _as_weights(*argument("weights"))
    if class_weights:
        class_weights = replace(class_weights, own=weights)
        weights = _as_weights(class_weights.applied(weights), "The weights by class", rows)
    if table is not None:
        kept = None if weights.all() else weights > 0  # A row of weight 0 brings no level.
        schema = Schema.of_table(table, taken, drop_first, kept)
        matrix = table.encode(schema.columns or (), schema.levels, drop_first, kept)
        schema = schema.with_shares(matrix, weights) if schema.levels else schema
    values, classes, responses = read_responses(*argument("y"), response)
    _require_one_response(responses, response, caller, repeats)
    if repeats:
        values, responses = np.repeat(values[:, None], len(repeats), axis=1), repeats
    if offset is not None:
        offset = _as_offset(*argument("offset"), responses)
        if response == "classes" and not np.ptp(offset, axis=1).any():
            raise InputError("An offset that all classes share has no effect. Give each a column.")
    if table is not None and weights[-1] > 0:
        refuse_totals(table, matrix, schema.numeric, values)
    dataset = Dataset(
        X=matrix,
        y=values,
        weights=weights,
        offset=offset,
        schema=schema,
        classes=np.array(responses) if isinstance(y, Indicators) else classes,
        index=X.index if is_pandas(X) else None,
        strata=read_strata(argument("y")[0], values),
        responses=responses,
        one_hot=response == "classes" or isinstance(y, Indicators),
        class_weights=class_weights,
    )
    row_labels = {what: as_labels(*argument(what)) for what in labels if given[what] is not None}
    require_aligned({"X": X, **given, **(y.vectors if isinstance(y, Survival) else {})})
    return dataset, row_labels


def read_schema(X: Any, *, exclude: Iterable[Any] = (), drop_first: bool = False) -> Schema:
    """Describe the features that `X` would give, leaving out the columns named in `exclude`."""
    names: list[Any] = [exclude] if isinstance(exclude, str) else list(exclude)
    if not _has_names(X):
        if names:
            raise InputError(f"Only a data frame's columns can be named, but got {names[0]!r}.")
        return Schema(as_matrix(X).shape[1], design_names(X))
    table = Table(X)
    names = [table.numbered.get(name, name) for name in names]
    for name in names:
        table.column(name, "exclude")  # Refuses a name that X lacks.
    return Schema.of_table(table, names, drop_first)


def read_offset(
    X: Any, offset: Any, rows: int, *, required: bool = False, responses: tuple[Any, ...] = ()
) -> Floats:
    """Return the offset of new data, given as an array, a number or the name of a column of `X`.

    None stands for zeros, unless one is `required` because the fit had one. With several
    `responses`, the result has a column for each.
    """
    if offset is None and required:
        raise InputError(OFFSET_NEEDED)
    offset = 0.0 if offset is None else in_memory(offset)
    given, name = offset, "offset"
    if is_frame(X) and isinstance(offset, str):
        given, name = Table(X).column(offset, "offset"), f"offset (column {offset!r})"
    elif is_frame(X) and responses:
        given = listed_columns(Table(X), offset, "offset") or offset
    checked = _as_offset(given, name, rows, responses)
    require_aligned({"X": X, "offset": offset})
    return checked


def _require_one_response(
    responses: tuple[Any, ...], kind: Response, caller: str | None, repeats: tuple[float, ...]
) -> None:
    """Refuse several responses where a `caller`, or a list of quantiles, takes one."""
    if responses and caller:
        what = "classes" if kind == "classes" else "columns"
        raise InputError(f"y has {len(responses)} {what}, but {caller} takes one response.")
    if responses and repeats:
        raise InputError(
            f"y has {len(responses)} columns, but a list of quantiles takes one. Fit one column "
            "at a time, or give one tau for them all."
        )


def _named_columns(
    table: Table, given: dict[str, Any], response: Response
) -> tuple[dict[str, str], dict[str, Any], list[str]]:
    """Return the arguments that name a column, the values named, and the columns so used up."""
    named = {what: value for what, value in given.items() if isinstance(value, str)}
    if (name := table.name_of(given["y"])) is not None:
        named["y"] = name
    columns: dict[str, Any] = {what: table.column(name, what) for what, name in named.items()}
    taken = list(named.values())
    if response in ("labels", "classes") and "y" in named:  # An array loses categories' order.
        columns["y"] = table.series(named["y"], "y")
    if response == "survival" and (names := response_columns(table, given["y"])):
        columns["y"] = tuple(table.column(name, "y") for name in names)
        taken += names
    if isinstance(given["y"], Survival):
        columns["y"], names = looked_up(given["y"], table)
        taken += names
    if response != "survival":  # Several responses, and their offsets.
        for what in ("y", "offset"):
            if listed := listed_columns(table, given[what], what):
                columns[what] = listed
                taken += listed
    return named, columns, taken


def response_columns(table: Table, y: Any) -> list[str]:
    """Return the columns of time and event, if `y` lists them."""
    if not isinstance(y, list | tuple):
        return []
    names = [name for label in y if (name := table.name_of(label)) is not None]
    return names if len(names) == len(y) else []


def _has_names(X: Any) -> bool:
    return type(X) is not np.ndarray and (is_frame(X) or is_series(X))


def _as_offset(values: Any, name: str, rows: int, responses: tuple[Any, ...]) -> Floats:
    values = np.full(rows, values) if isinstance(values, Real) else values
    if responses:
        return read_offsets(values, name, rows, responses)
    return as_vector(values, name, rows)


def _as_weights(values: Any, name: str, rows: int) -> Floats:
    weights = as_vector(values, name, rows)
    if weights.min() < 0:
        row = (weights < 0).argmax()
        raise InputError(f"{name} must not be negative, but row {row} has {weights[row]:g}.")
    if not weights.any():
        raise InputError(f"{name} are all zero. Give at least one row a positive weight.")
    return weights


def require_aligned(arguments: Mapping[str, Any], remedy: str = _ALIGN) -> None:
    """Refuse pandas objects whose indexes disagree, since rows are paired by position."""
    indexes = [(what, value.index) for what, value in arguments.items() if is_pandas(value)]
    for what, index in indexes[1:]:
        first, reference = indexes[0]
        if not index.equals(reference) and index.tolist() != reference.tolist():
            raise InputError(
                f"The indexes of {first} and {what} disagree, so their rows may not correspond. "
                + remedy.format(what=what, first=first)
            )
