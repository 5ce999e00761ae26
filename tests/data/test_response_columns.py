"""`y` as the labels of a frame's columns."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import penreg as pr
from penreg.estimators import PenalizedRegressor

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 2))
TIME, EVENT = rng.exponential(np.exp(-X[:, 0])), rng.random(60) < 0.7
NUMBERED = pd.DataFrame({3: TIME, 2: X[:, 0], 1: X[:, 1], 0: 1 * EVENT})
LASSO = pr.Model(pr.Squared(), pr.L1())


def test_whole_numbers_name_time_and_event():
    cox = pr.Model(pr.Cox())
    assert_allclose(cox.fit(NUMBERED, [3, 0]).coef, cox.fit(X, (TIME, EVENT)).coef)
    estimator = PenalizedRegressor(pr.Cox()).fit(NUMBERED, [3, 0])
    assert estimator.score(NUMBERED, [3, 0]) == estimator.score(NUMBERED, (TIME, EVENT))


def test_a_whole_number_names_the_response_of_a_dask_frame():
    lazy, options = dd.from_pandas(NUMBERED, npartitions=2), {"folds": KFold(3), "points": 4}
    expected = LASSO.cv(np.c_[X, EVENT], TIME, **options)
    assert_allclose(LASSO.cv(lazy, 3, **options).fold_errors, expected.fold_errors)


@pytest.mark.parametrize("y", [7, 0.5, None])
def test_a_number_is_not_the_value_of_a_dask_response(y):
    with pytest.raises(pr.InputError, match="y must have one value per row"):
        LASSO.fit(dd.from_pandas(NUMBERED, npartitions=2), y, lam=0.1)


@pytest.mark.parametrize("what", ["weights", "groups"])
def test_a_dask_frame_lacks_a_named_column(what):
    with pytest.raises(pr.InputError, match=f"{what} names the column 'w'"):
        LASSO.cv(dd.from_pandas(NUMBERED, npartitions=2), 3, **{what: "w"})


def test_a_list_of_columns_is_several_responses_and_not_counts_of_successes():
    counts = pd.DataFrame({"dose": [1, 2, 3], "dead": [1, 4, 8], "alive": [9, 6, 2]})
    with pytest.raises(pr.InputError, match=r"'dead'.*successes / trials"):
        pr.Model(pr.Logistic()).fit(counts, ["dead", "alive"])
    assert LASSO.fit(counts, ["dead"], lam=0.1).coef.shape == (2,)


def test_a_value_for_each_row_is_not_a_list_of_columns():
    frame = pd.DataFrame({0: [0.0, 1, 0, 1], 1: [1.0, 0, 0, 1]})
    assert_allclose(pr.Model(pr.Squared()).fit(frame, [0, 1, 0, 1]).coef, [1, 0], atol=1e-12)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_few_rows_take_an_offset_for_each_response(rows):
    """One row is still a table, and two names are not the values of two rows."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 6)), columns=list("abuvst"))
    fit = LASSO.fit(frame, ["u", "v"], lam=0.01, offset=["s", "t"])
    new = frame[:rows]
    offset = new[["s", "t"]].to_numpy()
    expected = new[["a", "b"]].to_numpy() @ fit.coef + fit.intercept + offset
    assert_allclose(fit.predict(new, offset=offset), expected)
    assert_allclose(fit.predict(new, offset=["s", "t"]), expected)


def test_a_dask_block_of_one_row_has_several_responses():
    X, y, offset = np.random.default_rng(0).normal(size=(3, 41, 2))
    model = pr.Model(pr.Squared(), pr.L1())
    lazy = model.fit(da.from_array(X, chunks=(20, 2)), y, lam=0.01, offset=offset)
    assert_allclose(lazy.coef, model.fit(X, y, lam=0.01, offset=offset).coef, atol=1e-10)


@pytest.mark.parametrize("loss", [pr.Squared(), pr.Huber(100)], ids=["one pass", "many"])
def test_a_dask_frame_has_the_offsets_that_are_listed(loss):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(41, 6)), columns=list("abuvst"))
    lazy, offset = dd.from_pandas(frame, chunksize=20), ["s", "t"]
    expected = LASSO.fit(frame, ["u", "v"], lam=0.01, offset=offset).predict(frame, offset=offset)
    fit = pr.Model(loss, pr.L1()).fit(lazy, ["u", "v"], lam=0.01, offset=offset)
    assert_allclose(fit.predict(lazy, offset=offset).compute(), expected, atol=1e-6)
