"""How cross-validation scores held-out predictions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import InputError
from penreg.terms.loss import Loss
from penreg.terms.losses import Absolute, Squared


@dataclass(frozen=True)
class Metric:
    """An error to minimize. `score(y, eta, weights)` gives one for each row of eta.

    `quadratic` marks an error that condensed rows give exactly.
    """

    name: str
    score: Callable[[Floats, Floats, Floats], Floats]
    quadratic: bool = False


def choose_metric(metric: Any, loss: Loss) -> Metric:
    """Return the metric that the user named or wrote, or the default for the loss."""
    if callable(metric):
        return Metric(getattr(metric, "__name__", "error"), partial(_users, metric))
    named = {
        "mse": Metric("mean squared error", partial(_mean_loss, 2 * Squared()), quadratic=True),
        "mae": Metric("mean absolute error", partial(_mean_loss, Absolute())),
        "loss": Metric("mean loss", partial(_mean_loss, loss), quadratic=bool(loss.quadratic)),
    }
    if metric is None:
        metric = "mse" if loss.quadratic else "loss"
    if not isinstance(metric, str) or metric not in named:
        raise InputError(
            f"metric must be one of {', '.join(map(repr, named))}, or a function of y and the "
            f"prediction; got {metric!r}."
        )
    return named[metric]


def _mean_loss(loss: Loss, y: Floats, eta: Floats, weights: Floats) -> Floats:
    return loss.value(y, eta) @ weights / weights.sum()


def _users(function: Callable[..., Any], y: Floats, eta: Floats, weights: Floats) -> Floats:
    """Call the user's function on each point. It returns one number, or one for each row."""
    weighted = np.ptp(weights) > 0 and "sample_weight" in signature(function).parameters
    options = {"sample_weight": weights} if weighted else {}
    errors = np.array([function(y, prediction, **options) for prediction in eta], dtype=float)
    if errors.shape == eta.shape:
        return errors @ weights / weights.sum()
    if errors.shape != (len(eta),):
        raise InputError(
            f"metric must return a number, or one for each row, not {errors.shape[1:]}."
        )
    if np.ptp(weights) > 0 and not weighted:
        raise InputError(
            "With weights, metric must take sample_weight, or return an error for each row."
        )
    return errors
