"""Other shapes, seeds and correlations: a check that speed carries over. Never tune on these."""

from collections.abc import Callable
from functools import partial

from benchmarks.job import Data, Race
from benchmarks.lasso import lasso_race
from benchmarks.workloads import simulated

SHAPES = {
    "60x2000-ar0.99": ("wide", partial(simulated, 60, 2_000, 10, 0.3, ar=0.99, seed=11)),
    "300x5000-common0.9": ("wide", partial(simulated, 300, 5_000, 20, 1.0, common=0.9, seed=12)),
    "400x300-ar0.5": ("wide", partial(simulated, 400, 300, 100, 0.5, ar=0.5, seed=13)),
    "5000x100-common0.3": ("small", partial(simulated, 5_000, 100, 15, 2.0, common=0.3, seed=14)),
}


def path_and_cv(name: str, kind: str, data: Callable[[], Data]) -> list[Race]:
    return [lasso_race(f"untuned/{task}-{name}", task, kind, data) for task in ("path", "cv")]


JOBS = [race for name, (kind, data) in SHAPES.items() for race in path_and_cv(name, kind, data)]
