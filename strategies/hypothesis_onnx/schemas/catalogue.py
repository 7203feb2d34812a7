"""The operator schemas and kernels that one runtime registers.

It is read from ONNX Runtime's registry, so it knows how that runtime finds a kernel for a node, and nothing more of it.
"""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any, NamedTuple

from hypothesis_onnx.case import operator_name
from hypothesis_onnx.custom import supplied_schemas
from hypothesis_onnx.dtypes import BY_NAME
from hypothesis_onnx.schemas.introspect import describe_runtime

CPU = "CPUExecutionProvider"
# ONNX Runtime promises nothing for models older than this, so it is the oldest opset that is generated.
OLDEST_SUPPORTED_OPSET = 7
# Gives nodes of other domains a default domain to sit beside; every supported release has it.
COMPANION_OPSET = 19
# ONNX Runtime runs such a variant by rewriting the graph: it expands a function, or casts float16 to float and back.
NO_KERNEL = -1
_OPEN_END = 2**31 - 1  # ONNX Runtime's last version of a kernel that has none
_MOVED = ("float", "double", "float16", "int64", "int32", "int8", "uint8", "bool")
_FLOAT, _FLOAT16 = "tensor(float)", "tensor(float16)"


class Parameter(NamedTuple):
    name: str
    type: str  # a type parameter such as `T`, or a concrete type
    option: str  # single, optional or variadic
    homogeneous: bool


class Attribute(NamedTuple):
    type: str  # INT, INTS, FLOAT, FLOATS, STRING, STRINGS, TENSOR, GRAPH, ...
    required: bool
    default: Any


@dataclass(eq=False)
class Schema:
    """One version of one operator."""

    catalogue: "Catalogue"
    domain: str
    op_type: str
    operator: str
    version: int
    deprecated: bool
    is_function: bool  # the spec defines it by other operators, so it runs even with no kernel
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    input_count: tuple[int, int]
    output_count: tuple[int, int]
    attributes: dict[str, Attribute]
    types: dict[str, tuple[str, ...]]  # type parameter, or concrete type, to the types that it allows

    def input(self, index: int) -> Parameter:
        """The formal parameter of an input; a variadic one covers all that follow."""
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Parameter:
        return self.outputs[min(index, len(self.outputs) - 1)]


@dataclass(eq=False)
class Variant:
    """A schema version together with the types of one kernel that implements it."""

    schema: Schema
    opset: int
    types: dict[str, tuple[str, ...]]
    kernel: int  # its position among the operator's kernels, or NO_KERNEL


class UnknownOperatorError(ValueError):
    pass


class Catalogue:
    """Schemas are parsed on first use, which keeps start-up short."""

    def __init__(self, description: dict[str, Any], provider: str = CPU) -> None:
        self.version: str = description["version"]
        self._described: dict[str, list[dict[str, Any]]] = {}
        for schema in description["schemas"]:
            self._described.setdefault(operator_name(schema["domain"], schema["op_type"]), []).append(schema)
        self.kernels: dict[str, list[tuple[list[int], dict[str, list[str]]]]] = {}
        for domain, op_type, owner, versions, types in description["kernels"]:
            if owner == provider:
                self.kernels.setdefault(operator_name(domain, op_type), []).append((versions, types))
        for schema in supplied_schemas:
            operator = operator_name(schema["domain"], schema["op_type"])
            self._described[operator], self.kernels[operator] = [schema], [([schema["version"]] * 2, {})]
        # The CPU has a kernel for each part of a function. Another provider may lack some.
        functions = self._functions() if provider == CPU else ()
        self.operators: list[str] = sorted(self._described.keys() & {*self.kernels, *functions})
        self.without_kernels: list[str] = sorted(self._described.keys() - set(self.operators))
        self.schemas = cache(self._schemas)
        self.schema = cache(self._schema)
        self.variants = cache(self._variants)

    def _functions(self) -> list[str]:
        """The operators that the spec defines by others, in an opset that the runtime has kernels for."""
        return [
            operator
            for operator, schemas in self._described.items()
            if any(self._is_expanded(each["domain"], each["version"]) and each.get("function") for each in schemas)
        ]

    def _is_expanded(self, domain: str, version: int) -> bool:
        return version <= self.newest_opsets.get(domain, 0)

    @cached_property
    def newest_opsets(self) -> dict[str, int]:
        """By domain, the newest opset in which a kernel starts."""
        newest: dict[str, int] = {}
        for operator, kernels in self.kernels.items():
            domain = operator.rpartition("::")[0]
            newest[domain] = max(newest.get(domain, 1), *(first for (first, _), _ in kernels))
        return newest

    def select(self, names: Iterable[str]) -> list[str]:
        """The operators that `names` mean. A bare name selects it in every domain, and `*Pool*` is a pattern."""
        selected: list[str] = []
        for name in names:
            matches = [op for op in self.operators if fnmatchcase(_spelled_like(name, op), name)]
            if not matches:
                raise UnknownOperatorError(f"ONNX Runtime {self.version} has no operator {name!r}.{self._hint(name)}")
            selected += matches
        return list(dict.fromkeys(selected))

    def _hint(self, name: str) -> str:
        near = [op for op in self.operators if fnmatchcase(_spelled_like(name, op).lower(), name.lower())][:3]
        if not near:
            bare = {op.rpartition("::")[2].lower(): op for op in reversed(self.operators)}
            near = [bare[each] for each in difflib.get_close_matches(name.rpartition("::")[2].lower(), bare)]
        return f" Did you mean {' or '.join(near)}?" if near else ""

    def _schemas(self, operator: str) -> list[Schema]:
        """Every version of an operator, oldest first."""
        parsed = (self._parse(operator, schema) for schema in self._described.get(operator, ()))
        return sorted(parsed, key=lambda schema: schema.version)

    def _schema(self, operator: str, opset: int) -> Schema | None:
        """The version of an operator that a model of this opset uses."""
        return next((schema for schema in reversed(self.schemas(operator)) if schema.version <= opset), None)

    def _variants(self, operator: str) -> list[Variant]:
        """Every pairing of a schema version with a kernel: the newest first, and float before other types."""
        variants = []
        for schema in reversed(self.schemas(operator)):
            opset = schema.version
            if not schema.domain and self.schema(operator, OLDEST_SUPPORTED_OPSET) is schema:
                opset = OLDEST_SUPPORTED_OPSET
            for position, ((first, last), offered) in enumerate(self.kernels.get(operator, ())):
                if first <= schema.version <= last and not schema.deprecated:
                    types = {
                        key: tuple(each for each in allowed if key not in offered or each in _normal(offered[key]))
                        for key, allowed in schema.types.items()
                    }
                    # A kernel with no last version serves only its first.
                    serves = first == schema.version or last != _OPEN_END
                    if all(types.values()) and (serves or schema.is_function):
                        variants.append(Variant(schema, opset, types, position if serves else NO_KERNEL))
            if operator not in self.kernels and not schema.deprecated and self._is_expanded(schema.domain, opset):
                types = {key: _types_of_parts(allowed) for key, allowed in schema.types.items()}
                variants.append(Variant(schema, opset, types, NO_KERNEL))
        variants.sort(key=lambda each: (-each.opset, [_rank(types[0]) for types in each.types.values()]))
        return variants + _through_casts(variants)

    def _parse(self, operator: str, schema: dict[str, Any]) -> Schema:
        inputs, outputs = (tuple(Parameter(*each) for each in schema[side]) for side in ("inputs", "outputs"))
        types = {key: _normal(allowed) for key, allowed in schema["types"].items()}
        for parameter in inputs + outputs:
            types.setdefault(parameter.type, _normal([parameter.type]))
        return Schema(
            self,
            schema["domain"],
            schema["op_type"],
            operator,
            schema["version"],
            schema["deprecated"],
            schema.get("function", False),
            inputs,
            outputs,
            tuple(schema["input_count"]),
            tuple(schema["output_count"]),
            {name: Attribute(*attribute) for name, attribute in schema["attributes"].items()},
            types,
        )


def _types_of_parts(allowed: tuple[str, ...]) -> tuple[str, ...]:
    """Those for which the parts of a function have kernels: the usual ones if it moves data, or else float."""
    usual = _MOVED if any("(bool)" in each for each in allowed) else ("float",)
    return tuple(each for each in allowed if re.findall(r"\w+", each)[-1] in usual) or allowed


def _through_casts(variants: list[Variant]) -> list[Variant]:
    """The newest variant in float16, if the schema allows that and no kernel has it. ONNX Runtime casts it to float."""
    if not variants or any(_FLOAT16 in types for each in variants for types in each.types.values()):
        return []
    newest = variants[0]
    halved = {
        key: (_FLOAT16,)
        for key, types in newest.types.items()
        if _FLOAT in types and _FLOAT16 in newest.schema.types[key]
    }
    return [Variant(newest.schema, newest.opset, newest.types | halved, NO_KERNEL)] if halved else []


def _spelled_like(name: str, operator: str) -> str:
    """An operator with its domain if `name` has one, and otherwise without."""
    domain, _, op_type = operator.rpartition("::")
    return f"{domain or 'ai.onnx'}::{op_type}" if "::" in name else op_type


def _normal(type_names: Iterable[str]) -> tuple[str, ...]:
    """One spelling and one order for types: schemas and kernels differ in both."""
    return _normal_tuple(tuple(type_names))


@cache
def _normal_tuple(type_names: tuple[str, ...]) -> tuple[str, ...]:
    spelled = {re.sub(r",\s*(?:tensor\((\w+)\)|(\w+))", r",\1\2", name) for name in type_names}
    spelled = {name if "(" in name else f"tensor({name})" for name in spelled}
    return tuple(sorted((name for name in spelled if re.findall(r"\w+", name)[-1] in BY_NAME), key=_rank))


def _rank(type_name: str) -> tuple[bool, bool, bool, str]:
    return not type_name.startswith("tensor"), "(float)" not in type_name, "(int64)" not in type_name, type_name


def with_defaults(description: dict[str, Any]) -> dict[str, Any]:
    """Decode the attribute defaults of `describe_runtime`, which the runtime gives as protobuf bytes.

    The runtime does not say which schemas are functions, so that comes from onnx.
    """
    import onnx

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(each) for each in value]
        return value.decode() if isinstance(value, bytes) else value if isinstance(value, int | float) else None

    functions = {
        (each.domain, each.name, each.since_version)
        for each in onnx.defs.get_all_schemas_with_history()
        if each.has_function or each.has_context_dependent_function  # type: ignore[attr-defined]
    }
    for schema in description["schemas"]:
        schema["function"] = (schema["domain"], schema["op_type"], schema["version"]) in functions
        for attribute in schema["attributes"].values():
            proto = onnx.AttributeProto.FromString(bytes.fromhex(attribute[2]))
            attribute[2] = plain(onnx.helper.get_attribute_value(proto)) if proto.type else None
    return description


@cache
def installed_catalogue() -> Catalogue:
    """The catalogue of the ONNX Runtime that this interpreter imports."""
    return Catalogue(with_defaults(describe_runtime()))
