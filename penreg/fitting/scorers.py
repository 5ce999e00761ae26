"""The metrics that users bring: functions of y and the prediction, and scikit-learn's scorers."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.data.dataset import Dataset
from penreg.errors import InputError
from penreg.fitting.labels import as_outcomes, class_boundary, is_binary
from penreg.fitting.rehearsal import direction, trial_predictions, trial_rows
from penreg.terms.loss import Loss

#: ``score(y, eta, weights)`` gives one number for each row of eta.
Score = Callable[[Floats, Floats, Floats], Floats]

# What a function raises at arguments of the wrong form, such as probabilities for labels.
_REFUSALS = ValueError, IndexError, TypeError


def metric_name(metric: Any) -> str:
    """Return what summaries and plots call a function or a scorer."""
    metric = metric.func if isinstance(metric, partial) else metric
    # A scorer has no name, and its whole repr is too long for an axis.
    if made := re.match(r"make_scorer\((\w+)(, greater_is_better=False)?", repr(metric)):
        return f"negative {made[1]}" if made[2] else made[1]
    return getattr(metric, "__name__", type(metric).__name__)


def is_scorer(metric: Callable[..., Any]) -> bool:
    """Tell a ``scorer(estimator, X, y)`` from a ``function(y, prediction)``."""
    positional = [p for p in signature(metric).parameters.values() if p.kind < p.VAR_POSITIONAL]
    required = [p for p in positional if p.default is p.empty and p.name != "sample_weight"]
    return len(required) == 3


def read_function(function: Callable[..., Any], loss: Loss, data: Dataset) -> tuple[Score, int]:
    """Return a function's score, and 1 if less is better or -1 if more is.

    Trying it on good and on poor predictions shows its direction, and whether it takes
    predictions or labels. One that prefers neither is taken for an error.
    """
    y, weights = trial_rows(data)
    predictions = trial_predictions(y, data)
    undecided, refusals = [], []
    for form in _function_forms(function, loss, data):
        try:
            with warnings.catch_warnings(action="ignore"):
                sign = direction(form.on_trial(y, predictions, weights))
        except _REFUSALS as error:
            refusals.append(error)
            continue
        if sign:
            return _for_any_fold(form, data), sign
        undecided.append(form)
    if undecided:
        return _for_any_fold(undecided[0], data), 1
    if isinstance(refusals[0], InputError):
        raise refusals[0]
    on_labels = (
        f"On labels: {refusals[-1]}" if refusals[1:] else "A metric of labels needs two classes"
    )
    raise InputError(
        f"metric ({metric_name(function)}) failed on trial predictions of y under {loss!r}, which "
        f"show whether more or less is better: {refusals[0]}. {on_labels}. To state the direction "
        "yourself, wrap it in scikit-learn's make_scorer."
    ) from refusals[0]


def read_scorer(scorer: Callable[..., Any], name: str, loss: Loss, data: Dataset) -> Score:
    """Return a scorer's score, with each fit standing as a classifier or as a regressor.

    It is a classifier if the loss takes classes, or if y has classes and the scorer needs them.
    """
    y, weights = trial_rows(data)
    regressor = _Scorer(scorer, name, loss, None)
    if not _has_classes(loss, y):
        return regressor
    # A scorer such as "f1" takes 1 for the positive class, and so refuses labels of text.
    labels = [np.arange(len(data.responses) if data.one_hot else 2)]
    if data.classes is not None and (data.one_hot or not data.responses):
        labels.insert(0, data.classes)
    classifiers = [_Scorer(scorer, name, loss, each, data.one_hot) for each in labels]
    takes_classes = data.one_hot or (loss.response == "labels" and is_binary(y))
    forms = classifiers if takes_classes else [regressor, *classifiers]
    # If none works, the first fold will show what is wrong.
    return _for_any_fold(next((f for f in forms if _works(f, y, weights)), forms[0]), data)


def _function_forms(function: Callable[..., Any], loss: Loss, data: Dataset) -> list[_Function]:
    """Return the ways to call a function, in the order in which they are tried."""
    form = partial(_Function, function, loss)
    if data.one_hot:
        return [form(codes=True), form(), form(codes=True, labels=True)]
    if loss.repeats:
        return [form(once=True), form()]
    if _has_classes(loss, data.y[data.weights > 0]):
        return [form(), form(outcomes=True), form(outcomes=True, labels=True)]
    return [form()]


def _works(score: Score, y: Floats, weights: Floats) -> bool:
    eta = np.linspace(0.1, 0.9, y.size).reshape(1, *y.shape)
    with suppress(*_REFUSALS), warnings.catch_warnings(action="ignore"):
        score(y, eta, weights)
        return True
    return False


def _for_any_fold(score: Score, data: Dataset) -> Score:
    """Return a score that also takes a fold without some class, which `log_loss` would refuse."""
    if not data.one_hot:
        return score
    y, weights = trial_rows(data)
    rarest = y.sum(axis=0).argmin()
    others = y[:, rarest] == 0
    fold, padded = (y[others], weights[others]), partial(_with_every_class, score)
    return padded if not _works(score, *fold) and _works(padded, *fold) else score


def _with_every_class(score: Score, y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Score with a row of no weight for each class that y lacks."""
    lacking = np.eye(y.shape[1])[~y.any(axis=0)]
    eta = np.hstack([eta, eta[:, [0] * len(lacking)]])
    return score(np.vstack([y, lacking]), eta, np.r_[weights, np.zeros(len(lacking))])


@dataclass(frozen=True)
class _Function:
    """A ``function(y, prediction)`` that returns one number, or one for each row.

    With `outcomes` it gets proportions split into 0 and 1, with `codes` the number of each row's
    class in place of its indicators, and with `labels` the predicted class. With `once` it gets
    the one y that several quantiles share.
    """

    function: Callable[..., Any]
    loss: Loss
    outcomes: bool = False
    codes: bool = False
    labels: bool = False
    once: bool = False

    def __call__(self, y: Floats, eta: Floats, weights: Floats) -> Floats:
        if self.labels:
            return self._values(y, self._labels(eta, class_boundary(self.loss, len(y))), weights)
        try:
            return self._values(y, self.loss.mean(eta), weights)
        except ValueError as error:
            if not self.loss.is_margin or isinstance(error, InputError):
                raise
            raise InputError(
                f"metric ({metric_name(self.function)}) failed on a fit of {self.loss!r}, which "
                f'has no probabilities: {error}. Use "auc", "misclassification", or Logistic().'
            ) from error

    def on_trial(self, y: Floats, predictions: Floats, weights: Floats) -> Floats:
        """Return the values of predictions that are on y's own scale."""
        given = self._labels(predictions, 0.5) if self.labels else predictions
        return self._values(y, given, weights)

    def _labels(self, scores: Floats, boundary: float) -> np.ndarray:
        return scores.argmax(axis=2) if self.codes else (scores > boundary).astype(float)

    def _values(self, y: Floats, predictions: Floats, weights: Floats) -> Floats:
        if self.outcomes:
            y, predictions, weights = as_outcomes(y, predictions, weights)
        if self.codes:
            y = y.argmax(axis=1)
        elif self.once:
            y = y[:, 0]
        uneven = np.ptp(weights) > 0
        parameter = signature(self.function).parameters.get("sample_weight")
        weighted = parameter is not None and (uneven or parameter.default is parameter.empty)
        options = {"sample_weight": weights} if weighted else {}
        values = np.array([self.function(y, row, **options) for row in predictions], float)
        if values.shape in (predictions.shape, predictions.shape[:2]):
            # As for the losses, a row's error is the sum over its responses.
            return np.atleast_3d(values).sum(axis=2) @ weights / weights.sum()
        if values.shape != (len(predictions),):
            raise InputError(
                f"metric must return a number, or one for each row, not {values.shape[1:]}."
            )
        if uneven and not weighted:
            raise InputError(
                "With weights, metric must take sample_weight, or return each row's error."
            )
        return values


@dataclass(frozen=True, eq=False)
class _Scorer:
    """A ``scorer(estimator, X, y)``. With `classes`, fits are classifiers.

    Those are the names of 0 and 1, or if y is `one_hot` of its columns.
    """

    scorer: Callable[..., Any]
    name: str
    loss: Loss
    classes: Any
    one_hot: bool = False

    def __call__(self, y: Floats, eta: Floats, weights: Floats) -> Floats:
        from penreg.fitting.held_out import HeldOutClassifier, HeldOutMultilabel, HeldOutRegressor

        fits: list[Any]
        if self.classes is None:
            fits = [HeldOutRegressor(row) for row in self.loss.mean(eta)]
        else:
            y, eta, weights = as_outcomes(y, eta, weights)
            kind = HeldOutClassifier if self.one_hot or y.ndim == 1 else HeldOutMultilabel
            fits = [kind(self.loss, row, self.classes) for row in eta]
            y = self.classes[y.argmax(axis=1) if self.one_hot else y.astype(np.intp)]
        options = {"sample_weight": weights} if np.ptp(weights) > 0 else {}
        try:
            return np.array([self.scorer(fit, None, y, **options) for fit in fits], float)
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"metric ({self.name}) can't score a fit of {self.loss!r}: {error}. A scorer must "
                "suit y, take sample_weight if there are weights, and use X only to predict."
            ) from error


def _has_classes(loss: Loss, y: Floats) -> bool:
    return loss.response == "labels" or (loss.response != "survival" and is_binary(y))
