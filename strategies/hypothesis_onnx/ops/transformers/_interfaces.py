"""What the text generation operators demand of the inputs and outputs of their subgraphs.

The schemas are silent on this, so the rules follow the contracts that the kernels state.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Graph, Port
from hypothesis_onnx.dtypes import FLOAT, FLOAT16, INT32, TENSOR_TYPE
from hypothesis_onnx.ops.transformers._language_models import GPT, T5
from hypothesis_onnx.rules import Rule

_FIRST_STEP_OUTPUTS = ("logits", "encoder_hidden_states", "present_key_self_0", "present_value_self_0")
_FLOAT_TYPES = {TENSOR_TYPE[FLOAT], TENSOR_TYPE[FLOAT16]}


class _Interface(NamedTuple):
    graph: Graph
    input_names: Sequence[str]  # of the first ports
    output_names: Sequence[str]
    is_counted: bool  # it has as many ports as whole layers need
    layers: int
    tokens: Sequence[Port]
    floats: Sequence[Port]  # these have one type
    state: Sequence[Port]  # the port that declares the number and size of the heads
    state_rank: int = 4


def _shares_buffer(graph: Graph) -> bool:
    return any(port.name == "past_sequence_length" for port in graph.inputs)


def _gpt_decoder(graph: Graph) -> _Interface:
    inputs, outputs = graph.inputs, graph.outputs
    is_counted = len(outputs) > 1 and 2 <= len(inputs) - len(outputs) <= 5
    names = ("input_ids", "position_ids", "attention_mask", "past_0"), ("logits", "present_0")
    return _Interface(
        graph, *names, is_counted, len(outputs) - 1, inputs[:3], inputs[3:4] + outputs[:2], inputs[3:4], 5
    )


def _cross_decoder(graph: Graph, family: int) -> _Interface:
    inputs, outputs = graph.inputs, graph.outputs
    given = [port.name for port in inputs]
    names = ["input_ids"]
    if family == T5:
        names += ["encoder_input_ids"] * (given[1:2] == ["encoder_input_ids"]) + ["encoder_attention_mask"]
    tokens = len(names)
    names += ["encoder_hidden_states"] * (given[tokens : tokens + 1] == ["encoder_hidden_states"])
    pasts, layers = len(inputs) - len(names), len(outputs) // 2
    is_counted = pasts >= 4 and pasts % 4 in ((1, 3) if _shares_buffer(graph) else (0,)) and len(outputs) % 2 == 1
    floats = inputs[tokens : len(names) + 4 * min(layers, pasts // 4)] + outputs
    return _Interface(
        graph, names, ("logits",), is_counted and layers > 0, layers, inputs[:tokens], floats, outputs[1:2]
    )


def _encoder(graph: Graph, family: int) -> _Interface:
    inputs, outputs = graph.inputs, graph.outputs
    names = ["encoder_input_ids", *["encoder_attention_mask"] * (family == T5)]
    if family == T5 and len(inputs) == 2:
        is_counted = len(outputs) % 2 == 0
        return _Interface(graph, names, ("present_key_cross_0",), is_counted, len(outputs) // 2, inputs, outputs, ())
    names.append("decoder_input_ids")
    is_counted = len(inputs) == len(names) and len(outputs) >= 6 and len(outputs) % 4 == 2
    tokens = inputs if family == T5 else inputs[1:]
    return _Interface(graph, names, _FIRST_STEP_OUTPUTS, is_counted, len(outputs) // 4, tokens, outputs, outputs[2:3])


def _interfaces(call: Call) -> list[_Interface]:
    family, attrs = call.attr("model_type"), call.attrs
    if family == GPT:
        return [_gpt_decoder(attrs[name]) for name in ("decoder", "init_decoder") if name in attrs]
    return [_cross_decoder(attrs["decoder"], family), _encoder(attrs["encoder"], family)]


def _each(holds: Callable[[_Interface], object]) -> Callable[[Call], bool]:
    return lambda call: all(map(holds, _interfaces(call)))


def _is_named(interface: _Interface) -> bool:
    sides = (interface.graph.inputs, interface.input_names), (interface.graph.outputs, interface.output_names)
    return all([port.name for port in ports[: len(names)]] == list(names) for ports, names in sides)


def _is_typed(interface: _Interface) -> bool:
    floats = {port.type for port in interface.floats if port.type}
    are_integers = all(port.type in (None, TENSOR_TYPE[INT32]) for port in interface.tokens)
    return are_integers and len(floats) <= 1 and floats <= _FLOAT_TYPES


def _is_ranked(interface: _Interface) -> bool:
    return all(port.shape is None or len(port.shape) == interface.state_rank for port in interface.state)


def _share_buffers_alike(call: Call) -> bool:
    first = call.attrs.get("init_decoder") if call.attr("model_type") == GPT else None
    return first is None or _shares_buffer(first) == _shares_buffer(call.attrs["decoder"])


INTERFACE_RULES = (
    Rule(
        "encoder-given",
        lambda call: call.attr("model_type") == GPT or "encoder" in call.attrs,
        "An encoder-decoder model has an encoder.",
    ),
    Rule(
        "subgraph-port-count",
        _each(lambda interface: interface.is_counted),
        "A subgraph has the inputs and outputs of its model type, and the past and present states of whole layers.",
    ),
    Rule("subgraph-port-names", _each(_is_named), "The first inputs and outputs of a subgraph have fixed names."),
    Rule(
        "subgraph-port-types",
        _each(_is_typed),
        "Tokens and masks are int32. The logits and states of a subgraph are all float or all float16.",
        lenient=True,
    ),
    Rule("subgraph-state-rank", _each(_is_ranked), "A state has rank 4, or 5 where it holds both key and value."),
    Rule(
        "subgraph-layers-agree",
        lambda call: len({each.layers for each in _interfaces(call)}) == 1,
        "The subgraph that runs first gives a state for each layer of the decoder.",
        # A search of one step never runs the decoder.
        lenient=True,
    ),
    Rule("subgraph-buffers-agree", _share_buffers_alike, "Both decoders take past_sequence_length, or neither does."),
)
