"""The conformance check that penreg's own terms pass, for the tests of users' terms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.testing import assert_allclose

from penreg.arrays import Floats
from penreg.data.dataset import Dataset
from penreg.data.fitted_rows import FittedRows
from penreg.data.response import Response, read_response
from penreg.data.schema import Schema
from penreg.model import Model
from penreg.terms import vetting
from penreg.terms.authorship import is_current
from penreg.terms.concave import ConcavePenalty
from penreg.terms.concavity import concave_fault
from penreg.terms.constraint import Constraint
from penreg.terms.context import Context, Pilot
from penreg.terms.loss import Loss
from penreg.terms.loss_capabilities import LossProx
from penreg.terms.losses import Squared
from penreg.terms.penalties import L1, Lq
from penreg.terms.penalty import Penalty

# Sizes of v and steps, so that a prox meets each piece of a term, and both short and long steps.
_PROX_TRIALS = (0.1, 0.02), (1.0, 0.3), (1.0, 4.0), (10.0, 2.0)


def check_term(term: Loss | Penalty | Constraint, *, y: Any = None, columns: int = 6) -> None:
    """Check a loss, penalty or constraint, and raise at the first fault.

    The term must be convex and well shaped. Whatever it offers beyond its CVXPY expression must
    agree with that expression. A model with it must give the same fit in both forms, and on the
    automatic solver as through CVXPY. `Lq` with q < 1 has only local solutions, so its fits are
    not compared. Nor are a `ConcavePenalty`'s, whose slope must be the derivative of its value,
    and must never rise or be negative.

    Parameters
    ----------
    term : Loss, Penalty or Constraint
        The term to check.
    y : array, optional
        A response that the loss accepts, if it needs a kind that its `response` doesn't name.
    columns : int
        The number of coefficients, if the term needs a particular one.

    Raises
    ------
    AssertionError
        If two parts of the term disagree.
    PenregError
        If the term is refused, or a model with it can't be solved.

    Examples
    --------
    A sound term passes in silence.

    >>> import cvxpy as cp
    >>> import penreg as pr
    >>> pr.check_term(pr.CustomPenalty(lambda b: cp.norm1(b - 2)))
    """
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40 + 2 * columns if y is None else len(y), columns))
    kind = term.response if isinstance(term, Loss) else "numbers"
    if y is None:
        y = _as_kind(X @ rng.standard_normal(columns) + rng.standard_normal(len(X)), kind, rng)
    y, _ = read_response(y, "y", len(X), kind)
    terms: dict[str, Any] = {"loss": Squared(), "penalty": L1()}
    data = FittedRows(Dataset(X, y, np.ones(len(y)), None, Schema(columns)), np.arange(len(y)))
    context = replace(Context.unnamed(columns), pilot=_MadeUpPilot(len(y), columns), data=data)
    if isinstance(term, Loss):
        terms["loss"] = term
        for _, loss in term.learn(context.pilot).seeing(data).parts:
            _check_loss(loss, y, 2 * rng.standard_normal((2, len(y))))
    elif isinstance(term, Penalty):
        terms["penalty"] = term
        beta = rng.uniform(0.1, 2, columns) * rng.choice([-1, 1], columns)
        for part in term.parts:
            seen = context.narrowed(part.within)
            _check_penalty(part.term, seen, beta[seen.columns])
    else:
        terms["constraints"] = [term]
        vetting.check_constraint(term.prepare(context), columns)
    _check_fits(term, terms, X, y)


def _as_kind(signal: Floats, kind: Response, rng: np.random.Generator) -> Any:
    """Draw a response of this kind that follows the signal."""
    if kind == "numbers":
        return signal
    counts = rng.poisson(np.exp(signal / signal.std()))
    if kind in ("amounts", "positive"):
        return rng.gamma(counts + (kind == "positive"))
    survival = 1 / (1 + counts), rng.random(len(signal)) < 0.7
    return {"counts": counts, "labels": counts > 0, "survival": survival}[kind]


class _MadeUpPilot(Pilot):
    """Stands in for the preliminary fits, so that terms which learn from them can be written."""

    def __init__(self, rows: int, columns: int) -> None:
        self.rows, self._columns = rows, columns

    @property
    def y_scale(self) -> float:
        return self.residual_scale

    @property
    def coef(self) -> Floats:
        return np.linspace(0.5, 2, self._columns)

    @property
    def residual_scale(self) -> float:
        return 1.0

    @property
    def theta(self) -> float:
        return 2.0


def _check_loss(loss: Loss, y: Floats, eta: Floats) -> None:
    vetting.check_loss(loss, y)

    def offers(method: str) -> bool:
        return loss.defines(method) and is_current(loss, method)

    if offers("prox") or offers("knots"):  # The prox follows from the knots.
        _check_loss_prox(loss, y, eta[0])
    if loss.joint:
        if offers("value"):
            _check_joint_loss(loss, y, eta)
        return

    def slope(function: Any) -> Floats:
        return (function(y, eta + 1e-6) - function(y, eta - 1e-6)) / 2e-6

    if offers("value"):
        _agree(loss, "value", loss.value(y, eta), Loss.value(loss, y, eta), 1e-9)
    if offers("gradient"):
        _agree(
            loss, "gradient", loss.gradient(y, eta), slope(lambda *at: Loss.value(loss, *at)), 1e-5
        )
    if offers("gradient") and offers("curvature"):
        _agree(loss, "curvature", loss.curvature(y, eta) + 0 * eta, slope(loss.gradient), 1e-5)
    if offers("gradient") and offers("fenchel_gap"):
        other, slopes = eta[::-1], loss.gradient(y, eta[::-1])
        bregman = loss.value(y, eta) - loss.value(y, other) - slopes * (eta - other)
        _agree(loss, "fenchel_gap", loss.fenchel_gap(y, eta, -slopes), bregman, 1e-8)


def _check_joint_loss(loss: Loss, y: Floats, eta: Floats) -> None:
    """Check a loss whose rows depend on one another, so that only their sum can be compared."""
    point, nudges = eta[0], 1e-5 * np.eye(len(y))
    least = cp.Problem(cp.Minimize(cp.sum(loss.expression(y, cp.Constant(point)))))
    _agree(loss, "value", loss.value(y, point).sum(), least.solve(cp.CLARABEL), 1e-6)
    if loss.smooth:
        rises = loss.value(y, point + nudges) - loss.value(y, point - nudges)
        _agree(loss, "gradient", loss.gradient(y, point), rises.sum(axis=1) / 2e-5, 1e-5)


def _check_loss_prox(loss: Loss, y: Floats, eta: Floats) -> None:
    def prox(v: Floats, step: float) -> Floats:
        found = loss.prox(y, v, step)
        return found.eta if isinstance(found, LossProx) else found

    _check_prox(loss, lambda e: cp.sum(loss.expression(y, e)), prox, eta)


def _check_prox(
    term: Any,
    expression: Callable[[cp.Expression], cp.Expression],
    prox: Callable[[Floats, float], Floats],
    direction: Floats,
) -> None:
    """Check that the prox reaches CVXPY's least value of f(b) + ‖b - v‖² / (2 step)."""

    def objective(b: cp.Expression, v: Floats, step: float) -> cp.Expression:
        return expression(b) + cp.sum_squares(b - v) / (2 * step)

    for size, step in _PROX_TRIALS:
        v = size * direction
        point = np.asarray(prox(v.copy(), step), dtype=float)
        assert point.shape == v.shape, f"The prox of {term!r} has shape {point.shape}, not v's."
        least = cp.Problem(cp.Minimize(objective(cp.Variable(len(v)), v, step))).solve(cp.CLARABEL)
        with np.errstate(all="ignore"):
            _agree(term, "prox", objective(cp.Constant(point), v, step).value, least, 1e-6)


def _check_penalty(penalty: Penalty, context: Context, beta: Floats) -> None:
    prepared = penalty.prepare(context)
    if isinstance(prepared, ConcavePenalty):
        fault = concave_fault(prepared)
        assert fault is None, f"{penalty!r} is unsound: {fault}."
        return
    if not (type(penalty) is Lq and penalty.q < 1):
        vetting.check_penalty(prepared, len(beta))
    for point in (beta, np.abs(beta)):  # The first may lie outside the penalty's domain.
        with np.errstate(all="ignore"):
            expected = Penalty.value(prepared, point)
        if not np.isfinite(expected):
            continue
        if is_current(prepared, "value"):
            _agree(penalty, "value", prepared.value(point), expected, 1e-9)
        shrinkage = prepared.shrinkage(len(beta))
        if shrinkage is not None and is_current(prepared, "shrinkage"):
            _agree(penalty, "shrinkage", shrinkage.value(point), expected, 1e-9)
    if prepared.has_prox and is_current(prepared, "prox"):
        _check_prox(penalty, prepared.expression, prepared.prox, beta)


def _check_fits(term: Any, terms: dict[str, Any], X: Floats, y: Floats) -> None:
    model = Model(**terms)
    path = model.path(X, y, points=5)
    if path.local:
        return
    fit, unit = path[2], abs(path.losses[0])
    others = {
        "constrained form": model.fit(X, y, budget=max(fit.budget, 0.0))
        if fit.budget >= 0
        else fit,
        "fit through CVXPY": Model(**terms, solver="cvxpy").fit(X, y, lam=fit.lam),
    }
    for name, other in others.items():
        objective = other.loss + fit.lam * other.penalty_value
        _agree(term, name, (objective - fit.objective) / (unit or 1.0), 0.0, 1e-6)


def _agree(term: Any, what: str, actual: Any, expected: Any, tolerance: float) -> None:
    message = f"The {what} of {term!r} disagrees with its expression."
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=message)
