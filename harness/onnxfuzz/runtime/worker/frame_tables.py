"""Read a loaded x86-64 library's `.eh_frame`: where its functions are, and how each finds its caller.

The format is DWARF's call frame information. A frame's base (its CFA) is the stack pointer before the call.
"""

from __future__ import annotations

import bisect
import operator
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Read = Callable[[int, int], bytes]  # of an address and a size, in the process that has the library
Registers = dict[int, int]  # by DWARF's numbers

FRAME_POINTER, STACK_POINTER, RETURN_ADDRESS = 6, 7, 16
_LOADED_SEGMENT, _FRAME_INDEX_SEGMENT = 1, 0x6474E550
# How a register of the caller is found.
_AT_BASE, _AT_EXPRESSION, _IN_REGISTER, _UNDEFINED = range(4)
_BINARY_OPERATIONS = {0x1A: operator.and_, 0x22: operator.add, 0x24: operator.lshift, 0x2A: operator.ge}


class _Bytes:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, count: int) -> bytes:
        self._at += count
        return self._data[self._at - count : self._at]

    def fixed(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def varint(self, *, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.fixed(1)
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def block(self) -> bytes:
        return self.take(self.varint())


class Rule(NamedTuple):
    """How to find the caller's registers from one place in a function."""

    base: tuple[int, int] | bytes  # a register and what to add to it, or an expression
    saved: dict[int, tuple[int, int | bytes]]

    @property
    def is_outermost(self) -> bool:
        return self.saved[RETURN_ADDRESS][0] == _UNDEFINED

    def caller(self, registers: Registers, word: Callable[[int], int]) -> Registers:
        """The outermost frame of a thread gives 0 for the return address."""
        if isinstance(self.base, bytes):
            base = _evaluate(self.base, [], registers, word)
        else:
            base = registers[self.base[0]] + self.base[1]
        found = {**registers, STACK_POINTER: base}
        for register, (how, operand) in self.saved.items():
            if isinstance(operand, bytes):
                found[register] = word(_evaluate(operand, [base], registers, word))
            elif how == _UNDEFINED:
                found[register] = 0
            else:
                found[register] = word(base + operand) if how == _AT_BASE else registers[operand]
        return found


class FrameTables:
    """All places are offsets from the library's first byte, so the tables serve every process that loads it."""

    def __init__(self, read: Read, base: int) -> None:
        headers_at, count = struct.unpack("<32xQ16xH", read(base, 58))
        segments = list(struct.iter_unpack("<I12xQ16xQ8x", read(base + headers_at, 56 * count)))
        first = next(address for kind, address, _ in segments if kind == _LOADED_SEGMENT)
        pairs = np.empty((0, 2), np.int64)
        for kind, address, size in segments:
            if kind == _FRAME_INDEX_SEGMENT:
                # After a header of three words, pairs of offsets from the index: to a function, and to its record.
                words = np.frombuffer(read(base + address - first, size), "<i4")
                pairs = words[3 : 3 + 2 * int(words[2])].astype(np.int64).reshape(-1, 2) + (address - first)
        self.starts, self._records = np.ascontiguousarray(pairs.T)
        self._rules: dict[int, Rule | None] = {}

    def rule(self, read: Read, base: int, offset: int) -> Rule | None:
        """None for code with no record, such as kernels written in assembly."""
        if offset not in self._rules:
            self._rules[offset] = self._find_rule(read, base, offset)
        return self._rules[offset]

    def _find_rule(self, read: Read, base: int, offset: int) -> Rule | None:
        index = bisect.bisect(self.starts.data, offset) - 1
        if index < 0:
            return None
        address, distance = base + int(self._records[index]), offset - int(self.starts[index])
        own = _record(read, address)
        common_at, _, size = struct.unpack("<III", own.take(12))
        if distance >= size:
            return None
        common = _record(read, address + 4 - common_at)
        common.take(5)
        augmentation = bytes(iter(lambda: common.fixed(1), 0))
        code_unit, data_unit, _ = common.varint(), common.varint(signed=True), common.varint()
        if augmentation.startswith(b"z"):
            common.block()
            own.block()
        initial = _interpret(common, Rule((STACK_POINTER, 0), {}), 0, data_unit)
        return _interpret(own, initial, distance // code_unit, data_unit)


def _record(read: Read, address: int) -> _Bytes:
    return _Bytes(read(address + 4, int.from_bytes(read(address, 4), "little")))


def _interpret(program: _Bytes, initial: Rule, distance: int, unit: int) -> Rule:
    """Follow a record's instructions until they pass `distance` into the function. The comments give their names."""
    base, saved = initial.base, dict(initial.saved)
    remembered = []
    while program and distance >= 0:
        code = program.fixed(1)
        kind, packed = code >> 6, code & 0x3F
        if kind == 1 or code in (2, 3, 4):  # advance_loc
            distance -= packed if kind else program.fixed(1 << code - 2)
        elif kind == 2 or code in (5, 0x11):  # offset
            register = packed if kind else program.varint()
            saved[register] = _AT_BASE, program.varint(signed=code == 0x11) * unit
        elif kind == 3 or code in (6, 8):  # restore, same_value
            register = packed if kind else program.varint()
            saved.pop(register, None)
            if code != 8 and register in initial.saved:
                saved[register] = initial.saved[register]
        elif code == 7:  # undefined
            saved[program.varint()] = _UNDEFINED, 0
        elif code in (9, 0x10):  # register, expression
            register = program.varint()
            saved[register] = (_IN_REGISTER, program.varint()) if code == 9 else (_AT_EXPRESSION, program.block())
        elif code == 0x0A:  # remember_state
            remembered.append((base, dict(saved)))
        elif code == 0x0B:  # restore_state
            base, saved = remembered.pop()
        elif code == 0x0C:  # def_cfa
            base = program.varint(), program.varint()
        elif code == 0x0D:  # def_cfa_register
            base = program.varint(), base[1]
        elif code == 0x0E:  # def_cfa_offset
            base = base[0], program.varint()
        elif code == 0x0F:  # def_cfa_expression
            base = program.block()
        elif code == 0x2E:  # GNU_args_size
            program.varint()
        elif code:
            raise ValueError(f"call frame instruction {code:#x}")
    return Rule(base, saved)


def _evaluate(expression: bytes, stack: list[int], registers: Registers, word: Callable[[int], int]) -> int:
    """The operations that compilers use for realigned stacks, and linkers for their stubs."""
    program = _Bytes(expression)
    while program:
        code = program.fixed(1)
        if 0x70 <= code < 0x90:  # breg
            stack.append(registers[code - 0x70] + program.varint(signed=True))
        elif 0x30 <= code < 0x50:  # lit
            stack.append(code - 0x30)
        elif code == 6:  # deref
            stack.append(word(stack.pop()))
        elif code == 0x23:  # plus_uconst
            stack.append(stack.pop() + program.varint())
        else:
            right = stack.pop()
            stack.append(int(_BINARY_OPERATIONS[code](stack.pop(), right)))
    return stack[-1]
