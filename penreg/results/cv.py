"""A cross-validation curve, and the fits that it chooses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from penreg.arrays import Floats
from penreg.cached import cached_property
from penreg.errors import InputError
from penreg.results.fit import Fit
from penreg.results.origin import origin_of
from penreg.results.path import Path, edge_note, plot_axis, scores_frame, sizes_of
from penreg.results.summary import Summarized, Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Rule = Literal["min", "1se"]
_SECOND_RULE = "The second rule takes the most penalized fit within one standard error of the best."
#: Why a custom loss may have no held-out value, and what to do.
OUTSIDE_DOMAIN = (
    'a held-out row\'s eta is outside the domain of the loss. Use a metric such as "mse", or '
    'write the loss for an eta that may be any number, as with link="log".'
)


@dataclass(frozen=True, eq=False, repr=False)
class CV(Summarized):
    """The held-out error, or score, at each point of a path, as `Model.cv` returns it.

    It offers two choices. `fit_min` has the best error, and `fit_1se` is the most penalized fit
    within one standard error of that.

    Attributes
    ----------
    path
        The path on all the data.
    fold_errors
        Each fold's error at each point, folds x points.
    mean, se
        The weighted mean of the folds' errors, and its standard error. Both are NaN at a point
        that some fold can't score, and `se` is NaN if there is one fold only.
    metric
        The name of the error.
    index_min, index_1se
        The best point, and the most penalized point within one standard error of it.
    at_edge
        Whether the best point is at an end of the grid.
    at_path_end
        Whether that end is also the whole path's, as lambda_max is: a wider grid has no other fit.
    greater_is_better
        Whether the metric is a score, whose best value is its greatest.
    folds_left_out
        The folds, numbered from 0, that have no finite optimum. `fold_errors` has the others.
    partial_refits
        How many of the folds' relaxed refits had to keep some of the penalty.
    outside_domain
        At how many points the loss, as the metric, is not defined for some held-out row.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> cv = lasso.cv(X, y, lams=[20, 3, 1], folds=5)
    >>> cv.lam_min, cv.lam_1se
    (1.0, 3.0)
    >>> cv.predict(X[:2], rule="1se").round()
    array([201.,  77.])
    >>> table, report, ax = cv.to_frame(), cv.summary(), cv.plot()
    """

    path: Path
    fold_errors: Floats
    mean: Floats
    se: Floats
    metric: str
    index_min: int
    index_1se: int
    at_edge: bool
    greater_is_better: bool = False
    folds_left_out: tuple[int, ...] = ()
    partial_refits: int = 0
    at_path_end: bool = False
    outside_domain: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", self.path.with_choices(self._choices))

    @cached_property
    def fit_min(self) -> Fit:
        """The best fit: that of least error, or of greatest score."""
        return self.path[self.index_min]

    @cached_property
    def fit_1se(self) -> Fit:
        """The most penalized fit within one standard error of the best."""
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

    def predict(self, X: Any, rule: Rule = "min", *, offset: Any = None) -> Floats:
        """Return the predictions of `fit_min`, or with ``rule="1se"`` those of `fit_1se`."""
        fit = self.fit_min if as_rule(rule) == "min" else self.fit_1se
        return fit.predict(X, offset=offset)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each point: lambda, budget, non-zeros, and the error with its se."""
        return scores_frame(self.path, mean=self.mean, se=self.se)

    def plot(
        self, against: Literal["lam", "budget"] | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """Draw the error with its standard errors, both choices, and the numbers of non-zeros.

        The horizontal axis, `against`, is "lam" or "budget". `ax` is the Matplotlib axes to use.
        """
        from penreg.plot.validation import plot_cv

        against, x = plot_axis(self.path, against)
        return plot_cv(
            x,
            self.mean,
            self.se if self._has_se else None,
            sizes_of(self.path),
            ranks=origin_of(self.path).low_rank,
            choices=self._choices,
            axis=against,
            metric=self.metric,
            ax=ax,
        )

    def summary(self) -> Summary:
        """Return a report of the two choices."""
        path, sizes = self.path, sizes_of(self.path)
        metric = self.metric + " (greater is better)" * self.greater_is_better
        facts = {**path.summary().facts, "metric": metric}
        rows = [
            (rule, path.lams[i], path.budgets[i], sizes[i], self.mean[i], self.se[i])
            for rule, i in self._choices.items()
        ]
        over = f"{len(self.fold_errors)} folds" if self._has_se else "one split"
        title = f"Cross-validation over {over}, {path.form} form"
        header = "rule", "lambda", "budget", origin_of(path).name_of_size, *self._headings
        shown = slice(None) if self._has_se else slice(-1)
        notes = [_SECOND_RULE] * self._has_se + self._notes()
        summary = Summary(title, facts, header[shown], [row[shown] for row in rows], notes)
        return origin_of(path).trimmed(summary)

    @property
    def _choices(self) -> dict[str, int]:
        best = {"best" if self.greater_is_better else "minimum": self.index_min}
        return best | {"one standard error": self.index_1se} if self._has_se else best

    @property
    def _headings(self) -> tuple[str, str]:
        return "held-out score" if self.greater_is_better else "held-out error", "standard error"

    @property
    def _has_se(self) -> bool:
        return len(self.fold_errors) > 1

    def _notes(self) -> list[str]:
        notes = []
        if self.at_edge:
            scored = ~np.isnan(self.mean)
            notes.append(edge_note(self.path, self.index_min, scored, at_path_end=self.at_path_end))
        if not self._has_se:
            notes.append('One split gives no standard error, so the rule "1se" is the rule "min".')
        if left_out := ", ".join(map(str, self.folds_left_out)):
            notes.append(
                f"Folds left out: {left_out}. They have no finite optimum, as unpenalized columns "
                "separate their training rows or outnumber them."
            )
        if outside := self.outside_domain:
            notes.append(f"Points left out: {outside} of {len(self.mean)}, where {OUTSIDE_DOMAIN}")
        if (unscored := np.isnan(self.mean).sum() - outside) > 0:
            notes.append(
                f"Points left out: {unscored} of {len(self.mean)}. In some fold they have no "
                "finite optimum, or the metric is NaN."
            )
        if self.partial_refits:
            notes.append(
                f"{self.partial_refits} of the folds' {self.fold_errors.size} refits have no "
                "finite optimum without the penalty, as their columns separate training rows or "
                "outnumber them. They keep some of it."
            )
        return notes + origin_of(self.path).caveats()


def as_rule(rule: Any) -> Rule:
    """Return the name of a rule of choice."""
    if not isinstance(rule, str) or rule not in ("min", "1se"):
        raise InputError(f'rule must be "min" or "1se"; got {rule!r}.')
    return cast(Rule, rule)
