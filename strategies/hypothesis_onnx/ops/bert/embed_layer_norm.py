"""EmbedLayerNormalization."""

from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT32, Array
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.nn._standardizing import EPSILON_USABLE, draw_epsilon, standardize
from hypothesis_onnx.results import ELEMENT_LIMIT, Close, fits, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    excused,
    has_rank,
    has_shape,
    is_empty,
    one_of,
)

_IDS, SEGMENT_IDS, WORDS, _POSITIONS, SEGMENTS, _GAMMA, _BETA, _MASK, _POSITION_IDS = range(9)
_TABLES = {WORDS: "word_embedding", _POSITIONS: "position_embedding", SEGMENTS: "segment_embedding"}
WEIGHTS = {**_TABLES, _GAMMA: "gamma", _BETA: "beta"}
# How far a weight's scale and zero point are from it among the inputs of the quantised operator.
TO_SCALE, TO_ZERO_POINT = 6, 11


def draw_inputs(draw: Draw) -> list[Any]:
    tokens, hidden = (0 if draw.chance(0.02) else draw.integer(1, 3), draw.extent(low=1, high=9)), draw.extent(low=1)
    words, segments = draw.size(draw.integer(1, 6), 1000), draw.integer(0, 3)
    lengths = draw.tensor(INT32, (tokens[0], 1), between=(0, tokens[1]))
    return [
        draw.tensor(INT32, tokens, between=(0, words - 1)),
        draw.tensor(INT32, tokens, between=(0, segments - 1)) if segments else None,
        draw.tensor(WORDS, (words, hidden)),
        draw.tensor(WORDS, (max(tokens[1], 1) + draw.integer(0, 2), hidden)),
        draw.tensor(WORDS, (segments, hidden)) if segments else None,
        draw.tensor(WORDS, (hidden,)),
        draw.tensor(WORDS, (hidden,)),
        draw.maybe((np.arange(tokens[1]) < lengths).astype(INT32)),
    ]


def embedding_calls(draw: Draw) -> Call:
    inputs = draw_inputs(draw)
    batch, length = inputs[_IDS].shape
    positions = draw.tensor(INT32, (draw.choice((batch, 1)), length), between=(0, len(inputs[_POSITIONS]) - 1))
    outputs = draw.choice(((True, True), (True, True, True), (True,), (True, False, True)))
    return draw.call(
        *inputs,
        draw.maybe(positions),
        outputs=outputs,
        epsilon=draw_epsilon(draw),
        mask_index_type=draw.maybe(1, 0.2) if outputs[1:2] == (True,) else 0,
    )


def _quantized(call: Call) -> bool:
    return call.schema.op_type.startswith("Q")


def _lookups(call: Call) -> list[tuple[int, Array]]:
    """Each table's position among the inputs, with the rows that are read from it."""
    positions = None if _quantized(call) else call.optional(_POSITION_IDS)
    if positions is None:  # one past the table is enough, and an empty batch may be vastly long
        positions = np.arange(min(call[_IDS].shape[1], len(call[_POSITIONS]) + 1, ELEMENT_LIMIT))
    lookups = [(WORDS, call[_IDS]), (_POSITIONS, positions)]
    return lookups if call.optional(SEGMENT_IDS) is None else [*lookups, (SEGMENTS, call[SEGMENT_IDS])]


def _weight(call: Call, index: int) -> Array:
    if not _quantized(call):
        return wide(call[index])
    return (wide(call[index]) - call[index + TO_ZERO_POINT].item()) * call[index + TO_SCALE].item()  # type: ignore[no-any-return]


def embed_layer_normalization(call: Call) -> tuple[Close, ...]:
    dtype = FLOAT if _quantized(call) else call[WORDS].dtype
    fits((*call[_IDS].shape, call[_GAMMA].size), dtype)
    parts = [_weight(call, table)[rows] for table, rows in _lookups(call)]
    total, terms = sum(parts[1:], parts[0]), sum(map(np.abs, parts))
    rows = standardize(total, (2,), call.attr("epsilon"), input_error=terms * 2 * dtypes.epsilon(dtype))
    mask = call.optional(_MASK)
    if mask is None:
        words = Close(np.zeros(len(total), INT32), INT32, free=True)
    else:
        # The position of the first 0 and the number of words agree only for ones followed by zeros.
        count = (mask == 1).sum(axis=1)
        words = Close(count, INT32, free=(mask != (np.arange(mask.shape[1]) < count[:, None])).any(axis=1))
    return rows.affine(dtype, _weight(call, _GAMMA), _weight(call, _BETA)), words, Close(total, dtype, scale=terms)


SHAPE_RULES = [
    has_rank(_IDS, 2, name="input_ids"),
    has_shape(SEGMENT_IDS, lambda call: call[_IDS].shape, name="segment_ids", described="that of input_ids"),
    has_shape(_MASK, lambda call: call[_IDS].shape, name="mask", described="that of input_ids"),
    Assumption(
        "segments-used",
        lambda call: call.optional(SEGMENT_IDS) is not None or call.optional(SEGMENTS) is None,
        "Nothing says which rows of segment_embedding are read without segment_ids.",
    ),
    *[has_rank(index, 2, name=name) for index, name in _TABLES.items()],
    Rule(
        "hidden-sizes",
        lambda call: len({call[at].shape[1] for at in _TABLES if call.optional(at) is not None}) == 1,
        "Every embedding has hidden_size columns.",
    ),
    has_shape(_GAMMA, lambda call: call[WORDS].shape[1:], name="gamma", described="(hidden_size)"),
    has_shape(_BETA, lambda call: call[WORDS].shape[1:], name="beta", described="(hidden_size)"),
    Assumption("rows-present", lambda call: call[_GAMMA].size, "An empty row has no mean."),
]
VALUE_RULES = [
    Rule(
        "ids-range",
        lambda call: all(((rows >= 0) & (rows < len(call[table]))).all() for table, rows in _lookups(call)),
        "Every word, position and segment names a row of its embedding.",
        lenient=is_empty,
    ),
    EPSILON_USABLE,
]

declare(
    "com.microsoft::EmbedLayerNormalization",
    embedding_calls,
    [
        *SHAPE_RULES,
        Rule(
            "segments-together",
            lambda call: call.optional(SEGMENT_IDS) is None or call.optional(SEGMENTS) is not None,
            "segment_ids needs segment_embedding.",
            lenient=is_empty,
        ),
        Rule(
            "position_ids-shape",
            lambda call: (
                (ids := call.optional(_POSITION_IDS)) is None or ids.shape in (call[0].shape, (1, call[0].shape[1]))
            ),
            "The shape of position_ids is (batch_size, sequence_length) or (1, sequence_length).",
        ),
        *excused(lambda call: True, one_of("mask_index_type", 0, 1)),
        Refusable(
            "mask_index-announced",
            lambda call: call.attr("mask_index_type", 1) == call.wants(1),
            "mask_index_type tells shape inference whether mask_index is there.",
        ),
        *VALUE_RULES,
    ],
    embed_layer_normalization,
    nonfinite=Confined(),
)
