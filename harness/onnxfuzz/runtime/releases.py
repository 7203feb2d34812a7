"""Released wheels of ONNX Runtime: which this Python can install, and installing them into the cache."""

import csv
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import cache_folder
from onnxfuzz.runtime.cache import read_cached, write_cached

RELEASE = re.compile(r"\d+\.\d+(\.\d+)?")
_FIRST_WITH_NUMPY_2 = (1, 19)
# Older wheels do not say what schemas and kernels they have.
OLDEST_RELEASE = (1, 16)
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_LIST_LIFETIME = 24 * 3600
# The user's settings say where pip finds packages. These would change what it installs, where, or what it prints.
_PIP_SETTINGS = {
    **dict.fromkeys(("USER", "QUIET", "VERBOSE", "DRY_RUN", "REQUIRE_HASHES", "REQUIRE_VIRTUALENV"), "0"),
    **dict.fromkeys(("CONSTRAINT", "REQUIREMENT"), os.devnull),
    **dict.fromkeys(("PREFIX", "ROOT", "TARGET"), ""),
}
# An exported script needs these, and a foreign interpreter cannot borrow them from this one.
_FOR_SCRIPTS = ("onnx", "protobuf", "ml_dtypes", "typing_extensions")
_UNREACHABLE = re.compile(r"connection broken by|Could not fetch URL")


class Foreign(NamedTuple):
    """An interpreter for another architecture."""

    python: str  # such as 3.11
    machine: str
    platforms: list[str]  # the tags of the wheels that it can load


def release_key(version: str) -> tuple[int, ...]:
    """Orders releases. `1.24` is `1.24.0`."""
    return (*map(int, version.split(".")), 0)[:3]


def installable_releases() -> list[str]:
    """The releases that have a wheel for this Python, oldest first. The index is asked once a day."""
    path = _cached("release-list")
    text = read_cached(path)
    if text is None or not 0 <= time.time() - path.stat().st_mtime < _LIST_LIFETIME:
        result = pip("index", "versions", "--only-binary=:all:", "onnxruntime")
        listed = re.search(r"^Available versions: (.+)", result.stdout, re.MULTILINE)
        if not listed:
            raise OnnxfuzzError(f"Cannot list the releases of onnxruntime: {_reason(result)}. Name them in full.")
        text = listed[1].encode()
        write_cached(path, text)
    listing = filter(RELEASE.fullmatch, text.decode().strip().split(", "))
    return sorted((each for each in listing if release_key(each) >= OLDEST_RELEASE), key=release_key)


def full_release(version: str, notify: Callable[[str], None]) -> str:
    """`1.24` means the newest 1.24. Without the index, it means the newest that is installed."""
    if version.count(".") == 2:
        return version
    try:
        releases = installable_releases()
    except OnnxfuzzError as error:
        pattern = _cached(f"{version}.*")
        releases = [folder.name.partition("-")[0] for folder in pattern.parent.glob(pattern.name)]
        if not releases:
            raise
        notify(f"{error} Taking the newest {version} that is installed.")
    matching = [each for each in releases if release_key(each)[:2] == release_key(version)[:2]]
    if not matching:
        raise OnnxfuzzError(f"There is no onnxruntime {version} for Python {_PYTHON}.")
    return max(matching, key=release_key)


def _cached(name: str) -> Path:
    return cache_folder() / "runtimes" / f"{name}-{sys.implementation.cache_tag}-{sysconfig.get_platform()}"


def installed_release(version: str, notify: Callable[[str], None], foreign: Foreign | None = None) -> Path:
    """The folder that holds a release and a NumPy that suits it. The first use installs them."""
    folder = _cached(version)
    if foreign:
        folder = folder.with_name(f"{version}-python{foreign.python}-{foreign.machine}")
    if not _is_whole(folder):
        from filelock import FileLock

        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not _is_whole(folder):
                notify(f"Installing onnxruntime {version} into {folder}")
                _install(version, folder, foreign)
    return folder


def _is_whole(folder: Path) -> bool:
    """Whether both packages have every file that their wheels list, at its size."""
    try:
        records = [path.read_text().splitlines() for path in folder.glob("*.dist-info/RECORD")]
        sizes = [(name, int(size)) for lines in records for name, _, size in csv.reader(lines) if size]
        intact = all(os.path.getsize(f"{folder}/{name}") == size for name, size in sizes if not name.startswith(".."))
    except (OSError, ValueError, csv.Error):
        return False
    return intact and sum(map(bool, records)) >= 2


def _install(version: str, folder: Path, foreign: Foreign | None) -> None:
    partial = Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    numpy = "numpy" if release_key(version) >= _FIRST_WITH_NUMPY_2 else "numpy<2"
    arguments = ["install", "--quiet", "--no-deps", "--only-binary=:all:", "--target", str(partial)]
    python = f"{foreign.python} on {foreign.machine}" if foreign else _PYTHON
    if foreign:
        arguments += ["--no-compile", "--python-version", foreign.python, *_FOR_SCRIPTS]
        arguments += [f"--platform={each}" for each in (*foreign.platforms, f"manylinux2014_{foreign.machine}")]
    result = pip(*arguments, f"onnxruntime=={version}", numpy)
    if result.returncode:
        shutil.rmtree(partial, ignore_errors=True)
        raise OnnxfuzzError(f"Cannot install onnxruntime {version} for Python {python}: {_reason(result)}")
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)


def _reason(result: subprocess.CompletedProcess[str]) -> str:
    """pip's last words are that no such package exists, even if it never reached the index."""
    if _UNREACHABLE.search(result.stderr) and "(from versions: 1" not in result.stderr:
        return "pip cannot reach its package index. Check the network, and pip's index, proxy and certificates"
    return result.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ")


def pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    """pip honours the user's index, proxy and certificates."""
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input", "--retries=2", *arguments]
    settings = {f"PIP_{name}": value for name, value in _PIP_SETTINGS.items()}
    return subprocess.run(command, capture_output=True, text=True, errors="replace", env=os.environ | settings)
