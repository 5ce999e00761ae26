"""Summaries and errors say what happened, and say it once."""

import numpy as np
import pandas as pd
import pytest

import penreg as pr
from penreg.solution import Solution

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4))
Y = X[:, 0] + RNG.normal(size=120)
LASSO, LOGISTIC = pr.Model(pr.Squared(), pr.L1()), pr.Model(pr.Logistic(), pr.L1())


def test_debiased_does_not_claim_to_be_relaxed():
    assert "relaxed" not in str(pr.debiased(LOGISTIC, X, Y > 0))


def test_a_relaxed_path_says_why_it_is_short():
    rare = np.c_[X, np.arange(120) == 0]
    short, whole = (LOGISTIC.path(Z, Y > 0, relax=True, points=20) for Z in (rare, X))
    following = LOGISTIC.path(rare, Y > 0, points=20).lams[len(short)]
    assert f"ends early. The columns selected at lambda = {following:.4g}" in str(short)
    assert "ends early" not in str(whole)


def test_the_advice_on_missing_values_comes_once():
    frame = pd.DataFrame({"a": [1, np.nan, 3], "b": ["u", None, "v"], "c": [np.inf, 1, 2]})
    with pytest.raises(pr.InputError, match="3 columns") as error:
        LASSO.fit(frame, [1, 2, 4], lam=1)
    assert str(error.value).count("Fill in") == 1


def test_half_samples_of_one_feature():
    assert "its first feature\n" in str(pr.stability_selection(LASSO, X, Y, size=1))


def test_joined_pieces_name_each_solver_once():
    first, second = "native (active set, Newton)", "native (simplex)"
    pieces = [
        Solution(
            np.arange(1),
            np.ones((1, 1)),
            *np.ones((4, 1)),
            solver=name,
            multipliers=list,
            dual_bound=True,
        )
        for name in (f"{first}, {second}", first, second)
    ]
    assert Solution.join(pieces).solver == f"{first}, {second}"
