"""Translate a user's loss into one that the native solvers take."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.runtime.cvxpy_lock import cvxpy_lock
from penreg.terms import vetting
from penreg.terms.authorship import is_current, is_users
from penreg.terms.custom import JointLoss
from penreg.terms.loss import Loss, LossSum
from penreg.terms.profile import needs_profile
from penreg.terms.recognition import smooth
from penreg.terms.recognition.affine import values
from penreg.terms.recognition.built_in import Identified, identified, square_root
from penreg.terms.recognition.elementwise import UnreadableError
from penreg.terms.recognition.joint import by_rows, under_root
from penreg.terms.recognition.piecewise import Piecewise
from penreg.terms.recognition.piecewise_loss import PiecewiseLoss, minimizer
from penreg.terms.recognition.read_loss import Source
from penreg.terms.recognition.smooth import Smooth
from penreg.terms.recognition.smooth_loss import SmoothLoss
from penreg.terms.written import examined, has_users_formula, is_tied_to_rows

if TYPE_CHECKING:
    import cvxpy as cp

_PROBES = 1.0, 1e-3, 1e3  # A translation is checked this many typical residuals from the best fit.
_AGREEMENT = 1e-8  # It may be off by this share of the loss there plus a typical loss.
_ROUND_OFF = 1e-14  # It may also be off by what changing y and eta by this share would do.
_LARGEST = 1e200  # A loss beyond this has overflowed, or soon will.
_DIFFERS = "values that differ from those of its translation"


class Reading(NamedTuple):
    """A loss on some rows, as solvers take it.

    Attributes
    ----------
    y
        The response as `loss` takes it, which may be recoded.
    stated
        The loss that predicts, and that scores other rows.
    sentences
        What was recognised, or which part was not.
    """

    loss: Loss
    y: Floats
    stated: Loss
    sentences: tuple[str, ...] = ()


def read_loss(
    learned: Loss, source: Source, *, natively: bool = True, intercept: bool = True
) -> Reading:
    """Return a loss made ready for its rows, as a native loss if its expression is one."""
    if not any(has_users_formula(term) for _, term in source.loss.parts):
        return Reading(source.loss, source.y, source.loss)
    own = [term for _, term in source.loss.parts if is_users(term, "expression")]
    with cvxpy_lock():  # Native folds are set up in threads.
        for term in own if np.ptp(source.weights) else ():
            if isinstance(term, JointLoss) and not term.needs_rows:
                vetting.check_weights_used(term, source.y, source.weights)
        if not natively or all(map(_has_derivatives, own)) or source.y.ndim > 1:
            return _as_written(learned, source)
        try:
            loss, y, kind = _translated(source, intercept)
        except UnreadableError as part:
            sentence = f"The loss {source.loss!r} was not recognised, because it has {part}."
            return _as_written(learned, source)._replace(sentences=(sentence,))
        # A subclass's NumPy methods will score rows, so they are checked, or hidden if a parent's.
        if any(term.defines("value") or term.defines("gradient") for term in own):
            learned = _as_written(learned, source).stated
    return Reading(loss, y, learned, (f"The loss {source.loss!r} was recognised as {kind}.",))


def _has_derivatives(loss: Loss) -> bool:
    return all(loss.defines(name) and is_current(loss, name) for name in ("gradient", "curvature"))


def _as_written(learned: Loss, source: Source) -> Reading:
    loss = examined(*source)
    return Reading(loss, source.y, learned if is_tied_to_rows(loss) else loss)


def _translated(source: Source, intercept: bool) -> Identified:
    """Return the native loss, checked against the expression."""
    loss, y, _ = source
    terms = [vetting.check_loss(term, y) for _, term in loss.parts]
    if any(needs_profile(*written) for written in terms):
        raise UnreadableError("variables or constraints of its own")
    if loss.joint:
        return _joint(source, terms[0].argument, intercept)
    written = vetting.check_loss(loss, y) if isinstance(loss, LossSum) else terms[0]
    found = _row_wise(source, written, intercept)
    vetting.check_responses_apart(loss, y, written)
    return found


def _joint(source: Source, eta: cp.Variable, intercept: bool) -> Identified:
    """Translate a weighted sum over the rows, or the root of a weighted sum of squares."""
    loss, y, weights = source
    total = loss.weighted_sum(y, eta, weights)
    squares = under_root(total)
    rows = by_rows(total if squares is None else squares, weights)
    found = _row_wise(source, vetting.Written(rows, eta), intercept)
    if squares is not None:
        found = square_root(found, weights)
    eta.save_value(point := found.y + np.cos(np.arange(len(y))))
    with np.errstate(all="ignore"):
        entries = found.loss.value(found.y, point)
        if abs(entries @ weights - values(total)) > _AGREEMENT * (np.abs(entries) @ weights):
            raise UnreadableError(_DIFFERS)
    return found


def _row_wise(source: Source, written: vetting.Written, intercept: bool) -> Identified:
    loss = _general(source, written)
    if isinstance(loss, SmoothLoss) and np.isfinite(loss.domain).any() and not intercept:
        raise UnreadableError("a limited domain, and no intercept with which to start inside it")
    found = identified(loss)
    _require_agreement(found, loss, written)
    return found


def _general(source: Source, written: vetting.Written) -> PiecewiseLoss | SmoothLoss:
    """Read the loss as a function of the residual from its best fit, where that has a meaning."""

    def read(eta: Piecewise) -> Smooth:
        return smooth.read(
            written.expression, lambda node: eta if node is written.argument else None
        )

    y = source.y
    f = read(Piecewise.line(-1.0, y))
    if f.summands:
        loss = SmoothLoss(source, f, of_residual=True)
        if _is_of_residual(loss):
            return loss
        return SmoothLoss(source, read(Piecewise.line(1.0)), of_residual=False)
    if not np.isfinite(shift := minimizer(f.base)).all():
        raise UnreadableError("a row whose loss has no lower bound")
    if shift.any():
        y = minimizer(read(Piecewise.line(1.0)).base) + np.zeros(len(y))
        f = read(Piecewise.line(-1.0, y))
    return PiecewiseLoss(source, y, f.base)


def _is_of_residual(loss: SmoothLoss) -> bool:
    """Tell whether the loss is flat at r = 0, and rises without limit on both sides."""
    y = loss.target
    here, nearby = np.abs(loss.gradient(y, np.array([y, y + (float(np.std(y)) or 1.0)])))
    at_rest = np.isfinite(here).all() and (here <= _ROUND_OFF * nearby).all()
    return bool(at_rest and not np.isfinite(loss.domain).any() and loss.two_sided)


def _require_agreement(
    found: Identified, general: PiecewiseLoss | SmoothLoss, written: vetting.Written
) -> None:
    """Refuse a translation that is not the expression, at points of several scales."""
    centre, typical = general.target * general.in_y_units, None
    noise = (float(np.std(centre)) or 1.0) * np.random.default_rng(0).standard_normal(len(centre))
    for distance in _PROBES:
        eta = centre + distance * noise
        written.argument.save_value(eta)
        with np.errstate(all="ignore"):
            expected, actual = written.expression.value, found.loss.value(found.y, eta)
            seen = (np.abs(expected) < _LARGEST) & ~np.isnan(general.value(general.target, eta))
            if typical is None:
                typical = np.median(np.abs(expected[seen])) if seen.any() else 0.0
            misses = np.abs(actual - expected) - _AGREEMENT * (np.abs(expected) + typical)
            slack = _ROUND_OFF * np.abs(general.gradient(general.target, eta) * eta)
        if not (misses <= slack)[seen].all():
            raise UnreadableError(_DIFFERS)
