"""Mutants get past the model checker to a kernel's own checks, and are judged by the rule that they break."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from hypothesis_onnx import expect
from hypothesis_onnx.case import Settings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.calls import draw_call
from hypothesis_onnx.generation.mutations import change_shared_rank, widen_empty, with_number
from hypothesis_onnx.generation.signature_mutations import blank_input, change_type
from hypothesis_onnx.generation.subgraph_mutations import change_subgraph
from hypothesis_onnx.ops.transformers._interfaces import INTERFACE_RULES
from hypothesis_onnx.structure import broken_graph_rule
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.encoded import Encoded


def mutants(catalogue, operator, mutation, count):
    choices, cases = Choices(Random(operator).random), []
    with np.errstate(all="ignore"):
        for _ in range(count):
            call = draw_call(choices, operator, catalogue).copy()
            if mutation(choices, call):
                cases.append(call.to_case(["undeclared"] * len(call.inputs), Settings()))
    return cases


@pytest.mark.parametrize("operator", ["If", "Loop", "Scan", "SequenceMap", "com.microsoft::BeamSearch"])
def test_a_changed_subgraph_is_well_formed(harness, operator):
    cases = mutants(harness.catalogue, operator, change_subgraph, 150)
    assert len(cases) > 100
    assert [case for case in cases if broken_graph_rule(case.nodes, case.values, case.outputs)] == []


def test_a_search_refuses_subgraphs_that_break_its_rules(harness):
    cases = mutants(harness.catalogue, "com.microsoft::BeamSearch", change_subgraph, 300)
    strict = {rule.name for rule in INTERFACE_RULES if not rule.lenient}
    trials = harness.trials(Encoded.all_of(cases), admits=lambda _, due: due.rules and due.rules[0].name in strict)
    assert {trial.verdict for trial in trials} == {Verdict.REJECTED}
    assert {trial.judgement.rule for trial in trials} >= {"subgraph-port-count", "subgraph-port-names"}
    assert sum("shall be named as" in trial.outcome.refusal.message for trial in trials) > 10


@pytest.mark.parametrize(
    ("operator", "mutation", "rule"),
    [
        ("If", change_subgraph, "branch-types"),
        ("Loop", change_subgraph, "carried-types"),
        ("Scan", change_subgraph, "state-types"),
        ("com.microsoft::GreedySearch", change_subgraph, "subgraph-port-types"),
        ("com.microsoft::QLinearConcat", change_type, "inputs-in-threes"),
        ("ai.onnx.ml::FeatureVectorizer", blank_input, "schema-arity"),
    ],
)
def test_a_mutation_breaks_the_rule_of_its_kind(harness, operator, mutation, rule):
    with np.errstate(all="ignore"):
        expected = [expect(case, harness.catalogue) for case in mutants(harness.catalogue, operator, mutation, 100)]
    assert rule in {each.rules[0].name for each in expected if each.rules}


@pytest.mark.parametrize(("operator", "mutation"), [("Conv", blank_input), ("MaxPool", change_shared_rank)])
def test_a_mutation_that_keeps_inputs_consistent_leaves_the_call_valid(harness, operator, mutation):
    with np.errstate(all="ignore"):
        kinds = Counter(
            expect(case, harness.catalogue).kind for case in mutants(harness.catalogue, operator, mutation, 60)
        )
    assert kinds["valid"] > 0.8 * kinds.total() > 10


def test_a_vast_empty_batch_is_judged_without_its_positions_being_listed(harness):
    def widened(choices, call):
        call.inputs[0] = np.empty((0, 2**40), call[0].dtype)
        call.inputs = [each if at in (0, 2, 3, 5, 6) else None for at, each in enumerate(call.inputs)]
        return True

    cases = mutants(harness.catalogue, "com.microsoft::EmbedLayerNormalization", widened, 5)
    cases += mutants(harness.catalogue, "com.microsoft::MultiHeadAttention", widen_empty, 40)
    assert len(cases) > 10
    assert {expect(case, harness.catalogue).kind for case in cases} <= {"invalid", "unspecified"}


def test_a_number_is_planted_as_an_extent_a_rank_and_an_integer(harness):
    choices, places = Choices(Random(0).random), set()
    call = draw_call(Choices(lambda: 0.3), "Concat", harness.catalogue)
    before = call.copy()
    for _ in range(100):
        mutant = with_number(choices, call, 7)
        with_extent = sum(7 in each.shape for each in mutant.inputs)
        found = {
            "one extent": with_extent == 1,
            "all extents": with_extent == len(call.inputs) > 1,
            "rank": any(each.ndim == 7 for each in mutant.inputs),
            "integer": mutant.attrs["axis"] == 7,
        }
        places.update(name for name, there in found.items() if there)
    assert places == set(found)
    assert call.attrs == before.attrs
    assert all(old is new for old, new in zip(before.inputs, call.inputs, strict=True))
