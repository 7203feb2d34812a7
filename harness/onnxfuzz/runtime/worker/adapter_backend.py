"""Any other runtime, through a file that defines the class `Adapter`. See docs/providers.md."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from typing import Any

import numpy as np

from .protocol import Request, SessionSettings
from .values import SPECIAL_FEEDS, UnfeedableError


class _RefusedError(Exception):
    """Its cause is what the adapter raised."""


class AdapterBackend:
    def __init__(self, config: dict[str, Any]) -> None:
        spec = importlib.util.spec_from_file_location("onnxfuzz_adapter", config["adapter"])
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        adapter = module.Adapter(dict(config["provider_options"]))
        self._load, self._run = adapter.load, adapter.run
        self.name, self.version = str(adapter.name), str(adapter.version)
        self.library = os.path.realpath(adapter.library) if hasattr(adapter, "library") else ""
        self.may_sleep = True

    def start(self) -> None:
        """An adapter has nothing to prepare."""

    def load(self, model: bytes | str, settings: SessionSettings) -> Any:
        if isinstance(model, str):
            raise UnfeedableError("an adapter takes a model's bytes, and this one has data in other files")
        try:
            return self._load(model)
        except Exception as error:
            raise _RefusedError from error

    def run(self, loaded: Any, feeds: dict[str, Any], outputs: list[str]) -> list[Any]:
        if any(type(value) in SPECIAL_FEEDS for value in feeds.values()):
            raise UnfeedableError("an adapter takes only what NumPy can hold")
        try:
            results = list(self._run(loaded, feeds))
            if len(results) != len(outputs):
                raise ValueError(f"it returned {len(results)} outputs for {len(outputs)}")
        except Exception as error:
            raise _RefusedError from error
        return [_plain(each) for each in results]

    def program(self, request: Request, feeds: dict[str, Any], folder: str, enter: Any) -> Any:
        raise UnfeedableError("a program needs the API of ONNX Runtime")

    def describe(self, error: Exception) -> tuple[str, str] | None:
        if not isinstance(error, _RefusedError):
            return None
        cause = error.__cause__
        status = "NOT_IMPLEMENTED" if isinstance(cause, NotImplementedError) else "FAIL"
        return status, f"{type(cause).__name__}: {cause}"


def identify(config: str) -> None:
    backend = AdapterBackend(json.loads(config))
    print("\n" + json.dumps([backend.name, backend.version]))


def _plain(value: Any) -> Any:
    """Runtimes written in Python give scalars, tuples and fixed-width strings as well as arrays."""
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array
