"""Where files go, writing them whole, and keeping them private."""

import os
from functools import partial
from pathlib import Path

import platformdirs

from onnxfuzz.errors import OnnxfuzzError

_IGNORE_NOTE = "# From onnxfuzz: these may show undisclosed vulnerabilities."


def cache_folder() -> Path:
    return Path(os.environ.get("ONNXFUZZ_CACHE") or platformdirs.user_cache_dir("onnxfuzz"))


def write_whole(path: Path, content: str | bytes, *, durable: bool = False, private: bool = False) -> None:
    """Replace a file in one step, so that no reader and no kill ever leaves half of it.

    A `durable` file also survives a loss of power. Only its owner can read a `private` one.
    """
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(unfinished, "wb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
                file.write(content.encode() if isinstance(content, str) else content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(unfinished, path)
        except BaseException:
            unfinished.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise OnnxfuzzError(f"Cannot write {path}: {error.strerror}.") from None


def keep_out_of_git(folder: Path, *names: str) -> None:
    """Have git ignore these entries of a folder, or with no names all of it. What its `.gitignore` holds stays."""
    path = folder / ".gitignore"
    held = path.read_bytes() if path.exists() else b""
    patterns = [b"/" + b"".join(map(_literal, os.fsencode(name))) for name in names] or [b"*"]
    missing = [pattern for pattern in patterns if {pattern, b"*"}.isdisjoint(held.splitlines())]
    if missing:
        write_whole(path, b"\n".join([*[held.rstrip(b"\n")] * bool(held), _IGNORE_NOTE.encode(), *missing, b""]))


def _literal(byte: int) -> bytes:
    return b"?" if byte in b"\r\n" else b"\\" * (byte in b"\\*?[ ") + bytes([byte])
