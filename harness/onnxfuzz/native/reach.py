"""What a campaign reached of a library, and what it did not, by source file and function."""

import base64
import zlib
from collections.abc import Iterable
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from hypothesis_onnx.dtypes import Array
from onnxfuzz.native.atlas import Atlas
from onnxfuzz.native.code_map import CLEAN_UP, START_UP, CodeMap
from onnxfuzz.targets.source_tree import KERNEL_FOLDERS

Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class FunctionReach(Struct):
    function: str
    blocks: Count
    reached: Count
    guess: bool  # that it belongs to its file


class FileReach(Struct):
    file: str
    blocks: Count = 0
    reached: Count = 0
    checks: Count = 0
    fired: Count = 0
    guessed: Count = 0  # blocks of functions whose file is a guess
    unfired: list[Count] = []  # the lines of the checks that never failed
    functions: list[FunctionReach] = []  # those with the most unreached blocks first

    @classmethod
    def total(cls, name: str, files: Iterable["FileReach"]) -> "FileReach":
        total = cls(name)
        for file in files:
            for count in ("blocks", "reached", "checks", "fired", "guessed"):
                setattr(total, count, getattr(total, count) + getattr(file, count))
        return total


class Reach(Struct):
    files: list[FileReach]  # those with the most unreached blocks first
    unattributed: FileReach  # code with no known file
    clean_up_blocks: Count
    start_up_blocks: Count

    @property
    def kernels(self) -> FileReach:
        return FileReach.total("kernels", (each for each in self.files if each.file.startswith(KERNEL_FOLDERS)))


def reach_of(atlas: Atlas, reached: Array, most_functions: int | None = None) -> Reach:
    """`reached` says for each point whether a case reached it."""
    code, files = atlas.code, {"": FileReach("")}
    sizes, hits = atlas.by_function(np.ones_like(reached)), atlas.by_function(reached)
    for number in np.argsort(np.subtract(hits, sizes), kind="stable").tolist():
        (name, path, guess, owner), size, hit = atlas.functions[number], sizes[number], hits[number]
        if size:
            file = files.get(path) or files.setdefault(path, FileReach(path))
            file.blocks, file.reached, file.guessed = (
                file.blocks + size,
                file.reached + hit,
                file.guessed + size * guess,
            )
            if (path or owner or not name.startswith("0x")) and len(file.functions) != most_functions:
                file.functions.append(FunctionReach(name, size, hit, guess))
    for path, line, fired in zip(atlas.check_files, code.lines.tolist(), code.fired(reached).tolist()):
        file = files.get(path) or files.setdefault(path, FileReach(path))
        file.checks, file.fired = file.checks + 1, file.fired + fired
        file.unfired += [line] * (not fired)
    unattributed, kinds = files.pop(""), np.bincount(code.kinds, minlength=START_UP + 1).tolist()
    ordered = sorted(files.values(), key=lambda each: (each.reached - each.blocks, each.file))
    return Reach(ordered, unattributed, kinds[CLEAN_UP], kinds[START_UP])


def packed(code: CodeMap, reached: Array) -> str:
    """As a campaign stores it. It means something only to the same build."""
    return f"{code.digest} {base64.b64encode(zlib.compress(np.packbits(reached).data, 1)).decode()}"


def unpacked(code: CodeMap, text: str) -> Array | None:
    """None if the text is of another build, or damaged."""
    digest, _, bits = text.partition(" ")
    size = (len(code.offsets) + 7) // 8
    try:
        content = zlib.decompressobj().decompress(base64.b64decode(bits), size)
    except (ValueError, zlib.error):
        return None
    if digest != code.digest or len(content) != size:
        return None
    return np.unpackbits(np.frombuffer(content, np.uint8), count=len(code.offsets)).astype(bool)
