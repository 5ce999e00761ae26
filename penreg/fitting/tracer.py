"""From a model and checked data to a path: the step that fits, paths and folds share."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import is_sparse
from penreg.data.condense import cross_products, pool, worth_condensing
from penreg.data.dataset import Dataset
from penreg.data.fold_gram import FoldGram
from penreg.errors import InputError, UnboundedError
from penreg.fitting.grid import Grid, Target
from penreg.fitting.pilot import PilotFits
from penreg.fitting.relax import refit, require_selection, still_penalized
from penreg.problem import Problem, Specification
from penreg.results.choice import SolverChoice
from penreg.results.fit import Fit
from penreg.results.origin import origin_of
from penreg.results.path import Path
from penreg.results.relaxed import PartlyRelaxedPath
from penreg.runtime.threads import own_threads
from penreg.solution import Solution
from penreg.solvers.grid import automatic_lams
from penreg.solvers.route import Route
from penreg.stacked import build_problem
from penreg.terms.losses import weighted_quantile

# Products with fewer entries of X don't wake BLAS's threads, and factorizations of a longer side
# are best left to them.
_FEW_ENTRIES, _LONG_SIDE = 20_000, 2000


class Tracer:
    """One model on one data set.

    `relax` is the share of lambda that each fit gives up once it has selected its columns.
    If the data are a fold of `whole`, least squares takes its Gram matrix from that one's.
    """

    def __init__(
        self,
        spec: Specification,
        data: Dataset,
        *,
        condense: bool = True,
        relax: float = 0.0,
        whole: Dataset | None = None,
    ) -> None:
        self._relax = relax
        condense = condense and worth_condensing(data)
        if condense and spec.condensable:
            data, condense = _condensed(spec, data), False
        self._data = data
        self._cores = own_threads if _is_moderate(data) else nullcontext
        with self._cores():
            self.problem = build_problem(spec, data, PilotFits(spec, data))
            if condense and self.problem.loss.quadratic and not data.responses:
                self.problem, self._data = _as_least_squares(self.problem, data)
        if whole is not None:
            centred = spec.intercept or spec.loss.centred
            gram = FoldGram.of(self.problem.design, whole, centred, spec.standardize)
            self.problem = replace(self.problem, fold_gram=gram)
        if relax:
            require_selection(self.problem)
        self._route = Route(self.problem)

    @property
    def threads(self) -> bool:
        """Whether such models can be solved side by side in threads."""
        return self._route.threads

    def explain(self) -> SolverChoice:
        """Return the solver that is tried first, and why no faster one is."""
        choice = self._route.explain()
        rows = self._data.condensed
        condensed = f", with {rows} rows condensed to {len(self.problem.y)}" if rows else ""
        return replace(choice, method=choice.method + condensed, readings=self.problem.readings)

    def lam_max(self) -> float:
        """Return the least lambda beyond which the fit stays the same, or infinity."""
        with self._cores():
            return float(self._route.lam_max())

    def solve(self, grid: Grid) -> tuple[Solution, Floats | None]:
        """Return the solution on a grid, and its budgets in the constrained forms."""
        if grid.budgets is not None:
            with self._cores():
                solution = self._route.solve(grid.budgets, "budget")
                return _with_median_intercept(self.problem, solution), grid.budgets
        if grid.max_losses is not None:
            with self._cores():
                solution = self._route.within_losses(grid.max_losses)
                solution = _with_median_intercept(self.problem, solution)
            return solution, self.problem.penalty.value(solution.columns, solution.coefs)
        lams = grid.lams
        if lams is None:
            with self._cores():
                lams = automatic_lams(self._route, grid.points, grid.min_ratio)
        return self.solve_lams(lams, grid.form, may_end=grid.automatic)

    def solve_to_choose(self, grid: Grid) -> tuple[Solution, Floats | None]:
        """Solve as `solve` does, but refuse a path that ends before any column has entered."""
        solution, budgets = self.solve(grid)
        if solution.ending and not np.ptp(solution.losses):
            raise UnboundedError(f"There is only the null fit to choose. {solution.ending}")
        return solution, budgets

    def solve_lams(
        self, lams: Floats, form: str, *, may_end: bool = False
    ) -> tuple[Solution, Floats | None]:
        """Solve at lambdas. A penalized fit also solves the constrained form at its own budget.

        If it `may_end`, it leaves out the lambdas from which on the fit runs off to infinity.
        """
        with self._cores():
            solve = self._route.while_finite if may_end else self._route.solve
            solution = _with_median_intercept(self.problem, solve(lams))
        if form == "penalized":
            return solution, None
        return solution, self.problem.penalty.value(solution.columns, solution.coefs)

    def refit(self, solution: Solution, *, may_end: bool, partly: bool = False) -> Solution:
        """Return the fits to report: the solution, or its relaxed refits, which may be fewer."""
        if not self._relax:
            return solution
        with self._cores():
            refits = refit(self.problem, solution, self._relax, may_end=may_end, partly=partly)
        return _with_median_intercept(self.problem, refits)

    def value_of(self, target: Target) -> float:
        """Return a target's value. A fraction is of P(b) at the unpenalized fit."""
        if target.name != "fraction":
            return target.value
        budgets = self.solve_lams(np.zeros(1), "constrained")[1]
        assert budgets is not None
        if not np.isfinite(budgets[0]):
            raise InputError(
                "fraction is a share of the penalty at the unpenalized fit, where this one is "
                "infinite. Give budget or lam."
            )
        return target.value * float(budgets[0])

    def grid_at(self, target: Target) -> Grid:
        """Return the grid of one point at a target."""
        values = np.array([self.value_of(target)])
        if target.form == "max_loss":
            return Grid(max_losses=values, form="loss-constrained")
        return Grid(budgets=values) if target.by_budget else Grid(lams=values)

    def unexplained(self, solution: Solution) -> float:
        """Return the share of the null model's loss that the last point leaves."""
        return (solution.losses[-1] - self.problem.saturated_loss) / self.problem.loss_unit

    def as_path(
        self, solution: Solution, budgets: Floats | None, fits: Solution, form: str | None = None
    ) -> Path:
        """Restate for the user a solution, and the `fits` that `refit` made of it."""
        path = Path.of(self.problem, solution, self._data, budgets)
        if form == "loss-constrained":
            origin = replace(origin_of(path), form=form)
            path = replace(path, objectives=path.penalty_values, _origin=origin)
        if not self._relax:
            return path
        path = path.relaxed(Path.of(self.problem, fits, self._data, None), self._relax)
        if self._relax == 1:
            held, partial = still_penalized(self.problem, fits)
            if held.any() or partial.any():
                marks = self.problem.in_data_units(replace(fits, coefs=held.astype(float)))[2]
                by_feature = np.atleast_3d(marks).sum(axis=2) > 0
                return PartlyRelaxedPath.marking(path, by_feature, partial)
        return path

    def path(self, grid: Grid) -> Path:
        """Solve on a grid, and restate the solution for the user."""
        solution, budgets = self.solve(grid)
        fits = self.refit(solution, may_end=grid.automatic)
        return self.as_path(solution, budgets, fits, grid.form)

    def fit(self, target: Target) -> Fit:
        """Solve at one target."""
        return self.path(self.grid_at(target))[0]


def _is_moderate(data: Dataset) -> bool:
    """Tell whether X is of a size at which penreg's own threads should replace BLAS's."""
    X = data.X
    return bool(X.size > _FEW_ENTRIES and (min(X.shape) <= _LONG_SIDE or is_sparse(X)))


def _condensed(spec: Specification, data: Dataset) -> Dataset:
    return pool(cross_products(data)).as_rows(data, intercept=spec.intercept)


def _as_least_squares(problem: Problem, data: Dataset) -> tuple[Problem, Dataset]:
    """Condense after all, if a custom loss has turned out to be a multiple of `Squared`."""
    spec, rows = replace(problem.spec, loss=problem.loss), problem.design.rows
    if not spec.condensable:
        return problem, data
    y = data.y.copy()  # The loss may have recoded it.
    y[rows] = problem.y + problem.level + (0.0 if data.offset is None else data.offset[rows])
    data = _condensed(spec, replace(data, y=y))
    plain = Problem.build(spec, data, PilotFits(spec, data))
    return replace(plain, stated_loss=problem.stated_loss, readings=problem.readings), data


def _with_median_intercept(problem: Problem, solution: Solution) -> Solution:
    """Give an intercept that the loss ignores the value at which the median residual is 0.

    That is the convention in rank regression (Hettmansperger and McKean 2011).
    """
    ignored = problem.spec.intercept and problem.loss.centred
    if not ignored or any(term.sees_intercept for term in problem.spec.constraints):
        return solution
    residuals = problem.y - problem.eta(solution)
    medians = [weighted_quantile(row, 0.5, problem.weights) for row in residuals]
    return replace(solution, intercepts=solution.intercepts + medians)
