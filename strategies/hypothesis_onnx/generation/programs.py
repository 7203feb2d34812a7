"""Draw what is done with a session: how it is made, and what it runs before the case's own inputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hypothesis_onnx.case import Case, Delivery, Node, Port, Step, Value, arrays_in, type_of
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import FLOATS, Array
from hypothesis_onnx.expectation import NoReferenceError, concrete, expect
from hypothesis_onnx.generation.graphs.composing import refilled
from hypothesis_onnx.generation.values import pool
from hypothesis_onnx.packaging import declared_shape
from hypothesis_onnx.program import with_inputs_of
from hypothesis_onnx.results import wide
from hypothesis_onnx.schemas.catalogue import Catalogue

_FORMS = (
    *("onnx", "external", "external", "external", "prepacked", "ort", "ort", "external-in-memory", "ort-bytes"),
    *("ort-minimal", "ort-minimal", "profile", "memory-stats", "streams", "compiled", "compiled-external"),
)
_THRESHOLDS = (0, 0, 0, 0, 16, 128, 1024)
_ACTIVITIES = ("run",) * 2 + ("other",) * 5 + ("bind",) * 2 + ("refuse", "together", "together")
_FUSED_ACTIVATIONS = ("Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid")
_LARGEST_RESIZED = 1 << 16


def draw_program(choices: Choices, case: Case, catalogue: Catalogue, mutants: Sequence[Case] = ()) -> tuple[Step, ...]:
    """`mutants` of the case's call give inputs that its kernel must refuse."""
    steps = _openings(choices, case)
    for _ in range(choices.integer(0 if steps else 1, 4)):
        action = choices.choice(_ACTIVITIES)
        if action == "other" and (values := _other_inputs(choices, case, catalogue, mutants)):
            steps.append(Step("other", values=values))
        elif action == "together" and case.settings.threads > 1:
            steps.append(Step("together", number=choices.integer(2, 4)))
        elif action == "bind":
            steps.append(Step("bind", choices.choice(("preallocated", "preallocated", ""))))
        elif action == "refuse":
            steps.append(Step("refuse", choices.choice(("terminated", "missing"))))
        else:
            ways = ("", "", "", "shrinking" * case.settings.arena, "apart" * (len(case.outputs) > 1))
            steps.append(Step("run", choices.choice(ways)))
    return tuple(steps)


def _openings(choices: Choices, case: Case) -> list[Step]:
    ways = set(case.delivery.values())
    has_bodies = any(node.subgraphs for node in case.nodes)
    steps = []
    is_one_file = not case.packaging.external_from
    if is_one_file and ways - {"constant"} and choices.chance(0.12):
        steps.append(Step("default", choices.choice(("overridden", "overridden", "used"))))
    if "symbolic" in ways and choices.chance(0.12):
        steps.append(Step("fix"))
    if "constant" in ways and choices.chance(0.15):
        steps.append(Step("share"))
    if choices.chance(0.15):
        steps.append(Step("plan", choices.choice(("no-reuse", "priority", "max-shapes"))))
    if is_one_file and choices.chance(0.7 if has_bodies else 0.4):
        # Nothing says that the compiler keeps an initializer open to overriding.
        form = choices.choice(_FORMS[:-2] if steps and steps[0].action == "default" else _FORMS)
        is_external = "external" in form or form == "prepacked"
        steps.append(Step("save", form, choices.choice(_THRESHOLDS) if is_external else 0))
    return steps


def _other_inputs(choices: Choices, case: Case, catalogue: Catalogue, mutants: Sequence[Case]) -> dict[str, Value]:
    """Valid ones, or ones that the runtime must refuse. Any others might rightly take for ever."""
    other = choices.choice(mutants) if mutants and choices.chance(0.4) else _resized(choices, case)
    if other is None or not _feeds_fit(case, other) or _has_vast_axis(other):
        other = case
    other = (choices.chance(0.7) and refilled(choices, other)) or other
    step = Step("other", values={name: value for name, value in other.feeds.items() if value is not case.values[name]})
    return step.values if expect(with_inputs_of(case, step), catalogue).kind in ("valid", "invalid") else {}


def _has_vast_axis(case: Case) -> bool:
    """After one vast request an arena grows as far as it may, which under a memory cap starves the next run."""
    tensors = (array for value in case.feeds.values() for array in arrays_in(value))
    return any(max(each.shape, default=0) > max(_LARGEST_RESIZED, each.size) for each in tensors)


def _feeds_fit(case: Case, other: Case) -> bool:
    """Whether each input has its declared type."""
    fed = case.feeds
    return fed.keys() == other.feeds.keys() and all(
        type_of(value) == type_of(other.values[name]) for name, value in fed.items()
    )


def _resized(choices: Choices, case: Case) -> Case | None:
    """Every free axis of one extent gets another, which keeps the axes equal that a symbol says are."""
    free = {name: _free_axes(case, name, value) for name, value in case.feeds.items() if type(value) is np.ndarray}
    tensors: dict[str, Array] = {name: np.asarray(case.values[name]) for name in free}
    extents = sorted({tensors[name].shape[axis] for name, axes in free.items() for axis in axes})
    if not extents:
        return None
    old = choices.choice(extents)
    new = choices.choice((old + 1, 2 * old, 1, max(old - 1, 0), 4 * old + 1, old // 2, 17))
    changed = {}
    for name, tensor in tensors.items():
        shape = tuple(
            new if axis in free[name] and extent == old else extent for axis, extent in enumerate(tensor.shape)
        )
        if np.prod(shape) > max(_LARGEST_RESIZED, tensor.size):
            return None
        if shape != tensor.shape:
            changed[name] = np.resize(tensor if tensor.size else pool(tensor.dtype, "whole"), shape)
    return replace(case, values=case.values | changed)


def _free_axes(case: Case, name: str, tensor: Array) -> list[int]:
    declared = declared_shape(tensor.shape, case.delivery[name], case.fixed_axes.get(name, ()))
    if declared is None:
        return [] if tensor.ndim == 1 and tensor.dtype.kind == "i" else list(range(tensor.ndim))
    return [axis for axis, said in enumerate(declared) if isinstance(said, str)]


def with_free_shapes(choices: Choices, case: Case) -> Case:
    """As exporters declare inputs: a free batch, and perhaps a free length."""
    free = choices.choice((1, 2, 2, 4))
    data = {
        name: value
        for name, value in case.feeds.items()
        if type(value) is np.ndarray and value.ndim > (value.dtype not in FLOATS)
    }
    delivery: dict[str, Delivery] = dict.fromkeys(data, "symbolic")
    fixed = {name: tuple(range(free, value.ndim)) for name, value in data.items()}
    return replace(case, delivery=case.delivery | delivery, fixed_axes=case.fixed_axes | fixed)


def with_given_output(choices: Choices, case: Case) -> Case:
    """An input or a constant is also an output."""
    names = [name for name, value in case.values.items() if type(value) is np.ndarray]
    if not names:
        return case
    name = choices.choice(names)
    return replace(case, outputs=(*case.outputs, Port(name, type_of(case.values[name]))))


def with_epilogue(choices: Choices, case: Case, catalogue: Catalogue) -> Case:
    """Add what the optimiser may hand to the kernel before: a bias or a factor, and an activation."""
    outputs = expect(case, catalogue).outputs
    try:
        result = concrete(outputs[0]) if outputs else None
    except NoReferenceError:
        return case
    if type(result) is not np.ndarray or not result.size or not result.ndim:
        return case
    if result.dtype not in FLOATS or result.itemsize < 2 or not np.isfinite(size := np.abs(wide(result)).mean()):
        return case
    is_image = result.ndim > 3 and choices.chance(0.8)
    shape = (result.shape[1], *[1] * (result.ndim - 2)) if is_image else result.shape[-1:]
    operator = choices.choice(("Add",) * 5 + ("Mul",))
    operand = choices.window(pool(result.dtype, "whole"), shape if operator == "Add" or is_image else ())
    if operator == "Add":  # a small bias would hide in the tolerance of a long sum
        operand = (wide(operand) * np.clip(np.rint(size / 4), 1, 1000)).astype(result.dtype)
    nodes = [Node(operator, (case.outputs[0].name, "operand"), ("combined",))]
    if choices.chance(0.25):
        nodes.append(Node(choices.choice(_FUSED_ACTIVATIONS), ("combined",), ("activated",)))
    return replace(
        case,
        nodes=(*case.nodes, *nodes),
        opsets={"": 17} | case.opsets,
        values=case.values | {"operand": operand},
        delivery=case.delivery | {"operand": "constant"},
        outputs=(Port(nodes[-1].outputs[0]), *case.outputs[1:]),
    )
