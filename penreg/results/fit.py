"""One fitted model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import UnsupportedError
from penreg.results.curves import Curves
from penreg.results.origin import Origin
from penreg.results.ratios import ratio_name, with_ratios
from penreg.results.summary import MOST_ROWS, Summary
from penreg.terms.matrix import rank_of
from penreg.terms.penalty import has_budget
from penreg.terms.term import brief

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Curves):
    """The solution at one lambda, budget or limit on the loss, as `Model.fit` returns it.

    In a relaxed fit, `lam` and `budget` made the selection, and all else describes the refit.

    A penalty whose shape depends on lambda, such as `SCAD`, has no budget form, so `budget` is NaN.
    Its `penalty_value` is its value divided by `lam`, so that `objective` is still ``loss + lam *
    penalty_value``.

    Attributes
    ----------
    coef, intercept
        The estimates, in the data's units. With several `responses`, `coef` is features x
        responses, and there is an intercept for each.
    scaled_coef
        The coefficients of the standardized columns; `coef` itself without standardization.
    lam, budget
        One is as given, and the other gives the same fit in the other form. The budget at a lambda
        is the penalty's value, and the lambda at a budget is its least valid Lagrange multiplier.
        In a `local` fit, the other form may give another fit.
    loss, penalty_value, objective
        The mean loss, P(b), and the value of the form that was solved, with any fixed penalty.
        Under `max_loss` that value is P(b), and `gap` bounds its distance times `lam`.
    gap
        A bound on the objective's distance from the optimum, as a share of the null model's loss.
    multipliers
        The Lagrange multiplier of each constraint, in the order given.
    held
        In a relaxed fit that `cv` or `select` chose, the features that separate rows. They have no
        unpenalized estimate, and keep their penalized coefficients.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> fit = lasso.fit(X, y, lam=1.5)
    >>> fit.to_frame()
             coef  scaled_coef
    feature
    x0        2.5          2.5
    x1        0.0          0.0
    >>> fit.predict([[2, 0]]).round(2)
    array([5.])
    >>> report = fit.summary()  # what print(fit) shows
    """

    coef: Floats
    intercept: Any
    scaled_coef: Floats
    lam: float
    budget: float
    loss: float
    penalty_value: float
    objective: float
    gap: float
    multipliers: tuple[Any, ...]
    _origin: Origin
    held: tuple[str, ...] = ()
    _variables: dict[str, Any] | None = None

    @property
    def variables(self) -> dict[str, Any]:
        """The value of each named CVXPY variable that a custom term makes for itself."""
        return dict(self._variables or {})

    @property
    def delta(self) -> float | None:
        """The delta of the model's Huber loss, given or estimated; None for other losses."""
        return self._setting("delta")

    @property
    def theta(self) -> float | None:
        """The theta of a negative binomial loss, given or estimated; None for other losses."""
        return self._setting("theta")

    def _setting(self, name: str) -> float | None:
        values = (getattr(loss, name, None) for _, loss in self._origin.spec.loss.parts)
        return next((value for value in values if value is not None), None)

    @property
    def selected(self) -> list[str]:
        """The names of the features whose coefficients are not zero, in their order."""
        names = self._origin.schema.names
        return [names[j] for j in np.unique(np.nonzero(self.coef)[0])]

    @property
    def rank(self) -> int:
        """The rank of the matrix of coefficients, which `Nuclear` lowers."""
        return rank_of(self.scaled_coef)

    def to_frame(self) -> pd.DataFrame:
        """Return `coef` and `scaled_coef`, indexed by feature. The intercept is not a feature.

        With several responses, the index is by feature and then by response.
        """
        import pandas as pd

        features = pd.Index(self.feature_names, name="feature")
        if self.responses:
            levels = [self.feature_names, self.responses]
            features = pd.MultiIndex.from_product(levels, names=["feature", "response"])
        columns = {"coef": self.coef.ravel(), "scaled_coef": self.scaled_coef.ravel()}
        return pd.DataFrame(columns, index=features)

    def ratios(self) -> pd.Series:
        """Return exp(`coef`), indexed as `to_frame` is: the hazard, odds, rate or mean ratios.

        Examples
        --------
        >>> import penreg as pr
        >>> fit = pr.Model(pr.Poisson()).fit([[0], [0], [1], [1]], [1, 3, 4, 8])
        >>> fit.ratios().to_numpy().round(2)
        array([3.])
        """
        loss = self._origin.spec.loss
        if (name := ratio_name(loss)) is None:
            raise UnsupportedError(
                "exp(coef) is a ratio under Cox(), Logistic() or a log link, but not under "
                f"{loss!r}. Use to_frame() for the coefficients."
            )
        with np.errstate(over="ignore"):
            return self.to_frame()["coef"].transform(np.exp).rename(name.replace(" ", "_"))

    def linear_predictor(self, X: Any, *, offset: Any = None) -> Floats:
        """Return eta = offset + intercept + X coef, for each row of X.

        Examples
        --------
        >>> import penreg as pr
        >>> fit = pr.Model(pr.Poisson()).fit([[0], [0], [1], [1]], [1, 3, 4, 8])
        >>> fit.linear_predictor([[0], [1]]).round(2)  # log 2 and log 6
        array([0.69, 1.79])
        """
        return self._origin.linear_predictor(X, offset, slice(None), self.coef, self.intercept)

    def summary(self) -> Summary:
        """Return a report of the model and its non-zero coefficients."""
        origin = self._origin
        facts = origin.facts()
        if not has_budget(origin.spec.penalty):
            facts["lambda"] = self.lam
        elif origin.spec.penalty is not None:
            facts |= {"lambda": self.lam, "budget": self.budget}
            if origin.form == "penalized":
                facts["budget"] = f"{self.budget:.6g} (the penalty's value at this lambda)"
            else:
                kind = "local" if self.local else "Lagrange"
                facts["lambda"] = f"{self.lam:.6g} (the budget's {kind} multiplier)"
        facts[origin.name_of_loss] = self.loss
        if self.objective != self.loss:
            facts["objective"] = f"{self.objective:.6g} (the value that was minimized)"
        facts["non-zeros"] = f"{np.count_nonzero(self.coef)} of {self.coef.size} coefficients"
        if origin.low_rank:
            facts["rank"] = self.rank
        facts |= origin.accuracy(self.gap)
        facts |= {f"variable {name}": brief(value) for name, value in self.variables.items()}
        title = "Fit" if origin.spec.penalty is None else f"Fit, {origin.form} form"
        notes = origin.notes()
        if self.held:
            held = ", ".join(map(repr, self.held))
            notes.append(f"These separate rows, and keep their penalized coefficients: {held}.")
        summary = Summary(title, facts, *self._table(), notes)
        if self.responses:
            return summary
        return with_ratios(summary, origin.spec.loss, origin.spec.intercept)

    def _table(self) -> tuple[tuple[str, ...], list[Any]]:
        """Return a header, and a row for the intercept and for each selected feature."""
        origin, used = self._origin, np.unique(np.nonzero(self.coef)[0])
        if len(used) >= MOST_ROWS:  # Not all are shown, so the largest come first.
            sizes = np.linalg.norm(self.scaled_coef[used].reshape(len(used), -1), axis=1)
            used = used[np.argsort(-sizes, kind="stable")]
        if self.responses:
            rows: list[Any] = [("(intercept)", *self.intercept)] * origin.spec.intercept
            rows += [(origin.schema.names[j], *self.coef[j]) for j in used]
            return ("feature", *map(str, self.responses)), rows
        rows = [("(intercept)", self.intercept, "")] * origin.spec.intercept
        rows += [(origin.schema.names[j], self.coef[j], self.scaled_coef[j]) for j in used]
        header = ("feature", "coefficient") + ("standardized",) * origin.spec.standardize
        return header, [row[: len(header)] for row in rows]
