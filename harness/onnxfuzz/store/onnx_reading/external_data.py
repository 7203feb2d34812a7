"""The files beside a model that hold its tensors. No path may leave the model's folder."""

from pathlib import Path
from typing import Any

import onnx

from onnxfuzz.store.forms import check_relative
from onnxfuzz.store.onnx_reading import LARGEST_MODEL
from onnxfuzz.store.onnx_reading.parts import parts_of


def inside(file: Path, model: Path) -> Path:
    """A link may lead into the folder that the model really lies in, as in the Hugging Face cache."""
    real = file.resolve()
    if not any(real.is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise ValueError(f"{file.name} is a link to a file outside the model's folder")
    if not real.is_file():
        raise ValueError(f"{file} is {'not a file' if real.exists() else 'missing'}")
    return file


def read_beside(proto: Any, folder: Path, model: Path) -> dict[str, bytes]:
    """The files in `folder` that a model or a tensor names."""
    return read_files(_locations(proto), folder, model)


def read_files(names: list[str], folder: Path, model: Path) -> dict[str, bytes]:
    files = {name: inside(folder / check_relative(name), model) for name in names}
    _check_size(sum(file.stat().st_size for file in files.values()))
    return {name: file.read_bytes() for name, file in files.items()}


def embed(proto: Any, beside: dict[str, bytes]) -> None:
    """Move external data into its tensors."""
    if missing := [name for name in _locations(proto) if name not in beside]:
        raise ValueError(f"its external data {missing[0]!r} is missing")
    parts = [
        (tensor, _part(tensor, beside))
        for tensor in parts_of(proto, onnx.TensorProto)
        if tensor.data_location == tensor.EXTERNAL
    ]
    _check_size(sum(len(part) for _, part in parts))
    for tensor, part in parts:
        tensor.raw_data = bytes(part)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _part(tensor: onnx.TensorProto, beside: dict[str, bytes]) -> memoryview:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if "location" not in entries:
        raise ValueError(f"tensor {tensor.name} does not say where its external data is")
    whole, start = memoryview(beside[entries["location"]]), int(entries.get("offset", 0))
    end = start + int(entries.get("length", 0)) if int(entries.get("length", 0)) else len(whole)
    if not 0 <= start <= end <= len(whole):
        raise ValueError(f"tensor {tensor.name} lies outside {entries['location']}, which has {len(whole):,} bytes")
    return whole[start:end]


def _check_size(size: int) -> None:
    """The weights become part of each variation's model, so they too must fit protobuf's limit."""
    if size > LARGEST_MODEL:
        raise ValueError(f"its external data is over the limit of {LARGEST_MODEL >> 20} MB")


def _locations(proto: Any) -> list[str]:
    names = [
        entry.value
        for tensor in parts_of(proto, onnx.TensorProto)
        for entry in tensor.external_data
        if entry.key == "location"
    ]
    return [check_relative(name) for name in dict.fromkeys(names)]
