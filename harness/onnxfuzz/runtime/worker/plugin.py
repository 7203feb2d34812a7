"""Execution providers that ONNX Runtime loads from a library of their own."""

from __future__ import annotations

import importlib
import os
from typing import Any

import onnxruntime


def plugin_device(plugin: str, provider: str, index: int) -> Any:
    """Register a plugin, given as a library or as the module that ships it, and return one of its devices."""
    if not hasattr(onnxruntime, "get_ep_devices"):
        raise RuntimeError("plugins need onnxruntime 1.23 or later")
    path = plugin if os.path.isabs(plugin) else importlib.import_module(plugin).get_library_path()
    # Some plugins name their provider after the registration.
    onnxruntime.register_execution_provider_library(provider, path)
    devices = onnxruntime.get_ep_devices()
    own = [device for device in devices if device.ep_name.lower() == provider.lower()]
    if index >= len(own):
        found = ", ".join(device.ep_name for device in devices)
        raise RuntimeError(f"{provider} has no device {index} on this machine. The devices are: {found}")
    return own[index]
