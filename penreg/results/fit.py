"""One fitted model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_number, is_dask
from penreg.data.dataset import read_offset
from penreg.data.schema import Schema
from penreg.errors import InputError
from penreg.problem import Specification
from penreg.results.summary import Summarized, Summary
from penreg.terms.penalty import Budget, Penalty


@dataclass(frozen=True)
class Origin:
    """What the fits of one path share."""

    spec: Specification
    schema: Schema
    rows: int
    has_offset: bool
    form: str
    solver: str
    dual_bound: bool
    local: bool
    classes: Any
    relax: float = 0.0

    def linear_predictor(
        self, X: Any, offset: Any, columns: Indices | slice, coefs: Floats, intercepts: Any
    ) -> Floats:
        """Return eta for each row of X, and for each row of `coefs` if it has rows."""
        matrix = self.schema.encode(X)
        eta = (matrix[:, columns] @ coefs.T + intercepts).T
        eta += read_offset(X, offset, matrix.shape[0], required=self.has_offset)
        return eta.T

    def lazily(self, predict: Any, X: Any, offset: Any, *points: int) -> Any:
        """Return a Dask array of the predictions for a Dask array or frame."""
        from penreg.data.distributed import predict_lazily

        return predict_lazily(predict, X, offset, points)

    def labels(self, probabilities: Floats, threshold: float) -> np.ndarray:
        """Return the second class where its probability is above the threshold, else the first."""
        if self.classes is None:
            raise InputError(f"{self.spec.loss!r} has no classes to predict. Use predict.")
        return self.classes[(probabilities > as_number(threshold, "threshold")).astype(int)]

    def facts(self) -> dict[str, Any]:
        """Describe the model and the data."""
        spec = self.spec
        terms = {"loss": spec.loss, "penalty": spec.penalty, "fixed": spec.fixed}
        facts: dict[str, Any] = {label: term for label, term in terms.items() if term is not None}
        if spec.constraints:
            facts["constraints"] = ", ".join(map(repr, spec.constraints))
        if self.relax:
            how = "without the penalty" if self.relax == 1 else f"at {1 - self.relax:g} * lambda"
            facts["relaxed"] = f"the selected columns are refitted {how}"
        if self.classes is not None:
            facts["predicts"] = "{1!r} against {0!r}".format(*self.classes.tolist())
        return facts | {"data": f"{self.rows} rows, {self.schema.size} features"}

    def notes(self) -> list[str]:
        """Say which coefficients each term sees, and what the gap is."""
        spec = self.spec
        seen: dict[bool, list[str]] = {True: [], False: []}
        for term in (spec.penalty, spec.fixed, *spec.constraints):
            penalty = term.penalty if isinstance(term, Budget) else term
            if isinstance(penalty, Penalty):
                for part in penalty.parts:
                    seen[part.sees_scaled and spec.standardize].append(str(part))
            elif term is not None:
                seen[False].append(repr(term))
        labels = {True: "On the standardized coefficients", False: "In the data's units"}
        notes = [
            f"{labels[scaled]}: {', '.join(terms)}." for scaled, terms in seen.items() if terms
        ]
        if self.local:
            notes.append("Lq with q < 1 is not convex, so this is a local solution.")
        if not self.dual_bound:
            notes.append(
                "This model has no dual bound, so the gap is a scaled optimality residual."
            )
        return notes


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Summarized):
    """The solution at one lambda or budget.

    Attributes
    ----------
    coef, intercept
        In the data's units.
    scaled_coef
        The coefficients of the standardized columns; `coef` itself without standardization.
    lam, budget
        The one that was given, and the other that gives the same fit: the penalty's value, or the
        budget's least valid multiplier.
    loss, penalty_value, objective
        The mean loss, P(b), and the value of the form that was solved, with any fixed penalty.
    gap
        A bound on the objective's distance from the optimum, as a share of the null model's loss.
    multipliers
        The Lagrange multiplier of each constraint, in the order given.

    In a relaxed fit, `lam` and `budget` made the selection, and all else describes the refit.
    """

    coef: Floats
    intercept: float
    scaled_coef: Floats
    lam: float
    budget: float
    loss: float
    penalty_value: float
    objective: float
    gap: float
    multipliers: tuple[Any, ...]
    _origin: Origin

    @property
    def feature_names(self) -> list[str]:
        """The name of each coefficient."""
        return list(self._origin.schema.names)

    @property
    def solver(self) -> str:
        """The method that found the fit: "native (...)", or a back end's name."""
        return self._origin.solver

    @property
    def local(self) -> bool:
        """Whether the model is not convex, so that a better fit may exist elsewhere."""
        return self._origin.local

    @property
    def delta(self) -> float | None:
        """The delta of the model's Huber loss, given or estimated; None for other losses."""
        deltas = (getattr(loss, "delta", None) for _, loss in self._origin.spec.loss.parts)
        return next((delta for delta in deltas if delta is not None), None)

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """Return the prediction for each row of X. A frame's columns are matched by name.

        It is on the response's scale: a probability of ``classes[1]``, a count, a relative risk.
        """
        if is_dask(X):
            return self._origin.lazily(self.predict, X, offset)
        return self._origin.spec.loss.mean(self.linear_predictor(X, offset=offset))

    def linear_predictor(self, X: Any, *, offset: Any = None) -> Floats:
        """Return eta = offset + intercept + X coef."""
        return self._origin.linear_predictor(X, offset, slice(None), self.coef, self.intercept)

    def predict_label(self, X: Any, *, offset: Any = None, threshold: float = 0.5) -> np.ndarray:
        """Return the label of the likelier class, or of ``classes[1]`` above a threshold."""
        return self._origin.labels(self.predict(X, offset=offset), threshold)

    @property
    def classes(self) -> np.ndarray | None:
        """The two labels of a logistic model: sorted, or in the order of y's categories."""
        return self._origin.classes

    def summary(self) -> Summary:
        """Return a report of the model and its non-zero coefficients."""
        origin, used = self._origin, np.flatnonzero(self.coef)
        facts = origin.facts()
        if origin.spec.penalty is not None:
            facts |= {"lambda": self.lam, "budget": self.budget}
        facts |= {
            "objective": f"{self.objective:.6g} (mean loss {self.loss:.6g})",
            "non-zeros": len(used),
            "solver": f"{self.solver}, gap {self.gap:.0e}",
        }
        if len(used) >= 40:  # Not all are shown, so the largest come first.
            used = used[np.argsort(-np.abs(self.scaled_coef[used]), kind="stable")]
        rows: list[Any] = [("(intercept)", self.intercept, "")] * origin.spec.intercept
        rows += [(origin.schema.names[j], self.coef[j], self.scaled_coef[j]) for j in used]
        title = "Fit" if origin.spec.penalty is None else f"Fit, {origin.form} form"
        return Summary(title, facts, ("feature", "coef", "scaled"), rows, origin.notes())
