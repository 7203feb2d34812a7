"""The references of the normalisations, against PyTorch in float64. No runtime takes part."""

from random import Random

import numpy as np
import pytest

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.expectation import outputs_of
from hypothesis_onnx.generation.calls import draw_call
from hypothesis_onnx.schemas.catalogue import installed_catalogue

torch = pytest.importorskip("torch")
functional = torch.nn.functional

CALLS = 150


def tensors(call, count):
    given = (call.optional(index) for index in range(count))
    return [None if each is None else torch.from_numpy(each.astype(np.float64)) for each in given]


def plus(tensor, *others):
    return sum((each for each in others if each is not None), tensor)


def rms(x, shape, call):
    return functional.rms_norm(x, shape, eps=call.attr("epsilon"))


def inverse_rms(x, shape, call):
    axes = tuple(range(-len(shape), 0))
    return torch.rsqrt(x.square().mean(axes, keepdim=True) + call.attr("epsilon"))


def layer_norm(call):
    x, scale, bias = tensors(call, 3)
    y, mean, inverse = torch.native_layer_norm(x, x.shape[call.attr("axis") :], None, None, call.attr("epsilon"))
    return plus(y * scale, bias), mean, inverse


def rms_norm(call):
    x, scale = tensors(call, 2)
    shape = x.shape[call.attr("axis") :]
    return rms(x, shape, call) * scale, inverse_rms(x, shape, call)


def skip_layer_norm(call):
    x, skip, gamma, beta, bias = tensors(call, 5)
    total = plus(x, skip, bias)
    return *torch.native_layer_norm(total, gamma.shape, gamma, beta, call.attr("epsilon")), total


def skip_rms_norm(call):
    x, skip, gamma, bias = tensors(call, 4)
    total = plus(x, skip, bias)
    return rms(total, gamma.shape, call) * gamma, None, inverse_rms(total, gamma.shape, call), total


def branchwise_rms_norm(call):
    x, scale = tensors(call, 2)
    branches = x.unflatten(-1, (count, -1)) if (count := call.attr("num_branches")) else x
    y = rms(branches, branches.shape[-1:], call)
    return ((y if scale is None else y * scale.reshape(-1, y.shape[-1])).reshape(x.shape),)


def gated_rms_norm(call):
    x, scale, gate = tensors(call, 3)
    y = rms(x.unflatten(-1, (-1, len(scale))), scale.shape, call) * scale
    return (y.reshape(x.shape) * (torch.sigmoid if call.attr("activation") == "sigmoid" else functional.silu)(gate),)


def batch_norm(call):
    x, *parameters = tensors(call, 5)
    scale, bias, mean, variance = (each.flatten() for each in parameters)
    batch = x if call.attr("spatial", 1) and x.ndim > 1 else x.reshape(len(x), -1)
    training, weight = len(call.outputs) > 1, 1 - call.attr("momentum")
    if training:
        # PyTorch's running variance is that of a sample, and the spec's is that of the population.
        spread = batch.transpose(0, 1).flatten(1).var(1, correction=0)
        running_variance = torch.lerp(variance, spread, weight).reshape(call[4].shape)
    y = torch.native_batch_norm(batch, scale, bias, mean, variance, training, weight, call.attr("epsilon"))[0]
    return (y.reshape(x.shape), mean.reshape(call[3].shape), running_variance) if training else (y.reshape(x.shape),)


def instance_norm(call):
    x, scale, bias = tensors(call, 3)
    return (torch.group_norm(x, x.shape[1], scale, bias, call.attr("epsilon")),)


def group_norm(call):
    x, *parameters = tensors(call, 3)
    scale, bias = (each.repeat_interleave(x.shape[1] // len(each)) for each in parameters)
    return (torch.group_norm(x, call.attr("num_groups"), scale, bias, call.attr("epsilon")),)


def lrn(call):
    # In a region of even size, PyTorch has the extra channel before the middle and the spec has it after.
    x = tensors(call, 1)[0].flip(1)
    return (functional.local_response_norm(x, *map(call.attr, ("size", "alpha", "beta", "bias"))).flip(1),)


def lp_norm(call):
    return (functional.normalize(tensors(call, 1)[0], call.attr("p"), call.attr("axis"), eps=1e-300),)


def mean_variance_norm(call):
    x = tensors(call, 1)[0]
    axes = call.attr("axes", (0, 1, 2, 3) if call.attr("across_channels") else (0, 2, 3))
    deviation, mean = torch.std_mean(x, tuple(axes), correction=0, keepdim=True)
    return ((x - mean) / (deviation if call.attr("normalize_variance", 1) else 1),)


def normalizer(call):
    x = tensors(call, 1)[0]
    if call.attr("norm") != "MAX":
        return (functional.normalize(x, int(call.attr("norm")[1]), -1, eps=1e-300),)
    largest = x.amax(-1, keepdim=True)
    return (torch.where(largest == 0, x, x / largest),)


IN_PYTORCH = {
    "LayerNormalization": layer_norm,
    "RMSNormalization": rms_norm,
    "SimplifiedLayerNormalization": rms_norm,
    "com.microsoft::SkipLayerNormalization": skip_layer_norm,
    "com.microsoft::SkipSimplifiedLayerNormalization": skip_rms_norm,
    "com.microsoft::BranchwiseRMSNorm": branchwise_rms_norm,
    "com.microsoft::GatedRMSNorm": gated_rms_norm,
    "BatchNormalization": batch_norm,
    "InstanceNormalization": instance_norm,
    "GroupNormalization": group_norm,
    "LRN": lrn,
    "LpNormalization": lp_norm,
    "MeanVarianceNormalization": mean_variance_norm,
    "ai.onnx.ml::Normalizer": normalizer,
}


@pytest.mark.parametrize("operator", IN_PYTORCH)
def test_the_reference_agrees_with_pytorch(operator):
    choices, compared = Choices(Random(operator).random), 0
    for _ in range(CALLS):
        call = draw_call(choices, operator, installed_catalogue())
        if not call[0].size:
            continue
        with np.errstate(all="ignore"):
            results = outputs_of(call)
        for index, (ours, theirs) in enumerate(zip(results, IN_PYTORCH[operator](call))):
            if theirs is None:
                continue
            assert ours.value.shape == theirs.shape, call
            settled = ~np.broadcast_to(False if ours.free is None else ours.free, ours.value.shape)
            # Both sides compute in float64, so they get a small share of what a kernel may be off by.
            allowed = ours.tolerance() / 1000 + 1e-9 * (np.abs(ours.value) + ours.scale) + 1e-9
            assert (np.abs(ours.value[settled] - theirs.numpy()[settled]) <= allowed[settled]).all(), (index, call)
            compared += not index and bool(ours.value[settled].any())
    assert compared > CALLS / 3
