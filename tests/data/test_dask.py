"""Dask data and a real local cluster give what a local, in-memory run gives."""

import gc
import os

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, ShuffleSplit

import penreg as pr
from penreg.data import memory
from penreg.data.dataset import Dataset
from penreg.inference.bayes.systems import Narrow

LASSO = pr.Model(pr.Squared(), pr.L1())
rng = np.random.default_rng(0)
X = rng.standard_normal((900, 6)) * [1, 1e-6, 1e6, 1, 0, 1e4] + [0, 0, 0, 5, 14.62, 1.7e12]
Y = X[:, 0] + 1e6 * X[:, 1] + 1e-4 * (X[:, 5] - 1.7e12) + rng.standard_normal(900)
WEIGHTS, OFFSET = rng.integers(0, 3, 900) * (np.arange(900) >= 130), rng.random(900)
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(
    kind=["low"] * 500 + ["high", "mid"] * 200, y=Y, w=WEIGHTS, site=np.arange(900) % 7
)
LAZY_X, LAZY_Y = da.from_array(X, (130, 4)), da.from_array(Y, 200)


def assert_same_path(actual, expected):
    assert actual.feature_names == expected.feature_names
    assert_allclose(actual.lams, expected.lams, rtol=1e-8)
    assert_allclose(actual.objectives, expected.objectives, rtol=1e-7)
    assert_allclose(actual[-2].scaled_coef, expected[-2].scaled_coef, atol=1e-6)


@pytest.mark.parametrize(
    "penalty",
    [
        pr.L1(),
        pr.L2(),
        pr.AdaptiveL1(),
        pr.GroupL1([0, 0, 1, 1, 2, 2]),
        pr.L1() + pr.Fused().scaled(),
    ],
    ids=repr,
)
def test_an_array_gives_the_in_memory_path(penalty):
    model, options = (
        pr.Model(pr.Squared(), penalty),
        {"weights": WEIGHTS, "offset": OFFSET, "lams": [1, 0.3, 0.01]},
    )
    assert_same_path(model.path(LAZY_X, LAZY_Y, **options), model.path(X, Y, **options))


@pytest.mark.parametrize(
    "folds", [5, np.arange(900) % 4, KFold(3)], ids=["count", "labels", "splitter"]
)
def test_an_array_gives_the_in_memory_cross_validation(folds):
    options = {"folds": folds, "weights": WEIGHTS, "points": 8}
    lazy, expected = LASSO.cv(LAZY_X, LAZY_Y, **options), LASSO.cv(X, Y, **options)
    assert_same_path(lazy.path, expected.path)
    assert_allclose(lazy.fold_errors, expected.fold_errors, rtol=1e-7)
    assert_allclose(lazy.se, expected.se, rtol=1e-6)
    assert f"{np.count_nonzero(WEIGHTS)} rows" in str(lazy)
    assert_allclose(lazy.fit_min.predict(LAZY_X).compute(), expected.fit_min.predict(X), atol=1e-5)


@pytest.mark.parametrize("options", [{"folds": "site"}, {"folds": 3, "groups": "site"}])
def test_a_frame_gives_the_in_memory_cross_validation(options):
    frame = dd.from_pandas(FRAME, npartitions=5)
    lazy, expected = (LASSO.cv(f, "y", weights="w", points=8, **options) for f in (frame, FRAME))
    assert "kind_mid" in lazy.path.feature_names
    assert_allclose(lazy.fold_errors, expected.fold_errors, rtol=1e-7)
    assert_allclose(lazy.path.predict(frame).compute(), expected.path.predict(FRAME), atol=1e-5)
    beside = LASSO.fit(frame[["a", "b"]], frame["y"], lam=0.1)
    assert_allclose(beside.coef, LASSO.fit(FRAME[["a", "b"]], Y, lam=0.1).coef)


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("weights", ["w", WEIGHTS])
def test_a_level_without_weight_gets_no_dummy(dtype, weights):
    frame = FRAME[["a", "y", "w"]].assign(kind=FRAME.kind.where(WEIGHTS > 0, "void").astype(dtype))
    lazy = LASSO.fit(dd.from_pandas(frame, npartitions=7), "y", weights=weights, lam=0.01)
    held = LASSO.fit(frame, "y", weights=weights, lam=0.01)
    assert lazy.feature_names == held.feature_names
    assert "kind_void" not in lazy.feature_names
    assert lazy.objective == pytest.approx(held.objective)


@pytest.mark.parametrize("response", [lambda X: X[:, 0], lambda X: X[:, 0] + X[:, 3]])
def test_each_block_is_read_once(response):
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    counted = da.from_array(X, (300, -1)).map_blocks(read, meta=X[:0])
    LASSO.cv(counted, response(counted), points=3)
    assert reads == [300] * 3


def test_few_rows_are_fitted_as_they_are():
    assert_same_path(
        LASSO.path(LAZY_X[:5], LAZY_Y[:5], points=4), LASSO.path(X[:5], Y[:5], points=4)
    )


def test_refusals_name_the_cause():
    holed = da.where(np.arange(900)[:, None] == 140, np.nan, LAZY_X)
    with pytest.raises(pr.InputError, match=r"(?s)block 1 .*row 10"):
        LASSO.fit(holed, Y, lam=1)
    with pytest.raises(pr.UnsupportedError, match="Squared"):
        pr.Model(pr.Absolute(), pr.L1()).fit(LAZY_X, LAZY_Y, lam=1)
    with pytest.raises(pr.UnsupportedError, match="metric"):
        LASSO.cv(LAZY_X, LAZY_Y, metric="mae")
    with pytest.raises(pr.InputError, match="exactly one"):
        LASSO.cv(LAZY_X, LAZY_Y, folds=ShuffleSplit(3))
    with pytest.raises(pr.InputError, match="899 rows"):
        LASSO.fit(LAZY_X, LAZY_Y[1:], lam=1)


@pytest.fixture(scope="module")
def cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "memory_limit": "2GB",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options, silence_logs=60) as local,
        Client(local, set_as_default=False) as client,
    ):
        client.amm.stop()  # It would drop copies that are idle between rounds, at its own times.
        yield client


def extended_cv():
    """The folds run in several rounds, since so little noise makes the grid grow."""
    wide = np.random.default_rng(0).standard_normal((40, 50))
    cv = pr.Model(pr.Squared(), pr.L1()).cv(wide, wide[:, 0] + 1e-3 * OFFSET[:40], points=5)
    assert len(cv.path) > 5
    return cv.fold_errors


def resamples():
    return pr.bootstrap(LASSO, X[:200], Y[:200], lam=0.1, draws=20, scheme="pairs").coefs


def chains():
    return pr.bayesian_lasso(X[:200, :4], Y[:200], shrinkage=1.0, draws=500, burn=100).coef


@pytest.mark.parametrize(
    ("job", "holder"), [(extended_cv, Dataset), (resamples, Dataset), (chains, Narrow)]
)
def test_a_cluster_gets_the_data_once_and_gives_the_local_result(cluster, job, holder):
    def count_unpicklings(dask_worker):
        def arrive(self, state):
            dask_worker.arrivals += 1
            vars(self).update(state)

        dask_worker.arrivals, holder.__setstate__ = 0, arrive

    expected = job()
    cluster.run(count_unpicklings)
    with cluster.as_current(), joblib.parallel_config("dask", client=cluster):
        assert_array_equal(job(), expected)
    arrivals = cluster.run(lambda dask_worker: dask_worker.arrivals)
    assert max(arrivals.values()) == 1
    gc.collect()
    assert not [key for key in cluster.futures if str(key).startswith("loads")], "data not freed"


def dies_once(marker):
    """Return a function that kills the first worker process to call it."""

    def die():
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return
        os._exit(1)

    return die


def test_folds_on_a_cluster_survive_a_killed_worker(cluster, tmp_path):
    die = dies_once(tmp_path / "died")

    def error(y, prediction):
        if len(y) < len(Y):  # The caller tries a metric on all the rows, to find its direction.
            get_worker()  # Raises outside a worker.
            die()
        return np.mean((y - prediction) ** 2)

    with cluster.as_current(), joblib.parallel_config("dask", client=cluster):
        remote = LASSO.cv(X, Y, metric=error, points=6)
    assert (tmp_path / "died").exists()
    assert_allclose(remote.fold_errors, LASSO.cv(X, Y, points=6).fold_errors, rtol=1e-12)


def test_the_pass_over_dask_data_survives_a_killed_worker(cluster, tmp_path):
    die = dies_once(tmp_path / "died")
    fragile = LAZY_X.map_blocks(lambda block: die() or block, meta=X[:0])
    with cluster.as_current():
        remote = LASSO.cv(fragile, LAZY_Y, points=6)
    assert (tmp_path / "died").exists()
    assert_array_equal(remote.fold_errors, LASSO.cv(LAZY_X, LAZY_Y, points=6).fold_errors)


def test_repeated_passes_survive_a_killed_worker(cluster, tmp_path):
    die = dies_once(tmp_path / "died")

    class Fragile(pr.Huber):
        def curvature(self, y, eta):
            if np.any(eta) and len(y) < len(Y):  # In a later pass, when the workers hold y.
                get_worker()  # Raises outside a worker.
                die()
            return super().curvature(y, eta)

    blocks = LAZY_X.rechunk((450, -1))
    with cluster.as_current():
        remote = pr.Model(Fragile(1.0), pr.L1()).fit(blocks, LAZY_Y, lam=0.1)
    assert (tmp_path / "died").exists()
    local = pr.Model(pr.Huber(1.0), pr.L1()).fit(blocks, LAZY_Y, lam=0.1)
    assert_array_equal(remote.coef, local.coef)


def test_a_wide_path_survives_a_killed_worker(cluster, tmp_path):
    die, tally = dies_once(tmp_path / "died"), tmp_path / "reads"
    wide = np.random.default_rng(0).standard_normal((40, 5200))
    blocks, y = da.from_array(wide, (20, 2600)), wide[:, 0] - wide[:, -1] + OFFSET[:40]

    def read(block):
        with tally.open("ab") as file:
            file.write(b".")
        if tally.stat().st_size > 2 * blocks.npartitions + 1:  # In the course of the third pass.
            die()
        return block

    with cluster.as_current():
        remote = LASSO.path(blocks.map_blocks(read, meta=wide[:0]), y, points=5, min_ratio=0.3)
    assert (tmp_path / "died").exists()
    assert_array_equal(remote.coefs, LASSO.path(blocks, y, points=5, min_ratio=0.3).coefs)
    assert_same_path(remote, LASSO.path(wide, y, points=5, min_ratio=0.3))


def unreadable(shape, chunks):
    def read(block):
        raise AssertionError("X was read.")

    return da.zeros(shape, chunks=chunks).map_blocks(read, meta=X[:0])


@pytest.mark.parametrize("loss", [pr.Squared(), pr.Huber(1.0)], ids=repr)
@pytest.mark.parametrize("columns", [100, 10_000])
def test_a_block_that_no_worker_can_hold_is_refused_before_any_pass(cluster, loss, columns):
    features = unreadable((10**9 // columns, columns), -1)
    with cluster.as_current(), pytest.raises(pr.InputError, match=r"8\.0 GB.*worker can have 2\.0"):
        pr.Model(loss, pr.L1()).fit(features, features[:, 0], lam=0.1)


def test_too_many_rows_or_folds_are_refused_before_any_pass(monkeypatch):
    monkeypatch.setattr(memory, "_memory_limit", lambda: 10**9)
    features = unreadable((10**8, 3), (10**6, -1))
    with pytest.raises(pr.InputError, match=r"100,000,000 rows.*can have 1\.0 GB"):
        pr.Model(pr.Poisson(), pr.L1()).fit(features, features[:, 0], lam=0.1)
    features = unreadable((50_000, 5000), (1000, -1))
    with pytest.raises(pr.InputError, match=r"10 folds.*2\.0 GB.*can have 1\.0 GB"):
        LASSO.cv(features, features[:, 0], folds=10)
