"""A case that is a file's exact bytes, with the files beside it and the outputs that were stored for it."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from hypothesis_onnx.case import Case, Value
from hypothesis_onnx.encoding import differ_only_in_data

# The operator of the one node that stands for a file whose graph a case cannot describe.
OPAQUE = "Model"


@dataclass(frozen=True)
class ModelFile:
    content: bytes = field(repr=False)
    # External data, by relative path. The runtime gets a folder with these files and no others.
    beside: dict[str, bytes] = field(default_factory=dict, repr=False)
    name: str = "model.onnx"
    flaw: str = ""  # why ONNX calls the file invalid, so that a runtime may refuse it

    @property
    def size(self) -> int:
        return len(self.content) + sum(map(len, self.beside.values()))

    @property
    def needs_folder(self) -> bool:
        """Whether the runtime must load it from a path."""
        return bool(self.beside)

    def lines(self) -> list[str]:
        """What it holds, unless the nodes of its case say that."""
        return []


class StoredOutputs(NamedTuple):
    """What the model's author says it returns. The default tolerances are those of ONNX's test runner."""

    values: dict[str, Value]  # by output name
    rtol: float = 1e-3
    atol: float = 1e-7


class _Source(NamedTuple):
    case: Case
    file: ModelFile
    outputs: StoredOutputs | None


@dataclass(eq=False, repr=False, kw_only=True)
class _FileCase(Case):
    """Its nodes and values describe the file for the references. `replace` may make that description untrue."""

    source: _Source

    def node_lines(self) -> list[str]:
        return (file.lines() if (file := file_of(self)) else []) or super().node_lines()

    def remarks(self) -> list[str]:
        return super().remarks() + ["run from the model file's own bytes"] * bool(file_of(self))


def from_file(case: Case, file: ModelFile, outputs: StoredOutputs | None = None) -> Case:
    """A case that runs as `file`, which `case` describes."""
    return _FileCase(**_parts(case), source=_Source(plain(case), file, outputs))


def plain(case: Case) -> Case:
    """A case that runs as its nodes and values say, with no file."""
    return Case(**_parts(case))


def _parts(case: Case) -> dict[str, Any]:
    return {each.name: getattr(case, each.name) for each in fields(Case)}


def file_of(case: Case) -> ModelFile | None:
    """The file that a case runs as. A copy keeps it unless more than settings and fed elements were changed."""
    return case.source.file if type(case) is _FileCase and differ_only_in_data(case.source.case, case) else None


def stored_outputs_of(case: Case) -> StoredOutputs | None:
    """They hold only for the file and the very inputs that they were stored with."""
    if type(case) is not _FileCase or not file_of(case):
        return None
    unchanged = all(old is new for old, new in zip(case.source.case.values.values(), case.values.values()))
    return case.source.outputs if unchanged else None
