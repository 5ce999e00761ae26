"""Track an index with non-negative weights that sum to one. The returns are simulated.

On those weights Σ |b| is always 1, so an L1 penalty would add nothing: the constraints alone select
the stocks, and keep the fit from chasing noise as least squares does.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import penreg as pr

TRAINING_DAYS = 120


def market(days=372, stocks=500, tradable=110):
    """Return daily returns in percent: of the largest stocks, and of the value-weighted index."""
    rng = np.random.default_rng(0)
    returns = rng.normal(0.04, 1, (days, 1)) * rng.uniform(0.5, 1.5, stocks)
    returns += rng.normal(0, 0.8, (days, 10))[:, rng.integers(10, size=stocks)]  # Sectors.
    returns += rng.normal(0, 1.5, (days, stocks))
    sizes = np.arange(1, stocks + 1) ** -0.8
    return returns[:, :tradable], returns @ sizes / sizes.sum()


def main():
    stocks, index = market()
    past, future = slice(TRAINING_DAYS), slice(TRAINING_DAYS, None)
    long_only = [pr.Bounds(0), pr.Linear(np.ones(stocks.shape[1]), 1, 1)]
    models = {
        "Non-negative, sum to one": pr.Model(pr.Squared(), constraints=long_only, intercept=False),
        "Least squares": pr.Model(pr.Squared(), intercept=False),
    }

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    weights, errors = {}, {}
    for (name, model), marker in zip(models.items(), "ox", strict=True):
        fit = model.fit(stocks[past], index[past])
        misses = fit.predict(stocks[future]) - index[future]
        weights[name], errors[name] = fit.coef, misses.std() * np.sqrt(252)
        held = np.count_nonzero(fit.coef)
        print(f"{name}: {held} stocks, tracking error {errors[name]:.1f}% a year")
        left.plot(
            1 + np.arange(len(fit.coef)), fit.coef, marker, ms=4, label=f"{name}: {held} held"
        )
        right.plot(misses.cumsum(), label=f"Tracking error {errors[name]:.1f}% a year")

    left.set(title="Weights", xlabel="Stock, by size", ylabel="Share of the portfolio")
    right.set(title="Simulated returns after the fit", xlabel="Day")
    right.set_ylabel("Cumulative return over the index (%)")
    for ax in (left, right):
        ax.axhline(0, color="0.7", lw=0.8, zorder=0)
        ax.legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/index_tracking.png", dpi=150)
    return weights, errors


if __name__ == "__main__":
    main()
