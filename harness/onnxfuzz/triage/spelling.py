"""Slips in a file that only a schema can show. A runtime refuses such a case, so it would pass for ever, unnoticed."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from hypothesis_onnx.case import Case, Floats, Graph, Node, Strings, operator_name
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.model_file import OPAQUE
from hypothesis_onnx.schemas.catalogue import Catalogue, Schema
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.runtime.resolve import resolve_runtime

_NEAR_DOMAIN = 0.85


class MisspeltError(OnnxfuzzError):
    pass


def with_typed_numbers(case: Case, catalogue: Catalogue) -> Case:
    """JSON has one kind of number, and tools write 2.0 as 2. An attribute gets the kind that its schema gives it."""

    def retyped(node: Node) -> Node:
        schema = _schema(node, case, catalogue)
        kinds = {name: attribute.type for name, attribute in schema.attributes.items()} if schema else {}
        attrs = {
            name: replace(value, nodes=tuple(map(retyped, value.nodes)))
            if type(value) is Graph
            else _as_kind(value, kinds.get(name))
            for name, value in node.attrs.items()
        }
        return replace(node, attrs=attrs)

    return replace(case, nodes=tuple(map(retyped, case.nodes)))


def _as_kind(value: Any, kind: str | None) -> Any:
    if kind == "FLOAT" and type(value) is int:
        return float(value)
    if kind == "INT" and type(value) is float and _is_exact(value):
        return int(value)
    if kind == "FLOATS" and type(value) is list:
        return Floats(map(float, value))
    if kind == "INTS" and type(value) is Floats and all(map(_is_exact, value)):
        return list(map(int, value))
    return Strings() if kind == "STRINGS" and type(value) is list and not value else value


def _is_exact(number: float) -> bool:
    """A larger float may have been rounded when it was read."""
    return number.is_integer() and abs(number) < 2**24


def check_spelling(case: Case, catalogue: Catalogue) -> None:
    """A name that only this runtime lacks is no misspelling, since another release may have it."""
    for node in _all_nodes(case.nodes):
        if schema := _schema(node, case, catalogue):
            for name in node.attrs.keys() - schema.attributes.keys():
                _check_attribute(name, schema, catalogue)
        elif node.operator not in (*declarations(), OPAQUE) and not catalogue.schemas(node.operator):
            _check_operator(node)


def _check_attribute(name: str, schema: Schema, catalogue: Catalogue) -> None:
    versions = (each for source in (catalogue, *_installed()) for each in source.schemas(schema.operator))
    near = difflib.get_close_matches(name.lower(), schema.attributes, 1)
    if near and not any(name in each.attributes for each in versions):
        raise MisspeltError(f"{schema.operator} has no attribute {name[:100]!r}. Did you mean {near[0]!r}?")


def _check_operator(node: Node) -> None:
    import onnx

    known = {*declarations(), *(operator_name(each.domain, each.name) for each in onnx.defs.get_all_schemas())}
    if node.operator in known or any(each.schemas(node.operator) for each in _installed()):
        return
    # A domain of the user's own is unsupported until its library is declared.
    if difflib.get_close_matches(node.domain, {name.rpartition("::")[0] for name in known}, 1, _NEAR_DOMAIN):
        by_lower = {name.rpartition("::")[2].lower(): name for name in sorted(known, key=len, reverse=True)}
        near = difflib.get_close_matches(node.op_type.lower(), by_lower, 1)
        hint = f" Did you mean {by_lower[near[0]]}?" if near else ""
        raise MisspeltError(f"There is no operator {node.operator[:100]}.{hint}")


@cache
def _installed() -> list[Catalogue]:
    try:
        return [resolve_runtime().catalogue]
    except OnnxfuzzError:
        return []


def _schema(node: Node, case: Case, catalogue: Catalogue) -> Schema | None:
    return catalogue.schema(node.operator, case.opsets.get(node.domain, 0))


def _all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for graph in node.subgraphs:
            yield from _all_nodes(graph.nodes)
