"""Simulate how often each kind of 95% interval holds its target: python -m benchmarks.coverage."""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

import penreg as pr

LASSO = pr.Model(pr.Squared(), pr.L1())
ROWS, WIDTHS, RESAMPLES = 100, (20, 200), 200
STRONG, WEAK = {0: 1.0, 4: -1.0, 8: 0.75}, {12: 0.25, 16: -0.25}
# Resampling pairs costs the most, so it is run on one data set in this many.
PAIRS_EVERY = 5


def simulate(p: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Columns with correlation 0.5^|j - k|, five effects, and standard normal errors."""
    rng = np.random.default_rng([p, seed])
    X = rng.normal(size=(ROWS, p))
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
    beta = np.zeros(p)
    beta[[*STRONG, *WEAK]] = [*STRONG.values(), *WEAK.values()]
    return X, X @ beta + rng.normal(size=ROWS), beta


def projection(X: np.ndarray, beta: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The coefficients of the true mean's regression on some columns."""
    return np.linalg.lstsq(np.c_[np.ones(len(X)), X[:, columns]], X @ beta)[0][1:]


def intervals(p: int, seed: int) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Each method's name, lower and upper ends, and targets, on one data set."""
    X, y, beta = simulate(p, seed)
    lam = np.sqrt(np.log(p) / ROWS)
    exact = pr.selective_inference(LASSO, X, y, lam=lam, sigma=1.0)
    target, reach = projection(X, beta, exact.columns), 1.96 * exact.standard_error
    yield "Naive least squares", exact.estimate - reach, exact.estimate + reach, target
    yield "Selective, sigma known", exact.lower, exact.upper, target
    plugged = pr.selective_inference(LASSO, X, y, lam=lam, seed=seed)
    yield "Selective, sigma estimated", plugged.lower, plugged.upper, target
    split = pr.selective_inference(LASSO, X, y, lam="cv", seed=seed)
    yield "Split", split.lower, split.upper, projection(X[split.held_out], beta, split.columns)
    for scheme in ("residual", "pairs") if seed % PAIRS_EVERY == 0 else ("residual",):
        boot = pr.bootstrap(LASSO, X, y, lam=lam, draws=RESAMPLES, scheme=scheme, seed=seed)
        kinds = {"strong": [*STRONG], "weak": [*WEAK], "zero": beta == 0}
        kinds["zero but selected"] = (beta == 0) & (boot.estimate != 0)
        for kind, of in kinds.items():
            yield f"Bootstrap, {scheme}: {kind}", boot.lower[of], boot.upper[of], beta[of]


def cells(trials: list[tuple[np.ndarray, np.ndarray]]) -> str:
    """Coverage and median width. Intervals of one data set are dependent, so it is the unit."""
    hits, counts = np.array([(covered.sum(), covered.size) for covered, _ in trials]).T
    share = hits.sum() / counts.sum()
    error = np.linalg.norm(hits - share * counts) / counts.sum()
    width = np.median(np.concatenate([widths for _, widths in trials]))
    return f"{100 * share:.1f} ± {100 * error:.1f} | {width:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400, help="data sets for each p")
    repeats = parser.parse_args().repeats
    table = defaultdict(lambda: defaultdict(list))
    for p in WIDTHS:
        for seed in range(repeats):
            for name, lower, upper, target in intervals(p, seed):
                table[name][p].append(((lower <= target) & (target <= upper), upper - lower))
    print("| Interval |", " | ".join(f"Coverage, p = {p} | Width" for p in WIDTHS), "|")
    print("|---" * (1 + 2 * len(WIDTHS)) + "|")
    for name, trials in table.items():
        print(f"| {name} |", " | ".join(cells(trials[p]) for p in WIDTHS), "|")


if __name__ == "__main__":
    main()
