"""Time penreg against its peers. `make bench` installs them and runs this."""

import argparse
import os
import tempfile
import time
from contextlib import closing
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from benchmarks import release, tables
from benchmarks.environments import install_release, is_installed
from benchmarks.job import Probe, Race
from benchmarks.process import Pool, WorkerError
from benchmarks.publish import keep, publish
from benchmarks.race import FULL, QUICK, Effort, Heat, History
from benchmarks.suites import discover, likelihoods
from benchmarks.suites.untuned import path_and_cv
from benchmarks.workloads import from_csv


def csv_jobs(file: Path) -> list[Race]:
    data, name = from_csv(file), file.name.partition(".")[0]
    if set(data["y"]) == {0, 1}:
        return likelihoods.races("logistic", name, lambda: likelihoods.with_grid("logistic", data))
    n, p = data["X"].shape
    kind = "wide" if n < 3 * p else "small" if n * p < 1e6 else "tall"
    return path_and_cv(name, kind, partial(from_csv, file))


def run(
    job: Race | Probe,
    everything: list[Race | Probe],
    pool: Pool,
    effort: Effort,
    history: History,
    against_release: bool,
) -> dict:
    try:
        if isinstance(job, Probe):
            if against_release:
                return release.measure_both(job, effort.quick)
            return {"figures": [asdict(figure) for figure in job.measure(effort.quick)]}
        with tempfile.TemporaryDirectory() as folder:
            race = release.duel(job) if against_release else job
            record = Heat(race, pool, effort, Path(folder), history).run()
    except (WorkerError, TimeoutError) as error:
        return {"error": str(error) or "ran out of time"}
    if against_release:
        return record
    record["targets"] = [asdict(target) for target in job.targets]
    if job.family:
        size = sum(isinstance(other, Race) and other.family == job.family for other in everything)
        record["family"] = [*job.family, size]
    return record


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help="run only the jobs that match, such as path/course or 'cv/*'")
    add("--list", action="store_true", help="name the jobs and run nothing")
    add("--quick", action="store_true", help="three peers at their defaults, with tight caps")
    add("--release", action="store_true", help="race against the last release, and no peer")
    add("--cpu-time", action="store_true", help="race on one core by processor time (Linux)")
    add("--write", action="store_true", help="update results.json and the manual's figures")
    add("--cap", type=float, metavar="SECONDS", help="run and tighten every peer for this long")
    add("--csv", type=Path, metavar="FILE", help="time path and CV on a file with a column y")
    options = parser.parse_args()
    if options.write and (options.csv or options.cpu_time or options.quick or options.release):
        parser.error("--write keeps full races against the peers: drop the other options")
    if options.cpu_time:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        os.environ["BENCH_CPU_TIME"] = "1"

    try:
        everything = list(csv_jobs(options.csv)) if options.csv else discover()
    except (OSError, KeyError) as error:
        parser.error(f"--csv needs a readable file with a column named y: {error}")
    names = [job.name for job in everything]
    install_release()
    if options.release and not is_installed("release"):
        parser.error("--release needs a git clone with its history: try git fetch --unshallow")
    if options.release and not options.csv:
        everything = [job for job in everything if job.name in release.job_names()]
    patterns = options.patterns or ["*"]
    for pattern in patterns:
        if not any(fnmatchcase(job.name, pattern) for job in everything):
            parser.error(f"no job matches {pattern!r}; --list names them all")
    jobs = [job for job in everything if any(fnmatchcase(job.name, p) for p in patterns)]
    if options.list:
        print("\n".join(job.name for job in jobs))
        return

    effort = QUICK if options.quick else FULL
    if options.cap:
        first_cap = max(options.cap, effort.first_cap)
        effort = replace(effort, least_cap=options.cap, first_cap=first_cap, thorough=True)
    records, history, start = {}, {}, time.perf_counter()
    with closing(Pool()) as pool:
        for job in jobs:
            print(f"{job.name}  [{time.perf_counter() - start:.0f} s]", flush=True)
            records[job.name] = record = run(
                job, everything, pool, effort, history, options.release
            )
            text = (
                release.terminal(job.name, record) if options.release else tables.terminal(record)
            )
            print(text, flush=True)
            if options.write:
                keep(job.name, record, pool.versions, names)
    summary = release.mean_lines(records) if options.release else tables.family_lines(records)
    print(*summary, f"Done in {time.perf_counter() - start:.0f} s.", sep="\n")
    if options.write:
        publish()
    if failed := [n for n, r in records.items() if "error" in r.get("entries", [r])[0]]:
        raise SystemExit(f"penreg failed in {', '.join(failed)}.")


if __name__ == "__main__":
    main()
