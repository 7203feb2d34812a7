"""A case as the bytes that reach a worker."""

import shutil
import tempfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path

from hypothesis_onnx.case import Case
from hypothesis_onnx.encoding import differ_only_in_data, model_bytes
from hypothesis_onnx.model_file import ModelFile, file_of
from hypothesis_onnx.written import written_file
from onnxfuzz.runtime.decoy import lay_out
from onnxfuzz.runtime.wire import Feeds, Program, encode_feeds, encode_program

_COPIES: dict[int, Path] = {}  # the path of each ModelFile that has one, by its id


@dataclass(slots=True)
class Encoded:
    case: Case
    model: bytes
    feeds: Feeds
    file: ModelFile | None = None

    @classmethod
    def of(cls, case: Case, previous: "Encoded | None" = None) -> "Encoded":
        """A graph's reruns follow it. With the very same bytes, a large model also reaches the worker only once."""
        file = file_of(case)
        if not file and case.packaging.external_from:
            file = previous.file if previous and differ_only_in_data(previous.case, case) else written_file(case)
        if file:
            return cls(case, file.content, encode_feeds(case), file)
        is_rerun = previous and not previous.file and len(case.nodes) > 1 and differ_only_in_data(previous.case, case)
        return cls(case, previous.model if previous and is_rerun else model_bytes(case), encode_feeds(case))

    @classmethod
    def all_of(cls, cases: Iterable[Case]) -> list["Encoded"]:
        encoded: list[Encoded] = []
        for case in cases:
            encoded.append(cls.of(case, encoded[-1] if encoded else None))
        return encoded

    @property
    def fingerprint(self) -> int:
        """32 bits that tell one model and its inputs from another, in every process."""
        value = zlib.crc32(self.model)
        if self.case.program:
            value = zlib.crc32(repr(self.program).encode(), value)
        for content in self.file.beside.values() if self.file and self.case.packaging.external_from else ():
            value = zlib.crc32(content, value)
        for _, feed in self.feeds:
            if feed and type(feed[-1]) is bytes:
                value = zlib.crc32(feed[-1], value ^ hash(feed[1]) & 0xFFFFFFFF)
            else:
                value = zlib.crc32(repr(feed).encode(), value)
        return value

    @property
    def program(self) -> Program:
        return encode_program(self.case)

    @property
    def scratch(self) -> str:
        """The folder under which the case's program may keep files, if it has any to keep."""
        return folder_for_copies() if any(step.action == "save" for step in self.case.program) else ""

    @property
    def size(self) -> int:
        model = self.file.size if self.file else len(self.model)
        return model + sum([len(feed[-1]) for _, feed in self.feeds if feed])

    @property
    def loadable(self) -> bytes | str:
        """A model with files beside it is loaded from a path."""
        return _copy_on_disk(self.file) if self.file and self.file.needs_folder else self.model


@cache
def folder_for_copies() -> str:
    """It goes when the process that made it ends. A job cleans nothing up, so its parent must call this first."""
    folder = tempfile.mkdtemp(prefix="onnxfuzz-models-")
    # Unlike `weakref.finalize`, this does not run in a forked child.
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=0)
    return folder


def _copy_on_disk(file: ModelFile) -> str:
    """The runtime loads a private copy, so it sees only files that were checked. The copy lasts as long as `file`."""
    if id(file) not in _COPIES:
        folder = Path(tempfile.mkdtemp(dir=folder_for_copies()))
        Finalize(file, _remove_copy, (id(file), folder), exitpriority=0)
        _COPIES[id(file)] = lay_out(file, folder)
    return str(_COPIES[id(file)])


def _remove_copy(key: int, folder: Path) -> None:
    _COPIES.pop(key, None)
    shutil.rmtree(folder, ignore_errors=True)
