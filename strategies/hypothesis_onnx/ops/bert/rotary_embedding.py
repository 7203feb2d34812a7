"""The contrib RotaryEmbedding, and MRotaryEmbedding."""

from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array, Shape
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    Inexact,
    draw_heads,
    draw_length,
    merge_heads,
    shape_among,
    split_heads,
    within,
)
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    flags,
    has_rank,
    has_shape,
    is_empty,
    one_of,
    rank_between,
)
from hypothesis_onnx.schemas.catalogue import Schema


def rotate(x: Array, cos: Array, sin: Array, interleaved: object) -> Inexact:
    """Rotate the start of each head of `x` (batch, heads, length, size) by angles shaped (batch, length, pairs)."""
    pairs = cos.shape[-1]
    real = slice(0, 2 * pairs, 2) if interleaved else slice(pairs)
    imaginary = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    y, terms = Inexact.exactly(x)
    turn = (wide(cos) + 1j * wide(sin))[:, None]
    points = y[..., real] + 1j * y[..., imaginary]
    turned = points * turn
    y[..., real], y[..., imaginary] = turned.real, turned.imag
    terms[..., real] = terms[..., imaginary] = np.abs(turned)
    return Inexact(y, terms * (2 * dtypes.epsilon(x.dtype)))


def _needs_heads(schema: Schema) -> bool:
    """Whether an input of rank 3 needs num_heads. One operator can take the head size from its caches."""
    return schema.operator != "com.microsoft::RotaryEmbedding"


def draw_input(draw: Draw) -> tuple[Array, Shape, int, dict[str, Any]]:
    """The input, its batch and length, the number of rotated pairs, and the attributes."""
    batch, heads, length = draw.integer(1, 3), draw_heads(draw, draw.integer(1, 3)), draw_length(draw)
    pairs = draw.choice((32, 64, 40, 48, 33, 128) if draw.room else (1, 2, 3, 4, 8, 9, 7, 16, 17, 33))
    unrotated = draw.choice((0, 0, 0, 2, 6))
    size, flat = 2 * pairs + unrotated, draw.chance()
    partial = unrotated or draw.chance(0.2)
    attrs = {
        "num_heads": heads if partial or (flat and _needs_heads(draw.schema)) or draw.chance() else None,
        "rotary_embedding_dim": 2 * pairs if partial else draw.maybe(0, 0.2),
        "interleaved": draw.choice((None, 1, 0, 1)),
        "is_packed_batching": draw.maybe(1, 0.1),
    }
    x = draw.tensor(0, (batch, length, heads * size) if flat else (batch, heads, length, size))
    return x, (batch, length), pairs, attrs


def draw_angles(draw: Draw, shape: Shape) -> tuple[Array, Array]:
    return draw.tensor(0, shape, between=(-1, 1)), draw.tensor(0, shape, between=(-1, 1))


def _draw_rows(draw: Draw, tokens: Shape) -> int:
    return 1 if draw.chance(0.02) else tokens[1] + draw.integer(0, 3)


def contrib_rotary_calls(draw: Draw) -> Call:
    x, tokens, pairs, attrs = draw_input(draw)
    rows = _draw_rows(draw, tokens)
    if rows < tokens[1] or draw.chance(0.65):
        positions = draw.tensor(INT64, tokens, between=(0, rows - 1))
    else:
        positions = draw.array([draw.integer(0, rows - tokens[1])])
    return draw.call(x, positions, *draw_angles(draw, (rows, pairs)), scale=draw.maybe(1.0, 0.1), **attrs)


def multimodal_calls(draw: Draw) -> Call:
    x, tokens, pairs, attrs = draw_input(draw)
    rows = _draw_rows(draw, tokens)
    first, second = sorted(draw.integers(2, 0, pairs))
    return draw.call(
        x,
        draw.tensor(INT64, (3, *tokens), between=(0, rows - 1)),
        *draw_angles(draw, (rows, pairs)),
        mrope_section=[pairs - second, second - first, first],
        mrope_layout=draw.choice((None, 1, 0, 1)),
        scale=draw.maybe(0.5, 0.02),
        **attrs,
    )


def token_shape(call: Call) -> Shape:
    return call[0].shape[0], call[0].shape[-2]


def head_size(call: Call) -> int:
    x, heads = call[0], call.attr("num_heads", 0)
    return int(x.shape[3] if x.ndim == 4 else x.shape[2] // heads if heads else 2 * call[2].shape[-1])


def pair_count(call: Call) -> int:
    return int(call.attr("rotary_embedding_dim") or head_size(call)) // 2


def rotated(call: Call, cos: Array, sin: Array) -> Close:
    x, interleaved = call[0], call.attr("interleaved")
    if x.ndim == 4:
        return rotate(x, cos, sin, interleaved).close(x.dtype)
    heads = split_heads(x, x.shape[2] // head_size(call))
    return rotate(heads, cos, sin, interleaved).rearranged(merge_heads).close(x.dtype)


def _positions(call: Call) -> Array:
    """A single position is that of the first token."""
    return call[1] if call[1].ndim >= 2 else call[1].reshape(1, 1) + np.arange(call[0].shape[-2])


def contrib_rotary_embedding(call: Call) -> Close:
    rows = _positions(call)
    return rotated(call, call[2][rows], call[3][rows])


def multimodal_rotary_embedding(call: Call) -> Close:
    sections, pair = np.array(call.attrs["mrope_section"]), np.arange(pair_count(call))
    if call.attr("mrope_layout"):
        stream = np.where(pair < 3 * sections[pair % 3], pair % 3, 0)
    else:
        stream = np.repeat(np.arange(3), sections)
    rows = call[1].transpose(1, 2, 0)[..., stream]
    return rotated(call, call[2][rows, pair], call[3][rows, pair])


INPUT_RULES = [
    rank_between(0, 3, 4, name="input"),
    Assumption(
        "heads-present",
        lambda call: all(call[0].shape[1::2] if call[0].ndim == 4 else call[0].shape[2:]),
        "An empty head has no pairs.",
    ),
    Refusable("tokens-present", lambda call: call[0].size, "There is at least one token."),
    flags("interleaved", "is_packed_batching"),
    Refusable(
        "num_heads-agrees",
        lambda call: call[0].ndim == 3 or call.attr("num_heads", 0) in (0, call[0].shape[1]),
        "num_heads is described only for an input of rank 3.",
    ),
    Rule(
        "sizes-non-negative",
        lambda call: call.attr("num_heads", 0) >= 0 and call.attr("rotary_embedding_dim", 0) >= 0,
        "num_heads and rotary_embedding_dim are counts.",
    ),
    Rule(
        "num_heads-given",
        lambda call: call[0].ndim == 4 or call.attr("num_heads") or not _needs_heads(call.schema),
        "num_heads must be provided for an input of rank 3.",
    ),
]
HEAD_RULES = [
    Rule(
        "heads-divide",
        lambda call: (
            call[0].ndim == 4
            or ((size := head_size(call)) and call[0].shape[2] % ((call.attr("num_heads") or 1) * size) == 0)
        ),
        "hidden_size is num_heads * head_size.",
    ),
    Rule(
        "rotary-within-head",
        lambda call: call.attr("rotary_embedding_dim", 0) <= head_size(call),
        "rotary_embedding_dim is at most head_size.",
    ),
    Rule(
        "rotary-even",
        lambda call: (call.attr("rotary_embedding_dim") or head_size(call)) % 2 == 0,
        "Elements are rotated in pairs, so their number is even.",
    ),
]

_CONTRIB_RULES = [
    *INPUT_RULES,
    has_rank(2, 2, name="cos_cache"),
    has_shape(3, lambda call: call[2].shape, name="sin_cache", described="that of cos_cache"),
    Rule(
        "num_heads-with-rotary-dim",
        lambda call: call.attr("num_heads") or not call.attr("rotary_embedding_dim"),
        "rotary_embedding_dim is used with num_heads.",
        lenient=lambda call: call[0].ndim == 4,
    ),
    *HEAD_RULES,
    Rule(
        "cache-width",
        lambda call: call[2].shape[1] in (pair_count(call), head_size(call) // 2),
        "The caches have head_size / 2 or rotary_embedding_dim / 2 columns.",
    ),
    Assumption(
        "cache-rotated",
        lambda call: call[2].shape[1] == pair_count(call),
        "Nothing says which columns of a wider cache a partial rotation reads.",
    ),
]
_POSITION_RULES = [
    Rule(
        "positions-range",
        lambda call: within(call[1], 0, len(call[2]) - (1 if call[1].ndim >= 2 else call[0].shape[-2])),
        "Each position is a row of the caches.",
        lenient=is_empty,
    ),
    Assumption("scale-neutral", lambda call: call.attr("scale", 1) == 1, "Nothing says what scale applies to."),
]

declare(
    "com.microsoft::RotaryEmbedding",
    contrib_rotary_calls,
    [
        *_CONTRIB_RULES,
        Rule("position_ids-tensor", lambda call: call[1].ndim, "position_ids has rank 1 or 2.", lenient=True),
        shape_among(
            1, lambda call: ((1,), token_shape(call)), name="position_ids", described="(1) or (batch, sequence)"
        ),
        *_POSITION_RULES,
    ],
    contrib_rotary_embedding,
    nonfinite=Confined(),
)
declare(
    "com.microsoft::MRotaryEmbedding",
    multimodal_calls,
    [
        *_CONTRIB_RULES,
        one_of("mrope_layout", 0, 1),
        Rule(
            "sections-sum",
            lambda call: (
                len(parts := call.attrs["mrope_section"]) == 3 and min(parts) >= 0 and sum(parts) == pair_count(call)
            ),
            "mrope_section is 3 non-negative integers whose sum is half the rotated dimension.",
        ),
        has_shape(1, lambda call: (3, *token_shape(call)), name="position_ids", described="(3, batch, sequence)"),
        *_POSITION_RULES,
    ],
    multimodal_rotary_embedding,
    nonfinite=Confined(),
)
