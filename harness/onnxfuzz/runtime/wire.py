"""Cases to requests, and replies to outcomes. See `worker.protocol`."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Case, Map, Optional, Sequence, Value
from hypothesis_onnx.dtypes import BY_CODE, CODE, Array
from hypothesis_onnx.encoding import model_bytes
from onnxfuzz.native.instruction import access_of
from onnxfuzz.runtime.in_place import in_place_feeds
from onnxfuzz.runtime.outcome import Death, Outcome, Stray, Unread
from onnxfuzz.runtime.steps import Initializers, Values, method_calls
from onnxfuzz.runtime.worker import protocol
from onnxfuzz.targets import other_messages
from onnxfuzz.targets.refusals import Refusal

Feeds = list[tuple[str, Any]]
Program = tuple[tuple[str, tuple[Any, ...]], ...]

_LONGEST_MESSAGE = 2000
# Half the gap between guarded buffers. An address further from one may have been meant for any.
_NEARBY = 1 << 17


def encode_feeds(case: Case) -> Feeds:
    delivery = case.delivery
    feeds = [(name, _encode(value)) for name, value in case.values.items() if delivery[name] != "constant"]
    return feeds + in_place_feeds(case)


def encode_program(case: Case) -> Program:
    return tuple((method, tuple(map(_encode_argument, arguments))) for method, arguments in method_calls(case))


def _encode_argument(argument: Any) -> Any:
    if type(argument) is Initializers:
        return model_bytes(Case((), {}, dict(argument), dict.fromkeys(argument, "constant"), ()))
    if type(argument) is Values:
        return protocol.FEEDS, [(name, _encode(value)) for name, value in argument.items()]
    return argument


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


def decode_reply(reply: tuple[Any, ...], notes: list[tuple[Any, ...]], *, own_words: bool) -> Outcome:
    if reply[0] == protocol.DIED:
        return _decode_death(reply, notes)
    kind, result, damage, unstable, peak, denied, answers, blocks = reply
    outcome = Outcome(None, None, None, "", bool(unstable), peak, denied, blocks)
    outcome.from_later_run = unstable == protocol.IN_LATER_RUN
    _fill_in(outcome, kind, result, own_words)
    if answers:
        outcome.step, outcome.times = answers[0][2:]
        outcome.others = tuple(
            _fill_in(Outcome(denied_memory=denied, step=step, times=times), kind, result, own_words)
            for kind, result, step, times in answers[1:]
        )
    if damage:
        outcome.damage, outcome.damaged = damage[0], Stray(*damage[1:])
    for note in notes:
        if note[0] == protocol.ENTERED:
            outcome.entered = frozenset(note[1])
    return outcome


def _fill_in(outcome: Outcome, kind: str, result: Any, own_words: bool) -> Outcome:
    if kind == protocol.RETURNED:
        outcome.outputs = [_decode(output) for output in result]
    else:
        status, message, at_run = result
        if own_words and status not in (protocol.UNFEEDABLE, protocol.UNREADABLE):
            status, message = other_messages.in_own_words(status, message)
        outcome.refusal = Refusal(status, message[:_LONGEST_MESSAGE], at_run)
    return outcome


def _decode_death(reply: tuple[Any, ...], notes: list[tuple[Any, ...]]) -> Outcome:
    _, (seen, in_guard, at_run, log), blocks = reply
    number, address, stack, instruction, at_destination = protocol.Fault(*seen)
    site = stack[0] if stack and not other_messages.panicked(log) else None
    access = access_of(instruction, at_destination=at_destination) if instruction else None
    stray = _nearest_buffer(address, notes) if in_guard and address else None
    death = Death(number, address, in_guard, site, at_run, log, access, stack, stray)
    mirages = [range(note[1], note[1] + note[2]) for note in notes if note[0] == protocol.MIRAGE]
    # With no tracer there is no address, and a mirage is by far the likeliest cause.
    in_mirage = any(death.signal_name == "SIGSEGV" if address is None else address in each for each in mirages)
    if in_mirage or other_messages.aborted_for_memory(log):
        return _starved(death, blocks)
    return Outcome(death=death, blocks=blocks)


def _nearest_buffer(address: int, notes: list[tuple[Any, ...]]) -> Stray | None:
    latest = {note[1]: note[2:] for note in notes if note[0] == protocol.PLACED}
    strays = [Stray(name, size, address - start, loading) for start, size, name, loading in latest.values()]
    return next((each for each in strays if -_NEARBY < each.at < each.size + _NEARBY), None)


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
