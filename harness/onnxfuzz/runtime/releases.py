"""Released wheels of ONNX Runtime, installed into the cache."""

import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import cache_folder

RELEASE = re.compile(r"\d+\.\d+(\.\d+)?")
_FIRST_WITH_NUMPY_2 = (1, 19)


def installed_release(version: str, notify: Callable[[str], None]) -> Path:
    """The folder that holds a release and a NumPy that suits it. The first use installs them."""
    version += ".0" * (2 - version.count("."))
    folder = cache_folder() / "runtimes" / f"{version}-{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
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
    numpy = "numpy" if tuple(map(int, version.split(".")[:2])) >= _FIRST_WITH_NUMPY_2 else "numpy<2"
    arguments = ["install", "--quiet", "--no-deps", "--only-binary=:all:", "--target", str(partial)]
    result = pip(*arguments, f"onnxruntime=={version}", numpy)
    if result.returncode:
        shutil.rmtree(partial, ignore_errors=True)
        reason = result.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ")
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise OnnxfuzzError(f"Cannot install onnxruntime {version} for Python {python}: {reason}")
    partial.rename(folder)


def pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    """pip honours the user's index, proxy and certificates."""
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")
