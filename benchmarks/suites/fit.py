"""One lasso fit from a cold start, at the middle of the grid."""

from benchmarks.job import Target
from benchmarks.lasso import KINDS, at_one_lambda, lasso_race
from benchmarks.workloads import WORKLOADS

JOBS = [
    lasso_race(f"fit/{name}", "fit", KINDS[name], at_one_lambda(data), Target(2, "accuracy"))
    for name, data in WORKLOADS.items()
]
