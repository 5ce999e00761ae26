"""Split rows into training and test sets for cross-validation."""

import copy
import heapq
import warnings
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.checks import as_count, as_labels
from penreg.errors import InputError

# Each fold costs a whole path. This many allow leave-one-out wherever it is of any use.
_MOST_FOLDS = 10_000


@dataclass(frozen=True, eq=False)
class Splits:
    """The sorted training and test rows of each fold, and the number of folds in one repeat."""

    train: Sequence[Indices]
    test: list[Indices]
    per_repeat: int

    def sizes(self, weights: Floats) -> Floats:
        """Return the weight that each fold holds out."""
        return np.array([weights[rows].sum() for rows in self.test])

    @property
    def is_partition(self) -> bool:
        """Whether the test sets are disjoint, and each training set is the union of the others."""
        if isinstance(self.train, _Complements):
            return True
        times_tested = np.bincount(np.concatenate(self.test))
        tested = np.flatnonzero(times_tested)
        return bool(times_tested.max() == 1) and all(
            np.array_equal(train, np.delete(tested, np.searchsorted(tested, test)))
            for train, test in zip(self.train, self.test, strict=True)
        )


class _Complements(Sequence[Indices]):
    """The rows outside each fold, made on demand: stored, they could outweigh a tall X."""

    def __init__(self, fold_of: Indices, rows: Indices, count: int) -> None:
        self._fold_of, self._rows, self._folds = fold_of, rows, range(count)

    def __len__(self) -> int:
        return len(self._folds)

    def __getitem__(self, fold: Any) -> Any:
        return self._rows[self._fold_of != self._folds[fold]]


@dataclass(frozen=True, eq=False)
class _Listed:
    """A splitter that gives the (train, test) pairs that the user listed."""

    pairs: list[Any]

    def get_n_splits(self, X: Any, y: Any, groups: Any) -> int:
        return len(self.pairs)

    def split(self, X: Any, y: Any, groups: Any) -> list[Any]:
        return self.pairs


def as_folds(folds: Any) -> Any:
    """Return (train, test) pairs, or one pair, as a splitter, and any other `folds` as it is."""
    if not isinstance(folds, Iterable) or hasattr(folds, "shape") or hasattr(folds, "split"):
        return folds
    if isinstance(folds, Iterator):
        folds = list(islice(folds, _MOST_FOLDS + 1))
        if not folds:
            raise InputError("folds is a generator that is used up. Make a list of its splits.")
    first: Any = next(iter(folds), None)
    if not _is_collection(first):
        return folds
    if any(map(_is_collection, first)):
        return _Listed(list(folds))
    return _Listed([folds]) if len(folds) == 2 else folds


def _is_collection(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes)


def split_rows(
    folds: Any,
    weights: Floats,
    *,
    y: Any,
    groups: Any = None,
    strata: Indices | None = None,
    seed: int = 0,
) -> Splits:
    """Split the rows of positive weight into folds, keeping each group whole.

    Parameters
    ----------
    folds
        A count, one label per row, a scikit-learn splitter, or one or more (train, test) pairs of
        positions or masks. A fold whose test rows all have zero weight is left out.
    weights
        One per row; only whether it is zero matters.
    y
        The response, which a splitter may stratify by.
    groups
        One label per row.
    strata
        One integer code per row, or a column of them for each of several labels. With a count,
        each stratum is spread evenly over the folds.
    seed
        Seeds the shuffle, and a splitter that has no seed of its own.
    """
    folds, seed = as_folds(folds), as_count(seed, "seed", minimum=0)
    kept = weights > 0
    rows = np.flatnonzero(kept)
    if groups is not None:
        groups = as_labels(groups, "groups", len(kept))

    is_text = isinstance(folds, str)  # Which has a `split` and a length too.
    if hasattr(folds, "get_n_splits") or (hasattr(folds, "split") and not is_text):
        splits = _from_splitter(folds, kept, y, groups, seed)
    elif hasattr(folds, "__len__") and not is_text:
        splits = _from_codes(label_codes(as_labels(folds, "folds", len(kept))[rows]), rows)
        if len(splits.test) < 2:
            raise InputError(
                "folds must give at least 2 folds with rows of positive weight, but gives 1. For "
                "one validation set, give folds=(train, test)."
            )
    else:
        count = as_count(folds, "folds", minimum=2)
        return _from_codes(_random_folds(count, rows, groups, strata, seed), rows)

    if groups is not None:
        _require_whole_groups(splits, groups)
    return splits


def label_codes(labels: np.ndarray) -> Indices:
    """Number the distinct labels from 0, in sorted order."""
    if labels.dtype.kind != "O":
        return np.unique(labels, return_inverse=True)[1]
    # Sorting only the distinct objects is quicker, and text may be mixed with numbers.
    distinct = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
    code_of = {label: code for code, label in enumerate(distinct)}
    return np.fromiter(map(code_of.__getitem__, labels), np.intp, len(labels))


def _stratum_codes(strata: Indices) -> Indices:
    """Number the strata from 0, so that no two columns share a number."""
    apart = strata + (strata.max() + 1) * np.arange(strata[0].size)
    return label_codes(apart.ravel()).reshape(strata.shape)


def _from_codes(fold_of: Indices, rows: Indices) -> Splits:
    count = int(fold_of.max()) + 1
    _require_few(count)
    return Splits(
        train=_Complements(fold_of, rows, count),
        test=[rows[fold_of == fold] for fold in range(count)],
        per_repeat=count,
    )


def _require_few(count: int) -> None:
    if count > _MOST_FOLDS:
        raise InputError(
            f"folds asks for more than the limit of {_MOST_FOLDS:,} folds. Use 5 or 10, with "
            "groups to keep rows together."
        )


def _require_enough(count: int, available: int, units: str) -> None:
    if count > available:
        raise InputError(
            f"folds={count} is more than the number of {units} with positive weight, "
            f"{available}. Use fewer folds or more {units}."
        )


def _random_folds(
    count: int, rows: Indices, groups: Any, strata: Indices | None, seed: int
) -> Indices:
    """Return the fold of each of `rows`, keeping groups whole and spreading strata evenly."""
    _require_few(count)
    rng = np.random.default_rng(seed)
    strata = None if strata is None else _stratum_codes(np.asarray(strata)[rows])
    if groups is not None:
        return _assign_groups(count, label_codes(groups[rows]), strata, rng)
    _require_enough(count, len(rows), "rows")
    if strata is not None and strata.ndim > 1:  # Rows in several strata can't be sorted by stratum.
        return _assign_groups(count, np.arange(len(rows)), strata, rng)
    # The shuffled rows go to the folds in turn, one stratum after another.
    order = rng.permutation(len(rows))
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    fold_of = np.empty(len(rows), dtype=np.intp)
    fold_of[order] = np.arange(len(rows)) % count
    return fold_of


def _assign_groups(
    count: int, groups: Indices, strata: Indices | None, rng: "np.random.Generator"
) -> Indices:
    """Give each group, largest first, to the fold that most lacks it; return each row's fold."""
    sizes = np.bincount(groups)
    _require_enough(count, len(sizes), "groups")
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    fold_of = np.empty(len(sizes), dtype=np.intp)
    if strata is None:
        smallest_first = [(0, fold) for fold in range(count)]  # A heap of each fold's rows so far.
        for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
            rows, fold = smallest_first[0]
            fold_of[group] = fold
            heapq.heapreplace(smallest_first, (rows + size, fold))
        return fold_of[groups]

    # Each step adds least to the sum of the squared shares that the folds hold of the strata.
    shares = np.zeros((len(sizes), strata.max() + 1))  # Each group's share of each stratum.
    np.add.at(shares, (groups, strata.T), 1 / np.bincount(strata.ravel())[strata.T])
    if strata.ndim > 1:  # The rarest labels choose first (Sechidis and others 2011).
        order = order[np.argsort(-np.linalg.norm(shares, axis=1)[order], kind="stable")]
    fold_shares = np.zeros((count, shares.shape[1]))
    fold_sizes = np.zeros(count, dtype=np.intp)
    for group in order:
        overlaps = fold_shares @ shares[group]
        fold_of[group] = best = np.lexsort((fold_sizes, overlaps))[0]  # Ties go to the smallest.
        fold_shares[best] += shares[group]
        fold_sizes[best] += sizes[group]
    return fold_of[groups]


def _from_splitter(splitter: Any, kept: Mask, y: Any, groups: Any, seed: int) -> Splits:
    splitter = copy.deepcopy(splitter)  # Splitting would advance a generator that it holds.
    if getattr(splitter, "random_state", seed) is None:
        splitter.random_state = seed
    every_row, X = np.arange(len(kept)), np.zeros((len(kept), 1))
    try:
        with warnings.catch_warnings():
            # A splitter may ignore the groups; whether it splits one is checked afterwards.
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            if hasattr(splitter, "get_n_splits"):
                _require_few(splitter.get_n_splits(X, y, groups))
            made = islice(splitter.split(X, y, groups), _MOST_FOLDS + 1)
            pairs = [(_rows(every_row, train), _rows(every_row, test)) for train, test in made]
    except InputError:
        raise
    except (ValueError, IndexError, TypeError) as error:
        listed = isinstance(splitter, _Listed)
        what = "pairs of train and test positions" if listed else type(splitter).__name__
        raise InputError(f"folds ({what}) can't split the rows: {error}") from error
    _require_few(len(pairs))

    train, test = [], []
    for fold, (train_rows, test_rows) in enumerate(pairs):
        if not kept[test_rows].any():
            continue
        if not kept[train_rows].any():
            raise InputError(
                f"folds leaves fold {fold} with no training rows of positive weight. Use other "
                "folds, or drop the rows of zero weight first."
            )
        if len(shared := np.intersect1d(train_rows, test_rows)):
            raise InputError(
                f"folds puts row {shared[0]} in both the training and the test rows of fold "
                f"{fold}. Hold the test rows out."
            )
        train.append(train_rows[kept[train_rows]])
        test.append(test_rows[kept[test_rows]])
    if not test:
        raise InputError("folds holds out no row of positive weight. Use other folds.")
    return Splits(train, test, len(test) // getattr(splitter, "n_repeats", 1))


def _rows(every_row: Indices, positions: Any) -> Indices:
    """Return the sorted rows that positions or a mask pick."""
    return np.sort(every_row[list(positions) if isinstance(positions, tuple) else positions])


def _require_whole_groups(splits: Splits, groups: np.ndarray) -> None:
    codes = label_codes(groups)
    for fold, (train, test) in enumerate(zip(splits.train, splits.test, strict=True)):
        leaked = test[np.isin(codes[test], codes[train])]
        if len(leaked):
            raise InputError(
                f"folds splits the group {groups[leaked[:1]].tolist()[0]!r} between the training "
                f"and test rows of fold {fold}. Give a count, or a splitter such as GroupKFold."
            )
