"""Large cases: which operators get them, and how they reach the runtime."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Delivery, Settings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.requests import Recipe
from hypothesis_onnx.generation.sizes import LARGE, Steering, bulk_of
from hypothesis_onnx.schemas.catalogue import Catalogue, UnknownOperatorError, Variant

# How much likelier an operator is than one whose kernel is a single loop. A later entry overrides an earlier one.
_WEIGHTS = {
    # Their kernels split the work among threads, or choose a loop by size.
    3: (
        *("Reduce*", "Arg*", "*Softmax", "*Norm*", "*Pool*", "Gather*", "Cum*", "*Rotary*", "*SVM*", "*MoE", "Tile"),
        *("Add", "Mul", "Pow", "Where", "Cast", "Concat", "Split", "Slice", "Pad", "Expand", "Einsum", "*FT", "Trilu"),
        *("GridSample", "RoiAlign", "Upsample", "QLinear*", "Linear*", "LabelEncoder", "TensorScatter", "*Gelu"),
    ),
    # Theirs also pack operands, work in blocks, or let threads write to one place.
    8: (
        *(
            "*MatMul*",
            "*Gemm",
            "Conv*",
            "*Conv",
            "*Attention",
            "*LSTM",
            "GRU",
            "RNN",
            "*uantizeLinear",
        ),
        *("TopK", "Transpose", "Resize", "LayerNormalization", "Softmax", "ReduceSum", "ReduceMean"),
    ),
    20: ("MatMul", "Conv", "MatMulNBits", "ScatterND", "ScatterElements", "GroupQueryAttention"),
    # Most of their cases are cheap, and their kernel has a copy for each type, aggregate and way of sharing the work.
    40: ("TreeEnsemble*",),
}
# Counts that do not divide the work evenly leave remainders. With one thread, the runtime's own buffers get guards.
_THREADS = (2, 2, 2, 3, 4, 4, 7, 1, 1)
# A race needs luck, and another run costs far less than a reference.
_RUNS_WITH_THREADS = 4
# On a busy machine, two threads meet in one place only when one is interrupted there.
_RUNS_WITH_COLLISIONS, _WRITERS_PER_PLACE = 64, 4
_INDEX_TYPES = {"tensor(int32)", "tensor(int64)"}
_ATTEMPTS = 24


def weighted_operators(operators: Sequence[str], catalogue: Catalogue) -> list[str]:
    """Each as many times as its weight."""
    weights: dict[str, int] = {}
    for weight, patterns in _WEIGHTS.items():
        for pattern in patterns:
            with suppress(UnknownOperatorError):
                weights |= dict.fromkeys(catalogue.select([pattern]), weight)
    return [each for each in operators if catalogue.variants(each) for _ in range(weights.get(each, 1))]


def draw_large_call(choices: Choices, operator: str, catalogue: Catalogue) -> tuple[Call, Variant] | None:
    """Some operators have only a large output, and a few have nothing large, so the last attempt may do."""
    recipe, drawn = Recipe(catalogue.variants(operator), [Steering(large=True)]), None
    for _ in range(_ATTEMPTS):
        attempt = recipe.draw(lambda count: choices.integer(0, count - 1))
        if attempt and (bulk := bulk_of(attempt[0])) < LARGE.stop:
            drawn = attempt
            if bulk in LARGE:
                break
    return drawn


def deliver_large(choices: Choices, call: Call) -> Case:
    """Mostly as a real model is run: with threads, the optimiser, the arena, and weights that a kernel may pack."""
    fed: Delivery = choices.choice(("undeclared", "declared", "declared", "symbolic"))
    later: Delivery = "constant" if choices.chance() else fed
    threads = choices.choice(_THREADS)
    runs = _RUNS_WITH_COLLISIONS if _has_colliding_indices(call) else _RUNS_WITH_THREADS
    settings = Settings(
        optimization=choices.choice(("none", "all")),
        threads=threads,
        arena=choices.chance(0.4),
        prepack=not choices.chance(0.1),
        guard=choices.choice(("after", "after", "after", "before")),
        runs=runs if threads > 1 else 1,
    )
    return call.to_case([fed, *[later] * len(call.inputs)], settings)


def _has_colliding_indices(call: Call) -> bool:
    """Whether an input that can only hold indices names the same few places again and again."""
    return any(
        type(value) is np.ndarray
        and value.size > _WRITERS_PER_PLACE
        and _INDEX_TYPES.issuperset(call.schema.types.get(kind := call.schema.input(at).type, (kind,)))
        and value.size > _WRITERS_PER_PLACE * (int(value.max()) - int(value.min()) + 1)
        for at, value in enumerate(call.inputs)
    )
