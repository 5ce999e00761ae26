"""What a penalty is, and how penalties compose."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.data.checks import as_number
from penreg.errors import InputError, UnsupportedError
from penreg.runtime.cvxpy_lock import cvxpy_lock
from penreg.terms.constraint import Constraint
from penreg.terms.context import AllBut, Context
from penreg.terms.homogeneity import degree_of
from penreg.terms.profile import Profile
from penreg.terms.shrinkage import Shrinkage, Substitution
from penreg.terms.term import Term, brief, multiple_of

if TYPE_CHECKING:
    import cvxpy as cp


class Penalty(Term):
    """The base class of penalties: a convex function P(b) of the coefficients.

    Penalties add to penalties, and can be multiplied by a non-negative number. ``penalty <=
    number`` is a constraint.

    A subclass needs only `expression`. With `prox` or `shrinkage` too, it gets the native solvers.
    It sees the coefficients in the data's units, unless it sets ``sees_scaled = True``.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> mixed = pr.L1().on([0]) + 0.5 * pr.L2().without([0])
    >>> pr.Model(pr.Squared(), mixed).fit(X, y, lam=1).coef.round(2)
    array([3. , 0.5])
    >>> class Largest(pr.Penalty):
    ...     def expression(self, beta):
    ...         return cp.norm_inf(beta)
    >>> pr.Model(pr.Squared(), Largest().scaled()).fit(X, y, budget=2).coef.round(2)
    array([2., 1.])
    >>> pr.Model(pr.Squared(), pr.L1().raw()).fit(X, y, budget=2).coef.round(2)
    array([2., 0.])
    """

    # What a subclass must write.

    @abstractmethod
    def expression(self, beta: cp.Expression) -> cp.Expression:
        """Return the penalty of the CVXPY coefficients `beta`, as a scalar without lambda."""

    # What it may write.

    #: Whether the term sees the standardized coefficients, or else those in the data's units.
    sees_scaled = False

    def value(self, beta: Floats) -> float:
        """Return the penalty of a vector of coefficients."""
        import cvxpy as cp

        expression = self.expression(cp.Constant(beta))
        if expression.variables():
            return Profile(self.expression, len(beta)).at(np.asarray(beta, dtype=float)).value
        with np.errstate(divide="ignore", invalid="ignore"):  # Solvers try points off its domain.
            return np.array(expression.value, dtype=float).item()

    def prox(self, v: Floats, step: float) -> Floats:
        """Return the proximal map argmin_b P(b) + ‖b - v‖² / (2 step), in NumPy.

        `v` has an entry for each column that the penalty sees, and `step` is a positive number that
        already includes lambda.
        """
        raise InputError(f"{self!r} does not define prox(v, step).")

    def shrinkage(self, size: int) -> Shrinkage | None:
        """Return the penalty on `size` coefficients as a sum of powers and group norms.

        This gives the fastest solvers. Build it from the `shrinkage` of built-in penalties, which
        add with ``+`` and scale with ``.times``.
        """
        return None

    # What users call.

    def on(self, columns: Any) -> Penalty:
        """Limit the penalty to some columns, given by position, by name or as a mask."""
        return self._within(_as_selection(columns))

    def without(self, columns: Any) -> Penalty:
        """Limit the penalty to all columns but these, which are given as for `on`."""
        return self._within(AllBut(_as_selection(columns)))

    def raw(self) -> Penalty:
        """Apply the penalty to the coefficients in the data's units."""
        return PenaltySum(replace(part, sees_scaled=False) for part in self.parts)

    def scaled(self) -> Penalty:
        """Apply the penalty to the standardized coefficients."""
        return PenaltySum(replace(part, sees_scaled=True) for part in self.parts)

    def _within(self, selection: Any) -> Penalty:
        return PenaltySum(replace(part, within=(selection, *part.within)) for part in self.parts)

    def __add__(self, other: Penalty) -> Penalty:
        if isinstance(other, int) and other == 0:  # The start of sum().
            return self
        if not isinstance(other, Penalty):
            raise InputError(
                f"A penalty adds only to a penalty, not to {other!r}. Use Model(loss, penalty)."
            )
        return PenaltySum(self.parts + other.parts)

    __radd__ = __add__

    def __mul__(self, factor: float) -> Penalty:
        factor = as_number(factor, "A penalty's multiplier")
        return PenaltySum(replace(part, factor=factor * part.factor) for part in self.parts)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Penalty:
        return self * (1 / as_number(divisor, "A penalty's divisor", positive=True))

    def __le__(self, limit: float) -> Budget:
        return Budget(self, limit)

    # The rest is for penreg's own penalties, and serves the solvers.

    #: Whether the term is known to be least at zero, and to scale as its argument does.
    is_seminorm = False
    #: Whether `prox` averages the entries whose magnitudes it makes equal, as a sorted norm's does.
    ties_magnitudes = False
    #: Whether a few trials may be trusted to show that the term depends on |b| only.
    may_ignore_signs = True
    #: Whether lambda is inside the term, as in SCAD, and not just its multiplier.
    shaped_by_lam = False

    @property
    def parts(self) -> tuple[Part, ...]:
        """The simple penalties whose sum this is."""
        return (Part(self, sees_scaled=self.sees_scaled),)

    def prepare(self, context: Context) -> Penalty:
        """Return the penalty with everything that depends on the data filled in."""
        return self

    @property
    def has_prox(self) -> bool:
        """Whether `prox` is available."""
        return type(self).prox is not Penalty.prox

    @property
    def is_bounded_below(self) -> bool:
        """Whether it is known to have a least value."""
        return self.is_seminorm

    def homogeneity(self, size: int) -> float | None:
        """Return the degree d for which P(c b) = c^d P(b), or None.

        With it a back end can work at any scale of the data. It is read from the expression.
        """
        if self.is_seminorm:
            return 1.0
        import cvxpy as cp

        with cvxpy_lock():
            return degree_of(self.expression(cp.Variable(size)))

    def substitution(self, size: int) -> Substitution | None:
        """Return variables in which the penalty is a `Shrinkage`, if it has such."""
        shrinkage = self.shrinkage(size)
        return None if shrinkage is None else Substitution(shrinkage, np.zeros(size))

    def snap(self, beta: Floats, tolerance: Floats) -> Floats:
        """Make exact the zeros and ties that this penalty causes, if within `tolerance`.

        An entry whose tolerance is 0 is on a bound, and stays there.
        """
        return _with_tied_magnitudes(beta, tolerance) if self.has_prox else beta


def has_budget(penalty: Penalty | None) -> bool:
    """Tell whether a penalty has a value P(b) apart from lambda, which a budget could limit."""
    return penalty is None or not any(part.term.shaped_by_lam for part in penalty.parts)


def require_budget_form(penalty: Penalty | None, use: str, remedy: str) -> None:
    """Refuse a `use` of P(b) by itself, where the penalty's shape depends on lambda."""
    if not has_budget(penalty):
        raise UnsupportedError(
            f"{use} does not apply to {penalty!r}: its shape depends on lambda, so it has no "
            f"budget form. {remedy}"
        )


def _with_tied_magnitudes(beta: Floats, tolerance: Floats) -> Floats:
    """Give each run of nearly equal magnitudes the least of them."""
    order = np.argsort(np.abs(beta))
    sizes = np.abs(beta[order])
    apart = np.diff(sizes, prepend=-np.inf) > tolerance[order]
    tied = np.empty(len(beta))
    tied[order] = np.maximum.accumulate(sizes * apart)
    return np.where(tolerance > 0, np.sign(beta) * tied + 0.0, beta)


def _as_selection(columns: Any) -> Any:
    """Copy a collection of columns into a list."""
    if hasattr(columns, "tolist"):
        return columns.tolist()
    is_collection = isinstance(columns, Iterable) and not isinstance(columns, str)
    return list(columns) if is_collection else columns


class ShrinkagePenalty(Penalty):
    """A penalty that is defined by its `shrinkage`, and sees the standardized coefficients."""

    sees_scaled = True

    @abstractmethod
    def shrinkage(self, size: int) -> Shrinkage:
        """Return the penalty as powers and group norms."""

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self.shrinkage(beta.size).expression(beta)

    def value(self, beta: Floats) -> float:
        return float(self.shrinkage(len(beta)).value(np.asarray(beta, dtype=float)))


@dataclass(frozen=True)
class Part:
    """factor * term(b[within]): one summand of a penalty. `.on` and `.without` add to `within`."""

    term: Penalty
    factor: float = 1.0
    within: tuple[Any, ...] = ()
    sees_scaled: bool = False
    prepared: bool = False  # Whether the term has had its data filled in.

    def __str__(self) -> str:
        text = repr(self.term)
        for on in reversed(self.within):
            if isinstance(on, AllBut):
                text += f".without({brief(on.columns)})"
            else:
                text += f".on({brief(on)})"
        if self.sees_scaled != self.term.sees_scaled:
            text += ".scaled()" if self.sees_scaled else ".raw()"
        return multiple_of(self.factor, text)


class PenaltySum(Penalty):
    """Σ_k c_k P_k(b): what adding, scaling and restricting penalties gives."""

    def __init__(self, parts: Any) -> None:
        self.summands: tuple[Part, ...] = tuple(parts)

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.summands

    def expression(self, beta: cp.Expression) -> cp.Expression:
        terms = [c * term.expression(beta[on]) for c, term, on in self._resolved(beta.size)]
        return sum(terms[1:], terms[0])

    def value(self, beta: Floats) -> float:
        return sum(
            c * term.value(np.asarray(beta)[on]) for c, term, on in self._resolved(len(beta))
        )

    def __repr__(self) -> str:
        return " + ".join(map(str, self.parts))

    def _resolved(self, size: int) -> list[tuple[float, Penalty, Indices]]:
        seen = [(part, Context.unnamed(size).narrowed(part.within)) for part in self.parts]
        return [(part.factor, part.term.prepare(on), on.columns) for part, on in seen]


class Budget(Constraint):
    """P(b) <= limit: what ``penalty <= number`` gives."""

    def __init__(self, penalty: Penalty, limit: float) -> None:
        require_budget_form(penalty, "A limit", "Make it the model's penalty, and give lam.")
        self.penalty = penalty
        self.limit = as_number(limit, f"The limit on {penalty!r}")

    def conditions(self, coef: cp.Expression) -> list[cp.Constraint]:
        return [self.penalty.expression(coef) <= self.limit]

    def __repr__(self) -> str:
        return f"{self.penalty!r} <= {self.limit:g}"
