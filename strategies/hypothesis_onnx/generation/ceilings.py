"""Let a shrinker lower the numbers in a case.

A tensor is a window into a fixed pool, so no choice stands for one of its elements. Instead each tensor and attribute
has a drawn ceiling on its magnitude. Nearly every ceiling is too high to matter, until a shrinker lowers it.
Long axes have ceilings too, since a strategy may take a whole shape from a list.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Floats, Node, Sequence
from hypothesis_onnx.dtypes import FLOATS, INTEGERS
from hypothesis_onnx.generation.ordered import Below

_STEPS = 1 << 24
_WHOLE_STEPS = 1 << 20  # up to here a step is 1; as many more lead to 2**128, and the others to no ceiling
_SMALL_EXTENT = 6


class Ceilings:
    """Cases that go through one of these share the ceilings of values and attributes that have the same name."""

    def __init__(self, below: Below) -> None:
        self._step = cache(lambda *key: below(_STEPS))

    def lowered(self, case: Case, allows: Callable[[Case], bool]) -> Case:
        """The case under those of its ceilings that give a case which `allows` takes."""

        def attempt(**changes: Any) -> Case:
            candidate = replace(case, **changes)
            return candidate if allows(candidate) else case

        for name, value in case.values.items():
            if (lower := self._under_ceiling(value, name)) is not value:
                case = attempt(values=case.values | {name: lower})
        for position, node in enumerate(case.nodes):
            for name, value in node.attrs.items():
                if (lower := self._under_ceiling(value, name, position)) is not value:
                    case = attempt(nodes=_with_attribute(case.nodes, position, name, lower))
        shapes = {name: value.shape for name, value in case.values.items() if type(value) is np.ndarray}
        for extent in dict.fromkeys(each for shape in shapes.values() for each in shape):
            if extent > _SMALL_EXTENT and (ceiling := self._step(extent) + 1) < extent:
                case = attempt(values=case.values | {at: _cropped(case.values[at], extent, ceiling) for at in shapes})
        return case

    def _under_ceiling(self, value: Any, *key: object) -> Any:
        if type(value) in (np.ndarray, Sequence):
            if value.dtype not in FLOATS and value.dtype not in INTEGERS:
                return value
        elif type(value) not in (int, float, list, Floats):
            return value
        step = self._step(*key)
        if step >= 2 * _WHOLE_STEPS:
            return value
        return _clipped(value, int(step * 2 ** (107 * max(step / _WHOLE_STEPS - 1, 0))))


def _cropped(tensor: Any, extent: int, ceiling: int) -> Any:
    """Equal extents are cropped together, since most of them must stay equal."""
    if extent not in tensor.shape:
        return tensor
    return tensor[tuple(slice(ceiling if each == extent else None) for each in tensor.shape)].copy()


def _clipped(value: Any, ceiling: int) -> Any:
    """The same object if nothing in it is beyond the ceiling."""
    if type(value) is np.ndarray:
        wide = value.astype(np.float64)
        beyond = np.abs(wide) > float(ceiling)
        return (
            np.where(beyond, (np.sign(wide) * float(ceiling) + 0.0).astype(value.dtype), value)
            if beyond.any()
            else value
        )
    if isinstance(value, Sequence | list):
        items = value.items if isinstance(value, Sequence) else value
        lower = [_clipped(item, ceiling) for item in items]
        if all(new is old for new, old in zip(lower, items)):
            return value
        return Sequence(value.dtype, lower) if isinstance(value, Sequence) else type(value)(lower)
    if not abs(value) > ceiling:
        return value
    signed = ceiling if value > 0 else -ceiling
    return float(np.float32(signed)) if type(value) is float else signed


def _with_attribute(nodes: tuple[Node, ...], position: int, name: str, value: Any) -> tuple[Node, ...]:
    changed = replace(nodes[position], attrs=nodes[position].attrs | {name: value})
    return (*nodes[:position], changed, *nodes[position + 1 :])
