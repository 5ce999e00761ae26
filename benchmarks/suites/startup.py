"""What a new process waits for, with Numba's cache full or empty."""

import statistics
import tempfile
import time
from functools import partial

from benchmarks.environments import RELEASE_NAME, is_installed, process_variables
from benchmarks.job import Figure, Probe
from benchmarks.lasso import LASSO
from benchmarks.process import WorkerError, fresh_python

IMPORT = "import penreg as pr"
FIRST_FIT = f"""{IMPORT}
import numpy as np
X = np.random.default_rng(0).standard_normal((100, 200))
{LASSO}.fit(X, X[:, :5].sum(axis=1), lam=0.1)
"""
# The example in the README of release 0.1.0.
README = f"""{IMPORT}
from sklearn.datasets import load_diabetes
data = load_diabetes(as_frame=True).frame
lasso = pr.Model(pr.Squared(), pr.L1())
cv = lasso.cv(data, "target", folds=10)
print(cv.fit_1se)
cv.plot()
cv.path.plot("budget")
lasso.fit(data, "target", budget=cv.budget_1se)
pr.Model(pr.Huber(), pr.L1() + 0.1 * pr.L2()).fit(data, "target", lam=2)
"""
LOGISTIC_PATH = f"""{IMPORT}
import numpy as np
rng = np.random.default_rng(0)
X = rng.standard_normal((200, 1000))
pr.Model(pr.Logistic(), pr.L1()).path(X, X[:, :5].sum(axis=1) + rng.logistic(size=200) > 0)
"""


def timed(code: str) -> str:
    return f"import time\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"


def typical_seconds(code: str, quick: bool) -> float:
    fresh_python(code)  # Fills the caches.
    runs = range(1 if quick else 3)
    return statistics.median(float(fresh_python(timed(code)).stdout) for _ in runs)


def importing(quick: bool) -> list[Figure]:
    return [Figure("`import penreg`", typical_seconds(IMPORT, quick), 0.3, "s")]


def first_fit(quick: bool) -> list[Figure]:
    return [Figure("Import and a first lasso fit", typical_seconds(FIRST_FIT, quick), 1.5, "s")]


def compiling(quick: bool) -> list[Figure]:
    with tempfile.TemporaryDirectory() as empty:
        done = fresh_python(timed(FIRST_FIT), NUMBA_CACHE_DIR=empty)
    return [
        Figure("Import and a first fit with nothing compiled", float(done.stdout), 15, "s"),
        Figure("Lines that announce it", len(done.stderr.splitlines()), 1),
    ]


def cold_seconds(code: str, environment: str) -> float:
    """Time a whole process, from its start to its exit, with nothing compiled."""
    with tempfile.TemporaryDirectory() as empty:
        variables = process_variables(environment) | {"NUMBA_CACHE_DIR": empty, "MPLBACKEND": "Agg"}
        start = time.perf_counter()
        fresh_python(code, **variables)
        return time.perf_counter() - start


def first_run(code: str, quick: bool) -> list[Figure]:
    """The target is to be twice as fast as the release. The two take turns."""
    if not is_installed("release"):
        raise WorkerError(f"{RELEASE_NAME} is not installed")
    runs = range(1 if quick else 3)
    pairs = [(cold_seconds(code, "penreg"), cold_seconds(code, "release")) for _ in runs]
    ours, released = map(statistics.median, zip(*pairs, strict=True))
    return [
        Figure("A first run, with nothing compiled", ours, unit="s"),
        Figure(f"The same in {RELEASE_NAME}", released, unit="s"),
        Figure(f"Share of the time in {RELEASE_NAME}", ours / released, 0.5),
    ]


JOBS = [
    Probe("startup/import", importing),
    Probe("startup/first-fit", first_fit),
    Probe("startup/compile", compiling),
    Probe("startup/readme", partial(first_run, README)),
    Probe("startup/logistic", partial(first_run, LOGISTIC_PATH)),
]
