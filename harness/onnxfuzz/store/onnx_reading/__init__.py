"""Read other people's files with the `onnx` package. Only `ModelReader`'s process imports the modules in here."""

from typing import NamedTuple

from hypothesis_onnx.case import Case

LARGEST_MODEL = 2 << 30  # protobuf's own limit
LARGEST_TEXT = 64 << 20


class ForeignModel(NamedTuple):
    cases: list[Case]  # the file itself: once for each set of inputs beside it, or once with generated inputs
    has_inputs: bool
    shapes: dict[str, tuple[int | str, ...]]  # of the inputs that declare one; "" is an extent without a name
    is_described: bool  # whether the cases' nodes and values say what the file computes
