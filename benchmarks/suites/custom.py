"""Users' own terms, against the same problems written by hand in CVXPY."""

from collections.abc import Callable
from functools import cache

import numpy as np

from benchmarks.job import Contestant, Data, Race, Target
from benchmarks.workloads import WORKLOADS, problem

TAU = 0.8
TERMS = f"""
import cvxpy as cp
import penreg as pr

def expectile(y, eta):
    return {TAU} * cp.square(cp.pos(y - eta)) + {1 - TAU:g} * cp.square(cp.neg(y - eta))

def squared(y, eta):
    return cp.square(y - eta) / 2

def by_hand(loss, penalty, solver):
    b, level, eta = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
    lam = cp.Parameter(nonneg=True)
    objective = cp.sum(loss(y, eta)) / len(y) + lam * penalty(b)
    problem, coefs = cp.Problem(cp.Minimize(objective), [eta == level + X @ b]), []
    for lam.value in np.atleast_1d(lams):
        problem.solve(solver)
        coefs.append(np.r_[level.value, b.value])
    return np.array(coefs)
"""


def simulated(n: int, p: int) -> Callable[[], Data]:
    """Independent columns, ten of which matter, and t(4) noise."""

    @cache
    def make() -> Data:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n, p))
        return problem(X, X[:, :10] @ np.linspace(1, 2, 10) + rng.standard_t(4, n))

    return make


def down_to(source: Callable[[], Data], ratio: float, points: int) -> Callable[[], Data]:
    """The data with y standardized, and lambdas that end at a share of the lasso's top."""

    @cache
    def make() -> Data:
        X, y = source()["X"], source()["y"]
        lams = source()["lams"][0] / y.std() * np.geomspace(ratio, 1, points)[::-1]
        return {"X": X, "y": (y - y.mean()) / y.std(), "lams": lams}

    return make


def duality_gap(data: Data, answer: Data, tau: float, norm: float, dual_norm: float) -> float:
    """The largest gap over the null loss, for the expectile loss plus a norm."""
    X, y, gaps = data["X"], data["y"], []

    def weight(r: np.ndarray) -> np.ndarray:
        return np.where(r > 0, tau, 1 - tau)

    for lam, coef in zip(np.atleast_1d(data["lams"]), np.atleast_2d(answer["coefs"]), strict=True):
        r = y - coef[0] - X @ coef[1:]
        score = 2 * weight(r) * r
        score -= score.mean()
        score /= max(1, np.linalg.norm(score @ X / len(y), dual_norm) / lam)
        primal = np.mean(weight(r) * r**2) + lam * np.linalg.norm(coef[1:], norm)
        gaps.append(primal - np.mean(score * y - score**2 / (4 * weight(score))))
    return float(max(gaps) / np.mean(weight(y) * y**2))


def race(name: str, data: Callable[[], Data], speedup: float, *, own: str = "loss") -> Race:
    """A custom expectile loss with L1, or least squares with a custom largest-entry penalty."""
    ours, terms, tau, norms = {
        "loss": ("pr.CustomLoss(expectile), pr.L1()", "expectile, cp.norm1", TAU, (1, np.inf)),
        "penalty": (
            "pr.Squared(), pr.CustomPenalty(cp.norm_inf)",
            "squared, cp.norm_inf",
            0.5,
            (np.inf, 1),
        ),
    }[own]
    call = f"pr.Model({ours}).path(X, y, lams=np.atleast_1d(lams))"
    answer = "dict(coefs=np.c_[result.intercepts, result.coefs])"
    peers = [
        Contestant(
            f"CVXPY, {solver}",
            "penreg",
            f"by_hand({terms}, {solver!r})",
            "dict(coefs=result)",
            TERMS,
        )
        for solver in ("ECOS", "CLARABEL", "OSQP")
    ]
    return Race(
        f"custom/{name}",
        data,
        Contestant("penreg", "penreg", call, answer, TERMS),
        peers,
        lambda data, answer: duality_gap(data, answer, tau, *norms),
        # A dual point rebuilt from the residuals is looser than the solver's own.
        [Target(speedup, gap=1e-5)],
    )


WIDE, WIDER, TALL = simulated(100, 10_000), simulated(500, 20_000), simulated(100_000, 100)
JOBS = [
    race("wide-fit", down_to(WIDE, 0.3, 1), 30),
    race("wide-path", down_to(WIDE, 0.3, 20), 30),
    race("wide-dense", down_to(WIDE, 0.01, 1), 1),
    race("wider-fit", down_to(WIDER, 0.08, 1), 30),
    race("wider-path", down_to(WIDER, 0.08, 20), 30),
    race("tall", down_to(TALL, 0.5, 1), 20, own="penalty"),
    race("hitters-fit", down_to(WORKLOADS["hitters"], 0.01, 1), 0.5),
    race("hitters-path", down_to(WORKLOADS["hitters"], 0.01, 20), 1),
]
