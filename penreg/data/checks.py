"""Turn what users pass into float64 numbers, vectors and matrices, or say why it can't be."""

import math
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from penreg.arrays import Floats, Matrix
from penreg.data.layout import is_readable
from penreg.data.memory import require_memory
from penreg.errors import InputError

NUMERIC_KINDS = "biuf"
NUMBER_TYPES = (Real, Decimal, np.bool_)
FILL_OR_DROP = "Fill in such values or drop their rows; penreg never drops rows itself."
_REFUSED_KINDS = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}
_LONGEST_SHOWN = 60  # Characters. A longer value would bury the rest of a message.


def as_number(
    value: Any, name: str, *, positive: bool = False, infinite: bool = False, signed: bool = False
) -> float:
    """Return a real scalar: finite by default, and unless `signed`, at least 0 or `positive`."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        right_sign = signed or (number > 0 if positive else number >= 0)
        if right_sign and (infinite or math.isfinite(number)):
            return number
        value = number
    sign = "positive" if positive else "non-negative"
    wanted = "finite" if signed else sign if infinite else f"finite, {sign}"
    raise InputError(f"{name} must be a {wanted} number, not {_brief(value)}.")


def as_share(value: Any, name: str) -> float:
    """Return a number strictly between 0 and 1."""
    if (share := as_number(value, name, positive=True)) >= 1:
        raise InputError(f"{name} must be a share between 0 and 1, not {share:g}.")
    return share


def as_flag(value: Any, name: str) -> bool:
    """Return True or False; nothing else stands for them."""
    require_type(value, bool | np.bool_, name, "True or False")
    return bool(value)


def as_count(value: Any, name: str, *, minimum: int = 1) -> int:
    """Return an integer that is at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {_brief(value)}.")
    return int(value)


def as_grid(values: Any, name: str, *, signed: bool = False) -> Floats:
    """Return a non-empty, one-dimensional copy of finite numbers, at least 0 unless `signed`."""
    grid = np.array(_as_floats(values, name), ndmin=1)
    if grid.ndim != 1 or grid.size == 0:
        raise InputError(f"{name} must be a non-empty list of numbers, but has shape {grid.shape}.")
    valid = np.isfinite(grid) & (signed | (grid >= 0))
    if not valid.all():
        at, wanted = valid.argmin(), "finite" if signed else "finite and non-negative"
        raise InputError(f"{name} must be {wanted}, but {name}[{at}] is {grid[at]}.")
    return grid


def as_vector(values: Any, name: str, rows: int | None = None) -> Floats:
    """Return one finite number per row, as a contiguous vector that the caller may write to."""
    vector = one_per_row(_as_floats(values, name), name, rows).copy()
    finite = np.isfinite(vector)
    if not finite.all():
        raise InputError(f"{name} {_describe_nonfinite(vector)}. {FILL_OR_DROP}")
    return vector


def as_labels(values: Any, name: str, rows: int) -> np.ndarray:
    """Return one label per row, of any type; none may be missing."""
    labels = one_per_row(_as_array(values, name), name, rows)
    if labels.dtype.kind in "US" and isinstance(values, list | tuple):
        # NumPy has turned any NaN among the strings into the text "nan".
        missing = _find_missing(np.array(values, dtype=object).ravel())
    else:
        missing = _find_missing(labels)
    if missing.any():
        raise InputError(f"{name} has no label in row {missing.argmax()}. Give every row a label.")
    return labels


def as_matrix(X: Any, name: str = "X") -> Matrix:
    """Return a read-only array, or a canonical float64 CSC array. NaN is not looked for.

    A large array is a view of `X` where kernels can read that, and so **keeps its type**. NumPy's
    own arithmetic on it could overflow or copy it: use a `Design`, or `runtime.products`.
    """
    X = unwrapped(X)
    sparse = is_sparse(X)
    matrix = X if sparse else _as_numbers(X, name)
    if matrix.ndim == 1:
        matrix = matrix.reshape((matrix.shape[0], 1))
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a table of rows by columns, not of shape {matrix.shape}.")
    require_cells(matrix.shape, name)
    if sparse:
        return _as_csc(matrix, name)
    if not is_readable(matrix):
        remedy = "To be read in place, it must be float32, float64 or integer, in C or F order."
        require_memory(8 * matrix.size, f"Copying {name} to float64", remedy)
        matrix = matrix.astype(np.float64)
    # This view hides any mapped file from joblib, whose worker processes would open it afresh:
    # in the wrong order if X is its transpose, and without the edits of a copy-on-write map.
    matrix = np.asarray(matrix.data)
    matrix.flags.writeable = False
    return matrix


def by_rows(X: Matrix) -> Matrix:
    """Return a matrix from which rows are cheap to take: a sparse one in compressed rows."""
    return X.tocsr() if is_sparse(X) else X


def unwrapped(X: Any) -> Any:
    """Return the array or frame behind a proxy, such as formulaic's design matrix."""
    return X if type(X) is X.__class__ else X.__wrapped__


def listed(items: Sequence[Any], shown: int = 8) -> str:
    """Return the first few items, quoted for a message."""
    return ", ".join(map(repr, items[:shown])) + (", ..." if len(items) > shown else "")


def is_dask(X: Any) -> bool:
    """Tell whether `X` is a Dask collection, without importing Dask."""
    return hasattr(type(X), "__dask_graph__")


def in_memory(values: Any) -> Any:
    """Return a Dask collection computed, and anything else as it is."""
    return values.compute() if is_dask(values) else values


def is_sparse(X: Any) -> bool:
    """Tell whether `X` is a SciPy sparse matrix or array, without importing SciPy."""
    return hasattr(X.__class__, "tocsc")


def is_missing(value: Any) -> bool:
    """Tell whether `value` is None, NaN, NaT or pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def one_per_row(array: np.ndarray, name: str, rows: int | None) -> np.ndarray:
    """Flatten a single column, and check its length against that of X."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must have one value per row, but has shape {array.shape}.")
    if rows is not None and len(array) != rows:
        raise InputError(
            f"{name} has {len(array)} values but X has {rows} rows. Give one value per row."
        )
    return array


def require_type(value: Any, kind: Any, name: str, wanted: str) -> None:
    """Refuse a value that is not of the `kind` that `wanted` puts in words."""
    if not isinstance(value, kind):
        uncalled = isinstance(value, type) and issubclass(value, kind)
        hint = f" Call it: {value.__name__}()." if uncalled else ""
        got = f"a {type(value).__name__}" if "\n" in repr(value) else repr(value)
        raise InputError(f"{name} must be {wanted}; got {got}.{hint}")


def require_cells(shape: tuple[int, ...], name: str = "X") -> None:
    """Refuse a table with no rows or no columns."""
    if 0 in shape:
        lacking = "columns" if shape[1] == 0 else "rows"
        raise InputError(f"{name} has no {lacking} to use. Give it at least one.")


def require_finite(X: Matrix, names: Sequence[str], name: str = "X") -> None:
    """Refuse NaN and infinite values, naming the columns and rows that hold them."""
    faults = nonfinite_faults(X, names)
    if faults:
        raise column_error(faults, name)


def nonfinite_faults(X: Matrix, names: Sequence[str]) -> list[str]:
    """Describe each column of `X` that holds a NaN or an infinite value."""
    faults = {}
    if is_sparse(X):
        if X.nnz == 0 or np.isfinite([X.data.min(), X.data.max()]).all():
            return []
        entries = np.flatnonzero(~np.isfinite(X.data))
        for j in np.unique(np.searchsorted(X.indptr, entries, side="right") - 1):
            stored = slice(X.indptr[j], X.indptr[j + 1])
            faults[j] = _describe_nonfinite(X.data[stored], X.indices[stored])
    elif X.dtype.kind == "f":
        # A sum finds suspects in one pass with no n x p temporary, but it may merely overflow.
        with np.errstate(over="ignore", invalid="ignore"):
            suspects = np.flatnonzero(~np.isfinite(X.sum(axis=0)))
        for j in suspects:
            if not np.isfinite(X[:, j]).all():
                faults[j] = _describe_nonfinite(X[:, j])
    return [f"column {names[j]!r} {fault}. {FILL_OR_DROP}" for j, fault in faults.items()]


def column_error(faults: Sequence[str], name: str = "X", shown: int = 8) -> InputError:
    """Gather the faults of one or more columns into one error."""
    if len(faults) == 1:
        return InputError(f"In {name}, {faults[0]}")
    causes = [fault.removesuffix(f" {FILL_OR_DROP}") for fault in faults[:shown]]
    advice = f"\n{FILL_OR_DROP}" if causes != list(faults[:shown]) else ""  # Once is enough.
    lines = [f"{len(faults)} columns of {name} can't be used:", *causes]
    if len(faults) > shown:
        lines.append(f"and {len(faults) - shown} more.")
    return InputError("\n- ".join(lines) + advice)


def _describe_nonfinite(values: Floats, rows: np.ndarray | None = None) -> str:
    bad = np.flatnonzero(~np.isfinite(values))
    what = "a missing value (NaN or null)" if np.isnan(values[bad[0]]) else "an infinite value"
    row = bad[0] if rows is None else rows[bad[0]]
    others = f", the first of {len(bad)} rows that are not finite" if len(bad) > 1 else ""
    return f"has {what} in row {row}{others}"


def _find_missing(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "O":
        return np.fromiter(map(is_missing, array), bool, len(array))
    return np.asarray(array != array)


def _as_array(values: Any, name: str) -> np.ndarray:
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        at = np.argwhere(np.atleast_1d(values.mask))[0]
        raise InputError(f"{name} has a masked value in {_place(at)}. {FILL_OR_DROP}")
    if is_sparse(values):
        if values.shape[1:] == (1,):  # As formulaic gives y beside a sparse X.
            return np.asarray(values.toarray())
        raise InputError(f"{name} must be dense. Convert it with .toarray().")
    if hasattr(type(values), "dictionary_encode") and values.null_count:
        return np.array(values.to_pylist(), dtype=object)  # Arrow would give a null some label.
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must have the same number of values in every row.") from error


def _as_floats(values: Any, name: str) -> Floats:
    """Convert to float64, with NaN for nulls; what is not a real number is never coerced."""
    return _as_numbers(values, name).astype(np.float64, copy=False)


def _as_numbers(values: Any, name: str) -> np.ndarray:
    """Do as `_as_floats` does, but leave an array of real numbers in its own type."""
    array = _as_array(values, name)
    kind = array.dtype.kind
    if kind in NUMERIC_KINDS:
        return array
    if kind in _REFUSED_KINDS:
        raise InputError(f"{name} holds {_REFUSED_KINDS[kind]}. Convert them to real numbers.")
    if array.ndim == 0:
        hint = " Only a data frame's columns can be named." if isinstance(values, str) else ""
        raise InputError(f"{name} must hold numbers, but is {_brief(values)}.{hint}")
    # Start again from the input, since one string makes NumPy turn a whole list into text.
    cells = np.array(values, dtype=object)
    if not all(issubclass(cls, NUMBER_TYPES) for cls in set(map(type, cells.flat))):
        for at, value in np.ndenumerate(cells):
            if isinstance(value, NUMBER_TYPES):
                continue
            if isinstance(value, np.ndarray) or not is_missing(value):
                raise InputError(
                    f"{name} must hold numbers, but has {_brief(value)} in {_place(at)}. Convert "
                    "it to numbers; only the feature columns of a data frame may hold categories."
                )
            cells[at] = np.nan
    return cells.astype(np.float64)


def _as_csc(X: Any, name: str) -> Matrix:
    from scipy import sparse

    if X.dtype.kind not in NUMERIC_KINDS:
        raise InputError(f"{name} holds {X.dtype} values. Convert them to real numbers.")
    # Convert the values first, so that duplicates can't overflow a small integer type.
    if X.dtype != np.float64:
        X = X.astype(np.float64)
    matrix = sparse.csc_array(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # It may share its arrays with the user's matrix.
        matrix.sum_duplicates()
    index_type = np.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else np.int64
    matrix.data = np.ascontiguousarray(matrix.data)
    matrix.indices = np.ascontiguousarray(matrix.indices, dtype=index_type)
    matrix.indptr = np.ascontiguousarray(matrix.indptr, dtype=index_type)
    return matrix


def _place(at: Any) -> str:
    return f"row {at[0]}" + (f", column {at[1]}" if len(at) > 1 else "")


def _brief(value: Any) -> str:
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= _LONGEST_SHOWN else f"an object of type {type(value).__name__}"
