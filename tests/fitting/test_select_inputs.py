"""Information criteria with weights, and on sparse columns."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import penreg as pr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 80)) * (RNG.random((60, 80)) < 0.3)
Y = 2 * X[:, 0] - 2 * X[:, 1] + RNG.normal(size=60)
RESPONSES = {
    "squared": (pr.Squared(), Y),
    "logistic": (pr.Logistic(), Y > 0),
    "poisson": (pr.Poisson(), RNG.poisson(np.exp(Y / 4))),
    "cox": (pr.Cox("breslow"), np.c_[np.exp(-Y), np.arange(60) % 4 > 0]),
}
COUNTS = RNG.integers(0, 9, size=60)


@pytest.mark.parametrize("family", ["logistic", "poisson", "cox"])
def test_counts_as_weights_give_the_aic_of_repeated_rows(family):
    (loss, y), rows = RESPONSES[family], np.repeat(np.arange(60), COUNTS)
    model, options = pr.Model(loss, pr.L1()), {"criterion": "aic", "lams": [1, 0.1, 0.01]}
    weighted = model.select(X[:, :5], y, weights=COUNTS, **options)
    assert_allclose(weighted.values, model.select(X[rows, :5], y[rows], **options).values, 1e-5)


def test_exposure_as_weights_equals_an_offset_and_bic_counts_rows():
    model, counts = pr.Model(pr.Poisson(), pr.L1(), standardize=False), RESPONSES["poisson"][1]
    exposure, lams = np.linspace(10, 500, 60), np.array([1, 0.1, 0.01])
    rates = model.select(X[:, :5], counts / exposure, weights=exposure, lams=lams / 255)
    offsets = model.select(X[:, :5], counts, offset=np.log(exposure), lams=lams)
    assert_allclose(rates.values, offsets.values, rtol=1e-5)


def test_precisions_as_weights_are_relative():
    model = pr.Model(pr.Squared(), pr.L1())
    one, other = (model.select(X[:, :5], Y, weights=c * COUNTS, points=5) for c in (1, 1000))
    assert_allclose(one.values, other.values)


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("p", [8, 80])
@pytest.mark.parametrize(
    "penalty", [pr.L1(), pr.L2(), pr.ElasticNet(0.5), pr.L2().on(range(1, 8))], ids=repr
)
def test_sparse_columns_have_the_df_of_dense_ones(family, p, penalty):
    loss, y = RESPONSES[family]
    model = pr.Model(loss, penalty, fixed=None if penalty == pr.L1() else 0.01 * pr.L2())
    options = {"lams": [0.1, 0.05], "weights": COUNTS + 1, "sigma": None if loss.likelihood else 1}
    dense, thin = (model.select(f(X[:, :p]), y, **options) for f in (np.asarray, sparse.csr_array))
    assert_allclose(thin.df, dense.df, rtol=1e-3)


@pytest.mark.parametrize("penalty", [pr.L1(), pr.L2(), pr.ElasticNet(0.5)], ids=repr)
def test_select_holds_no_dense_copy_of_sparse_columns(penalty):
    rng, n, p = np.random.default_rng(1), 15_000, 300
    levels = sparse.csc_array((np.ones(n), (np.arange(n), rng.integers(p, size=n))))
    y, model = (
        levels @ rng.normal(size=p) + rng.logistic(size=n) > 0,
        pr.Model(pr.Logistic(), penalty),
    )
    model.select(levels, y, lams=[0.001])  # Loading kernels takes memory too.
    tracemalloc.start()
    chosen = model.select(levels, y, lams=[0.001])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert chosen.df[0] > p / 2
    assert peak < 8 * n * p / 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss", [pr.Squared(), pr.Poisson()], ids=repr)
def test_each_power_of_a_year_is_a_degree_of_freedom(loss, form):
    year = np.arange(1980.0, 2021)
    y = np.random.default_rng(0).poisson(20 + 10 * np.cos((year - 2000) / 4))
    chosen = pr.Model(loss, pr.L1()).select(form(year[:, None] ** np.arange(1, 5)), y, lams=[0])
    assert chosen.to_frame()["df"].tolist() == [5]


@pytest.mark.parametrize("rows", [200, 30_000])
def test_end_times_count_beside_start_times_and_a_total_does_not(rows):
    rng = np.random.default_rng(0)
    start, wait = 1.7e9 + rng.uniform(0, 3e7, rows), rng.exponential(0.2, rows)
    parts = rng.normal(size=(rows, 3))
    columns = np.c_[start, start + wait, parts, parts[:, 0] + parts[:, 1]]
    y = 5 * wait + parts.sum(axis=1) + rng.normal(size=rows)
    model = pr.Model(pr.Squared(), pr.L1().on([4]))
    assert model.select(columns, y, lams=[10, 0.01]).to_frame()["df"].tolist() == [5, 6]


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("penalty", [pr.Fused(), pr.Fused() + pr.L1(), pr.L1()], ids=repr)
@pytest.mark.parametrize("rows", [slice(None), slice(1, None)], ids=["all", "one row bare"])
def test_a_series_has_the_degrees_of_freedom_of_its_dense_form(penalty, intercept, rows):
    y = np.repeat([0.0, 3, -1], 10) + np.random.default_rng(1).normal(size=30)
    model = pr.Model(pr.Squared(), penalty, intercept=intercept, standardize=False)
    identity = np.eye(30)[:, rows]
    series, dense = (
        model.select(X, y, lams=[0.1, 0.03, 0.01], sigma=1)
        for X in (sparse.csr_array(identity), identity)
    )
    assert_allclose(series.df, dense.df)


@pytest.mark.parametrize("form", ["penalized", "constrained"])
@pytest.mark.parametrize("criterion", ["bic", "loo"])
def test_the_automatic_grid_reaches_a_signal_in_the_difference_of_two_close_columns(
    criterion, form
):
    rng = np.random.default_rng(0)
    common, apart, noise = rng.normal(size=(3, 100))
    X, y = np.column_stack([common, common + 4e-4 * apart]), common + apart + 0.1 * noise
    model = pr.Model(pr.Squared(), pr.L1())
    chosen, limited = (
        model.select(X, y, criterion=criterion, form=form, min_ratio=ratio)
        for ratio in (None, 1e-4)
    )
    assert np.std(y - chosen.predict(X)) <= 1.01 * np.std(0.1 * noise)  # As good as the truth.
    assert np.std(y - limited.predict(X)) > 0.3
    assert len(limited.path) == 100 < len(chosen.path) == len(chosen.values)
