"""What every solver returns."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Solution:
    """Certified points of one problem, in its standardized coordinates.

    Attributes
    ----------
    columns, coefs
        Row i of `coefs` has point i's coefficients on `columns`; all others are zero.
    intercepts, lams, losses, gaps
        One entry for each point.
    solver
        The name of the method that found them.
    dual_bound
        Whether `gaps` are duality gaps, or else scaled optimality residuals.
    multipliers
        Gives, for each point, the multiplier of each constraint. Folds never ask, so it is lazy.
    local
        Whether the problem is not convex, so that the points may be only local minima.
    ending
        Why the path ends before its grid does, if it does.
    """

    columns: Indices
    coefs: Floats
    intercepts: Floats
    lams: Floats
    losses: Floats
    gaps: Floats
    solver: str
    dual_bound: bool
    multipliers: Callable[[], list[tuple[Any, ...]]]
    local: bool = False
    ending: str = ""

    def __len__(self) -> int:
        return len(self.lams)

    def take(self, points: Indices) -> Solution:
        """Return some of the points, in the order given."""
        arrays = {name: getattr(self, name)[points] for name in ("coefs", *_PER_POINT)}

        def multipliers() -> list[tuple[Any, ...]]:
            every = self.multipliers()
            return [every[point] for point in points]

        return replace(self, **arrays, multipliers=multipliers)

    @classmethod
    def join(cls, pieces: Sequence[Solution]) -> Solution:
        """Return the points of several solutions of one problem, in turn."""
        if len(pieces) == 1:
            return pieces[0]
        columns = np.unique(np.concatenate([piece.columns for piece in pieces]))
        coefs, start = np.zeros((sum(map(len, pieces)), len(columns))), 0
        for piece in pieces:
            coefs[start : start + len(piece), np.searchsorted(columns, piece.columns)] = piece.coefs
            start += len(piece)
        arrays = {name: np.concatenate([getattr(p, name) for p in pieces]) for name in _PER_POINT}
        # A piece may itself be joined. Its solvers' names end in brackets, which may hold commas.
        solvers = [name for piece in pieces for name in re.split(r"(?<=\)), ", piece.solver)]
        return cls(
            columns,
            coefs,
            **arrays,
            solver=", ".join(dict.fromkeys(solvers)),
            dual_bound=all(piece.dual_bound for piece in pieces),
            multipliers=lambda: [entry for piece in pieces for entry in piece.multipliers()],
            local=any(piece.local for piece in pieces),
            ending=pieces[-1].ending,
        )


_PER_POINT = ("intercepts", "lams", "losses", "gaps")
