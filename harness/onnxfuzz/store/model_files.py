"""Read a user's model, and vary how it reaches the runtime."""

from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Delivery, Settings, Value
from hypothesis_onnx.model_file import ModelFile, StoredOutputs, plain
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.processes import CONTEXT, end_with_parent
from onnxfuzz.store.onnx_reading import ForeignModel
from onnxfuzz.targets.malformed_file import malformed_file_of

# What a session has when its user sets no option. The runtime takes a thread for each core; a fixed number repeats.
USUAL_SETTINGS = Settings("all", threads=4, arena=True)
# The weights of a larger model stay constants, since each way of delivering them takes seconds.
_MOST_ELEMENTS_REDELIVERED = 1 << 20


class _ReaderDiedError(ValueError):
    pass


class ModelReader:
    """Reads in another process, because onnx's parser, checker and inliner are native code that a model can crash."""

    def __init__(self) -> None:
        self._process: ProcessPoolExecutor | None = None

    def read(self, path: Path) -> list[Case]:
        """A case for each set of inputs beside the model, or one with generated inputs."""
        return self.read_model(path).cases

    def read_model(self, path: Path) -> ForeignModel:
        try:
            model: ForeignModel = self._call(_load_model, path)
        except ValueError as error:
            raise OnnxfuzzError(f"Cannot read {path}: {error}") from None
        return model

    def read_any(self, path: Path) -> ForeignModel:
        """A file that onnx's own code cannot take is no error here. It is run as a malformed one."""
        try:
            model: ForeignModel | None = None
            with suppress(_ReaderDiedError):
                model = self._call(_load_or_pass, path)
            return model or self._call(_load_malformed, path)
        except ValueError as error:
            raise OnnxfuzzError(f"Cannot read {path}: {error}") from None

    def read_stored(self, file: ModelFile, feeds: Mapping[str, Value], outputs: StoredOutputs | None) -> Case:
        """The model that a case file holds. Raises ValueError if it cannot be used."""
        case: Case = self._call(_load_stored, file, feeds, outputs)
        return case

    def close(self) -> None:
        if self._process:
            self._process.shutdown()
            self._process = None

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._process is None:
            self._process = ProcessPoolExecutor(1, CONTEXT, end_with_parent)
        try:
            return self._process.submit(_with_plain_errors, function, *arguments).result()
        except BrokenProcessPool:
            self.close()
            raise _ReaderDiedError("it crashed onnx's parser, or took more time than its size allows") from None


def _load_model(path: Path) -> ForeignModel:
    from onnxfuzz.store.onnx_reading.loading import load_model

    return load_model(path)


def _load_or_pass(path: Path) -> ForeignModel | None:
    from onnxfuzz.store.onnx_reading.loading import load_or_pass

    return load_or_pass(path)


def _load_malformed(path: Path) -> ForeignModel:
    from onnxfuzz.store.onnx_reading.loading import load_malformed

    return load_malformed(path)


def _load_stored(file: ModelFile, feeds: Mapping[str, Value], outputs: StoredOutputs | None) -> Case:
    from onnxfuzz.store.onnx_reading.loading import load_stored

    return load_stored(file, feeds, outputs)


def _with_plain_errors(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        cause = error.args[0] if error.args and isinstance(error.args[0], bytes) else error
        text = cause.decode(errors="replace") if isinstance(cause, bytes) else getattr(cause, "strerror", None) or cause
        raise ValueError(" ".join(str(text).split())[:400]) from None


def ways_to_run(model: ForeignModel) -> list[Case]:
    """The file's own bytes come first: as its users run it, and then with the memory checks on."""
    given = [replace(case, settings=how) for how in (USUAL_SETTINGS, Settings("all")) for case in model.cases]
    if malformed_file_of(given[0]):
        return [*given, *(replace(case, settings=Settings(guard="before")) for case in model.cases)]
    return given + [each for case in model.cases if model.is_described for each in _variations(plain(case))]


def _variations(case: Case) -> list[Case]:
    """The converted model in every delivery, each with optimisation off and on."""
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
    case = replace(case, fixed_axes=lists | case.fixed_axes)
    varied = [replace(case, delivery=each, settings=how) for each in deliveries for how in settings]
    return [*varied, replace(case, settings=USUAL_SETTINGS)]


def _is_integer_list(tensor: Any) -> bool:
    return bool(tensor.ndim == 1 and tensor.dtype.kind == "i")
