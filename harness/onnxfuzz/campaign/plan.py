"""What a campaign is to do, and the pieces of work that it is cut into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.case import Case
from hypothesis_onnx.dtypes import Array
from onnxfuzz.engines.choice import DEFAULT_ENGINE, EngineName
from onnxfuzz.engines.families import Families
from onnxfuzz.engines.family import Scope
from onnxfuzz.harness import DEFAULT_MEMORY
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.targets.cpus import NATIVE, OTHER_CPUS
from onnxfuzz.triage.comparison import Change
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.ledger import Knowledge, Step, Suspect


@dataclass(frozen=True)
class Plan:
    runtime: Runtime
    scope: Scope
    seed: int
    seconds: float | None = 60
    cases: int | None = None
    engine: EngineName = DEFAULT_ENGINE
    guided: bool = True
    memory: int = DEFAULT_MEMORY
    count_blocks: bool = False  # record coverage even when it guides nothing, to measure what guidance is worth
    against: Runtime | None = None
    accepted_on: Runtime | None = None  # the release of the baseline, if that is another runtime
    asked_for: tuple[str, ...] = ()  # the words of `--ops`
    shard: tuple[int, int] = (0, 1)  # which part, counted from 0, of how many
    folder: Path | None = None  # the campaign's, for a job on the same machine

    @property
    def runtimes(self) -> list[Runtime]:
        return [self.runtime, self.earlier] if self.earlier else [self.runtime]

    @property
    def earlier(self) -> Runtime | None:
        """The runtime that says whether a failure is new."""
        return self.against or self.accepted_on

    @property
    def families(self) -> Families:
        return _families(self.scope, self.runtime)

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each target's share of the time. Shards divide the operators, if there are enough, but no family."""
        shares, (index, count) = self.families.shares, self.shard
        operators = self.families.operators
        if len(operators) < count:
            return shares
        common = {target: share / count for target, share in shares.items() if target not in operators}
        return common | {target: shares[target] for target in operators[index::count]}

    @property
    def cpus(self) -> list[str]:
        """Every processor that gets a share."""
        lower = self.scope.lower_cpus if OTHER_CPUS in self.shares else ()
        return list(self.scope.cpus or dict.fromkeys((NATIVE, *lower)))

    @property
    def targets(self) -> list[str]:
        return list(self.shares)

    @property
    def repeatable(self) -> bool:
        """Whether nothing may depend on timing or on how work is shared."""
        return not self.guided and self.cases is not None


@cache
def _families(scope: Scope, runtime: Runtime) -> Families:
    return Families(scope, runtime.catalogue, runtime)


@dataclass
class Slice:
    """Some fuzzing of one target. It holds all that a job needs, so any job can take it."""

    index: int
    stream: str  # seeds its random choices
    target: str
    cases: int
    seconds: float | None  # at most
    knowledge: dict[str, Knowledge] = field(default_factory=dict)
    covered: bytes = b""  # blocks that this target has reached
    tapes: list[bytes] = field(default_factory=list)
    seeds: list[bytes] = field(default_factory=list)  # case files to mutate
    leads: list[tuple[bytes, int]] = field(default_factory=list)  # case files, each with a number to try in it
    is_aimed: bool = False  # most of its cases should be near its tapes and seeds
    stored: list[bytes] = field(default_factory=list)  # case files to run first, for their coverage alone


class Row(NamedTuple):
    """What cases are counted by."""

    operator: str  # or for a case of several nodes, its target
    opset: int
    type: str  # of the first input
    kernel: int
    meant_valid: bool
    accepted: bool  # the runtime returned a result
    verdict: str
    rule: str | None
    gap: str | None


class Covering(NamedTuple):
    """A case that reached blocks that its job had not."""

    target: str
    blocks: bytes
    tape: bytes = b""
    fingerprint: int = 0
    text: str | None = None  # of its file, if it is to be kept
    is_stored: bool = False  # it came from an earlier campaign


class Counts(NamedTuple):
    rows: list[Row]
    row_of_case: Array
    fingerprints: Array
    in_graphs: set[str]  # the operators of accepted cases of several nodes


@dataclass
class SliceResult:
    counts: Counts
    suspects: list[tuple[int, Suspect]]  # each with the position of its case
    covering: list[Covering]
    seconds: float
    changes: list[tuple[str, Change, Case]]  # with their targets; those that involve no finding
    faults: dict[str, str]
    checks_off: dict[str, str]


class Inquiry(NamedTuple):
    """One step of triage for a job to take."""

    suspect: Suspect
    step: Step
    effort: int = 0  # for shrinking
    known_needs: Sequence[frozenset[str]] = ()  # of the findings that may explain it
    source: Path | None = None  # the file of an earlier campaign that it comes from


class Triaged(NamedTuple):
    finding: Finding | None
    further: Suspect | None  # another failure that the step came upon
    seconds: float
    faults: dict[str, str]
    checks_off: dict[str, str]
    is_abandoned: bool = False  # our own code raised, so nothing was learnt
