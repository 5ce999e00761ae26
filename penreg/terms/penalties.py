"""Penalties that shrink each coefficient by itself."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from penreg.data.checks import as_flag, as_number
from penreg.errors import InputError
from penreg.terms.context import Context, as_per_column
from penreg.terms.penalty import Penalty, ShrinkagePenalty
from penreg.terms.shrinkage import Shrinkage


class L1(ShrinkagePenalty):
    r"""The lasso penalty, which sets some coefficients exactly to zero.

    .. math:: P(b) = \sum_j |b_j|

    Examples
    --------
    On uncorrelated columns, the lasso moves each coefficient lambda closer to zero.

    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.L1()).fit(X, y, lam=1.5).coef.round(2)
    array([2.5, 0. ])
    """

    notation = "Σ_$j |${b}_j|", r"\sum_$j |${b}_j|"

    def shrinkage(self, size: int) -> Shrinkage:
        return Shrinkage(size, {1: np.ones(size)})


class L2(ShrinkagePenalty):
    r"""The ridge penalty, which shrinks the coefficients without selecting among them.

    .. math:: P(b) = \sum_j b_j^2

    Examples
    --------
    On uncorrelated columns, ridge divides each coefficient by 1 + 2 lambda.

    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.L2()).fit(X, y, lam=0.5).coef.round(2)
    array([2. , 0.5])
    """

    notation = "Σ_$j ${b}_j²", r"\sum_$j ${b}_j^2"

    def shrinkage(self, size: int) -> Shrinkage:
        return Shrinkage(size, {2: np.ones(size)})


class Lq(ShrinkagePenalty):
    r"""The bridge penalty, which is the lasso at q = 1 and ridge at q = 2.

    .. math:: P(b) = \sum_j |b_j|^q

    Parameters
    ----------
    q : float
        The exponent, above 0. Below 1 the penalty is not convex: it selects harder than the lasso,
        and a fit is a local solution.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.Lq(0.5)).fit(X, y, lam=1).coef.round(2)
    array([3.74, 0.  ])
    """

    notation = "Σ_$j |${b}_j|^$q", r"\sum_$j |${b}_j|^{$q}"

    def __init__(self, q: float) -> None:
        self.q = as_number(q, "Lq's q", positive=True)

    def shrinkage(self, size: int) -> Shrinkage:
        return Shrinkage(size, {self.q: np.ones(size)})


class WeightedL1(ShrinkagePenalty):
    r"""The lasso with a weight for each column.

    .. math:: P(b) = \sum_j w_j |b_j|

    Parameters
    ----------
    w : array or dict
        The weights, used as given: 0 leaves a column free, and ``inf`` excludes it. A dict maps
        names or positions to weights, and other columns get 1.

    Examples
    --------
    The second column has weight 0, so it is not shrunk.

    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.WeightedL1([1, 0])).fit(X, y, lam=1.5).coef.round(2)
    array([2.5, 1. ])
    """

    notation = "Σ_$j w_j |${b}_j|", r"\sum_$j w_j |${b}_j|", "w = $w", "w = $w"

    def __init__(self, w: Any) -> None:
        self.w = as_per_column(w, "WeightedL1's weights w", minimum=0.0)

    def prepare(self, context: Context) -> Penalty:
        return WeightedL1(context.expand(self.w, "WeightedL1's w", default=1.0))

    def shrinkage(self, size: int) -> Shrinkage:
        return Shrinkage(size, {1: Context.unnamed(size).expand(self.w, "WeightedL1's w", 1.0)})


class ElasticNet(ShrinkagePenalty):
    r"""The elastic net, which is a mix of the lasso and ridge.

    .. math:: P(b) = a \sum_j |b_j| + (1 - a) \sum_j b_j^2 / 2

    Here a is `l1_ratio`. The lasso part selects, and the ridge part lets correlated columns share
    an effect.

    Parameters
    ----------
    l1_ratio : float
        From 0, for ridge, to 1, for the lasso.
    relative : bool
        Whether to divide the ridge part by the standard deviation of y on the rows being fitted,
        as glmnet does, so that selection does not depend on y's units. It changes nothing for
        classes, survival times or a log link, where the coefficients are free of those units.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.ElasticNet(0.5)).fit(X, y, lam=3).coef.round(2)
    array([1., 0.])
    """

    relative = False
    _y_scale: float | None = None

    def __init__(self, l1_ratio: float = 0.5, relative: bool = False) -> None:
        self.l1_ratio = as_number(l1_ratio, "ElasticNet's l1_ratio")
        if self.l1_ratio > 1:
            raise InputError(f"ElasticNet's l1_ratio must be from 0 to 1; got {l1_ratio}.")
        if as_flag(relative, "ElasticNet's relative"):
            self.relative = True

    @property
    def notation(self) -> tuple[str, ...]:
        ridge, per = f"{(1 - self.l1_ratio) / 2:g}", "${per_y}" * self.relative
        return (
            f"$l1_ratio Σ_$j |${{b}}_j| + {ridge} Σ_$j ${{b}}_j²{per}",
            rf"$l1_ratio \sum_$j |${{b}}_j| + {ridge} \sum_$j ${{b}}_j^2{per}",
        )

    def prepare(self, context: Context) -> Penalty:
        if not self.relative:
            return self
        prepared = copy.copy(self)
        prepared._y_scale = context.pilot.y_scale
        return prepared

    def shrinkage(self, size: int) -> Shrinkage:
        y_scale = self._y_scale if self.relative else 1.0
        if y_scale is None:
            raise InputError(f"{self!r} gets its scale from y, so only a Model can use it.")
        shares = {1.0: self.l1_ratio, 2.0: (1 - self.l1_ratio) / (2 * y_scale)}
        return Shrinkage(size, {q: np.full(size, share) for q, share in shares.items() if share})
