import ast
import base64
import json
import os
import re
import shutil
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import OLD_RELEASE
from markdown_it import MarkdownIt

from hypothesis_onnx.case import Case, Floats, Graph, Map, Node, Optional, Port, Sequence, Settings, Sparse, Strings
from hypothesis_onnx.dtypes import BY_NAME, FLOAT, PACKED_BITS, STRING
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.results import Close, Satisfying
from onnxfuzz.export import script
from onnxfuzz.export.bug_report import bug_report
from onnxfuzz.export.bundle import FORMATS, export
from onnxfuzz.export.cpp_source import comment, string_source
from onnxfuzz.export.cpp_test import cpp_test
from onnxfuzz.export.python_source import array_source, model_source
from onnxfuzz.export.subject import NotExportableError, Subject
from onnxfuzz.oracle.verdict import Judgement, judge_outputs
from onnxfuzz.store.casefile import read_case

HOSTILE = 'a"\'\'\'"""\\\n\r\0```\n# coding: utf-7 */ ??/\n</b><script>{{ 7 * 7 }} [x](y) @you é\u2028\u202e\\'
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="guard pages need Linux")


def one_node(op_type, values, attrs=None, outputs=("y",), domain="", opset=21, delivery="declared"):
    node = Node(op_type, tuple(values), outputs, attrs or {}, domain)
    ports = tuple(Port(name) for name in outputs)
    return Case((node,), {"": 21, domain: opset}, values, dict.fromkeys(values, delivery), ports)


def run_script(path):
    """On the installed runtime."""
    return subprocess.run([sys.executable, "-I", path], capture_output=True, text=True, timeout=200)


def compiler_errors(path):
    flags = ["-std=c++17", "-fsyntax-only", "-trigraphs", "-Wall", "-Werror", "-I", Path(__file__).parent / "op_tester"]
    result = subprocess.run(["c++", *flags, path], capture_output=True, text=True, timeout=200)
    return result.stderr


def with_expected(harness, case, results):
    """A planted wrong result: the runtime is right, and the reference is made to differ."""
    trial = harness.examine(case)
    judgement = judge_outputs(case, results, trial.outcome)
    assert judgement.verdict == "wrong-result"
    planted = replace(trial, expectation=replace(trial.expectation, outputs=results), judgement=judgement)
    return Subject("planted", planted, harness)


def test_a_script_shows_an_optimizer_that_makes_an_unknown_node(cli, tmp_path, old_harness):
    (tmp_path / "bias.onnxtxt").write_text("""<ir_version: 8, opset_import: ["" : 10]>
    g (int8[1,1] q) => (uint8[1,1] y) <float scale = {1}, float[1,1] w = {1}, float[1] bias = {1}> {
        x = DequantizeLinear(q, scale)  sum = Gemm(x, w, bias)  y = QuantizeLinear(sum, scale)
    }""")
    (result,) = cli("export", "bias.onnxtxt", "--runtime", OLD_RELEASE, json=True).json["exports"]
    assert (result["verdict"], result["script"]["shows"]) == ("refused-valid", True)


@needs_linux
@pytest.mark.parametrize("name", ["mask-spatial-mismatch", "mask-kernel-rank", "onehot-size-overflow"])
def test_a_script_shows_the_defect_until_it_is_fixed(cli, corpus, tmp_path, name):
    (result,) = cli("export", corpus / "founding" / f"{name}.json", json=True).json["exports"]
    folder = tmp_path / result["folder"]
    assert (result["runtime"], result["script"]["shows"]) == ("1.24.4", True)
    fixed = run_script(folder / "repro.py")
    assert (fixed.returncode, fixed.stdout[:3]) == (0, "OK:")
    text = (folder / "repro.py").read_text()
    assert text.index("ORT_DISABLE_TELEMETRY") < text.index("import onnxruntime")
    assert "onnxfuzz" not in text
    private = name.startswith("mask")
    assert result["private"] == (folder / ".gitignore").exists() == private
    report = (folder / "report.md").read_text()
    assert ("onnxruntime/security" in report, "onnxruntime/issues" in report) == (private, not private)


@needs_linux
def test_a_fault_in_the_runtimes_own_buffer(old_harness, corpus, tmp_path):
    case = read_case(corpus / "founding" / "mask-spatial-mismatch.json").case
    nodes = (Node("Neg", ("M",), ("negated",)), replace(case.nodes[0], inputs=("X", "negated")))
    graph = replace(case, nodes=nodes, earlier=(one_node("Relu", {"x": np.ones(2, FLOAT)}),))
    trial = old_harness.examine(graph)
    assert trial.verdict == "out-of-bounds"
    # As a whole, so that the mask is a buffer that the runtime allocates.
    made = script.standalone_script(Subject("graph", replace(trial, culprit=None), old_harness))
    assert (made.shows, made.aid) == (True, script.HEAP_GUARDS)
    (tmp_path / "repro.py").write_text(made.text)
    assert run_script(tmp_path / "repro.py").returncode == 0


BFLOAT16, INT4 = BY_NAME["bfloat16"], BY_NAME["int4"]
PAIR = np.array([1, 2], FLOAT)
BRANCH = Graph((Node("Constant", (), ("c",), {"value": PAIR}),), (), (Port("c", "tensor(float)"),))
BODY = Graph(
    (Node("Identity", ("go",), ("again",)), Node("Neg", ("v",), ("w",))),
    (Port("i", "tensor(int64)", ()), Port("go", "tensor(bool)", ()), Port("v", "tensor(float)")),
    (Port("again", "tensor(bool)", ()), Port("w", "tensor(float)")),
)
PLANTED = {
    "hostile": (
        one_node("Identity", {HOSTILE: np.array([HOSTILE], STRING)}, outputs=(HOSTILE + "y",)),
        np.array([HOSTILE + "z"], STRING),
    ),
    "types that NumPy lacks": (
        one_node("Cast", {"x": np.array([1, -2, 3], INT4)}, {"to": 16}),
        Close(np.array([1.0, -2.0, 4.0]), BFLOAT16),
    ),
    "sequence": (
        one_node("Identity", {"x": Sequence(FLOAT, [PAIR, PAIR])}),
        Sequence(FLOAT, [PAIR, PAIR + 1]),
    ),
    "maps": (
        one_node("ZipMap", {"x": PAIR[None]}, {"classlabels_strings": Strings("ba")}, domain="ai.onnx.ml", opset=1),
        [Map(np.array(["b", "a"], STRING), PAIR + 1)],
    ),
    "subgraph, several right answers": (
        one_node("If", {"x": np.array(True)}, {"then_branch": BRANCH, "else_branch": BRANCH}),
        Satisfying(FLOAT, (2,), lambda actual, _: actual > 5),
    ),
}


NOT_WRITTEN = {"types that NumPy lacks": {"onnx"}, "maps": {"onnx"}, "subgraph, several right answers": {"onnx", "cpp"}}


@pytest.mark.parametrize("name", PLANTED)
def test_a_wrong_result_of_any_kind(harness, tmp_path, name):
    case, wrong = PLANTED[name]
    bundle = export(with_expected(harness, case, [wrong]), FORMATS, tmp_path)
    assert bundle.skipped.keys() == NOT_WRITTEN.get(name, set())
    assert bundle.script.shows, bundle.script.said
    assert bundle.script.said.startswith("DEFECT: y" if name != "hostile" else "DEFECT: a")


def test_a_script_checks_values_within_the_tolerance(harness, tmp_path):
    case = one_node("Identity", {"x": np.array([1, 2, 3], FLOAT)})
    wrong = Close(np.array([1.0000001, 7.0, 4.0]), FLOAT, free=np.array([False, True, False]))
    text = script.standalone_script(with_expected(harness, case, [wrong])).text
    (tmp_path / "fixed.py").write_text(text.replace("[1.0, 2.0, 3.0]", "[1.0, 2.0, 4.0]"))
    assert run_script(tmp_path / "fixed.py").returncode == 0


@needs_linux
@pytest.mark.parametrize("verdict", ["memory", "unstable"])
def test_no_script_reports_a_defect_that_is_not_there(harness, verdict):
    trial = replace(harness.examine(one_node("Relu", {"x": PAIR})), judgement=Judgement(verdict))
    text = script._render(Subject("sound", trial, harness), trial.case, script.CHILD)
    assert script._run(text, harness.runtime)[1].startswith("OK: ")


@needs_linux
@pytest.mark.parametrize(
    ("verdict", "case"),
    [
        ("hang", one_node("Loop", {"n": np.array(1 << 60), "c": np.array(True), "x": PAIR}, {"body": BODY})),
        ("memory", one_node("ConstantOfShape", {"x": np.array([1 << 25])})),
        (
            "unstable",
            one_node("Dropout", {"x": np.ones(64, FLOAT), "ratio": np.array(0.5, FLOAT), "train": np.array(True)}),
        ),
    ],
)
def test_a_script_sees_time_memory_and_variation(harness, verdict, case):
    trial = replace(harness.examine(one_node("Relu", {"x": PAIR})), case=case, judgement=Judgement(verdict))
    shows, said = script._run(script._render(Subject("x", trial, harness), trial.case, script.CHILD), harness.runtime)
    assert shows, said


def test_a_runtime_without_the_operator_cannot_tell(harness, tmp_path):
    here = harness.examine(one_node("Absent", {"x": PAIR}))
    elsewhere = replace(here.outcome, refusal=here.outcome.refusal._replace(message="It has the operator, and fails."))
    trial = replace(here, outcome=elsewhere, judgement=Judgement("refused-valid"))
    (tmp_path / "repro.py").write_text(script._render(Subject("x", trial, harness), trial.case, script.PLAIN))
    assert run_script(tmp_path / "repro.py").returncode == 2


def evaluated(source):
    def unpacked(text, dtype):
        return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)

    names = {"np": np, "onnx": onnx, "helper": onnx.helper, "numpy_helper": onnx.numpy_helper, "unpacked": unpacked}
    return eval(source, {**names, "TensorProto": onnx.TensorProto})


@pytest.mark.parametrize("name", [name for name in BY_NAME if name != "string"])
def test_every_bit_of_a_tensor_survives(name):
    dtype = BY_NAME[name]
    for count in (0, 1, 7, 300):
        noise = np.random.default_rng(count).integers(0, 256, count * dtype.itemsize, np.uint8)
        noise &= 1 if name == "bool" else (1 << PACKED_BITS.get(dtype, 8)) - 1
        array = noise.view(dtype).reshape(1, count)
        with np.errstate(all="ignore"):
            back = evaluated(array_source(array))
        assert (back.dtype, back.shape, back.tobytes()) == (dtype, array.shape, array.tobytes())


def awkward_case():
    attrs = {HOSTILE: HOSTILE, "name": 1, "empty": Floats(), "floats": Floats([0.1, -np.inf]), "low": [-(2**63)]}
    values = {
        "sequence": Sequence(STRING, [np.array([HOSTILE], STRING)]),
        "absent": Optional("tensor(float)", None),
        "present": Optional("tensor(float)", PAIR),
        "optional sequence": Optional("seq(tensor(float))", Sequence(FLOAT, [PAIR])),
        "map": Map(np.array([3, 4]), PAIR),
        "sparse": Sparse((2, 2), PAIR, np.array([0, 3])),
    }
    typed = {name: np.ones(3, dtype) for name, dtype in BY_NAME.items() if "complex" not in name and "e8" not in name}
    typed |= {"string": np.array(["", "\0"], STRING), "uint64": np.array(2**64 - 1, np.uint64), "none": np.ones(0)}
    case = one_node(HOSTILE, values | typed, attrs | {"tensor": PAIR, "texts": Strings([HOSTILE, "b"])})
    return replace(case, outputs=(Port("y", "tensor(float)"),), settings=Settings("all", 2, prepack=False))


def test_the_script_builds_the_model_that_the_worker_ran():
    for case in (awkward_case(), *(case for case, _ in PLANTED.values())):
        built, ran = evaluated(model_source(case)), onnx.load_from_string(model_bytes(case))
        for model in (built, ran):
            for node in model.graph.node:
                node.attribute.sort(key=lambda attribute: attribute.name)
        assert onnx.printer.to_text(built) == onnx.printer.to_text(ran)


def cpp_text(subject):
    return cpp_test(subject, lambda: script.standalone_script(subject)).files["test.cc"].decode()


def test_a_cpp_test_runs_even_where_no_kernel_has_its_type(harness):
    case = one_node("Identity", {"x": PAIR.astype(np.float16)})
    text = cpp_text(with_expected(harness, case, [np.array([1, 2.002], np.float16)]))
    assert "providers.push_back(DefaultCpuExecutionProvider(" in text and "nullptr, &providers);" in text
    # OpTester's own tolerance would let this error pass.
    assert 'SetOutputAbsErr("y", 0.0f)' in text and 'SetOutputRelErr("y", 0.0f)' in text


def test_a_cpp_test_that_would_pass_with_no_fix_is_not_written(harness):
    case = one_node("Identity", {"x": PAIR})
    uneven = with_expected(harness, case, [Close(np.array([1.5, 2.0]), FLOAT, slack=np.array([0, 1.0]))])
    hungry = Subject("x", replace(harness.examine(case), judgement=Judgement("memory")), harness)
    for subject in (uneven, hungry):
        with pytest.raises(NotExportableError, match="would pass with no fix"):
            cpp_text(subject)
    overrun = Subject("x", replace(hungry.trial, judgement=Judgement("out-of-bounds")), harness)
    assert "#ifndef __SANITIZE_ADDRESS__\n  GTEST_SKIP()" in cpp_text(overrun)


def test_an_expected_failure_names_its_message(harness):
    refused = harness.examine(one_node("Add", {"a": PAIR, "b": np.ones(3, FLOAT)}, delivery="undeclared"))
    outcome = harness.examine(one_node("Relu", {"x": PAIR})).outcome
    accepted = replace(refused, outcome=outcome, judgement=Judgement("accepted-invalid"))
    message = re.compile('kExpectFailure, "(.+?)"')
    assert "is a proposal" in (text := cpp_text(Subject("x", accepted, harness))) and message.search(text)
    assert (
        message.search(cpp_text(Subject("x", accepted, harness, fixed=refused)))[1] in refused.outcome.refusal.message
    )


@needs_compiler
def test_cpp_compiles_against_op_testers_signatures(harness, corpus, tmp_path):
    cases = [read_case(path).case for path in sorted((corpus / "founding").glob("*.json"))]
    cases += [awkward_case(), *(case for case, _ in PLANTED.values())]
    tests = [cpp_text(Subject(f"case{at}", harness.examine(case), harness)) for at, case in enumerate(cases)]
    (tmp_path / "all.cc").write_text("".join(tests))
    assert compiler_errors(tmp_path / "all.cc") == ""
    assert sum("kExpectFailure" in test for test in tests) > 10
    assert any('kExpectFailure, "Mask and input spatial dimensions mismatch"' in test for test in tests)
    assert any("AddSparseCooInput" in test and "OpTester test" in test for test in tests)
    assert not any('kExpectFailure, ""' in test for test in tests)
    assert any("ModelTester" in test for test in tests)


@needs_compiler
def test_text_stays_text_in_cpp(tmp_path):
    comments = "\n".join(comment(each) for each in (HOSTILE, "??/", "\\ "))
    body = f"std::string s = {string_source(HOSTILE)}; fwrite(s.data(), 1, s.size(), stdout);"
    (tmp_path / "a.cc").write_text(f"#include <cstdio>\n#include <string>\n{comments}\nint main() {{ {body} }}\n")
    subprocess.run(["c++", "-trigraphs", "-o", tmp_path / "a", tmp_path / "a.cc"], check=True, timeout=200)
    assert subprocess.check_output([tmp_path / "a"]) == HOSTILE.encode()


def test_text_stays_text_in_the_script_and_the_report(harness):
    def exported(text):
        trial = harness.examine(one_node(text, {text: np.array([text], STRING)}, {text: text}))
        trial = replace(trial, judgement=Judgement("refused-valid", None, text, None, text))
        subject = Subject("x", trial, harness)
        source = script._render(subject, trial.case, script.PLAIN)
        tokens = MarkdownIt().parse(bug_report(subject, script.Script(source, script.PLAIN, True, text)))
        assert source in [token.content for token in tokens]
        markup = [(token.type, [child.type for child in token.children or ()]) for token in tokens]
        return markup, [type(node) for node in ast.walk(ast.parse(source.encode()))]

    assert exported(HOSTILE) == exported("harmless *text*")


def test_the_onnx_folder_replays_and_holds_the_right_outputs(cli, corpus, tmp_path):
    source = tmp_path / "é dir" / "my case.json"
    source.parent.mkdir()
    source.write_bytes(b"\xef\xbb\xbf" + (corpus / "founding" / "mask-second-channel.json").read_bytes())
    assert cli("export", source, "--format", "onnx", "--out", "out").returncode == 0
    output = onnx.load_tensor(tmp_path / "out/my_case/test_data_set_0/output_0.pb")
    assert onnx.numpy_helper.to_array(output).ravel().tolist() == [3, 5]
    assert cli("replay", "out", json=True).json["results"][0]["verdict"] == "wrong-result"


@needs_linux
def test_onnx_folders_pass_the_checker_and_run_under_onnxs_runner(harness, tmp_path):
    ramp = np.linspace(-3, 3, 12, dtype=FLOAT).reshape(3, 4)
    sound = {
        "undeclared": one_node("Softmax", {"x": ramp}, delivery="undeclared"),
        "new opset": one_node("Relu", {"x": ramp}, opset=23, delivery="symbolic"),
        "half": one_node("Exp", {"x": ramp.astype(np.float16)}),
        "constant": one_node("Neg", {"x": np.array(2)}, delivery="constant"),
        "other domain": one_node("Gelu", {"x": ramp}, domain="com.microsoft", opset=1),
        **{name: PLANTED[name][0] for name in ("sequence", "subgraph, several right answers")},
    }
    subjects = {name: Subject(name, harness.examine(case), harness) for name, case in sound.items()}
    # The runner's own tolerance would let this error pass.
    subjects["wrong"] = with_expected(harness, one_node("Identity", {"x": PAIR}), [Close(PAIR * 1.0001, FLOAT)])
    for name, subject in subjects.items():
        assert not export(subject, ["onnx"], tmp_path / name).skipped
    command = [sys.executable, Path(__file__).with_name("onnx_runner.py"), *subjects]
    ends = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=200))
    assert ends.pop("wrong").startswith("differs")
    assert ends == dict.fromkeys(sound, "passes")
    assert onnx.load(tmp_path / "new opset/model.onnx").ir_version == 11


def test_a_case_file_cannot_name_a_program_to_run(cli, corpus, tmp_path):
    program = tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    os.chmod(program, 0o755)
    document = json.loads((corpus / "founding" / "mask-broadcast.json").read_text())
    (tmp_path / "case.json").write_text(json.dumps({**document, "finding": {"runtime": str(program)}}))
    (tmp_path / "broken.json").write_text("{")
    result = cli("export", "broken.json", "case.json", json=True)
    assert not (tmp_path / "ran").exists()
    assert (result.returncode, len(result.json["errors"])) == (2, 1)
    assert set(result.json["exports"][0]["skipped"]) == {"script", "report"}
    assert "no format 'pdf'" in cli("export", "case.json", "--format", "pdf").stderr


def test_a_users_own_file_is_exported_with_its_data_and_stored_outputs(cli, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 14]> g (float[2] x) => (float[2] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(PAIR, "w"))
    (data := tmp_path / "mine/test_data_set_0").mkdir(parents=True)
    onnx.save(model, tmp_path / "mine/model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for name, array in {"input_0": PAIR, "output_0": np.array([2, 5], FLOAT)}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{name}.pb")
    (result,) = cli("export", "mine", "--out", "out", json=True).json["exports"]
    assert result["script"]["said"] == "DEFECT: y[1] is 4.0, and should be 5.0"
    assert list(result["skipped"]) == ["cpp"]
    for name in ("model.onnx", "weights"):
        assert (tmp_path / "out/mine" / name).read_bytes() == (tmp_path / "mine" / name).read_bytes()
    assert cli("replay", "out", json=True).json["results"][0]["verdict"] == "wrong-result"


@needs_linux
def test_a_bug_report_has_the_title_the_stack_and_the_releases(cli, corpus, tmp_path):
    case = json.loads((corpus / "founding" / "mask-spatial-mismatch.json").read_text())
    history = {"introduced_in": "1.20.0", "fixed_in": "1.25.0"}
    finding = {"verdict": "out-of-bounds", "signature": "", "runtime": OLD_RELEASE, "history": history}
    (tmp_path / "case.json").write_text(json.dumps(case | {"finding": finding}))
    assert cli("export", "case.json", "--format", "report", "--out", "out").returncode == 0
    report = (tmp_path / "out/case/report.md").read_text()
    assert "MaxpoolWithMask reads out of bounds" in report.partition("\n")[0]
    assert "- Releases: began in 1.20.0, fixed in 1.25.0" in report
    assert re.search(r"^#\d+ .*MaxpoolWithMask", report, re.MULTILINE)
