"""Run the files and modules in which users declare operators of their own."""

import importlib
import importlib.util
import os
import sys
import traceback
from functools import cache
from pathlib import Path

from hypothesis_onnx.declaration import declarations
from onnxfuzz.errors import OnnxfuzzError


def load_declarations(source: str) -> None:
    """`source` is a Python file, or the name of a module. Each runs once in a process."""
    is_file = source.endswith(".py") or os.sep in source
    if is_file and not Path(source).is_file():
        raise OnnxfuzzError(f"{source} does not exist.")
    _load(Path(source).resolve() if is_file else source)


@cache
def _load(source: Path | str) -> None:
    before = len(declarations())
    # A module that is imported already has declared its operators.
    imported = source in sys.modules
    try:
        _run_file(source) if isinstance(source, Path) else importlib.import_module(source)
    except Exception as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise OnnxfuzzError(f"Cannot load {source}: {type(error).__name__}: {error}{where}") from None
    if len(declarations()) == before and not imported:
        raise OnnxfuzzError(f"{source} declares no operator. It must call hypothesis_onnx.declaration.declare.")


def _run_file(path: Path) -> None:
    """As a script would, it may import the files beside it."""
    sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location(f"onnxfuzz_declared_{len(sys.modules)}", path)
    if spec is None or spec.loader is None:
        raise ImportError("its name does not end in .py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
