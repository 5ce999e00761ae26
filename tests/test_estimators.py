"""The estimators pass scikit-learn's own checks, and work inside its tools."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import penreg as pr
from penreg.estimators import (
    PenalizedClassifier,
    PenalizedClassifierCV,
    PenalizedRegressor,
    PenalizedRegressorCV,
)

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.standard_normal((80, 4)), columns=list("abcd"))
Y = 3 * FRAME["a"] - 2 * FRAME["c"] + rng.standard_normal(80)
LABELS = pd.Series(np.where(Y + 2 * rng.standard_normal(80) > 0, "yes", "no"))


@parametrize_with_checks(
    [
        PenalizedRegressor(),
        PenalizedRegressor(pr.Huber(1.0), pr.ElasticNet(0.5), budget=5.0),
        PenalizedClassifier(),
        PenalizedRegressorCV(points=10),
        PenalizedClassifierCV(points=5, cv=3),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_regressor_and_classifier_match_scikit_learn():
    weights = rng.uniform(0.5, 2, 80)
    ours = PenalizedRegressor(lam=0.2, standardize=False).fit(FRAME, Y, weights)
    assert_allclose(ours.coef_, Lasso(0.2, tol=1e-14).fit(FRAME, Y, weights).coef_, atol=1e-10)
    ours = PenalizedClassifier(penalty="l2", lam=1 / 160, standardize=False).fit(FRAME, LABELS)
    theirs = LogisticRegression(tol=1e-10).fit(FRAME, LABELS)
    assert_allclose(ours.predict_proba(FRAME), theirs.predict_proba(FRAME), atol=1e-6)
    assert_array_equal(ours.predict(FRAME), theirs.predict(FRAME))


def test_grid_search_over_lam_budget_and_whole_terms():
    pipeline = make_pipeline(StandardScaler(), PenalizedRegressor())
    grids = [
        {"lam": [10, 1], "penalty": [pr.L1(), pr.L2()], "loss": [pr.Squared(), pr.Absolute()]},
        {"budget": [0.1, 5]},
    ]
    grids = [{f"penalizedregressor__{key}": values for key, values in g.items()} for g in grids]
    search = GridSearchCV(pipeline, grids, cv=3, error_score="raise").fit(FRAME, Y)
    assert search.best_params_ == {"penalizedregressor__budget": 5}


def test_select_from_model_keeps_names():
    selector = SelectFromModel(PenalizedRegressor(lam=0.5), threshold=1e-12).fit(FRAME, Y)
    assert selector.get_feature_names_out().tolist() == ["a", "c"]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_frames_keep_their_categories_and_are_matched_by_name(library):
    frame = FRAME.assign(kind=["p", "q", "r", "s"] * 20)
    fitted = PenalizedRegressor(penalty=pr.GroupL1(), lam=0.01).fit(library(frame), Y.to_numpy())
    expected = pr.Model(pr.Squared(), pr.GroupL1()).fit(frame, Y, lam=0.01).predict(frame)
    assert fitted.feature_names_in_.tolist() == list(frame.columns)
    assert_allclose(fitted.predict(library(frame.iloc[:, ::-1].assign(extra=1))), expected)


def test_a_custom_loss_survives_clone_and_pickle():
    hinge = pr.CustomLoss(lambda y, eta: cp.pos(1 - cp.multiply(2 * y - 1, eta)))
    fitted = clone(PenalizedClassifier(hinge, "l2", lam=0.01)).fit(FRAME, LABELS)
    assert not hasattr(fitted, "predict_proba")
    assert (
        pickle.loads(pickle.dumps(fitted)).score(FRAME, LABELS)
        == fitted.score(FRAME, LABELS)
        > 0.75
    )
