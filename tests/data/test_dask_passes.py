"""Dask data that take several passes give the in-memory fit, and take few passes."""

import cvxpy as cp
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import penreg as pr
from penreg.data import tiles

rng = np.random.default_rng(0)
N = 600
Z = rng.standard_normal((N, 6))
X = Z * [1, 1e-6, 1e6, 1, 0, 1e4] + [0, 0, 0, 5, 14.62, 1.7e12]
ETA = Z[:, 0] - 0.5 * Z[:, 1] + 0.3 * Z[:, 5]
WEIGHTS, OFFSET = rng.integers(0, 3, N) * (np.arange(N) >= 200), rng.random(N)
LABELS = (rng.logistic(size=N) < ETA).astype(int)
COUNTS = rng.poisson(np.exp(ETA) * rng.gamma(3, 1 / 3, N))
NOISY = ETA + rng.standard_t(2, N)
LOGISTIC = pr.Model(pr.Logistic(), pr.L1())
WIDE = rng.standard_normal((60, 5200)) + rng.integers(3, size=5200)
WIDE_ETA = WIDE[:, :3] @ [1.0, -1.0, 1.0] + 0.3 * rng.standard_normal(60)
WIDE_ETA -= WIDE_ETA.mean()


def lazy(array, chunks=(200, -1)):
    return da.from_array(array, chunks)


class Counted:
    """A Dask array `X` that counts how often its first block is read."""

    def __init__(self, array, chunks):
        self.passes = 0
        self.X = lazy(array, chunks).map_blocks(self._read, meta=array[:0], name="counted")

    def _read(self, block, block_id=None):
        self.passes += not any(block_id)
        return block


def assert_same(actual, expected, tol=1e-7):
    """Each objective is within its gap of the least, so the two are within tol of each other."""
    assert actual.feature_names == expected.feature_names
    assert actual.gaps.max() <= tol
    assert_allclose(actual.objectives, expected.objectives, rtol=10 * tol, atol=tol)
    assert_allclose(actual.lams, expected.lams, rtol=2e-3, atol=1e-6)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_allclose(ours.scaled_coef, theirs.scaled_coef, atol=2e-3)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (pr.Logistic(), np.array(["no", "yes"])[LABELS]),
        (pr.Poisson(), COUNTS),
        (pr.NegativeBinomial(), COUNTS),
        (pr.Tweedie(1.5), COUNTS * 1.5),
        (pr.Gamma(), np.exp(ETA) * rng.gamma(2, size=N)),
        (pr.Huber(), NOISY),
        (pr.Huber(0.05), np.where(np.arange(N) % 50 == 1, 1e12, NOISY)),
        (pr.SquareRoot(), NOISY),
        (3 * pr.Poisson(), COUNTS),
        (pr.Logistic() + 0.1 * pr.Squared(), LABELS),
    ],
    ids=lambda value: repr(value) if isinstance(value, pr.Loss) else "",
)
def test_tall_data_give_the_in_memory_path(loss, y):
    model, options = pr.Model(loss, pr.L1()), {"weights": WEIGHTS, "offset": OFFSET, "points": 4}
    actual, expected = model.path(lazy(X), y, **options), model.path(X, y, **options)
    assert_same(actual, expected)
    assert_allclose(actual.lams, expected.lams, rtol=1e-5)
    assert actual.nonzeros[0] == 0
    assert_allclose(actual.predict(X, offset=0), expected.predict(X, offset=0), 5e-3, 5e-3)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ({"penalty": pr.L2()}, {"points": 3}),
        ({"penalty": pr.AdaptiveL1()}, {"points": 3}),
        ({"penalty": pr.GroupL1([0, 0, 1, 1, 2, 2])}, {"points": 3}),
        ({"penalty": pr.L1().without([0, 3]), "fixed": 0.01 * pr.L2()}, {"points": 3}),
        ({"penalty": pr.L1() + pr.Fused()}, {"lams": [0.05, 0.0]}),
        ({"intercept": False, "standardize": False}, {"points": 3}),
        ({"constraints": [pr.Bounds(lower=0.1)]}, {"lams": [0.1, 0.01]}),
        ({"constraints": [pr.L2() <= 0.2]}, {"lams": [0.01]}),
        ({"solver": "cvxpy"}, {"lams": [0.01]}),
        ({}, {"budgets": [0, 0.5, 100]}),
        ({}, {"max_losses": [1.0, 0.64]}),
        ({}, {"lams": [0.05], "relax": True}),
    ],
    ids=str,
)
def test_tall_data_take_any_convex_model_in_any_form(terms, options):
    model = pr.Model(pr.Logistic(), **{"penalty": pr.L1()} | terms)
    actual = model.path(lazy(Z + 1, (250, 4)), LABELS, **options)
    assert_same(actual, model.path(Z + 1, LABELS, **options))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([1e-2, 1e-4, 1e-7]), st.sampled_from([1, 300]))
def test_the_gap_bounds_the_distance_from_the_optimum(seed, tol, size):
    own = np.random.default_rng(seed)
    features = own.standard_t(4, (200, 4))
    y = own.poisson(size * np.exp(np.minimum(features[:, 0], 4)))
    fit = pr.Model(pr.Poisson(), pr.L1(), tol=tol).fit(lazy(features, 100), y, lam=0.05)
    best = pr.Model(pr.Poisson(), pr.L1(), tol=1e-11).fit(features, y, lam=0.05)
    eta = fit.linear_predictor(features)
    objective = np.mean(np.exp(eta) - y * eta) + 0.05 * np.abs(fit.coef) @ features.std(axis=0)
    unit = np.mean(y * np.log(np.maximum(y, 1) / y.mean()))
    assert fit.objective == pytest.approx(objective, rel=1e-11)
    assert (objective - best.objective) / unit <= fit.gap + 1e-12 <= tol + 1e-12


@pytest.mark.parametrize(
    ("delta", "options"),
    [(1e-2, {"points": 3}), (1e-8, {"points": 3}), (1e-5, {"budgets": [0, 1]})],
    ids=str,
)
def test_a_loss_that_is_all_but_a_kink_takes_few_passes(delta, options):
    model, source = pr.Model(pr.Huber(delta), pr.L1()), Counted(Z, (300, -1))
    actual, expected = (model.path(each, NOISY, **options) for each in (source.X, Z))
    assert_allclose(actual.objectives, expected.objectives, rtol=2e-7)
    assert source.passes <= 2 * 50


def test_a_loss_is_not_narrowed_before_its_fit_has_settled(hitters):
    (features, y), model = map(np.asarray, hitters), pr.Model(pr.Huber(1e-4), pr.L2())
    actual, expected = (model.fit(each, y, lam=2.2e-10) for each in (lazy(features, 300), features))
    assert actual.objective == pytest.approx(expected.objective, rel=2e-7)


CUSTOM = {
    "logistic": (lambda y, eta: cp.logistic(eta) - cp.multiply(y, eta), LABELS),
    "squared": (lambda y, eta: cp.square(y - eta), NOISY),
    "expectile": (
        lambda y, eta: cp.square(cp.pos(y - eta)) + 3 * cp.square(cp.neg(y - eta)),
        NOISY,
    ),
    "squared hinge": (lambda y, eta: cp.square(cp.pos(1 - cp.multiply(2 * y - 1, eta))), LABELS),
    "exponential": (lambda y, eta: cp.exp(-cp.multiply(2 * y - 1, eta)), LABELS),
    "identity link": (lambda y, eta: eta - cp.multiply(y, cp.log(eta)), COUNTS + 3),
}


@pytest.mark.parametrize("name", CUSTOM)
def test_a_smooth_custom_loss_gives_the_in_memory_path(name, monkeypatch):
    monkeypatch.delattr(tiles.Tiles, "fetch")
    function, y = CUSTOM[name]
    model, options = pr.Model(pr.CustomLoss(function), pr.L1()), {"weights": WEIGHTS, "points": 3}
    assert_same(model.path(lazy(X), y, **options), model.path(X, y, **options))


def test_a_custom_loss_with_a_kink_is_refused():
    model = pr.Model(pr.CustomLoss(lambda y, eta: cp.abs(y - eta)), pr.L1())
    for features in (Z[:60], WIDE):
        with pytest.raises(pr.UnsupportedError, match=r"kink.*compute"):
            model.fit(lazy(features), WIDE_ETA, lam=0.1)


CLASSES = np.digitize(NOISY, [-0.7, 0.7])
SEVERAL = np.column_stack([NOISY, COUNTS, Z[:, 2] + OFFSET])


@pytest.mark.parametrize(
    ("model", "y", "options"),
    [
        (pr.Model(pr.Multinomial(), pr.L1()), CLASSES, {"points": 4, "weights": WEIGHTS}),
        (pr.Model(pr.Multinomial(), pr.L1().without([0])), CLASSES, {"lams": [0.02, 0.0]}),
        (
            pr.Model(pr.Multinomial(), pr.MultiTaskL1()),
            CLASSES,
            {"budgets": [1], "offset": Z[:, 3:]},
        ),
        (pr.Model(pr.Multinomial(), pr.L2(), intercept=False), CLASSES, {"lams": [0.1]}),
        (pr.Model(pr.Logistic(), pr.L1()), SEVERAL > 0.5, {"points": 3, "min_ratio": 0.05}),
        (pr.Model(pr.Huber(0.5), pr.MultiTaskL1()), SEVERAL, {"points": 3, "weights": WEIGHTS}),
        (pr.Model(pr.Logistic(), pr.Nuclear()), SEVERAL > 0.5, {"lams": [0.05]}),
        (
            pr.Model(pr.CustomLoss(CUSTOM["exponential"][0]), pr.MultiTaskL1()),
            SEVERAL > 0.5,
            {"points": 3},
        ),
        (pr.Model(pr.Squared(), pr.MultiTaskL1()), SEVERAL, {"points": 3, "offset": OFFSET}),
    ],
    ids=["classes", "free", "budget", "ridge", "apart", "huber", "nuclear", "custom", "squared"],
)
def test_tall_data_take_several_classes_or_responses(model, y, options, monkeypatch):
    monkeypatch.delattr(tiles.Tiles, "fetch")
    actual, expected = (model.path(each, y, **options) for each in (lazy(X), X))
    assert_same(actual, expected)
    offset = options.get("offset")
    assert_allclose(actual.predict(X, offset=offset), expected.predict(X, offset=offset), atol=2e-3)


@pytest.mark.parametrize(
    ("loss", "y"),
    [(pr.Multinomial(), "kind"), (pr.Squared(), ["a", "b"]), (pr.Huber(1.0), ["a", "b"])],
    ids=str,
)
def test_a_frame_names_its_classes_or_responses(loss, y):
    frame, model = FRAME.copy(), pr.Model(loss, pr.MultiTaskL1())
    frame.loc[[0, 7], "kind"] = "rare"  # One fold lacks it.
    options = {"folds": np.arange(N) % 7 > 0, "lams": [0.05, 0.01]}
    actual, expected = (model.cv(X, y, **options) for X in (dd.from_pandas(frame, 2), frame))
    assert_same(actual.path, expected.path)
    assert_allclose(actual.fold_errors, expected.fold_errors, rtol=1e-3)


def test_separated_classes_are_named():
    marked = np.column_stack([Z, (CLASSES == 0) & (np.arange(N) < 40)])
    with pytest.raises(pr.UnboundedError, match=r"separation.*x6"):
        pr.Model(pr.Multinomial()).fit(lazy(marked, 300), CLASSES)


@pytest.mark.parametrize("penalty", [pr.SCAD(), pr.MCP(), pr.Lq(0.5)], ids=repr)
def test_a_concave_penalty_gives_the_in_memory_local_fit(penalty):
    model, options = pr.Model(pr.Logistic(), penalty), {"points": 3, "min_ratio": 0.3}
    assert_same(model.path(lazy(Z, 300), LABELS, **options), model.path(Z, LABELS, **options))


FRAME = pd.DataFrame(Z[:, :3], columns=list("abc")).assign(
    kind=["gone"] * 100 + ["low"] * 200 + ["high", "mid"] * 150,
    y=np.array(["no", "yes"])[LABELS],
    w=WEIGHTS,
    o=OFFSET,
    site=np.arange(N) % 7,
)


@pytest.mark.parametrize("options", [{"groups": "site"}, {"metric": "auc"}], ids=str)
def test_a_frame_gives_the_in_memory_cross_validation(options):
    options = {"weights": "w", "offset": "o", "folds": 2, "lams": [0.05, 0.01]} | options
    actual = LOGISTIC.cv(dd.from_pandas(FRAME, npartitions=2), "y", **options)
    expected = LOGISTIC.cv(FRAME, "y", **options)
    assert_same(actual.path, expected.path)
    assert_allclose(actual.fold_errors, expected.fold_errors, rtol=1e-3)
    assert list(actual.fit_min.classes) == ["no", "yes"]


def test_tune_reads_the_rows_if_any_model_needs_them():
    def build(delta):
        return pr.Model(pr.Huber(delta) if delta else pr.SquareRoot(), pr.L1())

    options = {"grid": {"delta": [0, 1.0]}, "lams": [0.05], "folds": 2, "metric": "mse"}
    actual, expected = (pr.tune(build, each, NOISY, **options) for each in (lazy(Z), Z))
    for ours, theirs in zip(actual.cvs, expected.cvs, strict=True):
        assert_allclose(ours.fold_errors, theirs.fold_errors, rtol=1e-4)


def test_a_frame_whose_order_changes_between_passes_is_refused():
    shuffled = dd.from_pandas(FRAME, npartitions=2).map_partitions(lambda part: part.sample(frac=1))
    with pytest.raises(pr.InputError, match="persist"):
        LOGISTIC.fit(shuffled, "y", lam=0.01)


@pytest.mark.parametrize("rows", [slice(None), slice(5)], ids=["complete", "one level"])
def test_separation_is_named(rows):
    mark = np.zeros(N)
    mark[np.flatnonzero(LABELS)[rows]] = 1
    with pytest.raises(pr.UnboundedError, match=r"separation.*x6"):
        pr.Model(pr.Logistic()).fit(lazy(np.column_stack([Z, mark]), 300), LABELS)


@pytest.mark.parametrize(("loss", "y"), [(pr.Logistic(), LABELS), (pr.Multinomial(), CLASSES)])
def test_nearly_collinear_columns_keep_their_digits(loss, y):
    powers = (2000 + 10 * Z[:, :1]) ** np.arange(1, 4)
    fit, expected = (pr.Model(loss).fit(each, y) for each in (lazy(powers), powers))
    assert fit.loss == pytest.approx(expected.loss, rel=1e-7)


def test_bad_values_are_refused_with_their_place():
    holed = Z.copy()
    holed[205, 2] = np.nan
    with pytest.raises(pr.InputError, match=r"block 1.*x2"):
        LOGISTIC.fit(lazy(holed), LABELS, lam=0.1)
    with pytest.raises(pr.InputError, match="rows"):
        LOGISTIC.fit(lazy(Z), LABELS[1:], lam=0.1)


def test_tall_data_take_few_passes_and_are_never_fetched(monkeypatch):
    monkeypatch.delattr(tiles.Tiles, "fetch")
    source = Counted(Z, (300, -1))
    LOGISTIC.fit(source.X, LABELS, lam=0.01)
    assert source.passes <= 8
    source.passes = 0
    LOGISTIC.path(source.X, LABELS, points=30, min_ratio=0.05)
    assert source.passes <= 2 * 30
    LOGISTIC.cv(source.X, LABELS, lams=[0.01], folds=2)


@pytest.mark.parametrize(
    ("model", "y", "chunks"),
    [
        (pr.Model(pr.Squared(), pr.L1()), WIDE_ETA, (25, 2000)),
        (pr.Model(pr.Squared(), pr.MCP()), WIDE_ETA, (-1, 2000)),
        (pr.Model(pr.SquareRoot(), pr.L1(), intercept=False), WIDE_ETA, (-1, 2000)),
        (pr.Model(pr.Logistic(), pr.ElasticNet(0.5).without([7, 8])), WIDE_ETA > 0, (25, -1)),
        (pr.Model(pr.Huber(1.0), pr.GroupL1(np.arange(5200) // 4)), WIDE_ETA, (25, -1)),
        (pr.Model(pr.Multinomial(), pr.L1()), np.digitize(WIDE_ETA, [-1, 1]), (25, -1)),
        (pr.Model(pr.Squared(), pr.MultiTaskL1()), WIDE[:, :2] + WIDE_ETA[:, None], (25, -1)),
    ],
    ids=["lasso", "mcp", "root", "logistic", "groups", "classes", "responses"],
)
def test_wide_data_give_the_in_memory_path(model, y, chunks, monkeypatch):
    monkeypatch.setattr(tiles, "_ENTRIES_AHEAD", 60 * 50)
    offset = None if isinstance(model.loss, pr.Multinomial) else OFFSET[:60]
    options = {"weights": np.arange(60) % 4, "offset": offset, "points": 4, "min_ratio": 0.4}
    assert_same(model.path(lazy(WIDE, chunks), y, **options), model.path(WIDE, y, **options))


def test_a_frame_with_many_levels_is_wide():
    frame = pd.DataFrame({"a": rng.standard_normal(5400), "id": np.arange(5400) % 5100})
    frame = frame.assign(id=frame.id.astype("category"), y=frame.a + 9 * (frame.id == 3))
    model = pr.Model(pr.Squared(), pr.L1())
    actual = model.path(dd.from_pandas(frame, npartitions=2), "y", lams=[0.1])
    assert_same(actual, model.path(frame, "y", lams=[0.1]))


def test_wide_data_give_the_in_memory_cross_validation():
    model = pr.Model(pr.Squared(), pr.L1())
    options = {"folds": 3, "points": 4, "min_ratio": 0.3, "metric": "mae"}
    actual = model.cv(lazy(WIDE, (40, 3000)), WIDE_ETA, **options)
    assert_allclose(actual.fold_errors, model.cv(WIDE, WIDE_ETA, **options).fold_errors, rtol=1e-6)


def test_a_wide_path_takes_few_passes(monkeypatch):
    monkeypatch.setattr(tiles, "_ENTRIES_AHEAD", WIDE.size // 20)
    source = Counted(WIDE, (30, -1))
    pr.Model(pr.Squared(), pr.L1()).path(source.X, WIDE_ETA, min_ratio=0.3)
    assert source.passes <= 15


@pytest.mark.parametrize(
    "model",
    [
        pr.Model(pr.Cox(), pr.L1()),
        pr.Model(pr.Quantile(0.3), pr.L1()),
        pr.Model(pr.Hinge(), pr.L1()),
        pr.Model(pr.JointLoss(lambda y, eta, weights: cp.norm(y - eta)), pr.L1()),
        pr.Model(pr.CustomLoss(lambda y, eta, data: cp.square(y - eta)), pr.L1()),
        pr.Model(pr.Huber(), pr.TuningFreeL1()),
    ],
    ids=repr,
)
def test_what_is_not_offered_is_refused_before_any_pass(model):
    def no_pass(*args, **kwargs):
        raise AssertionError("Something was computed.")

    with dask.config.set(scheduler=no_pass), pytest.raises(pr.UnsupportedError, match="compute"):
        model.cv(lazy(Z), lazy(LABELS, 200))


def test_a_filter_may_leave_blocks_of_no_columns():
    kept = np.arange(WIDE.shape[1]) >= 100
    filtered = lazy(WIDE, (30, 100))[:, lazy(kept, 100)]
    for model in (LOGISTIC, pr.Model(pr.Squared(), pr.L1())):
        with pytest.raises(pr.InputError, match="how many columns"):
            model.fit(filtered, WIDE_ETA > 0, lam=0.2)
    assert filtered.compute_chunk_sizes().chunks[1][0] == 0
    paths = (LOGISTIC.path(each, WIDE_ETA > 0, lams=[0.2]) for each in (filtered, WIDE[:, kept]))
    assert_same(*paths)


@pytest.mark.parametrize(("X", "y"), [(Z, LABELS), (WIDE, WIDE_ETA > 0)], ids=["tall", "wide"])
def test_a_row_of_no_weight_may_be_too_large_to_square(X, y):
    marked, weights = X.copy(), np.arange(len(X)) > 20
    marked[:21] = 1e300  # The whole of one block, and a row of the next.
    actual = LOGISTIC.path(lazy(marked, (20, -1)), y, lams=[0.1], weights=weights)
    assert_same(actual, LOGISTIC.path(X[21:], y[21:], lams=[0.1]))
