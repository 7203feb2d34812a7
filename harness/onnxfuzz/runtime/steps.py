"""A case's program as calls of the methods of `worker.program.Program`."""

from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Case, Optional, Sparse, Step, Value, arrays_in
from hypothesis_onnx.dtypes import CODE, Array
from hypothesis_onnx.packaging import declared_shape
from onnxfuzz.runtime.in_place import in_place_feeds
from onnxfuzz.runtime.worker.values import NUMPY_TYPES

_WITHOUT_ARGUMENTS = {
    "": "run",
    "shrinking": "run_and_shrink_arena",
    "apart": "run_for_each_output",
    "no-reuse": "plan_without_reuse",
    "priority": "plan_by_priority",
    "ort-minimal": "save_and_load_minimal",
    "profile": "profile",
    "memory-stats": "collect_memory_stats",
    "streams": "split_into_streams",
}


class Values(dict[str, Value]):
    """An argument that the method gets as the runtime takes feeds."""


class Initializers(dict[str, Array]):
    """An argument that the method gets as a serialised model that holds nothing else."""


class MethodCall(NamedTuple):
    method: str
    arguments: tuple[Any, ...] = ()


def method_calls(case: Case) -> list[MethodCall]:
    """One for each step, and one for the case's own run."""
    return [*(_call(case, step) for step in case.program), MethodCall("run")]


def can_be_programmed(case: Case) -> bool:
    """Whether plain `session.run` can take the inputs. The types of outputs are known only once the model is loaded."""
    is_plain = all(
        type(value) not in (Optional, Sparse) and all(CODE[array.dtype] in NUMPY_TYPES for array in arrays_in(value))
        for value in case.feeds.values()
    )
    return is_plain and not in_place_feeds(case)


def _call(case: Case, step: Step) -> MethodCall:
    """Weights, defaults and extents come from the case as it is now, so they shrink with it."""
    match step.action, step.how:
        case "other", _:
            fed = case.feeds
            return MethodCall("run_on_other_inputs", (Values({k: v for k, v in step.values.items() if k in fed}),))
        case "refuse", how:
            return MethodCall("run_terminated" if how == "terminated" else "run_without_an_input")
        case "together", _:
            return MethodCall("run_together", (step.number,))
        case "bind", how:
            return MethodCall("run_bound", (how == "preallocated",))
        case "default", how:
            return _defaults(case, used=how == "used")
        case "fix", _:
            return MethodCall("fix_dimensions", (_free_extents(case),))
        case "share", _:
            return MethodCall("share_weights", (Values(_tensors(case, constant=True)),))
        case "save", "compiled" | "compiled-external" as how:
            return MethodCall("compile_and_load", () if how == "compiled" else (step.number,))
        case "save", "external" | "prepacked" as how:
            return MethodCall("save_and_load", (".onnx", step.number, how == "prepacked"))
        case "save", "onnx" | "ort" as how:
            return MethodCall("save_and_load", (f".{how}",))
        case "save", "external-in-memory":
            return MethodCall("save_and_load_from_memory", (".onnx", step.number))
        case "save", "ort-bytes":
            return MethodCall("save_and_load_from_memory", (".ort",))
        case "plan", "max-shapes":
            return MethodCall("plan_for_shapes", (_shapes(case),))
    return MethodCall(_WITHOUT_ARGUMENTS[step.how])


def _shapes(case: Case) -> str:
    """Only an input that has a declared rank, and no initializer, can be given one."""
    if any(step.action == "default" for step in case.program):
        return ""
    return ";".join(
        f"{name}:{list(value.shape)}"
        for name, value in _tensors(case, constant=False).items()
        if value.ndim and case.delivery[name] != "undeclared" and name.isidentifier()
    )


def _tensors(case: Case, *, constant: bool) -> dict[str, Array]:
    """Those that hold numbers which NumPy can pass."""
    return {
        name: value
        for name, value in case.values.items()
        if (case.delivery[name] == "constant") == constant and isinstance(value, np.ndarray)
        if value.size and value.dtype.kind in "biuf" and CODE[value.dtype] in NUMPY_TYPES
    }


def _defaults(case: Case, *, used: bool) -> MethodCall:
    """An overridden default differs from what is fed, unless it may hold sizes or axes, which must stay valid."""
    fed = _tensors(case, constant=False)
    fed = dict(list(fed.items())[len(fed) > 1 :])
    if used:
        return MethodCall("add_defaults", (Initializers(fed), list(fed)))
    decoys = {
        name: np.ones_like(value) if value.dtype.kind == "f" or value.itemsize == 1 else value
        for name, value in fed.items()
    }
    return MethodCall("add_defaults", (Initializers(decoys), []))


def _free_extents(case: Case) -> dict[str, int]:
    return {
        said: extent
        for name, value in case.values.items()
        if case.delivery[name] == "symbolic" and isinstance(value, np.ndarray)
        for said, extent in zip(
            declared_shape(value.shape, "symbolic", case.fixed_axes.get(name, ())) or (), value.shape
        )
        if isinstance(said, str)
    }
