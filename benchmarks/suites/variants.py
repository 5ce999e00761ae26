"""Paths of the lasso's relatives, against glmnet."""

from functools import partial

import numpy as np

from benchmarks.gaps import least_squares_gap
from benchmarks.job import Data, Race, Target
from benchmarks.lasso import glmnet, penreg
from benchmarks.workloads import WORKLOADS, lasso_grid

#: The model's arguments after the loss, the path's arguments, and glmnet's.
VARIANTS = {
    "weighted-l1": ("pr.WeightedL1(factors)", "", "penalty.factor = factors"),
    "elastic-net": ("pr.ElasticNet(l1_ratio)", "", "alpha = l1_ratio"),
    "ridge": ("0.5 * pr.L2()", "", "alpha = 0"),
    "weights": ("pr.L1()", "weights=weights", "weights = weights"),
    "sign": ("pr.L1(), constraints=[pr.Bounds(0, np.inf)]", "", "lower.limits = 0"),
    "box": (
        "pr.L1(), constraints=[pr.Bounds(lower, upper)]",
        "",
        "lower.limits = lower, upper.limits = upper",
    ),
}


def variant_data(variant: str, workload: str) -> Data:
    data = WORKLOADS[workload]()
    n, p = data["X"].shape
    rng = np.random.default_rng(1)
    factors = rng.uniform(0.5, 2, p)
    extras = {
        "weighted-l1": {"factors": factors / factors.mean()},  # glmnet rescales them to mean 1.
        "elastic-net": {"l1_ratio": 0.5},
        "ridge": {"l1_ratio": 0.0},
        "weights": {"weights": rng.uniform(0.5, 2, n)},
        "sign": {"lower": 0.0},
        "box": {"lower": -0.05, "upper": 0.05},
    }
    # glmnet scales y to variance 1, which would change the weight of its ridge term.
    data = data | extras[variant] | {"y": data["y"] / data["y"].std()}
    return data | {"lams": lasso_grid(data) / max(data.get("l1_ratio", 1), 1e-3)}


JOBS = [
    Race(
        f"variants/{variant}-{workload}",
        partial(variant_data, variant, workload),
        penreg("path", f"pr.Model(pr.Squared(), {terms}, solver='native')", ours),
        [glmnet(theirs)],
        least_squares_gap,
        [Target(2)],
    )
    for workload in ("course", "square")
    for variant, (terms, ours, theirs) in VARIANTS.items()
]
