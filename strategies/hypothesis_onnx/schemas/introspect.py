"""Describe the schemas and kernels of the importable ONNX Runtime, as plain data.

It needs only the runtime, so it also runs as a script in another interpreter, and then prints JSON.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

WITHOUT_KERNELS = "--without-kernels"


def describe_runtime(*, with_kernels: bool = True) -> dict[str, Any]:
    """Listing the kernels makes every provider of the build, which some builds do not survive."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnxruntime.capi import _pybind_state as native

    kernels = [
        [kernel.domain, kernel.op_name, kernel.provider, list(kernel.version_range), kernel.type_constraints]
        for kernel in (native.get_all_opkernel_def() if with_kernels else ())
    ]
    return {
        "version": onnxruntime.__version__,
        "providers": onnxruntime.get_available_providers(),
        "schemas": [_schema(schema) for schema in native.get_all_operator_schema()],
        "kernels": kernels,
    }


def _attribute_type(attribute: Any) -> str:
    # The binding's enum has no name for this one.
    return "TYPE_PROTO" if int(attribute.type) == 13 else str(attribute.type.name)


def _schema(schema: Any) -> dict[str, Any]:
    def parameters(formal: list[Any]) -> list[list[Any]]:
        return [[each.name, each.typeStr, each.option.name.lower(), each.isHomogeneous] for each in formal]

    return {
        "domain": schema.domain,
        "op_type": schema.name,
        "version": schema.since_version,
        "deprecated": schema.deprecated,
        "inputs": parameters(schema.inputs),
        "outputs": parameters(schema.outputs),
        "input_count": [schema.min_input, schema.max_input],
        "output_count": [schema.min_output, schema.max_output],
        "attributes": {
            name: [_attribute_type(attribute), attribute.required, attribute._default_value.hex()]
            for name, attribute in schema.attributes.items()
        },
        "types": {each.type_param_str: list(each.allowed_type_strs) for each in schema.type_constraints},
    }


if __name__ == "__main__":
    print(json.dumps(describe_runtime(with_kernels=WITHOUT_KERNELS not in sys.argv)))
