"""The kinds of response that losses take."""

from typing import Any, Literal

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_labels, as_vector
from penreg.data.frames import declared_levels, is_frame
from penreg.errors import InputError

Response = Literal["numbers", "counts", "labels", "survival"]


def read_response(values: Any, name: str, rows: int, kind: Response) -> tuple[Floats, Any]:
    """Return y as numbers, and for labels the two classes that 0 and 1 stand for."""
    if kind == "labels":
        return _two_classes(values, name, rows)
    if kind == "survival":
        return _times_and_events(values, name, rows), None
    y = as_vector(values, name, rows)
    if kind == "counts" and y.min() < 0:
        row = int(np.argmax(y < 0))
        raise InputError(f"{name} must hold counts, but row {row} is negative: {y[row]:g}.")
    return y, None


def _two_classes(values: Any, name: str, rows: int) -> tuple[Floats, np.ndarray]:
    if is_frame(values) and len(values.columns) == 1:
        values = values[values.columns[0]]
    labels = as_labels(values, name, rows)
    if labels.dtype.kind == "f":
        as_vector(labels, name)  # Refuses infinity.
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError(f"{name} mixes text and numbers. Give its labels one type.") from None
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5].tolist())) + ", ..." * (len(classes) > 5)
        found = "one class only" if len(classes) == 1 else f"{len(classes)} classes"
        raise InputError(f"{name} must have two classes, but has {found}: {shown}.")
    declared = declared_levels(values)
    if declared and declared.index(classes[0]) > declared.index(classes[1]):
        classes, codes = classes[::-1], 1 - codes
    return codes.astype(float), classes


def _times_and_events(values: Any, name: str, rows: int) -> Floats:
    if is_frame(values):
        columns = [values[column] for column in values.columns]
    elif isinstance(values, tuple) and all(np.shape(part) == (rows,) for part in values):
        columns = list(values)
    elif fields := getattr(getattr(values, "dtype", None), "names", None):
        columns = sorted((values[field] for field in fields), key=lambda c: c.dtype.kind == "b")
    else:
        columns = list(np.transpose(values)) if np.ndim(values) == 2 else [values]
    if len(columns) != 2:
        raise InputError(f"{name} must have two columns, time and event, but has {len(columns)}.")
    time, event = (
        as_vector(c, f"{name}'s {what}", rows)
        for c, what in zip(columns, ("time", "event"), strict=True)
    )
    if (odd := (event != 0) & (event != 1)).any():
        raise InputError(
            f"{name}'s second column must be 1 for an event and 0 for censoring, but row "
            f"{odd.argmax()} has {event[odd.argmax()]:g}. Put time first, and recode a 1/2 status."
        )
    if time.min() < 0:
        raise InputError(f"{name}'s time is negative in row {time.argmin()}: {time.min():g}.")
    return np.column_stack([time, event])


def centre(y: Floats, weights: Floats) -> tuple[float, Floats]:
    """Return the mean of y, for weights that sum to 1, and the deviations from it."""
    moved = y - y[0]  # Exactly 0 if y is constant.
    mean = weights @ moved
    return float(y[0] + mean), moved - mean
