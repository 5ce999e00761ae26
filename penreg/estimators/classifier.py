"""How the classifiers fit any number of classes, and what they predict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from penreg.arrays import Floats, Indices
from penreg.data.checks import (
    as_labels,
    as_number,
    is_dask,
    listed,
    require_cells,
    require_type,
)
from penreg.data.class_weights import ClassWeights
from penreg.data.dataset import require_aligned
from penreg.data.frames import Table, is_frame
from penreg.data.responses import Indicators
from penreg.errors import InputError, UnsupportedError
from penreg.estimators.arguments import as_input_errors, response_name, to_score
from penreg.estimators.base import Penalized
from penreg.fitting.labels import (
    as_decisions,
    class_boundary,
    class_probabilities,
    gives_probabilities,
    likeliest,
)
from penreg.model import Model
from penreg.results.fit import Fit
from penreg.results.origin import origin_of
from penreg.terms.likelihoods import Logistic
from penreg.terms.loss import Loss
from penreg.terms.multinomial import Multinomial


class Classifier(ClassifierMixin, Penalized):
    """Any number of classes. A loss that takes numbers, such as a custom hinge, sees 0 and 1."""

    _default_loss = Logistic()
    _boundary = 0.0  # The linear predictor at which a class is as likely as not.

    def _prepared(
        self, X: Any, y: Any, sample_weight: Any, **vectors: Any
    ) -> tuple[Model, Any, Any, Any]:
        if is_dask(X):
            raise UnsupportedError(
                "The classifiers take no Dask data. Use Model(Logistic(), ...), or call .compute() "
                "on X and y."
            )
        y = response_name(X, y)
        if isinstance(y, str) and is_frame(X):
            table = Table(X)
            y, X = table.series(y, "y"), table.without(y)
        if len(getattr(y, "shape", ())) == 2 and y.shape[1] > 1:
            raise InputError(
                f"y has {y.shape[1]} columns, but a classifier takes one, of labels. For several "
                "yes-or-no labels, use Model(Logistic(), penalty).fit(X, y)."
            )
        model, X, y, weights = super()._prepared(X, y, sample_weight, **vectors)
        require_cells(X.shape)
        labels = np.ravel(as_labels(y, "y", X.shape[0]))
        with as_input_errors():
            check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) == 1:
            raise InputError("y must have two classes or more, but has one class only.")
        require_aligned({"X": X, "y": y, "sample_weight": sample_weight, **vectors})
        if self.class_weight is not None:
            weights = ClassWeights(weights, codes, _class_factors(self.class_weight, classes))
        if model.loss.repeats:
            raise InputError(f"A classifier takes one quantile, and not {model.loss!r}.")
        if len(classes) > 2:
            model = self._model(_for_many_classes(model.loss))
        self.classes_ = classes
        return model, X, _coded(classes, codes, model.loss), weights

    def _keep(self, fit: Fit, X: Any, offset: Any) -> Self:
        super()._keep(fit, X, offset)
        self._boundary = class_boundary(origin_of(fit).spec.loss, origin_of(fit).rows)
        self.coef_ = np.atleast_2d(as_decisions(fit.coef).T)
        self.intercept_ = np.ravel(as_decisions(np.array([fit.intercept - self._boundary])))
        return self

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """Return ``offset + intercept_ + X @ coef_.T``, with a column for each class.

        Two classes have one number, which is positive where ``classes_[1]`` is the likelier.
        """
        X = self._features(X)
        eta = self.fit_.linear_predictor(X, offset=self._offset(X, offset))
        return as_decisions(eta - self._boundary)

    @available_if(lambda self: not isinstance(self.loss, Loss) or gives_probabilities(self.loss))
    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """Return the probability of each class."""
        X = self._features(X)
        return class_probabilities(self.fit_.predict(X, offset=self._offset(X, offset)))

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return the likeliest class."""
        codes = likeliest(self.decision_function(X, offset))
        return self.classes_[codes]

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the accuracy."""
        y, weights = to_score(X, y, sample_weight)
        return accuracy_score(y, self.predict(X, offset), sample_weight=weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not _is_for_two_classes(self.loss)
        return tags


def _is_for_two_classes(loss: Any) -> bool:
    return isinstance(loss, Loss) and loss.joint and loss.response != "classes"


def _for_many_classes(loss: Loss) -> Loss:
    """Return a multiple of `Logistic` as that of `Multinomial`, and any other loss as it is."""
    if _is_for_two_classes(loss):
        raise InputError(
            f"Only binary classification is supported under {loss!r}, which is not a sum over "
            "rows. Wrap the estimator in scikit-learn's OneVsRestClassifier."
        )
    if any(type(part) is not Logistic for _, part in loss.parts):
        return loss
    multiple = sum(multiple for multiple, _ in loss.parts)
    return Multinomial() if multiple == 1 else multiple * Multinomial()


def _coded(classes: np.ndarray, codes: Indices, loss: Loss) -> Any:
    """Return y as the loss takes it: labels, 0 and 1, or such a column for each class."""
    if len(classes) > 2 and loss.response != "classes":
        return Indicators({label: 1 * (codes == k) for k, label in enumerate(classes.tolist())})
    return classes[codes] if loss.response in ("labels", "classes") else codes


def _class_factors(class_weight: Any, classes: np.ndarray) -> Floats | None:
    """Return each class's factor, or None if they are to be balanced."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return None
    require_type(class_weight, Mapping, "class_weight", 'a dict by class, "balanced" or None')
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A search's training rows may lack a class, so as in scikit-learn a full dict may have more.
    if unknown and any(label not in class_weight for label in labels):
        raise InputError(
            f"class_weight names {listed(unknown)}, but the classes of y are {listed(labels)}."
        )
    return np.array([as_number(class_weight.get(c, 1), f"class_weight[{c!r}]") for c in labels])
