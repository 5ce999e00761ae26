"""Select the features that enter early in many half samples, with a bound on the false ones."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.checks import as_count, as_number
from penreg.errors import InputError
from penreg.fitting.intake import read_rows
from penreg.fitting.tracer import Tracer
from penreg.inference.half_samples import HalfSamples, selectable, units_of
from penreg.model import Model, require_model
from penreg.problem import Specification
from penreg.results.summary import Summarized, Summary
from penreg.runtime.parallel import choose_jobs, run_tasks

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_USUAL_THRESHOLD = 0.9  # The default size is the largest that keeps the threshold to this.
_ROWS_PER_FEATURE = 4  # Nor does it take more features than half of a half sample's rows.
_SMALL_SIZE = 5  # Data often have more real effects than this, which then crowd each other out.
_FEWEST_ROWS = 2 * _ROWS_PER_FEATURE  # Each half then has two rows for each of two features.
_MOST_PAIRS = 100_000  # A frequency's Monte Carlo error is then at most 0.002.
_SPARE_POINTS = 2  # Solving these further lambdas costs less than a second call would.


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Summarized):
    """How often each feature is picked in a half of the rows, from `stability_selection`.

    Attributes
    ----------
    feature_names
        The name of each feature.
    frequency
        The share of the half samples, for each feature. It is NaN where the penalty can't select.
    threshold
        The frequency from which a feature is selected.
    size, pairs
        The features taken in each half sample, and the number of splits into halves.
    false_selections
        The bound on the expected number of false selections. Where the penalty selects whole
        groups, this and `size` count groups.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> result = pr.stability_selection(lasso, X, y, size=2, pairs=10)
    >>> result.selected
    ['bmi', 's5']
    >>> table, report, ax = result.to_frame(), result.summary(), result.plot()
    """

    feature_names: list[str]
    frequency: Floats
    threshold: float
    size: int
    pairs: int
    false_selections: float
    _spec: Specification
    _rows: int
    _counted: str  # "features" or "groups"

    @property
    def selected(self) -> list[str]:
        """The names of the features whose frequency reaches the threshold, in their order."""
        return [self.feature_names[j] for j in np.flatnonzero(self._is_selected)]

    def to_frame(self) -> pd.DataFrame:
        """Return `frequency` and `selected`, indexed by feature."""
        import pandas as pd

        table = {"frequency": self.frequency, "selected": self._is_selected}
        return pd.DataFrame(table, index=pd.Index(self.feature_names, name="feature"))

    def plot(self, ax: Axes | None = None, *, most: int = 25) -> Axes:
        """Draw the `most` highest frequencies, and the threshold."""
        from penreg.plot.frequencies import plot_frequencies

        shown = self._ranking[: as_count(most, "most")]
        names, chosen = [self.feature_names[j] for j in shown], self._is_selected[shown]
        return plot_frequencies(names, self.frequency[shown], chosen, self.threshold, ax)

    def summary(self) -> Summary:
        """Return a report with the most often selected features first."""
        first = f"{self.size} {self._counted}" if self.size > 1 else self._counted.removesuffix("s")
        facts = {
            "loss": self._spec.loss,
            "penalty": self._spec.penalty,
            "data": f"{self._rows} rows, {len(self.frequency)} features",
            "half samples": f"{2 * self.pairs}, each with its first {first}",
            "threshold": f"{self.threshold:.3g}",
            f"expected false {self._counted}": f"at most {self.false_selections:g}",
            "features selected": len(self.selected),
        }
        rows = [
            (self.feature_names[j], self.frequency[j], "yes" if self._is_selected[j] else "")
            for j in self._ranking
        ]
        notes = ["A feature that is not selected may still have an effect."]
        if not self.selected or self.size < _SMALL_SIZE:
            notes.append("To find more, raise false_selections, which allows a larger size.")
        if others := np.isnan(self.frequency).sum():
            notes.append(f"Features left out, as unpenalized, excluded or constant: {others}.")
        return Summary(
            "Stability selection", facts, ("feature", "frequency", "selected"), rows, notes
        )

    @property
    def _is_selected(self) -> Mask:
        return self.frequency >= self.threshold

    @property
    def _ranking(self) -> Indices:
        return np.argsort(-self.frequency, kind="stable")[: np.count_nonzero(self.frequency > 0)]


def stability_selection(
    model: Model,
    X: Any,
    y: Any,
    size: int | None = None,
    false_selections: float = 1,
    seed: int = 0,
    *,
    pairs: int = 50,
    groups: Any = None,
    n_jobs: int | None = None,
    weights: Any = None,
    offset: Any = None,
) -> Stability:
    r"""Select the features that the model picks in most random halves of the rows.

    Each half takes the first fit on its path that has q of the p features. A feature is selected if
    its share of the halves reaches a threshold t. The number V of false selections then has

    .. math:: E[V] \le q^2 / ((2 t - 1) p)

    This holds if no false feature is likelier to enter than one picked at random (Meinshausen and
    Bühlmann 2010). The halves are complementary pairs, for which it needs no more (Shah and
    Samworth 2013). The result is a `Stability`.

    Parameters
    ----------
    X, y, weights, offset
        As for `Model.fit`.
    model
        Any whose penalty sets coefficients to zero.
    size
        q. By default it is the largest that keeps the threshold to 0.9, up to a quarter of n.
    false_selections
        The bound, from which the threshold follows.
    seed, pairs, n_jobs
        The result depends on the seed and the number of splits, and never on the workers.
    groups
        One label for each row. No group is split between halves.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> pr.stability_selection(lasso, X, y, size=2, pairs=10).selected
    ['bmi', 's5']
    """
    require_model(model)
    bound = as_number(false_selections, "false_selections", positive=True)
    seed, pairs = as_count(seed, "seed", minimum=0), as_count(pairs, "pairs")
    if pairs > _MOST_PAIRS:
        raise InputError(f"pairs is {pairs:,}, and the limit is {_MOST_PAIRS:,}. 50 are enough.")
    choose_jobs(n_jobs, 0.0, threads=True)  # Refuses a bad n_jobs before any work.
    data, labels = read_rows(model, X, y, weights, offset, groups=groups)
    if data.count < _FEWEST_ROWS:
        raise InputError(f"Half samples need {_FEWEST_ROWS} rows in all, but X has {data.count}.")
    whole = Tracer(model, data, condense=False)
    candidates = selectable(whole)
    units = units_of(whole.problem, candidates)
    p = int(units.max())
    size = _checked_size(size, p, data.count, bound)

    halves = HalfSamples(model, data, labels.get("groups"), units, size, seed)
    started = time.thread_time()
    # The first pair shows how far down the path the others are likely to go.
    first, points = halves.pair(0)
    seconds = (time.thread_time() - started) * pairs
    others = run_tasks(
        replace(halves, points=points + _SPARE_POINTS).pair,
        range(1, pairs),
        n_jobs=choose_jobs(n_jobs, seconds, threads=whole.threads),
        threads=whole.threads,
        label="Stability selection",
    )
    taken = np.concatenate([first, *(own for own, _ in others)])
    counts = np.bincount(taken, minlength=p + 1)
    frequency = np.where(candidates, counts[units] / (2 * pairs), np.nan)
    # The bound on E[V], solved for t. With one division, t rounds as an equal frequency does.
    threshold = (p * bound + size**2) / (2 * p * bound)
    names = list(data.schema.names)
    counted = "groups" if p < candidates.sum() else "features"
    return Stability(names, frequency, threshold, size, pairs, bound, model, data.count, counted)


def _checked_size(size: int | None, p: int, rows: int, bound: float) -> int:
    """Return q, for which the threshold must not pass 1."""
    most = min(math.isqrt(int(p * bound)), p - 1)
    if most < 1:
        raise InputError(
            f"With {p} features or groups, no threshold keeps false_selections to {bound:g}. "
            "It needs two to select from, and a bound of at least 1 over their number."
        )
    if size is None:
        usual = math.isqrt(int((2 * _USUAL_THRESHOLD - 1) * p * bound))
        return max(min(usual, most, rows // _ROWS_PER_FEATURE), 1)
    if (size := as_count(size, "size")) > most:
        raise InputError(
            f"size={size} is too many of the {p} features or groups to keep false_selections to "
            f"{bound:g}. Give a size of at most {most}, or raise false_selections."
        )
    return size
