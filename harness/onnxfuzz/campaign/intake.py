"""Learn which cases a provider takes, so that a campaign spends its time on those."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from random import Random

import numpy as np

from hypothesis_onnx.case import Case, Delivery
from hypothesis_onnx.expectation import Expectation
from hypothesis_onnx.model_file import file_of
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.engines.family import Drawn
from onnxfuzz.harness import GRAPHS, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.targets.providers import plainest_case

# A subject of which nothing has run gets about this many cases before they grow rare.
_FREE_CASES = 3
_LEAST_CHANCE = 0.005
_ANY = ""


class Intake:
    """The CPU provider takes nearly everything, and its few gaps are worth counting, so it gets every case.

    Cases are counted by subject, which is an operator, graphs or any case, and by each feature within a subject.
    """

    def __init__(self, harness: Harness, rng: Random, *, repeatable: bool) -> None:
        self._harness, self._rng = harness, rng
        self._is_choosy = harness.runtime.provider != CPU
        self._learns = self._is_choosy and not repeatable
        self._tried: Counter[tuple[str, object]] = Counter()
        self._taken: Counter[tuple[str, object]] = Counter()

    @cached_property
    def _refused_deliveries(self) -> set[Delivery]:
        """A provider that compiles a model may need the rank of each input, or its whole shape."""
        ways: tuple[Delivery, ...] = ("undeclared", "symbolic", "declared")
        refused = {way for way in ways if self._harness.outcome(plainest_case(way)).refusal}
        return set() if "declared" in refused else refused

    def adapted(self, family: Sequence[Drawn]) -> Sequence[Drawn]:
        """With the shapes declared, and the parameters constant, that the provider needs to be so."""
        return [each._replace(case=self._adapted(each.case)) for each in family] if self._is_choosy else family

    def admits(self, case: Case, expectation: Expectation) -> bool:
        """Ever fewer cases with a feature that keeps being unsupported, but never none.

        A case counts as unsupported until it is noted, so that a first batch does not run whole before any is known.
        """
        if not self._learns:
            return True
        features = set(_features(case, expectation))
        if admitted := self._rng.random() < min(self._chance(*each) for each in features):
            self._tried.update(features)
        return admitted

    def note(self, trial: Trial) -> None:
        # A refusal of an invalid case may come before the provider is asked, so it counts only once one has run.
        has_run = trial.outcome.refusal is None or self._taken[trial.case.nodes[0].operator, None]
        if self._learns and has_run and trial.verdict != Verdict.UNSUPPORTED:
            self._taken.update(set(_features(trial.case, trial.expectation)))

    def _chance(self, subject: str, feature: object) -> float:
        """It falls as a feature's cases run less often than its subject's. Until one has run, none can be blamed."""
        tried, taken = self._tried[subject, None], self._taken[subject, None]
        if not taken:
            return (_FREE_CASES / (tried + 1)) ** 2 if subject != _ANY else 1.0
        due = self._tried[subject, feature] * taken / max(tried, taken)
        return max(((self._taken[subject, feature] + 1) / (due + 1)) ** 4, _LEAST_CHANCE)

    def _adapted(self, case: Case) -> Case:
        if file_of(case):
            return case
        refused, node = self._refused_deliveries, case.nodes[0]
        delivery = {name: "declared" if way in refused else way for name, way in case.delivery.items()}
        if self._learns and len(case.nodes) == 1 and not case.program:
            for position, name in enumerate(node.inputs):
                is_parameter = name != node.inputs[0] and isinstance(case.values.get(name), np.ndarray)
                if is_parameter and self._rng.random() > self._chance(node.operator, (position, "fed")):
                    delivery[name] = "constant"
        return case if delivery == case.delivery else replace(case, delivery=delivery)


def _features(case: Case, expectation: Expectation) -> Iterator[tuple[str, object]]:
    """Each with its subject. A graph is refused for any of its nodes, so it is known only by operators and types."""
    tensors = {name: value for name, value in case.values.items() if isinstance(value, np.ndarray)}
    is_empty = any(not tensor.size for tensor in tensors.values())
    shared = [None, ("empty", is_empty), *(tensor.dtype.name for tensor in tensors.values())]
    if len(case.nodes) > 1:
        yield from ((GRAPHS, each) for each in (*shared, *case.operators))
        return
    node = case.nodes[0]
    yield from ((_ANY, each) for each in (*shared, ("domain", node.domain)))
    kind = expectation.rules[0].name if expectation.rules else expectation.kind
    own: list[object] = [None, kind, ("opset", case.opsets.get(node.domain)), ("outputs", len(node.outputs))]
    own += [(name, value if type(value) is str else None) for name, value in node.attrs.items()]
    for position, name in enumerate(node.inputs[:4]):
        if (tensor := tensors.get(name)) is not None:
            way = "constant" if case.delivery[name] == "constant" else "fed"
            own += [(position, each) for each in (way, tensor.dtype.name, (tensor.ndim, bool(tensor.size)))]
    yield from ((node.operator, each) for each in own)
