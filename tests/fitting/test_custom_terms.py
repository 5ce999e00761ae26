"""Relaxed fits, grids and cross-validation, with terms that are not centred or scaled as usual."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import penreg as pr

rng = np.random.default_rng(0)
Z = rng.normal(size=(80, 5))
X = Z * [3.0, 0.7, 1.1, 13.0, 0.3]
PRIOR = np.array([1.0, -2.0, 0.3, 0.1, 0.0])
Y = X @ (PRIOR + np.array([2, 0, 0, -1, 0])) + 0.3 * rng.normal(size=80)
NEAR_PRIOR = pr.CustomPenalty(lambda b: cp.norm1(b - PRIOR))


def least_squares(X, y):
    return np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0][:-1]


@pytest.mark.parametrize("relax", [True, 0.5])
@pytest.mark.parametrize("loss", [pr.Squared(), pr.Absolute()])
def test_relaxing_towards_a_prior_is_the_relaxed_lasso_in_the_departures(loss, relax):
    lams = [1e4, 3.0, 0.5, 0.02]
    path = pr.Model(loss, NEAR_PRIOR).path(X, Y, lams=lams, relax=relax)
    lasso = pr.Model(loss, pr.L1().raw()).path(X, Y - X @ PRIOR, lams=lams, relax=relax)
    assert_allclose(path.coefs - PRIOR, lasso.coefs, atol=1e-5)
    assert ((path.coefs == PRIOR) == (lasso.coefs == 0)).all()


def test_a_refit_stays_on_whichever_kink_it_is_on():
    model = pr.Model(pr.Squared(), pr.CustomPenalty(lambda b: cp.sum(cp.pos(cp.abs(b) - 0.5))))
    lams = np.geomspace(1e3, 0.1, 6)
    plain, relaxed = model.path(X, Y, lams=lams), model.path(X, Y, lams=lams, relax=True)
    assert (np.abs(plain.coefs) == 0.5).any()
    for before, after in zip(plain.coefs, relaxed.coefs, strict=True):
        on = np.abs(before) == 0.5
        assert (after[on] == before[on]).all()
        assert_allclose(after[~on], least_squares(X[:, ~on], Y - X[:, on] @ before[on]), 1e-5)


def test_a_full_refit_does_not_keep_ties():
    for penalty in (pr.Fused(), pr.SLOPE([1.0, 0, 0, 0, 0])):
        model = pr.Model(pr.Squared(), penalty)
        assert_allclose(model.fit(X, Y, lam=5, relax=True).coef, least_squares(X, Y), 1e-5)


@pytest.mark.parametrize(
    "penalty",
    [pr.L1().raw(), pr.CustomPenalty(cp.norm1), pr.CustomPenalty(lambda b: cp.norm1(b - 1))],
)
def test_the_grid_reaches_the_columns_of_least_scale(penalty):
    uneven, y = Z * [1e4, 1, 1, 1, 0.1], Z.sum(axis=1) + Y / Y.std()
    last = pr.Model(pr.Squared(), penalty).path(uneven, y, points=10)[-1]
    assert last.loss < 1.05 * pr.Model(pr.Squared()).fit(uneven, y).loss + 2e-3 * y.var()


@pytest.mark.parametrize("standardize", [True, False])
def test_the_plain_lasso_keeps_the_grid_of_glmnet(standardize):
    model = pr.Model(pr.Squared(), pr.L1(), standardize=standardize)
    lams = model.path(Z * [1e4, 1, 1, 1, 0.1], Y, points=3).lams
    assert_allclose(lams[-1] / lams[0], 1e-4)


def test_cv_names_a_domain_that_held_out_rows_leave():
    x = np.r_[np.linspace(1, 2, 39), -50][:, None]
    y = np.r_[np.linspace(1, 9, 39), 1]
    model = pr.Model(pr.CustomLoss(lambda y, eta: eta - cp.multiply(y, cp.log(eta))), pr.L1())
    split = [(np.arange(30), np.arange(30, 40))]
    with pytest.warns(UserWarning, match="outside the domain.*mse.*link"):
        cv = model.cv(x, y, folds=split, lams=[10, 0.1, 0.01])
    assert cv.outside_domain == 2
    assert "2 of 3, where a held-out row's eta is outside" in " ".join(str(cv).split())
    with pytest.raises(pr.InputError, match="outside the domain"):
        model.cv(x, y, folds=split, lams=[0.1, 0.01])
    assert model.cv(x, y, folds=split, lams=[10, 0.1], metric="mse").outside_domain == 0


def test_a_barrier_leaks_no_warnings():
    model = pr.Model(pr.Squared(), pr.CustomPenalty(lambda b: -cp.sum(cp.log(b))))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (model.path(Z, Z.sum(axis=1), points=3).coefs > 0).all()


def at_most_one_by_own_variable(b):
    room = cp.Variable(b.size, nonneg=True)
    return cp.norm1(b), [b + room == 1]


@pytest.mark.parametrize(
    ("function", "bounds"),
    [
        (lambda b: (cp.norm1(b), [b <= 1]), (-np.inf, 1)),
        (at_most_one_by_own_variable, (-np.inf, 1)),
        (lambda b: -cp.sum(cp.entr(b)), (0, np.inf)),
    ],
)
def test_an_unpenalized_fit_stays_in_the_penaltys_domain(function, bounds):
    expected = lsq_linear(X - X.mean(axis=0), Y - Y.mean(), bounds, method="bvls").x
    model = pr.Model(pr.Squared(), pr.CustomPenalty(function))
    for target in ({"lam": 0}, {"budget": 100}, {"fraction": 1}, {"lam": 1e-4, "relax": True}):
        fit = model.fit(X, Y, **target)
        assert_allclose(fit.coef, expected, atol=1e-4)
        assert np.isfinite(fit.objective)


def test_a_barrier_has_an_objective_at_lambda_zero_but_no_fraction():
    model = pr.Model(pr.Squared(), pr.CustomPenalty(lambda b: -cp.sum(cp.log(b))))
    fit = model.fit(X, Y, lam=0)
    assert fit.coef.min() == 0
    assert fit.objective == fit.loss
    with pytest.raises(pr.InputError, match="where this one is infinite"):
        model.fit(X, Y, fraction=0.5)
