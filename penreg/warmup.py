"""Fill Numba's cache, by running a small job through each kernel."""

import numpy as np
from scipy import sparse

from penreg.arrays import Floats
from penreg.data.survival import Survival
from penreg.inference.bayes.sample import bayesian_lasso
from penreg.inference.debiasing.debiased import debiased
from penreg.model import Model
from penreg.subsets.selection import best_subset
from penreg.terms.concave import MCP
from penreg.terms.cox import Cox
from penreg.terms.differences import Fused
from penreg.terms.groups import GroupL1
from penreg.terms.likelihoods import Logistic, Poisson
from penreg.terms.losses import Absolute, Squared
from penreg.terms.matrix import MultiTaskL1
from penreg.terms.multinomial import Multinomial
from penreg.terms.negative_binomial import NegativeBinomial
from penreg.terms.penalties import L1
from penreg.terms.slope import SLOPE
from penreg.terms.tweedie import Gamma, Tweedie

_ROWS, _FEW_COLUMNS = 60, 6
_MANY_COLUMNS = 250  # Enough that several responses go to the engines that keep no Gram matrix.
_LARGE = 9000, 30  # Enough to be condensed, and to be read in place whatever its type.
_LASSO = Model(Squared(), L1())


def precompile() -> None:
    """Compile every native solver now, so that no later fit has to wait for it.

    Numba keeps the result on disk for this version of penreg and this kind of processor. Call it
    once before a class, or while building a container image. What is in the cache is only loaded.

    Examples
    --------
    >>> import penreg as pr
    >>> pr.precompile()
    """
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(_ROWS, _MANY_COLUMNS))
    tall = wide[:, :_FEW_COLUMNS].copy()
    y = tall[:, 0] + rng.normal(size=_ROWS)
    for X in (tall, wide):
        _run_storage_formats(X, y)
        _run_penalties(X, y)
        _run_losses(X, y)
        _run_inference(X, y)
    best_subset(tall, y)
    _run_storage_formats(rng.normal(size=_LARGE), rng.normal(size=_LARGE[0]))


def _path(model: Model, X: object, y: object) -> None:
    model.path(X, y, points=4, min_ratio=0.3)


def _run_storage_formats(X: Floats, y: Floats) -> None:
    for stored in (X, X.astype(np.float32), X.astype(np.int8), sparse.csc_array(X * (X > 1))):
        _LASSO.cv(stored, y, points=4, min_ratio=0.3, folds=2, n_jobs=1)
        _path(Model(Logistic(), L1()), stored, y > 0)


def _run_penalties(X: Floats, y: Floats) -> None:
    for penalty in (GroupL1(np.arange(X.shape[1]) // 2), MCP(), L1() + Fused(), SLOPE()):
        _path(Model(Squared(), penalty), X, y)
    _path(Model(Squared(), MultiTaskL1()), X, np.column_stack([y, y**2]))


def _run_losses(X: Floats, y: Floats) -> None:
    amounts = np.exp(y / 2)
    for loss in (Absolute(), Poisson(), Gamma(), Tweedie(1.5), NegativeBinomial(1.0)):
        _path(Model(loss, L1()), X, amounts.round() + 1)
    _path(Model(Multinomial(), L1()), X, np.digitize(y, [-0.5, 0.5]))
    times = Survival(amounts, np.ones(len(y)))
    for penalty in (L1(), L1() + Fused()):
        Model(Cox(), penalty).fit(X, times, lam=0.1).survival(X, [1.0])
    Model(Logistic(), L1()).cv(X, y > 0, lams=[0.1], folds=2, metric="auc", n_jobs=1)


def _run_inference(X: Floats, y: Floats) -> None:
    debiased(_LASSO, X, y, columns=[0], n_jobs=1)
    bayesian_lasso(X, y, "empirical", draws=20, burn=20, chains=1, n_jobs=1)
