"""The group lasso's path and its cross-validation: 200 x 10,000 in groups of five."""

from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.job import Contestant, Data, Race, Target
from benchmarks.lasso import ADELIE, ADELIE_CV, penreg
from benchmarks.workloads import problem

SIZE = 5


def group_norms(values: np.ndarray) -> np.ndarray:
    """The length of each run of ``SIZE`` entries along the last axis."""
    return np.linalg.norm(values.reshape(*values.shape[:-1], -1, SIZE), axis=-1)


@cache
def grouped(n: int = 200, p: int = 10_000) -> Data:
    """Ten groups matter, and the columns of a group have correlation 0.5."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, p // SIZE)).repeat(SIZE, axis=1)
    signal = X[:, : 10 * SIZE] @ rng.standard_normal(10 * SIZE)
    data = problem(X, signal + 0.5 * signal.std() * rng.standard_normal(n))
    top = group_norms(data["X"].T @ data["y"] / n).max() / np.sqrt(SIZE)
    return data | {"lams": top * np.geomspace(1, 1e-2, 100)}


def group_gap(data: Data, answer: Data) -> float:
    """The worst duality gap along the path, as a share of the null model's loss.

    With g = X'r / n, the dual point s r is feasible for s = min(1, λ √size / max ‖g_group‖), and
    leaves the gap (1 - s)² r'r / 2n + λ √size Σ ‖b_group‖ - s g'b. X is standardized already.
    """
    X, y, coefs = data["X"], data["y"] - data["y"].mean(), np.atleast_2d(answer["coefs"])
    radii = np.sqrt(SIZE) * data["lams"]
    if len(coefs) != len(radii):
        return np.inf
    residuals = y - coefs @ X.T
    gradients = residuals @ X / len(y)
    shrink = np.minimum(1, radii / group_norms(gradients).max(axis=1))
    gaps = (
        (1 - shrink) ** 2 * np.mean(residuals**2, axis=1) / 2
        + radii * group_norms(coefs).sum(axis=1)
        - shrink * np.sum(gradients * coefs, axis=1)
    )
    return float(max(gaps.max(), 0) / (np.mean(y**2) / 2))


def adelie(lasso: Contestant) -> Contestant:
    """Its default weight for a group is √size, as ours is."""
    groups = f"options['groups'] = np.arange(0, X.shape[1], {SIZE})"
    ladder = [f"tol=1e-{d}, newton_tol=1e-14, max_iters=10**8" for d in (14, 16, 18, 20, 24)]
    return replace(lasso, setup=f"{lasso.setup}\n{groups}", ladder=ladder)


SKGLM = Contestant(
    "skglm",
    "skglm",
    "path(X, y, lams)",
    "dict(coefs=result, lams=lams)",
    f"""
from skglm import GroupLasso
def path(X, y, lams, **settings):
    weights = np.full(X.shape[1] // {SIZE}, np.sqrt({SIZE}))
    model = GroupLasso({SIZE}, weights=weights, warm_start=True, **settings)
    return np.array([model.set_params(alpha=lam).fit(X, y).coef_.copy() for lam in lams])
def cross_validate(X, y, lams, **settings):
    for fold in range(10):
        train = folds != fold
        coefs = path(np.asfortranarray(X[train]), y[train], lams, **settings)
        np.var(y[~train] - coefs @ X[~train].T, axis=1)
    return path(X, y, lams, **settings)
path(X[:, :{3 * SIZE}], y, lams[-2:])  # compiles
""",
    [f"tol=1e-{digits}, max_iter=1000" for digits in (6, 7, 8, 10)],
)
SKGLM_CV = replace(SKGLM, call="cross_validate(X, y, lams)", builds_on="skglm")

MODEL = f"pr.Model(pr.Squared(), pr.GroupL1(np.arange(X.shape[1]) // {SIZE}))"
PEERS = {"path": [adelie(ADELIE), SKGLM], "cv": [adelie(ADELIE_CV), SKGLM_CV]}

JOBS = [
    Race(f"groups/{task}", grouped, penreg(task, MODEL), peers, group_gap, [Target(2, "accuracy")])
    for task, peers in PEERS.items()
]
