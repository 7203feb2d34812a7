"""Streams that hold C branches of H features each, as (..., C, H) or, with `num_branches`, as (..., C * H)."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import Shape
from hypothesis_onnx.rules import Rule


def branch_layout(call: Call) -> tuple[Shape, int, int]:
    """The leading dimensions of the first input, its number of branches, and the features of each."""
    shape, branches = call[0].shape, call.attr("num_branches")
    return (shape[:-1], branches, shape[-1] // branches) if branches else (shape[:-2], shape[-2], shape[-1])


def branch_rules(name: str, *, sign_rule: str) -> list[Rule]:
    """For a first input called `name`."""
    return [
        Rule(sign_rule, lambda call: call.attr("num_branches") >= 0, "num_branches is 0 or a count."),
        Rule(
            f"{name}-rank",
            lambda call: call[0].ndim >= (1 if call.attr("num_branches") else 2),
            f"{name} has shape (..., C, H), or (..., C * H) when num_branches is given.",
        ),
        Rule(
            "branches-divide",
            lambda call: call[0].shape[-1] % (call.attr("num_branches") or 1) == 0,
            f"With num_branches, the last dimension of {name} is a multiple of it.",
        ),
    ]
