"""What should happen to a case. It follows from the case alone, never from how the case was made."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Graph, Node, Value
from hypothesis_onnx.declaration import Reference, declarations, shared_buffers_of
from hypothesis_onnx.dtypes import FLOATS, Array, Shape
from hypothesis_onnx.generation.huge_outputs import HUGE, Coordinates
from hypothesis_onnx.generation.sizes import bulk_of
from hypothesis_onnx.generation.values import is_tame
from hypothesis_onnx.nonfinite import UNTAME
from hypothesis_onnx.results import ELEMENT_LIMIT, Close, OversizedError, Satisfying, UnspecifiedError, in_proportion_to
from hypothesis_onnx.rules import Assumption, Rule
from hypothesis_onnx.schemas.catalogue import Catalogue
from hypothesis_onnx.schemas.signature import broken_schema_rule
from hypothesis_onnx.structure import OUTPUT_TYPES, broken_graph_rule, declares_falsely, declares_other_types

_NO_REFERENCE = "no reference"
_VAST_EMPTY = "an empty tensor has dimensions beyond what a runtime must index"
# NumPy's words for a shape whose dimensions overflow when they are multiplied, even if one of them is 0.
_SHAPE_OVERFLOWS = re.compile(
    r"array is too big|Maximum allowed dimension|too large|cannot reshape array of size 0 into shape .*\d{10}"
)
# The references of control-flow operators evaluate their bodies themselves, so `evaluated_calls` listens in.
_evaluated: ContextVar[list[tuple[Node, Call]] | None] = ContextVar("evaluated", default=None)


@dataclass(slots=True)
class Expectation:
    kind: Literal["valid", "invalid", "oversized", "unspecified"]
    outputs: list[Any] | None = None  # valid: a result per output, or None with no reference
    rules: tuple[Rule, ...] = ()  # invalid: the broken rules, the first being the one to report
    reason: str = ""  # unspecified: what is left open
    assumption: str = ""  # unspecified: the name of the broken assumption, if that is the cause
    shape: Shape | None = None  # oversized: the shape and size of the output at fault, if known
    nbytes: int = 0
    # oversized: that output's elements at given coordinates, for the few operators of `huge_outputs`
    elements_at: Callable[[Coordinates], Array | None] | None = None
    lenient: bool = False  # invalid: the breach of the first rule is harmless
    readings: tuple[Case, ...] = ()  # unspecified: the cases that it may be taken for, if they are few

    @property
    def may_be_valid(self) -> bool:
        """Whether no rule or assumption was found broken, as far as the references got."""
        return self.kind in ("valid", "oversized") or self.reason == _NO_REFERENCE


class InvalidError(Exception):
    def __init__(self, *rules: Rule, lenient: bool = False) -> None:
        self.rules, self.lenient = rules, lenient


class _AssumptionError(UnspecifiedError):
    def __init__(self, assumption: Assumption, call: Call) -> None:
        super().__init__(assumption.source)
        self.assumption, self.call = assumption, call


class NoReferenceError(Exception):
    """The call is valid, and nothing says what it returns."""


def expect(case: Case, catalogue: Catalogue) -> Expectation:
    """The expectation for a case. References meet NaN and overflow, so callers may want NumPy's warnings off."""
    if broken := broken_graph_rule(case.nodes, case.values, case.outputs):
        return Expectation("invalid", rules=(broken,), lenient=bool(broken.lenient))
    try:
        results = evaluate(case.nodes, case.values, case.opsets, catalogue)
        if not all(_can_share_buffers(case, node) for node in case.nodes if shared_buffers_of(node.operator)):
            raise UnspecifiedError("an output that must share the memory of an input cannot be bound to it")
        outputs = [results[port.name] for port in case.outputs]
        if declares_other_types(case, outputs):
            raise InvalidError(OUTPUT_TYPES)
        if case.packaging.declared and declares_falsely(case, results):
            raise UnspecifiedError("a value does not have the type and shape that the model declares")
        return Expectation("valid", outputs)
    except InvalidError as invalid:
        return Expectation("invalid", rules=invalid.rules, lenient=invalid.lenient)
    except _AssumptionError as error:
        node, assumption = case.nodes[0], error.assumption
        is_alone = len(case.nodes) == 1 and not node.subgraphs
        attrs = assumption.readings(error.call) if assumption.readings and is_alone else ()
        readings = tuple([replace(case, nodes=(replace(node, attrs=each),)) for each in attrs])
        return Expectation("unspecified", reason=assumption.source, assumption=assumption.name, readings=readings)
    except UnspecifiedError as unspecified:
        return Expectation("unspecified", reason=str(unspecified))
    except OversizedError as oversized:
        shape = oversized.shape if len(case.nodes) == 1 else None
        huge = HUGE.get(case.nodes[0].operator) if shape else None
        call = call_of(case.nodes[0], case.values, case.opsets, catalogue) if huge else None
        elements_at = partial(huge.elements, call, shape) if huge and call and shape else None
        return Expectation("oversized", shape=shape, nbytes=oversized.nbytes, elements_at=elements_at)
    except NoReferenceError:
        return Expectation("valid") if len(case.nodes) == 1 else Expectation("unspecified", reason=_NO_REFERENCE)


def _can_share_buffers(case: Case, node: Node) -> bool:
    """Only the model's own inputs and outputs can be bound."""
    fed, returned = case.feeds, {port.name for port in case.outputs}
    return not case.packaging.function_twice and all(
        node.inputs[source] in fed and node.outputs[output] in returned
        for source, output in shared_buffers_of(node.operator).items()
    )


def concrete(result: Any) -> Any:
    """One value that a result stands for."""
    if isinstance(result, Close):
        return result.rounded()
    if isinstance(result, Satisfying):
        if result.example is None:
            raise NoReferenceError
        return result.example
    return result


def evaluate(
    nodes: Iterable[Node],
    given: Mapping[str, Value],
    opsets: dict[str, int],
    catalogue: Catalogue,
    settle: Callable[[Any], Any] = concrete,
) -> dict[str, Any]:
    """The result of every value of a graph. `settle` turns a result into the value that later nodes read."""
    results: dict[str, Any] = dict(given)
    scope: dict[str, Value] = dict(given)
    unsettled: tuple[str, ...] = ()
    for node in nodes:
        scope.update((name, settle(results[name])) for name in unsettled if name)
        call = call_of(node, scope, opsets, catalogue)
        if (evaluated := _evaluated.get()) is not None:
            evaluated.append((node, call))
        results.update(zip(node.outputs, outputs_of(call)))
        unsettled = node.outputs
    return results


def evaluated_calls(case: Case, catalogue: Catalogue) -> list[tuple[Node, Call]]:
    """The calls that the references make, in order and in subgraphs too, as far as they get."""
    calls: list[tuple[Node, Call]] = []
    if len(case.nodes) == 1 and not (node := case.nodes[0]).subgraphs:  # no call depends on a result
        with suppress(UnspecifiedError):
            calls.append((node, call_of(node, case.values, case.opsets, catalogue)))
        return calls
    token = _evaluated.set(calls)
    try:
        with suppress(InvalidError, UnspecifiedError, OversizedError, NoReferenceError):
            evaluate(case.nodes, case.values, case.opsets, catalogue)
    finally:
        _evaluated.reset(token)
    return calls


def run_subgraph(call: Call, graph: Graph, inputs: Iterable[Value]) -> list[Any]:
    """The outputs of a subgraph of `call`, for the references of control-flow operators."""
    given = {**call.scope, **graph.constants, **{port.name: value for port, value in zip(graph.inputs, inputs)}}
    results = evaluate(graph.nodes, given, call.opsets, call.schema.catalogue)
    return [results[port.name] for port in graph.outputs]


def call_of(node: Node, scope: Mapping[str, Value], opsets: dict[str, int], catalogue: Catalogue) -> Call:
    schema = catalogue.schema(node.operator, opsets.get(node.domain, 0))
    if schema is None or schema.deprecated:
        raise UnspecifiedError(f"the runtime has no schema for {node.operator} in this opset")
    try:
        inputs = [scope[name] if name else None for name in node.inputs]
    except KeyError as missing:
        raise UnspecifiedError(f"nothing defines {missing}") from None
    return Call(schema, opsets, inputs, node.attrs, tuple(map(bool, node.outputs)), (), scope)


def outputs_of(call: Call) -> tuple[Any, ...]:
    """The reference's results for a call; raises unless the call is valid."""
    if broken := broken_schema_rule(call):
        raise InvalidError(broken)
    declaration = declarations().get(call.schema.operator)
    if declaration is None:
        raise UnspecifiedError(f"{call.schema.operator} is known only by its schema")
    rules = declaration.rules_for(call.schema.version)
    for rule in rules:
        if not rule.holds(call):
            if isinstance(rule, Assumption):
                raise _AssumptionError(rule, call)
            later = rules[rules.index(rule) + 1 :]
            raise InvalidError(rule, *_also_broken(call, later), lenient=rule.is_lenient_for(call))
    untame = []
    for index, value in enumerate(call.inputs):
        if type(value) is np.ndarray:
            if not value.size:
                if math.prod(filter(None, value.shape)) > ELEMENT_LIMIT:
                    raise UnspecifiedError(_VAST_EMPTY)
            elif not declaration.extremes and value.dtype in FLOATS and not is_tame(value):
                untame.append(index)
    if untame and not declaration.nonfinite:
        raise UnspecifiedError(UNTAME)
    if declaration.reference is None:
        raise NoReferenceError
    if untame and declaration.nonfinite:
        return declaration.nonfinite.results(call, untame, partial(_results, declaration.reference))
    return _results(declaration.reference, call)


def doubts_about(call: Call) -> list[Rule]:
    """What the spec does not settle about a valid call."""
    declaration = declarations().get(call.schema.operator)
    doubts = declaration.doubts if declaration else ()
    return [each for each in doubts if each.since <= call.opset <= each.until and not each.holds(call)]


def _results(reference: Reference, call: Call) -> tuple[Any, ...]:
    try:
        outputs = in_proportion_to(partial(bulk_of, call), partial(reference, call))
    except ValueError as error:
        # An attribute can give an empty input vast dimensions, as when a width of 0 is split among 2**62 heads.
        has_empty = any(type(each) is np.ndarray and not each.size for each in call.inputs)
        if has_empty and _SHAPE_OVERFLOWS.search(str(error)):
            raise UnspecifiedError(_VAST_EMPTY) from None
        raise
    return tuple(
        np.asarray(each) if isinstance(each, np.generic) else each
        for each in (outputs if isinstance(outputs, tuple) else (outputs,))
    )


def _also_broken(call: Call, later: tuple[Rule, ...]) -> list[Rule]:
    """A runtime checks in its own order, so it may name any rule that is broken. That matters only for `errors`."""
    broken = []
    for rule in later if any(each.errors for each in later) else ():
        # These rules assume one that does not hold.
        with suppress(ArithmeticError, LookupError, ValueError, TypeError, AttributeError):
            if not rule.holds(call):
                broken.append(rule)
    return broken
