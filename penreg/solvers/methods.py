"""The methods for convex problems, in order of preference."""

from __future__ import annotations

from collections.abc import Iterator

from penreg.errors import UnsupportedError
from penreg.problem import Problem
from penreg.solvers.conic.method import Conic
from penreg.solvers.method import Method
from penreg.solvers.proximal.lagrangian import AugmentedLagrangian
from penreg.solvers.proximal.orthogonal import Orthogonal
from penreg.solvers.proximal.splitting import Splitting
from penreg.solvers.quadratic.clusters import Clusters
from penreg.solvers.simplex.method import Simplex
from penreg.solvers.smooth.method import Smooth

NATIVE: tuple[type[Method], ...] = (
    Smooth,
    Simplex,
    Orthogonal,
    Clusters,
    Splitting,
    AugmentedLagrangian,
)


def candidates(problem: Problem) -> Iterator[Method]:
    """Yield the methods that the model's `solver` allows and that take the problem, best first."""
    name, refusals = problem.spec.solver, []
    # Any other name is that of CVXPY, or of one of its back ends.
    families: dict[str, tuple[type[Method], ...]] = {"auto": (*NATIVE, Conic), "native": NATIVE}
    for family in families.get(name, (Conic,)):
        refusals.append(family.refusal(problem))
        if refusals[-1] is None:
            yield from family.variants(problem)
    if all(refusals):  # The last is the most general, so its reason is the telling one.
        raise UnsupportedError(
            f'solver="{name}" can\'t take this model: {refusals[-1]}. Use solver="auto".'
        )


def passed_over(problem: Problem) -> dict[str, str]:
    """Return why each native method is not the first to be tried."""
    asked = f'the model asks for solver="{problem.spec.solver}"'
    return {family.title: family.refusal(problem) or asked for family in NATIVE}
