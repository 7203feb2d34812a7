"""MoE, and the router that feeds it."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Shape
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.math._products import float_product
from hypothesis_onnx.ops.moe._experts import (
    ACTIVATIONS,
    Layer,
    bias_rules,
    draw_routing,
    expert_rules,
    fusion_size,
    hidden_size,
    highest,
    mixture,
    optional_bias,
    sigmoid,
)
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    has_shape,
    rank_between,
)

_PROJECTION_STEP = 256
_MOST_SCORED_EXPERTS = 512
_SIGMOID_ERROR = 3e-7
_LOWEST_WEIGHT = 1e-20


def moe_calls(draw: Draw) -> Call:
    hidden, inner, activation = draw.extent(low=1, high=33), draw.extent(low=1, high=17), draw.choice(ACTIVATIONS)
    routing = draw_routing(draw, hidden, activation)
    first, second = (routing.experts, routing.fusion_size * inner, hidden), (routing.experts, hidden, inner)
    return draw.call(
        routing.tokens,
        routing.logits,
        draw.tensor(0, first),
        optional_bias(draw, first[:2]),
        draw.tensor(0, second),
        optional_bias(draw, second[:2]),
        *((draw.tensor(0, first), optional_bias(draw, first[:2])) if routing.has_third_layer else ()),
        normalize_routing_weights=draw.maybe(draw.integer(0, 1), 0.8),
        **routing.attrs,
    )


def moe(call: Call) -> Close:
    present = [at for at in (2, 4, 6) if call.optional(at) is not None]
    return mixture(call, [Layer(wide(call[at]), call.optional(at + 1)) for at in present])


def _layer_shapes(call: Call) -> tuple[Shape, Shape]:
    hidden = hidden_size(call)
    inner = call[4][0].size // hidden
    return (fusion_size(call) * inner, hidden), (hidden, inner)


declare(
    "com.microsoft::MoE",
    moe_calls,
    [
        *expert_rules(4, 6),
        Rule(
            "weights-size",
            lambda call: (call[2][0].size, call[4][0].size) == tuple(map(math.prod, _layer_shapes(call))),
            "FC1 maps hidden_size to inter_size, or twice that for SwiGLU, and FC2 maps it back.",
        ),
        Rule(
            "weights-shape",
            lambda call: (call[2].shape[1:], call[4].shape[1:]) == _layer_shapes(call),
            "FC1 is (experts, outputs, hidden_size), and FC2 (experts, hidden_size, inter_size).",
            lenient=True,
        ),
        has_shape(6, lambda call: call[2].shape, name="fc3_experts_weights", described="that of FC1"),
        *bias_rules(3, 5, 7),
    ],
    moe,
    nonfinite=Confined(0, 2, 3, 4, 5),
)


def router_calls(draw: Draw) -> Call:
    full_scores = draw.chance(0.4)
    groups, group_size = 1 if full_scores else draw.integer(1, 4), draw.extent(low=1, high=33)
    experts, kept = groups * group_size, draw.integer(1, groups)
    projected = full_scores and experts < 10 and draw.chance()
    width = _PROJECTION_STEP * draw.integer(1, 2) if projected else experts
    return draw.call(
        draw.tensor(0, (*draw.shape(1, 1 if projected else 2, limit=9), width)),
        draw.tensor(1, (experts,), style=draw.choice(("normal", "positive", "negative", "sparse"))),
        draw.tensor(0, (experts, width), between=(-0.1, 0.1)) if projected else None,
        outputs=(False, True, True) if full_scores else 1,
        top_k=draw.integer(1, kept * group_size),
        n_group=groups,
        topk_group=kept,
        group_topk=draw.maybe(draw.integer(1, 4)),
        router_sentinel=draw.maybe(draw.choice((-1.0, 0.0, -60000.0)), 0.3),
    )


def _routed_experts(call: Call) -> int:
    return int(call[0].shape[-1] if call.optional(2) is None else len(call[2]))


def _groups_fit(call: Call) -> bool:
    experts, groups, kept = _routed_experts(call), call.attr("n_group"), call.attr("topk_group")
    return bool(experts % groups == 0 and kept <= groups and call.attr("top_k") <= experts)


def _full_scores_allowed(call: Call) -> bool:
    if call.wants(0):
        return call.optional(2) is None
    return call.attr("n_group") == 1 and _routed_experts(call) <= _MOST_SCORED_EXPERTS


def _projection_fits(call: Call) -> bool:
    if call.optional(2) is None:
        return True
    width = call[0].shape[-1]
    return call[0].ndim == 2 and call[2].shape[1:] == (width,) and width > 0 and width % _PROJECTION_STEP == 0


def _full_scores(call: Call) -> tuple[None, Close, Close]:
    logits: Any = wide(call[0]).reshape(-1, call[0].shape[-1])
    slack = 0.0
    if call.optional(2) is not None:
        projection = float_product(call[0].astype(FLOAT), call[2].T)
        logits, slack = projection.value, projection.tolerance() / 4
    weights = sigmoid(logits)
    return None, Close(weights + wide(call[1]), FLOAT, scale=1, slack=slack), Close(weights, FLOAT, 4, 1, slack)


def router(call: Call) -> Close | tuple[None, Close, Close]:
    if not call.wants(0):
        return _full_scores(call)
    groups, experts = call.attr("n_group"), _routed_experts(call)
    weights = sigmoid(wide(call[0]).reshape(-1, experts))
    scores = weights + wide(call[1])
    best = np.sort(scores.reshape(-1, groups, experts // groups))[..., -min(call.attr("group_topk"), experts) :]
    # Sums of scores cancel, so ties are judged against the size of the terms.
    margin = 1e-6 * (1 + float(np.abs(scores).max(initial=0))) * best.shape[-1]
    kept, groups_tie = highest(best.sum(-1), call.attr("topk_group"), margin)
    chosen, experts_tie = highest(
        np.where(kept.repeat(experts // groups, 1), scores, -np.inf), call.attr("top_k"), 1e-6
    )
    value = np.where(chosen, np.log(np.maximum(weights, _LOWEST_WEIGHT)), call.attr("router_sentinel"))
    value = np.where(np.isnan(scores).any(1, keepdims=True), np.nan, value)  # NaN has no rank
    # The sigmoid is approximated to an absolute error, which the logarithm magnifies near 0.
    slack = np.log(weights + _SIGMOID_ERROR) - np.log(np.maximum(weights - _SIGMOID_ERROR, _LOWEST_WEIGHT))
    return Close(
        value,
        call[0].dtype,
        ulps=2,
        slack=slack * chosen,
        free=groups_tie | experts_tie,
    )


declare(
    "com.microsoft::MoEGroupRouter",
    router_calls,
    [
        Rule(
            "counts-positive",
            lambda call: min(map(call.attr, ("top_k", "n_group", "topk_group", "group_topk"))) > 0,
            "top_k, n_group, topk_group and group_topk are positive.",
        ),
        Rule(
            "outputs-paired",
            lambda call: call.wants(0) != call.wants(1) == call.wants(2),
            "The node asks for router_probs alone, or for selection_scores and router_weights.",
        ),
        rank_between(0, 1, name="logits"),
        Refusable("token-axis", lambda call: call[0].ndim > 1, "logits has an axis of tokens."),
        Rule(
            "projection-shape",
            _projection_fits,
            "projection_weight is (experts, width) beside logits of (tokens, width), and 256 divides width.",
        ),
        Rule("bias-length", lambda call: call[1].size == _routed_experts(call), "expert_bias has a value per expert."),
        Rule("bias-vector", lambda call: call[1].ndim == 1, "expert_bias has rank 1.", lenient=True),
        Rule("groups-fit", _groups_fit, "The groups divide the experts, and no more are selected than there are."),
        Assumption(
            "enough-candidates",
            lambda call: call.attr("top_k") * call.attr("n_group") <= _routed_experts(call) * call.attr("topk_group"),
            "The contract does not say what is selected when the chosen groups hold fewer than top_k experts.",
        ),
        Rule(
            "full-scores-allowed",
            _full_scores_allowed,
            "A projection needs the full-score outputs, which need one group of at most 512 experts.",
        ),
    ],
    router,
    nonfinite=Confined(),
)
