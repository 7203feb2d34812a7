"""A runtime under test: where it is, and what is known about it before any case runs."""

import hashlib
import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hypothesis_onnx import introspect
from hypothesis_onnx.schema import CPU, Catalogue, with_defaults
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import cache_folder, write_whole
from onnxfuzz.runtime.releases import RELEASE, installed_release

LAUNCHER = Path(__file__).with_name("worker") / "launch.py"
# Part of each cache key, to be raised when what is cached changes.
_CACHE_FORMAT = 1
_FIND_PACKAGE = "import sys, importlib.util as u; del sys.path[0]; print(u.find_spec('onnxruntime').origin)"

Notify = Callable[[str], None]


def _silent(message: str) -> None:
    """The default for callers that show no progress."""


@dataclass(frozen=True)
class Runtime:
    spec: str | None  # as the user gave it
    python: str
    site: str  # the folder of a cached release, or empty for the interpreter's own
    library: Path
    provider: str = CPU
    provider_options: tuple[tuple[str, str], ...] = ()
    custom_libraries: tuple[str, ...] = ()  # absolute paths of custom-operator libraries, for every session

    @property
    def worker_config(self) -> dict[str, Any]:
        """What a worker must know to load this runtime."""
        return {
            "provider": self.provider,
            "provider_options": dict(self.provider_options),
            "custom_libraries": list(self.custom_libraries),
            "imports": self.description["imports"],
        }

    @property
    def command(self) -> list[str]:
        return [self.python, str(LAUNCHER), self.site]

    @property
    def description(self) -> dict[str, Any]:
        return _description(self)

    @property
    def version(self) -> str:
        return str(self.description["version"])

    @property
    def catalogue(self) -> Catalogue:
        return _catalogue(self)

    @property
    def arguments(self) -> list[str]:
        """The options that select this runtime again."""
        chosen = ["--runtime", self.spec] if self.spec else []
        return chosen if self.provider == CPU else [*chosen, "--provider", self.provider]

    def blocks_file(self, notify: Notify = _silent) -> Path | None:
        """The offsets of the library's basic blocks, or None where there is no native coverage."""
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            return None
        path = self._cached("blocks")
        if not path.exists():
            from onnxfuzz.runtime.binary import block_offsets

            notify(f"Mapping the native code of onnxruntime {self.version}, once")
            write_whole(path, block_offsets(self.library).tobytes())
        return path

    def _cached(self, kind: str) -> Path:
        stat = self.library.stat()
        key = repr((_CACHE_FORMAT, str(self.library), stat.st_size, stat.st_mtime_ns))
        return cache_folder() / "builds" / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.{kind}"


def resolve_runtime(spec: str | None = None, provider: str = CPU, notify: Notify = _silent) -> Runtime:
    """`spec` is a release, an interpreter that has ONNX Runtime, or None for this interpreter's."""
    python, site = sys.executable, ""
    if spec is None:
        found = importlib.util.find_spec("onnxruntime")
        package = Path(found.origin).parent if found and found.origin else None
    elif RELEASE.fullmatch(spec):
        site = str(installed_release(spec, notify))
        package = Path(site, "onnxruntime")
    else:
        python = shutil.which(os.path.expanduser(spec)) or ""
        if not python:
            raise OnnxfuzzError(f"{spec!r} is neither a release such as 1.24.4 nor a Python interpreter.")
        python = os.path.abspath(python)
        origin = subprocess.run([python, "-c", _FIND_PACKAGE], capture_output=True, text=True).stdout.strip()
        package = Path(origin).parent if origin else None
    libraries = sorted(package.glob("capi/onnxruntime_pybind11_state*")) if package else []
    if not libraries:
        raise OnnxfuzzError(f"{python} has no onnxruntime. Install it there, or name a release: --runtime 1.24.4.")
    runtime = Runtime(spec, python, site, libraries[0].resolve(), provider)
    available = runtime.description["providers"]
    if provider not in available:
        raise OnnxfuzzError(f"onnxruntime {runtime.version} has no provider {provider!r}, only {', '.join(available)}.")
    return runtime


def worker_environment() -> dict[str, str]:
    # NumPy's thread pool would not survive a fork, and nothing in a worker needs it.
    return {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}


@cache
def _description(runtime: Runtime) -> dict[str, Any]:
    path = runtime._cached("json")
    if not path.exists():
        command = [*runtime.command, introspect.__file__]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=worker_environment())
        if result.returncode:
            reason = result.stderr.strip().rpartition("\n")[2]
            raise OnnxfuzzError(f"Cannot load the onnxruntime at {runtime.library.parents[1]}: {reason}")
        description = with_defaults(json.loads(result.stdout.splitlines()[-1]))
        description["imports"] = {}
        if sys.platform == "linux":
            from onnxfuzz.runtime.binary import allocator_imports

            description["imports"] = allocator_imports(runtime.library)
        write_whole(path, json.dumps(description))
    return json.loads(path.read_bytes())  # type: ignore[no-any-return]


@cache
def _catalogue(runtime: Runtime) -> Catalogue:
    return Catalogue(runtime.description, runtime.provider)
