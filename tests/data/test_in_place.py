"""An X of any real type, in memory or in a file, is read in place and gives the float64 answer."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import penreg as pr
from penreg.data import layout, memory, streamed
from penreg.data.checks import as_matrix
from penreg.data.dataset import read_dataset
from penreg.data.design import Design
from penreg.fitting import cv
from penreg.runtime.parallel import run_tasks
from penreg.runtime.products import combine
from penreg.runtime.threads import own_threads

LASSO, LOGISTIC = pr.Model(pr.Squared(), pr.L1()), pr.Model(pr.Logistic(), pr.L1())
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "slice of C": lambda X: np.pad(X, 2, constant_values=1).copy("C")[2:-2, 2:-2],
    "slice of F": lambda X: np.pad(X, 2, constant_values=1).copy("F")[2:-2, 2:-2],
}


@pytest.fixture(autouse=True)
def small_arrays_too(monkeypatch):
    monkeypatch.setattr(layout, "_FEW_ENTRIES", 0)


def drawn(dtype, n=60, p=8):
    """Return an X whose sums and differences would overflow or round in its own type, and y."""
    rng = np.random.default_rng(0)
    if dtype is bool:
        X = rng.random((n, p)) < 0.4
    elif np.issubdtype(dtype, np.integer):
        X = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (n, p), dtype, endpoint=True)
    else:
        X = (rng.normal(size=(n, p)) + np.r_[1e5, np.full(p - 1, 30)]).astype(dtype)
    Z = X[:, :3].astype(float)
    return X, (Z - Z.mean(axis=0)) / Z.std(axis=0) @ [1, -1, 0.5] + rng.normal(size=n)


def mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def peak_of(call):
    call()  # Imports and compiling are not counted.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("arrange", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.float64])
def test_the_design_is_the_standardized_matrix(dtype, arrange):
    X, y = drawn(dtype)
    X, weights = arrange(X), np.arange(60.0) % 3
    data, _ = read_dataset(X, y, weights=weights)
    assert np.shares_memory(data.X, X)

    kept, w = X[weights > 0].astype(float), weights[weights > 0] / weights.sum()
    centred = kept - w @ kept
    Z, vectors = centred / np.sqrt(w @ centred**2), np.cos(np.arange(80.0)).reshape(2, 40)
    design = Design(data, intercept=True, standardize=True)
    assert_allclose(design.take(np.array([5, 0, 2])).dense(), Z.T[[5, 0, 2]], atol=1e-9)
    assert_allclose(design.correlate(vectors), vectors @ Z, atol=1e-8)

    for column, values in zip(
        [[3], [0], [3]], np.sin(np.arange(120.0)).reshape(3, 1, 40), strict=True
    ):
        design, Z[:, column] = (
            design.replacing(np.array(column), values - values @ w),
            (values - values @ w).T,
        )
        assert_allclose(design.take(np.arange(8)).dense(), Z.T, atol=1e-9)
        assert_allclose(design.correlate(vectors), vectors @ Z, atol=1e-8)


@given(
    shape=st.sampled_from([(1, 1), (35, 2049), (2049, 35), (130, 4102), (140_000, 2)]),
    count=st.integers(1, 3),
    arrange=st.sampled_from(list(LAYOUTS.values())),
)
def test_products_are_exact_on_whole_numbers(shape, count, arrange):
    rng = np.random.default_rng(0)
    X = arrange(rng.integers(-128, 128, shape, np.int8) | 1)
    vectors = rng.integers(-(2**26), 2**26, (count, shape[0])).astype(float)
    design = Design(read_dataset(X, vectors[0])[0], intercept=False, standardize=False)
    expected = vectors @ X.astype(float)
    assert_array_equal(design.correlate(vectors), expected)
    assert_array_equal(combine(X.T, vectors.T), expected.T)
    assert_array_equal(combine(X.T, vectors[0]), expected[0])


@pytest.mark.parametrize("order", "CF")
def test_threads_do_not_change_a_product(order):
    X, y = drawn(np.float32, 1001, 3003)
    design = Design(read_dataset(X.copy(order), y)[0], intercept=True, standardize=True)
    vectors = np.array([y, y**2, y**3])
    with own_threads(1):
        alone = design.correlate(vectors)
    with own_threads(2):
        assert_array_equal(design.correlate(vectors), alone)


def by_spread(beta, data):
    return cp.norm1(cp.multiply(np.ptp(data.X, axis=0) / np.abs(data.X).max(axis=0), beta))


MODELS = {
    "lasso": (LASSO, lambda y: y),
    "ridge": (pr.Model(pr.Squared(), pr.L2()), lambda y: y),
    "no intercept": (pr.Model(pr.Squared(), pr.L1(), intercept=False), lambda y: y),
    "unpenalized": (pr.Model(pr.Squared(), pr.L1().without([0, 1])), lambda y: y),
    "adaptive": (pr.Model(pr.Squared(), pr.AdaptiveL1()), lambda y: y),
    "groups": (pr.Model(pr.Squared(), pr.GroupL1([[0, 1, 2], [3, 4], [5, 6, 7]])), lambda y: y),
    "fused": (pr.Model(pr.Squared(), pr.Fused()), lambda y: y),
    "MCP": (pr.Model(pr.Squared(), pr.MCP()), lambda y: y),
    "data": (pr.Model(pr.Squared(), pr.CustomPenalty(by_spread)), lambda y: y),
    "median": (pr.Model(pr.Absolute(), pr.L1()), lambda y: y),
    "logistic": (LOGISTIC, lambda y: y > 0),
    "Cox": (pr.Model(pr.Cox(), pr.L1()), lambda y: np.c_[np.exp(y), np.arange(len(y)) % 4 > 0]),
    "responses": (pr.Model(pr.Squared(), pr.MultiTaskL1()), lambda y: np.c_[y, y**2]),
}


@pytest.mark.parametrize(("dtype", "order"), [(np.int8, "F"), (np.float32, "C")])
@pytest.mark.parametrize(("model", "response"), MODELS.values(), ids=MODELS)
def test_a_mapped_file_gives_the_float64_answers(model, response, dtype, order, tmp_path):
    X, y = drawn(dtype)
    X, y = mapped(X.copy(order), tmp_path), response(y)

    def answers(X):
        cv = model.cv(X, y, folds=3, points=4, min_ratio=0.1, n_jobs=1)
        fit = model.fit(X, y, lam=cv.path.lams[2])
        return cv.path.lams, cv.path.coefs, cv.mean, cv.path.predict(X), fit.predict(X)

    for ours, expected in zip(answers(X), answers(np.array(X, float)), strict=True):
        assert_allclose(ours, expected, rtol=1e-8, atol=1e-10)


def test_worker_processes_see_a_transposed_or_edited_map_as_it_is(tmp_path):
    np.save(tmp_path / "X.npy", drawn(np.int8)[0])
    transposed, edited = (np.load(tmp_path / "X.npy", mmap_mode=mode) for mode in "rc")
    edited[0] = 1
    given = [transposed.T, edited]
    seen = run_tasks(np.ndarray.tolist, list(map(as_matrix, given)), n_jobs=2, threads=False)
    assert seen == [X.tolist() for X in given]


@pytest.mark.parametrize("arrange", LAYOUTS.values(), ids=LAYOUTS)
def test_condensed_rows_give_least_squares(arrange):
    X, y = drawn(np.int8, 20_000)
    expected = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0][:-1]
    assert_allclose(LASSO.fit(arrange(X), y, lam=0).coef, expected, rtol=1e-8)


def test_a_constraint_of_small_integers_is_read_as_floats():
    X, y = drawn(np.float64)
    row = np.full((1, 8), -128, np.int8)
    fit = pr.Model(pr.Squared(), pr.L1(), constraints=[pr.Linear(row, 128, 128)]).fit(X, y, lam=0.1)
    assert fit.coef.sum() == pytest.approx(-1)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_of_one_type_keeps_it(frame):
    X, y = drawn(np.int8)
    assert read_dataset(frame(X), y)[0].X.dtype == np.int8
    assert_allclose(LASSO.fit(frame(X), y, lam=0.1).coef, LASSO.fit(X / 1, y, lam=0.1).coef)


def test_float32_that_overflows_a_sum_is_finite_and_nan_is_not():
    X, y = drawn(np.float32)
    X[:, 1] *= 1e36
    assert_allclose(
        LASSO.fit(X, y, lam=0.1).predict(X), LASSO.fit(X.astype(float), y, lam=0.1).predict(X)
    )
    X[7, 2] = np.nan
    with pytest.raises(pr.InputError, match=r"'x2' has a missing value.*row 7"):
        LASSO.fit(X, y, lam=0.1)


@pytest.mark.parametrize(("dtype", "order"), [(np.int8, "C"), (np.float32, "F"), (np.float64, "C")])
def test_no_call_copies_x(dtype, order, tmp_path):
    X, y = drawn(dtype, 1000, 4000)  # The floats have a column far from 0, as a timestamp is.
    X = mapped(X.copy(order), tmp_path)

    def work():
        cv = LOGISTIC.cv(X, y > 0, folds=2, points=5, min_ratio=0.5, n_jobs=1)
        LASSO.fit(X, y, lam=0.5).predict(X), cv.path.predict(X)

    assert peak_of(work) < X.size  # One byte for each entry.


@pytest.mark.parametrize("columns", [[6, 0, 3], [7, 1, 2, 0, 5]])
@pytest.mark.parametrize("points", [(), (2,)])
def test_streamed_columns_multiply_as_copied_ones_do(columns, points, monkeypatch):
    monkeypatch.setattr(streamed, "_ENTRIES_HELD", 50)
    data, _ = read_dataset(*drawn(np.float32), weights=np.arange(60) % 3)
    design, rng = Design(data, intercept=True, standardize=True), np.random.default_rng(0)
    ours, copied = streamed.streamed(design, np.array(columns)), design.take(np.array(columns))
    coefs, vectors = rng.normal(size=(*points, len(columns))), rng.normal(size=(*points, 40))
    coefs[..., 1] = 0
    assert_allclose(ours.predict(coefs), copied.predict(coefs), atol=1e-10)
    assert_allclose(ours.correlate(vectors), copied.correlate(vectors), atol=1e-10)
    assert_allclose(ours.gram(design.weights), copied.gram(design.weights))


def test_slope_is_certified_on_all_columns_with_no_copy(monkeypatch):
    X, y = drawn(np.int8, 1000, 4000)
    model = pr.Model(pr.Squared(), pr.SLOPE())
    copied = model.path(X, y, points=3, min_ratio=0.5)
    monkeypatch.setattr(streamed, "_ENTRIES_HELD", 10**5)
    assert_allclose(model.path(X, y, lams=copied.lams).coefs, copied.coefs, atol=1e-8)
    assert peak_of(lambda: model.path(X, y, points=3, min_ratio=0.5)) < X.size


def test_what_cannot_fit_is_refused_with_the_limit(monkeypatch):
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "_memory_limit", lambda: 10**7)
    X, y = drawn(np.int8, 500, 4000)
    assert LASSO.fit(X, y, lam=0.5).coef[0] > 0
    with pytest.raises(pr.InputError, match=r"4,000 columns of 500 rows.*can have 0\.0 GB"):
        pr.Model(pr.Squared(), pr.L2()).fit(X, y, lam=0.5)
    with pytest.raises(pr.InputError, match=r"Copying X to float64.*can have 0\.0 GB"):
        as_matrix(X.astype(np.float16))


@pytest.mark.parametrize(("copies", "side_by_side"), [(1, 1), (3, 2), (9, 4)])
def test_only_as_many_folds_run_at_once_as_there_is_room_for(copies, side_by_side, monkeypatch):
    X, y = drawn(np.int8, 50, 200)
    asked, score_folds = [], cv.score_folds

    def spy(folds, trials, n_jobs, **options):
        asked.append(n_jobs)
        return score_folds(folds, trials, n_jobs, **options)

    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "_memory_limit", lambda: copies * 10 * X.size)
    monkeypatch.setattr(cv, "score_folds", spy)
    pr.Model(pr.Squared(), pr.L2()).cv(X, y, lams=[0.5], folds=4, n_jobs=4)
    assert asked == [side_by_side]
