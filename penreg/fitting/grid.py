"""Where a model is to be solved: at one target, or along a grid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from penreg.arrays import Floats
from penreg.data.checks import as_count, as_grid, as_number
from penreg.errors import InputError
from penreg.problem import Specification
from penreg.solvers.base import Form
from penreg.terms.penalty import has_budget, require_budget_form

# Finer grids change no result, and a path holds arrays of points by rows.
_MOST_POINTS = 10_000
_FORMS = {"lams": "penalized", "budgets": "constrained", "max_losses": "loss-constrained"}


@dataclass(frozen=True)
class Target:
    """The value of one "lam", "budget", "fraction" or "max_loss"."""

    name: str
    value: float

    @classmethod
    def of(cls, name: str, value: Any) -> Target:
        """Check one value. A loss, such as Poisson's, may be negative."""
        return cls(name, as_number(value, name, signed=name == "max_loss"))

    @classmethod
    def checked(
        cls, spec: Specification, lam: Any, budget: Any, fraction: Any, **more: Any
    ) -> Target:
        """Check the arguments of `fit`: exactly one is given, or none without a penalty."""
        arguments = {"lam": lam, "budget": budget, "fraction": fraction, **more}
        given = [name for name, value in arguments.items() if value is not None]
        if spec.penalty is None:
            if given:
                raise InputError(
                    f"{given[0]} has no meaning without a penalty. Add one, such as L1()."
                )
            return cls("lam", 0.0)
        for name in given:
            if name != "lam":
                require_budget_form(spec.penalty, name, "Give lam.")
        if not given and not has_budget(spec.penalty):
            raise InputError("Give lam. To choose one from the data, use cv or select.")
        if len(given) != 1:
            got = " and ".join(given) or "none. To choose one, use lam=model.cv(X, y).lam_min"
            *others, last = arguments
            raise InputError(f"Give exactly one of {', '.join(others)} and {last}; got {got}.")
        return cls.of(given[0], arguments[given[0]])

    @property
    def by_budget(self) -> bool:
        """Whether the form is the constrained one."""
        return self.name in ("budget", "fraction")

    @property
    def form(self) -> Form:
        """What the solver is given."""
        if self.by_budget:
            return "budget"
        return "lam" if self.name == "lam" else "max_loss"


@dataclass(frozen=True, eq=False)
class Grid:
    """Where to solve: at `lams`, `budgets` or `max_losses`, or on a `form`'s automatic grid."""

    lams: Floats | None = None
    budgets: Floats | None = None
    form: str = "penalized"
    points: int = 100
    min_ratio: float | None = None
    max_losses: Floats | None = None

    @classmethod
    def checked(
        cls,
        spec: Specification,
        lams: Any,
        budgets: Any,
        form: Any,
        points: int,
        min_ratio: Any,
        max_losses: Any = None,
    ) -> Grid:
        """Check the arguments of `path`, `cv` and `select`."""
        if spec.penalty is None:
            raise InputError("A path needs a penalty to vary. Add one, such as L1(), or use fit.")
        grids = {"lams": lams, "budgets": budgets, "max_losses": max_losses}
        given = [name for name, values in grids.items() if values is not None]
        if len(given) > 1:
            raise InputError(f"Give {given[0]} or {given[1]}, not both.")
        if form not in (None, "penalized", "constrained"):
            raise InputError(f'form must be "penalized" or "constrained"; got {form!r}.')
        if form == "constrained":
            require_budget_form(spec.penalty, 'form="constrained"', "Leave form out.")
        if given and given != ["lams"]:
            require_budget_form(spec.penalty, given[0], "Give lams, or no grid.")
        if given:
            name, implied = given[0], _FORMS[given[0]]
            if form not in (None, implied) or min_ratio is not None:
                clash = "min_ratio" if min_ratio is not None else f'form="{form}"'
                raise InputError(f"{clash} does not go with {name}, which is the grid itself.")
            grids[name] = as_grid(grids[name], name, signed=name == "max_losses")
            _require_few(len(grids[name]), name)
            return cls(form=implied, **grids)
        if min_ratio is not None and not 0 < as_number(min_ratio, "min_ratio") < 1:
            raise InputError(f"min_ratio must be between 0 and 1; got {min_ratio}.")
        points = as_count(points, "points")
        _require_few(points, "points")
        return cls(form=form or "penalized", points=points, min_ratio=min_ratio)

    @property
    def automatic(self) -> bool:
        """Whether the data decide the grid."""
        return self.targets is None

    @property
    def targets(self) -> Floats | None:
        """The values that were given, if any."""
        grids = self.lams, self.budgets, self.max_losses
        return next((values for values in grids if values is not None), None)


def _require_few(count: int, name: str) -> None:
    if count > _MOST_POINTS:
        raise InputError(
            f"{name} asks for {count:,} fits, and a grid has at most {_MOST_POINTS:,}. A hundred "
            "nearly always do; to look closer, give lams or budgets over a narrower range."
        )
