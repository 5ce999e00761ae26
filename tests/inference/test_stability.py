"""Stability selection, against scikit-learn's exact path and its own bound."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import lars_path

import penreg as pr
from penreg.inference import half_samples

LASSO = pr.Model(pr.Squared(), pr.L1())


def draw(seed, n=100, p=60):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, 1.5 * (X[:, 0] - X[:, 1]) + rng.normal(size=n)


def test_frequencies_count_the_first_columns_to_enter(monkeypatch):
    (X, y), halves, first = draw(0), [], half_samples.HalfSamples._first_to_enter
    monkeypatch.setattr(
        half_samples.HalfSamples, "_first_to_enter", lambda *a: halves.append(a[1]) or first(*a)
    )
    monkeypatch.setattr(half_samples, "_STEP", 0.997)
    monkeypatch.setattr(half_samples, "_MOST_POINTS", 2000)
    found, counts = pr.stability_selection(LASSO, X, y, size=4, pairs=3, n_jobs=1), np.zeros(60)
    assert ((halves[0].weights > 0) != (halves[1].weights > 0)).all()
    for rows in (half.weights > 0 for half in halves):
        Z = (X[rows] - X[rows].mean(axis=0)) / X[rows].std(axis=0)
        counts[lars_path(Z, y[rows] - y[rows].mean(), max_iter=4)[1]] += 1
    np.testing.assert_allclose(found.frequency, counts / 6)
    assert found.threshold == pytest.approx((1 + 16 / 60) / 2)


def test_false_selections_stay_within_the_bound():
    found = [pr.stability_selection(LASSO, *draw(seed), pairs=8).selected for seed in range(12)]
    assert all(selected[:2] == ["x0", "x1"] for selected in found)
    assert np.mean([len(selected) - 2 for selected in found]) <= 1


@pytest.mark.parametrize(
    ("loss", "penalty", "response"),
    [
        (pr.Absolute(), pr.ElasticNet(), lambda y: y),
        (pr.Squared(), pr.MCP(), lambda y: y),
        (pr.Squared(), pr.SLOPE(), lambda y: y),
        (pr.Squared(), pr.GroupL1(np.arange(30) // 2), lambda y: y),
        (pr.Squared(), pr.MultiTaskL1(), lambda y: np.c_[y, -y]),
        (pr.Logistic(), pr.L1(), lambda y: y > 0),
        (pr.Multinomial(), pr.L1(), lambda y: np.digitize(y, [-1, 1])),
        (pr.Cox(), pr.L1(), lambda y: np.c_[np.exp(-y), np.ones(len(y))]),
    ],
    ids=lambda value: getattr(value, "__name__", None) or repr(value),
)
def test_any_model_that_selects(loss, penalty, response):
    X, y = draw(1, p=30)
    found = pr.stability_selection(pr.Model(loss, penalty), X, response(y), pairs=5)
    assert found.selected[:2] == ["x0", "x1"]
    assert found.frequency.sum() <= found.size * (1 + isinstance(penalty, pr.GroupL1)) + 1e-12


def test_groups_are_counted_as_wholes():
    found = pr.stability_selection(
        pr.Model(pr.Squared(), pr.GroupL1(np.arange(100) // 10)), *draw(0, 300, 100), pairs=10
    )
    assert found.selected[:10] == [f"x{j}" for j in range(10)]
    assert (found.size, found.threshold) == (2, pytest.approx((1 + 4 / 10) / 2))
    assert "first 2 groups" in found.summary()
    assert "raise false_selections" in found.summary()


def test_storage_and_workers_change_nothing_but_the_seed_does():
    X, y = draw(2)
    base = pr.stability_selection(LASSO, X, y, pairs=6, n_jobs=1).frequency
    shared = pr.stability_selection(LASSO, sparse.csr_array(X), y, pairs=6, n_jobs=2).frequency
    np.testing.assert_array_equal(shared, base)
    assert (pr.stability_selection(LASSO, X, y, seed=1, pairs=6).frequency != base).any()


def test_frames_unpenalized_features_and_the_plot():
    X, y = draw(3, p=20)
    frame = pd.DataFrame(X).add_prefix("g").assign(y=y, subject=np.arange(100) // 2)
    model = pr.Model(pr.Squared(), pr.L1().without("g1"))
    found = pr.stability_selection(model, frame, "y", size=2, groups="subject", pairs=10)
    assert found.threshold == pytest.approx((1 + 4 / 19) / 2)
    assert found.to_frame().loc["g0"].tolist() == [1, True]
    assert np.isnan(found.to_frame().frequency["g1"])
    assert found.plot(most=3).get_yticklabels()[0].get_text() == "g0"
    assert "as unpenalized, excluded or constant: 1" in found.summary()


@pytest.mark.parametrize("penalty", [None, pr.L2(), pr.Fused(), pr.Lq(1.5)], ids=repr)
def test_a_model_that_does_not_select_is_refused(penalty):
    with pytest.raises(pr.UnsupportedError, match="a few at a time"):
        pr.stability_selection(pr.Model(pr.Squared(), penalty), *draw(0, p=10))


@pytest.mark.parametrize(
    "bad",
    [{"size": 8}, {"size": 0}, {"false_selections": 0}, {"false_selections": 0.01}, {"seed": -1}],
)
def test_bad_arguments(bad):
    with pytest.raises(pr.InputError, match=next(iter(bad))):
        pr.stability_selection(LASSO, *draw(0), **bad)


def test_a_frequency_that_equals_the_threshold_is_selected():
    found = pr.stability_selection(LASSO, *draw(0, p=100), pairs=2)
    tied = replace(found, frequency=np.r_[82 / 100, np.zeros(99)])  # t = (1 + 8² / 100) / 2
    assert found.size == 8
    assert len(tied.selected) == 1
