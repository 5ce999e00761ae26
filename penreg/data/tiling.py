"""Read Dask data for many passes: y and the other vectors come into memory, and X does not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np

from penreg.arrays import Mask, Matrix
from penreg.data.checks import as_matrix, by_rows, is_dask, require_finite
from penreg.data.condense import MOST_COLUMNS, is_tall
from penreg.data.dataset import Dataset, read_dataset, require_aligned
from penreg.data.distributed import ALIGN, block_vector, encode_block, in_block, read_numbers
from penreg.data.frames import Table, is_frame, is_pandas
from penreg.data.memory import require_memory
from penreg.data.partitions import Partitions, array_blocks, has_index, spans
from penreg.data.response import Response
from penreg.data.schema import Schema
from penreg.data.sheets import refuse_totals
from penreg.data.tiles import Tiles
from penreg.errors import InputError
from penreg.runtime.parallel import quiet_about_large_graphs

_ROWS_HASHED = 64  # So many of a partition's rows show whether it has been shuffled.
_BYTES_PER_ROW = 80  # About ten vectors, such as y, the weights and the offset.


def read_tiled(
    X: Any, schema: Schema, given: dict[str, Any], response: Response
) -> tuple[Dataset, dict[str, np.ndarray]]:
    """Return data whose X is `Tiles`, and any labels of the rows that are `given`."""
    if is_frame(X):
        blocks = Partitions(X)
        heights, fingerprints, given = _frame_vectors(blocks, schema, given, response)
    else:
        X = X[:, None] if X.ndim == 1 else X
        X = X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X
        X = _in_whole_rows(X) if schema.size <= MOST_COLUMNS else _without_empty_strips(X)
        tasks, (heights, widths) = _array_tiles(X, schema.names), X.chunks
        _require_room(len(X))
        lazy = {what: values for what, values in given.items() if is_dask(values)}
        given = given | dask.compute(lazy)[0]  # Together, they share any pass over X.
    if not (rows := sum(heights)):
        raise InputError("X has no rows.")
    usual = {what: given.pop(what) for what in ("y", "weights", "offset")}
    stand_in = np.zeros((rows, 1))  # For X, so that the vectors are checked as in memory.
    data, labels = read_dataset(stand_in, **usual, labels=given, response=response, caller=None)
    if is_frame(X):
        kept = (data.weights[start:stop] > 0 for start, stop in spans(heights))
        parts = enumerate(zip(blocks.tasks, fingerprints, kept, strict=True))
        tasks = [[dask.delayed(partial(_frame_tile, i, schema))(*part)] for i, part in parts]
        widths = [schema.size]
    tall = schema.size <= MOST_COLUMNS and is_tall(data.count, schema.size)
    tiles = Tiles(tasks, heights, widths, tall=tall)
    if schema.levels:
        _, origin, offset, _ = tiles.moments(data.weights / data.weights.max())
        schema = schema.with_shares((origin + offset)[None], np.ones(1))
    return replace(data, X=tiles, schema=schema, finite=True, lazy=True), labels


def _require_room(rows: int) -> None:
    job = f"Holding y and the other vectors of {rows:,} rows"
    require_memory(_BYTES_PER_ROW * rows, job, "Fit a sample of the rows.")


def _in_whole_rows(X: Any) -> Any:
    """Join the blocks across, and make them lower if they would outgrow Dask's usual size."""
    if X.numblocks[1] == 1:
        return X
    usual = X.rechunk({0: "auto", 1: -1})
    return usual if usual.chunksize[0] < X.chunksize[0] else X.rechunk({1: -1})


def _without_empty_strips(X: Any) -> Any:
    """Drop the blocks of no columns, which a filter on the columns can leave."""
    return X.blocks[:, np.flatnonzero(X.chunks[1]).tolist()]


def _array_tiles(X: Any, names: Sequence[str]) -> list[list[Any]]:
    check = [dask.delayed(partial(_array_tile, names[a:b])) for a, b in spans(X.chunks[1])]
    blocks, width = array_blocks(X), len(check)
    return [
        [check[j](i, blocks[i * width + j]) for j in range(width)] for i in range(X.numblocks[0])
    ]


def _array_tile(names: Sequence[str], index: int, X: Any) -> Matrix:
    with in_block(index):
        matrix = as_matrix(X)
        require_finite(matrix, names)
    return by_rows(matrix)


def _frame_tile(index: int, schema: Schema, X: Any, fingerprint: bytes, kept: Mask) -> Matrix:
    if _fingerprint(X) != fingerprint:
        raise InputError(
            f"Partition {index} of X has other rows, or another order, each time that it is "
            "computed, as after a shuffle or a merge. Call X.persist(), or write X to disk, first."
        )
    with in_block(index):
        return by_rows(encode_block(schema, X, kept))


def _fingerprint(X: Any) -> bytes:
    """Return a fingerprint of a partition's rows and their order."""
    from pandas.util import hash_pandas_object

    some = X.iloc[:: max(len(X) // _ROWS_HASHED, 1)]
    return bytes(np.append(hash_pandas_object(some).to_numpy(), np.uint64(len(X))))


def _frame_vectors(
    blocks: Partitions, schema: Schema, given: dict[str, Any], response: Response
) -> tuple[Sequence[int], Sequence[bytes], dict[str, Any]]:
    """Return each partition's length and fingerprint, and the vectors in memory, from one pass."""
    import pandas as pd

    indexed = {what: v for what, v in given.items() if isinstance(v, str) or has_index(v)}
    parts = {what: blocks.beside(values, what) for what, values in indexed.items()}
    summable = "y" in indexed and response not in ("labels", "classes")
    tasks = [
        dask.delayed(_block_vectors)(
            index,
            task,
            schema if summable and index == len(blocks.tasks) - 1 else None,
            **{what: part[index] for what, part in parts.items()},
        )
        for index, task in enumerate(blocks.tasks)
    ]
    with quiet_about_large_graphs():
        heights, fingerprints, vectors = zip(*dask.compute(*tasks), strict=True)
    _require_room(sum(heights))
    if filled := [own for own, height in zip(vectors, heights, strict=True) if height]:
        given = given | {what: pd.concat([own[what] for own in filled]) for what in indexed}
    return heights, fingerprints, given


def _block_vectors(
    index: int, X: Any, last: Schema | None, **vectors: Any
) -> tuple[int, bytes, dict[str, Any]]:
    """Check and return a partition's vectors. The `last` one is checked for a row of totals."""
    if len(X) == 0:
        return 0, _fingerprint(X), {}
    with in_block(index):
        require_aligned({"X": X, **vectors}, ALIGN)
        table = Table(X)
        vectors = {w: v if is_pandas(v) else table.series(v, w) for w, v in vectors.items()}
        kept = block_vector(X, vectors.get("weights", 1.0), "weights") > 0
        if last and kept[-1]:
            y = block_vector(X, vectors["y"], "y", read_numbers).values
            refuse_totals(table, encode_block(last, X, kept), last.numeric, y)
    return len(X), _fingerprint(X), {what: values.copy() for what, values in vectors.items()}
