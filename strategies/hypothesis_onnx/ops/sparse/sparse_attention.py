"""SparseAttention."""

from functools import partial
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL, INT32, INT64, Array
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.bert._grouped_heads import (
    PAST_KEY,
    draw_operands,
    draw_rotary,
    extended,
    operand_rules,
    operands,
    past_shape,
)
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    activations,
    attend,
    custom_scale,
    draw_scale,
    not_empty,
    number,
    within,
)
from hypothesis_onnx.results import affordable
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    has_rank,
    has_shape,
)

_ROWS, _COLUMNS, _TOTAL, _KEY_TOTALS, _COS = range(5, 10)


def _draw_layouts(draw: Draw, count: int, blocks: int) -> tuple[Array, Array]:
    """Causal block masks with a full diagonal, as compressed sparse rows."""
    masks = np.tril(~draw.tensor(BOOL, (count, blocks, blocks))) | np.eye(blocks, dtype=bool)
    rows = np.zeros((count, blocks + 1), INT32)
    rows[:, 1:] = masks.sum(axis=2).cumsum(axis=1)
    columns = np.full((count, rows.max()), -1, INT32)
    columns[np.arange(rows.max()) < rows[:, -1:]] = masks.nonzero()[2]
    return rows, columns


def sparse_calls(draw: Draw) -> Call:
    batch, size, block = draw.integer(1, 2), draw.choice((8, 16, 16, 32)), draw.choice((16, 16, 16, 32))
    size = 12 if draw.chance(0.01) else size
    total = draw.size(draw.choice((1, 3, block + 1, 2 * block + 2, block, block + 3)), 127, 256, axes=2)
    length = draw.choice((1, total, 1, min(total, 3)))
    shortest = draw.choice((total, 1 if length == total else length))
    inputs, attrs = draw_operands(draw, batch, length, size)
    cache = (batch, attrs["kv_num_heads"], total + draw.integer(0, 2), size)
    angles, rotary = draw_rotary(draw, total, size)
    return draw.call(
        *inputs,
        activations(draw, 0, cache),
        activations(draw, 0, cache),
        *_draw_layouts(draw, draw.choice((1, attrs["num_heads"])), -(-total // block) + draw.integer(0, 1)),
        draw.array(draw.choice((total, [total])), INT32),
        draw.array([total, *draw.integers(batch - 1, shortest, total)], INT32),
        *angles,
        outputs=3,
        sparse_block_size=block,
        scale=draw_scale(draw),
        **attrs,
        **rotary,
    )


def _listed(call: Call) -> Array:
    """Which entries of block_col_indices are not padding."""
    return np.arange(call[_COLUMNS].shape[1]) < call[_ROWS][:, -1:]


def _block_masks(call: Call) -> Array:
    layouts, blocks = len(call[_ROWS]), call[_ROWS].shape[1] - 1
    affordable(layouts * blocks * blocks)
    masks = np.zeros((layouts * blocks, blocks), bool)
    masks[np.repeat(np.arange(len(masks)), np.diff(call[_ROWS]).ravel()), call[_COLUMNS][_listed(call)]] = True
    return masks.reshape(layouts, blocks, blocks)


def sparse_attention(call: Call) -> Any:
    dtype, length, block = call[0].dtype, call[0].shape[1], call.attrs["sparse_block_size"]
    totals, capacity = call[_KEY_TOTALS].astype(INT64), call[PAST_KEY].shape[2]
    affordable(call[0].size * capacity // 32)
    pasts, keys = np.maximum(totals - length, 0), np.arange(capacity)
    positions = pasts[:, None] + np.arange(length)
    query, *fresh = operands(call, _COS, positions)
    caches = [extended(call[PAST_KEY + which], new, pasts, totals, capacity) for which, new in enumerate(fresh)]
    masks, positions = _block_masks(call), positions[:, None, :, None]
    layout = np.arange(call.attrs["num_heads"])[:, None, None] % len(masks)
    visible = masks[layout, positions // block, np.minimum(keys // block, masks.shape[2] - 1)] & (keys <= positions)
    stages = attend(query, *caches, dtype=dtype, scale=custom_scale(call), allowed=visible)
    unknown = (positions >= totals.reshape(-1, 1, 1, 1)) | ~visible.any(axis=3, keepdims=True)
    unused = (keys >= totals[:, None])[:, None, :, None]
    return stages.result(dtype, unknown), *[each.close(dtype, unused) for each in caches]


def _layout_shapes_fit(call: Call) -> bool:
    (layouts, edges), columns = call[_ROWS].shape, call[_COLUMNS].shape
    return bool(layouts == columns[0] > 0 and edges > 1 and call.attrs["num_heads"] % layouts == 0)


def _rows_ascend(call: Call) -> bool:
    rows = call[_ROWS].astype(INT64)
    return not rows[:, 0].any() and np.diff(rows).min() >= 0 and rows.max() <= call[_COLUMNS].shape[1]


def _total_fits(call: Call) -> bool:
    covered = (call[_ROWS].shape[1] - 1) * call.attrs["sparse_block_size"]
    return bool(call[0].shape[1] <= number(call, _TOTAL) <= min(covered, call[PAST_KEY].shape[2]))


def _key_totals_fit(call: Call) -> bool:
    length, total = call[0].shape[1], number(call, _TOTAL)
    return within(call[_KEY_TOTALS], 1 if length == total else length, total)


def _is_causal_layout(call: Call) -> bool:
    masks = _block_masks(call)
    return bool(call[_COLUMNS].shape[1] <= masks[0].size and np.tril(masks).sum() == call[_ROWS][:, -1].sum())


declare(
    "com.microsoft::SparseAttention",
    sparse_calls,
    [
        *operand_rules(_TOTAL, _COS),
        not_empty(1),
        has_shape(PAST_KEY, partial(past_shape, 1), name="past_key", described="(batch, kv_num_heads, length, head)"),
        Assumption(
            "caches-distinct",
            lambda call: call[PAST_KEY] is not call[PAST_KEY + 1],
            "Both caches are updated in place, so one tensor cannot serve as both.",
        ),
        Rule("block-positive", lambda call: call.attrs["sparse_block_size"] > 0, "A block holds at least one token."),
        Rule(
            "block-known",
            lambda call: call.attrs["sparse_block_size"] in (16, 32, 64, 128),
            "sparse_block_size is 16, 32, 64 or 128.",
            lenient=True,
        ),
        has_rank(_ROWS, 2, name="block_row_indices"),
        has_rank(_COLUMNS, 2, name="block_col_indices"),
        Rule("layout-shapes", _layout_shapes_fit, "Both indices have a row per layout, and layouts divide num_heads."),
        Rule("rows-ascend", _rows_ascend, "block_row_indices rises from 0 to at most the length of block_col_indices."),
        Rule(
            "columns-range",
            lambda call: within(call[_COLUMNS][_listed(call)], 0, call[_ROWS].shape[1] - 2),
            "Each column index names a block.",
        ),
        Rule("total-range", _total_fits, "total_sequence_length covers the query, and fits the cache and the layout."),
        has_shape(_KEY_TOTALS, lambda call: call[0].shape[:1], name="key_total_sequence_lengths", described="(batch)"),
        Rule("key-totals-range", _key_totals_fit, "Each key length covers the new tokens and is at most the total."),
        Rule(
            "total-reached",
            lambda call: call[_KEY_TOTALS].max() == number(call, _TOTAL),
            "total_sequence_length is the largest of the key lengths.",
            lenient=True,
        ),
        Assumption("layout-causal", _is_causal_layout, "A layout lists each block once, and none in the future."),
    ],
    sparse_attention,
    nonfinite=Confined(0),
    shared_buffers={3: 1, 4: 2},
)
