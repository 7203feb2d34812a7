"""What is read from a runtime's library. Each part is read once, and then kept in the cache."""

import hashlib
import json
import platform
import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from onnxfuzz.files import cache_folder
from onnxfuzz.native.atlas import Atlas, build_atlas
from onnxfuzz.native.code_map import CodeMap, map_code
from onnxfuzz.native.names import Names, build_index
from onnxfuzz.runtime.cache import cached

# Part of each cache key, to be raised when what is cached changes.
_CACHE_FORMAT = 2
CAN_COVER = (sys.platform, platform.machine()) == ("linux", "x86_64")


class Build:
    def __init__(self, library: Path) -> None:
        self.library = library

    def cache_path(self, kind: str) -> Path:
        stat = self.library.stat()
        key = repr((_CACHE_FORMAT, str(self.library), stat.st_size, stat.st_mtime_ns))
        return cache_folder() / "builds" / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.{kind}"

    def points_file(self, before_mapping: Callable[[], None]) -> Path:
        """The offsets of `code_map`, for a worker to set its breakpoints on."""

        def offsets() -> bytes:
            before_mapping()
            return self.code_map.offsets.tobytes()

        cached(path := self.cache_path("points"), offsets)
        return path

    @cached_property
    def code_map(self) -> CodeMap:
        return CodeMap.from_bytes(cached(self.cache_path("code"), lambda: map_code(self.library).to_bytes()))

    @cached_property
    def names(self) -> Names:
        return Names(self.library, cached(self.cache_path("names"), lambda: build_index(self.library)))

    @cached_property
    def atlas(self) -> Atlas:
        return Atlas(self.code_map, cached(self.cache_path("files"), lambda: build_atlas(self.library, self.names)))

    @cached_property
    def cpuid_offsets(self) -> list[int]:
        def find() -> bytes:
            from onnxfuzz.native.binary import cpuid_offsets

            return json.dumps(cpuid_offsets(self.library)).encode()

        return list(json.loads(cached(self.cache_path("cpuid"), find)))


build_of = cache(Build)
