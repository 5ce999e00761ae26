"""One pass over tall Dask data: the loss at a point, and its quadratic model there.

About eta, with g = l' and h = l'', the loss is to second order a constant plus

    Σ_i w_i h_i (z_i - Δ_i)² / 2,   z = -g / h,

for a change Δ in eta. That is weighted least squares, which condenses to a few rows.

A loss of the residual that is all but a kink gives Newton's method too few rows with curvature. It
can be widened to c l(r / c), which has the same slopes in its tails, and so the same dual points.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Matrix
from penreg.data.block import Block
from penreg.data.checks import is_sparse
from penreg.data.condense import CrossProducts, pool
from penreg.data.design import Design
from penreg.data.lazy_design import LazyDesign
from penreg.problem import Problem
from penreg.solvers.stacked_products import stacked_products
from penreg.stacked import StackedProblem
from penreg.terms.loss import Loss, LossSum
from penreg.terms.loss_capabilities import SLIP
from penreg.terms.multinomial import multinomial_of
from penreg.terms.recognition.read_loss import ReadLoss

# Where the loss is all but straight, h is raised until z is only this many typical changes in eta.
_FARTHEST = 1e3
_BARRIER = 0.3  # A widened loss's h just past its knee, over that just before it. Found by trial.


class Site(NamedTuple):
    """Where a model is made: a `point`, which is b with the intercept last, and the loss's `width`.

    Each row stays on the piece of the loss that it had at the `former` width. So one step follows
    the solution as the loss narrows (Madsen and Nielsen 1993).
    """

    point: Floats
    former: float = 1.0
    width: float = 1.0


class Expansion(NamedTuple):
    """What a pass finds at a `site`.

    Attributes
    ----------
    losses
        The mean loss as it is, at the site's former width, and at its width.
    gap, reach
        The loss's Fenchel gap between the point and the dual of the model that led to it, and the
        largest change in eta on the way.
    products
        The model, or None if no row has curvature.
    """

    site: Site
    losses: Floats
    gap: float
    reach: float
    products: CrossProducts | None

    @property
    def point(self) -> Floats:
        """The site's point."""
        return self.site.point

    @property
    def loss(self) -> float:
        """The mean loss there."""
        return float(self.losses[0])


def features_of(problem: Problem) -> Design:
    """Return the design of one response."""
    return problem.base if isinstance(problem, StackedProblem) else problem.design


class Passes:
    """Evaluates a problem's loss on the workers."""

    def __init__(self, problem: Problem) -> None:
        features = features_of(problem)
        assert isinstance(features, LazyDesign)
        self._problem, self._features = problem, features
        self._count = len(problem.y) // len(problem.rows)
        self._parts = features.tiles.beside(self._rows_in)

    def expand(self, site: Site, before: Site) -> Expansion:
        """Expand the loss at a point that the model at `before` has led to."""
        problem = self._problem
        ones = None  # For several responses, how many columns of ones the features need.
        if isinstance(problem, StackedProblem):
            ones = int(problem.model.intercept)
        work = partial(_expand, self._between(before, site), _FARTHEST * problem.eta_unit, ones)
        return self._features.tiles.reduce(work, _merged, self._parts)

    def losses(self, start: Site, end: Floats, steps: Floats) -> Floats:
        """Return the mean loss, at the start's width, at each share of the way to `end`."""
        work = partial(_losses, self._between(start, Site(end)), steps)
        return self._features.tiles.reduce(work, _added, self._parts)

    def _rows_in(self, span: slice) -> _Rows:
        problem, n = self._problem, len(self._problem.rows)
        own = np.arange(*np.searchsorted(problem.rows, [span.start, span.stop]))
        entries = (own + n * np.arange(self._count)[:, None]).ravel()
        vectors = problem.y[entries], problem.offset[entries], problem.weights[entries]
        return _Rows(problem.rows[own] - span.start, _on_entries(problem.loss, entries), *vectors)

    def _between(self, start: Site, end: Site) -> _Move:
        design, origin = self._problem.design, self._features.mean
        points, p = np.array([start.point, end.point]), len(origin)
        raw = (points[:, :-1] * (design.norms > 0) / design.scale).reshape(2, -1, self._count)
        intercepts = raw[:, p:].sum(axis=1) + points[:, -1:]
        coefs = raw[:, :p].swapaxes(1, 2).reshape(-1, p)
        return _Move(start, end, origin, coefs, intercepts.reshape(-1, 1))


def _on_entries(loss: Loss, entries: Indices) -> Loss:
    """Return the loss on some entries of y. One read from an expression has numbers for each."""

    def own(term: Loss) -> Loss:
        return term.take(entries) if isinstance(term, ReadLoss) else term

    return LossSum(tuple((c, own(term)) for c, term in loss.parts if len(entries)))


@dataclass(frozen=True, eq=False)
class _Rows:
    """A tile's rows of positive weight: their `places` in it, and their part of the problem."""

    places: Indices
    loss: Loss
    y: Floats
    offset: Floats
    weights: Floats

    def mean_loss(self, eta: Floats, width: float) -> float:
        return width * float(self.loss.value(*self._widened(eta, width)) @ self.weights)

    def derivatives(self, eta: Floats, site: Site, farthest: float) -> tuple[Floats, Floats]:
        """Return the g and h of a site's model."""
        at = self._widened(eta, site.former)
        slope, curvature = self.loss.gradient(*at), self.loss.curvature(*at)
        if site.former == 1:
            return slope, np.maximum(curvature, np.abs(slope) / farthest)
        # A row in the tails gets more curvature the nearer it is to leaving them, as in a barrier.
        knee, residual = site.width * self.loss.tail_start, self.y - eta
        near = _BARRIER * knee / np.maximum(np.abs(residual), knee) ** 2
        slope = slope - curvature * residual * (1 / site.width - 1 / site.former)
        least = np.abs(slope) * np.maximum(near * (curvature == 0), 1 / farthest)
        return slope, np.maximum(curvature / site.width, least)

    def _widened(self, eta: Floats, width: float) -> tuple[Floats, Floats]:
        """Return a y and an eta whose residual is r / width, with all its digits."""
        return (self.y, eta) if width == 1 else ((self.y - eta) / width, np.zeros(len(eta)))


@dataclass(frozen=True, eq=False)
class _Move:
    """Two sites, at which each response's eta is offset + intercept + (X - origin) coef."""

    start: Site
    end: Site
    origin: Floats
    coefs: Floats
    intercepts: Floats

    def etas(self, X: Matrix, rows: _Rows) -> Floats:
        """Return eta at both sites."""
        from penreg.data.tiles import centred_product

        eta = centred_product(X, self.origin, self.coefs) + self.intercepts
        return eta.take(rows.places, axis=1).reshape(2, -1) + rows.offset


@np.errstate(all="ignore")  # A wild step gives an infinite loss, and is then shortened.
def _expand(move: _Move, farthest: float, ones: int | None, X: Matrix, rows: _Rows) -> Expansion:
    if len(rows.y) == 0:
        return Expansion(move.end, np.zeros(3), 0.0, 0.0, None)
    loss, y, (before, eta) = rows.loss, rows.y, move.etas(X, rows)
    slope, curvature = rows.derivatives(before, move.start, farthest)
    change = eta - before
    if classes := multinomial_of(loss):
        change = classes.contrasts(change, rows.weights)
    bend = loss.hessian_product(y, before, change) if loss.joint else curvature * change
    score = -slope - bend  # The model's dual, row by row.
    reach = np.abs(change)[curvature > 0].max(initial=0.0)

    slope, curvature = rows.derivatives(eta, move.end, farthest)
    if loss.has_conjugate:
        allowed = np.clip(score, *loss.score_range)
        outside = np.abs(score - allowed) > SLIP * np.abs(allowed)
        gaps = np.where(outside, np.inf, loss.fenchel_gap(y, eta, allowed))
    else:  # The gap of the quadratic model at eta stands in.
        gaps = np.where(curvature > 0, (score + slope) ** 2 / (2 * curvature), 0.0)

    if ones is None:
        products = _products(X, rows, slope, curvature)
    else:
        features = (X[rows.places].toarray() if is_sparse(X) else X[rows.places]) - move.origin
        features = np.pad(features, ((0, 0), (0, ones)), constant_values=1.0)
        hessian = partial(_hessian, rows, eta, curvature)
        products = stacked_products(features, len(move.coefs) // 2, hessian, rows.weights * slope)
    widths = 1.0, move.end.former, move.end.width
    at_width = {width: rows.mean_loss(eta, width) for width in set(widths)}
    losses = np.array([at_width[width] for width in widths])
    return Expansion(move.end, losses, float(np.abs(gaps) @ rows.weights), reach, products)


def _products(X: Matrix, rows: _Rows, slope: Floats, curvature: Floats) -> CrossProducts | None:
    working = np.zeros((2, X.shape[0]))
    working[:, rows.places] = -slope / curvature, rows.weights * curvature
    curved = np.flatnonzero(working[1])
    return CrossProducts.of(X, working[0], working[1], curved) if len(curved) else None


def _hessian(rows: _Rows, eta: Floats, curvature: Floats, block: Block) -> Floats:
    if rows.loss.joint:
        return rows.loss.gram(rows.y, eta, rows.weights, block)
    return block.gram(rows.weights * curvature)


@np.errstate(all="ignore")
def _merged(*parts: Expansion) -> Expansion:
    _, losses, gaps, reaches, products = zip(*parts, strict=True)
    filled = [part for part in products if part is not None]
    pooled = pool(filled) if filled else None
    return Expansion(parts[0].site, _added(*losses), sum(gaps), max(reaches), pooled)


@np.errstate(all="ignore")
def _losses(move: _Move, steps: Floats, X: Matrix, rows: _Rows) -> Floats:
    if len(rows.y) == 0:
        return np.zeros(len(steps))
    start, end = move.etas(X, rows)
    return np.array([rows.mean_loss(start + t * (end - start), move.start.width) for t in steps])


@np.errstate(all="ignore")
def _added(*parts: Floats) -> Floats:
    return np.sum(parts, axis=0)
