"""Classes, coded 0 and 1 or with such a column for each, under any loss."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.terms.loss import Loss


def class_boundary(loss: Loss, rows: int) -> float:
    """Return the eta above which a fit to `rows` labels of 0 and 1 predicts a 1.

    A regression loss estimates the label itself, so its boundary is where the prediction is 1/2.
    A margin loss, such as a hinge, estimates a sign, so its boundary is 0. What tells them apart
    is that only a regression loss charges a label of 0 more for eta = -1 than for eta = 0.
    """
    if loss.response in ("labels", "classes"):
        return 0.0
    if loss.response in ("counts", "amounts"):
        return float(np.log(0.5))
    if loss.of_residual:
        return 0.5
    zeros = np.zeros(rows)
    rewards_margin = loss.value(zeros, zeros - 1).sum() <= loss.value(zeros, zeros).sum()
    return 0.0 if rewards_margin else 0.5


def gives_probabilities(loss: Loss) -> bool:
    """Tell whether the loss estimates the probability of each class."""
    return loss.response in ("labels", "classes") and not loss.is_margin


def class_probabilities(means: Floats) -> Floats:
    """Return rows x classes, from the second class's probability or from those of all.

    Classes that were each fitted against the rest are scaled to sum to 1.
    """
    if means.ndim == 1:
        return np.column_stack([1 - means, means])
    return means / means.sum(axis=1, keepdims=True)


def as_decisions(margins: Floats) -> Floats:
    """Return scikit-learn's form: two classes have one number, the second's lead on the first."""
    return margins[:, 1] - margins[:, 0] if margins.shape[1:] == (2,) else margins


def likeliest(margins: Floats) -> Indices:
    """Return each row's class, from the second class's margin or from those of all."""
    return (margins > 0).astype(np.intp) if margins.ndim == 1 else margins.argmax(axis=1)


def is_binary(y: Floats) -> bool:
    """Tell whether y holds only 0 and 1."""
    return bool(((y == 0) | (y == 1)).all())


def as_outcomes(y: Floats, eta: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Split each proportion y of weight w into a 1 of weight w y and a 0 of weight w (1 - y)."""
    if y.ndim > 1 or is_binary(y):
        return y, eta, weights
    shares = np.r_[weights * y, weights * (1 - y)]
    kept = shares > 0
    return np.repeat([1.0, 0.0], len(y))[kept], np.hstack([eta, eta])[:, kept], shares[kept]
