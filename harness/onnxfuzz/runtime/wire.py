"""Cases to requests, and replies to outcomes. See `worker.protocol`."""

import math
import re
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Case, Map, Optional, Sequence, Value
from hypothesis_onnx.dtypes import BY_CODE, CODE, Array
from onnxfuzz.runtime.in_place import in_place_feeds
from onnxfuzz.runtime.outcome import Death, Outcome, Unread
from onnxfuzz.runtime.worker import protocol
from onnxfuzz.targets.refusals import Refusal

Feeds = list[tuple[str, Any]]


def encode_feeds(case: Case) -> Feeds:
    delivery = case.delivery
    feeds = [(name, _encode(value)) for name, value in case.values.items() if delivery[name] != "constant"]
    return feeds + in_place_feeds(case)


def _encode(value: Value | None) -> Any:
    if isinstance(value, np.ndarray):
        code = CODE[value.dtype]
        return code, value.shape, value.ravel().tolist() if code == protocol.STRING_TYPE else dtypes.to_bytes(value)
    if value is None:
        return None
    if isinstance(value, Sequence):
        return protocol.SEQUENCE, [_encode(item) for item in value.items]
    if isinstance(value, Optional):
        return _encode(value.value)
    if isinstance(value, Map):
        return protocol.MAP, _encode(value.keys), _encode(value.values)
    return protocol.SPARSE, value.shape, _encode(value.values), _encode(value.indices)


def decode_reply(reply: tuple[Any, ...], notes: list[tuple[Any, ...]]) -> Outcome:
    if reply[0] == protocol.RETURNED:
        return Outcome([_decode(output) for output in reply[1]], None, None, *reply[2:])
    if reply[0] == protocol.REFUSED:
        return Outcome(None, Refusal(*reply[1]), None, *reply[2:])
    death = Death(*reply[1])
    death = death._replace(stack=() if death.site is None else (death.site,))
    if re.search(r"memory allocation of \d+ bytes failed|failed to allocate Layout", death.log):  # Rust aborts
        return _starved(death, reply[2])
    for note in notes:
        if note[0] == protocol.PLACED:
            death = death._replace(inputs=tuple(note[1]))
        # With no tracer there is no address, and the mirage is by far the likeliest cause.
        elif 0 <= death.address - note[1] < note[2] if death.address is not None else death.signal_name == "SIGSEGV":
            return _starved(death, reply[2])
    return Outcome(death=death, blocks=reply[2])


def _starved(death: Death, blocks: bytes) -> Outcome:
    return Outcome(refusal=Refusal("FAIL", "std::bad_alloc", death.at_run), denied_memory=True, blocks=blocks)


def _decode(value: Any) -> Array | Unread | Map | list[Any] | None:
    """A sequence becomes a plain list: the runtime does not say what type an empty one has."""
    if value is None:
        return None
    kind = value[0]
    if kind == protocol.SEQUENCE:
        return [_decode(item) for item in value[1]]
    if kind == protocol.MAP:
        return Map(_tensor(*value[1]), _tensor(*value[2]))
    if type(value[2]) is tuple:
        positions, elements = np.frombuffer(value[2][0], np.int64), np.frombuffer(value[2][1], BY_CODE[kind])
        return Unread(BY_CODE[kind], value[1], positions, elements)
    # NumPy refuses an empty shape whose other extents overflow.
    unholdable = not value[2] and math.prod(filter(None, value[1])) >= 2**56
    return Unread(BY_CODE[kind], value[1]) if value[2] is None or unholdable else _tensor(*value)


def _tensor(code: int, shape: tuple[int, ...], data: Any) -> Array:
    if code == protocol.STRING_TYPE:
        return np.array(data, object).reshape(shape)
    return dtypes.from_bytes(data, BY_CODE[code], shape)
