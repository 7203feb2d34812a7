"""An x86-64 library's functions, and what its code and data refer to."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from elftools.elf.elffile import ELFFile

from hypothesis_onnx.dtypes import Array
from onnxfuzz.native.binary import RELOCATION, function_records

_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
)
_FUNCTION, _ABSOLUTE, _RELATIVE = 2, 1, 8
_CALL, _JUMP = 0xE8, 0xE9


class Library:
    """Instructions are found by their bytes, not by decoding, so only a target that makes sense counts."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            elf: Any = ELFFile(file)
            wanted = (".text", ".rodata", ".eh_frame", ".rela.dyn", ".dynsym", ".symtab", ".strtab", ".init_array")
            found = {name: elf.get_section_by_name(name) for name in wanted}
            self._sections = {name: (each["sh_addr"], each.data()) for name, each in found.items() if each}
            self.has_lines = any(map(elf.get_section_by_name, (".debug_line", ".zdebug_line")))
            self.is_x86_64 = elf["e_machine"] == "EM_X86_64"
            self.starts, self.sizes, self._records = function_records(elf)
        self._origin, code = self._sections[".text"]
        self._code = np.frombuffer(code, np.uint8)

    def text_at(self, address: int) -> str:
        origin, data = self._sections[".rodata"]
        at = address - origin
        return data[at : data.find(0, at)].decode("latin-1") if 0 <= at < len(data) else ""

    def code_of_functions(self) -> Iterator[tuple[int, bytes]]:
        """The start and the bytes of each function, or part of one."""
        origin, code = self._sections[".text"]
        for start, size in zip(self.starts.tolist(), self.sizes.tolist()):
            if 0 <= start - origin < len(code):
                yield start, code[start - origin : start - origin + size]

    def initialisers(self) -> list[int]:
        """The functions that the loader runs."""
        origin, table = self._sections.get(".init_array", (0, b""))
        return [self.pointers.get(origin + at, 0) for at in range(0, len(table), 8)]

    def symbols(self) -> dict[int, str]:
        """The mangled name of each function, by its start. Empty for a stripped library."""
        if ".symtab" not in self._sections:
            return {}
        table, names = np.frombuffer(self._sections[".symtab"][1], _SYMBOL), self._sections[".strtab"][1]
        functions = table[(table["info"] & 15 == _FUNCTION) & (table["value"] > 0)][["value", "name"]].tolist()
        return {start: names[at : names.find(0, at)].decode("latin-1") for start, at in functions}

    @cached_property
    def pointers(self) -> dict[int, int]:
        """The places in data that the loader fills with an address in this library, and those addresses."""
        relocations = np.frombuffer(self._sections[".rela.dyn"][1], RELOCATION)
        values = np.frombuffer(self._sections[".dynsym"][1], _SYMBOL)["value"][relocations["symbol"]].astype(np.int64)
        kinds = relocations["type"]
        targets = np.where((kinds == _RELATIVE) | (values > 0), values + relocations["addend"], 0)
        kept = np.isin(kinds, (_ABSOLUTE, _RELATIVE))  # an address in another library is 0
        return dict(zip(relocations["offset"][kept].tolist(), targets[kept].tolist()))

    @cached_property
    def owners(self) -> Array:
        """For each entry of `starts`, the start of the function that it is, or is a part of.

        A compiler moves rarely run code away from its function. Such a part begins with a frame already set up.
        """
        records = np.frombuffer(self._sections[".eh_frame"][1] + bytes(256), np.uint8)
        first = records[self._records + 17 + records[self._records + 16]]
        is_part = np.isin(first, (0x0C, 0x0E, 0x0F, 0x10)) | (first >> 6 == 2)
        code = self._code
        conditional = np.flatnonzero((code[:-6] == 0x0F) & (code[1:-5] >> 4 == 8)) + 1
        places, targets = self._displaced(np.concatenate([conditional, np.flatnonzero(code[:-5] == _JUMP)]) + 1)
        sources, parts = self._index(places), self._index(targets)
        kept = is_part[parts] & ~is_part[sources] & (targets - self.starts[parts] < self.sizes[parts]) & (targets > 0)
        votes: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for part, source in zip(parts[kept].tolist(), sources[kept].tolist()):
            votes[part][source] += 1
        owners = self.starts.copy()
        for part, counted in votes.items():
            owners[part] = self.starts[counted.most_common(1)[0][0]]
        return owners

    @cached_property
    def addresses_taken(self) -> list[tuple[int, int, int]]:
        """For each `lea` of a fixed address: the function, the instruction's place, and the address."""
        code = self._code
        found = np.flatnonzero((code[:-7] & 0xFB == 0x48) & (code[1:-6] == 0x8D) & (code[2:-5] & 0xC7 == 5))
        places, targets = self._displaced(found + 3)
        return list(zip(self.owners[self._index(places)].tolist(), places.tolist(), targets.tolist()))

    def callers(self) -> dict[int, set[int]]:
        """For each function, those that call it, jump to it or take its address."""
        places, targets = self._displaced(np.flatnonzero(np.isin(self._code[:-5], (_CALL, _JUMP))) + 1)
        kept = np.isin(targets, self.owners)
        pairs = set(zip(self.owners[self._index(places[kept])].tolist(), targets[kept].tolist()))
        functions = set(self.owners.tolist())
        pairs.update((function, target) for function, _, target in self.addresses_taken if target in functions)
        callers = defaultdict(set)
        for caller, function in pairs:
            if caller != function:
                callers[function].add(caller)
        return callers

    def _displaced(self, operands: Array) -> tuple[Array, Array]:
        """The addresses of 32-bit operands that end their instructions, and the addresses that they mean."""
        distances = self._code[operands[:, None] + np.arange(4)].view("<i4").ravel()
        places = operands + self._origin
        return places, places + 4 + distances

    def _index(self, addresses: Array) -> Array:
        return np.maximum(np.searchsorted(self.starts, addresses, "right") - 1, 0)
