"""Tiny language models, as the subgraphs that the text generation operators run.

A model adds up integers that it is fed (tokens, positions, masks, its cache) and looks its logits up in a table under
that sum. So it loads quickly, a wrong feed changes its output, and a reference can predict it without running it.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Graph, Node, Port
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import FLOAT, INT32, INT64, Array
from hypothesis_onnx.generation import values
from hypothesis_onnx.results import wide

GPT, T5, WHISPER = 0, 1, 2  # values of model_type
TABLE_ROWS = 13

_INTEGERS, _FLOATS = dtypes.TENSOR_TYPE[INT32], dtypes.TENSOR_TYPE[FLOAT]
_HEAD = ("batch", 1, "length", 1)
_CROSS_HEAD = ("batch", 1, "source", "width")
_BEAM_PORTS = (Port("beam_width", _INTEGERS, (1,)), Port("cache_indirection", _INTEGERS, ("rows", "beams", "longest")))
_CONSTANTS = {
    "rows": np.array(TABLE_ROWS, INT32),
    **{f"axes{name}": np.array(list(map(int, name)), INT64) for name in ("1", "2", "12", "13", "024", "123", "0234")},
}


class Layout(NamedTuple):
    """The inputs and outputs of a model, and how it learns of earlier tokens."""

    family: int
    memory: str  # none, its cache, or being fed the whole sequence
    layers: int
    shared_buffer: bool  # past and present are one buffer, and past_sequence_length is fed
    encoder_logits: bool  # the encoder runs the first decoding step
    extra_feeds: bool  # the decoder takes the encoder's hidden states and, for T5, its input
    masked: bool = False  # it has the attention operator for which a search also feeds its beams' cache indirection
    cross_scores: bool = False  # the decoder also returns the scores of each layer's cross attention


@cache
def _layouts(family: int, shared: bool) -> list[Layout]:
    """The layouts of a family with or without a shared buffer, the simplest first."""
    memories = ("none", "cache") if family == GPT else ("cache", "none", "sequence")
    encoders = {GPT: [(False, False)], T5: [(False, False), (True, False), (True, True)]}
    return [
        Layout(family, memory, layers, shared, *encoder, masked)
        for layers, memory, masked in product((1, 2), memories, (False, True) if shared and family != GPT else (False,))
        for encoder in encoders.get(family, [(True, False), (True, True)])
        if not (shared and memory == "cache")
    ]


class _Builder:
    def __init__(self, *inputs: Port) -> None:
        self.inputs = list(inputs)
        self.outputs: list[Port] = []
        self.nodes: list[Node] = []

    def add(self, op_type: str, *inputs: str, **attrs: Any) -> str:
        name = f"step{len(self.nodes)}"
        self.nodes.append(Node(op_type, inputs, (name,), attrs))
        return name

    def emit(self, port: Port, op_type: str, *inputs: str, **attrs: Any) -> str:
        self.nodes.append(Node(op_type, inputs, (port.name,), attrs))
        self.outputs.append(port)
        return port.name

    def floats(self, integers: str, axes: str) -> str:
        return self.add("Unsqueeze", self.add("Cast", integers, to=dtypes.CODE[FLOAT]), axes)

    def total(self, floats: str, axes: str) -> str:
        """The sum for each sequence of the batch, as a column of integers."""
        summed = self.add("Cast", self.add("ReduceSum", floats, axes, keepdims=0), to=dtypes.CODE[INT32])
        return self.add("Unsqueeze", summed, "axes1")

    def logits(self, vocabulary: int, key: str, *terms: str) -> None:
        for term in terms:
            key = self.add("Add", key, term)
        # Mod lets any token through, so that what happens to a wild one is up to the operator.
        row = self.add("Mod", key, "rows")
        self.emit(Port("logits", _FLOATS, ("batch", "fed", vocabulary)), "Gather", "table", row)
        self.outputs.insert(0, self.outputs.pop())

    def graph(self) -> Graph:
        read = {name for node in self.nodes for name in node.inputs}
        constants = {name: value for name, value in _CONSTANTS.items() if name in read}
        return Graph(tuple(self.nodes), tuple(self.inputs), tuple(self.outputs), constants)


def _tokens(name: str, length: int | str) -> Port:
    return Port(name, _INTEGERS, ("batch", length))


def _heads(prefix: str, kind: str, layers: int, shape: tuple[int | str, ...]) -> list[Port]:
    return [Port(f"{prefix}_{part}_{kind}_{at}", _FLOATS, shape) for at in range(layers) for part in ("key", "value")]


def _gpt_decoder(layout: Layout, vocabulary: int) -> _Builder:
    net = _Builder(_tokens("input_ids", "fed"), _tokens("position_ids", "fed"), _tokens("attention_mask", "length"))
    terms = ["input_ids"]
    for layer in range(layout.layers):
        net.inputs.append(Port(f"past_{layer}", _FLOATS, (2, "batch", 1, "past", 1)))
        present = Port(f"present_{layer}", _FLOATS, (2, *_HEAD))
        if layout.memory == "cache" and layer == layout.layers - 1:
            fed = net.floats("input_ids", "axes024")
            net.emit(present, "Concat", f"past_{layer}", net.add("Concat", fed, fed, axis=0), axis=3)
            terms = [net.total(present.name, "axes0234"), net.add("ReduceSum", "attention_mask", "axes1")]
        else:
            net.emit(present, "Identity", f"past_{layer}")
    net.logits(vocabulary, "position_ids", *terms)
    return net


def _cross_decoder(layout: Layout, vocabulary: int) -> _Builder:
    net = _Builder(_tokens("input_ids", "fed" if layout.memory == "sequence" else 1))
    if layout.family == T5:
        net.inputs += [_tokens("encoder_input_ids", "source")] * layout.extra_feeds
        net.inputs.append(_tokens("encoder_attention_mask", "source"))
    net.inputs += [Port("encoder_hidden_states", _FLOATS, ("batch", "source", "width"))] * layout.extra_feeds
    pasts = _heads("past", "self", layout.layers, ("batch", 1, "past", 1))
    net.inputs += pasts + _heads("past", "cross", layout.layers, _CROSS_HEAD)
    history = net.add("ReduceSum", "input_ids", "axes1") if layout.memory == "sequence" else "input_ids"
    for past, present in zip(pasts, _heads("present", "self", layout.layers, _HEAD)):
        if layout.memory == "cache" and past is pasts[-1]:
            net.emit(present, "Concat", past.name, net.floats("input_ids", "axes13"), axis=2)
            history = net.total(present.name, "axes123")
        else:
            net.emit(present, "Identity", past.name)
    cross = net.inputs[-1].name
    net.logits(vocabulary, history, net.total(cross, "axes123"))
    if layout.masked:
        inputs = (net.add("ReduceSum", cross, "axes2", keepdims=0), cross, cross)
        net.nodes.append(
            Node("DecoderMaskedMultiHeadAttention", inputs, ("attended",), {"num_heads": 1}, "com.microsoft")
        )
    for layer in range(layout.layers * layout.cross_scores):
        scores = net.add("Unsqueeze", net.add("ReduceSum", cross, "axes13", keepdims=0), "axes12")
        net.emit(Port(f"output_cross_qk_{layer}", _FLOATS, ("batch", 1, 1, "source")), "Identity", scores)
    return net


def _encoder(layout: Layout, vocabulary: int) -> _Builder:
    if layout.family == T5:
        net = _Builder(_tokens("encoder_input_ids", "source"), _tokens("encoder_attention_mask", "source"))
        hidden = net.floats(net.add("Add", "encoder_input_ids", "encoder_attention_mask"), "axes2")
    else:
        net = _Builder(Port("encoder_input_ids", _FLOATS, ("batch", "source", "width")))
        hidden = net.add("Sign", "encoder_input_ids")
    cross = net.add("Unsqueeze", hidden, "axes1")
    if layout.encoder_logits:
        net.inputs.append(_tokens("decoder_input_ids", "length"))
        history = "decoder_input_ids" if layout.memory == "none" else net.add("ReduceSum", "decoder_input_ids", "axes1")
        net.logits(vocabulary, history, net.total(cross, "axes123"))
        net.emit(Port("encoder_hidden_states", _FLOATS, ("batch", "source", "width")), "Identity", hidden)
        fed = net.floats("decoder_input_ids", "axes13")
        for port in _heads("present", "self", layout.layers, _HEAD):
            net.emit(port, "Identity", fed)
    for port in _heads(
        "present", "cross", layout.layers, ("batch", 1, "source", 1 if layout.family == T5 else "width")
    ):
        net.emit(port, "Identity", cross)
    return net


@lru_cache(maxsize=2048)
def _subgraphs(layout: Layout, vocabulary: int) -> dict[str, Graph]:
    """A model's subgraphs by attribute, without the table."""
    decoder = (_gpt_decoder if layout.family == GPT else _cross_decoder)(layout, vocabulary)
    decoder.inputs += [Port("past_sequence_length", _INTEGERS, (1,))] * layout.shared_buffer
    decoder.inputs += _BEAM_PORTS * layout.masked
    if layout.family == GPT:
        return {"decoder": decoder.graph()}
    return {"decoder": decoder.graph(), "encoder": _encoder(layout, vocabulary).graph()}


def _with_table(graph: Graph, table: Array) -> Graph:
    if graph.outputs[0].name != "logits":
        return graph
    return Graph(graph.nodes, graph.inputs, graph.outputs, {**graph.constants, "table": table})


def draw_model(
    draw: Choices, family: int, vocabulary: int, *, cross_scores: bool = False
) -> tuple[dict[str, Graph], dict[str, Array]]:
    """A model's subgraphs by attribute, and the values that they read from the enclosing graph."""
    options = _layouts(family, draw.chance(0.8 if cross_scores else 0.06 if family == GPT else 0.2))
    # The lesser of two picks favours the layouts that are common and quick to load.
    layout = options[min(draw.integers(2, 0, len(options) - 1))]._replace(cross_scores=cross_scores)
    pool = values.pool(FLOAT, draw.choice(("normal", "normal", "negative", "positive")))
    table = draw.window(pool, (TABLE_ROWS, vocabulary))
    scope = {"table": table} if draw.chance(0.04) else {}
    plain = _subgraphs(layout, vocabulary)
    graphs = dict(plain) if scope else {name: _with_table(graph, table) for name, graph in plain.items()}
    if family == GPT and draw.chance(0.15):
        graphs["init_decoder"] = plain["decoder"] if scope else _with_table(plain["decoder"], table[::-1].copy())
    if draw.chance(0.04):
        # No generic mutation gives subgraphs that are each right, but belong to different models.
        other = _subgraphs(draw.choice(_layouts(family, draw.chance())), vocabulary)
        if family == GPT:
            graphs["init_decoder"] = _with_table(other["decoder"], table)
        else:
            graphs["encoder"] = _with_table(other["encoder"], table)
    return graphs, scope


@dataclass(slots=True)
class Model:
    layout: Layout
    table: Array
    first_table: Array  # for the first step

    def logits(self, sequences: Array, context: Array, first: bool) -> Array:
        """The logits after each sequence. `context` is the sum of everything else that the model is fed."""
        if self.layout.memory == "none":
            history = sequences[:, -1]
        else:
            history = sequences.sum(1) * (2 if self.layout.family == GPT else 1)
        return wide((self.first_table if first else self.table)[(history + context) % TABLE_ROWS])


def _same(graph: Graph | None, template: Graph) -> bool:
    return (
        graph is not None
        and (graph.inputs, graph.outputs) == (template.inputs, template.outputs)
        and [node.op_type for node in graph.nodes] == [node.op_type for node in template.nodes]
        and graph.nodes == template.nodes
        and all(
            (given := graph.constants.get(name)) is constant or np.array_equal(given, constant)  # type: ignore[arg-type]
            for name, constant in template.constants.items()
        )
    )


def _table(call: Call, graph: Graph) -> Array | None:
    table = graph.constants.get("table", call.scope.get("table"))
    if isinstance(table, np.ndarray) and table.dtype == FLOAT and table.ndim == 2 and len(table) == TABLE_ROWS:
        return table if table.size and np.abs(table).max() < 100 else None
    return None


def recognised_model(call: Call) -> Model | None:
    """The model of a call, if its subgraphs are those of `draw_model`."""
    family, decoder = call.attr("model_type"), call.attrs["decoder"]
    if (table := _table(call, decoder)) is None:
        return None
    for layout in _layouts(family, False) + _layouts(family, True):
        templates = _subgraphs(layout, table.shape[1])
        if all(_same(call.attrs.get(name), template) for name, template in templates.items()):
            break
    else:
        return None
    first = call.attrs["encoder"] if layout.encoder_logits else call.attrs.get("init_decoder", decoder)
    if "init_decoder" in call.attrs and not (family == GPT and _same(first, templates["decoder"])):
        return None
    first_table = table if first is decoder else _table(call, first)
    return Model(layout, table, first_table) if first_table is not None and first_table.shape == table.shape else None
