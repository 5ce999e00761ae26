"""What `relax`, `select` and leave-one-out cost, against the plain path that each starts from."""

from functools import cache, partial

import numpy as np
from scipy.special import expit

from benchmarks.job import Contestant, Data, Race, Target
from benchmarks.workloads import planted

SHAPES = {"wide": (200, 2_000), "tall": (20_000, 100)}
MEANS = {"Squared": np.asarray, "Logistic": expit}
#: Each call, the path that it gives, the share of lambda left in its fits, and its limit in paths.
TASKS = {
    "relax": ("path(X, y, relax=True)", "result", 0, {"Squared": 2, "Logistic": 3}),
    "select": ("select(X, y)", "result.path", 1, {"Squared": 2, "Logistic": 2}),
    "loo": ("select(X, y, criterion='loo')", "result.path", 1, {"Squared": 3, "Logistic": 3}),
}


@cache
def workload(shape: str, loss: str) -> Data:
    data = planted(*SHAPES[shape])
    return data | {"y": 1.0 * (data["y"] > 0)} if loss == "Logistic" else data


def residual(loss: str, data: Data, answer: Data) -> float:
    """The worst squared slope of the objective in a non-zero coefficient, over y's variance."""
    X, y, coefs = data["X"], data["y"], answer["coefs"]
    means = MEANS[loss](coefs @ X.T + np.c_[answer["intercepts"]])
    slopes = (means - y) @ X / len(y) + np.c_[answer["lams"]] * np.sign(coefs)
    return float((slopes**2 * (coefs != 0)).max() / y.var())


def contestant(name: str, loss: str, call: str, path: str, share: float) -> Contestant:
    answer = f"dict(coefs={path}.coefs, intercepts={path}.intercepts, lams={share} * {path}.lams)"
    model = f"pr.Model(pr.{loss}(), pr.L1())"
    return Contestant(name, "penreg", f"{model}.{call}", answer, "import penreg as pr")


JOBS = [
    Race(
        f"choosing/{task}-{shape}-{loss.lower()}",
        partial(workload, shape, loss),
        contestant("penreg", loss, call, path, share),
        peers=[],
        gap=partial(residual, loss),
        targets=[Target(1 / limits[loss], "baseline")],
        baseline=contestant("the plain path", loss, "path(X, y)", "result", 1),
    )
    for task, (call, path, share, limits) in TASKS.items()
    for shape in SHAPES
    for loss in MEANS
]
