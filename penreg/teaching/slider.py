"""The explorer: one slider moves the budget, and everything that depends on it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from pathlib import Path as FilePath
from typing import TYPE_CHECKING, Any

import numpy as np

from penreg.data.checks import as_count
from penreg.errors import InputError, PenregError
from penreg.model import Model
from penreg.plot import panels
from penreg.plot.explorer import HEIGHT, Scene, page, page_data, slider_figure
from penreg.plot.geometry import Landscape
from penreg.plot.pair import Pair
from penreg.plot.style import short
from penreg.results.path import Path
from penreg.teaching.pairing import pair_up
from penreg.teaching.plane import landmarks, rim, stretched, survey, units, window
from penreg.teaching.sweep import BEYOND, Sweep, sweeps_of
from penreg.terms.penalties import L1, L2, ElasticNet

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# A slider is about this many pixels long, and each position adds a frame to the page.
_MOST_POSITIONS = 1000
# Beyond this many features, penalties that were not asked for could take minutes to add.
_MOST_TO_COMPARE = 100
# The axes stay still unless the region outgrows the fits by this factor, as cusps do for q < 1.
_ROOM = 2.5
_NAMES: dict[type, str] = {L1: "Lasso", L2: "Ridge", ElasticNet: "Elastic net"}


class MissingExtraError(PenregError, ImportError):
    """An optional dependency is not installed."""


@dataclass(frozen=True, repr=False)
class Explorer:
    """An interactive figure from `explorer`, which shows itself at the end of a notebook's cell.

    Attributes
    ----------
    figure : plotly.graph_objects.Figure
        The first model's panels and slider.
    path : Path
        The first model's fit at each position of the slider.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> pr.explorer([lasso], X, y, points=10).save("lasso.html").name
    'lasso.html'
    """

    figure: Figure
    path: Path
    _data: str = ""

    def save(self, path: str | os.PathLike[str]) -> FilePath:
        """Write one HTML file that needs neither Python nor a network, and return its path."""
        file = FilePath(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(self._page(), encoding="utf-8")
        return file

    def __repr__(self) -> str:
        return f"Explorer of {len(self.path)} budgets. Show it in a notebook, or use .save(path)."

    def _repr_html_(self) -> str:
        # A frame of its own needs no notebook extension, and keeps MathJax off the names.
        style = f"width:100%;height:{HEIGHT}px;border:0"
        return f'<iframe title="Explorer" style="{style}" srcdoc="{escape(self._page())}"></iframe>'

    def _page(self) -> str:
        # One that was pickled by release 0.1.0 has only its figure.
        return page(self._data) if self._data else self.figure.to_html(include_plotlyjs=True)


def explorer(
    model: Model | Sequence[Model],
    X: Any,
    y: Any,
    *,
    points: int = 56,
    weights: Any = None,
    offset: Any = None,
) -> Explorer:
    """Put the fits at many budgets on a slider with their lambdas, and return an `Explorer`.

    The panels show the frontier, the path and lambda against the budget, beside the pictures of
    both forms for two features, or the coefficients for any other number.

    Parameters
    ----------
    model
        A list of models to switch between, or one model. With up to 100 features, one model is
        joined by its lasso, ridge and elastic-net versions.
    X, y, weights, offset
        As for `Model.fit`.
    points
        The slider's positions, from the least budget to just past the one that stops binding.
        There may be up to 1,000.

    Examples
    --------
    >>> import penreg as pr
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [5, 3, -3, -5]  # y = 4 x1 + x2
    >>> lasso = pr.Model(pr.Squared(), pr.L1())
    >>> explorer = pr.explorer([lasso], X, y, points=10)
    >>> explorer.path[-1].coef.round(2)  # The last budget does not bind.
    array([4., 1.])
    """
    if find_spec("plotly") is None:
        raise MissingExtraError(
            'The explorer needs Plotly. In a clone of penreg, run: pip install ".[explorer]"'
        )
    points = as_count(points, "points", minimum=2)
    if points > _MOST_POSITIONS:
        raise InputError(
            f"points asks for {points:,} positions, and a slider has at most {_MOST_POSITIONS:,}. "
            "About fifty move smoothly."
        )
    sweeps = sweeps_of(model, X, y, weights, offset)
    if any(sweep.model.penalty is None for sweep in sweeps):
        raise InputError("The explorer needs a penalty whose budget can move. Add one, like L1().")
    if len({sweep.problem.schema.size == 2 for sweep in sweeps}) > 1:
        raise InputError("The models must all have two features, or none of them.")
    if isinstance(model, Model) and sweeps[0].problem.schema.size <= _MOST_TO_COMPARE:
        sweeps += [Sweep(other, X, y, weights, offset) for other in _classics(sweeps[0])]

    names = [_NAMES.get(type(sweep.model.penalty), short(sweep.model.penalty)) for sweep in sweeps]
    if len(set(names)) < len(names):
        names = [sweep.title for sweep in sweeps]
    paths = [sweep.path(points, BEYOND) for sweep in sweeps]
    scenes = list(map(_scene, names, sweeps, paths))
    return Explorer(slider_figure(scenes[0]), paths[0], page_data(scenes))


def _classics(sweep: Sweep) -> list[Model]:
    """Return the model with the lasso's, ridge's and the elastic net's penalty in place of its own.

    The net's two parts, a |b| and (1 - a) b² / 2, are equal at about half the largest coefficient,
    so that its region shows both the corners and the curve.
    """
    model = sweep.model
    size = np.abs(sweep.ends[1].scaled_coef).max() / 2 or 1.0
    lesser = float(f"{min(size, 2) / (size + 2):.1g}")
    net = ElasticNet(lesser if size < 2 else 1 - lesser)
    return [
        Model(
            model.loss,
            penalty,
            fixed=model.fixed,
            constraints=model.constraints,
            intercept=model.intercept,
            standardize=model.standardize,
            tol=model.tol,
        )
        for penalty in (L1(), L2(), net)
        if type(penalty) is not type(model.penalty)
    ]


def _scene(name: str, sweep: Sweep, path: Path) -> Scene:
    pairs, names = pair_up(sweep, list(path)), path.feature_names
    coefs = np.array([pair.coef for pair in pairs])
    frontier, lams = panels.frontier_panel(sweep.frontier(pairs), pairs), panels.lambda_panel(pairs)
    if len(names) == 2:
        lands = _landscapes(sweep, pairs)
        around = stretched(sweep, lands[0], coefs)
        forms = panels.constrained_panel(lands, pairs), panels.penalized_panel(around, pairs)
        curves = panels.path_panel(path.budgets, coefs * units(sweep), names)
        title = sweep.title + ",  b\N{NO-BREAK SPACE}standardized" * (
            "standardized" in lands[0].kind
        )
        return Scene(name, title, pairs, [*forms, frontier, curves, lams])
    kind = "standardized coefficient" if sweep.model.standardize else "coefficient"
    bars, curves = (
        panels.bars_panel(coefs, names, kind),
        panels.path_panel(path.budgets, coefs, names),
    )
    title = sweep.title + " (the best fits that a local search finds)" * path.local
    return Scene(name, title, pairs, [bars, curves, frontier, lams])


def _landscapes(sweep: Sweep, pairs: list[Pair]) -> list[Landscape]:
    """Return a landscape for each position, which holds its region. Most are the same one."""
    rims = [rim(sweep, pair) for pair in pairs]
    reaches = np.array([np.abs(points).max(initial=0.0) for points in rims])
    fits = np.array([pair.coef for pair in pairs]) * units(sweep)
    room = _ROOM * np.abs(fits).max() or 1.0
    zooms = np.ceil(np.log2(np.maximum(reaches / room, 1)))
    marks, lands = [fits, landmarks(sweep, pairs[len(pairs) // 3])], {}
    for zoom in np.unique(zooms):
        marks += [rims[i] for i in np.flatnonzero(zooms == zoom)]
        lands[zoom] = survey(sweep, pairs[-1].coef, window(np.concatenate(marks)))
    return [lands[zoom] for zoom in zooms]
