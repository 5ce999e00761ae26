"""Run one race: try everyone once, tighten the peers, then time the contenders in turn."""

import math
import statistics
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.environments import cores, is_installed
from benchmarks.job import Contestant, Race
from benchmarks.process import Pool, WorkerError, export

OUR_ACCURACY = 1e-7
OUR_CAP = 180.0  # Seconds, with room for compiling.
IDLE = 0.1  # BLAS and OpenMP threads spin for about this long after a call.
SHORTEST_BATCH = 0.02
WARM_AFTER = 1.0  # A call that takes longer than this hardly notices being the first.


@dataclass(frozen=True)
class Effort:
    """How long a race may take. Times are in seconds."""

    rounds: int
    budget: float  # for the repeats of one contender
    first_cap: float  # for a peer, until one has finished
    least_cap: float
    tighten: bool
    peers: int | None = None


FULL = Effort(rounds=5, budget=2.0, first_cap=20.0, least_cap=2.0, tighten=True)
QUICK = Effort(rounds=2, budget=0.2, first_cap=2.0, least_cap=0.7, tighten=False, peers=3)


@dataclass
class Entry:
    """A contestant at one setting. Where ``over`` is set, it was stopped after that long."""

    contestant: Contestant
    role: str
    setting: str = ""
    samples: list[float] = field(default_factory=list)
    gap: float | None = None
    over: float | None = None
    error: str | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples) if self.samples else math.inf

    @property
    def accurate(self) -> bool:
        return self.gap is not None and self.gap <= OUR_ACCURACY

    def record(self) -> dict:
        facts = {
            "name": self.contestant.name,
            "role": self.role,
            "setting": self.setting or None,
            "seconds": _rounded(self.seconds if self.samples else self.over),
            "runs": len(self.samples),
            "gap": _rounded(self.gap),
            "error": self.error,
        }
        return {key: value for key, value in facts.items() if value is not None}


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")


class Heat:
    """One running of a race."""

    def __init__(self, race: Race, pool: Pool, effort: Effort, folder: Path) -> None:
        self.race, self.pool, self.effort, self.folder = race, pool, effort, folder
        self.data = race.data()
        variables = {**self.data, "cores": cores()}
        self.files = {name: export(v, folder / f"data-{name}") for name, v in variables.items()}
        self.entries: list[Entry] = []

    def run(self) -> dict:
        race = self.race
        ours = self.enter(race.ours, "ours", OUR_CAP)
        if race.baseline:
            self.enter(race.baseline, "baseline", OUR_CAP)
        for peer in race.peers[: self.effort.peers]:
            self.enter(peer, "peer", self.cap())
        fastest = min(self.finished("peer"), key=lambda entry: entry.seconds, default=None)
        if race.loosened and fastest and fastest.gap is not None:
            setup = f"peer_gap = {max(fastest.gap, OUR_ACCURACY)}\n{race.loosened.setup}"
            self.enter(replace(race.loosened, setup=setup), "loosened", OUR_CAP)
        if self.effort.tighten:
            # Twice our time and a margin is enough to settle a target of 2×.
            cap = max(self.cap(), 2.5 * ours.seconds if ours.samples else 0)
            for entry in sorted(self.finished("peer"), key=lambda entry: entry.seconds):
                self.tighten(entry, cap)
        self.repeat()
        self.pool.unload()
        return {
            "entries": [entry.record() for entry in self.entries],
            "tightened": self.effort.tighten,
        }

    def finished(self, *roles: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.role in roles and entry.samples]

    def time_to_beat(self, accurate: bool) -> float:
        """The fastest peer's time: at our accuracy, or else at its defaults."""
        peers = self.finished("peer", "tightened") if accurate else self.finished("peer")
        return min((e.seconds for e in peers if e.accurate or not accurate), default=math.inf)

    def cap(self) -> float:
        best = self.time_to_beat(accurate=False)
        return self.effort.first_cap if math.isinf(best) else max(self.effort.least_cap, 1.3 * best)

    def sample(self, entry: Entry, cap: float, batch: int = 1) -> float:
        worker = self.pool.ready(entry.contestant, self.files)
        call = entry.contestant.call_with(entry.setting)
        time.sleep(IDLE)
        return worker.ask("run", cap, call=call, batch=batch)["seconds"]

    def enter(self, contestant: Contestant, role: str, cap: float, setting: str = "") -> Entry:
        """Time a contestant once, warm, and measure its accuracy."""
        entry = Entry(contestant, role, setting)
        self.entries.append(entry)
        if not is_installed(contestant.environment):
            entry.error = "not installed"
            return entry
        try:
            seconds = self.sample(entry, cap)
            may_have_compiled = contestant.environment == "penreg" and seconds < 60
            if not setting and (seconds < WARM_AFTER or may_have_compiled):
                seconds = self.sample(entry, 2 * cap)
            if contestant.answer:
                worker = self.pool.ready(contestant, self.files)
                entry.gap = self.race.gap(self.data, worker.answer(contestant.answer, self.folder))
            entry.samples.append(seconds)
        except TimeoutError:
            entry.over = cap
        except WorkerError as error:
            entry.error = str(error)
        return entry

    def tighten(self, entry: Entry, cap: float) -> None:
        """Climb a peer's ladder until it is accurate or cannot win, and keep the last rung."""
        for setting in entry.contestant.ladder:
            if entry.accurate or entry.seconds >= self.time_to_beat(accurate=True):
                return
            if entry.role == "tightened":
                self.entries.remove(entry)
            entry = self.enter(entry.contestant, "tightened", cap, setting)

    def repeat(self) -> None:
        """Interleave further runs of ours and of the peers that could decide a ratio."""
        near = {accurate: 1.5 * self.time_to_beat(accurate) for accurate in (False, True)}
        contenders = self.finished("ours", "loosened", "baseline") + [
            entry
            for entry in self.finished("peer", "tightened")
            if (entry.role == "peer" and entry.seconds <= near[False])
            or (self.effort.tighten and entry.accurate and entry.seconds <= near[True])
        ]
        for _ in range(self.effort.rounds):
            for entry in contenders:
                if sum(entry.samples) < self.effort.budget:
                    batch = min(math.ceil(SHORTEST_BATCH / entry.seconds), 50)
                    entry.samples.append(self.sample(entry, OUR_CAP, batch))
