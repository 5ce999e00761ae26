"""The native solvers for Absolute and Quantile, against HiGHS and hand-written CVXPY."""

import tracemalloc
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import penreg as pr


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    rates: np.ndarray
    fixed: float = 0.0
    tau: float = 0.5
    intercept: bool = True
    sparse: bool = False
    signs: np.ndarray | None = None

    @property
    def bounds(self):
        signs = np.zeros(len(self.rates)) if self.signs is None else self.signs
        return np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)

    def run(self, method, **arguments):
        model = pr.Model(
            pr.Quantile(self.tau),
            pr.WeightedL1(self.rates),
            fixed=self.fixed * pr.L1() if self.fixed else None,
            constraints=[] if self.signs is None else [pr.Bounds(*self.bounds)],
            intercept=self.intercept,
            standardize=False,
            solver="native",
        )
        X = scipy.sparse.csr_array(self.X) if self.sparse else self.X
        return getattr(model, method)(X, self.y, weights=self.weights, **arguments)

    def measure(self, fit):
        """The loss with the fixed penalty, and the penalty."""
        r, size = self.y - self.X @ fit.coef - fit.intercept, np.abs(fit.coef)
        loss = np.average(r * (self.tau - (r < 0)), weights=self.weights)
        return loss + self.fixed * size.sum(), self.rates[size > 0] @ size[size > 0]

    def highs(self, lam=0.0, budget=None, most_loss=None):
        """The least objective or, given `most_loss`, the least penalty."""
        kept = np.isfinite(self.rates)
        X, n, w = self.X[:, kept], len(self.y), self.weights / self.weights.sum()
        penalty = np.r_[self.rates[kept], self.rates[kept], np.zeros(2 * n + 2)]
        loss = np.r_[np.full(2 * kept.sum(), self.fixed), self.tau * w, (1 - self.tau) * w, 0, 0]
        one, eye = np.full((n, 1), float(self.intercept)), scipy.sparse.eye_array(n)
        equations = scipy.sparse.hstack([X, -X, eye, -eye, one, -one])
        within = {} if budget is None else {"A_ub": [penalty], "b_ub": [budget]}
        cost = loss + lam * penalty
        if most_loss is not None:
            cost, within = penalty, {"A_ub": [loss], "b_ub": [most_loss]}
        tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
        lower, upper = self.bounds
        most = np.r_[upper[kept], -lower[kept], np.full(2 * n + 2, np.inf)]
        within["bounds"] = np.c_[np.zeros(len(most)), most]
        return linprog(cost, A_eq=equations, b_eq=self.y, options=tight, **within).fun


def make_case(seed, n, p, kind):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) if kind == "plain" else 1.0 * (rng.random((n, p)) < 0.3)
    y = X[:, :3].sum(axis=1) + rng.standard_t(3, n)
    if kind != "plain":
        y = np.full(n, 2.0) if kind == "constant" else np.round(y)
    if kind == "duplicates":
        rows = rng.integers(n, size=n)
        X, y = X[rows][:, rng.integers(p, size=p)], y[rows] + (rng.random(n) < 0.1)
    weights, rates = np.ones(n), np.ones(p)
    if rng.random() < 0.5:
        weights[1:] = rng.integers(0, 4, n - 1)
    if rng.random() < 0.5:
        rates = rng.choice([0.5, 1, 3, np.inf], p)
        rates[: min(2, np.count_nonzero(weights) - 1)] = 0
    fixed, tau = rng.choice([0, 0, 0.01]), rng.choice([0.5, 0.5, 0.1, 0.75])
    intercept, sparse = bool(rng.random() < 0.7), rng.random() < 0.3
    signs = rng.choice([-1, 0, 1, 1], p) if rng.random() < 0.4 else None
    return Case(X, y, weights, rates, fixed, tau, intercept, sparse, signs)


CASES = st.builds(
    make_case,
    st.integers(0, 10**6),
    st.sampled_from([2, 7, 20, 41]),
    st.sampled_from([1, 4, 25, 250]),
    st.sampled_from(["plain", "ties", "duplicates", "constant"]),
)
seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@seeded
@given(CASES)
def test_paths_reach_the_optimum(case):
    path = case.run("path", points=20)
    for fit in (path[0], path[7], path[19], case.run("fit", lam=path.lams[12])):
        loss, penalty = case.measure(fit)
        assert loss + fit.lam * penalty == pytest.approx(case.highs(fit.lam), abs=1e-9)


@seeded
@given(CASES)
def test_the_top_is_where_the_fit_first_moves(case):
    path = case.run("path", points=2, min_ratio=1 - 1e-6)
    assert path.budgets[0] == 0
    assert path.budgets[1] > 0 or case.measure(path[0])[0] == pytest.approx(case.highs(), abs=1e-9)


@seeded
@given(CASES)
def test_budgets_are_met_with_their_least_multiplier(case):
    corners = case.run("path", points=5).budgets
    budgets = [0.0, corners[1], 0.6 * corners[3], 2 * corners[4] + 1]
    path = case.run("path", budgets=budgets)
    for index, budget in enumerate(budgets):
        lam, (loss, penalty) = path.lams[index], case.measure(path[index])
        assert penalty <= budget * (1 + 1e-9)
        assert loss == pytest.approx(case.highs(budget=budget), abs=1e-9)
        assert loss + lam * budget == pytest.approx(case.highs(lam), abs=1e-9)
        assert lam == 0 or case.run("fit", lam=lam * (1 - 1e-6)).budget > budget


@seeded
@given(CASES)
def test_lambda_zero_gives_the_fit_of_least_penalty(case):
    loss, penalty = case.measure(case.run("fit", lam=0))
    assert loss == pytest.approx(case.highs(), abs=1e-9)
    assert penalty == pytest.approx(case.highs(most_loss=loss + 1e-13), abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "signs"),
    [("plain", None), ("ties", None), ("duplicates", None), ("plain", [1, -1, -1, 0, 1, 1])],
)
def test_tall_data(kind, signs):
    case = make_case(1, 3000, 6, kind)
    case.signs = signs and np.array(signs)
    path = case.run("path", points=30)
    for fit in (path[10], case.run("fit", lam=0)):
        loss, penalty = case.measure(fit)
        assert loss + fit.lam * penalty == pytest.approx(case.highs(fit.lam), abs=1e-9)


@pytest.mark.parametrize("penalty", [None, pr.L1()])
def test_sums_of_losses_with_offsets_agree_with_cvxpy(penalty):
    case, loss = make_case(2, 41, 4, "plain"), 2 * pr.Absolute() + pr.Quantile(0.8)
    arguments = {"offset": np.sin(np.arange(41))} | ({"lam": 0.3} if penalty else {})
    ours, theirs = (
        pr.Model(loss, penalty, solver=solver).fit(case.X, case.y, **arguments)
        for solver in ("auto", "cvxpy")
    )
    assert ours.solver.startswith("native")
    assert ours.objective == pytest.approx(theirs.objective, rel=1e-7)


@pytest.mark.parametrize("form", ["penalized", "constrained"])
def test_nearly_collinear_columns_down_to_tiny_lambdas(form):
    case = make_case(1006, 60, 200, "ties")
    case.X, case.signs = case.X[:, :1] + 1e-4 * case.X, None
    fit = case.run("path", form=form, points=10)[9]
    loss, penalty = case.measure(fit)
    assert loss + fit.lam * penalty == pytest.approx(case.highs(fit.lam), rel=1e-7)


def group_norms(b):
    return np.sqrt(3) * cp.sum(cp.norm(cp.reshape(b, (-1, 3), order="C"), axis=1))


#: For p columns: the penalty, its formula, and the bounds.
BEYOND_THE_SIMPLEX = {
    "box": lambda p: (pr.L1(), cp.norm1, (-0.3, 0.6)),
    "ridge": lambda p: (pr.L2(), cp.sum_squares, None),
    "net": lambda p: (pr.ElasticNet(0.5), lambda b: cp.norm1(b) / 2 + cp.sum_squares(b) / 4, None),
    "bridge": lambda p: (pr.Lq(1.5), lambda b: cp.sum(cp.abs(b) ** 1.5), (0, 1)),
    "groups": lambda p: (pr.GroupL1(np.arange(p) // 3), group_norms, None),
    "sparse groups": lambda p: (
        pr.GroupL1(np.arange(p) // 3) + pr.L1(),
        lambda b: group_norms(b) + cp.norm1(b),
        (0, np.inf),
    ),
    "groups in a box": lambda p: (
        pr.GroupL1(np.arange(p) // 3) + pr.L1(),
        lambda b: group_norms(b) + cp.norm1(b),
        (0, 5),
    ),
}
each_penalty = pytest.mark.parametrize("name", BEYOND_THE_SIMPLEX)


def quantile_model(name, p):
    penalty, _, bounds = BEYOND_THE_SIMPLEX[name](p)
    constraints = [pr.Bounds(*bounds)] if bounds else []
    solver = "auto" if name == "groups in a box" else "native"  # That pair has no known prox.
    return pr.Model(
        pr.Quantile(0.3), penalty, constraints=constraints, standardize=False, solver=solver
    )


def clarabel(name, X, y, lam):
    """The least objective, and the coefficients that reach it."""
    _, formula, bounds = BEYOND_THE_SIMPLEX[name](X.shape[1])
    b = cp.Variable(X.shape[1])
    r = y - X @ b - cp.Variable()
    objective = cp.mean(cp.maximum(0.3 * r, -0.7 * r)) + lam * formula(b)
    lower, upper = bounds or (-np.inf, np.inf)
    box = [lower <= b] * (lower > -np.inf) + [b <= upper] * (upper < np.inf)
    problem = cp.Problem(cp.Minimize(objective), box)
    tol = 1e-8 if name == "bridge" else 1e-10  # Clarabel gets no further on the powers.
    return problem.solve("CLARABEL", tol_gap_abs=tol, tol_gap_rel=tol), b.value


@each_penalty
@pytest.mark.parametrize(
    ("n", "p", "kind"), [(60, 6, "ties"), (15, 90, "plain"), (20, 24, "duplicates")]
)
def test_penalties_beyond_the_simplex_reach_the_optimum_in_both_forms(name, n, p, kind):
    case, model = make_case(3, n, p, kind), quantile_model(name, p)
    path = model.path(case.X, case.y, points=5)
    for fit in (path[1], path[2]):
        best, coef = clarabel(name, case.X, case.y, fit.lam)
        assert fit.objective == pytest.approx(best, abs=1e-7)
        if kind == "plain" and name not in ("ridge", "bridge"):
            assert np.array_equal(fit.coef == 0, np.abs(coef) < 1e-6)

        same = model.fit(case.X, case.y, budget=fit.budget)
        assert same.penalty_value <= fit.budget * (1 + 1e-9)
        assert same.loss == pytest.approx(fit.loss, abs=1e-7)
        dual_value = clarabel(name, case.X, case.y, same.lam)[0] - same.lam * fit.budget
        assert same.loss == pytest.approx(dual_value, abs=1e-7)
        assert same.lam == 0 or model.fit(case.X, case.y, lam=0.99 * same.lam).budget > fit.budget


@pytest.mark.parametrize("name", ["box", "net", "groups"])
def test_lambda_max_beyond_the_simplex_is_where_a_fit_to_ties_first_moves(name):
    case = make_case(4, 60, 6, "ties")
    path = quantile_model(name, 6).path(case.X, case.y, points=2, min_ratio=0.999)
    assert path.budgets[0] == 0 < path.budgets[1]
    assert path[0].loss == pytest.approx(clarabel(name, case.X, case.y, path.lams[0])[0], abs=1e-7)


def test_ridge_ends_at_the_shortest_perfect_fit_with_a_multiplier_of_zero():
    case, model = make_case(5, 10, 30, "plain"), quantile_model("ridge", 30)
    shortest = np.linalg.pinv(case.X - case.X.mean(axis=0)) @ case.y
    for budget in (shortest @ shortest, 1e3):
        fit = model.fit(case.X, case.y, budget=budget)
        assert fit.lam == 0
        assert fit.coef == pytest.approx(shortest, abs=1e-6)


@each_penalty
def test_one_huge_y_moves_no_fit_beyond_the_simplex(name):
    case, model = make_case(6, 41, 6, "plain"), quantile_model(name, 6)
    large, huge = (model.fit(case.X, np.r_[y, case.y[1:]], lam=0.02) for y in (50, 1e12))
    assert huge.coef == pytest.approx(large.coef, abs=1e-5)


@pytest.mark.parametrize("penalty", [pr.L1(), pr.ElasticNet(0.5)])
def test_the_multipliers_of_sign_bounds_agree_with_cvxpy(penalty):
    case = make_case(7, 41, 6, "plain")
    ours, theirs = (
        pr.Model(pr.Absolute(), penalty, constraints=[pr.Bounds(upper=0)], solver=solver).fit(
            case.X * [1, 1, -1, 1, 1, 1], case.y, lam=0.02
        )
        for solver in ("native", "cvxpy")
    )
    assert ours.multipliers[0].max() > 0
    assert ours.multipliers[0] == pytest.approx(theirs.multipliers[0], abs=1e-6)


def test_a_native_method_that_falls_short_raises_or_gives_way_to_cvxpy(monkeypatch):
    monkeypatch.setattr("penreg.solvers.proximal.lagrangian._MOST_ROUNDS", 1)
    case, native = make_case(8, 41, 6, "plain"), quantile_model("ridge", 6)
    with pytest.raises(pr.ConvergenceError, match="augmented Lagrangian"):
        native.fit(case.X, case.y, lam=0.1)
    fit = pr.Model(native.loss, pr.L2(), standardize=False).fit(case.X, case.y, lam=0.1)
    assert "clarabel" in fit.solver
    assert fit.objective == pytest.approx(clarabel("ridge", case.X, case.y, 0.1)[0], abs=1e-7)


def test_a_tall_path_does_not_keep_a_full_dual_for_each_point():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 2))
    y, model = X[:, 0] + rng.normal(size=len(X)), pr.Model(pr.Quantile(0.3), pr.L1())
    model.path(X[:2000], y[:2000], points=3)  # Loads the kernels.
    tracemalloc.start()
    try:
        path = model.path(X, y, points=200)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(path) * y.nbytes
