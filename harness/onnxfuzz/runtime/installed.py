"""Where an installed onnxruntime is, and where it came from."""

import importlib.util
import subprocess
from functools import cache
from pathlib import Path

from onnxfuzz.errors import OnnxfuzzError

_FIND_PACKAGE = "import sys, importlib.util as u; del sys.path[0]; print(u.find_spec('onnxruntime').origin)"


@cache
def came_from_an_index(site: Path) -> bool:
    """An installer notes where a wheel came from unless that was an index. conda builds its own."""
    return any(
        not (record / "direct_url.json").exists() and "conda" not in (record / "INSTALLER").read_text()
        for record in site.glob("onnxruntime-*.dist-info")
        if (record / "INSTALLER").exists()
    )


def find_library(python: str, site: str, *, is_own: bool) -> Path:
    """In a cached release's `site`, or else in an interpreter, which `is_own` if it is this one."""
    if site:
        origin = str(Path(site, "onnxruntime", "__init__.py"))
    elif is_own:
        found = importlib.util.find_spec("onnxruntime")
        origin = (found and found.origin) or ""
    else:
        origin = subprocess.run([python, "-c", _FIND_PACKAGE], capture_output=True, text=True).stdout.strip()
    libraries = sorted(Path(origin).parent.glob("capi/onnxruntime_pybind11_state*")) if origin else []
    if not libraries:
        hint = "Install it there, or name a release: --runtime 1.24.4."
        raise OnnxfuzzError(f"{python} has no onnxruntime. {hint}")
    return libraries[0].resolve()
