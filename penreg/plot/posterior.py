"""Credible intervals and the traces of chains."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.plot.style import BLUE, GREY, PALETTE, PLAIN, VERMILION, new_axes, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_intervals(
    names: Sequence[str], ends: Floats, level: float, others: Floats | None, ax: Axes | None
) -> Axes:
    """Draw a line for each name. `ends` has the medians, the lower ends and the upper ends."""
    ax = new_axes(ax)
    places, (medians, lower, upper) = np.arange(len(names)), ends
    ax.axvline(0, color=GREY, linewidth=1)
    ax.hlines(places, lower, upper, color=BLUE, label=f"{100 * level:g}% credible interval")
    ax.plot(medians, places, "o", color=BLUE, markersize=5, label="Posterior median")
    if others is not None:
        ax.plot(others, places + 0.25, "x", color=VERMILION, markersize=5, label="Penalized fit")
    ax.set_yticks(places, [short(name) for name in names], **PLAIN)
    ax.set_ylim(len(names) - 0.3, -0.7)
    ax.set_xlabel("Change in y per standard deviation of the feature")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def plot_traces(named: Sequence[tuple[str, Floats]]) -> Figure:
    """Draw a row for each array of chains x draws: the chains' courses, then their histograms."""
    import matplotlib.pyplot as plt

    figure, rows = plt.subplots(
        len(named),
        2,
        figsize=(7.5, 0.6 + 1.3 * len(named)),
        width_ratios=(5, 1),
        sharey="row",
        squeeze=False,
        layout="constrained",
    )
    for (name, draws), (course, side) in zip(named, rows, strict=True):
        bins = np.histogram_bin_edges(draws, 30)
        for chain, colour in zip(draws, cycle(PALETTE)):
            course.plot(chain, color=colour, linewidth=0.5, alpha=0.6)
            side.hist(chain, bins, histtype="step", orientation="horizontal", color=colour)
        new_axes(course).set_ylabel(short(name), **PLAIN)
        course.margins(x=0)
        side.set_axis_off()
    rows[-1, 0].set_xlabel("Draw (one colour for each chain)")
    figure.align_ylabels()
    return figure
