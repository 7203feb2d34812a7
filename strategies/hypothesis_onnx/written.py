"""The files that a runtime gets for a case."""

from hypothesis_onnx.case import Case
from hypothesis_onnx.encoding import EXTERNAL_FILE, model_bytes
from hypothesis_onnx.model_file import ModelFile, file_of


def written_file(case: Case) -> ModelFile:
    """The file that a case runs as, or else one that is written for it, with any external data."""
    external = bytearray()
    return file_of(case) or ModelFile(model_bytes(case, external), {EXTERNAL_FILE: bytes(external)} if external else {})
