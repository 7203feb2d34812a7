"""Files that the first release wrote open whole. Never write those in `format_1/` again with a later one."""

import json
import shutil
from pathlib import Path

import pytest

from onnxfuzz.store.casefile import case_text, read_case

STORED = Path(__file__).parent / "format_1"
FINDING = "ReduceLogSumExp-wrong-result-acc0e047"
SIGNATURES = [each["signature"] for each in json.loads((STORED / "baseline.json").read_text())["accepted"]]
CASES = sorted(STORED.glob("campaign/*/*.json"))


@pytest.fixture(autouse=True)
def copy(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def test_every_case_is_written_again_as_it_was():
    for path in (STORED / "case.json", *CASES):
        assert case_text(*read_case(path)) == path.read_text()


def test_replay_runs_every_case_and_the_baseline_accepts_its_findings(cli):
    result = cli("replay", "case.json", "campaign", json=True).json
    assert (len(result["results"]), result["errors"]) == (len(CASES) + 1, [])
    accepting = cli("replay", "case.json", "campaign/findings", "--baseline", "baseline.json", json=True)
    assert [each["verdict"] for each in accepting.json["results"]] == ["refused-valid", "wrong-result"]
    assert accepting.returncode == 0


def test_the_baseline_is_listed_whole(cli):
    listed = " ".join(cli("baseline", "list", "--baseline", "baseline.json").stdout.split())
    assert all(signature in listed for signature in SIGNATURES) and "Known on 1.32.0." in listed


def test_the_report_shows_the_campaign(cli, tmp_path):
    assert cli("report", "campaign").returncode == 0
    page = (tmp_path / "campaign" / "report.html").read_text()
    assert FINDING in page and "16,945" in page


def test_a_campaign_resumes_and_loses_no_file(cli, tmp_path):
    arguments = ("--ops", "ReduceLogSumExp", "--cases", 5, "--seed", 1, "--jobs", 1, "--no-guidance")
    result = cli("run", *arguments, "--out", "campaign", json=True)
    assert result.returncode == 1
    assert f"campaign/findings/{FINDING}.json" in [each["path"] for each in result.json["findings"]]
    assert all((tmp_path / path.relative_to(STORED)).exists() for path in CASES)


def test_merge_takes_every_case(cli):
    merged = cli("corpus", "merge", "campaign", "case.json", "--out", "merged", json=True).json
    assert merged == {"findings": 2, "coverage": len(CASES) - 1, "repeats": 0, "errors": []}
