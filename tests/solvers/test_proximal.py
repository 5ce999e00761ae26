"""The native methods for penalties with a prox, and for Linear, against hand-written CVXPY."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import penreg as pr
from penreg.solvers.proximal.newton import proximal_step
from penreg.terms.context import Context

each_form = pytest.mark.parametrize("form", ["lam", "budget"])
each_shape = pytest.mark.parametrize("shape", [(60, 20), (30, 120)], ids=["tall", "wide"])
#: Clarabel's zeros are below this, and the non-zeros of these problems are far above it.
NOTHING = 1e-6


def runs(n, p):
    """Columns whose scales differ thirtyfold, and two runs of equal coefficients."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n, p)) + 0.5) * 10 ** rng.uniform(-0.75, 0.75, p)
    return X, 1 + X[:, 2:7].sum(axis=1) - 0.5 * X[:, 11:16].sum(axis=1) + rng.normal(size=n)


def solve(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-11)
    assert problem.status == cp.OPTIMAL


def fit_like(model, X, y, form, lam, loss, penalty):
    """Fit at lam or at its budget, and check both sides against the solved formulas."""
    budget = float(penalty.value)
    fit = model.fit(X, y, **{form: lam if form == "lam" else budget})
    assert (fit.lam, fit.budget) == pytest.approx((lam, budget), rel=1e-4)
    assert fit.loss + lam * fit.penalty_value == pytest.approx(loss.value + lam * budget, rel=1e-6)
    assert fit.penalty_value <= fit.budget * (1 + 1e-9)
    return fit


def assert_same_zeros(found, reference):
    assert 0 < np.count_nonzero(found) < len(found)
    assert_array_equal(found == 0, np.abs(reference) < NOTHING)


@each_form
@each_shape
@pytest.mark.parametrize("l1", [0, 0.5], ids=["alone", "with L1"])
@pytest.mark.parametrize("loss", ["Squared", "Huber"])
def test_fused_has_exact_ties_and_zeros_on_unequal_scales(loss, l1, shape, form):
    X, y = runs(*shape)
    b = cp.Variable(shape[1])
    r = y - X @ b - cp.Variable()
    mean = cp.mean(r**2 if loss == "Squared" else cp.huber(r, 2)) / 2
    penalty = cp.tv(b) + l1 * X.std(axis=0) @ cp.abs(b)  # Fused is in the data's units; L1 is not.
    solve(mean + 0.3 * penalty)

    term = pr.Fused() + l1 * pr.L1() if l1 else pr.Fused()
    model = pr.Model(pr.Squared() if loss == "Squared" else pr.Huber(2), term, solver="native")
    fit = fit_like(model, X, y, form, 0.3, mean, penalty)
    assert_allclose(fit.coef, b.value, atol=1e-4)
    assert_same_zeros(np.diff(fit.coef), np.diff(b.value))
    if l1:
        assert_same_zeros(fit.coef, b.value)


@each_form
@each_shape
def test_the_zero_sum_lasso(shape, form):
    X, y = runs(*shape)
    b = cp.Variable(shape[1])
    mean, penalty = cp.mean((y - X @ b - cp.Variable()) ** 2) / 2, X.std(axis=0) @ cp.abs(b)
    solve(mean + 0.3 * penalty, [balance := cp.sum(b) == 0])

    zero_sum = pr.Linear(np.ones(shape[1]), 0, 0)
    model = pr.Model(pr.Squared(), pr.L1(), constraints=[zero_sum], solver="native")
    fit = fit_like(model, X, y, form, 0.3, mean, penalty)
    assert abs(fit.coef.sum()) <= 1e-9 * np.abs(fit.coef).sum()
    assert_allclose(fit.coef, b.value, atol=1e-4)
    assert_same_zeros(fit.coef, b.value)
    assert_allclose(fit.multipliers[0], balance.dual_value, rtol=1e-3)


def test_a_zero_sum_path_starts_at_half_the_range_of_the_gradient():
    """The constraint's multiplier shifts every gradient alike, at best to centre their range."""
    X, y = runs(30, 120)
    options = {"constraints": [pr.Linear(np.ones(120), 0, 0)], "standardize": False}
    model = pr.Model(pr.Squared(), pr.L1(), solver="native", **options)
    path = model.path(X, y, points=2, min_ratio=0.99)
    assert path.lams[0] == pytest.approx(np.ptp((y - y.mean()) @ X / 30) / 2, rel=1e-6)
    assert np.count_nonzero(path.coefs, axis=1).tolist() == [0, 2]


@each_form
@each_shape
@pytest.mark.parametrize("fused", [False, True], ids=["lasso", "fused lasso"])
def test_inequalities_hold_and_only_those_that_bind_are_priced(fused, shape, form):
    X, y = runs(*shape)
    columns = np.arange(shape[1])
    A = 1.0 * np.array([columns < 7, columns == 18, columns >= 0])
    b = cp.Variable(shape[1])
    mean = cp.mean((y - X @ b - cp.Variable()) ** 2) / 2
    penalty = X.std(axis=0) @ cp.abs(b) + fused * cp.tv(b)
    solve(mean + 0.2 * penalty, held := [A[0] @ b <= 0.25, A[1] @ b >= 0.5, cp.abs(A[2] @ b) <= 50])

    rows = pr.Linear(A, [-np.inf, 0.5, -50], [0.25, np.inf, 50])
    term = pr.L1() + pr.Fused() if fused else pr.L1()
    model = pr.Model(pr.Squared(), term, constraints=[rows], solver="native")
    fit = fit_like(model, X, y, form, 0.2, mean, penalty)
    assert_allclose(A[:2] @ fit.coef, [0.25, 0.5], rtol=1e-9)
    assert_allclose(fit.coef, b.value, atol=1e-4)
    assert_same_zeros(fit.coef, b.value)
    assert_allclose(fit.multipliers[0], [held[0].dual_value, -held[1].dual_value, 0], rtol=1e-3)


def steps(n):
    rng = np.random.default_rng(0)
    return np.repeat([0, 2, -1, 1, 0.5], n // 5) + 0.5 * rng.normal(size=n)


@each_form
@pytest.mark.parametrize("intercept", [False, True])
def test_a_weighted_step_function(intercept, form):
    y, weights = steps(500), np.random.default_rng(1).uniform(0.5, 2, 500)
    b = cp.Variable(500)
    mean, penalty = weights / weights.sum() @ (y - b) ** 2 / 2, cp.tv(b)
    solve(500 * (mean + 0.01 * penalty))

    model = pr.Model(pr.Squared(), pr.Fused(), intercept=intercept, solver="native")
    X, target = scipy.sparse.eye_array(500), 0.01 if form == "lam" else float(penalty.value)
    fit = model.fit(X, y, weights=weights, **{form: target})
    assert (fit.lam, fit.budget) == pytest.approx((0.01, penalty.value), rel=1e-5)
    assert_allclose(fit.predict(X), b.value, atol=1e-6)
    assert_same_zeros(np.diff(fit.coef), np.diff(b.value))


def assert_fused_prox(v, weight, b, atol):
    """The partial sums of b - v are a subgradient of weight Σ |b_j+1 - b_j|."""
    sums, jumps = np.cumsum(b - v), np.diff(b)
    assert abs(sums[-1]) <= atol
    assert np.abs(sums).max() <= weight + atol
    assert_allclose(sums[:-1][jumps != 0], weight * np.sign(jumps[jumps != 0]), atol=atol)


@pytest.mark.parametrize("form", [{"lam": 1e-3}, {"budget": 7.0}], ids=["lam", "budget"])
def test_a_long_step_function_is_optimal_in_linear_memory(form):
    n, model = 100_000, pr.Model(pr.Squared(), pr.Fused(), intercept=False, solver="native")
    model.fit(scipy.sparse.eye_array(50), steps(50), **form)  # Loads the kernels.
    X, y = scipy.sparse.eye_array(n), steps(n)
    tracemalloc.start()
    try:
        fit = model.fit(X, y, **form)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * y.nbytes
    assert_fused_prox(y, n * fit.lam, fit.coef, atol=1e-6 * n * fit.lam)
    assert np.abs(np.diff(fit.coef)).sum() == pytest.approx(form.get("budget", fit.budget))
    assert np.count_nonzero(np.diff(fit.coef)) < 100


#: Whole numbers give ties and zeros, and the others give everything else.
NUMBERS = st.integers(-3, 3).map(float) | st.floats(-100, 100, allow_subnormal=False)
VECTORS = arrays(float, st.integers(2, 30), elements=NUMBERS, fill=st.nothing())
STEPS = st.sampled_from([0.5, 1.0]) | st.floats(1e-3, 1e3)


def prepared(penalty, size):
    return penalty.prepare(Context.unnamed(size))


@settings(max_examples=100)
@given(VECTORS, STEPS)
def test_the_prox_of_fused_meets_the_subgradient_conditions(v, step):
    b = prepared(pr.Fused(), len(v)).prox(v, step)
    assert_fused_prox(v, step, b, atol=1e-10 * (100 + step))


@given(st.integers(0, 10**6), st.integers(2, 12), st.sampled_from([0.01, 0.5, 20]))
def test_fused_beside_curvatures_kinks_and_bounds_agrees_with_cvxpy(seed, size, weight):
    rng = np.random.default_rng(seed)
    curvature, linear = 10 ** rng.uniform(-1, 1, size), 3 * rng.normal(size=size)
    kinks = rng.choice([0, 0.3, 2], size)
    lower, upper = rng.choice([-np.inf, -1, 0, 0.2], size), rng.choice([0.2, 1, np.inf], size)
    separable = np.array([curvature, kinks, lower, upper])
    found = prepared(pr.Fused(), size).prox_beside(separable, linear, weight)
    assert_array_equal(found, found.clip(lower, upper))

    b = cp.Variable(size)
    objective = weight * cp.tv(b) + curvature @ b**2 / 2 - linear @ b + kinks @ cp.abs(b)
    box = [b >= lower.clip(-1e3), b <= upper.clip(max=1e3)]
    best = cp.Problem(cp.Minimize(objective), box).solve("CLARABEL")
    b.value = found
    assert objective.value <= best + 1e-7 * (1 + abs(best))


@settings(max_examples=100)
@given(VECTORS, STEPS, st.data())
def test_the_prox_of_slope_meets_the_subgradient_conditions(v, step, data):
    """g is a subgradient of a norm at b if its dual norm is at most 1 and g'b is the norm."""
    others = arrays(float, len(v) - 1, elements=st.sampled_from([0, 0.5, 1]) | st.floats(0.01, 1))
    weights = np.sort(np.append(data.draw(others), 1.0))[::-1]
    b = prepared(pr.SLOPE(weights), len(v)).prox(v, step)
    g, falling = (v - b) / step, lambda values: np.sort(np.abs(values))[::-1]
    assert (falling(g).cumsum() <= weights.cumsum() + 1e-8).all()
    assert g @ b == pytest.approx(weights @ falling(b), rel=1e-8, abs=1e-8)


def test_a_constant_column_takes_its_share_of_a_sum():
    X, y = runs(30, 6)
    X[:, 2] = 1.0
    options = {"constraints": [pr.Linear(np.ones(6), 1, 1)], "standardize": False}
    model = pr.Model(pr.Squared(), pr.L2(), fixed=0.01 * pr.L1(), solver="native", **options)
    np.testing.assert_allclose(model.fit(X, y, lam=1e6).coef, 1 / 6, rtol=1e-4)


def test_a_fused_run_on_a_bound_is_priced_in_every_column():
    """With the whole run held up by the bound, the prices add up to the loss's slope along it."""
    X, y = runs(30, 12)
    X, y = X * np.geomspace(0.3, 3, 12), y - 5 * (X * np.geomspace(0.3, 3, 12)).sum(axis=1)
    fit = pr.Model(pr.Squared(), pr.Fused(), constraints=[pr.Bounds(0.1)]).fit(X, y, lam=1e3)
    assert (fit.coef == 0.1).all()
    slope = (y - fit.predict(X)) @ X.sum(axis=1) / len(y)
    assert fit.multipliers[0].sum() == pytest.approx(slope, rel=1e-6)


def test_fused_spectra_stay_native():
    """Neighbouring columns that correlate above 0.9999 need very long proximal steps."""
    rng = np.random.default_rng(0)
    X = 30 * rng.normal(size=(80, 1)) + rng.normal(size=(80, 60)).cumsum(axis=1).cumsum(axis=1) / 50
    y = X[:, 20] - X[:, 25] + 0.01 * rng.normal(size=80)
    path = pr.Model(pr.Squared(), pr.Fused(), solver="native").path(X, y, points=6, min_ratio=1e-6)
    b = cp.Variable(60)
    loss = cp.sum_squares(y - y.mean() - (X - X.mean(axis=0)) @ b) / 160
    best = cp.Problem(cp.Minimize(loss + path.lams[-1] * cp.tv(b))).solve("CLARABEL")
    assert path.objectives[-1] == pytest.approx(best, abs=1e-6 * y.var())


@pytest.mark.parametrize("name", ["SLOPE with L1", "fused", "zero-sum SLOPE"])
def test_a_loose_tol_ends_points_early_with_gaps_that_bound_their_errors(name):
    X, y = runs(30, 40)
    X, tol, weights = X / X.std(axis=0), 1e-3, np.linspace(2, 1, 40)
    b, zero_sum = cp.Variable(40), name == "zero-sum SLOPE"
    term, penalty = pr.SLOPE(weights), cp.dotsort(cp.abs(b), weights)
    if name == "fused":
        term, penalty = pr.Fused() + pr.L1(), cp.tv(b) + cp.norm1(b)
    if name == "SLOPE with L1":
        term, penalty = term + pr.L1(), penalty + cp.norm1(b)
    rows = [pr.Linear(np.ones(40), 0, 0)] * zero_sum
    model = pr.Model(pr.Squared(), term, constraints=rows, tol=tol, solver="native")
    lams, mean = np.geomspace(1, 0.02, 12), cp.mean((y - X @ b - cp.Variable()) ** 2) / 2
    path = model.path(X, y, lams=lams)
    assert zero_sum or tol / 100 < path.gaps.max()
    for point in (3, 7, 11):
        fit, objective = path[point], mean + lams[point] * penalty
        solve(objective, [cp.sum(b) == 0] * zero_sum)
        error = (fit.loss + fit.lam * fit.penalty_value - objective.value) / (y.var() / 2)
        assert abs(error) - 1e-9 <= fit.gap <= tol
    budget = float(penalty.value)
    assert model.fit(X, y, budget=budget).penalty_value == pytest.approx(budget, rel=1e-8)


@pytest.mark.parametrize("term", [pr.L1(), pr.Fused() + pr.L1(), pr.SLOPE()], ids=repr)
def test_a_step_on_the_last_pattern_saves_most_of_the_line_search(term, monkeypatch):
    trials = []

    def counted(problem, centre, pattern, floor):
        step = proximal_step(problem, centre, pattern, floor)
        if pattern is not None:
            trials.append((step.trials, proximal_step(problem, centre, None, floor).trials))
        return step

    monkeypatch.setattr("penreg.solvers.proximal.lagrangian.proximal_step", counted)
    model = pr.Model(pr.Squared(), term, constraints=[pr.Linear(np.ones(120), 0, 0)])
    model.path(*runs(30, 120), lams=np.geomspace(1, 0.05, 20))
    with_pattern, without = np.sum(trials, axis=0)
    assert with_pattern < without / 2


def test_a_least_penalty_within_bounds_alone():
    """Its subproblem has no rows at all."""
    X, y = runs(30, 20)
    model = pr.Model(pr.Huber(1.0), pr.Fused() + pr.L1().raw(), constraints=[pr.Bounds(lower=0.01)])
    assert_allclose(model.fit(X, y, budget=20 * 0.01).coef, 0.01)


@pytest.mark.parametrize("penalty", [pr.L1(), pr.Fused()], ids=repr)
def test_zeros_and_ties_that_an_ordering_shares_are_exact(penalty):
    rng = np.random.default_rng(0)
    scales = 10 ** rng.uniform(-1, 2, 15)
    X = (rng.normal(size=(120, 15)) + rng.normal(size=(120, 1))) * scales
    y = X / scales @ rng.normal(size=15) + rng.normal(size=120)
    rising = pr.Linear(np.diff(np.eye(15), axis=0), lower=0)
    path = pr.Model(pr.Squared(), penalty, constraints=[rising], solver="native").path(X, y)
    sizes = np.abs(np.diff(path.coefs) if isinstance(penalty, pr.Fused) else path.coefs)
    assert not ((sizes > 0) & (sizes < 1e-9)).any()


@pytest.mark.parametrize("intercept", [False, True])
def test_a_step_function_does_not_depend_on_its_level(intercept):
    y = np.repeat([0.0, 3, -1, 2], 1500) + np.random.default_rng(0).normal(size=6000)
    model = pr.Model(pr.Squared(), pr.Fused(), intercept=intercept, standardize=False)
    identity = scipy.sparse.eye_array(len(y))
    low, high = (model.fit(identity, y + level, budget=12) for level in (0, 1e7))
    assert high.lam == pytest.approx(low.lam, rel=1e-5)
    assert_allclose(high.predict(identity) - 1e7, low.predict(identity), atol=1e-5)
    assert_allclose(model.fit(identity, y, budget=1e9).predict(identity), y, atol=1e-12)
