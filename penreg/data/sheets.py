"""Refuse what a saved sheet brings along that is not data: row numbers, and a row of totals."""

import re
from itertools import filterfalse

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.data.checks import as_vector, is_sparse
from penreg.data.frames import Table
from penreg.errors import InputError

# What pandas, Polars, Arrow and R's readr call a column that has no header.
_NO_HEADER = re.compile(r"|Unnamed: [\d.]+|__UNNAMED__\d+|__index_level_\d+__|\.\.\.\d+")
_TOTAL_LABEL = re.compile(r"\W*((grand |sub-?)?totals?|sum|all)\W*", re.IGNORECASE)
# Cells are often saved rounded, while their total was taken before rounding.
_ROUNDING = 1e-3
# A total shows in most columns, so a few will tell, however wide the frame is.
_COLUMNS_SUMMED = 12
# A total exceeds the rows above it, so a sample of them clears nearly all tall data.
_ROWS_SAMPLED = 1000
# With fewer rows, the last may well be the sum of the others by chance.
_FEWEST_ROWS = 5


def refuse_row_numbers(table: Table, features: tuple[str, ...]) -> None:
    """Refuse a feature with no header whose whole numbers come first or all differ."""
    for name in filter(table.is_numeric, filter(_NO_HEADER.fullmatch, features)):
        values = as_vector(table.column(name, "X"), f"In X, column {name!r}")
        leading, distinct = name == table.columns[0], len(np.unique(values)) == len(values)
        if (leading or distinct) and (values == np.round(values)).all():
            raise InputError(
                f"In X, column {name!r} has no name of its own and looks like row numbers, as in "
                "a file saved with its index. Drop it, or rename it if it is a feature."
            )


def refuse_totals(table: Table, X: Matrix, numeric: Indices, y: Floats) -> None:
    """Refuse a last row that holds the sums of the rows above, or has the label of a total.

    `X` is the table as a matrix, and `numeric` lists those of its columns that are not dummies.
    """
    if table.rows < _FEWEST_ROWS:
        return
    some = numeric[:: 1 + len(numeric) // _COLUMNS_SUMMED]
    if is_sparse(X):
        X, some = X[:, some].toarray(), np.arange(len(some))

    def every(step: int) -> Floats:
        """Return those columns and y, at every `step`-th row from the last upwards."""
        return np.column_stack([X[::-step, some], y[::-step]])

    sample = np.abs(every(1 + table.rows // _ROWS_SAMPLED))
    if not (sample[0] > sample[1:].max(axis=0)).any():
        return
    columns = every(1)
    last, above = columns[0], columns[1:]
    with np.errstate(over="ignore", invalid="ignore"):
        summed = (last != 0) & (np.abs(above.sum(axis=0) - last) <= _ROUNDING * np.abs(last))
    largest = np.abs(above).max(axis=0)
    # Small counts and doubling doses can end in their own sum, but not in one far above them all.
    mostly_sums = summed.sum() >= max(2, np.count_nonzero(last) / 2)
    far_above = np.abs(last) / 2 > largest
    by_values = mostly_sums and (summed & far_above).any()
    if by_values or ((np.abs(last) > largest).any() and _is_labelled_total(table)):
        raise InputError(
            f"The last row of X (row {table.rows - 1}) looks like the totals of the rows above "
            "it. Drop it, as with X[:-1], or move it up if it is an observation."
        )


def _is_labelled_total(table: Table) -> bool:
    """Tell whether the index or a text column has a word such as Total in the last row alone."""
    texts = filterfalse(table.is_numeric, table.columns)
    for labels in (table.index, *(table.series(name, "X") for name in texts)):
        last = np.asarray(labels[-1:])[0]
        if isinstance(last, str) and _TOTAL_LABEL.fullmatch(last):
            return np.asarray(labels).tolist().count(last) == 1
    return False
