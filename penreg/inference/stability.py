"""Select the features that enter early in many half samples, with a bound on the false ones."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.data.checks import as_count, as_number
from penreg.data.dataset import Dataset
from penreg.data.folds import split_rows
from penreg.errors import InputError, UnsupportedError
from penreg.fitting.intake import read_rows
from penreg.fitting.pilot import strata_of
from penreg.fitting.tracer import Tracer
from penreg.model import Model, require_model
from penreg.problem import Problem, Specification
from penreg.results.summary import Summarized, Summary
from penreg.runtime.parallel import choose_jobs, run_tasks
from penreg.runtime.threads import own_threads
from penreg.solvers.base import RunawayError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_USUAL_THRESHOLD = 0.9  # The default size is the largest that keeps the threshold to this.
_ROWS_PER_FEATURE = 4  # Nor does it take more features than half of a half sample's rows.
_SMALL_SIZE = 5  # Data often have more real effects than this, which then crowd each other out.
_FEWEST_ROWS, _MOST_PAIRS = 8, 100_000
# Lambda falls by this ratio from one point to the next, for so many points at a time, and in all.
_STEP, _POINTS_AT_ONCE, _MOST_POINTS = 0.9, 8, 90
_SPARE_POINTS = 2  # These cost less than a second call would.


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
    _counted: str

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
        facts = {
            "loss": self._spec.loss,
            "penalty": self._spec.penalty,
            "data": f"{self._rows} rows, {len(self.frequency)} features",
            "half samples": f"{2 * self.pairs}, each with its first {self.size} {self._counted}",
            "threshold": f"{self.threshold:.3g}",
            f"expected false {self._counted}": f"at most {self.false_selections:g}",
            "features selected": len(self.selected),
        }
        rows = [
            (self.feature_names[j], self.frequency[j], "yes" * bool(self._is_selected[j]))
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
    choose_jobs(n_jobs, 0.0, threads=True)
    data, labels = read_rows(model, X, y, weights, offset, groups=groups)
    if data.count < _FEWEST_ROWS:
        raise InputError(f"Half samples need {_FEWEST_ROWS} rows in all, but X has {data.count}.")
    whole = Tracer(model, data, condense=False)
    candidates = _candidates(whole)
    units = _units(whole.problem, candidates)
    p = int(units.max())
    size = _checked_size(size, p, data.count, bound)

    halves = _Halves(model, data, labels.get("groups"), units, size, seed)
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
    counts = np.bincount(np.concatenate([first, *(own for own, _ in others)]), minlength=p + 1)
    frequency = np.where(candidates, counts[units] / (2 * pairs), np.nan)
    threshold = (1 + size**2 / (p * bound)) / 2
    names, counted = list(data.schema.names), "groups" if p < candidates.sum() else "features"
    return Stability(names, frequency, threshold, size, pairs, bound, model, data.count, counted)


@dataclass(frozen=True, eq=False)
class _Halves:
    """The work for one split. It solves `points` of each path at first."""

    spec: Specification
    data: Dataset
    groups: Any
    units: Indices
    size: int
    seed: int
    points: int = _POINTS_AT_ONCE

    def pair(self, index: int) -> tuple[Indices, int]:
        """Return the units that each half takes, joined, and the most points that it needed."""
        data, seed = self.data, int(np.random.default_rng([self.seed, index]).integers(2**32))
        strata = strata_of(self.spec.loss, data)
        splits = split_rows(2, data.weights, y=data.y, groups=self.groups, strata=strata, seed=seed)
        with own_threads(most=1):  # As in a worker, so that sums are rounded alike.
            taken, points = zip(
                *(self._first(data.keeping(rows)) for rows in splits.test), strict=True
            )
        return np.concatenate(taken), max(points)

    def _first(self, half: Dataset) -> tuple[Indices, int]:
        """Return the units of the first fit that has `size`; of any more, the largest."""
        tracer = Tracer(self.spec, half)
        lams = tracer.lam_max() * _STEP ** np.arange(1, _MOST_POINTS + 1)
        whole = not half.responses and tracer.problem.penalty.couplings  # Ties are not broken.
        taken, done, stop = np.empty(0, np.intp), 0, self.points
        while done < len(lams) and lams[0] > 0:
            try:
                solution = tracer.solve_lams(lams[done:stop], "penalized", may_end=True)[0]
            except RunawayError:
                break
            features, _, coefs, _ = tracer.problem.in_data_units(solution)
            for squares in (np.atleast_3d(coefs) ** 2).sum(axis=2):
                used = (squares > 0) & (self.units[features] > 0)
                units, places = np.unique(self.units[features[used]], return_inverse=True)
                ranked = units[np.argsort(-np.bincount(places, squares[used]), kind="stable")]
                done += 1
                if len(ranked) <= self.size or not whole:
                    taken = ranked[: self.size]
                if len(ranked) >= self.size:
                    return taken, done
            if solution.ending:
                break
            stop = done + _POINTS_AT_ONCE
        return taken, max(done, 1)


def _candidates(whole: Tracer) -> Mask:
    """Return the features that the penalty may select, or refuse a model that selects none."""
    problem, lam_max = whole.problem, whole.lam_max() if whole.problem.spec.penalty else np.inf
    spec, schema = problem.stated
    penalized = (problem.penalty.support & problem.movable)[: problem.stated_size]
    candidates = np.logical_or.reduce(penalized.reshape(schema.size, -1), axis=1)
    if 0 < lam_max < np.inf:
        solution = whole.solve_lams(lam_max * np.array([1.0, _STEP]), "penalized", may_end=True)[0]
        features, coefs = problem.in_data_units(solution)[:2]
        entered = np.atleast_3d(coefs).any(axis=2) & candidates[features]
        candidates[features[entered[0]]] = False  # Bounds or ties keep these from zero.
        if candidates.any() and not (
            problem.penalty.couplings and entered[-1].sum() >= candidates.sum()
        ):
            return candidates
    if lam_max == 0:
        raise InputError("No feature enters the model at any lambda, as when y is constant.")
    raise UnsupportedError(
        f"Stability selection needs a penalty that lets features in a few at a time, as L1() does, "
        f"but this model's is {spec.penalty!r}. Add L1() to it."
    )


def _units(problem: Problem, candidates: Mask) -> Indices:
    """Number from 1 what is selected: a group that enters whole, or a feature. The rest get 0."""
    shrinkage, size = problem.penalty.shrinkage, problem.stated_size
    firsts = np.arange(0, size, size // len(candidates))  # Each feature's first coefficient.
    labels = firsts
    if shrinkage.groups is not None:
        whole = (shrinkage.groups >= 0) & (shrinkage.weights(1) == 0)
        labels = np.where(whole[firsts], -1 - shrinkage.groups[firsts], firsts)
    units = np.zeros(len(candidates), np.intp)
    units[candidates] = 1 + np.unique(labels[candidates], return_inverse=True)[1]
    return units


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
