"""The strategies reach their edges, and every declaration holds up against the real runtime."""

from random import Random

import numpy as np
import onnx
import pytest
from hypothesis import Phase, find, settings

from hypothesis_onnx import cases, expect, model_bytes
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.calls import deliver, draw_call
from hypothesis_onnx.generation.huge_outputs import BOUNDARY, HUGE, draw_huge_call
from hypothesis_onnx.generation.mutations import mutate
from onnxfuzz.harness import QUICK
from onnxfuzz.runtime.encoded import Encoded

SEARCH = settings(max_examples=3000, phases=[Phase.generate])


def calls(catalogue, operator, count):
    choices = Choices(Random(operator).random)
    with np.errstate(all="ignore"):
        return choices, [draw_call(choices, operator, catalogue) for _ in range(count)]


def test_every_operator_is_declared(harness):
    assert set(harness.catalogue.operators) <= set(declarations())


def test_drawn_calls_are_valid_and_nearly_all_accepted(harness):
    drawn = accepted = 0
    never_accepted = []
    for operator in harness.catalogue.operators:
        choices, valid = calls(harness.catalogue, operator, 8)
        trials = harness.trials([Encoded.of(deliver(choices, call)) for call in valid], QUICK._replace(seconds=1))
        # A few strategies now and then break a rule that no generic mutation can.
        assert sum(trial.expectation.kind == "invalid" for trial in trials) <= 2, operator
        returned = sum(trial.outcome.outputs is not None for trial in trials)
        drawn, accepted = drawn + len(trials), accepted + returned
        never_accepted += [operator] * (not returned)
    assert not harness.faults
    # A few operators depend on the CPU.
    assert len(never_accepted) <= 6, never_accepted
    assert accepted > 0.95 * drawn


def test_rules_and_references_answer_for_any_mutant(harness):
    kinds = set()
    for operator in harness.catalogue.operators:
        choices, valid = calls(harness.catalogue, operator, 6)
        with np.errstate(all="ignore"):
            for call in valid * 5:
                kinds.add(expect(deliver(choices, mutate(choices, call)), harness.catalogue).kind)
    assert kinds == {"valid", "invalid", "oversized", "unspecified"}


def test_models_are_encoded_as_onnx_would(harness):
    for operator in ("Resize", "Loop", "SequenceInsert", "ai.onnx.ml::LabelEncoder", "ConstantOfShape"):
        choices, valid = calls(harness.catalogue, operator, 10)
        for case in (deliver(choices, call) for call in valid):
            model = onnx.load_model_from_string(model_bytes(case))
            (node,) = model.graph.node
            assert (tuple(node.input), {each.name for each in node.attribute}) == (
                case.nodes[0].inputs,
                set(case.nodes[0].attrs),
            )
            for tensor in model.graph.initializer:
                np.testing.assert_array_equal(onnx.numpy_helper.to_array(tensor), case.values[tensor.name])


@pytest.mark.parametrize(
    ("operator", "rule"),
    [
        ("MaxpoolWithMask", "mask-rank"),
        ("MaxpoolWithMask", "mask-spatial"),
        ("MaxpoolWithMask", "mask-channels"),
        ("LpPool", "pads-non-negative"),
        ("OneHot", "indices-rank"),
        ("OneHot", "depth-positive"),
        ("OneHot", "size-overflow"),
    ],
)
def test_mutations_break_each_founding_rule(harness, operator, rule):
    def breaks_it(case):
        with np.errstate(all="ignore"):
            return [each.name for each in expect(case, harness.catalogue).rules[:1]] == [rule]

    assert find(cases(operator, mutated=True, catalogue=harness.catalogue), breaks_it, settings=SEARCH).nodes


@pytest.mark.parametrize("operator", HUGE)
def test_huge_calls_cross_the_boundary_and_their_elements_agree_with_the_reference(harness, operator):
    choices = Choices(Random(0).random)
    for _ in range(10):
        expectation = expect(deliver(choices, draw_huge_call(choices, operator, harness.catalogue)), harness.catalogue)
        assert BOUNDARY < np.prod(expectation.shape) < 1.01 * BOUNDARY
    compared = 0
    for call in calls(harness.catalogue, operator, 80)[1]:
        outputs = expect(deliver(choices, call), harness.catalogue).outputs
        if outputs and isinstance(outputs[0], np.ndarray) and outputs[0].size and outputs[0].ndim:
            at = np.unravel_index(np.arange(outputs[0].size), outputs[0].shape)
            if (elements := HUGE[operator].elements(call, outputs[0].shape, at)) is not None:
                np.testing.assert_array_equal(elements, outputs[0].ravel())
                compared += 1
    assert compared > 5
