"""Newton's method on the coefficients, which `DualNewton` tries first where it is the quicker.

For a high power, h itself is smooth while b(r) has a sharp cusp. By Woodbury's identity each step
solves the same system as a dual one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.data.block import Block
from penreg.runtime.parallel import stop_if_abandoned
from penreg.solvers.native.newton_system import inverse
from penreg.solvers.native.proximal import BOLDEST, Proximal
from penreg.terms.shrinkage import Shrinkage

_MOST_STEPS = 60


class Task(NamedTuple):
    """Minimize ‖target - design b‖² / 2 + h(b), until ``optimal(b, gradient)``."""

    design: Block
    target: Floats
    shrinkage: Shrinkage
    norms: Floats
    optimal: Callable[[Floats, Floats], bool]


def descend_powers(task: Task, coef: Floats) -> tuple[Floats, bool]:
    """Take Newton steps on b; return the last point, and whether it is optimal."""
    design, target, shrinkage, norms, optimal = task
    free = np.full(len(coef), np.inf)
    residual = target - design.predict(coef)
    value = residual @ residual / 2 + shrinkage.value(coef)
    for _ in range(_MOST_STEPS):
        stop_if_abandoned()
        gradient = design.correlate(residual)
        if optimal(coef, gradient):
            return coef, True
        sigma = BOLDEST * np.linalg.norm(target) / (np.linalg.norm(residual) + 1e-300)
        prox = Proximal(shrinkage, min(sigma, 1e18), norms, -free, free)
        root, slope = prox.root_jacobian(coef), shrinkage.smooth_gradient(coef)
        # By Woodbury's identity, the step's system in b is the same one in r.
        give, unmet = root.diagonal**2, gradient - slope
        change = inverse(root(design.values[root.on]))(design.predict(give * unmet))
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
