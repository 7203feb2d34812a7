"""Write into a case's folder without harming what else is there."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import keep_out_of_git, write_whole

# The digest and name of each file that an export wrote, in the format of `sha256sum`.
RECORD = ".onnxfuzz-export"


def write_export(folder: Path, contents: Mapping[str, bytes], replaces: Iterable[str], *, private: bool) -> None:
    """Write all of `contents` or nothing. Older files that match a pattern of `replaces` are removed.

    A file is replaced or removed only if an export wrote it, and it has not changed since.
    """
    try:
        _write(folder, contents, replaces, private)
    except OSError as error:
        raise OnnxfuzzError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None


def _write(folder: Path, contents: Mapping[str, bytes], replaces: Iterable[str], private: bool) -> None:
    record = folder / RECORD
    recorded = set(record.read_text("utf-8", "replace").splitlines()) if record.is_file() else set()
    names = {*contents, *(path.relative_to(folder).as_posix() for each in replaces for path in folder.glob(each))}
    present = {name: _line_of(folder, name) for name in sorted(names) if _exists(folder / name)}
    new = {name: _line(name, content) for name, content in contents.items()}
    # The user's own file may happen to be what we would write. It stays theirs.
    theirs = [name for name, line in present.items() if line not in recorded]
    if in_the_way := [name for name in theirs if present[name] != new.get(name)]:
        raise OnnxfuzzError(
            f"Nothing was written to {folder}: {', '.join(in_the_way)} would be replaced, and is not as an export"
            " left it. Move it away, or choose another --out."
        )
    ours = {name: line for name, line in new.items() if name not in theirs}
    if not ours and not present:
        return
    if private:
        _hide(folder, ours, {line.partition("  ")[2] for line in recorded})
    # Both versions are on record while the files change, so an export that is killed can be run again.
    _write_record(record, {*recorded, *ours.values()})
    for name in present.keys() - contents.keys():
        (folder / name).unlink()
    for name in ours:
        write_whole(folder / name, contents[name], private=private)
    _write_record(record, {*(line for line in recorded if line.partition("  ")[2] not in names), *ours.values()})


def _hide(folder: Path, names: Iterable[str], recorded: set[str]) -> None:
    """A folder that also holds the user's files keeps its mode, and git still sees those."""
    folder.mkdir(parents=True, exist_ok=True)
    held = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}
    if held <= {*recorded, RECORD, ".gitignore"}:
        folder.chmod(0o700)
        keep_out_of_git(folder)
    else:
        keep_out_of_git(folder, *names, RECORD)


def _exists(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _line_of(folder: Path, name: str) -> str:
    path = folder / name
    return _line(name, path.read_bytes()) if path.is_file() and not path.is_symlink() else "not a plain file"


def _write_record(path: Path, lines: set[str]) -> None:
    write_whole(path, "".join(f"{line}\n" for line in sorted(lines)))
