"""Read `--provider`, and say how each provider differs from the CPU's kernels."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.case import Case, Delivery, Node, Port
from hypothesis_onnx.dtypes import BFLOAT16, BY_NAME, DOUBLE, FLOAT, FLOAT16, INT32, INT64, DType
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.targets.web import WASM

SUFFIX = "ExecutionProvider"
CUDA, OPENVINO, TENSORRT = (name + SUFFIX for name in ("CUDA", "OpenVINO", "Tensorrt"))
# Options that are for onnxfuzz, and that no provider sees.
PLUGIN, PLUGIN_DEVICE, COMPUTES_IN = "plugin", "plugin_device", "computes_in"

# Relu of a float[1], which every release and provider loads. The first session initialises much.
WARM_UP_MODEL = bytes.fromhex(
    "080742040a00100d3a2c0a0e0a0178120179220452656c753a005a0f0a0178120a0a08080112040a02080162030a0179120463617365"
)
# The ready adapters for other runtimes, by the name that `--provider` takes.
ADAPTERS = {
    name: Path(__file__).with_name("adapters") / file
    for name, file in (
        ("onnx.backend", "onnx_backend.py"),
        ("onnx.reference", "onnx_reference.py"),
        ("tract", "tract_runtime.py"),
    )
}
# A Rust runtime would spend longer on the backtrace of a refusal than on the case.
ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "RUST_BACKTRACE": "0"}

Options = tuple[tuple[str, str], ...]
Narrowed = dict[DType, DType]

_NARROW_FLOATS = {"float": FLOAT, "float16": FLOAT16, "bfloat16": BFLOAT16}


class Precision(NamedTuple):
    """The arithmetic of a runtime other than the CPU's kernels, to which the references' tolerances are fitted."""

    narrowed: Narrowed  # each element type that is computed in a narrower one, with that type


class Profile(NamedTuple):
    """The defaults are for a provider that nothing is known of, which may compile for a device."""

    load_seconds: float = 5.0  # of CPU time for each case, on top of its limit
    spare_memory: int = 4 << 30  # for drivers and compilers, on top of the memory cap
    guarded_heap: bool = False  # a driver's threads may free tensors while Python holds the lock that guarding needs
    own_words: bool = True  # its refusals are not those that the rules name
    defaults: Options = ()


ADAPTER_PROFILE = Profile(0.5, 256 << 20)
# The engine compiles each function when it first runs. With no inner handlers, its refusals are worded otherwise.
WEB_PROFILE = Profile(0.5, 0)
_PROFILES = {
    CPU: Profile(0.0, 0, guarded_heap=True, own_words=False),
    CUDA: Profile(own_words=False, defaults=(("use_tf32", "0"),)),
    OPENVINO: Profile(1.0, 512 << 20, guarded_heap=True),
}


def plainest_case(delivery: Delivery) -> Case:
    """Every provider runs it, unless it needs to be told more of the input's shape."""
    return Case(
        (Node("Relu", ("x",), ("y",), {}),), {"": 13}, {"x": np.ones((1, 2), FLOAT)}, {"x": delivery}, (Port("y"),)
    )


def profile_of(provider: str) -> Profile:
    return _PROFILES.get(provider, Profile())


def passes_left_out(provider: str) -> tuple[str, ...]:
    """Constants are folded by the CPU's kernels, which would answer for the provider under test."""
    return () if provider == CPU else ("ConstantFolding",)


def only_copies(op_type: str) -> bool:
    """A provider that compiles whole graphs registers no kernels, or only those that copy memory."""
    return op_type.startswith("Memcpy")


def parse_provider(text: str) -> tuple[str, Options]:
    """Split `NAME:key=value,key=value`. Only a separator that `key=` follows counts, so values may hold them."""
    name, *rest = re.split(r":(?=\s*[\w.]+=)", text.strip(), maxsplit=1)
    pairs = [each.partition("=") for listed in rest for each in re.split(r",(?=\s*[\w.]+=)", listed)]
    options = {key.strip(): value.strip() for key, _, value in pairs}
    if len(options) < len(pairs):
        raise OnnxfuzzError(f"--provider {text!r} gives an option twice.")
    if options.get(COMPUTES_IN, "float") not in _NARROW_FLOATS:
        raise OnnxfuzzError(f"{COMPUTES_IN} is one of {', '.join(_NARROW_FLOATS)}, not {options[COMPUTES_IN]!r}.")
    if not options.get(PLUGIN_DEVICE, "0").isdecimal():
        raise OnnxfuzzError(f"{PLUGIN_DEVICE} is a number from 0, not {options[PLUGIN_DEVICE]!r}.")
    return name, tuple(options.items())


def provider_text(name: str, options: Options) -> str:
    """The inverse of `parse_provider`."""
    return f"{name}:{','.join(map('='.join, options))}" if options else name


def full_name(name: str, available: Iterable[str]) -> str | None:
    """The provider that a name means, in any case and with or without its suffix."""
    return next((each for each in available if each.lower() in (name.lower(), (name + SUFFIX).lower())), None)


def plugin_name(name: str) -> str:
    """A plugin is loaded only in a worker, which matches its name in any case."""
    return full_name(name, (CUDA, OPENVINO, TENSORRT)) or name.removesuffix(SUFFIX) + SUFFIX


def passed_on(options: Options) -> dict[str, str]:
    return {key: value for key, value in options if key not in (PLUGIN, PLUGIN_DEVICE, COMPUTES_IN)}


def precision_of(provider: str, options: dict[str, str]) -> Precision | None:
    if provider in (CPU, WASM) and COMPUTES_IN not in options:
        return None
    widest = _NARROW_FLOATS.get(options.get(COMPUTES_IN, "")) or _widest_float(provider, options)
    narrowed = {dtype: widest for dtype in (DOUBLE, FLOAT, FLOAT16) if widest and _is_wider(dtype, widest)}
    if provider == CUDA and COMPUTES_IN not in options:
        narrowed.pop(DOUBLE, None)
    if provider == OPENVINO:
        narrowed |= dict.fromkeys((INT64, BY_NAME["uint64"], BY_NAME["uint32"]), INT32)
    return Precision(narrowed)


def _is_wider(dtype: DType, than: DType) -> bool:
    return dtype.itemsize > than.itemsize or (dtype, than) == (FLOAT16, BFLOAT16)


def _widest_float(provider: str, options: dict[str, str]) -> DType | None:
    """TensorFloat-32 counts as float16, whose mantissa it has."""
    if provider == CUDA:
        return None if options.get("use_tf32") == "0" else FLOAT16
    if provider == TENSORRT:
        return BFLOAT16 if options.get("trt_bf16_enable", "0").lower() in ("1", "true") else FLOAT16
    if provider == OPENVINO:
        default = "FP32" if options.get("device_type", "CPU") == "CPU" else "FP16"
        return FLOAT16 if options.get("precision", default) == "FP16" else FLOAT
    return None
