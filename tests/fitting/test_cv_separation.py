"""A fold or a relaxed refit with no finite optimum leaves the choice of lambda sound."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss

import penreg as pr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4))
ETA = 2 * X[:, 0] - X[:, 1]
Y = 1 * (ETA + RNG.logistic(size=200) > 0)
FOLDS = np.arange(200) % 4
LOGISTIC = pr.Model(pr.Logistic(), pr.L1())


def indicator(rows):
    return 1.0 * np.isin(np.arange(200), rows)


def nearly_separating(fold):
    """A column that marks five ones, and a single zero in the fold given."""
    return indicator([*np.flatnonzero(Y)[:5], np.flatnonzero((Y == 0) & (fold == FOLDS))[0]])


def test_a_separated_fold_is_left_out():
    wider, lams = np.c_[X, nearly_separating(2)], [0.5, 0.01]
    model = pr.Model(pr.Logistic(), pr.WeightedL1({4: 0}))
    cv = model.cv(wider, Y, lams=lams, folds=FOLDS)

    def deviance(test, lam):
        return 2 * log_loss(
            Y[test], model.fit(wider[~test], Y[~test], lam=lam).predict(wider[test])
        )

    errors = np.array([[deviance(fold == FOLDS, lam) for lam in lams] for fold in (0, 1, 3)])
    assert_allclose(cv.fold_errors, errors, rtol=1e-4)
    assert_allclose(cv.se, errors.std(axis=0, ddof=1) / np.sqrt(3), rtol=1e-3)
    assert (cv.folds_left_out, cv.lam_min) == ((2,), 0.01)
    assert "Folds left out: 2." in cv.summary()


def test_a_fold_separated_only_without_the_penalty_scores_the_other_points():
    wider = np.c_[X, nearly_separating(2)]
    cv = LOGISTIC.cv(wider, Y, lams=[0.5, 0, 0.01], folds=FOLDS)
    assert_allclose(cv.mean[::2], LOGISTIC.cv(wider, Y, lams=[0.5, 0.01], folds=FOLDS).mean)
    assert np.isnan(cv.mean[1])
    assert (cv.folds_left_out, cv.lam_min) == ((), 0.01)


def test_most_folds_separated_is_an_error_whose_remedy_works():
    wider = np.column_stack([X, *map(nearly_separating, range(3))])
    free = pr.L1().on(range(4))
    with pytest.raises(pr.UnboundedError, match=r"3 of the 4 folds.*fixed=0.001 \* L2"):
        pr.Model(pr.Logistic(), free).cv(wider, Y, points=5, folds=FOLDS)
    mended = pr.Model(pr.Logistic(), free, fixed=0.001 * pr.L2())
    assert mended.cv(wider, Y, points=5, folds=FOLDS).fit_min.coef[:2].all()


COUNTS = RNG.poisson(np.exp(ETA / 3))
TIMES = np.c_[RNG.exponential(np.exp(-ETA / 2)), np.arange(200) % 5 > 0]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(
    ("loss", "y", "rare"),
    [
        (pr.Logistic(), Y, indicator(np.flatnonzero(Y)[np.argsort(ETA[Y == 1])[:4]])),
        (pr.Poisson(), COUNTS, 1 - indicator(np.flatnonzero(COUNTS == 0)[:8])),
        (pr.Cox(), TIMES, indicator(np.flatnonzero(TIMES[:, 1] == 0)[:8])),
    ],
    ids=["logistic", "poisson", "cox"],
)
def test_a_rare_level_keeps_its_penalized_coefficient(loss, y, rare, storage):
    model, wider = pr.Model(loss, pr.L1()), storage(np.c_[X, rare])
    cv = model.cv(wider, y, relax=True, points=8, min_ratio=0.05, folds=FOLDS)
    assert len(model.path(wider, y, relax=True, points=8, min_ratio=0.05)) < len(cv.path) == 8
    last = pickle.loads(pickle.dumps(cv)).path[-1]
    selecting = model.fit(wider, y, lam=last.lam)
    others = np.flatnonzero(selecting.coef[:4])
    refit = pr.Model(loss).fit(X[:, others], y, offset=selecting.coef[4] * rare)
    assert_allclose(last.coef[[*others, 4]], [*refit.coef, selecting.coef[4]], atol=2e-3)
    assert last.held == (last.feature_names[4],)
    assert "keep their penalized coefficients" in last.summary()
    assert "keep their penalized coefficients" in cv.summary()
    assert "refits have no finite optimum" in cv.summary()
    assert len(model.select(wider, y, relax=True, points=8, min_ratio=0.05).path) == 8


def test_a_rare_level_with_a_finite_refit_is_not_held():
    wider = np.c_[X, indicator(np.flatnonzero(Y)[np.argsort(ETA[Y == 1])[:4]])]
    for options in ({"fixed": 0.01 * pr.L2()}, {"constraints": [pr.Bounds(upper=9)]}):
        model = pr.Model(pr.Logistic(), pr.L1(), **options)
        fit = model.cv(wider, Y, relax=True, lams=[0.01], folds=FOLDS).fit_min
        assert fit.held == ()
        assert_allclose(fit.coef, model.fit(wider, Y, relax=True, lam=0.01).coef, atol=1e-6)


def test_columns_that_separate_together_are_relaxed_in_part():
    cv = LOGISTIC.cv(X, ETA > 0, relax=True, lams=[1, 0.05], folds=FOLDS)
    same = LOGISTIC.cv(X, ETA > 0, relax=0.9, lams=[1, 0.05], folds=FOLDS)
    assert_allclose(cv.fold_errors, same.fold_errors, rtol=1e-5)
    assert_allclose(cv.fit_min.coef, same.fit_min.coef, atol=1e-6)
    assert "1 of 2 points have no unpenalized refit" in cv.summary()
    assert "at 0.1 * lambda" in cv.fit_min.summary()


def test_the_order_of_lambdas_does_not_matter_where_a_folds_refits_end():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(45, 12))
    y = 1 * (rng.random(45) < expit(2 * X[:, 0] - 2 * X[:, 1] + X[:, 2]))
    model, lams = pr.Model(pr.Logistic(), pr.SCAD()), np.geomspace(0.3, 0.05, 8)
    falling, rising = (model.cv(X, y, lams=g, relax=True, folds=5) for g in (lams, lams[::-1]))
    assert np.isnan(falling.mean).any()
    assert not rising.folds_left_out
    assert_allclose(rising.mean[::-1], falling.mean)
