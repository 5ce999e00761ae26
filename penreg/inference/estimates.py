"""What results with an interval for each coefficient share: a table, a report and a plot."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_count, listed
from penreg.plot.intervals import Intervals, plot_intervals
from penreg.results.fit import Fit
from penreg.results.origin import origin_of
from penreg.results.summary import Summarized, Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Summarized):
    """Estimates with intervals, in the data's units, for the features at `columns` of a `fit`."""

    fit: Fit
    columns: Indices
    estimate: Floats
    standard_error: Floats
    lower: Floats
    upper: Floats
    level: float
    _scale: Floats  # What each estimate is multiplied by, to standardize it.

    @property
    def feature_names(self) -> list[str]:
        """The name of each estimate."""
        names = self.fit.feature_names
        return [names[j] for j in self.columns]

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each estimate, indexed by the feature's name."""
        import pandas as pd

        return pd.DataFrame(self._table(), index=pd.Index(self.feature_names, name="feature"))

    def plot(self, ax: Axes | None = None, *, scaled: bool = True, most: int = 25) -> Axes:
        """Draw the estimates with their intervals.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on; by default, a new figure.
        scaled
            Whether to draw standardized coefficients, or else those in the data's units.
        most
            How many features to draw at most, taking the first ones in `summary`.
        """
        shown = np.sort(self._ranking()[: as_count(most, "most")])
        unit = self._scale[shown] if scaled else 1.0
        values = (v[shown] * unit for v in (self.estimate, self.lower, self.upper))
        names = self.feature_names
        ax = plot_intervals({"": Intervals([names[j] for j in shown], *values)}, ax)
        kind = "Standardized coefficient" if np.any(unit != 1) else "Coefficient"
        ax.set_xlabel(f"{kind}, with {self._limits_in_words()}")
        return ax

    def _limits_in_words(self) -> str:
        return f"its {100 * self.level:g}% interval"

    @abstractmethod
    def _table(self) -> dict[str, Floats]:
        """Return the table's columns."""

    @abstractmethod
    def _ranking(self) -> Indices:
        """Return the rows worth showing, the most notable first."""

    def _report(self, title: str, facts: dict[str, Any], notes: list[str]) -> Summary:
        table, names = self._table(), self.feature_names
        rows = [(names[j], *(values[j] for values in table.values())) for j in self._ranking()]
        origin = replace(origin_of(self.fit), relax=0.0)  # Any refit was a step of the method.
        facts = origin.facts() | facts | {"level": self.level}
        if references := origin.schema.references(self.columns[self._ranking()]):
            levels = [f"{name} = {level}" for name, level in references.items()]
            notes = [*notes, f"Levels are compared with their reference: {listed(levels)}."]
        return Summary(title, facts, ("feature", *table), rows, notes)
