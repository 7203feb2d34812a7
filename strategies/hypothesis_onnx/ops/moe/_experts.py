"""What MoE and QMoE share: routing, activations and the layers of an expert. It declares no operator."""

import math
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array, DType, Shape
from hypothesis_onnx.ops.math._products import summation_ulps
from hypothesis_onnx.ops.quantization._quantized import int8_error
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    excused,
    flags,
    has_rank,
    has_shape,
    one_of,
    rank_between,
)

ACTIVATIONS = ("relu", "gelu", "silu", "identity", "swiglu", "swiglu")
_GATED = ("swiglu", "geglu")
# No activation here but the square is steeper than this.
_SLOPE = 1.2
# The contract does not say whether GELU uses erf or tanh, which differ by this much.
_GELU_FORMS = 5e-4
_RARE_FORMS: tuple[dict[str, Any], ...] = (
    {"swiglu_fusion": 2},
    {"swiglu_fusion": 0},
    {"swiglu_limit_after_activation": 1},
    {"activation_type": "geglu"},
    {"activation_type": "relu2", "swiglu_fusion": None},
)


class Layer(NamedTuple):
    weights: Array  # (experts, outputs, inputs), in float64
    bias: Array | None
    int8_block: int = 0  # the size of the blocks in which inputs may be rounded to int8
    precision: DType | None = None  # of the multiplications, where it is lower than that of the tensors


class Routing(NamedTuple):
    """The drawn part of a call that does not depend on how weights are stored."""

    tokens: Array
    logits: Array
    attrs: dict[str, Any]

    @property
    def experts(self) -> int:
        return int(self.logits.shape[1])

    @property
    def fusion_size(self) -> int:
        return 2 if self.attrs.get("swiglu_fusion") else 1

    @property
    def has_third_layer(self) -> bool:
        return self.attrs.get("swiglu_fusion") == 0


def draw_routing(draw: Draw, hidden: int, activation: str, *, varied: bool = True) -> Routing:
    """With `varied`, SwiGLU now and then gives way to a form that few models use."""
    # Kernels take one row, a few and many by different paths, and route on several threads from 1,024.
    count = 1030 if hidden <= 8 and draw.chance(0.01) else draw.extent(high=17)
    experts = draw.choice((2, 8, 32)) if draw.room else draw.integer(1, 4)
    shape = draw.choice(((count, hidden), (1, count, hidden), (count, 1, hidden)))
    attrs: dict[str, Any] = {"activation_type": activation, "k": draw.integer(1, experts)}
    if activation == "swiglu":
        attrs |= {
            "swiglu_fusion": 1,
            "swiglu_limit": draw.maybe(draw.choice((7.0, 1.0, 0.25))),
            "activation_alpha": draw.maybe(draw.choice((1.702, 0.5))),
            "activation_beta": draw.maybe(draw.choice((1.0, -0.5))),
        }
    if varied and activation == "swiglu" and draw.has("swiglu_limit_after_activation") and draw.chance(0.06):
        attrs |= draw.choice(_RARE_FORMS)
    logits = draw.tensor(0, (count, experts), style=draw.choice(("distinct", "normal", "negative", "spread", "ties")))
    return Routing(draw.tensor(0, shape), logits, attrs)


def optional_bias(draw: Draw, shape: Shape) -> Array | None:
    return draw.tensor(0, shape, style="normal") if draw.chance() else None


def fusion_size(call: Call) -> int:
    """How many outputs of the first layer make one input of the second."""
    return 2 if call.attr("swiglu_fusion") else 1


def hidden_size(call: Call) -> int:
    return int(call[0].shape[-1])


def expert_count(call: Call) -> int:
    return int(call[1].shape[1])


def _is_gated(call: Call) -> bool:
    return call.attr("activation_type") in _GATED


def _gate_is_fed(call: Call, third: int) -> bool:
    if not _is_gated(call) or call.attr("swiglu_fusion"):
        return True
    return call.attr("activation_type") == "swiglu" and call.optional(third) is not None


def _form_described(call: Call, third: int) -> bool:
    fused, separate = bool(call.attr("swiglu_fusion")), call.optional(third) is not None
    return fused + separate == _is_gated(call) and not call.attr("use_sparse_mixer")


def _activation_parameters_ordinary(call: Call) -> bool:
    return call.attr("swiglu_limit", 1) > 0 and all(
        abs(call.attr(name, 0)) <= 1e3 for name in ("activation_alpha", "activation_beta")
    )


def expert_rules(second: int, third: int) -> list[Rule]:
    """The rules that do not depend on how weights are stored. Arguments are the inputs of later layers' weights."""
    return [
        one_of("activation_type", *dict.fromkeys(ACTIVATIONS), "relu2", "geglu"),
        *excused(lambda call: not _is_gated(call), one_of("swiglu_fusion", 0, 1, 2)),
        Rule(
            "gate-fed",
            lambda call: _gate_is_fed(call, third),
            "SwiGLU needs a fused FC1 or an FC3, and GEGLU a fused FC1.",
        ),
        Assumption(
            "form-described",
            lambda call: _form_described(call, third),
            "The spec describes no sparse mixer, and a fused FC1 or an FC3 only as the other half of a gate.",
        ),
        flags("normalize_routing_weights", "swiglu_limit_after_activation"),
        Rule(
            "limit-for-swiglu",
            lambda call: not call.attr("swiglu_limit_after_activation") or call.attr("activation_type") == "swiglu",
            "swiglu_limit_after_activation requires SwiGLU.",
            lenient=True,
        ),
        rank_between(0, 2, 3, name="input"),
        has_rank(1, 2, name="router_probs"),
        has_rank(2, 3, name="fc1_experts_weights"),
        has_rank(second, 3, name="fc2_experts_weights"),
        Rule(
            "row-per-token",
            lambda call: len(call[1]) == math.prod(call[0].shape[:-1]),
            "router_probs has one row per token.",
        ),
        Rule(
            "k-range", lambda call: 1 <= call.attr("k") <= expert_count(call), "k is from 1 to the number of experts."
        ),
        Rule(
            "weights-per-expert",
            lambda call: len(call[2]) == len(call[second]) == expert_count(call),
            "Both layers have weights for every expert.",
        ),
        Assumption(
            "layers-not-empty",
            lambda call: hidden_size(call) and call[2].size and call[second].size,
            "The contract does not cover a layer without inputs or outputs.",
        ),
        Assumption(
            "activation-ordinary", _activation_parameters_ordinary, "SwiGLU has a positive limit and moderate factors."
        ),
    ]


def bias_rules(first: int, second: int, third: int) -> list[Rule]:
    """For the biases at these inputs, once the weights are known to have their documented shapes."""
    return [
        has_shape(first, lambda call: call[2].shape[:2], name="fc1_experts_bias", described="(experts, outputs)"),
        has_shape(
            second,
            lambda call: (expert_count(call), hidden_size(call)),
            name="fc2_experts_bias",
            described="(experts, hidden_size)",
        ),
        Assumption(
            "third-bias-used",
            lambda call: call.optional(third) is None or (_is_gated(call) and fusion_size(call) == 1),
            "fc3_experts_bias is described only together with FC3.",
        ),
        has_shape(third, lambda call: call[2].shape[:2], name="fc3_experts_bias", described="(experts, inter_size)"),
    ]


def sigmoid(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values)))


def highest(scores: Array, count: int, margin: float = 0.0) -> tuple[Array, Array]:
    """A mask of the `count` highest scores of each row, and the rows in which a tie within `margin` decides it."""
    if count >= scores.shape[1]:
        return np.ones(scores.shape, bool), np.zeros((len(scores), 1), bool)
    ordered = np.sort(scores)
    last, next_best = ordered[:, -count, None], ordered[:, -count - 1, None]
    return scores >= last, last - next_best <= margin * (1 + np.abs(last))


def _through(layer: Layer, values: Array, error: Any, dtype: DType) -> tuple[Array, Array]:
    """A layer's outputs for every expert and token, and a bound on their error."""
    weights, sizes = layer.weights.swapaxes(1, 2), np.abs(values)
    # Sums are taken in float32, but weights and results may each be rounded to a narrower type.
    narrowing = dtypes.epsilon(layer.precision or dtype)
    rounding = summation_ulps(weights.shape[1], FLOAT) * dtypes.epsilon(FLOAT) + narrowing
    if layer.int8_block:
        error = error + int8_error(sizes + error, layer.int8_block)
    bias = 0.0 if layer.bias is None else wide(layer.bias)[:, None]
    outputs = values @ weights + bias
    return outputs, (error + rounding * sizes) @ np.abs(weights) + rounding * np.abs(bias) + narrowing * np.abs(outputs)


def _gelu(values: Array) -> Array:
    return values * sigmoid(math.sqrt(8 / math.pi) * (values + 0.044715 * values**3))


def _gated(call: Call, values: Array, error: Array) -> tuple[Array, Array]:
    if call.attr("swiglu_fusion") == 1:
        gate, linear, gate_error, linear_error = (each[..., at::2] for each in (values, error) for at in (0, 1))
    else:
        gate, linear, gate_error, linear_error = (half for each in (values, error) for half in np.split(each, 2, -1))
    if call.attr("activation_type") == "geglu":
        gate = _gelu(gate)
    else:
        limit, after = call.attr("swiglu_limit", np.inf), call.attr("swiglu_limit_after_activation")
        gate = gate if after else np.minimum(gate, limit)
        gate = np.minimum(gate * sigmoid(call.attr("activation_alpha") * gate), limit)
        linear = linear.clip(-limit, limit) + call.attr("activation_beta")
    return gate * linear, gate_error * (np.abs(linear) + linear_error) + linear_error * np.abs(gate)


def _activated(call: Call, values: Array, error: Array) -> tuple[Array, Array]:
    name = call.attr("activation_type")
    # Sigmoid and tanh are approximated to an absolute error, which their other factor multiplies.
    error = _SLOPE * error + 4 * dtypes.epsilon(FLOAT) * np.abs(values)
    if _is_gated(call):
        return _gated(call, values, error)
    if name == "gelu":
        return _gelu(values), error + _GELU_FORMS
    if name == "relu2":
        return np.maximum(values, 0) ** 2, error * (2 * np.abs(values) + error)
    return values * sigmoid(values) if name == "silu" else np.maximum(values, 0) if name == "relu" else values, error


def mixture(call: Call, layers: list[Layer], router_weights: Array | None = None, *, as_given: bool = False) -> Close:
    """Each token through its k likeliest experts, weighted by the softmax of the logits or by `router_weights`.

    `layers` are FC1, FC2 and any FC3. Weights that are used `as_given` are not normalised.
    """
    dtype, logits, (first, second, *third) = call[0].dtype, wide(call[1]), layers
    affordable(len(logits) * first.weights.size / 32)
    chosen, free = highest(logits, call.attr("k"), 1e-6)
    powers = np.exp(logits - logits.max(1, keepdims=True))
    shares = (powers / powers.sum(1, keepdims=True) if router_weights is None else wide(router_weights)) * chosen
    if call.attr("normalize_routing_weights") and not as_given:
        total = shares.sum(1, keepdims=True)
        free, shares = free | (total < 1e-6), shares / np.maximum(total, 1e-6)
    tokens = wide(call[0]).reshape(len(logits), hidden_size(call))
    halves = [_through(layer, tokens, 0.0, dtype) for layer in (first, *third)]
    inner, inner_error = _activated(call, *np.concatenate(halves, -1))
    outputs, error = _through(second, inner, inner_error, dtype)
    shares, sizes = shares.T[..., None], np.abs(outputs)
    # Kernels skip an expert whose share is negligible.
    slack = (np.abs(shares) * error + sizes * 1e-7 * chosen.T[..., None]).sum(0)
    peak = np.maximum(sizes.max(0), np.abs(inner).max((0, 2))[:, None])
    free = free | (peak * np.maximum(np.abs(shares).sum(0), 1) > dtypes.largest(dtype) / 2)
    value, scale, slack, free = (
        each.reshape(call[0].shape)
        for each in ((shares * outputs).sum(0), (np.abs(shares) * sizes).sum(0), slack, free)
    )
    return Close(value, dtype, 2 if dtype.itemsize == 2 else 4, scale, slack, free)
