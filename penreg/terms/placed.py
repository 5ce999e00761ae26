"""Penalties placed on the standardized coefficients of one data set."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.terms.context import Context
from penreg.terms.penalty import Penalty
from penreg.terms.shrinkage import Shrinkage


@dataclass(frozen=True)
class Coupling:
    """factor * term(view * b[columns]), for a term that only its CVXPY expression describes."""

    term: Penalty
    factor: float
    columns: Indices
    view: Floats

    def value(self, coef: Floats) -> float:
        """Return the value at the standardized coefficients."""
        return self.factor * self.term.value(self.view * coef[self.columns])


@dataclass(frozen=True)
class PlacedPenalty:
    """A penalty as a function of all standardized coefficients: shrinkage plus couplings.

    `excluded` marks the columns of infinite weight, which are held at zero.
    """

    shrinkage: Shrinkage
    couplings: tuple[Coupling, ...]
    excluded: Mask

    @classmethod
    def place(cls, penalty: Penalty | None, context: Context, scale: Floats) -> PlacedPenalty:
        """Resolve a penalty's columns and scaling."""
        size = context.size
        total, couplings, excluded = Shrinkage(size), [], np.zeros(size, dtype=bool)
        for part in penalty.parts if penalty else ():
            seen = context.narrowed(part.within)
            if part.factor == 0 or seen.size == 0:
                continue
            term = part.term.prepare(
                replace(seen, unit=scale[seen.columns]) if part.sees_scaled else seen
            )
            view = np.ones(seen.size) if part.sees_scaled else 1 / scale[seen.columns]
            shrinkage = term.shrinkage(seen.size)
            if shrinkage is not None and (shrinkage.groups is None or np.ptp(view) == 0):
                infinite = np.isinf(shrinkage.weights(1))
                if infinite.any():
                    excluded[seen.columns[infinite]] = True
                    finite = np.where(infinite, 0.0, shrinkage.powers[1])
                    shrinkage = replace(shrinkage, powers={**shrinkage.powers, 1: finite})
                if not part.sees_scaled:
                    shrinkage = shrinkage.of_multiple(view)
                if part.within:
                    shrinkage = shrinkage.spread(seen.columns, size)
                if not total.overlaps(shrinkage):
                    total += shrinkage.times(part.factor)
                    continue
            couplings.append(Coupling(term, part.factor, seen.columns, view))
        return cls(total, tuple(couplings), excluded)

    def dropped(self) -> PlacedPenalty:
        """Return no penalty, on the same columns."""
        return PlacedPenalty(Shrinkage(self.shrinkage.size), (), self.excluded)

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

    def value(self, columns: Indices, coefs: Floats) -> Floats:
        """Return the penalty of each row of `coefs`, which are zero outside `columns`."""
        values = self.shrinkage.take(columns).value(coefs)
        for point, coef in enumerate(coefs if self.couplings else ()):
            full = np.zeros(self.shrinkage.size)
            full[columns] = coef
            values[point] += sum(coupling.value(full) for coupling in self.couplings)
        return values
