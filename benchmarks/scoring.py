"""Ratios and verdicts, from the record of a race."""

import math
from dataclasses import dataclass

from benchmarks.race import OUR_ACCURACY


@dataclass(frozen=True)
class Ratio:
    """A rival's time over ours. It is a lower bound where the rival did not get there."""

    value: float
    rival: dict
    bound: bool


def entries(record: dict, *roles: str) -> list[dict]:
    """The entries in these roles that finished or ran out of time."""
    return [entry for entry in record["entries"] if entry["role"] in roles and "seconds" in entry]


def is_accurate(entry: dict, gap: float = OUR_ACCURACY) -> bool:
    return entry.get("gap", math.inf) <= gap


def ratio(record: dict, against: str) -> Ratio | None:
    ours = entries(record, "loosened" if against == "peer gap" else "ours")
    if against == "accuracy":
        # Each peer's last rung. One that stopped short of our accuracy needs at least that long.
        last = {entry["name"]: entry for entry in entries(record, "peer", "tightened")}
        rivals = [
            entry
            for entry in last.values()
            if record["tightened"]
            and (is_accurate(entry) or entry["role"] == "tightened" or not entry["runs"])
        ]
    else:
        rivals = entries(record, "baseline" if against == "baseline" else "peer")
    if not rivals or not ours or not ours[0]["runs"]:
        return None
    rival = min(rivals, key=lambda entry: entry["seconds"])
    bound = not rival["runs"] or (against == "accuracy" and not is_accurate(rival))
    return Ratio(rival["seconds"] / ours[0]["seconds"], rival, bound)


def verdict(record: dict, target: dict) -> str:
    """``"met"``, ``"missed"``, or ``"open"`` where the run cannot tell."""
    if not any(is_accurate(entry, target["gap"]) for entry in entries(record, "ours")):
        return "missed"
    found = ratio(record, target["against"])
    if found is None:
        return "open"
    if target["against"] == "peer gap":
        allowed = max(found.rival.get("gap", 0), OUR_ACCURACY)
        if not is_accurate(entries(record, "loosened")[0], allowed):
            return "missed"
    if found.value >= target["speedup"]:
        return "met"
    return "open" if found.bound else "missed"
