"""The simplex method on all columns: pivot on the likely ones, and check the rest in one pass."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.problem import Problem
from penreg.solvers.native.quantile.band import solve_in_bands
from penreg.solvers.native.quantile.kernel import NOISE
from penreg.solvers.native.quantile.points import Points
from penreg.solvers.native.quantile.tableau import Basis, Program
from penreg.solvers.optimality import pull

# As a share of a typical y: far above round-off, and far below any tolerance.
_JITTER = 1e-10
# Penalties below this share of the loss's slope only choose among the fits of least loss.
_FAINT = 1e-8
# The idle columns to take into a tableau, and the least pull on them as a share of their price.
_CANDIDATES = 100
_LIKELY = 0.5
# With many columns, a far lambda is approached in steps of this ratio.
_STRIDE = 0.7


class Simplex:
    """Solves at any lambda, starting from the vertex at which it last stopped.

    Columns are scaled to a root mean square of 1, and the intercept is one more, numbered last.

    Attributes
    ----------
    summit, ceiling
        The best fit with no penalized coefficient, and a lambda from which on it is optimal.
    floor
        A lambda so small that its fit should be the unpenalized fit of least penalty.
    strained
        The columns whose pull has passed their price by round-off, for the certificate to see.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, (n, p) = problem, problem.design.shape
        self._usable = np.append(problem.movable, problem.spec.intercept)
        self._norms = np.where(self._usable, np.append(problem.design.norms, 1.0), 1.0)
        self._prices = np.zeros((2, p + 1))
        for row, placed in zip(self._prices, (problem.fixed, problem.penalty), strict=True):
            row[:p] = np.where(problem.movable, placed.shrinkage.weights(1), 0.0) / self._norms[:p]
        self._slopes = np.outer(problem.loss.score_range, problem.weights)
        jitter = np.random.default_rng(0).uniform(-_JITTER, _JITTER, n) * problem.eta_unit
        self._responses = np.array([problem.y, problem.y + jitter])

        self._columns = np.empty(0, dtype=np.intp)
        self._basis = Basis(self._columns, self._columns)
        self._program: Program | None = None
        self._pulls = np.zeros((1, p + 1))
        self.strained = np.zeros(p + 1, dtype=bool)

        fixed, rates = self._prices[:, self._prices[1] > 0]
        slope = np.abs(problem.loss.score_range).max()  # No pull is greater.
        self._walls = np.zeros((2, p + 1))
        self._walls[:, :p] = 2 * slope * (np.array([problem.lower, problem.upper]) == 0)
        self.floor = _FAINT * slope / rates.max() if len(rates) else 0.0
        self._lam = 4 * slope / rates.min() if len(rates) else 0.0
        self.ceiling = np.inf
        self.summit = self._follow(np.array([self._lam]))
        entries = (self._pulls[0, self._prices[1] > 0] - fixed - NOISE * slope) / rates
        pulled = entries > 0
        self.ceiling = float((entries + NOISE * slope / rates)[pulled].max(initial=0.0))
        self._lam = self.ceiling

    def solve(self, lams: Floats) -> Points:
        """Return the optimum at each of a falling sequence of lambdas."""
        ordinary = int((lams >= self.floor).sum())
        pieces = [self._follow(lams[:ordinary])] if ordinary else []
        if ordinary < len(lams):
            self._follow(np.array([self.floor]))
            pieces.append(self._follow(lams[ordinary:]))
        return Points.join(pieces)

    def _follow(self, lams: Floats) -> Points:
        """Solve in legs, and redo a leg from its first point that lacked a column."""
        pieces, length, retrying = [], 8, False
        while len(lams):
            stride = _STRIDE * self._lam
            if len(self._usable) > _CANDIDATES and stride > max(lams[0], 1e-2 * self.ceiling):
                self._leg(np.array([stride]), retrying=False)
                continue
            near = int((lams[:length] >= _STRIDE**2 * lams[0]).sum())
            piece = self._leg(lams[:near], retrying)
            good = len(piece.coefs)
            pieces.append(piece)
            lams, retrying = lams[good:], good < near
            length = max(4, good) if retrying else min(length + length // 2, 32)
        return Points.join(pieces)

    def _leg(self, lams: Floats, retrying: bool) -> Points:
        """Solve on the likely columns, and return the leading points that are optimal on all."""
        problem, p = self._problem, len(self._usable) - 1
        columns = self._choose(lams[-1], retrying)
        real = columns[columns < p]
        if self._program is None or not np.array_equal(columns, self._columns):
            self._program = self._restrict(columns)
        start = Basis(np.searchsorted(columns, self._basis.columns), self._basis.rows)
        leg = solve_in_bands(self._program, start, np.array(lams))

        pulls = np.zeros((len(lams), p + 1))
        pulls[:, :p] = pull(problem, problem.design.correlate(leg.thetas))
        pulls *= self._usable / self._norms
        fixed, rates = self._prices
        suspects = np.flatnonzero(pulls.max(axis=0) > fixed + lams[-1] * rates)
        over = pulls[:, suspects] - fixed[suspects] - lams[:, None] * rates[suspects]
        outside = np.ones(p + 1, dtype=bool)
        outside[columns] = False
        noise = NOISE * np.abs(leg.thetas).sum(axis=1, keepdims=True)
        failed = (over[:, outside[suspects]] > noise).any(axis=1)
        good = int(failed.argmax()) if failed.any() else len(lams)
        self.strained[suspects] |= (over[:good] > 0.1 * noise[:good]).any(axis=0)

        last = min(good, len(lams) - 1)
        stop = leg.basis(last)
        self._basis, self._columns = Basis(columns[stop.columns], stop.rows), columns
        self._lam, self._pulls = lams[last], pulls[last:]
        used = np.flatnonzero(leg.coefs[:good, : len(real)].any(axis=0))
        coefs = leg.coefs[:good, used] / self._norms[real[used]]
        coefs = np.clip(coefs, problem.lower[real[used]], problem.upper[real[used]])
        intercepts = leg.coefs[:good, len(real) :].sum(axis=1)
        return Points(real[used], coefs, intercepts, leg.thetas[:good])

    def _restrict(self, columns: Indices) -> Program:
        """Return the linear program on some columns."""
        problem, real = self._problem, columns[columns < len(self._usable) - 1]
        values = np.ones((len(columns), len(problem.y)))
        np.divide(problem.design.take(real).dense(), self._norms[real, None], values[: len(real)])
        prices, walls = self._prices[:, columns], self._walls[:, columns]
        return Program(values, self._responses, self._slopes, prices, walls, problem.eta_unit)

    def _choose(self, lam: float, retrying: bool) -> Indices:
        """Return the columns for a leg that ends at `lam`. Retries drop none, so can't cycle."""
        kept = self._columns if retrying else self._basis.columns
        prices = self._prices[0] + lam * self._prices[1]
        pulls = self._pulls.max(axis=0)
        # Far below the ceiling, pulls change by more than the prices are.
        likely = self._usable & ((pulls >= _LIKELY * prices) | (lam < 0.05 * self.ceiling < np.inf))
        likely[kept] = likely[-1] = False
        columns = np.flatnonzero(likely)
        quota = max(_CANDIDATES, len(self._basis.columns) // 2)
        quota += int((~self._prices[:, columns].any(axis=0)).sum())
        if len(columns) > quota:
            loads = pulls[columns] / (prices[columns] + 1e-100)
            columns = columns[np.argpartition(-loads, quota)[:quota]]
        intercept = np.flatnonzero(self._usable[-1:]) + len(likely) - 1
        return np.unique(np.concatenate([kept, columns, intercept]))
