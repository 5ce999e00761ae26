"""Keep results in ``results.json``, and write the manual's figures from them."""

import csv
import json
import platform
import re
from pathlib import Path

import penreg
from benchmarks.chart import draw
from benchmarks.environments import ROOT, cores
from benchmarks.highlights import NEEDS, ROWS, Row
from benchmarks.scoring import ratio
from benchmarks.tables import table

RESULTS = ROOT / "benchmarks/results.json"
README, PAGE = ROOT / "README.md", ROOT / "docs/performance.md"
CHART, TIMES = ROOT / "docs/figures/performance.png", ROOT / "docs/times.csv"
#: Ratios within this factor of 1 are ties, since they vary by more from run to run.
TIE = 1.15
#: The package behind each call that has another name.
PACKAGES = {
    r"cv\.glmnet.*": "glmnet",
    r"(Lasso|lars_path|lasso_path|QuantileRegressor).*": "scikit-learn",
    r"rq\..*": "quantreg",
    r"(CVXPY|HiGHS), .*": r"\1",
}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor}, {cores()} cores, {platform.system()}"


def keep(name: str, record: dict, versions: dict[str, dict], names: list[str]) -> None:
    """Merge one job's record with those kept for the jobs in ``names``."""
    kept = json.loads(RESULTS.read_text())
    jobs = kept["jobs"] | {name: record | {"penreg": penreg.__version__, "hardware": hardware()}}
    lines = ",\n".join(f"{json.dumps(n)}: {json.dumps(jobs[n])}" for n in names if n in jobs)
    head = f'{{"versions": {json.dumps(kept["versions"] | versions)},\n'
    draft = RESULTS.with_suffix(".tmp")  # So that an interruption cannot leave half a file.
    draft.write_text(f'{head}"jobs": {{\n{lines}\n}}}}\n')
    draft.replace(RESULTS)


def publish() -> None:
    """Write the kept results into the README, the performance page, its chart and its data file."""
    kept = json.loads(RESULTS.read_text())
    jobs = kept["jobs"]
    rows = [row for row in ROWS if row.path in jobs]
    fill(README, "speed", headlines([row for row in rows if row.in_readme], jobs))
    fill(PAGE, "races", f"{races(rows, jobs)}\n\n{tally(jobs)}")
    fill(PAGE, "needs", needs(jobs))
    fill(PAGE, "setting", setting(jobs, kept["versions"]))
    write_times(jobs)
    draw(rows, jobs, CHART)


def fill(page: Path, place: str, text: str) -> None:
    """Replace what a page has between the two comments that mark a place."""
    start, end = f"<!-- generated: {place} -->", "<!-- end -->"
    before, found, rest = page.read_text(encoding="utf-8").partition(start)
    if not found:
        raise SystemExit(f"{page.relative_to(ROOT)} needs the lines {start} and {end}.")
    page.write_text(f"{before}{start}\n\n{text}\n\n{end}{rest.partition(end)[2]}", encoding="utf-8")


def two_digits(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


def package(call: str) -> str:
    matches = ((re.fullmatch(pattern, call), name) for pattern, name in PACKAGES.items())
    return next((match.expand(name) for match, name in matches if match), call)


def in_words(record: dict | None) -> str:
    """Say how penreg did against the fastest peer at its defaults."""
    if record is None or (found := ratio(record, "defaults")) is None:
        return ""
    peer = package(found.rival["name"])
    if found.value >= TIE:
        return f"{'At least ' * found.bound}{two_digits(found.value)}× faster than {peer}"
    if found.value > 1 / TIE:
        return f"Level with {peer}"
    return f"**{two_digits(1 / found.value)}× slower** than {peer}"


def headlines(rows: list[Row], jobs: dict[str, dict]) -> str:
    cells = [
        [row.model, row.data, in_words(jobs[row.path]), in_words(jobs.get(row.cv))] for row in rows
    ]
    return table(["Model", "Rows × columns", "A path", "Ten-fold cross-validation"], cells)


def races(rows: list[Row], jobs: dict[str, dict]) -> str:
    cells = []
    for row in rows:
        record = jobs[row.path]
        found, seconds = ratio(record, "defaults"), record["entries"][0]["seconds"]
        gap = found.rival.get("gap") if found else None
        error = "" if gap is None else "Exact" if gap <= 1e-7 else f"{gap:.0e}".replace("e-0", "e-")
        words = in_words(record), error, in_words(jobs.get(row.cv))
        cells.append([row.model, row.data, f"{two_digits(seconds)} s", *words])
    header = ["Model", "Rows × columns", "penreg's time", "A path", "The peer's gap"]
    return table([*header, "Cross-validation"], cells)


def needs(jobs: dict[str, dict]) -> str:
    """List some figures of the probes, in sentences."""
    lines = []
    for job, sentence in NEEDS.items():
        if figures := jobs.get(job, {}).get("figures"):
            lines.append("- " + sentence.format(*(two_digits(each["value"]) for each in figures)))
    return "\n".join(lines)


def tally(jobs: dict[str, dict]) -> str:
    """Count wins and losses over every race, whether the table shows it or not."""
    found = (ratio(record, "defaults") for record in jobs.values() if "entries" in record)
    values = [each.value for each in found if each]
    wins, losses = sum(v >= TIE for v in values), sum(v <= 1 / TIE for v in values)
    return (
        f"The table is a selection. Of all {len(values)} races against other packages, penreg is "
        f"faster in {wins}, level in {len(values) - wins - losses} and slower in {losses}."
    )


def setting(jobs: dict[str, dict], versions: dict[str, dict]) -> str:
    runs = sorted({f"penreg {job['penreg']} ({job['hardware']})" for job in jobs.values()})
    others = {name: number for each in versions.values() for name, number in each.items()}
    listed = (f"{name} {number}" for name, number in (others | versions["penreg"]).items())
    return f"`make bench` timed {' and '.join(runs)}. The other software was {', '.join(listed)}."


def write_times(jobs: dict[str, dict]) -> None:
    """Write a line for each contestant of each race. An unfinished one took longer than it says."""
    with TIMES.open("w", encoding="utf-8", newline="") as file:
        lines = csv.writer(file, lineterminator="\n")
        lines.writerow(["job", "contestant", "setting", "seconds", "finished", "gap"])
        for job, record in jobs.items():
            for entry in record.get("entries", []):
                if "seconds" in entry and not entry.get("skipped"):
                    timing = entry["seconds"], entry["runs"] > 0, entry.get("gap")
                    lines.writerow([job, entry["name"], entry.get("setting"), *timing])


if __name__ == "__main__":
    publish()
