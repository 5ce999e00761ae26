"""How cross-validation scores held-out predictions."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.dataset import Dataset
from penreg.data.fitted_rows import FittedRows
from penreg.errors import InputError
from penreg.fitting.labels import as_outcomes
from penreg.fitting.scorers import Score, is_scorer, metric_name, read_function, read_scorer
from penreg.problem import Problem
from penreg.runtime.cvxpy_lock import cvxpy_lock
from penreg.solution import Solution
from penreg.terms.loss import Loss
from penreg.terms.profiled import ProfiledLoss
from penreg.terms.square_root import SquareRoot
from penreg.terms.written import is_tied_to_rows

# Log probabilities that agree to so many places are tied, as are those of a class never fitted.
_LOG_DECIMALS = 10


@dataclass(frozen=True)
class Metric:
    """`score(y, eta, weights)` gives one number for each row of eta.

    Attributes
    ----------
    sign
        1 if less is better, and -1 if more is.
    quadratic
        Whether condensed rows give it exactly.
    by_difference
        Whether a fold's score is what its rows add to that of the training rows. A partial
        likelihood needs this, since a fold's own risk sets may be too small to tell anything.
    loss
        The loss, if the metric is its mean. A custom one may have to be written for the rows.
    by_class
        Whether it counts a classifier's class weights. Scorers don't, in scikit-learn's searches.
    """

    name: str
    score: Score
    sign: int = 1
    quadratic: bool = False
    by_difference: bool = False
    loss: Loss | None = None
    by_class: bool = True

    @property
    def is_loss(self) -> bool:
        """Whether it is the model's own loss or deviance, which other losses do not share."""
        return getattr(self.score, "func", None) in (_mean_loss, _deviance, _stacked_loss)

    def held_out(
        self, problem: Problem, solution: Solution, data: Dataset, rows: Indices
    ) -> Floats:
        """Return the score, on some rows of the data, of a solution fitted to others."""
        data = data if self.by_class else data.without_class_weights()

        def score(rows: Indices) -> Floats:
            eta = problem.predict_rows(data, rows, solution)
            return self.score(data.y[rows], eta, data.weights[rows])

        if self.loss is not None and (is_tied_to_rows(problem.loss) or is_tied_to_rows(self.loss)):
            return _rewritten_loss(self.loss, problem, solution, data, rows)
        if not self.by_difference:
            return score(rows)
        rows = np.unique(rows)  # Each is in the risk sets once, however often it is listed.
        both, training = np.union1d(problem.design.rows, rows), problem.design.rows
        all_weight, out_weight = data.weights[both].sum(), data.weights[rows].sum()
        return (all_weight * score(both) - (all_weight - out_weight) * score(training)) / out_weight


def _rewritten_loss(
    loss: Loss, problem: Problem, solution: Solution, data: Dataset, rows: Indices
) -> Floats:
    """Return the mean of a loss that sees the rows, or has variables that were fitted to others."""
    held_out, eta = FittedRows(data, rows), problem.predict_rows(data, rows, solution)
    y, weights, total = held_out.y, held_out.weights, np.zeros(len(solution))
    fitted_terms = dict(enumerate(term for _, term in problem.loss.parts))  # One, if recognised.
    for place, (multiple, term) in enumerate(loss.parts):
        term, fitted = term.seeing(held_out), fitted_terms.get(place)
        if isinstance(fitted, ProfiledLoss):
            points = fitted.argument(problem.y, problem.eta(solution))
            total += multiple * fitted.held_out(term, y, eta, weights, points)
        else:
            total += multiple * _mean_loss(term, y, eta, weights)
    return total


def choose_metric(metric: Any, loss: Loss, data: Dataset) -> Metric:
    """Return the metric that the user named or wrote, or the default for the loss."""
    if callable(metric):
        return _users_metric(metric, metric_name(metric), loss, data)
    named = _summed_metrics(loss, data) if data.responses else built_in_metrics(loss)
    if isinstance(metric, str | None) and metric in named:
        of_probabilities = loss.link == "logit" and metric not in ("loss", None)
        if of_probabilities and (data.y.min() < 0 or data.y.max() > 1):
            raise InputError(
                f'With link="logit" the prediction is a probability, so metric="{metric}" needs a '
                'y of 0 and 1. Code it so, or use metric="loss".'
            )
        return named[metric]
    from sklearn.metrics import get_scorer, get_scorer_names

    if isinstance(metric, str) and metric in get_scorer_names():
        return _users_metric(get_scorer(metric), metric, loss, data)
    raise InputError(
        f"For {loss!r}, metric must be one of {', '.join(repr(name) for name in named if name)}, "
        "a scikit-learn scorer or its name, or a function of y and the prediction; "
        f"got {metric!r}."
    )


def _users_metric(metric: Callable[..., Any], name: str, loss: Loss, data: Dataset) -> Metric:
    data = data.without_class_weights()
    if is_scorer(metric):
        return Metric(name, read_scorer(metric, name, loss, data), sign=-1, by_class=False)
    return Metric(name, *read_function(metric, loss, data), by_class=False)


def built_in_metrics(loss: Loss) -> dict[str | None, Metric]:
    """Return the metrics that suit a loss by name, and its default under None."""
    quadratic, survival = bool(loss.quadratic), loss.response == "survival"
    mean_loss = partial(_mean_loss, loss)
    named: dict[str | None, Metric] = {
        "loss": Metric("mean loss", mean_loss, 1, quadratic, by_difference=survival, loss=loss)
    }
    if loss.likelihood:
        named["deviance"] = Metric("deviance", partial(_deviance, loss), by_difference=survival)
    if survival:
        named["concordance"] = Metric("concordance", concordance, sign=-1)
    elif not loss.is_margin:
        named["mse"] = Metric("mean squared error", partial(_power, loss, 2), quadratic=quadratic)
        named["mae"] = Metric("mean absolute error", partial(_power, loss, 1))
    if loss.response in ("labels", "classes") or loss.link == "logit":
        named["misclassification"] = Metric("misclassification rate", _misclassified)
        named["auc"] = Metric("area under the ROC curve", _auc, sign=-1)
    # A mean of the folds' roots would depend on their size: with one row each, it is the "mae".
    squares = quadratic or all(isinstance(part, SquareRoot) for _, part in loss.parts)
    named[None] = named["mse"] if squares else named.get("deviance", named["loss"])
    return named


def _summed_metrics(loss: Loss, data: Dataset) -> dict[str | None, Metric]:
    """Return the metrics of several responses. Losses and errors add up, and rates are averaged.

    y is rows x responses, and eta is points x rows x responses.
    """
    named = built_in_metrics(loss)
    scores: dict[str, Score] = {
        "loss": partial(_stacked_loss, _mean_loss, loss),
        "deviance": partial(_stacked_loss, _deviance, loss),
        "mse": partial(_summed_power, loss, 2),
        "mae": partial(_summed_power, loss, 1),
        "misclassification": partial(_averaged, _misclassified),
        "auc": partial(_auc_of_labels, data.responses),
    }
    summed: dict[str | None, Metric] = {
        name: Metric(named[name].name, score, named[name].sign, named[name].quadratic)
        for name, score in scores.items()
        if name in named
    }
    if data.one_hot:
        summed["misclassification"] = Metric("misclassification rate", _wrong_class)
        summed["auc"] = Metric("area under the ROC curve", partial(_auc_of_classes, loss), sign=-1)
    summed[None] = next(each for each in summed.values() if each.name == named[None].name)
    return summed


def _stacked_loss(
    score: Callable[..., Floats], loss: Loss, y: Floats, eta: Floats, weights: Floats
) -> Floats:
    rows, count = y.shape
    eta = loss.mean(eta) if loss.repeats else eta  # Quantiles are scored once they are sorted.
    stacked = y.T.ravel(), eta.swapaxes(1, 2).reshape(len(eta), -1), np.tile(weights, count)
    return count * score(loss.stacked(count, rows), *stacked)


def _summed_power(loss: Loss, power: int, y: Floats, eta: Floats, weights: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return (np.abs(y - loss.mean(eta)) ** power).sum(axis=2) @ weights / weights.sum()


def _averaged(score: Score, y: Floats, eta: Floats, weights: Floats) -> Floats:
    return np.mean([score(y[:, k], eta[..., k], weights) for k in range(y.shape[1])], axis=0)


def _wrong_class(y: Floats, eta: Floats, weights: Floats) -> Floats:
    return (eta.argmax(axis=2) != y.argmax(axis=1)) @ weights / weights.sum()


def _auc_of_labels(names: tuple[Any, ...], y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Return the mean AUC of y's columns, which have these names."""
    for name, label in zip(names, y.T, strict=True):
        if not label.any() or (label == 1).all():
            raise InputError(
                f"In y's column {name!r}: a fold has one class only, so it has no AUC. Use fewer "
                "folds, or another metric."
            )
    return _averaged(_auc, y, eta, weights)


def _auc_of_classes(loss: Loss, y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Return the mean AUC of each class that the rows have, against the rest."""
    if loss.response == "classes":  # Rows rank by their probabilities.
        eta = np.round(eta - np.logaddexp.reduce(eta, axis=2, keepdims=True), _LOG_DECIMALS)
    present = y.any(axis=0)
    return _averaged(_auc, y[:, present], eta[..., present], weights)


def _mean_loss(loss: Loss, y: Floats, eta: Floats, weights: Floats) -> Floats:
    loss = loss.on_rows(y, weights) if loss.joint else loss
    with nullcontext() if loss.defines("value") else cvxpy_lock():  # Native folds run in threads.
        return loss.value(y, eta) @ weights / weights.sum()


def _deviance(loss: Loss, y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Return twice the mean log-likelihood lost against a perfect fit, whatever its multiple."""
    loss = loss.on_rows(y, weights) if loss.joint else loss
    lost = (loss.value(y, eta) - loss.saturated(y)) @ weights / weights.sum()
    return 2 * lost / sum(multiple for multiple, _ in loss.parts)


def _power(loss: Loss, power: int, y: Floats, eta: Floats, weights: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.abs(y - loss.mean(eta)) ** power @ weights / weights.sum()


def _misclassified(y: Floats, eta: Floats, weights: Floats) -> Floats:
    return np.where(eta > 0, 1 - y, y) @ weights / weights.sum()


def _auc(y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Return the chance that a row of class 1 outranks one of class 0."""
    y, eta, weights = as_outcomes(y, eta, weights)
    if np.ptp(y) == 0:
        raise InputError("A fold has one class only, so it has no AUC. Use fewer folds.")
    return concordance(np.column_stack([1 - y, y]), eta, weights)


def concordance(y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Return Harrell's C: the chance that an event outranks a row that outlasts it."""
    from penreg.data.concordance import concordant_weights

    concordant, comparable = concordant_weights(y, eta, weights)
    if not comparable.all():
        raise InputError(
            "The rows scored have no event that another row outlasts, and so no concordance. "
            "Use fewer folds."
        )
    return concordant / comparable
