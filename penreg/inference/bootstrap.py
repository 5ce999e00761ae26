"""Refit any model to resampled data, to see how much the fit varies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.cached import cached_property
from penreg.data.checks import as_count, as_share
from penreg.data.dataset import read_dataset
from penreg.data.memory import require_memory
from penreg.errors import InputError, UnsupportedError
from penreg.fitting.grid import Target
from penreg.fitting.tracer import Tracer
from penreg.inference.estimates import Estimates
from penreg.inference.refits import Draw, Refits
from penreg.inference.resampling import Pairs, Residuals, why_not_residuals
from penreg.model import Model, require_model
from penreg.results.fit import Fit
from penreg.results.origin import origin_of
from penreg.results.summary import Summary
from penreg.runtime.parallel import choose_jobs

if TYPE_CHECKING:
    import pandas as pd

# These take minutes for the quickest model, and days for most.
_MOST_DRAWS = 1_000_000
_BYTES_PER_COEFFICIENT = 32  # Its value and column, and two copies for the quantiles.
_SCHEMES = {
    "residual": "residuals, around the thresholded fit",
    "wild": "residuals with random signs, around the thresholded fit",
    "pairs": "pairs (rows drawn with replacement)",
}


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Estimates):
    """A fit and how it varies over resamples, from `bootstrap`.

    Arrays have an entry for each feature.

    Attributes
    ----------
    fit, columns
        The fit to the data as given, and the positions of the features reported.
    level
        The share of the resampled fits between `lower` and `upper`.
    estimate, standard_error
        The fit's coefficient, and the standard deviation of the resamples'.
    lower, upper
        The quantiles of the resampled fits that leave `level` of them between. They are not a
        confidence interval, since every resample is shrunk as the fit is: for one, use `debiased`.
    frequency
        The share of the resamples in which the coefficient is not zero.
    scheme
        "residual", "wild" or "pairs".
    intercepts
        The intercept of each resample.
    redrawn
        How many resamples had no fit, as when a class vanished, and were drawn again.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> result = pr.bootstrap(lasso, X, y, lam=5, draws=50)
    >>> result.coefs.shape
    (50, 10)
    >>> table, report, ax = result.to_frame(), result.summary(), result.plot()
    """

    frequency: Floats
    scheme: str
    intercepts: Floats
    redrawn: int
    _used_coefs: Floats  # `coefs`, less the features that no resample selects.
    _limits_are_quantiles: bool = False  # Release 0.1.0 stored other limits.

    @cached_property
    def coefs(self) -> Floats:
        """The resamples' coefficients, draws x features."""
        coefs = np.zeros((len(self.intercepts), len(self.estimate)))
        coefs[:, self.frequency > 0] = self._used_coefs
        return coefs

    def summary(self) -> Summary:
        """Return a report with the most often selected features first."""
        facts: dict[str, Any] = {"resamples": f"{len(self.intercepts)} of {_SCHEMES[self.scheme]}"}
        if origin_of(self.fit).spec.penalty is not None:
            budget = {} if np.isnan(self.fit.budget) else {"budget": self.fit.budget}
            facts = {"lambda": self.fit.lam} | budget | facts
        notes = [
            "Frequency is the share of resamples that select the feature.",
            f"Lower and upper are {self._limits_in_words()}. They show how the penalized fit "
            "varies, and are not a confidence interval. For one, use debiased.",
        ]
        if self.redrawn:
            notes.append(f"{self.redrawn} resamples had no fit, and were drawn again.")
        if never := len(self.estimate) - len(self._ranking()):
            notes.append(f"Features never selected: {never}. That does not show them to be 0.")
        return self._report("Bootstrap", facts, notes)

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each feature. Its header says what the limits are."""
        header = self._quantiles if self._limits_are_quantiles else None
        return super().to_frame().rename_axis(columns=header)

    def _limits_in_words(self) -> str:
        if not self._limits_are_quantiles:
            return "the limits that penreg 0.1.0 gave"
        return f"the {self._quantiles} of the resampled fits"

    @property
    def _quantiles(self) -> str:
        return f"{50 * (1 - self.level):g}%-{50 * (1 + self.level):g}% quantiles"

    def _table(self) -> dict[str, Floats]:
        names = "estimate", "standard_error", "lower", "upper", "frequency"
        return {name: getattr(self, name) for name in names}

    def _ranking(self) -> Indices:
        order = np.lexsort((-np.abs(self.fit.scaled_coef), -self.frequency))
        return order[(self.frequency[order] > 0) | (self.estimate[order] != 0)]


def bootstrap(
    model: Model,
    X: Any,
    y: Any,
    *,
    lam: float | None = None,
    budget: float | None = None,
    fraction: float | None = None,
    draws: int = 1000,
    level: float = 0.95,
    scheme: Literal["pairs", "residual", "wild", "auto"] = "pairs",
    seed: int = 0,
    n_jobs: int | None = None,
    weights: Any = None,
    offset: Any = None,
) -> Bootstrap:
    """Refit a model to resamples of the data, to see how much the fit varies.

    Whatever a fit learns from data, such as adaptive weights, is learned again in each resample.
    The result is a `Bootstrap`.

    Parameters
    ----------
    model
        The `Model` to refit.
    X, y, weights, offset
        As for `Model.fit`.
    lam, budget, fraction
        As for `Model.fit`. A fraction is turned into a budget once, on the data as given.
    draws
        The number of resamples, at most a million.
    level
        The share of the resampled fits between `lower` and `upper`.
    scheme
        "pairs", or "auto", resamples rows, and suits any model. "residual" keeps X, and resamples
        the residuals of a thresholded fit. "wild" is its version for errors of unequal variance.
    seed, n_jobs
        The result depends on the seed, and never on the number of workers.

    Examples
    --------
    Every resample selects bmi, and none selects age.

    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> pr.bootstrap(lasso, X[["age", "bmi"]], y, lam=25, draws=50).frequency
    array([0., 1.])
    """
    require_model(model)
    target = Target.checked(model, lam, budget, fraction)
    draws, seed = as_count(draws, "draws", minimum=2), as_count(seed, "seed", minimum=0)
    if draws > _MOST_DRAWS:
        raise InputError(
            f"draws asks for {draws:,} fits, and the limit is {_MOST_DRAWS:,}. A few thousand "
            "are enough."
        )
    level = as_share(level, "level")
    if scheme not in ("auto", *_SCHEMES):
        raise InputError(f'scheme must be "pairs", "residual" or "wild"; got {scheme!r}.')
    choose_jobs(n_jobs, 0.0, threads=True)  # Refuses a bad n_jobs before any work.
    data = read_dataset(
        X,
        y,
        weights=weights,
        offset=offset,
        drop_first=True,
        response=model.loss.response,
        caller="bootstrap",
    )[0]
    tracer = Tracer(model, data, condense=False)
    grid = tracer.grid_at(target)
    solution, budgets = tracer.solve(grid)
    fit, problem = tracer.as_path(solution, budgets, solution)[0], tracer.problem
    selected = int(np.count_nonzero(fit.coef))  # A resample selects about as many.
    job = f"Keeping {draws:,} draws of {selected:,} coefficients"
    require_memory(_BYTES_PER_COEFFICIENT * draws * selected, job, "Ask for fewer draws.")
    source: Pairs | Residuals
    if scheme in ("pairs", "auto"):
        scheme, source = "pairs", Pairs(data)
    else:
        if obstacle := why_not_residuals(fit, problem, target.by_budget):
            raise UnsupportedError(f'scheme="{scheme}" does not apply: {obstacle}. Use "pairs".')
        source = Residuals.around(fit, problem, data, wild=scheme == "wild")
    results = Refits(model, grid, source, seed).run(draws, n_jobs, tracer.threads)
    return _summarize(results, fit, level, problem.design.scale, scheme)


def _summarize(
    results: list[Draw], fit: Fit, level: float, scale: Floats, scheme: str
) -> Bootstrap:
    """Turn the resamples' coefficients into standard errors, quantiles and frequencies."""
    used = np.unique(np.concatenate([result.columns for result in results]))
    coefs = np.zeros((len(results), len(used)))
    for row, result in zip(coefs, results, strict=True):
        row[np.searchsorted(used, result.columns)] = result.coef
    standard_error, frequency, lower, upper = np.zeros((4, len(fit.coef)))
    standard_error[used] = coefs.std(axis=0, ddof=1)
    frequency[used] = (coefs != 0).mean(axis=0)
    lower[used], upper[used] = np.quantile(coefs, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return Bootstrap(
        fit=fit,
        columns=np.arange(len(fit.coef)),
        estimate=fit.coef,
        standard_error=standard_error,
        lower=lower,
        upper=upper,
        level=level,
        _scale=scale,
        frequency=frequency,
        scheme=scheme,
        intercepts=np.array([result.intercept for result in results]),
        redrawn=sum(result.redrawn for result in results),
        _used_coefs=coefs,
        _limits_are_quantiles=True,
    )
