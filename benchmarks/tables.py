"""Results in words, with the verdict on each target."""

import statistics
from collections import defaultdict

from benchmarks.race import OUR_ACCURACY
from benchmarks.scoring import entries, is_accurate, ratio, verdict

RIVALS = {
    "defaults": "",
    "accuracy": " at our accuracy",
    "peer gap": " at the peer's gap",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(1000 * seconds)} ms"


def outcome(entry: dict) -> str:
    if "error" in entry:
        return "failed: " + " ".join(entry["error"].split())[:200]
    if entry.get("skipped"):
        return "skipped, as its path ran out of time"
    if not entry["runs"]:
        return f"over {duration(entry['seconds'])}"
    return duration(entry["seconds"]) + (f" ({entry['gap']:.0e})" if "gap" in entry else "")


def label(entry: dict) -> str:
    setting = entry.get("setting", "").partition(",")[0]
    return f"{entry['name']} `{setting}`" if setting else entry["name"]


def speedup(record: dict, against: str) -> str:
    found = ratio(record, against)
    if found is None:
        return ""
    times = f"{'over ' if found.bound else ''}{number(found.value)}×"
    if against == "accuracy" and not any(map(is_accurate, entries(record, "peer", "tightened"))):
        return f"{times}: no peer reached {OUR_ACCURACY:.0e} in time"
    return f"{times} {found.rival['name']}"


def target_text(record: dict, target: dict) -> str:
    against, found = target["against"], ratio(record, target["against"])
    if against == "baseline":
        name = next(entry["name"] for entry in record["entries"] if entry["role"] == "baseline")
        if target["speedup"] > 1:
            aim = f"{number(target['speedup'])}× {name}"
            reached = f" ({'over ' * found.bound}{number(found.value)}×)" if found else ""
        else:
            aim = f"within {number(1 / target['speedup'])}× of {name}"
            reached = f" ({number(1 / found.value)}×)" if found else ""
    else:
        aim = f"{number(target['speedup'])}×{RIVALS[against]}"
        reached = f" ({number(found.value)}×)" if found and against == "peer gap" else ""
    if target["gap"] < OUR_ACCURACY:
        aim += f", gap under {target['gap']:.0e}"
    return f"{aim}: {stressed(verdict(record, target))}{reached}"


def stressed(word: str) -> str:
    return "MISSED" if word == "missed" else word


def amount(figure: dict) -> str:
    return f"{number(figure['value'])} {figure['unit']}".strip()


def figure_cells(figure: dict) -> list[str]:
    value, limit, unit = figure["value"], figure["limit"], figure["unit"]
    cells = [figure["label"], amount(figure)]
    if limit is None:
        return [*cells, ""]
    aim = f"at most {number(limit)} {unit}".strip()
    return [*cells, f"{aim}: {stressed('met' if value <= limit else 'missed')}"]


def family_lines(records: dict[str, dict]) -> list[str]:
    """A sentence for each family whose races have all been run."""
    families = defaultdict(list)
    for record in records.values():
        if record.get("family") and (found := ratio(record, "defaults")):
            families[tuple(record["family"])].append(found)
    lines = []
    for (title, target, size), ratios in families.items():
        if len(ratios) == size:
            mean = statistics.geometric_mean(found.value for found in ratios)
            bound = any(found.bound for found in ratios)
            word = "met" if mean >= target else "open" if bound else "missed"
            lines.append(
                f"{title}: {'over ' if bound else ''}{number(mean)}× in geometric mean. "
                f"Target {target}×: {stressed(word)}."
            )
    return lines


def terminal(record: dict) -> str:
    if "error" in record:
        lines = [outcome(record)]
    elif "figures" in record:
        lines = ["{:<48}{:<12}{}".format(*figure_cells(figure)) for figure in record["figures"]]
    else:
        lines = [f"{label(entry):<48}{outcome(entry)}" for entry in record["entries"]]
        for against, title in (("defaults", "at its defaults"), ("accuracy", "at our accuracy")):
            if text := speedup(record, against):
                lines.append(f"=> against the fastest peer {title}: {text}")
        lines += [f"=> target {target_text(record, target)}" for target in record["targets"]]
    return "\n".join(f"  {line}" for line in lines)


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in lines)
