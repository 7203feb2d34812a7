"""The tables and sentences that every form of the answer shares."""

import shlex
from collections.abc import Sequence
from typing import Any

from onnxfuzz.models.check.answer import PASSED, Summary
from onnxfuzz.oracle.verdict import FATAL
from onnxfuzz.report.published import WITHHELD
from onnxfuzz.report.text import clipped, listed, plural

Table = list[list[str]]  # the first row holds the headings

_LONGEST_LINE, _CASE_LINES = 240, 8
# Beyond this, a comparison of whole outputs would miss a fault of a few per cent.
_SENSITIVE = 0.01


def drift_table(outputs: Sequence[Summary], most: int) -> Table:
    """The first output stays, and of the others those that drift most."""
    by_drift = sorted(outputs[1:], key=lambda each: -_or_infinite(each["max_relative"]))
    kept = [each for each in outputs if each is outputs[0] or each in by_drift[: most - 1]]
    rows = [["output", "largest error", "relative", "cosine", "top-1 or labels changed"], *map(_drift_row, kept)]
    return rows + [[f"and {len(outputs) - len(kept)} that drift less", "", "", "", ""]] * (len(kept) < len(outputs))


def _drift_row(output: Summary) -> list[str]:
    if output["mismatch"]:
        return [output["name"], output["mismatch"], "", "", ""]
    cosine = "" if output["cosine"] is None else f"{output['cosine']:.7f}"
    changed = f"{output['changed']:,} of {output['choices']:,}" if output["choices"] else ""
    return [output["name"], number(output["max_error"]), number(output["max_relative"]), cosine, changed]


def number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.1e}" if 0 < value < 0.01 else f"{value:.3g}"


def _or_infinite(value: float | None) -> float:
    return float("inf") if value is None else value


def machine_table(summary: Summary) -> Table:
    """Release by processor. It is empty if there is only one of each."""
    machines = summary["machines"]
    cpus = list(dict.fromkeys(each["cpu"] for each in machines))
    rows: dict[bool, list[str]] = {}
    for each in machines:
        row = rows.setdefault(each["tested"], [each["title"].removesuffix(f" on {each['cpu']}"), *[""] * len(cpus)])
        errors = [_or_infinite(output["max_error"]) for output in each["outputs"]]
        is_compared = each["tested"] and errors and each["compared_with"] in (one["title"] for one in machines)
        row[1 + cpus.index(each["cpu"])] = each["answer"] + (f", drift {number(max(errors))}" if is_compared else "")
    return [["", *cpus], *rows.values()] if len(machines) > 1 else []


def departures_of(summary: Summary) -> list[tuple[Summary, Summary]]:
    """With its machine, each that is not another machine's told again."""
    return [
        (machine, each) for machine in summary["machines"] if not machine["same_as"] for each in machine["departures"]
    ]


def departure_facts(machine: Summary, departure: Summary, *, public: bool = False) -> dict[str, list[str]]:
    """A `public` form holds no value of the model, and nothing that would reproduce a crash."""
    if public and departure["verdict"] in FATAL:
        return {"on": [machine["title"]], "happened": [WITHHELD]}
    nodes = [f"{name} ({operator})" for name, operator in zip(departure["nodes"], departure["operators"])]
    alike = f"; {plural(departure['alike'], 'later node')} too" * bool(departure["alike"])
    case = departure["case"][:_CASE_LINES] + ["..."] * (len(departure["case"]) > _CASE_LINES)
    path = departure["path"]
    facts = {
        "on": [f"{machine['title']}, {departure['sample']}"],
        "node": [listed(nodes, 4) + alike] if nodes else [],
        "pass": [departure["pass"]] if departure["pass"] else [],
        "expected": [] if public else [departure["expected"]],
        "happened": [] if public and departure["verdict"] == "wrong-result" else [departure["happened"]],
        "shrunk": [] if public else case,
    }
    shown = {label: [clipped(line, _LONGEST_LINE) for line in lines] for label, lines in facts.items()}
    shown["remedy"] = [departure["remedy"]] if departure["remedy"] else []
    shown["replay"] = [shlex.join(["onnxfuzz", "replay", path, *machine["arguments"]])] if path else []
    return {label: lines for label, lines in shown.items() if lines}


def coverage(summary: Summary) -> dict[str, list[str]]:
    tested = [each for each in summary["machines"] if each["tested"]]
    if not tested:
        return {}
    machine = next((each for each in tested if each["answer"] == summary["answer"]), tested[0])
    return {"covered": _covered(summary, machine), "not covered": _not_covered(summary, machine)}


def _covered(summary: Summary, machine: Summary) -> list[str]:
    given = sum(each["given"] for each in summary["samples"])
    made_up = len(summary["samples"]) - given
    sets = plural(given + made_up, "set")
    lines = [f"{machine['samples_run']} of {sets} of inputs ran: {given} yours, {made_up} plausible"]
    if machine["nodes"]:
        samples = f", on {plural(len(machine['samples_judged']), 'set')}" * bool(machine["samples_judged"])
        stages = f", and {plural(machine['stages'], 'optimised stage')}" * bool(machine["stages"])
        lines.append(
            f"{machine['nodes_judged']:,} of {plural(machine['nodes'], 'node')} against references{stages}{samples}"
        )
    if machine["stored_error"] is not None:
        lines.append(f"the stored outputs, which differ by up to {number(machine['stored_error'])}")
    if summary["seeded"]:
        lines.append(f"{plural(summary['seeded'], 'random operator')}, given seeds in a temporary copy")
    return lines


def _not_covered(summary: Summary, machine: Summary) -> list[str]:
    lines = [
        f"{plural(each['nodes'], each['operator'] + ' node')}: {each['reason']}" for each in machine["unjudged"][:4]
    ]
    lines += [f"{plural(sum(each['nodes'] for each in machine['unjudged'][4:]), 'other node')}"] * (
        len(machine["unjudged"]) > 4
    )
    reaches: dict[str, Any] = {name: _or_infinite(reach) for name, reach in machine["rounding"].items()}
    if reaches and max(reaches.values()) > _SENSITIVE:
        name = max(reaches, key=reaches.__getitem__)
        by = (
            "changes the shape of"
            if machine["rounding"][name] is None
            else f"moves, by {number(reaches[name])} relative,"
        )
        lines.append(f"small faults between stages: rounding alone {by} the output {name}")
    lines += machine["notes"][:3]
    if not any(each["given"] for each in summary["samples"]):
        lines.append("your real inputs: give them with --inputs")
    if all(each["cpu"] == "native" for each in summary["machines"]) and summary["answer"] == PASSED:
        lines.append("other processors: name them with --cpu")
    return [clipped(line, _LONGEST_LINE) for line in lines]
