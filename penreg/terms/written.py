"""A user's loss, with what can be found out about it by trying it on the data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats, Mask, Matrix
from penreg.terms import vetting
from penreg.terms.authorship import is_current, is_users
from penreg.terms.custom import JointLoss
from penreg.terms.evaluation import evaluate_expression
from penreg.terms.homogeneity import degree_of
from penreg.terms.loss import Loss, LossSum
from penreg.terms.profile import needs_profile
from penreg.terms.profiled import ProfiledLoss

if TYPE_CHECKING:
    import cvxpy as cp

# Trial residuals, in spreads of y: of both signs, and from tiny to far beyond any likely kink.
_RESIDUALS = 0.3, -0.7, 1.9, -2.3, 0.011, -0.013, 31.0, -37.0
_SHRINK = 40  # Brings the largest of those within one spread, where no exponential overflows.
_SMALL_STEP = 1e-3  # As a share of a residual.
_AGREEMENT = 1e-6  # Two values, or two slopes, that differ by this share are the same.
_NEGLIGIBLE = 1e-9  # So are two values that differ by this share of the largest.
_ROUND_OFF = 1e-12  # The relative error of a value, which a difference quotient magnifies.


def examined(loss: Loss, y: Floats, weights: Floats) -> Loss:
    """Return the loss with each of the user's own terms checked and measured."""
    parts = [(multiple, _examined(term, y, weights)) for multiple, term in loss.parts]
    return parts[0][1] if len(parts) == 1 and parts[0][0] == 1 else LossSum(tuple(parts))


def _examined(loss: Loss, y: Floats, weights: Floats) -> Loss:
    if not has_users_formula(loss):
        return loss
    written = vetting.check_loss(loss, y)
    if not loss.joint:
        vetting.check_rows_apart(loss, y, written)
    has_value = loss.defines("value") and is_current(loss, "value")
    if needs_profile(*written) and not has_value:
        return ProfiledLoss(loss, y, weights)
    return WrittenLoss(loss, y)


def is_tied_to_rows(loss: Loss) -> bool:
    """Tell whether a loss holds data, weights or variables, which suit only its rows."""
    return any(
        isinstance(term, ProfiledLoss | JointLoss)
        or term.needs_rows
        or (isinstance(term, WrittenLoss) and (term.joint or term.loss.needs_rows))
        for _, term in loss.parts
    )


def has_users_formula(loss: Loss) -> bool:
    """Tell whether a user wrote any of the loss's formulas. Trials take one row at a time."""
    methods = ("expression",) if loss.joint else ("expression", "value", "gradient")
    return any(is_users(loss, method) for method in methods)


class WrittenLoss(Loss):
    """Offers only the methods that were written for the user's expression.

    A loss that turns out to be a homogeneous function of the residual is solved as accurately in
    any units of y as a built-in one.
    """

    def __init__(self, loss: Loss, y: Floats) -> None:
        self.loss, self.response, self.likelihood = loss, loss.response, loss.likelihood
        self.link, self.is_margin = loss.link, loss.is_margin
        self.joint = isinstance(loss, JointLoss)
        spread = float(np.abs(y - np.median(y)).mean()) or 1.0
        residual = spread * np.resize(_RESIDUALS, len(y))
        with np.errstate(all="ignore"):
            self._find_symmetries(y, residual, spread)
            self._degree = self._find_degree(len(y)) if self.of_residual else None
            eta = y - residual / _SHRINK if self.in_y_units else residual / spread / _SHRINK
            if self.defines("value"):
                expected = evaluate_expression(self, y, eta)
                vetting.require_agreement(self, "value", self.value(y, eta), expected)
            if self.defines("gradient"):
                self._check_gradient(y, eta)

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self.loss.expression(y, eta)

    def weighted_sum(self, y: Floats, eta: cp.Expression, weights: Floats) -> cp.Expression:
        if self.joint:
            return self.loss.weighted_sum(y, eta, weights)
        return super().weighted_sum(y, eta, weights)

    def linked(self, mean: Floats) -> Floats:
        return self.loss.linked(mean)

    def value(self, y: Floats, eta: Floats) -> Floats:
        return self.loss.value(y, eta) if self.defines("value") else super().value(y, eta)

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return self.loss.gradient(y, eta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return np.broadcast_to(self.loss.curvature(y, eta), eta.shape)

    def fenchel_gap(self, y: Floats, eta: Floats, score: Floats) -> Floats:
        return self.loss.fenchel_gap(y, eta, score)

    def mean(self, eta: Floats) -> Floats:
        return self.loss.mean(eta)

    def margins(self, y: Floats) -> tuple[Matrix, Mask]:
        return self.loss.margins(y)

    def saturated(self, y: Floats) -> Floats:
        return self.loss.saturated(y) if self.defines("saturated") else super().saturated(y)

    def defines(self, method: str) -> bool:
        return self.loss.defines(method) and is_current(self.loss, method)

    def in_units(self, unit: float) -> Loss | None:
        return None if self._degree is None else unit**self._degree * self

    def __repr__(self) -> str:
        return repr(self.loss)

    def _find_symmetries(self, y: Floats, residual: Floats, spread: float) -> None:
        """Set `in_y_units`, `of_residual` and `centred`, by moving y and eta."""
        perfect, missed = self.value(y, np.array([y, y - residual]))
        ignores_level = self._alike(self._trial(np.zeros(len(y)), -residual), missed)
        if ignores_level:
            self.in_y_units = True
        else:  # Then eta is in the units of y if the loss is least at eta = y.
            nearby = self.value(y, y + _SMALL_STEP * residual)
            self.in_y_units = bool((perfect <= np.minimum(missed, nearby)).all())
        self.of_residual = ignores_level and not perfect.any() and bool((missed >= 0).all())
        self.centred = self.joint and self._alike(self.value(y, y - residual + spread), missed)

    def _trial(self, y: Floats, eta: Floats) -> Floats:
        """Return the loss at a made-up response, which the user's code may not accept."""
        try:
            return self.value(y, eta)
        except (ValueError, ArithmeticError):
            return np.full(len(y), np.nan)

    @staticmethod
    def _alike(a: Floats, b: Floats) -> bool:
        if not np.isfinite(b).all():
            return False
        return np.allclose(a, b, rtol=_AGREEMENT, atol=_NEGLIGIBLE * np.abs(b).max())

    def _find_degree(self, size: int) -> float | None:
        """Return the d with l(c r) = c^d l(r), for a loss of the residual."""
        import cvxpy as cp

        return degree_of(self.expression(np.zeros(size), cp.Variable(size)))

    def _check_gradient(self, y: Floats, eta: Floats) -> None:
        """Refuse a gradient that is not the expression's, since a fit would then be wrong.

        A convex function's chord has a slope between the derivatives at its two ends.
        """
        step = _SMALL_STEP * float(np.abs(y - eta).mean() if self.in_y_units else 1.0)
        ends = np.array([eta - step, eta + step])
        before, after = evaluate_expression(self, y, ends)
        left, right = self.gradient(y, ends)
        chord = (after - before) / (2 * step)
        slack = _AGREEMENT * np.abs([left, right]).max() + _ROUND_OFF * np.abs(after).max() / step
        if ((chord < left - slack) | (chord > right + slack)).any():
            raise vetting.TermError(
                f"The gradient of {self!r} is not the derivative of its expression in eta."
            )
