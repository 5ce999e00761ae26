"""Read a call's data in the form that suits the model: in memory, condensed, or left with Dask."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.data.checks import is_dask
from penreg.data.condense import MOST_COLUMNS, CrossProducts, is_tall, pool
from penreg.data.dataset import Dataset, read_dataset
from penreg.data.folds import as_folds, split_rows
from penreg.data.frames import is_frame
from penreg.data.schema import Schema
from penreg.errors import InputError, UnsupportedError
from penreg.fitting.folds import CondensedFolds, Folds, LazyFolds, choose_folds
from penreg.fitting.metrics import choose_metric
from penreg.fitting.pilot import strata_of
from penreg.problem import Specification
from penreg.terms.authorship import is_users
from penreg.terms.loss import Loss
from penreg.terms.losses import Squared
from penreg.terms.square_root import SquareRoot


def read(spec: Specification, X: Any, y: Any, weights: Any, offset: Any) -> Dataset:
    """Return the data of a fit or a path."""
    given = {"y": y, "weights": weights, "offset": offset}
    if is_dask(X):
        X, schema, given = _describe(spec, X, given)
        if not _is_condensed_once(spec, schema.size):
            return _read_tiled(spec, X, schema, given)[0]
        if condensed := _condense(X, schema, given, 0):
            return pool(condensed[1]).as_rows(condensed[0], intercept=spec.intercept)
        X, given = _computed(X, given)
    return read_rows(spec, X, **given)[0]


def read_folds(spec: Specification, X: Any, given: dict[str, Any], seed: int, metric: Any) -> Folds:
    """Return the folds of a cross-validation. `given` has y, weights, offset, folds and groups."""
    folds = as_folds(given["folds"])
    given, tiled = given | {"folds": folds}, False
    if is_dask(X):
        if _is_condensed_once(spec, _width(X)) and metric not in (None, "mse", "loss"):
            raise UnsupportedError(
                f'With tall Dask data and {spec.loss!r}, metric must be "mse" or "loss". For '
                "others, call .compute() on X."
            )
        X, schema, given = _describe(spec, X, given)
        tiled = not _is_condensed_once(spec, schema.size)
        if not tiled:
            if condensed := _condense(X, schema, given, seed):
                return CondensedFolds(*condensed, spec.intercept)
            X, given = _computed(X, given)
    by_label = isinstance(folds, str) or (np.ndim(folds) > 0 and not hasattr(folds, "split"))
    given["folds"] = given["folds"] if by_label else None
    data, labels = _read_tiled(spec, X, schema, given) if tiled else read_rows(spec, X, **given)
    if spec.loss.response != "numbers":  # One class, or no event, is no fault of the folds.
        fitted = data.weights > 0
        spec.loss.on_rows(data.y[fitted], data.weights[fitted])
    strata = strata_of(spec.loss, data)
    y = data.y[:, 0] if spec.loss.repeats else data.y  # A splitter gets y as it was given,
    as_classes = strata is not None and strata.ndim == 1  # or its classes.
    splits = split_rows(
        labels.get("folds", folds),
        data.weights,
        y=strata if as_classes else y,
        groups=labels.get("groups"),
        strata=strata,
        seed=seed,
    )
    chosen = choose_metric(metric, spec.loss, data)
    if data.lazy:
        return LazyFolds(data, splits, chosen.by_class)
    return choose_folds(spec, data, splits, chosen)


def read_rows(
    spec: Specification, X: Any, y: Any, weights: Any, offset: Any, **labels: Any
) -> tuple[Dataset, dict[str, np.ndarray]]:
    """Return data that are in memory, and any `labels` of the rows, such as groups."""
    options: dict[str, Any] = {"drop_first": spec.unpenalized, "response": spec.loss.response}
    options |= {"caller": None, "repeats": spec.loss.repeats}
    return read_dataset(X, y, weights=weights, offset=offset, labels=labels, **options)


def require_suited(spec: Specification, X: Any) -> None:
    """Refuse, before any pass, a model that can't be fitted to a Dask X."""
    repeated = is_dask(X) and not _is_condensed_once(spec, _width(X))
    if repeated and (reason := _refusal(spec)):
        raise UnsupportedError(f"{reason} Call .compute() on X, or on a sample of it.")


def needs_only_cross_products(spec: Specification) -> bool:
    """Tell whether those determine the fit, as they do under `SquareRoot` too."""
    return (replace(spec, loss=Squared()) if _is_least_squares(spec.loss) else spec).condensable


def _describe(
    spec: Specification, X: Any, given: dict[str, Any]
) -> tuple[Any, Schema, dict[str, Any]]:
    from penreg.data.distributed import describe

    require_suited(spec, X)
    return describe(X, given, spec.unpenalized)


def _refusal(spec: Specification) -> str | None:
    """Return why a model can't be fitted by repeated passes."""
    loss = spec.loss
    # Whether a user's expression is smooth shows only once it is read on y.
    smooth = all(t.smooth or is_users(t, "expression") for _, t in loss.parts) and not loss.joint
    if not (smooth or loss.response == "classes" or _is_least_squares(loss)):
        return (
            "Dask data need a smooth loss of each row, such as Squared(), Huber(), Logistic(), "
            f"Poisson() or a smooth CustomLoss. {loss!r} is not one."
        )
    tied = any(term.needs_rows for _, term in loss.parts)
    if tied or not replace(spec, loss=Squared()).condensable:
        return "With Dask data, no term can ask for the rows, as one of this model's does."
    return None


def _width(X: Any) -> int:
    width = len(X.columns) if is_frame(X) else math.prod(X.shape[1:])
    if math.isnan(width):
        raise InputError(
            "Dask does not know how many columns X has, as after a lazy filter on them. Compute "
            "the filter first, or call X.compute_chunk_sizes()."
        )
    return width


def _is_least_squares(loss: Loss) -> bool:
    return all(type(term) in (Squared, SquareRoot) for _, term in loss.parts)


def _is_condensed_once(spec: Specification, width: int) -> bool:
    """Tell whether the cross-products of so many columns are few, and determine the fit."""
    return needs_only_cross_products(spec) and width <= MOST_COLUMNS


def _read_tiled(
    spec: Specification, X: Any, schema: Schema, given: dict[str, Any]
) -> tuple[Dataset, dict[str, np.ndarray]]:
    from penreg.data.tiling import read_tiled

    return read_tiled(X, schema, given, spec.loss.response)


def _condense(
    X: Any, schema: Schema, given: dict[str, Any], seed: int
) -> tuple[Dataset, list[CrossProducts]] | None:
    """Return each fold's cross-products; or None if the rows are few enough to hold as they are."""
    from penreg.data.distributed import read_distributed

    like, parts = read_distributed(X, schema, given, seed)
    return (like, parts) if is_tall(sum(part.rows for part in parts), like.schema.size) else None


def _computed(X: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return X.compute(), {what: v.compute() if is_dask(v) else v for what, v in given.items()}
