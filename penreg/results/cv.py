"""A cross-validation curve, and the fits that it chooses."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from penreg.arrays import Floats
from penreg.results.fit import Fit
from penreg.results.path import Path, plot_axis, scores_frame
from penreg.results.summary import Summarized, Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class CV(Summarized):
    """The held-out error along a path.

    Attributes
    ----------
    path
        The path on all the data.
    fold_errors
        Each fold's error at each point, folds x points.
    mean, se
        The weighted mean of the folds' errors, and its standard error.
    metric
        The name of the error.
    index_min, index_1se
        The point of least error, and the most penalized point within one standard error of it.
    at_edge
        Whether the least error is at an end of the grid, so that a wider grid might do better.
    """

    path: Path
    fold_errors: Floats
    mean: Floats
    se: Floats
    metric: str
    index_min: int
    index_1se: int
    at_edge: bool

    @cached_property
    def fit_min(self) -> Fit:
        """The fit of least error."""
        return self.path[self.index_min]

    @cached_property
    def fit_1se(self) -> Fit:
        """The most penalized fit within one standard error of the least error."""
        return self.path[self.index_1se]

    @property
    def lam_min(self) -> float:
        """The lambda of `fit_min`."""
        return float(self.path.lams[self.index_min])

    @property
    def lam_1se(self) -> float:
        """The lambda of `fit_1se`."""
        return float(self.path.lams[self.index_1se])

    @property
    def budget_min(self) -> float:
        """The budget of `fit_min`."""
        return float(self.path.budgets[self.index_min])

    @property
    def budget_1se(self) -> float:
        """The budget of `fit_1se`."""
        return float(self.path.budgets[self.index_1se])

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each point: lambda, budget, non-zeros, and the error with its se."""
        return scores_frame(self.path, mean=self.mean, se=self.se)

    def plot(
        self, against: Literal["lam", "budget"] | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """Draw the error with its standard errors, both choices, and the numbers of non-zeros."""
        from penreg.plot.validation import plot_cv

        against, x = plot_axis(self.path, against)
        return plot_cv(
            x,
            self.mean,
            self.se,
            self.path.nonzeros,
            best=self.index_min,
            one_se=self.index_1se,
            axis=against,
            metric=self.metric,
            ax=ax,
        )

    def summary(self) -> Summary:
        """Return a report of the two choices."""
        path, nonzeros = self.path, self.path.nonzeros
        facts = {**path.summary().facts, "metric": self.metric}
        rows = [
            (rule, path.lams[i], path.budgets[i], nonzeros[i], self.mean[i], self.se[i])
            for rule, i in (("minimum", self.index_min), ("one se", self.index_1se))
        ]
        notes = ["The minimum is at an edge of the grid: the best fit may lie beyond it."]
        title = f"Cross-validation over {len(self.fold_errors)} folds, {path.form} form"
        header = "rule", "lambda", "budget", "non-zeros", "mean", "se"
        return Summary(title, facts, header, rows, notes * self.at_edge)
