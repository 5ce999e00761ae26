"""`predict_label` leaves Dask data where they are, as `predict` does."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import penreg as pr


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("classes", [["no", "yes"], ["a", "b", "c"]])
def test_labels_are_lazy_and_the_same(classes, as_frame):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("uvw"))
    y = np.array(classes)[X.to_numpy()[:, : len(classes)].argmax(axis=1)]
    model = pr.Model(pr.Logistic() if len(classes) == 2 else pr.Multinomial(), pr.L1())
    path = model.path(X, y, lams=[0.1, 0.02])
    lazy = dd.from_pandas(X, npartitions=3) if as_frame else da.from_array(X.to_numpy(), (25, 3))
    for result in (path, path[1]):
        labels = result.predict_label(lazy)
        assert isinstance(labels, da.Array)
        np.testing.assert_array_equal(labels.compute(), result.predict_label(X))
