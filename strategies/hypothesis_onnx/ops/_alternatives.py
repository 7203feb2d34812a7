"""Results for operators that have more than one right answer as a whole."""

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np

from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.results import Close, Satisfying


def either(*readings: Callable[[], Close]) -> Satisfying:
    """An output that must equal one of several results throughout. Later ones are computed only when needed."""
    first = readings[0]()
    context = copy_context()  # which holds the limits on this call's work

    def matches(result: Close, actual: Array) -> bool:
        near = (np.abs(actual - result.value) <= result.tolerance()) | (actual == result.value)
        return bool((near if result.free is None else near | result.free).all())

    def check(actual: Array, _: list[Any]) -> bool:
        return matches(first, actual) or any(matches(context.run(reading), actual) for reading in readings[1:])

    return Satisfying(first.dtype, np.shape(first.value), check)
