"""Random models against independent CVXPY problems, and the corners that they seldom reach."""

import numpy as np
import pytest
import scipy.sparse
from random_models import Trial

import penreg as pr
from penreg.data.dataset import read_dataset
from penreg.problem import Problem, Specification
from penreg.solvers.certificate import relative_gaps
from penreg.terms.context import Pilot

# Weighted Cox through CVXPY, groups that cross between terms, a top of 0, slack caps on groups,
# noise in the least penalty, and steps that diverge.
RARE = [66, 244, 295, 462, 558, 1035, 2200, 2587, 2663, 3501, 3714, 4200, 4420, 5521, 6086]
RARE += [7272, 11234]


def test_random_models_agree_with_cvxpy():
    faults = {seed: Trial(seed).faults() for seed in [*range(25), *RARE]}
    assert {seed: found for seed, found in faults.items() if found} == {}
    assert list(faults.values()).count(None) <= 5  # Where the oracle itself fails.


@pytest.mark.parametrize("loss", [pr.Squared(), pr.Huber(1)])
def test_a_concave_budget_of_zero_is_priced_at_the_top(small, loss):
    model = pr.Model(loss, pr.Lq(0.5))
    assert model.fit(*small, budget=0).lam == model.path(*small, points=2).lams[0]


@pytest.mark.parametrize(
    ("parent", "arguments"), [(pr.Linear, (np.eye(6)[0], None, 9)), (pr.Bounds, (-9, 9))]
)
def test_a_subclass_is_held_to_its_own_conditions(small, parent, arguments):
    class Stricter(parent):
        def conditions(self, coef):
            return [*super().conditions(coef), coef[1] >= -0.25]

    fit = pr.Model(pr.Squared(), pr.L1(), constraints=[Stricter(*arguments)]).fit(*small, lam=0.01)
    assert fit.coef[1] == pytest.approx(-0.25)


def test_multipliers_near_the_least_feasible_budget(small):
    simplex = [pr.Bounds(0), pr.Linear(np.ones(6), 1, 1)]
    both = pr.equivalence(pr.Model(pr.Squared(), pr.L2(), constraints=simplex), *small, points=4)
    table = both.to_frame()
    np.testing.assert_allclose(table["multiplier"][:3], table["lam"][:3], rtol=1e-6)
    # The last fit is a corner of the simplex, which a larger budget would not leave.
    assert np.count_nonzero(both.constrained[3].coef) == 1
    assert table["multiplier"][3] == 0


def test_a_fused_path_starts_at_a_budget_of_exactly_zero(small):
    assert pr.Model(pr.Squared(), pr.Fused()).path(*small, points=2).budgets[0] == 0


def test_classes_that_equal_coefficients_separate_have_no_fused_fit(small):
    X, model = small[0], pr.Model(pr.Logistic(), pr.Fused())
    with pytest.raises(pr.UnboundedError, match="separation"):
        model.fit(X, X.sum(axis=1) > 0, lam=0.1)
    assert np.ptp(model.fit(X, X[:, 0] > 0, lam=1e-4).coef) > 10  # The penalty holds this one.


def test_one_huge_count_through_cvxpy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5))
    y = np.r_[1e9, rng.poisson(np.exp(X[1:, 0]))]
    native, conic = (
        pr.Model(pr.Poisson(), pr.L1(), solver=solver).fit(X, y, lam=1000).coef
        for solver in ("native", "cvxpy")
    )
    np.testing.assert_allclose(conic, native, rtol=1e-6)


def test_a_long_trend_under_a_large_lambda_is_a_parabola():
    t = np.linspace(0, 1, 2000)
    y = np.sin(8 * t) + 0.3 * np.random.default_rng(0).normal(size=len(t))
    model = pr.Model(pr.Squared(), pr.TrendFilter(2), intercept=False)
    fit = model.fit(scipy.sparse.eye_array(len(t)), y, lam=2e4)
    np.testing.assert_allclose(fit.coef, np.polyval(np.polyfit(t, y, 2), t), atol=1e-4)


def test_the_gap_looks_again_at_other_columns_when_it_moves_theta():
    """Column 1 is within its wall at this point, but not once free column 0 has been fitted."""
    X = np.array([[1, 1.0], [1, 0.8], [-1, -0.8], [-1, -1]])
    y = 0.05 * X[:, 0] - 0.5 * np.array([1, -1, 1, -1])
    spec = Specification(pr.Squared(), pr.L1().on([1]), standardize=False, tol=0.02)
    problem = Problem.build(spec, read_dataset(X, y)[0], Pilot())
    lam, columns, eta = 0.01, np.array([0]), np.zeros((1, 4))
    point = np.array([lam]), np.zeros((1, 1)), eta, problem.dual(eta)
    block = problem.design.take(columns)
    gap = relative_gaps(problem, columns, block, *point)[0]
    optimum = lam**2 / (2 * 0.1**2) + lam * (5 - lam / 0.1**2)  # b_1 is -5, soft-thresholded.
    assert gap == pytest.approx(1 - optimum / problem.loss_unit)  # This theta is the best one.


@pytest.mark.parametrize("loss", [pr.Squared(), pr.Absolute()])
def test_the_top_when_a_fixed_group_has_an_unpenalized_member(small, loss):
    model = pr.Model(loss, pr.L1().on(range(1, 6)), fixed=0.1 * pr.GroupL1([[0, 1], [2, 3]]))
    top = model.path(*small, points=2).lams[0]
    assert not model.fit(*small, lam=1.01 * top).coef[1:].any()
    assert model.fit(*small, lam=0.99 * top).coef[1:].any()
