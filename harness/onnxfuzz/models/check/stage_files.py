"""A stage as files, whose large weights every worker maps. Inside a model's bytes they would be copied six times."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from hypothesis_onnx.case import Case
from hypothesis_onnx.encoding import model_bytes
from onnxfuzz.store.outline import Apart, Extent, MappedWeights

# Beyond this, the files that the present stage does not need are removed.
_KEPT_BYTES = 512 << 20


class StageFiles:
    """A runtime follows no path out of a model's folder, so each weight is written once into `folder`."""

    def __init__(self, weights: MappedWeights, folder: Path) -> None:
        self._weights, self._folder = weights, folder
        self._written: dict[Apart, Extent] = {}
        self._numbers = count()

    @contextmanager
    def loadable(self, case: Case) -> Iterator[bytes | str]:
        extents = {
            extent.apart: extent
            for name, value in case.values.items()
            if (extent := self._weights.extent_of(value)) and extent.apart and extent.apart.name == name
        }
        if not extents:
            yield model_bytes(case)
            return
        self._write(extents)
        names = {each.name for each in extents}
        rest = replace(case, values={name: value for name, value in case.values.items() if name not in names})
        path = self._folder / f"stage-{next(self._numbers)}.onnx"
        # Protobuf merges messages that follow one another.
        path.write_bytes(b"".join([model_bytes(rest), *(each.declaration for each in extents)]))
        try:
            yield str(path)
        finally:
            path.unlink()

    def _write(self, needed: dict[Apart, Extent]) -> None:
        if sum(each.size for each in (self._written | needed).values()) > _KEPT_BYTES:
            for each in self._written.keys() - needed.keys():
                (self._folder / each.location).unlink()
                del self._written[each]
        for each in needed.keys() - self._written.keys():
            with (self._folder / each.location).open("wb") as file:
                needed[each].copy_to(file)
            self._written[each] = needed[each]
