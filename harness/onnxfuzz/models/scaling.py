"""A model's own call at a size that runs in microseconds, with its attributes, types and ranks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hypothesis_onnx.case import Case, arrays_in
from hypothesis_onnx.expectation import expect
from hypothesis_onnx.schemas.catalogue import Catalogue
from onnxfuzz.triage.reductions import with_extent

_SMALL = 3000


def scaled_down(case: Case, extent: int, catalogue: Catalogue) -> Case:
    """The largest extents become about `extent`, for as long as the call stays valid and is not yet small."""
    extents = {each for value in case.values.values() for array in arrays_in(value) for each in array.shape}
    for step, old in enumerate(sorted(extents, reverse=True)):
        # Extents that differ stay different, so that axes that were mixed up still show.
        new = max(extent - step, 2)
        if case.elements > _SMALL and old > new:
            valid = (each for each in _candidates(case, old, new) if expect(each, catalogue).may_be_valid)
            case = next(valid, case)
    return case


def _candidates(case: Case, old: int, new: int) -> Iterator[Case]:
    for smaller in with_extent(case, old, new):
        yield smaller
        indices = {
            name: np.asarray(value % new)
            for name, value in smaller.values.items()
            if isinstance(value, np.ndarray) and value.dtype.kind == "i" and value.dtype.itemsize >= 4
        }
        yield replace(smaller, values=smaller.values | indices)
