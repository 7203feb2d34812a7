"""Tell a hang from slowness by the numbers in a case, which spares half of the wait."""

import math
from collections.abc import Iterator

import numpy as np

from hypothesis_onnx.case import Case, arrays_in
from hypothesis_onnx.model_file import file_of
from onnxfuzz.harness import PATIENT, Budget
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict

# No processor counts to the first within the limit, and none is slow to count to the second.
_VAST, _LITTLE = 2**36, 2**16
_NEGLIGIBLE = 16
# A loop that allocates ends at the memory cap, which takes up to half a second to fill.
_SHORT_WAIT = PATIENT._replace(seconds=1.0)


def is_endless(trial: Trial) -> bool:
    """Whether more time would not help a case that has run out of it. Only the memory cap can end its loop."""
    return trial.verdict == Verdict.HANG and not trial.deadlocked and is_never_just_slow(trial.case)


def is_never_just_slow(case: Case) -> bool:
    """With only small numbers, a long loop goes round in a circle. With a vast one, it counts to that."""
    if len(case.nodes) > 1 or case.nodes[0].subgraphs or case.program or case.earlier or file_of(case):
        return False
    counts = {abs(each) for each in _numbers(case)}
    between = math.prod(each for each in counts if _NEGLIGIBLE < each < _VAST)
    return between < _LITTLE and case.elements < _LITTLE


def budget_to_confirm(trial: Trial) -> Budget:
    return _SHORT_WAIT if is_endless(trial) else PATIENT


def _numbers(case: Case) -> Iterator[int]:
    """Those that a kernel might count to. A float may be cast to one."""
    attributes = [np.asarray(each) for each in case.nodes[0].attrs.values() if not isinstance(each, str)]
    tensors = [array for value in case.values.values() for array in arrays_in(value)]
    for array in (*attributes, *tensors):
        yield from array.shape
        if array.dtype.kind in "iuf" and array.size < _LITTLE:
            yield from (int(each) for each in np.unique(array).tolist() if math.isfinite(each))
