"""Tell the documented saturation of 8-bit products from any other wrong result."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.dtypes import FLOATS, Array
from hypothesis_onnx.generation.graphs.parts import operators_that_run
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.runtime.workers import on_cpu
from onnxfuzz.targets.cpus import LOWEST_LEVEL, SATURATION_OPTION, multiplies_bytes, saturates

# Two products with any uint8 still fit in 16 bits.
_SAFE_WEIGHT = 64


def is_saturation(case: Case, runtime: Runtime, matches: Callable[[Case], bool]) -> bool:
    """Whether a case with wrong values is right once its products cannot saturate, and only then.

    Smaller weights go through the very same kernel, so they still show any other defect that it has. The lowest
    level does not saturate, so it still shows any defect that needs the large weights.
    """
    if not any(map(multiplies_bytes, operators_that_run(case))) or runtime.why_not_on(LOWEST_LEVEL):
        return False
    if not saturates(runtime.features_on(runtime.cpu_for(case.settings.cpu))) or not _could_saturate(case):
        return False
    smaller = {name: np.clip(each, -_SAFE_WEIGHT, _SAFE_WEIGHT) for name, each in _tensors(case, np.int8).items()}
    cures = []
    if _largest(case, np.int8) > _SAFE_WEIGHT:
        cures.append(replace(case, values=case.values | {name: np.asarray(each) for name, each in smaller.items()}))
    if _is_graph(case) and SATURATION_OPTION not in case.settings.config:
        cures.append(replace(case, settings=case.settings._replace(config=(*case.settings.config, SATURATION_OPTION))))
    return any(map(matches, cures)) and (bool(runtime.cpu) or matches(on_cpu(case, LOWEST_LEVEL)))


def _is_graph(case: Case) -> bool:
    """Its weights may be computed, or lie in a body."""
    return len(case.nodes) > 1 or bool(case.nodes[0].subgraphs)


def _could_saturate(case: Case) -> bool:
    if _is_graph(case):
        return True
    first = case.values.get(next(iter(case.nodes[0].inputs), ""))
    quantises_itself = isinstance(first, np.ndarray) and first.dtype in FLOATS
    return 2 * (255 if quantises_itself else _largest(case, np.uint8)) * _largest(case, np.int8) >= 2**15


def _largest(case: Case, dtype: type) -> int:
    return max((int(np.abs(each.astype(int)).max(initial=0)) for each in _tensors(case, dtype).values()), default=0)


def _tensors(case: Case, dtype: type) -> dict[str, Array]:
    return {name: each for name, each in case.values.items() if isinstance(each, np.ndarray) and each.dtype == dtype}
