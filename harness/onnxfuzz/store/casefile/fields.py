"""Checks of the JSON in a case file. Each raises ValueError with words for the user."""

import base64
import json
from typing import Any, TypeVar

from hypothesis_onnx.dtypes import INT64_MAX, INT64_MIN
from onnxfuzz.store.forms import suggestion

_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}

T = TypeVar("T")


def only(entry: dict[str, Any], what: str, *allowed: str) -> dict[str, Any]:
    """A misspelt key would leave out what it holds, and another case would run."""
    for key in entry:
        if key not in allowed:
            hint = suggestion(key, allowed) or f" It may have {', '.join(allowed)}."
            raise ValueError(f"{what} has the unknown key {key[:40]!r}.{hint}")
    return entry


def typed(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise ValueError(f"{what} must be {_JSON_NAMES[kind]}, not {json.dumps(value)[:40]}")
    if isinstance(value, str):
        value.encode()  # JSON can spell half a surrogate pair, which ONNX's UTF-8 cannot
    return value


def list_of(value: Any, kind: type[T], what: str) -> list[T]:
    return [typed(item, kind, f"each entry of {what}") for item in typed(value, list, what)]


def named(value: Any, what: str) -> dict[str, Any]:
    return {typed(name, str, what): item for name, item in typed(value, dict, what).items()}


def one_of(value: Any, allowed: Any, what: str) -> Any:
    if typed(value, str, what) not in allowed:
        raise ValueError(f"{what} must be one of {', '.join(allowed)}, not {value[:40]!r}")
    return value


def int64(value: Any, what: str, low: int = INT64_MIN, high: int = INT64_MAX) -> int:
    if not low <= typed(value, int, what) <= high:
        raise ValueError(f"{what} must lie from {low} to {high}")
    return int(value)


def decoded_bytes(text: Any) -> bytes:
    return base64.b64decode(typed(text, str, "base64"), validate=True)
