"""The calls on the stack of a stopped x86-64 thread."""

from __future__ import annotations

import os
import re
import struct
from contextlib import suppress

from .frame_tables import FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER, FrameTables, Registers, Rule

_DEEPEST = 256
_SEARCHED_WORDS = 512
_MAPPING = re.compile(rb"^(\w+)-(\w+) ..(.). (\w+) \S+ \d+ +(\S.*)", re.MULTILINE)
_ENDS_WITH_CALL = re.compile(
    rb"(\xe8....|\xff([\x10-\x17\xd0-\xd7]|[\x14\x50-\x57].|\x54..|[\x15\x90-\x97]....|\x94.....))\Z", re.DOTALL
)
# A damaged stack leads anywhere.
_LOST = (OSError, OverflowError, LookupError, ValueError, StopIteration, struct.error)
# By path. They outlive each process, so that only the first death at a place pays for reading its rule.
_tables: dict[bytes, FrameTables] = {}


class Unwinder:
    def __init__(self, thread: int, memory: int) -> None:
        """`memory` is a descriptor of the process's memory."""
        self._memory = memory
        self._code: list[tuple[range, int, bytes]] = []
        bases = {}
        with open(f"/proc/{thread}/maps", "rb") as maps:
            for start, stop, executable, offset, path in _MAPPING.findall(maps.read()):
                if not int(offset, 16):
                    bases[path] = int(start, 16)
                if executable == b"x" and path in bases:
                    self._code.append((range(int(start, 16), int(stop, 16)), bases[path], path))

    def stack(self, registers: Registers) -> list[int]:
        """The address of the current instruction, then of the last byte of each call that led to it.

        A return address itself would lie in the next line, or after a call that never returns in the next function.
        """
        places: list[int] = []
        place = registers[RETURN_ADDRESS]
        with suppress(*_LOST):
            while len(places) < _DEEPEST and (place > 0 or not places):
                places.append(place)
                rule = self._rule(place)
                registers = rule.caller(registers, self._word) if rule else self._search(registers)
                place = registers[RETURN_ADDRESS] - 1
        return places

    def _search(self, registers: Registers) -> Registers:
        """The caller of code that has no rule: the first return address from which rules explain the rest."""
        top = registers[STACK_POINTER]
        for slot in range(top, top + 8 * _SEARCHED_WORDS, 8):
            address = self._word(slot)
            if self._rule(address - 1) and _ENDS_WITH_CALL.search(self._read(address - 7, 7)):
                # The frame pointer is either untouched, or among the registers that were pushed.
                pushed = map(self._word, range(slot - 8, max(top, slot - 64) - 8, -8))
                for frame in (registers[FRAME_POINTER], *pushed):
                    caller = {**registers, FRAME_POINTER: frame, STACK_POINTER: slot + 8, RETURN_ADDRESS: address}
                    if self._reaches_root(caller):
                        return caller
        raise LookupError

    def _reaches_root(self, registers: Registers) -> bool:
        with suppress(*_LOST):
            for _ in range(_DEEPEST):
                rule = self._rule(registers[RETURN_ADDRESS] - 1)
                if not rule:
                    break
                if rule.is_outermost:
                    return True
                registers = rule.caller(registers, self._word)
        return False

    def _rule(self, address: int) -> Rule | None:
        for span, base, path in self._code:
            if address in span:
                if path not in _tables:
                    _tables[path] = FrameTables(self._read, base)
                return _tables[path].rule(self._read, base, address - base)
        return None

    def _read(self, address: int, size: int) -> bytes:
        return os.pread(self._memory, size, address)

    def _word(self, address: int) -> int:
        return int.from_bytes(self._read(address, 8), "little")
