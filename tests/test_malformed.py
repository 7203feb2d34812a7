"""Malformed files. Every crash here is fixed and public, and is shown on an old release."""

import importlib
import json
import re
import subprocess
import sys
from inspect import getsource
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from building import floats

from hypothesis_onnx.case import Settings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.generation.graphs.composing import draw_graph
from hypothesis_onnx.generation.malformed import external, protobuf, rules
from hypothesis_onnx.generation.malformed.blind import change_bytes
from hypothesis_onnx.generation.malformed.draft import Draft, NoPlaceError, Tensor
from hypothesis_onnx.generation.malformed.message import UndecodableError
from hypothesis_onnx.generation.malformed.tensor_changes import external_way_out, other_dims
from onnxfuzz.engines.families import Families
from onnxfuzz.engines.family import Scope
from onnxfuzz.engines.malformed_family import ONNX_CHANGES, MalformedFamily
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.store.casefile import case_text, parse_case, read_case
from onnxfuzz.store.onnx_reading.parts import parts_of
from onnxfuzz.targets.formats import flatbuffer, layouts
from onnxfuzz.targets.formats.conversion import as_ort, computed_types
from onnxfuzz.targets.malformed_file import (
    ADAPTER_NAME,
    MALFORMED,
    ONNX_NAME,
    ORT_NAME,
    MalformedFile,
    malformed_case,
    malformed_file_of,
)

OLD = "1.22.1"
ADD = "g (float[4] x) => (float[4] y) <float[4] w = {1, 2, 3, 4}> { s = Add(x, w) t = Abs(s) y = Neg(t) }"
LOOP = """g (float[1] x) => (float[1] y) <int64 n = {2}, bool go = {1}> {
  y = Loop<body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
    d = Identity(c) t = Elu<alpha = 0.5>(s)
  }>(n, go, x)
}"""


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "own" : 1]>{text}')


def tree_of(model):
    for tensor in parts_of(model, onnx.TensorProto):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    return protobuf.decode(model.SerializeToString())


def with_location(location):
    model = parsed(ADD)
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value=str(location))
    return model


def ort_tree(catalogue):
    return as_ort(tree_of(parsed(ADD)), {}, catalogue)


def write_files(folder, catalogue):
    def save(name, content):
        folder.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if type(content) is bytes else content.SerializeToString())

    secret = folder.parent / "secret.bin"
    secret.write_bytes(floats(42, 42, 42, 42).tobytes())
    save("dots.onnx", with_location("../secret.bin"))
    calls = '<domain: "own", opset_import: ["own" : 1]> f (a) => (b) { b = own.f(a) }'
    save("recursive.onnx", parsed(f"g (float[2] x) => (float[2] y) {{ t = Abs(x) y = own.f(t) }} {calls}"))
    bools = parsed("g () => (int32[2] y) { y = Cast<to = 6>(w) }")
    bools.graph.initializer.add(name="w", dims=[2], data_type=onnx.TensorProto.BOOL, raw_data=b"\0\7")
    save("bools.onnx", bools)
    looping = parsed(LOOP)
    looping.graph.node[0].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(floats(5), "s"))
    save("looping.onnx", looping)
    save("cut.onnx", parsed(ADD).SerializeToString()[:-20])
    valid = ort_tree(catalogue)
    path, graph = valid.sites["Graph"][0]
    nameless = graph.plus(node_args=graph["node_args"][0].but(name=None))
    for name, each in {"valid": graph, "nameless": nameless, "slots": graph.but(max_node_index=2**31)}.items():
        save(f"{name}.ort", flatbuffer.encode(valid.with_at(path, each), layouts.ORT_IDENTIFIER))
    short = layouts.ADAPTER["Tensor"](name="w", dims=(1000,), data_type=1, raw_data=bytes(8))
    adapter = layouts.ADAPTER["Adapter"](format_version=1, parameters=(short,))
    save("short.onnx_adapter", flatbuffer.encode(adapter, layouts.ADAPTER_IDENTIFIER))


def results(run):
    assert not run.json["errors"] and not run.json["faults"]
    return {Path(each["path"]).stem: each for each in run.json["results"]}


def test_any_file_is_a_finding_where_it_does_harm_and_nowhere_else(cli, harness, tmp_path):
    write_files(tmp_path / "files", harness.catalogue)
    old = cli("replay", "files", "--runtime", OLD, json=True)
    assert {name: (each["verdict"], each["rule"]) for name, each in results(old).items()} == {
        "dots": ("out-of-bounds", "external-path"),
        "recursive": ("crash", "function-recursion"),
        "bools": ("wrong-result", "tensor-bool"),
        "looping": ("crash", "subgraph-input-initializer"),
        "cut": ("rejected", "file-encoding"),
        "valid": ("unchecked", None),
        "nameless": ("crash", "ort-ValueInfo-name"),
        "slots": ("memory", "ort-node-slots"),
        "short": ("out-of-bounds", "tensor-data-short"),
    }
    new = cli("replay", "files", json=True)
    assert new.returncode == 0
    assert "refusal" in results(new)["cut"] and "refusal" not in results(new)["valid"]
    assert "did not run" in new.stdout


def test_a_finding_is_shrunk_and_exported_as_text_and_as_a_script(cli, harness, tmp_path):
    write_files(tmp_path / "files", harness.catalogue)
    assert cli("shrink", "files/dots.onnx", "--runtime", OLD, "--out", "small.json").returncode == 1
    assert len(malformed_file_of(read_case(tmp_path / "small.json").case).tree.all("Node")) == 1
    text = "\n".join(json.loads((tmp_path / "small.json").read_text())["text"])
    assert "op_type: 'Add'" in text and external.DECOY in text and "secret" not in text
    (exported,) = cli("export", "small.json", "--runtime", OLD, json=True).json["exports"]
    assert exported["script"]["shows"] and exported["private"] and "onnx" in exported["skipped"]
    script = tmp_path / exported["folder"] / "repro.py"
    assert subprocess.run([sys.executable, script], capture_output=True, timeout=60).returncode == 0


def test_an_ort_file_gets_the_inputs_and_outputs_beside_it(cli, harness, tmp_path):
    content = flatbuffer.encode(ort_tree(harness.catalogue), layouts.ORT_IDENTIFIER)
    for name, first in (("right", -2), ("wrong", 9)):
        data = tmp_path / name / "test_data_set_0"
        data.mkdir(parents=True)
        (tmp_path / name / f"{name}.ort").write_bytes(content)
        for side, array in (("input", floats(1, 1, 1, 1)), ("output", floats(first, -3, -4, -5))):
            (data / f"{side}_0.pb").write_bytes(onnx.numpy_helper.from_array(array).SerializeToString())
    (tmp_path / "misspelt.ort").write_bytes(content)
    np.savez(tmp_path / "misspelt.inputs.npz", X=floats(1, 1, 1, 1))
    (tmp_path / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    run = cli("replay", "right", "wrong", "misspelt.ort", "pointer.onnx", json=True)
    assert [each["verdict"] for each in run.json["results"]] == ["match", "wrong-result"]
    assert ["Did you mean 'x'?" in run.json["errors"][0]["error"], "Git LFS" in run.json["errors"][1]["error"]] == [
        True
    ] * 2


def test_no_bytes_can_name_a_file_outside_the_scratch_folder():
    """By protobuf's own parser, which may read odd bytes otherwise than ours."""
    choices = Choices(Random(1).random)
    names = ("../../etc/x", "/etc/x", "a/../../x", "C:\\x", "..\\x", "\\x", external.PATHS_OUT[0], "./.a/x")
    seen = 0
    for round_ in range(3000):
        content = with_location(names[round_ % len(names)]).SerializeToString()
        file = MalformedFile.of_bytes(change_bytes(choices, content) if round_ > 8 else content, ONNX_NAME, {})
        try:
            model = onnx.ModelProto.FromString(file.content)
        except Exception:  # no runtime can read it either
            continue
        for entry in (
            each for part in parts_of(model, onnx.TensorProto) for each in part.external_data if each.key == "location"
        ):
            name = entry.value if type(entry.value) is str else entry.value.decode(errors="replace")
            assert file.needs_folder
            assert name in external.PATHS_OUT or not (name.startswith("/") or ".." in name.split("/"))
            seen += 1
    assert seen > 500


def test_every_way_out_leads_to_the_decoy():
    found = set()
    for seed in range(40):
        draft = Draft(Choices(Random(seed).random), tree_of(parsed(ADD)))
        external_way_out(draft)
        encoded = Encoded.of(malformed_case(MalformedFile.of_tree(draft.root, ONNX_NAME, {}), {}, Settings()))
        model = Path(encoded.loadable)
        location = onnx.ModelProto.FromString(model.read_bytes()).graph.initializer[0].external_data[0].value
        assert (model.parent / location).samefile(model.parents[1] / external.DECOY)
        found.update(external.locations(draft.root.all("Tensor")[0]))
    assert found == {*external.PATHS_OUT, *external.LINKS_OUT}


@np.errstate(all="ignore")  # references meet NaN and overflow
def test_valid_graphs_break_no_rule_and_run_alike_in_both_formats(harness):
    choices, ran = Choices(Random(2).random), 0
    for _ in range(40):
        case = draw_graph(choices, harness.catalogue)
        if case.packaging.features():
            continue
        tree = protobuf.decode(model_bytes(case))
        converted = as_ort(tree, computed_types(case, harness.catalogue), harness.catalogue)
        files = MalformedFile.of_tree(tree, ONNX_NAME, {}), MalformedFile.of_tree(converted, ORT_NAME, {})
        assert not any(MalformedFile.of_bytes(each.content, each.name, {}).flaws(harness.catalogue) for each in files)
        first, second = (harness.outcome(malformed_case(each, case.feeds, Settings())).outputs for each in files)
        ran += first is not None and repr(first) == repr(second)
    assert ran >= 20


def test_the_named_changes_break_every_rule(harness):
    choices, broken = Choices(Random(3).random), set()
    trees = [tree_of(parsed(text)) for text in (ADD, LOOP)]
    for change in dict.fromkeys(ONNX_CHANGES):
        for turn in range(120):
            draft = Draft(choices, trees[turn % 2])
            try:
                change(draft)
            except NoPlaceError:
                continue
            broken |= MalformedFile.of_tree(draft.root, ONNX_NAME, draft.beside).flaws(harness.catalogue).keys()
    only_blind = {"file-encoding", "node-operator", "model-graph"}
    assert broken >= {name for name in rules.RANKS if not name.startswith("ort-")} - only_blind


def test_whatever_is_drawn_can_be_judged_stored_and_changed_further(harness):
    family, choices = MalformedFamily(Scope(), harness.catalogue), Choices(Random(4).random)
    names = set()
    with np.errstate(all="ignore"):
        for _ in range(150):
            for drawn in family.draw(choices, choices)[-1:]:
                stored = parse_case(case_text(drawn.case)).case
                assert malformed_file_of(stored) == malformed_file_of(drawn.case)
                assert harness.expectation(stored).rules == harness.expectation(drawn.case).rules
                assert all(harness.expectation(each.case) for each in family.near(stored, choices))
                names.add(malformed_file_of(stored).name)
    assert names == {ONNX_NAME, ORT_NAME, ADAPTER_NAME} and not harness.faults


def test_leniency_is_one_defect_for_each_rule(cli):
    run = cli(
        "run",
        "--malformed",
        "--ops",
        "Abs,Neg",
        "--cases",
        "300",
        "--seed",
        "1",
        "--jobs",
        "1",
        "--no-guidance",
        json=True,
    )
    lenient = [each for each in run.json["findings"] if each["impact"] == "leniency" and each["ops"] == [MALFORMED]]
    assert lenient and not run.json["faults"]
    assert len({each["defect"] for each in lenient}) == len({each["rule"] for each in lenient})


def test_the_share_of_a_campaign(harness):
    shares = Families(Scope(), harness.catalogue).shares
    assert shares[MALFORMED] / sum(shares.values()) == pytest.approx(0.08)
    assert MALFORMED not in Families(Scope(("Abs",)), harness.catalogue).shares


def test_a_file_that_multiplies_its_parts_is_not_taken_apart():
    deep = b""
    for tag in (b"\x32", b"\x2a", b"\x0a") * 50:
        deep = tag + protobuf._varint(len(deep)) + deep
    with pytest.raises(UndecodableError, match="too deeply"):
        protobuf.decode(b"\x3a" + protobuf._varint(len(deep)) + deep)
    # A thousand offsets to one long string.
    count, text = 1000, b"x" * 100_000
    content = bytearray(flatbuffer.encode(layouts.ORT["Graph"](inputs=("",) * count), layouts.ORT_IDENTIFIER))
    first = content.index(count.to_bytes(4, "little")) + 4
    content[first : first + 4 * count] = (len(content) - first - 4 * np.arange(count)).astype("<u4").tobytes()
    with pytest.raises(UndecodableError, match="too many"):
        flatbuffer.decode(bytes(content) + len(text).to_bytes(4, "little") + text, layouts.ORT["Graph"])


def test_the_layouts_are_those_of_onnx_and_of_the_wheel():
    def compare(kind, descriptor, done):
        done.add((kind, descriptor))
        for name, field in kind.fields.items():
            theirs = descriptor.fields_by_name[name]
            assert (theirs.number, bool(theirs.message_type)) == (field.number, bool(field.kind))
            if field.kind and (field.kind, theirs.message_type) not in done:
                compare(field.kind, theirs.message_type, done)

    compare(protobuf.ONNX["Model"], onnx.ModelProto.DESCRIPTOR, set())
    for name, kind in layouts.ORT.items():
        module = importlib.import_module(f"onnxruntime.tools.ort_format_model.ort_flatbuffers_py.fbs.{name}")
        slots = re.findall(r"Prepend(\w+)Slot\((\d+), (?:[\w.]+\()?(\w+)", getsource(module))
        theirs = {field.lower(): (int(slot), form.lower()) for form, slot, field in slots}
        for field in kind.fields.values():
            is_scalar = not (field.kind or field.repeated or field.type in ("text", "bytes"))
            slot, form = theirs["value" if name == "TypeInfo" and field.kind else field.name.replace("_", "")]
            form = {"bool": "uint8", "float32": "float"}.get(form, form)
            assert (slot, form) == (field.number, field.type if is_scalar else "uoffsettrelative")


def test_a_tensor_that_was_given_any_type_can_be_changed_again():
    choices = Choices(Random(0).random)
    for code, size in product(range(30), (1, 2, 4, 8, 16)):
        tensor = Tensor(name="w", dims=(1,), data_type=code, raw_data=bytes(size))
        for _ in range(10):
            draft = Draft(choices, protobuf.ONNX["Model"](graph=protobuf.ONNX["Graph"](initializer=(tensor,))))
            other_dims(draft)
            assert protobuf.decode(protobuf.encode(draft.root))["graph"]["initializer"][0]["data_type"] == code
