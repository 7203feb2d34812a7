"""onnxruntime-web, installed from npm into the cache."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import cache_folder

NAME = "onnxruntime-web"


class WebPackage(NamedTuple):
    node: str
    folder: str
    version: str


def why_no_web() -> str:
    return "" if shutil.which("node") and shutil.which("npm") else "it needs Node.js 18 or later, with npm"


def web_package(release: str, notify: Callable[[str], None]) -> WebPackage:
    """The newest that is no newer than a release, since not every release is published on npm."""
    if reason := why_no_web():
        raise OnnxfuzzError(f"Cannot run {NAME}: {reason}.")
    root = cache_folder() / "web" / release
    if not root.is_dir():
        _install(release, root, notify)
    folder = root / "node_modules" / NAME
    try:
        version = json.loads((folder / "package.json").read_bytes())["version"]
    except (OSError, ValueError):
        raise OnnxfuzzError(f"{root} is damaged. Delete it, and it is installed again.") from None
    return WebPackage(str(shutil.which("node")), str(folder), version)


def _install(release: str, root: Path, notify: Callable[[str], None]) -> None:
    """npm honours the user's registry, proxy and certificates. No script of a package is run."""
    from filelock import FileLock

    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{root}.lock"), tempfile.TemporaryDirectory(dir=root.parent) as work:
        if root.is_dir():
            return
        notify(f"Installing {NAME} into {root}")
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--fetch-retries=1"]
        command = [str(shutil.which("npm")), "install", *options, "--prefix", f"{work}/web", f"{NAME}@<={release}"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
        if result.returncode:
            raise OnnxfuzzError(f"Cannot install {NAME} {release}: {' '.join(result.stderr.splitlines()[:3])}")
        os.rename(f"{work}/web", root)
