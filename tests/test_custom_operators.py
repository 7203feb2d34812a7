"""A user's own operator, in a real custom-operator library. Its faults are planted, to test the harness."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hypothesis_onnx.custom import CustomSchema, DeclarationError
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.runtime.declared_operators import load_declarations

EXAMPLE = Path(__file__).parents[1] / "examples" / "custom-operator"
RUN = ("run", "--ops", "ScaledBias", "--no-guidance", "--seed", 1, "--jobs", 1, "--cases", 200)


@pytest.fixture
def build(tmp_path):
    """Builds the example in a folder of its own, and returns the file that declares it."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")

    def built(*flags):
        folder = shutil.copytree(EXAMPLE, tmp_path / "my öps")
        command = ["cc", "-shared", "-fPIC", *flags, "-o", "libscaled_bias.so", "scaled_bias.c"]
        subprocess.run(command, cwd=folder, check=True)
        return folder / "my_operators.py"

    return built


def test_a_sound_library_matches_or_refuses(cli, build):
    result = cli(*RUN, "--declare", "my_operators", json=True, env={**os.environ, "PYTHONPATH": str(build().parent)})
    assert result.returncode == 0, result.stdout + result.stderr
    verdicts = result.json["operators"]["com.example::ScaledBias"]
    assert verdicts["match"] > 20 and verdicts["rejected"] > 20
    assert not result.json["faults"]


def test_a_missing_check_is_found_and_the_printed_command_replays_it(cli, build):
    result = cli(*RUN, "--declare", build("-DUNCHECKED"), json=True)
    assert result.returncode == 1
    assert ("out-of-bounds", "B-shape") in {(each["verdict"], each["rule"]) for each in result.json["findings"]}
    command = next(line for line in result.stdout.splitlines() if "onnxfuzz replay" in line)
    replayed = cli(*shlex.split(command.partition(" onnxfuzz ")[2]), json=True)
    worst = next(each for each in result.json["findings"] if each["path"] in command)
    assert [each["signature"] for each in replayed.json["results"]] == [worst["signature"]]


def test_importing_the_declaration_is_enough_for_pytest(build):
    folder = build("-DUNCHECKED").parent
    (folder / "test_mine.py").write_text(
        "import hypothesis, my_operators\n"
        "from onnxfuzz.testing import property_tests\n"
        "quick = hypothesis.settings(derandomize=True, phases=['generate'], report_multiple_bugs=False)\n"
        "test_mine = property_tests('ScaledBias', settings=quick)\n"
    )
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=folder, capture_output=True, text=True, timeout=300)
    assert "1 failed" in result.stdout
    assert "com.example::ScaledBias: " in result.stdout and ": B-shape" in result.stdout


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "does not exist"),
        ("import os\n", "declares no operator"),
        ("\n1 / 0\n", "line 2"),
        ("declare('MaxPool', print)", "MaxPool is declared twice"),
        ("declare('a::B', print, library='missing.so')", "missing.so, does not exist"),
    ],
)
def test_a_bad_declaration_is_refused(tmp_path, source, message):
    if source:
        imports = "from hypothesis_onnx.declaration import declare\n" * source.startswith("declare")
        (tmp_path / "mine.py").write_text(imports + source)
    with pytest.raises(OnnxfuzzError, match=message):
        load_declarations(str(tmp_path / "mine.py"))


def test_a_library_that_does_not_load_gives_one_message(cli, corpus, tmp_path):
    source = "from hypothesis_onnx.declaration import declare\ndeclare('a::B', print, library=__file__)"
    (tmp_path / "mine.py").write_text(source)
    result = cli("replay", corpus, "--declare", "mine.py")
    assert result.returncode == 2
    assert "Failed to load library" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("operator", "changes", "message"),
    [
        ("Scale", {}, "needs a domain"),
        ("a::B", {"outputs": {}}, "no output"),
        ("a::B", {"inputs": {"X": "float32"}}, "unknown type 'float32'"),
        ("a::B", {"types": {"T": "float"}}, "a list of types"),
        ("a::B", {"attributes": {"n": "int"}}, "not one of INT"),
        ("a::B", {"optional": ["Z"]}, "'Z' in `optional`"),
        ("a::B", {"defaults": {"n": 1}}, "'n' in `defaults`"),
    ],
)
def test_a_bad_schema_is_refused(operator, changes, message):
    with pytest.raises(DeclarationError, match=message):
        CustomSchema(**{"inputs": {"X": "float"}, "outputs": {"Y": "float"}, **changes}).described(operator)


def test_optional_and_variadic_parts_set_the_arity():
    ports = {"A": "float", "B": "int64"}
    described = CustomSchema(inputs=ports, outputs={"Y": "float"}, optional=["B"], variadic=["Y"]).described("a::B")
    assert described["input_count"] == [1, 2]
    assert described["output_count"] == [1, 2**31 - 1]
