"""Where files go, and writing them whole."""

import os
from pathlib import Path

import platformdirs

from onnxfuzz.errors import OnnxfuzzError


def cache_folder() -> Path:
    return Path(os.environ.get("ONNXFUZZ_CACHE") or platformdirs.user_cache_dir("onnxfuzz"))


def write_whole(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    """Replace a file in one step, so that no reader and no kill ever leaves half of it.

    A `durable` file also survives a loss of power.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(partial, path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise OnnxfuzzError(f"Cannot write {path}: {error.strerror}.") from None
