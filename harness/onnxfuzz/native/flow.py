"""Decode an x86-64 library, and follow where its code can go."""

import capstone
import numpy as np

from hypothesis_onnx.dtypes import Array
from onnxfuzz.native.checks import Instruction, Place, places_in
from onnxfuzz.native.library import Library
from onnxfuzz.targets import source_tree

_BRANCH, _JUMP, _CALL, _RETURN, _TRAP = range(5)
_KINDS = {"jmp": _JUMP, "call": _CALL, "ret": _RETURN, "repz ret": _RETURN, "notrack jmp": _JUMP, "ud2": _TRAP}
# Smaller numbers are tried anyway, and larger ones are mostly limits of containers.
_TELLING = range(3, 1 << 17)


def _compared_number(instruction: Instruction) -> int:
    last = instruction[3].rpartition(" ")[2]
    return int(last, 0) if instruction[2] == "cmp" and last[0].isdigit() and last.isalnum() else 0


class Flow:
    def __init__(self, library: Library) -> None:
        self._library = library
        self.places: list[Place] = []
        self.comparisons: list[tuple[int, int, int]] = []  # the two ways of a branch, and the number that decides
        self._never_return: set[int] = set()
        decode = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite
        mentions = [
            at for _, at, text in library.addresses_taken if source_tree.SOURCE_FILE.fullmatch(library.text_at(text))
        ]
        name_files = set(library.starts[np.searchsorted(library.starts, mentions, "right") - 1].tolist())
        blocks: list[int] = []
        transfers: list[tuple[int, int, int]] = []
        for start, code in library.code_of_functions():
            instructions = list(decode(code, start))
            self._read(instructions, blocks, transfers)
            if start in name_files:
                self.places += places_in(instructions, library)
        self.blocks = np.unique(np.array(blocks, np.uint32))
        self._transfers = np.array(transfers, np.int64)

    def _read(self, instructions: list[Instruction], blocks: list[int], transfers: list[tuple[int, int, int]]) -> None:
        """A block starts at a function, at a jump's target, or after a branch."""
        entries = {each[0] for each in instructions[:1]}
        for at in [at for at, each in enumerate(instructions) if each[2][0] == "j" or each[2] in _KINDS]:
            address, length, name, operand = instructions[at]
            kind, target = _KINDS.get(name, _BRANCH), int(operand, 16) if operand.startswith("0x") else 0
            transfers.append((address, kind, target))
            if kind == _BRANCH:
                entries.add(address + length)
                if (number := _compared_number(instructions[at - 1])) in _TELLING:
                    self.comparisons.append((address + length, target, number))
            if kind <= _JUMP:
                entries.add(target)
            elif kind == _CALL and target and address == instructions[-1][0]:
                self._never_return.add(target)
        # A breakpoint in the middle of an instruction would change it.
        blocks += [each[0] for each in instructions if each[0] in entries]

    def starts_up(self, offsets: Array) -> Array:
        """Whether each offset is in a function that the loader runs, or that declares schemas."""
        declaring = np.array([place.address for place in self.places if not place.is_check], np.int64)
        return np.isin(self._owner(offsets), [*self._library.initialisers(), *self._owner(declaring)])

    def cleans_up(self, offsets: Array) -> Array:
        """Whether every path from each offset ends in a call that never returns, with no check on the way."""
        addresses, kinds, targets = self._transfers.T
        is_check = np.isin(addresses, [place.address for place in self.places if place.is_check])
        is_fatal = (kinds == _TRAP) | ((kinds == _CALL) & np.isin(targets, list(self._never_return)))
        matters = (kinds != _CALL) | is_check | is_fatal
        addresses, kinds, targets, is_check = (each[matters] for each in (addresses, kinds, targets, is_check))
        # A jump out of the function, or to a computed place, may return.
        leaves = (kinds <= _JUMP) & (np.isin(targets, self._library.owners) | (targets < addresses[0]))
        goes_on = np.append((kinds == _RETURN) | is_check | leaves, False)
        nowhere = len(addresses)
        taken = np.where(kinds <= _JUMP, np.searchsorted(addresses, targets), nowhere)
        passed = np.where(kinds == _BRANCH, np.arange(nowhere) + 1, nowhere)
        open_ones = np.flatnonzero(~goes_on[:-1])
        while (settled := goes_on[taken[open_ones]] | goes_on[passed[open_ones]]).any():
            goes_on[open_ones[settled]] = True
            open_ones = open_ones[~settled]
        return ~goes_on[np.searchsorted(addresses, offsets)]

    def _owner(self, offsets: Array) -> Array:
        return self._library.owners[np.searchsorted(self._library.starts, offsets, "right") - 1]
