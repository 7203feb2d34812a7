"""Learn which cases a provider takes, so that a campaign spends its time on those."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from random import Random

import numpy as np

from hypothesis_onnx.case import Case, Delivery, type_of
from hypothesis_onnx.dtypes import FLOAT, TENSOR_TYPE
from hypothesis_onnx.model_file import file_of
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.campaign.batching import Waiting
from onnxfuzz.campaign.odds import Features, Odds, Operator
from onnxfuzz.engines.family import Drawn
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.targets.providers import plainest_case

# A target of which nothing has run gets this many cases before they grow rare.
_FIRST_TRIES = 3
# The first targets get more, since it takes about this many refusals to know which cases are likely.
_FIRST_REFUSALS = 24
# A provider may compile each case, and every target should have had some before a short campaign ends.
_FIRST_CASES = 20
_CHOOSINESS, _LEAST_CHANCE = 4, 0.003
# A turn holds one case for so many that its target has had, so that a refusal is seldom repeated before it is known.
_CASES_PER_TURN = 16
_DESCRIBED_INPUTS = 4
_MUTANT, _ALL_CONSTANT = "mutant", "all constant"


class Intake:
    """The CPU provider takes nearly everything, and its few gaps are worth counting, so it gets every case."""

    def __init__(self, harness: Harness, rng: Random, *, repeatable: bool) -> None:
        self._harness, self._rng = harness, rng
        self._is_choosy = harness.runtime.provider != CPU
        self._learns = self._is_choosy and not repeatable
        self._odds = Odds()
        self._tried: Counter[str] = Counter()
        self._refusals = 0
        self._having_run: set[str] = set()
        self._refused_before_running: defaultdict[str, list[Features]] = defaultdict(list)

    @cached_property
    def _refused_deliveries(self) -> set[Delivery]:
        """A provider that compiles a model may need the rank of each input, or its whole shape."""
        ways: tuple[Delivery, ...] = ("undeclared", "symbolic", "declared")
        refused = {way for way in ways if self._harness.outcome(plainest_case(way)).refusal}
        return set() if "declared" in refused else refused

    def adapted(self, family: Sequence[Drawn]) -> Sequence[Drawn]:
        """With the shapes declared, and the inputs constant or fed, that the provider needs to be so."""
        return [each._replace(case=self._adapted(each.case)) for each in family] if self._is_choosy else family

    def turns(self, batch: list[Waiting]) -> Iterator[list[Waiting]]:
        """The cases to run, a few at a time. Those of a turn are to be noted before the next is taken."""
        if not self._learns:
            yield batch
            return
        for target in dict.fromkeys(each.target for each in batch):
            waiting = [(each, _features(each.drawn)) for each in batch if each.target == target]
            is_new = not self._tried[target]
            yield from self._first_tries(target, waiting)
            for turn in self._likely(target, waiting) if waiting and target in self._having_run else ():
                yield turn
                if is_new and self._tried[target] >= _FIRST_CASES:
                    break

    def note(self, waiting: Waiting, trial: Trial) -> None:
        if not self._learns:
            return
        target, refusal, features = waiting.target, trial.outcome.refusal, _features(waiting.drawn)
        self._tried[target] += 1
        if trial.verdict == Verdict.UNSUPPORTED:
            self._refusals += 1
            self._odds.note_refused(target, features)
            if target not in self._having_run:
                self._refused_before_running[target].append(features)
        # An invalid case may be refused before the provider is asked, which says nothing of its features.
        elif refusal is None or refusal.at_run or trial.expectation.kind == "valid":
            self._odds.note_taken(target, features)
            self._having_run.add(target)
            # These were put down to the operator, which turns out not to be lacking.
            if earlier := self._refused_before_running.pop(target, None):
                self._odds.acquit(target)
                for each in earlier:
                    self._odds.note_refused(target, each)

    def _first_tries(self, target: str, waiting: list[tuple[Waiting, Features]]) -> Iterator[list[Waiting]]:
        """Until a target has run, its likeliest case is tried alone, so that few refusals say that it is lacking."""
        while waiting and target not in self._having_run:
            ranks = [(each.drawn.meant_valid, self._odds.of(target, features)) for each, features in waiting]
            best = ranks.index(max(ranks))
            is_owed = self._tried[target] < max(_FIRST_TRIES, _FIRST_REFUSALS - self._refusals)
            if not is_owed and self._rng.random() > max(ranks[best][1], _LEAST_CHANCE * len(waiting)):
                return
            yield [waiting.pop(best)[0]]

    def _likely(self, target: str, waiting: list[tuple[Waiting, Features]]) -> Iterator[list[Waiting]]:
        """Ever fewer cases with a feature that keeps being unsupported, but never none."""
        best = max(self._odds.of(target, features) for _, features in waiting)
        turn = []
        for each, features in waiting:
            odds = self._odds.of(target, features)
            if self._rng.random() < max(odds * min(odds / best, 1) ** _CHOOSINESS, _LEAST_CHANCE):
                turn.append(each)
                if len(turn) * _CASES_PER_TURN > self._tried[target]:
                    yield turn
                    turn = []
        if turn:
            yield turn

    def _adapted(self, case: Case) -> Case:
        if file_of(case):
            return case
        refused, node = self._refused_deliveries, case.nodes[0]
        delivery = {name: "declared" if way in refused else way for name, way in case.delivery.items()}
        if self._learns and len(case.nodes) == 1 and not case.program:
            tensors = _tensor_inputs(case)
            for position, name, rank in tensors:
                if name != node.inputs[0] and self._avoids(node.operator, _fed(position, rank)):
                    delivery[name] = "constant"
            if tensors and set(delivery.values()) == {"constant"} and self._avoids(node.operator, _ALL_CONSTANT):
                delivery[tensors[0][1]] = "declared"
        return case if delivery == case.delivery else replace(case, delivery=delivery)

    def _avoids(self, operator: str, feature: Hashable) -> bool:
        return self._rng.random() > self._odds.of_feature(operator, feature)


def _tensor_inputs(case: Case) -> list[tuple[int, str, int]]:
    """The position, name and rank of each."""
    inputs = ((position, name, case.values.get(name)) for position, name in enumerate(case.nodes[0].inputs))
    return [(position, name, value.ndim) for position, name, value in inputs if isinstance(value, np.ndarray)]


def _fed(position: int, rank: int) -> Hashable:
    return position, "fed", "tensor" if rank else "scalar"


def _features(drawn: Drawn) -> Features:
    """A graph is refused for any of its nodes, so less is said of it than of one call."""
    case, node = drawn.case, drawn.case.nodes[0]
    features: list[Hashable] = [*map(Operator, case.operators), *(("domain", each.domain) for each in case.nodes)]
    features += [("step", step.action) for step in case.program]
    features += [_ALL_CONSTANT] * (set(case.delivery.values()) == {"constant"})
    for name, value in case.values.items():
        features.append(type_of(value))
        if isinstance(value, np.ndarray):
            features += ["empty"] * (not value.size) + ["fed scalar"] * (not value.ndim and _is_fed(case, name))
    features += ["no float"] * (TENSOR_TYPE[FLOAT] not in features)
    if len(case.nodes) == 1:
        features += [_MUTANT] * (not drawn.meant_valid)
        features += [("opset", node.domain, case.opsets.get(node.domain)), ("outputs", len(node.outputs))]
        features += [(name, value if type(value) in (str, int) else None) for name, value in node.attrs.items()]
        for position, name, rank in _tensor_inputs(case)[:_DESCRIBED_INPUTS]:
            features += [(position, rank), _fed(position, rank) if _is_fed(case, name) else (position, "constant")]
    return list(dict.fromkeys(features))


def _is_fed(case: Case, name: str) -> bool:
    return case.delivery.get(name) != "constant"
