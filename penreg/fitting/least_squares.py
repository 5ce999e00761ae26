"""Condense the folds of a custom loss that turns out to be a multiple of `Squared`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from penreg.data.condense import worth_condensing
from penreg.data.dataset import Dataset
from penreg.errors import InputError
from penreg.fitting.folds import Folds, RowFolds, choose_folds
from penreg.fitting.metrics import choose_metric
from penreg.fitting.trials import Candidate
from penreg.terms.custom import CustomLoss
from penreg.terms.loss import Loss
from penreg.terms.recognition.losses import read_loss
from penreg.terms.recognition.read_loss import Source

# So few rows rule most losses out quickly, and show a factor that depends on their number.
_FEW_ROWS = 50


def as_least_squares(
    candidates: Sequence[Candidate], folds: Folds, scoring: Any
) -> tuple[Sequence[Candidate], Folds, Any]:
    """Return the models with built-in losses, and folds and a metric for those; or the same."""
    unchanged = candidates, folds, scoring
    whole = folds.whole
    if not isinstance(folds, RowFolds) or whole.responses or not worth_condensing(whole):
        return unchanged
    plain = []
    for candidate in candidates:
        spec = candidate.spec
        if not spec.may_be_native or (loss := _as_squared(spec.loss, whole)) is None:
            return unchanged
        plain.append(replace(candidate, spec=replace(spec, loss=loss), stated_loss=spec.loss))
    scoring = "loss" if scoring is None else scoring  # The default for a custom loss.
    # The model that needs most of the data decides whether the folds can be condensed.
    spec = min((each.spec for each in plain), key=lambda spec: (spec.condensable, spec.intercept))
    metric = choose_metric(scoring, spec.loss, whole)
    return plain, choose_folds(spec, whole, folds.splits, metric), scoring


def _as_squared(loss: Loss, data: Dataset) -> Loss | None:
    """Return the multiple of `Squared` that a `CustomLoss` is on any of the rows, if it is one."""
    terms = (term for _, term in loss.parts)
    if not all(type(t) is CustomLoss and t.link == "identity" and not t.needs_rows for t in terms):
        return None
    y, weights = data.y[data.weights > 0], data.weights[data.weights > 0]
    factors = set()
    for rows in (slice(_FEW_ROWS), slice(None)):
        try:
            read = read_loss(loss, Source(loss, y[rows], weights[rows] / weights[rows].sum()))
        except InputError:  # If all the rows give this too, the fit will say so.
            return None
        if not read.loss.quadratic or (read.y != y[rows]).any():
            return None
        factors.add(read.loss.quadratic)
    return read.loss if len(factors) == 1 else None
