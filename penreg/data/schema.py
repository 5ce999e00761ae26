"""What a model remembers of its data's columns: enough to name, find and rebuild each feature."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from numbers import Integral
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask, Matrix
from penreg.cached import cached_property
from penreg.data import frames
from penreg.data.checks import as_matrix, require_finite
from penreg.data.sheets import refuse_row_numbers
from penreg.data.unseen import Unseen
from penreg.errors import InputError


@dataclass(frozen=True)
class Schema:
    """The features of a design matrix, and the columns that they come from.

    Attributes
    ----------
    size
        The number of features. ``Schema(p)`` describes an array with p columns.
    columns
        The names of the feature columns of a frame or a design matrix, or None for an array.
    levels
        The levels of each categorical column.
    drop_first
        Whether the first of three or more levels goes without a dummy.
    numbered
        The name of each column whose label is a whole number, by that number.
    shares
        The mean of each categorical column's dummies over the training rows. Without them, a
        level that those rows lack is refused.
    unpenalized
        The categorical columns that have a dummy for every level, but no penalty.
    """

    size: int
    columns: tuple[str, ...] | None = field(default=None, repr=False)
    levels: frames.Levels = field(default_factory=dict, hash=False, repr=False)
    drop_first: bool = False
    numbered: Mapping[int, str] | None = field(default=None, hash=False, repr=False)
    shares: Mapping[str, Floats] | None = field(default=None, compare=False, repr=False)
    unpenalized: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def of_table(
        cls, table: frames.Table, exclude: Iterable[str], drop_first: bool, kept: Mask | None = None
    ) -> "Schema":
        """Describe the columns of `table`, apart from those in `exclude`, on the `kept` rows."""
        columns = tuple(filterfalse(set(exclude).__contains__, table.columns))
        refuse_row_numbers(table, columns)
        return cls.of_levels(columns, table.find_levels(columns, kept), drop_first, table.numbered)

    @classmethod
    def of_levels(
        cls,
        columns: tuple[str, ...],
        levels: frames.Levels,
        drop_first: bool,
        numbered: Mapping[int, str] | None,
    ) -> "Schema":
        """Describe a frame's columns, of which those in `levels` are categorical."""
        dummies = sum(len(frames.dummy_levels(found, drop_first)) for found in levels.values())
        size = len(columns) - len(levels) + dummies
        schema = cls(size, columns, levels, drop_first, numbered or None)
        if levels and (clash := frames.first_repeat([*schema.names, *levels])) is not None:
            raise InputError(
                f"The name {clash!r} would stand for two things in X, since a dummy is named "
                "column_level. Rename a column or a level."
            )
        return schema

    @cached_property
    def names(self) -> list[str]:
        """The name of each feature."""
        if self.columns is None:
            return [f"x{j}" for j in range(self.size)]
        if not self.levels:
            return list(self.columns)
        return [name for column in self.columns for name in self._features_of(column)]

    @cached_property
    def sources(self) -> list[str]:
        """The column that each feature comes from."""
        if self.columns is None:
            return self.names
        return [column for column in self.columns for _ in self._features_of(column)]

    @cached_property
    def dummies(self) -> dict[str, Indices]:
        """The positions of each categorical column's dummies."""
        return {name: np.array(self._positions_by_name[name], np.intp) for name in self.levels}

    def references(self, features: Indices) -> dict[str, Any]:
        """Return the level without a dummy, of each factor that has one and is among `features`."""
        return {
            name: self.levels[name][0]
            for name, dummies in self.dummies.items()
            if len(dummies) < len(self.levels[name]) and np.isin(dummies, features).any()
        }

    @property
    def numeric(self) -> Indices:
        """The positions of the features that are not dummies."""
        numeric = np.ones(self.size, dtype=bool)
        for dummies in self.dummies.values():
            numeric[dummies] = False
        return np.flatnonzero(numeric)

    def with_shares(self, X: Matrix, weights: Floats) -> "Schema":
        """Return the schema with the `shares` that the levels have in the training rows."""
        weights = weights / weights.max()
        weights /= weights.sum()
        shares = {name: weights @ X[:, at[0] : at[-1] + 1] for name, at in self.dummies.items()}
        return replace(self, shares=shares)

    def is_name(self, item: Any) -> bool:
        """Tell whether `item` stands for a column by name or label, and not by position."""
        return isinstance(item, str) or bool(self.numbered and frames.is_whole_number(item))

    def positions(self, columns: Any, what: str, holder: str = "X") -> Indices:
        """Return the positions of the features that `columns` selects, in the order given.

        Parameters
        ----------
        columns
            A position, a name, a slice, a boolean mask, or a sequence of positions and names.
            The name of a categorical column selects all its dummies. Where the frame labels
            columns with whole numbers, a number is such a label.
        what
            The argument's name, for error messages.
        """
        if isinstance(columns, slice):
            try:
                return np.arange(*columns.indices(self.size), dtype=np.intp)
            except (TypeError, ValueError) as error:
                raise InputError(f"{what} must slice by position, not with {columns}.") from error
        if isinstance(columns, np.ndarray):
            columns = columns.tolist()
        single = isinstance(columns, str) or not isinstance(columns, Iterable)
        items = [columns] if single else list(columns)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != self.size:
                raise InputError(
                    f"{what} is a mask of length {len(items)}, but {holder} has {self.size} "
                    "features."
                )
            return np.flatnonzero(items)
        found = [position for item in items for position in self._find(item, what, holder)]
        if (repeat := frames.first_repeat(found)) is not None:
            raise InputError(f"{what} has column {self.names[repeat]!r} twice. List it once.")
        return np.array(found, dtype=np.intp)

    def encode(self, X: Any) -> Matrix:
        """Return new data as a finite matrix: frames are matched by name, arrays by width."""
        if self.columns is not None:
            X = _series_as_frame(X, self.columns) if frames.is_series(X) else X
            if frames.is_frame(X):
                table = frames.Table(X)
                return table.encode(self.columns, self.levels, self.drop_first, unseen=self._unseen)
            names = frames.design_names(X)
            if names not in (None, self.columns) and not self.levels:
                frames.require_columns(self.columns, names or ())
                place = {name: j for j, name in enumerate(names or ())}
                X = as_matrix(X)[:, [place[name] for name in self.columns]]
        if frames.is_frame(X):
            table = frames.Table(X)
            matrix = table.encode(table.columns, {}, self.drop_first)
        else:
            matrix = as_matrix(X)
            if self.size > 1 and matrix.shape == (self.size, 1) and np.ndim(X) == 1:
                matrix = as_matrix(matrix.T)
        if matrix.shape[1] != self.size:
            remedy = "a frame, so that its categories are encoded" if self.levels else "those"
            raise InputError(
                f"X has {matrix.shape[1]} columns, but the model was fitted on {self.size} "
                f"features. Give {remedy}."
            )
        require_finite(matrix, self.names)
        return matrix

    @cached_property
    def _unseen(self) -> Unseen:
        """The dummies of a new level: 0 where a penalty shrinks to no effect, else the average."""
        unseen = {}
        for name, shares in (self.shares or {}).items():
            has_reference = len(shares) < len(self.levels[name]) or name in self.unpenalized
            unseen[name] = shares if has_reference else np.zeros(len(shares))
        return unseen

    def _features_of(self, column: str) -> list[str]:
        if column not in self.levels:
            return [column]
        dummies = frames.dummy_levels(self.levels[column], self.drop_first)
        return [f"{column}_{level}" for level in dummies]

    @cached_property
    def _positions_by_name(self) -> dict[str, list[int]]:
        lookup = {name: [j] for j, name in enumerate(self.names)}
        for column in self.levels:
            lookup[column] = [lookup[name][0] for name in self._features_of(column)]
        return lookup

    def _find(self, item: Any, what: str, holder: str) -> list[int]:
        if self.numbered and frames.is_whole_number(item):
            if self.numbered.get(item) not in self._positions_by_name:
                raise InputError(
                    f"{what} has {item}, which labels no feature of X. Since X has whole numbers "
                    "as column names, a number is a label. Use a slice or a mask for positions."
                )
            item = self.numbered[item]
        if isinstance(item, str):
            if item not in self._positions_by_name:
                hint = frames.suggest(item, self._positions_by_name)
                raise InputError(f"{what} names {item!r}, which is not a feature of X. {hint}")
            return self._positions_by_name[item]
        if isinstance(item, bool) or not isinstance(item, Integral):
            raise InputError(f"{what} must give columns by position or name, not as {item!r}.")
        if not -self.size <= int(item) < self.size:
            raise InputError(
                f"{what} has position {item}, but {holder} has {self.size} features, "
                "counted from 0."
            )
        return [int(item) % self.size]


def _series_as_frame(series: Any, columns: Sequence[str]) -> Any:
    """Read a series as a row labelled by `columns`, such as ``frame.iloc[0]``, or as a column."""
    if frames.is_pandas(series) and series.index.isin(columns).any():
        return series.to_frame().T.infer_objects()
    if len(columns) == 1:
        return series.to_frame(frames.series_name(series, columns[0]))
    return series
