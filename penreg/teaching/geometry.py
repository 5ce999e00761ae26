"""The pictures of a fit with two coefficients, in either form or in both."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from penreg.errors import InputError
from penreg.model import Model
from penreg.plot import forms
from penreg.plot.geometry import Landscape
from penreg.plot.pair import Pair
from penreg.results.fit import Fit
from penreg.teaching.pairing import pair_at, pair_up
from penreg.teaching.plane import contour, landmarks, stretched, survey, units, window
from penreg.teaching.sweep import BEYOND, Sweep, sweeps_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Enough for a smooth curve. With `BEYOND`, a point then falls just where the budget stops binding.
_FRONTIER_POINTS = 78
# The default fit is chosen among this many, and is at most this share of the way along its path.
_CANDIDATES, _FURTHEST = 25, 0.5
# It stays this far short of leaving a corner, unless the corner is left too soon to see the region.
_SHORT_OF, _TOO_SOON = 0.9, 0.2


def plot_geometry(
    models: Model | Sequence[Model],
    X: Any,
    y: Any,
    *,
    lam: float | None = None,
    budget: float | None = None,
    fraction: float | None = None,
    form: Literal["constrained", "penalized", "both"] = "constrained",
    weights: Any = None,
    offset: Any = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Draw a fit as the solution of the constrained form, of the penalized form, or of both.

    The loss is min over b0 of mean loss(b0, b), plus any fixed penalty. The axes are the
    coefficients that the penalty sees.

    Parameters
    ----------
    models
        A model, or a list to draw side by side.
    X, y, weights, offset
        As for `Model.fit`, with exactly two features.
    lam, budget, fraction
        At most one. By default the solutions are equally far along their paths, and at a
        corner of the region if one of the models reaches one.
    form
        "constrained" draws the region P(b) <= budget and the loss's contour that touches it.
        "penalized" draws the contours of loss + lambda P. "both" draws those two, and the least
        loss against the budget with its tangent of slope -lambda.
    ax
        Where to draw: one for each model, or three for each with "both". By default, a new figure.

    Returns
    -------
    The axes: an array of them for a list of models. With "both", three for each model, in a row.

    Examples
    --------
    >>> import penreg as pr
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> axes = pr.plot_geometry(lasso, X[["s1", "bmi"]], y, budget=20, form="both")
    >>> len(axes)
    3
    """
    if form not in ("constrained", "penalized", "both"):
        raise InputError(f'form must be "constrained", "penalized" or "both"; got {form!r}.')
    sweeps = sweeps_of(models, X, y, weights, offset)
    for sweep in sweeps:
        if (size := sweep.problem.schema.size) != 2:
            raise InputError(
                f"The picture needs exactly two features, but X has {size}. Pass two columns, or "
                "use explorer or plot_optimality, which take any number."
            )
        if form != "constrained" and sweep.model.penalty is None:
            raise InputError(f'form="{form}" needs a penalty. Add one, like L1().')
    each = 3 if form == "both" else 1
    count = each * len(sweeps)
    if ax is not None and np.size(np.array(ax)) != count:
        wanted = "three axes" if form == "both" else "one axes"
        raise InputError(f"ax must hold {wanted} for each model: {count} in all.")
    pairs = _pairs(sweeps, lam, budget, fraction)

    axes = forms.grid_of_axes(count, 2 if count == 4 else min(count, 3)) if ax is None else ax
    rows = np.reshape(np.array(axes), (-1, each))
    marks = [landmarks(sweep, pair) for sweep, pair in zip(sweeps, pairs, strict=True)]
    for row, sweep, pair in zip(rows, sweeps, pairs, strict=True):
        # Panels in the same units share their limits, so that the eye can compare them.
        alike = [m for m, s in zip(marks, sweeps, strict=True) if (units(s) == units(sweep)).all()]
        land = survey(sweep, pair.coef, window(np.concatenate(alike)))
        if form == "both":
            _draw_both(row, sweep, land, pair)
        else:
            _draw_one(row[0], form, sweep, land, pair)
    drawn = rows if form == "both" else rows[:, 0]
    return drawn if isinstance(models, list | tuple) else drawn[0]


def _draw_one(ax: Axes, form: str, sweep: Sweep, land: Landscape, pair: Pair) -> None:
    lines = [_heading(sweep), *[pair.caption] * (sweep.model.penalty is not None)]
    if form == "constrained":
        forms.draw_constrained(ax, land, pair, contour(sweep, land, pair.height))
    else:
        forms.draw_penalized(ax, _around(sweep, land, pair), pair)
        lines.append(pair.penalized)
    forms.annotate(ax, "\n".join(lines))


def _draw_both(axes: np.ndarray, sweep: Sweep, land: Landscape, pair: Pair) -> None:
    forms.draw_constrained(axes[0], land, pair, contour(sweep, land, pair.height))
    forms.draw_penalized(axes[1], _around(sweep, land, pair), pair)
    frontier = sweep.frontier([pair], sweep.path(_FRONTIER_POINTS, BEYOND))
    forms.draw_frontier(axes[2], frontier, pair)
    forms.annotate(axes[0], f"{_heading(sweep)}\nConstrained form\n{pair.constrained}")
    forms.annotate(axes[1], f"Penalized form\n{pair.penalized}")
    forms.annotate(axes[2], f"Frontier: {pair.slope}\n{pair.caption}")


def _around(sweep: Sweep, land: Landscape, pair: Pair) -> Landscape:
    return stretched(sweep, land, np.vstack([pair.minima, pair.coef]))


def _heading(sweep: Sweep) -> str:
    return fill(sweep.title, 44, max_lines=2, placeholder=" …")


def _pairs(sweeps: list[Sweep], lam: Any, budget: Any, fraction: Any) -> list[Pair]:
    if lam is None and budget is None and fraction is None:
        fits = _telling_fits(sweeps)
    else:
        fits = [sweep.fit(lam, budget, fraction) for sweep in sweeps]
    return [
        pair_up(sweep, [fit])[0] if lam is None else pair_at(sweep, fit)
        for sweep, fit in zip(sweeps, fits, strict=True)
    ]


def _telling_fits(sweeps: list[Sweep]) -> list[Fit]:
    """Return fits equally far along their paths: at most halfway, and before a corner is left."""
    paths = [
        list(s.path(_CANDIDATES)) if s.model.penalty is not None else [s.fit()] for s in sweeps
    ]
    coefs = [np.array([fit.scaled_coef for fit in path]) for path in paths]
    lengths = [np.hypot(*(coef - coef[0]).T) for coef in coefs]
    shares = [length / (length[-1] or 1.0) for length in lengths]
    corners = [
        max((s for s, f in zip(share, path, strict=True) if not f.coef.all()), default=0.0)
        for share, path in zip(shares, paths, strict=True)
    ]
    at_corner = next((_SHORT_OF * corner for corner in corners if corner > _TOO_SOON), _FURTHEST)
    wanted = min(at_corner, _FURTHEST)
    return [
        path[np.argmin(np.abs(share - wanted))] for share, path in zip(shares, paths, strict=True)
    ]
