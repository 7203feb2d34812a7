"""Judge stored cases and models again."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.case import Case
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.store.casefile import read_case
from onnxfuzz.store.model_files import MODEL_SUFFIXES, ModelReader, variations
from onnxfuzz.triage.worst import worst_trial

_CASE_MARK = b'"onnxfuzz_case"'


class Replayed(NamedTuple):
    path: Path
    trial: Trial | None  # for a model, the one with the worst verdict
    error: str = ""  # why the file could not be read
    before: Trial | None = None  # on the other runtime, if there is one


def case_paths(paths: Iterable[Path]) -> list[Path]:
    """The files themselves, and the cases and models anywhere under the folders."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise OnnxfuzzError(f"{path} does not exist.")
        found += sorted(filter(_is_case, path.rglob("*"))) if path.is_dir() else [path]
    return list(dict.fromkeys(found))


def _is_case(path: Path) -> bool:
    """Folders hold other JSON too. One that looks like neither a case nor whole JSON is a damaged case."""
    if path.suffix != ".json" or not path.is_file():
        return path.suffix in MODEL_SUFFIXES and path.is_file()
    try:
        with path.open("rb") as file:
            start = file.read(1 << 16).replace(b"\0", b"")
            return (
                _CASE_MARK in start
                or b'"nodes"' in start
                or not (file.read(1) or start.rstrip().endswith((b"}", b"]")))
            )
    except OSError:
        return True  # reading it will say why not


def cases_in(path: Path, models: ModelReader) -> list[Case]:
    """A case file's one case, or the ways in which a model is tried."""
    if path.suffix in MODEL_SUFFIXES:
        return [each for case in models.read(path) for each in variations(case)]
    return [read_case(path).case]


def replay(harness: Harness, paths: Iterable[Path], other: Harness | None = None) -> Iterator[Replayed]:
    """A file that cannot be read does not stop the rest."""
    with closing(ModelReader()) as models:
        for path in paths:
            try:
                cases = cases_in(path, models)
            except OnnxfuzzError as error:
                yield Replayed(path, None, str(error))
            else:
                yield Replayed(path, worst_trial(harness, cases), "", worst_trial(other, cases) if other else None)
