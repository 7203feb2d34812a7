"""What a campaign is to do, and the pieces of work that it is cut into."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.case import Case
from hypothesis_onnx.dtypes import Array
from onnxfuzz.engines.choice import DEFAULT_ENGINE, EngineName
from onnxfuzz.engines.families import Families, Scope
from onnxfuzz.harness import DEFAULT_MEMORY, GRAPHS
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.triage.comparison import Change
from onnxfuzz.triage.ledger import Knowledge, Suspect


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
    shard: tuple[int, int] = (0, 1)  # which part, counted from 0, of how many
    folder: Path | None = None  # the campaign's, for a job on the same machine

    @property
    def runtimes(self) -> list[Runtime]:
        return [self.runtime, self.against] if self.against else [self.runtime]

    @property
    def families(self) -> Families:
        return _families(self.scope, self.runtime)

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each target's share of the time. Shards divide the operators, if there are enough, and all have graphs."""
        shares, (index, count) = self.families.shares, self.shard
        operators = [target for target in shares if not target.startswith(GRAPHS)]
        if len(operators) < count:
            return shares
        graphs = {target: share / count for target, share in shares.items() if target.startswith(GRAPHS)}
        return graphs | {target: shares[target] for target in operators[index::count]}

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


class Covering(NamedTuple):
    """A case that reached blocks that its job had not."""

    target: str
    blocks: bytes
    tape: bytes
    fingerprint: int
    text: str | None  # None for a stored case


@dataclass
class SliceResult:
    rows: list[Row]
    row_of_case: Array
    fingerprints: Array
    suspects: list[tuple[int, Suspect]]  # each with the position of its case
    covering: list[Covering]
    seconds: float
    changes: list[tuple[str, Change, Case]]  # with their targets; those that involve no finding
    in_graphs: set[str]  # the operators of accepted cases of several nodes
    faults: dict[str, str]
    unguided_because: str
