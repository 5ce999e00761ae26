"""The fits along a grid of lambdas or budgets."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from penreg.arrays import Floats, Indices, Mask, Matrix
from penreg.cached import cached_property
from penreg.data.checks import as_count, as_flag, listed
from penreg.data.dataset import Dataset
from penreg.data.memory import require_memory
from penreg.errors import InputError
from penreg.problem import Problem
from penreg.results.baseline import Baseline
from penreg.results.fit import Fit
from penreg.results.origin import Fitted, Origin
from penreg.results.summary import Summary
from penreg.results.variables import named_variables
from penreg.solution import Solution
from penreg.terms.matrix import rank_of
from penreg.terms.penalty import has_budget, require_budget_form

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A path's usual coefficients are those up to where the loss has made this share of its fall.
_MOST_OF_THE_GAIN = 0.9
# Later ones swamp a plot if they reach the first multiple of those. It then ends at the second.
_SWAMPING, _HEADROOM = 4.0, 2.0


@dataclass(frozen=True, eq=False, repr=False)
class Path(Fitted):
    """The fits at a sequence of lambdas or budgets, as `Model.path` returns them.

    Each fit is called a point, and ``path[i]`` is the `Fit` at point i. Predictions have a row for
    each row of X and a column for each point. Only the columns that are ever non-zero are stored.

    Attributes
    ----------
    lams, budgets
        The lambda and the budget at each point.
    intercepts
        The intercept at each point.
    losses, penalty_values, objectives, gaps
        The mean loss, P(b), the objective and the gap at each point, as in `Fit`.

    Examples
    --------
    >>> import penreg as pr
    >>> X = [[-2], [-1], [-1], [1], [1], [2]]
    >>> y = ["no", "no", "yes", "no", "yes", "yes"]
    >>> path = pr.Model(pr.Logistic(), pr.L1()).path(X, y, budgets=[0.5, 1])
    >>> path[0].scaled_coef.round(2)
    array([0.5])
    >>> path.linear_predictor([[2]]).round(2)
    array([[0.71, 1.41]])
    >>> path.predict([[2]]).round(2)
    array([[0.67, 0.8 ]])
    >>> path.predict_label([[2]]).tolist()
    [['yes', 'yes']]
    >>> table, report, ax = path.to_frame(), path.summary(), path.plot()
    """

    lams: Floats
    budgets: Floats
    intercepts: Floats
    losses: Floats
    penalty_values: Floats
    objectives: Floats
    gaps: Floats
    _columns: Indices
    _coefs: Floats
    _scaled_coefs: Floats
    _multipliers: list[tuple[Any, ...]]
    _origin: Origin
    _variables: list[dict[str, Any]] | None = None
    _choices: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(
        cls, problem: Problem, solution: Solution, given: Dataset, budgets: Floats | None
    ) -> Path:
        """Restate a solution in the data's units. `budgets` marks the constrained form.

        :meta private:
        """
        (spec, schema), at = problem.stated, (solution.columns, solution.coefs)
        columns, coefs, scaled, intercepts = problem.in_data_units(solution)
        spent = problem.penalty.value(*at, solution.lams)
        objectives = solution.losses + (problem.fixed.value(*at) if spec.fixed else 0.0)
        if budgets is None:
            objectives += solution.lams * np.where(solution.lams > 0, spent, 0.0)  # P may be inf.
        form = "penalized" if budgets is None else "constrained"
        if budgets is None:
            budgets = spent if has_budget(spec.penalty) else np.full(len(spent), np.nan)
        average_row = None
        if spec.loss.centred:
            average_row = problem.design.mean, float(problem.offset @ problem.weights)
        return cls(
            solution.lams,
            budgets,
            intercepts,
            solution.losses,
            spent,
            objectives,
            solution.gaps,
            columns,
            coefs,
            scaled,
            list(map(problem.reported, solution.multipliers())),
            Origin(
                spec
                if spec.loss is problem.stated_loss
                else replace(spec, loss=problem.stated_loss),
                schema,
                given.count,
                given.offset is not None,
                form,
                solution.solver,
                solution.dual_bound,
                solution.local,
                given.classes,
                average_row=average_row,
                ending=solution.ending,
                baseline=Baseline.of(problem, solution, given.strata),
                responses=given.responses,
                one_hot=given.one_hot,
            ),
            named_variables(problem, solution),
        )

    def relaxed(self, refits: Path, relax: float) -> Path:
        """Return the refits of the first points, under the lambdas and budgets that chose them.

        :meta private:
        """
        solver = (
            self.solver if refits.solver == self.solver else f"{self.solver}, then {refits.solver}"
        )
        ending = self._origin.ending
        if len(refits) < len(self):
            next_lam = self.lams[len(refits)]
            ending = (
                f"The path ends early. The columns selected at lambda = {next_lam:.4g} have no "
                "relaxed fit, since they separate rows or outnumber them."
            )
        origin = replace(refits._origin, form=self.form, solver=solver, relax=relax, ending=ending)
        lams, budgets = self.lams[: len(refits)], self.budgets[: len(refits)]
        return replace(refits, lams=lams, budgets=budgets, _origin=origin)

    def with_choices(self, choices: dict[str, int]) -> Path:
        """Return the path with the point that each rule chose, for `plot` to mark.

        :meta private:
        """
        return replace(self, _choices=tuple(choices.items()))

    def __len__(self) -> int:
        return len(self.lams)

    def __iter__(self) -> Iterator[Fit]:
        return (self[point] for point in range(len(self)))

    def __getitem__(self, point: int) -> Fit:
        intercept = self.intercepts[point := operator.index(point)]
        return Fit(
            coef=self._spread(self._coefs[[point]])[0],
            intercept=intercept.copy() if self._origin.responses else float(intercept),
            scaled_coef=self._spread(self._scaled_coefs[[point]])[0],
            lam=float(self.lams[point]),
            budget=float(self.budgets[point]),
            loss=float(self.losses[point]),
            penalty_value=float(self.penalty_values[point]),
            objective=float(self.objectives[point]),
            gap=float(self.gaps[point]),
            multipliers=self._multipliers[point],
            _origin=self._origin.at(point),
            _variables=self._variables[point] if self._variables else None,
        )

    @cached_property
    def coefs(self) -> Floats:
        """The coefficients, points x features (x responses), built on first use."""
        points, size = len(self), self._origin.schema.size * self._count
        job = f"A table of {points:,} points by {size:,} coefficients"
        require_memory(8 * points * size, job, "Use sparse_coefs, or path[i].coef for one point.")
        return self._spread(self._coefs)

    @cached_property
    def sparse_coefs(self) -> Matrix:
        """The coefficients as a SciPy array of sparse rows. Row i is ``coefs[i].ravel()``."""
        from scipy.sparse import csr_array

        flat = self._coefs.reshape(len(self), -1)
        columns = (self._columns[:, None] * self._count + np.arange(self._count)).ravel()
        points, places = np.nonzero(flat)
        shape = len(self), self._origin.schema.size * self._count
        return csr_array((flat[points, places], (points, columns[places])), shape)

    @property
    def nonzeros(self) -> Indices:
        """The number of non-zero coefficients at each point."""
        return np.count_nonzero(self._coefs.reshape(len(self), -1), axis=1)

    @property
    def ranks(self) -> Indices:
        """The rank of the matrix of coefficients at each point, which `Nuclear` lowers."""
        return np.array([rank_of(coef) for coef in self._scaled_coefs])

    def linear_predictor(self, X: Any, *, offset: Any = None) -> Floats:
        """Return eta = offset + intercept + X coef, as rows x points (x responses)."""
        return self._origin.linear_predictor(X, offset, self._columns, self._coefs, self.intercepts)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each point: lambda, budget, loss, gap, intercept and coefficients."""
        import pandas as pd

        facts: dict[str, Any] = {"lam": self.lams, "budget": self.budgets, "loss": self.losses}
        facts |= {"gap": self.gaps, **_counts(self)}
        names = [f"coef[{n}]" if n in (*facts, "intercept") else n for n in self.feature_names]
        names = ["intercept", *names]
        if self.responses:
            names = [f"{name}[{response}]" for name in names for response in self.responses]
        table = np.concatenate([self.intercepts[:, None], self.coefs], axis=1).reshape(
            len(self), -1
        )
        return pd.concat([pd.DataFrame(facts), pd.DataFrame(table, columns=names)], axis=1)

    def plot(
        self,
        against: Literal["lam", "budget"] | None = None,
        *,
        labels: int = 10,
        scaled: bool = True,
        clip: bool = True,
        response: Any = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw each coefficient against log lambda or the budget, and any choices made on them.

        Parameters
        ----------
        against
            "lam" or "budget". By default it is the one of the form that was solved.
        labels
            How many of the largest curves to name.
        scaled
            Whether to draw standardized coefficients, or else those in the data's units.
        clip
            Whether to leave out, with a note, a weakly penalized end whose coefficients would dwarf
            the rest. A chosen point is never left out.
        response
            Which of several `responses` to draw. By default, each feature's curve is the length of
            its coefficients for them all.
        ax
            The Matplotlib axes to draw on; by default, a new figure.
        """
        from penreg.plot.paths import plot_path
        from penreg.plot.style import short

        against, x = plot_axis(self, against)
        scaled, clip = as_flag(scaled, "scaled"), as_flag(clip, "clip")
        standardized = scaled and self._origin.spec.standardize
        coefs = self._scaled_coefs if standardized else self._coefs
        ylabel = "Standardized coefficient" if standardized else "Coefficient, in the data's units"
        if response is not None:
            coefs, ylabel = coefs[..., self._place_of(response)], f"{ylabel}, for {short(response)}"
        elif self.responses:
            coefs, ylabel = np.linalg.norm(coefs, axis=2), f"{ylabel}: length over {self._count}"
            ylabel += " classes" if self._origin.one_hot else " responses"
        return plot_path(
            x,
            coefs,
            [self._origin.schema.names[j] for j in self._columns],
            axis=against,
            ylabel=ylabel,
            labels=as_count(labels, "labels", minimum=0),
            choices=[(rule, point, sizes_of(self)[point]) for rule, point in self._choices],
            ranks=self._origin.low_rank,
            left_out=self._blown_up(coefs) if clip else None,
            ax=ax,
        )

    def summary(self) -> Summary:
        """Return a report of the model and a dozen of its points."""
        facts = self._origin.facts() | self._origin.accuracy(self.gaps.max())
        shown = np.unique(np.linspace(0, len(self) - 1, 12).round().astype(int))
        sizes = sizes_of(self)
        rows = [(i, self.lams[i], self.budgets[i], sizes[i], self.losses[i]) for i in shown]
        header = "point", "lambda", "budget", self._origin.name_of_size, self._origin.name_of_loss
        title = f"Path of {len(self)} point{'s' * (len(self) > 1)}, {self.form} form"
        notes = [f"{len(shown)} points are shown; to_frame() has all."] * (len(shown) < len(self))
        notes += self._origin.notes()
        return self._origin.trimmed(Summary(title, facts, header, rows, notes))

    def _place_of(self, response: Any) -> int:
        if response not in self.responses:
            known = (
                f"one of {listed(self.responses)}" if self.responses else "None for one response"
            )
            raise InputError(f"response must be {known}; got {response!r}.")
        return self.responses.index(response)

    def _blown_up(self, coefs: Floats) -> Indices:
        """Return the last points, if their coefficients grow hugely for little gain in the loss."""
        order = most_penalized_first(self)
        losses, sizes = self.losses[order], np.abs(coefs[order]).max(axis=1, initial=0.0)
        settled = losses[0] - losses >= _MOST_OF_THE_GAIN * (losses[0] - losses.min())
        chosen = np.isin(order, [point for _, point in self._choices])
        usual = sizes[: 1 + max([np.argmax(settled), *np.flatnonzero(chosen)])].max()
        if not 0 < _SWAMPING * usual < sizes.max():
            return order[:0]
        return order[np.argmax(sizes > _HEADROOM * usual) :]

    @property
    def _points(self) -> tuple[int, ...]:
        return len(self), *self.intercepts.shape[1:]

    @property
    def _count(self) -> int:
        """The number of responses."""
        return len(self._origin.responses) or 1

    def _spread(self, coefs: Floats) -> Floats:
        full = np.zeros((len(coefs), self._origin.schema.size, *coefs.shape[2:]))
        full[:, self._columns] = coefs
        return full


def sizes_of(path: Path) -> Indices:
    """Return each point's rank under `Nuclear`, and otherwise its number of non-zeros."""
    return path.ranks if path._origin.low_rank else path.nonzeros


def _counts(path: Path) -> dict[str, Indices]:
    return {"nonzeros": path.nonzeros} | ({"rank": path.ranks} if path._origin.low_rank else {})


def plot_axis(path: Path, against: str | None) -> tuple[Literal["lam", "budget"], Floats]:
    """Return the name and values of a plot's horizontal axis."""
    if against not in (None, "lam", "budget"):
        raise InputError(f'against must be "lam" or "budget"; got {against!r}.')
    if against == "lam" or (against is None and path.form == "penalized"):
        return "lam", path.lams
    require_budget_form(path._origin.spec.penalty, 'against="budget"', 'Use "lam".')
    return "budget", path.budgets


def most_penalized_first(path: Path) -> Indices:
    """Return the points from the largest lambda or least budget on, which is how ties break."""
    return np.argsort(-path.lams if path.form == "penalized" else path.budgets, kind="stable")


def edge_note(path: Path, point: int, scored: Mask, *, at_path_end: bool) -> str:
    """Say which end of the `scored` points the chosen one is at, and if fits lie beyond it."""
    order = most_penalized_first(path)
    strongest = point == order[scored[order]][0]
    if at_path_end:
        which = "most penalized fit there is" if strongest else "unpenalized fit"
        return f"The choice is the {which}, so a wider grid has no other fit to offer on that side."
    ends = ("largest lambda", "smallest lambda")
    if path.form != "penalized":
        ends = ("smallest budget", "largest budget")
    end = ends[0] if strongest else ends[1]
    return f"The choice is the {end} that was scored: the best fit may lie beyond it."


def scores_frame(path: Path, **scores: Floats) -> pd.DataFrame:
    """Return a row for each point: lambda, budget, non-zeros, and then the `scores`."""
    import pandas as pd

    grid = {"lam": path.lams, "budget": path.budgets, **_counts(path)}
    return pd.DataFrame({**grid, **scores})
