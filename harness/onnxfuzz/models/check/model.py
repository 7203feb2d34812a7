"""The model under check, and running it or its parts on one release and one processor."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Delivery, Node, Port, Settings, Value
from hypothesis_onnx.dtypes import BY_CODE, FLOATS, DType
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.generation.graphs.parts import made_by
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.models.check.stage_files import StageFiles
from onnxfuzz.runtime.client import Worker
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.resolve import Runtime, worker_environment
from onnxfuzz.runtime.web_client import WebWorker
from onnxfuzz.runtime.wire import encode_feeds
from onnxfuzz.runtime.worker.protocol import Request, SessionSettings
from onnxfuzz.store.model_files import USUAL_SETTINGS, ModelReader
from onnxfuzz.store.outline import MappedWeights, Outline, Sample, port_names
from onnxfuzz.targets import ort_format
from onnxfuzz.targets.cpus import NATIVE
from onnxfuzz.targets.deployment import WITH_FALLBACK

# A real model may take long and need much. The time limit of the whole check ends one that never finishes.
_SECONDS, _MEMORY = 3600.0, 1 << 40
_MEMORY_OF_A_NODE, _LARGEST_VALUE = 2 << 30, 1 << 30
# Relative drift that needs no explanation, for a model in float32 and for one with narrower floats.
_SLIGHT, _SLIGHT_IN_HALF = 2e-4, 8e-3

Values = dict[str, Any]


class Model:
    def __init__(self, path: Path, inputs: Path | None, runtime: Runtime, scratch: Path) -> None:
        for each in filter(None, (path, inputs)):
            if not each.exists():
                raise OnnxfuzzError(f"There is no {each}.")
        if not path.is_file():
            raise OnnxfuzzError(f"{path} is not a file. Name one model.")
        converted = _as_onnx(path, runtime, scratch) if ort_format.is_ort_format(path) else None
        with closing(_OutlineReader()) as reader:
            outline = reader.outline(path, converted, inputs, scratch, _takes_only_bytes(runtime))
        self.path, self.outline = path, outline
        self.weights = MappedWeights(outline.extents)
        self.graph = self.weights.in_graph(outline.graph)
        self.outputs = port_names(self.graph.outputs)
        self.stage_files = StageFiles(self.weights, scratch.absolute())
        types = {each.dtype for each in self.graph.constants.values()}
        types |= {BY_CODE[each.element_type] for each in outline.extents}
        narrowed = runtime.precision.narrowed if runtime.precision else {}
        types |= {narrowed.get(each, each) for each in types}
        self.slight = _SLIGHT_IN_HALF if any(map(is_half, types)) else _SLIGHT

    def name_of(self, node: Node) -> str:
        return self.outline.names.get(node.outputs[0]) or next(filter(None, node.outputs), "")


def _takes_only_bytes(runtime: Runtime) -> bool:
    return bool(runtime.adapter or runtime.web)


def is_half(dtype: DType) -> bool:
    return dtype in FLOATS and dtype.itemsize < 4


class _OutlineReader(ModelReader):
    def outline(self, path: Path, *arguments: Any) -> Outline:
        try:
            outline: Outline = self._call(_read_outline, path, *arguments)
        except ValueError as error:
            raise OnnxfuzzError(f"Cannot check {path}: {error}") from None
        return outline


def _read_outline(*arguments: Any) -> Outline:
    from onnxfuzz.store.onnx_reading.outlining import read_outline

    return read_outline(*arguments)


def _as_onnx(path: Path, runtime: Runtime, scratch: Path) -> Path:
    target = scratch / "converted.onnx"
    command = [*runtime.command, ort_format.__file__, str(path), str(target)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=worker_environment())
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2] or f"it ended with status {result.returncode}"
        raise OnnxfuzzError(f"{runtime.title} cannot read {path}: {reason[:300]}")
    return target


class Machine:
    """One release on one processor. Sessions have the settings of a user who sets none."""

    def __init__(self, runtime: Runtime, cpu: str) -> None:
        self.runtime, self.cpu, self.takes_only_bytes = runtime, cpu, _takes_only_bytes(runtime)
        self.title = runtime.title + f" on {cpu}" * (cpu != NATIVE)
        has_fallback = runtime.provider != CPU and not self.takes_only_bytes
        self.deployed = USUAL_SETTINGS._replace(cpu=cpu, config=(WITH_FALLBACK,) * has_fallback)
        self.plain = self.deployed._replace(optimization="none")
        self._worker = (
            WebWorker(runtime.web, _MEMORY, False)
            if runtime.web
            else Worker(runtime if cpu == NATIVE else runtime.on(cpu), _MEMORY, False, _LARGEST_VALUE)
        )

    @cached_property
    def harness(self) -> Harness:
        """For the few nodes that come under suspicion."""
        return Harness(self.runtime, memory=_MEMORY_OF_A_NODE)

    def close(self) -> None:
        """It starts again if it is needed."""
        self._worker.close()
        if harness := self.__dict__.pop("harness", None):
            harness.close()

    def run_file(
        self, model: Model, samples: Sequence[Sample], settings: Settings, file: Path | None = None
    ) -> list[Outcome]:
        """On one session. Random operators go on from run to run, so then each sample gets its own."""
        file = file or model.outline.runnable
        loadable = file.read_bytes() if self.takes_only_bytes else str(file.absolute())
        fed = [Case((), {}, each.feeds, dict.fromkeys(each.feeds, "declared"), (), settings) for each in samples]
        requests = [_request(loadable, case, model.outputs) for case in fed]
        batches = [[each] for each in requests] if model.outline.is_random else [requests]
        outcomes = [outcome for batch in batches for outcome in self._worker.run(batch)]
        self._give_back_memory(model)
        return outcomes

    def run(self, model: Model, case: Case) -> Outcome:
        with nullcontext(model_bytes(case)) if self.takes_only_bytes else model.stage_files.loadable(case) as loadable:
            return self._worker.run([_request(loadable, case, port_names(case.outputs))])[0]

    def _give_back_memory(self, model: Model) -> None:
        """A process keeps much of what a large session has freed, so a new one takes its place."""
        self._worker.run([_request(b"", Case((), {}, {}, {}, (), self.plain), model.outputs)], fresh=True)


def _request(model: bytes | str, case: Case, outputs: list[str]) -> Request:
    settings = SessionSettings._make(case.settings)
    return Request(model, encode_feeds(case), outputs, settings, _SECONDS, _MEMORY, False)


def case_of(model: Model, nodes: Sequence[Node], scope: "Scope", outputs: Sequence[str], settings: Settings) -> Case:
    """Some nodes on their own. The weights stay constants, and each other value is fed."""
    made = set(made_by(nodes))
    reads = dict.fromkeys(name for node in nodes for name in (*node.inputs, *sorted(node.reads)))
    values: dict[str, Value] = {name: scope[name] for name in reads if name in scope and name not in made}
    delivery: dict[str, Delivery] = {
        name: "constant" if scope.is_constant(name) else "declared" if isinstance(value, np.ndarray) else "undeclared"
        for name, value in values.items()
    }
    return Case(tuple(nodes), model.outline.opsets, values, delivery, tuple(map(Port, outputs)), settings)


class Scope(dict[str, Any]):
    """The values that are known at one point of a model."""

    def __init__(self, values: Mapping[str, Any], constants: set[str]) -> None:
        super().__init__(values)
        self.constants = constants

    def is_constant(self, name: str) -> bool:
        return name in self.constants

    def plus(self, values: Mapping[str, Any]) -> "Scope":
        return Scope({**self, **values}, self.constants)
