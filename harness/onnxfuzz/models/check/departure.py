"""A place at which a model's run leaves what is right."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis_onnx.case import Case, Node
from onnxfuzz.models.check.model import Model
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.targets.cpus import SATURATION
from onnxfuzz.triage.finding import Finding


@dataclass
class Departure:
    verdict: str
    expected: str
    happened: str
    nodes: list[str] = field(default_factory=list)  # none if only the whole file shows it
    operators: list[str] = field(default_factory=list)
    blamed: str = ""  # the optimiser pass
    saturates: bool = False
    is_from_stored: bool = False  # the nodes are right, and the outputs that came with the inputs differ
    sample: str = ""
    alike: int = 0  # later nodes that depart in the same way
    cases: list[Case] = field(default_factory=list)  # that may show it alone, the smallest first
    finding: Finding | None = None
    path: Path | None = None

    @classmethod
    def of(cls, trial: Trial, model: Model, nodes: Sequence[Node], *larger: Case) -> "Departure":
        return cls(
            trial.verdict,
            trial.expected,
            trial.happened,
            list(map(model.name_of, nodes)),
            [node.operator for node in nodes],
            trial.judgement.blamed,
            trial.cause == SATURATION,
            cases=[trial.case, *larger],
        )
