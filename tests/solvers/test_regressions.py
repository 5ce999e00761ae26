"""Models that once got a wrong answer or none, each beside an independent reference.

The data of `CASES` are in ``regressions.npz``, under "<case>/X", "/y", "/weights" and "/offset".
"""

from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from paired_models import Cap, Limits, Pair, Rising, Term
from scipy.interpolate import BSpline
from scipy.optimize import brentq
from scipy.special import expit

import penreg as pr

with np.load(Path(__file__).with_name("regressions.npz")) as stored:
    DATA = dict(stored)


class Case:
    """A loss and a penalty; then the arguments of `Pair.pose`, and those of `Pair`."""

    def __init__(self, loss, penalty, *, fixed=None, constraints=(), lam=None, budget=None, **rest):
        self.loss, self.penalty, self.settings = loss, penalty, rest
        form = {"lam": lam} if budget is None else {"budget": budget}
        self.posed = {"fixed": fixed, "constraints": constraints, **form}


def posed(name):
    case = CASES[name]
    rows = {part: DATA.get(f"{name}/{part}") for part in ("X", "y", "weights", "offset")}
    return Pair(case.loss, **rows, **case.settings).pose(case.penalty, **case.posed)


def total(value, columns):
    return Limits(value, value, np.ones((1, columns)))


CASES = {
    "cox_groups": Case("cox", Term("overlapping"), lam=0.0102418, tol=1e-3),
    "cox_fused": Case("cox", Term("fused", view="raw"), budget=0.335091),
    "crossing_groups": Case(
        "squared",
        Term("overlapping", first=1),
        fixed=(0.0389372, Term("sparse groups")),
        budget=0.479566,
        intercept=False,
        standardize=False,
    ),
    "logistic_crossing_groups": Case(
        "logistic",
        Term("sparse groups", first=1),
        fixed=(0.0132276, Term("overlapping")),
        lam=0.0362006,
        sparse=True,
        standardize=False,
    ),
    "idle_group_cap": Case(
        "quantile",
        Term("sparse groups"),
        constraints=[Cap(Term("sparse groups", first=1), 4.77768), total(2.05805, 4)],
        budget=1.80042,
    ),
    "overlap_at_zero": Case(
        "absolute",
        Term("overlapping", first=1, view="scaled"),
        constraints=[Limits(0)],
        budget=0,
        size=1e-05,
        sparse=True,
        intercept=False,
        standardize=False,
    ),
    "idle_cap_and_budget": Case(
        "squared",
        Term("trend", view="raw"),
        fixed=(2222.12, Term("l1", first=1)),
        constraints=[Rising(), Cap(Term("sparse groups", first=1, view="raw"), 700989)],
        budget=1.44609e09,
        size=100000,
        standardize=False,
    ),
    "cox_group_cap": Case(
        "cox", Term("groups"), constraints=[Cap(Term("groups"), 9.46835)], budget=1.81693
    ),
    "power_under_group_cap": Case(
        "custom",
        Term("lq", first=1, q=1.5),
        constraints=[total(2.06207, 8), Cap(Term("sparse groups", first=1), 3.85844)],
        lam=3.73369,
        sparse=True,
    ),
    "trend_on_a_floor": Case(
        "logistic",
        Term("trend"),
        constraints=[Limits(0.000118691)],
        budget=0,
        sparse=True,
        intercept=False,
        tol=1e-3,
    ),
    "cox_fused_twice": Case(
        "cox",
        Term("fused"),
        fixed=(0.00602485, Term("fused", first=1, view="scaled")),
        lam=0.000815642,
        sparse=True,
    ),
    "poisson_idle_budget": Case("poisson", Term("l2", first=1), budget=4494.98, standardize=False),
    "trend_at_zero": Case(
        "quantile",
        Term("trend"),
        fixed=(0.0174775, Term("fused", view="scaled")),
        constraints=[Cap(Term("l1"), 4.7418)],
        budget=0,
        intercept=False,
    ),
    "trend_in_a_box": Case(
        "logistic",
        Term("trend"),
        constraints=[Limits(-0.210176, 0.525441)],
        budget=25.4685,
        sparse=True,
    ),
    "largest_at_zero": Case(
        "huber",
        Term("largest", first=1),
        fixed=(0.000126104, Term("lq", first=1, q=1.5)),
        constraints=[total(1.06945e-05, 6)],
        budget=0,
        size=1e-05,
        sparse=True,
    ),
    "sum_of_losses_at_zero": Case(
        "sum",
        Term("weighted", first=1, view="scaled", w=[3.0, 0.0, 0.5]),
        fixed=(1.47292e-06, Term("sparse groups", first=1, view="scaled")),
        constraints=[Limits(-1.38338e-06, 3.45845e-06)],
        budget=0,
        size=1e-05,
    ),
    "generalized_at_zero": Case(
        "squared",
        Term("generalized", first=1, view="scaled", D=DATA["generalized_at_zero/D"]),
        fixed=(3623.69, Term("sparse groups", first=1)),
        constraints=[
            Limits(-9324.62, 27973.8, DATA["generalized_at_zero/A"]),
            Cap(Term("groups"), 57380.6),
        ],
        budget=0,
        size=100000,
        sparse=True,
        tol=1e-3,
    ),
    "overlap_beside_a_power": Case(
        "absolute",
        Term("overlapping"),
        fixed=(0.0676165, Term("lq", q=1.25)),
        constraints=[total(0.113146, 8)],
        lam=0.00859723,
        intercept=False,
    ),
    "groups_under_power_cap": Case(
        "quantile",
        Term("groups"),
        fixed=(0.00271263, Term("trend")),
        constraints=[total(2.12132, 16), Cap(Term("lq", q=1.5), 0.275221)],
        lam=0.000145358,
    ),
    "custom_loss_groups": Case("custom", Term("groups", first=1), lam=0.0793236),
    "groups_on_ties": Case(
        "absolute", Term("groups"), lam=0.000644511, intercept=False, standardize=False, tol=1e-3
    ),
    "tiny_net_with_rows": Case(
        "logistic",
        Term("net"),
        constraints=[Limits(-0.0697712, 0.209314, DATA["tiny_net_with_rows/A"])],
        budget=2.70019e-11,
    ),
    "adaptive_with_a_sum": Case(
        "squared",
        Term("adaptive"),
        constraints=[total(6.92724e-07, 4), Limits(-1.38545e-07, 3.46362e-07)],
        budget=0.00267023,
        size=1e-05,
        intercept=False,
        tol=1e-3,
    ),
    "tiny_fused_under_cap": Case(
        "logistic", Term("fused"), constraints=[Cap(Term("l1"), 5.82176)], budget=5.23565e-10
    ),
    "learned_delta": Case("learned", Term("largest"), budget=0.41619, sparse=True),
    "adaptive_in_large_units": Case("absolute", Term("adaptive"), budget=36.0666, size=100000),
    "tiny_cox_groups": Case(
        "efron", Term("groups", view="raw"), fixed=(0.0561689, Term("net")), budget=3.16646e-08
    ),
    "positive_fused_at_zero": Case(
        "huber", Term("fused"), constraints=[Limits(0)], budget=0, size=1e-05
    ),
    "cox_groups_on_a_floor": Case(
        "cox",
        Term("groups", first=1),
        fixed=(0.020595, Term("groups", view="raw")),
        constraints=[Limits(0.000187568)],
        lam=0.0160596,
        sparse=True,
    ),
    "overlap_in_a_box_with_rows": Case(
        "huber",
        Term("overlapping", view="raw"),
        fixed=(0.0256061, Term("l1")),
        constraints=[
            Limits(-0.413706, 1.03427),
            Limits(-0.206853, 0.620559, DATA["overlap_in_a_box_with_rows/A"]),
        ],
        budget=13194.3,
        sparse=True,
    ),
    "cox_net_with_a_sum": Case(
        "efron",
        Term("net"),
        constraints=[Rising(), total(0.509344, 16)],
        budget=108328,
        standardize=False,
    ),
    "net_constant_on_the_simplex": Case(
        "absolute",
        Term("net", view="raw"),
        fixed=(0.0285357, Term("overlapping", view="scaled")),
        constraints=[total(1.61553e-05, 4)],
        budget=2.58645e-16,
        size=1e-05,
        intercept=False,
        tol=1e-3,
    ),
    "sparse_groups_on_a_floor": Case(
        "squared",
        Term("sparse groups"),
        constraints=[Rising(), Limits(0.000191786)],
        budget=3.21491,
    ),
    "slope_and_trend_with_a_sum": Case(
        "huber",
        Term("slope", first=1),
        fixed=(1.31313e-07, Term("trend", first=1)),
        constraints=[Rising(), total(1.05739e-05, 110)],
        budget=7.07549e-05,
        size=1e-05,
        sparse=True,
    ),
    "cox_nearly_separated": Case(
        "cox",
        Term("sparse groups", view="raw"),
        constraints=[Limits(-0.0482959, 0.144888, DATA["cox_nearly_separated/A"])],
        budget=71.6535,
        intercept=False,
        tol=1e-3,
    ),
    "cox_separated_in_a_box": Case(
        "cox",
        Term("generalized", view="scaled", D=DATA["cox_separated_in_a_box/D"]),
        constraints=[Limits(0.000171032, 0.470339)],
        budget=0,
        intercept=False,
    ),
    "logistic_slope_with_rows": Case(
        "logistic",
        Term("slope", first=1, view="raw"),
        constraints=[Rising(), Limits(-0.113794, 0.341383, DATA["logistic_slope_with_rows/A"])],
        lam=1.73871e-05,
        standardize=False,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_fit_agrees_with_cvxpy(name):
    assert posed(name).faults() == []


@pytest.mark.parametrize("seed", range(2))
def test_nearly_separated_classes_are_fitted_whatever_the_round_off(seed, monkeypatch):
    X = DATA["trend_in_a_box/X"]
    jitter = 1 + 1e-15 * np.random.default_rng(seed).normal(size=X.shape)
    monkeypatch.setitem(DATA, "trend_in_a_box/X", X * jitter)
    assert posed("trend_in_a_box").faults() == []


@pytest.mark.parametrize(
    "name", ["cox_groups_on_a_floor", "overlap_in_a_box_with_rows", "cox_net_with_a_sum"]
)
def test_a_paths_first_point_is_within_its_gap(name):
    pair = posed(name)
    data = {"X": pair.X, "y": pair.y, "weights": pair.weights, "offset": pair.offset}
    first = pair.model.path(**data, points=1)[0]
    best = pair.model.fit(**data, lam=first.lam).objective
    assert (first.objective - best) / pair.unit <= first.gap + 1e-8


@pytest.mark.parametrize("lam", [1e5, 2.7e6, 1e8, None], ids=lambda lam: str(lam or "first"))
def test_the_gap_bounds_the_error_at_a_huge_lambda(lam):
    """The sum makes the L1 part a constant, far larger than the loss, wherever b >= 0.

    The reference leaves that constant out, and so has nothing large to cancel.
    """
    if lam == 1e8:  # The penalty is 1e8 null losses, at the edge of what Clarabel alone resolves.
        pytest.importorskip("ecos")
    pair = posed("net_constant_on_the_simplex")
    X, y, model = pair.X, pair.y, pair.model
    fit = model.fit(X, y, lam=lam) if lam else model.path(X, y, points=1)[0]

    held, shares = pair.conditions[0][1], cp.Variable(4, nonneg=True)
    tied = held * cp.multiply(pair.spread / pair.size, shares)
    rest = (pair.cost + fit.lam * 0.15 * held**2 * cp.sum_squares(shares)) / pair.unit
    best = cp.Problem(cp.Minimize(rest), [cp.sum(shares) == 1, pair.u == tied]).solve("CLARABEL")
    assert fit.coef.min() >= 0
    assert fit.coef.sum() == pytest.approx(held, rel=1e-9, abs=0)
    shares.value = fit.coef / held
    pair.move_to(fit)
    assert fit.gap <= pair.tol
    assert rest.value - best <= fit.gap + 1e-7 * best


def test_a_budget_on_the_roughness_of_a_spline():
    """The penalty is a singular quadratic form, so the fit is a generalized ridge regression."""
    rng = np.random.default_rng(0)
    at = rng.uniform(size=2000)
    y = np.sin(8 * at) + 0.3 * rng.normal(size=2000)
    X = BSpline.design_matrix(at, np.arange(-3, 61) / 57, 3).toarray()
    second = np.diff(np.eye(60), 2, axis=0)
    roughness = second.T @ second

    def ridge(lam):
        return np.linalg.solve(X.T @ X + 2 * len(y) * lam * roughness, X.T @ y)

    lam = brentq(lambda lam: np.sum((second @ ridge(lam)) ** 2) - 0.02, 1e-6, 1e3)
    penalty = pr.CustomPenalty(lambda b: cp.quad_form(b, roughness))
    fit = pr.Model(pr.Squared(), penalty, intercept=False).fit(X, y, budget=0.02)
    assert fit.penalty_value == pytest.approx(0.02, rel=1e-5)
    assert fit.lam == pytest.approx(lam, rel=1e-4)
    assert_allclose(fit.coef, ridge(lam), atol=1e-5)


def test_the_least_budget_of_a_portfolio_forbids_short_sales():
    """Weights that sum to 1 have an L1 norm of at least 1, and just 1 if none is negative."""
    rng = np.random.default_rng(0)
    factors, loadings = rng.normal(size=(252, 3)), rng.normal([[1], [0], [0]], 0.4, size=(3, 500))
    returns, target = 0.01 * factors @ loadings + 0.015 * rng.normal(size=(252, 500)), np.zeros(252)
    invested = pr.Linear(np.ones(500), 1, 1)
    model = pr.Model(pr.Squared(), pr.L1(), constraints=[invested], standardize=False)
    fit = model.fit(returns, target, budget=1)

    # Held assets share the least marginal variance. A short sale of the asset with the most gains
    # the difference, and costs 2 lam.
    marginal = np.cov(returns.T, bias=True) @ fit.coef
    assert fit.coef.min() == 0
    assert_allclose(marginal[fit.coef > 0], marginal.min(), rtol=1e-4)
    assert fit.lam == pytest.approx(np.ptp(marginal) / 2, rel=1e-4)

    path = model.path(returns, target, points=4)
    assert path.lams[0] == pytest.approx(fit.lam, rel=1e-4)
    assert_allclose(path.coefs[0], fit.coef, atol=1e-5)
    assert (path.coefs[1:].min(axis=1) < 0).all()


def test_a_custom_penalty_in_a_box_with_a_sum_cross_validates():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(97, 8)) + rng.normal(size=(97, 1))) * [1, 0.3, 5, 1, 0.3, 1, 0.5, 20]
    y, folds = X[:, :2] @ [0.5, 0.6] + 0.7 * rng.normal(size=97), np.arange(97) % 3
    penalty = pr.CustomPenalty(lambda b: cp.sum_largest(cp.abs(b), 3)).scaled()
    constraints = [pr.Bounds(-0.05, 0.5), pr.Linear(np.ones(8), 1, 1)]
    cv = pr.Model(pr.Huber(0.5), penalty, constraints=constraints).cv(X, y, folds=folds, points=8)

    b, level, lam, out = cp.Variable(8), cp.Variable(), cp.Parameter(nonneg=True), folds == 0
    rows = cp.huber(y - level - X @ b, 0.5) / 2
    largest = cp.sum_largest(cp.abs(cp.multiply(X[~out].std(axis=0), b)), 3)
    objective = cp.Minimize(cp.mean(rows[~out]) + lam * largest)
    problem = cp.Problem(objective, [b >= -0.05, b <= 0.5, cp.sum(b) == 1])
    for lam.value, error in zip(cv.path.lams, cv.fold_errors[0], strict=True):
        problem.solve("CLARABEL")
        assert error == pytest.approx(rows.value[out].mean(), rel=1e-4)


def test_copies_of_genotypes_share_the_coefficient_of_one():
    rng = np.random.default_rng(0)
    X = 1.0 * rng.binomial(2, 0.002 + rng.beta(0.3, 2, 200) / 2, (100, 200))
    signal = X[:, ::20].sum(axis=1)
    y = signal / signal.std() + rng.standard_t(2, 100)
    model = pr.Model(pr.Huber(1), pr.L1(), solver="native")
    once = model.path(X, y)
    thrice = model.path(np.repeat(X, 3, axis=1), y, lams=once.lams)
    assert_allclose(thrice.objectives, once.objectives, atol=1e-7 * once.losses[0])


def test_logistic_ridge_on_ten_powers_of_one_column():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 100)
    X, y = x[:, None] ** np.arange(1, 11), 4 * np.sin(x / 10) + rng.logistic(size=100) > 0
    path = pr.Model(pr.Logistic(), pr.L2(), solver="native").path(X, y)

    Z, theta = np.c_[np.ones(100), (X - X.mean(axis=0)) / X.std(axis=0)], np.zeros(11)
    for fit in path:  # Newton's method, from the last point.
        ridge = 2 * fit.lam * (np.arange(11) > 0)
        for _ in range(8):
            mean = expit(Z @ theta)
            hessian = Z.T * (mean * (1 - mean)) @ Z / 100 + np.diag(ridge)
            theta -= np.linalg.solve(hessian, Z.T @ (mean - y) / 100 + ridge * theta)
        best = np.mean(np.logaddexp(0, Z @ theta) - y * (Z @ theta)) + ridge @ theta**2 / 2
        assert fit.objective == pytest.approx(best, abs=1e-7 * np.log(2))


#: For 12 columns. Each loss is strictly convex in eta, so a budget on the path has one multiplier.
PATHS = {
    "lasso": pr.Model(pr.Squared(), pr.L1()),
    "lasso through cvxpy": pr.Model(pr.Squared(), pr.L1(), solver="cvxpy"),
    "ridge": pr.Model(pr.Squared(), pr.L2()),
    "logistic": pr.Model(pr.Logistic(), pr.L1()),
    "groups": pr.Model(pr.Squared(), pr.GroupL1(np.arange(12) // 3)),
    "fused": pr.Model(pr.Squared(), pr.Fused()),
    "fused lasso": pr.Model(pr.Squared(), pr.Fused() + pr.L1()),
    "trend": pr.Model(pr.Squared(), pr.TrendFilter(1)),
    "zero sum": pr.Model(pr.Squared(), pr.L1(), constraints=[pr.Linear(np.ones(12), 0, 0)]),
    "slope": pr.Model(pr.Squared(), pr.SLOPE()),
    "square root": pr.Model(pr.SquareRoot(), pr.L1()),
    "custom": pr.Model(pr.Squared(), pr.CustomPenalty(cp.norm_inf)),
}


@pytest.mark.parametrize("name", PATHS)
def test_multipliers_at_the_end_of_a_budget_path_are_the_penalized_paths_lambdas(name):
    rng, model = np.random.default_rng(0), PATHS[name]
    X = rng.normal(size=(80, 12)) + 0.5 * rng.normal(size=(80, 1))
    y = X[:, :4] @ [1, 1, -1, -0.5] + rng.logistic(size=80)
    y = y > 0 if name == "logistic" else y
    penalized = model.path(X, y, points=11, min_ratio=1e-4)
    constrained = model.path(X, y, budgets=penalized.budgets)
    assert_allclose(constrained.lams[-5:], penalized.lams[-5:], rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_slack_budget_on_wide_data_whose_bounds_make_the_fit_unique(seed):
    from scipy.optimize import lsq_linear

    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(12, 16)) + 2 * rng.normal(size=(12, 1)), rng.normal(size=12)
    model = pr.Model(pr.Squared(), pr.SLOPE(), constraints=[pr.Bounds(1e-3)], tol=1e-3)
    best = lsq_linear(X - X.mean(axis=0), y - y.mean(), (1e-3, np.inf), "bvls").x
    assert_allclose(model.fit(X, y, budget=1e4).coef, best, atol=1e-9)


@pytest.mark.parametrize("view", ["raw", "scaled"])
@pytest.mark.parametrize("seed", range(3))
def test_a_slack_budget_on_wide_data_whose_cap_on_groups_makes_the_fit_unique(seed, view):
    rng = np.random.default_rng(seed)
    X, y = 1.0 * (rng.normal(size=(12, 16)) > 0.3), rng.gamma(2, size=12)
    cap = getattr(pr.GroupL1(np.arange(16) // 4), view)() <= 0.3
    fit = pr.Model(pr.Gamma(), pr.GroupL1(np.arange(16) // 3), constraints=[cap]).fit(
        X, y, budget=99
    )
    b, eta = cp.Variable(16), cp.Variable(12)
    seen = cp.multiply(X.std(axis=0) if view == "scaled" else 1, b)
    limits = [
        eta == X @ b + cp.Variable(),
        2 * sum(cp.norm(seen[j : j + 4]) for j in range(0, 16, 4)) <= 0.3,
    ]
    cp.Problem(cp.Minimize(y @ cp.exp(-eta) + cp.sum(eta)), limits).solve("CLARABEL")
    assert fit.lam == 0
    assert_allclose(fit.coef, b.value, atol=2e-4)
