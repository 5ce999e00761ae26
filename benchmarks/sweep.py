"""Look for cliffs: time a sample of models, calls and containers at five sizes.

    python -m benchmarks.sweep [WORD ...] [--cap SECONDS] [--seed N]

Every pair of choices occurs in some case; words keep the cases that have them all. A cell gives CPU
milliseconds and, after a slash, the rise in peak memory in MB. The cap is on the clock, and
also applies to the fit that a call needs first. It needs Linux.
"""

import argparse
import multiprocessing
import re
import signal
import time
from collections.abc import Callable
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

import penreg as pr
from penreg import estimators

LOSSES = {
    "squared": pr.Squared(),
    "huber": pr.Huber(),
    "quantile": pr.Quantile(0.3),
    "logistic": pr.Logistic(),
    "poisson": pr.Poisson(),
    "cox": pr.Cox(),
}
#: A model's other terms, given the number of features.
PENALTIES: dict[str, Callable[[int], dict[str, Any]]] = {
    "lasso": lambda p: {"penalty": pr.L1()},
    "ridge": lambda p: {"penalty": pr.L2()},
    "net": lambda p: {"penalty": pr.ElasticNet(0.5)},
    "q=0.5": lambda p: {"penalty": pr.Lq(0.5)},
    "q=1.5": lambda p: {"penalty": pr.Lq(1.5)},
    "adaptive": lambda p: {"penalty": pr.AdaptiveL1()},
    "untuned": lambda p: {"penalty": pr.TuningFreeL1(1.0)},
    "groups": lambda p: {"penalty": pr.GroupL1(np.arange(p) // 5)},
    "bounded": lambda p: {"penalty": pr.L1(), "constraints": [pr.Bounds(-0.2, 0.5)]},
    "fused": lambda p: {"penalty": pr.Fused() + pr.L1()},
}
FORMS = "penalized", "constrained"
CALLS = "fit", "path", "cv", "predict", "estimator"
CONTAINERS = "array", "sparse", "pandas", "polars"
#: The small size, then two tall ones and two wide ones.
SIZES = (100, 10), (5_000, 50), (50_000, 50), (100, 1_000), (100, 10_000)


class Case(NamedTuple):
    loss: str
    penalty: str
    form: str
    call: str
    container: str


def covering(seed: int) -> list[Case]:
    """Greedily pick cases until every pair of choices has occurred."""
    every = [Case(*case) for case in product(LOSSES, PENALTIES, FORMS, CALLS, CONTAINERS)]
    order = np.random.default_rng(seed).permutation(len(every))
    unseen = {every[i]: set(combinations(every[i], 2)) for i in order}
    cases = []
    while pairs := set(unseen[best := max(unseen, key=lambda case: len(unseen[case]))]):
        cases.append(best)
        unseen = {case: left - pairs for case, left in unseen.items()}
    return sorted(cases)


def simulate(case: Case, n: int, p: int) -> tuple[Any, np.ndarray]:
    """Five columns matter. In a frame, the last two are categorical."""
    rng = np.random.default_rng(0)
    X: Any = rng.standard_normal((n, p))
    if case.container == "sparse":
        X *= rng.random((n, p)) < 0.2
    eta = X[:, :5] @ [1, -1, 0.5, -0.5, 0.25] / X[:, :5].std()
    y = {
        "logistic": rng.logistic(eta) > 0,
        "poisson": rng.poisson(np.exp(eta / 2)),
        "cox": np.column_stack([rng.exponential(np.exp(-eta / 2)), rng.random(n) < 0.7]),
    }.get(case.loss, eta + rng.standard_t(3, n))
    names, text = [f"x{j}" for j in range(p - 2)], rng.choice(["red", "green", "blue"], (2, n))
    if case.container == "sparse":
        X = sparse.csr_array(X)
    elif case.container == "pandas":
        X = pd.DataFrame(X[:, :-2], columns=names)
        X = X.assign(text=text[0], category=pd.Categorical(text[1]))
    elif case.container == "polars":
        category = pl.Series(text[1], dtype=pl.Categorical)
        X = pl.DataFrame(X[:, :-2], names).with_columns(text=text[0], category=category)
    return X, y


def prepare(case: Case, n: int, p: int) -> Callable[[], Any]:
    """Return the call to time. A single fit is a fifth of the way down the automatic grid."""
    X, y = simulate(case, n, p)
    loss, features = LOSSES[case.loss], len(pr.Model(pr.Squared(), pr.L1()).feature_names(X))
    terms = PENALTIES[case.penalty](features)
    model = pr.Model(loss, **terms)
    grid = {"form": case.form, "points": 5 if case.penalty == "fused" else 100}
    if case.call == "path":
        return partial(model.path, X, y, **grid)
    if case.call == "cv":
        return partial(model.cv, X, y, folds=3, n_jobs=1, **grid)
    fit = model.path(X, y, points=2, min_ratio=0.2)[1]
    at = {"lam": fit.lam} if case.form == "penalized" else {"budget": fit.budget}
    if case.call == "fit":
        return partial(model.fit, X, y, **at)
    if case.call == "predict":
        return partial(fit.predict, X[:1])
    kind = estimators.PenalizedClassifier if y.dtype == bool else estimators.PenalizedRegressor
    return lambda: kind(loss, **terms, **at).fit(X, y).predict(X)


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(case: Case, sizes: list[tuple[int, int]], cap: float, cells: Any) -> None:
    """Put one cell for each size. The alarm ends this process at the cap."""
    for place, size in enumerate([(30, 10), *sizes]):  # The first loads or compiles the kernels.
        try:
            signal.setitimer(signal.ITIMER_REAL, cap if place else 120)
            call = prepare(case, *size)
            signal.setitimer(signal.ITIMER_REAL, cap if place else 120)
            Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
            memory, start = peak_megabytes(), time.process_time()
            call()
            cell = f"{1e3 * (time.process_time() - start):.1f}/{peak_megabytes() - memory:.0f}"
        except pr.PenregError as error:
            cell = type(error).__name__
        if place:
            cells.put(cell)


def row(case: Case, cap: float) -> list[str]:
    """Return the case's cells. After one that reaches the cap, ten times its size is not tried."""
    context, found = multiprocessing.get_context("fork"), []
    while len(found) < len(SIZES):
        cells = context.SimpleQueue()
        child = context.Process(target=measure, args=(case, SIZES[len(found) :], cap, cells))
        child.start()
        child.join()
        while not cells.empty():
            found.append(cells.get())
        if child.exitcode:
            found.append(f">{1e3 * cap:.0f}" if child.exitcode == -signal.SIGALRM else "crashed")
            found += ["-"] * (len(found) in (2, 4))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--cap", type=float, default=3.0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    pr.Model(pr.Squared(), pr.L1()).fit(np.eye(3), np.arange(3), lam=0.1)  # Loads Numba for all.
    print(" " * 48, *(f"{n} x {p}".rjust(14) for n, p in SIZES))
    for case in covering(options.seed):
        if set(options.words) <= set(case):
            cells = (cell.rjust(14) for cell in row(case, options.cap))
            print(" ".join(case).ljust(48), *cells, flush=True)


if __name__ == "__main__":
    main()
