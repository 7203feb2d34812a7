"""A graph with the bodies of its control flow written out, once for each time that they run.

Whatever follows values from node to node, such as rounding or a shrinker, then needs to know nothing of bodies.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from string import digits
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import case as values
from hypothesis_onnx.case import Case, Graph, Node
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.expectation import InvalidError, NoReferenceError, call_of, concrete, outputs_of
from hypothesis_onnx.generation.graphs.parts import branch_taken, inlined, is_control_flow
from hypothesis_onnx.results import OversizedError, UnspecifiedError
from hypothesis_onnx.schemas.catalogue import Catalogue
from hypothesis_onnx.subgraphs import defined_in, renamed

_MOST_NODES = 2000
_UNKNOWN = (UnspecifiedError, OversizedError, NoReferenceError)


class Bodies(NamedTuple):
    # The conditions and trip counts. With other values in them, other nodes would have run.
    decisions: tuple[str, ...] = ()


class Unrolled(NamedTuple):
    case: Case
    bodies: Bodies | None = None  # if it had any


def unrolled(case: Case, catalogue: Catalogue) -> Unrolled:
    """A node stays as it is if its body never runs, or if the references cannot tell how often it does."""
    if not any(map(is_control_flow, case.nodes)):
        return Unrolled(case)
    case = inlined(case)
    if not any(map(is_control_flow, case.nodes)):
        return Unrolled(case, Bodies())
    flat = _Unroller(case, catalogue)
    for node in case.nodes:
        flat.add(node)
    read = {name for node in flat.nodes for name in node.reads}
    constants = {name: value for name, value in flat.constants.items() if name in read or name in flat.decisions}
    delivery: Any = case.delivery | dict.fromkeys(constants, "constant")
    whole = replace(case, nodes=tuple(flat.nodes), values=case.values | constants, delivery=delivery)
    whole = replace(whole, packaging=case.packaging._replace(function=tuple(flat.function)))
    return Unrolled(whole, Bodies(tuple(flat.decisions)))


class _Unroller:
    def __init__(self, case: Case, catalogue: Catalogue) -> None:
        self._opsets, self._catalogue = case.opsets, catalogue
        self.nodes: list[Node] = []
        self.constants: dict[str, Any] = {}
        self.decisions: list[str] = []
        self.function = list(case.packaging.function)  # of a body, its first run
        self._known: dict[str, Any] = dict(case.values)
        self._taken = {*case.values, *defined_in(Graph(case.nodes, (), ()))}

    def add(self, node: Node) -> None:
        counts = len(self.nodes), len(self.decisions)
        if write_out := _WAYS.get(node.operator):
            with suppress(InvalidError, *_UNKNOWN):
                with suppress(NoReferenceError):
                    self._evaluate(node)  # only a valid node has a meaning to write out
                for result, name in zip(write_out(self, node), node.outputs, strict=True):
                    self._glue("Identity", result, output=name)
                return
        del self.nodes[counts[0] :], self.decisions[counts[1] :]
        self.nodes.append(node)
        with suppress(InvalidError, *_UNKNOWN):
            self._evaluate(node)

    def _evaluate(self, node: Node) -> None:
        results = outputs_of(call_of(node, self._known, self._opsets, self._catalogue))
        self._known.update((name, concrete(result)) for name, result in zip(node.outputs, results) if name)

    def _new(self, name: str) -> str:
        """Only the number differs, so an error that quotes the name keeps its gist."""
        numbered = (f"{name.rstrip(digits)}{number}" for number in count(len(self._taken)))
        self._taken.add(new := next(each for each in numbered if each not in self._taken))
        return new

    def _constant(self, value: Array) -> str:
        name = self._new("constant")
        self.constants[name] = self._known[name] = value
        return name

    def _glue(self, op_type: str, *inputs: str, output: str = "", **attrs: Any) -> str:
        """A node that stands for what control flow does itself. Raises if this opset lacks it for the type."""
        self.nodes.append(node := Node(op_type, inputs, (output or self._new(op_type),), attrs))
        with suppress(*_UNKNOWN):
            self._evaluate(node)
        return node.outputs[0]

    def _decided(self, name: str) -> Any:
        if name not in self._known:
            raise NoReferenceError
        self.decisions.append(name)
        return self._known[name].item()

    def _run(self, body: Graph, inputs: Sequence[str]) -> list[str]:
        if len(self.nodes) > _MOST_NODES or any((port.type or "").startswith("optional") for port in body.inputs):
            raise NoReferenceError
        names = {name: self._new(name) for name in defined_in(body)}
        body = renamed(body, names | {port.name: name for port, name in zip(body.inputs, inputs)})
        self.function = [names.get(name, name) for name in self.function]
        self.constants |= body.constants
        self._known |= body.constants
        for node in body.nodes:
            self.add(node)
        return [port.name for port in body.outputs]

    def _stacked(self, rows: Sequence[str], axis: int = 0) -> str:
        if self._opsets[""] < 13:
            return self._glue("Concat", *(self._glue("Unsqueeze", row, axes=[axis]) for row in rows), axis=axis)
        axes = self._constant(np.array([axis], INT64))
        return self._glue("Concat", *(self._glue("Unsqueeze", row, axes) for row in rows), axis=axis)

    def if_(self, node: Node) -> list[str]:
        self._decided(node.inputs[0])
        body = branch_taken(node, self._known)
        assert body
        return self._run(body, ())

    def loop(self, node: Node) -> list[str]:
        limit, condition, *carried = (*node.inputs, "")[: max(len(node.inputs), 2)]
        going = condition or self._constant(np.array(True))
        trips = self._decided(limit) if limit else _MOST_NODES
        rows: list[list[str]] = []
        while len(rows) < trips and (not condition or self._decided(going)):
            trip = self._constant(np.array(len(rows), INT64))
            going, *results = self._run(node.attrs["body"], [trip, going, *carried])
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        if not rows:
            raise NoReferenceError
        return [*carried, *map(self._stacked, zip(*rows))]

    def scan(self, node: Node) -> list[str]:
        if self._opsets[""] < 9:  # which has a batch axis
            raise NoReferenceError
        attrs, scans = node.attrs, node.attrs["num_scan_inputs"]
        states, scanned = list(node.inputs[:-scans]), node.inputs[-scans:]
        zeros = [0] * (scans + len(node.outputs))
        axes, backward = (attrs.get(f"scan_input_{part}") or zeros for part in ("axes", "directions"))
        length, rows = self._known[scanned[0]].shape[axes[0]], []
        for step in range(length):
            elements = [
                self._glue("Gather", name, self._constant(np.array(length - 1 - step if back else step)), axis=axis)
                for name, axis, back in zip(scanned, axes, backward)
            ]
            results = self._run(attrs["body"], [*states, *elements])
            states = results[: len(states)]
            rows.append(results[len(states) :])
        axes, backward = (attrs.get(f"scan_output_{part}") or zeros for part in ("axes", "directions"))
        columns = zip(zip(*rows), axes, backward)
        return [*states, *(self._stacked(each[::-1] if back else each, axis) for each, axis, back in columns)]

    def sequence_map(self, node: Node) -> list[str]:
        rows = []
        for at in range(len(self._known[node.inputs[0]].items)):
            position = self._constant(np.array(at, INT64))
            elements = [
                self._glue("SequenceAt", name, position) if type(self._known[name]) is values.Sequence else name
                for name in node.inputs
            ]
            rows.append(self._run(node.attrs["body"], elements))
        if not rows:
            raise NoReferenceError
        return [self._glue("SequenceConstruct", *each) for each in zip(*rows)]


_WAYS: dict[str, Callable[[_Unroller, Node], list[str]]] = {
    "If": _Unroller.if_,
    "Loop": _Unroller.loop,
    "Scan": _Unroller.scan,
    "SequenceMap": _Unroller.sequence_map,
}
