"""Read an elementwise CVXPY expression as a smooth function, with two derivatives in NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.terms.family import capped_exp
from penreg.terms.recognition import elementwise
from penreg.terms.recognition.elementwise import Leaf, UnreadableError, atom_name, constant
from penreg.terms.recognition.piecewise import Piecewise
from penreg.terms.recognition.piecewise_loss import kinks

_LEAST_POWER = 1.3  # Between 1 and this, Newton's method is slower than CVXPY.
_SMALLEST_BASE = 1e-12  # Of a typical one: a power below 2 curves without limit at 0.


def _exp(u: Floats, order: int) -> Floats:
    return capped_exp(u)


def _logistic(u: Floats, order: int) -> Floats:
    odds = np.exp(-np.abs(u))
    if order == 0:
        return np.maximum(u, 0.0) + np.log1p(odds)
    return np.where(u > 0, 1.0, odds) / (1 + odds) if order == 1 else odds / (1 + odds) ** 2


def _log(u: Floats, order: int) -> Floats:
    return np.log(u) if order == 0 else 1 / u if order == 1 else -1 / u**2


def _log1p(u: Floats, order: int) -> Floats:
    return np.log1p(u) if order == 0 else _log(1 + u, order)


def _entropy(u: Floats, order: int) -> Floats:
    return -u * np.log(u) if order == 0 else -1 - np.log(u) if order == 1 else -1 / u


def _power(p: float, u: Floats, order: int) -> Floats:
    if order == 2 and 1 < p < 2:
        u = np.maximum(u, _SMALLEST_BASE * (np.abs(u).mean() or 1.0))
    return (1.0, p, p * (p - 1))[order] * u ** (p - order)


class Atom(NamedTuple):
    """``derivative(u, order)`` for orders 0 to 2, on u > `edge`, where the slope is infinite."""

    name: str
    derivative: Callable[[Floats, int], Floats]
    edge: float = -np.inf


_ATOMS = {
    atom.name: atom
    for atom in (
        Atom("exp", _exp),
        Atom("logistic", _logistic),
        Atom("log", _log, 0.0),
        Atom("log1p", _log1p, -1.0),
        Atom("entr", _entropy, 0.0),
    )
}


class Summand(NamedTuple):
    """factor * atom(inner(x))."""

    factor: Floats
    atom: Atom
    inner: Smooth


@dataclass(frozen=True, eq=False)
class Smooth:
    """base(x) + Σ_k factor_k atom_k(inner_k(x)) in each entry. It is NaN outside its domain."""

    base: Piecewise
    summands: tuple[Summand, ...] = ()

    def derivative(self, x: Floats, order: int) -> Floats:
        """Return the function's value, or its first or second derivative."""
        total = (self.base.value, self.base.derivative, self.base.curvature)[order](x)
        for factor, atom, inner in self.summands:
            u = inner.derivative(x, 0)
            if atom.edge > -np.inf:
                u = np.where(u > atom.edge, u, np.nan)
            term = factor * atom.derivative(u, order)
            if order:
                term *= (inner.base.slopes[0] if inner.is_line else inner.derivative(x, 1)) ** order
            if order == 2 and not inner.is_line:
                term += factor * atom.derivative(u, 1) * inner.derivative(x, 2)
            total = total + term
        return total

    def take(self, entries: Indices) -> Smooth:
        """Return the function on some of the entries."""
        summands = tuple(
            Summand(factor if factor.size == 1 else factor[entries], atom, inner.take(entries))
            for factor, atom, inner in self.summands
        )
        return Smooth(self.base.take(entries), summands)

    @property
    def is_line(self) -> bool:
        """Whether the function is affine."""
        return not (self.summands or len(self.base.knots) or self.base.curvatures.any())

    @property
    def is_analytic(self) -> bool:
        """Whether no part has a knot, so that the function is flat nowhere or everywhere."""
        return not len(self.base.knots) and all(s.inner.is_analytic for s in self.summands)

    @property
    def domain(self) -> tuple[Floats, Floats]:
        """The open interval on which each entry is finite."""
        low, high = np.array([[-np.inf], [np.inf]])
        for _, atom, inner in self.summands:
            ends = inner.domain
            if atom.edge > -np.inf:
                root, _, slope, _ = (inner.base - atom.edge).pieces[:, 0]
                ends = np.where(slope > 0, root, -np.inf), np.where(slope < 0, root, np.inf)
            low, high = np.maximum(low, ends[0]), np.minimum(high, ends[1])
        return low, high

    def __add__(self, other: Smooth) -> Smooth:
        return Smooth(self.base + other.base, self.summands + other.summands)

    def __mul__(self, factor: Floats) -> Smooth:
        if not factor.all() and np.isfinite(self.domain).any():
            raise UnreadableError("a multiple of 0 of a function that has a limited domain")
        scaled = tuple(s._replace(factor=s.factor * factor) for s in self.summands)
        return Smooth(self.base * factor, scaled)


def read(expression: Any, leaf: Leaf) -> Smooth:
    """Return each entry of a vector expression as a function of the same entry of x.

    If it has any summand, it has no kink. `leaf` is as for `elementwise.read`.
    """
    f = _read(expression, leaf)
    if f.summands and kinks(f.base).any():
        raise UnreadableError(f"a sum of a kink and {f.summands[0].atom.name}(...)")
    return f


def _read(node: Any, leaf: Leaf) -> Smooth:
    if not _has_smooth_atom(node):
        return Smooth(elementwise.read(node, leaf))
    kind = atom_name(node)
    if elementwise.is_elementwise(node):
        if kind in _ATOMS or kind == "power":
            return _applied(node, _read(node.args[0], leaf))
        if kind == "addexpression":
            return reduce(operator.add, (_read(argument, leaf) for argument in node.args))
        if kind == "negexpression":
            return _read(node.args[0], leaf) * -np.ones(1)
        if kind == "divexpression" and constant(node.args[1]).all():
            return _read(node.args[0], leaf) * (1 / constant(node.args[1]))
        if kind == "multiply":
            other, factor = sorted(node.args, key=lambda argument: argument.is_constant())
            return _read(other, leaf) * constant(factor)
    raise UnreadableError(f"{elementwise.describe(node)} of a smooth function")


def _has_smooth_atom(node: Any) -> bool:
    if node.is_constant():
        return False
    if (kind := atom_name(node)) == "power":
        p = elementwise.exponent(node)
        if p != 1 and (p != 2 or not node.args[0].is_pwl()):
            return True
    return kind in _ATOMS or any(map(_has_smooth_atom, node.args))


def _applied(node: Any, inner: Smooth) -> Smooth:
    """Return an atom of a function, if that is smooth and can't be least on its domain's edge."""
    atom, kinked = _ATOMS.get(atom_name(node)), kinks(inner.base)
    if atom is None:
        p = elementwise.exponent(node)
        atom = Atom("power", partial(_power, p), 0.0 if p < 1 else -np.inf)
        if 1 < p < _LEAST_POWER:
            raise UnreadableError(f"{elementwise.describe(node)}, which is nearly a kink")
        if p > 1 and node._domain() and not node.args[0].is_nonneg():
            raise UnreadableError(f"{elementwise.describe(node)} of what may be negative")
        if p > 1 and not inner.summands:  # It is flat at 0, which smooths a kink there.
            kinked = kinked & (inner.base.value(inner.base.knots) != 0)
    if kinked.any():
        raise UnreadableError(f"{elementwise.describe(node)} of a function that has a kink")
    if atom.edge > -np.inf and not inner.is_line:
        raise UnreadableError(f"{elementwise.describe(node)} of a function that is not affine")
    return Smooth(Piecewise.line(0.0), (Summand(np.ones(1), atom, inner),))
