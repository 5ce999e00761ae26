"""SCAD, MCP and users' concave penalties, against formulas written out here."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit

import penreg as pr


class Log(pr.ConcavePenalty):
    def __init__(self, height=1.0):
        self.height = height

    def value_at(self, size, lam):
        return self.height * lam * np.log1p(size)

    def slope_at(self, size, lam):
        return self.height * lam / (1 + size)


def mcp(t, lam):
    return np.where(t <= 3 * lam, lam * t - t**2 / 6, 1.5 * lam**2)


def scad(t, lam):
    middle = (7.4 * lam * t - t**2 - lam**2) / 5.4
    return np.select([t <= lam, t <= 3.7 * lam], [lam * t, middle], 2.35 * lam**2)


PENALTIES = [(pr.MCP(), mcp), (pr.SCAD(), scad), (Log(), lambda t, lam: lam * np.log1p(t))]
each_penalty = pytest.mark.parametrize(("penalty", "p"), PENALTIES, ids=["MCP", "SCAD", "Log"])
#: Each smooth loss, with minus its derivative in eta.
SCORES = {
    "squared": (pr.Squared(), lambda y, eta: y - eta),
    "huber": (pr.Huber(1.0), lambda y, eta: np.clip(y - eta, -1, 1)),
    "logistic": (pr.Logistic(), lambda y, eta: y - expit(eta)),
    "poisson": (pr.Poisson(), lambda y, eta: y - np.exp(eta)),
}


def draw(seed, n=80, p=12, kind="squared"):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    eta = X[:, :3] @ [1.0, -0.7, 0.4]
    if kind == "logistic":
        return X, (rng.random(n) < expit(eta)).astype(float)
    if kind == "poisson":
        return X, rng.poisson(np.exp(eta / 2)).astype(float)
    return X, eta + rng.normal(size=n)


def slope(p, t, lam):
    """The derivative from the right, by a second-order difference."""
    h = 1e-7
    return (4 * p(t + h, lam) - p(t + 2 * h, lam) - 3 * p(t, lam)) / (2 * h)


def assert_stationary(coef, gradient, slopes, lower=-np.inf, upper=np.inf):
    """No coefficient gains by moving either way. `gradient` is minus that of the smooth part."""
    up = gradient - np.where(coef >= 0, slopes, -slopes)
    down = np.where(coef > 0, slopes, -slopes) - gradient
    assert max((up * (coef < upper)).max(), (down * (coef > lower)).max()) < 1e-6


@pytest.mark.parametrize("storage", [np.array, sparse.csc_array])
def test_orthogonal_columns_give_the_closed_forms(storage):
    z = np.linspace(-5, 5, 41) + 0.01
    X, t = np.sqrt(41) * np.eye(41), np.abs(z)
    soft = np.maximum(t - 1, 0)
    firm = np.where(t <= 3, 1.5 * soft, t)
    clipped = np.select([t <= 2, t <= 3.7], [soft, (2.7 * t - 3.7) / 1.7], t)
    for penalty, sizes in ((pr.MCP(), firm), (pr.SCAD(), clipped)):
        fit = pr.Model(pr.Squared(), penalty, intercept=False).fit(storage(X), X @ z, lam=1)
        np.testing.assert_allclose(fit.coef, np.sign(z) * sizes, rtol=1e-8)
        assert fit.local


@pytest.mark.parametrize(
    ("kind", "penalty", "lam", "expected"),
    [
        ("squared", pr.MCP(), 0.2, [1.04396631, -0.74836311, 0.25905399, 0, 0, 0.05741294]),
        ("squared", pr.SCAD(), 0.2, [1.03956769, -0.66860093, 0.13923679, 0, 0, 0.05741294]),
        ("logistic", pr.MCP(30), 0.03, [1.12621506, -0.78847598, 0.05869746, 0, 0, -0.37221482]),
        ("logistic", pr.SCAD(30), 0.03, [1.12493244, -0.78256557, 0.05008955, 0, 0, -0.37182324]),
    ],
)
def test_skglm_agrees_where_the_problem_is_convex(kind, penalty, lam, expected):
    """Its AndersonCD at tol=1e-12. The losses' least curvatures here are 0.52 and 0.08."""
    fit = pr.Model(SCORES[kind][0], penalty).fit(*draw(7, 200, 5, kind), lam=lam)
    np.testing.assert_allclose([*fit.coef, fit.intercept], expected, atol=2e-6)


@each_penalty
@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("columns", [12, 150])
def test_paths_are_stationary_and_no_worse_than_the_lasso(penalty, p, kind, columns):
    (X, y), (loss, score) = draw(1, p=columns, kind=kind), SCORES[kind]
    path = pr.Model(loss, penalty).path(X, y, points=12, min_ratio=0.1)
    assert not path[0].coef.any()
    assert path[1].coef.any()
    for fit, lasso in zip(path, pr.Model(loss, pr.L1()).path(X, y, lams=path.lams), strict=True):
        scores = score(y, fit.intercept + X @ fit.coef) / len(y)
        assert_stationary(fit.coef, scores @ X, slope(p, np.abs(fit.coef), fit.lam))
        assert abs(scores.sum()) < 1e-6
        assert fit.objective == pytest.approx(fit.loss + p(np.abs(fit.coef), fit.lam).sum())
        assert fit.objective <= lasso.loss + p(np.abs(lasso.coef), fit.lam).sum() + 1e-9


@given(
    st.integers(0, 1000),
    st.sampled_from(PENALTIES),
    st.sampled_from(sorted(SCORES)),
    st.sampled_from([np.array, sparse.csr_array]),
    st.booleans(),
)
def test_weights_a_ridge_part_and_bounds(seed, pair, kind, storage, raw):
    (X, y), (penalty, p), (loss, score) = draw(seed, kind=kind), pair, SCORES[kind]
    rng, lam = np.random.default_rng(seed), 0.06
    X, weights = X * rng.uniform(0.3, 3, 12) * (rng.random(X.shape) < 0.7), rng.uniform(1, 2, 80)
    weights /= weights.sum()
    scale = np.sqrt(weights @ (X - weights @ X) ** 2)
    factors, lower, upper = np.r_[0, 2, np.ones(10)], np.r_[-9, -0.2, 0, 0.05, [-1] * 8], 0.5
    concave = 2 * penalty.on([1]) + penalty.without([0, 1])
    total = (concave.raw() if raw else concave) + 0.1 * pr.L2()
    model = pr.Model(loss, total, constraints=[pr.Bounds(lower, upper)])
    fit, view = model.fit(storage(X), y, lam=lam, weights=weights), 1.0 if raw else scale
    gradient = weights * score(y, fit.intercept + X @ fit.coef) @ X
    gradient -= 0.2 * lam * scale**2 * fit.coef
    slopes = view * slope(p, view * np.abs(fit.coef), factors * lam)
    assert_stationary(fit.coef, gradient, slopes, lower, upper)
    assert ((lower <= fit.coef) & (fit.coef <= upper)).all()
    pressed = (fit.coef != 0) * (gradient - np.sign(fit.coef) * slopes)
    np.testing.assert_allclose(fit.multipliers[0] * (fit.coef != 0), pressed, atol=1e-6)


@each_penalty
@pytest.mark.parametrize(
    ("loss", "constraints"),
    [
        (pr.Absolute(), []),
        (pr.SquareRoot(), []),
        (pr.Hinge(), []),
        (pr.Cox(), []),
        (pr.Squared(), [pr.Linear(np.ones((1, 12)), 0, 0)]),
    ],
    ids=repr,
)
def test_any_other_fit_solves_its_own_weighted_lasso(penalty, p, loss, constraints):
    (X, y), lam = draw(2), 0.08
    y = {"Hinge": y > 0, "Cox": np.c_[np.exp(-y), np.arange(80) % 4 > 0]}.get(
        type(loss).__name__, y
    )
    fit = pr.Model(loss, penalty, constraints=constraints).fit(X, y, lam=lam)
    slopes = np.maximum(slope(p, np.abs(fit.coef), lam), 0)
    touching = pr.Model(loss, pr.WeightedL1(slopes), constraints=constraints).fit(X, y, lam=1)
    assert fit.loss + slopes @ np.abs(fit.coef) == pytest.approx(touching.objective, abs=1e-6)
    lasso = pr.Model(loss, pr.L1(), constraints=constraints).fit(X, y, lam=lam)
    assert fit.objective <= lasso.loss + p(np.abs(lasso.coef), lam).sum() + 1e-9
    assert fit.local


@pytest.mark.parametrize("penalty", [pr.MCP(), pr.SCAD().without([0]), Log(0.3)], ids=repr)
def test_lam_max_is_where_the_first_column_enters(penalty):
    (X, y), model = draw(3), pr.Model(pr.Squared(), penalty)
    lam = model.lam_max(X, y)
    far, at, below = model.path(X, y, lams=[9 * lam, lam, 0.999 * lam])
    assert far.selected == at.selected != below.selected


def test_a_path_starts_at_the_null_fit_under_a_loss_with_kinks():
    X, y = draw(147, 30, 5, "logistic")
    path = pr.Model(pr.Hinge(), pr.MCP() + 0.1 * pr.L2()).path(X, y, points=2, min_ratio=0.5)
    assert not path[0].coef.any()


def test_a_path_goes_on_where_its_columns_are_as_many_as_the_rows():
    (X, y), penalty = draw(75, 40, 100), pr.MCP().on([0, 1, 2]) + pr.L1().without([0, 1, 2])
    X[:, 4] = X[:, 0]
    assert pr.Model(pr.Squared(), penalty).path(X, y, points=25).gaps.max() <= 1e-7


def test_lambda_zero_is_the_unpenalized_fit():
    X, y = draw(4)
    fit = pr.Model(pr.Squared(), pr.SCAD()).path(X, y, lams=[0.1, 0])[1]
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(X, y)[0], atol=1e-7)
    assert fit.objective == fit.loss


@pytest.mark.parametrize("constraints", [[], [pr.Linear(np.eye(12)[[11]], 0, 0)]])
def test_a_path_ends_where_separated_classes_run_off(constraints):
    X, _ = draw(5)
    y, model = X[:, 0] + X[:, 1] > 0, pr.Model(pr.Logistic(), pr.SCAD(), constraints=constraints)
    path = model.path(X, y, points=50)
    assert 1 < len(path) < 50
    assert "runs off to infinity" in str(path.summary())
    assert (path.losses > 0.01).all()
    with pytest.raises(pr.UnboundedError, match="perfect separation"):
        model.fit(X, y, lam=0.01)


def test_a_path_that_ends_early_names_the_column_that_separates():
    X, _ = draw(5)
    path = pr.Model(pr.Logistic(), pr.MCP()).path(X, X[:, 3] > 0)
    assert "along the coefficient of 'x3', which MCP" in str(path.summary())


@pytest.mark.parametrize("seed", [103, 265, 329])
@pytest.mark.parametrize("penalty", [pr.MCP(), pr.SCAD()], ids=repr)
def test_a_wide_path_ends_and_does_not_stall_where_the_likelihood_is_flat(seed, penalty):
    model = pr.Model(pr.Logistic(), penalty, intercept=seed != 265)
    assert 1 < len(model.path(*draw(seed, 40, 100, "logistic"), points=25)) < 25


def test_a_ridge_part_keeps_separated_classes_finite():
    X, _ = draw(5)
    model = pr.Model(pr.Logistic(), pr.SCAD(), fixed=0.001 * pr.L2())
    assert len(model.path(X, X[:, 0] > 0, points=20)) == 20


def test_cv_leaves_out_only_the_points_at_which_a_fold_runs_off():
    X, y = draw(6, n=60, p=100, kind="logistic")
    cv = pr.Model(pr.Logistic(), pr.MCP()).cv(X, y, folds=4, points=40)
    assert not cv.folds_left_out
    assert len(cv.path) < 40
    assert np.isfinite(cv.mean[[0, cv.index_min]]).all()


def test_a_concave_term_mixes_with_a_concave_power():
    (X, y), lam = draw(0), 0.1
    fit = pr.Model(pr.Squared(), pr.MCP() + pr.Lq(0.5)).fit(X, y, lam=lam)
    size = np.abs(fit.coef[on := fit.coef != 0])
    slopes = slope(mcp, size, lam) + lam / (2 * np.sqrt(size))
    assert on.any()
    assert_stationary(fit.coef[on], (y - fit.predict(X)) @ X[:, on] / len(y), slopes)


def test_a_finite_local_minimum_is_kept_on_separated_classes():
    """While every size is under lambda, SCAD is the lasso, whose fit is then a strict minimum."""
    X, _ = draw(5)
    y = X[:, 0] > 0
    lasso = pr.Model(pr.Logistic(), pr.L1()).path(X, y, points=3, min_ratio=0.9)[2]
    assert 0 < np.abs(lasso.coef).max() < lasso.lam
    fit = pr.Model(pr.Logistic(), pr.SCAD()).fit(X, y, lam=lasso.lam)
    np.testing.assert_allclose(fit.coef, lasso.coef, atol=1e-5)


@pytest.mark.parametrize("call", ["cv", "select"])
def test_no_choice_is_made_on_a_path_that_runs_off_at_once(call):
    X, _ = draw(5)
    X[:, 0] += 5 * np.sign(X[:, 0])
    with pytest.raises(pr.UnboundedError, match=r"only the null fit.*ridge part"):
        getattr(pr.Model(pr.Logistic(), pr.MCP()), call)(X, X[:, 0] > 0)


@pytest.mark.parametrize("scale", [1e-15, 1e-17])
def test_a_raw_term_on_tiny_columns_leaves_the_l1_part_whole(scale):
    X, y = draw(0, p=4)
    fit = pr.Model(pr.Squared(), pr.MCP().raw() + 0.3 * pr.L1()).fit(scale * X, y, lam=0)
    least_squares = np.linalg.lstsq(X, y - y.mean())[0]
    assert fit.penalty_value == pytest.approx(0.3 * np.abs(least_squares).sum())


def test_a_users_attribute_named_q_does_not_make_a_power():
    X, y = draw(0, p=4)
    plain, named = Log(), Log()
    named.q = 0.5
    penalties = (term.on([0, 1]) + pr.Lq(0.5).on([2, 3]) for term in (plain, named))
    first, second = (pr.Model(pr.Squared(), each).fit(X, y, lam=0.05) for each in penalties)
    assert np.allclose(first.coef, second.coef)


@pytest.mark.parametrize("shape", [(30, 60), (900, 8)])
@pytest.mark.parametrize("constraints", [[], [pr.Bounds(0)], [pr.Bounds(-0.3, 0.5)]], ids=repr)
def test_fits_that_resume_from_the_last_match_lassos_solved_afresh(shape, constraints):
    X, y = draw(3, *shape)
    path = pr.Model(pr.Quantile(0.3), pr.MCP(), constraints=constraints).path(X, y, points=5)
    for fit in path:
        slopes = np.maximum(fit.lam - np.abs(fit.coef) / 3, 0)
        afresh = pr.Model(pr.Quantile(0.3), pr.WeightedL1(slopes), constraints=constraints)
        value = fit.loss + slopes @ np.abs(fit.coef)
        assert value == pytest.approx(afresh.fit(X, y, lam=1).objective, abs=1e-6)
