"""Look for cliffs: time a sample of models, calls and containers at five sizes.

    python -m benchmarks.sweep [WORD ...] [--cap SECONDS] [--seed N] [--shrink TIMES] [--points N]

Every pair of choices that penreg offers occurs in some case; words keep the cases that have them
all. A cell gives CPU milliseconds and, after a slash, the rise in peak memory in MB. The cap is on
CPU time, and also applies to the fit that a call needs first. Under `max_loss`, a fold of `cv` may
rightly find the least limit infeasible. It needs Linux.
"""

import argparse
import multiprocessing
import resource
import signal
import sys
from collections.abc import Callable
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from threadpoolctl import threadpool_limits

import penreg as pr
from benchmarks.process import peak_bytes
from penreg import estimators

LOSSES = {
    "squared": pr.Squared(),
    "huber": pr.Huber(),
    "quantile": pr.Quantile(0.3),
    "logistic": pr.Logistic(),
    "poisson": pr.Poisson(),
    "cox": pr.Cox(),
    "root": pr.SquareRoot(),
    "hinge": pr.Hinge(),
    "gamma": pr.Gamma(),
    "tweedie": pr.Tweedie(1.5),
    "negbin": pr.NegativeBinomial(),
    "multinomial": pr.Multinomial(),
    "responses": pr.Squared(),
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
    "slope": lambda p: {"penalty": pr.SLOPE()},
    "scad": lambda p: {"penalty": pr.SCAD()},
    "mcp": lambda p: {"penalty": pr.MCP()},
    "multitask": lambda p: {"penalty": pr.MultiTaskL1()},
    "nuclear": lambda p: {"penalty": pr.Nuclear()},
    "zerosum": lambda p: {"penalty": pr.L1(), "constraints": [pr.Linear(np.ones((1, p)), 0, 0)]},
}
#: Each form's argument, and the attribute of a fit that gives it.
FORMS = {
    "penalized": ("lam", "lam"),
    "constrained": ("budget", "budget"),
    "max_loss": ("max_loss", "loss"),
}
CALLS = "fit", "path", "cv", "select", "predict", "estimator"
CONTAINERS = "array", "sparse", "pandas", "polars"
#: The small size, then two tall ones and two wide ones.
SIZES = (100, 10), (5_000, 50), (50_000, 50), (100, 1_000), (100, 10_000)
#: Losses with a matrix of coefficients, and how many columns it has.
SEVERAL, COLUMNS = {"multinomial", "responses"}, 3
#: A choice, and those that penreg does not offer with it.
NOT_OFFERED = {
    "scad": {"constrained", "max_loss"},
    "mcp": {"constrained", "max_loss"},
    "q=0.5": {"max_loss", "select"},
    "zerosum": {"select"},
    "multitask": set(LOSSES) - SEVERAL,
    "nuclear": set(LOSSES) - SEVERAL,
    "select": {"root", "hinge"},
}


class Case(NamedTuple):
    loss: str
    penalty: str
    form: str
    call: str
    container: str


def covering(seed: int) -> list[Case]:
    """Greedily pick cases until every pair of choices has occurred."""
    every = [Case(*case) for case in product(LOSSES, PENALTIES, FORMS, CALLS, CONTAINERS)]
    every = [
        case for case in every if all(NOT_OFFERED.get(c, set()).isdisjoint(case) for c in case)
    ]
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
    mean = np.exp(eta / 2)
    etas = np.outer(eta, np.linspace(-1, 1, COLUMNS))
    y = {
        "logistic": rng.logistic(eta) > 0,
        "hinge": rng.logistic(eta) > 0,
        "poisson": rng.poisson(mean),
        "negbin": rng.poisson(rng.gamma(2, mean / 2)),
        "gamma": rng.gamma(2, mean / 2),
        "tweedie": rng.gamma(rng.poisson(mean)),
        "cox": np.column_stack([rng.exponential(1 / mean), rng.random(n) < 0.7]),
        "multinomial": rng.gumbel(etas).argmax(axis=1),
        "responses": rng.normal(etas),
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


def prepare(case: Case, n: int, p: int, points: int) -> Callable[[], Any]:
    """Return the call to time. A single fit is a fifth of the way down the automatic grid."""
    X, y = simulate(case, n, p)
    loss, features = LOSSES[case.loss], len(pr.Model(pr.Squared(), pr.L1()).feature_names(X))
    terms = PENALTIES[case.penalty](features)
    model, calls = (
        pr.Model(loss, **terms),
        {"path": {}, "select": {}, "cv": {"folds": 3, "n_jobs": 1}},
    )
    if case.call in calls:
        grid: dict[str, Any] = {"form": case.form, "points": points}
        if case.form == "max_loss":
            null, last = model.path(X, y, points=2, min_ratio=0.2)
            grid = {"max_losses": np.linspace(null.loss, last.loss, points)}
        return partial(getattr(model, case.call), X, y, **grid, **calls[case.call])
    fit = model.path(X, y, points=2, min_ratio=0.2)[-1]  # A concave path may end early.
    argument, attribute = FORMS[case.form]
    at = {argument: getattr(fit, attribute)}
    if case.call == "fit":
        return partial(model.fit, X, y, **at)
    if case.call == "predict":
        return partial(fit.predict, X[:1])
    classes = case.loss in ("logistic", "hinge", "multinomial")
    kind = estimators.PenalizedClassifier if classes else estimators.PenalizedRegressor
    return lambda: kind(loss, **terms, **at).fit(X, y).predict(X)


def cpu_seconds() -> float:
    """Unlike `time.process_time`, this stays finer than a tick while the cap's timer runs."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def measure(case: Case, sizes: list[tuple[int, int]], options: Any, cells: Any) -> None:
    """Put one cell for each size. The timer's signal ends this process at the cap."""
    for size in sizes:
        try:
            signal.setitimer(signal.ITIMER_PROF, options.cap)
            call = prepare(case, *size, options.points)
            signal.setitimer(signal.ITIMER_PROF, options.cap)
            Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
            memory, start = peak_bytes(), cpu_seconds()
            call()
            cell = f"{1e3 * (cpu_seconds() - start):.1f}/{(peak_bytes() - memory) / 1e6:.0f}"
        except pr.PenregError as error:
            cell = type(error).__name__
            print(*case, size, error, file=sys.stderr)
        cells.put(cell)


def row(case: Case, sizes: list[tuple[int, int]], options: Any) -> list[str]:
    """Return the case's cells. After one that reaches the cap, ten times its size is not tried."""
    context, found = multiprocessing.get_context("fork"), []
    while len(found) < len(sizes):
        cells = context.SimpleQueue()
        child = context.Process(target=measure, args=(case, sizes[len(found) :], options, cells))
        child.start()
        child.join()
        while not cells.empty():
            found.append(cells.get())
        if child.exitcode:
            capped = child.exitcode == -signal.SIGPROF
            found.append(f">{1e3 * options.cap:.0f}" if capped else "crashed")
            found += ["-"] * (len(found) in (2, 4))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--cap", type=float, default=3.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shrink", type=int, default=1, help="divides the long side of each size")
    parser.add_argument("--points", type=int, default=100)
    options = parser.parse_args()
    small, *large = SIZES
    by = options.shrink
    sizes = [small, *((n // by, p) if n > p else (n, p // by) for n, p in large)]
    threadpool_limits(1)  # Idle BLAS threads would count as CPU time.
    pr.precompile()  # Every case's process inherits the kernels, and CVXPY.
    pr.Model(pr.Squared(), pr.L1(), solver="cvxpy").fit(np.eye(3), np.arange(3), lam=0.1)
    print(" " * 52, *(f"{n} x {p}".rjust(16) for n, p in sizes), flush=True)
    for case in covering(options.seed):
        if set(options.words) <= set(case):
            cells = (cell.rjust(16) for cell in row(case, sizes, options))
            print(" ".join(case).ljust(52), *cells, flush=True)


if __name__ == "__main__":
    main()
