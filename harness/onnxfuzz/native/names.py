"""Name places in a library, from an index that is made once for each build."""

import bisect
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from onnxfuzz.native.frame import Frame
from onnxfuzz.targets import source_tree


def build_index(path: Path) -> bytes:
    from onnxfuzz.native.library import Library
    from onnxfuzz.native.recovery import name_functions

    library = Library(path)
    index = {
        "starts": library.starts.tolist(),
        "ends": (library.starts + library.sizes).tolist(),
        "owners": (library.owners if library.is_x86_64 else library.starts).tolist(),
        "named": name_functions(library),
        "has_lines": library.has_lines,
    }
    return json.dumps(index).encode()


class Names:
    def __init__(self, library: Path, index: bytes) -> None:
        self._library, self._index = library, json.loads(index)
        self._frames: dict[int, Frame] = {}

    def frame(self, offset: int) -> Frame:
        if offset not in self._frames:
            self._frames[offset] = self._look_up(offset)
        return self._frames[offset]

    def parts(self) -> Iterator[tuple[int, int]]:
        """The start of each stretch of code, and that of the function which it is a part of."""
        return zip(self._index["starts"], self._index["owners"])

    def _look_up(self, offset: int) -> Frame:
        index = self._index
        at = bisect.bisect(index["starts"], offset) - 1
        # Assembly code is in no table. All that lies between two listed functions counts as one.
        start = index["owners"][at] if offset < index["ends"][at] else index["ends"][at]
        listed = offset < index["ends"][at] and index["named"].get(str(start))
        function, file, kernel, guess = listed or (None, None, None, False)
        line = None
        if index["has_lines"] and (source := _source_line(self._library, offset)):
            file, line = source
        return Frame(function, file, line, kernel, guess, offset, start)


def _source_line(library: Path, offset: int) -> tuple[str, int] | None:
    reader = _line_reader(library, os.getpid())
    if not (reader and reader.stdin and reader.stdout):
        return None
    print(hex(offset), file=reader.stdin, flush=True)
    file, _, line = reader.stdout.readline().partition(" (discriminator")[0].strip().rpartition(":")
    return (source_tree.relative_path(os.path.normpath(file)), int(line)) if line.isdecimal() and int(line) else None


@cache
def _line_reader(library: Path, _process: int) -> subprocess.Popen[str] | None:
    """Loading debug information is slow, so each process keeps a reader. It ends when its input closes."""
    tool = shutil.which("addr2line")
    pipe = subprocess.PIPE
    return subprocess.Popen([tool, "-e", library], stdin=pipe, stdout=pipe, text=True) if tool else None
