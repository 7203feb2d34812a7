"""From a model's file to its outline, without reading its weights."""

import io
import math
from pathlib import Path

import onnx

from hypothesis_onnx.case import Graph
from hypothesis_onnx.dtypes import BY_CODE, PACKED_BITS
from hypothesis_onnx.generation.graphs.staging import draws_random_numbers
from onnxfuzz.store.forms import (
    Form,
    archive_of,
    check_relative,
    data_sets_beside,
    form_of,
    is_data_set,
    owns_data_sets,
)
from onnxfuzz.store.onnx_reading import LARGEST_MODEL
from onnxfuzz.store.onnx_reading.conversion import (
    UndescribableError,
    _constants,
    _domain,
    _node,
    _ports,
    needed_inputs,
)
from onnxfuzz.store.onnx_reading.data_sets import inputs_from_archive, inputs_from_folder
from onnxfuzz.store.onnx_reading.external_data import inside
from onnxfuzz.store.onnx_reading.functions import inlined
from onnxfuzz.store.onnx_reading.loading import binary_form, parsed_model
from onnxfuzz.store.onnx_reading.parts import parts_of
from onnxfuzz.store.onnx_reading.skeleton import LARGE, SIZE, START, skeleton
from onnxfuzz.store.outline import PLACEHOLDER, Apart, Extent, Outline, Sample, mapped

_ALIGNMENT = 64
_SMALLEST_APART = 1 << 18


def read_outline(path: Path, converted: Path | None, inputs: Path | None, scratch: Path, in_one_file: bool) -> Outline:
    """`converted` is the model as ONNX, if `path` has a runtime's own format. Copies go into the folder `scratch`.

    `in_one_file` is for a runtime that takes only the bytes of an ONNX model.
    """
    file = runnable = path
    if converted:
        file = converted
    elif form_of(path) in (Form.ONNX_TEXT, Form.PROTOBUF_TEXT, Form.JSON):
        file = runnable = scratch / "binary.onnx"
        file.write_bytes(binary_form(path))
    if not 0 < file.stat().st_size <= LARGEST_MODEL:
        raise ValueError("it is empty" if not file.stat().st_size else "it is over protobuf's limit of 2 GB")
    model = parsed_model(skeleton(memoryview(mapped(file))))
    samples = _given_samples(path, inputs, model.graph)
    outside = [each for each in parts_of(model, onnx.TensorProto) if each.external_data]
    extents = [_extent(each, file, converted or path, number) for number, each in enumerate(outside)]
    random = [node for node in parts_of(model, onnx.NodeProto) if draws_random_numbers(node.op_type, list(node.input))]
    seeded = _give_seeds(random)
    if in_one_file and sum(each.size for each in extents) > LARGEST_MODEL:
        raise ValueError("this runtime takes a model as one file, and its weights are over protobuf's limit of 2 GB")
    if seeded or in_one_file or (file != (converted or path) and extents):
        runnable = _write_copy(model, outside, extents, scratch, LARGEST_MODEL if in_one_file else LARGE)
    for number, tensor in enumerate(outside):
        text = f"{PLACEHOLDER}{number}".encode()
        tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.STRING, string_data=[text]))
    ends = _ports(needed_inputs(model.graph)), _ports(model.graph.output)
    try:
        model = inlined(model) if model.functions else model
        graph, undescribed = Graph(tuple(map(_node, model.graph.node)), *ends, _constants(model.graph)), ""
    except UndescribableError as error:
        graph, undescribed = Graph((), *ends), str(error)
    opsets = {_domain(each.domain): each.version for each in model.opset_import}
    names = {node.output[0]: node.name for node in parts_of(model.graph, onnx.NodeProto) if node.output and node.name}
    return Outline(graph, opsets, names, extents, runnable.absolute(), seeded, bool(random), samples, undescribed)


def _extent(tensor: onnx.TensorProto, file: Path, model: Path, number: int) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if tensor.data_type not in BY_CODE or tensor.data_type == tensor.STRING or min(tensor.dims, default=0) < 0:
        raise ValueError(f"tensor {tensor.name} has a type or a shape that raw data cannot have")
    dtype = BY_CODE[tensor.data_type]
    size = (math.prod(tensor.dims) * PACKED_BITS.get(dtype, 8 * dtype.itemsize) + 7) // 8
    if "location" in entries:
        file, start = inside(model.parent / check_relative(entries["location"]), model), int(entries.get("offset", 0))
    elif int(entries.get(SIZE, -1)) == size:
        start = int(entries[START])
    else:
        raise ValueError(f"tensor {tensor.name} does not have the {size:,} bytes of data that its shape needs")
    if not 0 <= start <= file.stat().st_size - max(size, 1):
        raise ValueError(f"tensor {tensor.name} lies outside {file.name}, which has {file.stat().st_size:,} bytes")
    apart = _apart(tensor, f"weight-{number}", size) if size >= _SMALLEST_APART else None
    return Extent(file, start, size, tensor.data_type, tuple(tensor.dims), apart)


def _apart(tensor: onnx.TensorProto, location: str, size: int) -> Apart:
    model = onnx.ModelProto()
    alone = model.graph.initializer.add(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    _place(alone, location, 0, size)
    return Apart(tensor.name, location, model.SerializeToString())


def _place(tensor: onnx.TensorProto, location: str, offset: int, size: int) -> None:
    for key, value in {"location": location, "offset": offset, "length": size}.items():
        tensor.external_data.add(key=key, value=str(value))
    tensor.data_location = tensor.EXTERNAL


def _give_seeds(nodes: list[onnx.NodeProto]) -> int:
    unseeded = [node for node in nodes if all(each.name != "seed" for each in node.attribute)]
    for number, node in enumerate(unseeded, 1):
        kind = onnx.defs.get_schema(node.op_type).attributes["seed"].type
        seed = 7919 * number
        node.attribute.append(onnx.helper.make_attribute("seed", seed if kind == kind.INT else float(seed)))
    return len(unseeded)


def _write_copy(
    model: onnx.ModelProto, tensors: list[onnx.TensorProto], extents: list[Extent], folder: Path, large: int
) -> Path:
    """Weights of `large` bytes go into a file beside it, since a runtime follows no path out of the folder."""
    with (folder / "weights").open("wb") as weights:
        for tensor, extent in zip(tensors, extents):
            tensor.ClearField("external_data")
            if extent.size < large:
                extent.copy_to(content := io.BytesIO())
                tensor.raw_data, tensor.data_location = content.getvalue(), tensor.DEFAULT
            else:
                weights.write(bytes(-weights.tell() % _ALIGNMENT))
                _place(tensor, "weights", weights.tell(), extent.size)
                extent.copy_to(weights)
    (folder / "copy.onnx").write_bytes(model.SerializeToString())
    return folder / "copy.onnx"


def _given_samples(model: Path, inputs: Path | None, graph: onnx.GraphProto) -> list[Sample]:
    """Those under `inputs`, or else those beside the model. Data sets of another model beside it need not fit."""
    sources = _sources_in(inputs) if inputs else [*filter(None, [archive_of(model)]), *data_sets_beside(model)]
    samples = []
    for source in sources:
        is_own = bool(inputs) or source.is_file() or owns_data_sets(model)
        try:
            if source.is_dir():
                feeds, stored = inputs_from_folder(source, source.resolve() if inputs else model, graph)
            else:
                feeds, stored = inputs_from_archive(source, source if inputs else model, graph)
        except Exception as error:
            if is_own:
                raise ValueError(f"{source}: {error}") from None
        else:
            samples.append(Sample(source.name, feeds, True, stored if is_own else None))
    return samples


def _sources_in(path: Path) -> list[Path]:
    if not path.is_dir() or is_data_set(path) or any(path.glob("input_*.pb")):
        return [path]
    entries = sorted(path.iterdir(), key=lambda each: (len(each.name), each.name))
    archives = [each for each in entries if each.suffix.lower() == ".npz" and not each.name.startswith(".")]
    if sources := archives + list(filter(is_data_set, entries)):
        return sources
    raise ValueError(f"{path} holds no .npz file and no test_data_set folder")
