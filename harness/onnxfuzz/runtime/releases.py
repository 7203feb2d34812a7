"""Released wheels of ONNX Runtime: which this Python can install, and installing them into the cache."""

import re
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import cache_folder, write_whole

RELEASE = re.compile(r"\d+\.\d+(\.\d+)?")
_FIRST_WITH_NUMPY_2 = (1, 19)
# Older wheels do not say what schemas and kernels they have.
OLDEST_RELEASE = (1, 16)
_LIST_LIFETIME = 24 * 3600


def release_key(version: str) -> tuple[int, ...]:
    """Orders releases. `1.24` is `1.24.0`."""
    return (*map(int, version.split(".")), 0)[:3]


def installable_releases() -> list[str]:
    """The releases that have a wheel for this Python, oldest first. The index is asked once a day."""
    path = _cached("releases")
    if not path.exists() or not 0 <= time.time() - path.stat().st_mtime < _LIST_LIFETIME:
        result = pip("index", "versions", "--only-binary=:all:", "--retries=1", "onnxruntime")
        listed = re.search(r"^Available versions: (.+)", result.stdout, re.MULTILINE)
        if not listed:
            raise OnnxfuzzError(f"Cannot list the releases of onnxruntime: {_last_words(result)}. Use --releases.")
        write_whole(path, listed[1])
    listing = filter(RELEASE.fullmatch, path.read_text().strip().split(", "))
    return sorted((each for each in listing if release_key(each) >= OLDEST_RELEASE), key=release_key)


def _cached(name: str) -> Path:
    return cache_folder() / "runtimes" / f"{name}-{sys.implementation.cache_tag}-{sysconfig.get_platform()}"


def installed_release(version: str, notify: Callable[[str], None]) -> Path:
    """The folder that holds a release and a NumPy that suits it. The first use installs them."""
    version += ".0" * (2 - version.count("."))
    folder = _cached(version)
    if not folder.exists():
        from filelock import FileLock

        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                notify(f"Installing onnxruntime {version} into {folder}")
                _install(version, folder)
    return folder


def _install(version: str, folder: Path) -> None:
    partial = Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    numpy = "numpy" if release_key(version) >= _FIRST_WITH_NUMPY_2 else "numpy<2"
    arguments = ["install", "--quiet", "--no-deps", "--only-binary=:all:", "--target", str(partial)]
    result = pip(*arguments, f"onnxruntime=={version}", numpy)
    if result.returncode:
        shutil.rmtree(partial, ignore_errors=True)
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise OnnxfuzzError(f"Cannot install onnxruntime {version} for Python {python}: {_last_words(result)}")
    partial.rename(folder)


def _last_words(result: subprocess.CompletedProcess[str]) -> str:
    return result.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ")


def pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    """pip honours the user's index, proxy and certificates."""
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")
