"""What a new process waits for, beyond the interpreter's own start."""

import statistics
import tempfile

from benchmarks.job import Figure, Probe
from benchmarks.lasso import LASSO
from benchmarks.process import fresh_python

IMPORT = "import penreg as pr"
FIRST_FIT = f"""{IMPORT}
import numpy as np
X = np.random.default_rng(0).standard_normal((100, 200))
{LASSO}.fit(X, X[:, :5].sum(axis=1), lam=0.1)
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


JOBS = [
    Probe("startup/import", importing),
    Probe("startup/first-fit", first_fit),
    Probe("startup/compile", compiling),
]
