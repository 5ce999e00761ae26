"""The front door: a model, and the things to do with it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal

from penreg.data.checks import as_flag, as_number, require_type
from penreg.data.dataset import read_schema
from penreg.errors import InputError, UnsupportedError
from penreg.fitting.criteria import Criterion, select
from penreg.fitting.cv import cross_validate
from penreg.fitting.grid import Grid, Target
from penreg.fitting.intake import read, read_folds
from penreg.fitting.relax import as_relaxation
from penreg.fitting.tracer import Tracer
from penreg.formula import Formula, write_formula
from penreg.problem import Specification
from penreg.results.choice import SolverChoice
from penreg.results.cv import CV
from penreg.results.fit import Fit
from penreg.results.path import Path
from penreg.results.selection import Selection
from penreg.runtime.parallel import choose_jobs
from penreg.solvers.conic.backends import require_backend
from penreg.terms.authorship import require_own_names
from penreg.terms.constraint import Constraint
from penreg.terms.loss import Loss
from penreg.terms.penalty import Penalty, has_budget

if TYPE_CHECKING:
    from penreg.compiled import Compiled

Form = Literal["penalized", "constrained"]


class Model(Specification):
    r"""A loss and a penalty P, to be solved in the penalized or the constrained form.

    The penalized form puts a price, lambda, on the penalty:

    .. math:: \min_b \text{ mean loss} + \lambda P(b)

    The constrained form gives it a budget, s:

    .. math:: \min_b \text{ mean loss subject to } P(b) \le s

    A model is immutable and holds no data. Its methods take the data, and return a result.

    Parameters
    ----------
    loss : Loss
        How far a row's prediction is from its response, such as ``Squared()``.
    penalty : Penalty, optional
        P, which lambda multiplies and the budget limits. `SCAD` and `MCP` have lambda inside them,
        and so only the penalized form.
    fixed : Penalty, optional
        A second penalty, which is added to the mean loss in both forms.
    constraints : sequence of Constraint
        Further constraints, such as ``L2() <= 4``.
    intercept : bool
        Whether to fit an intercept, which is never penalized.
    standardize : bool
        Whether shrinkage penalties, and so their budgets, apply to the coefficients of columns
        scaled to unit variance. A fit's `coef` is in the data's units either way.
    solver : str
        "auto", "native" for penreg's own solvers, "cvxpy", or the name of a CVXPY solver. A model
        that the chosen solver can't take is refused.
    tol : float
        The largest `gap`, or distance from the optimum, that a returned fit may have.

    Examples
    --------
    The two forms give the same fit.

    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> lasso.fit(X, y, lam=1.5).coef.round(2)
    array([2.5, 0. ])
    >>> lasso.fit(X, y, budget=2.5).coef.round(2)
    array([2.5, 0. ])
    """

    def __init__(
        self,
        loss: Loss,
        penalty: Penalty | None = None,
        *,
        fixed: Penalty | None = None,
        constraints: Iterable[Constraint] = (),
        intercept: bool = True,
        standardize: bool = True,
        solver: str = "auto",
        tol: float = 1e-7,
    ) -> None:
        require_type(loss, Loss, "loss", "a loss, such as Squared()")
        if not loss.parts:
            raise InputError("The loss's multiplier is 0, so the data play no part. Raise it.")
        wanted = "a penalty, such as L1() or CustomPenalty(function)"
        require_type(penalty, Penalty | None, "penalty", wanted)
        require_type(fixed, Penalty | None, "fixed", "a penalty, such as 0.1 * L2()")
        constraints = tuple(constraints) if isinstance(constraints, Iterable) else (constraints,)
        for constraint in constraints:
            require_type(
                constraint, Constraint, "Each of constraints", "a constraint, such as L2() <= 4"
            )
        penalties = (part.term for each in (penalty, fixed) if each for part in each.parts)
        for term in (*(term for _, term in loss.parts), *penalties, *constraints):
            require_own_names(term)
        intercept = as_flag(intercept, "intercept") and not loss.centred
        standardize = as_flag(standardize, "standardize")
        require_type(solver, str, "solver", 'a name, such as "auto"')
        solver, tol = solver.lower(), as_number(tol, "tol", positive=True)
        if not has_budget(fixed):
            raise UnsupportedError(
                f"{fixed!r} can't be fixed, since its shape depends on lambda. Make it the penalty."
            )
        if solver not in ("auto", "native") and not has_budget(penalty):
            raise UnsupportedError(
                f'solver="{solver}" can\'t take {penalty!r}, which is not convex. Use "auto".'
            )
        if solver not in ("auto", "native", "cvxpy"):
            require_backend(solver)
        super().__init__(loss, penalty, fixed, constraints, intercept, standardize, solver, tol)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        lam: float | None = None,
        budget: float | None = None,
        fraction: float | None = None,
        max_loss: float | None = None,
        relax: bool | float = False,
        weights: Any = None,
        offset: Any = None,
    ) -> Fit:
        """Fit the model at one lambda or budget, and return a `Fit`.

        Give one of `lam`, `budget`, `fraction` and `max_loss`, or none if there is no penalty.

        Parameters
        ----------
        X
            The features, with a row for each observation: an array, a SciPy sparse matrix, a pandas
            or Polars frame, or with a smooth loss a Dask array or frame. With a frame, `y`,
            `weights` and `offset` may name columns, which are then not features.
        y
            The response, with an entry for each row, or a column for each of several responses.
        lam
            The penalty's multiplier, for the penalized form.
        budget
            The limit on the penalty, for the constrained form.
        fraction
            The budget as a share of the penalty's value at the unpenalized fit.
        max_loss
            A limit on the mean loss plus any fixed penalty. The fit has the least P(b) within it.
        relax
            True refits the selected columns without the penalty. A number in (0, 1] refits them at
            lam * (1 - relax).
        weights
            Each row's weight in the mean loss.
        offset
            A known number for each row, which is added to its linear predictor.

        Examples
        --------
        >>> import penreg as pr
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
        >>> lasso = pr.Model(pr.Squared(), pr.L1())
        >>> fit = lasso.fit(X, y, lam=1.5)
        >>> fit.coef.round(2), round(fit.budget, 2)
        (array([2.5, 0. ]), 2.5)
        >>> lasso.fit(X, y, lam=1.5, relax=True).coef.round(2)
        array([4., 0.])
        """
        target = Target.checked(self, lam, budget, fraction, max_loss=max_loss)
        if (relax := as_relaxation(relax)) and self.penalty is None:
            raise InputError("relax has no meaning without a penalty. Add one, such as L1().")
        return Tracer(self, read(self, X, y, weights, offset), relax=relax).fit(target)

    def path(
        self,
        X: Any,
        y: Any,
        *,
        lams: Any = None,
        budgets: Any = None,
        max_losses: Any = None,
        form: Form | None = None,
        points: int = 100,
        min_ratio: float | None = None,
        relax: bool | float = False,
        weights: Any = None,
        offset: Any = None,
    ) -> Path:
        """Fit the model at many lambdas or budgets, and return a `Path`.

        Parameters
        ----------
        X, y, weights, offset
            As for `fit`.
        lams, budgets, max_losses
            The values to fit at, in the order given, up to 10,000 of them. Give at most one of the
            three. By default there is an automatic grid of lambdas.
        form
            With "constrained", the automatic grid is the budgets of those lambdas.
        points
            The number of lambdas in the automatic grid. They fall geometrically from the least one
            that zeroes every penalized coefficient.
        min_ratio
            The last lambda as a share of the first. By default it is 0.01 with fewer rows than
            columns, and otherwise 0.0001.
        relax
            As for `fit`. The automatic grid ends before the first point that has no refit.

        Examples
        --------
        >>> import penreg as pr
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
        >>> lasso = pr.Model(pr.Squared(), pr.L1())
        >>> lasso.path(X, y, lams=[3, 2, 0.5]).coefs.round(2)
        array([[1. , 0. ],
               [2. , 0. ],
               [3.5, 0.5]])
        """
        grid = Grid.checked(self, lams, budgets, form, points, min_ratio, max_losses)
        data = read(self, X, y, weights, offset)
        return Tracer(self, data, relax=as_relaxation(relax)).path(grid)

    def lam_max(self, X: Any, y: Any, *, weights: Any = None, offset: Any = None) -> float:
        r"""Return the least lambda beyond which the fit stays the same.

        For the lasso it is where the first column enters. With standardized columns z, that is

        .. math:: \max_j |z_j' (y - \bar y)| / n

        It is infinite for a penalty such as ridge, whose fit never stops shrinking.

        Parameters
        ----------
        X, y, weights, offset
            As for `fit`.

        Examples
        --------
        >>> import penreg as pr
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
        >>> lasso = pr.Model(pr.Squared(), pr.L1())
        >>> round(lasso.lam_max(X, y), 2)
        4.0
        """
        if self.penalty is None:
            raise InputError("lam_max has no meaning without a penalty. Add one, such as L1().")
        return Tracer(self, read(self, X, y, weights, offset)).lam_max()

    def cv(
        self,
        X: Any,
        y: Any,
        *,
        lams: Any = None,
        budgets: Any = None,
        max_losses: Any = None,
        form: Form | None = None,
        points: int = 100,
        min_ratio: float | None = None,
        folds: Any = 10,
        groups: Any = None,
        seed: int = 0,
        metric: Any = None,
        n_jobs: int | None = None,
        relax: bool | float = False,
        weights: Any = None,
        offset: Any = None,
    ) -> CV:
        """Choose lambda or the budget by cross-validation, and return a `CV`.

        Each fold of rows is held out in turn, and predicted by a path fitted to the others.
        Whatever a fit learns from data, such as the columns' scales, is learned without them.

        Parameters
        ----------
        X, y, weights, offset
            As for `fit`. With a frame, `folds` and `groups` may name columns too.
        lams, budgets, max_losses, form, points, min_ratio, relax
            As for `path`. The default grid is extended while the error clearly falls at its end.
        folds
            A count, one label for each row, a scikit-learn splitter, a list or generator of (train,
            test) positions, or one such pair. There may be up to 10,000 folds.
        groups
            One label for each row. No group is split between folds.
        seed
            The seed of the shuffle that assigns rows to folds.
        metric
            "mse", "mae", "loss", "deviance", "misclassification", "auc", "concordance", a
            scikit-learn scorer or its name, or a function of y and the prediction. Scorers, and
            functions that reward good predictions, are maximized.
        n_jobs
            The number of workers; by default, all cores where that is quicker. It does not change
            the result.

        Examples
        --------
        >>> import penreg as pr
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> lasso = pr.Model(pr.Squared(), pr.L1())
        >>> lasso.cv(X, y, folds=5).fit_1se.selected
        ['sex', 'bmi', 'bp', 's3', 's5', 's6']
        """
        grid = Grid.checked(self, lams, budgets, form, points, min_ratio, max_losses)
        choose_jobs(n_jobs, 0.0, threads=True)
        given = {"y": y, "weights": weights, "offset": offset, "folds": folds, "groups": groups}
        relax = as_relaxation(relax)
        return cross_validate(
            self, read_folds(self, X, given, seed, metric), grid, metric, n_jobs, relax
        )

    def select(
        self,
        X: Any,
        y: Any,
        *,
        criterion: Literal["auto", "aic", "bic", "ebic", "loo"] = "auto",
        gamma: float | None = None,
        sigma: float | None = None,
        lams: Any = None,
        budgets: Any = None,
        max_losses: Any = None,
        form: Form | None = None,
        points: int = 100,
        min_ratio: float | None = None,
        relax: bool | float = False,
        weights: Any = None,
        offset: Any = None,
    ) -> Selection:
        """Choose a point of the path by an information criterion, and return a `Selection`.

        The criterion is -2 log-likelihood plus a price on the fit's degrees of freedom, df.

        Parameters
        ----------
        X, y, offset
            As for `fit`.
        criterion
            The price: 2 df for "aic", df log n for "bic", and for "ebic" a further
            2 gamma log C(p, df). "auto" is "ebic" with more columns than rows, where BIC keeps
            many false ones, or with a `gamma`; otherwise it is "bic". "loo" is instead the
            approximate leave-one-out error, in the default metric of `cv`.
        gamma
            The extended BIC's weight; 1 by default.
        sigma
            The errors' standard deviation, for squared or Huber loss. Where a scale has to be
            estimated, only fits with df <= n / 2 are considered.
        lams, budgets, max_losses, form, points, min_ratio, relax
            As for `path`. The default grid is extended while the criterion clearly falls at its
            end.
        weights
            Counts, trials or exposure under a loss for classes, counts or survival, as in R's glm,
            so that their scale matters. Under other losses they are relative precisions.

        Examples
        --------
        >>> import penreg as pr
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> lasso = pr.Model(pr.Squared(), pr.L1())
        >>> lasso.select(X, y, criterion="bic").fit.selected
        ['sex', 'bmi', 'bp', 's1', 's3', 's5', 's6']
        """
        grid = Grid.checked(self, lams, budgets, form, points, min_ratio, max_losses)
        rule, relax = Criterion.checked(criterion, gamma, sigma), as_relaxation(relax)
        return select(self, read(self, X, y, weights, offset), grid, rule, relax)

    def compile(
        self,
        X: Any,
        y: Any,
        *,
        lam: float | None = None,
        budget: float | None = None,
        fraction: float | None = None,
        max_loss: float | None = None,
        weights: Any = None,
        offset: Any = None,
    ) -> Compiled:
        """Write the problem that `fit` solves in CVXPY, and return it unsolved as a `Compiled`.

        Parameters
        ----------
        X, y, lam, budget, fraction, max_loss, weights, offset
            As for `fit`.

        Examples
        --------
        >>> import penreg as pr
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
        >>> lasso = pr.Model(pr.Squared(), pr.L1())
        >>> lasso.compile(X, y, lam=1.5).problem.is_dcp()
        True
        """
        from penreg.compiled import Compiled

        target = Target.checked(self, lam, budget, fraction, max_loss=max_loss)
        data = read(self, X, y, weights, offset)
        value = Tracer(self, data).value_of(target) if target.name == "fraction" else target.value
        return Compiled(self, data, value, target.form)

    def explain(self, X: Any, y: Any, *, weights: Any = None, offset: Any = None) -> SolverChoice:
        """Say which solver the model will get on these data, and why not a faster one.

        Parameters
        ----------
        X, y, weights, offset
            As for `fit`.

        Returns
        -------
        SolverChoice
            A report to print. It has the `solver` and its `method`, the faster solvers that were
            `passed_over` with the reasons, and the `readings` of any custom terms.

        Examples
        --------
        >>> import penreg as pr
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
        >>> lasso = pr.Model(pr.Squared(), pr.L1())
        >>> lasso.explain(X, y).solver
        'native'
        """
        return Tracer(self, read(self, X, y, weights, offset)).explain()

    def feature_names(self, X: Any, *, exclude: Iterable[str] = ()) -> list[str]:
        """Return the names of the coefficients, in order, with categorical columns encoded.

        Parameters
        ----------
        X
            As for `fit`.
        exclude
            The columns of X that are not features, such as the response.

        Examples
        --------
        >>> import pandas as pd
        >>> import penreg as pr
        >>> data = pd.DataFrame({"age": [30, 40, 50], "dose": [1, 3, 2], "y": [5, 7, 6]})
        >>> pr.Model(pr.Squared(), pr.L1()).feature_names(data, exclude=["y"])
        ['age', 'dose']
        """
        return list(read_schema(X, exclude=exclude, drop_first=self.unpenalized).names)

    def formula(
        self, form: Form | Literal["loss-constrained"] | None = None, *, n: int | None = None
    ) -> Formula:
        """Return the model as maths.

        The result is a string that a notebook typesets, and its `latex` is the source.

        Parameters
        ----------
        form
            "penalized", "constrained" or "loss-constrained". By default the first two are shown.
        n
            The number of rows. Given it, the mean of ``2 * n * Squared()`` is written as RSS.

        Examples
        --------
        >>> import penreg as pr
        >>> formula = pr.Model(pr.Squared(), pr.L1()).formula("penalized")
        >>> print(formula.splitlines()[0])
          minimize    (1/n) Σ_i (y_i - η_i)² / 2 + λ Σ_j |b_j|
        """
        return write_formula(self, form, n)

    def __str__(self) -> str:
        return f"{self!r}\n\n{self.formula()}"

    def _repr_latex_(self) -> str:
        return self.formula()._repr_latex_()

    def __repr__(self) -> str:
        shown = [repr(term) for term in (self.loss, self.penalty) if term is not None]
        settings = ((field, getattr(self, field.name)) for field in fields(self)[2:])
        shown += [f"{field.name}={value!r}" for field, value in settings if value != field.default]
        return f"Model({', '.join(shown)})"


def require_model(model: Any) -> None:
    """Refuse an argument `model` that is not one."""
    require_type(model, Model, "model", "a Model, such as Model(Squared(), L1())")
