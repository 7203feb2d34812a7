"""What the specs of the attention and quantised operators decide, whatever ONNX Runtime makes of it."""

import numpy as np
import pytest
from building import one_node

from hypothesis_onnx.dtypes import BY_NAME
from hypothesis_onnx.expectation import concrete, expect
from hypothesis_onnx.schemas.catalogue import installed_catalogue


def expected(case):
    return expect(case, installed_catalogue())


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("opset", [23, 24, 25])
def test_attention_refuses_mismatched_batches_in_every_version(opset):
    case = one_node("Attention", ones(2, 1, 1, 2), ones(1, 1, 1, 2), ones(1, 1, 1, 2), opset=opset)
    assert [rule.name for rule in expected(case).rules] == ["key-shape"]


def test_products_of_bytes_do_not_saturate_on_any_cpu():
    case = one_node("MatMulInteger", np.array([[255, 255]], np.uint8), np.array([[-128], [-127]], np.int8))
    assert concrete(expected(case).outputs[0]).tolist() == [[-65025]]


def test_zero_points_per_row_are_valid_and_a_gap(harness):
    left, right = np.array([[3, 4], [5, 6]], np.uint8), np.array([[1], [2]], np.uint8)
    case = one_node("MatMulInteger", left, right, np.array([1, 5], np.uint8))
    assert concrete(expected(case).outputs[0]).tolist() == [[8], [2]]
    assert harness.examine(case).judgement.gap == "MatMulInteger: per-row-quantization"


@pytest.mark.parametrize(("delivery", "verdict"), [("constant", "match"), ("symbolic", "rejected")])
def test_a_table_that_the_schema_calls_constant_may_be_refused_when_fed(harness, delivery, verdict):
    table, zero_points = (np.ones(shape, BY_NAME["uint4"]) for shape in ((17, 1), (2, 1)))
    inputs = table, np.array([[1]]), ones(2, 1), zero_points
    attrs = {"block_size": 16, "quantize_axis": 0}
    case = one_node("GatherBlockQuantized", *inputs, delivery=delivery, domain="com.microsoft", opset=1, **attrs)
    case.delivery["x2"] = "constant"
    assert harness.examine(case).judgement.verdict == verdict


def test_a_window_of_states_is_right_aligned():
    x, weight = np.array([[[1, 2]]], np.float32), ones(1, 1, 2)
    case = one_node(
        "CausalConvWithState", x, weight, domain="com.microsoft", opset=1, outputs=("y", "z"), state_window=3
    )
    y, states = map(concrete, expected(case).outputs)
    assert (y.ravel().tolist(), states.ravel().tolist()) == ([1, 3], [0, 1, 2])
