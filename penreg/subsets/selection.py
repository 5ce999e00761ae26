"""The four public searches, which differ only in how they find a subset of each size."""

from __future__ import annotations

from inspect import cleandoc
from typing import Any, Protocol

import numpy as np

from penreg.data.checks import as_count
from penreg.data.dataset import Dataset, read_dataset
from penreg.data.folds import split_rows
from penreg.errors import InputError
from penreg.subsets.exact import search_exact
from penreg.subsets.greedy import search_backward, search_forward, search_stepwise
from penreg.subsets.regression import RESOLUTION, Regression
from penreg.subsets.result import SubsetFit
from penreg.subsets.scores import Search, cross_validated, information, require_usable, safe_size


class Selector(Protocol):
    """The signature that the searches share."""

    def __call__(
        self,
        X: Any,
        y: Any,
        size: int | None = None,
        criterion: str = "bic",
        *,
        weights: Any = None,
        offset: Any = None,
        max_size: int | None = None,
        folds: Any = 10,
        seed: int = 0,
    ) -> SubsetFit:
        """Select columns of X, and fit y to them by least squares with an intercept."""


def _selector(name: str, title: str, search: Search, description: str) -> Selector:
    """Make the public function for one search."""

    def select(
        X: Any,
        y: Any,
        size: int | None = None,
        criterion: str = "bic",
        *,
        weights: Any = None,
        offset: Any = None,
        max_size: int | None = None,
        folds: Any = 10,
        seed: int = 0,
    ) -> SubsetFit:
        """Parameters
        ----------
        X, y, weights, offset
            As in `Model.fit`, but a categorical column's first level gets no dummy.
        size
            The number of features to select. By default `criterion` chooses it.
        criterion
            "aic", "bic", "cp" or "cv". Cross-validation repeats the search inside each fold.
        max_size
            The largest size to search. By default `size`, or else all the columns up to n / 2,
            or up to n / log n where "bic" meets enough columns to interpolate y.
        folds, seed
            As in `Model.cv`.

        Returns
        -------
        SubsetFit
            The least-squares fit on the chosen columns, with the subset of each size.

        Examples
        --------
        >>> import penreg as pr
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> pr.{name}(X, y, size=2).selected
        ['bmi', 's5']
        """
        labels = {"folds": folds} if isinstance(folds, str) or hasattr(folds, "iloc") else {}
        data, named = read_dataset(
            X, y, weights=weights, offset=offset, labels=labels, drop_first=True, caller=name
        )
        return _search(
            search, title, data, size, criterion, max_size, named.get("folds", folds), seed
        )

    select.__name__ = select.__qualname__ = name
    select.__doc__ = f"{description}\n\n{cleandoc(select.__doc__ or '').format(name=name)}"
    return select


def _search(
    search: Search,
    title: str,
    data: Dataset,
    size: int | None,
    criterion: str,
    max_size: int | None,
    folds: Any,
    seed: int,
) -> SubsetFit:
    """Find a subset of each size, score them all, and fit the chosen one."""
    regression = Regression(data)
    require_usable(criterion, regression)
    size = None if size is None else as_count(size, "size", minimum=0)
    largest = _largest_size(regression, size, max_size, criterion)
    splits = None
    if criterion == "cv":
        splits = split_rows(folds, data.weights, y=data.y, seed=seed)

    subsets = search(regression, largest)
    if size is not None and size >= len(subsets):
        raise InputError(
            f"size={size} is more than the {len(subsets) - 1} linearly independent, "
            f"non-constant columns that X has on its {regression.n} rows. Give a smaller size."
        )
    columns, coefs, unexplained = regression.refit(subsets)
    if splits is None:
        scores, se = information(criterion, regression, unexplained), None
        tied = 0.0
    else:
        scores, se = cross_validated(search, data, splits, len(subsets) - 1)
        tied = RESOLUTION * regression.spread**2
    chosen = int(np.argmax(scores <= scores.min() + tied)) if size is None else size

    coef = np.zeros(regression.p)
    coef[columns] = coefs[chosen] * regression.spread / regression.design.scale[columns]
    return SubsetFit(
        coef=coef,
        intercept=float(regression.level - regression.design.mean @ coef),
        size=chosen,
        method=title,
        criterion=criterion,
        rss=regression.n * regression.spread**2 * unexplained,
        scores=scores,
        se=se,
        _subsets=subsets,
        _schema=data.schema,
        _rows=regression.n,
        _has_offset=data.offset is not None,
        _notes=_notes(regression, criterion, largest, chosen if size is None else None),
    )


def _largest_size(
    regression: Regression, size: int | None, max_size: int | None, criterion: str
) -> int:
    """Return the size at which the search stops."""
    if max_size is None:
        largest = safe_size(criterion, regression) if size is None else size
    else:
        largest = as_count(max_size, "max_size", minimum=0)
        if size is not None and size > largest:
            raise InputError(f"size={size} is above max_size={largest}. Raise or omit max_size.")
    return min(largest, len(regression.varying), regression.n - 1)


def _notes(regression: Regression, criterion: str, largest: int, chosen: int | None) -> list[str]:
    """Say what limits the choice; `chosen` is None if the user gave the size."""
    notes = []
    if regression.crowded and criterion == "bic":
        notes.append("With so many columns for the rows, BIC charges 2 log p more for each.")
    if regression.crowded and criterion in ("aic", "cp"):
        notes.append("With so many columns for the rows, this criterion overfits. Prefer 'cv'.")
    if chosen == largest < len(regression.varying):
        notes.append("The minimum is at the largest size searched: see max_size.")
    if chosen is not None and criterion == "bic" and chosen > regression.n / 2:
        notes.append("With more than n / 2 features BIC overfits. Prefer 'cv'.")
    return notes


best_subset = _selector(
    "best_subset",
    "Best subset",
    search_exact,
    "Find the `size` columns whose least-squares fit has the least residual sum of squares.\n\n"
    "The search is exact, by branch and bound. One that can't be expected to finish is refused\n"
    "before it starts.",
)
forward = _selector(
    "forward",
    "Forward selection",
    search_forward,
    "Select columns by adding, at each step, the one that lowers RSS most.",
)
backward = _selector(
    "backward",
    "Backward elimination",
    search_backward,
    "Select columns by dropping, at each step, the one that raises RSS least.",
)
stepwise = _selector(
    "stepwise",
    "Stepwise selection",
    search_stepwise,
    "Select as `forward` does, but drop a column whenever that beats the best smaller subset.",
)
