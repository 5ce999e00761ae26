"""scikit-learn estimators: thin wrappers over `Model` that take any loss and penalty.

Each has `coef_`, `intercept_`, `lam_`, `budget_` and the whole `fit_` once it is fitted. The CV
versions also have `cv_`.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from penreg.estimators.classifier import Classifier
from penreg.estimators.fitters import AtOnePoint, CrossValidated
from penreg.estimators.regressor import Regressor

__all__ = [
    "PenalizedClassifier",
    "PenalizedClassifierCV",
    "PenalizedRegressor",
    "PenalizedRegressorCV",
]


class PenalizedRegressor(Regressor, AtOnePoint):
    """A scikit-learn regressor of one output or several, at one lambda or budget.

    Its `fit` and `score` take `sample_weight` and `offset`, which are the `weights` and `offset` of
    `penreg.Model.fit`.

    Parameters
    ----------
    loss : Loss, optional
        The loss, which is ``Squared()`` by default.
    penalty : Penalty, "l1", "l2" or None
        The penalty. The two names stand for ``L1()`` and ``L2()``.
    lam, budget, max_loss : float, optional
        Where to fit, as in `penreg.Model.fit`. Give one of the three, or get ``lam=0.01``.
    fixed, constraints, fit_intercept, standardize, solver, tol
        As for `penreg.Model`, where `fit_intercept` is `intercept`.

    Attributes
    ----------
    coef_, intercept_
        The estimates, in the data's units. With several outputs, `coef_` has a row for each.
    lam_, budget_
        The lambda and the budget that give this fit.
    fit_
        The whole `penreg.Fit`.
    n_features_in_, feature_names_in_
        The number of columns in X, and their names if it is a frame.

    Examples
    --------
    >>> from penreg.estimators import PenalizedRegressor
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> lasso = PenalizedRegressor(lam=1.5).fit(X, y)
    >>> lasso.predict([[2, 0]]).round(2)
    array([5.])
    >>> print(round(lasso.score(X, y), 2))
    0.81
    >>> lasso.set_params(lam=0.5).get_params()["lam"]
    0.5
    """


class PenalizedRegressorCV(Regressor, CrossValidated):
    """A `PenalizedRegressor` whose lambda or budget is chosen by cross-validation.

    Parameters
    ----------
    loss, penalty, fixed, constraints, fit_intercept, standardize, solver, tol
        As for `PenalizedRegressor`.
    cv : int, splitter, list of (train, test) rows, or None
        The `folds` of `penreg.Model.cv`. None is 5 folds, as in scikit-learn.
    rule : {"min", "1se"}
        Whether to keep the best fit, or the most penalized one within a standard error of it.
    lams, budgets, max_losses, form, points, min_ratio, metric, seed, n_jobs
        As for `penreg.Model.cv`.

    Attributes
    ----------
    cv_
        The whole `penreg.CV`. The other attributes are those of `PenalizedRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from penreg.estimators import PenalizedRegressorCV
    >>> X, y = load_diabetes(return_X_y=True)
    >>> PenalizedRegressorCV(lams=[20, 5, 1], cv=5).fit(X, y).lam_
    1.0
    """


@dataclass(eq=False, repr=False)
class PenalizedClassifier(Classifier, AtOnePoint):
    """A scikit-learn classifier into any number of classes, at one lambda or budget.

    Parameters
    ----------
    loss : Loss, optional
        `Logistic()` by default, which for three classes or more is `Multinomial()`. Any other
        loss fits each class against the rest.
    class_weight : dict or "balanced", optional
        A factor on the weights of each class's rows; 1 for a class that is not listed.
        "balanced" gives every class the same total weight.
    penalty, lam, budget, max_loss, fixed, constraints, fit_intercept, standardize, solver, tol
        As for `PenalizedRegressor`.

    Attributes
    ----------
    classes_
        The sorted labels. The other attributes are those of `PenalizedRegressor`.

    Examples
    --------
    >>> from penreg.estimators import PenalizedClassifier
    >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> classifier = PenalizedClassifier(lam=0.05).fit(X, y)
    >>> classifier.predict([[0], [1]]).tolist()
    ['no', 'yes']
    >>> classifier.predict_proba([[1]]).round(2)
    array([[0.38, 0.62]])
    >>> classifier.decision_function([[1]]).round(2)
    array([0.48])
    >>> print(round(classifier.score(X, y), 2))
    0.67
    """

    _: KW_ONLY
    class_weight: Any = None


@dataclass(eq=False, repr=False)
class PenalizedClassifierCV(Classifier, CrossValidated):
    """A `PenalizedClassifier` whose lambda or budget is chosen by cross-validation.

    Each fold balances the classes on its own training rows. The built-in metrics count
    `class_weight` on the held-out rows too, and scorers and functions do not.

    Parameters
    ----------
    loss, class_weight
        As for `PenalizedClassifier`.
    penalty, fixed, constraints, fit_intercept, standardize, solver, tol
        As for `PenalizedRegressor`.
    lams, budgets, max_losses, form, points, min_ratio, cv, rule, metric, seed, n_jobs
        As for `PenalizedRegressorCV`.

    Attributes
    ----------
    cv_
        The whole `penreg.CV`. The other attributes are those of `PenalizedClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from penreg.estimators import PenalizedClassifierCV
    >>> X, y = load_iris(return_X_y=True)
    >>> PenalizedClassifierCV(lams=[0.1, 0.01], cv=5).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    _: KW_ONLY
    class_weight: Any = None
