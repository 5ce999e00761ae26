"""Decide whether a column of text or objects is categorical, and find its levels."""

import datetime
import re
import unicodedata
from collections import Counter
from typing import Any

import numpy as np

from penreg.data import checks

_NUMBER_TEXT = re.compile(r"[-+(]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,' \xa0]*([eE][-+]?\d+)?\s?[%$€£)]?")
_DATE_TEXT = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?)([T ].*)?")
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_OR_CATEGORICAL = "or give it a categorical type if its values are levels."


class ColumnError(Exception):
    """One column is at fault. Faults are gathered, so that one error reports them all."""


def infer_levels(values: list[Any]) -> tuple[Any, ...]:
    """Return the sorted levels of a column with no nulls, or none if it holds numbers."""
    types = set(map(type, values))
    if any(issubclass(cls, _TIME_TYPES) for cls in types):
        raise ColumnError(
            "holds dates or times. Convert it to a number, such as days since a start, or drop it."
        )
    if all(issubclass(cls, checks.NUMBER_TYPES) for cls in types):
        return ()
    for cls in types:
        if not issubclass(cls, (str, *checks.NUMBER_TYPES)):
            raise ColumnError(
                f"holds {cls.__name__} values. Convert it to real numbers or text, or drop it."
            )
    return _text_levels(values)


def _text_levels(values: list[Any]) -> tuple[Any, ...]:
    """Return the sorted levels of a text column, unless it is clearly not categorical."""
    counts = Counter(values)

    def matching(pattern: re.Pattern[str]) -> list[Any]:
        """Return the values that match, provided that they are most values or fill most rows."""
        found = [value for value in counts if pattern.fullmatch(str(value).strip())]
        most = 2 * len(found) > len(counts) or 2 * sum(counts[v] for v in found) > len(values)
        return found if most else []

    if dates := matching(_DATE_TEXT):
        raise ColumnError(
            f"holds dates as text, such as {dates[0]!r}. Convert it to a number, such as days "
            f"since a start, {_OR_CATEGORICAL}"
        )
    if numbers := set(matching(_NUMBER_TEXT)):
        stray = next((value for value in counts if value not in numbers), None)
        # Failing a stray, show a value with a separator or a sign that kept the column text.
        texts = (value for value in counts if isinstance(value, str))
        example = min(texts, key=lambda v: v.replace(".", "").isdigit()) if stray is None else stray
        raise ColumnError(
            f"is text that holds numbers: row {values.index(example)} has {example!r}. Convert it "
            f"to a numeric type, {_OR_CATEGORICAL}"
        )
    # A handful of rows can all differ without being names.
    if len(counts) >= 5 and len(counts) > 0.8 * len(values):
        raise ColumnError(
            f"has {len(counts)} different values in {len(values)} rows, as names do. Drop it, "
            f"{_OR_CATEGORICAL}"
        )
    spelled: dict[str, Any] = {}
    for value in counts:
        if (first := spelled.setdefault(_plain(str(value)), value)) != value:
            raise ColumnError(
                f"has both {first!a} and, in row {values.index(value)}, {value!a}, which look "
                f"like one level. Spell them alike, {_OR_CATEGORICAL}"
            )
    return tuple(sorted(counts, key=str))


def _plain(text: str) -> str:
    """Remove what typing varies. Short codes, such as the genotypes Aa and AA, keep their case."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return text.casefold().removesuffix(".") if len(text) > 2 else text
