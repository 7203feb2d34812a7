"""Arm under qemu-user: the system's own Python for arm64, unpacked into the cache, and a release's aarch64 wheel."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import cache_folder, write_whole
from onnxfuzz.runtime.releases import Foreign, installed_release
from onnxfuzz.targets.cpus import ARM_CORES

PREPARE = "onnxfuzz prepare arm"
_PACKAGES = ("python3", "libstdc++6")
_LOADER = "ld-linux-aarch64.so.1"
_NO_QEMU = "it needs qemu-aarch64, which is in the package qemu-user"
# Its features are left out, since programs ask the kernel for those, and qemu answers.
_CORE = """processor\t: {number}
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x1
CPU part\t: {part:#x}
CPU revision\t: 1

"""
# What qemu, Python and the runtime hold before any case runs.
_OWN_MEMORY = 768 << 20


class Emulation(NamedTuple):
    python: tuple[str, ...]  # the command that starts the interpreter
    site: str
    library: Path

    def command(self, memory: int | None) -> list[str]:
        """qemu ignores a limit on memory that its program sets, so a shell sets one for both."""
        if memory is None:
            return list(self.python)
        return ["/bin/sh", "-c", 'ulimit -S -d "$0"; exec "$@"', str(memory + _OWN_MEMORY >> 10), *self.python]


def why_no_emulation() -> str:
    if not _qemu():
        return _NO_QEMU
    return "" if _root().is_dir() else f"run `{PREPARE}` first"


def emulation_of(cpu: str, version: str, notify: Callable[[str], None]) -> Emulation:
    """The first use of a release installs its wheel."""
    python = (_root() / "usr/bin/python3").resolve()
    libc = re.search(rb"stable release version 2\.(\d+)", next(_root().rglob("libc.so.6")).read_bytes())
    platforms = [f"manylinux_2_{minor}_aarch64" for minor in range(17, int(libc[1]) + 1 if libc else 29)]
    site = installed_release(version, notify, Foreign(python.name.removeprefix("python"), "aarch64", platforms))
    library = next(site.glob("onnxruntime/capi/onnxruntime_pybind11_state*"))
    qemu = [_qemu(), "-cpu", ARM_CORES[cpu].model, "-L", str(_view_for(cpu)), "-U", "LD_PRELOAD"]
    return Emulation((*qemu, str(python), "-I", "-S"), str(site), library)


def prepare_emulation(notify: Callable[[str], None]) -> None:
    """apt reads the system's sources, and keeps its lists and downloads in a folder of ours. So it needs no root."""
    if not _qemu():
        raise OnnxfuzzError(f"Cannot emulate Arm: {_NO_QEMU}.")
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise OnnxfuzzError("Cannot emulate Arm: it takes Python from Debian's packages, so it needs apt-get.")
    root = _root()
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{root}.lock"), tempfile.TemporaryDirectory(dir=root.parent) as work:
        if not root.is_dir():
            notify(f"Unpacking the system's Python for arm64 into {root}")
            for package in _downloaded(Path(work)):
                result = _run("dpkg-deb", "--extract", str(package), f"{work}/root")
                if result.returncode:
                    raise OnnxfuzzError(f"Cannot unpack {package.name}: {result.stderr.strip()}")
            os.rename(f"{work}/root", root)


def _downloaded(work: Path) -> list[Path]:
    for folder in ("lists/partial", "archives/partial"):
        (work / folder).mkdir(parents=True)
    (work / "status").touch()
    settings = {
        **dict.fromkeys(("Dir::State", "Dir::Cache", "Dir::Log"), work),
        **dict.fromkeys(("APT::Architecture", "APT::Architectures"), "arm64"),
        "Dir::State::status": work / "status",
        "Debug::NoLocking": "true",
    }
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
    listed = _run(*apt, "update")  # a source with nothing for arm64 is an error only if no other has the packages
    result = _run(*apt, "install", "--download-only", "--yes", "--no-install-recommends", *_PACKAGES)
    if result.returncode:
        said = (listed.stderr.strip() or result.stderr.strip()).partition("\n")[0]
        raise OnnxfuzzError(
            f"apt cannot fetch {' and '.join(_PACKAGES)} for arm64. Check the network, and that its sources have"
            f" that architecture; Ubuntu keeps it in its ports archive. It said: {said}"
        )
    return sorted(work.glob("archives/*.deb"))


def _view_for(cpu: str) -> Path:
    """The files that an emulated program sees in the place of this machine's. The runtime reads its core's name."""
    count = os.cpu_count() or 1
    view = _root().with_name(f"{cpu}-{count}")
    if not (view / "proc/cpuinfo").exists():
        with FileLock(f"{_root()}.lock"):
            (view / "usr").mkdir(parents=True, exist_ok=True)
            libraries = _root() / ("lib" if (_root() / "lib" / _LOADER).exists() else "usr/lib")
            for name, target in (("lib", libraries), ("usr/lib", _root() / "usr/lib")):
                (view / name).unlink(missing_ok=True)
                (view / name).symlink_to(os.path.relpath(target, (view / name).parent))
            cores = (_CORE.format(number=number, part=ARM_CORES[cpu].part) for number in range(count))
            write_whole(view / "proc/cpuinfo", "".join(cores))
    return view


def _root() -> Path:
    return cache_folder() / "arm" / "root"


def _qemu() -> str:
    return shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static") or ""


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
