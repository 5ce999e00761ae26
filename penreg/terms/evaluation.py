"""Evaluate a loss's CVXPY expression at numbers."""

from __future__ import annotations

import threading
from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.terms.loss_capabilities import LossCapabilities

if TYPE_CHECKING:
    import cvxpy as cp

_REMEMBERED = 4  # Expressions kept by each thread: enough for the few losses of a sum.


class _Recent(threading.local):
    def __init__(self) -> None:
        self.entries: deque[tuple[LossCapabilities, Floats, cp.Variable, cp.Expression]]
        self.entries = deque(maxlen=_REMEMBERED)


_recent = _Recent()


def evaluate_expression(loss: LossCapabilities, y: Floats, eta: Floats) -> Floats:
    """Return the loss of each row. `eta` may have a row for each point of a path."""
    variable, expression = _expression_of(loss, y)
    rows = np.atleast_2d(np.array(eta, dtype=float))
    with np.errstate(all="ignore"):
        for row in rows:
            variable.save_value(row)
            row[:] = expression.value
    return rows.reshape(eta.shape)


def _expression_of(loss: LossCapabilities, y: Floats) -> tuple[cp.Variable, cp.Expression]:
    """Return the loss of a variable. Evaluating it again is far quicker than writing it again."""
    import cvxpy as cp

    for known, response, variable, expression in _recent.entries:
        if known is loss and np.array_equal(response, y):
            return variable, expression
    variable = cp.Variable(len(y))
    expression = loss.expression(y, variable)
    _recent.entries.append((loss, y.copy(), variable, expression))
    return variable, expression
