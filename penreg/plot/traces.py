"""The traces of Markov chains."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.plot.style import PALETTE, PLAIN, new_axes, short

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
