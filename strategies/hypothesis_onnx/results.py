"""What a reference returns for each output.

A plain value must be matched exactly. `Close` allows for rounding, and `Satisfying` for several right answers.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.dtypes import FLOATS, Array, DType, Shape

T = TypeVar("T")

# References compute no output, and do no work, beyond this many elements. A call with large inputs may take more.
ELEMENT_LIMIT = 1 << 21
_STRING_LIMIT = 1 << 18  # each is an object of about 100 bytes, in the worker and again here
_WORK_PER_INPUT_ELEMENT, _HIGHEST_LIMIT = 128, 1 << 23
_HIGHEST_RANK = 32  # that all of NumPy's functions take
_input_elements: ContextVar[Callable[[], int]] = ContextVar("input_elements", default=int)
# A campaign has no time for long loops or vast tensors, but the check of a real model must follow them.
_is_patient = ContextVar("is_patient", default=False)
_PATIENT_WORK_PER_INPUT_ELEMENT, _PATIENT_LIMIT, _PATIENT_ITERATIONS = 4, 1 << 26, 100_000
_ITERATION_COST = 8000  # as much as this many elements


@dataclass(slots=True)
class Close:
    """An output of type `dtype` near `value`, which is the result before rounding.

    An element may be off by `ulps * epsilon(dtype) * (|value| + scale) + slack`.

    `scale` is the size of the terms that were added up, such as `|A| @ |B|`: cancellation leaves their rounding
    behind. `slack` is absolute, such as 1 for a quantised result at a rounding tie. `free` marks elements that the
    spec leaves open. All three broadcast to the output. Integer types have no epsilon, so only `slack` counts.

    Two more masks are optional. A finding that lies wholly in `doubtful` elements is ranked last, because the spec
    does not settle them. A `nonfinite` element may be NaN for an infinite `value`, or infinite for NaN.

    `underflow` is the part of `value` that comes from intermediate results below the normal range of float16. It is
    further slack only on processors that compute in float16.
    """

    value: Any
    dtype: DType
    ulps: float = 4
    scale: Any = 0.0
    slack: Any = 0.0
    free: Any = None
    doubtful: Any = None
    nonfinite: Any = None
    underflow: Any = 0.0

    def tolerance(self) -> Any:
        if self.dtype not in FLOATS:
            return self.slack
        step = dtypes.epsilon(self.dtype)
        # Hardware may flush subnormal float32 and float64; narrower types are computed in those.
        floor = dtypes.smallest_normal(self.dtype) * (1 if self.dtype.itemsize > 2 else self.ulps * step)
        return self.ulps * step * (np.abs(self.value) + self.scale) + (self.slack + floor)

    def rounded(self) -> Array:
        return np.asarray(self.value).astype(self.dtype)


@dataclass(slots=True)
class Satisfying:
    """An output that is right when `check` accepts it. `check` also gets all outputs, None where left out.

    With no `check`, only the type and shape are known, and the case counts as unchecked. `example` is one right
    answer, for the nodes that read this output. An extent of -1 in `shape` may be anything.
    """

    dtype: DType
    shape: Shape
    check: Callable[[Array, list[Any]], Any] | None = None
    example: Array | None = None


class UnspecifiedError(Exception):
    """Raised by a reference that meets a point that the spec leaves open."""


class OversizedError(Exception):
    """The call is valid but too large for a reference. `shape` is that of an output, when that is the cause."""

    def __init__(self, shape: Shape | None = None, nbytes: int = 0) -> None:
        self.shape = shape
        self.nbytes = nbytes


def fits(shape: Sequence[int], dtype: DType) -> Shape:
    """Return an output's shape, or raise if it is too large to compute. Call it before allocating."""
    shape = tuple(map(int, shape))
    if len(shape) > _HIGHEST_RANK:
        raise OversizedError
    count = math.prod(shape)
    too_many = count > _STRING_LIMIT if dtype.hasobject else _is_over_limit(count)
    if too_many or (not count and math.prod(filter(None, shape)) > ELEMENT_LIMIT):
        raise OversizedError(shape, count * dtype.itemsize)
    return shape


def affordable(elements: float) -> None:
    """Raise if an intermediate result or a loop of this size is too much work for a reference."""
    if _is_over_limit(elements):
        raise OversizedError


def afford_iterations(count: int) -> None:
    if count > _PATIENT_ITERATIONS * _is_patient.get():
        affordable(count * _ITERATION_COST)


def _is_over_limit(elements: float) -> bool:
    if elements <= ELEMENT_LIMIT:
        return False
    given = _input_elements.get()()
    patient = min(_PATIENT_WORK_PER_INPUT_ELEMENT * given, _PATIENT_LIMIT) * _is_patient.get()
    return elements > max(min(_WORK_PER_INPUT_ELEMENT * given, _HIGHEST_LIMIT), patient)


def patiently(references: Callable[[], T]) -> T:
    context = copy_context()
    context.run(_is_patient.set, True)
    return context.run(references)


def in_proportion_to(input_elements: Callable[[], int], reference: Callable[[], T]) -> T:
    """Run a reference under limits that grow with the size of its call, which is counted only if they are reached."""
    token = _input_elements.set(input_elements)
    try:
        return reference()
    finally:
        _input_elements.reset(token)


def wide(array: Array) -> Array:
    """A tensor in float64, in which references compute."""
    return array.astype(np.float64)
