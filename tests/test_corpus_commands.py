import json
import platform
import shutil
import sys

import pytest

from onnxfuzz.harness import Harness
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.store.casefile import read_case

OLD = ("--runtime", "1.24.4")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_add_keeps_one_copy_of_each_case_and_replaces_nothing(cli, corpus, tmp_path):
    first, second = corpus / "founding" / "mask-kernel-rank.json", corpus / "founding" / "mask-broadcast.json"
    namesake = shutil.copy(second, tmp_path / first.name)
    result = cli("corpus", "add", first, namesake, second, "--to", "my córpus", json=True)
    assert result.returncode == 0
    assert [each["added"] for each in result.json["results"]] == [True, True, False]
    assert len(names(tmp_path / "my córpus")) == 2
    assert read_case(tmp_path / "my córpus" / first.name).finding == read_case(first).finding


def test_add_holds_back_a_crash_that_the_runtime_still_has(cli, corpus, tmp_path):
    crash = corpus / "founding" / "mask-kernel-rank.json"
    refused = cli("corpus", "add", crash, *OLD)
    assert refused.returncode == 2 and "--disclosed" in refused.stderr
    assert not (tmp_path / "corpus").exists()
    assert cli("corpus", "add", crash, *OLD, "--disclosed").returncode == 0
    assert names(tmp_path / "corpus") == [crash.name]


def test_merge_sorts_cases_drops_repeats_and_survives_a_damaged_file(cli, corpus, tmp_path):
    stored = [read_case(path) for path in (corpus / "founding").glob("*.json")]
    findings = sum(bool(each.finding) for each in stored)
    shutil.copytree(corpus / "founding", tmp_path / "shard")
    (tmp_path / "shard" / "cut.json").write_text('{"onnxfuzz_case": 1, "nod')
    result = cli("corpus", "merge", corpus / "founding", "shard", "--out", "all", json=True)
    assert result.returncode == 2 and "cut.json" in result.stderr
    assert len(names(tmp_path / "all" / "findings")) == result.json["findings"] == findings
    assert len(names(tmp_path / "all" / "coverage")) == result.json["coverage"] == len(stored) - findings
    again = cli("corpus", "merge", "all", corpus / "founding", "--out", "all", json=True)
    assert again.json == {"findings": 0, "coverage": 0, "repeats": 2 * len(stored), "errors": []}


def test_merge_keeps_the_smallest_case_of_a_finding_inside_its_folder(cli, corpus, tmp_path):
    paths = sorted((corpus / "founding").glob("mask-*.json"), key=lambda path: read_case(path).case.elements)
    for name, path in (("a.json", paths[-1]), ("b.json", paths[0]), ("c.json", paths[-2])):
        (tmp_path / name).write_text(json.dumps({**json.loads(path.read_text()), "finding": {"id": "../../x"}}))
    cli("corpus", "merge", "a.json", "b.json", "c.json", "--out", "all")
    assert names(tmp_path / "all" / "findings") == ["x.json"]
    assert read_case(tmp_path / "all" / "findings" / "x.json").case.elements == read_case(paths[0]).case.elements


def test_minimize_leaves_a_plain_corpus_alone(cli, corpus):
    result = cli("corpus", "minimize", corpus, "--dry-run")
    assert result.returncode == 2 and "not a campaign's folder" in result.stderr


def blocks_reached(folder):
    with Harness(coverage=True) as harness:
        trials = harness.trials([Encoded.of(read_case(path).case) for path in sorted(folder.iterdir())])
    return set(memoryview(b"".join(trial.outcome.blocks for trial in trials)).cast("I"))


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="native coverage needs x86-64")
def test_minimize_keeps_coverage_and_findings(cli, corpus, tmp_path):
    cli("run", "--ops", "Relu", "--cases", 100, "--seed", 1, "--jobs", 1, "--out", "shard")
    assert cli("corpus", "merge", "shard", corpus / "founding").returncode == 0
    coverage, findings = tmp_path / "onnxfuzz-out" / "coverage", tmp_path / "onnxfuzz-out" / "findings"
    # Both repeat a case that is there, so they add no block.
    seed = min(coverage.glob("Relu-*.json"))
    shutil.copy(seed, coverage / "mine.json")
    (coverage / "Relu-00000000.json").write_text(json.dumps({**json.loads(seed.read_text()), "note": "keep"}))
    cases_before, findings_before, blocks_before = names(coverage), names(findings), blocks_reached(coverage)
    assert cli("corpus", "minimize", "--dry-run", json=True).json["removed"]
    assert names(coverage) == cases_before
    result = cli("corpus", "minimize", json=True)
    assert len(names(coverage)) == result.json["kept"] < len(cases_before)
    assert names(findings) == findings_before
    assert {"mine.json", "Relu-00000000.json"} <= set(names(coverage))
    # A few blocks, such as those of hash tables, depend on addresses.
    assert len(blocks_before - blocks_reached(coverage)) < 0.01 * len(blocks_before)


def annotated(source, path, note, **keys):
    document = json.loads(source.read_text())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({**document, "note": note, "finding": {"id": "x", "log": "private", **keys}}))


def test_add_and_merge_keep_what_users_wrote(cli, corpus, tmp_path):
    paths = sorted((corpus / "founding").glob("mask-*.json"), key=lambda path: read_case(path).case.elements)
    annotated(paths[-1], tmp_path / "all" / "findings" / "x.json", "seen in March", ticket=7)
    annotated(paths[0], tmp_path / "small.json", "seen in May", owner="kernels")
    (tmp_path / "all" / "findings" / "y.json").write_text('{"mine": 1}')
    (tmp_path / "y.json").write_text(json.dumps({**json.loads(paths[1].read_text()), "finding": {"id": "y"}}))
    (tmp_path / "z.json").write_text(json.dumps({**json.loads(paths[1].read_text()), "finding": {"unconfirmed": True}}))
    for _ in range(2):
        assert cli("corpus", "merge", "small.json", "y.json", "z.json", "--out", "all").returncode == 0
    assert len(names(tmp_path / "all" / "unconfirmed")) == 1
    assert names(tmp_path / "all" / "findings") == ["x.json", "y-2.json", "y.json"]
    assert (tmp_path / "all" / "findings" / "y.json").read_text() == '{"mine": 1}'
    merged = tmp_path / "all" / "findings" / "x.json"
    case, record, notes = read_case(merged)
    assert case.elements == read_case(paths[0]).case.elements
    assert (record["ticket"], record["owner"], notes) == (7, "kernels", {"note": ["seen in March", "seen in May"]})
    assert sys.platform == "win32" or merged.stat().st_mode & 0o777 == 0o600
    assert cli("corpus", "add", merged).returncode == 0
    assert read_case(tmp_path / "corpus" / "x.json")[1:] == ({"ticket": 7, "owner": "kernels"}, notes)
