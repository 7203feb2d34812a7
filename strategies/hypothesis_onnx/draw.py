"""The choices that a strategy makes.

Every choice is derived from one number in [0, 1), and 0 gives the simplest. Hypothesis, a seeded generator and a
fuzzer's bytes can all supply those numbers, so one strategy serves every engine.
"""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hypothesis_onnx.call import Call, opsets_for
from hypothesis_onnx.case import Floats, Strings, TypeName
from hypothesis_onnx.dtypes import FLOATS, INT64, Array, DType, Shape, element_dtype
from hypothesis_onnx.generation import values
from hypothesis_onnx.schemas.catalogue import Variant

T = TypeVar("T")
Source = Callable[[], float]

# Around the widths of vector registers and the block sizes of packed kernels.
EDGE_EXTENTS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257)
_SMALL_EXTENTS = (1, 2, 3, 1, 2, 4, 5, 2, 3, 6)
_FLOAT32 = struct.Struct("<f")


def float32(number: float) -> float:
    """A number as a float attribute holds it."""
    return _FLOAT32.unpack(_FLOAT32.pack(number))[0]  # type: ignore[no-any-return]


class Choices:
    """Choices that need no operator."""

    # About how many elements the largest tensor of a large call may have. It is 0 for a small call.
    room = 0

    def __init__(self, source: Source) -> None:
        self.fraction = source

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high` inclusive."""
        return low + int(self.fraction() * (high - low + 1))

    def integers(self, count: int, low: int, high: int) -> list[int]:
        fraction, span = self.fraction, high - low + 1
        return [low + int(fraction() * span) for _ in range(count)]

    def choice(self, options: Sequence[T]) -> T:
        """One of `options`. List the simplest first, and repeat an option to make it likelier."""
        return options[int(self.fraction() * len(options))]

    def chance(self, probability: float = 0.5) -> bool:
        return self.fraction() >= 1 - probability

    def maybe(self, value: T, probability: float = 0.5) -> T | None:
        """`value`, or None to leave an optional attribute or input out."""
        return value if self.fraction() >= 1 - probability else None

    def permutation(self, items: Sequence[T]) -> list[T]:
        unpicked = list(items)
        return [unpicked.pop(int(self.fraction() * len(unpicked))) for _ in items]

    def extent(self, *, low: int = 0, high: int = 65) -> int:
        """A dimension: mostly small, sometimes at a vector edge, and now and then `low`."""
        fraction = self.fraction()
        if fraction < 0.82:
            extent = _SMALL_EXTENTS[int(fraction * 12.19)]
        elif fraction < 0.97:
            extent = EDGE_EXTENTS[int((fraction - 0.82) * 119.9)]
            if extent > high:
                extent = high - extent % 3
        else:
            return low
        return low if extent < low else high if extent > high else extent

    def size(self, small: int, *real: int, axes: int = 1) -> int:
        """`small`, unless the call is large: then it may be one of the `real` sizes, or lie at a kernel's threshold.

        `axes` is how many axes of one tensor have this size.
        """
        return small

    def shape(self, min_rank: int = 0, max_rank: int = 4, *, low: int = 0, limit: int = 600) -> Shape:
        """A shape with at most about `limit` elements and no dimension under `low`."""
        extents = []
        for _ in range(self.integer(min_rank, max_rank)):
            extent = self.extent(low=low, high=max(limit, low, 1))
            limit //= extent or 1
            extents.append(extent)
        # The last axis, which kernels vectorise, gets first call on the budget.
        return tuple(extents[::-1])

    def axis(self, rank: int, *, negative: bool = True) -> int:
        axis = self.integer(0, rank - 1)
        return axis - rank if negative and self.chance(0.3) else axis

    def window(self, elements: Array, shape: Shape) -> Array:
        """A tensor of consecutive `elements`, starting anywhere."""
        count = math.prod(shape)
        if count > len(elements):
            return np.resize(elements[self.integer(0, 60) : -3], shape)
        start = int(self.fraction() * (len(elements) - count))
        return elements[start : start + count].reshape(shape)


class Draw(Choices):
    """Draws one call of one variant of an operator."""

    def __init__(self, source: Source, variant: Variant, extremes: bool = False) -> None:
        self.fraction = source
        self.variant = variant
        self.schema = variant.schema
        self.opset = variant.schema.version
        self.extremes = extremes
        self.bound: dict[str, str] = {}

    def has(self, attribute: str) -> bool:
        """Whether this version of the operator has the attribute."""
        return attribute in self.schema.attributes

    def type(self, parameter: str | int, *, kind: str = "") -> str:
        """The type of a type parameter (`"T"`) or of an input (by position), among those that have a kernel.

        It is drawn once per call. `kind` narrows the choice to names that start with it, such as `"seq"`.
        """
        key = self.schema.input(parameter).type if isinstance(parameter, int) else parameter
        chosen = self.bound.get(key)
        if chosen is None:
            options = self.variant.types[key]
            if kind:
                options = tuple(each for each in options if each.startswith(kind)) or options
            chosen = self.bound[key] = options[int(self.fraction() * len(options))]
        return chosen

    def favour(self, index: int, type_name: str, probability: float) -> None:
        """Now and then give an input this type, if it has a kernel and no type is drawn yet."""
        key = self.schema.input(index).type
        if key not in self.bound and type_name in self.variant.types[key] and self.chance(probability):
            self.bound[key] = type_name

    def dtype(self, parameter: str | int = 0) -> DType:
        """The element type of `type(parameter)`."""
        return _element_dtypes[self.type(parameter)]

    def tensor(
        self,
        dtype: DType | str | int,
        shape: Shape,
        *,
        between: tuple[float, float] | None = None,
        style: str | None = None,
    ) -> Array:
        """A read-only tensor. `dtype` may be a type parameter or an input's position.

        Its elements lie `between` two bounds inclusive, or follow a style of `values`, which is drawn if not given.
        """
        if isinstance(dtype, (int, str)):
            dtype = _element_dtypes[self.type(dtype)]
        if between is not None:
            return self.window(values.bounded_pool(dtype, *between), shape)
        return self.window(values.pool(dtype, style or self.choice(values.styles(dtype, self.extremes))), shape)

    def array(self, contents: Any, dtype: DType | str | int = INT64) -> Array:
        """A tensor with the given contents, such as a list of axes."""
        if isinstance(dtype, (int, str)):
            dtype = self.dtype(dtype)
        return np.array(contents, np.float64).astype(dtype) if dtype in FLOATS else np.array(contents, dtype)

    def call(
        self,
        *inputs: Any,
        outputs: int | Sequence[bool] = 1,
        output_types: Sequence[str | None] = (),
        **attrs: Any,
    ) -> Call:
        """The drawn call. Whatever this version of the operator lacks is dropped, as are attributes of None."""
        schema = self.schema
        given = list(inputs[: schema.input_count[1]])
        while given and given[-1] is None:
            given.pop()
        declared = schema.attributes
        spelled = {
            name: _ATTRIBUTE_FORMS[declared[name].type](value)
            for name, value in attrs.items()
            if value is not None and name in declared
        }
        wanted = ((True,) * outputs if isinstance(outputs, int) else tuple(outputs))[: schema.output_count[1]]
        return Call(schema, opsets_for(schema.domain, self.variant.opset), given, spelled, wanted, tuple(output_types))


class _ElementDTypes(dict[str, DType]):
    def __missing__(self, type_name: str) -> DType:
        return self.setdefault(type_name, element_dtype(type_name))


_element_dtypes = _ElementDTypes()

_ATTRIBUTE_FORMS: dict[str, Callable[[Any], Any]] = {
    "INT": int,
    "INTS": lambda value: list(map(int, value)),
    "FLOAT": float32,
    "FLOATS": lambda value: Floats(np.asarray(value, np.float32).ravel().tolist()),
    "STRING": str,
    "STRINGS": Strings,
    "TENSOR": np.asarray,
    "GRAPH": lambda graph: graph,
    "TYPE_PROTO": TypeName,
}
