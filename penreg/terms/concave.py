"""Penalties that are concave in each |b_j|, and whose shape may depend on lambda."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.data.checks import as_number
from penreg.errors import InputError, UnsupportedError
from penreg.terms.penalty import Penalty

if TYPE_CHECKING:
    import cvxpy as cp

#: (end, intercept, rate): up to size = end * lam, the slope is lam * intercept - rate * size.
SlopePiece = tuple[float, float, float]


class ConcavePenalty(Penalty):
    r"""The base class of `SCAD`, `MCP` and other penalties that level off.

    .. math:: \sum_j p(|b_j|; \lambda)

    The function p rises from p(0) = 0 ever more slowly. A subclass needs only `value_at` and
    `slope_at`. Lambda is inside p, so there is no budget form, and multiplying the penalty by w
    multiplies that lambda by w. A fit is a local solution.

    Examples
    --------
    >>> import numpy as np
    >>> import penreg as pr
    >>> class Logarithm(pr.ConcavePenalty):
    ...     def value_at(self, size, lam):
    ...         return lam * np.log1p(size)
    ...
    ...     def slope_at(self, size, lam):
    ...         return lam / (1 + size)
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), Logarithm()).fit(X, y, lam=1.5).coef.round(2)
    array([3.68, 0.  ])
    """

    sees_scaled = True
    shaped_by_lam = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "slope_at" in vars(cls) and "slope_pieces" not in vars(cls):
            # A parent's pieces describe the parent's slope.
            cls.slope_pieces = ConcavePenalty.slope_pieces  # type: ignore[method-assign]

    @abstractmethod
    def value_at(self, size: Floats, lam: float | Floats) -> Floats:
        """Return p(size; lam) for each ``size = |b_j|``, in NumPy, broadcasting over `lam`."""

    @abstractmethod
    def slope_at(self, size: Floats, lam: float | Floats) -> Floats:
        """Return the derivative of `value_at` in `size`; at 0, the finite one from the right."""

    def slope_pieces(self) -> tuple[SlopePiece, ...] | None:
        """Return the slope's pieces in order, if it is piecewise linear in size / lam.

        Each is (end, intercept, rate): up to size = end * lam, the slope is
        lam * intercept - rate * size. Beyond the last end it is 0.
        """
        return None

    def expression(self, beta: cp.Expression) -> cp.Expression:
        raise UnsupportedError(f"{self!r} is not convex, so CVXPY can't express it.")

    def value(self, beta: Floats) -> float:
        raise InputError(
            f"{self!r} has no value apart from lambda. Use value_at(abs(b), lam).sum()."
        )

    def homogeneity(self, size: int) -> None:
        return None


class Power(ConcavePenalty):
    """p(t; λ) = λ t^q for q < 1, as which `Lq` is placed. Its slope at 0 is infinite."""

    shaped_by_lam = False

    def __init__(self, q: float) -> None:
        self.q = q

    def value_at(self, size: Floats, lam: float | Floats) -> Floats:
        return lam * size**self.q

    @np.errstate(divide="ignore")
    def slope_at(self, size: Floats, lam: float | Floats) -> Floats:
        return lam * self.q * size ** (self.q - 1)


class SCAD(ConcavePenalty):
    r"""The smoothly clipped absolute deviation, which spares large coefficients (Fan and Li 2001).

    Its slope at a coefficient of size t is

    .. math:: p'(t) = \min(\lambda, \max(0, \gamma \lambda - t) / (\gamma - 1))

    That is the lasso's slope up to t = λ, and 0 from t = gamma λ on. The penalty is not convex, so
    a fit is a local solution, and it has no budget form.

    Parameters
    ----------
    gamma : float
        Above 2. The larger it is, the nearer the penalty is to the lasso.

    Examples
    --------
    The lasso would shrink the first coefficient to 2.8.

    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.SCAD(gamma=3)).fit(X, y, lam=1.2).coef.round(2)
    array([4., 0.])
    """

    notation = (
        "Σ_$j SCAD(|${b}_j|; $lam, $gamma)",
        r"\sum_$j \mathrm{SCAD}(|${b}_j|; $lam, $gamma)",
        "SCAD(t; λ, γ) = ∫₀ᵗ min(λ, (γλ - u)₊ / (γ - 1)) du",
        r"\mathrm{SCAD}(t; \lambda, \gamma) = "
        r"\int_0^t \min(\lambda, (\gamma \lambda - u)_+ / (\gamma - 1)) \, du",
    )

    def __init__(self, gamma: float = 3.7) -> None:
        self.gamma = _as_gamma(gamma, "SCAD", above=2)

    def value_at(self, size: Floats, lam: float | Floats) -> Floats:
        size = np.minimum(size, self.gamma * lam)
        return lam * size - np.maximum(size - lam, 0.0) ** 2 / (2 * (self.gamma - 1))

    def slope_at(self, size: Floats, lam: float | Floats) -> Floats:
        return np.clip((self.gamma * lam - size) / (self.gamma - 1), 0.0, lam)

    def slope_pieces(self) -> tuple[SlopePiece, ...]:
        rate = 1 / (self.gamma - 1)
        return (1.0, 1.0, 0.0), (self.gamma, self.gamma * rate, rate)


class MCP(ConcavePenalty):
    r"""The minimax concave penalty, which spares large coefficients (Zhang 2010).

    Its slope at a coefficient of size t is

    .. math:: p'(t) = \max(0, \lambda - t / \gamma)

    That starts as the lasso's slope, and is 0 from t = gamma λ on. The penalty is not convex, so a
    fit is a local solution, and it has no budget form.

    Parameters
    ----------
    gamma : float
        Above 1. The larger it is, the nearer the penalty is to the lasso.

    Examples
    --------
    The lasso would shrink the first coefficient to 2.8.

    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> pr.Model(pr.Squared(), pr.MCP()).fit(X, y, lam=1.2).coef.round(2)
    array([4., 0.])
    """

    notation = (
        "Σ_$j MCP(|${b}_j|; $lam, $gamma)",
        r"\sum_$j \mathrm{MCP}(|${b}_j|; $lam, $gamma)",
        "MCP(t; λ, γ) = ∫₀ᵗ (λ - u / γ)₊ du",
        r"\mathrm{MCP}(t; \lambda, \gamma) = \int_0^t (\lambda - u / \gamma)_+ \, du",
    )

    def __init__(self, gamma: float = 3.0) -> None:
        self.gamma = _as_gamma(gamma, "MCP", above=1)

    def value_at(self, size: Floats, lam: float | Floats) -> Floats:
        size = np.minimum(size, self.gamma * lam)
        return lam * size - size**2 / (2 * self.gamma)

    def slope_at(self, size: Floats, lam: float | Floats) -> Floats:
        return np.maximum(self.gamma * lam - size, 0.0) / self.gamma

    def slope_pieces(self) -> tuple[SlopePiece, ...]:
        return ((self.gamma, 1.0, 1 / self.gamma),)


def _as_gamma(gamma: float, name: str, above: int) -> float:
    """Check that least squares on one standardized column stays convex under the penalty."""
    gamma = as_number(gamma, f"{name}'s gamma")
    if gamma <= above:
        raise InputError(f"{name}'s gamma must be above {above}; got {gamma:g}.")
    return gamma
