"""The lasso path: 100 lambdas."""

from dataclasses import replace

from benchmarks.job import Contestant, Target
from benchmarks.lasso import KINDS, lasso_race
from benchmarks.workloads import WORKLOADS

TARGETS = {
    "hitters": [Target(1)],
    "course": [Target(4, gap=1e-10)],
    "wide": [Target(4, gap=1e-10)],
    "square": [Target(2)],
    "tall": [Target(1 / 1.5, "baseline")],
    "sparse": [Target(2, "peer gap"), Target(2, "accuracy")],
}
BASELINES = {"tall": Contestant("X.T @ X", "penreg", "np.matmul(X.T, X)")}

JOBS = [
    replace(
        lasso_race(f"path/{name}", "path", KINDS[name], WORKLOADS[name], *targets),
        baseline=BASELINES.get(name),
    )
    for name, targets in TARGETS.items()
]
