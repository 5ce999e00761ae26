"""Choose a point of a path by an information criterion: misfit + price * degrees of freedom."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.data.checks import as_number
from penreg.data.dataset import Dataset
from penreg.data.survival import EVENT
from penreg.errors import InputError, UnsupportedError
from penreg.fitting.dispersion import dispersed_family, dispersions
from penreg.fitting.edges import best_of
from penreg.fitting.extension import select_extending
from penreg.fitting.freedom import Freedom, require_freedom
from penreg.fitting.grid import Grid
from penreg.fitting.leave_one_out import select_by_leave_one_out
from penreg.fitting.tracer import Tracer
from penreg.problem import Problem, Specification
from penreg.results.selection import Selection
from penreg.solution import Solution
from penreg.terms.losses import Absolute, Huber, Quantile

_LEAST_LOSS = 1e-300  # Stands in for an exact fit's under a logarithm.


@dataclass(frozen=True)
class Criterion:
    """AIC, BIC, the extended BIC or leave-one-out, with the errors' scale `sigma` if known."""

    name: str
    gamma: float
    sigma: float | None

    @classmethod
    def checked(cls, name: Any, gamma: Any, sigma: Any) -> Criterion:
        """Check the arguments of `select`."""
        if not isinstance(name, str) or name.lower() not in ("auto", "aic", "bic", "ebic", "loo"):
            raise InputError(
                f'criterion must be "auto", "aic", "bic", "ebic" or "loo"; got {name!r}.'
            )
        if name.lower() == "loo" and sigma is not None:
            raise InputError('criterion="loo" needs no sigma. Leave it out.')
        name = "EBIC" if name.lower() == "auto" and gamma is not None else name.upper()
        if gamma is not None and name != "EBIC":
            raise InputError('gamma belongs to the extended BIC. Use criterion="ebic".')
        gamma = float(name == "EBIC") if gamma is None else as_number(gamma, "gamma")
        return cls(name, gamma, None if sigma is None else as_number(sigma, "sigma", positive=True))

    def settled(self, n: int, p: int) -> Criterion:
        """Return the criterion that "auto" stands for on n rows and p columns."""
        if self.name != "AUTO":
            return self
        return Criterion("EBIC" if p > n else "BIC", float(p > n), self.sigma)

    def complexity(self, df: Floats, problem: Problem, n: int) -> Floats:
        """Return 2 df, or df log n + 2 gamma log C(p, df without the intercept's)."""
        from scipy.special import betaln

        if self.name == "AIC":
            return 2 * df
        if problem.loss.response == "survival":  # Censored rows carry little information.
            n = int(problem.y[:, EVENT].sum())
        p = np.count_nonzero(problem.movable[: problem.stated_size])
        intercepts = problem.spec.intercept + len(problem.lower) - problem.stated_size
        if intercepts and problem.loss.response == "classes":
            intercepts -= 1  # They sum to 0.
        size = np.clip(df - intercepts, 0, p)
        log_models = -np.log(p + 1) - betaln(p - size + 1, size + 1)
        return df * np.log(n) + 2 * self.gamma * log_models


def select(
    spec: Specification, data: Dataset, grid: Grid, criterion: Criterion, relax: float
) -> Selection:
    """Score each point of a path, and choose the most penalized one of least score."""
    if criterion.name == "LOO":
        return select_by_leave_one_out(spec, data, grid, relax)
    tracer, n = Tracer(spec, data, relax=relax), data.count
    problem = tracer.problem
    count = len(data.responses) or 1
    features = int(problem.movable[: problem.stated_size].sum()) // count
    criterion = criterion.settled(n, features)
    misfit = _misfit(problem, criterion.sigma, count)
    require_freedom(problem)
    return select_extending(tracer, grid, partial(_scored, tracer, data, grid, criterion, misfit))


def _scored(
    tracer: Tracer,
    data: Dataset,
    grid: Grid,
    criterion: Criterion,
    misfit: Callable[[Floats], Floats],
    solution: Solution,
    budgets: Floats | None,
) -> Selection:
    problem, n, count = tracer.problem, data.count, len(data.responses) or 1
    fits = tracer.refit(solution, may_end=grid.automatic, partly=True)
    path = tracer.as_path(solution, budgets, fits, grid.form)
    df = Freedom(problem, fits).along()
    deviances = _sample_size(problem, data) * misfit(_by_response(problem, fits, count))
    price, family = criterion.complexity(df, problem, n), dispersed_family(problem.loss)
    if family or (criterion.sigma is None and not problem.loss.likelihood):
        price[_near_interpolation(problem, fits, df, n, count)] = np.inf
    if family:
        deviances /= dispersions(family, problem, fits, deviances, price, df)
    values = deviances.sum(axis=1) + price
    return Selection(path, criterion.name, values, df, *best_of(tracer, path, values))


def _near_interpolation(problem: Problem, fits: Solution, df: Floats, n: int, count: int) -> Mask:
    """Tell which fits have df > n / 2 for some response, and refuse a path that has no others.

    An estimated scale falls to 0 as a fit nears interpolation, and its logarithm with it.
    """
    if dispersed_family(problem.loss):  # Any small mean fits a zero, so only the rest count.
        n = max(int(np.count_nonzero(problem.y)) // count, 2)
    beyond = df * _largest_share(fits, count) > n / 2
    if beyond.all():
        raise InputError(
            f"Every fit has more than n / 2 = {n / 2:g} degrees of freedom, which leaves too "
            "few to estimate the errors' scale. Penalize more, or use cv."
        )
    return beyond


def _by_response(problem: Problem, fits: Solution, count: int) -> Floats:
    """Return each point's mean loss on each response's rows, so that each gets its own scale."""
    if count == 1:
        return fits.losses[:, None]
    block = problem.design.take(fits.columns)
    etas = (problem.predictor(block, coef, np.zeros(())) for coef in fits.coefs)
    weighted = (problem.loss.value(problem.y, eta) * problem.weights for eta in etas)
    return count * np.array([losses.reshape(count, -1).sum(axis=1) for losses in weighted])


def _largest_share(fits: Solution, count: int) -> Floats:
    """Return the largest share of each point's non-zeros that one response has."""
    sizes = (fits.coefs != 0) @ np.eye(count)[fits.columns % count]
    return np.maximum(sizes.max(axis=1) / np.maximum(sizes.sum(axis=1), 1), 1 / count)


def _sample_size(problem: Problem, data: Dataset) -> float:
    """Return the number of observations that the mean loss stands for.

    As in R's glm, weights are counts, trials or exposure where the likelihood has no scale to
    estimate. Elsewhere they are relative precisions, and each row is one observation.
    """
    counted = problem.loss.likelihood and problem.loss.response != "numbers"
    dispersed = dispersed_family(problem.loss)
    return float(data.weights.sum()) if counted and not dispersed else data.count


def _misfit(problem: Problem, sigma: float | None, count: int) -> Callable[[Floats], Floats]:
    """Return -2 log-likelihood / n, up to a constant, from the mean losses of `count` responses."""
    loss = problem.loss
    multiple = loss.quadratic or sum(factor for factor, _ in loss.parts)
    only = loss.parts[0][1] if len(loss.parts) == 1 else None

    def plain(losses: Floats) -> Floats:
        return np.maximum(losses / multiple, _LEAST_LOSS)

    if sigma is not None:
        if not (loss.quadratic or isinstance(only, Huber)):
            raise InputError(f"sigma applies to Squared and Huber, not to {loss!r}. Leave it out.")
        return lambda losses: 2 * plain(losses) / sigma**2
    if loss.likelihood:
        perfect = (loss.saturated(problem.y) * problem.weights).reshape(count, -1).sum(axis=1)
        return lambda losses: 2 * (losses - count * perfect) / multiple
    if loss.quadratic:
        return lambda losses: np.log(2 * plain(losses))
    if only and isinstance(only.of_response(0), Absolute | Quantile):
        return lambda losses: 2 * np.log(plain(losses))
    if isinstance(only, Huber):
        profile = np.vectorize(partial(_huber_profile, only.score_range[1]))
        return lambda losses: profile(plain(losses))
    raise UnsupportedError(
        f"{problem.stated_loss!r} has no likelihood for a criterion to score. "
        "Use cv to choose lambda."
    )


def _huber_profile(delta: float, loss: float) -> float:
    """Return the least 2 loss / v + 2 log C(v), where C(v) = ∫ exp(-huber(r) / v) dr.

    This is the likelihood of Huber's density with its dispersion v estimated. Up to constants it
    tends to the squared loss's term as delta grows, and to the absolute loss's as delta shrinks.
    """
    from scipy.optimize import minimize_scalar

    def misfit(ratio: float) -> float:
        v = ratio * loss
        edge = delta / math.sqrt(2 * v)
        core = math.sqrt(2 * math.pi * v) * math.erf(edge)
        return 2 / ratio + 2 * math.log(core + 2 * v / delta * math.exp(-edge * edge))

    # v is the mean loss for Laplace's density, and twice that for the normal.
    return minimize_scalar(misfit, bounds=(0.9, 2.1), options={"xatol": 1e-8}).fun
