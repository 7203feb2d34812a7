"""Each operator's valid cases match on the pinned runtime, apart from known defects, and a planted fault is caught."""

import pytest
from conformance import KNOWN_DEFECTS, KnownDefects, complaint
from planting import reference_times

from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.schemas.catalogue import installed_catalogue


@pytest.fixture(scope="module")
def known(harness):
    return KnownDefects(harness)


@pytest.mark.parametrize("operator", installed_catalogue().operators)
def test_valid_cases_match(harness, known, operator):
    found = complaint(harness, operator, known)
    assert found is None, f"{found}\nIf the runtime is at fault, run: python tests/conformance.py {operator}"


def test_known_defects_still_fail(known):
    # A few are in kernels that only some processors get.
    assert len(known.stale) <= 0.05 * len(list(KNOWN_DEFECTS.iterdir())), [path.name for path in known.stale]


@pytest.mark.parametrize("wrong_with", ["kernel_shape", "pads"])
def test_known_defects_do_not_hide_a_reference_that_is_off_by_one(harness, known, monkeypatch, wrong_with):
    declaration = declarations()["MaxPool"]
    right, wrong = declaration.reference, reference_times(declaration.reference, 1, plus=1)
    monkeypatch.setattr(declaration, "reference", lambda call: (wrong if wrong_with in call.attrs else right)(call))
    assert "wrong" in complaint(harness, "MaxPool", known)
