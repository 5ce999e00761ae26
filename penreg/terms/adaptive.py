"""L1 penalties whose weights come from a pilot fit.

The pilot is the unpenalized fit when there are at least twice as many rows as columns, and
otherwise a cross-validated lasso with the model's loss. It is refitted inside each fold. A column
that the pilot sets to zero is excluded.
"""

from __future__ import annotations

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_number
from penreg.errors import InputError
from penreg.terms.context import Context
from penreg.terms.penalties import WeightedL1
from penreg.terms.penalty import Penalty, ShrinkagePenalty
from penreg.terms.shrinkage import Shrinkage


class _Learned(ShrinkagePenalty):
    def shrinkage(self, size: int) -> Shrinkage:
        raise InputError(f"{self!r} gets its weights from the data, so only a Model can use it.")

    @staticmethod
    def _weighted(context: Context, level: float, gamma: float) -> Penalty:
        """Return Σ level |b_j| / |pilot_j|^gamma."""
        pilot: Floats = context.pilot.coef[context.columns] * context.unit
        with np.errstate(divide="ignore", over="ignore"):
            return WeightedL1(level / np.abs(pilot) ** gamma)


class AdaptiveL1(_Learned):
    r"""Zou's adaptive lasso, which shrinks large coefficients less than small ones.

    .. math:: P(b) = \sum_j |b_j| / |c_j|^\gamma

    The coefficients c come from a first, or pilot, fit that penreg makes on the same rows.

    Parameters
    ----------
    gamma : float
        How sharply the weights tell large coefficients from small ones.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.AdaptiveL1()).fit(X, y, lam=2).coef.round(2)
    array([3.5, 0. ])
    """

    notation = (
        "Σ_$j |${b}_j| / |pilot_j|^$gamma",
        r"\sum_$j \frac{|${b}_j|}{|\text{pilot}_j|^{$gamma}}",
    )

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = as_number(gamma, "AdaptiveL1's gamma", positive=True)

    def prepare(self, context: Context) -> Penalty:
        return self._weighted(context, 1.0, self.gamma)


class TuningFreeL1(_Learned):
    r"""The penalty of Wang, Li and Jiang's (2007) LAD-lasso, which needs no tuning.

    .. math:: P(b) = (s \log(n) / n) \sum_j |b_j| / |c_j|

    The coefficients c come from a first, or pilot, fit that penreg makes on the same rows. Use it
    with `Absolute`, either as the `fixed` penalty or at ``lam=1``.

    Parameters
    ----------
    scale : float, optional
        s. By default it is a robust scale of the residuals, so that the fit does not depend on
        the units of y. The paper has s = 1.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> pr.Model(pr.Absolute(), fixed=pr.TuningFreeL1()).fit(X[["age", "bmi", "s5"]], y).selected
    ['bmi', 's5']
    """

    needs_rows = True

    def __init__(self, scale: float | None = None) -> None:
        self.scale = None if scale is None else as_number(scale, "The scale", positive=True)

    @property
    def notation(self) -> tuple[str, ...]:
        text, latex = ("$scale", "$scale") if self.scale else ("scale", r"\text{scale}")
        return (
            text + " (log n / n) Σ_$j |${b}_j| / |pilot_j|",
            latex + r" \, \frac{\log n}{n} \sum_$j \frac{|${b}_j|}{|\text{pilot}_j|}",
        )

    def prepare(self, context: Context) -> Penalty:
        n, scale = max(context.pilot.rows, 2), self.scale or context.pilot.residual_scale
        return self._weighted(context, scale * np.log(n) / n, 1.0)
