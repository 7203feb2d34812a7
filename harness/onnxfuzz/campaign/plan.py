"""What a campaign is to do, and the pieces of work that it is cut into."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from hypothesis_onnx.dtypes import Array
from onnxfuzz.engines.families import Families, Scope
from onnxfuzz.harness import DEFAULT_MEMORY
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.triage.ledger import Knowledge, Suspect


@dataclass(frozen=True)
class Plan:
    runtime: Runtime
    scope: Scope
    seed: int
    seconds: float | None = 60
    cases: int | None = None
    engine: str = "hypothesis"
    guided: bool = True
    memory: int = DEFAULT_MEMORY
    count_blocks: bool = False  # record coverage even when it guides nothing, to measure what guidance is worth

    @property
    def families(self) -> Families:
        return _families(self.scope, self.runtime)

    @property
    def targets(self) -> list[str]:
        return list(self.families.shares)

    @property
    def repeatable(self) -> bool:
        """Whether nothing may depend on timing or on how work is shared."""
        return not self.guided and self.cases is not None


@cache
def _families(scope: Scope, runtime: Runtime) -> Families:
    return Families(scope, runtime.catalogue)


@dataclass
class Slice:
    """Some fuzzing of one target. It holds all that a job needs, so any job can take it."""

    index: int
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
    in_graphs: set[str]  # the operators of accepted cases of several nodes
    faults: dict[str, str]
    unguided_because: str
