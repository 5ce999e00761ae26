"""The chart of the performance page."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.highlights import Row
from benchmarks.scoring import ratio

PATH_COLOUR, CV_COLOUR = "#0072B2", "#D55E00"
TICKS = 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500


def draw(rows: list[Row], jobs: dict[str, dict], file: Path) -> None:
    """Put each row's speedups over the fastest peer on a logarithmic axis."""
    figure = Figure(figsize=(9, 1.4 + 0.26 * len(rows)), layout="constrained")
    ax, values = figure.subplots(), [1.0]
    for height, row in enumerate(rows):
        for job, colour, marker in ((row.cv, CV_COLOUR, "D"), (row.path, PATH_COLOUR, "o")):
            if job in jobs and (found := ratio(jobs[job], "defaults")):
                ax.plot(found.value, height, ">" if found.bound else marker, color=colour)
                values.append(found.value)
    left, right = min(values) / 1.4, max(values) * 1.4
    ax.set_xscale("log")
    ax.set_xticks(TICKS, [f"{tick:g}×" for tick in TICKS])
    ax.minorticks_off()
    ax.set_yticks(range(len(rows)), [f"{row.model}, {row.data}" for row in rows], fontsize=9)
    ax.axvspan(left, 1, color="#EEEEEE", zorder=0)
    ax.set(xlim=(left, right), ylim=(len(rows) - 0.4, -0.6))
    ax.set_xlabel("Times faster than the fastest peer (grey: slower)")
    ax.grid(color="#DDDDDD", linewidth=0.5)
    ax.spines[["top", "right"]].set_visible(False)
    keys = [
        ("A path, or one call", PATH_COLOUR, "o"),
        ("Cross-validation", CV_COLOUR, "D"),
        ("At least this: the peer was stopped", "grey", ">"),
    ]
    handles = [Line2D([], [], ls="", label=text, color=c, marker=m) for text, c, m in keys]
    figure.legend(handles=handles, loc="outside upper right", ncols=3, frameon=False, fontsize=9)
    figure.savefig(file, dpi=120)
