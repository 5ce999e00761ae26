"""A mistake in a custom term is mended, or gets a message about the term."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_validate

import penreg as pr
from penreg.estimators import PenalizedRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
Y = X[:, 0] + RNG.normal(size=60)
WEIGHTS = RNG.integers(1, 4, 60)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, eta: y - eta, "no lower bound in 60 of the 60 rows"),
        (lambda y, eta: cp.exp(eta) - cp.multiply(y - 9, eta), "no lower bound in 60"),
        (lambda y, eta: cp.exp(eta) - y * eta, r"cp\.multiply\(y, eta\)"),
        (lambda y, eta: cp.abs(y - eta) + cp.Variable(), "without limit in its own variables"),
        (lambda y, eta: cp.abs(y - eta - cp.Variable(len(y))), "the same for every fit"),
        (lambda y, eta: cp.multiply(WEIGHTS, cp.abs(y - eta)), r"data\.rows"),
    ],
)
def test_a_faulty_loss_is_named(loss, message):
    with pytest.raises(pr.PenregError, match=rf"CustomLoss\(mine\).*{message}"):
        pr.Model(pr.CustomLoss(loss, "mine"), pr.L1()).cv(X, Y, lams=[0.1], folds=2)


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (lambda b: np.array([np.inf, 1, 1, 1]) @ cp.abs(b), "infinite number"),
        (lambda b: cp.norm1(b) + cp.Variable(), "without limit in its own variables"),
    ],
)
def test_a_faulty_penalty_is_named(penalty, message):
    with pytest.raises(pr.InputError, match=rf"CustomPenalty\(mine\).*{message}"):
        pr.Model(pr.Squared(), pr.CustomPenalty(penalty, "mine")).fit(X, Y, lam=0.1)


def test_a_bare_function_is_told_its_wrapper():
    with pytest.raises(pr.InputError, match=r"CustomPenalty\(function\); got [^.]*[\w.]*'>\.$"):
        pr.Model(pr.Squared(), cp.norm1)


def test_arguments_in_another_order_go_by_name():
    loss = pr.CustomLoss(lambda eta, y: 0.1 * cp.pos(y - eta) + 0.9 * cp.neg(y - eta))
    ours, known = (pr.Model(k, pr.L1()).fit(X, Y, lam=0.01) for k in (loss, pr.Quantile(0.1)))
    assert_allclose(ours.predict(X), known.predict(X), atol=1e-7)


def test_a_joint_loss_may_ignore_weights_only_if_repeats_change_nothing():
    mean = pr.JointLoss(lambda y, eta, weights: cp.sum_squares(y - eta) / len(y))
    with pytest.raises(pr.InputError, match="does not use its parameter weights"):
        pr.Model(mean, pr.L1()).fit(X, Y, lam=0.1, weights=WEIGHTS)
    largest = pr.Model(pr.JointLoss(lambda y, eta, weights: cp.norm_inf(y - eta)), pr.L1().raw())
    weighted = largest.fit(X, Y, lam=0.1, weights=WEIGHTS)
    repeated = largest.fit(X.repeat(WEIGHTS, axis=0), Y.repeat(WEIGHTS), lam=0.1)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-6)


def test_a_frames_index_survives_scikit_learns_splits():
    frame, sensitive = pd.DataFrame(X, columns=list("abcd")), pd.Series(X[:, 0] > 0)

    def fair(coef, data):
        own = sensitive.loc[data.index].to_numpy()
        return [(own - own.mean()) @ data.X @ coef == 0]

    estimator = PenalizedRegressor(lam=0.01, constraints=[pr.CustomConstraint(fair)])
    found = cross_validate(estimator, frame, Y, cv=3, return_estimator=True, return_indices=True)
    for fitted, rows in zip(found["estimator"], found["indices"]["train"], strict=True):
        assert abs(np.cov(sensitive[rows], fitted.predict(frame.iloc[rows]))[0, 1]) < 1e-8
    with pytest.raises(pr.InputError, match="needs X to be a pandas frame"):
        estimator.fit(X, Y)


@pytest.mark.parametrize(
    ("penalty", "bounded"),
    [
        (lambda b: cp.sum(cp.pos(b) + 3 * cp.neg(b - 1)), True),
        (lambda b: cp.sum_squares(cp.diff(b) - 1), True),
        (lambda b: cp.sum(cp.pos(b - 1) + b), False),
    ],
)
def test_a_back_end_is_believed_that_a_term_is_unbounded_only_if_it_may_be(
    penalty, bounded, monkeypatch
):
    from penreg.solvers.conic.backends import Backend

    def verdict(self, program):
        raise pr.UnboundedError("The objective falls without limit.")

    monkeypatch.setattr(Backend, "solve", verdict)
    ball = pr.CustomConstraint(lambda b: [cp.norm(b, 3) <= 1])
    model = pr.Model(pr.Squared(), pr.CustomPenalty(penalty), constraints=[ball])
    with pytest.raises(pr.ConvergenceError if bounded else pr.UnboundedError):
        model.fit(X, Y, lam=0.1)


@pytest.mark.parametrize("level", [3, 40, 300, 5000])
def test_an_inner_product_is_found_however_large_the_counts(level):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(30, 2)), rng.poisson(level, 30)
    slip = pr.CustomLoss(lambda y, eta: cp.exp(eta) - y * eta)
    with pytest.raises(pr.InputError, match=r"use cp\.multiply"):
        pr.Model(slip, pr.L1()).fit(X, counts, lam=0.1)


class Squares(pr.Loss):
    def __init__(self, **settings):
        vars(self).update(settings)

    def expression(self, y, eta):
        return cp.square(y - eta)


class Sizes(pr.Penalty):
    __init__ = Squares.__init__

    def expression(self, beta):
        return cp.norm1(beta)


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("centred", lambda: (2 * Squares(centred=True), pr.L1())),
        ("quadratic", lambda: (pr.Absolute() + Squares(quadratic=0.3), pr.L1())),
        ("snap", lambda: (pr.Squared(), Sizes(snap=2).on([0]) + pr.L2())),
    ],
)
def test_a_setting_that_solvers_would_misread_is_refused(name, terms):
    with pytest.raises(pr.InputError, match=f"sets self.{name}, a name"):
        pr.Model(*terms())


def test_other_settings_are_the_users_own():
    model = pr.Model(Squares(tau=0.5, mean=np.exp), Sizes(sees_scaled=True))
    assert model.penalty.sees_scaled
