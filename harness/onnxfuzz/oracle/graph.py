"""The verdict on a graph of several nodes, where one run against the composed references cannot give it.

A graph may fail because one kernel does, because rounding was magnified, or because of the graph itself. More runs
tell these apart: unoptimised with every value as an output, node by node, and with passes disabled.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

from hypothesis_onnx.case import Case, Node
from hypothesis_onnx.expectation import Expectation, NoReferenceError, concrete, expect
from hypothesis_onnx.generation.graphs.parts import excerpt, exposed, is_composite, unoptimized
from hypothesis_onnx.generation.graphs.unrolling import Unrolled, unrolled
from hypothesis_onnx.schemas.catalogue import Catalogue
from hypothesis_onnx.structure import GRAPH_RULES
from onnxfuzz.oracle.bias import BiasTest
from onnxfuzz.oracle.spread import Spread, UnboundedError, loosely, reference_values, ulps_after
from onnxfuzz.oracle.verdict import Judgement, Verdict, judge_outputs
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.targets import refusals
from onnxfuzz.targets.passes import pass_at_fault

_MATCH, _UNCHECKED = Judgement(Verdict.MATCH), Judgement(Verdict.UNCHECKED)
_FIRST_SAMPLES, _QUICK_SAMPLES, _THOROUGH_SAMPLES = 2, 8, 48
_ELEMENTS_AT_FULL_EFFORT = 20_000


class Runner(Protocol):
    """Runs more cases on the runtime under test."""

    catalogue: Catalogue
    earlier: Judgement | None  # of the same model and settings on other data

    def outcome(self, case: Case) -> Outcome: ...

    def blame_node(self, case: Case) -> Judgement:
        """Judge a one-node case. If it is a finding, that is the graph's finding too."""


class GraphInquiry:
    def __init__(
        self, runner: Runner, case: Case, expectation: Expectation, outcome: Outcome, *, thorough: bool, blaming: bool
    ) -> None:
        self._runner, self._case, self._expectation, self._outcome = runner, case, expectation, outcome
        most = _THOROUGH_SAMPLES if thorough else _QUICK_SAMPLES
        # A large case has many roundings, which average out. Its finding is judged again once it has shrunk.
        self._samples = min(most, max(_FIRST_SAMPLES, most * _ELEMENTS_AT_FULL_EFFORT // (case.elements + 1)))
        self._thorough = thorough
        self._blaming = blaming and case.settings.optimization != "none"

    def judgement(self, first: Judgement) -> Judgement:
        """`first` is what the one run suggests."""
        expectation, outcome, earlier = self._expectation, self._outcome, self._runner.earlier
        if earlier and earlier.blamed and earlier[:3] == first[:3] and outcome.refusal and not outcome.refusal.at_run:
            return earlier  # data has no part in loading a model
        if not self._thorough and first.detail in ("shape", "type"):
            self._samples = 1  # the later ones only widen a tolerance
        try:
            if first.verdict == Verdict.WRONG_RESULT or (first.verdict == Verdict.UNCHECKED and self._comparable):
                return self._judge_values(first)
            if outcome.refusal and not first.is_finding and expectation.may_be_valid:
                return self._judge_excused_refusal(first)
            return self._judge_failure(first) if first.is_finding else first
        except UnboundedError:
            return _UNCHECKED

    @property
    def _comparable(self) -> bool:
        """Whether the references gave up on a valid graph, so that its unoptimised self must stand in for them."""
        return (
            self._outcome.outputs is not None and self._expectation.outputs is None and self._expectation.may_be_valid
        )

    @cached_property
    def _plain(self) -> Outcome:
        optimized = self._case.settings.optimization != "none"
        return self._runner.outcome(unoptimized(self._case)) if optimized else self._outcome

    @cached_property
    def _unrolled(self) -> Unrolled:
        return unrolled(unoptimized(self._case), self._runner.catalogue)

    @property
    def _flat(self) -> Case:
        return self._unrolled.case

    @cached_property
    def _spread(self) -> Spread:
        case = replace(self._flat, settings=self._case.settings)
        return Spread(case, self._runner.catalogue, self._run_alone, self._unrolled.bodies)

    def _alone(self, node: Node, known: Mapping[str, Any]) -> Case | None:
        return excerpt(self._flat, (node,), known)

    def _run_alone(self, node: Node, known: Mapping[str, Any]) -> list[Any] | None:
        case = self._alone(node, known)
        return self._runner.outcome(case).outputs if case else None

    def _first_failing(self, cases: Iterable[Case | None]) -> Judgement | None:
        alone = (case for case in cases if case and not is_composite(case))
        # Control flow that could not be written out would be asked about itself without end.
        smaller = (case for case in alone if len(self._case.nodes) > 1 or not case.nodes[0].subgraphs)
        judgements = map(self._runner.blame_node, smaller)
        return next((each for each in judgements if each.is_finding), None)

    def _failing_node(self) -> Judgement | None:
        return self._first_failing(self._alone(*each) for each in reference_values(self._flat, self._runner.catalogue))

    def _judge_excused_refusal(self, first: Judgement) -> Judgement:
        """A missing kernel, or a refusal that no reference can object to, is a finding if rewriting caused it."""
        refusal = self._outcome.refusal
        assert refusal
        if refusals.CPU_FALLBACK in refusal.message:  # a provider need not take every node that the optimiser makes
            return first
        if first.verdict == Verdict.UNCHECKED or self._outcome.denied_memory or self._plain.outputs is None:
            return first
        return self._judge_failure(Judgement(Verdict.REFUSED_VALID, None, refusals.gist(refusal)))

    def _judge_failure(self, first: Judgement) -> Judgement:
        outcome = self._outcome
        if self._expectation.rules and self._expectation.rules[0] in GRAPH_RULES:
            return first
        if first.verdict == Verdict.ACCEPTED_INVALID:
            # A rewrite may drop the node at fault, and rounding may have kept its input within the rules.
            return self._failing_node() or _UNCHECKED
        if first.verdict in (Verdict.HANG, Verdict.MEMORY):
            return self._failing_node() or first
        if _fails(self._plain) and (kernel := self._failing_node()):
            return kernel
        if (
            first.verdict == Verdict.REFUSED_VALID
            and outcome.refusal
            and outcome.refusal.at_run
            and self._has_references
        ):
            # Raises if rounding can make the graph invalid.
            for _ in range(self._samples):
                self._spread.sample()
            if self._becomes_invalid():
                return _UNCHECKED
        if not _fails(self._plain):
            return self._blamed(first, _fails)
        # The unoptimised graph may be refused for a reason of its own.
        words = _words_of(outcome)
        is_other = words and _words_of(self._plain) not in (words, "")
        return self._blamed(first, lambda other: _words_of(other) == words) if is_other else first

    def _becomes_invalid(self) -> bool:
        """Whether a node gets invalid inputs from kernels that are right, as when a tie is broken the other way."""
        known = dict(self._flat.values)
        for node in self._flat.nodes:
            if (case := self._alone(node, known)) is None:
                return False
            expectation = expect(case, self._runner.catalogue)
            if expectation.kind != "valid":
                return True
            outcome = self._runner.outcome(case)
            if outcome.outputs is None or _compared(case, expectation, outcome).is_finding:
                return False
            known.update(zip((port.name for port in case.outputs), outcome.outputs))
        return False

    @property
    def _has_references(self) -> bool:
        return self._expectation.outputs is not None

    def _judge_values(self, first: Judgement) -> Judgement:
        agreed = _MATCH if self._has_references else _UNCHECKED
        near = self._expectation.outputs if self._has_references else self._plain.outputs
        if near is None or not self._wrong(self._roughly(near), self._outcome):
            return agreed
        try:
            if self._within_spread(_FIRST_SAMPLES):
                return self._biased() or agreed
        except UnboundedError:
            return self._check_nodes()[0] or _UNCHECKED
        settled, right = self._check_nodes()
        if settled:
            return settled
        if right is not None:
            self._spread.include(right)
        if self._within_spread(self._samples):
            return self._biased() or agreed
        expected = self._spread.foreseen
        wrong = self._wrong(expected, self._outcome)
        if not wrong:
            return _UNCHECKED
        return self._blamed(wrong, lambda outcome: bool(self._wrong(expected, outcome)))

    def _biased(self) -> Judgement | None:
        if not self._spread.is_approximate:
            return None
        test = BiasTest(self._case, self._spread)
        if bias := test.difference(self._outcome.outputs or []):
            finding = Judgement(Verdict.WRONG_RESULT, None, bias.aspect, bias)
            return self._blamed(finding, lambda outcome: bool(test.difference(outcome.outputs or [])))
        return None

    def _roughly(self, results: list[Any]) -> list[Any]:
        ulps = ulps_after(len(self._case.nodes))
        try:
            return [loosely(concrete(each), ulps) for each in results]
        except NoReferenceError:
            return results

    def _wrong(self, expected: list[Any], outcome: Outcome) -> Judgement | None:
        if outcome.outputs is None:
            return None
        judgement = judge_outputs(self._case, expected, outcome)
        return judgement if judgement.is_finding else None

    def _within_spread(self, samples: int) -> bool:
        for _ in range(samples):
            self._spread.sample()
            if not self._wrong(self._spread.expected, self._outcome):
                return True
        return False

    def _check_nodes(self) -> tuple[Judgement | None, list[Any] | None]:
        """Compare each node with its reference on the inputs that the runtime gave it, so that no error adds up.

        Returns the verdict if that settles it, and the outputs of that run if no node was wrong.
        """
        whole = exposed(self._flat)
        outputs = self._runner.outcome(whole).outputs
        if outputs is None:
            return self._failing_node(), None
        known = dict(zip((port.name for port in whole.outputs), outputs))
        doubtful, matches = [], 0
        for node in self._flat.nodes:
            if case := self._alone(node, known):
                seen = Outcome([known[port.name] for port in case.outputs])
                judgement = _compared(case, expect(case, self._runner.catalogue), seen)
                doubtful += [case] * judgement.is_finding
                matches += judgement.verdict == Verdict.MATCH
        if doubtful:
            return self._first_failing(doubtful), None
        right = [known[port.name] for port in self._case.outputs]
        is_proven = matches == len(self._flat.nodes) and not self._wrong(self._roughly(right), self._outcome)
        return _MATCH if is_proven else None, right

    def _without(self, passes: tuple[str, ...]) -> Outcome:
        settings = self._case.settings
        disabled = settings._replace(disabled_passes=(*settings.disabled_passes, *passes))
        return self._runner.outcome(replace(self._case, settings=disabled))

    def _blamed(self, judgement: Judgement, fails: Callable[[Outcome], bool]) -> Judgement:
        if not self._blaming:
            return judgement
        if (earlier := self._runner.earlier) and earlier.blamed and earlier[:3] == judgement[:3]:
            return judgement._replace(blamed=earlier.blamed)
        return judgement._replace(blamed=pass_at_fault(lambda passes: fails(self._without(passes))))


def _compared(case: Case, expectation: Expectation, outcome: Outcome) -> Judgement:
    return judge_outputs(case, expectation.outputs, outcome) if expectation.outputs else _UNCHECKED


def _words_of(outcome: Outcome) -> str:
    return refusals.gist(outcome.refusal) if outcome.refusal else ""


def _fails(outcome: Outcome) -> bool:
    return outcome.outputs is None or bool(outcome.damage) or outcome.unstable
