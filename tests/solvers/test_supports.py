"""Refits of a whole path by Newton's method, against scikit-learn's fit of each support."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from sklearn import linear_model

import penreg as pr
from penreg.data.inverses import Inverses

EXACT = {"solver": "newton-cholesky", "tol": 1e-12}
PEERS = {
    "squared": (pr.Squared(), linear_model.LinearRegression()),
    "logistic": (pr.Logistic(), linear_model.LogisticRegression(C=np.inf, **EXACT)),
    "poisson": (pr.Poisson(), linear_model.PoissonRegressor(alpha=0, **EXACT)),
    "gamma": (pr.Gamma(), linear_model.GammaRegressor(alpha=0, **EXACT)),
}


def draw(kind, n, p, seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) * (rng.random((n, p)) < 0.7)
    eta = (X[:, 0] - X[:, 1]) / 2
    y = {
        "squared": eta + rng.normal(size=n),
        "logistic": 1.0 * (eta + rng.logistic(size=n) > 0),
        "poisson": rng.poisson(np.exp(eta)),
        "gamma": rng.gamma(3, np.exp(eta)),
    }
    return X * rng.uniform(0.5, 2, p), y[kind], rng.uniform(0.5, 2, n)


@given(st.integers(0, 1000))
def test_each_inverse_is_that_of_its_support(seed):
    rng = np.random.default_rng(seed)
    A, supports = rng.normal(size=(8, 12)), rng.random((6, 12)) < 0.4
    A[:, 3] = A[:, 0] - A[:, 1]
    gram = A.T @ A
    found = Inverses.of(gram, supports, 1e-9 * gram.diagonal())
    for on, signs in zip(supports, found.signs, strict=True):
        assert signs.sum() == (np.linalg.matrix_rank(A[:, on]) if on.any() else 0)
        moves = found.directions @ A.T
        np.testing.assert_allclose(
            moves.T * signs @ moves, A[:, on] @ np.linalg.pinv(A[:, on]), atol=1e-6
        )


@pytest.mark.parametrize("kind", PEERS)
@settings(max_examples=6)
@given(st.integers(0, 1000), st.booleans(), st.booleans(), st.booleans())
def test_each_refit_is_the_plain_fit_of_its_columns(kind, seed, intercept, as_sparse, free):
    (X, y, weights), (loss, peer) = draw(kind, 150, 10, seed), PEERS[kind]
    model = pr.Model(loss, pr.L1().without(4) if free else pr.L1(), intercept=intercept)
    given_X, grid = sparse.csc_array(X) if as_sparse else X, {"points": 12, "min_ratio": 0.01}
    path = model.path(given_X, y, weights=weights, relax=True, **grid)
    selected = model.path(given_X, y, weights=weights, **grid).coefs != 0
    assert path[-1].solver.endswith("then native (Newton)")
    assert (path.gaps <= model.tol).all()
    np.testing.assert_array_equal(path.coefs != 0, selected)
    for fit, on in zip(path, selected, strict=True):
        if on.any():
            peer.set_params(fit_intercept=intercept).fit(X[:, on], y, weights)
            np.testing.assert_allclose(fit.coef[on], peer.coef_.ravel(), atol=1e-5)
            np.testing.assert_allclose(fit.intercept, np.ravel(peer.intercept_)[0], atol=1e-5)


def test_least_squares_keeps_its_digits_as_columns_come_and_go():
    X, y, _ = draw("squared", 40, 200, 0)
    path = pr.Model(pr.Squared(), pr.L1()).path(X, y, relax=True)
    assert (np.diff(1 * (path.coefs != 0), axis=0) < 0).any()
    for fit in path:
        on = fit.coef != 0
        expected = np.linalg.lstsq(np.c_[np.ones(40), X[:, on]], y)[0]
        np.testing.assert_allclose(np.r_[fit.intercept, fit.coef[on]], expected, atol=1e-9)


@pytest.mark.parametrize("rare", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_path_ends_at_the_first_columns_that_separate(seed, rare):
    X, y, _ = draw("logistic", 60, 20 if rare else 80, seed)
    if rare:  # Only these rows are separated.
        X[:, 5] = np.isin(np.arange(60), np.flatnonzero(y)[:2])

    def separates(on):
        margins = (2 * y - 1)[:, None] * np.c_[np.ones(60), X[:, on]]
        return linprog(-margins.sum(axis=0), -margins, np.zeros(60), bounds=(-1, 1)).fun < -1e-6

    model = pr.Model(pr.Logistic(), pr.L1())
    selected, end = model.path(X, y).coefs != 0, len(model.path(X, y, relax=True))
    assert separates(selected[end])
    assert not separates(selected[end - 1])


@pytest.mark.parametrize("shape", [(30, 40), (60, 12)], ids=str)
@pytest.mark.parametrize(
    "penalty", [pr.L1(), pr.ElasticNet(0.3), pr.ElasticNet().without(3)], ids=repr
)
def test_degrees_of_freedom_are_the_trace_of_the_hat_matrix(shape, penalty):
    X, y, weights = draw("squared", *shape, 1)
    X[:, 2] = X[:, 0]
    model = pr.Model(pr.Squared(), penalty, standardize=False)
    found = model.select(X, y, weights=weights, sigma=1.0, points=20)
    ridges = np.array([penalty.value(2 * b) - 2 * penalty.value(b) for b in np.eye(shape[1])])
    for fit, df in zip(found.path, found.df, strict=True):
        Z = np.c_[np.ones(len(y)), X[:, fit.coef != 0]]
        H = Z.T * weights @ Z / weights.sum()
        S = np.diag(np.r_[0, fit.lam * ridges[fit.coef != 0]])
        assert df == pytest.approx(np.trace(np.linalg.pinv(H + S, 1e-12) @ H), abs=1e-7)
