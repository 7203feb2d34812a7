"""Find the checks of a function: `ORT_ENFORCE`, `ORT_RETURN_IF` and their kin.

One that fails builds its place in the source, by a call with the file, the line and the function's name.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from onnxfuzz.native.library import Library
from onnxfuzz.targets import source_tree

Instruction = tuple[int, int, str, str]  # its address, length, name and operands

_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9", "rax", "r10", "r11")  # which a call does not preserve
_WHOLE = {"edx": "rdx", "ecx": "rcx", "esi": "rsi"}


class Place(NamedTuple):
    address: int  # of the call
    file: str
    line: int
    is_check: bool  # otherwise it is where a schema was declared


def places_in(instructions: Sequence[Instruction], library: Library) -> Iterator[Place]:
    calls = [*_calls(instructions, library), (0, None, None, None)]
    for (address, file, line, function), (_, _, following, _) in pairwise(calls):
        if isinstance(file, str) and isinstance(line, int) and source_tree.SOURCE_FILE.fullmatch(file):
            is_logged = isinstance(following, str) and source_tree.LOG_CATEGORY.fullmatch(following)
            if not is_logged:
                yield Place(address, source_tree.relative_path(file), line, isinstance(function, str))


def _calls(instructions: Sequence[Instruction], library: Library) -> Iterator[tuple[int, object, object, object]]:
    """Each call with its second, third and fourth arguments, where they are a fixed text or number."""
    held: dict[str, str | int | None] = {}
    for address, length, name, operands in instructions:
        if name == "call":
            yield address, held.get("rsi"), held.get("rdx"), held.get("rcx")
            for register in _ARGUMENTS:
                held.pop(register, None)
        elif name in ("lea", "mov", "xor"):
            target, _, source = operands.partition(", ")
            if name == "lea" and source.startswith("[rip "):
                held[target] = library.text_at(address + length + int(source[5:-1].replace(" ", ""), 0)) or None
            else:
                value = int(source, 0) if source[0].isdigit() else held.get(source)
                held[_WHOLE.get(target, target)] = value if name == "mov" else None
