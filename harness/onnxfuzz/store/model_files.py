"""Read `.onnx` and `.onnxtxt` files, and vary how their tensors reach the runtime."""

import dataclasses
import math
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Case, Delivery, Settings
from hypothesis_onnx.dtypes import BY_CODE, PACKED_BITS
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.processes import CONTEXT, end_with_parent

MODEL_SUFFIXES = (".onnx", ".onnxtxt")
LARGEST_MODEL = 2 << 30  # protobuf's own limit
LARGEST_TEXT = 64 << 20
_INLINING_SECONDS, _INLINING_SECONDS_PER_BYTE = 2.0, 5e-8
# The weights of a larger model stay constants, since each way of delivering them takes seconds.
_MOST_ELEMENTS_REDELIVERED = 1 << 20


class ForeignModel(NamedTuple):
    cases: list[Case]  # one for each set of inputs beside the model, or one with generated inputs
    has_inputs: bool
    shapes: dict[str, tuple[int | str, ...]]  # of the inputs that declare one; "" is an extent without a name


class ModelReader:
    """Reads in another process, because onnx's parser and inliner are native code that a model can crash."""

    def __init__(self) -> None:
        self._process: ProcessPoolExecutor | None = None

    def read(self, path: Path) -> list[Case]:
        """A case for each set of inputs beside the model, or one with generated inputs."""
        return self.read_model(path).cases

    def read_model(self, path: Path) -> ForeignModel:
        if self._process is None:
            self._process = ProcessPoolExecutor(1, CONTEXT, end_with_parent)
        try:
            return self._process.submit(_read, path).result()
        except BrokenProcessPool:
            self.close()
            cause = "it crashed onnx's parser, or its functions expand past the limit for inlining"
            raise OnnxfuzzError(f"Cannot read {path}: {cause}.") from None

    def close(self) -> None:
        if self._process:
            self._process.shutdown()
            self._process = None


def variations(case: Case) -> list[Case]:
    """The model as written and in every delivery, each with optimisation off and on."""
    tensors = [name for name, value in case.values.items() if isinstance(value, np.ndarray)]
    if case.elements > _MOST_ELEMENTS_REDELIVERED:
        tensors = [name for name in tensors if name in case.feeds]
    deliveries: list[dict[str, Delivery]] = [case.delivery]
    ways: tuple[Delivery, ...] = ("undeclared", "declared", "constant")
    for way in ways:
        if (delivery := {**case.delivery, **dict.fromkeys(tensors, way)}) not in deliveries:
            deliveries.append(delivery)
    # What real models do: the first input is fed, and the rest are constants that kernels may pre-pack.
    usual = case.delivery.copy()
    for name in tensors:
        usual[name] = "declared" if name == tensors[0] else "constant"
    if usual not in deliveries:
        deliveries.append(usual)
    settings = (Settings(), Settings("all"), Settings(guard="before"))
    # Nobody gives a list of sizes or axes a symbolic length.
    lists = {name: (0,) for name, value in case.values.items() if name in tensors and _is_integer_list(value)}
    fixed = lists | case.fixed_axes
    return [
        dataclasses.replace(case, delivery=each, settings=how, fixed_axes=fixed)
        for each in deliveries
        for how in settings
    ]


def _is_integer_list(tensor: Any) -> bool:
    return bool(tensor.ndim == 1 and tensor.dtype.kind == "i")


def _read(path: Path) -> ForeignModel:
    import onnx

    from onnxfuzz.store.model_conversion import case_from_proto, input_shapes

    try:
        limit = LARGEST_TEXT if path.suffix == ".onnxtxt" else LARGEST_MODEL
        if path.stat().st_size > limit:
            raise ValueError(f"it is over the limit of {limit >> 20} MB")
        if path.suffix == ".onnxtxt":
            model = onnx.parser.parse_model(path.read_text("utf-8-sig"))
        else:
            model = onnx.load_model_from_string(path.read_bytes())
        if model.functions:
            model = _inlined(model)
        if _external_bytes(model) > LARGEST_MODEL:
            raise ValueError(f"its external data is over the limit of {LARGEST_MODEL >> 20} MB")
        # onnx refuses external data that lies outside this folder.
        onnx.load_external_data_for_model(model, str(path.parent))
        sets = _input_sets(path, model)
        return ForeignModel([case_from_proto(model, feeds) for feeds in sets], any(sets), input_shapes(model))
    except Exception as error:
        cause = error.args[0] if error.args and isinstance(error.args[0], bytes) else error
        text = cause.decode(errors="replace") if isinstance(cause, bytes) else getattr(cause, "strerror", None) or cause
        raise OnnxfuzzError(f"Cannot read {path}: {' '.join(str(text).split())[:300]}") from None


def _inlined(model: Any) -> Any:
    """Forty functions that each call the next twice would never finish, so this process dies at a limit of CPU time."""
    from onnx.inliner import inline_local_functions

    if not hasattr(signal, "setitimer"):
        return inline_local_functions(model)
    signal.setitimer(signal.ITIMER_PROF, _INLINING_SECONDS + model.ByteSize() * _INLINING_SECONDS_PER_BYTE)
    try:
        return inline_local_functions(model)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _external_bytes(model: Any) -> float:
    """The weights become part of each case's model, so they too must fit protobuf's limit."""
    return sum(
        math.prod(tensor.dims) * PACKED_BITS.get(dtype, 8 * dtype.itemsize) / 8
        for tensor in model.graph.initializer
        if tensor.external_data and (dtype := BY_CODE.get(tensor.data_type)) is not None
    )


def _input_sets(path: Path, model: Any) -> list[dict[str, Any]]:
    archive = path.with_name(f"{path.stem}.inputs.npz")
    if archive.exists():
        with np.load(_inside(archive, path.parent), allow_pickle=False) as arrays:
            if sum(member.file_size for member in arrays.zip.infolist()) > LARGEST_MODEL:
                raise ValueError(f"{archive.name} unpacks to over {LARGEST_MODEL >> 20} MB")
            return [dict(arrays)]
    constants = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in constants]
    sets = []
    for folder in sorted(path.parent.glob("test_data_set_*")):
        files = [(port, folder / f"input_{index}.pb") for index, port in enumerate(ports)]
        sets.append({port.name: _stored(_inside(file, path.parent), port) for port, file in files if file.exists()})
    return sets or [{}]


def _inside(file: Path, folder: Path) -> Path:
    if not file.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{file.name} is a link to a file outside the model's folder")
    return file


def _stored(file: Path, port: Any) -> Any:
    import onnx
    from onnx import numpy_helper

    kind = port.type.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(file.read_bytes()))
    if kind == "optional_type":
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(file.read_bytes()))
    if kind == "map_type":
        return numpy_helper.to_dict(onnx.MapProto.FromString(file.read_bytes()))
    return numpy_helper.to_array(onnx.TensorProto.FromString(file.read_bytes()), str(file.parent))
