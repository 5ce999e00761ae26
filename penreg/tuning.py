"""Cross-validate a family of models over a grid of their parameters."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from penreg.data.checks import require_type
from penreg.errors import InputError
from penreg.fitting.common_metric import common_metric
from penreg.fitting.cv import cross_validate_each
from penreg.fitting.grid import Grid
from penreg.fitting.intake import needs_only_cross_products, read_folds, require_suited
from penreg.fitting.relax import as_relaxation
from penreg.fitting.trials import Candidate, labelling_errors
from penreg.model import Form, Model
from penreg.problem import Specification
from penreg.results.tuning import Tuning, combinations_of, describe
from penreg.runtime.parallel import choose_jobs

# Each combination is a whole cross-validation, and keeps its path.
_MOST_COMBINATIONS = 10_000


def tune(
    build: Callable[..., Model],
    X: Any,
    y: Any,
    grid: Mapping[str, Iterable[Any]],
    *,
    lams: Any = None,
    budgets: Any = None,
    max_losses: Any = None,
    form: Form | None = None,
    points: int = 100,
    min_ratio: float | None = None,
    folds: Any = 10,
    groups: Any = None,
    seed: int = 0,
    metric: Any = None,
    n_jobs: int | None = None,
    relax: bool | float = False,
    weights: Any = None,
    offset: Any = None,
) -> Tuning:
    """Choose a model's parameters together with its lambda by cross-validation.

    Each combination of values gets a path on its own grid of lambdas. All are scored on the same
    folds, by the same metric. The result is a `Tuning`.

    Parameters
    ----------
    build
        ``build(**params)`` returns a `Model`, as does
        ``lambda mix: Model(Squared(), ElasticNet(mix))``.
    X, y
        As for `Model.fit`.
    grid
        The values to try for each of `build`'s parameters, as in ``{"mix": [0.1, 0.5, 1]}``.
    metric
        As for `Model.cv`. Where the models' losses differ, those can't compare them: the default
        is then "mae" for symmetric losses of the residual, such as Huber's, and others need one.
    lams, budgets, max_losses, form, points, min_ratio, relax
        As for `Model.path`.
    folds, groups, seed, n_jobs, weights, offset
        As for `Model.cv`.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> def build(mix):
    ...     return pr.Model(pr.Squared(), pr.ElasticNet(mix))
    >>> pr.tune(build, X, y, {"mix": [0.5, 1]}, lams=[5, 1], folds=5).params
    {'mix': 1}
    """
    values = _as_values(grid)
    combinations = combinations_of(values)
    _require_takes(build, combinations[0])
    candidates = [_candidate(build, params) for params in combinations]
    specs = [candidate.spec for candidate in candidates]
    for spec in specs:  # The grid is the same for all, but not every penalty has every form.
        path_grid = Grid.checked(spec, lams, budgets, form, points, min_ratio, max_losses)
        require_suited(spec, X)
    choose_jobs(n_jobs, 0.0, threads=True)
    metric, relax = common_metric(metric, [spec.loss for spec in specs]), as_relaxation(relax)

    given = {"y": y, "weights": weights, "offset": offset, "folds": folds, "groups": groups}
    shared = read_folds(min(specs, key=_can_do_without), X, given, seed, metric)
    cvs = cross_validate_each(candidates, shared, path_grid, metric, n_jobs, relax)
    return Tuning(values, tuple(cvs))


def _can_do_without(spec: Specification) -> tuple[bool, ...]:
    """Tell if a model can do without the rows, a check of y, and uncentred columns.

    The data are read for the model that can do without least, and so serve all the others.
    """
    without_rows = needs_only_cross_products(spec), spec.condensable
    return *without_rows, spec.loss.response == "numbers", spec.intercept


def _as_values(grid: Any) -> dict[str, list[Any]]:
    """Check a grid, and return each parameter's values as a list of plain Python objects."""
    example = 'a dict of values for each parameter, such as {"mix": [0.1, 0.5, 1]}'
    require_type(grid, Mapping, "grid", example)
    if not grid:
        raise InputError(f"grid is empty. Give {example}; to choose lambda alone, use model.cv.")
    values = {}
    for name, given in grid.items():
        require_type(name, str, "Each key of grid", "the name of one of build's parameters")
        given = given.tolist() if getattr(given, "ndim", None) in (0, 1) else given
        # A set's order can change from one run to the next, and order breaks ties.
        if isinstance(given, str | Mapping | set | frozenset) or not isinstance(given, Iterable):
            raise InputError(f"grid[{name!r}] must be a list of values; got {given!r}.")
        values[name] = list(given)
        if not values[name]:
            raise InputError(f"grid[{name!r}] is empty. Give it at least one value.")
    if (count := math.prod(map(len, values.values()))) > _MOST_COMBINATIONS:
        raise InputError(
            f"grid has {count:,} combinations, and may have at most {_MOST_COMBINATIONS:,}. "
            "Search a coarse grid first, and then a fine one around its best."
        )
    return values


def _require_takes(build: Any, params: dict[str, Any]) -> None:
    if not callable(build):
        raise InputError(
            "build must be a function from the parameters to a Model, such as "
            f"lambda mix: Model(Squared(), ElasticNet(mix)); got {build!r}."
        )
    signature = inspect.signature(build)
    try:
        signature.bind(**params)
    except TypeError as error:
        raise InputError(
            f"grid names {list(params)}, but build takes {list(signature.parameters)}: {error}."
        ) from None


def _candidate(build: Callable[..., Model], params: dict[str, Any]) -> Candidate:
    label = describe(params)
    with labelling_errors(label):
        model = build(**params)
        require_type(model, Model, "What build returns", "a Model, such as Model(Squared(), L1())")
        if model.penalty is None:
            raise InputError("Each model needs a penalty, whose lambda is tuned too. Add one.")
    return Candidate(model, label)
