"""Values as C++ expressions, in the types of ONNX Runtime's tests."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.dtypes import BOOL, DOUBLE, FLOAT, INT64_MAX, INT64_MIN, NAME, PACKED_BITS, STRING, Array, DType
from onnxfuzz.export.subject import NotExportableError
from onnxfuzz.report.text import printable

# Compilers take minutes over longer lists.
MOST_ELEMENTS = 100_000
_WIDTH = 100
_HALVES = {"float16": "MLFloat16", "bfloat16": "BFloat16"}
_PACKED_INTEGERS = {"int4": "Int4x2", "uint4": "UInt4x2", "int2": "Int2x4", "uint2": "UInt2x4"}
_FROM_BITS = {
    "float8e4m3fn": "Float8E4M3FN",
    "float8e4m3fnuz": "Float8E4M3FNUZ",
    "float8e5m2": "Float8E5M2",
    "float8e5m2fnuz": "Float8E5M2FNUZ",
    "float4e2m1": "Float4E2M1x2",
}
_TYPES = {
    **{name: name for name in ("float", "double", "bool")},
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "string": "std::string",
    **_HALVES,
    **_PACKED_INTEGERS,
    **_FROM_BITS,
}


def type_source(dtype: DType) -> str:
    if NAME[dtype] not in _TYPES:
        raise NotExportableError(f"OpTester has no type for {NAME[dtype]}")
    return _TYPES[NAME[dtype]]


def literal(text: str | bytes) -> str:
    """Octal escapes, unlike hexadecimal ones, end after three digits. A `?` could begin a trigraph."""
    data = text.encode() if isinstance(text, str) else text
    spelled = (
        f"\\{chr(each)}" if each in b'"\\?' else chr(each) if 32 <= each < 127 else f"\\{each:03o}" for each in data
    )
    return f'"{"".join(spelled)}"'


def string_source(text: str | bytes) -> str:
    data = text.encode() if isinstance(text, str) else text
    return f"std::string({literal(data)}, {len(data)})" if 0 in data else literal(data)


def comment(line: str) -> str:
    """A backslash at the end, or its trigraph, would pull the next line into the comment."""
    text = printable(line).encode("ascii", "backslashreplace").decode().rstrip()
    return f"// {text}{' .' if text.endswith((chr(92), '??/')) else ''}".rstrip()


def braced(items: Iterable[str]) -> str:
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > _WIDTH:
            lines.append("")
        lines[-1] += f"{item}, "
    body = "\n     ".join(line.rstrip() for line in lines).removesuffix(",")
    return f"{{{body}}}" if len(lines) == 1 else f"\n    {{{body}}}"


def integers_source(numbers: Iterable[int]) -> str:
    return braced(map(integer_source, numbers))


def integer_source(number: int) -> str:
    if number == INT64_MIN:
        return "std::numeric_limits<int64_t>::min()"
    return f"{number}u" if number > INT64_MAX else str(number)


def float_source(number: Any, dtype: DType = FLOAT) -> str:
    limits = f"std::numeric_limits<{NAME[dtype]}>"
    if math.isnan(number):
        return f"{limits}::quiet_NaN()"
    if math.isinf(number):
        return f"{'-' if number < 0 else ''}{limits}::infinity()"
    return repr(float(number)) if dtype == DOUBLE else f"{np.float32(number)!s}f"


def elements(array: Array) -> list[str]:
    dtype, kind = array.dtype, type_source(array.dtype)
    if array.size > MOST_ELEMENTS:
        raise NotExportableError(f"a tensor has over {MOST_ELEMENTS:,} elements")
    flat = array.ravel()
    if dtype == STRING:
        return [string_source(each) for each in flat]
    if dtype == BOOL:
        return [str(each).lower() for each in flat.tolist()]
    if dtype in (FLOAT, DOUBLE):
        return [float_source(each, dtype) for each in flat]
    if NAME[dtype] in _HALVES:
        return [f"{kind}({float_source(each)})" for each in flat.astype(np.float32)]
    if NAME[dtype] in _FROM_BITS:
        return [f"{kind}(0x{each:02X}, {kind}::FromBits())" for each in dtypes.to_bytes(flat)]
    if dtype in PACKED_BITS:
        each_holds = 8 // PACKED_BITS[dtype]
        groups = np.pad(flat.astype(np.int64), (0, -flat.size % each_holds)).reshape(-1, each_holds)
        return [f"{kind}({', '.join(map(str, group))})" for group in groups.tolist()]
    return [integer_source(each) for each in flat.tolist()]
