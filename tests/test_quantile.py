"""The simplex method for Absolute and Quantile, against HiGHS."""

from dataclasses import dataclass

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

    def run(self, method, **arguments):
        model = pr.Model(
            pr.Quantile(self.tau),
            pr.WeightedL1(self.rates),
            fixed=self.fixed * pr.L1() if self.fixed else None,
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
    return Case(X, y, weights, rates, fixed, tau, bool(rng.random() < 0.7), rng.random() < 0.3)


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


@pytest.mark.parametrize("kind", ["plain", "ties", "duplicates"])
def test_tall_data(kind):
    case = make_case(1, 3000, 6, kind)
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
    case.X = case.X[:, :1] + 1e-4 * case.X
    fit = case.run("path", form=form, points=10)[9]
    loss, penalty = case.measure(fit)
    assert loss + fit.lam * penalty == pytest.approx(case.highs(fit.lam), rel=1e-7)
