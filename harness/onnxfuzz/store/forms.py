"""What a file is, judged by its name and its first bytes, and which files belong with a model."""

import difflib
import re
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path, PureWindowsPath

from hypothesis_onnx.generation.malformed.external import leaves_folder

DATA_FILE = re.compile(r"(input|output)_(\d+)\.pb", re.IGNORECASE)
_DATA_SET = re.compile(r"test_data_set_?(\d*).*", re.IGNORECASE)
_FIRST_BYTES = 1 << 16
# A ModelProto starts with its IR version and a field that a TensorProto or TensorFlow's SavedModel never has next.
_BINARY_MODEL = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_CASE_MARK = b'"onnxfuzz_case"'
_MODEL_FIELD = re.compile(rb'\b(ir_?[vV]ersion|op_?[tT]ype)"?\s*:')


class Form(Enum):
    CASE = auto()
    BINARY = auto()
    ONNX_TEXT = auto()
    PROTOBUF_TEXT = auto()
    JSON = auto()
    ORT = auto()
    ADAPTER = auto()
    OTHER = auto()


_BY_SUFFIX = {".onnx": Form.BINARY, ".onnxtxt": Form.ONNX_TEXT, ".onnxtext": Form.ONNX_TEXT, ".onnxjson": Form.JSON}
_BY_SUFFIX |= {".ort": Form.ORT, ".onnx_adapter": Form.ADAPTER}
_PROTOBUF_TEXT_SUFFIXES = (".textproto", ".txtpb", ".prototxt", ".pbtxt")


def form_of(path: Path) -> Form:
    """Other programs write `.json`, `.pb` and `.pbtxt` files too, so those are told by what they hold."""
    suffix = path.suffix.lower()
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    try:
        if not path.is_file():
            return Form.CASE if suffix == ".json" and not path.exists() else Form.OTHER
        with path.open("rb") as file:
            start, is_whole = file.read(_FIRST_BYTES), not file.read(1)
    except OSError:
        return Form.CASE if suffix == ".json" else Form.OTHER  # reading it as a case will say why not
    if suffix in _PROTOBUF_TEXT_SUFFIXES:
        return Form.PROTOBUF_TEXT if _MODEL_FIELD.search(start) else Form.OTHER
    if suffix != ".json":
        return Form.BINARY if _BINARY_MODEL.match(start) else Form.OTHER
    text = start.replace(b"\0", b"")
    if _CASE_MARK in text:
        return Form.CASE
    if b'"graph"' in text and _MODEL_FIELD.search(text):
        return Form.JSON
    is_cut_short = is_whole and not text.rstrip().endswith((b"}", b"]"))
    return Form.CASE if b'"nodes"' in text or is_cut_short else Form.OTHER


def is_model(path: Path) -> bool:
    return form_of(path) not in (Form.CASE, Form.OTHER)


def is_data_set(folder: Path) -> bool:
    return bool(_DATA_SET.fullmatch(folder.name)) and folder.is_dir()


def data_sets_beside(model: Path) -> list[Path]:
    return sorted(filter(is_data_set, model.parent.iterdir()), key=lambda each: (len(each.name), each.name))


def owns_data_sets(model: Path) -> bool:
    """Beside `model.onnx`, the data sets are that model's. Another, such as a quantised copy, gives other outputs."""
    return model.stem.lower() == "model" or not any(
        each.stem.lower() == "model" and is_model(each) for each in model.parent.iterdir()
    )


def archive_name(model: Path) -> str:
    return f"{model.stem}.inputs.npz"


def archive_of(model: Path) -> Path | None:
    name = archive_name(model)
    found = [each for each in model.parent.iterdir() if each.name.lower() == name.lower()]
    return min(found, key=lambda each: each.name != name, default=None)


def check_relative(name: str) -> str:
    """A model names its external data. No system may read that name as a path out of the model's folder."""
    if not PureWindowsPath(name).parts or leaves_folder(name):
        raise ValueError(f"its external data {name[:100]!r} lies outside the model's folder")
    return name


def nearest(name: str, known: Iterable[str]) -> str | None:
    by_lower = {each.lower(): each for each in sorted(known)}
    near = difflib.get_close_matches(name.lower()[:200], by_lower, 1)
    return by_lower[near[0]] if near else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to add to an error, or nothing."""
    near = nearest(name, known)
    return f" Did you mean {near!r}?" if near else ""
