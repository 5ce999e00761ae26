"""What a fit and a path both know of their model and data, and so can both do."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from math import isclose
from numbers import Real
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_number, is_dask, listed
from penreg.data.dataset import read_offset
from penreg.data.schema import Schema
from penreg.errors import InputError
from penreg.problem import Specification
from penreg.results.baseline import Baseline
from penreg.results.summary import Summarized, Summary
from penreg.runtime.products import combine
from penreg.terms.losses import Squared
from penreg.terms.matrix import Nuclear
from penreg.terms.penalty import Budget, Penalty, has_budget


@dataclass(frozen=True)
class Origin:
    """What the fits of one path share.

    `average_row` has the training rows' mean features and mean offset, where the loss sees only
    differences in eta. Predictions are then relative to that row. `ending` says why the path stops
    before its grid does, if it does.
    """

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
    average_row: tuple[Floats, float] | None = None
    ending: str = ""
    baseline: Baseline | None = None
    responses: tuple[Any, ...] = ()
    one_hot: bool = False  # Whether the responses are the classes.

    def at(self, point: int) -> Origin:
        """Return the origin of one of a path's fits, which has only its own baseline hazard."""
        return replace(self, baseline=self.baseline.at(point)) if self.baseline else self

    def linear_predictor(
        self, X: Any, offset: Any, columns: Indices | slice, coefs: Floats, intercepts: Any
    ) -> Floats:
        """Return eta as rows x points x responses, less any axis that `intercepts` lacks."""
        matrix, count = self.schema.encode(X), len(self.responses)
        shift = read_offset(
            X, offset, matrix.shape[0], required=self.has_offset, responses=self.responses
        )
        by_feature = np.moveaxis(coefs, -2 if count else -1, 0)
        eta = combine(matrix[:, columns], by_feature.reshape(len(by_feature), np.size(intercepts)))
        eta = eta.reshape(len(eta), *np.shape(intercepts)) + intercepts
        return eta + (shift if shift.ndim == eta.ndim else shift[:, None])

    @property
    def name_of_loss(self) -> str:
        """What a fit's `loss` is. A multiple of a loss undoes the mean, as 2n Squared gives RSS."""
        parts = self.spec.loss.parts
        if all(multiple == 1 for multiple, _ in parts):
            return "mean loss"
        (multiple, loss), *others = parts
        rss = not others and type(loss) is Squared and isclose(multiple, 2 * self.rows)
        return "RSS" if rss else "loss value"

    @property
    def low_rank(self) -> bool:
        """Whether the rank measures a fit's size, in place of its count of non-zeros."""
        return bool(self.responses) and self.spec.has_penalty(Nuclear)

    @property
    def name_of_size(self) -> str:
        """The heading of that measure."""
        return "rank" if self.low_rank else "non-zeros"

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
        if self.responses:
            kind = "classes" if self.one_hot else "responses"
            facts[kind] = f"{len(self.responses)}: {listed(self.responses)}"
        if self.classes is not None and not self.one_hot:
            facts["predicts"] = "class {1!r} against class {0!r}".format(*self.classes.tolist())
        facts["data"] = f"{self.rows} rows, {self.schema.size} features"
        return facts | (self.baseline.facts() if self.baseline else {})

    def accuracy(self, gap: float) -> dict[str, str]:
        """Name the solver, and say what its gap measures."""
        meaning = "a relative bound on how far the objective is from optimal; 0 is exact"
        if not self.dual_bound:
            meaning = "how far the conditions for an optimum are from holding; 0 is exact"
        return {"solver": self.solver, "gap": f"{gap:.1g} ({meaning})"}

    def trimmed(self, summary: Summary) -> Summary:
        """Return a summary without its column of budgets, if the penalty has none."""
        return summary if has_budget(self.spec.penalty) else summary.without("budget")

    def notes(self) -> list[str]:
        """Say which coefficients each term sees, and whether the fit may be only a local one."""
        spec = self.spec
        seen: dict[bool, list[str]] = {True: [], False: []}
        for term in (spec.penalty, spec.fixed, *spec.constraints):
            penalty = term.penalty if isinstance(term, Budget) else term
            if isinstance(penalty, Penalty):
                for part in penalty.parts:
                    seen[part.sees_scaled and spec.standardize].append(str(part))
            elif term is not None:
                seen[False].append(repr(term))
        scale = "standard deviation" if spec.intercept or spec.loss.centred else "root mean square"
        views = {
            True: f"the standardized coefficients: each one times its column's {scale}",
            False: "the coefficients in the data's units",
        }
        notes = [
            f"{' and '.join(terms)} act{'s' * (len(terms) == 1)} on {views[scaled]}."
            for scaled, terms in seen.items()
            if terms
        ]
        return notes + self.caveats()

    def caveats(self) -> list[str]:
        """Say what a fit of a model that is not convex can't promise."""
        notes = [self.ending] if self.ending else []
        if self.local:
            notes.append(
                "The penalty is not convex, so this is a local solution: a better fit may exist."
            )
        if self.local and self.form != "penalized":
            notes.append(
                "Lambda is only a local multiplier: the penalized form may give another fit there."
            )
        return notes


class Fitted(Summarized):
    """A `Fit` or a `Path`. A path's predictions have a column for each point."""

    _origin: Origin

    @property
    def feature_names(self) -> list[str]:
        """The name of each coefficient."""
        return list(self._origin.schema.names)

    @property
    def responses(self) -> list[Any]:
        """What each column of `coef` is for: a response's name or a class. Empty if it has none."""
        return list(self._origin.responses)

    @property
    def solver(self) -> str:
        """The method that found the solution: "native (...)", or a back end's name."""
        return self._origin.solver

    @property
    def form(self) -> str:
        """The form that was solved: "penalized", "constrained" or "loss-constrained"."""
        return self._origin.form

    @property
    def local(self) -> bool:
        """Whether the model is not convex, so that a better fit may exist elsewhere."""
        return self._origin.local

    @property
    def classes(self) -> np.ndarray | None:
        """The labels of a classifier: sorted, or in the order of y's categories."""
        return self._origin.classes

    @abstractmethod
    def linear_predictor(self, X: Any, *, offset: Any = None) -> Floats:
        """Return eta = offset + intercept + X coef."""

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """Return the prediction for each row of X. A frame's columns are matched by name.

        It is on the response's scale: a probability of ``classes[1]``, a count, or a risk against
        the average training row. Under `Hinge` it is eta. Several responses or classes are along
        the last axis. A Dask X gives a Dask array.

        Parameters
        ----------
        X
            New rows, with the features that were fitted.
        offset
            Their offsets, which are needed if the fit had any.
        """
        if is_dask(X):
            from penreg.data.distributed import predict_lazily

            return predict_lazily(self.predict, X, offset, self._points)
        return self._origin.spec.loss.mean(self._relative_eta(X, offset))

    def _relative_eta(self, X: Any, offset: Any) -> Floats:
        """Return eta, less that of the average training row if only differences count."""
        eta = self.linear_predictor(X, offset=offset)
        if self._origin.average_row is not None:
            features, mean_offset = self._origin.average_row
            eta -= self.linear_predictor(features[None], offset=mean_offset)
        return eta

    def predict_label(
        self, X: Any, *, offset: Any = None, threshold: float | None = None
    ) -> np.ndarray:
        """Return ``classes[1]`` where `predict` is above `threshold`, and else ``classes[0]``.

        The default gives the likelier class: it is 0.5 for a probability, and 0 under `Hinge`.
        Under `Multinomial` it returns the likeliest class, and takes no threshold. A Dask X
        gives a Dask array.

        Examples
        --------
        >>> import penreg as pr
        >>> fit = pr.Model(pr.Logistic()).fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
        >>> fit.predict_label([[0], [1]]).tolist()
        ['a', 'b']
        >>> fit.predict_label([[0], [1]], threshold=0.9).tolist()
        ['a', 'a']
        """
        predictions, loss = self.predict(X, offset=offset), self._origin.spec.loss
        if self.classes is None:
            raise InputError(f"{loss!r} has no classes to predict. Use predict.")
        if self._origin.one_hot:
            if threshold is not None:
                raise InputError("threshold applies to two classes. Use predict's probabilities.")
            return _labelled(self.classes, predictions.argmax(axis=-1))
        if threshold is None:
            threshold = 0.0 if loss.is_margin else 0.5
        elif not (loss.is_margin and isinstance(threshold, Real) and threshold < 0):
            threshold = as_number(threshold, "threshold")
        return _labelled(self.classes, (predictions > threshold).astype(int))

    @property
    def _points(self) -> tuple[int, ...]:
        """The shape of one row's prediction."""
        return (len(self._origin.responses),) if self._origin.responses else ()


def _labelled(classes: np.ndarray, codes: Any) -> Any:
    """Return the class of each code, lazily if the codes are a Dask array."""
    return codes.map_blocks(classes.take, meta=classes[:0]) if is_dask(codes) else classes[codes]


def origin_of(result: Fitted) -> Origin:
    """Return a result's origin, which the package may read and users need not see."""
    return result._origin
