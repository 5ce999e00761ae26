"""Cross-validation curves over a grid of parameters, and the combination that they choose."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.cached import cached_property
from penreg.errors import InputError
from penreg.results.cv import CV, Rule
from penreg.results.fit import Fit
from penreg.results.origin import origin_of
from penreg.results.path import plot_axis
from penreg.results.summary import Summarized, Summary
from penreg.terms.term import brief

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_COLUMNS = "lam", "budget", "nonzeros", "mean", "se"


def combinations_of(grid: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Return each combination of a grid's values, with the last parameter changing fastest."""
    return [dict(zip(grid, each, strict=True)) for each in product(*grid.values())]


def describe(params: dict[str, Any]) -> str:
    """Write a combination of values as they would be passed."""
    return ", ".join(f"{name}={brief(value)}" for name, value in params.items())


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Summarized):
    """The cross-validation of each combination of a model's parameters, as `tune` returns it.

    Attributes
    ----------
    grid
        The values tried for each parameter.
    cvs
        A `CV` for each combination, with the last parameter changing fastest.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> def build(mix):
    ...     return pr.Model(pr.Squared(), pr.ElasticNet(mix))
    >>> tuning = pr.tune(build, X, y, {"mix": [0.5, 1]}, lams=[5, 1], folds=5)
    >>> tuning.predict(X[:2]).round()
    array([204.,  70.])
    >>> table, report, ax = tuning.to_frame(), tuning.summary(), tuning.plot()
    """

    grid: dict[str, list[Any]]
    cvs: tuple[CV, ...]

    @property
    def index(self) -> int:
        """The best combination's place in `cvs` and `to_frame`. The first wins a tie."""
        return int(self._ranking[0])

    @property
    def params(self) -> dict[str, Any]:
        """The best combination."""
        return dict(self._combinations[self.index])

    @property
    def cv(self) -> CV:
        """The cross-validation at `params`."""
        return self.cvs[self.index]

    @property
    def fit_min(self) -> Fit:
        """The best fit of all."""
        return self.cv.fit_min

    @property
    def fit_1se(self) -> Fit:
        """At `params`, the most penalized fit within one standard error of the best."""
        return self.cv.fit_1se

    def predict(self, X: Any, rule: Rule = "min", *, offset: Any = None) -> Floats:
        """Return the predictions of `fit_min`, or with ``rule="1se"`` those of `fit_1se`."""
        return self.cv.predict(X, rule, offset=offset)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each combination: its values, then its best point and the error there.

        A parameter that is named like one of those columns gets the prefix ``param_``.
        """
        import pandas as pd

        names = ["param_" * (name in _COLUMNS) + name for name in self.grid]
        rows = [(*params.values(), *_best_point(cv)) for params, cv in self._each()]
        return pd.DataFrame(rows, columns=[*names, *_COLUMNS])

    def plot(self, against: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the error against "lam", "budget" or a parameter.

        Against lambda, the default for one parameter, each combination has a curve. Against a
        parameter, by default the one with most values, each value has its best error, with a line
        for each value of a second parameter. Any others are at their best.
        """
        if against is not None and against not in [*self.grid, "lam", "budget"]:
            names = ", ".join(map(repr, [*self.grid, "lam", "budget"]))
            raise InputError(f"against must be one of {names}; got {against!r}.")
        varied = [name for name, values in self.grid.items() if len(values) > 1]
        varied.sort(key=lambda name: -len(self.grid[name]))
        if against is None and len(varied) > 1:
            against = varied[0]
        if against is None or against not in self.grid:
            return self._plot_curves(against, varied or list(self.grid), ax)
        return self._plot_profile(against, [name for name in varied if name != against], ax)

    def summary(self) -> Summary:
        """Return a report of the combinations, best first."""
        best = self.cv.summary()
        facts = {"best": describe(self.params), **best.facts}
        header = *self.grid, "lambda", "budget", "non-zeros", *self.cv._headings
        rows = [
            (*map(brief, self._combinations[i].values()), *_best_point(self.cvs[i]))
            for i in self._ranking
        ]
        notes = ["Each row is a combination at its best lambda.", *self.cv._notes()]
        if unranked := np.count_nonzero(~self._comparable):
            notes.append(
                f"Combinations left out: the last {unranked}. They have no finite optimum in "
                "some folds, so their errors do not compare with the others'."
            )
        count = f"{len(self.cvs)} combination" + "s" * (len(self.cvs) > 1)
        title = best.title.replace("Cross-validation", f"Tuning of {count}")
        shown = slice(None) if len(self.cv.fold_errors) > 1 else slice(-1)
        summary = Summary(title, facts, header[shown], [row[shown] for row in rows], notes)
        return origin_of(self.cv.path).trimmed(summary)

    @cached_property
    def _combinations(self) -> list[dict[str, Any]]:
        return combinations_of(self.grid)

    def _each(self) -> list[tuple[dict[str, Any], CV]]:
        return list(zip(self._combinations, self.cvs, strict=True))

    @property
    def _comparable(self) -> Mask:
        """The combinations scored on the fullest set of folds. Leaving out a hard one flatters."""
        fewest = min((cv.folds_left_out for cv in self.cvs), key=len)
        return np.array([cv.folds_left_out == fewest for cv in self.cvs])

    @cached_property
    def _ranking(self) -> Indices:
        errors = [cv.mean[cv.index_min] * (-1 if cv.greater_is_better else 1) for cv in self.cvs]
        return np.lexsort((errors, ~self._comparable))

    def _plot_curves(self, against: str | None, shown: list[str], ax: Axes | None) -> Axes:
        from penreg.plot.tuning import Line, plot_curves

        curves = []
        for params, cv in self._each():
            axis, x = plot_axis(cv.path, against)
            label = describe({name: params[name] for name in shown})
            curves.append(Line(label, x, cv.mean, cv.se, cv.index_min))
        return plot_curves(curves, self._ranking, axis=axis, metric=self.cv.metric, ax=ax)

    def _plot_profile(self, name: str, others: list[str], ax: Axes | None) -> Axes:
        from penreg.plot.tuning import Line, plot_profile

        # Each combination's rank, as lines x values of `name` x the parameters left over.
        ranks = np.argsort(self._ranking).reshape([len(values) for values in self.grid.values()])
        kept = [list(self.grid).index(each) for each in (*others[:1], name)]
        ranks = np.moveaxis(ranks, kept, range(len(kept)))
        labels = [describe({by: value}) for by in others[:1] for value in self.grid[by]] or [""]
        ranks = ranks.reshape(len(labels), len(self.grid[name]), -1).min(axis=2)

        values = self.grid[name]
        numeric = all(_is_number(value) for value in values)
        x = np.array(values if numeric else range(len(values)), dtype=float)
        lines = []
        for label, row in zip(labels, ranks, strict=True):
            mean, se = np.array([_best_point(self.cvs[i])[-2:] for i in self._ranking[row]]).T
            lines.append(Line(label, x, mean, se, int(row.argmin())))
        return plot_profile(
            lines,
            np.argsort(ranks.min(axis=1)),
            name=name,
            ticks=None if numeric else list(map(brief, values)),
            metric=self.cv.metric,
            optimized=["λ", *others[1:]],
            ax=ax,
        )


def _best_point(cv: CV) -> tuple[float, float, int, float, float]:
    """Return the `_COLUMNS` of a curve's best point."""
    i = cv.index_min
    return cv.lam_min, cv.budget_min, int(cv.path.nonzeros[i]), float(cv.mean[i]), float(cv.se[i])


def _is_number(value: Any) -> bool:
    return (
        isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))
    )
