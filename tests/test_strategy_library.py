"""`hypothesis_onnx` as its users meet it: requests that hold, early errors, shrinking, and cases as values."""

import copy
import subprocess
import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis.errors import InvalidArgument
from hypothesis.vendor.pretty import pretty

import hypothesis_onnx
from hypothesis_onnx import Case, Node, Port, cases, expect, graphs, installed_catalogue, to_onnx
from hypothesis_onnx.case import Graph
from hypothesis_onnx.schemas.catalogue import UnknownOperatorError
from hypothesis_onnx.subgraphs import all_nodes

SHRINKING = settings(max_examples=2000, phases=[Phase.generate, Phase.shrink])


def examples(strategy, count=25):
    drawn = []

    @settings(max_examples=count, phases=[Phase.generate])
    @given(strategy)
    def collect(case):
        drawn.append(case)

    collect()
    assert len(drawn) == count
    return drawn


def first_input(case):
    return case.values[case.nodes[0].inputs[0]]


def kind_of(case):
    with np.errstate(all="ignore"):
        return expect(case, installed_catalogue()).kind


@pytest.mark.parametrize("mutated", [False, True])
@pytest.mark.parametrize(
    ("operator", "dtypes", "opsets", "ranks"),
    [
        ("Add", [np.int32, np.float64], [13, 17], [0, 5]),
        ("MaxPool", [np.uint8], [12], [5]),
        ("Conv", [np.float32], range(11, 14), [3]),
        ("MatMul", [np.int64], [9], [3]),
        ("Gather", [np.bool_], [20], [2]),
    ],
)
def test_every_example_has_the_type_opset_and_rank_asked_for(operator, dtypes, opsets, ranks, mutated):
    drawn = examples(cases(operator, dtypes=dtypes, opsets=opsets, ranks=ranks, mutated=mutated))
    assert {first_input(case).dtype.type for case in drawn} == set(dtypes)
    assert {first_input(case).ndim for case in drawn} == set(ranks)
    assert {case.opsets[""] for case in drawn} <= set(opsets)
    assert mutated or {kind_of(case) for case in drawn} == {"valid"}


@pytest.mark.parametrize("spelling", ["float", "float32", "tensor(float)", np.float32, onnx.TensorProto.FLOAT])
def test_a_type_can_be_spelled_as_onnx_or_numpy_does(spelling):
    assert {case.values["X"].dtype for case in examples(cases("Where", dtypes=spelling, mutated=False), 3)} == {
        np.dtype(np.float32)
    }


def test_a_pattern_keeps_the_operators_that_can_meet_the_request():
    drawn = examples(cases("*Pool", dtypes="uint8", opsets=12))
    assert {case.operators[0] for case in drawn} == {"MaxPool"}


def test_patterns_select_operators():
    select = installed_catalogue().select
    assert {"MaxPool", "GlobalLpPool", "com.microsoft::QLinearAveragePool"} < set(select(["*Pool*"]))
    assert select(["ai.onnx::Arg???"]) == ["ArgMax", "ArgMin"]
    with pytest.raises(UnknownOperatorError, match="Did you mean ArgMax or ArgMin"):
        select(["argm*"])


@pytest.mark.parametrize("operator", ["Relu", "MatMul", "Conv", "Softmax", "LayerNormalization"])
def test_large_cases_are_large_and_have_a_reference(operator):
    drawn = examples(cases(operator, size="large", mutated=False), 12)
    largest = [max(value.size for value in case.values.values()) for case in drawn]
    assert min(largest) >= 2000 and 10_000 < max(largest) < 4_000_000
    assert {kind_of(case) for case in drawn} == {"valid"}


def test_graphs_hold_their_operator_and_start_as_asked():
    assert all("Softmax" in case.operators and len(case.nodes) > 1 for case in examples(graphs("Softmax")))
    for case in examples(graphs(dtypes="double", opsets=18, ranks=3)):
        assert (first_input(case).dtype, first_input(case).ndim, case.opsets[""]) == (np.float64, 3, 18)
        assert len(case.nodes) > 1 and kind_of(case) == "valid"
    assert all(first_input(case).size >= 2000 for case in examples(graphs("Relu", size="large"), 5))


@pytest.mark.parametrize(
    ("strategy", "operators", "keywords", "message"),
    [
        (cases, ["Rleu"], {}, "Did you mean Relu"),
        (cases, [["Relu"]], {}, "no name of an operator"),
        (cases, ["Relu", "Conv"], {"dtypes": "int32"}, "Conv .* no main input of type int32. Its types are float"),
        (cases, ["Relu"], {"dtypes": "int8", "opsets": 13}, "type int8 in opset 13"),
        (cases, ["Relu"], {"dtypes": "flaot"}, "no element type"),
        (cases, ["Gelu"], {"opsets": 9}, "Its opsets are 20 to"),
        (cases, [], {"opsets": 99}, "no kernel in opset 99"),
        (cases, ["Gemm"], {"ranks": 3}, "Its ranks are 2"),
        (cases, ["Relu"], {"ranks": []}, "is empty"),
        (cases, ["Relu"], {"ranks": -1}, "whole number"),
        (cases, ["Relu"], {"size": "huge"}, '"small" or "large"'),
        (cases, ["Relu"], {"size": "large", "ranks": 0}, "at least 2000 elements"),
        (cases, ["Relu"], {"mutated": "yes"}, "True, False or None"),
        (graphs, ["RandomNormal"], {}, "No such graph can hold RandomNormal"),
        (graphs, [], {"opsets": 99}, "no kernel in opset 99"),
    ],
)
def test_an_impossible_request_is_refused_before_any_example(strategy, operators, keywords, message):
    with pytest.raises(InvalidArgument, match=message):
        strategy(*operators, **keywords)


def highest(case):
    return first_input(case).astype(float).max(initial=-np.inf)


@pytest.mark.parametrize(
    ("operator", "measure", "bound"),
    [
        ("Relu", highest, 500),
        ("Softmax", highest, 500),
        ("Abs", lambda case: -first_input(case).astype(float).min(initial=0), 0),
        ("Relu", lambda case: max(first_input(case).shape, default=0), 10),
        ("MatMul", lambda case: max(first_input(case).shape), 20),
        ("ai.onnx::MaxPool", lambda case: max(case.nodes[0].attrs["kernel_shape"]), 2),
        ("LeakyRelu", lambda case: case.nodes[0].attrs.get("alpha", 0), 1),
    ],
)
def test_cases_shrink_to_the_boundary(operator, measure, bound):
    smallest = find(cases(operator, mutated=False), lambda case: measure(case) > bound, settings=SHRINKING)
    assert measure(smallest) <= bound + 1


def test_a_graph_with_softmax_shrinks_to_two_nodes():
    smallest = find(graphs(), lambda case: "Softmax" in case.operators, settings=SHRINKING)
    assert len(smallest.nodes) == 2 and kind_of(smallest) == "valid"


def test_a_seed_repeats_its_cases_whatever_is_imported(tmp_path):
    """Hypothesis likes to draw the literals that it finds in a project's modules."""
    (tmp_path / "literals.py").write_text(f"NUMBERS = {list(range(1000))}")
    script = """
from hypothesis import given, seed, settings
from hypothesis_onnx import cases

def drawn():
    found = []
    seed(1)(settings(database=None, deadline=None)(given(cases("*"))(lambda case: found.append(case))))()
    return found

before = drawn()
import literals
assert drawn() == before
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def one_node(value, **attrs):
    return Case((Node("Elu", ("x",), ("y",), attrs),), {"": 17}, {"x": value}, {"x": "declared"}, (Port("y"),))


def test_cases_compare_by_their_contents():
    for case in examples(cases("Loop", "SequenceInsert", "ConstantOfShape", "StringConcat", "Cast", "DictVectorizer")):
        assert case == copy.deepcopy(case) != replace(case, opsets={"": 1})
    nan = np.array([np.nan, 0.0], np.float32)
    assert one_node(nan, alpha=float("nan")) == one_node(nan.copy(), alpha=float("nan"))
    for other in (nan[::-1], nan.astype(np.float64), nan[None], nan * -1):
        assert one_node(nan) != one_node(other)
    assert one_node(nan, alpha=1.0) != one_node(nan, alpha=1)


def test_a_case_prints_in_a_few_lines():
    case = one_node(np.ones((100, 100), np.float32), alpha=0.5)
    elements = "1.0, " * 16
    text = f"Case(\n    y = Elu<alpha=0.5>(x), opset 17\n    x = float[100, 100] {{{elements}...}}, declared\n)"
    assert repr(case) == pretty(case) == text


def is_standard(case):
    """ONNX Runtime has operators of its own in ONNX's domain, which the checker does not know."""
    return all(node.domain or onnx.defs.has(node.op_type, 18) for node in all_nodes(case.nodes))


def test_a_case_becomes_a_checked_model_with_feeds_and_expected_outputs():
    import onnxruntime

    operators = ("Transpose", "Softmax", "ai.onnx::MaxPool", "SequenceAt", "SplitToSequence", "ZipMap", "Optional")
    for case in examples(cases(*operators, mutated=False), 60) + examples(graphs(opsets=18).filter(is_standard), 10):
        onnx.checker.check_model(to_onnx(case).model)
    for case in examples(cases("Add", "Sigmoid", "SequenceAt", "Split", dtypes="float", mutated=False)):
        model, feeds, expected = to_onnx(case)
        outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
        for actual, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def test_an_empty_list_of_maps_gets_its_type():
    node = Node("ZipMap", ("x",), ("y",), {"classlabels_int64s": [7]}, "ai.onnx.ml")
    case = Case((node,), {"": 17, "ai.onnx.ml": 1}, {"x": np.ones((0, 1), np.float32)}, {"x": "declared"}, (Port("y"),))
    onnx.checker.check_model(to_onnx(case).model)


def test_every_exported_name_exists_and_importing_is_cheap():
    assert all(getattr(hypothesis_onnx, name) for name in hypothesis_onnx.__all__)
    code = "import sys, hypothesis_onnx; print({'hypothesis', 'onnx', 'onnxruntime'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_type_that_only_a_subgraph_holds_sets_the_ir_version():
    weights = {"w": np.ones(2, ml_dtypes.int4), "s": np.ones((), np.float32)}
    body = Graph((Node("DequantizeLinear", ("w", "s"), ("z",), {}),), (), (Port("z", "tensor(float)", (2,)),), weights)
    node = Node("If", ("c",), ("y",), {"then_branch": body, "else_branch": body})
    case = Case((node,), {"": 21}, {"c": np.array(True)}, {"c": "declared"}, (Port("y"),))
    assert to_onnx(case).model.ir_version >= 10
