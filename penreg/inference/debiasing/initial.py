"""The sparse fit that is to be debiased, at a lambda that theory gives."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from penreg.arrays import Floats, Indices
from penreg.data.dataset import Dataset
from penreg.errors import UnboundedError
from penreg.fitting.grid import Grid
from penreg.fitting.relax import still_penalized
from penreg.fitting.tracer import Tracer
from penreg.inference.debiasing.sample import Sample, insufficient_data
from penreg.problem import Specification
from penreg.results.fit import Fit
from penreg.terms.square_root import SquareRoot

# The most coefficients for each row or event. Beyond these, the truth is not sparse enough.
_MOST_PER_ROW, _MOST_PER_EVENT = 2 / 3, 1 / 4
_MOST_FALSE_SHARE = 0.1  # Of the features, however many events there are.
_LEAST_INFORMATION = 5.0  # Σ variance of y at the fit: that of 10 successes in 20 trials.
# The scores' variance is estimated again while it falls to under this share, so many times at most.
_STILL_FALLING, _MOST_ROUNDS = 0.9, 10


class Initial(NamedTuple):
    """A fit, its eta on the fitted rows, and the features that separate rows by themselves."""

    fit: Fit
    eta: Floats
    separating: Indices


def scaled_lasso(spec: Specification, data: Dataset, sample: Sample, features: int) -> Initial:
    """Return the scaled lasso at √(log p / n), which needs no sigma (Sun and Zhang 2012)."""
    tracer = Tracer(replace(spec, loss=SquareRoot()), data)
    lam = np.sqrt(np.log(features) / sample.size)
    solution = tracer.solve(Grid(lams=np.array([lam])))[0]
    fit = tracer.as_path(solution, None, solution)[0]
    _require_sparse(fit, sample, _MOST_PER_ROW)
    return Initial(fit, tracer.problem.eta(solution)[0], np.empty(0, np.intp))


def post_lasso(spec: Specification, data: Dataset, sample: Sample, features: int) -> Initial:
    """Return the refit of the lasso's columns (Belloni, Chernozhukov and Wei 2016).

    Lambda is a normal quantile times √(v / n), for the variance v of a row's score. That is the
    model's own, or the residuals' if they are overdispersed. Unlike the lasso, the refit has the
    right curvature.
    """
    tracer = Tracer(spec, data, relax=1.0)
    problem, eta, variance = tracer.problem, tracer.problem.offset, np.inf
    in_model = float(problem.loss.curvature(problem.y, eta) @ problem.weights)
    quantile = _entry_quantile(sample.events, features)
    for _ in range(_MOST_ROUNDS):
        observed = float(sample.squared_scores(problem, eta).sum()) / sample.size
        new = in_model if problem.loss.joint else max(in_model, observed)
        if new > _STILL_FALLING * variance:
            break
        variance = new
        lam = quantile * np.sqrt(variance / sample.size)
        solution = tracer.solve(Grid(lams=np.array([lam])))[0]
        try:
            refit = tracer.refit(solution, may_end=False, partly=True)
        except UnboundedError:
            refit = solution
        eta = problem.eta(refit)[0]
        information = sample.curvatures(problem, eta).sum()
        if refit.lams[0] > 0 or information < _LEAST_INFORMATION:
            raise insufficient_data(
                f"the {np.count_nonzero(solution.coefs)} features that the lasso selects separate "
                "the outcomes, or nearly, so the data hardly limit their effects."
            )
    fit = tracer.as_path(solution, None, refit)[0]
    _require_sparse(fit, sample, _MOST_PER_EVENT)
    separating = still_penalized(problem, refit)[0][0]  # The refit could not free these.
    return Initial(fit, eta, refit.columns[separating])


def _entry_quantile(events: float, features: int) -> float:
    """Return the score at which events / (log p)² false features are expected to enter.

    Each false one overfits by about 2 log p of deviance, which few events can't spare. Yet a higher
    score leaves out moderate effects, and that shrinks the others' estimates.
    """
    false = events / max(np.log(features), 1.0) ** 2
    return float(-ndtri(min(false / features, _MOST_FALSE_SHARE) / 2))


def _require_sparse(fit: Fit, sample: Sample, most: float) -> None:
    count = np.count_nonzero(fit.coef)
    if count > min(most * sample.events, _MOST_PER_ROW * len(sample.copies)):
        raise insufficient_data(
            f"the lasso keeps {count} features for {sample.events:.0f} {sample.name}, and the "
            "method assumes that few have an effect."
        )
