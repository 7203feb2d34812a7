import json
import os
import shutil
import sys

import pytest

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.runtime import releases
from onnxfuzz.triage.bisecting import UNAVAILABLE, Bisection, Probe, latest_patches, releases_between

RELEASES = ["1.20.0", "1.20.1", "1.21.0", "1.22.0", "1.22.1", "1.23.0", "1.24.1", "1.24.2", "1.25.0"]
PROBES = {
    "x": Probe("wrong-result", None, "valid"),
    ".": Probe("match", None, "valid"),
    "u": Probe("unsupported", None, "unspecified"),
    "?": Probe("unchecked", None, "valid"),
    "r": Probe("refused-valid", None, "valid"),
    "s": Probe("rejected", "unknown-attribute", "invalid"),
    "-": Probe(UNAVAILABLE),
}


def history_of(pattern, every=False):
    bisection = Bisection(RELEASES, lambda release: PROBES[pattern[RELEASES.index(release)]])
    if every:
        bisection.try_all()
    return bisection.history(latest_patches(RELEASES))


@pytest.mark.parametrize("every", [False, True])
@pytest.mark.parametrize(
    ("pattern", "introduced_in", "fixed_in"),
    [
        (".........", None, None),
        ("xxxxxxxxx", None, None),
        ("xxxxxxx..", None, "1.24.2"),
        ("...xxx...", "1.22.0", "1.24.1"),
        (".xxxxxxxx", "1.20.1", None),
        ("x....xxx.", None, "1.25.0"),
        ("uuuxxx...", None, "1.24.1"),
        ("uu.xxxxxx", "1.22.0", None),
        ("sssxxxxxx", None, None),
        ("rrrxxxxxx", None, None),
        ("..-xxx-..", "1.22.0", "1.24.2"),
        ("xxxxxxuuu", None, None),
        ("xxxxxx???", None, None),
    ],
)
def test_only_a_release_that_runs_the_case_is_good(pattern, introduced_in, fixed_in, every):
    history = history_of(pattern, every)
    if every and pattern == "x....xxx.":
        introduced_in = "1.23.0"
    assert (history.introduced_in, history.fixed_in) == (introduced_in, fixed_in)


def test_an_old_defect_takes_two_probes():
    assert list(history_of("xxxxxxxxx").probes) == ["1.20.0", "1.25.0"]


def test_bounds():
    assert releases_between(RELEASES, "1.22", "1.24") == RELEASES[3:8]
    assert releases_between(RELEASES, "1.20.1", "1.22.0") == RELEASES[1:4]
    with pytest.raises(OnnxfuzzError, match="There is no release from"):
        releases_between(RELEASES, "1.25", "1.20")


def test_the_list_of_releases_is_asked_for_once_a_day(tmp_path, monkeypatch):
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    for name in ("1.15.1-py3", "1.100.0-py3", "1.22.1-py3", "1.23.0-cp27"):
        (wheels / f"onnxruntime-{name}-none-any.whl").touch()
    (wheels / "index.html").write_text("".join(f'<a href="{each.name}">x</a>' for each in wheels.iterdir()))
    index = wheels.rename(tmp_path / "onnxruntime")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", tmp_path.as_uri())
    monkeypatch.setenv("ONNXFUZZ_CACHE", str(tmp_path / "cache"))
    assert releases.installable_releases() == ["1.22.1", "1.100.0"]
    (index / "index.html").unlink()
    assert releases.installable_releases() == ["1.22.1", "1.100.0"]
    os.utime(next((tmp_path / "cache" / "runtimes").iterdir()), (0, 0))
    with pytest.raises(OnnxfuzzError, match="Cannot list the releases"):
        releases.installable_releases()


def test_a_fixed_crash_on_real_wheels(cli, corpus):
    case = corpus / "founding" / "mask-kernel-rank.json"
    result = cli("bisect", case, "--releases", f"{sys.executable},1.24.4,1.22.1", json=True)
    assert result.returncode == 0
    assert result.json["verdicts"] == {"1.22.1": "crash", "1.24.4": "crash", sys.executable: "rejected"}
    assert (result.json["introduced_in"], result.json["fixed_in"]) == (None, sys.executable)


def test_a_release_without_the_opset_is_not_good(cli, corpus, tmp_path):
    text = (corpus / "founding" / "maxpool-negative-pad.json").read_text()
    document = json.loads(text) | {"opsets": {"": 24}}
    (tmp_path / "case.json").write_text(json.dumps(document))
    result = cli("bisect", "case.json", "--releases", "1.22.1,1.24.4", json=True)
    assert result.returncode == 1
    assert result.json["verdicts"] == {"1.22.1": "unsupported", "1.24.4": "accepted-invalid"}
    assert result.json["introduced_in"] is None
    assert "may be older" in result.stdout


def test_a_bad_bound_is_named(cli, corpus):
    result = cli("bisect", corpus / "founding" / "mask-kernel-rank.json", "--releases", "1.24.4", "--from", "old")
    assert (result.returncode, "'old' is not a release" in result.stderr) == (2, True)


def test_a_campaigns_folder_gets_its_histories_and_keeps_them(cli, corpus, tmp_path):
    findings = tmp_path / "onnxfuzz-out" / "findings"
    findings.mkdir(parents=True)
    for name in ("founding/onehot-scalar-indices", "founding/mask-second-channel"):
        shutil.copy(corpus / f"{name}.json", findings)
    result = cli("bisect", "onnxfuzz-out", "--releases", f"1.24.4,{sys.executable}", json=True)
    assert result.returncode == 1
    assert [each["fixed_in"] for each in result.json["results"]] == [None, sys.executable]
    run = cli("run", "--ops", "OneHot", "--cases", 1, "--no-guidance", "--runtime", "1.24.4", json=True).json
    assert [each["history"]["last_failing"] for each in run["defects"] if each["history"]] == ["1.24.4"]
    fixed = cli("run", "--ops", "OneHot", "--cases", 1, "--no-guidance", json=True).json["fixed"]
    assert "onehot-scalar-indices" in [each["id"] for each in fixed]
