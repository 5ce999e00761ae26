"""scikit-learn estimators: thin wrappers over `Model` that take any loss and penalty.

Each has `coef_`, `intercept_`, `lam_`, `budget_` and the whole `fit_` once it is fitted. The CV
versions also have `cv_`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import check_cv
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from penreg.arrays import Floats
from penreg.data.checks import as_labels, is_dask, require_cells
from penreg.data.dataset import require_aligned
from penreg.data.frames import Table, design_names, is_frame, is_pandas, is_series
from penreg.errors import InputError, UnsupportedError
from penreg.model import Model
from penreg.results.fit import Fit
from penreg.results.origin import origin_of
from penreg.terms.likelihoods import Logistic
from penreg.terms.loss import Loss
from penreg.terms.losses import Squared
from penreg.terms.penalties import L1, L2

__all__ = [
    "PenalizedClassifier",
    "PenalizedClassifierCV",
    "PenalizedRegressor",
    "PenalizedRegressorCV",
]

# scikit-learn wants plain values as defaults, so the two commonest penalties have names.
_NAMED = {"l1": L1(), "l2": L2()}
_DEFAULT_LAM = 0.01
_AS_GIVEN = {"accept_sparse": ("csc", "csr"), "ensure_all_finite": False}  # Model checks the rest.


@contextmanager
def _as_input_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def _read_by_model(X: Any) -> bool:
    """Tell whether X has names, categories or blocks, which scikit-learn's checks would lose."""
    return is_frame(X) or is_dask(X) or design_names(X) is not None


class _Penalized(BaseEstimator):
    _default_loss: Loss
    intercept_: float | Floats

    def _model(self) -> Model:
        penalty: Any = (
            _NAMED.get(self.penalty, self.penalty)
            if isinstance(self.penalty, str)
            else self.penalty
        )
        return Model(
            self._default_loss if self.loss is None else self.loss,
            penalty,
            fixed=self.fixed,
            constraints=self.constraints,
            intercept=self.fit_intercept,
            standardize=self.standardize,
            solver=self.solver,
            tol=self.tol,
        )

    def _checked(self, X: Any, y: Any, model: Model, **vectors: Any) -> tuple[Any, Any]:
        """Check arrays as scikit-learn does, which strips y of the index that `vectors` share."""
        if y is not None and (_read_by_model(X) or model.loss.response == "survival"):
            return X, y
        require_aligned({"X": X, "y": y, **vectors})
        with _as_input_errors():
            return validate_data(self, X, y, ensure_min_samples=self._least_rows, **_AS_GIVEN)

    def _keep(self, fit: Fit, X: Any) -> Self:
        self.fit_, self.lam_, self.budget_ = fit, fit.lam, fit.budget
        self.coef_, self.intercept_ = fit.coef, fit.intercept
        columns = origin_of(fit).schema.columns
        self.n_features_in_ = len(fit.coef if columns is None else columns)
        self.__dict__.pop("feature_names_in_", None)
        # To scikit-learn, columns that pandas has merely numbered have no names.
        if columns is not None and (not is_pandas(X) or X.columns.inferred_type == "string"):
            self.feature_names_in_ = np.fromiter(columns, object, len(columns))
        return self

    def _features(self, X: Any) -> Any:
        check_is_fitted(self)
        if is_dask(X) or (_read_by_model(X) and origin_of(self.fit_).schema.columns):
            return X  # The fit matches its columns by name.
        with _as_input_errors():
            return validate_data(self, X, reset=False, **_AS_GIVEN)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _AtOnePoint(_Penalized):
    _least_rows = 1

    def __init__(
        self,
        loss: Any = None,
        penalty: Any = "l1",
        *,
        lam: float | None = None,
        budget: float | None = None,
        fixed: Any = None,
        constraints: Any = (),
        fit_intercept: bool = True,
        standardize: bool = True,
        solver: str = "auto",
        tol: float = 1e-7,
    ) -> None:
        self.loss, self.penalty, self.lam, self.budget = loss, penalty, lam, budget
        self.fixed, self.constraints, self.fit_intercept = fixed, constraints, fit_intercept
        self.standardize, self.solver, self.tol = standardize, solver, tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit at `lam` or `budget`."""
        model = self._model()
        X, y = self._checked(X, y, model, sample_weight=sample_weight, offset=offset)
        target: dict[str, Any] = {"lam": self.lam, "budget": self.budget}
        if model.penalty is None:  # A search may pair no penalty with any lam.
            target = {}
        elif self.lam is None and self.budget is None:
            target = {"lam": _DEFAULT_LAM}
        return self._keep(model.fit(X, y, weights=sample_weight, offset=offset, **target), X)


class _CrossValidated(_Penalized):
    _least_rows = 2

    def __init__(
        self,
        loss: Any = None,
        penalty: Any = "l1",
        *,
        lams: Any = None,
        budgets: Any = None,
        form: str | None = None,
        points: int = 100,
        min_ratio: float | None = None,
        cv: Any = 10,
        rule: str = "min",
        metric: Any = None,
        seed: int = 0,
        n_jobs: int | None = None,
        fixed: Any = None,
        constraints: Any = (),
        fit_intercept: bool = True,
        standardize: bool = True,
        solver: str = "auto",
        tol: float = 1e-7,
    ) -> None:
        self.loss, self.penalty, self.lams, self.budgets = loss, penalty, lams, budgets
        self.form, self.points, self.min_ratio = form, points, min_ratio
        self.cv, self.rule, self.metric, self.seed, self.n_jobs = cv, rule, metric, seed, n_jobs
        self.fixed, self.constraints, self.fit_intercept = fixed, constraints, fit_intercept
        self.standardize, self.solver, self.tol = standardize, solver, tol

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Cross-validate, and keep the fit that `rule` chooses."""
        if self.rule not in ("min", "1se"):
            raise InputError(f'rule must be "min" or "1se"; got {self.rule!r}.')
        model = self._model()
        X, y = self._checked(X, y, model, sample_weight=sample_weight, offset=offset, groups=groups)
        listed = hasattr(self.cv, "__iter__") and not isinstance(self.cv, str | np.ndarray)
        listed = listed and not is_series(self.cv)  # One label for each row.
        names = "lams", "budgets", "form", "points", "min_ratio", "metric", "seed", "n_jobs"
        self.cv_ = model.cv(
            X,
            y,
            folds=check_cv(self.cv) if listed else self.cv,
            groups=groups,
            weights=sample_weight,
            offset=offset,
            **{name: getattr(self, name) for name in names},
        )
        return self._keep(self.cv_.fit_min if self.rule == "min" else self.cv_.fit_1se, X)


class _Regressor(RegressorMixin, _Penalized):
    _default_loss = Squared()

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """Return the prediction on the response's scale."""
        X = self._features(X)
        return self.fit_.predict(X, offset=offset)


class _Classifier(ClassifierMixin, _Penalized):
    """Two classes. A loss that takes numbers, such as a custom hinge, sees them as 0 and 1."""

    _default_loss = Logistic()

    def _checked(self, X: Any, y: Any, model: Model, **vectors: Any) -> tuple[Any, Any]:
        if is_dask(X):
            raise UnsupportedError(
                "Dask data work only for regression. Call .compute() on X and y."
            )
        if isinstance(y, str) and is_frame(X):
            table = Table(X)
            y, X = table.series(y, "y"), table.without(y)
        X, y = super()._checked(X, y, model, **vectors)
        require_cells(X.shape)
        labels = np.ravel(as_labels(y, "y", X.shape[0]))
        with _as_input_errors():
            check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) != 2:
            found = "one class only" if len(self.classes_) == 1 else f"{len(self.classes_)} classes"
            raise InputError(f"Only binary classification is supported, but y has {found}.")
        return X, y.__class__(codes, index=y.index) if is_pandas(y) else codes

    def _keep(self, fit: Fit, X: Any) -> Self:
        super()._keep(fit, X)
        self.coef_, self.intercept_ = fit.coef[None], np.array([fit.intercept])
        return self

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """Return the linear predictor, which is positive where ``classes_[1]`` is the likelier."""
        X = self._features(X)
        return self.fit_.linear_predictor(X, offset=offset)

    @available_if(lambda self: self.loss is None or getattr(self.loss, "response", "") == "labels")
    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """Return the probability of each class."""
        X = self._features(X)
        second = self.fit_.predict(X, offset=offset)
        return np.column_stack([1 - second, second])

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return the likelier class."""
        second = self.decision_function(X, offset) > 0
        return self.classes_[second.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class PenalizedRegressor(_Regressor, _AtOnePoint):
    """Penalized regression at one lambda or budget.

    Parameters
    ----------
    loss : Loss, optional
        `Squared()` by default.
    penalty : Penalty, "l1", "l2" or None
    lam, budget : float, optional
        One of the two; ``lam=0.01`` if neither is given.
    fixed, constraints, fit_intercept, standardize, solver, tol
        As for `Model`, where `fit_intercept` is `intercept`.
    """


class PenalizedRegressorCV(_Regressor, _CrossValidated):
    """`PenalizedRegressor` with lambda or the budget chosen by `Model.cv`.

    Parameters
    ----------
    cv : int, splitter or list of (train, test) rows
    rule : {"min", "1se"}
    lams, budgets, form, points, min_ratio, metric, seed, n_jobs
        As for `Model.cv`.
    """


class PenalizedClassifier(_Classifier, _AtOnePoint):
    """Binary classification, with `Logistic()` by default; otherwise as `PenalizedRegressor`."""


class PenalizedClassifierCV(_Classifier, _CrossValidated):
    """`PenalizedClassifier` with the parameters of `PenalizedRegressorCV`."""
