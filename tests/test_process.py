"""How penreg behaves as a guest in the user's process."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import threadpoolctl

import penreg as pr
from penreg.runtime import parallel

HEAVY = ("cvxpy", "numba", "scipy", "pandas", "matplotlib", "sklearn", "joblib", "narwhals")


def run(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    )


def test_import_loads_no_heavy_library():
    assert (
        run(f"import sys, penreg; print([m for m in {HEAVY} if m in sys.modules])").stdout == "[]\n"
    )


def test_compiling_is_announced_once_and_needs_no_writable_folder():
    code = (
        "import penreg as pr; "
        "print(pr.Model(pr.Squared(), pr.L1()).fit([1, 2], [1, 3], lam=9).intercept)"
    )
    # This locator serves notebook cells only, so Numba finds nowhere to keep a cache.
    done = run(code, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator")
    assert (done.stdout, done.stderr.count("\n"), "compiling" in done.stderr) == ("2.0\n", 1, True)


def test_thread_settings_are_left_as_they_were():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((40, 300)), rng.standard_normal(40)
    model = pr.Model(pr.Squared(), pr.L1())
    model.cv(X, y, n_jobs=2)
    before = threadpoolctl.threadpool_info()
    model.cv(X, y, n_jobs=2)
    assert threadpoolctl.threadpool_info() == before


def test_worker_threads_stop_when_their_caller_is_interrupted():
    started, stopped = threading.Event(), threading.Event()

    def task(item):
        if item == 0:
            started.wait(30)
            raise KeyboardInterrupt
        started.set()
        try:
            while not stopped.wait(0.01):
                parallel.stop_if_abandoned()
        finally:
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        parallel.run_tasks(task, [0, 1], n_jobs=2, threads=True)
    assert stopped.wait(30)


def test_a_long_run_shows_a_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr(parallel, "_QUIET_SECONDS", -1)
    pr.Model(pr.Squared(), pr.L1()).cv(np.eye(6), np.arange(6.0), folds=3)
    assert "Cross-validation" in capsys.readouterr().err
