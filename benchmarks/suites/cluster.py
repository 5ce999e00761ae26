"""Dask arrays too large for their workers: passes, time against X.T @ X and dask-ml, and memory."""

import json
import math
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.environments import HOME, is_installed
from benchmarks.job import Figure, Probe
from benchmarks.process import peak_bytes
from benchmarks.workers import dask_peer
from benchmarks.workers.dask_peer import BLOCK_ROWS, CLUSTER, COLUMNS, LAM, features, labels_of

WIDE_ROWS, BLOCK_COLUMNS = 2000, 5000
PATH_POINTS = 8  # The first points of the usual grid, since each takes passes over all of X.
PATH_RATIO = 1e-4 ** ((PATH_POINTS - 1) / 99)
PEER_CAP = 2.1  # Times our own seconds, which settles a target of 2x.


def lazy_data(rows: int) -> tuple[Any, Any]:
    """Return X and y, whose blocks the workers draw afresh in each pass."""
    import dask.array as da

    rng = da.random.default_rng(0)
    X = rng.standard_normal((rows, COLUMNS), chunks=(BLOCK_ROWS, COLUMNS))
    return X, X[:, :10].sum(axis=1) + rng.standard_normal(rows, chunks=BLOCK_ROWS)


def peak_gigabytes(client: Any) -> float:
    """Return the most memory that any worker has held."""
    return max(client.run(peak_bytes).values()) / 1e9


def measure(rows: int) -> list[Figure]:
    from distributed import Client, LocalCluster

    import penreg as pr

    def cross_validate(X: Any, y: Any) -> None:
        pr.Model(pr.Squared(), pr.L1()).cv(X, y, folds=10)

    def multiply(X: Any, y: Any) -> None:
        (X.T @ X).compute()

    with LocalCluster(**CLUSTER) as cluster, Client(cluster) as client:

        def processor_time() -> float:
            return time.process_time() + sum(client.run(time.process_time).values())

        def seconds(job: Callable[[Any, Any], None]) -> tuple[float, float]:
            """Return the time that passes, and the processor time of all the processes."""
            job(*lazy_data(4 * BLOCK_ROWS))  # Each worker imports and compiles what it needs.
            data = lazy_data(rows)
            processor, started = processor_time(), time.perf_counter()
            job(*data)
            return time.perf_counter() - started, processor_time() - processor

        ours, our_processor = seconds(cross_validate)
        peak = peak_gigabytes(client)
        theirs, their_processor = seconds(multiply)
    return [
        Figure(f"10-fold CV on {rows:,} × {COLUMNS}", ours, unit="s"),
        Figure("Time over that of `X.T @ X`", ours / theirs, 2),
        Figure("Processor time over that of `X.T @ X`", our_processor / their_processor),
        Figure("Peak memory of a worker", peak, 2, "GB"),
    ]


def counted(X: Any, tally: Path) -> Any:
    """Return X, which adds a byte to a file whenever a block is read."""

    def read(block: Any) -> Any:
        with tally.open("ab") as file:
            file.write(b".")
        return block

    return X.map_blocks(read, meta=X._meta)


def passes(
    label: str, X: Any, job: Callable[[Any], Any], most: int, points: int = 1
) -> list[Figure]:
    """Run a job on X in a fresh cluster, and count how often it reads X for each of its points."""
    from distributed import Client, LocalCluster

    with TemporaryDirectory() as folder, LocalCluster(**CLUSTER) as own, Client(own) as client:
        # Each worker imports and compiles what it needs, on a corner of two blocks.
        job(X.blocks[:2, :2][::50])
        tally, started = Path(folder, "passes"), time.perf_counter()
        job(counted(X, tally))
        seconds, count = time.perf_counter() - started, tally.stat().st_size / X.npartitions
        return [
            Figure(label, seconds, unit="s"),
            Figure("Passes over X" + " for each point" * (points > 1), count / points, most),
            Figure("Peak memory of a worker", peak_gigabytes(client), 2, "GB"),
        ]


def against_dask_ml(rows: int, seconds: float, fit: Any) -> list[Figure]:
    """Compare our time with dask-ml's. If that stops short of our accuracy, it is a lower bound."""
    import dask.array as da
    import numpy as np

    python, cap = HOME / "daskml/bin/python", math.ceil(PEER_CAP * seconds)
    command = [python, dask_peer.__file__, str(rows), str(cap)]
    peer = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if "coef" not in peer:
        return [Figure("Time over that of dask-ml, stopped unfinished", seconds / cap, 0.5)]
    X, coef = features(rows), np.array(peer["coef"])
    eta = X @ coef + peer["intercept"]
    objective = (da.logaddexp(0, eta) - labels_of(X) * eta).mean() + LAM * X.std(axis=0) @ abs(coef)
    excess = (float(objective.compute()) - fit.objective) / math.log(2)
    return [
        Figure("Time over that of dask-ml", seconds / peer["seconds"], 0.5),
        Figure("Excess of its objective over ours, in null losses", excess),
    ]


def logistic_fit(rows: int) -> list[Figure]:
    """Computing y from X takes one of the passes, which dask-ml is spared."""
    import penreg as pr

    model, fits = pr.Model(pr.Logistic(), pr.L1()), []

    def fit(X: Any) -> None:
        fits.append(model.fit(X, labels_of(X), lam=LAM))

    ours = passes(f"Logistic fit on {rows:,} × {COLUMNS}", features(rows), fit, 8)
    return ours + (against_dask_ml(rows, ours[0].value, fits[-1]) if is_installed("daskml") else [])


def logistic_path(rows: int) -> list[Figure]:
    import penreg as pr

    y = labels_of(features(rows)).compute()

    def trace(X: Any) -> None:
        model = pr.Model(pr.Logistic(), pr.L1())
        model.path(X, y[: len(X)], points=PATH_POINTS, min_ratio=PATH_RATIO)

    label = f"Logistic path of {PATH_POINTS} points on {rows:,} × {COLUMNS}"
    return passes(label, features(rows), trace, 2, PATH_POINTS)


def wide_path(columns: int) -> list[Figure]:
    import dask.array as da

    import penreg as pr

    def trace(X: Any) -> None:
        noise = da.random.default_rng(1).random(len(X))  # It has the spread of one column.
        pr.Model(pr.Squared(), pr.L1()).path(X, X[:, :50].sum(axis=1) + noise, min_ratio=0.3)

    X = da.random.default_rng(0).random((WIDE_ROWS, columns), chunks=(WIDE_ROWS, BLOCK_COLUMNS))
    return passes(f"Lasso path on {WIDE_ROWS:,} × {columns:,}", X, trace, 15)


JOBS = [
    Probe("cluster/tall", lambda quick: measure(2_000_000 if quick else 20_000_000)),
    Probe("cluster/logistic-fit", lambda quick: logistic_fit(500_000 if quick else 10_000_000)),
    Probe("cluster/logistic-path", lambda quick: logistic_path(500_000 if quick else 10_000_000)),
    Probe("cluster/wide-path", lambda quick: wide_path(50_000 if quick else 500_000)),
]
