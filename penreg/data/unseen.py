"""Levels that turn up at `predict` though training never saw them."""

import sys
import warnings
from collections.abc import Hashable, Mapping
from itertools import takewhile
from traceback import walk_stack
from typing import Any, TypeAlias

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import listed
from penreg.data.levels import Coded, ColumnError, plain_spelling, refuse_missing_text

#: For each categorical column, the values that its dummies take at a new level.
Unseen: TypeAlias = Mapping[str, Floats]

# A warning points past these packages, at the line that the user wrote.
_LIBRARIES = ("penreg", "sklearn", "joblib")


def new_levels(
    column: Coded, rows: Indices, levels: tuple[Any, ...], *, allowed: bool
) -> list[Any]:
    """Return the values in `rows`, which are not among `levels`, or refuse them."""
    new = [column.values[code] for code in np.unique(column.codes[rows])]
    _refuse_typos(column, new, levels)
    if not column.categorical:
        refuse_missing_text(column, new)
    if not allowed:
        raise ColumnError(
            f"has the level {new[0]!r} in row {column.first_row(new[0])}, which the fit never "
            f"saw. Recode it as one of {listed(levels)}, or refit with it."
        )
    return new


def warn_of_new_levels(found: Mapping[str, list[Any]], unseen: Unseen) -> None:
    """Give one warning, which names each column's new levels and the effect that they get."""
    lines = [
        f"{listed(new)} in column {name!r}, taken to have "
        + ("the training rows' average effect" if unseen[name].any() else "no effect")
        for name, new in found.items()
    ]
    message = f"X has levels that the fit never saw: {'; '.join(lines)}."
    warnings.warn(message, stacklevel=depth_of_user())


def _refuse_typos(column: Coded, new: list[Any], levels: tuple[Any, ...]) -> None:
    """Refuse a value that is a known level spelled another way, or is of another type."""
    spelled = {plain_spelling(str(level)): level for level in levels}
    textual = {isinstance(level, str) for level in levels}
    for value in new:
        if (known := spelled.get(plain_spelling(str(value)))) is not None:
            raise ColumnError(
                f"has {value!a} in row {column.first_row(value)}, which looks like the level "
                f"{known!a} of the fit. Spell them alike."
            )
        if not isinstance(value, Hashable) or isinstance(value, str) not in textual:
            raise ColumnError(
                f"has {value!r} in row {column.first_row(value)}, but the fit had levels such as "
                f"{levels[0]!r}. Give the column the type that it had then."
            )


def depth_of_user() -> int:
    """Return the `stacklevel` at which the caller's warning names the user's own line."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(1)))
    return 1 + len(list(takewhile(lambda name: name.partition(".")[0] in _LIBRARIES, modules)))
