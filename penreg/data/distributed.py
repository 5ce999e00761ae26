"""Dask arrays and frames too tall for memory, read in one pass as cross-products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import dask
import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.data.checks import as_labels, as_vector, by_rows, is_dask
from penreg.data.condense import CrossProducts, pool
from penreg.data.dataset import Dataset, require_aligned
from penreg.data.folds import split_rows
from penreg.data.frames import Levels, Table, is_frame, is_whole_number
from penreg.data.memory import require_memory, require_worker_memory
from penreg.data.partitions import Partitions, has_index, reduced
from penreg.data.responses import listed_columns, read_offsets, read_responses, response_names
from penreg.data.schema import Schema
from penreg.data.sheets import refuse_totals
from penreg.errors import InputError
from penreg.runtime.parallel import quiet_about_large_graphs

_ROWS_SAMPLED = 1000  # These show the columns' kinds, if the first block is empty.
ALIGN = (
    "Make {what} a column of X, or give them the same index in the same order. Note that "
    "dd.from_pandas sorts the rows by their index."
)

#: The cross-products of each fold's rows, by the fold's label.
ByFold = dict[Any, CrossProducts]
#: Reads a block's y, of one response or several.
read_numbers = partial(read_responses, kind="numbers")


def describe(X: Any, given: dict[str, Any], drop_first: bool) -> tuple[Any, Schema, dict[str, Any]]:
    """Return X, its features, and what is `given` with a column's name in place of y's label.

    `given` has y, weights, offset, folds and groups: Dask or in-memory vectors, or column names.
    Columns that y or the offset lists, for several responses, are taken out of X.
    """
    listed = {what: labels for what in ("y", "offset") if (labels := _listed(X, given[what], what))}
    if listed:
        given = given | {what: X[labels] for what, labels in listed.items()}
        X = X.drop(columns=list(set().union(*listed.values())))
    given = given | {"y": _response(X, given["y"])}
    if is_frame(X):
        return X, _read_schema(Partitions(X), given, drop_first), given
    if X.ndim not in (1, 2):
        raise InputError(f"X must be a table of rows by columns, not of shape {X.shape}.")
    return X, Schema(X.shape[1] if X.ndim == 2 else 1), given


def read_distributed(
    X: Any, schema: Schema, given: dict[str, Any], seed: int
) -> tuple[Dataset, list[CrossProducts]]:
    """Return a data set with no rows that describes X, and the cross-products of each fold."""
    blocks = Partitions(X)
    folds, groups = given.get("folds"), given.get("groups")
    vectors = {what: given[what] for what in ("y", "weights", "offset")} | {"folds": folds}
    blocks_have_folds = folds is None or isinstance(folds, str) or is_dask(folds)
    if groups is not None or not blocks_have_folds:
        # Labels that have an index go to the blocks too, only for it to be checked.
        labels = {"groups": groups, "folds": folds}
        vectors |= {what: values if has_index(values) else None for what, values in labels.items()}
        vectors["fold_labels"] = fold_labels = _fold_labels(blocks, given, seed)
        _require_room(np.bincount(fold_labels), schema.size)
    parts = {what: blocks.beside(values, what) for what, values in vectors.items()}
    pieces = [
        dask.delayed(_condense_block)(
            index,
            schema,
            task,
            last=index == len(blocks.tasks) - 1,
            **{what: part[index] for what, part in parts.items()},
        )
        for index, task in enumerate(blocks.tasks)
    ]
    with quiet_about_large_graphs():
        by_fold: ByFold = reduced(_merge, pieces).compute()
    if not by_fold:
        raise InputError("X has no rows of positive weight.")
    if folds is not None and len(by_fold) < 2:
        raise InputError("folds must give at least 2 folds with rows of positive weight.")
    nothing = np.empty(0)
    offset = None if given["offset"] is None else nothing
    no_rows, responses = np.empty((0, schema.size)), response_names(given["y"])
    like = Dataset(no_rows, nothing, nothing, offset, schema, responses=responses)
    products = [by_fold[label] for label in sorted(by_fold)]
    if schema.levels:
        condensed = pool(products).as_rows(like, intercept=False)
        like = replace(like, schema=schema.with_shares(condensed.X, condensed.weights))
    return like, products


def predict_lazily(
    predict: Callable[..., Any], X: Any, offset: Any, points: tuple[int, ...]
) -> Any:
    """Return a Dask array that applies `predict` to each block of X when it is computed."""
    import dask.array as da

    blocks = Partitions(X)
    if labels := _listed(X, offset, "offset"):
        offset = X[labels]
    if isinstance(offset, str):
        offsets = [offset] * len(blocks.tasks)
    else:
        offsets = blocks.beside(offset, "offset")
    sizes = [np.nan] * len(offsets) if is_frame(X) else blocks.sizes
    parts = enumerate(zip(blocks.tasks, offsets, sizes, strict=True))
    apply = dask.delayed(_predict_block)
    return da.concatenate(
        [
            da.from_delayed(apply(index, predict, x, o, points), (size, *points), meta=np.empty(0))
            for index, (x, o, size) in parts
        ]
    )


def _listed(X: Any, values: Any, what: str) -> list[Any]:
    """Return the labels of the columns of X that an argument lists; none if it is data itself."""
    if not (is_frame(X) and isinstance(values, list | tuple) and len(values) < len(X.columns)):
        return []
    names = listed_columns(Table(X._meta), values, what)
    return [Partitions(X).column(name, what).name for name in names]


def _fold_labels(blocks: Partitions, given: dict[str, Any], seed: int) -> np.ndarray:
    """Return each row's fold, exactly as it would be in memory."""
    weights, groups, folds = (
        blocks.whole(given[what], what) for what in ("weights", "groups", "folds")
    )
    rows = sum(blocks.sizes)
    weights = np.broadcast_to(1.0, rows) if weights is None else as_vector(weights, "weights", rows)
    y = blocks.whole(given["y"], "y") if hasattr(folds, "split") else None
    splits = split_rows(folds, weights, y=y, groups=groups, seed=seed)
    if not splits.is_partition or sum(map(len, splits.test)) < np.count_nonzero(weights):
        raise InputError(
            "With Dask data, folds must put each row in exactly one test set. Give a count or "
            "a label for each row, or call .compute() on X."
        )
    labels = np.zeros(rows, dtype=np.min_scalar_type(len(splits.test)))
    for fold, test in enumerate(splits.test):
        labels[test] = fold
    return labels


def _require_room(fold_sizes: np.ndarray, columns: int) -> None:
    """Refuse folds whose cross-products can't all be held, by one worker and then by the caller."""
    size = 8 * columns * int(np.minimum(fold_sizes, columns).sum())
    job = f"Holding the cross-products of {columns:,} columns in {len(fold_sizes):,} folds"
    require_memory(size, job, "Give fewer folds.")
    require_worker_memory(size, job, "Give fewer folds.")


def _read_schema(blocks: Partitions, given: dict[str, Any], drop_first: bool) -> Schema:
    """Describe the features, with the levels of all the blocks."""
    X = blocks.X
    names = [value for value in given.values() if isinstance(value, str)]
    # The first block shows which columns are categorical or unusable, but not every level.
    first = X.partitions[0].compute()
    first = first if len(first) else X.head(_ROWS_SAMPLED, npartitions=-1)
    schema = Schema.of_table(Table(first), names, drop_first)
    if not schema.levels:
        return schema
    distinct = dask.compute(*(blocks.column(name, "X").drop_duplicates() for name in schema.levels))
    # Each value is given twice, since text whose rows all differ is refused as names.
    levels: Levels = {
        name: Table(values.repeat(2).to_frame(name)).find_levels([name])[name]
        for name, values in zip(schema.levels, distinct, strict=True)
    }
    if given["weights"] is not None:
        levels = _with_weight(levels, blocks, given["weights"])
    return Schema.of_levels(schema.columns or (), levels, drop_first, schema.numbered)


def _with_weight(levels: Levels, blocks: Partitions, weights: Any) -> Levels:
    """Leave out the levels that only rows of weight 0 have, as in memory."""
    parts = enumerate(zip(blocks.tasks, blocks.beside(weights, "weights"), strict=True))
    find = dask.delayed(_weighted_levels)
    with quiet_about_large_graphs():
        found = dask.compute(*(find(index, list(levels), *part) for index, part in parts))
    used = set().union(*found)
    return {name: tuple(v for v in values if (name, v) in used) for name, values in levels.items()}


def _response(X: Any, y: Any) -> Any:
    """Return y, with a column's name in place of its label. A number is never y's value."""
    if not (y is None or isinstance(y, Real)):
        return y
    if is_frame(X) and is_whole_number(y) and y in X.columns:
        return str(X.columns[X.columns.get_loc(y)])
    raise InputError(f"y must have one value per row, or name a column of X; got {y!r}.")


@contextmanager
def in_block(index: int) -> Iterator[None]:
    """Say which block an error's row number belongs to."""
    try:
        yield
    except InputError as error:
        raise InputError(
            f"In block {index} of the Dask data, counting rows from its start: {error}"
        ) from None


def _weighted_levels(index: int, names: list[str], X: Any, weights: Any) -> set[tuple[str, Any]]:
    """Return each column and level that a block has in a row of positive weight."""
    with in_block(index):
        table = Table(X[_block_weights(X, weights) > 0])
    return {(name, level) for name in names for level in table.series(name, "X").unique()}


def _predict_block(
    index: int, predict: Callable[..., Any], X: Any, offset: Any, points: tuple[int, ...]
) -> Floats:
    if X.shape[0] == 0:  # A filter may leave a partition empty.
        return np.empty((0, *points))
    with in_block(index):
        require_aligned({"X": X, "offset": offset}, ALIGN)
        return predict(X, offset=offset)


def _condense_block(index: int, schema: Schema, X: Any, *, last: bool, **vectors: Any) -> ByFold:
    """Check one block, and return the cross-products of its rows in each fold."""
    if X.shape[0] == 0:
        return {}
    with in_block(index):
        require_aligned({"X": X, **vectors}, ALIGN)
        folds = vectors.get("fold_labels", vectors["folds"])
        data, labels = _read_block(
            schema, X, vectors["y"], vectors["weights"], vectors["offset"], folds
        )
        if last and is_frame(X) and data.weights[-1] > 0:
            refuse_totals(Table(X), data.X, schema.numeric, data.y)
    y = data.y_less_offset
    matrix, kept = by_rows(data.X), data.weights > 0
    rows = {
        label: np.flatnonzero(kept & (labels == label))
        for label in np.unique(labels[kept]).tolist()
    }
    return {label: CrossProducts.of(matrix, y, data.weights, some) for label, some in rows.items()}


def _read_block(
    schema: Schema, X: Any, y: Any, weights: Any, offset: Any, folds: Any
) -> tuple[Dataset, np.ndarray]:
    weights = _block_weights(X, weights)
    y, _, responses = block_vector(X, y, "y", read_numbers)
    read = partial(read_offsets, responses=responses) if responses else as_vector
    offset = None if offset is None else block_vector(X, offset, "offset", read)
    data = Dataset(encode_block(schema, X, weights > 0), y, weights, offset, schema)
    return data, block_vector(X, 0 if folds is None else folds, "folds", as_labels)


def encode_block(schema: Schema, X: Any, kept: Mask) -> Matrix:
    """Return a block's features. Rows that are not `kept` may have levels that were left out."""
    if schema.levels and not kept.all():
        return Table(X).encode(schema.columns or (), schema.levels, schema.drop_first, kept)
    return schema.encode(X)


def block_vector(X: Any, values: Any, what: str, read: Callable[..., Any] = as_vector) -> Any:
    """Check the vector that goes with a block: an array, a series, a number or a column's name."""
    rows = X.shape[0]
    if isinstance(values, str):
        values = Table(X).column(values, what)
    return read(np.full(rows, values) if np.isscalar(values) else values, what, rows)


def _block_weights(X: Any, weights: Any) -> Floats:
    weights = block_vector(X, 1.0 if weights is None else weights, "weights")
    if (weights < 0).any():
        raise InputError(f"weights must not be negative, but row {weights.argmin()} is.")
    return weights


def _merge(*blocks: ByFold) -> ByFold:
    labels = dict.fromkeys(label for block in blocks for label in block)
    return {label: pool([block[label] for block in blocks if label in block]) for label in labels}
