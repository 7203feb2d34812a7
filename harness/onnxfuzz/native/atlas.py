"""Which function and source file each point of a library belongs to."""

import copy
import json
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.dtypes import Array
from onnxfuzz.native.code_map import BLOCK, CodeMap
from onnxfuzz.native.frame import Frame
from onnxfuzz.native.names import Names
from onnxfuzz.targets import source_tree


class Function(NamedTuple):
    """The copies that a template makes of one count together."""

    name: str  # or else its offset
    file: str
    guess: bool  # the file is inferred from its callers or its class
    owner: str  # its kernel, or else its class


def build_atlas(library: Path, names: Names) -> bytes:
    from onnxfuzz.native.library import Library
    from onnxfuzz.native.recovery import likely_files

    parts, likely = list(names.parts()), likely_files(Library(library))
    frames = {start: names.frame(start) for start in {owner for _, owner in parts}}
    files_of: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for frame in frames.values():
        if frame.file and not frame.guess:
            files_of[_owner(frame)][frame.file] += 1
    files_of.pop("", None)
    numbers: dict[Function, int] = {}
    functions = {start: _function(frame, files_of, likely.get(start)) for start, frame in frames.items()}
    of_parts = [numbers.setdefault(functions[owner], len(numbers)) for _, owner in parts]
    return json.dumps([list(numbers), [start for start, _ in parts], of_parts]).encode()


def _owner(frame: Frame) -> str:
    scope = (frame.function or "").removesuffix("::lambda").rpartition("::")[0]
    innermost = scope.rpartition("::")[2]
    return frame.kernel or innermost * (scope.startswith(source_tree.NAMESPACE) and innermost[:1].isupper())


def _function(frame: Frame, files_of: dict[str, Counter[str]], likely: str | None) -> Function:
    owner, file, guess = _owner(frame), frame.file, frame.guess
    if not file:
        file, guess = files_of[owner].most_common(1)[0][0] if owner in files_of else likely, True
    unnamed = f"{frame.start:#x}" + f" in {owner}" * bool(owner)
    return Function(frame.function or unnamed, file or "", guess and bool(file), owner)


class Atlas:
    def __init__(self, code: CodeMap, stored: bytes) -> None:
        functions, starts, of_parts = json.loads(stored)
        self.code, self.functions = code, list(map(Function._make, functions))
        self._of_parts = np.array(of_parts, np.int32)
        self._first_points = np.searchsorted(code.offsets, np.array(starts, np.uint32))
        self.check_files: list[str] = code.files.astype(str).tolist()

    @cached_property
    def function_of_point(self) -> Array:
        return np.repeat(self._of_parts, np.diff(self._first_points, append=len(self.code.offsets)))

    def by_function(self, points: Array) -> list[int]:
        """How many blocks each function has among these points, without clean-up and start-up."""
        counted = self.function_of_point[points & (self.code.kinds == BLOCK)]
        return list(np.bincount(counted, minlength=len(self.functions)).tolist())

    def files_matching(self, pattern: str) -> set[str]:
        """A pattern may leave out the folders at the start of a path. A folder stands for all that it holds."""
        glob = f"*/{pattern.strip('/')}"
        return {file for file in self._files if fnmatchcase(f"/{file}", glob) or fnmatchcase(f"/{file}", f"{glob}/*")}

    @property
    def _files(self) -> set[str]:
        return {each.file for each in self.functions if each.file}.union(self.check_files)

    def with_guess(self, pattern: str) -> "Atlas":
        """Code with no check has no trace of its file. So give a file the fileless code of the class named like it."""
        stem, guessing = source_tree.stem(pattern), copy.copy(self)
        owners = {each.owner for each in self.functions if stem.strip("*") and fnmatchcase(each.owner.lower(), stem)}
        file = min(self.files_matching(pattern), default=pattern)
        guessing.functions = [
            each._replace(file=file, guess=True) if each.owner in owners and not each.file else each
            for each in self.functions
        ]
        return guessing

    def points_of(self, files: set[str]) -> Array:
        """The checks and blocks of some files, and the blocks of the functions into which their checks were inlined."""
        code = self.code
        checks = code.check_points[np.array([file in files for file in self.check_files], bool)[code.check_of_point]]
        chosen = np.array([each.file in files for each in self.functions])
        chosen[self.function_of_point[checks]] = True
        points = np.flatnonzero(chosen[self.function_of_point] & (code.kinds == BLOCK))
        return np.union1d(points, checks).astype(np.uint32)
