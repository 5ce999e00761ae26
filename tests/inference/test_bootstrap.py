"""The bootstrap, against closed forms, plain refits and the lasso's true distribution."""

import joblib
import numpy as np
import pytest
from scipy import sparse

import penreg as pr
from penreg.inference import refits

LASSO = pr.Model(pr.Squared(), pr.L1())


@pytest.mark.parametrize("scheme", ["residual", "wild", "pairs"])
def test_least_squares_has_the_textbook_standard_errors(scheme):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = X @ [1, 2] + X[:, 0] * rng.normal(size=400)
    design = np.c_[np.ones(400), X]
    solver = np.linalg.pinv(design)
    squares = (y - design @ solver @ y) ** 2
    variances = np.full(400, squares.sum() / 397) if scheme == "residual" else squares
    expected = np.sqrt(solver**2 @ variances)
    result = pr.bootstrap(pr.Model(pr.Squared()), X, y, scheme=scheme, draws=800)
    np.testing.assert_allclose(result.standard_error, expected[1:], rtol=0.1)
    np.testing.assert_allclose(result.upper - result.lower, 3.92 * expected[1:], rtol=0.1)
    assert result.intercepts.std() == pytest.approx(expected[0], rel=0.1)


def test_residuals_give_the_lassos_own_distribution_even_at_zero():
    n, rng = 2500, np.random.default_rng(0)
    X = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, 2))])[0][:, 1:] * np.sqrt(n)
    noise = rng.normal(size=n)
    noise -= X @ (X.T @ noise) / n
    # By chance, the null column's estimate is two standard errors out; lambda is one.
    result = pr.bootstrap(LASSO, X, X @ [1, 0.04] + noise, lam=0.02, draws=2000, scheme="residual")
    assert result.estimate == pytest.approx([0.98, 0.02])
    assert result.frequency == pytest.approx([1, 0.317], abs=0.03)  # P(|Z| > 1) at a true zero.
    assert [result.lower[0], result.upper[0]] == pytest.approx([0.9408, 1.0192], abs=0.004)
    assert result.lower[1] == pytest.approx(-0.96 * 0.02, abs=0.004)


def test_pairs_are_fits_to_repeated_rows(small):
    X, y = small
    result = pr.bootstrap(LASSO, X, y, budget=2, draws=4, seed=3)
    for index, coef in enumerate(result.coefs):
        rows = np.random.default_rng([3, index]).integers(41, size=41)
        np.testing.assert_allclose(coef, LASSO.fit(X[rows], y[rows], budget=2).coef, atol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("p", [6, 150])
def test_one_gram_matrix_gives_the_separate_fits(monkeypatch, intercept, p):
    rng = np.random.default_rng(p)
    X = rng.normal(1, 2, size=(50, p))
    y = 3 + X[:, 0] - X[:, 1] + rng.normal(size=50)
    penalty = pr.WeightedL1({2: 0, 3: np.inf}) + 0.1 * pr.L2()
    model = pr.Model(2 * pr.Squared(), penalty, fixed=0.1 * pr.L1(), intercept=intercept)
    given = {"lam": 0.5, "draws": 20, "weights": np.arange(50) % 5, "offset": X[:, 4]}
    given["scheme"] = "residual"
    with monkeypatch.context() as patch:
        patch.delattr(refits.Refits, "_alone")
        together = pr.bootstrap(model, X, y, **given)
    monkeypatch.setattr(refits, "_MOST_COLUMNS", 0)
    apart = pr.bootstrap(model, sparse.csr_array(X), y, **given)
    np.testing.assert_allclose(together.coefs, apart.coefs, atol=1e-7)
    np.testing.assert_allclose(together.intercepts, apart.intercepts, atol=1e-7)
    np.testing.assert_array_equal(together.frequency, apart.frequency)


@pytest.mark.parametrize("backend", ["threading", "loky"])
@pytest.mark.parametrize(("scheme", "draws"), [("residual", 350), ("pairs", 20)])
def test_workers_change_nothing(small, backend, scheme, draws):
    given = {"lam": 0.2, "draws": draws, "scheme": scheme}
    alone = pr.bootstrap(LASSO, *small, n_jobs=1, **given)
    with joblib.parallel_config(backend):
        shared = pr.bootstrap(LASSO, *small, n_jobs=2, **given)
    np.testing.assert_array_equal(shared.coefs, alone.coefs)
    assert (pr.bootstrap(LASSO, *small, seed=1, **given).coefs != alone.coefs).any()


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        (pr.Squared(), pr.AdaptiveL1()),
        (pr.Squared(), pr.L2()),
        (pr.Squared(), pr.Lq(0.5)),
        (pr.Squared(), pr.GroupL1([0, 0, 1, 1, 2, 2])),
        (pr.Huber(), pr.L1()),
        (pr.Absolute(), pr.L1()),
    ],
)
def test_any_model(small, loss, penalty):
    result = pr.bootstrap(pr.Model(loss, penalty), *small, lam=0.05, draws=20)
    assert result.scheme == "pairs"
    assert 1 < result.lower[0] < result.upper[0] < 3


@pytest.mark.parametrize("loss", [pr.Logistic(), pr.Poisson(), pr.Cox()])
def test_resamples_that_lose_the_only_event_are_drawn_again(small, loss):
    event = np.arange(41) == 5
    y = np.c_[np.arange(1, 42), event] if isinstance(loss, pr.Cox) else event
    result = pr.bootstrap(pr.Model(loss, pr.L1()), small[0], y, lam=0.01, draws=20)
    assert np.isfinite(result.coefs).all()
    assert result.redrawn > 0
    assert f"{result.redrawn} resamples had no fit" in result.summary()


def test_a_model_that_no_resample_can_fit(small):
    X = np.random.default_rng(0).normal(size=(41, 39))
    with pytest.raises(pr.UnboundedError, match="too few to bootstrap"):
        pr.bootstrap(pr.Model(pr.Squared()), X, small[1])


def test_units_constant_columns_and_dropped_rows(small):
    X, y = small
    base = pr.bootstrap(LASSO, X, y, lam=0.2, draws=30)
    X, y = np.c_[np.r_[X, X[:2]] * 1e-15, np.ones(43)], np.r_[y, 50, 50] * 1e8
    other = pr.bootstrap(LASSO, X, y, lam=0.2e8, draws=30, weights=np.arange(43) < 41)
    np.testing.assert_allclose(other.coefs[:, :6] / 1e23, base.coefs, atol=1e-9)
    assert other.frequency[6] == 0
    assert not pr.bootstrap(LASSO, X, np.ones(43), lam=0.1, draws=5).coefs.any()


def test_frame_and_plot(hitters_frame):
    result = pr.bootstrap(LASSO, hitters_frame, "Salary", lam=69.40069, draws=200)
    frame = result.to_frame()
    assert list(frame.columns) == ["estimate", "standard_error", "lower", "upper", "frequency"]
    assert frame.estimate["Hits"] == pytest.approx(1.424, abs=1e-3)
    assert len(result.plot(most=5).get_yticklabels()) == 5
    with pytest.raises(pr.InputError, match="most must be an integer"):
        result.plot(most=-1)


@pytest.mark.parametrize(
    "bad", [{"draws": 1}, {"level": 0}, {"scheme": "x"}, {"seed": -1}, {"n_jobs": 0}, {"budget": 1}]
)
def test_bad_arguments(small, bad):
    with pytest.raises(pr.InputError, match=next(iter(bad))):
        pr.bootstrap(LASSO, *small, lam=0.1, **bad)


def test_residuals_are_refused_where_they_are_not_sound(small):
    with pytest.raises(pr.UnsupportedError, match="not Squared"):
        pr.bootstrap(pr.Model(pr.Absolute(), pr.L1()), *small, lam=0.1, scheme="residual")


@pytest.mark.parametrize("scheme", ["pairs", "residual", "wild"])
def test_the_limits_are_plain_quantiles_and_every_output_says_so(small, scheme):
    boot = pr.bootstrap(LASSO, *small, lam=0.2, draws=30, level=0.8, scheme=scheme)
    np.testing.assert_allclose(
        [boot.lower, boot.upper], np.quantile(boot.coefs, [0.1, 0.9], axis=0)
    )
    for output in (str(boot), boot.to_frame().to_string(), boot.plot().get_xlabel()):
        assert "10%-90% quantiles" in output
    assert "use debiased" in boot.summary()
