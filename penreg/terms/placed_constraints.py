"""Constraints placed on the standardized coefficients of one data set."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.data.schema import Schema
from penreg.errors import InfeasibleError
from penreg.runtime.cvxpy_lock import cvxpy_lock
from penreg.terms import vetting
from penreg.terms.authorship import inherits_stale, is_users, readied
from penreg.terms.constraint import Constraint
from penreg.terms.context import Context
from penreg.terms.custom import CustomConstraint
from penreg.terms.penalty import Budget
from penreg.terms.placed import PlacedPenalty
from penreg.terms.profile import own_variables
from penreg.terms.profiled import ProfiledConstraint
from penreg.terms.recognition.constraints import Cap, read_constraints
from penreg.terms.recognition.elementwise import UnreadableError
from penreg.terms.reference import unpenalized_factors

_ROUND_OFF = 1e-15  # Bounds that cross by this share meet, as b >= 3 and 0.1 b <= 0.3 do.


class Report(NamedTuple):
    """Makes the multiplier of one of the model's constraints from those of its `parts`."""

    parts: int = 1
    join: Callable[[list[Any]], Any] = itemgetter(0)


@dataclass(frozen=True)
class PlacedConstraints:
    """A model's constraints by kind, each keyed by its place in turn.

    A user's constraint may be recognised as several, and `reports` joins their multipliers again.
    `lower` and `upper` intersect the `boxes`, and hold at zero what a penalty excludes.
    """

    lower: Floats
    upper: Floats
    boxes: dict[int, tuple[Floats, Floats]]
    budgets: dict[int, tuple[PlacedPenalty, float]]
    general: dict[int, Constraint]
    readings: tuple[str, ...] = ()
    reports: tuple[Report, ...] = ()

    @classmethod
    def place(
        cls, given: Iterable[Constraint], context: Context, scale: Floats, *beside: PlacedPenalty
    ) -> PlacedConstraints:
        """Sort the constraints of a model whose objective has the penalties `beside`."""
        held = np.logical_or.reduce([placed.excluded for placed in beside])
        budgets: dict[int, tuple[PlacedPenalty, float]] = {}
        boxes, general = {}, {}
        read = [_read(readied(term, "prepare", context), context, scale, beside) for term in given]
        readings = [sentence for _, _, note in read for sentence in note]
        for index, part in enumerate(part for parts, _, _ in read for part in parts):
            if isinstance(part, Budget | Cap):
                others = *beside, *(other for other, _ in budgets.values())
                placed = _limited(part, context, scale, others)
                budgets[index] = placed, part.limit
                readings.extend(placed.readings)
                held = held | placed.excluded | (placed.shrinkage.support & (part.limit == 0))
            elif (box := part.box(context.size)) is not None:
                boxes[index] = box
            else:
                general[index] = part
        lower, upper = _intersect(boxes, held, scale, context.schema)
        reports = tuple(report for _, report, _ in read)
        return cls(lower, upper, boxes, budgets, general, tuple(readings), reports)


def _limited(
    budget: Budget | Cap, context: Context, scale: Floats, beside: tuple[PlacedPenalty, ...]
) -> PlacedPenalty:
    """Place the penalty of a budget. Only norms and powers gain by being recognised there."""
    if isinstance(budget, Cap):
        none = PlacedPenalty.place(None, context, scale)
        return none.with_reading(budget.reading, 1.0, context.columns, 1 / scale, beside)
    placed = PlacedPenalty.place(budget.penalty, context, scale, *beside)
    if placed.readings and (placed.constant or not placed.couples_by_norms):
        as_written = replace(context, recognises=False)
        return PlacedPenalty.place(budget.penalty, as_written, scale, *beside)
    return placed


def _read(
    term: Constraint, context: Context, scale: Floats, beside: tuple[PlacedPenalty, ...]
) -> tuple[list[Constraint | Cap], Report, tuple[str, ...]]:
    """Return a constraint's parts and their report, with a sentence if it is a user's."""
    if not is_users(term, "conditions"):
        return [term], Report(), ()
    with cvxpy_lock():
        conditions, argument = vetting.check_constraint(term, context.size)
        vetted = _vetted(term, conditions, argument)
        if not context.recognises or vetted.box(context.size) or vetted.rows(context.size):
            return [vetted], Report(), ()
        try:
            read = read_constraints(conditions, argument, repr(term))
            # Unlike the user's term, `Bounds` and `Linear` measure levels from a reference.
            for name, dummies in unpenalized_factors(context.schema, beside, scale).items():
                if read.involved[dummies].any():
                    raise UnreadableError(f"a condition on the unpenalized factor {name!r}")
        except UnreadableError as part:
            return [vetted], Report(), (f"{term!r} was not recognised: it has {part}.",)
    parts: list[Constraint | Cap] = [*read.own, *read.caps]
    report = Report(len(parts), lambda multipliers: vetted.multiplier(read.duals(multipliers)))
    return parts, report, (f"{term!r} was recognised as {read.title or 'no constraint'}.",)


def _vetted(constraint: Constraint, conditions: list[Any], argument: Any) -> Constraint:
    """Set aside what a user's constraint inherited from different conditions."""
    if any(own_variables(condition, argument) for condition in conditions):
        return ProfiledConstraint(constraint, argument.size)
    if inherits_stale(constraint, Constraint, "conditions", ("box", "rows", "involves")):
        return CustomConstraint(constraint.conditions, repr(constraint))
    return constraint


def _intersect(
    boxes: dict[int, tuple[Floats, Floats]], held: Mask, scale: Floats, schema: Schema
) -> tuple[Floats, Floats]:
    """Return the bounds on the standardized coefficients, with the `held` ones at zero."""
    upper = np.where(held, 0.0, np.inf)
    lower = 0.0 - upper
    for low, high in boxes.values():
        lower, upper = np.maximum(lower, low * scale), np.minimum(upper, high * scale)
        if (crossed := (lower > upper) & ~np.isclose(lower, upper, _ROUND_OFF, 0.0)).any():
            name = schema.names[np.argmax(crossed)]
            raise InfeasibleError(f"The constraints leave no value for {name!r}. Loosen a bound.")
    return lower, np.maximum(lower, upper)
