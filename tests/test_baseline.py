import json
import shutil

import pytest
from building import floats, one_node

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.store.baseline import LARGEST_FILE, Baseline, Entry
from onnxfuzz.store.casefile import read_case
from onnxfuzz.triage.finding import Finding

OLD = ("--runtime", "1.24.4")
FILE = "onnxfuzz-baseline.json"
CRASH = "com.microsoft::MaxpoolWithMask: crash: kernel-rank"


def baseline_of(*signatures):
    return Baseline(Entry(signature, "known") for signature in signatures)


def finding_of(signature, **facts):
    operators, verdict, cause = signature.split(": ", 2)
    rule = cause if "-" in cause or len(cause) == 1 else None
    facts |= {"signature": signature, "ops": operators.split("+"), "verdict": Verdict(verdict), "cause": cause}
    return Finding(id="id", rule=rule, case=one_node("Abs", floats(1)), **facts)


@pytest.mark.parametrize(
    ("listed", "seen", "accepted"),
    [
        ("A: wrong-result: values", "A: wrong-result: values", True),
        ("A: wrong-result: values", "A: wrong-result: shape", False),
        ("A: wrong-result: values", "B: wrong-result: values", False),
        ("A: crash: pads-length", "A: out-of-bounds: pads-length", True),
        ("A: crash: pads-length", "A: accepted-invalid: pads-length", True),
        ("A: crash: pads-length", "A: crash: kernel-rank", False),
        ("A: accepted-invalid: pads-length", "A: crash: pads-length", False),
        ("A: out-of-bounds: valid", "A: crash: valid", True),
        ("A: crash: valid", "A: hang: valid", False),
        (f"A: refused-valid: {'x' * 56} nega", f"A: refused-valid: {'x' * 56} negative", True),
        ("A: refused-valid: nega", "A: refused-valid: negative", False),
    ],
)
def test_an_entry_accepts_its_cause_and_nothing_worse(listed, seen, accepted):
    assert bool(baseline_of(listed).covering(finding_of(seen))) is accepted


def test_only_entries_whose_operators_ran_are_missed():
    baseline = baseline_of("A: crash: x", "A: crash: y", "A: hang: z", "A+B: crash: valid", "B: crash: x")
    missed = baseline.not_seen(map(finding_of, ["A: out-of-bounds: x", "A: accepted-invalid: y", "A: hang: z"]), ["A"])
    assert missed == [Entry("A: crash: y", "known")]


def test_a_file_with_bom_and_crlf_reads_as_a_clean_one(tmp_path):
    path, entry = tmp_path / "bäse line.json", Entry('A: refused-valid: "<b>"\n', "é")
    Baseline([entry]).write(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Baseline.read(path).entries == [entry]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a valid baseline"),
        ("[]", "must be a JSON object"),
        ("{}", "is not a baseline"),
        ('{"onnxfuzz_baseline": 3}', "Upgrade"),
        ('{"onnxfuzz_baseline": 1, "accepted": ["A: crash: x"]}', "list of objects"),
        ('{"onnxfuzz_baseline": 1, "accepted": [{"signature": "A: crash: x"}]}', "Entry 1 .* has no reason"),
        ('{"onnxfuzz_baseline": 1, "accepted": [{"signature": "A", "reason": "r"}]}', "OPERATOR: VERDICT: CAUSE"),
        pytest.param("[" * 100_000, "not a valid baseline", id="deep"),
        pytest.param(" " * (LARGEST_FILE + 1), "over the limit", id="large"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / FILE).write_text(text)
    with pytest.raises(OnnxfuzzError, match=message):
        Baseline.read(tmp_path / FILE)


def test_accepted_findings_stop_failing_and_keep_their_reasons(cli, corpus, tmp_path):
    crash, other = corpus / "founding" / "mask-kernel-rank.json", corpus / "founding" / "maxpool-negative-pad.json"
    assert cli("baseline", "accept", crash, "--reason", "first").returncode == 0
    (entry,) = json.loads((tmp_path / FILE).read_text())["accepted"]
    assert (entry["signature"], entry["reason"], entry["releases"]) == (CRASH, "first", ["1.24.4"])
    assert cli("replay", crash, other, *OLD, "--baseline", FILE, "--json", "seen.json").returncode == 1
    cli("baseline", "accept", "seen.json", "--reason", "second")
    assert sorted(entry.reason for entry in Baseline.read(tmp_path / FILE).entries) == ["first", "second"]
    assert cli("replay", crash, other, *OLD, "--baseline", FILE).returncode == 0
    assert cli("baseline", "remove", CRASH).returncode == 0
    assert CRASH not in cli("baseline", "list").stdout


def test_a_campaign_passes_once_it_is_accepted_and_misses_what_is_fixed(cli, corpus, tmp_path):
    run = ("run", "--ops", "LpPool,MaxpoolWithMask", "--no-guidance", "--cases", 20, "--seed", 1, "--jobs", 1)
    # A folder keeps what an earlier campaign found on another runtime: one defect is fixed since, and one is not.
    fixed, findings = corpus / "founding" / "lppool-negative-pad.json", tmp_path / "onnxfuzz-out" / "findings"
    findings.mkdir(parents=True)
    shutil.copy(fixed, findings)
    shutil.copy(corpus / "founding" / "mask-second-channel.json", findings)
    fixed_signature = read_case(fixed).finding["signature"]
    first = cli(*run, json=True)
    assert first.returncode == 1
    assert cli("baseline", "accept", "--reason", "today").returncode == 0
    entries = Baseline.read(tmp_path / FILE).entries
    assert {entry.signature for entry in entries} == {each["signature"] for each in first.json["findings"]}
    Baseline([*entries, Entry(fixed_signature, "old")]).write(tmp_path / FILE)
    second = cli(*run, "--baseline", FILE)
    assert second.returncode == 0 and fixed_signature in second.stdout
