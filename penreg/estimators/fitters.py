"""The two ways to fit, with the parameters of each: at one point, or by cross-validation."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from penreg.estimators.base import Penalized
from penreg.results.cv import as_rule

_DEFAULT_LAM = 0.01
_FOLDS_FOR_NONE = 5  # What cv=None means throughout scikit-learn.


@dataclass(eq=False, repr=False)
class AtOnePoint(Penalized):
    """An estimator that calls `Model.fit`."""

    _least_rows = 1

    loss: Any = None
    penalty: Any = "l1"
    _: KW_ONLY
    lam: float | None = None
    budget: float | None = None
    max_loss: float | None = None
    fixed: Any = None
    constraints: Any = ()
    fit_intercept: bool = True
    standardize: bool = True
    solver: str = "auto"
    tol: float = 1e-7

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit at `lam`, `budget` or `max_loss`, and return the estimator.

        Parameters
        ----------
        X, y, sample_weight, offset
            As for `penreg.Model.fit`, where `sample_weight` is `weights`.
        """
        model, X, y, weights = self._prepared(X, y, sample_weight, offset=offset)
        target: dict[str, Any] = {"lam": self.lam, "budget": self.budget, "max_loss": self.max_loss}
        if model.penalty is None:  # A search may pair no penalty with any lam.
            target = {}
        elif all(value is None for value in target.values()):
            target = {"lam": _DEFAULT_LAM}
        fit = model.fit(X, y, weights=weights, offset=offset, **target)
        return self._keep(fit, X, offset)


@dataclass(eq=False, repr=False)
class CrossValidated(Penalized):
    """An estimator that calls `Model.cv`."""

    _least_rows = 2

    loss: Any = None
    penalty: Any = "l1"
    _: KW_ONLY
    lams: Any = None
    budgets: Any = None
    max_losses: Any = None
    form: str | None = None
    points: int = 100
    min_ratio: float | None = None
    cv: Any = 10
    rule: str = "min"
    metric: Any = None
    seed: int = 0
    n_jobs: int | None = None
    fixed: Any = None
    constraints: Any = ()
    fit_intercept: bool = True
    standardize: bool = True
    solver: str = "auto"
    tol: float = 1e-7

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Cross-validate, keep the fit that `rule` chooses, and return the estimator.

        Parameters
        ----------
        X, y, sample_weight, offset, groups
            As for `penreg.Model.cv`, where `sample_weight` is `weights`.
        """
        rule = as_rule(self.rule)
        model, X, y, weights = self._prepared(X, y, sample_weight, offset=offset, groups=groups)
        grid = "lams", "budgets", "max_losses", "form", "points", "min_ratio"
        names = *grid, "metric", "seed", "n_jobs"
        self.cv_ = model.cv(
            X,
            y,
            folds=_FOLDS_FOR_NONE if self.cv is None else self.cv,
            groups=groups,
            weights=weights,
            offset=offset,
            **{name: getattr(self, name) for name in names},
        )
        return self._keep(self.cv_.fit_min if rule == "min" else self.cv_.fit_1se, X, offset)
