"""The penalized and the constrained form, solved separately and laid side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.data.checks import as_number
from penreg.errors import UnboundedError
from penreg.fitting.grid import Grid
from penreg.fitting.tracer import Tracer
from penreg.model import Model, require_model
from penreg.results.fit import Fit
from penreg.results.origin import origin_of
from penreg.results.path import Path
from penreg.results.summary import Summarized, Summary
from penreg.teaching.comparison import NOTES, differences, note_on, same_coef
from penreg.teaching.pairing import pair_up
from penreg.teaching.sweep import Sweep, cost, name_of_cost
from penreg.teaching.uniqueness import has_twin

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_RENAMED = {"at or above the top": "at or above lambda_max"}  # In files saved by release 0.1.0.


def equivalence(
    model: Model,
    X: Any,
    y: Any,
    lams: Any = None,
    budgets: Any = None,
    *,
    points: int = 25,
    weights: Any = None,
    offset: Any = None,
) -> Equivalence:
    """Solve both forms of a model separately, and return their comparison as an `Equivalence`.

    ::

        lams:     penalized fit at lam      -> its P(b)       -> constrained fit at that budget
        budgets:  constrained fit at budget -> its multiplier -> penalized fit at that lambda

    Only that one number passes from the first solve to the second.

    Parameters
    ----------
    model : Model
        Any model with a penalty.
    X, y, weights, offset
        As for `Model.fit`.
    lams, budgets : array, optional
        Where to start; give at most one. The default is the automatic grid of lambdas. If the
        penalty is not convex it is evenly spaced budgets, since lambdas skip some of those.
    points : int
        The size of the default grid.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> result = pr.equivalence(lasso, X, y, lams=[1.5])
    >>> result.penalized[0].coef.round(2), result.constrained[0].coef.round(2)
    (array([2.5, 0. ]), array([2.5, 0. ]))
    """
    require_model(model)
    grid = Grid.checked(model, lams, budgets, None, points, None)
    sweep = Sweep(model, X, y, weights, offset)

    def solve(grid: Grid) -> Path:
        """Start afresh, so that one form learns nothing from the other."""
        return Tracer(model, sweep.data).path(grid)

    first = sweep.tracer.path(grid)
    if first.local and grid.automatic:
        first = solve(Grid(budgets=np.linspace(first.budgets.min(), first.budgets.max(), points)))

    penalized: Sequence[Fit | None]
    if first.form == "penalized":
        penalized, constrained = list(first), solve(Grid(budgets=first.budgets))
    else:
        penalized, constrained = _at_multipliers(solve, first.lams), first
    rows = zip(penalized, constrained, pair_up(sweep, list(constrained)), strict=True)
    notes = tuple(note_on(sweep.tracer, *row) for row in rows)
    not_unique = tuple(
        note == "not unique" or has_twin(sweep.problem, fit.scaled_coef)
        for note, fit in zip(notes, constrained, strict=True)
    )
    return Equivalence(model, first.form, tuple(penalized), tuple(constrained), notes, not_unique)


def _at_multipliers(solve: Callable[[Grid], Path], lams: Floats) -> list[Fit | None]:
    """Return the penalized fit at each multiplier, or None where there is none."""
    fits: dict[float, Fit] = {}
    if (positive := lams[np.isfinite(lams) & (lams > 0)]).size:
        fits.update(zip(positive, solve(Grid(lams=positive)), strict=True))
    if (lams == 0).any():
        with suppress(UnboundedError):  # Separated classes have a fit at any budget, but not here.
            fits[0.0] = solve(Grid(lams=np.zeros(1)))[0]
    return [fits.get(lam) for lam in lams]


@dataclass(frozen=True, eq=False, repr=False)
class Equivalence(Summarized):
    """Pairs of fits, one from each form, as `equivalence` returns them.

    Attributes
    ----------
    model : Model
        The model that was solved.
    start : str
        The form that was solved first.
    penalized, constrained : tuple of Fit
        One for each row. A penalized fit is None where the multiplier has no fit.
    notes : tuple of str
        For each row, why the two forms' lambdas, budgets or coefficients do not pair off, or "".
    not_unique : tuple of bool
        Whether other coefficients were found with the constrained fit's loss and penalty.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> result = pr.equivalence(lasso, X, y, lams=[3, 2, 0.5])
    >>> result.to_frame()[["lam", "budget", "multiplier"]].round(2)
       lam  budget  multiplier
    0  3.0     1.0         3.0
    1  2.0     2.0         2.0
    2  0.5     4.0         0.5
    >>> report, axes = result.summary(), result.plot()
    """

    model: Model
    start: str
    penalized: tuple[Fit | None, ...]
    constrained: tuple[Fit, ...]
    notes: tuple[str, ...]
    not_unique: tuple[bool, ...] = ()

    def __len__(self) -> int:
        return len(self.notes)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each pair.

        `lam` is the penalized fit's; `budget`, `multiplier` and `loss` are the constrained fit's.
        The differences are absolute: the largest in a coefficient, that in the mean loss, and that
        in the penalized objective. `one_to_one` is about lambda and the budget alone, and
        `not_unique` about the coefficients alone.
        """
        import pandas as pd

        return pd.DataFrame(self._columns())

    def plot(self, lam: float | None = None, *, axes: Sequence[Axes] | None = None) -> np.ndarray:
        """Draw the budget against lambda, and the frontier with its tangent of slope -lambda.

        The tangent is at the row nearest to `lam`, and the legend says so if that is another
        lambda. To have a row at `lam`, give it in `lams`. Takes and returns two axes.
        """
        from penreg.plot.equivalence import Points, plot_equivalence

        def points(fits: Sequence[Fit | None]) -> Points:
            rows = [(f.lam, f.budget, cost(f)) if f else (np.nan,) * 3 for f in fits]
            return Points(*np.array(rows).T)

        return plot_equivalence(
            points(self.penalized),
            points(self.constrained),
            self._notes,
            lam=None if lam is None else as_number(lam, "lam"),
            ylabel=name_of_cost(self.constrained[0]),
            axes=axes,
        )

    def summary(self) -> Summary:
        """Return the table, and say in words where the two forms do not pair off."""
        columns = self._columns()
        agree = np.array(list(map(same_coef, self.penalized, self.constrained)))

        def count(chosen: Mask) -> str:
            return f"in {chosen.sum()} of {len(self)} rows"

        facts = {
            "model": repr(self.model),
            "lambda and budget": f"pair one to one {count(columns['one_to_one'])}",
            "coefficients": f"are the same in both forms {count(agree)}",
        }
        if columns["not_unique"].any():
            facts["uniqueness"] = f"other coefficients are as good {count(columns['not_unique'])}"
        remarks = [
            [note] * bool(note) + ["not unique"] * int(twin and note != "not unique")
            for note, twin in zip(self._notes, columns["not_unique"], strict=True)
        ]
        numbers = [columns[name] for name in ("lam", "budget", "multiplier")]
        apart = [map(_rough, columns[f"{name}_difference"]) for name in ("coef", "loss")]
        rows = list(zip(range(len(self)), *numbers, *apart, map(", ".join, remarks), strict=True))
        header = "row", "lambda", "budget", "multiplier", "coef diff", "loss diff", "note"
        notes = [
            "Lambda is the penalized fit's; the budget and its Lagrange multiplier are the "
            "constrained fit's.",
            "The two fits differ by at most coef diff in a coefficient, and by loss diff in the "
            f"{origin_of(self.constrained[0]).name_of_loss}.",
        ]
        met = {note for remark in remarks for note in remark}
        notes += [f"{note.capitalize()}: {why}" for note, why in NOTES.items() if note in met]
        if self.constrained[0].local:
            notes.append("The penalty is not convex, so each fit is a local solution.")
        return Summary(f"Both forms, the {self.start} one first", facts, header, rows, notes)

    @property
    def _notes(self) -> list[str]:
        return [_RENAMED.get(note, note) for note in self.notes]

    def _columns(self) -> dict[str, Any]:
        pairs = list(zip(self.penalized, self.constrained, strict=True))
        coef, loss, objective = np.array([differences(*pair) for pair in pairs]).T
        return {
            "lam": [(penalized or constrained).lam for penalized, constrained in pairs],
            "budget": [fit.budget for fit in self.constrained],
            "multiplier": [fit.lam for fit in self.constrained],
            "coef_difference": coef,
            "loss_difference": loss,
            "objective_difference": objective,
            "loss": [fit.loss for fit in self.constrained],
            "one_to_one": np.isin(self.notes, ["", "not unique"]),
            "note": self._notes,
            "not_unique": np.array(self.not_unique or [n == "not unique" for n in self.notes]),
        }


def _rough(difference: float) -> str:
    if np.isnan(difference):
        return "-"
    return f"{difference:.2g}" if difference else "0"
