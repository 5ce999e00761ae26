"""The kinds of response that losses take."""

from typing import Any, Literal

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_labels, as_vector, listed
from penreg.data.frames import declared_levels, frame_columns, is_frame
from penreg.data.survival import read_survival
from penreg.errors import InputError

Response = Literal["numbers", "counts", "amounts", "positive", "labels", "classes", "survival"]

AS_PROPORTIONS = " For successes out of trials, give successes / trials, with weights=trials."


def read_response(values: Any, name: str, rows: int, kind: Response) -> tuple[Floats, Any]:
    """Return y as numbers, and for labels the two classes that 0 and 1 stand for.

    In place of labels, y may hold proportions: numbers from 0 to 1 that are not all whole.
    """
    if kind == "labels":
        return _two_classes(values, name, rows)
    if kind == "survival":
        return read_survival(values, name, rows), None
    y = as_vector(values, name, rows)
    if kind in ("counts", "amounts") and y.min() < 0:
        row = int(np.argmax(y < 0))
        raise InputError(f"{name} must hold {kind}, but row {row} is negative: {y[row]:g}.")
    if kind == "positive" and y.min() <= 0:
        row = int(np.argmax(y <= 0))
        hint = " For amounts that may be 0, use Tweedie(1.5)." if y.min() == 0 else ""
        raise InputError(f"{name} must be positive, but row {row} is {y[row]:g}.{hint}")
    return y, None


def read_classes(values: Any, name: str, rows: int) -> tuple[np.ndarray, Indices]:
    """Return the classes, sorted or in the order of y's categories, and each row's class."""
    values = _as_series(values)
    labels, declared = as_labels(values, name, rows), declared_levels(values)
    if labels.dtype.kind == "f":
        as_vector(labels, name)  # Refuses infinity.
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError(f"{name} mixes text and numbers. Give its labels one type.") from None
    if not declared:
        return classes, codes
    order = np.argsort([declared.index(label) for label in classes])
    return classes[order], np.argsort(order)[codes]


def _two_classes(values: Any, name: str, rows: int) -> tuple[Floats, np.ndarray]:
    values = _as_series(values)
    classes, codes = read_classes(values, name, rows)
    if classes.dtype.kind == "f" and not declared_levels(values):
        y = classes[codes].astype(float)
        if y.min() >= 0 and y.max() <= 1 and (y != np.round(y)).any():
            return y, np.array([0, 1])
    if len(classes) != 2:
        shown = listed(classes.tolist(), shown=5)
        found, hint = "one class only", ""
        if len(classes) > 2:
            found, hint = f"{len(classes)} classes", " For more classes, use Multinomial()."
            hint += AS_PROPORTIONS if classes.dtype.kind in "iuf" else ""
        raise InputError(f"{name} must have two classes, but has {found}: {shown}.{hint}")
    return codes.astype(float), classes


def _as_series(values: Any) -> Any:
    """Return a frame's only column, which knows its categories; and anything else as it is."""
    return frame_columns(values)[0] if is_frame(values) and len(values.columns) == 1 else values


def centre(y: Floats, weights: Floats) -> tuple[float, Floats]:
    """Return the mean of y, for weights that sum to 1, and the deviations from it."""
    moved = y - y[0]  # Exactly 0 if y is constant.
    mean = weights @ moved
    return float(y[0] + mean), moved - mean
