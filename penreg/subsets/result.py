"""The chosen subset's fit, and the subsets that it was chosen from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats
from penreg.data.dataset import read_offset
from penreg.data.schema import Schema
from penreg.plot.style import BLUE, GREY, VERMILION, new_axes
from penreg.results.summary import Summarized, Summary
from penreg.runtime.products import combine
from penreg.subsets.regression import Subsets
from penreg.subsets.scores import LABELS

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class SubsetFit(Summarized):
    """Least squares on the columns that `best_subset` or a stepwise search chose.

    Attributes
    ----------
    coef, intercept
        In the data's units, with 0.0 for each feature that is left out.
    size
        The number of selected features; the intercept is not counted.
    method, criterion
        The search, and the score that was computed for each size.
    rss, scores
        The residual sum of squares and the criterion at sizes 0, 1, ...
    se
        The standard errors of `scores` under cross-validation, and otherwise None.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> fit = pr.best_subset(X, y, size=2)
    >>> fit.subsets
    [[], ['bmi'], ['bmi', 's5']]
    >>> fit.predict(X[:2]).round()
    array([206.,  75.])
    >>> table, report, ax = fit.to_frame(), fit.summary(), fit.plot()
    """

    coef: Floats
    intercept: float
    size: int
    method: str
    criterion: str
    rss: Floats
    scores: Floats
    se: Floats | None
    _subsets: Subsets
    _schema: Schema
    _rows: int
    _has_offset: bool
    _notes: list[str]

    @property
    def feature_names(self) -> list[str]:
        """The name of each entry of `coef`."""
        return list(self._schema.names)

    @property
    def selected(self) -> list[str]:
        """The names of the selected features, in the order of X."""
        return self._names(self.size)

    @property
    def subsets(self) -> list[list[str]]:
        """The names in the subset of each size, so that ``subsets[k]`` has k."""
        return [self._names(size) for size in range(len(self._subsets))]

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """Return offset + intercept + X coef. A frame's columns are matched by name."""
        prediction = combine(self._schema.encode(X), self.coef) + self.intercept
        return prediction + read_offset(X, offset, len(prediction), required=self._has_offset)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each size: RSS, the criterion, and the features."""
        import pandas as pd

        table = {"size": np.arange(len(self.rss)), "rss": self.rss, self.criterion: self.scores}
        if self.se is not None:
            table["se"] = self.se
        return pd.DataFrame({**table, "features": list(map(tuple, self.subsets))})

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the criterion against the size, and mark the size that was chosen."""
        ax = new_axes(ax)
        sizes = np.arange(len(self.scores))
        ax.errorbar(sizes, self.scores, self.se, fmt="o-", ms=4, lw=1.2, color=BLUE, ecolor=GREY)
        ax.axvline(self.size, color=VERMILION, ls="--", lw=1.8, label=f"Chosen: {self.size}")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.set(xlabel="Number of features", ylabel=LABELS[self.criterion], title=self.method)
        ax.legend(fontsize="small", framealpha=1, edgecolor=GREY)
        return ax

    def summary(self) -> Summary:
        """Return a report of the choice and its coefficients."""
        facts = {
            "data": f"{self._rows} rows, {self._schema.size} features",
            "size": f"{self.size}, of sizes 0 to {len(self.rss) - 1}",
            "RSS": self.rss[self.size],
            LABELS[self.criterion]: self.scores[self.size],
        }
        rows = [("(intercept)", self.intercept)]
        rows += [(self._schema.names[j], self.coef[j]) for j in sorted(self._subsets[self.size])]
        return Summary(self.method, facts, ("feature", "coefficient"), rows, self._notes)

    def _names(self, size: int) -> list[str]:
        return [self._schema.names[j] for j in sorted(self._subsets[size])]
