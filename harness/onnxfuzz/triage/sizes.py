"""Cut a large failure down to the smallest sizes that show it. Those name the kernel's threshold."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, compress, islice, product
from typing import Any, TypeVar

import numpy as np

from hypothesis_onnx.case import Case, Sparse
from hypothesis_onnx.dtypes import Array

T = TypeVar("T")
Test = Callable[[Case], bool]
Way = Callable[[int], Case]  # from the new value of one size to the case that has it
Place = tuple[str, int]  # an input or an attribute, and one of its axes, or -1 for a number itself

# A list of integers this short holds sizes, axes or pads, and is no data.
_PARAMETER_SIZE = 12
# A failure may need a remainder, which steps of whole blocks keep.
_BLOCKS = (64, 16, 1)
_MOST_WAYS, _MOST_VALID_WAYS, _MOST_BISECTED_WAYS, _MOST_STEPS = 400, 12, 4, 8


def has_long_axis(case: Case) -> bool:
    return len(case.nodes) == 1 and max(_extents(case).values(), default=0) > _BLOCKS[0]


def cut_to_smallest_sizes(case: Case, is_valid: Test, keeps_failing: Test) -> None:
    """Try ever smaller cases of one node. The last one that `keeps_failing` takes is the smallest."""
    search = _Search(case, is_valid, keeps_failing)
    if keys := _group_keys(case):
        search.bisect(partial(_with_groups, case, keys), int(max(next(iter(keys.values())))) + 1)
    done: set[int] = set()
    while size := max(_sizes(search.best) - done, default=0):
        if not search.lower(size):
            done.add(size)


class _Search:
    def __init__(self, case: Case, is_valid: Test, keeps_failing: Test) -> None:
        self.best = case
        self._is_valid, self._keeps_failing = is_valid, keeps_failing
        self._thresholds: set[int] = set()

    def lower(self, size: int) -> bool:
        """Whether the size fell anywhere. Most sizes do not matter, so the least values are tried first."""
        ways = []
        valid = (way for way in islice(_ways(self.best, size), _MOST_WAYS) if self._step(way, size))
        for way in islice(valid, _MOST_VALID_WAYS):
            if any(self._takes(way, least) for least in (1, 2) if least < size):
                return True
            ways.append(way)
        return size not in self._thresholds and any(self.bisect(way, size) for way in ways[:_MOST_BISECTED_WAYS])

    def bisect(self, way: Way, size: int) -> bool:
        lowest, step = size, self._step(way, size)
        # Some sizes must be powers of two.
        while lowest % 2 == 0 and self._takes(way, lowest // 2):
            lowest //= 2
        for stride in dict.fromkeys(math.lcm(step, block) for block in _BLOCKS if step):
            start, failing, passing = lowest, 0, -(-lowest // stride)
            while passing - failing > 1:
                middle = (failing + passing + 1) // 2
                if self._takes(way, start - middle * stride):
                    failing, lowest = middle, start - middle * stride
                else:
                    passing = middle
        if lowest < size:
            self._thresholds.add(lowest)
        return lowest < size

    def _takes(self, way: Way, size: int) -> bool:
        case = way(size)
        if taken := self._is_valid(case) and self._keeps_failing(case):
            self.best = case
        return taken

    def _step(self, way: Way, size: int) -> int:
        """The least by which the size can fall in a valid case, or 0. A small case is the cheapest to check."""
        steps = islice((each for each in range(1, min(size, 257)) if size % each == 0), _MOST_STEPS)
        return next((each for each in steps if self._is_valid(way(each)) or self._is_valid(way(size - each))), 0)


def _is_parameter(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "i" and value.itemsize >= 4 and value.ndim <= 1 and value.size <= _PARAMETER_SIZE
    return type(value) is int or (type(value) is list and len(value) <= _PARAMETER_SIZE)


def _parts(case: Case) -> dict[str, Any]:
    """The inputs and the attributes together."""
    return case.values | {f"@{name}": value for name, value in case.nodes[0].attrs.items()}


def _with_parts(case: Case, parts: dict[str, Any]) -> Case:
    node = replace(case.nodes[0], attrs={name: parts[f"@{name}"] for name in case.nodes[0].attrs})
    return replace(case, nodes=(node,), values={name: parts[name] for name in case.values})


def _extents(case: Case) -> dict[Place, int]:
    data = {name: each for name, each in _parts(case).items() if isinstance(each, list | np.ndarray | Sparse)}
    return {
        (name, axis): extent
        for name, each in data.items()
        if not _is_parameter(each)
        for axis, extent in enumerate((len(each),) if isinstance(each, list) else each.shape)
    }


def _sizes(case: Case) -> set[int]:
    """Extents, and attributes that divide one, such as a number of heads."""
    extents = set(_extents(case).values())
    counts = {each for each in case.nodes[0].attrs.values() if type(each) is int and each > 1}
    return {each for each in extents if each > 1} | {each for each in counts if any(x % each == 0 for x in extents)}


def _block_length(extent: int, size: int) -> int:
    """The length of the blocks of an extent, if `size` may count them, or else 0. The last may be partly filled."""
    if extent <= size or extent % size == 0:
        return extent // size
    block = 1 << (extent // size).bit_length()
    return block if (size - 1) * block < extent else 0


def _scaled(extent: int, size: int, new: int) -> int:
    block = _block_length(extent, size)
    return extent - (size - new) * block if block else -(-extent * new // size)


def _subsets(items: Sequence[T]) -> Iterator[tuple[T, ...]]:
    return chain.from_iterable(combinations(items, count) for count in range(len(items) + 1))


def _ways(case: Case, size: int) -> Iterator[Way]:
    """Rules tie a size to other extents and to attributes. Which ones is found by trying, the boldest first."""
    parts, extents = _parts(case), _extents(case)
    equal = tuple(place for place, extent in extents.items() if extent == size)
    # A flat tensor may pack a matrix, and a byte may pack several numbers.
    packed = {extent for (name, _), extent in extents.items() if (name, 1) not in extents and extent > 2}
    packed |= {-(-size // count) for count in (2, 4) if size > count}
    numbers = {(name, -1): value for name, value in parts.items() if type(value) is int and value >= size}
    extents |= numbers
    related = sorted({each for each in extents.values() if _block_length(each, size) or each in packed} - {size})[-5:]
    tied = [tuple(place for place, extent in extents.items() if extent in some) for some in _subsets(related)]
    for others, renumbers in product(tied, (False, True)):
        if equal or others:
            yield partial(_cut, case, size, equal + others, renumbers)
    # Two sizes may be equal by chance.
    equal += tuple(place for place, number in numbers.items() if number == size)
    counts = sorted(range(1, len(equal)), key=lambda count: min(count, len(equal) - count))
    for count in counts:
        for others, some in product(tied, islice(combinations(equal, count), _MOST_WAYS)):
            yield partial(_cut, case, size, some + others, False)


def _cut(case: Case, size: int, places: tuple[Place, ...], renumbers: bool, new: int) -> Case:
    """With `renumbers`, attributes, lists of sizes and indices follow the extents."""
    parts, extents, numbers = _parts(case), _extents(case), {size: new}
    for name, axis in places:
        old = parts[name] if axis < 0 else extents[name, axis]
        numbers[old] = _scaled(old, size, new)
        parts[name] = numbers[old] if axis < 0 else _shortened(parts[name], axis, numbers[old])
    for name, value in parts.items() if renumbers else ():
        if _is_parameter(value) and (name, -1) not in places:
            parts[name] = _renumbered(value, numbers)
        elif _may_index(value, size):
            parts[name] = value % new
    return _with_parts(case, parts)


def _shortened(value: Any, axis: int, extent: int) -> Any:
    if isinstance(value, list):
        return type(value)(value[:extent])
    if isinstance(value, np.ndarray):
        return value[(*[slice(None)] * axis, slice(extent))]
    shape = (*value.shape[:axis], extent, *value.shape[axis + 1 :])
    is_flat, indices = value.indices.ndim == 1, value.indices
    rows = np.stack(np.divmod(indices, value.shape[-1]), 1) if is_flat else indices
    if rows.shape != (len(value.values), len(shape)):
        return value
    kept = rows[:, axis] < extent
    return Sparse(shape, value.values[kept], rows[kept] @ (shape[-1], 1) if is_flat else rows[kept])


def _renumbered(value: Any, numbers: dict[int, int]) -> Any:
    if isinstance(value, np.ndarray):
        return np.array(_renumbered(value.tolist(), numbers), value.dtype)
    return [numbers.get(each, each) for each in value] if type(value) is list else numbers.get(value, value)


def _may_index(value: Any, size: int) -> bool:
    is_wide = isinstance(value, np.ndarray) and value.dtype.kind == "i" and value.itemsize >= 4
    return is_wide and bool(((-size <= value) & (value < size)).all())


def _group_keys(case: Case) -> dict[int, Array]:
    """By length, the lists that say which group, such as a tree, each entry of the other lists belongs to."""
    lists = [np.array(each) for each in case.nodes[0].attrs.values() if type(each) is list and not _is_parameter(each)]
    runs = [each for each in lists if each.min() == 0 and set(np.diff(each).tolist()) in ({0, 1}, {0, -1})]
    return {len(each): each for each in runs if each.max() == runs[0].max()}


def _with_groups(case: Case, keys: dict[int, Array], count: int) -> Case:
    def kept(value: Any) -> Any:
        if not isinstance(value, list | np.ndarray) or np.ndim(value) != 1 or len(value) not in keys:
            return value
        mask = keys[len(value)] < count
        return value[mask] if isinstance(value, np.ndarray) else type(value)(compress(value, mask))

    return _with_parts(case, {name: kept(value) for name, value in _parts(case).items()})
