"""Newton's method on the residual, for any convex shrinkage: powers, groups and bounds.

For A = √w Z and a centre c, the minimizer of ‖y - A b‖² / 2 + h(b) + Σ (b_j - c_j)² / (2 sigma_j)
is b(r) = prox(c + sigma A'r) at the root of r - y + A b(r). That has n unknowns however many
coefficients are non-zero, and the Jacobian I + A J A' is never singular. Moving c to each answer
converges very fast when sigma is large (the semismooth Newton augmented Lagrangian method of Li,
Sun and Toh).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.data.block import Block
from penreg.problem import Problem
from penreg.runtime.parallel import stop_if_abandoned
from penreg.solvers.native.engine import LARGEST_DENSE_SYSTEM, LeastSquares, OutgrownError, Points
from penreg.solvers.native.newton_system import conjugate_gradients, inverse
from penreg.solvers.native.pointwise import PointwiseEngine, optimality_error
from penreg.solvers.native.primal_newton import Task, descend_powers
from penreg.solvers.native.proximal import BOLDEST, Proximal, RootJacobian

_MOST_STEPS = 400
_MOST_SHORTFALLS = 30
_STEEP = 4  # The power beyond which Newton's method does better on b than on r.


class _Trial(NamedTuple):
    """A residual r, with A'r, b(r), and the value of the convex function that r minimizes."""

    residual: Floats
    gradient: Floats
    coef: Floats
    value: float


class DualNewton(PointwiseEngine):
    """See the module's description."""

    name = "Newton"

    def __init__(self) -> None:
        self._weights: Floats | None = None
        self._norms = np.empty(0)
        self._modelled, self._shortfalls = False, 0
        self._precondition: Callable[[Floats], Floats] | None = None

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        small = not problem.design.sparse or min(problem.design.shape) <= 2 * LARGEST_DENSE_SYSTEM
        shrinkages = problem.penalty.shrinkage, problem.fixed.shrinkage
        return small and Proximal.exists(shrinkages, problem.lower, problem.upper)

    def begin(self, squares: LeastSquares, starts: Points, point: int) -> None:
        self._modelled = starts.gradients is not None

    def minimize(
        self, squares: LeastSquares, y: Floats, start: Floats, lam: float, accuracy: float
    ) -> Floats:
        design, target = self._condensed(squares, y)
        shrinkage = squares.fixed + squares.penalty.times(lam)
        length = float(np.sqrt(y**2 @ squares.weights)) or 1.0
        units = length * self._norms

        def optimal(coef: Floats, gradient: Floats) -> bool:
            standard = units, accuracy / 10, length**2
            return bool(optimality_error(shrinkage, squares, coef, gradient, *standard) <= 1)

        unbounded = np.isinf(squares.lower).all() and np.isinf(squares.upper).all()
        powers = [q for q, weights in shrinkage.powers.items() if weights.any()]
        steep = min(powers, default=1) >= 2 and max(powers) > _STEEP
        task, given = Task(design, target, shrinkage, self._norms, optimal), start
        if unbounded and steep and shrinkage.groups is None:
            start, solved = descend_powers(task, start)
            if solved:
                return start
        centre, residual = start, target - design.predict(start)
        gradient, steps = design.correlate(residual), 0
        mild = _STEEP if start.any() else 2
        curved = sum(w for q, w in shrinkage.curved.items() if q <= mild) > np.zeros(len(start))
        boldness = BOLDEST if curved.all() else 10.0
        while True:
            # Round-off in b is sigma times that in A'r, so sigma can grow as the residual shrinks.
            sigma = boldness * length / max(float(np.linalg.norm(residual)), 1e-12 * length)
            prox = Proximal(shrinkage, sigma, self._norms, squares.lower, squares.upper)

            def trial(r: Floats, g: Floats, prox: Proximal = prox, c: Floats = centre) -> _Trial:
                coef = prox(c + prox.sigma * g)
                held = shrinkage.value(coef) + (coef - c) ** 2 @ (0.5 / prox.sigma)
                return _Trial(r, g, coef, float(r @ (r / 2 - target) + g @ coef - held))

            now = trial(residual, gradient)
            for inner in range(_MOST_STEPS - steps):
                stop_if_abandoned()
                misfit = target - design.predict(now.coef) - now.residual
                if inner:
                    exact = now.gradient + design.correlate(misfit)
                    if optimal(now.coef, exact):
                        return now.coef
                    pulled = np.linalg.norm((now.coef - centre) / prox.sigma)
                    if np.linalg.norm(exact - now.gradient) <= 0.5 * pulled:
                        break
                move = self._newton_step(prox.root_jacobian(now.coef), design, misfit)
                turn, share = design.correlate(move), 1.0
                while True:
                    new = trial(now.residual + share * move, now.gradient + share * turn)
                    rise = new.value - now.value + 0.2 * share * (misfit @ move)
                    if rise <= 1e-14 * (length**2 + abs(now.value)) or not share > 1e-12:
                        break
                    # The minimum of the parabola through what is known, kept from extremes.
                    slope = share * float(misfit @ move)
                    share *= np.clip(slope / (2 * (new.value - now.value + slope)), 0.05, 0.5)
                now, steps = new, steps + 1
            else:
                return self._settle_for(task, given, start, now.coef)
            centre, residual, gradient = now.coef, now.residual, now.gradient
            boldness = min(30 * boldness, BOLDEST)

    def _settle_for(self, task: Task, start: Floats, *reached: Floats) -> Floats:
        """Return the best point reached, if the task only models a loss and that is progress.

        Rows of next to no curvature can put a model's minimum out of reach. The next model, made
        further downhill, is usually an easier one.
        """
        points = np.array([start, *reached])
        squares = ((task.target - task.design.predict(points)) ** 2).sum(axis=1)
        best = np.nanargmin(squares / 2 + task.shrinkage.value(points))
        self._shortfalls += 1
        if not (self._modelled and best and self._shortfalls <= _MOST_SHORTFALLS):
            raise OutgrownError("Newton's method did not converge")
        return points[best]

    def _newton_step(self, root: RootJacobian, design: Block, misfit: Floats) -> Floats:
        """Return (I + A J A')⁻¹ misfit. While an old factor preconditions well, none is made."""
        rows = design.values if len(root.on) == len(design) else design.values[root.on]
        worthwhile = min(rows.shape) // 14
        if self._precondition is not None and worthwhile > 20:
            move = conjugate_gradients(
                lambda v: v + root(root((rows @ v)[:, None]))[:, 0] @ rows,
                self._precondition,
                misfit,
                worthwhile,
            )
            if move is not None:
                return move
        self._precondition = inverse(root(rows))
        return self._precondition(misfit)

    def _condensed(self, squares: LeastSquares, y: Floats) -> tuple[Block, Floats]:
        """Return √w Z and √w y, or for many more rows than columns a square equivalent."""
        block, weights = squares.block, squares.weights
        tall = len(weights) > 2 * len(block)
        if weights is not self._weights or len(block) != len(self._norms):
            self._weights, self._precondition = weights, None
            if tall:
                gram = block.gram(weights)
                norms = np.sqrt(np.maximum(np.diag(gram), 1e-300))
                values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
                real = values > 1e-15 * values.max(initial=0.0)
                roots, vectors = np.sqrt(values[real]), vectors[:, real]
                self._design = Block(vectors * roots * norms[:, None], np.zeros(len(block)))
                self._whiten = vectors / roots / norms[:, None]
            else:
                self._design = Block(block.dense() * np.sqrt(weights), np.zeros(len(block)))
            self._norms = np.linalg.norm(self._design.values, axis=1)
        target = block.correlate(weights * y) @ self._whiten if tall else np.sqrt(weights) * y
        return self._design, target
