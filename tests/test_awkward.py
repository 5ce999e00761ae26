"""Awkward arrays get the right fit, with any loss, in both forms and on each route."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from sklearn.linear_model import QuantileRegressor

import penreg as pr

#: Each loss for y in units of ``unit``, and the power of ``unit`` by which its value grows.
LOSSES = {
    "squared": (lambda unit: pr.Squared(), 2),
    "absolute": (lambda unit: pr.Absolute(), 1),
    "huber": (lambda unit: pr.Huber(unit), 2),
    "quantile": (lambda unit: pr.Quantile(0.3), 1),
}
FORMS = [{"lam": 0.07}, {"budget": 2.5}]


class Family:
    """The models that share a loss and a solver."""

    def __init__(self, name):
        loss, self.solver = name.split("-")
        self.loss, self.degree = LOSSES[loss]

    def __call__(self, penalty, unit=1.0, **options):
        return pr.Model(self.loss(unit), penalty, solver=self.solver, **options)


ROUTES = [*(f"{loss}-auto" for loss in LOSSES), "squared-cvxpy", "absolute-cvxpy"]


@pytest.fixture(params=ROUTES)
def family(request):
    return Family(request.param)


@pytest.fixture
def model(family):
    return family(pr.L1())


@pytest.fixture
def wide():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(15, 40))
    return X, X[:, :3] @ [2, -1, 1] + 0.3 * rng.normal(size=15)


def assert_same(fit, expected, columns=slice(None)):
    assert fit.objective == pytest.approx(expected.objective, rel=2e-6)
    assert_allclose(fit.scaled_coef[columns], expected.scaled_coef, atol=2e-3)
    assert_array_equal(fit.coef[columns] == 0, expected.coef == 0)


def test_a_constant_column_gets_zero(model, small):
    X, y = small
    for form in [*FORMS, {"lam": 0}]:
        fit = model.fit(np.c_[X, np.full(len(y), 14.62)], y, **form)
        assert fit.coef[-1] == 0
        assert_same(fit, model.fit(X, y, **form), slice(-1))


def test_a_constant_column_is_ordinary_without_an_intercept(family, small):
    X, y = small
    fit = family(None, intercept=False).fit(np.c_[X, np.full(len(y), 14.62)], y)
    assert 14.62 * fit.coef[-1] == pytest.approx(family(None).fit(X, y).intercept, abs=2e-3)


def test_a_column_that_is_constant_in_one_fold(model, small):
    X, y = small
    folds = np.arange(len(y)) % 3
    extended = np.c_[X, np.where(folds == 0, X[:, 0], 14.62)]
    with_it, without = (model.cv(A, y, lams=[0.2, 0.07], folds=folds) for A in (extended, X))
    assert_allclose(with_it.fold_errors[0], without.fold_errors[0], rtol=1e-3)


def test_the_scale_of_a_column_does_not_matter(model, small):
    X, y = small
    scales = np.array([1e-15, 1e15, 1e-7, 1, 1e7, 1e15])
    for form in FORMS:
        fit, expected = model.fit(X * scales, y, **form), model.fit(X, y, **form)
        assert_same(fit, expected)
        assert_allclose(fit.coef * scales, expected.coef, atol=2e-3)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_scale_of_y_rescales_the_fit(family, small, unit):
    X, y = small
    expected = family(pr.L1()).fit(X, y, lam=0.07)
    for form in [{"lam": 0.07 * unit ** (family.degree - 1)}, {"budget": expected.budget * unit}]:
        fit = family(pr.L1(), unit).fit(X, y * unit, **form)
        assert_allclose(fit.coef / unit, expected.coef, atol=2e-3)
        assert_array_equal(fit.coef == 0, expected.coef == 0)


@pytest.mark.parametrize("route", [route for route in ROUTES if "squared" not in route])
def test_a_robust_loss_ignores_how_huge_an_outlier_is(route, small):
    X, y = small
    model = Family(route)(pr.L1())
    for form in FORMS:
        huge, large = (model.fit(X, np.r_[value, y[1:]], **form) for value in (1e10, 100))
        assert_allclose(huge.predict(X), large.predict(X), atol=5e-3)


def test_timestamps_keep_their_slope(model, small):
    X, y = small
    X[:, 0] = np.round(20_000 * (X[:, 0] - X[:, 0].min()) / np.ptp(X[:, 0]))
    shifted = X + np.array([1.7e12, 0, 0, 0, 0, 0])
    for form in FORMS:
        fit, expected = model.fit(shifted, y, **form), model.fit(X, y, **form)
        assert_same(fit, expected)
        assert_allclose(fit.predict(shifted), expected.predict(X), atol=5e-3)


def test_duplicate_columns_change_no_prediction(model, small):
    X, y = small
    doubled = np.c_[X, X[:, 0], -3 * X[:, 1]]
    for form in [*FORMS, {"lam": 0}]:
        fit, expected = model.fit(doubled, y, **form), model.fit(X, y, **form)
        assert fit.objective == pytest.approx(expected.objective, rel=2e-6)
        assert_allclose(fit.predict(doubled), expected.predict(X), atol=5e-3)


def least_l1_interpolant(X, y):
    """The least sum of |standardized coefficients| that fits y exactly."""
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    return linprog(np.ones(2 * X.shape[1]), A_eq=np.c_[Z, -Z], b_eq=y - y.mean()).fun


@pytest.mark.parametrize("form", [{"lam": 1e-6}, {"lam": 0}, {"budget": 1e3}], ids=str)
def test_wide_data_end_at_the_interpolant_of_least_penalty(model, wide, form):
    X, y = wide
    fit = model.fit(X, y, **form)
    assert_allclose(fit.predict(X), y, atol=1e-3)
    assert fit.penalty_value == pytest.approx(least_l1_interpolant(X, y), rel=1e-3)
    assert fit.lam == form.get("lam", 0)


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
def test_wide_ridge_ends_at_the_pseudoinverse(wide, solver):
    X, y = wide
    fit = pr.Model(pr.Squared(), pr.L2(), standardize=False, solver=solver).fit(X, y, lam=0)
    assert_allclose(fit.coef, np.linalg.pinv(X - X.mean(axis=0)) @ (y - y.mean()), atol=1e-5)


def test_wide_data_need_a_penalty(family, wide):
    with pytest.raises(pr.PenregError, match="penalty"):
        family(None).fit(*wide)


def test_constant_y_gives_the_intercept_and_a_finite_grid(model, small):
    X, y = small[0], np.full(41, 3.3)
    path = model.path(X, y, points=4)
    assert np.isfinite(path.lams).all()
    for fit in [path[len(path) - 1], *(model.fit(X, y, **form) for form in FORMS)]:
        assert not fit.coef.any()
        assert fit.intercept == pytest.approx(3.3)


def test_y_that_is_constant_in_one_fold(model, small):
    X, y = small
    folds = np.arange(len(y)) % 3
    y[folds != 0] = 3.3
    cv = model.cv(X, y, lams=[0.2, 0.07], folds=folds, metric="mae")
    assert_allclose(cv.fold_errors[0], np.abs(y[folds == 0] - 3.3).mean(), rtol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
def test_ties_in_y_and_binary_columns(solver):
    rng = np.random.default_rng(2)
    X = rng.integers(0, 2, size=(40, 12))
    y = 2 * X[:, 0] + X[:, 1] + rng.integers(0, 2, size=40)
    model = pr.Model(pr.Absolute(), pr.L1(), standardize=False, solver=solver)
    path = model.path(X, y, points=6, min_ratio=0.01)
    assert not path.coefs[0].any()
    assert model.fit(X, y, lam=0.99 * path.lams[0]).coef.any()
    for i, lam in enumerate(path.lams):
        theirs = QuantileRegressor(alpha=lam / 2).fit(X, y)  # its loss is half of ours
        best = np.abs(y - theirs.predict(X)).mean() + lam * np.abs(theirs.coef_).sum()
        assert path[i].objective == pytest.approx(best, rel=1e-6)
        assert model.fit(X, y, budget=path.budgets[i]).loss == pytest.approx(path[i].loss, rel=1e-6)


def test_one_column_in_any_shape(model, small):
    X, y = small
    expected = model.fit(X[:, :1], y, lam=0.07)
    assert expected.coef[0] > 1
    assert_same(model.fit(X[:, 0], y[:, None], lam=0.07), expected)
    assert_same(model.fit(X[:, :1].tolist(), y.tolist(), lam=0.07), expected)


def test_two_rows(model):
    assert model.fit([0, 1], [1, 3], lam=0).predict([[0], [2]]) == pytest.approx([1, 5], abs=1e-4)
    assert model.fit([0, 1], [1, 3], budget=0.5).coef == pytest.approx([1], abs=1e-4)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unsorted_with_long_indices(X):
    backwards = sparse.csc_array(X[::-1])
    rows = (len(X) - 1 - backwards.indices).astype(np.int64)
    return sparse.csc_array((backwards.data, rows, backwards.indptr.astype(np.int64)), X.shape)


STORAGE = {
    "float32": lambda X: X.astype(np.float32),
    "integer": lambda X: X.astype(np.int8),
    "boolean": lambda X: X.astype(bool),
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "csr matrix": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "integer coo": lambda X: sparse.coo_array(X.astype(int)),
    "lil": sparse.lil_array,
    "unsorted": unsorted_with_long_indices,
}


@pytest.mark.parametrize("route", ["squared-auto", "huber-cvxpy"])
@pytest.mark.parametrize("storage", STORAGE)
def test_storage_does_not_matter_and_inputs_are_unchanged(storage, route, small):
    X, y = (small[0] > 0.3).astype(float), read_only(small[1])
    model, stored = Family(route)(pr.L1()), STORAGE[storage](X)
    for form in FORMS:
        fit = model.fit(stored, y, **form)
        assert_same(fit, model.fit(X, y, **form))
        assert_allclose(fit.predict(stored), X @ fit.coef + fit.intercept)
    fresh = STORAGE[storage](X)
    assert (stored != fresh).sum() == 0
    assert_array_equal(getattr(stored, "indices", 0), getattr(fresh, "indices", 0))


def test_sparse_data_too_large_to_be_made_dense():
    rng = np.random.default_rng(3)
    X = sparse.random_array((100_000, 100_000), density=2e-5, format="csc", rng=rng)
    fullest = np.diff(X.indptr).argmax()
    y = X[:, [fullest]].toarray().ravel()
    path = pr.Model(pr.Squared(), pr.L1()).path(X, y, points=3, min_ratio=0.8)
    assert np.flatnonzero(path[2].coef).tolist() == [fullest]


def test_weights_repeat_and_drop_rows(model, small):
    X, y = small
    counts = np.arange(len(y)) % 4 + (np.arange(len(y)) == 1)
    repeated = np.repeat(X, counts, axis=0), np.repeat(y, counts)
    for form in FORMS:
        assert_same(model.fit(X, y, weights=1e6 * counts, **form), model.fit(*repeated, **form))
    weighted = model.path(X, y, weights=counts, points=2)
    assert_allclose(weighted.lams, model.path(*repeated, points=2).lams, rtol=1e-6)


def test_penalty_weights_of_zero_and_infinity(family, small):
    X, y = small
    assert_same(family(pr.WeightedL1(np.zeros(6))).fit(X, y, lam=1), family(None).fit(X, y))
    for form in [*FORMS, {"lam": 0}]:
        fit = family(pr.WeightedL1([np.inf, 1, 1, 1, 1, 1])).fit(X, y, **form)
        assert fit.coef[0] == 0
        assert_same(fit, family(pr.L1()).fit(X[:, 1:], y, **form), slice(1, None))


def test_the_ends_of_both_forms(family, model, small):
    unpenalized, slack = family(None).fit(*small), model.fit(*small, budget=100)
    assert_same(model.fit(*small, lam=0), unpenalized)
    assert_same(slack, unpenalized)
    assert (slack.lam, slack.budget) == (0, 100)

    empty = model.fit(*small, budget=0)
    assert not empty.coef.any()
    assert empty.lam == pytest.approx(model.path(*small, points=2).lams[0], rel=1e-5)
    assert model.fit(*small, lam=0.99 * empty.lam).coef.any()
    assert family(pr.L2()).fit(*small, budget=0).lam == np.inf


@pytest.mark.parametrize(
    ("name", "grid"), [("lam", [0.07, 0.3, 0, 0.07]), ("budget", [2, 0, 9, 2])]
)
def test_a_grid_keeps_its_order(model, small, name, grid):
    path = model.path(*small, **{f"{name}s": grid})
    assert_array_equal(getattr(path, f"{name}s"), grid)
    for i, value in enumerate(grid):
        assert_same(path[i], model.fit(*small, **{name: value}))


@given(st.integers(2, 25), st.integers(1, 40), st.integers(0, 1000), st.booleans())
def test_a_lasso_path_meets_the_optimality_conditions(n, p, seed, tied):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, size=(n, p)) if tied else rng.normal(size=(n, p))
    y = rng.normal(size=n)
    path = pr.Model(pr.Squared(), pr.L1(), standardize=False).path(X, y, points=8)
    for lam, coef, intercept in zip(path.lams, path.coefs, path.intercepts, strict=True):
        pull = X.T @ (y - intercept - X @ coef) / n
        assert np.all(np.abs(pull) <= lam + 1e-7)
        assert_allclose(pull[coef != 0], lam * np.sign(coef[coef != 0]), atol=1e-7)
