"""The draws, and what to do with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_share
from penreg.data.dataset import read_offset
from penreg.data.schema import Schema
from penreg.errors import InputError
from penreg.inference.bayes.diagnostics import diagnose, verdict
from penreg.inference.bayes.prior import GammaPrior
from penreg.plot.intervals import Intervals, plot_intervals
from penreg.plot.traces import plot_traces
from penreg.results.summary import MOST_ROWS, Summarized, Summary
from penreg.runtime.products import combine

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_SHOWN = MOST_ROWS - 3  # The intercept, σ² and λ come first.
_MOST_CHECKED = 200  # R-hat sorts all of a feature's draws, so a summary checks the largest only.
_MOST_DRAWN, _MOST_TRACED = 25, 3  # The features that fit on one figure.
_ENTRIES_AT_ONCE = 2_000_000  # Of rows x draws of predictions: 16 MB.


@dataclass(frozen=True)
class Setting:
    """The data and the prior that a posterior came from."""

    schema: Schema
    rows: int
    has_offset: bool
    spreads: Floats  # The standard deviation of each column.
    shrinkage: float | str | GammaPrior
    q: float
    select: bool | float
    standardize: bool
    burn: int
    settled: bool  # Whether empirical Bayes, if it was used, found a maximum.
    noise_seed: int


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Summarized):
    """Draws from the posterior, in the data's units, from `bayesian_lasso`.

    Attributes
    ----------
    coef
        The coefficients, chains x draws x features.
    intercept, sigma2, shrinkage
        The intercept, the errors' variance and the prior's λ, each chains x draws. The shrinkage is
        λ, not its square, and is constant unless it has a prior.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> posterior = pr.bayesian_lasso(X[["age", "bmi"]], y, draws=200)
    >>> lower, upper = posterior.interval(level=0.99)
    >>> print(lower[1] > 0)  # The interval for bmi leaves out 0.
    True
    >>> list(posterior.predict(X[["age", "bmi"]], level=0.9).columns)
    ['mean', 'lower', 'upper']
    >>> table, report, draws = posterior.to_frame(), posterior.summary(), posterior.to_arviz()
    >>> ax, axes = posterior.plot(), posterior.plot_trace()
    """

    coef: Floats
    intercept: Floats
    sigma2: Floats
    shrinkage: Floats
    _setting: Setting

    @property
    def feature_names(self) -> list[str]:
        """The name of each coefficient."""
        return list(self._setting.schema.names)

    @property
    def median(self) -> Floats:
        """Each coefficient's posterior median. With `select`, many are exactly 0."""
        return np.array([np.median(draws) for draws in self.coef.T])

    @property
    def inclusion(self) -> Floats:
        """The share of draws that have each column in the model."""
        return np.array([np.count_nonzero(draws) for draws in self.coef.T]) / self.sigma2.size

    def interval(self, level: float = 0.95) -> Floats:
        """Return the equal-tailed credible intervals that have probability `level`.

        The result has a row of lower ends and a row of upper ends, with a column for each feature.
        """
        tails = _tails(level)
        return np.transpose([np.quantile(draws, tails) for draws in self.coef.T])

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """Return a table with a row for each feature.

        The columns are the posterior's mean, sd and median, the lower and upper ends of the
        interval at `level`, `inclusion`, and two checks of the chains. Of those, r_hat is near 1 if
        the chains agree, and ess is the effective number of independent draws.
        """
        import pandas as pd

        rows = [_describe(self.coef[..., j], level) for j in range(self.coef.shape[2])]
        return pd.DataFrame(rows, index=pd.Index(self.feature_names, name="feature"))

    def summary(self, level: float = 0.95) -> Summary:
        """Return medians, credible intervals and a verdict on whether the chains have mixed."""
        setting, features = self._setting, self.coef.shape[2]
        checked = self._largest(_MOST_CHECKED, ranked=features > _MOST_SHOWN)
        named = [("(intercept)", self.intercept), *self._scalars(), *self._named(checked)]
        described = [_describe(values, level) for _, values in named]
        inclusion = ["inclusion"] if setting.select else []
        shown = ["median", "lower", "upper", *inclusion, "r_hat", "ess"]
        rows = [
            [name, *(_format(key, row[key]) for key in shown)]
            for (name, _), row in zip(named, described, strict=True)
        ]
        r_hat, effective = np.transpose([(row["r_hat"], row["ess"]) for row in described])
        notes = [verdict([name for name, _ in named], r_hat, effective)]
        notes.append("r_hat is near 1 if the chains mix; ess is the effective number of draws.")
        notes.append("The shrinkage sets the Laplace prior's rate, and is not on lambda's scale.")
        if features > _MOST_SHOWN:
            rows = rows[: len(rows) - len(checked) + _MOST_SHOWN]
            notes.append(
                f"The {_MOST_SHOWN} largest effects are shown, and {len(checked)} were checked. "
                f"to_frame() has all {features}."
            )
        if not setting.settled:
            notes.append(
                "The marginal likelihood has no clear maximum: it levels off as the shrinkage "
                "tends to 0 or to infinity. These intervals are then unreliable; give it a prior."
            )
        kind = {1.0: "lasso", 2.0: "ridge"}.get(setting.q, f"bridge, q = {setting.q:g}")
        return Summary(f"Bayesian {kind}", self._facts(level), ("", *shown), rows, notes)

    def predict(
        self, X: Any, *, level: float | None = None, noise: bool = True, offset: Any = None
    ) -> Any:
        """Return the posterior mean of y for each row of X.

        Given a `level`, return a frame with the columns mean, lower and upper. The interval is
        for a new y of average weight or, with ``noise=False``, for its expected value.
        """
        matrix = self._setting.schema.encode(X)
        count = matrix.shape[0]
        shift = read_offset(X, offset, count, required=self._setting.has_offset)
        mean = combine(matrix, self.coef.mean(axis=(0, 1))) + self.intercept.mean() + shift
        if level is None:
            return mean
        import pandas as pd

        tails, coefs = _tails(level), self.coef.reshape(self.sigma2.size, -1)
        base = self.intercept.ravel()
        if noise:  # Rows share the noise, so that no row's interval depends on the others.
            rng = np.random.default_rng(self._setting.noise_seed)
            base = rng.normal(base, np.sqrt(self.sigma2.ravel()))
        step = max(1, _ENTRIES_AT_ONCE // len(base))
        slabs = (combine(matrix[at : at + step], coefs.T) + base for at in range(0, count, step))
        lower, upper = np.hstack([np.quantile(slab, tails, axis=1) for slab in slabs]) + shift
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame({"mean": mean, "lower": lower, "upper": upper}, index=index)

    def plot(
        self, fit: Any = None, *, level: float = 0.95, features: Any = None, ax: Axes | None = None
    ) -> Axes:
        """Draw the medians and credible intervals, beside the estimates of `fit` if it is given.

        Each is multiplied by its column's standard deviation, so that they compare. `features`
        are names or positions, and by default the 25 largest effects.
        """
        columns = self._choose(features, _MOST_DRAWN)
        names, spreads = [self.feature_names[j] for j in columns], self._setting.spreads[columns]
        ends = np.quantile(self.coef[..., columns], [0.5, *_tails(level)], axis=(0, 1)) * spreads
        methods = {"Posterior median": Intervals(names, *ends)}
        if fit is not None:
            estimates = dict(
                zip(getattr(fit, "feature_names", ()), getattr(fit, "coef", ()), strict=False)
            )
            if lacking := [name for name in names if name not in estimates]:
                raise InputError(f"fit has no feature {lacking[0]!r}. Give a fit to the same X.")
            others = np.array([estimates[name] for name in names]) * spreads
            methods["Penalized fit"] = Intervals(names, others)
        ax = plot_intervals(methods, ax)
        ax.set_xlabel(f"Standardized coefficient, with its {100 * level:g}% credible interval")
        return ax

    def plot_trace(self, features: Any = None) -> Figure:
        """Draw each chain's course and histogram, for σ², λ and some features (the 3 largest)."""
        return plot_traces([*self._scalars(), *self._named(self._choose(features, _MOST_TRACED))])

    def to_arviz(self) -> Any:
        """Return the draws as the `DataTree` that ArviZ's functions take."""
        from arviz_base import from_dict

        draws = {"coef": self.coef, "intercept": self.intercept, **dict(self._scalars())}
        return from_dict(
            {"posterior": draws},
            sample_dims=["chain", "draw"],
            coords={"feature": self.feature_names},
            dims={"coef": ["feature"]},
            check_conventions=False,
        )

    def _facts(self, level: float) -> dict[str, str]:
        """Describe the prior and the run, for the head of the summary."""
        setting = self._setting
        chains, draws, features = self.coef.shape
        seen = "standardized coefficients" if setting.standardize else "coefficients as reported"
        facts = {
            "shrinkage": self._shrinkage_in_words(),
            "prior on": f"the {seen}",
            "data": f"{setting.rows} rows, {features} features",
            "draws": f"{chains} x {draws}, each chain after {setting.burn} discarded",
            "intervals": f"{100 * level:g}% credible, equal-tailed",
        }
        if setting.select:
            each = f"each column is in with probability {setting.select:g}"
            facts["prior on models"] = (
                "every size is equally likely" if setting.select is True else each
            )
            facts["model size"] = f"{self.inclusion.sum():.1f} on average"
        return facts

    def _scalars(self) -> list[tuple[str, Floats]]:
        scalars = [("sigma2", self.sigma2)]
        if isinstance(self._setting.shrinkage, GammaPrior):  # Otherwise it is not sampled.
            scalars.append(("shrinkage", self.shrinkage))
        return scalars

    def _named(self, columns: Indices) -> list[tuple[str, Floats]]:
        return [(self._setting.schema.names[j], self.coef[..., j]) for j in columns]

    def _largest(self, most: int, ranked: bool = False) -> Indices:
        """Return the columns whose mean effects are largest, ranked or in their own order."""
        effects = np.abs(self.coef.mean(axis=(0, 1))) * self._setting.spreads
        largest = np.argsort(-effects, kind="stable")[:most]
        return largest if ranked else np.sort(largest)

    def _choose(self, features: Any, most: int) -> Indices:
        if features is None:
            return self._largest(most)
        names = self.feature_names
        wanted = [features] if isinstance(features, str | Integral) else list(features)
        for feature in wanted or [None]:  # An empty list is refused too.
            if feature not in (range(len(names)) if isinstance(feature, Integral) else names):
                raise InputError(
                    f"features has {feature!r}, which is no feature's name or position."
                )
        return np.array([names.index(f) if isinstance(f, str) else f for f in wanted])

    def _shrinkage_in_words(self) -> str:
        given = self._setting.shrinkage
        if isinstance(given, GammaPrior):
            return f"its square has the prior Gamma({given.shape:g}, rate {given.rate:.4g})"
        how = "by empirical Bayes" if given == "empirical" else "fixed"
        return f"{self.shrinkage[0, 0]:.4g}, {how}"


def _tails(level: float) -> Sequence[float]:
    level = as_share(level, "level")
    return (1 - level) / 2, (1 + level) / 2


def _describe(draws: Floats, level: float) -> dict[str, float]:
    median, lower, upper = np.quantile(draws, [0.5, *_tails(level)])
    r_hat, ess = diagnose(draws)
    return {
        "mean": draws.mean(),
        "sd": draws.std(),
        "median": median,
        "lower": lower,
        "upper": upper,
        "inclusion": np.count_nonzero(draws) / draws.size,
        "r_hat": r_hat,
        "ess": ess,
    }


def _format(key: str, value: float) -> str:
    spec = {"inclusion": ".2f", "r_hat": ".3f", "ess": ".0f"}.get(key, ".4g")
    return "" if np.isnan(value) else format(value, spec)
