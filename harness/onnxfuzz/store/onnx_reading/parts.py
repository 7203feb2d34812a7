"""Find the messages of one kind anywhere in a model."""

from collections.abc import Iterator
from typing import Any, TypeVar

import onnx

T = TypeVar("T")


def parts_of(message: Any, kind: type[T]) -> Iterator[T]:
    """onnx's own walks miss some places, such as the parts of sparse tensors and the defaults of functions."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        return
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from parts_of(each, kind)
