"""Penalties placed on the standardized coefficients of one data set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.cached import cached_property
from penreg.runtime.cvxpy_lock import cvxpy_lock
from penreg.terms import vetting
from penreg.terms.authorship import inherits_stale, is_current, is_users, readied
from penreg.terms.concave import ConcavePenalty, Power
from penreg.terms.concavity import require_concave
from penreg.terms.context import Context
from penreg.terms.custom import CustomPenalty
from penreg.terms.groups import Groups
from penreg.terms.penalty import Penalty
from penreg.terms.profile import domain_of, needs_profile
from penreg.terms.profiled import ProfiledPenalty
from penreg.terms.recognition.collector import Reading
from penreg.terms.recognition.elementwise import UnreadableError
from penreg.terms.recognition.penalties import read_penalty
from penreg.terms.separable import Separable
from penreg.terms.shrinkage import Shrinkage

if TYPE_CHECKING:
    import cvxpy as cp

# The optional methods of a penalty, each of which must agree with its `expression`.
_SHORTCUTS = "value", "shrinkage", "prox", "snap"
_SAME = 1e-12  # Values that differ by this share differ by round-off.


@dataclass(frozen=True)
class Coupling:
    """factor * term(view * b[columns]), for a term that is not a `Shrinkage`.

    `view` turns standardized coefficients into the units in which the term sees them.
    """

    term: Penalty
    factor: float
    columns: Indices
    view: Floats

    def value(self, coef: Floats) -> float:
        """Return the value at the standardized coefficients."""
        return self.factor * self.term.value(self.view * coef[self.columns])

    @cached_property
    def ignores_signs(self) -> bool:
        """Whether the term depends on |b| only, as far as a few trials show."""
        if not self.term.may_ignore_signs:
            return False
        trials = np.random.default_rng(0).standard_normal((3, len(self.columns)))
        pairs = ((self.term.value(b), self.term.value(np.abs(b))) for b in trials)
        return all(np.isclose(*pair, rtol=_SAME, atol=0) for pair in pairs)

    def restricted(self, kept: Indices) -> Coupling:
        """Return a coupling that `ignores_signs` on some of its columns, with the rest at zero."""
        term = _Restricted(self.term, kept, len(self.columns))
        return Coupling(term, self.factor, self.columns[kept], self.view[kept])


class _Restricted(Penalty):
    """A term that ignores signs, as a function of the `kept` ones of its `size` arguments."""

    def __init__(self, term: Penalty, kept: Indices, size: int) -> None:
        self._term, self._kept, self._size = term, kept, size
        self.ties_magnitudes = term.ties_magnitudes

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self._term.expression(np.eye(self._size)[:, self._kept] @ beta)

    def value(self, beta: Floats) -> float:
        return self._term.value(self._padded(beta))

    def shrinkage(self, size: int) -> Shrinkage | None:
        whole = self._term.shrinkage(self._size)
        return whole and whole.take(self._kept)

    def prox(self, v: Floats, step: float) -> Floats:
        return np.asarray(self._term.prox(self._padded(v), step))[self._kept]

    def _padded(self, beta: Floats) -> Floats:
        full = np.zeros(self._size)
        full[self._kept] = beta
        return full


class _Domain(Penalty):
    """The limit of lambda times a term as lambda falls: 0 on its domain, and infinite elsewhere."""

    may_ignore_signs = False

    def __init__(self, term: Penalty) -> None:
        self._term = term

    def expression(self, beta: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.transforms.indicator(domain_of(self._term.expression(beta)), np.inf)


@dataclass(frozen=True)
class PlacedConcave:
    """Σ_j p(view_j |b_j|; factors_j λ), over all the columns whose factor is not 0."""

    term: ConcavePenalty
    factors: Floats
    view: Floats

    @property
    def lasso_weights(self) -> Floats:
        """The weights of the L1 term that stands in for this one."""
        return self.factors * self.view

    def values(self, columns: Indices, coefs: Floats, lams: Floats) -> Floats:
        """Return p / λ for each coefficient, with a row for each lambda."""
        return self._per_lam(self.term.value_at, columns, coefs, lams)

    def slopes(self, columns: Indices, coefs: Floats, lams: Floats) -> Floats:
        """Return the slope of `values` in each |b_j|."""
        return self.view[columns] * self._per_lam(self.term.slope_at, columns, coefs, lams)

    def _per_lam(
        self, function: Callable[..., Floats], columns: Indices, coefs: Floats, lams: Floats
    ) -> Floats:
        """Return function / λ. A term that λ shapes has nothing left at λ = 0."""
        lams = lams if self.term.shaped_by_lam else np.ones(len(lams))
        levels = np.outer(lams, self.factors[columns])
        sizes = self.view[columns] * np.abs(coefs)
        found, on = np.zeros(coefs.shape), levels > 0
        found[on] = function(sizes[on], levels[on])
        return found / np.where(lams > 0, lams, 1.0)[:, None]


@dataclass(frozen=True)
class PlacedPenalty:
    """A penalty as a function of all standardized coefficients: shrinkage plus couplings.

    Attributes
    ----------
    shrinkage
        The powers and group norms, with an L1 term standing in for each `concave` one.
    couplings
        The other convex terms.
    excluded
        The columns of infinite weight, which are held at zero.
    readings, constant
        What each user's term was recognised as, and the number that those add to the rest.
    costs
        The slopes of a linear term that the shrinkage holds as L1: see `within`.
    without_concave
        The shrinkage without the stand-ins. Subtracting them would lose a small weight beside a
        large one.
    """

    shrinkage: Shrinkage
    couplings: tuple[Coupling, ...]
    excluded: Mask
    readings: tuple[str, ...] = ()
    constant: float = 0.0
    costs: Floats | None = None
    concave: tuple[PlacedConcave, ...] = ()
    without_concave: Shrinkage | None = None

    @classmethod
    def place(
        cls, penalty: Penalty | None, context: Context, scale: Floats, *beside: PlacedPenalty
    ) -> PlacedPenalty:
        """Resolve a penalty's columns and scaling, so that its shrinkage adds to those `beside`."""
        placed = cls(Shrinkage(context.size), (), np.zeros(context.size, dtype=bool))
        for part in penalty.parts if penalty else ():
            seen = context.narrowed(part.within)
            if part.factor == 0 or seen.size == 0:
                continue
            if part.sees_scaled:
                seen = replace(seen, unit=scale[seen.columns])
            view = np.ones(seen.size) if part.sees_scaled else 1 / scale[seen.columns]
            term = part.term if part.prepared else readied(part.term, "prepare", seen)
            if isinstance(term, ConcavePenalty):
                if any(is_users(term, name) for name in ("value_at", "slope_at", "slope_pieces")):
                    require_concave(term)
                placed = placed._plus_concave(term, part.factor, seen.columns, view)
                continue
            reading, note = _read(term, seen)
            placed = replace(placed, readings=placed.readings + note)
            placed = placed.with_reading(reading, part.factor, seen.columns, view, beside)
        return placed

    def with_reading(
        self,
        reading: Reading,
        factor: float,
        columns: Indices,
        view: Floats,
        beside: tuple[PlacedPenalty, ...],
    ) -> PlacedPenalty:
        """Add factor * reading(view * b[columns])."""
        placed = replace(self, constant=self.constant + factor * reading.constant)
        for piece in reading.pieces:
            on, whole = piece.columns, piece.term
            for term in whole.split(len(on)) if isinstance(whole, Groups) else [whole]:
                new = Coupling(term, factor * piece.factor, columns[on], view[on])
                placed = placed._plus(new, beside)
        return placed

    def _plus(self, new: Coupling, beside: tuple[PlacedPenalty, ...]) -> PlacedPenalty:
        """Add a term: as shrinkage if it is that, and else as a coupling."""
        shrinkage = new.term.shrinkage(len(new.columns))
        # A group's norm of unequally scaled coefficients is not a `Shrinkage`.
        if shrinkage is None or (shrinkage.groups is not None and np.ptp(new.view) > 0):
            return replace(self, couplings=(*self.couplings, new))
        placed = self
        for q, weights in shrinkage.powers.items():
            if q < 1:
                placed = placed._plus_concave(Power(q), new.factor * weights, new.columns, new.view)
        shrinkage = replace(shrinkage, powers={q: w for q, w in shrinkage.powers.items() if q >= 1})
        infinite, excluded = np.isinf(shrinkage.weights(1)), self.excluded.copy()
        if infinite.any():
            excluded[new.columns[infinite]] = True
            finite = np.where(infinite, 0.0, shrinkage.powers[1])
            shrinkage = replace(shrinkage, powers={**shrinkage.powers, 1: finite})
        if (new.view != 1).any():
            shrinkage = shrinkage.of_multiple(new.view)
        if not np.array_equal(new.columns, np.arange(len(excluded))):
            shrinkage = shrinkage.spread(new.columns, len(excluded))
        if any(other.shrinkage.overlaps(shrinkage) for other in (self, *beside)):
            return replace(self, couplings=(*self.couplings, new))
        added = shrinkage.times(new.factor)
        rest = placed.without_concave and placed.without_concave + added
        total = placed.shrinkage + added
        return replace(placed, shrinkage=total, excluded=excluded, without_concave=rest)

    def _plus_concave(
        self, term: ConcavePenalty, factor: float | Floats, columns: Indices, view: Floats
    ) -> PlacedPenalty:
        size = self.shrinkage.size
        new = PlacedConcave(term, np.zeros(size), np.ones(size))
        new.factors[columns], new.view[columns] = factor, view
        total = self.shrinkage + Shrinkage(size, {1: new.lasso_weights})
        rest = self.convex_shrinkage
        return replace(self, shrinkage=total, concave=(*self.concave, new), without_concave=rest)

    @property
    def convex_shrinkage(self) -> Shrinkage:
        """The shrinkage, less what stands in for the concave terms."""
        return self.without_concave or self.shrinkage

    def as_lasso(self) -> PlacedPenalty:
        """Return the convex penalty that has L1 in place of each concave term."""
        return replace(self, concave=(), without_concave=None)

    def slopes(self, columns: Indices, coefs: Floats, lams: Floats) -> Floats:
        """Return the concave terms' slope in each |b_j|, over λ, with a row for each point."""
        return np.sum([part.slopes(columns, coefs, lams) for part in self.concave], axis=0)

    def with_slopes(self, slopes: Floats) -> PlacedPenalty:
        """Return the convex penalty that has Σ slopes_j |b_j| in place of the concave terms."""
        shrinkage = self.convex_shrinkage + Shrinkage(len(slopes), {1: slopes})
        return replace(self.as_lasso(), shrinkage=shrinkage)

    @property
    def power(self) -> float | None:
        """The least exponent below 1, if there is one."""
        exponents = (part.term.q for part in self.concave if isinstance(part.term, Power))
        return min(exponents, default=None)

    def within(self, lower: Floats, upper: Floats) -> PlacedPenalty:
        """Return the penalty inside bounds, where one linear coupling on fixed signs is L1."""
        (old,) = self.couplings
        zeros = np.zeros(len(lower))
        if not isinstance(old.term, Separable) or (slopes := old.term.slopes) is None:
            return self
        if not np.where(slopes > 0, lower[old.columns] >= 0, upper[old.columns] <= 0).all():
            return self
        costs = zeros.copy()
        costs[old.columns] = old.factor * slopes * old.view
        shrinkage = self.shrinkage + Shrinkage(len(costs), {1: np.abs(costs)})
        constant = self.constant + old.value(zeros)
        return replace(self, shrinkage=shrinkage, couplings=(), constant=constant, costs=costs)

    @property
    def convex(self) -> bool:
        """Whether it has no concave term."""
        return not self.concave

    @property
    def couples_by_norms(self) -> bool:
        """Whether each coupling is a seminorm, and so finite, homogeneous and least at zero."""
        return all(coupling.term.is_seminorm for coupling in self.couplings)

    def dropped(self) -> PlacedPenalty:
        """Return no penalty, on the same columns."""
        return PlacedPenalty(Shrinkage(self.shrinkage.size), (), self.excluded)

    def with_domain_of(self, other: PlacedPenalty) -> PlacedPenalty:
        """Return this penalty, made infinite outside the domain of another."""
        domains = (replace(c, term=_Domain(c.term)) for c in other.couplings)
        return replace(self, couplings=(*self.couplings, *domains))

    @property
    def coupled(self) -> Mask:
        """The coefficients that a coupling sees."""
        coupled = np.zeros(self.shrinkage.size, dtype=bool)
        for coupling in self.couplings:
            coupled[coupling.columns] = True
        return coupled

    @property
    def support(self) -> Mask:
        """The coefficients that the penalty may depend on."""
        return self.shrinkage.support | self.coupled

    def value(self, columns: Indices, coefs: Floats, lams: Floats | None = None) -> Floats:
        """Return the penalty of each row of `coefs`, which are zero outside `columns`.

        A concave term counts as Σ p(|b_j|; λ) / λ at each of `lams`, which are 1 by default.
        """
        values = self.convex_shrinkage.take(columns).value(coefs) + self.constant
        for part in self.concave:
            at = np.ones(len(coefs)) if lams is None else lams
            values += part.values(columns, coefs, at).sum(axis=1)
        for point, coef in enumerate(coefs if self.couplings else ()):
            full = np.zeros(self.shrinkage.size)
            full[columns] = coef
            values[point] += sum(coupling.value(full) for coupling in self.couplings)
        return values


def _read(term: Penalty, context: Context) -> tuple[Reading, tuple[str, ...]]:
    """Return a penalty as pieces, with a sentence on it if it is only a user's expression."""
    size = context.size
    if not any(is_users(term, method) for method in ("expression", *_SHORTCUTS)):
        return Reading.whole(term, size), ()
    with cvxpy_lock():
        written = vetting.check_penalty(term, size) if is_users(term, "expression") else None
        vetted = _vetted(term, size, written)
        if not (context.recognises and written) or vetted.has_prox or vetted.shrinkage(size):
            return Reading.whole(vetted, size), ()
        try:
            reading = read_penalty(written.expression, written.argument, repr(term))
        except UnreadableError as part:
            return Reading.whole(vetted, size), (f"{term!r} was not recognised: it has {part}.",)
    return reading, (f"{term!r} was recognised as {reading.title}.",)


def _vetted(term: Penalty, size: int, given: vetting.Written | None) -> Penalty:
    """Check a user's penalty, and set aside what it inherited from a different expression."""
    has_value = is_users(term, "value") and is_current(term, "value")
    if given and needs_profile(*given) and not has_value:
        return ProfiledPenalty(term, size)
    if inherits_stale(term, Penalty, "expression", _SHORTCUTS):
        return CustomPenalty(term.expression, repr(term))
    vetting.check_shortcuts(term, size)
    return term
