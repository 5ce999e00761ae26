"""Newton's method on the non-zero coefficients of a least-squares fit, where h is smooth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from penreg.arrays import Floats
from penreg.terms.shrinkage import Shrinkage


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The loss on a few columns, as its change from `origin`, where its gradient is -`pull`."""

    gram: Floats
    origin: Floats
    pull: Floats

    def value(self, coef: Floats) -> float:
        """Return the rise in the loss."""
        move = coef - self.origin
        return float(move @ (self.gram @ move / 2 - self.pull))

    def gradient(self, coef: Floats) -> Floats:
        """Return the loss's gradient."""
        return self.gram @ (coef - self.origin) - self.pull


def minimize(
    loss: Quadratic, shrinkage: Shrinkage, lower: Floats, upper: Floats, allowed: Floats
) -> Floats:
    """Descend until the gradient is within `allowed`, or a coefficient reaches zero or a bound."""
    coef = loss.origin
    low = np.where(coef > 0, np.maximum(lower, 0.0), lower)
    high = np.where(coef < 0, np.minimum(upper, 0.0), upper)
    value = float(shrinkage.value(coef))
    for _ in range(20):
        gradient = loss.gradient(coef) + shrinkage.gradient(coef)
        if (np.abs(gradient) <= allowed).all():
            break
        move = _downhill(loss.gram + shrinkage.hessian(coef), gradient)
        edge = np.where(move > 0, high, low)
        with np.errstate(divide="ignore", invalid="ignore"):
            room = np.where(move == 0, np.inf, (edge - coef) / move)
        share = min(1.0, room.min())
        for _ in range(30):
            trial = np.where(room <= share, edge, coef + share * move)
            new = loss.value(trial) + float(shrinkage.value(trial))
            if new <= value + 1e-14 * abs(value):
                break
            share /= 4
        else:
            break
        coef, value = trial, new
        if share >= room.min():
            break
    return coef


def minimize_on_budget(
    loss: Quadratic, fixed: Shrinkage, penalty: Shrinkage, budget: float, allowed: Floats
) -> tuple[Floats, float] | None:
    """Return a minimum on the surface P(b) = budget and its multiplier, or None if none is found.

    Each step is taken in the surface's tangent plane, and scaled back onto the surface.
    """
    coef = _onto(penalty, loss.origin, budget)
    value = loss.value(coef) + float(fixed.value(coef))
    for _ in range(100):
        on = np.flatnonzero(coef)
        gradient = (loss.gradient(coef) + fixed.gradient(coef))[on]
        normal, units = penalty.gradient(coef)[on], allowed[on]
        lam = -float((gradient / units) @ (normal / units) / np.sum((normal / units) ** 2))
        gradient += lam * normal
        if (np.abs(gradient) <= units).all():
            return coef, lam
        bend = (fixed + penalty.times(lam)).take(on).hessian(coef[on])
        hessian = loss.gram[np.ix_(on, on)] + bend
        # The steepest coefficient moves as the plane dictates, and the rest are free.
        pivot = int(np.argmax(np.abs(normal / units)))
        plane = np.delete(np.eye(len(on)), pivot, axis=1)
        plane[pivot] = -np.delete(normal, pivot) / normal[pivot]
        move = np.zeros(len(coef))
        move[on] = plane @ _downhill(plane.T @ hessian @ plane, gradient @ plane)
        move /= max(1.0, 0.5 * np.abs(move[on] / coef[on]).max())
        for _ in range(30):
            ahead = np.where((coef + move) * coef > 0, coef + move, 0.0)
            if penalty.value(ahead) > 0:
                trial = _onto(penalty, ahead, budget)
                new = loss.value(trial) + float(fixed.value(trial))
                if new <= value + 1e-14 * (abs(value) + abs(lam) * budget):
                    break
            move /= 3
        else:
            return None
        coef, value = trial, new
    return None


def _onto(penalty: Shrinkage, coef: Floats, budget: float) -> Floats:
    """Scale the penalized coefficients to spend the budget, by Newton's method in logarithms."""
    shrunk = penalty.support
    for _ in range(50):
        spent = float(penalty.value(coef))
        if abs(spent - budget) <= 1e-14 * budget:
            break
        degree = penalty.gradient(coef) @ coef / spent
        coef = np.where(shrunk, coef * (budget / spent) ** (1 / degree), coef)
    return coef


def _downhill(hessian: Floats, gradient: Floats) -> Floats:
    """Return Newton's step, with any negative curvature reversed so that it leaves saddles."""
    _, move, indefinite = dposv(hessian, -gradient)
    if not indefinite:
        return move
    scale = 1 / np.sqrt(np.abs(np.diag(hessian)) + 1e-300)
    values, vectors = np.linalg.eigh(hessian * np.outer(scale, scale))
    return -scale * (vectors @ ((scale * gradient) @ vectors / (np.abs(values) + 1e-14)))
