"""How cross-validation scores held-out predictions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.dataset import Dataset
from penreg.errors import InputError
from penreg.problem import Problem
from penreg.solution import Solution
from penreg.terms.loss import Loss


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
    """

    name: str
    score: Callable[[Floats, Floats, Floats], Floats]
    sign: int = 1
    quadratic: bool = False
    by_difference: bool = False

    def held_out(
        self, problem: Problem, solution: Solution, data: Dataset, rows: Indices
    ) -> Floats:
        """Return the score, on some rows of the data, of a solution fitted to others."""

        def score(rows: Indices) -> Floats:
            eta = problem.predict_rows(data, rows, solution)
            return self.score(data.y[rows], eta, data.weights[rows])

        if not self.by_difference:
            return score(rows)
        both, training = np.union1d(problem.design.rows, rows), problem.design.rows
        all_weight, out_weight = data.weights[both].sum(), data.weights[rows].sum()
        return (all_weight * score(both) - (all_weight - out_weight) * score(training)) / out_weight


def choose_metric(metric: Any, loss: Loss) -> Metric:
    """Return the metric that the user named or wrote, or the default for the loss."""
    if callable(metric):
        return Metric(getattr(metric, "__name__", "error"), partial(_users, metric, loss))
    linear, joint = bool(loss.quadratic), loss.response == "survival"
    named = {
        "loss": Metric(
            "mean loss", partial(_mean_loss, loss), quadratic=linear, by_difference=joint
        )
    }
    if loss.likelihood:
        named["deviance"] = Metric("deviance", partial(_deviance, loss), by_difference=joint)
    if joint:
        named["concordance"] = Metric("concordance", _concordance, sign=-1)
    else:
        named["mse"] = Metric("mean squared error", partial(_power, loss, 2), quadratic=linear)
        named["mae"] = Metric("mean absolute error", partial(_power, loss, 1))
    if loss.response == "labels":
        named["misclassification"] = Metric("misclassification rate", _misclassified)
        named["auc"] = Metric("area under the ROC curve", _auc, sign=-1)
    if metric is None:
        metric = "mse" if linear else "deviance" if loss.likelihood else "loss"
    if not isinstance(metric, str) or metric not in named:
        raise InputError(
            f"For {loss!r}, metric must be one of {', '.join(map(repr, named))}, or a function of "
            f"y and the prediction; got {metric!r}."
        )
    return named[metric]


def _mean_loss(loss: Loss, y: Floats, eta: Floats, weights: Floats) -> Floats:
    loss = loss.on_rows(y, weights) if loss.centred else loss
    return loss.value(y, eta) @ weights / weights.sum()


def _deviance(loss: Loss, y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Return twice the mean log-likelihood lost against a perfect fit, whatever its multiple."""
    loss = loss.on_rows(y, weights) if loss.centred else loss
    lost = (loss.value(y, eta) - loss.saturated(y)) @ weights / weights.sum()
    return 2 * lost / sum(multiple for multiple, _ in loss.parts)


def _power(loss: Loss, power: int, y: Floats, eta: Floats, weights: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.abs(y - loss.mean(eta)) ** power @ weights / weights.sum()


def _misclassified(y: Floats, eta: Floats, weights: Floats) -> Floats:
    return ((eta > 0) != y) @ weights / weights.sum()


def _auc(y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Return the chance that a row of class 1 outranks one of class 0."""
    if np.ptp(y) == 0:
        raise InputError("A fold has one class only, so it has no AUC. Use fewer folds.")
    return _concordance(np.column_stack([1 - y, y]), eta, weights)


def _concordance(y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Return Harrell's C: the chance that an event outranks a row that outlasts it."""
    from penreg.data.concordance import concordant_weight

    order = np.lexsort((y[:, 1], -y[:, 0]))
    time, event, weights = (np.ascontiguousarray(values[order]) for values in (*y.T, weights))
    shares = np.empty(len(eta))
    for point, scores in enumerate(eta):
        ranks = np.unique(scores[order], return_inverse=True)[1]
        concordant, comparable = concordant_weight(
            time, event, ranks, weights, np.zeros(len(y) + 1)
        )
        if comparable == 0:
            raise InputError("A fold has no event that another row outlasts. Use fewer folds.")
        shares[point] = concordant / comparable
    return shares


def _users(
    function: Callable[..., Any], loss: Loss, y: Floats, eta: Floats, weights: Floats
) -> Floats:
    """Call the user's function on each point. It returns one number, or one for each row."""
    weighted = np.ptp(weights) > 0 and "sample_weight" in signature(function).parameters
    options = {"sample_weight": weights} if weighted else {}
    errors = np.array([function(y, prediction, **options) for prediction in loss.mean(eta)], float)
    if errors.shape == eta.shape:
        return errors @ weights / weights.sum()
    if errors.shape != (len(eta),):
        raise InputError(
            f"metric must return a number, or one for each row, not {errors.shape[1:]}."
        )
    if np.ptp(weights) > 0 and not weighted:
        raise InputError(
            "With weights, metric must take sample_weight, or return each row's error."
        )
    return errors
