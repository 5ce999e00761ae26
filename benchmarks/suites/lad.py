"""The LAD-lasso: a path on wide data, and cold fits on wide, square and tall data."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from benchmarks.job import Contestant, Data, Race, Target
from benchmarks.workloads import problem


def robust(n: int, p: int, ratios: np.ndarray) -> Callable[[], Data]:
    """AR(0.5) columns, y = 3 x1 + 2 x2 + 1.5 x4 + t(5), and lambdas as shares of the top."""

    @cache
    def make() -> Data:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((p, n)).T
        for j in range(1, p):
            X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
        y = X[:, :4] @ [3, 2, 0, 1.5] + rng.standard_t(5, n)
        X = problem(X, y)["X"]
        lams = np.abs(np.sign(y - np.median(y)) @ X).max() / n * ratios
        return {"X": X, "y": y, "lams": lams, "lam": float(lams[0])}

    return make


_optima: dict[tuple[int, float], float] = {}


def highs_optimum(X: np.ndarray, y: np.ndarray, lam: float) -> float:
    """The optimum of the dual: maximize y'u / n over |u| <= 1, Σ u = 0 and |X'u| <= n lam."""
    (n, p), key = X.shape, (id(X), lam)
    if key not in _optima:
        equations = sparse.block_array([[X.T, -sparse.eye_array(p)], [np.ones((1, n)), None]])
        bounds = [(-1, 1)] * n + [(-n * lam, n * lam)] * p
        dual = linprog(np.r_[-y, np.zeros(p)], A_eq=equations, b_eq=np.zeros(p + 1), bounds=bounds)
        _optima[key] = -dual.fun / n
    return _optima[key]


def excess_over_highs(data: Data, answer: Data) -> float:
    """The largest relative distance from HiGHS's objective, at every eleventh lambda."""
    X, y, lams = data["X"], data["y"], np.atleast_1d(data["lams"])[::11]
    coefs = np.atleast_2d(answer["coefs"])[::11]
    residuals = y - coefs[:, :1] - coefs[:, 1:] @ X.T
    objectives = np.abs(residuals).mean(axis=1) + lams * np.abs(coefs[:, 1:]).sum(axis=1)
    return float(np.abs(objectives / [highs_optimum(X, y, lam) for lam in lams] - 1).max())


def ours(call: str, answer: str) -> Contestant:
    model = "pr.Model(pr.Absolute(), pr.L1())"
    return Contestant(
        "penreg", "penreg", f"{model}.{call}", f"dict(coefs={answer})", "import penreg as pr"
    )


# Both peers' loss is half of ours, and quantreg's is a sum; its lasso halves the penalty too.
SKLEARN = Contestant(
    "QuantileRegressor",
    "sklearn",
    "list(QuantileRegressor(alpha=lam / 2).fit(X, y) for lam in np.atleast_1d(lams))",
    "dict(coefs=np.array([np.r_[fit.intercept_, fit.coef_] for fit in result]))",
    "from sklearn.linear_model import QuantileRegressor",
)


def quantreg(name: str, call: str) -> Contestant:
    return Contestant(name, "r", call, "list(coefs = result$coefficients)", "library(quantreg)")


RQ_LASSO = quantreg(
    "rq.fit.lasso", "rq.fit.lasso(cbind(1, X), y, lambda = c(0, rep(nrow(X) * lam, ncol(X))))"
)
RQ_PLAIN = [
    quantreg(f"rq.fit.{method}", f"rq.fit.{method}(cbind(1, X), y)") for method in ("fnb", "pfn")
]


def cold_fit(name: str, n: int, p: int, ratio: float, peers: list[Contestant]) -> Race:
    fit = ours("fit(X, y, lam=lam)", "np.r_[result.intercept, result.coef]")
    data = robust(n, p, np.array([ratio]))
    return Race(f"lad/{name}", data, fit, peers, excess_over_highs, [Target(2, gap=1e-9)])


JOBS = [
    Race(
        "lad/path",
        robust(100, 3_000, np.geomspace(1, 0.05, 100)),
        ours("path(X, y, lams=lams)", "np.c_[result.intercepts, result.coefs]"),
        [SKLEARN],
        excess_over_highs,
        [Target(500, gap=1e-9)],
    ),
    cold_fit("wide", 100, 3_000, 0.25, [SKLEARN, RQ_LASSO]),
    cold_fit("square", 1_000, 1_000, 0.05, [RQ_LASSO, SKLEARN]),
    cold_fit("tall", 20_000, 50, 0.01, [RQ_LASSO, SKLEARN]),
    cold_fit("unpenalized", 20_000, 50, 0.0, RQ_PLAIN),
]
