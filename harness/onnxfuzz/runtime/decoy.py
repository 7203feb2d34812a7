"""Lay a model out in a scratch folder, with the one file that its paths out of its own folder lead to."""

import os
from contextlib import suppress
from pathlib import Path

from hypothesis_onnx.generation.malformed import external
from hypothesis_onnx.model_file import ModelFile
from onnxfuzz.files import write_whole
from onnxfuzz.targets.malformed_file import MalformedFile


def lay_out(file: ModelFile, scratch: Path) -> Path:
    """Returns the path of the model."""
    folder, decoy, content = scratch / external.MODEL_FOLDER, scratch / external.DECOY, file.content
    size = file.decoy_size if type(file) is MalformedFile else None
    if size is not None and len(absolute := os.fsencode(decoy.absolute())) <= len(external.ABSOLUTE):
        content = content.replace(external.ABSOLUTE.encode(), absolute.rjust(len(external.ABSOLUTE), b"/"))
    for name, data in {**file.beside, file.name: content}.items():
        write_whole(folder / name, data)
    if size is not None:
        write_whole(decoy, b"\1" * size)
        with suppress(OSError):  # the system allows no links, or the model has files of these names
            (folder / external.INNER_FOLDER).mkdir()
            (folder / external.FILE_LINK).symlink_to(decoy)
            (folder / external.FOLDER_LINK).symlink_to(decoy.parent)
    return folder / file.name
