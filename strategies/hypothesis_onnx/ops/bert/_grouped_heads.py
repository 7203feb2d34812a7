"""What GroupQueryAttention and SparseAttention share: grouped operands, perhaps packed, and rotary caches."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    Inexact,
    activations,
    counts,
    has,
    moderate,
    not_empty,
    single_count,
    split_heads,
    together,
)
from hypothesis_onnx.ops.bert.rotary_embedding import draw_angles, rotate
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    flags,
    has_rank,
    has_shape,
)

PAST_KEY, PAST_VALUE = 3, 4


def draw_operands(draw: Draw, batch: int, length: int, size: int) -> tuple[list[Any], dict[str, Any]]:
    """query, key and value, and the attributes that count their heads."""
    kv_heads = draw.choice((1, 2, 4, 8) if draw.room else (1, 2, 1, 3))
    heads = kv_heads * draw.choice((1, 2, 4, 7) if draw.room and length < 100 else (1, 2, 1, 3))
    if draw.chance(0.3):
        operands = [activations(draw, 0, (batch, length, (heads + 2 * kv_heads) * size)), None, None]
    else:
        operands = [activations(draw, 0, (batch, length, count * size)) for count in (heads, kv_heads, kv_heads)]
    return operands, {"num_heads": heads, "kv_num_heads": kv_heads}


def draw_rotary(draw: Draw, rows: int, size: int) -> tuple[tuple[Any, Any], dict[str, Any]]:
    """The cosine and sine caches, if any, and their attributes."""
    if not draw.chance(0.02 if size % 16 else 0.5):
        return (None, None), {}
    caches = draw_angles(draw, (rows + draw.integer(0, 2), size // 2 - 8 * draw.integer(0, max(size // 16 - 1, 0))))
    return caches, {"do_rotary": 1, "rotary_interleaved": draw.choice((None, 1, 0))}


def _query_heads(call: Call) -> int:
    """The heads that the first input holds."""
    return int(call.attrs["num_heads"] + (0 if has(call, 1) else 2 * call.attrs["kv_num_heads"]))


def head_size(call: Call) -> int:
    return int(call[0].shape[2]) // _query_heads(call)


def operands(call: Call, cos: int, positions: Array) -> list[Inexact]:
    """query, key and value by head. `cos` is where the rotary caches are among the inputs."""
    heads, kv_heads = call.attrs["num_heads"], call.attrs["kv_num_heads"]
    if has(call, 1):
        query, key, value = split_heads(call[0], heads), split_heads(call[1], kv_heads), split_heads(call[2], kv_heads)
    else:
        query, key, value = np.split(split_heads(call[0], _query_heads(call)), (heads, heads + kv_heads), axis=1)
    if not call.attr("do_rotary"):
        return [Inexact.exactly(each) for each in (query, key, value)]
    # Only padding can lie outside the caches.
    cosines, sines = [call[index].take(positions, axis=0, mode="clip") for index in (cos, cos + 1)]
    interleaved = call.attr("rotary_interleaved")
    turned = [
        rotate(each, cosines, sines, interleaved) if each.size else Inexact.exactly(each) for each in (query, key)
    ]
    return [*turned, Inexact.exactly(value)]


def extended(cache: Array, new: Inexact, starts: Array, ends: Array, length: int) -> Inexact:
    """`length` rows per batch entry: those of `cache`, then `new` from row `starts` up to row `ends`."""
    shape = (*cache.shape[:2], length, cache.shape[3])
    rows = Inexact(np.zeros(shape), np.zeros(shape))
    for entry, (start, end) in enumerate(zip(starts.tolist(), ends.tolist())):
        rows.value[entry, :, :start] = cache[entry, :, :start]
        for target, source in zip(rows, new):
            target[entry, :, start:end] = source[entry, :, : end - start]
    return rows


def operand_rules(total: int, cos: int) -> list[Rule]:
    """`total` and `cos` are where total_sequence_length and the rotary caches are among the inputs."""

    def key_fits(call: Call) -> bool:
        batch, length, _ = call[0].shape
        hidden = call.attrs["kv_num_heads"] * head_size(call)
        return call[1].shape in ((batch, length, hidden), (batch, 0, hidden))

    return [
        counts("num_heads", "kv_num_heads"),
        Rule(
            "heads-grouped",
            lambda call: call.attrs["num_heads"] % call.attrs["kv_num_heads"] == 0,
            "num_heads is a multiple of kv_num_heads.",
        ),
        has_rank(0, 3, name="query"),
        together(1, 2, name="key-value"),
        not_empty(0),
        Rule(
            "heads-divide",
            lambda call: call[0].shape[2] % _query_heads(call) == 0,
            "The last dimension of query is its number of heads times head_size.",
        ),
        Rule(
            "key-shape",
            lambda call: not has(call, 1) or key_fits(call),
            "The shape of key is (batch_size, sequence_length, kv_num_heads * head_size).",
        ),
        has_shape(2, lambda call: call[1].shape, name="value", described="that of key"),
        together(PAST_KEY, PAST_VALUE, name="past"),
        has_rank(PAST_KEY, 4, name="past_key"),
        has_shape(PAST_VALUE, lambda call: call[PAST_KEY].shape, name="past_value", described="that of past_key"),
        *single_count(total, name="total_sequence_length"),
        Rule("total-positive", lambda call: call[total].item() > 0, "total_sequence_length counts the new tokens too."),
        flags("do_rotary", "rotary_interleaved"),
        Assumption(
            "rotary-used",
            lambda call: call.attr("do_rotary") or not (has(call, cos) or has(call, cos + 1)),
            "The rotary caches have no use without do_rotary.",
        ),
        Rule(
            "rotary-caches",
            lambda call: not call.attr("do_rotary") or (has(call, cos) and has(call, cos + 1)),
            "do_rotary needs cos_cache and sin_cache.",
        ),
        has_rank(cos, 2, name="cos_cache"),
        has_rank(cos + 1, 2, name="sin_cache"),
        Rule(
            "rotary-width",
            lambda call: not has(call, cos) or call[cos].shape[1] == call[cos + 1].shape[1] <= head_size(call) // 2,
            "Both rotary caches have the same number of columns, at most head_size / 2.",
        ),
        Rule(
            "rotary-rows",
            lambda call: not has(call, cos) or len(call[cos]) == len(call[cos + 1]) >= call[total].item(),
            "Both rotary caches have max_sequence_length rows, which is at least total_sequence_length.",
            lenient=True,
        ),
        Refusable("rotary-present", lambda call: not has(call, cos) or call[cos].size, "Something is rotated."),
        *moderate("scale"),
    ]


def past_shape(packing: int, call: Call) -> tuple[int, ...]:
    """The shape of a cache that holds `packing` values in each element."""
    return len(call[0]), call.attrs["kv_num_heads"], call[PAST_KEY].shape[2], head_size(call) // packing
