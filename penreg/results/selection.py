"""An information criterion along a path, and the fit that it chooses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from penreg.arrays import Floats
from penreg.cached import cached_property
from penreg.results.fit import Fit
from penreg.results.origin import origin_of
from penreg.results.path import Path, edge_note, plot_axis, scores_frame, sizes_of
from penreg.results.summary import Summarized, Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Summarized):
    """The point of a path that a criterion prefers, as `Model.select` returns it.

    Attributes
    ----------
    path
        The path whose points were compared.
    criterion
        "AIC", "BIC", "EBIC" or "LOO".
    values
        The criterion at each point. It is infinite at the points that were not considered.
    df
        The degrees of freedom at each point, with the intercept's.
    index
        The most penalized point of least value.
    at_edge
        Whether that point is at an end of those considered.
    at_path_end
        Whether that end is also the whole path's, as lambda_max is: a wider grid has no other fit.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> choice = lasso.select(X, y, criterion="bic", lams=[20, 5, 1])
    >>> choice.lam
    1.0
    >>> choice.predict(X[:2]).round()
    array([204.,  70.])
    >>> table, report, ax = choice.to_frame(), choice.summary(), choice.plot()
    """

    path: Path
    criterion: str
    values: Floats
    df: Floats
    index: int
    at_edge: bool
    at_path_end: bool = False

    def __post_init__(self) -> None:
        choices = {f"least {self.criterion}": self.index}
        object.__setattr__(self, "path", self.path.with_choices(choices))

    @cached_property
    def fit(self) -> Fit:
        """The chosen fit."""
        return self.path[self.index]

    @property
    def lam(self) -> float:
        """The lambda of `fit`."""
        return self.fit.lam

    @property
    def budget(self) -> float:
        """The budget of `fit`."""
        return self.fit.budget

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """Return the predictions of `fit`."""
        return self.fit.predict(X, offset=offset)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each point: lambda, budget, non-zeros, df and the criterion's value."""
        return scores_frame(self.path, df=self.df, value=self.values)

    def plot(
        self, against: Literal["lam", "budget"] | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """Draw the criterion, its minimum, and the numbers of non-zeros.

        The horizontal axis, `against`, is "lam" or "budget". `ax` is the Matplotlib axes to use.
        """
        from penreg.plot.validation import plot_cv

        against, x = plot_axis(self.path, against)
        x = np.where(np.isfinite(self.values), x, np.inf)
        return plot_cv(
            x,
            self.values,
            None,
            sizes_of(self.path),
            ranks=origin_of(self.path).low_rank,
            choices={"minimum": self.index},
            axis=against,
            metric=self.criterion,
            ax=ax,
        )

    def summary(self) -> Summary:
        """Return a report of the choice."""
        path, i = self.path, self.index
        notes = origin_of(path).caveats()
        if self.at_edge:
            notes.append(edge_note(path, i, np.isfinite(self.values), at_path_end=self.at_path_end))
        left_out = np.isinf(self.values).sum()
        if self.criterion == "LOO":
            notes.append("LOO is the approximate leave-one-out error, in cv's default metric.")
            notes += [f"Fits that interpolate are left out: {left_out}."] * bool(left_out)
        elif left_out:
            n = "(positive y)" if origin_of(path).spec.loss.response == "amounts" else "n"
            notes.append(
                f"The errors' scale is estimated, so only fits with at most {n} / 2 degrees of "
                f"freedom are considered: {left_out} of {len(path)} points are left out."
            )
        header = (
            "point",
            "lambda",
            "budget",
            origin_of(path).name_of_size,
            "degrees of freedom",
            self.criterion,
        )
        row = i, self.lam, self.budget, sizes_of(path)[i], self.df[i], self.values[i]
        title = f"Selection by {self.criterion}, {path.form} form"
        return origin_of(path).trimmed(Summary(title, path.summary().facts, header, [row], notes))
