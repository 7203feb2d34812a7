"""Campaigns through the command line, on real wheels."""

import importlib.util
import json
import os
import platform
import shlex
import subprocess
import sys

import pytest
from conftest import OLD_RELEASE

from onnxfuzz.store.casefile import read_case

X86 = platform.machine() == "x86_64"
ATHERIS = pytest.mark.skipif(not importlib.util.find_spec("atheris"), reason="Atheris has no wheel here")
COVERAGE = pytest.mark.skipif(not X86 or sys.platform != "linux", reason="native coverage needs Linux on x86-64")
MASK = "com.microsoft::MaxpoolWithMask"
REPEATABLE = ("run", "--no-guidance", "--seed", 1)


@pytest.mark.parametrize("engine", ["hypothesis", pytest.param("atheris", marks=ATHERIS)])
def test_the_founding_defects_are_found_from_nothing(cli, tmp_path, engine):
    founding = {
        f"{MASK}: out-of-bounds: mask-spatial",
        f"{MASK}: wrong-result: values",
        f"{MASK}: accepted-invalid: pads-non-negative",
        "OneHot: accepted-invalid: indices-rank",
        "OneHot: wrong-error: size-overflow",
        # Arm divides by zero without a fault.
        *([f"{MASK}: crash: mask-channels", "OneHot: crash: valid"] if X86 else []),
    }
    paths = {}
    # These engines go by the clock, so no seed is sure. A round meets the rarest defect about every other time.
    for seed in range(20):
        if not (missing := founding - set(paths)):
            break
        operators = ",".join({signature.partition(": ")[0] for signature in missing})
        arguments = ("--ops", operators, "--cases", 1500, "--engine", engine, "--runtime", OLD_RELEASE)
        result = cli("run", "--no-guidance", "--seed", seed, *arguments, "--jobs", 1, json=True)
        assert result.returncode == 1
        assert result.json["cases"] == sum(result.json["verdicts"].values()) == 1500
        paths |= {finding["signature"]: finding["path"] for finding in reversed(result.json["findings"])}
    for signature in founding:
        assert read_case(tmp_path / paths[signature]).case.elements <= 24, signature
    command = next(line for line in result.stdout.splitlines() if "onnxfuzz replay" in line)
    assert cli(*shlex.split(command.partition(" onnxfuzz ")[2])).returncode == 1
    replayed = cli("replay", *(paths[each] for each in founding), "--runtime", OLD_RELEASE, json=True).json["results"]
    assert founding == {each.get("signature") for each in replayed}


@pytest.mark.slow
def test_the_number_of_jobs_changes_nothing(cli, tmp_path):
    def campaign(jobs):
        out = tmp_path / str(jobs)
        arguments = ("--ops", "OneHot,Gather,Tile", "--cases", 2500, "--runtime", OLD_RELEASE)
        result = cli(*REPEATABLE, *arguments, "--jobs", jobs, "--out", out, json=True).json
        return result["operators"], {path.name: path.read_text() for path in (out / "findings").iterdir()}

    assert campaign(1) == campaign(3)


def test_shards_divide_the_operators(cli):
    arguments = ("--ops", "Abs,Neg,Relu", "--cases", 100, "--jobs", 1)
    shards = [cli(*REPEATABLE, *arguments, "--shard", f"{part}/2", json=True).json["operators"] for part in (1, 2)]
    # Every shard also draws a few large cases of any operator.
    own = [[operator for operator, verdicts in each.items() if sum(verdicts.values()) > 20] for each in shards]
    assert own == [["Abs", "Relu"], ["Neg"]]


def test_a_campaign_ends_when_there_are_no_more_cases(cli, tmp_path):
    (tmp_path / "impatient.py").write_text(
        "from hypothesis_onnx.declaration import declare\n"
        "from onnxfuzz.campaign import coordinator\n"
        "declare('com.example::Unused', lambda draw: None)\n"
        "coordinator._BARREN_ROUNDS = 1\n"
    )
    options = ("--ops", "SequenceEmpty", "--cases", 10_000, "--jobs", 1, "--declare", "impatient.py")
    result = cli(*REPEATABLE, *options, json=True)
    assert 0 < result.json["cases"] < 5000


@COVERAGE
def test_coverage_is_stored_and_a_later_campaign_resumes_from_it(cli, tmp_path):
    first = cli("run", "--ops", "Softmax", "--cases", 1000, "--seed", 1, "--jobs", 1, json=True).json
    stored = set((tmp_path / "onnxfuzz-out" / "coverage").iterdir())
    assert first["blocks"] > 10_000 and 10 < len(stored) < 300
    resumed = cli("run", "--ops", "Softmax", "--cases", 4, "--seed", 1, "--jobs", 1, json=True).json
    assert resumed["blocks"] > 0.98 * first["blocks"]
    assert stored <= set((tmp_path / "onnxfuzz-out" / "coverage").iterdir())


def test_stored_findings_count_again_only_where_they_still_fail(cli):
    def signatures(*arguments):
        result = cli(*REPEATABLE, "--ops", "OneHot", "--jobs", 1, *arguments, json=True)
        return {finding["signature"] for finding in result.json["findings"]}

    scalar = "OneHot: accepted-invalid: indices-rank"
    assert scalar in signatures("--cases", 600, "--runtime", OLD_RELEASE)
    assert scalar not in signatures("--cases", 1)
    assert scalar in signatures("--cases", 1, "--runtime", OLD_RELEASE)


@pytest.mark.parametrize("kind", ["fixed", "regressed"])
@pytest.mark.slow
def test_against_another_runtime(cli, tmp_path, corpus, kind):
    pair = ("--against", OLD_RELEASE) if kind == "fixed" else ("--runtime", OLD_RELEASE, "--against", sys.executable)
    result = cli(*REPEATABLE, "--ops", "MaxpoolWithMask", "--cases", 500, "--jobs", 1, *pair, json=True).json
    changes = {each["summary"]: each for each in result["changes"]}
    over_read = changes[f"{MASK}: out-of-bounds: mask-spatial"]
    assert over_read["kind"] == kind
    assert f"{MASK}: wrong-result: values" in {each["signature"] for each in result["findings"]}
    paths = (tmp_path / over_read["path"], corpus / "founding" / "mask-second-channel.json")
    assert [each["change"] for each in cli("replay", *paths, *pair, json=True).json["results"]] == [kind, None]


@ATHERIS
def test_the_plain_libfuzzer_target_stops_at_a_finding_that_its_input_repeats(tmp_path):
    def fuzz(*flags):
        command = [sys.executable, "-m", "onnxfuzz.cli.libfuzzer_target", "--ops", "OneHot", "--runtime", OLD_RELEASE]
        return subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True, timeout=120)

    assert fuzz("-runs=2000", "-seed=1").returncode != 0
    (crash,) = tmp_path.glob("onnxfuzz-out/libfuzzer/crash-*")
    findings = [json.loads(path.read_text())["finding"] for path in tmp_path.glob("onnxfuzz-out/findings/*")]
    repeated = fuzz(crash).stdout
    assert any(finding["signature"] in repeated for finding in findings)


def test_no_telemetry_store_appears_in_a_fresh_home(cli, tmp_path):
    def files_in_home(name, run):
        home = tmp_path / name
        home.mkdir()
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "ONNXFUZZ_CACHE": str(tmp_path / "cache")}
        assert run(environment).returncode == 0
        return [path for path in home.rglob("*") if path.is_file()]

    assert not files_in_home("cli", lambda env: cli(*REPEATABLE, "--ops", "Neg", "--cases", 50, env=env))
    script = (
        "import hypothesis_onnx, os; hypothesis_onnx.installed_catalogue(); assert os.environ['ORT_DISABLE_TELEMETRY']"
    )
    assert not files_in_home("library", lambda env: subprocess.run([sys.executable, "-c", script], env=env))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_have_telemetry_off_whatever_the_user_set(monkeypatch):
    from onnxfuzz.harness import Harness

    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    with Harness() as harness, open(f"/proc/{harness.worker.first._process.pid}/environ", "rb") as environment:
        assert b"ORT_DISABLE_TELEMETRY=1" in environment.read().split(b"\0")
