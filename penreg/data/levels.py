"""Decide whether a column of text or objects is categorical, and find its levels."""

import datetime
import re
import unicodedata
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Indices
from penreg.data import checks

_NUMBER_TEXT = re.compile(r"[-+(]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,' \xa0]*([eE][-+]?\d+)?\s?[%$€£)]?")
_DATE_TEXT = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?)([T ].*)?")
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
# What R, pandas, databases and spreadsheets write for no value. "None" is often a true level.
_MISSING_TEXT = re.compile(r"|NA|N/A|n/a|<NA>|NaN|nan|NULL|null|#N/A|#[A-Z/0]+[!?]")
# Pairs of alleles, such as Aa or AaBB, in which case tells the dominant from the recessive.
_GENOTYPE = re.compile(r"(([a-z])\2)+", re.IGNORECASE)
_MOST_ROWS_IN_PYTHON = 5_000  # A dictionary codes shorter text sooner than a library call does.
# Text is taken for names if this share of its rows differ. A handful can all differ by chance.
_DISTINCT_SHARE, _FEWEST_NAMES = 0.8, 5
_TEXT_TYPES = ("str", "categor", "enum")
_CATEGORICAL_TYPES = ("categor", "enum", "dictionary")
_OR_CATEGORICAL = "or give it a categorical type if its values are levels."


class ColumnError(Exception):
    """One column is at fault. Faults are gathered, so that one error reports them all."""


class Coded(NamedTuple):
    """A column's values in order of appearance, and each row's place among them.

    The values of a column whose type is `categorical` are taken as they are.
    """

    values: list[Any]
    codes: Indices
    categorical: bool

    @classmethod
    def of(cls, series: Any) -> "Coded":
        """Read a pandas or Narwhals series, and refuse nulls."""
        dtype = str(series.dtype).lower()
        values, codes = _factorized(series, is_text=dtype.startswith(_TEXT_TYPES))
        column = cls(values, codes, dtype.startswith(_CATEGORICAL_TYPES))
        for code, value in enumerate(column.values):
            if isinstance(value, Hashable) and checks.is_missing(value):
                row = np.argmax(column.codes == code)  # `first_row` can't compare pandas' NA.
                raise ColumnError(
                    f"has a missing value (NaN or null) in row {row}. {checks.FILL_OR_DROP}"
                )
        return column

    def first_row(self, value: Any) -> int:
        """Return the first row that has a value."""
        return int(np.argmax(self.codes == self.values.index(value)))


def _factorized(series: Any, *, is_text: bool) -> tuple[list[Any], Indices]:
    """Return the distinct values and the codes. Long text is left to its own library."""
    if is_text and len(series) > _MOST_ROWS_IN_PYTHON:
        if hasattr(series, "factorize"):
            codes, found = series.factorize(use_na_sentinel=False)
            return found.to_list(), codes
        import narwhals as nw

        if not series.null_count():
            text = series.cast(nw.String)
            values = text.unique(maintain_order=True).to_list()
            codes = text.replace_strict(values, range(len(values)), return_dtype=nw.Int64)
            return values, codes.to_numpy()
    items = series.to_list()
    try:
        place = {value: code for code, value in enumerate(dict.fromkeys(items))}
    except TypeError:  # They hold lists or the like, which are refused later.
        return items, np.arange(len(items))
    return list(place), np.fromiter(map(place.__getitem__, items), np.intp, len(items))


def infer_levels(column: Coded) -> tuple[Any, ...]:
    """Return the sorted levels of a column, or none if it holds numbers."""
    types = set(map(type, column.values))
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
    return _text_levels(column)


def _text_levels(column: Coded) -> tuple[Any, ...]:
    """Return the sorted levels of a text column, unless it is clearly not categorical."""
    counts = dict(zip(column.values, np.bincount(column.codes).tolist(), strict=True))
    rows = len(column.codes)

    def matching(pattern: re.Pattern[str]) -> list[Any]:
        """Return the values that match, provided that they are most values or fill most rows."""
        found = [value for value in counts if pattern.fullmatch(str(value).strip())]
        most = 2 * len(found) > len(counts) or 2 * sum(counts[v] for v in found) > rows
        return found if most else []

    if dates := matching(_DATE_TEXT):
        raise ColumnError(
            f"holds dates as text, such as {dates[0]!r}. Convert it to a number, such as days "
            f"since a start, {_OR_CATEGORICAL}"
        )
    if numbers := set(matching(_NUMBER_TEXT)):
        example = next((value for value in counts if value not in numbers), None)
        if example is None:  # Show a value with a separator or a sign that kept the column text.
            texts = (value for value in counts if isinstance(value, str))
            example = min(texts, key=lambda text: text.replace(".", "").isdigit())
        raise ColumnError(
            f"is text that holds numbers: row {column.first_row(example)} has {example!r}. "
            f"Convert it to a numeric type, {_OR_CATEGORICAL}"
        )
    refuse_missing_text(column, column.values)
    if len(counts) >= _FEWEST_NAMES and len(counts) > _DISTINCT_SHARE * rows:
        raise ColumnError(
            f"has {len(counts)} different values in {rows} rows, as names do. Drop it, "
            f"{_OR_CATEGORICAL}"
        )
    _refuse_respellings(column)
    return tuple(sorted(counts, key=str))


def _refuse_respellings(column: Coded) -> None:
    first, *others = map(str, column.values)
    if len(first) == 1 and others == [first.swapcase()]:
        return  # Two alleles, such as A and a.
    spelled: dict[str, Any] = {}
    for value in column.values:
        if (known := spelled.setdefault(plain_spelling(str(value)), value)) != value:
            raise ColumnError(
                f"has both {known!a} and, in row {column.first_row(value)}, {value!a}, which look "
                f"like one level. Spell them alike, {_OR_CATEGORICAL}"
            )


def refuse_missing_text(column: Coded, values: list[Any]) -> None:
    """Refuse any of a text column's `values` that is blank, or stands for no value."""
    for value in values:
        if _MISSING_TEXT.fullmatch(_visible(str(value))):
            raise ColumnError(
                f"has {value!a} in row {column.first_row(value)}, which looks like a missing "
                f"value. Fill in such values or drop their rows, {_OR_CATEGORICAL}"
            )


def _visible(text: str) -> str:
    """Remove spaces, control characters and characters that have no width."""
    text = "".join(unicodedata.normalize("NFKC", text).split())
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def plain_spelling(text: str) -> str:
    """Remove what typing varies: spacing, a final full stop, and case except in genotypes."""
    text = _visible(text)
    return text if _GENOTYPE.fullmatch(text) else text.casefold().removesuffix(".")
