"""What MoE and QMoE share: routing, activations and the layers of an expert. It declares no operator."""

import math
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array, DType, Shape
from hypothesis_onnx.ops.math._products import summation_ulps
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import Assumption, Rule, flags, has_rank, has_shape, rank_between

ACTIVATIONS = ("relu", "gelu", "silu", "identity", "swiglu", "swiglu")
# No activation here is steeper than this.
_SLOPE = 1.2
# The contract does not say whether GELU uses erf or tanh, which differ by this much.
_GELU_FORMS = 5e-4


class Layer(NamedTuple):
    weights: Array  # (experts, outputs, inputs), in float64
    bias: Array | None
    int8_inputs: bool = False
    precision: DType | None = None  # of the multiplications, where it is lower than that of the tensors


class Routing(NamedTuple):
    """The drawn part of a call that does not depend on how weights are stored."""

    tokens: Array
    logits: Array
    attrs: dict[str, Any]

    @property
    def experts(self) -> int:
        return int(self.logits.shape[1])


def draw_routing(draw: Draw, hidden: int, activation: str) -> Routing:
    # Kernels take one row, a few and many by different paths, and route on several threads from 1,024.
    count = 1030 if hidden <= 8 and draw.chance(0.01) else draw.extent(high=17)
    experts = draw.integer(1, 4)
    shape = draw.choice(((count, hidden), (1, count, hidden), (count, 1, hidden)))
    attrs: dict[str, Any] = {"activation_type": activation, "k": draw.integer(1, experts)}
    if activation == "swiglu":
        attrs |= {
            "swiglu_fusion": 1,
            "swiglu_limit": draw.maybe(draw.choice((7.0, 1.0, 0.25))),
            "activation_alpha": draw.maybe(draw.choice((1.702, 0.5))),
            "activation_beta": draw.maybe(draw.choice((1.0, -0.5))),
        }
    logits = draw.tensor(0, (count, experts), style=draw.choice(("distinct", "normal", "negative", "spread", "ties")))
    return Routing(draw.tensor(0, shape), logits, attrs)


def optional_bias(draw: Draw, shape: Shape) -> Array | None:
    return draw.tensor(0, shape, style="normal") if draw.chance() else None


def fusion_size(activation: str) -> int:
    """How many outputs of the first layer make one input of the second."""
    return 2 if activation == "swiglu" else 1


def hidden_size(call: Call) -> int:
    return int(call[0].shape[-1])


def expert_count(call: Call) -> int:
    return int(call[1].shape[1])


def _form_supported(call: Call) -> bool:
    activation = call.attr("activation_type")
    return (
        activation in ACTIVATIONS
        and call.attr("swiglu_fusion", 0) == fusion_size(activation) - 1
        and not call.attr("use_sparse_mixer")
        and not call.attr("swiglu_limit_after_activation")
    )


def _activation_parameters_ordinary(call: Call) -> bool:
    return call.attr("swiglu_limit", 1) > 0 and all(
        abs(call.attr(name, 0)) <= 1e3 for name in ("activation_alpha", "activation_beta")
    )


def expert_rules(second: int) -> list[Rule]:
    """The rules that do not depend on how weights are stored. The second layer's weights are input `second`."""
    return [
        Assumption(
            "supported-form",
            _form_supported,
            "The CPU kernels support five activations, SwiGLU only when interleaved, and no sparse mixer.",
        ),
        flags("normalize_routing_weights"),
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


def bias_rules(first: int, second: int) -> list[Rule]:
    """For the biases at these inputs, once the weights are known to have their documented shapes."""
    return [
        has_shape(first, lambda call: call[2].shape[:2], name="fc1_experts_bias", described="(experts, outputs)"),
        has_shape(
            second,
            lambda call: (expert_count(call), hidden_size(call)),
            name="fc2_experts_bias",
            described="(experts, hidden_size)",
        ),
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
    # Sums are taken in float32, but weights and results may be rounded to a narrower type.
    rounding = summation_ulps(weights.shape[1], FLOAT) * dtypes.epsilon(FLOAT) + 2 * dtypes.epsilon(
        layer.precision or dtype
    )
    if layer.int8_inputs:
        error = error + (sizes + error).max(-1, keepdims=True) * (0.51 / 127)
    bias = 0.0 if layer.bias is None else wide(layer.bias)[:, None]
    return values @ weights + bias, (error + rounding * sizes) @ np.abs(weights) + rounding * np.abs(bias)


def _activated(call: Call, values: Array, error: Array) -> tuple[Array, Array]:
    name = call.attr("activation_type")
    # Sigmoid and tanh are approximated to an absolute error, which their other factor multiplies.
    error = _SLOPE * error + 4 * dtypes.epsilon(FLOAT) * np.abs(values)
    if name == "swiglu":
        limit = call.attr("swiglu_limit", np.inf)
        gate, linear = np.minimum(values[..., ::2], limit), values[..., 1::2].clip(-limit, limit)
        gate, linear = gate * sigmoid(call.attr("activation_alpha") * gate), linear + call.attr("activation_beta")
        return gate * linear, error[..., ::2] * (np.abs(linear) + error[..., 1::2]) + error[..., 1::2] * np.abs(gate)
    if name == "gelu":
        return values * sigmoid(math.sqrt(8 / math.pi) * (values + 0.044715 * values**3)), error + _GELU_FORMS
    return values * sigmoid(values) if name == "silu" else np.maximum(values, 0) if name == "relu" else values, error


def mixture(
    call: Call, first: Layer, second: Layer, router_weights: Array | None = None, *, as_given: bool = False
) -> Close:
    """Each token through its k likeliest experts, weighted by the softmax of the logits or by `router_weights`.

    Weights that are used `as_given` are not normalised.
    """
    dtype, logits = call[0].dtype, wide(call[1])
    affordable(len(logits) * first.weights.size / 8)
    chosen, free = highest(logits, call.attr("k"), 1e-6)
    powers = np.exp(logits - logits.max(1, keepdims=True))
    shares = (powers / powers.sum(1, keepdims=True) if router_weights is None else wide(router_weights)) * chosen
    if call.attr("normalize_routing_weights") and not as_given:
        total = shares.sum(1, keepdims=True)
        free, shares = free | (total < 1e-6), shares / np.maximum(total, 1e-6)
    tokens = wide(call[0]).reshape(len(logits), hidden_size(call))
    inner, inner_error = _activated(call, *_through(first, tokens, 0.0, dtype))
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
    return Close(value, dtype, 4, scale, slack, free)
