"""Check that a user's term is convex and of the right shape, and name it if it is not."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.data.checks import is_sparse
from penreg.errors import InputError, UnboundedError
from penreg.runtime.cvxpy_lock import cvxpy_lock
from penreg.terms.authorship import is_users
from penreg.terms.constraint import Constraint
from penreg.terms.custom_matrix import OnMatrix
from penreg.terms.loss import Loss
from penreg.terms.penalty import Penalty
from penreg.terms.profile import needs_profile, own_constraints, sampled
from penreg.terms.term import Term

if TYPE_CHECKING:
    import cvxpy as cp

# Two ways to compute one term agree to this share, after round-off and approximated exponents.
_AGREEMENT = 1e-7
_NUDGE = 1e-2  # Far enough to show a wrong slope, and near enough that curvature can't hide it.
_PROX_LENGTHS = 0.03, 1.0, 30.0  # A prox may be right on one piece of its penalty only.
_MODERATE = 100.0  # A loss near its fit is seldom over this many times the square of the largest y.
_MOST_LABELS = 10  # A y with more values than this is no set of labels.
# A loss has no lower bound if from the first of these multiples of the largest y to the second, its
# fall grows by the factor below. A line's grows by 30, and a bounded loss's hardly at all. Any
# further out, exp(eta) would overflow even for a y of 0 and 1.
_FAR, _STILL_FALLING = (10.0, 300.0), 10.0
_RULES = "Write it with CVXPY's functions, by the rules of disciplined convex programming."
_INDEX_BY_ROWS = " A fold has fewer rows, so index an array of your own by data.rows."


class TermError(InputError):
    """A term is not convex, or has the wrong shape."""


class EvaluationError(InputError):
    """A term's own code raised an error."""


class Written(NamedTuple):
    """What a term wrote for a vector of variables: an expression, or a list of constraints."""

    expression: Any
    argument: cp.Variable


def check_loss(loss: Loss, y: Floats) -> Written:
    """Refuse a loss that is not a convex expression with one entry for each row."""
    written = _written(loss, lambda eta: loss.expression(y, eta), len(y))
    _require_convex(loss, written.expression)
    if written.expression.shape != (len(y),):
        raise TermError(
            f"{loss!r} has the wrong shape: {written.expression.shape} for {len(y)} rows. Return "
            "one entry for each row, with no sum or mean, or write it as a JointLoss."
        )
    return written


def check_rows_apart(loss: Loss, y: Floats, written: Written) -> None:
    """Refuse a row-wise loss if changing some rows' eta or y changes the others' entries."""
    rows, (eta, before) = np.arange(len(y)), _moderate_sample(loss, y, written)
    halves = [rows % 2 == 0, rows % 4 < 2, rows % 3 == 0, rows < len(y) / 2]
    move = (float(np.std(y)) or 1.0) * np.cos(rows)
    for changed in (*halves, *np.logical_not(halves)):
        if _leaks(before, sampled(*written, eta + changed * move)[0], changed):
            raise TermError(
                f"In {loss!r}, a row's entry depends on other rows' eta, so weights and folds "
                "would be wrong. If you wrote y * eta, which is an inner product, use "
                "cp.multiply(y, eta). Otherwise write it as JointLoss(lambda y, eta, weights: ...)."
            )
    check_responses_apart(loss, y, written)


def check_responses_apart(loss: Loss, y: Floats, written: Written) -> None:
    """Refuse a row-wise loss if changing some rows' y changes the others' entries."""
    (eta, before), changed = _moderate_sample(loss, y, written), np.arange(len(y)) % 2 == 0
    # The other y has the same values, in other numbers, so that labels keep their coding.
    if len(np.unique(y)) <= _MOST_LABELS:
        changed[np.unique(y, return_index=True)[1]] = False
    with suppress(EvaluationError):
        other = check_loss(loss, np.where(changed, y.min(), y))
        if _leaks(before, sampled(*other, eta)[0], changed):
            raise TermError(
                f"In {loss!r}, a row's entry depends on other rows' y, so weights and folds would "
                "be wrong. Work out a mean or a scale beforehand, or from a parameter named data, "
                "as in lambda y, eta, data: ..., whose data.y and data.weights are the rows'."
            )


def check_weights_used(loss: Loss, y: Floats, weights: Floats) -> None:
    """Refuse a joint loss that ignores uneven weights, unless it also ignores repeated rows."""
    eta, even = _near_fit(loss, y), np.ones(len(y))

    def total(rows: Any, counts: Floats) -> Written:
        shares = counts[rows] / counts[rows].sum()
        return _written(loss, lambda x: loss.weighted_sum(y[rows], x, shares), len(shares))

    every = np.arange(len(y))
    weighted, plain = total(every, weights), total(every, even)
    values = [np.concatenate(sampled(*written, eta)) for written in (weighted, plain)]
    if not np.array_equal(values[0], values[1]) or needs_profile(*plain):
        return
    repeated = np.r_[every, every[::2]]
    with suppress(EvaluationError):  # It may need the data's own size.
        if np.array_equal(sampled(*total(repeated, even), eta[repeated])[0], values[1]):
            return  # As the largest residual does.
    raise TermError(
        f"{loss!r} does not use its parameter weights, so the rows' weights would be lost. Use "
        "it as in weights @ cp.square(y - eta), or fit without weights."
    )


def require_bounded_rows(loss: Loss, y: Floats) -> None:
    """Refuse a user's row-wise loss that falls without limit in some rows, as a failure's cause."""
    if loss.joint:
        return
    with cvxpy_lock(), np.errstate(all="ignore"):
        ways = np.outer([-1, 1], np.full(len(y), 1 + np.abs(y).max()))
        here, near, far = (loss.value(y, size * ways) for size in (0.0, *_FAR))
        falling = ((near < here) & (far - here < _STILL_FALLING * (near - here))).any(axis=0)
    if falling.any():
        raise UnboundedError(
            f"{loss!r} has no lower bound in {falling.sum()} of the {len(y)} rows, and no minimum "
            "was found. Check its signs, and whether it lacks an abs or a square. If it is as you "
            "meant it, raise lambda or add an L2 penalty."
        ) from None


def _near_fit(loss: Loss, y: Floats) -> Floats:
    spread = min(float(np.std(y)) or 1.0, 1.0)
    return loss.linked(y) + np.random.default_rng(0).normal(0.0, spread, len(y))


def _moderate_sample(loss: Loss, y: Floats, written: Written) -> tuple[Floats, Floats]:
    """Return an eta and the loss's entries there, which are not so large as to hide a leak.

    Near the fit they can be, if the loss has exp(eta) but does not declare its link.
    """
    eta = _near_fit(loss, y)
    entries = sampled(*written, eta)[0]
    sizes = np.abs(entries[np.isfinite(entries)])
    if len(sizes) and sizes.max() <= _MODERATE * (1 + np.abs(y).max()) ** 2:
        return eta, entries
    eta = eta / np.abs(eta).max()
    return eta, sampled(*written, eta)[0]


def _leaks(before: Floats, after: Floats, changed: Mask) -> bool:
    kept = ~changed & np.isfinite(before) & np.isfinite(after)
    slack = _AGREEMENT * np.abs(before[kept]).max(initial=0.0)
    return bool((np.abs(after[kept] - before[kept]) > slack).any())


def check_penalty(penalty: Penalty, size: int) -> Written:
    """Refuse a penalty that is not a convex scalar expression."""
    written = _written(penalty, penalty.expression, size)
    require_scalar(penalty, written.expression)
    return written


def require_scalar(term: Term, expression: Any) -> None:
    """Refuse what is not one convex number."""
    _require_convex(term, expression)
    if expression.size != 1:
        raise TermError(
            f"{term!r} has the wrong shape: {expression.shape}. Return a scalar, as cp.sum does."
        )


def check_shortcuts(penalty: Penalty, size: int) -> None:
    """Refuse a penalty whose `value`, `shrinkage` or `prox` is not that of its expression.

    Solvers use them in its place, and would answer a different problem.
    """
    shortcuts: dict[str, Callable[[Floats], Any]] = {}
    if is_users(penalty, "value"):
        shortcuts["value"] = penalty.value
    if (shrinkage := penalty.shrinkage(size)) is not None:
        shortcuts["shrinkage"] = shrinkage.value
    trial = np.random.default_rng(0).standard_normal(size)
    # Each power dominates at some size, and a penalty may be finite only for positive entries.
    for beta in (1e-3 * trial, trial, -1e3 * trial, np.abs(trial)) if shortcuts else ():
        with np.errstate(all="ignore"):
            expected = Penalty.value(penalty, beta)
            for method, shortcut in shortcuts.items():
                require_agreement(penalty, method, shortcut(beta), expected)
    if is_users(penalty, "prox"):
        for length in _PROX_LENGTHS:
            _check_prox(penalty, length * trial)


def _check_prox(penalty: Penalty, v: Floats) -> None:
    """Refuse a prox unless (v - b) / step is a subgradient of the penalty at b = prox(v, step)."""
    nudge = _NUDGE * np.random.default_rng(1).standard_normal(len(v))
    balanced = float(v @ v) / (abs(penalty.value(np.abs(v))) or 1.0)
    for step in (0.1 * balanced, 0.5 * balanced):
        beta = np.asarray(penalty.prox(v.copy(), step), dtype=float)
        if beta.shape != v.shape:
            raise TermError(f"The prox of {penalty!r} has shape {beta.shape}, not that of v.")
        here, slope = penalty.value(beta), (v - beta) / step
        for move in (_NUDGE * beta, -_NUDGE * beta, _NUDGE * (v - beta), nudge, -nudge):
            with np.errstate(all="ignore"):
                shortfall = slope @ move - (penalty.value(beta + move) - here)
            if shortfall > _AGREEMENT * (abs(here) + np.abs(slope * v).sum()) or np.isnan(here):
                raise TermError(
                    f"The prox of {penalty!r} disagrees with its expression: it must minimize "
                    "P(b) + ‖b - v‖² / (2 step). Correct one of them, or remove prox."
                )


def require_agreement(term: Term, method: str, actual: Any, expected: Any) -> None:
    """Refuse a term whose `method` gives other values than its expression does."""
    expected = np.asarray(expected)
    finite = np.isfinite(expected)
    misses = np.where(finite, np.abs(actual - np.where(finite, expected, 0.0)), 0.0)
    if not misses.max() <= _AGREEMENT * np.abs(expected).max(where=finite, initial=0.0):
        raise TermError(
            f"The {method} of {term!r} disagrees with its expression, by {misses.max():.3g} at a "
            f"trial point. Correct one of them, or remove {method}."
        )


def check_constraint(constraint: Constraint, size: int) -> Written:
    """Refuse a constraint that is not a list of convex CVXPY constraints."""
    written = _written(constraint, constraint.conditions, size)
    require_conditions(constraint, written.expression)
    return written


def require_conditions(term: Term, conditions: Any) -> None:
    """Refuse what is not a list of convex CVXPY constraints."""
    import cvxpy as cp

    listed = isinstance(conditions, list | tuple)
    if not (listed and all(isinstance(c, cp.Constraint) for c in conditions)):
        raise TermError(
            f"{term!r} must give a list of CVXPY constraints, such as [cp.sum(coef) == 1]."
        )
    for place, condition in enumerate(conditions):
        if not condition.is_dcp():
            raise TermError(f"Condition {place} of {term!r} is not convex. {_RULES}")
        _require_plain_leaves(term, condition)


def _require_plain_leaves(term: Term, written: Any) -> None:
    """Refuse the variables and numbers that a back end would fail on."""
    if any(v.attributes["boolean"] or v.attributes["integer"] for v in written.variables()):
        raise TermError(f"{term!r} has an integer variable, so it is not convex.")
    if any(parameter.value is None for parameter in written.parameters()):
        raise TermError(f"{term!r} has a cp.Parameter with no value. Use a plain number.")
    for numbers in _numbers(written):
        if np.isnan(numbers).any() or np.iscomplexobj(numbers):
            raise TermError(
                f"{term!r} holds a NaN or a complex number. Check the arrays that it uses, and "
                "what it computes from y, such as the logarithm of 0."
            )


def _numbers(written: Any) -> list[Any]:
    values = (constant.value for constant in written.constants())
    return [value.data if is_sparse(value) else value for value in values]


def _written(term: Term, write: Callable[[Any], Any], size: int) -> Written:
    import cvxpy as cp

    argument = cp.Variable(size)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return Written(write(argument), argument)
    except TermError:
        raise
    except Exception as error:
        by_rows = isinstance(term, Loss) and "shape" in str(error)
        hint = _INDEX_BY_ROWS if by_rows else ""
        given = f"vector of {size} entries"
        if isinstance(term, OnMatrix):
            given = "matrix of {} x {}".format(*term.shape)
        raise EvaluationError(
            f"{term!r} failed on a CVXPY {given}, so its shape or its code is "
            f"wrong: {type(error).__name__}: {str(error).strip()}{hint}"
        ) from error


def _require_convex(term: Term, expression: Any) -> None:
    import cvxpy as cp

    if not isinstance(expression, cp.Expression):
        raise TermError(
            f"{term!r} returned {type(expression).__name__}, not a CVXPY expression. {_RULES}"
        )
    if not expression.is_convex():
        raise TermError(f"{term!r} is not convex, as far as CVXPY can tell. {_RULES}")
    _require_plain_leaves(term, expression)
    infinite = any(np.isinf(numbers).any() for numbers in _numbers(expression))
    # A limit may be infinite, and so may the weight of a built-in penalty.
    if infinite and is_users(term, "expression") and not own_constraints(expression):
        raise TermError(
            f"{term!r} holds an infinite number. Check the arrays that it uses. To hold a "
            "coefficient at zero, use Bounds, or an infinite weight in WeightedL1."
        )
