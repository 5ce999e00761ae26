"""Folds that share their passes over X give the same scores, and never wait for ever."""

import threading
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import penreg as pr
from penreg.data.passes import column_products
from penreg.fitting import cv, folds, trials
from penreg.runtime.cvxpy_lock import cvxpy_lock
from penreg.runtime.in_step import run_in_step, shared_pass
from penreg.runtime.threads import own_threads

LASSO = pr.Model(pr.Squared(), pr.L1())
GRID = {"points": 10, "min_ratio": 0.2}
MATRIX = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 700))
    return X, X[:, :3].sum(axis=1) + 0.5 * rng.standard_normal(60)


@pytest.fixture
def passes(monkeypatch):
    """Let a small X share its passes, and list how many vectors each shared pass held."""
    counts = []

    def counted(X, vectors):
        counts.append(len(vectors))
        return column_products(X, vectors)

    monkeypatch.setattr(folds, "_BEYOND_CACHE", 0)
    monkeypatch.setattr(trials, "column_products", counted)
    return counts


def test_scores_are_those_of_separate_fits_to_each_fold(data, passes):
    X, y = data
    labels = np.arange(len(y)) % 12  # More folds than run in step at once.
    result = LASSO.cv(X, y, folds=labels, **GRID)
    assert passes[0] == 6

    errors = []
    for held in (labels == fold for fold in range(12)):
        path = LASSO.path(X[~held], y[~held], lams=result.path.lams)
        errors.append([np.mean((y[held] - fit.predict(X[held])) ** 2) for fit in path])
    assert_allclose(result.mean, np.mean(errors, axis=0), rtol=1e-8)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        (pr.Logistic(), pr.L1()),
        (pr.Huber(), pr.L1()),  # Each fold cross-validates a pilot fit of its own.
        (pr.Absolute(), pr.L1()),
        (pr.Squared(), pr.MCP()),
        (pr.Squared(), pr.GroupL1(np.arange(700) // 2)),
    ],
)
def test_other_models_score_as_they_do_alone(data, passes, monkeypatch, loss, penalty):
    X, y = data
    y = y > 0 if isinstance(loss, pr.Logistic) else y
    run = partial(pr.Model(loss, penalty).cv, X, y, folds=4, **GRID)
    together = run()
    assert passes
    monkeypatch.setattr(cv, "worth_running_in_step", lambda *_: False)
    assert_allclose(together.mean, run().mean, rtol=1e-6)


def test_the_number_of_workers_changes_no_digit(data, passes):
    one, three = (LASSO.cv(*data, folds=5, n_jobs=jobs, **GRID) for jobs in (1, 3))
    assert passes
    assert_array_equal(one.mean, three.mean)


def test_folds_that_would_not_fit_in_memory_together_run_apart(data, passes, monkeypatch):
    monkeypatch.setattr(folds, "_MODEST_BYTES", 0)
    LASSO.cv(*data, folds=5, **GRID)
    assert not passes


def test_each_response_counts_towards_the_memory(data, passes, monkeypatch):
    X, y = data
    monkeypatch.setattr(folds, "_MODEST_BYTES", 4_000_000)
    pr.Model(pr.Squared(), pr.MultiTaskL1()).cv(X, X[:, :8] + y[:, None], folds=5, **GRID)
    assert not passes
    LASSO.cv(X, y, folds=5, **GRID)
    assert passes


def test_the_folds_of_tall_data_run_apart(data, passes):
    X = data[0].T
    pr.Model(pr.Logistic(), pr.L1()).cv(X, X[:, 0] + X[:, 1] ** 2 > 1, folds=5, **GRID)
    assert not passes


def multiply_often(times):
    """Ask for `times` passes, and return the sum of the products."""
    return sum(shared_pass(MATRIX)(np.full((times, 3), 1.0)).sum() for _ in range(times))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=6), st.integers(1, 3))
def test_tasks_of_any_length_get_their_own_products(lengths, workers):
    seen = []

    def multiply(vectors):
        seen.append(len(vectors))
        return vectors @ MATRIX

    sums = run_in_step(multiply_often, lengths, MATRIX, multiply, workers)
    assert sums == [times**2 * MATRIX.sum() for times in lengths]
    assert len(seen) == max(lengths)


def test_an_error_in_one_task_reaches_the_caller_before_another_pass():
    seen = []
    with pytest.raises(ZeroDivisionError):
        run_in_step(lambda k: multiply_often(6 // k), [2, 0, 3], MATRIX, seen.append, 1)
    assert not seen


def test_an_interrupted_pass_ends_every_task():
    threads = []

    def task(times):
        threads.append(threading.current_thread())
        return multiply_often(times)

    def interrupted(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_in_step(task, [1, 2, 3], MATRIX, interrupted, 2)
    assert len(threads) == 3
    for thread in threads:
        thread.join(60)
    assert [thread.is_alive() for thread in threads] == [False] * 3


def test_the_holder_of_cvxpys_lock_waits_for_no_pass():
    def task(_):
        with cvxpy_lock():
            inside = shared_pass(MATRIX)
        return inside, multiply_often(1)

    assert run_in_step(task, [0, 1], MATRIX, lambda v: v @ MATRIX, 2) == [(None, 66.0)] * 2


@pytest.mark.parametrize("dtype", [np.int8, np.float32, bool])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("count", [3, 20])
def test_a_pass_gives_the_float64_product_on_any_number_of_threads(dtype, order, count):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (1100, 2700)).astype(dtype, order=order)
    vectors = rng.standard_normal((count, 1100))
    with own_threads(1):
        alone = column_products(X, vectors)
    assert_allclose(alone, vectors @ X.astype(float), atol=1e-10)
    assert_array_equal(column_products(X, vectors), alone)
