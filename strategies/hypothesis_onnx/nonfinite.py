"""What NaN, infinities and huge values do to the outputs of an operator whose reference is made for ordinary values.

The reference is run with stand-ins for those elements. An output element that is the same for all stand-ins does not
depend on them, and must be right as usual. The others are left open, unless the operator `Propagates`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import FLOATS, STRING, Array
from hypothesis_onnx.generation.values import TAME_LIMIT
from hypothesis_onnx.results import Close, UnspecifiedError, wide

UNTAME = "an input holds NaN, an infinity or a value that overflows"


class Confined:
    """Such elements of the inputs at these positions, or of all, spoil only the output elements that read them."""

    def __init__(self, *inputs: int) -> None:
        self._inputs = inputs

    def results(self, call: Call, untame: list[int], reference: Callable[[Call], tuple[Any, ...]]) -> tuple[Any, ...]:
        """`untame` has the positions of the inputs that hold such elements."""
        if self._inputs and not set(untame) <= set(self._inputs):
            raise UnspecifiedError(UNTAME)
        probe = _Probe(call, untame, reference)
        high, low, poisoned = probe.run(1, 1), probe.run(-1, -1), probe.run(np.nan, np.nan)
        confined = [each and _open_where_different(each, *others) for each, *others in zip(high, low, poisoned)]
        return tuple(self._narrowed(confined, probe, low))

    def _narrowed(self, results: list[Close | None], probe: "_Probe", low: list[Close | None]) -> list[Close | None]:
        return results


class Propagates(Confined):
    """As `Confined`, and an element that NaN or an infinity feeds into is not finite. That holds for sums and products.

    An element in which its weight is 0 stays open, since a kernel may skip such a term.
    """

    def _narrowed(self, results: list[Close | None], probe: "_Probe", low: list[Close | None]) -> list[Close | None]:
        moved, exact = probe.run(-1, 1) if probe.has_huge else low, probe.run(None, 1)
        return [
            _demanding(result, other, due, probe) if result and other and due and result.dtype in FLOATS else result
            for result, other, due in zip(results, moved, exact)
        ]


class _Probe:
    def __init__(self, call: Call, untame: list[int], reference: Callable[[Call], tuple[Any, ...]]) -> None:
        self._call, self._reference = call, reference
        self._values = {index: wide(call[index]) for index in untame}
        self.has_huge = any(_is_huge(each).any() for each in self._values.values())
        self.has_infinity = any(np.isinf(each).any() for each in self._values.values())

    def run(self, for_nonfinite: float | None, for_huge: float) -> list[Close | None]:
        """Each argument is a factor of the stand-ins for one kind of element. None keeps those elements."""
        call = self._call.copy()
        for index, values in self._values.items():
            # Above ordinary values, so that a maximum shows them. Unequal, so that they do not cancel.
            stand_ins = np.random.default_rng(index).uniform(10, 20, values.shape)
            tamed = np.where(_is_huge(values), for_huge * stand_ins, values)
            if for_nonfinite is not None:
                tamed = np.where(np.isfinite(values), tamed, for_nonfinite * stand_ins)
            call.inputs[index] = tamed.astype(call[index].dtype)
        return [_as_close(each) for each in self._reference(call)]


def _is_huge(values: Array) -> Any:
    return np.isfinite(values) & (np.abs(values) > TAME_LIMIT)


def _as_close(result: Any) -> Close | None:
    if type(result) is np.ndarray and result.dtype != STRING:
        return Close(wide(result) if result.dtype in FLOATS else result, result.dtype, 0)
    if result is None or type(result) is Close:
        return result
    raise UnspecifiedError(UNTAME)


def _open_where_different(result: Close, *others: Close | None) -> Close:
    free = False if result.free is None else result.free
    for other in filter(None, others):
        if np.shape(other.value) != np.shape(result.value):
            raise UnspecifiedError(UNTAME)
        free = free | (other.value != result.value)
    return replace(result, free=free)


def _demanding(result: Close, moved: Close, exact: Close, probe: _Probe) -> Close:
    value, due = np.asarray(result.value, np.float64), np.asarray(exact.value, np.float64)
    fed = (value != moved.value) & np.isfinite(value) & ~np.isfinite(due)
    if exact.free is not None:
        fed = fed & np.logical_not(exact.free)
    # The order of operations decides between NaN and an infinity, and a huge term may change the sign.
    due = np.full_like(due, np.nan) if probe.has_huge else due
    either = fed & probe.has_infinity
    return replace(result, value=np.where(fed, due, value), free=result.free & ~fed, nonfinite=either)
