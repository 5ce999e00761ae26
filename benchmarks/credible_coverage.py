"""How often 95% credible intervals hold the truth: python -m benchmarks.credible_coverage."""

import numpy as np

import penreg as pr

TRIALS, NEW_ROWS = 50, 20


def trial(n: int, p: int, select: bool, seed: int) -> list[float]:
    """The shares covered of the five non-zero coefficients, of the zeros, and of new y."""
    rng = np.random.default_rng(seed)
    truth = np.r_[2, -1.5, 1, -0.5, 0.5, np.zeros(p - 5)]
    X = rng.standard_normal((n + NEW_ROWS, p))
    y = X @ truth + rng.standard_normal(len(X))
    posterior = pr.bayesian_lasso(
        X[:n], y[:n], select=select, draws=500, burn=100, chains=1, seed=seed
    )
    lower, upper = posterior.interval()
    held = (lower <= truth) & (truth <= upper)
    bands = posterior.predict(X[n:], level=0.95)
    foreseen = (bands.lower <= y[n:]) & (y[n:] <= bands.upper)
    return [held[:5].mean(), held[5:].mean(), foreseen.mean()]


if __name__ == "__main__":
    print("| n x p | `select` | Non-zero coefficients | Zero coefficients | New y |")
    print("|---|---|---|---|---|")
    for n, p in (100, 20), (40, 80):
        for select in False, True:
            shares = np.array([trial(n, p, select, seed) for seed in range(TRIALS)])
            errors = shares.std(axis=0, ddof=1) / np.sqrt(TRIALS)
            cells = [f"{m:.2f} ± {e:.2f}" for m, e in zip(shares.mean(axis=0), errors, strict=True)]
            print(f"| {n} x {p} | {select} | {' | '.join(cells)} |")
