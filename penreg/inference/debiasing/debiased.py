"""An interval and a p-value for each coefficient of the full model, with p below or above n."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_share
from penreg.data.dataset import Dataset, read_dataset
from penreg.errors import InputError, UnsupportedError
from penreg.fitting.grid import Target
from penreg.fitting.tracer import Tracer
from penreg.inference.debiasing.firth import Firth
from penreg.inference.debiasing.initial import post_lasso, scaled_lasso
from penreg.inference.debiasing.nodewise import Nodewise
from penreg.inference.debiasing.one_step import OneStep
from penreg.inference.debiasing.sample import Sample, insufficient_data
from penreg.inference.debiasing.variance import least_squares_variances
from penreg.inference.estimates import Estimates
from penreg.inference.lasso import lasso_problem
from penreg.inference.least_squares import Refit
from penreg.inference.table import ESTIMATE, P_VALUE, undetermined_table, wald_table
from penreg.model import Model, require_model
from penreg.problem import Problem, Specification
from penreg.results.fit import Fit
from penreg.results.summary import Summary
from penreg.runtime.parallel import choose_jobs
from penreg.terms.context import Pilot
from penreg.terms.cox import Cox
from penreg.terms.likelihoods import Logistic, Poisson
from penreg.terms.loss import Loss
from penreg.terms.losses import Squared
from penreg.terms.penalties import WeightedL1

# With so many rows, or events, for each feature, every other column is projected out in full.
_ROWS_PER_FEATURE, _EVENTS_PER_FEATURE = 2, 5
_EXACT = 1e-12  # Residuals below this share of y's spread are round-off.
_ADJUSTMENTS = {"holm": "Holm's method", "fdr": "Benjamini and Hochberg's method"}


@dataclass(frozen=True, eq=False, repr=False)
class Debiased(Estimates):
    """Inference on the coefficients of the model with all the features, from `debiased`.

    Attributes
    ----------
    fit, columns
        The fit that was corrected, and the positions of the features reported.
    estimate, standard_error, lower, upper
        In the data's units. A feature that the data can't tell from others has the estimate NaN,
        and an infinite interval.
    p_value, adjusted_p_value
        Two-sided, for a coefficient of zero; and adjusted for all the features reported.
    adjust
        "holm" or "fdr".
    sigma
        Under squared loss, the estimate of the errors' standard deviation; else None.
    level
        The coverage of each interval.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> result = pr.debiased(lasso, X, y, columns=["bmi"])
    >>> result.to_frame()[["lower", "upper"]].round()
             lower  upper
    feature
    bmi        4.0    7.0
    >>> report, ax = result.summary(), result.plot()
    """

    p_value: Floats
    adjusted_p_value: Floats
    adjust: str
    sigma: float | None
    _method: str

    def summary(self) -> Summary:
        """Return a report with the smallest p-values first."""
        facts: dict[str, Any] = {"method": self._method}
        facts |= {} if self.sigma is None else {"sigma": self.sigma}
        facts["adjusted"] = f"for {len(self.columns)} tests, by {_ADJUSTMENTS[self.adjust]}"
        notes = ["Each coefficient is that of the model with all the features."]
        if np.isnan(self.estimate).any():
            notes.append("nan marks a feature that is constant, collinear, or separates outcomes.")
        return self._report("Debiased lasso", facts, notes)

    def _table(self) -> dict[str, Floats]:
        names = "estimate", "standard_error", "lower", "upper", "p_value", "adjusted_p_value"
        return {name: getattr(self, name) for name in names}

    def _ranking(self) -> Indices:
        return np.argsort(self.p_value, kind="stable")


class _Inference(NamedTuple):
    """The fit that was corrected, and the table of tests on the standardized scale."""

    fit: Fit
    table: Floats
    method: str
    sigma: float | None = None


def debiased(
    model: Model,
    X: Any,
    y: Any,
    columns: Any = None,
    level: float = 0.95,
    adjust: Literal["holm", "fdr"] = "holm",
    *,
    n_jobs: int | None = None,
    weights: Any = None,
    offset: Any = None,
) -> Debiased:
    """Return an estimate, a confidence interval and a p-value for each coefficient.

    The debiased lasso corrects a sparse fit b, with residuals r, for its shrinkage:

    .. math:: b_j + v_j' r / v_j' x_j

    Here v_j is the part of column x_j that the other columns don't explain. The function chooses
    its own lambdas, and returns a `Debiased`. Unless the rows far outnumber the features, it
    assumes that few features have an effect.

    Parameters
    ----------
    X, y, offset
        As for `Model.fit`.
    model
        `Squared`, `Logistic`, `Poisson` or `Cox`, with `L1` or `WeightedL1`.
    columns
        The features to report, by name or position. By default, all that the model allows.
    level
        The coverage of each interval.
    adjust
        "holm" limits the chance of any false discovery, and "fdr" their expected share.
    weights
        Precisions under squared loss. Otherwise they count rows, or are the trials of a share or
        the exposure of a rate.
    n_jobs
        The number of workers, which does not change the result.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> result = pr.debiased(lasso, X, y, columns=["age", "bmi"])
    >>> result.p_value < 0.05
    array([False,  True])
    """
    require_model(model)
    level, loss = as_share(level, "level"), _unscaled_loss(model.loss)
    if not isinstance(adjust, str) or adjust not in _ADJUSTMENTS:
        raise InputError(f'adjust must be "holm" or "fdr"; got {adjust!r}.')
    choose_jobs(n_jobs, 0.0, threads=True)  # Refuses a bad n_jobs before any work.
    data = read_dataset(
        X,
        y,
        weights=weights,
        offset=offset,
        drop_first=True,
        response=loss.response,
        caller="debiased",
    )[0]
    spec = _standardized_lasso(model, loss, data)
    problem = Problem.build(spec, data, Pilot())
    asked, usable = _reported_columns(problem, columns), np.flatnonzero(problem.movable)
    if not len(usable):
        raise InputError("No feature of X varies, so there is nothing to estimate.")
    method = _likelihood if loss.likelihood else _least_squares
    varies = np.isin(asked, usable)
    nodes = np.searchsorted(usable, asked[varies])  # Their places among the usable columns.
    found = method(problem, data, usable, nodes, level, n_jobs)

    table = undetermined_table(len(asked))
    table[:, varies] = found.table
    table[:, np.isnan(table[ESTIMATE])] = undetermined_table(1)
    scale = problem.design.scale[asked]
    estimate, errors, lower, upper = table[:P_VALUE] / scale
    return Debiased(
        fit=replace(found.fit, _origin=replace(found.fit._origin, spec=model)),
        columns=asked,
        estimate=estimate,
        standard_error=errors,
        lower=lower,
        upper=upper,
        level=level,
        _scale=scale,
        p_value=table[P_VALUE],
        adjusted_p_value=_adjusted(table[P_VALUE], adjust),
        adjust=adjust,
        sigma=found.sigma,
        _method=found.method,
    )


def _least_squares(
    problem: Problem, data: Dataset, usable: Indices, nodes: Indices, level: float, n_jobs: Any
) -> _Inference:
    """With few features, least squares. Else the correction of Bellec and Zhang (2022)."""
    sample, spec = Sample.of(problem, data), problem.spec
    if sample.size >= _ROWS_PER_FEATURE * len(usable) + spec.intercept:
        refit = Refit.of(problem, usable)
        fit = Tracer(spec, data).fit(Target("lam", 0.0))
        _require_noise(problem, refit.sigma)
        variances = least_squares_variances(problem, refit, usable)
        table, known = undetermined_table(len(nodes)), refit.identified[nodes]
        estimates, errors = refit.coef[nodes[known]], np.sqrt(variances[nodes[known]])
        table[:, known] = wald_table(estimates, errors, level, refit.freedom)
        return _Inference(fit, table, "least squares", refit.sigma)
    sample.require_enough(likelihood=False)
    fit, eta, _ = scaled_lasso(spec, data, sample, len(usable))
    nodewise = Nodewise.at(problem, eta, sample, usable)
    step = OneStep(problem, sample, nodewise.block, fit.scaled_coef[usable], eta, level)
    sigma = float(np.sqrt(2 * sample.size * problem.mean_loss(eta) / step.freedom))
    _require_noise(problem, sigma)
    table = nodewise.apply(step.linear, nodes, n_jobs)
    return _Inference(fit, table, "the scaled lasso, debiased by nodewise lassos", sigma)


def _likelihood(
    problem: Problem, data: Dataset, usable: Indices, nodes: Indices, level: float, n_jobs: Any
) -> _Inference:
    """With few features, Firth's likelihood. Else one Newton step from the refitted lasso."""
    sample = Sample.of(problem, data)
    sample.require_enough(likelihood=True)
    fit, eta, separating = post_lasso(problem.spec, data, sample, len(usable))
    coef = fit.scaled_coef[usable]
    if sample.events >= _EVENTS_PER_FEATURE * len(usable) and data.count > len(usable):
        change, firth = Firth.around(problem, sample, eta, usable).maximized()
        table = firth.table(nodes, coef[nodes] + change[nodes], level)
        return _Inference(fit, table, "Firth's likelihood of all the features")
    nodewise = Nodewise.at(problem, eta, sample, usable)
    step = OneStep(problem, sample, nodewise.block, coef, eta, level)
    table = nodewise.apply(step.likelihood, nodes, n_jobs)
    table[:, np.isin(usable[nodes], separating)] = undetermined_table(1)
    return _Inference(fit, table, "the refitted lasso, debiased by nodewise lassos")


def _unscaled_loss(loss: Loss) -> Loss:
    """Return the loss without its multiple, which changes no estimate."""
    (_, only), *others = loss.parts
    if others or type(only) not in (Squared, Logistic, Poisson, Cox):
        raise _refusal(f"this model's loss is {loss!r}")
    return only


def _standardized_lasso(model: Model, loss: Loss, data: Dataset) -> Specification:
    """Return the model on standardized columns, with weights of median 1, as its lambdas assume."""
    if model.fixed is not None:
        raise _refusal("this model has a fixed penalty")
    lasso = Model(loss, model.penalty, constraints=model.constraints, intercept=model.intercept)
    stated = lasso_problem(lasso, data, _refusal).penalty
    weights = stated.shrinkage.weights(1)
    weights = weights / (np.median(weights[weights > 0]) if weights.any() else 1.0)
    penalty = WeightedL1(np.where(stated.excluded, np.inf, weights))
    return Specification(loss, penalty, intercept=model.intercept, tol=model.tol)


def _reported_columns(problem: Problem, columns: Any) -> Indices:
    excluded = problem.penalty.excluded
    if columns is None:
        return np.flatnonzero(~excluded)
    asked = problem.schema.positions(columns, "columns")
    if not len(asked):
        raise InputError("columns is empty. Name a feature, or leave it out for them all.")
    if excluded[asked].any():
        name = problem.schema.names[asked[np.argmax(excluded[asked])]]
        raise InputError(f"columns has {name!r}, which its infinite weight keeps out of the model.")
    return asked


def _adjusted(p_values: Floats, adjust: str) -> Floats:
    """Return the least level at which each hypothesis is rejected (Holm 1979)."""
    if adjust == "fdr":
        from scipy.stats import false_discovery_control

        return false_discovery_control(p_values)
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


def _require_noise(problem: Problem, sigma: float) -> None:
    if sigma <= _EXACT * np.sqrt(problem.y**2 @ problem.weights):
        raise insufficient_data("the features fit y exactly, so its noise can't be estimated.")


def _refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(
        "The debiased lasso covers Squared, Logistic, Poisson and Cox with L1 or WeightedL1, but "
        f"{reason}. Its targets do not depend on the penalty, so L1() serves for any. For error "
        "control under another loss, use stability_selection."
    )
