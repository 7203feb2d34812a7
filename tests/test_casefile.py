"""Case files are lossless, and no file, however damaged, gets past the reader as anything but a clear error."""

import json
from random import Random

import numpy as np
import pytest
from building import floats, one_node
from hypothesis import given, settings
from hypothesis import strategies as st

from hypothesis_onnx import model_bytes
from hypothesis_onnx.case import Case, Graph, Node, Port
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import BY_NAME, STRING, from_bytes, to_bytes
from hypothesis_onnx.generation.calls import deliver, draw_call
from hypothesis_onnx.generation.mutations import mutate
from onnxfuzz.runtime.wire import encode_feeds
from onnxfuzz.store.casefile import CaseFileError, case_text, parse_case, read_case, reading

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=6), inner, max_size=3),
    max_leaves=5,
)


def drawn(catalogue, operator, seed):
    choices = Choices(Random(seed).random)
    with np.errstate(all="ignore"):
        call = draw_call(choices, operator, catalogue)
        return deliver(choices, mutate(choices, call) if seed % 2 else call)


def as_run(case):
    return model_bytes(case), encode_feeds(case), case.settings


def test_cases_of_every_operator_come_back_bit_for_bit(harness):
    for operator in harness.catalogue.operators:
        for seed in range(4):
            case = drawn(harness.catalogue, operator, seed)
            assert as_run(parse_case(case_text(case)).case) == as_run(case), operator


@pytest.mark.parametrize("name", [name for name, dtype in BY_NAME.items() if dtype != STRING and name != "bool"])
def test_every_bit_pattern_survives(name):
    for seed in range(20):
        tensor = from_bytes(Random(seed).randbytes(8 * BY_NAME[name].itemsize), BY_NAME[name], (8,))
        back = parse_case(case_text(one_node("Identity", tensor))).case.values["x0"]
        assert (back.dtype, to_bytes(back)) == (tensor.dtype, to_bytes(tensor))


def test_numbers_are_written_as_people_read_them():
    assert '"data": [0.1, "nan", "-inf", -0.0]' in case_text(one_node("Abs", floats(0.1, np.nan, -np.inf, -0.0)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    case = one_node("Identity", np.array(["é\r\n"], object))
    path = tmp_path / "mon cas é.json"
    path.write_text(case_text(case), encoding, newline="\r\n")
    assert as_run(read_case(path).case) == as_run(case)


def test_a_later_format_is_named_as_such():
    with pytest.raises(CaseFileError, match="format 99"):
        parse_case(case_text(one_node("Abs", floats(1))).replace('"onnxfuzz_case": 1', '"onnxfuzz_case": 99'))


def test_limits_are_refused(tmp_path):
    huge = tmp_path / "huge.json"
    with huge.open("wb") as file:
        file.truncate(reading.LARGEST_CASE + 1)
    with pytest.raises(CaseFileError, match="over the limit"):
        read_case(huge)
    with pytest.raises(CaseFileError, match="nested"):
        parse_case("[" * 100_000)
    graph = Graph((), (), (Port("y"),))
    for _ in range(reading.DEEPEST_SUBGRAPH):
        graph = Graph((Node("If", ("x0",), ("y",), {"then_branch": graph}),), (), (Port("y"),))
    with pytest.raises(CaseFileError, match="nested over"):
        parse_case(case_text(one_node("If", np.array(True), then_branch=graph)))
    with pytest.raises(CaseFileError, match="has 1 elements"):
        parse_case(case_text(one_node("Abs", floats(1))).replace('"shape": [1]', '"shape": [1000000, 1000000]'))


def places(node):
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@settings(max_examples=600)
@given(st.sampled_from(["Loop", "Resize", "SequenceAt", "OptionalGetElement", "ai.onnx.ml::CastMap"]), st.data())
def test_any_damage_gives_a_clear_error_or_a_case_that_can_be_sent(harness, operator, data):
    document = json.loads(case_text(drawn(harness.catalogue, operator, data.draw(st.integers(0, 5)))))
    every = list(places(document))
    holder, key = every[data.draw(st.integers(0, len(every) - 1))]
    if data.draw(st.booleans()):
        holder[key] = data.draw(JSON)
    else:
        del holder[key]
    try:
        case = parse_case(json.dumps(document), "it").case
    except CaseFileError as error:
        assert str(error).startswith("it ")
    else:
        assert as_run(parse_case(case_text(case)).case) == as_run(case)


def test_a_large_tensor_is_stored_compressed_and_read_back():
    data = np.resize(np.arange(7, dtype=np.float32), (500, 500))
    case = Case((Node("Relu", ("x",), ("y",)),), {"": 14}, {"x": data}, {"x": "declared"}, (Port("y"),))
    text = case_text(case)
    assert len(text) < 5000 and '"onnxfuzz_case": 2' in text
    assert parse_case(text.encode()).case == case
    with pytest.raises(CaseFileError, match="has 21 bytes"):
        parse_case(text.replace("[500, 500]", "[5]").encode())
