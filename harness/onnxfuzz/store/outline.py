"""A model of any size as nodes and constants. Its weights stay in their files, and are mapped."""

import mmap
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Graph, Node, Port, Value
from hypothesis_onnx.dtypes import BY_CODE, STRING, Array, Shape
from hypothesis_onnx.model_file import StoredOutputs

# While a model is converted, each large tensor is a string that says which extent holds it.
PLACEHOLDER = "\0extent "
_NUMBER = re.compile(rf"{PLACEHOLDER}(\d+)")
_BLOCK = 1 << 20


class Apart(NamedTuple):
    """A large tensor as an initializer that has a file of its own."""

    name: str
    location: str
    declaration: bytes  # a model that holds only this initializer


class Extent(NamedTuple):
    file: Path
    start: int
    size: int
    element_type: int
    shape: Shape
    apart: Apart | None = None

    def copy_to(self, target: BinaryIO) -> None:
        with self.file.open("rb") as source:
            source.seek(self.start)
            for done in range(0, self.size, _BLOCK):
                target.write(source.read(min(_BLOCK, self.size - done)))


class Sample(NamedTuple):
    """One set of inputs."""

    title: str
    feeds: dict[str, Value]
    is_given: bool = True
    stored: StoredOutputs | None = None
    step: int = 0  # how many runs before it have filled its caches


@dataclass
class Outline:
    graph: Graph  # its inputs are those without a default
    opsets: dict[str, int]
    names: dict[str, str]  # of the nodes that have one, by their first output
    extents: list[Extent]
    runnable: Path  # the file, or a copy in which each random operator has a seed
    seeded: int  # how many got one
    is_random: bool
    samples: list[Sample]
    undescribed: str = ""  # why the graph has no nodes here


class MappedWeights:
    def __init__(self, extents: list[Extent]) -> None:
        self._extents = extents
        self._files = {file: mapped(file) for file in {each.file for each in extents}}
        self._made: dict[int, tuple[Array, Extent]] = {}  # by the id of the tensor, which is kept alive here

    def in_graph(self, graph: Graph) -> Graph:
        """The graph with each placeholder replaced by its tensor."""
        return replace(graph, nodes=tuple(map(self._in_node, graph.nodes)), constants=self._in_all(graph.constants))

    def extent_of(self, value: object) -> Extent | None:
        return self._made[id(value)][1] if id(value) in self._made else None

    def release(self) -> None:
        """Leave the pages that were read to the system's cache, so that this process does not grow with the model."""
        for memory in self._files.values() if hasattr(mmap, "MADV_DONTNEED") else ():
            memory.madvise(mmap.MADV_DONTNEED)

    def _in_node(self, node: Node) -> Node:
        return replace(node, attrs=self._in_all(node.attrs)) if node.attrs else node

    def _in_all(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: self.in_graph(each) if type(each) is Graph else self._tensor(each) for name, each in values.items()
        }

    def _tensor(self, value: Any) -> Any:
        is_text = isinstance(value, np.ndarray) and value.dtype == STRING and not value.ndim
        if not (number := is_text and _NUMBER.fullmatch(value.item())):
            return value
        extent = self._extents[int(number[1])]
        data: Any = memoryview(self._files[extent.file])[extent.start : extent.start + extent.size]
        tensor: Array = dtypes.from_bytes(data, BY_CODE[extent.element_type], extent.shape)
        self._made[id(tensor)] = tensor, extent
        return tensor


def mapped(file: Path) -> mmap.mmap:
    with file.open("rb") as opened:
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)


def port_names(ports: tuple[Port, ...]) -> list[str]:
    return list(dict.fromkeys(port.name for port in ports))
