"""Cut a real model into stages that the optimiser treats as it treats the whole."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hypothesis_onnx.case import Graph, Node

_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
# A fused kernel takes these in, so each stage that reads one computes it again.
_ABSORBED = {"DequantizeLinear", "DynamicQuantizeLinear"}
_SMALL_BRANCH = 8
_LARGE_WEIGHT = 1 << 24


def draws_random_numbers(op_type: str, inputs: Sequence[str]) -> bool:
    return op_type in _RANDOM or (op_type == "Dropout" and any(inputs[2:]))


def constant_of(node: Node) -> Any:
    """The tensor of a node that the runtime turns into an initializer, or None."""
    return node.attrs.get("value") if node.operator == "Constant" and node.outputs else None


def large_views(nodes: Iterable[Node], known: Mapping[str, Any], constants: Container[str]) -> dict[str, Any]:
    """Large weights that are only transposed, as a table is for the logits. Their readers are judged on these."""
    weights = (
        (node, known[node.inputs[0]]) for node in nodes if node.operator == "Transpose" and node.inputs[0] in constants
    )
    return {
        node.outputs[0]: weight.T
        for node, weight in weights
        if weight.nbytes > _LARGE_WEIGHT and node.attrs.get("perm", [1, 0]) == [1, 0] and weight.ndim == 2
    }


def has_large_branch(node: Node) -> bool:
    """Such as the two halves of a decoder with a cache. The branch that is taken is followed node by node."""
    return node.operator == "If" and any(len(body.nodes) > _SMALL_BRANCH for body in node.subgraphs)


def in_place_of(node: Node, body: Graph) -> list[Node]:
    pairs = [(port.name, name) for port, name in zip(body.outputs, node.outputs) if port.name != name]
    return [*body.nodes, *(Node("Identity", (inner,), (outer,)) for inner, outer in pairs)]


class Schedule:
    """The nodes that run once, in order. Each brings along what is computed from constants or absorbed for it."""

    def __init__(self, nodes: Iterable[Node], constants: Container[str], outputs: Sequence[str]) -> None:
        self.main: list[Node] = []
        self._preludes: list[list[Node]] = []
        self._last_read: dict[str, int] = {}
        brought: dict[str, list[Node]] = {}
        derived: set[str] = set()
        for node in nodes:
            reads = sorted(node.reads - {""})
            prelude = _distinct(each for name in reads for each in brought.get(name, ()))
            is_derived = all(name in constants or name in derived for name in reads)
            is_plain = not node.subgraphs and not draws_random_numbers(node.op_type, node.inputs)
            if (
                (is_derived or node.op_type in _ABSORBED)
                and is_plain
                and not any(each in outputs for each in node.outputs)
            ):
                brought.update((name, [*prelude, node]) for name in node.outputs)
                derived.update(node.outputs if is_derived else ())
                continue
            self._last_read.update((name, len(self.main)) for each in (*prelude, node) for name in each.reads)
            self.main.append(node)
            self._preludes.append(prelude)
        self._last_read.update(dict.fromkeys(outputs, len(self.main)))

    def nodes(self, start: int, end: int) -> list[Node]:
        return _distinct(node for at in range(start, end) for node in (*self._preludes[at], self.main[at]))

    def is_needed(self, name: str, position: int) -> bool:
        return self._last_read.get(name, -1) >= position

    def results(self, start: int, end: int) -> list[str]:
        """What these nodes make for later ones."""
        return [name for node in self.main[start:end] for name in node.outputs if name and self.is_needed(name, end)]

    def stage_end(self, start: int, known: Mapping[str, Any], most_nodes: int, most_bytes: int) -> int:
        """A stage ends at a quantiser, where the least rounding can move a value a whole step.

        Otherwise it ends where the fewest values cross, which is seldom inside what a pass would fuse.
        """
        made: set[str] = set()
        counted: set[str] = set()
        size, end = 0, start
        while end < len(self.main) and end - start < most_nodes:
            node, prelude = self.main[end], self._preludes[end]
            quantises = any(each.op_type == "DynamicQuantizeLinear" and each.inputs[0] in made for each in prelude)
            if end > start and (quantises or has_large_branch(node)):
                return end
            reads = {name for each in (*prelude, node) for name in each.reads} - counted
            size += sum(known[name].nbytes for name in reads if isinstance(known.get(name), np.ndarray))
            if end > start and size > most_bytes:
                break
            counted |= reads
            made.update(node.outputs)
            end += 1
            if node.op_type == "QuantizeLinear":
                return end
        if end == len(self.main):
            return end
        return min(range(end, (start + end) // 2, -1), key=lambda cut: len(self.results(start, cut)))


def _distinct(nodes: Iterable[Node]) -> list[Node]:
    return list({id(node): node for node in nodes}.values())
