"""`cv` scores a level that a fold lacks as `predict` would, after a fit to that fold's rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg as pr

FREE_TOWN = pr.L1().without("town")


def towns(rows, others=1):
    """Return a frame in which the first level and the last each lie in one fold only."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, others))).add_prefix("u")
    frame["fold"], frame["w"] = np.arange(rows) % 3, rng.uniform(1, 5, rows)
    frame["town"] = rng.choice(["Ely", "Hove", "Rye"], rows)
    frame.loc[[0, 3, 6], "town"], frame.loc[[1, 4, 7], "town"] = "Ayr", "York"
    effect = frame["town"].map({"Ayr": 1, "Ely": 0, "Hove": 2, "Rye": 3, "York": 1})
    return frame.assign(y=rng.poisson(np.exp(1 + effect / 2 + frame["u0"] / 4)))


def refitted_errors(model, frame, lam):
    def error(fold, test):
        train = frame[frame["fold"] != fold].drop(columns="fold")
        predicted = model.fit(train, "y", weights="w", lam=lam).predict(test)
        return np.average((test["y"] - predicted) ** 2, weights=test["w"])

    with pytest.warns(UserWarning, match="average effect"):
        return [error(*group) for group in frame.groupby("fold")]


def fold_errors(model, frame, lam):
    return model.cv(frame, "y", weights="w", folds="fold", lams=[lam], metric="mse").fold_errors


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"standardize": False}], ids=str)
@pytest.mark.parametrize("loss", [pr.Squared(), pr.Poisson()], ids=repr)
def test_folds_of_rows(loss, options, sparse):
    frame, model = towns(90), pr.Model(loss, FREE_TOWN, tol=1e-10, **options)
    given = frame.astype({"u0": pd.SparseDtype(float, 0.0)}) if sparse else frame
    expected = refitted_errors(model, frame, 0.05)
    assert_allclose(fold_errors(model, given, 0.05)[:, 0], expected, rtol=1e-5)


@pytest.mark.parametrize("lazy", [False, True], ids=["tall", "dask"])
@pytest.mark.parametrize("intercept", [True, False])
def test_condensed_folds(intercept, lazy):
    frame, model = towns(4500, 20), pr.Model(pr.Squared(), FREE_TOWN, intercept=intercept)
    given = dd.from_pandas(frame, npartitions=2) if lazy else frame
    expected = refitted_errors(model, frame, 0.05)
    assert_allclose(fold_errors(model, given, 0.05)[:, 0], expected, rtol=1e-7)


@pytest.mark.parametrize("lazy", [False, True], ids=["memory", "dask"])
@pytest.mark.parametrize("loss", [pr.Squared(), pr.Poisson()], ids=repr)
def test_a_fold_with_two_levels_left_does_not_depend_on_which_has_the_effect(loss, lazy):
    frame, model = towns(90), pr.Model(loss, pr.L1(), tol=1e-11)
    frame = frame.replace({"town": {"York": "Rye", "Hove": "Rye"}})
    given = dd.from_pandas(frame, npartitions=2) if lazy else frame
    expected = refitted_errors(model, frame, 0.05)
    assert_allclose(fold_errors(model, given, 0.05)[:, 0], expected, rtol=1e-5)
