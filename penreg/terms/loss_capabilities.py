"""What solvers ask of a loss. Users need none of it: see `Loss` for what they write.

Each capability has a default that follows from the loss's formulas, or says that it is lacking. A
built-in loss overrides those for which it has a closed form. A *score* is a value of -dl / d eta.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.data.block import Block
from penreg.errors import InputError, UnboundedError
from penreg.runtime.threads import by_rows
from penreg.terms.knots import proximal_residual, residual_with_slope
from penreg.terms.term import Term

if TYPE_CHECKING:
    import cvxpy as cp

#: This share of its diagonal keeps a Hessian positive, where its terms cancel to round-off.
HESSIAN_ROUND_OFF = 1e-13
#: A dual that is outside its domain by less than this share is taken to be on the edge.
SLIP = 1e-9
_DIRECTIONS_AT_ONCE = 8  # The fewest Hessian products that are worth a call.
_MOST_DOUBLINGS = 60  # A minimum beyond this many doublings of y's spread is taken to be none.
_ROUGHLY = 1e-5  # Without a gradient, the best constant is only a start for the solver.
_OFF_DOMAIN = 1e300  # Stands in for the loss where it is not defined.
#: SciPy's root finders need a positive xtol. With this one, only their relative tolerance counts.
NO_XTOL = 1e-300


class LossProx(NamedTuple):
    """A proximal point, and its Jacobian diag(slopes) + a a' W for the rows' weights W."""

    eta: Floats
    slopes: Floats
    axis: Floats | None = None


class LinearPieces(NamedTuple):
    """Each row's loss as max(low r, high r), for r = kink - eta and low <= 0 <= high.

    A loss with several kinks is a sum of such pairs of pieces, along a leading axis.
    """

    kink: Floats
    low: Floats
    high: Floats


class LossCapabilities(Term):
    """The part of `Loss` that serves the solvers."""

    #: Whether the loss is a function of r = y - eta alone, least at r = 0. There it is 0, unless
    #: `saturated` says otherwise.
    of_residual = False
    #: Whether eta is in the units of y, as it is for any loss of the residual.
    in_y_units = False
    #: The factor c where the loss is c r² / 2.
    quadratic: float | None = None
    #: Whether adding a constant to eta changes nothing, so that columns are centred for free.
    centred = False
    #: Whether each row's loss depends on the other rows, to which `on_rows` must bind it.
    joint = False
    #: Whether each row is given one loss of all the rows, so that no mean need be taken.
    whole = False
    #: The name of the link function, for a family or a custom loss.
    link = "identity"

    # The formulas from which the rest follows. `Loss` describes them.

    @abstractmethod
    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression: ...

    @abstractmethod
    def value(self, y: Floats, eta: Floats) -> Floats: ...

    @abstractmethod
    def gradient(self, y: Floats, eta: Floats) -> Floats: ...

    @abstractmethod
    def curvature(self, y: Floats, eta: Floats) -> Floats: ...

    @abstractmethod
    def defines(self, method: str) -> bool: ...

    # For CVXPY.

    def weighted_sum(self, y: Floats, eta: cp.Expression, weights: Floats) -> cp.Expression:
        """Return the weighted sum of the rows' losses in CVXPY."""
        return weights @ self.expression(y, eta)

    # For Newton's method.

    @property
    def smooth(self) -> bool:
        """Whether the loss offers two derivatives, and has no kink."""
        return self.defines("gradient") and self.defines("curvature")

    def hessian_product(self, y: Floats, eta: Floats, directions: Floats) -> Floats:
        """Return how fast `gradient` changes as eta moves along each row of `directions`."""
        return directions * self.curvature(y, eta)

    def hessian(self, y: Floats, eta: Floats, weights: Floats, directions: Floats) -> Floats:
        """Return the mean loss's second derivatives along each pair of rows of `directions`."""
        return (self.hessian_product(y, eta, directions) * weights) @ directions.T

    def gram(self, y: Floats, eta: Floats, weights: Floats, block: Block, start: int = 0) -> Floats:
        """Return the rows of Z'HZ from `start` on, for the mean loss's Hessian H in eta."""
        curvature = self.curvature(y, eta)
        if not self.joint:
            return block.gram(weights * curvature, start)
        jitter = HESSIAN_ROUND_OFF * curvature

        def product(directions: Floats) -> Floats:
            return (self.hessian_product(y, eta, directions) + jitter * directions) * weights

        directions = block.take(slice(start, None)).dense()
        return block.correlate(by_rows(product, directions, directions, least=_DIRECTIONS_AT_ONCE))

    # For losses that are made of pieces.

    @property
    def knots(self) -> Floats | None:
        """For a piecewise-quadratic function of the residual, the r where its pieces meet."""
        return None

    def linear_pieces(self, y: Floats) -> LinearPieces | None:
        """Return the loss as linear pieces in each row, if it is that."""
        return None

    def nearest_kink(self, y: Floats, eta: Floats) -> Floats:
        """Return each row's kink nearest to eta, for a loss that is not smooth."""
        return pieces.kink if (pieces := self.linear_pieces(y)) else y

    @property
    def has_prox(self) -> bool:
        """Whether `prox` is available."""
        return self.knots is not None or type(self).prox is not LossCapabilities.prox

    def prox(self, y: Floats, eta: Floats, step: float) -> LossProx:
        """Return argmin_e l(y, e) + (e - eta)² / (2 step) for each row."""
        assert self.knots is not None
        residual, slopes = proximal_residual(self._slope_in_residual, self.knots, y - eta, step)
        return LossProx(y - residual, slopes)

    def _slope_in_residual(self, residual: Floats) -> Floats:
        return -self.gradient(residual, np.zeros_like(residual))

    # For the duality gap.

    @property
    def has_conjugate(self) -> bool:
        """Whether `fenchel_gap` is available, which gives fits a duality gap."""
        return self.knots is not None or self.defines("fenchel_gap")

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        """Return l(eta) + score eta - min_e (l(e) + score e) for each row.

        It is never negative, and 0 where ``score == -gradient``.
        """
        assert self.knots is not None
        residual = y - eta
        best = residual_with_slope(self._slope_in_residual, self.knots, score, residual)
        excess = self.value(y, eta) - self.value(best, np.zeros_like(best))
        return np.maximum(excess - score * (residual - best), 0.0)

    @property
    def score_range(self) -> tuple[float, float]:
        """The limits of -dl / d eta. They are finite for a loss that is robust to outliers."""
        return -np.inf, np.inf

    def dual_gauge(self, scores: Floats) -> Floats:
        """Return the least divisor that brings each row of `scores` into the conjugate's domain."""
        low, high = self.score_range
        return np.maximum(scores.max(axis=-1) / high, scores.min(axis=-1) / low)

    # For outliers, and for directions in which the loss has no minimum.

    @property
    def robust(self) -> bool:
        """Whether no residual, however large, has more than a limited influence on the fit."""
        return self.of_residual and bool(np.isfinite(self.score_range).all())

    @property
    def tail_start(self) -> float:
        """For a `robust` loss, the |r| beyond which it is linear, or infinity if none is known."""
        return np.inf if self.knots is None else float(np.abs(self.knots).max())

    def seen_contrasts(self, y: Floats) -> Matrix | None:
        """Return a square C, if the loss sees only C eta and that hides more than a constant."""
        return None

    def margins(self, y: Floats) -> tuple[Matrix, Mask]:
        """Return M and a mask, which describe separation.

        The loss falls for ever as the masked entries of M eta grow, while the others stay put.
        """
        raise InputError(f"{self!r} does not define margins(y).")

    # The saturated model and the null model, between which a gap is measured.

    def linked(self, mean: Floats) -> Floats:
        """Return the eta at which the prediction is `mean`: the link function."""
        return mean

    def saturated(self, y: Floats) -> Floats:
        """Return each row's loss at a perfect fit."""
        if self.of_residual:
            return np.zeros(len(y))
        return np.nan_to_num(self.value(y, self.linked(y)), posinf=0.0, neginf=0.0)

    def best_constant(self, y: Floats, offset: Floats, weights: Floats) -> float:
        """Return the c that minimizes the mean of l(y, offset + c)."""
        from scipy.optimize import minimize_scalar

        # Halfway to its mean, y is off the edge of the link's domain.
        guesses = self.linked((y + y @ weights) / 2) if self.link != "identity" else y
        centre = float(np.median(guesses - offset))
        spread = float(np.abs(guesses - offset - centre).mean())
        if self.centred or (self.of_residual and spread == 0):
            return centre
        reach = spread or 1.0
        if self.defines("gradient"):
            return self._constant_of_zero_slope(y, offset, weights, centre, reach)

        def mean_loss(c: float) -> float:
            return float(np.nan_to_num(self.value(y, offset + c) @ weights, nan=_OFF_DOMAIN))

        bracket = centre, centre + reach
        with np.errstate(all="ignore"):
            return minimize_scalar(mean_loss, bracket, options={"xtol": _ROUGHLY}).x

    def _constant_of_zero_slope(
        self, y: Floats, offset: Floats, weights: Floats, centre: float, reach: float
    ) -> float:
        """Widen the bracket centre ± reach until the mean slope changes sign, and find where."""
        from scipy.optimize import brentq

        def slope(c: float) -> float:
            return float(self.gradient(y, offset + c) @ weights)

        for _ in range(_MOST_DOUBLINGS):
            if slope(centre - reach) <= 0 <= slope(centre + reach):
                break
            reach *= 2
        else:
            raise UnboundedError(
                f"{self!r} keeps falling as the intercept grows: it has no minimum."
            )
        root = brentq(slope, centre - reach, centre + reach, xtol=NO_XTOL, disp=False)
        # A root on a kink is returned exactly, so that tied residuals are exactly 0.
        kink = (y - offset)[np.argmin(np.abs(y - offset - root))]
        below, above = np.nextafter(kink, [-np.inf, np.inf])
        return float(kink) if slope(below) <= 0 <= slope(above) else root
