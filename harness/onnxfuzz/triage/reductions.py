"""Ways to make a case simpler. Each yields candidates, the boldest first, and knows no operator."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Floats, Node, Sequence, Settings, Strings
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INTEGERS, Array
from hypothesis_onnx.expectation import call_of
from hypothesis_onnx.schemas.catalogue import Catalogue

Reduction = Callable[[Case], Iterator[Case]]
# A tensor of integers this small is likely to hold sizes, axes or pads.
_PARAMETER_SIZE = 12
_LONG_AXIS = 16


def _tensors(case: Case) -> dict[str, Array]:
    return {name: value for name, value in case.values.items() if isinstance(value, np.ndarray)}


def _is_parameter(tensor: Array) -> bool:
    return (
        tensor.dtype.kind == "i" and tensor.dtype.itemsize >= 4 and tensor.ndim <= 1 and tensor.size <= _PARAMETER_SIZE
    )


def _with_values(case: Case, changed: dict[str, Any]) -> Case:
    return replace(case, values=case.values | changed)


def _with_node(case: Case, position: int, node: Node) -> Case:
    return without_unused(replace(case, nodes=(*case.nodes[:position], node, *case.nodes[position + 1 :])))


def _with_attributes(case: Case, edit: Callable[[Any], Any]) -> Case:
    nodes = (replace(node, attrs={name: edit(value) for name, value in node.attrs.items()}) for node in case.nodes)
    return replace(case, nodes=tuple(nodes))


def without_unused(case: Case) -> Case:
    """Drop the values that no node reads, and the outputs that no node makes."""
    read = set().union(*(node.reads for node in case.nodes))
    made = {name for node in case.nodes for name in node.outputs}
    return replace(
        case,
        values={name: value for name, value in case.values.items() if name in read},
        delivery={name: way for name, way in case.delivery.items() if name in read},
        outputs=tuple(port for port in case.outputs if port.name in made),
    )


def plain_settings(case: Case) -> Iterator[Case]:
    """What is plain already gives the case itself, so that the other candidates keep their positions."""
    undeclared = dict.fromkeys(case.delivery, "undeclared")
    yield replace(case, settings=Settings(), delivery=undeclared)  # type: ignore[arg-type]
    for name, default in Settings()._asdict().items():
        is_default = getattr(case.settings, name) == default
        yield case if is_default else replace(case, settings=case.settings._replace(**{name: default}))
    for name, way in case.delivery.items():
        yield case if way == "undeclared" else replace(case, delivery=case.delivery | {name: "undeclared"})


def fewer_parts(case: Case) -> Iterator[Case]:
    for position, node in enumerate(case.nodes):
        if len(node.attrs) > 2:
            yield _with_node(case, position, replace(node, attrs={}))
        for name in node.attrs:
            yield _with_node(case, position, replace(node, attrs={k: v for k, v in node.attrs.items() if k != name}))
        for side in ("outputs", "inputs"):
            names = getattr(node, side)
            for index in reversed(range(1, len(names))):
                kept = [*names[:index], "", *names[index + 1 :]]
                while kept and not kept[-1]:
                    kept.pop()
                shorter = _with_node(case, position, replace(node, **{side: tuple(kept)}))  # type: ignore[arg-type]
                if shorter.outputs:
                    yield shorter
    for name, value in case.values.items():
        for index in range(len(value.items)) if isinstance(value, Sequence) else ():
            assert isinstance(value, Sequence)
            yield _with_values(case, {name: Sequence(value.dtype, value.items[:index] + value.items[index + 1 :])})


def _cut(tensor: Array, axes: list[int], extent: int, *, tail: bool = False) -> Array:
    part = slice(-extent, None) if tail else slice(extent)
    return tensor[(*[part if axis in axes else slice(None) for axis in range(tensor.ndim)], ...)].copy()


def _smaller(extent: int) -> list[int]:
    return list(dict.fromkeys(each for each in (1, 2, extent // 2, extent - 1) if 0 < each < extent))


def smaller_extents(case: Case) -> Iterator[Case]:
    """An extent shrinks wherever it occurs, since rules tie inputs and attributes together, and then axis by axis."""
    for old in sorted({extent for tensor in _data(case).values() for extent in tensor.shape}, reverse=True):
        for new in _smaller(old):
            yield from with_extent(case, old, new)
    for name, tensor in _tensors(case).items():
        for axis, extent in enumerate(tensor.shape):
            for new in _smaller(extent):
                yield _with_values(case, {name: _cut(tensor, [axis], new)})


def halves(case: Case) -> Iterator[Case]:
    """Either half of each long axis. Most failures of a large case need a few elements, which may lie anywhere."""
    extents = {extent for tensor in _data(case).values() for extent in tensor.shape if extent > _LONG_AXIS}
    for old in sorted(extents, reverse=True):
        yield from with_extent(case, old, old - old // 2)


def _data(case: Case) -> dict[str, Array]:
    tensors = _tensors(case)
    return {name: tensor for name, tensor in tensors.items() if not _is_parameter(tensor)} or tensors


def with_extent(case: Case, old: int, new: int) -> Iterator[Case]:
    """Ways to cut the axes of one extent down to another."""
    data = _data(case)
    places = {name: [axis for axis, each in enumerate(data[name].shape) if each == old] for name in data}
    cut = {name: _cut(data[name], axes, new) for name, axes in places.items() if axes}
    yield _with_values(case, cut)
    yield _renumbered(_with_values(case, cut), old, new)
    distinct = sorted({axis for axes in places.values() for axis in axes})
    for axis in distinct if len(distinct) > 1 and len(cut) > 1 else ():
        yield _with_values(case, {name: _cut(data[name], [axis], new) for name in cut if axis in places[name]})
    yield _with_values(case, {name: _cut(data[name], places[name], new, tail=True) for name in cut})


def _renumbered(case: Case, old: int, new: int) -> Case:
    def edit(value: Any) -> Any:
        if type(value) is list:
            return [new if each == old else each for each in value]
        return new if type(value) is int and value == old else value

    tensors = _tensors(case)
    parameters = {name: each for name, each in tensors.items() if _is_parameter(each) and (each == old).any()}
    changed = {name: np.where(each == old, each.dtype.type(new), each) for name, each in parameters.items()}
    return _with_attributes(_with_values(case, changed), edit)


def fewer_axes(case: Case) -> Iterator[Case]:
    """An axis goes from every tensor of the highest rank, and from every list with an entry or two for each axis."""
    tensors = _tensors(case)
    rank = max((tensor.ndim for tensor in tensors.values()), default=0)
    for axis in range(rank):
        widest = {name: tensor for name, tensor in tensors.items() if tensor.ndim == rank}
        if not all(tensor.shape[axis] for tensor in widest.values()):
            continue
        # Not `take`, which would count through the other axes of an empty tensor, however vast they are.
        flatter = _with_values(case, {name: np.moveaxis(each, axis, 0)[0, ...].copy() for name, each in widest.items()})
        yield flatter
        for skipped in (2, 0) if axis >= 2 else (0,):
            yield _without_entries(flatter, axis - skipped, rank - skipped)


def _without_entries(case: Case, axis: int, count: int) -> Case:
    def kept(length: int) -> list[int]:
        return [at for at in range(length) if length not in (count, 2 * count) or at % count != axis]

    def edit(value: Any) -> Any:
        return type(value)(value[at] for at in kept(len(value))) if type(value) in (list, Floats) else value

    lists = {name: each for name, each in _tensors(case).items() if _is_parameter(each) and each.ndim}
    return _with_attributes(_with_values(case, {name: each[kept(len(each))] for name, each in lists.items()}), edit)


def _smaller_magnitudes(number: int) -> list[int]:
    """Small ones first: halving a large number takes more steps than the effort allows."""
    ladder = (0, 1, 2, 3, 5, 9, 65, 1025, 65537, number // 2) if number > 8 else (0, *_smaller(number))
    return [each for each in ladder if each < number]


def _simpler_lists(numbers: list[int]) -> Iterator[list[int]]:
    if len(numbers) > 2:
        yield [min(each, 1) for each in numbers]
        yield [min(each, 0) for each in numbers]
    for index, number in enumerate(numbers[:_PARAMETER_SIZE]):
        sign = 1 if number > 0 else -1
        for magnitude in _smaller_magnitudes(abs(number)):
            yield [*numbers[:index], sign * magnitude, *numbers[index + 1 :]]


def smaller_integers(case: Case) -> Iterator[Case]:
    for position, node in enumerate(case.nodes):
        # Beside a list of weights or labels, whole numbers are keys. Lower keys make another table, not a simpler one.
        rows = {np.size(each) for each in node.attrs.values() if type(each) in (Floats, Strings, np.ndarray)} - {1}
        for name, value in node.attrs.items():
            if type(value) is int or (type(value) is list and len(value) not in rows):
                for numbers in _simpler_lists([value] if isinstance(value, int) else value):
                    simpler = numbers if type(value) is list else numbers[0]
                    yield _with_node(case, position, replace(node, attrs=node.attrs | {name: simpler}))
            elif type(value) in (Floats, Strings) and len(value) > 1:
                yield _with_node(case, position, replace(node, attrs=node.attrs | {name: type(value)(value[:1])}))
    for name, tensor in _tensors(case).items():
        if _is_parameter(tensor):
            for numbers in _simpler_lists(tensor.ravel().tolist()):
                yield _with_values(case, {name: np.array(numbers, tensor.dtype).reshape(tensor.shape)})


def rounder_values(case: Case) -> Iterator[Case]:
    for name, tensor in _tensors(case).items():
        if (tensor.dtype in FLOATS or tensor.dtype in INTEGERS) and tensor.size and not _is_parameter(tensor):
            counting = (np.arange(tensor.size) % 7 + 1).reshape(tensor.shape)
            wide = tensor.astype(np.float64)
            finite = np.where(np.isfinite(wide), wide, 1)
            options = [np.ones(tensor.shape), counting]
            if tensor.dtype in FLOATS:
                # A scale or a divisor of zero would make a sound case look degenerate.
                rounded = np.sign(wide) if np.abs(wide).max() < 1 else np.round(wide)
                options += [np.where(np.isfinite(wide), rounded, 1), finite, rounded]
            for option in options:
                simpler = np.asarray(option).astype(tensor.dtype)
                if simpler.tobytes() == tensor.tobytes():
                    break
                yield _with_values(case, {name: simpler})


def usual_type(case: Case) -> Iterator[Case]:
    """Float, which selects another copy of the kernel's code."""
    if any(node.subgraphs for node in case.nodes):
        return
    tensors = _tensors(case)
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors.values()):
        if dtype != FLOAT and (dtype in FLOATS or dtype in INTEGERS):
            alike = {name: tensor for name, tensor in tensors.items() if tensor.dtype == dtype}
            if all(math.prod(filter(None, tensor.shape)) < 2**56 for tensor in alike.values()):
                yield _with_values(case, {name: tensor.astype(FLOAT) for name, tensor in alike.items()})


def simpler_as_declared(case: Case, catalogue: Catalogue) -> Iterator[Case]:
    """For a valid case, what the declaration of its one operator proposes."""
    node = case.nodes[0]
    if len(case.nodes) == 1 and (declaration := declarations().get(node.operator)) and declaration.simpler:
        for attrs in declaration.simpler(call_of(node, case.values, case.opsets, catalogue)):
            yield _with_node(case, 0, replace(node, attrs=attrs))


def older_opsets(case: Case, catalogue: Catalogue) -> Iterator[Case]:
    """The oldest first. A case of an old opset runs on more releases, so it tells more of a defect's history."""
    node = case.nodes[0]
    if len(case.nodes) == 1 and not node.subgraphs:
        for opset in sorted({variant.opset for variant in catalogue.variants(node.operator)}):
            if opset < case.opsets.get(node.domain, 0):
                yield replace(case, opsets=case.opsets | {node.domain: opset})


REDUCTIONS: tuple[Reduction, ...] = (
    plain_settings,
    fewer_parts,
    smaller_extents,
    fewer_axes,
    smaller_integers,
    rounder_values,
)
