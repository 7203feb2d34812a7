"""Campaign folders with invented findings, for the tests of reports."""

import json

NASTY = (
    "\"'><script>document.title='ran'</script><img src=x onerror=alert(1)></pre></details>]]>&amp; {{ 7 * 7 }}"
    " `a` ``b`` | \\| **c** [d](https://example.com) $(e) é"
)
# What no format can hold as it is, and how every report spells it.
CONTROLS, SPELLED = "\n\r\0\x1b\u202e\uffff", r"\n\r\x00\x1b\u202e\uffff"


def record(name, verdict="wrong-result", operator="Relu", **changes):
    return {
        "id": name,
        "signature": f"{operator}: {verdict}: cause of {name}",
        "ops": [operator],
        "defect": f"defect-of-{name}",
        "title": f"title of {name}",
        "impact": "refusal",
        "verdict": verdict,
        "rule": None,
        "expected": f"wanted of {name}",
        "happened": f"got of {name}",
        "runtime": "1.24.4",
        "provider": "CPUExecutionProvider",
        **changes,
    }


def nasty_record(name="nasty"):
    text = NASTY + CONTROLS
    facts = dict.fromkeys(("operator", "expected", "happened", "provider", "runtime"), text)
    history = dict.fromkeys(("introduced_in", "fixed_in"), text)
    frames = [{"function": text, "file": text}]
    return record(name, **facts, log=NASTY, frames=frames, history=history, report=f"javascript:{text}")


def summary_of(records, **changes):
    """What `run` writes to campaign.json."""
    rows = [[each["ops"][0], 14, "tensor(float)", each["verdict"], each["rule"], 1] for each in records]
    return {
        "onnxfuzz_campaign": 1,
        "status": int(not all(each.get("accepted") for each in records)),
        "runtime": "1.24.4",
        "provider": "CPUExecutionProvider",
        "runtime_arguments": [],
        "engine": "hypothesis",
        "seed": 987654,
        "interrupted": False,
        "seconds": 10.0,
        "cases": 7,
        "verdicts": {"match": 7},
        "operators": {"Abs": {"match": 7}},
        "findings": records,
        "unconfirmed": 0,
        "blocks": 30,
        "kernels": 2,
        "kernels_run": 1,
        "never_accepted": [],
        "faults": {},
        "timeline": [{"seconds": 5 * step, "cases": step, "blocks": 15 * step, "findings": step} for step in range(3)],
        "columns": ["operator", "opset", "type", "verdict", "rule", "cases"],
        "rows": [["Abs", 13, "tensor(int8)", "match", None, 7], *rows],
        **changes,
    }


def write_findings(folder, records):
    (folder / "findings").mkdir(parents=True, exist_ok=True)
    for each in records:
        case = {
            "onnxfuzz_case": 1,
            "finding": each,
            "opsets": {"": 14, "com.microsoft": 14},
            "nodes": [
                {"op": operator, "inputs": [read], "outputs": [written]}
                for operator, read, written in zip(each["ops"], "xt", "ty"[-len(each["ops"]) :])
            ],
            "values": {"x": {"type": "float", "shape": [2], "data": [1.5, -2.0]}},
            "outputs": ["y"],
        }
        (folder / "findings" / f"{each['id']}.json").write_text(json.dumps(case))
    return folder


def write_campaign(folder, records, **changes):
    write_findings(folder, records)
    (folder / "campaign.json").write_text(json.dumps(summary_of(records, **changes)))
    return folder


def write_nasty_campaign(folder):
    text = NASTY + CONTROLS
    return write_campaign(
        folder,
        [nasty_record('it\'s a "<b>name" 100%')],
        runtime=text,
        provider=text,
        engine=text,
        never_accepted=[text],
        faults={text: text},
        not_seen=[{"signature": text, "reason": text}],
        gaps=[{"operator": text, "gap": text, "cases": 1}],
    )
