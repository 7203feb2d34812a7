"""Well-formed files with a node that shape inference or an optimiser pass meets before any kernel has checked it."""

from dataclasses import replace

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Delivery, Node, Port, Settings
from hypothesis_onnx.draw import Choices, Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.generation.calls import call_from_schema
from hypothesis_onnx.generation.mutations import mutate
from hypothesis_onnx.schemas.catalogue import NO_KERNEL, Catalogue, Variant


def variants_without_kernels(catalogue: Catalogue) -> dict[str, list[Variant]]:
    """Their shape inference runs at load all the same."""
    found: dict[str, list[Variant]] = {}
    for schema in (each for operator in catalogue.without_kernels for each in catalogue.schemas(operator)):
        if not schema.deprecated and all(schema.types.values()):
            found.setdefault(schema.operator, []).append(Variant(schema, schema.version, schema.types, NO_KERNEL))
    return found


def guessed_call(choices: Choices, variant: Variant) -> Call:
    """Inference often takes a rank for granted, so each input may have any."""
    call = call_from_schema(Draw(choices.fraction, variant))
    call.inputs = [
        _reshaped(choices, each) if type(each) is np.ndarray and choices.chance(0.4) else each for each in call.inputs
    ]
    return call


def as_loaded(choices: Choices, call: Call) -> Case:
    """With shapes and values in the model, where the loader can see them."""
    ways: tuple[Delivery, ...] = ("constant",) * 4 + ("declared", "declared", "symbolic", "undeclared")
    deliveries = [choices.choice(ways[2:] if at == 0 else ways) for at in range(len(call.inputs))]
    return call.to_case(deliveries, Settings(choices.choice(("none", "none", "all"))))


def _reshaped(choices: Choices, tensor: Array) -> Array:
    shape = tensor.shape
    options = ((0,), (), shape[1:], shape[:-1], (*shape[:-1], 0), (1, *shape), (1,), (0, *shape[1:]), (2,) * 5)
    new = choices.choice(options)
    return np.resize(tensor if tensor.size else np.full(1, "" if tensor.dtype == object else 0, tensor.dtype), new)


def with_invalid_node(choices: Choices, case: Case, catalogue: Catalogue) -> Case:
    """A graph in which one node has an empty, misshapen or wild constant, attribute or input."""
    # Passes mostly read constants, so a node that has one is the likelier.
    readers = [at for at, node in enumerate(case.nodes) if "constant" in map(case.delivery.get, node.inputs)]
    at = choices.choice([*readers, *readers, *range(len(case.nodes))])
    node, values, delivery = case.nodes[at], dict(case.values), dict(case.delivery)
    schema = catalogue.schema(node.operator, case.opsets[node.domain])
    tensors = [name for name in node.inputs if type(values.get(name)) is np.ndarray]
    if tensors and choices.chance(0.55):
        name = choices.choice([each for each in tensors if delivery[each] == "constant"] * 3 + tensors)
        values[name] = _reshaped(choices, values[name])  # type: ignore[arg-type]
    elif schema and not node.subgraphs:
        given = [values.get(name) for name in node.inputs]
        mutant = mutate(choices, Call(schema, case.opsets, given, node.attrs, tuple(map(bool, node.outputs))))
        inputs = [*node.inputs, *[""] * len(mutant.inputs)][: len(mutant.inputs)]
        for position, value in enumerate(mutant.inputs):
            if value is None:
                inputs[position] *= inputs[position] not in values
            elif position >= len(given) or value is not given[position]:
                name = inputs[position] if inputs[position] in values else f"changed{position}"
                inputs[position], values[name] = name, value
                delivery[name] = delivery.get(name, "constant") if type(value) is np.ndarray else "undeclared"
        node = replace(node, inputs=tuple(inputs), attrs=mutant.attrs)
    if choices.chance(0.4):
        # Shape inference refuses much that it can see. With unknown ranks it leaves the node to the passes.
        delivery = {name: way if way == "constant" else "undeclared" for name, way in delivery.items()}
    nodes = (*case.nodes[:at], node, *case.nodes[at + 1 :])
    return replace(case, nodes=nodes, values=values, delivery=delivery, fixed_axes={})


def between_transposes(choices: Choices, call: Call) -> Case | None:
    """A pass that moves a Transpose through a node must rewrite that node's axes, pads or repeats."""
    data = call.inputs[0] if call.inputs else None
    if type(data) is not np.ndarray or data.ndim < 2 or not call.wants(0):
        return None
    case = call.to_case(["declared", *["constant"] * len(call.inputs)], Settings("all"))  # type: ignore[list-item]
    node, perm = case.nodes[0], choices.permutation(range(data.ndim))[::-1]
    back = np.argsort(perm).tolist()
    before = Node("Transpose", node.inputs[:1], ("moved",), {"perm": perm})
    after = Node("Transpose", node.outputs[:1], ("moved_back",), {"perm": back})
    nodes = (before, replace(node, inputs=("moved", *node.inputs[1:])), after)
    values = case.values | {node.inputs[0]: np.ascontiguousarray(data.transpose(back))}
    return replace(case, nodes=nodes, values=values, outputs=(Port("moved_back"), *case.outputs[1:]))
