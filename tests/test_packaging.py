"""Models as exporters write them: the same computation in other bytes."""

import json
import pickle
import re
from dataclasses import replace
from random import Random

import numpy as np
import onnx
import pytest
from building import graph_case, one_node

from hypothesis_onnx import expect, model_bytes
from hypothesis_onnx.case import Packaging, Port
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import BY_NAME, STRING
from hypothesis_onnx.generation.graphs.composing import draw_graph
from hypothesis_onnx.written import written_file
from onnxfuzz.export.python_source import model_source
from onnxfuzz.export.script import standalone_script
from onnxfuzz.export.subject import Subject
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.store.casefile import CaseFileError, case_text, parse_case
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT

LAYER = """g (float[2,3] x) => (float[2,3] y) <float[3] w = {1, 2, 3}, int64[2] shape = {2, 3}> {
    a = Mul(x, w)  b = Elu<alpha = 0.5>(a)  y = Reshape(b, shape)
}"""
EVERYTHING = Packaging(
    **{name: True for name, default in Packaging()._asdict().items() if default is False and name != "constant_nodes"},
    declared=(Port("a", "tensor(float)", (2, "n3")),),
    external_from=1,
    function=("b", "y"),
    function_attributes="passed",
)


@pytest.fixture(scope="module")
def packaged(harness):
    choices = Choices(Random(5).random)
    with np.errstate(all="ignore"):
        return [case for _ in range(600) if (case := draw_graph(choices, harness.catalogue)).packaging.features()]


def test_every_feature_is_drawn_and_the_runtime_agrees(harness, packaged):
    assert len({feature for case in packaged for feature in case.packaging.features()}) == 13
    trials = harness.trials([Encoded.of(case) for case in packaged])
    assert sum(trial.verdict == "match" for trial in trials) >= 0.9 * len(trials)


def test_a_case_keeps_its_bytes_on_its_way_to_another_process(packaged):
    for case in packaged:
        assert written_file(pickle.loads(pickle.dumps(case))) == written_file(case)


def test_a_packaging_is_stored_and_only_then_needs_format_2(packaged):
    for case in packaged:
        assert written_file(parse_case(case_text(case)).case) == written_file(case)
    versions = [
        json.loads(case_text(replace(case, packaging=each)))["onnxfuzz_case"] for each in (Packaging(), EVERYTHING)
    ]
    assert versions == [1, 2]


@pytest.mark.parametrize(
    "packaging", [{"typed_field": True}, {"function_attributes": "mine"}, {"external_from": "../x"}]
)
def test_a_slip_in_a_packaging_is_an_error(packaging):
    with pytest.raises(CaseFileError, match=next(iter(packaging))):
        parse_case(json.dumps(json.loads(case_text(graph_case(LAYER))) | {"packaging": packaging}))


@pytest.mark.parametrize("name", [name for name, dtype in BY_NAME.items() if dtype != STRING])
def test_onnx_reads_typed_fields_as_it_reads_raw_bytes(name):
    case = one_node("Identity", np.array([1, -2, 0.5, 3, 1]).astype(np.int8).astype(BY_NAME[name]), delivery="constant")
    raw, typed = (
        onnx.load_from_string(model_bytes(replace(case, packaging=Packaging(typed_fields=each)))).graph.initializer[0]
        for each in (False, True)
    )
    assert raw.raw_data and not typed.raw_data
    assert onnx.numpy_helper.to_array(typed).tobytes() == onnx.numpy_helper.to_array(raw).tobytes()


def test_onnx_accepts_a_file_with_every_feature(harness, tmp_path):
    declared = (*EVERYTHING.declared, Port("y", "tensor(float)", (2, 3)))
    case = replace(graph_case(LAYER), packaging=EVERYTHING._replace(declared=declared))
    file = written_file(case)
    for name, content in {**file.beside, file.name: file.content}.items():
        (tmp_path / name).write_bytes(content)
    onnx.checker.check_model(tmp_path / file.name, full_check=True)
    model = onnx.load_from_string(file.content)
    assert [node.op_type for node in model.graph.node] == ["Mul", "Function1", "Function1"]
    assert [node.op_type for node in model.functions[0].node] == ["Constant", "Elu", "Reshape"]
    assert file.beside == {"model.data": case.values["w"].tobytes()}
    assert harness.examine(case).verdict == "match"


def words_of(model):
    return sorted(re.findall(r"[\w.@]+", onnx.printer.to_text(model)))


def test_a_script_builds_the_same_model(packaged):
    for case in [each for each in packaged if not each.packaging.needs_its_bytes][:40]:
        if "unpacked(" in model_source(case):
            continue
        names = {"np": np, "onnx": onnx, **vars(onnx)}
        built, due = eval(model_source(case), names), onnx.load_from_string(model_bytes(case))
        # The order of attributes differs.
        assert words_of(built) == words_of(due)


@pytest.mark.parametrize("port", [Port("a", "tensor(float)", (2, "n4")), Port("a", "tensor(double)")])
def test_a_false_declaration_is_never_held_against_a_runtime(harness, port):
    assert expect(replace(graph_case(LAYER), packaging=Packaging((port,))), harness.catalogue).kind == "unspecified"


def test_a_shape_in_external_data_is_a_gap(harness):
    trial = harness.examine(replace(graph_case(LAYER), packaging=Packaging(external_from=1)))
    assert (trial.verdict, trial.judgement.gap) == ("unsupported", "model: shapes and axes in external data")


def test_a_packaging_that_a_defect_does_not_need_is_shrunk_away(old_harness):
    # Fixed and public: a zero Pad was folded into MaxPool's pads, which never win.
    text = """g (float[1,1,4] x) => (float[1,1,5] y) <int64[6] pads = {0,0,1,0,0,1}> {
        a = Abs(x)  n = Neg(a)  b = Pad(n, pads)  y = MaxPool<kernel_shape=[2]>(b)
    }"""
    case = replace(graph_case(text, 11), packaging=EVERYTHING._replace(declared=(), external_from=1024))
    assert triage(old_harness, case, (), CAMPAIGN_EFFORT).case.packaging == Packaging()


def test_what_a_defect_needs_stays_and_is_exported(harness):
    # The runtime folds this If, and looks for its condition in the working directory.
    text = """g (float[2] x) => (float[2] y) <bool c = {1}> {
        y = If<then_branch = t () => (float[2] a) { a = Neg(x) }, else_branch = e () => (float[2] b) { b = Abs(x) }>(c)
    }"""
    case = replace(graph_case(text), packaging=Packaging(typed_fields=True, external_from=1))
    finding = triage(harness, case, (), CAMPAIGN_EFFORT)
    assert finding.case.packaging == Packaging(external_from=1)
    assert standalone_script(Subject("external", harness.examine(finding.case), harness)).shows


@pytest.mark.parametrize("shadows", [False, True])
def test_a_function_takes_an_input_whose_name_a_body_uses_again(harness, shadows):
    text = """g (float[3,2] x) => (float[3,2] y) {
        y = Scan<num_scan_inputs = 1, body = each (float[2] x) => (float[2] row) { row = Neg(x) }>(x)
    }"""
    case = replace(graph_case(text), packaging=Packaging(function=("y",), function_shadows=shadows))
    model = onnx.load_from_string(model_bytes(case))
    assert len(model.functions[0].input) == 1
    onnx.checker.check_function(model.functions[0])
    assert harness.examine(case).verdict == "match"


def test_a_decoder_in_a_function_keeps_the_names_that_its_operator_asks_for():
    text = """g (int32[1,1] input_ids) => (int32[1,1] y) {
        y = com.microsoft.GreedySearch<decoder = d (int32[1,1] input_ids) => (float[1,1] logits) {
            logits = Cast<to = 1>(input_ids)
        }>(input_ids)
    }"""
    case = replace(graph_case(text), packaging=Packaging(function=("y",), function_shadows=True))
    decoder = onnx.load_from_string(model_bytes(case)).functions[0].node[0].attribute[0].g
    assert [each.name for each in (*decoder.input, *decoder.output)] == ["input_ids", "logits"]
