"""Files in the cache. Each ends with a checksum, so one that is empty or damaged is made again."""

import zlib
from collections.abc import Callable
from pathlib import Path

from onnxfuzz.files import write_whole


def cached(path: Path, build: Callable[[], bytes]) -> bytes:
    content = read_cached(path)
    if content is None:
        content = build()
        write_cached(path, content)
    return content


def read_cached(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    content = data[:-4]
    return content if content and data[-4:] == _checksum(content) else None


def write_cached(path: Path, content: bytes) -> None:
    write_whole(path, content + _checksum(content))


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")
