"""A case as the bytes that reach a worker."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from hypothesis_onnx.case import Case
from hypothesis_onnx.encoding import differ_only_in_data, model_bytes
from onnxfuzz.runtime.wire import Feeds, encode_feeds


@dataclass(slots=True)
class Encoded:
    case: Case
    model: bytes
    feeds: Feeds

    @classmethod
    def of(cls, case: Case, previous: "Encoded | None" = None) -> "Encoded":
        """A graph's reruns follow it. With the very same bytes, a large model also reaches the worker only once."""
        is_rerun = previous and len(case.nodes) > 1 and differ_only_in_data(previous.case, case)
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
        for _, feed in self.feeds:
            if feed and type(feed[-1]) is bytes:
                value = zlib.crc32(feed[-1], value ^ hash(feed[1]) & 0xFFFFFFFF)
            else:
                value = zlib.crc32(repr(feed).encode(), value)
        return value

    @property
    def size(self) -> int:
        return len(self.model) + sum([len(feed[-1]) for _, feed in self.feeds if feed])
