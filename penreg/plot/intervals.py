"""Estimates with their intervals: a row for each feature, and a colour for each method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.plot.style import GREY, PALETTE, PLAIN, new_axes, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# An interval that reaches this many times further than is usual is cut off with an arrow.
_FAR = 4


class Intervals(NamedTuple):
    """One method's estimates. Without `lower` and `upper`, they are drawn as points alone."""

    names: Sequence[str]
    estimate: Floats
    lower: Floats | None = None
    upper: Floats | None = None


def plot_intervals(methods: Mapping[str, Intervals], ax: Axes | None = None) -> Axes:
    """Draw each method's intervals side by side, matching features by name."""
    ax = new_axes(ax)
    names = list(dict.fromkeys(name for method in methods.values() for name in method.names))
    left, right = _limits(list(methods.values()))
    step, handles = 0.75 / len(methods), []
    styles = zip(methods.values(), cycle(PALETTE), cycle("osD^vP"))
    for place, (method, colour, marker) in enumerate(styles):
        rows = np.array([names.index(name) for name in method.names], dtype=float)
        rows += step * (place - (len(methods) - 1) / 2)
        if method.lower is not None and method.upper is not None:
            lower, upper = np.asarray(method.lower), np.asarray(method.upper)
            ax.hlines(rows, lower.clip(left, right), upper.clip(left, right), colour, lw=1.6)
            for cut, edge, arrow in ((lower < left, left, "<"), (upper > right, right, ">")):
                ax.plot(np.full(cut.sum(), edge), rows[cut], arrow, color=colour, ms=5)
        handles += ax.plot(method.estimate, rows, marker, color=colour, ms=4.5)
    if len(methods) > 1:
        for row in range(0, len(names), 2):
            ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.15, lw=0, zorder=0)
        legend = ax.legend(
            handles, list(methods), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        for text in legend.get_texts():
            text.set(**PLAIN)
    ax.axvline(0, color=GREY, lw=1, zorder=0)
    ax.set_yticks(range(len(names)), map(short, names), **PLAIN)
    ax.set(ylim=(max(len(names), 1) - 0.5, -0.5), xlabel="Coefficient")
    return ax


def _limits(methods: list[Intervals]) -> tuple[float, float]:
    """Return a range that holds zero, every estimate, and every end that is not far out."""
    estimates = np.nan_to_num(np.concatenate([[0.0], *(method.estimate for method in methods)]))
    ends = np.concatenate([[], *(end for m in methods for end in m[2:] if end is not None)])
    ends = ends[np.isfinite(ends)]
    usual = max(np.abs(estimates).max(), np.median(np.abs(ends)) if len(ends) else 0.0) or 1.0
    shown = np.r_[estimates, ends[np.abs(ends) <= _FAR * usual]]
    margin = 0.08 * (np.ptp(shown) or usual)
    return shown.min() - margin, shown.max() + margin
