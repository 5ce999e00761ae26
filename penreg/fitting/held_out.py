"""A fit's predictions for held-out rows, as the estimator that a scikit-learn scorer asks for.

The predictions are made already, so the methods ignore X.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from penreg.arrays import Floats
from penreg.fitting.labels import (
    as_decisions,
    class_boundary,
    class_probabilities,
    gives_probabilities,
    likeliest,
)
from penreg.terms.loss import Loss


@dataclass(eq=False, repr=False)
class HeldOutRegressor(RegressorMixin, BaseEstimator):
    """Predictions on the response's scale."""

    predictions: Floats

    def predict(self, X: Any) -> Floats:
        return self.predictions


@dataclass(eq=False, repr=False)
class _HeldOutLabels(ClassifierMixin, BaseEstimator):
    loss: Loss
    eta: Floats
    labels: np.ndarray

    @property
    def _margins(self) -> Floats:
        return self.eta - class_boundary(self.loss, len(self.eta))


class HeldOutClassifier(_HeldOutLabels):
    """The linear predictor `eta` of the second of two `labels`, or a column for each label."""

    @property
    def classes_(self) -> np.ndarray:
        """The labels sorted, as scikit-learn's metrics assume."""
        return np.sort(self.labels)

    def decision_function(self, X: Any) -> Floats:
        if self.eta.ndim == 1:
            return self._margins if self.labels[0] < self.labels[1] else -self._margins
        return as_decisions(self._margins[:, np.argsort(self.labels)])

    @available_if(lambda self: gives_probabilities(self.loss))
    def predict_proba(self, X: Any) -> Floats:
        return class_probabilities(self.loss.mean(self.eta))[:, np.argsort(self.labels)]

    def predict(self, X: Any) -> np.ndarray:
        return self.labels[likeliest(self._margins)]


class HeldOutMultilabel(_HeldOutLabels):
    """A column of `eta` for each of several responses, which all have the same two `labels`."""

    @property
    def classes_(self) -> np.ndarray:
        """The labels of each response, by which scikit-learn knows that there are several."""
        return np.tile(self.labels, (self.eta.shape[1], 1))

    def decision_function(self, X: Any) -> Floats:
        return self._margins

    @available_if(lambda self: self.loss.response == "labels" and not self.loss.is_margin)
    def predict_proba(self, X: Any) -> Floats:
        return self.loss.mean(self.eta)

    def predict(self, X: Any) -> np.ndarray:
        return self.labels[(self._margins > 0).astype(np.intp)]
