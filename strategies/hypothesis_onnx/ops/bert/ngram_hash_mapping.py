"""Engram n-gram hashes, of a rectangular batch and of a packed one."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT32, Array, Shape
from hypothesis_onnx.results import Close, affordable, fits
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    has_rank,
    has_shape,
    is_empty,
    single_value,
)

_MAX_CAPTURES = 8


class _Hashing:
    """The parts that both operators draw alike."""

    def __init__(self, draw: Draw, batch: int, ids_shape: Shape) -> None:
        order, heads = draw.choice((2, 3, 3, 4, 5, 9)), draw.choice((1, 2, 1, 3, 8))
        width, top = (order - 1) * heads, dtypes.integer_range(draw.dtype("M"))[1]
        # Few distinct ids make the end-of-sequence id frequent.
        between = (0, 4) if draw.chance(0.6) else None
        self.history_shape = (batch, order - 1)
        self.leading = (
            draw.tensor("M", ids_shape, between=between),
            draw.tensor("M", (order + draw.choice((0, 0, 0, 2)),)),
            draw.tensor("M", (width,), between=(1, draw.choice((13, 1009, 2**30))))
            if not draw.chance(0.05)
            else draw.array([top - 5000] * width, "M"),
        )
        self.trailing = (
            draw.maybe(draw.tensor("M", self.history_shape, between=between)),
            draw.maybe(draw.tensor("M", (width,), between=(0, 5000)), 0.4),
            draw.maybe(draw.array(draw.integer(0, 4), "M")),
            draw.maybe(draw.tensor(INT32, ids_shape, style="bits"), 0.4),
        )
        self.attrs: dict[str, Any] = {
            "max_ngram_size": order,
            "n_head_per_ngram": heads,
            "pad_id": draw.choice((0, 2, -1, 7, top)),
            "reset_on_eos": draw.choice((None, 1, 1, 0, 2)),
        }


def batched_calls(draw: Draw) -> Call:
    shape = (3, 600) if draw.chance(0.02) else draw.shape(2, 2, limit=66)
    drawn = _Hashing(draw, shape[0], shape)
    return draw.call(*drawn.leading, *drawn.trailing, outputs=draw.integer(1, 2), **drawn.attrs)


def packed_calls(draw: Draw) -> Call:
    lengths = [draw.extent(low=1, high=17) for _ in range(draw.integer(1, 4))] + [900] * draw.chance(0.02)
    drawn = _Hashing(draw, len(lengths), (sum(lengths),))
    segmented = drawn.trailing[-1] is not None
    capacity = draw.choice((None, 0, 1, 3, _MAX_CAPTURES))
    return draw.call(
        *drawn.leading,
        draw.array([0, *accumulate(lengths)], INT32),
        *drawn.trailing,
        draw.tensor(INT32, drawn.history_shape, style="bits") if segmented and draw.chance() else None,
        draw.tensor(INT32, (len(lengths),), between=(0, capacity + 1)) if capacity else None,
        outputs=(True, draw.chance(), segmented and draw.chance(), draw.chance(0.8 if capacity else 0.1)),
        state_update_capacity=capacity,
        **drawn.attrs,
    )


def _reach(call: Call) -> int:
    """How many positions a window reaches back."""
    return int(call.attrs["max_ngram_size"] - 1)


def _width(call: Call) -> int:
    return int(_reach(call) * call.attrs["n_head_per_ngram"])


def _history(call: Call, batch: int, past_at: int) -> tuple[Array, int]:
    """The ids before each request, and the id that stands for missing history."""
    past, eos = call.optional(past_at), call.optional(past_at + 2)
    missing = call.attrs["pad_id"] if eos is None else eos.item()
    return np.full(
        fits((batch, _reach(call)), call[0].dtype), missing, call[0].dtype
    ) if past is None else past, missing


def _hashes(call: Call, ids: Array, boundaries: Array | None, missing: int, past_at: int) -> Array:
    """The hashes of rows of ids that start with their history. No window looks back past one of `boundaries`."""
    reach, offsets, eos = _reach(call), call.optional(past_at + 1), call.optional(past_at + 2)
    length = ids.shape[1] - reach
    # cuts[:, i] says that the id at i is hidden from every later position.
    cuts: Array = np.zeros(ids.shape, bool) if eos is None or not call.attr("reset_on_eos") else ids == missing
    if boundaries is not None:
        cuts[:, cuts.shape[1] - 1 - boundaries.shape[1] : -1] |= boundaries
    mix, hidden, mixes = ids[:, reach:] * call[1][0], np.zeros((len(ids), length), bool), []
    for shift in range(1, reach + 1):
        window = slice(reach - shift, reach - shift + length)
        hidden = hidden | cuts[:, window]
        mix = mix ^ np.where(hidden, missing, ids[:, window]) * call[1][shift]
        mixes.append(mix)
    hashes = np.stack(mixes, -1).repeat(call.attrs["n_head_per_ngram"], -1) % call[2]
    return np.asarray(hashes if offsets is None else hashes + offsets)


def _changes(segments: Array | None) -> Array | None:
    return None if segments is None else segments[:, 1:] != segments[:, :-1]


def batched_hashes(call: Call) -> tuple[Array, Array]:
    fits((*call[0].shape, _width(call)), call[0].dtype)
    history, missing = _history(call, len(call[0]), 3)
    ids = np.concatenate((history, call[0]), 1)
    return _hashes(call, ids, _changes(call.optional(6)), missing, 3), ids[:, -_reach(call) :]


def packed_hashes(call: Call) -> tuple[Array, Array, Close, Array]:
    reach, batch, dtype = _reach(call), len(call[3]) - 1, call[0].dtype
    fits((len(call[0]), _width(call)), dtype)
    affordable(batch * reach * 1000)
    history, missing = _history(call, batch, 4)
    segments, past_segments, counts = call.optional(7), call.optional(8), call.optional(9)
    present = np.empty((batch, reach), dtype)
    present_segments, unknown = np.zeros((batch, reach), INT32), np.ones((batch, reach), bool)
    states = np.full((batch, call.attr("state_update_capacity"), reach), call.attrs["pad_id"], dtype)
    hashes = []
    for request, (start, stop) in enumerate(pairwise(call[3].tolist())):
        ids = np.concatenate((history[request], call[0][start:stop]))
        present[request] = ids[-reach:]
        labels = None
        if segments is not None:
            labels = segments[start:stop]
            if past_segments is not None:
                labels = np.concatenate((past_segments[request], labels))
            present_segments[request, -len(labels) :] = labels[-reach:]
            unknown[request, -len(labels) :] = False
        hashes.append(_hashes(call, ids[None], _changes(None if labels is None else labels[None]), missing, 4)[0])
        for step in range(0 if counts is None else min(counts[request], stop - start, states.shape[1])):
            states[request, step] = ids[step + 1 : step + 1 + reach]
    return np.concatenate(hashes), present, Close(present_segments, INT32, free=unknown), states


def _pad_fits(call: Call) -> bool:
    low, high = dtypes.integer_range(call[0].dtype)
    return bool(low <= call.attrs["pad_id"] <= high)


def _shared_rules(batch: Callable[[Call], int], past_at: int) -> list[Rule]:
    per_head = "((max_ngram_size - 1) * n_head_per_ngram)"
    return [
        Rule("order-minimum", lambda call: _reach(call) >= 1, "max_ngram_size is at least 2."),
        Rule("heads-positive", lambda call: _width(call) >= 1, "n_head_per_ngram is positive."),
        Assumption("pad-fits", _pad_fits, "pad_id is a value of the id type."),
        has_rank(1, 1, name="multipliers"),
        Rule(
            "multipliers-enough",
            lambda call: len(call[1]) > _reach(call),
            "multipliers has at least max_ngram_size elements.",
        ),
        has_shape(2, lambda call: (_width(call),), name="vocab_sizes", described=per_head),
        has_shape(
            past_at,
            lambda call: (batch(call), _reach(call)),
            name="past_ids",
            described="(batch_size, max_ngram_size - 1)",
        ),
        has_shape(past_at + 1, lambda call: (_width(call),), name="head_offsets", described=per_head),
        *single_value(past_at + 2, name="eos_token_id"),
        has_shape(past_at + 3, lambda call: call[0].shape, name="segment_ids", described="that of input_ids"),
        Rule(
            "vocab_sizes-positive",
            lambda call: call[2].min() > 0,
            "Every vocabulary size is strictly positive.",
            lenient=is_empty,
        ),
    ]


def _offsets_index_a_table(call: Call) -> bool:
    offsets, top = call.optional(4), dtypes.integer_range(call[0].dtype)[1]
    return offsets is None or bool(((offsets >= 0) & (offsets <= top - call[2])).all())


declare(
    "com.microsoft::NGramHashMapping",
    batched_calls,
    [
        has_rank(0, 2, name="input_ids"),
        *_shared_rules(lambda call: len(call[0]), 3),
        Refusable(
            "offsets-index-a-table",
            _offsets_index_a_table,
            "Hashes with their offsets index one table, so they are not negative and fit the id type.",
        ),
    ],
    batched_hashes,
    extremes=True,
)
declare(
    "com.microsoft::VarlenNGramHashMapping",
    packed_calls,
    [
        has_rank(0, 1, name="input_ids"),
        has_rank(3, 1, name="cumulative_sequence_length"),
        Assumption(
            "requests-present", lambda call: len(call[3]) != 1, "The spec does not cover a batch without requests."
        ),
        Rule(
            "requests-cover",
            lambda call: len(call[3]) and call[3][0] == 0 and call[3][-1] == len(call[0]),
            "cumulative_sequence_length starts at 0 and ends at total_tokens.",
        ),
        Rule(
            "requests-non-empty",
            lambda call: (call[3][1:] > call[3][:-1]).all(),
            "Every request contributes at least one token.",
        ),
        *_shared_rules(lambda call: len(call[3]) - 1, 4),
        Assumption(
            "segments-given",
            lambda call: call.optional(7) is not None or (call.optional(8) is None and not call.wants(2)),
            "past_segment_ids and present_segment_ids mean something only with segment_ids.",
        ),
        has_shape(
            8,
            lambda call: (len(call[3]) - 1, _reach(call)),
            name="past_segment_ids",
            described="(batch_size, max_ngram_size - 1)",
        ),
        Rule(
            "capacity-range",
            lambda call: 0 <= call.attr("state_update_capacity") <= _MAX_CAPTURES,
            f"state_update_capacity lies in [0, {_MAX_CAPTURES}].",
        ),
        Rule(
            "capture_count-presence",
            lambda call: (call.optional(9) is not None) == (call.attr("state_update_capacity") > 0),
            "capture_count is required exactly when state_update_capacity is positive.",
        ),
        has_shape(9, lambda call: (len(call[3]) - 1,), name="capture_count", described="(batch_size)"),
    ],
    packed_hashes,
    extremes=True,
)
