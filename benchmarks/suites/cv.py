"""Ten-fold cross-validation of the lasso path."""

from dataclasses import replace

from benchmarks.job import Target
from benchmarks.lasso import KINDS, lasso_race
from benchmarks.workloads import WORKLOADS

DENSE = ["hitters", "course", "wide", "square", "tall"]
SPARSE_TARGETS = [Target(1), Target(2, "peer gap"), Target(2, "accuracy")]

JOBS = [
    replace(
        lasso_race(f"cv/{name}", "cv", KINDS[name], WORKLOADS[name], Target(2.5)),
        family=("CV on the five dense workloads", 8),
    )
    for name in DENSE
] + [lasso_race("cv/sparse", "cv", "sparse", WORKLOADS["sparse"], *SPARSE_TARGETS)]
