"""Paths of the bridge penalty: Lq(0.5) against skglm, and Lq(1.5) against the CVXPY route."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.job import Contestant, Data, Race, Target
from benchmarks.lasso import penreg
from benchmarks.suites.lad import robust
from benchmarks.workloads import WORKLOADS, problem

SKGLM = Contestant(
    "skglm",
    "skglm",
    "half_path(X, y, lams)",
    "dict(coefs=result)",
    """
from skglm.datafits import Quadratic
from skglm.penalties import L0_5
from skglm.solvers import AndersonCD

def half_path(X, y, lams, **settings):
    solver = AndersonCD(ws_strategy="fixpoint", fit_intercept=False, **settings)
    return solver.path(X, y - y.mean(), Quadratic(), L0_5(lams[0]), alphas=lams)[1].T

half_path(X[:, :15], y, lams[::20])  # compiles
""",
)


def workload(name: str) -> Data:
    if name != "robust":
        return WORKLOADS[name]()
    data = robust(100, 3_000, np.ones(1))()
    return problem(data["X"], data["y"])


def half_data(name: str) -> Data:
    """A coefficient leaves zero when its gradient passes 1.5 λ^(2/3), which gives the top."""
    data = workload(name)
    return data | {"lams": (data["lams"][0] / 1.5) ** 1.5 * data["lams"] / data["lams"][0]}


def smooth_data(name: str) -> Data:
    return workload(name) | {"lams": np.geomspace(100, 0.01, 100)}


def fitted(data: Data, answer: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The coefficients, the loss's negative gradients, the losses, and the null model's loss."""
    X, y, coefs = data["X"], data["y"] - data["y"].mean(), np.asarray(answer["coefs"])
    residuals = y - coefs @ X.T
    return coefs, residuals @ X / len(y), np.mean(residuals**2, axis=1) / 2, np.mean(y**2) / 2


def mean_half_objective(data: Data, coefs: np.ndarray) -> float:
    coefs, _, losses, null = fitted(data, {"coefs": coefs})
    return float(np.mean(losses + data["lams"] * np.sqrt(np.abs(coefs)).sum(axis=1)) / null)


def half_threshold(z: np.ndarray, lam: np.ndarray | float) -> np.ndarray:
    """The minimizer of (b - z)² / 2 + λ √|b| (Xu, Chang, Xu and Zhang 2012)."""
    barrier = 1.5 * lam ** (2 / 3)
    angle = np.arccos(lam / 4 * (np.maximum(np.abs(z), barrier) / 3) ** -1.5)
    return (np.abs(z) > barrier) * 2 / 3 * z * (1 + np.cos(2 / 3 * (np.pi - angle)))


def coordinate_gap(data: Data, answer: Data) -> float:
    """The most that one coefficient alone could lower an objective, as a share of the null loss."""
    coefs, gradients, _, null = fitted(data, answer)
    z, lams = coefs + gradients, data["lams"][:, None]

    def cost(b: np.ndarray) -> np.ndarray:
        return (b - z) ** 2 / 2 + lams * np.sqrt(np.abs(b))

    return float(np.max(cost(coefs) - cost(half_threshold(z, lams))) / null)


def smooth_gap(data: Data, answer: Data) -> float:
    """The worst duality gap, Σ [h(b) + h*(g) - g b] for h = λ |b|^1.5, over the null loss."""
    coefs, gradients, _, null = fitted(data, answer)
    lams = data["lams"][:, None]
    conjugates = 4 / 27 * np.abs(gradients) ** 3 / lams**2
    gaps = lams * np.abs(coefs) ** 1.5 + conjugates - gradients * coefs
    return float(gaps.sum(axis=1).max() / null)


JOBS = [
    *(
        Race(
            f"bridge/half-{name}",
            partial(half_data, name),
            penreg("path", "pr.Model(pr.Squared(), pr.Lq(0.5))"),
            [SKGLM],
            coordinate_gap,
            [Target(2)],
        )
        for name in ("robust", "course", "hitters")
    ),
    Race(
        "bridge/smooth-robust",
        partial(smooth_data, "robust"),
        penreg("path", "pr.Model(pr.Squared(), pr.Lq(1.5))"),
        [],
        smooth_gap,
        [Target(50, "baseline")],
        baseline=replace(
            penreg("path", "pr.Model(pr.Squared(), pr.Lq(1.5), solver='cvxpy')"),
            name="penreg through CVXPY",
        ),
    ),
]
