"""Users' own terms: checked, refused by name, solved as written, and carried between processes."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import penreg as pr

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 6)) * [1, 2, 0.5, 1, 3, 1]
y = X @ [2, -1, 1, 0, 0, 0] + rng.normal(size=60)


class Expectile(pr.Loss):
    def expression(self, y, eta):
        return 4 * cp.pos(y - eta) ** 2 + cp.neg(y - eta) ** 2

    def value(self, y, eta):
        return np.where(y > eta, 4, 1) * (y - eta) ** 2

    def gradient(self, y, eta):
        return np.where(y > eta, 8, 2) * (eta - y)

    def curvature(self, y, eta):
        return np.where(y > eta, 8.0, 2.0)


class RisingL1(pr.Penalty):
    def expression(self, beta):
        return np.arange(1, beta.size + 1) @ cp.abs(beta)

    def value(self, beta):
        return np.arange(1, len(beta) + 1) @ np.abs(beta)

    def shrinkage(self, size):
        return pr.WeightedL1(np.arange(1, size + 1)).shrinkage(size)


def assert_solves(fit, loss, penalty):
    """Compare with the same problem, on unstandardized columns, written in plain CVXPY."""
    beta, intercept = cp.Variable(X.shape[1]), cp.Variable()
    objective = cp.mean(loss.expression(y, X @ beta + intercept))
    problem = cp.Problem(cp.Minimize(objective + fit.lam * penalty.expression(beta)))
    assert fit.objective == pytest.approx(problem.solve(solver="CLARABEL"), rel=1e-6)
    assert_allclose(fit.coef, beta.value, atol=1e-3)


SOUND = [
    pr.Squared(),
    pr.Absolute(),
    pr.Quantile(0.8),
    pr.Huber(1.0),
    pr.Huber(),
    pr.Gamma(),
    pr.Tweedie(1.3),
    pr.NegativeBinomial(0.7),
    pr.NegativeBinomial(),
    pr.Squared() + 2 * pr.Absolute(),
    pr.L1(),
    pr.L2(),
    pr.Lq(1.5),
    pr.Lq(0.5),
    pr.SCAD(),
    pr.MCP(),
    pr.MultiTaskL1(),
    pr.Nuclear(),
    pr.ElasticNet(0.3),
    pr.WeightedL1([0, 1, 2, 3, 4, 5]),
    pr.WeightedL1([np.inf, 1, 2, 3, 4, 5]),
    pr.AdaptiveL1(),
    pr.TuningFreeL1(),
    pr.GroupL1([0, 0, 1, 1, 2, 2]),
    pr.GroupL1([[0, 1, 2], [2, 3, 4, 5]]),
    pr.GroupL1([0, 0, 1, 1, 2, 2]) + pr.L1(),
    pr.Fused(),
    pr.TrendFilter(1),
    pr.GeneralizedL1(rng.normal(size=(4, 6))),
    pr.Bounds(0, 1),
    pr.Linear(np.ones(6), 1, 1),
    pr.L2() <= 1,
    pr.CustomLoss(lambda y, eta: cp.pos(cp.abs(y - eta) - 0.5)),
    pr.CustomPenalty(cp.norm_inf),
    pr.CustomConstraint(lambda coef: [cp.diff(coef) >= 0]),
    Expectile(),
    RisingL1(),
]


@pytest.mark.parametrize("term", SOUND, ids=lambda term: type(term).__name__)
def test_sound_terms_pass_the_check(term):
    pr.check_term(term)


@pytest.mark.parametrize(
    ("parent", "method"),
    [
        (Expectile, "value"),
        (Expectile, "gradient"),
        (Expectile, "curvature"),
        (RisingL1, "value"),
        (RisingL1, "shrinkage"),
    ],
)
@pytest.mark.parametrize("multiple", [False, True], ids=["alone", "multiple"])
def test_the_check_finds_a_method_that_is_one_percent_off(parent, method, multiple):
    def wrong(self, *arguments):
        right = getattr(parent, method)(self, *arguments)
        return right.times(1.01) if method == "shrinkage" else 1.01 * right

    term = type("Faulty", (parent,), {method: wrong})()
    with pytest.raises(AssertionError, match=f"{method} of .*Faulty"):
        pr.check_term(2 * term if multiple else term)


@pytest.mark.parametrize(
    ("kind", "function", "fault"),
    [
        (pr.CustomLoss, lambda y, eta: cp.sqrt(cp.abs(y - eta)), "not convex"),
        (pr.CustomLoss, lambda y, eta: cp.sum_squares(y - eta), "wrong shape"),
        (pr.CustomLoss, lambda y, eta: y, "not a CVXPY expression"),
        (pr.CustomPenalty, lambda beta: -cp.norm1(beta), "not convex"),
        (pr.CustomPenalty, cp.abs, "wrong shape"),
        (pr.CustomConstraint, lambda coef: [cp.norm2(coef) >= 1], "not convex"),
        (pr.CustomConstraint, cp.sum, "list of CVXPY constraints"),
    ],
)
def test_a_bad_function_is_refused_at_construction(kind, function, fault):
    with pytest.raises(pr.InputError, match=f"culprit.*{fault}"):
        kind(function, name="culprit")


def test_a_function_of_one_size_is_refused_at_the_fit():
    penalty = pr.CustomPenalty(lambda beta: cp.norm1(np.eye(4) @ beta), name="culprit")
    model = pr.Model(pr.Squared(), penalty)
    assert model.fit(X[:, :4], y, lam=0.1).gap <= 1e-7
    with pytest.raises(pr.InputError, match=r"culprit.*6 entries"):
        model.fit(X, y, lam=0.1)


@pytest.mark.parametrize(
    ("base", "expression", "fault"),
    [
        (pr.Loss, lambda self, y, eta: -cp.abs(y - eta), "not convex"),
        (pr.Squared, lambda self, y, eta: cp.sum_squares(y - eta), "wrong shape"),
        (pr.L1, lambda self, beta: -cp.norm1(beta), "not convex"),
        (pr.Penalty, lambda self, beta: cp.abs(beta), "wrong shape"),
    ],
)
def test_a_bad_subclass_is_refused_at_the_fit(base, expression, fault):
    term = type("Culprit", (base,), {"expression": expression, "__module__": __name__})()
    terms = (term, pr.L1()) if isinstance(term, pr.Loss) else (pr.Squared(), term)
    with pytest.raises(pr.InputError, match=f"Culprit.*{fault}"):
        pr.Model(*terms).fit(X, y, lam=0.1)


@pytest.mark.parametrize("parent", [pr.Squared, pr.Absolute, pr.Huber, Expectile])
def test_a_loss_that_overrides_only_its_expression_is_solved_by_it(parent):
    class Lopsided(parent):
        def expression(self, y, eta):
            return cp.square(y - eta) + 3 * cp.pos(y - eta)

    fit = pr.Model(Lopsided(), pr.L1(), standardize=False).fit(X, y, lam=0.3)
    assert_solves(fit, Lopsided(), pr.L1())


@pytest.mark.parametrize("parent", [pr.L1, pr.L2, pr.AdaptiveL1, pr.GroupL1, pr.Fused, RisingL1])
def test_a_penalty_that_overrides_only_its_expression_is_solved_by_it(parent):
    class Largest(parent):
        def expression(self, beta):
            return cp.norm_inf(beta)

    fit = pr.Model(pr.Squared(), Largest(), standardize=False).fit(X, y, lam=0.3)
    assert_solves(fit, pr.Squared(), Largest())


@pytest.mark.parametrize(("loss", "penalty"), [(Expectile(), pr.L1()), (pr.Squared(), RisingL1())])
def test_a_subclass_with_fast_methods_gets_the_native_solver(loss, penalty):
    model = pr.Model(loss, penalty, standardize=False)
    fit = model.fit(X, y, lam=0.3)
    assert fit.solver.startswith("native")
    assert model.explain(X, y).solver == "native"
    assert_solves(fit, loss, penalty)


def model_of_lambdas(slope=3):
    return pr.Model(
        pr.CustomLoss(lambda y, eta: cp.square(y - eta) + slope * cp.pos(y - eta), name="lopsided"),
        pr.L1() + pr.CustomPenalty(lambda beta: cp.norm_inf(beta)),
        constraints=[pr.CustomConstraint(lambda coef: [coef[0] <= 1.5])],
    )


def test_lambdas_cross_validate_in_parallel():
    serial, parallel = (
        model_of_lambdas().cv(X, y, lams=[1, 0.1], folds=3, n_jobs=jobs) for jobs in (1, 2)
    )
    assert_allclose(parallel.fold_errors, serial.fold_errors, rtol=1e-12)


def test_lambdas_survive_pickling():
    model = model_of_lambdas()
    fit = model.fit(X, y, lam=0.1)
    model_again, fit_again = pickle.loads(pickle.dumps((model, fit)))
    assert_allclose(model_again.fit(X, y, lam=0.1).coef, fit.coef, rtol=1e-12)
    assert_allclose(fit_again.predict(X), fit.predict(X), rtol=1e-12)


def test_explain_names_the_solver_and_the_term_in_the_way():
    loss = pr.CustomLoss(lambda y, eta: cp.exp(y - eta) + cp.pos(eta - y), name="lopsided")
    model = pr.Model(loss, pr.L1())
    choice = model.explain(X, y)
    assert choice.solver != "native"
    assert model.fit(X, y, lam=0.1).solver.startswith(choice.solver)
    assert "lopsided" in repr(choice)


@pytest.mark.parametrize("setting", ["degree", "split", "differences"])
def test_a_penalty_may_keep_a_setting_under_an_everyday_name(setting):
    class Norm(pr.Penalty):
        def __init__(self, order):
            setattr(self, setting, order)

        def expression(self, beta):
            return cp.norm(beta, getattr(self, setting))

    X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [8, 0, 0, -8]  # y = 4 x1 + 4 x2
    fit = pr.Model(pr.Squared(), Norm(3)).fit(X, y, lam=1)
    # At equal coefficients, the 3-norm has the slope 2^(-2/3) in each.
    np.testing.assert_allclose(fit.coef, 4 - 2 ** (-2 / 3), atol=1e-3)
