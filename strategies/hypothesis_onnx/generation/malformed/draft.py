"""A model's file while it is being changed."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.malformed.message import Message, Path, Site
from hypothesis_onnx.generation.malformed.protobuf import ONNX

T = TypeVar("T")

# Counts that are too large to allocate, and those at which 32 or 64 bits overflow, as elements or as bytes.
VAST = (2**31 - 1, 2**31, 2**32, 2**32 + 1, 300_000_000, 2**40, 2**61, 2**62, 2**63 - 1)
MAIN: Path = (("graph", None),)
Tensor, Node, Graph, Attribute, ValueInfo, Entry = (
    ONNX[name] for name in ("Tensor", "Node", "Graph", "Attribute", "ValueInfo", "Entry")
)


class NoPlaceError(Exception):
    """The model lacks what a change needs."""


class Draft(Choices):
    def __init__(self, choices: Choices, root: Message) -> None:
        self.fraction = choices.fraction
        self.root = root
        self.beside: dict[str, bytes] = {}

    def one_of(self, options: Sequence[T]) -> T:
        if not options:
            raise NoPlaceError
        return self.choice(options)

    def pick(self, kind: str, suits: Callable[[Message], object] | None = None) -> Site:
        sites = self.root.sites.get(kind, [])
        return self.one_of([site for site in sites if suits(site[1])] if suits else sites)

    def position(self, items: Sequence[Any]) -> int:
        return self.one_of(range(len(items)))

    def put(self, path: Path, new: Message) -> None:
        self.root = self.root.with_at(path, new)

    def edit(self, path: Path, /, **changes: Any) -> None:
        self.put(path, self.root.at(path).but(**changes))


Change = Callable[[Draft], None]


def declared(name: str, code: int, dims: Sequence[int] | None = None) -> Message:
    held = ONNX["TensorType"](elem_type=code)
    if dims is not None:
        held["shape"] = ONNX["Shape"](dim=tuple(ONNX["Dimension"](dim_value=each) for each in dims))
    return ValueInfo(name=name, type=ONNX["Type"](tensor_type=held))
