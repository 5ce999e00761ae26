"""Read a list of CVXPY constraints as bounds, linear rows and budgets."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.terms.constraint import Constraint
from penreg.terms.constraints import Bounds, Linear
from penreg.terms.profile import own_variables
from penreg.terms.recognition.affine import Affine, values
from penreg.terms.recognition.collector import Reading
from penreg.terms.recognition.elementwise import UnreadableError, atom_name
from penreg.terms.recognition.penalties import AGREEMENT, read_penalty, trial_points


class Cap(NamedTuple):
    """The constraint that a reading is at most `limit`, and the place of its dual value."""

    reading: Reading
    limit: float
    place: int


class _Rows(NamedTuple):
    """A b + offset <= 0, or = 0 where `equal`. Each row's multiplier adds to one dual value."""

    map: Affine
    equal: Mask
    places: Indices


@dataclass(frozen=True, eq=False)
class ReadConstraints:
    """Constraints of penreg's own that amount to a user's, and the way back to its dual values.

    Attributes
    ----------
    own
        A `Bounds` and a `Linear`, where there are such.
    shapes
        The shape of each condition.
    """

    own: list[Constraint]
    caps: list[Cap]
    shapes: list[tuple[int, ...]]
    _rows: _Rows
    _columns: Indices  # Of each row that is a bound, and else -1.
    _rates: Floats  # What a row gets of its column's multiplier, if that is negative or positive.

    @property
    def title(self) -> str:
        """The kinds of constraint, in words."""
        budgets = (f"a budget on {cap.reading.title}" for cap in self.caps)
        return " and ".join(dict.fromkeys([*(type(own).__name__ for own in self.own), *budgets]))

    @property
    def involved(self) -> Mask:
        """The coefficients that the conditions depend on."""
        A = self._rows.map.A
        involved = np.bincount(A.indices, minlength=A.shape[1]) > 0
        for piece in (piece for cap in self.caps for piece in cap.reading.pieces):
            involved[piece.columns] = True
        return involved

    def duals(self, multipliers: list[Any]) -> list[Floats]:
        """Return each condition's dual value, from the multipliers of `own` and then of `caps`."""
        by_row, bounds, given = np.zeros(len(self._columns)), self._columns >= 0, iter(multipliers)
        if bounds.any():
            of_column = next(given)[self._columns[bounds]]
            at_lower, at_upper = self._rates[:, bounds]
            by_row[bounds] = of_column * np.where(of_column < 0, at_lower, at_upper)
        if not bounds.all():
            by_row[~bounds] = next(given)
        edges = np.cumsum([0, *map(math.prod, self.shapes)])
        duals = np.bincount(self._rows.places, by_row, edges[-1]).astype(float)
        duals[[cap.place for cap in self.caps]] = list(given)
        return [duals[edges[k] : edges[k + 1]].reshape(own) for k, own in enumerate(self.shapes)]


def read_constraints(conditions: list[Any], argument: Any, name: str) -> ReadConstraints:
    """Return penreg's own constraints for some conditions on `argument`.

    Raises
    ------
    UnreadableError
        If no rule reads some part, or the result is not the conditions.
    """
    from cvxpy.constraints import Equality, Inequality
    from scipy.sparse import csr_array

    none = Affine(csr_array((0, argument.size)), np.empty(0))
    found, caps, count = [_Rows(none, np.empty(0, bool), np.empty(0, np.intp))], [], 0
    for condition in conditions:
        if not isinstance(condition, Equality | Inequality):
            raise UnreadableError(f"a {type(condition).__name__} constraint")
        if own_variables(condition, argument):
            raise UnreadableError("variables of its own")
        argument.save_value(np.zeros(argument.size))
        if (rows := _as_rows(condition, argument)) is None:
            caps.append(_as_cap(condition, argument, name, count))
        else:
            _require_agreement(condition, argument, *rows)
            equal = np.full(len(rows[1]), isinstance(condition, Equality))
            found.append(_Rows(rows[0], equal, count + rows[1]))
        count += condition.size
    maps, equal_rows, places = zip(*found, strict=True)
    stacked = _Rows(Affine.stacked(list(maps)), np.concatenate(equal_rows), np.concatenate(places))
    return _sorted_by_kind(stacked, caps, [condition.shape for condition in conditions])


def _as_rows(condition: Any, argument: Any) -> tuple[Affine, Indices] | None:
    """Return rows whose maximum is a condition's left side less its right, and their entries."""
    entries, (left, right) = np.arange(condition.size), condition.args
    if condition.expr.is_affine():
        return Affine.of(condition.expr, argument), entries
    kind = atom_name(left)
    if kind in ("max", "norm_inf") and condition.size == 1:
        left = left.args[0]
        entries = np.zeros(left.size, dtype=np.intp)
    elif kind != "abs" or left.shape != condition.shape:
        return None
    signs = (1, -1) if kind == "norm_inf" or atom_name(left) == "abs" else (1,)
    inner = left.args[0] if atom_name(left) == "abs" else left
    if not (inner.is_affine() and right.is_affine()):
        return None
    sides = [Affine.of(sign * inner - right, argument) for sign in signs]
    return Affine.stacked(sides), np.tile(entries, len(signs))


def _as_cap(condition: Any, argument: Any, name: str, place: int) -> Cap:
    if condition.size > 1:
        raise UnreadableError("a vector of conditions that are not linear")
    reading = read_penalty(condition.expr, argument, name)
    terms = ((piece.term, len(piece.columns)) for piece in reading.pieces)
    if reading.constant >= 0 or not all(t.is_seminorm or t.shrinkage(size) for t, size in terms):
        raise UnreadableError("a limit that is not a positive one on norms or powers")
    return Cap(reading._replace(constant=0.0), -reading.constant, place)


def _require_agreement(condition: Any, argument: Any, rows: Affine, entries: Indices) -> None:
    unlimited = np.isneginf(rows.offset) & (atom_name(condition) == "inequality")
    if not (np.isfinite(rows.A.data).all() and (np.isfinite(rows.offset) | unlimited).all()):
        raise UnreadableError("an infinite constant")
    for beta in trial_points(argument.size):
        argument.save_value(beta)
        ours, sizes = np.full(condition.size, -np.inf), np.zeros(condition.size)
        np.maximum.at(ours, entries, rows.A @ beta + rows.offset)
        np.maximum.at(sizes, entries, abs(rows.A) @ np.abs(beta))
        expected = values(condition.expr).ravel()
        if not np.isclose(ours, expected, rtol=AGREEMENT, atol=AGREEMENT * sizes).all():
            raise UnreadableError("a condition whose values differ from its translation's")


def _sorted_by_kind(rows: _Rows, caps: list[Cap], shapes: list[tuple[int, ...]]) -> ReadConstraints:
    """Make a bound of each row that has one coefficient. The first of the tightest owns it."""
    (A, offset), (columns, factors) = rows.map, rows.map.singles()
    own: list[Constraint] = []
    rates, edges = np.zeros((2, len(offset))), []
    for rate, side in zip(rates, (-1, 1), strict=True):
        on = np.flatnonzero((columns >= 0) & (rows.equal | (side * factors > 0)))
        limits = -offset[on] / factors[on] + 0.0
        order = np.argsort(side * limits, kind="stable")
        bounded, firsts = np.unique(columns[on[order]], return_index=True)
        tightest = order[firsts]
        edge = np.full(A.shape[1], side * np.inf)
        edge[bounded] = limits[tightest]
        edges.append(edge)
        owners = on[tightest]
        rate[owners] = 1 / factors[owners]
    if (columns >= 0).any():
        own.append(Bounds(*edges))
    if (others := columns < 0).any():
        upper = 0.0 - offset[others]
        own.append(Linear(A[others], np.where(rows.equal[others], upper, -np.inf), upper))
    return ReadConstraints(own, caps, shapes, rows, columns, rates)
