"""Changes to a model's graphs: their names, types, imports, subgraphs and attributes."""

from typing import Any

from hypothesis_onnx.dtypes import BY_CODE
from hypothesis_onnx.generation.malformed.draft import (
    MAIN,
    VAST,
    Attribute,
    Change,
    Draft,
    Graph,
    Node,
    Tensor,
    ValueInfo,
    declared,
)
from hypothesis_onnx.generation.malformed.flaws import ATTRIBUTE_TYPES, constant_names
from hypothesis_onnx.generation.malformed.message import Message, Path, Site, replaced, zero_of
from hypothesis_onnx.generation.malformed.protobuf import ONNX

_FLOAT, _INT64, _BOOL = 1, 7, 9
_TRUE = Tensor(name="yes", data_type=_BOOL, raw_data=b"\1")
_ONCE = Tensor(name="once", data_type=_INT64, int64_data=(1,))


def _names(graph: Message) -> list[str]:
    made = (name for node in graph["node"] for name in node["output"])
    return [*(port["name"] for port in graph["input"]), *constant_names(graph), *made]


def _rename(draft: Draft, side: str, name: str, site: Site | None = None) -> None:
    path, node = site or draft.pick("Node")
    draft.put(path, node.but(**{side: replaced(node[side], draft.position(node[side]), name)}))


def missing_name(draft: Draft) -> None:
    name = draft.choice(("", "undefined"))
    if draft.chance(0.6):
        _rename(draft, draft.choice(("input", "output")), name)
    else:
        draft.edit(draft.pick(draft.choice(("ValueInfo", "Tensor", "Graph")))[0], name=name)


def duplicate(draft: Draft) -> None:
    path, graph = draft.pick("Graph")
    field = draft.choice(("node", "initializer", "input", "output", "names", "node names"))
    if field == "names":
        _rename(draft, "output", draft.one_of(_names(graph)))
    elif field == "node names":
        draft.put(path, graph.but(node=tuple(node.but(name="same") for node in graph["node"])))
    else:
        draft.put(path, graph.plus(**{field: draft.one_of(graph[field])}))


def cycle(draft: Draft) -> None:
    path, graph = draft.pick("Graph")
    at = draft.position(graph["node"])
    if draft.chance(0.15):
        draft.put(path, graph.but(node=graph["node"][::-1]))
    else:
        later = draft.one_of(draft.choice(graph["node"][at:])["output"])
        _rename(draft, "input", later, ((*path, ("node", at)), graph["node"][at]))


def other_arity(draft: Draft) -> None:
    path, node = draft.pick("Node")
    side = draft.choice(("input", "output"))
    names = node[side]
    more = names[-1:] if side == "input" else ("more",)
    options = (names[:-1], (), names + more, (*names, ""), ("",) * len(names), names + more * 9, names[1:])
    draft.put(path, node.but(**{side: draft.choice(options)}))


def other_type(draft: Draft) -> None:
    path, port = draft.pick("ValueInfo")
    kind, held = ONNX["Type"], port["type"]
    holder = ONNX["HolderType"](elem_type=held) if draft.chance() else ONNX["HolderType"]()
    options = (
        None,
        kind(),
        kind(tensor_type=held["tensor_type"].but(elem_type=draft.choice((0, -1, 99, *BY_CODE)))),
        kind(sequence_type=holder),
        kind(optional_type=holder),
        kind(sparse_tensor_type=held["tensor_type"]),
        kind(map_type=ONNX["MapType"](key_type=draft.choice((0, 1, 7)), value_type=draft.choice((held, kind())))),
        kind(opaque_type=ONNX["OpaqueType"]()),
    )
    new = draft.choice(options)
    draft.put(path, ValueInfo(name=port["name"]) if new is None else port.but(type=new))


def false_shape(draft: Draft) -> None:
    """Passes and the planner of memory trust what is declared."""
    path, graph = draft.pick("Graph")
    name = draft.one_of(_names(graph))
    types = [each["elem_type"] for each in draft.root.all("TensorType")]
    own = [tensor["data_type"] for tensor in graph["initializer"] if tensor["name"] == name]
    dims = [draft.choice((1, 2, 3, 4, 0, -1, 64, draft.choice(VAST))) for _ in range(draft.integer(0, 5))]
    port = declared(name, draft.choice(own or types or [_FLOAT]), dims)
    for side in ("input", "output"):
        if any(each["name"] == name for each in graph[side]) and draft.chance(0.8):
            draft.put(path, graph.but(**{side: tuple(port if each["name"] == name else each for each in graph[side])}))
            return
    draft.put(path, graph.plus(**{"input" if own and draft.chance() else "value_info": port}))


def other_imports(draft: Draft) -> None:
    imports = draft.root["opset_import"]
    at = draft.position(imports)
    version = draft.choice((0, -1, 1, draft.integer(1, 23), draft.integer(1, 23), 2**31, 2**32 + 13, -(2**63)))
    other = imports[at].but(version=version)
    options: tuple[dict[str, Any], ...] = (
        *[{"opset_import": replaced(imports, at, other)}] * 4,
        {"opset_import": replaced(imports, at)},
        {"opset_import": (*imports, other)},
        {"ir_version": draft.choice((0, -1, 1, 2, 3))},
    )
    draft.edit((), **draft.choice(options))


def _enclosed(graph: Message, level: int, *, is_loop: bool) -> Message:
    """The graph with all its nodes in the body of one node."""
    outputs = tuple(ValueInfo(name=f"{port['name']}_{level}") for port in graph["output"])
    names = tuple(port["name"] for port in outputs)
    body = Graph(name="body", node=graph["node"], output=graph["output"])
    if is_loop:
        turn, going, again = f"turn{level}", f"going{level}", f"again{level}"
        body = body.plus(node=Node(op_type="Identity", input=(going,), output=(again,)))
        body = body.but(input=(declared(turn, _INT64, ()), declared(going, _BOOL, ())))
        body = body.but(output=(declared(again, _BOOL, ()), *graph["output"]))
        bodies: tuple[Message, ...] = (Attribute(name="body", type=5, g=body),)
    else:
        bodies = tuple(Attribute(name=name, type=5, g=body) for name in ("then_branch", "else_branch"))
    inputs = ("once", "yes") if is_loop else ("yes",)
    node = Node(op_type="Loop" if is_loop else "If", input=inputs, output=names, attribute=bodies)
    return graph.but(node=(node,), output=outputs)


def _enclose(draft: Draft, depth: int) -> None:
    graph = draft.root["graph"]
    for level in range(depth):
        # Both branches of an If hold the graph, which doubles its size.
        graph = _enclosed(graph, level, is_loop=level > 0 or draft.chance())
    draft.put(MAIN, graph.but(initializer=(*graph["initializer"], _TRUE, _ONCE)))


def deep_nesting(draft: Draft) -> None:
    if draft.chance(0.15):
        _enclose(draft, draft.choice((26, 30)))
        return
    path, port = draft.pick("ValueInfo", lambda each: each["type"])
    held = port["type"]
    for _ in range(draft.choice((2, 3, 45))):
        held = ONNX["Type"](**{draft.choice(("sequence_type", "optional_type")): ONNX["HolderType"](elem_type=held)})
    draft.put(path, port.but(type=held))


def _subgraph(draft: Draft) -> tuple[Path, Message]:
    if len(draft.root.sites.get("Graph", ())) < 2:
        _enclose(draft, 1)
    return draft.one_of(draft.root.sites["Graph"][1:])


def misfit_subgraph(draft: Draft) -> None:
    path, body = _subgraph(draft)
    side = draft.choice(("input", "output"))
    ports = body[side]
    more = declared("more", _FLOAT) if side == "input" else draft.one_of(ports)
    draft.put(path, body.but(**{side: draft.choice((ports[:-1], ports[1:], (), (*ports, more), ports[::-1]))}))


def initialized_input(draft: Draft) -> None:
    path, body = _subgraph(draft)
    port = draft.one_of(body["input"])
    code = port["type"]["tensor_type"]["elem_type"]
    dims = tuple(each["dim_value"] or 1 for each in port["type"]["tensor_type"]["shape"]["dim"])
    dims = dims if all(0 < each < 9 for each in dims[:4]) and len(dims) < 5 else ()
    size = BY_CODE[code if code in BY_CODE else _FLOAT].itemsize
    for extent in dims:
        size *= extent
    tensor = Tensor(name=port["name"], data_type=code or _FLOAT, dims=dims, raw_data=bytes(size))
    draft.put(path, body.plus(initializer=tensor))


def shadowed_name(draft: Draft) -> None:
    path, body = _subgraph(draft)
    name, at = draft.one_of(_names(draft.root["graph"])), draft.position(body["node"])
    if draft.chance(0.3):
        side = draft.choice(("input", "output"))
        draft.edit((*path, (side, draft.position(body[side]))), name=name)
    else:
        _rename(draft, draft.choice(("output", "output", "input")), name, ((*path, ("node", at)), body["node"][at]))


def other_attribute(draft: Draft) -> None:
    path, attribute = draft.pick("Attribute")
    code = draft.integer(1, len(ATTRIBUTE_TYPES))
    field = attribute.kind.fields[ATTRIBUTE_TYPES[code][1]]
    value = {field.name: (zero_of(field),) if field.repeated else zero_of(field)}
    bare = Attribute(name=attribute["name"], type=attribute["type"])
    options = (
        bare,
        bare,
        bare.but(type=code, **value),
        bare.but(**value),
        attribute.but(**value),
        attribute.but(type=draft.choice((code, 0))),
        bare.but(ref_attr_name="outer"),
    )
    draft.put(path, draft.choice(options))


def other_attributes(draft: Draft) -> None:
    path, node = draft.pick("Node", lambda each: each["attribute"])
    held, at = node["attribute"], draft.position(node["attribute"])
    other = draft.pick("Attribute")[1].but(name=held[at]["name"])
    options = ((*held, held[at]), (*held, other), (other, *held), replaced(held, at), (), (*held, other.but(name="")))
    draft.put(path, node.but(attribute=draft.choice(options)))


CHANGES: tuple[Change, ...] = (
    *(other_attribute, false_shape) * 4,
    *(missing_name, duplicate, other_arity, other_type, other_imports, misfit_subgraph, other_attributes) * 2,
    *(cycle, deep_nesting, initialized_input, shadowed_name),
)
