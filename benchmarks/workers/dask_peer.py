"""The cluster and data of the logistic race. As a script, it times dask-ml on them.

Its arguments are the number of rows and a cap in seconds, and it prints JSON.
"""

import json
import signal
import sys
import time
from typing import Any

COLUMNS, BLOCK_ROWS, LAM = 100, 100_000, 1e-3
CLUSTER = {
    "n_workers": 2,
    "threads_per_worker": 1,
    "memory_limit": "2GB",
    "host": "127.0.0.1",
    "dashboard_address": None,
}


def features(rows: int) -> Any:
    """Return X, whose blocks are drawn afresh in each pass. Uniform numbers are the cheapest."""
    import dask.array as da

    return da.random.default_rng(0).random((rows, COLUMNS), chunks=(BLOCK_ROWS, COLUMNS))


def labels_of(X: Any) -> Any:
    """Return a logistic y. Its intercept is 0 once X is centred, since dask-ml penalizes that."""
    import dask.array as da

    noise = da.random.default_rng(1).logistic(size=len(X), chunks=X.chunks[:1])
    return 2 * (X[:, :10] - 0.5).sum(axis=1) > noise


def give_up(*_: Any) -> None:
    raise TimeoutError


def race(rows: int, cap: int) -> dict[str, Any]:
    """Return the seconds that the fit took, and its coefficients unless it met the cap."""
    from dask_ml.linear_model import LogisticRegression
    from distributed import Client, LocalCluster, wait

    with LocalCluster(**CLUSTER) as cluster, Client(cluster) as client:
        client.run(exec, "import dask_ml.linear_model")
        X = features(rows)
        wait(y := labels_of(X).persist())
        # Of its other solvers, lbfgs and newton refuse or ignore L1, and admm is much slower.
        model = LogisticRegression(
            penalty="l1", C=1 / (LAM * rows), solver="proximal_grad", tol=1e-7
        )
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(cap)
        started = time.perf_counter()
        try:
            model.fit(X, y)
        except TimeoutError:
            return {"seconds": cap}
        signal.alarm(0)
        fit = {"coef": model.coef_.tolist(), "intercept": float(model.intercept_)}
        return fit | {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    print(json.dumps(race(*map(int, sys.argv[1:]))))
