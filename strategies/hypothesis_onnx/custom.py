"""What a runtime cannot say of a user's own operator: its schema, and the library that holds its kernel."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hypothesis_onnx.dtypes import BY_NAME

_ATTRIBUTE_TYPES = ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS", "TENSOR")
_ANY_NUMBER = 2**31 - 1

# In the form of `describe_runtime`. Every catalogue made from now on has these too.
supplied_schemas: list[dict[str, Any]] = []
# Absolute paths. Every runtime resolved from now on loads these.
supplied_libraries: list[str] = []


class DeclarationError(ValueError):
    pass


@dataclass(frozen=True, kw_only=True)
class CustomSchema:
    """Inputs and outputs map their names to a key of `types`, or to a type such as `int64`."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    types: Mapping[str, Sequence[str]] = field(default_factory=dict)
    attributes: Mapping[str, str] = field(default_factory=dict)  # to INT, INTS, FLOAT, FLOATS, STRING, ...
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of attributes, which that makes optional
    optional: Collection[str] = ()  # the inputs, outputs and attributes that may be left out
    variadic: Collection[str] = ()  # the last input or output, if it may be repeated
    version: int = 1

    def described(self, operator: str) -> dict[str, Any]:
        if problem := self._problem(operator):
            raise DeclarationError(f"The schema of {operator} {problem}.")
        domain, _, op_type = operator.rpartition("::")
        inputs, outputs = self._parameters(self.inputs), self._parameters(self.outputs)
        return {
            "domain": domain,
            "op_type": op_type,
            "version": self.version,
            "deprecated": False,
            "inputs": inputs,
            "outputs": outputs,
            "input_count": _count(inputs),
            "output_count": _count(outputs),
            "attributes": {
                name: [kind, name not in self.optional and name not in self.defaults, self.defaults.get(name)]
                for name, kind in self.attributes.items()
            },
            "types": {key: list(allowed) for key, allowed in self.types.items()},
        }

    def _parameters(self, side: Mapping[str, str]) -> list[list[Any]]:
        options = dict.fromkeys(self.optional, "optional") | dict.fromkeys(self.variadic, "variadic")
        return [[name, kind, options.get(name, "single"), True] for name, kind in side.items()]

    def _problem(self, operator: str) -> str:
        if not all(operator.partition("::")):
            return "needs a domain, as in com.example::Scale"
        if not self.outputs:
            return "has no output"
        for key, allowed in self.types.items():
            if isinstance(allowed, str) or not allowed:
                return f"needs a list of types for {key!r}"
        concrete = [kind for kind in (*self.inputs.values(), *self.outputs.values()) if kind not in self.types]
        for kind in concrete + [kind for allowed in self.types.values() for kind in allowed]:
            if re.sub(r".*[(,]|\)", "", kind) not in BY_NAME:
                return f"has the unknown type {kind!r}; element types are {', '.join(BY_NAME)}"
        for name, kind in self.attributes.items():
            if kind not in _ATTRIBUTE_TYPES:
                return f"gives {name!r} the type {kind!r}, which is not one of {', '.join(_ATTRIBUTE_TYPES)}"
        allowed_names = {
            "optional": (self.optional, [*self.inputs, *self.outputs, *self.attributes]),
            "variadic": (self.variadic, [*self.inputs][-1:] + [*self.outputs][-1:]),
            "defaults": (self.defaults, [*self.attributes]),
        }
        for what, (given, known) in allowed_names.items():
            if unknown := [name for name in given if name not in known]:
                return f"has {unknown[0]!r} in `{what}`, which can hold only {', '.join(known) or 'nothing'}"
        return ""


def _count(parameters: list[list[Any]]) -> list[int]:
    options = [option for _, _, option, _ in parameters]
    fewest = max((at + 1 for at, option in enumerate(options) if option != "optional"), default=0)
    return [fewest, _ANY_NUMBER if "variadic" in options else len(options)]
