"""The rules that follow from an operator's schema alone: arity, types and attributes."""

from functools import lru_cache

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Floats, Graph, Strings, TypeName, type_of
from hypothesis_onnx.rules import Rule
from hypothesis_onnx.schemas.catalogue import Schema

_ATTRIBUTE_CLASSES = {
    "INT": int,
    "INTS": list,
    "FLOAT": float,
    "FLOATS": Floats,
    "STRING": str,
    "STRINGS": Strings,
    "TENSOR": np.ndarray,
    "GRAPH": Graph,
    "TYPE_PROTO": TypeName,
}


def _schema_rule(name: str, source: str) -> Rule:
    return Rule(name, lambda call: (broken := broken_schema_rule(call)) is None or broken.name != name, source)


ARITY = _schema_rule("schema-arity", "Every required input and output is there, and none beyond the schema's.")
TYPES = _schema_rule("schema-types", "Each input has a type that the schema allows, the same for one type parameter.")
ATTRIBUTES = _schema_rule("schema-attributes", "Required attributes are there; each is known and of the right type.")


def broken_schema_rule(call: Call) -> Rule | None:
    types = tuple([None if value is None else type_of(value) for value in call.inputs])
    attrs = call.attrs
    return _check(call.schema, types, call.outputs, tuple(attrs), tuple(map(type, attrs.values())))


@lru_cache(maxsize=16384)
def _check(
    schema: Schema,
    types: tuple[str | None, ...],
    outputs: tuple[bool, ...],
    names: tuple[str, ...],
    classes: tuple[type, ...],
) -> Rule | None:
    sides = (
        (schema.inputs, schema.input_count, [each is not None for each in types]),
        (schema.outputs, schema.output_count, list(outputs)),
    )
    for formal, (fewest, most), present in sides:
        if not fewest <= len(present) <= most:
            return ARITY
        if any(not there and formal[min(at, len(formal) - 1)].option == "single" for at, there in enumerate(present)):
            return ARITY
    if any(each is None and schema.input(at).option == "variadic" for at, each in enumerate(types)):
        return ARITY
    bound: dict[str, str] = {}
    for index, type_name in enumerate(types):
        parameter = schema.input(index)
        if type_name is not None:
            if type_name not in schema.types[parameter.type]:
                return TYPES
            if parameter.homogeneous and bound.setdefault(parameter.type, type_name) != type_name:
                return TYPES
    declared = schema.attributes
    if any(attribute.required and name not in names for name, attribute in declared.items()):
        return ATTRIBUTES
    for name, given in zip(names, classes):
        if name not in declared or _ATTRIBUTE_CLASSES.get(declared[name].type) is not given:
            return ATTRIBUTES
    return None
