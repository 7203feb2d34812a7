"""Read a runtime's ELF library: its functions, its `cpuid` instructions, and its calls of the allocator."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import capstone
import numpy as np
from elftools.elf.elffile import ELFFile

from hypothesis_onnx.dtypes import Array

RELOCATION = np.dtype([("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])


def import_entries(library: Path, names: Iterable[str]) -> dict[str, list[int]]:
    """The offsets at which the loader writes each named function's address."""
    with library.open("rb") as file:
        elf = ELFFile(file)
        tables = [np.frombuffer(table.data(), RELOCATION) for table in elf.iter_sections("SHT_RELA")]
        relocations = np.concatenate(tables)
        symbols: Any = elf.get_section_by_name(".dynsym")
        numbers = {symbol.name: number for number, symbol in enumerate(symbols.iter_symbols())}
    imported = [name for name in names if name in numbers]
    return {name: relocations["offset"][relocations["symbol"] == numbers[name]].tolist() for name in imported}


def cpuid_offsets(library: Path) -> list[int]:
    """Where an x86-64 library asks what the processor can do. The same two bytes also occur inside instructions."""
    with library.open("rb") as file:
        elf: Any = ELFFile(file)
        text = elf.get_section_by_name(".text")
        code, origin = text.data(), text["sh_addr"]
        starts, sizes, _ = function_records(elf)
    candidates = [origin + match.start() for match in re.finditer(b"\x0f\xa2", code)]
    functions = np.unique(np.searchsorted(starts, candidates, "right") - 1)
    decode = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite
    return [
        address
        for start, size in zip(starts[functions].tolist(), sizes[functions].tolist())
        for address, _, name, _ in decode(code[start - origin : start - origin + size], start)
        if name == "cpuid"
    ]


def function_records(elf: Any) -> tuple[Array, Array, Array]:
    """The start and size of each function, and where its record is in `.eh_frame`, which stripping leaves."""
    index, frames = elf.get_section_by_name(".eh_frame_hdr"), elf.get_section_by_name(".eh_frame")
    # After a header of three words, pairs of offsets from the index: to a function, and to its frame record.
    starts, records = np.frombuffer(index.data(), "<i4")[3:].astype(np.int64).reshape(-1, 2).T + index["sh_addr"]
    words = np.frombuffer(frames.data(), "<u4")
    records = records - frames["sh_addr"]
    return starts, words[records // 4 + 3].astype(np.int64), records
