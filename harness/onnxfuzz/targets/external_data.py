"""What ONNX Runtime says that it lacks for external data."""

from hypothesis_onnx.case import Case
from hypothesis_onnx.written import written_file
from onnxfuzz.targets.refusals import Refusal


def external_data_gap(case: Case, refusal: Refusal) -> str | None:
    """In a model with no external data, the same words are a defect: the runtime moved the tensor out by itself."""
    is_stated = "Cannot parse data from external tensors" in refusal.message and written_file(case).beside
    return "model: shapes and axes in external data" if is_stated else None
