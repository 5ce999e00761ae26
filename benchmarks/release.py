"""Race this checkout against the last release, on every job that the release's benchmark had."""

import json
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace

from benchmarks.environments import RELEASE_NAME, SOURCES, process_variables
from benchmarks.job import Contestant, Probe, Race
from benchmarks.process import fresh_python
from benchmarks.tables import amount, outcome, stressed

#: The suites that time least squares with a plain L1 penalty.
LASSO_SUITES = {"path", "cv", "fit", "constrained", "untuned", "memory"}
MEAN_LIMIT, ROW_LIMIT = 1.2, 2.0  # On our time over the release's.
MEMORY_LIMIT = 1.02  # Peak memory varies by about this much from run to run.
PROBE = """
import dataclasses, json
from benchmarks.suites import discover
probe = next(job for job in discover() if job.name == {name!r})
print(json.dumps([dataclasses.asdict(figure) for figure in probe.measure({quick})]))
"""


def released(ours: Contestant) -> Contestant:
    """The same call, made by the release."""
    return replace(ours, name=RELEASE_NAME, environment="release")


def job_names() -> set[str]:
    return set(json.loads((SOURCES["release"] / "benchmarks/results.json").read_text())["jobs"])


def duel(race: Race) -> Race:
    """The race with the release as its only rival."""
    return replace(race, peers=[], targets=[], baseline=released(race.ours), loosened=None)


def measure_both(probe: Probe, quick: bool) -> dict:
    """Run a probe once for each version, in a process of its own."""
    script = PROBE.format(name=probe.name, quick=quick)
    ours, theirs = (
        json.loads(fresh_python(script, **process_variables(environment)).stdout)
        for environment in ("penreg", "release")
    )
    return {"figures": ours, "released": theirs}


@dataclass(frozen=True)
class Comparison:
    """One measure of one job, in both versions. The ratio is ours over the release's."""

    job: str
    measure: str
    ours: str
    theirs: str
    ratio: float
    is_memory: bool = False

    @property
    def cells(self) -> list[str]:
        limit = MEMORY_LIMIT if self.is_memory else ROW_LIMIT
        verdict = "" if self.ratio <= limit else f": {stressed('missed')}"
        return [self.job, self.measure, self.ours, self.theirs, f"{self.ratio:.2f}{verdict}"]


def comparisons(job: str, record: dict) -> list[Comparison]:
    """A race's times, or a probe's times and peaks of memory. A failure's ratio is not a number."""
    if "error" in record:
        return [Comparison(job, "Time", outcome(record), "", math.nan)]
    if "entries" in record:
        ours, theirs = record["entries"]
        ratio = ours["seconds"] / theirs["seconds"] if ours["runs"] and theirs["runs"] else math.nan
        return [Comparison(job, "Time (gap)", outcome(ours), outcome(theirs), ratio)]
    return [
        Comparison(
            job,
            ours["label"],
            amount(ours),
            amount(theirs),
            ours["value"] / theirs["value"],
            is_memory,
        )
        for ours, theirs in zip(record["figures"], record["released"], strict=True)
        if (is_memory := "memory" in ours["label"]) or ours["unit"] == "s"
    ]


def terminal(job: str, record: dict) -> str:
    line = f"  {{1}}: {{2}} against {{3}} in {RELEASE_NAME} => ratio {{4}}"
    return "\n".join(line.format(*row.cells) for row in comparisons(job, record))


def mean_lines(records: dict[str, dict]) -> list[str]:
    """A sentence on the geometric mean of the lasso's times, and one on that of the rest."""
    groups = defaultdict(list)
    for job, record in records.items():
        title = "lasso" if job.partition("/")[0] in LASSO_SUITES else "other"
        groups[title] += [row for row in comparisons(job, record) if not row.is_memory]
    lines = []
    for title, rows in groups.items():
        mean = statistics.geometric_mean(row.ratio for row in rows)
        worst = max(rows, key=lambda row: row.ratio)
        lines.append(
            f"The {len(rows)} {title} rows take {mean:.2f} times as long as in {RELEASE_NAME}, in "
            f"geometric mean, and the worst {worst.ratio:.2f} times ({worst.job}). "
            f"Target {MEAN_LIMIT}: {stressed('met' if mean <= MEAN_LIMIT else 'missed')}."
        )
    return lines
