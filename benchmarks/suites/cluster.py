"""Cross-validation of a Dask array too tall for its workers, against one X.T @ X pass."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.job import Figure, Probe

COLUMNS, BLOCK_ROWS = 100, 100_000
CLUSTER = {
    "n_workers": 2,
    "threads_per_worker": 1,
    "memory_limit": "2GB",
    "host": "127.0.0.1",
    "dashboard_address": None,
}


def lazy_data(rows: int) -> tuple[Any, Any]:
    """Return X and y, whose blocks the workers draw afresh in each pass."""
    import dask.array as da

    rng = da.random.default_rng(0)
    X = rng.standard_normal((rows, COLUMNS), chunks=(BLOCK_ROWS, COLUMNS))
    return X, X[:, :10].sum(axis=1) + rng.standard_normal(rows, chunks=BLOCK_ROWS)


def peak_gigabytes() -> float:
    """Return the most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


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
        peak = max(client.run(peak_gigabytes).values())
        theirs, their_processor = seconds(multiply)
    return [
        Figure(f"10-fold CV on {rows:,} × {COLUMNS}", ours, unit="s"),
        Figure("Time over that of `X.T @ X`", ours / theirs, 2),
        Figure("Processor time over that of `X.T @ X`", our_processor / their_processor),
        Figure("Peak memory of a worker", peak, 2, "GB"),
    ]


JOBS = [Probe("cluster/tall", lambda quick: measure(2_000_000 if quick else 20_000_000))]
