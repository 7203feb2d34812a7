"""Changes that move a node into a local function, and then break that function or its call."""

from itertools import pairwise

from hypothesis_onnx.generation.malformed.draft import Attribute, Change, Draft, Node
from hypothesis_onnx.generation.malformed.message import Message, Path
from hypothesis_onnx.generation.malformed.protobuf import ONNX

_DOMAIN = "local"


def _call(name: str, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Message:
    return Node(op_type=name, domain=_DOMAIN, input=inputs, output=outputs)


def wrap_node(draft: Draft) -> tuple[Path, Path]:
    """A valid change. Returns where the call and the function are."""
    path, node = draft.pick("Node", lambda each: each["output"] and each["domain"] != _DOMAIN)
    inputs, outputs = (tuple(dict.fromkeys(filter(None, node[side]))) for side in ("input", "output"))
    passed = tuple(each for each in node["attribute"] if "g" not in each and draft.chance())
    names = tuple(each["name"] for each in passed)
    inner = tuple(
        Attribute(name=each["name"], type=each["type"], ref_attr_name=each["name"]) if each["name"] in names else each
        for each in node["attribute"]
    )
    count, imports = len(draft.root["functions"]), draft.root["opset_import"]
    if all(each["domain"] != _DOMAIN for each in imports):
        imports = (*imports, ONNX["OperatorSetId"](domain=_DOMAIN, version=1))
    function = ONNX["Function"](name=f"f{count}", domain=_DOMAIN, input=inputs, output=outputs, attribute=names)
    draft.put(path, _call(function["name"], inputs, outputs).but(attribute=passed))
    function = function.but(node=(node.but(attribute=inner),), opset_import=imports)
    draft.put((), draft.root.plus(functions=function).but(opset_import=imports))
    return path, (("functions", count),)


def _chain(draft: Draft, length: int, calls: int) -> tuple[Path, Message]:
    """The call goes through so many further functions, each of which calls the next so often."""
    call, path = wrap_node(draft)
    last = draft.root.at(path)
    names = [*(f"{last['name']}_{step}" for step in range(length)), last["name"]]
    spare = [tuple(f"{name}_{each}" for name in last["output"]) for each in range(1, calls)]
    links = (
        last.but(name=name, node=tuple(_call(next_name, last["input"], made) for made in (*spare, last["output"])))
        for name, next_name in pairwise(names)
    )
    draft.edit((), functions=(*draft.root["functions"], *links))
    draft.edit(call, op_type=names[0])
    return path, _call(names[0], last["input"], last["output"])


def recursion(draft: Draft) -> None:
    path, call = _chain(draft, draft.choice((0, 0, 1, 3)), 1)
    if draft.chance(0.3):
        body = ONNX["Graph"](
            name="body", node=(call,), output=tuple(ONNX["ValueInfo"](name=each) for each in call["output"])
        )
        branches = tuple(Attribute(name=name, type=5, g=body) for name in ("then_branch", "else_branch"))
        yes = Attribute(name="value", type=4, t=ONNX["Tensor"](data_type=9, raw_data=b"\1"))
        nodes: tuple[Message, ...] = (
            Node(op_type="Constant", output=("always",), attribute=(yes,)),
            Node(op_type="If", input=("always",), output=call["output"], attribute=branches),
        )
    else:
        nodes = (call,)
    draft.edit(path, node=nodes)


def expansion(draft: Draft) -> None:
    """Each one that the runtime cannot take costs a time-out, so most are small."""
    _chain(draft, *draft.choice(((2, 2), (3, 1), (4, 1), (2, 3), (1, 1), (30, 1), (40, 2), (2, 1))))


def other_arity(draft: Draft) -> None:
    path, side = draft.choice(wrap_node(draft)), draft.choice(("input", "output"))
    names = draft.root.at(path)[side]
    more = names[-1:] if side == "input" or draft.chance() else ("more",)
    draft.edit(path, **{side: draft.choice((names[:-1], (), names + more, names + more * 5, ("",) * len(names)))})


def other_reference(draft: Draft) -> None:
    call, path = wrap_node(draft)
    node, code = draft.root.at(path)["node"][0], draft.integer(0, 14)
    name = draft.one_of(node["attribute"])["name"]
    target = draft.choice(("undeclared", name))
    others = tuple(each for each in node["attribute"] if each["name"] != name)
    reference = Attribute(name=name, type=code, ref_attr_name=target)
    draft.edit((*path, ("node", 0)), attribute=(*others, reference))
    default = Attribute(name=target, type=code, **draft.choice(({}, {"ref_attr_name": target})))
    if draft.chance():
        draft.edit(path, attribute_proto=(default,))
    if draft.chance():
        draft.edit(call, attribute=draft.choice(((), (default,))))


def other_function(draft: Draft) -> None:
    _, path = wrap_node(draft)
    function = draft.root.at(path)
    inner = function["node"][0]
    options = (
        function.but(node=()),
        function.but(opset_import=()),
        function.but(output=function["input"]),
        function.but(node=(inner, inner)),
        function.but(opset_import=tuple(each.but(version=draft.integer(0, 23)) for each in function["opset_import"])),
        function.but(name=inner["op_type"], domain=inner["domain"]),
        function,
    )
    changed = draft.choice(options)
    draft.put((), draft.root.plus(functions=changed) if draft.chance(0.3) else draft.root.with_at(path, changed))


CHANGES: tuple[Change, ...] = (recursion, expansion, *(other_arity, other_reference, other_function) * 2)
