"""The LAD-lasso against the lasso when p is far above n, under four kinds of error.

The design is Rahardiantoro and Kurnia's (2015), with Cauchy errors and gross outliers added:
100 rows, AR(0.5) columns, and y = 3 x1 + 2 x2 + 1.5 x4 + e. Both methods take lambda at the
minimum of a five-fold cross-validation of their own loss, on the same data and folds.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from scipy.signal import lfilter

import penreg as pr

OUTPUT = Path("output")
ROWS, TEST_ROWS = 100, 200
COLUMNS = (375, 750, 1_500, 3_000)
SIGNAL = np.array([3, 2, 0, 1.5])

METHODS = {"lasso": pr.Model(pr.Squared(), pr.L1()), "LAD-lasso": pr.Model(pr.Absolute(), pr.L1())}
ERRORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "t(5)": lambda rng, n: rng.standard_t(5, n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "10% outliers": lambda rng, n: rng.normal(size=n) * np.where(np.arange(n) % 10, 1, 30),
}
MEASURES = {
    "estimation": "Estimation error ‖b - β‖₂",
    "test": "Median absolute test error",  # A mean does not exist under Cauchy errors.
    "true": "True columns kept, of 3",
    "false": "False columns kept",
}


def draw_columns(rng, n, p):
    """Standard normal columns, of which j and k have correlation 0.5^|j - k|."""
    shocks = rng.normal(size=(n, p))
    shocks[:, 1:] *= np.sqrt(1 - 0.5**2)
    return lfilter([1], [1, -0.5], shocks)


def replicate(seed, p):
    """Draw one data set for each kind of error, and return every method's measures on it."""
    rng = np.random.default_rng([seed, p])
    beta = np.pad(SIGNAL, (0, p - len(SIGNAL)))
    X, X_test = draw_columns(rng, ROWS, p), draw_columns(rng, TEST_ROWS, p)
    records = []
    for errors, draw in ERRORS.items():
        y, y_test = X @ beta + draw(rng, ROWS), X_test @ beta + draw(rng, TEST_ROWS)
        for method, model in METHODS.items():
            fit = model.cv(X, y, folds=5, points=40, seed=seed, n_jobs=1).fit_min
            records.append(
                {
                    "errors": errors,
                    "p": p,
                    "method": method,
                    "estimation": np.linalg.norm(fit.coef - beta),
                    "test": np.median(np.abs(y_test - fit.predict(X_test))),
                    "true": np.count_nonzero(fit.coef[beta != 0]),
                    "false": np.count_nonzero(fit.coef[beta == 0]),
                }
            )
    return records


def study(replications, columns=COLUMNS, n_jobs=-1):
    """Return each measure's mean and Monte Carlo standard error, by errors, p and method."""
    tasks = (delayed(replicate)(seed, p) for seed in range(replications) for p in columns)
    results = pd.DataFrame([record for records in Parallel(n_jobs)(tasks) for record in records])
    cells = results.groupby(["errors", "p", "method"], sort=False)
    return cells.agg(["mean", "sem"]).loc[list(ERRORS)]


def as_text(table):
    """One row to a cell of the design, with the methods side by side as "mean (error)"."""
    cells = {}
    for measure in MEASURES:
        for method in METHODS:
            values = table[measure].xs(method, level="method")
            digits = 1 if measure == "false" else 2
            cells[measure, method] = [f"{m:.{digits}f} ({e:.{digits}f})" for m, e in values.values]
    return pd.DataFrame(cells, index=values.index).to_string()


def plot(table):
    """A row of panels for each measure, and a column for each kind of error."""
    figure = Figure(figsize=(10, 9), layout="constrained")
    grid = figure.subplots(len(MEASURES), len(ERRORS), sharex=True)
    for row, (measure, label) in zip(grid, MEASURES.items(), strict=True):
        for ax, errors in zip(row, ERRORS, strict=True):
            for method, marker, colour in zip(METHODS, "os", ["#0072B2", "#D55E00"], strict=True):
                line = table[measure].xs((errors, method), level=["errors", "method"])
                style = {"marker": marker, "color": colour, "markersize": 4, "capsize": 2}
                ax.errorbar(line.index, line["mean"], 2 * line["sem"], label=method, **style)
            ax.set(xscale="log", ylim=(0, 1.08 * ax.get_ylim()[1]))
            ax.set_xticks(line.index, [f"{p:,}" for p in line.index])
            ax.minorticks_off()
            ax.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel(label)
    for ax, errors in zip(grid[0], ERRORS, strict=True):
        ax.set_title(errors)
    grid[0, 0].legend(frameon=False)
    figure.supxlabel(
        "Columns p. Means over the replications, ± 2 standard errors. Scales differ.", size="medium"
    )
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--replications", type=int, default=100, help="data sets in each cell (default: 100)")
    add("--columns", type=int, nargs="+", default=COLUMNS, metavar="P", help="the values of p")
    add("--jobs", type=int, default=-1, help="processes (default: one for each core)")
    options = parser.parse_args(arguments)
    if options.replications < 2:
        parser.error("--replications must be at least 2, to give standard errors")
    if min(options.columns) < len(SIGNAL):
        parser.error(f"--columns must be at least {len(SIGNAL)}, to hold the true ones")

    table = study(options.replications, sorted(set(options.columns)), options.jobs)
    print(f"Means (standard errors) over {options.replications} replications\n")
    print(*(f"{measure:12}{label}" for measure, label in MEASURES.items()), sep="\n")
    print(f"\n{as_text(table)}\n")
    OUTPUT.mkdir(exist_ok=True)
    plot(table).savefig(OUTPUT / "lad_lasso_study.png", dpi=110)
    print(f"Saved {OUTPUT / 'lad_lasso_study.png'}")
    return table


if __name__ == "__main__":
    main()
