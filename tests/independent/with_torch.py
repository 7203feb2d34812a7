"""Compares a reference with the same operator written in PyTorch, in float64. No runtime takes part."""

from random import Random

import numpy as np
import pytest

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.expectation import outputs_of
from hypothesis_onnx.generation.calls import draw_call
from hypothesis_onnx.results import Close, OversizedError, Satisfying, UnspecifiedError
from hypothesis_onnx.schemas.catalogue import installed_catalogue

torch = pytest.importorskip("torch")
functional = torch.nn.functional

CALLS = 200
# References leave ties and oversized calls open, so not every call can be compared.
FEWEST_COMPARED = 170


def tensors(call, count):
    """The first inputs: integers as int64, floats as float64, and None for those left out."""

    def converted(array):
        kind = array.dtype.kind
        return torch.from_numpy(array.astype(bool if kind == "b" else np.int64 if kind in "iu" else np.float64))

    return [None if (each := call.optional(index)) is None else converted(each) for index in range(count)]


def plus(tensor, *others):
    return sum((each for each in others if each is not None), tensor)


def fields(packed, bits):
    """The numbers of `bits` bits in the bytes of the last axis, low bits first."""
    stream = ((packed[..., None] >> torch.arange(8)) & 1).flatten(-2)
    count = stream.shape[-1] // bits
    return (stream[..., : count * bits].unflatten(-1, (count, bits)) << torch.arange(bits)).sum(-1)


def _agrees(result, value):
    """Asserts that they agree, and says whether any element was open to comparison."""
    if isinstance(result, Satisfying):
        assert result.check is None or result.check(value, [])
        return result.check is not None
    if not isinstance(result, Close):
        result = Close(result, result.dtype)
    assert np.shape(result.value) == value.shape
    settled = ~np.broadcast_to(False if result.free is None else result.free, value.shape)
    size = np.abs(value[settled & np.isfinite(value)]).max(initial=0)
    # Floats are compared before rounding, so the reference's own tolerance plays no part.
    allowed = result.slack if result.dtype.kind in "iu" else 1e-6 * size
    near = (np.abs(np.asarray(result.value, np.float64) - value) <= allowed) | (result.value == value)
    assert near[settled].all(), (result.value, value)
    return settled.any() or not value.size


def check(operator, in_torch, record_property):
    choices, compared = Choices(Random(0).random), 0
    with np.errstate(all="ignore"):
        for _ in range(CALLS):
            call = draw_call(choices, operator, installed_catalogue())
            try:
                results = outputs_of(call)
            except (UnspecifiedError, OversizedError):
                continue
            pairs = [(result, value) for result, value in zip(results, in_torch(call)) if value is not None]
            compared += sum(_agrees(result, value.numpy()) for result, value in pairs) > 0
    record_property("compared", compared)
    assert compared >= FEWEST_COMPARED
