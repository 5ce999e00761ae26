"""Newton's method on the residual, for any convex shrinkage: powers, groups and bounds.

For A = √w Z and a centre c, the minimizer of ‖y - A b‖² / 2 + h(b) + Σ (b_j - c_j)² / (2 sigma_j)
is b(r) = prox(c + sigma A'r) at the root of r - y + A b(r). That has n unknowns however many
coefficients are non-zero, and the Jacobian I + A J A' is never singular. Moving c to each answer
converges very fast when sigma is large (the semismooth Newton augmented Lagrangian method of Li,
Sun and Toh).

For a high power, b(r) has a sharp cusp while h itself is smooth, so steps on b go first. They
do for groups too, where a warm start nearly always has the right ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.data.block import Block
from penreg.parallel import stop_if_abandoned
from penreg.problem import Problem
from penreg.solvers.native.engine import LARGEST_DENSE_SYSTEM, LeastSquares, OutgrownError
from penreg.solvers.native.pointwise import PointwiseEngine, optimality_error
from penreg.solvers.native.proximal import Proximal, RootJacobian
from penreg.terms.shrinkage import Shrinkage

_MOST_STEPS = 400
_MOST_PRIMAL_STEPS = 60
_BOLDEST = 1e6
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
        self._precondition: Callable[[Floats], Floats] | None = None

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        small = not problem.design.sparse or min(problem.design.shape) <= 2 * LARGEST_DENSE_SYSTEM
        shrinkages = problem.penalty.shrinkage, problem.fixed.shrinkage
        return small and Proximal.exists(shrinkages, problem.lower, problem.upper)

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
        grouped = shrinkage.groups is not None
        if unbounded and (steep or grouped):
            descend = self._descend_groups if grouped else self._descend
            start, solved = descend(design, target, shrinkage, start, optimal)
            if solved:
                return start
        centre, residual = start, target - design.predict(start)
        gradient, steps = design.correlate(residual), 0
        mild = _STEEP if start.any() else 2
        curved = sum(w for q, w in shrinkage.curved.items() if q <= mild) > np.zeros(len(start))
        boldness = _BOLDEST if curved.all() else 10.0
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
                raise OutgrownError("Newton's method did not converge")
            centre, residual, gradient = now.coef, now.residual, now.gradient
            boldness = min(30 * boldness, _BOLDEST)

    def _descend(
        self,
        design: Block,
        target: Floats,
        shrinkage: Shrinkage,
        coef: Floats,
        optimal: Callable[[Floats, Floats], bool],
    ) -> tuple[Floats, bool]:
        """Take Newton steps on b; return the last point, and whether it is optimal."""
        free = np.full(len(coef), np.inf)
        residual = target - design.predict(coef)
        value = residual @ residual / 2 + shrinkage.value(coef)
        for _ in range(_MOST_PRIMAL_STEPS):
            stop_if_abandoned()
            gradient = design.correlate(residual)
            if optimal(coef, gradient):
                return coef, True
            sigma = _BOLDEST * np.linalg.norm(target) / (np.linalg.norm(residual) + 1e-300)
            prox = Proximal(shrinkage, min(sigma, 1e18), self._norms, -free, free)
            root, slope = prox.root_jacobian(coef), shrinkage.smooth_gradient(coef)
            # By Woodbury's identity, the step's system in b is the same one in r.
            give, unmet = root.diagonal**2, gradient - slope
            change = self._newton_step(root, design, design.predict(give * unmet), exact=True)
            turn = unmet - design.correlate(change)
            for share in 0.5 ** np.arange(12):
                # Where h is flat the step overshoots, so stop where h's slope meets the new pull.
                straight = share * give * turn
                bent = prox(coef + prox.sigma * (slope + share * turn)) - coef
                trial = coef + np.where(np.abs(bent) < 0.5 * np.abs(straight), bent, straight)
                left = target - design.predict(trial)
                new = left @ left / 2 + shrinkage.value(trial)
                if new <= value * (1 + 1e-13):
                    break
            else:
                break
            coef, residual, value = trial, left, new
        return coef, False

    def _descend_groups(
        self,
        design: Block,
        target: Floats,
        shrinkage: Shrinkage,
        coef: Floats,
        optimal: Callable[[Floats, Floats], bool],
    ) -> tuple[Floats, bool]:
        """Take Newton steps on the non-zero groups, which from a warm start are the fewer."""
        free = np.full(len(coef), np.inf)
        gentle, bold = (
            Proximal(shrinkage, sigma, self._norms, -free, free) for sigma in (1, _BOLDEST)
        )
        residual, close, support = target - design.predict(coef), False, coef != 0
        for _ in range(_MOST_PRIMAL_STEPS):
            stop_if_abandoned()
            gradient = design.correlate(residual)
            if optimal(coef, gradient):
                return coef, True
            value = residual @ residual / 2 + shrinkage.value(coef)
            # Zeros that are pulled too hard get a foothold, so that they have a direction.
            footing = np.where(coef == 0, 1e-3 * gentle(gentle.sigma * gradient), coef)
            idle = shrinkage.group_sums(coef**2) == 0
            pulled = np.sign(gradient) * (np.abs(gradient) > shrinkage.weights(1))
            footing = np.where(idle | (coef != 0), footing, 1e-9 * pulled * np.abs(coef).max())
            if not (close and np.array_equal(footing != 0, support)):
                root, support = bold.root_jacobian(footing), footing != 0
                rows = design.values[root.on]
                solve = _inverse(root(rows))
            unmet = (gradient - shrinkage.gradient(footing))[root.on, None]
            change = solve(root(root(unmet))[:, 0] @ rows)
            step = np.zeros(len(coef))
            step[root.on] = root(root(unmet - (rows @ change)[:, None]))[:, 0]
            for share in 0.5 ** np.arange(8):
                trial = footing + share * step
                crossed = (shrinkage.weights(1) > 0) & (trial * footing < 0)
                trial[crossed | (shrinkage.group_sums(trial * footing) < 0)] = 0.0
                left = target - design.predict(trial)
                if left @ left / 2 + shrinkage.value(trial) <= value * (1 + 1e-13):
                    break
            else:
                break
            # Once no group moves much, the last Hessian is as good as a new one.
            close = not (shrinkage.group_sums(step**2 - 1e-3 * trial**2) > 0).any()
            coef, residual = trial, left
        return coef, False

    def _newton_step(
        self, root: RootJacobian, design: Block, misfit: Floats, *, exact: bool = False
    ) -> Floats:
        """Return (I + A J A')⁻¹ misfit. While an old factor preconditions well, none is made."""
        rows = design.values if len(root.on) == len(design) else design.values[root.on]
        worthwhile = min(rows.shape) // 14
        if self._precondition is not None and worthwhile > 20 and not exact:
            move = _conjugate_gradients(
                lambda v: v + root(root((rows @ v)[:, None]))[:, 0] @ rows,
                self._precondition,
                misfit,
                worthwhile,
            )
            if move is not None:
                return move
        self._precondition = _inverse(root(rows))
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


def _inverse(root: Floats) -> Callable[[Floats], Floats]:
    """Return v -> (I + B'B)⁻¹ v for B = `root`, through the smaller of B'B and B B'."""
    from scipy.linalg import cho_solve

    wide = len(root) >= root.shape[1]
    system = root.T @ root if wide else root @ root.T
    system.flat[:: len(system) + 1] += 1.0 + 1e-13 * np.diag(system)
    factor = np.linalg.cholesky(system).T, False
    if wide:
        return lambda v: cho_solve(factor, v, check_finite=False)
    return lambda v: v - cho_solve(factor, root @ v, check_finite=False) @ root


def _conjugate_gradients(
    apply: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    right: Floats,
    most: int,
) -> Floats | None:
    """Return a rough solution of apply(x) = right, or None if that takes over `most` steps."""
    solution, direction = np.zeros(len(right)), precondition(right)
    first = size = right @ direction
    for _ in range(most if first > 0 else 0):
        image = apply(direction)
        length = size / (direction @ image)
        solution, right = solution + length * direction, right - length * image
        turned = precondition(right)
        old, size = size, right @ turned
        if size <= 1e-6 * first:
            return solution
        direction = turned + size / old * direction
    return None
