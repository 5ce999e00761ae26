"""The active set of clusters, against a duality gap that is computed from SLOPE's definition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import penreg as pr

METHOD = "native (active set of clusters)"


def relative_gap(X, y, fit, w, scale):
    """The dual point is the residual, shrunk into the ball of the sorted norm's dual."""
    n, y, residual = len(y), y - y.mean(), y - fit.predict(X)
    gradient = np.sort(np.abs(X.T @ residual / n / scale))[::-1]
    theta = residual / max((gradient.cumsum() / w.cumsum()).max() / fit.lam, 1.0)
    primal = residual @ residual / 2 / n + fit.lam * w @ np.sort(np.abs(fit.coef * scale))[::-1]
    return (primal - theta @ (y - theta / 2) / n) / (y @ y / 2 / n)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10_000),
    shape=st.sampled_from([(6, 1), (5, 30), (40, 12), (25, 300)]),
    columns=st.sampled_from(["normal", "copies", "binary", "uneven"]),
    weights=st.sampled_from(["falling", "equal", "largest only", "steps"]),
    raw=st.booleans(),
)
def test_a_path_closes_the_gap(seed, shape, columns, weights, raw):
    rng, (n, p) = np.random.default_rng(seed), shape
    X = rng.normal(size=shape) + rng.normal(size=(n, 1))
    X = {
        "normal": X,
        "copies": X[:, rng.integers(p, size=p)] * rng.choice([-1, 1], p),
        "binary": np.vstack([np.eye(2)[:, [0] * p], X[2:] > 0]),
        "uneven": X * np.geomspace(1e2, 1e4, p),
    }[columns]
    y = X[:, 0] / X[:, 0].std() + rng.normal(size=n)
    w = {
        "falling": np.linspace(2, 1, p),
        "equal": np.ones(p),
        "largest only": np.eye(p)[0],
        "steps": np.repeat([3.0, 1.0, 0.0], p)[::3],
    }[weights]
    penalty = pr.SLOPE(w).raw() if raw else pr.SLOPE(w)
    path = pr.Model(pr.Squared(), penalty).path(X, y, points=6, min_ratio=0.01)
    assert path.solver == METHOD
    for fit in path:
        assert relative_gap(X, y, fit, w, 1.0 if raw else X.std(axis=0)) < 1e-8


@pytest.mark.parametrize("container", [np.array, sparse.csc_array])
def test_a_budget_weights_and_a_constant_column_give_the_general_methods_fit(container):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 200)) * (rng.random((30, 200)) < 0.4)
    X[:, 3] = 1.0
    y, weights = X[:, :3] @ [2, -2, 1] + rng.normal(size=30), rng.uniform(0, 2, 30)
    ours, general = (
        pr.Model(3 * pr.Squared(), 2 * pr.SLOPE(), constraints=constraints).fit(
            container(X), y, budget=9, weights=weights
        )
        for constraints in ([], [pr.Linear(np.ones((1, 200)), upper=1e3)])
    )
    assert (ours.solver, general.solver) == (METHOD, "native (augmented Lagrangian)")
    np.testing.assert_allclose(ours.coef, general.coef, atol=1e-6)
    np.testing.assert_allclose(ours.lam, general.lam, rtol=1e-5)
