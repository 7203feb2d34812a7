"""What a campaign reached, and campaigns that are aimed at source files."""

import json
import re

import numpy as np
import pytest
from building import one_node
from test_campaign import COVERAGE

from onnxfuzz.harness import QUICK, Harness
from onnxfuzz.native.reach import packed, reach_of, unpacked
from onnxfuzz.native.sources import files_in_diff, sources_named
from onnxfuzz.runtime.encoded import Encoded

pytestmark = COVERAGE
PAD = "onnxruntime/core/providers/cpu/tensor/pad.cc"
DIFF = f"""diff --git a/{PAD} b/{PAD}
--- a/{PAD}
+++ b/{PAD}
@@ -1 +1 @@
-a
+b
--- /dev/null
+++ b/docs/New page.md\t
"""


@pytest.fixture(scope="module")
def covered():
    with Harness(coverage=True) as harness:
        yield harness


@pytest.fixture(scope="module")
def atlas(covered):
    return covered.runtime.build.atlas


def test_the_check_that_fires_is_the_one_that_the_error_names(covered, atlas):
    reached = np.zeros(len(atlas.code.offsets), bool)
    every_check = atlas.code.check_points.astype(np.uint32).tobytes()
    case = one_node("Reshape", np.zeros(6, np.float32), np.array([4]))
    reached[np.frombuffer(covered.reached_by([Encoded.of(case)], every_check), np.uint32)] = True
    name, line = re.search(r"(\w+\.h):(\d+) ", covered.outcome(case).refusal.message).groups()
    fired = np.flatnonzero(atlas.code.fired(reached))
    assert [(atlas.check_files[at].rpartition("/")[2], atlas.code.lines[at]) for at in fired] == [(name, int(line))]
    (file,) = [each for each in reach_of(atlas, reached).files if each.fired]
    assert int(line) not in file.unfired and len(file.unfired) == file.checks - 1 > 0


def test_a_point_is_reported_once_unless_it_is_watched_and_a_death_forgets_none(covered):
    case = [Encoded.of(one_node("Cosh", np.zeros(2, np.float32)))]
    first = covered.reached_by(case, b"")
    covered.trials(case, QUICK, fresh=True)
    assert len(covered.reached_by(case, b"")) < len(first) / 10
    assert len(covered.reached_by(case, first)) > len(first) / 2


def test_stored_points_belong_to_one_build(atlas):
    reached = np.arange(len(atlas.code.offsets)) % 7 == 0
    text = packed(atlas.code, reached)
    assert np.array_equal(unpacked(atlas.code, text), reached)
    for damaged in ("", "0" + text, text[:60], text[:9] + "é"):
        assert unpacked(atlas.code, damaged) is None


@pytest.mark.parametrize(
    "given",
    [PAD, "pad.cc", "./cpu/tensor/pad*", "cpu\\tensor\\pad.cc", f"/src/ort/{PAD}", "cpu/tensor/", "tensor/pad.h"],
)
def test_a_file_is_found_as_people_name_it(atlas, given):
    assert PAD in sources_named(atlas, [given]).files


def test_a_name_that_fits_nothing_is_unknown(atlas):
    assert sources_named(atlas, ["ad.cc", "cpu/nothing/*"], with_partners=True)[1:] == (
        set(),
        ["ad.cc", "cpu/nothing/*"],
    )


@pytest.mark.parametrize(
    "content",
    [
        DIFF.encode(),
        DIFF.encode("utf-16"),
        DIFF.replace("\n", "\r\n").encode("utf-8-sig"),
        "".join(f"\x1b[1m{line}\x1b[m\n" for line in DIFF.splitlines()).encode(),
        DIFF.replace(" a/", " ").replace(" b/", " ").encode() + b"+\xff\n",
    ],
)
def test_a_diff_is_read_as_any_shell_saves_it(content):
    assert files_in_diff(content) == [PAD, "docs/New page.md"]


def test_a_diff_aims_at_the_operators_of_its_files_and_reach_agrees(cli, tmp_path):
    run = cli(
        "run", "--diff", "-", "--cases", 600, "--seed", 1, "--jobs", 1, "--markdown", "m.md", input=DIFF, json=True
    )
    assert sum(run.json["operators"]["Pad"].values()) > 100 and len(run.json["operators"]) < 10
    (aimed,) = [each for each in run.json["aimed_at"] if each["file"] == PAD]
    assert 0 < aimed["reached"] < aimed["blocks"] and "never fired" in run.stdout
    assert PAD in (tmp_path / "m.md").read_text() and PAD in (tmp_path / "onnxfuzz-out" / "report.html").read_text()
    (shown,) = cli("reach", "--source", "pad.cc", json=True).json["files"]
    assert shown | {"functions": []} == aimed | {"functions": []}
    # As a folder of an earlier release, it has only its cases.
    summary = tmp_path / "onnxfuzz-out" / "campaign.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"points": "", "reach": None}))
    (replayed,) = cli("reach", "--source", "pad.cc", json=True).json["files"]
    assert aimed["reached"] / 2 < replayed["reached"] < aimed["blocks"]


@pytest.mark.slow
def test_a_pass_gets_the_graphs_that_it_rewrites(cli):
    source = "optimizer/gemm_activation_fusion.cc"
    run = cli(
        "run", "--source", source, "--ops", "Gemm,Abs", "--graphs", "--cases", 150, "--seed", 1, "--jobs", 1, json=True
    )
    (aimed,) = run.json["aimed_at"]
    assert aimed["reached"] > aimed["blocks"] / 3 and "Gemm" in run.json["operators_in_graphs"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--source", "nothing.cc"), "nothing.cc"),
        (("--diff", "-"), "names no changed file"),
        (("--diff", "x"), "Cannot read x"),
    ],
)
def test_a_wrong_aim_is_refused(cli, arguments, cause):
    result = cli("run", *arguments, input="not a diff")
    assert result.returncode == 2 and cause in result.stderr
